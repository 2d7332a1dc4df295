"""Keeps the last faults of each kind in a file, because Raspberry Pi OS loses its journal at each boot."""

import logging
import math
import threading
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from walnut_edge.common.files import write_whole
from walnut_edge.pipeline.faults import Fault, FaultCode

log = logging.getLogger(__name__)

# The limit is for each kind, so that a day of blurred frames cannot push out a camera's fault.
KEPT_OF_EACH = 3
DETAIL_CHARACTERS = 500
# A fault that returns within this is the same episode, so a flickering one does not flood the log.
EPISODE_S = 10.0
# A new kind of fault is saved at once. Repeats are saved only this often, to spare the SD card.
SAVE_EVERY_S = 300.0


@dataclass(frozen=True)
class FaultEpisode:
    """Repeats of one kind of fault, close together in time."""

    code: FaultCode
    detail: str
    first_at: datetime
    last_at: datetime
    count: int


_FILE = TypeAdapter(list[FaultEpisode])


def read_episodes(path: Path) -> list[FaultEpisode]:
    """Reads a fault log. A missing or damaged file counts as empty, so that it cannot stop the daemon."""
    try:
        return _FILE.validate_json(path.read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, ValidationError):
        log.warning("the fault log %s cannot be read", path)
        return []


class FaultLog:
    """A thread-safe log that is saved by a background thread. With no path it is kept in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        # The list is replaced and never changed in place, so readers need no lock.
        self._episodes = read_episodes(path) if path else []
        self._saved = self._episodes
        self._lock = threading.Lock()
        self._seen_s: dict[FaultCode, float] = {}
        self._save_requested_s: dict[FaultCode, float] = {}
        self._save_now = threading.Event()
        self._closing = False
        self._writer = threading.Thread(target=self._writer_loop, args=(path,), name="fault log", daemon=True)
        if path:
            self._writer.start()

    def episodes(self) -> list[FaultEpisode]:
        """Returns the episodes, the latest first."""
        return self._episodes

    def note(self, fault: Fault) -> None:
        """Adds the fault to the current episode of its kind, or starts a new episode."""
        code, detail = fault.code, fault.detail[:DETAIL_CHARACTERS]
        now, now_s = datetime.now(UTC), time.monotonic()
        with self._lock:
            same_kind = [episode for episode in self._episodes if episode.code is code]
            if now_s - self._seen_s.get(code, -math.inf) < EPISODE_S:
                dropped = same_kind[:1]
                episode = replace(same_kind[0], detail=detail, last_at=now, count=same_kind[0].count + 1)
            else:
                dropped, episode = same_kind[KEPT_OF_EACH - 1 :], FaultEpisode(code, detail, now, now, 1)
            self._episodes = [episode, *(old for old in self._episodes if old not in dropped)]
            self._seen_s[code] = now_s
            if now_s - self._save_requested_s.get(code, -math.inf) >= SAVE_EVERY_S:
                self._save_requested_s[code] = now_s
                self._save_now.set()
        if episode.count == 1 and code is not FaultCode.CANNOT_START:  # The command prints that one.
            log.warning("%s: %s", code, fault.detail)

    def note_failed_start(self, detail: str) -> None:
        """Records a failed start, unless it repeats the latest entry, as it does when systemd retries."""
        fault = Fault(FaultCode.CANNOT_START, detail[:DETAIL_CHARACTERS])
        if [fault] != [Fault(latest.code, latest.detail) for latest in self._episodes[:1]]:
            self.note(fault)

    def close(self, timeout_s: float = 1.0) -> None:
        """Saves the log, waiting at most `timeout_s` for the disk."""
        self._closing = True
        self._save_now.set()
        if self._path:
            self._writer.join(timeout_s)

    def _writer_loop(self, path: Path) -> None:
        last = False
        while not last:
            self._save_now.wait(SAVE_EVERY_S)
            self._save_now.clear()
            last, episodes = self._closing, self._episodes
            if episodes is not self._saved:
                try:
                    write_whole(path, _FILE.dump_json(episodes, indent=1), 0o640)
                    self._saved = episodes
                except OSError as error:
                    log.warning("the fault log %s cannot be written: %s", path, error.strerror)
