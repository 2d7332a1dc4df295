"""The work done on each frame: check its quality, detect, track and locate."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from walnut_edge.capture.frame import Frame, FrameSource
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.live import LiveDetections, LiveDetector
from walnut_edge.geometry.calibration import CalibrationError, load_calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.ranging import locate
from walnut_edge.imaging.measure import measure_quality
from walnut_edge.imaging.quality import FreezeDetector, check_quality
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.pipeline.settings import AnalysisSettings
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult, Snapshot
from walnut_edge.track.tracker import Tracker


class FrameAnalyser:
    """Turns frames into snapshots. It keeps state, so one thread must give it the frames in order."""

    def __init__(self, source: FrameSource, detector: Detector, settings: AnalysisSettings) -> None:
        self.calibration = load_calibration(settings.locate, settings.rendered_size_px, source.focal_px)
        self.threshold = settings.threshold or detector.info.threshold  # Any thread may change it.
        self._lens = Lens(self.calibration) if self.calibration else None
        self._live = LiveDetector(detector, settings.max_age_ms)
        self._settings = settings
        self._tracker = Tracker(settings.locate.track_expiry_s)
        self._freeze: FreezeDetector | None = None
        if source.frozen_after_s:
            self._freeze = FreezeDetector(settings.quality.frozen_after_s or source.frozen_after_s)
        self._seq = 0

    def analyse(self, frame: Frame) -> Snapshot:
        """Returns a snapshot that holds the frame's result, or the fault that prevents one."""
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
        if blind := check_quality(info.quality, self._settings.quality) or frozen:
            return Snapshot(info, Fault(FaultCode(blind.flaw), blind.detail))
        live = self._live.detect(frame.image, frame.captured_s, info.threshold)
        if self._freeze and frame.captured_s > self._freeze.since_s:
            info = info.backdated(frame.captured_s - self._freeze.since_s)  # A repeat shows nothing new.
        return Snapshot(info, self._track_and_locate(frame, size_px, live))

    def _track_and_locate(self, frame: Frame, size_px: tuple[int, int], live: LiveDetections) -> FrameResult:
        found = live.found
        tracks = self._tracker.update(found.boxes, frame.image, frame.captured_s)
        if not self._lens:
            return FrameResult(found, tracks, None, live.coverage, live.plan)
        positions = locate(found.boxes, found.scores, size_px, self._lens, self._settings.locate)
        # A track may cast doubt on a position, but it never changes a distance.
        positions = replace(positions, doubtful=positions.doubtful | tracks.shrunk)
        return FrameResult(found, tracks, positions, live.coverage, live.plan)
