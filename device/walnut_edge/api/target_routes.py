"""The routes of the map of targets."""

from typing import Annotated, cast

import numpy as np
from fastapi import FastAPI, Path, Query, Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from walnut_edge.api.json_body import json_body_schema, read_json_body
from walnut_edge.api.openapi import problems
from walnut_edge.api.pose_routes import refuse_in_replay
from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.api.target_schemas import (
    STATE_NAMES,
    CameraPose,
    MapHeader,
    MapQuery,
    OneTarget,
    StateName,
    TargetList,
    TargetsQuery,
    select_targets,
    target_bodies,
)
from walnut_edge.common.settings import Table
from walnut_edge.detect.results import encode
from walnut_edge.geometry.map_inputs import Clear, Report, ReportedState
from walnut_edge.geometry.mapper import Mapper, MapSnapshot
from walnut_edge.geometry.targets import rows_with_id, states
from walnut_edge.pipeline.pipeline import Pipeline

JSON = "application/json"
MAX_BODY_BYTES = 4096
# A frame is mapped only once the poses after it have come, so the map may be this much older than a frame.
MAX_POSE_WAIT_S = 1.5
# A frame or two may disagree because of a late picture, or a gust.
MAX_DISAGREEMENT_S = 0.3
SESSION_MEANING = "The run that the id is from. If it is another run, the target is not found."

TargetId = Annotated[int, Path(alias="id", ge=0, lt=2**63, description="The target's id.")]


class OneTargetQuery(MapQuery):
    session_id: str | None = Field(default=None, max_length=64, description=SESSION_MEANING)


class TargetReport(Table):
    state: ReportedState = Field(description="`picked` and `failed` count an attempt. `open` does not.")
    session_id: str | None = Field(default=None, max_length=64, description=SESSION_MEANING)


class ReportedTarget(TypedDict):
    id: Annotated[
        int, Field(description="The target's id. It is the older one if two proved to be one fruit.")
    ]
    state: Annotated[StateName, Field(description="Its state now.")]
    attempts: Annotated[int, Field(description="How many picks and failures have been reported.")]


class Cleared(TypedDict):
    cleared: Annotated[int, Field(description="How many targets were forgotten.")]


def add_target_routes(app: FastAPI, pipeline: Pipeline, max_age_ms: float) -> None:
    mapper = pipeline.analyser.mapper

    def read_map(query: MapQuery) -> tuple[MapSnapshot, MapHeader]:
        frame_age_ms = query.max_age_ms or max_age_ms
        snapshot, fault, now_s = mapper.snapshot(), pipeline.snapshot.fault(frame_age_ms), mapper.clock()
        max_age_s = MAX_POSE_WAIT_S + frame_age_ms / 1000
        problem = Problem.from_fault(fault) if fault else _map_problem(mapper, snapshot, now_s, max_age_s)
        if problem and not query.allow_stale:
            raise problem
        return snapshot, {
            "session_id": pipeline.session_id,
            "source": pipeline.source.kind,
            "live": pipeline.source.live and not problem,
            "age_ms": None if snapshot.time_s is None else round(1000 * (now_s - snapshot.time_s), 1),
            "problem": problem.details() if problem else None,
        }

    def check_session(session_id: str | None) -> None:
        if session_id not in (None, pipeline.session_id):
            raise Problem(RequestCode.NOT_FOUND, "the daemon has restarted since that id was given")

    @app.get("/v1/targets", response_model=TargetList, responses=problems(503))
    async def list_targets(query: Annotated[TargetsQuery, Query()]) -> Response:
        """The fruit that the camera has seen, in the robot's base frame. It needs poses and a calibration."""
        snapshot, header = read_map(query)
        targets, total = select_targets(snapshot, query)
        reply: TargetList = {
            **header,
            "camera": _camera_pose(snapshot),
            "platform_moves": snapshot.moves,
            "total": total,
            "targets": targets,
        }
        return Response(encode(reply), media_type=JSON)

    @app.get("/v1/targets/{id}", response_model=OneTarget, responses=problems(404, 503))
    async def get_target(target_id: TargetId, query: Annotated[OneTargetQuery, Query()]) -> Response:
        """One target, for correcting an approach."""
        check_session(query.session_id)
        snapshot, header = read_map(query)
        if not len(rows := rows_with_id(snapshot.targets, target_id)):
            raise _no_target(target_id)
        return Response(encode({**header, **target_bodies(snapshot, rows)[0]}), media_type=JSON)

    @app.patch(
        "/v1/targets/{id}",
        responses=problems(400, 404, 408, 409, 413),
        openapi_extra=json_body_schema(TargetReport),
    )
    async def report(request: Request, target_id: TargetId, _: Annotated[Table, Query()]) -> ReportedTarget:
        """Reports a pick or a failure. It works while the camera is blind, as it may be at a fruit."""
        refuse_in_replay(pipeline, "reports")
        body = await read_json_body(request, TargetReport, MAX_BODY_BYTES)
        check_session(body.session_id)
        targets = mapper.apply(Report(mapper.clock(), target_id, body.state))
        if not len(targets):
            raise _no_target(target_id)
        state = cast(StateName, str(STATE_NAMES[states(targets)[0]]))
        return {"id": int(targets["id"][0]), "state": state, "attempts": int(targets["attempts"][0])}

    @app.delete("/v1/targets", responses=problems(409))
    async def clear_targets(_: Annotated[Table, Query()]) -> Cleared:
        """Forgets every target. Call it when the platform has driven on. Ids are not used again."""
        refuse_in_replay(pipeline, "reports")
        return {"cleared": len(mapper.apply(Clear(mapper.clock())))}


def _map_problem(mapper: Mapper, snapshot: MapSnapshot, now_s: float, max_age_s: float) -> Problem | None:
    """Returns why the map is not being kept up although the camera works, or None if it is."""
    if not mapper.calibrated:
        return Problem(RequestCode.NO_CALIBRATION, "the map needs locate.calibration in the config")
    disagrees = snapshot.disagreed_for_s > MAX_DISAGREEMENT_S
    if not disagrees and snapshot.time_s is not None and now_s - snapshot.time_s <= max_age_s:
        return None
    status = mapper.pose_status()
    if status.newest is None:
        detail = "no pose has come: send the flange's poses to POST /v1/poses"
    elif now_s - status.newest.time_s > 1:
        detail = f"the newest pose is {now_s - status.newest.time_s:.1f} s old: send poses at rest too"
    elif disagrees:
        cause = "the platform is moving, or the poses or [locate.mount] are wrong"
        return Problem(RequestCode.POSES_DISAGREE, f"the fruit are not where the map has them: {cause}")
    elif status.last_outcome == "pose_jumped":
        detail = "the poses jump: check that they are in metres, of one frame, and from one sender"
    else:
        detail = "no recent frame has had poses just before and after it: send them at 20 Hz or more"
    return Problem(RequestCode.NO_POSES, detail)


def _camera_pose(snapshot: MapSnapshot) -> CameraPose | None:
    if snapshot.camera is None or snapshot.time_s is None:
        return None
    return {
        "time_s": round(snapshot.time_s, 4),
        "translation_m": np.round(snapshot.camera.translation_m, 5).tolist(),
        "rotation_xyzw": np.round(snapshot.camera.rotation_xyzw, 6).tolist(),
    }


def _no_target(target_id: int) -> Problem:
    return Problem(RequestCode.NOT_FOUND, f"target {target_id} is not in the map, or no longer")
