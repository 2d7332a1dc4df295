"""What a replay reads: the session's set-up, and then each step in the order that the map took them."""

import platform
import re
import zlib
from importlib import metadata
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from walnut_edge.capture.frame import Sensor
from walnut_edge.common.files import sha256
from walnut_edge.detect.coverage import Coverage
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.plan import SearchPlan
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.map_inputs import Clear, PoseBatch, Report
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.imaging.measure import ImageQuality
from walnut_edge.imaging.quality import QualityLimits
from walnut_edge.pipeline.faults import Fault
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult
from walnut_edge.recording.settings import Pictures
from walnut_edge.track.tracker import Tracks

FORMAT_VERSION = 1
MAX_SIDE_PX = 16_384

Corners = tuple[float, float, float, float]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    def to_json(self) -> str:
        # Defaults are left out, because an unbounded `[locate.reach]` has some that cannot be read back.
        return self.model_dump_json(exclude_defaults=True)


class Session(_Stored):
    """Everything that the results depended on, apart from the steps."""

    format_version: int
    session_id: str
    source: str
    environment: str
    model: str  # a shipped name, or a path
    model_sha256: str
    classes: tuple[str, ...]
    threshold: float  # at the start
    frozen_after_s: float | None
    quality: QualityLimits
    locate: LocateSettings
    calibration: Calibration | None


class StoredResult(_Stored):
    """What was found in a frame's pixels, unrounded. Positions and the map follow from it."""

    boxes: list[Corners]
    scores: list[float]
    class_ids: list[int]
    truncated: bool
    track_ids: list[int]
    sightings: list[int]
    shrunk: list[bool]
    smallest_nut_px: float
    oldest_ms: float
    areas: list[Corners]
    areas_smallest_px: list[float]

    @classmethod
    def of(cls, result: FrameResult) -> Self:
        found, tracks, coverage = result.found, result.tracks, result.coverage
        return cls(
            boxes=found.boxes.tolist(),
            scores=found.scores.tolist(),
            class_ids=found.class_ids.tolist(),
            truncated=found.truncated,
            track_ids=tracks.ids.tolist(),
            sightings=tracks.sightings.tolist(),
            shrunk=tracks.shrunk.tolist(),
            smallest_nut_px=coverage.smallest_nut_px,
            oldest_ms=coverage.oldest_ms,
            areas=coverage.areas.tolist(),
            areas_smallest_px=coverage.areas_smallest_px.tolist(),
        )

    def restored(self) -> FrameResult:
        boxes, areas = (np.array(rows, np.float32).reshape(-1, 4) for rows in (self.boxes, self.areas))
        scores, class_ids = np.array(self.scores, np.float32), np.array(self.class_ids, np.intp)
        tracks = Tracks(
            np.array(self.track_ids, np.intp),
            np.array(self.sightings, np.intp),
            np.array(self.shrunk, np.bool_),
        )
        coverage = Coverage(
            self.smallest_nut_px, self.oldest_ms, areas, np.array(self.areas_smallest_px, np.float32)
        )
        return FrameResult(Detections(boxes, scores, class_ids, self.truncated), tracks, None, coverage)


class StoredFrame(_Stored):
    """One analysed frame. Its picture, if it has one, is the message before it."""

    seq: int
    captured_s: float
    exposure_began_s: float | None
    repeat_s: float
    sensor: Sensor | None
    width_px: int = Field(gt=0, le=MAX_SIDE_PX)
    height_px: int = Field(gt=0, le=MAX_SIDE_PX)
    picture: Pictures
    quality: ImageQuality
    threshold: float
    plan: SearchPlan | None
    outcome: StoredResult | Fault

    @classmethod
    def of(cls, info: FrameInfo, outcome: FrameResult | Fault, picture: Pictures) -> Self:
        frame = info.frame.backdated(-info.repeat_s)  # as it came from the source
        return cls(
            seq=info.seq,
            captured_s=frame.captured_s,
            exposure_began_s=frame.exposure_began_s,
            repeat_s=info.repeat_s,
            sensor=frame.sensor,
            width_px=frame.image.shape[1],
            height_px=frame.image.shape[0],
            picture=picture,
            quality=info.quality,
            threshold=info.threshold,
            plan=info.plan,
            outcome=outcome if isinstance(outcome, Fault) else StoredResult.of(outcome),
        )


class Step(_Stored):
    """It holds exactly one of these."""

    frame: StoredFrame | None = None
    poses: PoseBatch | None = None
    report: Report | None = None
    clear: Clear | None = None


def describe_environment(model_file: Path) -> str:
    """Names what can change a score's last digits: libraries, the processor, and a tuned model's file."""
    versions = [f"{name} {metadata.version(name)}" for name in ("walnut-edge", "onnxruntime")]
    cpuinfo = Path("/proc/cpuinfo")
    features = re.search(rb"(?m)^(flags|Features).*", cpuinfo.read_bytes() if cpuinfo.exists() else b"")
    processor = f"{platform.machine()} {zlib.crc32(features[0] if features else b''):08x}"
    return ", ".join(
        [*versions, f"numpy {np.__version__}", f"opencv {cv2.__version__}", processor, sha256(model_file)[:8]]
    )
