"""The JSON that the API answers with."""

import math
from typing import Annotated, cast

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from walnut_edge.api.problems import ProblemDetails
from walnut_edge.capture.frame import Sensor, SourceKind
from walnut_edge.detect import results
from walnut_edge.detect.contract import ModelInfo
from walnut_edge.geometry.ranging import INTERVAL_PROBABILITY, Floats, NoPositionReason, Positions
from walnut_edge.imaging.measure import ImageQuality
from walnut_edge.imaging.quality import Flaw
from walnut_edge.pipeline.fault_log import FaultEpisode
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult
from walnut_edge.pipeline.stats import Rates


class Vector(TypedDict):
    x: float
    y: float
    z: float


class RangeInterval(TypedDict):
    """The distance to the fruit's centre lies between `near` and `far` with at least this probability."""

    near: float
    far: float
    probability: float


class PositionFields(TypedDict):
    """Where a fruit is. When the distances are null, `no_position_reason` says why."""

    bearing: Vector | None
    position_m: Vector | None
    range_m: float | None
    range_interval_m: RangeInterval | None
    doubtful: bool | None
    robot_position_m: Vector | None
    reachable: bool | None
    no_position_reason: NoPositionReason | None


class TrackedDetection(results.Detection, PositionFields):
    """A fruit measured in this frame. Vectors are in the optical frame: x right, y down, z forward."""

    track_id: int
    sightings: int


class SearchBody(TypedDict):
    """Every part of the view was searched for nuts of this size, at most this long before the frame."""

    smallest_nut_px: float
    oldest_ms: float


class ResultBody(TypedDict):
    """The fields of a live result that are the same in every reply for one frame."""

    seq: int
    session_id: str
    source: SourceKind
    live: bool
    captured_at: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    captured_monotonic_s: float
    image: results.ImageSize
    threshold: float
    exposure_us: int | None
    fitness: ImageQuality
    search: SearchBody
    detections: list[TrackedDetection]
    truncated: bool


class LiveResult(ResultBody):
    """An empty `detections` means that the model looked at a usable frame and saw none."""

    age_ms: float


class UploadResult(results.Result):
    """The result for an uploaded picture. Check `blind` before you trust the list."""

    source: str
    live: bool
    blind: Flaw | None
    threshold: float


class Preview(TypedDict):
    """A frame and what was found in that same frame, for the technician's page."""

    seq: int
    live: bool
    age_ms: float
    jpeg_base64: str
    window: results.Box
    image: results.ImageSize
    fitness: ImageQuality
    histogram: list[int]
    search: SearchBody | None
    detections: list[TrackedDetection] | None
    problem: ProblemDetails | None


class CameraStatus(TypedDict):
    name: str
    promises_fresh: bool
    calibrated: bool
    image: results.ImageSize | None
    sensor: Sensor | None


class StatusBody(TypedDict):
    session_id: str
    ready: bool
    problem: ProblemDetails | None
    uptime_s: float
    monotonic_s: float
    source: SourceKind
    live: bool
    camera: CameraStatus
    model: ModelInfo
    threshold: float
    rates: Rates
    temperature_c: float | None
    faults: list[FaultEpisode]


class Health(TypedDict):
    ok: bool


NO_POSITION = cast(
    PositionFields, dict.fromkeys(PositionFields.__annotations__) | {"no_position_reason": "no-calibration"}
)


def image_size(info: FrameInfo) -> results.ImageSize:
    height_px, width_px = info.frame.image.shape[:2]
    return {"width": width_px, "height": height_px}


def search_body(result: FrameResult) -> SearchBody:
    coverage = result.coverage
    return {"smallest_nut_px": round(coverage.smallest_nut_px, 1), "oldest_ms": round(coverage.oldest_ms, 1)}


def tracked_detections(
    info: FrameInfo, result: FrameResult, classes: tuple[str, ...]
) -> list[TrackedDetection]:
    """Lists the fruit as JSON, with the highest score first.

    With a reach volume the order is reachable first, then clear before doubtful, then near before far.
    """
    detections = results.result(result.found, info.frame.image.shape, classes)["detections"]
    tracks, positions = result.tracks, result.positions
    places = _position_fields(positions) if positions else [NO_POSITION] * len(detections)
    rows = zip(detections, tracks.ids.tolist(), tracks.sightings.tolist(), places, strict=True)
    listed: list[TrackedDetection] = [
        {**detection, "track_id": track_id, "sightings": sightings, **place}
        for detection, track_id, sightings, place in rows
    ]
    if positions and positions.reachable is not None:
        order = np.lexsort((positions.ranges_m[:, 0], positions.doubtful, ~positions.reachable))
        return [listed[index] for index in order]
    return listed


def _position_fields(positions: Positions) -> list[PositionFields]:
    nothing = [None] * len(positions.bearings)
    columns = zip(
        _vectors(positions.bearings),
        _vectors(positions.positions_m),
        positions.ranges_m.round(4).tolist(),
        positions.doubtful.tolist(),
        nothing if positions.robot_positions_m is None else _vectors(positions.robot_positions_m),
        nothing if positions.reachable is None else positions.reachable.tolist(),
        positions.reasons,
        strict=True,
    )
    return [
        {
            "bearing": bearing,
            "position_m": position,
            "range_m": range_m if position else None,
            "range_interval_m": (
                {"near": near_m, "far": far_m, "probability": INTERVAL_PROBABILITY} if position else None
            ),
            "doubtful": doubtful,
            "robot_position_m": robot_position,
            "reachable": reachable,
            "no_position_reason": reason,
        }
        for bearing, position, (
            range_m,
            near_m,
            far_m,
        ), doubtful, robot_position, reachable, reason in columns
    ]


def _vectors(rows: Floats) -> list[Vector | None]:
    """Converts (N, 3) rows to JSON vectors, with None for a row that is NaN."""
    return [
        {"x": x, "y": y, "z": z} if math.isfinite(x + y + z) else None for x, y, z in rows.round(4).tolist()
    ]
