"""What the pipeline publishes. Nothing here changes once it is made."""

import time
from dataclasses import dataclass
from datetime import datetime

from walnut_edge.api.problems import Code, Fault
from walnut_edge.capture.frame import Frame
from walnut_edge.detect.detector import Detections
from walnut_edge.geometry.ranging import Located
from walnut_edge.imaging.quality import Fitness
from walnut_edge.track.tracker import Tracked


@dataclass(frozen=True)
class Look:
    """A frame, whether or not the model could see anything in it."""

    seq: int
    frame: Frame
    captured_at: datetime
    fitness: Fitness

    def age_ms(self) -> float:
        return (time.monotonic() - self.frame.captured_s) * 1000


@dataclass(frozen=True)
class Findings:
    found: Detections
    tracked: Tracked
    located: Located | None


@dataclass(frozen=True)
class Snapshot:
    """With no look, the source is at fault. With a look and a fault, the frame is."""

    look: Look | None
    outcome: Findings | Fault

    def fault(self, max_age_ms: float) -> Fault | None:
        """Why this must not be served as a result, now."""
        return self.staleness(max_age_ms) or (self.outcome if isinstance(self.outcome, Fault) else None)

    def staleness(self, max_age_ms: float) -> Fault | None:
        if self.look and (age_ms := self.look.age_ms()) > max_age_ms:
            return Fault(
                Code.STALE, f"the newest frame is {age_ms:.0f} ms old; the limit is {max_age_ms:g} ms"
            )
        return None
