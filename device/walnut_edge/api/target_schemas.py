"""The JSON of the target map, and the query that filters and sorts it."""

from contextlib import suppress
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator
from typing_extensions import TypedDict

from walnut_edge.api.problems import ProblemDetails
from walnut_edge.api.schemas import Vector
from walnut_edge.capture.frame import SourceKind
from walnut_edge.common.settings import Table
from walnut_edge.geometry.mapper import MapSnapshot
from walnut_edge.geometry.sightings import Indices, lengths
from walnut_edge.geometry.targets import State, still_there
from walnut_edge.geometry.transform import Floats

MAX_COORDINATE_M = 1e6
StateName = Literal["open", "failed", "missing", "picked"]
STATE_NAMES = np.array([state.name.lower() for state in State])


def _means(description: str) -> object:
    return Field(description=description)


class Target(TypedDict):
    """A fruit in the robot's base frame."""

    id: Annotated[int, _means("Lasts while the fruit is in the map. No id is used twice in a session.")]
    state: Annotated[StateName, _means("As last reported, or `missing` if it should be in view and is not.")]
    attempts: Annotated[int, _means("How many picks and failures have been reported.")]
    position_m: Annotated[Vector, _means("The centre, about which it sways.")]
    covariance_m2: Annotated[list[list[float]], _means("Of `position_m`, as three rows of three.")]
    sd_m: Annotated[float, _means("The standard deviation of `position_m` in its least sure direction.")]
    diameter_mm: Annotated[float, _means("Measured by parallax. Until there is some, it is the usual size.")]
    diameter_sd_mm: Annotated[float, _means("The standard deviation of `diameter_mm`.")]
    visible_share: Annotated[float, _means("How much of it showed from the latest viewpoint, from 0 to 1.")]
    best_visible_share: Annotated[float, _means("The most of it that has shown from any viewpoint.")]
    clearest_direction: Annotated[Vector, _means("A unit vector from the fruit to where it was seen best.")]
    sway_m: Annotated[float, _means("How far it swings to either side of `position_m`, across the view.")]
    last_position_m: Annotated[Vector, _means("Where in its swing it was at `last_seen_s`.")]
    reachable: Annotated[bool | None, _means("Whether it is in `[locate.reach]`. Null without that table.")]
    distance_m: Annotated[float, _means("From `near_m`, or else from the camera.")]
    score: Annotated[float, _means("The recent mean of the model's confidence, from 0 to 1.")]
    sightings: Annotated[int, _means("The number of frames in which it was found.")]
    last_seen_s: Annotated[float, _means("When it was last found, on the clock of `/v1/clock`.")]
    track_id: Annotated[int | None, _means("Its box's `track_id` in the last mapped frame, or else null.")]
    still_there: Annotated[bool, _means("True if it was reported picked, and has been seen in place since.")]


class CameraPose(TypedDict):
    time_s: Annotated[float, _means("The exposure of the last mapped frame, on the clock of `/v1/clock`.")]
    translation_m: Annotated[list[float], _means("The camera's optical frame in the base frame.")]
    rotation_xyzw: Annotated[list[float], _means("A unit quaternion.")]


class MapHeader(TypedDict):
    session_id: Annotated[str, _means("Changes when the daemon restarts. The map and its ids start again.")]
    source: SourceKind
    live: Annotated[bool, _means("False for the demo, a recording or a stale map. Never move an arm then.")]
    age_ms: Annotated[float | None, _means("The time since the last mapped frame's exposure, if any.")]
    problem: Annotated[ProblemDetails | None, _means("With `allow_stale`, why the map is not being kept up.")]


class TargetList(MapHeader):
    """An empty `targets` means that the map is being kept up, and that none of its fruit pass the filters."""

    camera: Annotated[CameraPose | None, _means("Where the last mapped frame was taken from.")]
    platform_moves: Annotated[int, _means("How often the map has been begun again because all fruit moved.")]
    total: Annotated[int, _means("How many targets pass the filters, whatever `limit` is.")]
    targets: Annotated[list[Target], _means("Open, failed, missing and then picked, each in `sort` order.")]


class OneTarget(MapHeader, Target):
    """One fruit in the robot's base frame."""


class MapQuery(Table):
    max_age_ms: float | None = Field(
        default=None, gt=0, le=60_000, description="The oldest frame to accept. The config sets the default."
    )
    allow_stale: bool = Field(
        default=False, description="In place of a 503, give what the map remembers, with `live` false."
    )


class TargetsQuery(MapQuery):
    state: list[StateName] = Field(default=[], description="Only these states. It may be repeated.")
    reachable: bool | None = Field(
        default=None, description="Only those inside, or outside, `[locate.reach]`."
    )
    max_sd_m: float | None = Field(default=None, gt=0, description="Only those located at least this well.")
    min_visible_share: float | None = Field(
        default=None, ge=0, le=1, description="Only those whose `best_visible_share` is at least this."
    )
    max_sway_m: float | None = Field(default=None, ge=0, description="Only those that sway no more.")
    max_attempts: int | None = Field(default=None, ge=0, description="Only those tried no more often.")
    near_m: list[float] = Field(
        default=[], description="`x,y,z`: the point that distances are from. The default is the camera."
    )
    within_m: float | None = Field(default=None, gt=0, description="Only those within this distance.")
    sort: Literal["distance", "sd", "visible", "id"] = Field(
        default="distance", description="Nearest, surest, clearest or oldest first."
    )
    limit: int | None = Field(default=None, ge=1, description="List no more than this many.")

    @field_validator("state", "near_m", mode="before")
    @classmethod
    def _split_at_commas(cls, values: list[str]) -> list[str]:
        return [part.strip() for value in values for part in value.split(",")]

    @field_validator("near_m", mode="wrap")
    @classmethod
    def _is_a_point(cls, values: object, validate: ValidatorFunctionWrapHandler) -> list[float]:
        with suppress(ValidationError):
            point_m: list[float] = validate(values)
            if len(point_m) in (0, 3) and all(abs(value) < MAX_COORDINATE_M for value in point_m):
                return point_m
        raise ValueError("must be three numbers in metres, as x,y,z")


def select_targets(snapshot: MapSnapshot, query: TargetsQuery) -> tuple[list[Target], int]:
    """Returns the targets that a query asks for, and how many passed its filters."""
    targets, distances_m = snapshot.targets, _distances_m(snapshot, query.near_m)
    passes = np.isin(STATE_NAMES, query.state or STATE_NAMES)[snapshot.states]
    if query.reachable is not None:  # With no reach set, every fruit counts as reachable.
        passes &= query.reachable == (True if snapshot.reachable is None else snapshot.reachable)
    if query.min_visible_share is not None:
        passes &= targets["best_visible_share"] >= query.min_visible_share
    for values, most in (
        (snapshot.sds_m, query.max_sd_m),
        (snapshot.sways_m, query.max_sway_m),
        (targets["attempts"], query.max_attempts),
        (distances_m, query.within_m),
    ):
        if most is not None:
            passes &= values <= most
    keys = {
        "distance": distances_m,
        "sd": snapshot.sds_m,
        "visible": -targets["best_visible_share"],
        "id": targets["id"],
    }
    rows = np.flatnonzero(passes)
    rows = rows[np.lexsort((keys[query.sort][rows], snapshot.states[rows]))]
    return target_bodies(snapshot, rows[: query.limit], distances_m), len(rows)


def target_bodies(
    snapshot: MapSnapshot, rows: Indices | None = None, distances_m: Floats | None = None
) -> list[Target]:
    """Lists these rows of the map as JSON. By default it lists them all, with distances from the camera."""
    rows = np.arange(len(snapshot.targets)) if rows is None else rows
    distances_m = _distances_m(snapshot, []) if distances_m is None else distances_m
    targets = snapshot.targets.take(rows)
    spheres_m, covariances_m2 = targets["sphere_m"], targets["covariance_m2"]
    in_last_frame = targets["last_seen_s"] == snapshot.time_s
    columns = {
        "id": targets["id"].tolist(),
        "state": STATE_NAMES[snapshot.states[rows]].tolist(),
        "attempts": targets["attempts"].tolist(),
        "position_m": _vectors(spheres_m[:, :3]),
        "covariance_m2": covariances_m2[:, :3, :3].round(10).tolist(),
        "sd_m": snapshot.sds_m[rows].round(4).tolist(),
        "diameter_mm": (2000 * spheres_m[:, 3]).round(1).tolist(),
        "diameter_sd_mm": (2000 * np.sqrt(covariances_m2[:, 3, 3])).round(1).tolist(),
        "visible_share": targets["visible_share"].round(2).tolist(),
        "best_visible_share": targets["best_visible_share"].round(2).tolist(),
        "clearest_direction": _vectors(targets["clearest_direction"]),
        "sway_m": snapshot.sways_m[rows].round(4).tolist(),
        "last_position_m": _vectors(spheres_m[:, :3] + targets["swing_m"]),
        "reachable": [None] * len(rows) if snapshot.reachable is None else snapshot.reachable[rows].tolist(),
        "distance_m": distances_m[rows].round(4).tolist(),
        "score": targets["score"].round(3).tolist(),
        "sightings": targets["sightings"].tolist(),
        "last_seen_s": targets["last_seen_s"].round(4).tolist(),
        "track_id": np.where(in_last_frame, targets["track_id"].astype(object), np.array(None)).tolist(),
        "still_there": still_there(targets).tolist(),
    }
    return cast(
        list[Target], [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    )


def _distances_m(snapshot: MapSnapshot, point_m: list[float]) -> Floats:
    origin_m = point_m or (snapshot.camera.translation_m if snapshot.camera else 0.0)
    return lengths(snapshot.targets["sphere_m"][:, :3] - origin_m)


def _vectors(rows: Floats) -> list[Vector]:
    return [{"x": x, "y": y, "z": z} for x, y, z in rows.round(4).tolist()]
