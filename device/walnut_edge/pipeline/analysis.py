"""The work done on each frame: check its quality, detect, track and locate."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from walnut_edge.capture.frame import Frame, FrameSource
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.live import LiveDetector
from walnut_edge.detect.plan import SearchPlan
from walnut_edge.geometry.calibration import CalibrationError, load_calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.mapper import Mapper
from walnut_edge.geometry.ranging import locate
from walnut_edge.imaging.measure import allow_for_near_fruit, measure_quality
from walnut_edge.imaging.quality import NEAR_FLAWS, check_quality
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.pipeline.map_feed import frame_boxes
from walnut_edge.pipeline.resting_camera import ArmFreezeDetector
from walnut_edge.pipeline.settings import AnalysisSettings
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult, Snapshot
from walnut_edge.track.tracker import Tracker


class FrameAnalyser:
    """Turns frames into snapshots. It keeps state, so one thread must give it the frames in order."""

    def __init__(self, source: FrameSource, detector: Detector, settings: AnalysisSettings) -> None:
        self.calibration = settings.calibration or load_calibration(
            settings.locate, settings.rendered_size_px, source.focal_px
        )
        self.threshold = settings.threshold or detector.info.threshold  # Any thread may change it.
        self._lens = Lens(self.calibration) if self.calibration else None
        self.mapper = Mapper(self._lens, settings.locate)
        self._live = LiveDetector(detector, settings.max_age_ms)
        self._settings = settings
        self._tracker = Tracker(settings.locate.track_expiry_s)
        self._freeze: ArmFreezeDetector | None = None
        if source.frozen_after_s and not settings.quality.noiseless_camera:
            self._freeze = ArmFreezeDetector(
                settings.quality.frozen_after_s or source.frozen_after_s, self.mapper
            )
        self._seq = 0

    def analyse(self, frame: Frame) -> Snapshot:
        """Returns a snapshot that holds the frame's result, or the fault that prevents one."""
        return self.locate_and_map(self.detect_and_track(frame))

    def detect_and_track(self, frame: Frame, plan: SearchPlan | None = None) -> Snapshot:
        """Does all the work that needs pixels. A replay gives the `plan` that the frame first had."""
        self._seq += 1
        captured_at = datetime.now(UTC) - timedelta(seconds=time.monotonic() - frame.captured_s)
        info = FrameInfo(self._seq, frame, captured_at, measure_quality(frame.image), self.threshold)
        size_px = frame.image.shape[1], frame.image.shape[0]
        try:
            if self.calibration:  # Every frame is checked, because a stream may change size at any time.
                self.calibration.check_view(size_px, frame.crop_px)
        except CalibrationError as error:
            return Snapshot(info, Fault(FaultCode.WRONG_CALIBRATION, str(error)))
        frozen = self._freeze.check(frame.image, frame.captured_s) if self._freeze else None
        blind = check_quality(info.quality, self._settings.quality) or frozen
        if blind and (frozen or blind.flaw not in NEAR_FLAWS):
            return Snapshot(info, Fault(FaultCode(blind.flaw), blind.detail))
        live = self._live.detect(frame.image, frame.captured_s, info.threshold, plan, frame.period_s)
        info = replace(info, plan=live.plan)
        if blind:
            info = replace(info, quality=allow_for_near_fruit(info.quality, frame.image, live.found))
            if blind := check_quality(info.quality, self._settings.quality):
                return Snapshot(info, Fault(FaultCode(blind.flaw), blind.detail))
        tracks = self._tracker.update(live.found.boxes, frame.image, frame.captured_s)
        if self._freeze and frame.captured_s > self._freeze.since_s:
            info = info.repeated(frame.captured_s - self._freeze.since_s)
        return Snapshot(info, FrameResult(live.found, tracks, None, live.coverage))

    def locate_and_map(self, snapshot: Snapshot) -> Snapshot:
        """Locates and maps the fruit. It reads no pixels, so a replay can give it stored boxes."""
        info, result = snapshot.info, snapshot.outcome
        if not (self._lens and info and isinstance(result, FrameResult)):
            return snapshot
        found, size_px = result.found, (info.frame.image.shape[1], info.frame.image.shape[0])
        positions = locate(found.boxes, found.scores, size_px, self._lens, self._settings.locate)
        # A track may cast doubt on a position, but it never changes a distance.
        positions = replace(positions, doubtful=positions.doubtful | result.tracks.shrunk)
        result = replace(result, positions=positions)
        self.mapper.apply(frame_boxes(info.frame, result))
        return Snapshot(info, result)
