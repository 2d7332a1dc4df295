"""The pipeline's statistics: frame and fault counts, recent rates, and the latency histogram."""

import threading
import time
from collections import Counter, deque
from dataclasses import dataclass
from statistics import median_high
from typing import TYPE_CHECKING, NamedTuple

from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.pipeline.snapshot import Snapshot

if TYPE_CHECKING:
    from prometheus_client import Histogram

RECENT_S = 5.0
LATENCY_BUCKETS_S = (0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.2, 0.5, 1.0)
# Latencies enter the histogram in batches, so that start-up need not wait for prometheus_client to load.
LATENCY_BATCH = 64


@dataclass(frozen=True)
class Rates:
    """Rates over the last five seconds, and frame counts since the start.

    Latency is the time from capture to result. Analysis is the part of it spent working on the frame.
    """

    fps: float
    latency_ms: float | None
    analysis_ms: float | None
    frames: int
    dropped_frames: int


class _FrameTiming(NamedTuple):
    done_s: float
    latency_s: float
    analysis_s: float


class PipelineStats:
    """Collects the statistics. It is thread-safe."""

    def __init__(self, faults: FaultLog) -> None:
        self.faults = faults
        self.fault_counts = Counter[FaultCode]()
        self._frames = self._dropped_frames = 0
        self._lock = threading.Lock()
        self._recent: deque[_FrameTiming] = deque(maxlen=256)
        self._pending_latencies_s: list[float] = []
        self._histogram: Histogram | None = None

    def count_dropped_frame(self) -> None:
        with self._lock:
            self._dropped_frames += 1

    def add_snapshot(self, snapshot: Snapshot, began_s: float) -> None:
        """Records a snapshot whose analysis began at `began_s` and has just ended."""
        if isinstance(snapshot.outcome, Fault):
            self.add_fault(snapshot.outcome)
        if snapshot.info:
            now_s = time.monotonic()
            latency_s = now_s - snapshot.info.frame.captured_s
            with self._lock:
                self._frames += 1
                self._recent.append(_FrameTiming(now_s, latency_s, now_s - began_s))
                self._pending_latencies_s.append(latency_s)
            if len(self._pending_latencies_s) >= LATENCY_BATCH:
                self.latency_histogram()

    def add_fault(self, fault: Fault) -> None:
        with self._lock:
            self.fault_counts[fault.code] += 1
        self.faults.note(fault)

    def latency_histogram(self) -> "Histogram":
        """Brings the histogram up to date and returns it."""
        from prometheus_client import Histogram

        with self._lock:
            if self._histogram is None:
                self._histogram = Histogram(
                    "walnut_latency_seconds",
                    "From capture to result",
                    buckets=LATENCY_BUCKETS_S,
                    registry=None,
                )
            for latency_s in self._pending_latencies_s:
                self._histogram.observe(latency_s)
            self._pending_latencies_s.clear()
            return self._histogram

    def rates(self) -> Rates:
        since_s = time.monotonic() - RECENT_S
        with self._lock:
            recent = [timing for timing in self._recent if timing.done_s > since_s]
            frames, dropped_frames = self._frames, self._dropped_frames
        if len(recent) < 2:
            return Rates(0, None, None, frames, dropped_frames)
        return Rates(
            fps=round((len(recent) - 1) / (recent[-1].done_s - recent[0].done_s), 1),
            latency_ms=round(1000 * median_high(timing.latency_s for timing in recent), 1),
            analysis_ms=round(1000 * median_high(timing.analysis_s for timing in recent), 1),
            frames=frames,
            dropped_frames=dropped_frames,
        )
