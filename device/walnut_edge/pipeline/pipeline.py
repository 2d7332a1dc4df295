"""The live pipeline, which owns the threads and recovers from faults.

    capture thread -> one-frame slot -> analysis thread -> snapshot -> sinks

Faults of the source pass through the slot too, so a slow frame can never overwrite a later fault.
"""

import logging
import queue
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from walnut_edge.capture.frame import CameraStalledError, Frame, FrameSource
from walnut_edge.detect.detector import Detector
from walnut_edge.errors import WalnutError
from walnut_edge.pipeline.analysis import FrameAnalyser
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.pipeline.settings import PipelineSettings
from walnut_edge.pipeline.snapshot import Snapshot
from walnut_edge.pipeline.stats import PipelineStats

log = logging.getLogger(__name__)

Sink = Callable[[Snapshot], object]

RETRY_S = 1.0
# Readers get this long to collect a recording's last result.
LAST_FRAME_S = 0.2
PERIOD_FRAMES = 16  # The time between frames is the mean over this many, since a network delivers in bursts.
REOPENING = "reopening the camera"
STOPPED = Snapshot(None, Fault(FaultCode.STOPPING, "the daemon is stopping"))


def _period_s(times_s: deque[float]) -> float | None:
    span_s = times_s[-1] - times_s[0]
    return span_s / (len(times_s) - 1) if span_s > 0 else None


class Pipeline:
    """Analyses a source until stopped. Read `snapshot` for the latest state, or subscribe a sink."""

    def __init__(
        self,
        source: FrameSource,
        detector: Detector,
        settings: PipelineSettings,
        faults: FaultLog,
        analyser: FrameAnalyser | None = None,
    ) -> None:
        self.source = source
        self.detector = detector
        self.analyser = analyser or FrameAnalyser(source, detector, settings.analysis)
        self.session_id = uuid.uuid4().hex
        self.stats = PipelineStats(faults)
        self.snapshot = Snapshot(None, Fault(FaultCode.STARTING, f"{source.name} has given no frame yet"))
        self._loop = settings.loop
        self._slot: queue.Queue[Frame | Fault | None] = queue.Queue(maxsize=1)
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._sinks: set[Sink] = set()
        self._busy_since_s: dict[str, float] = {}
        self._has_worked = False
        self._progress_s = 0.0  # when the source was last opened, or gave a frame
        # These are daemon threads because a call into a camera's driver may never return.
        self._threads = [
            threading.Thread(target=self._capture_loop, name="capture", daemon=True),
            threading.Thread(target=self._analysis_loop, name="analysis", daemon=True),
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Tells the threads to end and publishes a `stopping` snapshot. It does not wait: see `join`."""
        self._stopping.set()
        self._publish(STOPPED)

    def join(self, timeout_s: float) -> bool:
        """Waits for the threads, and returns whether they ended in time."""
        deadline_s = time.monotonic() + timeout_s
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(0, deadline_s - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def wedged(self, limit_s: float) -> str | None:
        """Names a stage that has been stuck for over `limit_s`. Retrying an absent camera is not stuck."""
        now_s = time.monotonic()
        return next((stage for stage, s in self._busy_since_s.copy().items() if now_s - s > limit_s), None)

    @contextmanager
    def subscribed(self, sink: Sink) -> Iterator[None]:
        """Passes each new snapshot to `sink` while the context is open.

        The sink runs on the publishing thread with the pipeline's lock held, so it must not block or raise.
        """
        with self._lock:
            self._sinks.add(sink)
        try:
            yield
        finally:
            with self._lock:
                self._sinks.remove(sink)

    def _capture_loop(self) -> None:
        """Reads the source, and opens it again after a fault or at the end of a looped recording."""
        while not self._stopping.is_set():
            try:
                self._read_source()
            except Exception as error:
                # A stalled camera restarts the process only if it has given a frame in this run.
                # Otherwise a dead camera would cause one restart after another.
                if isinstance(error, CameraStalledError) and self._has_worked:
                    self._busy_since_s.setdefault(REOPENING, time.monotonic())
                self._put_in_slot(self._fault_from(FaultCode.SOURCE_UNAVAILABLE, error))
                # Time spent waiting for a silent source counts towards the pause.
                self._stopping.wait(self._progress_s + RETRY_S - time.monotonic())
                continue
            self._stopping.wait(LAST_FRAME_S)
            if not (self._loop or self._stopping.is_set()):
                self._put_in_slot(Fault(FaultCode.SOURCE_ENDED, f"{self.source.name} {self.source.ending}"))
                self._stopping.wait()
        self._put_in_slot(None)

    def _read_source(self) -> None:
        self._progress_s = time.monotonic()
        times_s: deque[float] = deque(maxlen=PERIOD_FRAMES)
        with self._busy("capture"), closing(self.source.frames()) as frames:
            for frame in frames:
                if self._stopping.is_set():
                    return
                self._has_worked = True
                self._busy_since_s.pop(REOPENING, None)
                if self.source.drops_frames:
                    times_s.append(frame.captured_s)
                    self._put_in_slot(replace(frame, period_s=_period_s(times_s)))
                else:
                    self._put_in_slot(frame)
                    self._slot.join()
                self._progress_s = self._busy_since_s["capture"] = time.monotonic()

    def _put_in_slot(self, item: Frame | Fault | None) -> None:
        """Replaces whatever waits in the slot. None tells the analysis thread to end."""
        with suppress(queue.Empty):
            if isinstance(self._slot.get_nowait(), Frame):
                self.stats.count_dropped_frame()
            self._slot.task_done()
        self._slot.put(item)

    def _analysis_loop(self) -> None:
        while (item := self._slot.get()) is not None:
            began_s = time.monotonic()
            try:
                with self._busy("analysis"):
                    snapshot = (
                        self.analyser.analyse(item) if isinstance(item, Frame) else Snapshot(None, item)
                    )
            except Exception as error:
                snapshot = Snapshot(None, self._fault_from(FaultCode.DETECTOR_FAILED, error))
            self.stats.add_snapshot(snapshot, began_s)
            self._publish(snapshot)
            self._slot.task_done()

    def _publish(self, snapshot: Snapshot) -> None:
        with self._lock:
            self.snapshot = STOPPED if self._stopping.is_set() else snapshot
            for sink in self._sinks:
                sink(self.snapshot)

    def _fault_from(self, code: FaultCode, error: Exception) -> Fault:
        """Describes an exception as a fault. An unexpected one is logged, unless it is a repeat."""
        if isinstance(error, WalnutError):
            return Fault(code, str(error))
        fault = Fault(code, f"{type(error).__name__}: {error}")
        if fault != self.snapshot.outcome:
            log.error("unexpected fault", exc_info=error)
        return fault

    @contextmanager
    def _busy(self, stage: str) -> Iterator[None]:
        """Records when a stage began its work, for `wedged`."""
        self._busy_since_s[stage] = time.monotonic()
        try:
            yield
        finally:
            del self._busy_since_s[stage]
