"""The work done on each frame: judge it, detect, track and locate."""

import time
from datetime import UTC, datetime, timedelta

from walnut_edge.api.config import Config
from walnut_edge.api.problems import Code, Fault
from walnut_edge.capture.frame import Frame, Source
from walnut_edge.detect.detector import Detections, Detector
from walnut_edge.geometry.calibration import Calibration, CalibrationError
from walnut_edge.geometry.ranging import locate
from walnut_edge.geometry.settings import NEEDS_CALIBRATION
from walnut_edge.imaging.quality import FreezeWatch, judge, measure
from walnut_edge.pipeline.snapshot import Findings, Look, Snapshot
from walnut_edge.track.tracker import Tracker


class Analysis:
    """For one thread, which gives it frames in order."""

    def __init__(self, source: Source, detector: Detector, config: Config) -> None:
        self.detector = detector
        self.calibration = _calibration(source, config)
        self._config = config
        self._tracker = Tracker(config.locate.track_expiry_s)
        frozen_after_s = source.frozen_after_s and (config.fitness.frozen_after_s or source.frozen_after_s)
        self._freeze = FreezeWatch(frozen_after_s) if frozen_after_s else None
        self._seq = 0

    def __call__(self, frame: Frame) -> Snapshot:
        self._seq += 1
        captured_at = datetime.now(UTC) - timedelta(seconds=time.monotonic() - frame.captured_s)
        look = Look(self._seq, frame, captured_at, measure(frame.image))
        frozen = self._freeze.judge(frame.image, frame.captured_s) if self._freeze else None
        limits = self._config.fitness
        # A frame that is blind even with fruit in it is not worth the detector's time.
        if not (blind := judge(look.fitness, limits, found_fruit=True) or frozen):
            found = self.detector.detect(frame.image, threshold=self._config.threshold)
            blind = judge(look.fitness, limits, found_fruit=len(found) > 0)
        if blind:
            return Snapshot(look, Fault(Code(blind.flaw), blind.detail))
        try:
            return Snapshot(look, self._follow(frame, found))
        except CalibrationError as error:
            return Snapshot(look, Fault(Code.WRONG_CALIBRATION, str(error)))

    def _follow(self, frame: Frame, found: Detections) -> Findings:
        tracked = self._tracker.update(found.boxes, frame.image, frame.captured_s)
        if not self.calibration:
            return Findings(found, tracked, None)
        height_px, width_px = frame.image.shape[:2]
        view = (width_px, height_px), frame.crop_px
        located = locate(found.boxes, found.scores, tracked, *view, self.calibration, self._config.locate)
        return Findings(found, tracked, located)


def _calibration(source: Source, config: Config) -> Calibration | None:
    settings = config.locate
    if settings.calibration:
        return Calibration.read(settings.calibration)
    if source.focal_px:
        return Calibration.pinhole(*config.capture.size_px(), source.focal_px)
    if settings.mount or settings.reach:
        raise CalibrationError(NEEDS_CALIBRATION)
    return None
