"""The routes by which an arm gives its poses, and relates its clock to the daemon's."""

import math
from typing import Annotated, Self

from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, Field, model_validator

from walnut_edge.api.json_body import json_body_schema, read_json_body
from walnut_edge.api.openapi import problems
from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.common.settings import Table
from walnut_edge.detect.results import encode
from walnut_edge.geometry.map_inputs import PoseBatch
from walnut_edge.geometry.poses import HISTORY_S, Pose
from walnut_edge.pipeline.pipeline import Pipeline

MAX_POSES, MAX_BODY_BYTES = 2000, 1 << 20
MAX_AHEAD_S = 1.0
# A base frame may be fixed in the orchard. Further than this, its origin costs the map its precision.
Coordinate = Annotated[float, Field(ge=-10_000, le=10_000)]
CLOCK_MEANING = "Now, on the daemon's monotonic clock."


class PostedPose(Table):
    """The arm's flange in the robot's base frame."""

    time_s: float | None = Field(
        default=None, description="When it was there, on the clock of `/v1/clock`. The default is on arrival."
    )
    translation_m: tuple[Coordinate, Coordinate, Coordinate] = Field(description="x, y and z.")
    rotation_xyzw: tuple[float, float, float, float] = Field(description="A unit quaternion.")

    @model_validator(mode="after")
    def _is_a_rotation(self) -> Self:
        if abs(math.hypot(*self.rotation_xyzw) - 1) > 0.01:
            raise ValueError("rotation_xyzw must be a unit quaternion")
        return self


class PostedPoses(Table):
    poses: list[PostedPose] = Field(min_length=1, max_length=MAX_POSES, description="In any order.")


class PosesAccepted(BaseModel):
    accepted: int = Field(description="How many poses were taken.")
    monotonic_s: float = Field(description=CLOCK_MEANING)


class ClockBody(BaseModel):
    monotonic_s: float = Field(description=CLOCK_MEANING)
    session_id: str


class FrameCounts(BaseModel):
    """What became of the usable frames since the daemon started."""

    mapped: int = Field(default=0, description="They had a pose, and went into the map.")
    no_pose: int = Field(default=0, description="No poses came from just before and after their exposure.")
    pose_jumped: int = Field(default=0, description="The poses near their exposure jumped, or had a gap.")
    disagreed: int = Field(default=0, description="Their fruit were not where the pose and the map put them.")


class PoseStatusBody(BaseModel):
    newest: PostedPose | None = Field(description="The latest pose by time, or null if none has come.")
    camera_latency_ms: float = Field(
        description="How long before its own time a frame shows the poses' world."
    )
    camera_latency_sd_ms: float = Field(description="Its deviation, which falls as the arm starts and stops.")
    frames: FrameCounts = Field(description="If `mapped` does not rise, the count that does says why.")


def refuse_in_replay(pipeline: Pipeline, what: str) -> None:
    if pipeline.source.kind == "replay":
        raise Problem(RequestCode.NOT_IN_REPLAY, f"a replay takes its {what} from the recording")


def add_pose_routes(app: FastAPI, pipeline: Pipeline) -> None:
    mapper = pipeline.analyser.mapper

    @app.get("/v1/clock")
    async def clock(_: Annotated[Table, Query()]) -> ClockBody:
        """The clock of poses and frames. Take it as read halfway through the quickest of a few requests."""
        return ClockBody(monotonic_s=mapper.clock(), session_id=pipeline.session_id)

    @app.post(
        "/v1/poses",
        response_model=PosesAccepted,
        responses=problems(400, 408, 409, 413),
        openapi_extra=json_body_schema(PostedPoses),
    )
    async def add_poses(request: Request) -> Response:
        """Takes the flange's poses. Send them all the time, also at rest, at 20 Hz or more."""
        arrived_s = mapper.clock()
        refuse_in_replay(pipeline, "poses")
        if request.scope["query_string"]:
            raise Problem(RequestCode.BAD_PARAMETER, "poses go in the body, and there are no parameters")
        posted = (await read_json_body(request, PostedPoses, MAX_BODY_BYTES)).poses
        poses = tuple(
            Pose(arrived_s if pose.time_s is None else pose.time_s, pose.translation_m, pose.rotation_xyzw)
            for pose in posted
        )
        _check_times(poses, arrived_s)
        mapper.apply(PoseBatch(poses, arrived_s))
        return Response(
            encode({"accepted": len(poses), "monotonic_s": arrived_s}), media_type="application/json"
        )

    @app.get("/v1/poses")
    async def pose_status(_: Annotated[Table, Query()]) -> PoseStatusBody:
        """The newest pose, the camera's latency, and how many frames got a pose."""
        status = mapper.pose_status()
        return PoseStatusBody(
            newest=PostedPose(**vars(status.newest)) if status.newest else None,
            camera_latency_ms=round(1000 * status.latency.mean_s, 1),
            camera_latency_sd_ms=round(1000 * status.latency.sd_s, 1),
            frames=FrameCounts(**{str(outcome): count for outcome, count in status.frames.items()}),
        )


def _check_times(poses: tuple[Pose, ...], now_s: float) -> None:
    """Refuses a batch on another clock. Old poses do no harm if the batch reaches the present."""
    ahead_s = max(pose.time_s for pose in poses) - now_s
    if not -HISTORY_S <= ahead_s <= MAX_AHEAD_S:
        side = "ahead of" if ahead_s > 0 else "behind"
        raise Problem(
            RequestCode.BAD_PARAMETER,
            f"time_s is {abs(ahead_s):.6g} s {side} the daemon's monotonic "
            f"clock, which reads {now_s:.3f}: relate your clock to GET /v1/clock, or leave time_s out",
        )
