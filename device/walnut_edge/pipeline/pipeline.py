"""The one owner of threads, state and recovery.

    capture thread -> one-frame slot -> analysis thread -> snapshot

Faults of the source pass through the slot too, so a slow frame can never overwrite a later fault.
"""

import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from walnut_edge.api.config import Config
from walnut_edge.api.problems import Code, Fault
from walnut_edge.capture.frame import Frame, Source, Stalled
from walnut_edge.detect.detector import Detector
from walnut_edge.errors import WalnutError
from walnut_edge.pipeline.analysis import Analysis
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.snapshot import Snapshot
from walnut_edge.pipeline.stats import Record

log = logging.getLogger(__name__)

RETRY_S = 1.0
# Readers get this long to collect a recording's last result.
LAST_FRAME_S = 0.2
REOPENING = "reopening the camera"
STOPPED = Snapshot(None, Fault(Code.STOPPING, "the daemon is stopping"))


class Pipeline:
    def __init__(self, source: Source, detector: Detector, config: Config, faults: FaultLog) -> None:
        self.source = source
        self.analysis = Analysis(source, detector, config)
        self.session_id = uuid.uuid4().hex
        self.record = Record(faults)
        self.snapshot = Snapshot(None, Fault(Code.STARTING, f"{source.name} has given no frame yet"))
        self._loop = config.capture.loop
        self._slot: queue.Queue[Frame | Fault | None] = queue.Queue(maxsize=1)
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._watchers: set[Callable[[], object]] = set()
        self._busy_since_s: dict[str, float] = {}
        self._has_worked = False
        # Daemons, since a call into a camera's driver may never return.
        self._threads = [
            threading.Thread(target=self._capture, name="capture", daemon=True),
            threading.Thread(target=self._analyse, name="analysis", daemon=True),
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Returns at once, having woken every reader."""
        self._stopping.set()
        self._publish(STOPPED)

    def join(self, timeout_s: float) -> bool:
        """Whether the threads ended in time."""
        deadline_s = time.monotonic() + timeout_s
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(max(0, deadline_s - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def wedged(self, limit_s: float) -> str | None:
        """The stage that has made no progress for longer than this. Retrying an absent camera is progress."""
        now_s = time.monotonic()
        return next((stage for stage, s in self._busy_since_s.copy().items() if now_s - s > limit_s), None)

    @contextmanager
    def watched(self, wake: Callable[[], object]) -> Iterator[None]:
        """Calls `wake`, on another thread, after each new snapshot."""
        with self._lock:
            self._watchers.add(wake)
        try:
            yield
        finally:
            with self._lock:
                self._watchers.remove(wake)

    def _capture(self) -> None:
        while not self._stopping.is_set():
            try:
                self._play()
            except Exception as error:
                # Only once it has worked, so that a camera that a restart did not cure causes no more.
                if isinstance(error, Stalled) and self._has_worked:
                    self._busy_since_s.setdefault(REOPENING, time.monotonic())
                self._offer(self._fault(Code.SOURCE_UNAVAILABLE, error))
                self._stopping.wait(RETRY_S)
                continue
            self._stopping.wait(LAST_FRAME_S)
            if not (self._loop or self._stopping.is_set()):
                self._offer(Fault(Code.SOURCE_ENDED, f"{self.source.name} {self.source.ending}"))
                self._stopping.wait()
        self._offer(None)

    def _play(self) -> None:
        with self._busy("capture"), closing(self.source.frames()) as frames:
            for frame in frames:
                if self._stopping.is_set():
                    return
                self._has_worked = True
                self._busy_since_s.pop(REOPENING, None)
                self._offer(frame)
                if not self.source.drops_frames:
                    self._slot.join()
                self._busy_since_s["capture"] = time.monotonic()

    def _offer(self, item: Frame | Fault | None) -> None:
        with suppress(queue.Empty):
            if isinstance(self._slot.get_nowait(), Frame):
                self.record.drop()
            self._slot.task_done()
        self._slot.put(item)

    def _analyse(self) -> None:
        while (item := self._slot.get()) is not None:
            began_s = time.monotonic()
            try:
                with self._busy("analysis"):
                    snapshot = self.analysis(item) if isinstance(item, Frame) else Snapshot(None, item)
            except Exception as error:
                snapshot = Snapshot(None, self._fault(Code.DETECTOR_FAILED, error))
            self.record.add(snapshot, began_s)
            self._publish(snapshot)
            self._slot.task_done()

    def _publish(self, snapshot: Snapshot) -> None:
        with self._lock:
            self.snapshot = STOPPED if self._stopping.is_set() else snapshot
            for wake in self._watchers:
                wake()

    def _fault(self, code: Code, error: Exception) -> Fault:
        if isinstance(error, WalnutError):
            return Fault(code, str(error))
        fault = Fault(code, f"{type(error).__name__}: {error}")
        if fault != self.snapshot.outcome:
            log.error("unexpected fault", exc_info=error)
        return fault

    @contextmanager
    def _busy(self, stage: str) -> Iterator[None]:
        self._busy_since_s[stage] = time.monotonic()
        try:
            yield
        finally:
            del self._busy_since_s[stage]
