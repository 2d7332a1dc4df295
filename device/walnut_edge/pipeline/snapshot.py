"""The immutable snapshots that the pipeline publishes."""

import time
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from walnut_edge.capture.frame import Frame
from walnut_edge.detect.coverage import Coverage
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.plan import SearchPlan
from walnut_edge.geometry.ranging import Positions
from walnut_edge.imaging.measure import ImageQuality
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.track.tracker import Tracks


@dataclass(frozen=True)
class FrameInfo:
    """A frame with its sequence number, capture time and image quality. A blind frame has these too."""

    seq: int
    frame: Frame
    captured_at: datetime
    quality: ImageQuality
    threshold: float  # as it stood when this frame's analysis began
    repeat_s: float = 0.0  # how long before it the source first gave the same picture
    plan: SearchPlan | None = None  # if it was searched, as some blind frames are

    def frame_age_ms(self) -> float:
        """Computes the frame age: the time from capture to now, by the monotonic clock."""
        return (time.monotonic() - self.frame.captured_s) * 1000

    def repeated(self, repeat_s: float) -> "FrameInfo":
        """Dates a repeated picture to when it first came, since it shows nothing new."""
        captured_at = self.captured_at - timedelta(seconds=repeat_s)
        return replace(self, frame=self.frame.backdated(repeat_s), captured_at=captured_at, repeat_s=repeat_s)


@dataclass(frozen=True)
class FrameResult:
    """The fruit in one frame. The first three fields have one row for each fruit, in the same order."""

    found: Detections
    tracks: Tracks
    positions: Positions | None  # None without a calibration
    coverage: Coverage


@dataclass(frozen=True)
class Snapshot:
    """The latest state of the pipeline: a result or a fault. `info` is None if there is no frame to show."""

    info: FrameInfo | None
    outcome: FrameResult | Fault

    def fault(self, max_age_ms: float) -> Fault | None:
        """Returns why this snapshot cannot be served as a result now, or None if it can."""
        return self.staleness(max_age_ms) or (self.outcome if isinstance(self.outcome, Fault) else None)

    def staleness(self, max_age_ms: float) -> Fault | None:
        """Returns a `stale` fault if the frame is older than `max_age_ms`."""
        if self.info and (age_ms := self.info.frame_age_ms()) > max_age_ms:
            return Fault(
                FaultCode.STALE, f"the newest frame is {age_ms:.0f} ms old; the limit is {max_age_ms:g} ms"
            )
        return None
