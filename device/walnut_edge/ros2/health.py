"""The state of each of the node's jobs, as `/diagnostics` gives it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from walnut_edge.client import NoResult

LASTS_S = 1.5


class Level(IntEnum):
    """The levels of a `diagnostic_msgs/DiagnosticStatus`."""

    OK = 0
    WARN = 1
    ERROR = 2
    STALE = 3


@dataclass(frozen=True)
class Health:
    level: Level
    code: str  # `ok`, or why not, for programs to branch on
    message: str
    values: Mapping[str, object] = field(default_factory=dict)
    checked_s: float = field(default_factory=time.monotonic)

    @classmethod
    def of_failure(cls, error: NoResult) -> "Health":
        return cls(Level.ERROR, error.code, str(error))

    @classmethod
    def of_success(cls, live: bool, values: Mapping[str, object]) -> "Health":
        if live:
            return cls(Level.OK, "ok", "ok", values)
        return cls(Level.WARN, "not-live", "not-live: the source is the demo or a recording", values)

    def or_expired(self, expired: "Health") -> "Health":
        """Returns `expired` once this is old, so that a hung call or a silent topic does not stay OK."""
        return self if time.monotonic() - self.checked_s <= LASTS_S else expired
