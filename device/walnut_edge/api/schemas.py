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
from walnut_edge.geometry.ranging import INTERVAL_PROBABILITY, Located
from walnut_edge.imaging.quality import Fitness, Flaw
from walnut_edge.pipeline.fault_log import Episode
from walnut_edge.pipeline.snapshot import Findings, Look
from walnut_edge.pipeline.stats import Rates
from walnut_edge.track.motion import Floats


class Vector(TypedDict):
    x: float
    y: float
    z: float


class RangeInterval(TypedDict):
    """The distance to the fruit's centre lies between `near` and `far` with at least this probability."""

    near: float
    far: float
    probability: float


class Place(TypedDict):
    """All null without a calibration. Distances are null where the image's edge cuts the fruit."""

    bearing: Vector | None
    position_m: Vector | None
    range_m: float | None
    range_interval_m: RangeInterval | None
    doubtful: bool | None
    robot_position_m: Vector | None
    reachable: bool | None


class Target(results.Detection, Place):
    """A fruit measured in this frame. Vectors are in the optical frame: x right, y down, z forward."""

    track_id: int
    sightings: int


class Sight(TypedDict):
    seq: int
    session_id: str
    source: SourceKind
    live: bool
    captured_at: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    image: results.ImageSize
    fitness: Fitness
    detections: list[Target]
    truncated: bool


class LiveResult(Sight):
    """An empty `detections` means that the model looked at a usable frame and saw none."""

    age_ms: float


class UploadResult(results.Result):
    """`blind` is set when nothing was found in a picture that is unfit for the model."""

    source: str
    live: bool
    blind: Flaw | None


class Preview(TypedDict):
    """A frame and what was found in that same frame, for the technician's page."""

    seq: int
    live: bool
    age_ms: float
    jpeg_base64: str
    image: results.ImageSize
    fitness: Fitness
    histogram: list[int]
    detections: list[Target] | None
    problem: ProblemDetails | None


class Camera(TypedDict):
    name: str
    promises_fresh: bool
    calibrated: bool
    image: results.ImageSize | None
    sensor: Sensor | None


class Status(TypedDict):
    session_id: str
    ready: bool
    problem: ProblemDetails | None
    uptime_s: float
    source: SourceKind
    live: bool
    camera: Camera
    model: ModelInfo
    threshold: float
    rates: Rates
    temperature_c: float | None
    faults: list[Episode]


class Health(TypedDict):
    ok: bool


NOWHERE = cast(Place, dict.fromkeys(Place.__annotations__))


def image_size(look: Look) -> results.ImageSize:
    height_px, width_px = look.frame.image.shape[:2]
    return {"width": width_px, "height": height_px}


def targets(look: Look, findings: Findings, classes: tuple[str, ...]) -> list[Target]:
    """The surest first; or, with a reach volume, the reachable first, the clear and near ones leading."""
    detections = results.result(findings.found, look.frame.image.shape, classes)["detections"]
    tracked, located = findings.tracked, findings.located
    places = _places(located) if located else [NOWHERE] * len(detections)
    rows = zip(detections, tracked.ids.tolist(), tracked.sightings.tolist(), places, strict=True)
    listed: list[Target] = [
        {**detection, "track_id": track_id, "sightings": sightings, **place}
        for detection, track_id, sightings, place in rows
    ]
    if located and located.reachable is not None:
        order = np.lexsort((located.ranges_m[:, 0], located.doubtful, ~located.reachable))
        return [listed[index] for index in order]
    return listed


def _places(located: Located) -> list[Place]:
    nothing = [None] * len(located.bearings)
    columns = zip(
        _vectors(located.bearings),
        _vectors(located.positions_m),
        located.ranges_m.round(4).tolist(),
        located.doubtful.tolist(),
        nothing if located.robot_positions_m is None else _vectors(located.robot_positions_m),
        nothing if located.reachable is None else located.reachable.tolist(),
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
        }
        for bearing, position, (range_m, near_m, far_m), doubtful, robot_position, reachable in columns
    ]


def _vectors(rows: Floats) -> list[Vector | None]:
    return [
        {"x": x, "y": y, "z": z} if math.isfinite(x + y + z) else None for x, y, z in rows.round(4).tolist()
    ]
