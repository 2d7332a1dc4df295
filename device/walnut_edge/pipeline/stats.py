"""What the pipeline has done so far: counts, recent timings and the last faults."""

import bisect
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass

from walnut_edge.api.problems import Code, Fault
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.snapshot import Snapshot

RECENT_S = 5.0
LATENCY_BOUNDS_S = (0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True)
class Rates:
    """Over the last five seconds. Latency runs from capture to result; analysis is the work within it."""

    fps: float
    latency_ms: float | None
    analysis_ms: float | None
    frames: int
    dropped_frames: int


class Record:
    """Any thread may write or read."""

    def __init__(self, faults: FaultLog) -> None:
        self.faults = faults
        self.fault_counts = Counter[Code]()
        self.latency_counts = [0] * (len(LATENCY_BOUNDS_S) + 1)
        self.latency_sum_s = 0.0
        self._dropped_frames = 0
        self._lock = threading.Lock()
        self._recent: deque[tuple[float, float, float]] = deque(maxlen=256)  # done, latency and analysis

    def drop(self) -> None:
        with self._lock:
            self._dropped_frames += 1

    def add(self, snapshot: Snapshot, began_s: float) -> None:
        if isinstance(snapshot.outcome, Fault):
            self.note(snapshot.outcome)
        if snapshot.look:
            now_s = time.monotonic()
            latency_s = now_s - snapshot.look.frame.captured_s
            with self._lock:
                self._recent.append((now_s, latency_s, now_s - began_s))
                self.latency_counts[bisect.bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
                self.latency_sum_s += latency_s

    def note(self, fault: Fault) -> None:
        with self._lock:
            self.fault_counts[fault.code] += 1
        self.faults.note(fault)

    def rates(self) -> Rates:
        since_s = time.monotonic() - RECENT_S
        with self._lock:
            recent = [timing for timing in self._recent if timing[0] > since_s]
            totals = sum(self.latency_counts), self._dropped_frames
        if len(recent) < 2:
            return Rates(0, None, None, *totals)
        done_s, *spans_s = zip(*recent, strict=True)
        latency_ms, analysis_ms = (round(1000 * sorted(span)[len(span) // 2], 1) for span in spans_s)
        return Rates(round((len(recent) - 1) / (done_s[-1] - done_s[0]), 1), latency_ms, analysis_ms, *totals)
