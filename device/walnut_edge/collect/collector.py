"""Chooses which live frames to keep. All of the work is on its own thread, so no frame waits for it."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.collect.novelty import REMEMBERED, SeenViews, thumbnail
from walnut_edge.collect.settings import CollectSettings
from walnut_edge.collect.store import FrameStore
from walnut_edge.detect.contract import ModelInfo
from walnut_edge.detect.detections import Detections
from walnut_edge.errors import WalnutError
from walnut_edge.images import ImageError, read_image
from walnut_edge.labels.draft import Draft, fruit_chances, proposed_boxes
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult, Snapshot

log = logging.getLogger(__name__)

# Any other source may be rendered, and a model must not learn that as a real orchard.
REAL_SOURCES: Final = ("camera", "usb", "stream", "video", "folder", "still")
LOOK_EVERY_S: Final = 0.5
# Distances from the nearest view kept, in grey levels. Under the first it is the same view again, and over
# the second it is worth keeping even if the model has no doubts.
SAME_VIEW, NOVEL_VIEW = 6.0, 16.0
DOUBTFUL: Final = 0.25  # expected wrong boxes in a frame
JPEG_QUALITY: Final = 95
STOP_S: Final = 1.0


@dataclass(frozen=True)
class _Candidate:
    info: FrameInfo
    found: Detections
    view: NDArray[np.int16]
    worth: float


class Collector:
    """Looks at the newest result twice a second, and writes the best frame of each interval."""

    def __init__(self, settings: CollectSettings, model: ModelInfo) -> None:
        self._store = FrameStore(settings)
        self._interval_s = settings.interval_s
        self._model = model
        self._seen = SeenViews()
        self._newest: tuple[FrameInfo, Detections] | None = None
        self._looked_at_seq = 0
        self._best: _Candidate | None = None
        self._written_s = -math.inf
        self._complaint = ""

    def offer(self, snapshot: Snapshot) -> None:
        """The pipeline's sink. It only keeps a reference, and a blind frame has no result to keep."""
        if snapshot.info and isinstance(snapshot.outcome, FrameResult):
            self._newest = snapshot.info, snapshot.outcome.found

    def run(self, stopping: threading.Event) -> None:
        log.info("collecting frames in %s", self._store.folder)
        self.recall_views()
        while not stopping.wait(min(LOOK_EVERY_S, self._interval_s)):
            self.step(time.monotonic())

    def recall_views(self) -> None:
        """Remembers the frames of earlier runs, so that a restart does not collect the same view again."""
        with suppress(OSError):  # The first write reports a folder that cannot be used.
            for frame in self._store.frames()[-REMEMBERED:]:
                with suppress(ImageError):
                    self._seen.add(thumbnail(read_image(frame)))

    def step(self, now_s: float) -> None:
        """Weighs the newest frame, and writes the best so far if the interval has passed."""
        if (newest := self._newest) and newest[0].seq != self._looked_at_seq:
            self._looked_at_seq = newest[0].seq
            if (candidate := self._weigh(*newest)) and (not self._best or candidate.worth > self._best.worth):
                self._best = candidate
        if self._best and now_s - self._written_s >= self._interval_s:
            best, self._best, self._written_s = self._best, None, now_s
            try:
                self._write(best)
            except (OSError, WalnutError) as error:
                self._complain(getattr(error, "strerror", None) or str(error))

    def _weigh(self, info: FrameInfo, found: Detections) -> _Candidate | None:
        """Returns the frame as a candidate, if it is novel, or doubtful and not a repeat."""
        view = thumbnail(info.frame.image)
        distance = self._seen.distance(view)
        doubt = float((1 - fruit_chances(found.scores, info.threshold)).sum())
        if distance < (SAME_VIEW if doubt >= DOUBTFUL else NOVEL_VIEW):
            return None
        return _Candidate(info, found, view, doubt + distance / NOVEL_VIEW)

    def _write(self, candidate: _Candidate) -> None:
        image = candidate.info.frame.image
        size_px = image.shape[1], image.shape[0]
        boxes = proposed_boxes(candidate.found, size_px, self._model.classes)
        jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
        self._store.add(
            jpeg,
            Draft(size_px, boxes, self._model.name, candidate.info.threshold),
            candidate.info.captured_at,
        )
        self._seen.add(candidate.view)
        if self._complaint:
            log.info("collecting frames again")
            self._complaint = ""

    def _complain(self, cause: str) -> None:
        """Logs a cause once, however many frames it costs."""
        if not self._complaint.endswith(cause.rpartition(": ")[2]):
            log.warning("cannot collect frames in %s: %s", self._store.folder, cause)
        self._complaint = cause


@contextmanager
def collecting(pipeline: Pipeline, settings: CollectSettings) -> Iterator[None]:
    """Collects the pipeline's frames while the context is open, if that is asked for and they are real."""
    if not settings.enabled:
        yield
        return
    if pipeline.source.kind not in REAL_SOURCES:
        log.warning("nothing is collected from %s, which may not show real trees", pipeline.source.name)
        yield
        return
    collector, stopping = Collector(settings, pipeline.detector.info), threading.Event()
    # It is a daemon thread because a write to a failing card may never return.
    thread = threading.Thread(target=collector.run, args=(stopping,), name="collector", daemon=True)
    with pipeline.subscribed(collector.offer):
        collector.offer(pipeline.snapshot)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join(STOP_S)
