"""The events that wait for the recorder's thread, in the order in which a replay must repeat them."""

import queue
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass

from walnut_edge.capture.exposure import Exposure
from walnut_edge.geometry.map_inputs import Clear, PoseBatch, Report
from walnut_edge.geometry.mapper import MapSnapshot
from walnut_edge.pipeline.faults import Fault
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult
from walnut_edge.recording.pictures import Picture

MAX_BYTES = 32_000_000
# Roughly what an event takes in memory, and each of its poses, fruit or targets.
EVENT_BYTES, ROW_BYTES = 2000, 400


@dataclass(frozen=True)
class FrameEvent:
    info: FrameInfo  # Its image has the frame's shape, but no pixels.
    outcome: FrameResult | Fault
    exposure: Exposure | None
    picture: "Future[Picture | None] | None"


Event = FrameEvent | Fault | PoseBatch | Report | Clear | MapSnapshot


class Backlog:
    """A queue that never blocks its writers. Once it overflows it takes nothing more, so it has no gaps."""

    def __init__(self) -> None:
        self.overflowed = False
        self._queue: queue.SimpleQueue[tuple[float, Event | None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._held: list[Event] | None = None
        self._bytes = 0
        self._closed = False

    def put(self, event: Event) -> None:
        with self._lock:
            if self._admit(event):
                if self._held is None:
                    self._queue.put((time.monotonic(), event))
                else:
                    self._held.append(event)

    def reserve_frame(self) -> None:
        """Keeps this place for the next `put_frame`.

        The map takes a frame a moment before its snapshot is published, and poses may arrive in between.
        """
        with self._lock:
            self._held = self._held or []

    def put_frame(self, event: FrameEvent | Fault) -> None:
        with self._lock:
            held, self._held = self._held or [], None
            if self._admit(event):
                for each in (event, *held):
                    self._queue.put((time.monotonic(), each))

    def close(self) -> None:
        with self._lock:
            self._close()

    def take(self, timeout_s: float) -> tuple[float, Event | None]:
        """Returns the next event and its time, or None at the end. Raises `queue.Empty` if none comes."""
        time_s, event = self._queue.get(timeout=timeout_s)
        with self._lock:
            self._bytes -= _size(event)
        return time_s, event

    def _admit(self, event: Event) -> bool:
        self._bytes += _size(event)
        if self._bytes > MAX_BYTES and not self._closed:
            self.overflowed = True
            self._close()
        return not self._closed

    def _close(self) -> None:
        self._closed = True
        self._queue.put((time.monotonic(), None))


def _size(event: Event | None) -> int:
    match event:
        case FrameEvent(outcome=FrameResult(found=found)):
            rows = len(found)
        case PoseBatch():
            rows = len(event.poses)
        case MapSnapshot():
            rows = len(event.targets)
        case _:
            rows = 0
    return EVENT_BYTES + ROW_BYTES * rows
