"""The last faults of each kind, in a small file, since Raspberry Pi OS loses its journal at each boot."""

import logging
import math
import threading
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from walnut_edge.api.problems import Code, Fault
from walnut_edge.common.files import write_whole

log = logging.getLogger(__name__)

# Of each kind, so that a day of blurred frames cannot push out a camera's fault.
KEPT_OF_EACH = 3
DETAIL_CHARACTERS = 500
# A fault that returns within this is the same episode, so a flickering one does not flood the log.
EPISODE_S = 10.0
# A kind of fault is written at once, and its repeats this seldom, to spare the SD card.
SAVE_EVERY_S = 300.0


@dataclass(frozen=True)
class Episode:
    """A run of one kind of fault."""

    code: Code
    detail: str
    first_at: datetime
    last_at: datetime
    count: int


_FILE = TypeAdapter(list[Episode])


def read_episodes(path: Path) -> list[Episode]:
    """A log that cannot be read must not stop the daemon."""
    try:
        return _FILE.validate_json(path.read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValidationError):
        log.warning("the fault log %s cannot be read", path)
        return []


class FaultLog:
    """Any thread may write or read, and none waits for the disk. With no path it is kept in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._episodes = read_episodes(path) if path else []  # replaced, never changed
        self._saved = self._episodes
        self._lock = threading.Lock()
        self._seen_s: dict[Code, float] = {}
        self._hurried_s: dict[Code, float] = {}
        self._due = threading.Event()
        self._closing = False
        self._writer = threading.Thread(target=self._write, args=(path,), name="fault log", daemon=True)
        if path:
            self._writer.start()

    def episodes(self) -> list[Episode]:
        """The latest first."""
        return self._episodes

    def note(self, fault: Fault) -> None:
        code, detail = fault.code, fault.detail[:DETAIL_CHARACTERS]
        now, now_s = datetime.now(UTC), time.monotonic()
        with self._lock:
            alike = [episode for episode in self._episodes if episode.code is code]
            if now_s - self._seen_s.get(code, -math.inf) < EPISODE_S:
                dropped = alike[:1]
                episode = replace(alike[0], detail=detail, last_at=now, count=alike[0].count + 1)
            else:
                dropped, episode = alike[KEPT_OF_EACH - 1 :], Episode(code, detail, now, now, 1)
            self._episodes = [episode, *(old for old in self._episodes if old not in dropped)]
            self._seen_s[code] = now_s
            if now_s - self._hurried_s.get(code, -math.inf) >= SAVE_EVERY_S:
                self._hurried_s[code] = now_s
                self._due.set()
        if episode.count == 1 and code is not Code.CANNOT_START:  # The command prints that one.
            log.warning("%s: %s", code, fault.detail)

    def note_failed_start(self, detail: str) -> None:
        """Once, however often a supervisor tries again."""
        fault = Fault(Code.CANNOT_START, detail[:DETAIL_CHARACTERS])
        if [fault] != [Fault(latest.code, latest.detail) for latest in self._episodes[:1]]:
            self.note(fault)

    def close(self, timeout_s: float = 1.0) -> None:
        self._closing = True
        self._due.set()
        if self._path:
            self._writer.join(timeout_s)

    def _write(self, path: Path) -> None:
        last = False
        while not last:
            self._due.wait(SAVE_EVERY_S)
            self._due.clear()
            last, episodes = self._closing, self._episodes
            if episodes is not self._saved:
                try:
                    write_whole(path, _FILE.dump_json(episodes, indent=1), 0o640)
                    self._saved = episodes
                except OSError as error:
                    log.warning("the fault log %s cannot be written: %s", path, error.strerror)
