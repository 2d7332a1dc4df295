"""The simulator's routes, which exist only with the demo source."""

import asyncio
import math
import time
from typing import TYPE_CHECKING, Annotated

import numpy as np
from fastapi import FastAPI, Query, Request
from pydantic import BaseModel, Field

from walnut_edge.api.json_body import json_body_schema, read_json_body
from walnut_edge.api.limits import ConcurrencyLimit
from walnut_edge.api.openapi import problems
from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.capture.demo import DemoSource
from walnut_edge.common.settings import Table
from walnut_edge.geometry.map_inputs import Clear
from walnut_edge.geometry.settings import Mount, Offset, Vector
from walnut_edge.geometry.transform import Transform
from walnut_edge.pipeline.pipeline import Pipeline

if TYPE_CHECKING:
    from walnut_edge.pipeline.simulator import Simulator

MAX_BODY_BYTES = 4096
MAX_POSES = 500  # in one reply


class SimScene(Table):
    seed: int = Field(default=0, ge=0, lt=2**63, description="The same seed grows the same row.")
    sway_m: float = Field(default=0, ge=0, le=0.2, description="The furthest that the wind moves a nut.")
    length_m: float = Field(default=1.6, ge=0.2, le=50, description="Of the row, along y.")
    height_m: float = Field(default=1.0, ge=0.2, le=4, description="Of the row, along z.")
    nuts_per_m2: float = Field(default=30, ge=0, le=200, description="Sown. Crowded clusters are thinned.")
    leaf_cover: float = Field(default=2.5, ge=0, le=6, description="Leaf area over the row's face.")


class SimMove(Mount):
    """Where the flange is to go, in the base frame."""

    translation_m: tuple[Offset, Offset, Offset]
    speed_m_s: float = Field(default=0.25, ge=0.001, le=2, description="Along a straight line.")
    turn_deg_s: float = Field(default=60, ge=0.1, le=360, description="The fastest turn.")


class SimGripper(Table):
    gripper_m: tuple[Offset, Offset, Offset] = Field(
        default=(0, 0, 0.12), description="Where the gripper closes, in the flange's frame."
    )
    tolerance_m: float = Field(default=0.01, gt=0, le=0.1, description="How far off a nut's centre may be.")


class SimArmQuery(Table):
    since_s: float | None = Field(
        default=None,
        description="The last reply's `time_s`, to get every pose since. Otherwise there is one.",
    )
    rate_hz: float = Field(default=100, ge=1, le=1000, description="How often the arm reports its pose.")
    noise: float = Field(default=0, ge=0, le=10, description="1 adds errors of 1 mm, 0.2 degrees and 5 ms.")


class SimPose(BaseModel):
    time_s: float = Field(description="On the daemon's monotonic clock.")
    translation_m: Vector = Field(description="The flange in the base frame.")
    rotation_xyzw: tuple[float, float, float, float] = Field(description="A unit quaternion.")


class SimArm(BaseModel):
    time_s: float = Field(description="Now, on the daemon's monotonic clock.")
    arrives_in_s: float = Field(description="How long the move under way will take, or 0 at rest.")
    poses: list[SimPose] = Field(description=f"As `POST /v1/poses` takes them. At most the last {MAX_POSES}.")


class SimGrip(BaseModel):
    picked: bool = Field(description="Whether a nut came off.")
    nut_id: int | None = Field(description="The nearest nut, for scoring. Null if none is left.")
    miss_m: float | None = Field(description="How far its centre was from the gripper, for scoring.")


class SimNut(BaseModel):
    id: int = Field(description="The simulator's own number for it, which is not a target's id.")
    position_m: Vector = Field(description="Its centre now, in the base frame.")
    rest_position_m: Vector = Field(description="The centre about which it sways.")
    diameter_mm: float = Field(description="From 35 to 55.")
    visible_share: float = Field(description="How much of it the camera sees now.")
    box_px: tuple[float, float, float, float] | None = Field(description="The corners of what shows.")


class SimTruth(BaseModel):
    time_s: float = Field(description="When this was so, on the daemon's monotonic clock.")
    nuts: list[SimNut] = Field(description="Those that have not been picked.")


def add_simulator_routes(app: FastAPI, pipeline: Pipeline, mount: Mount | None) -> None:
    """Adds the routes under `/v1/sim` if the source is the demo. Its camera is fitted as `mount` says."""
    source = pipeline.source
    if not isinstance(source, DemoSource):
        return
    simulator: Simulator | None = None
    resets, truths = ConcurrencyLimit(1, "resets"), ConcurrencyLimit(4, "readings of the truth")
    refusals = problems(400, 404, 408, 413)

    def running() -> "Simulator":
        if simulator is None:
            raise Problem(RequestCode.NOT_FOUND, "the simulator has not been started: POST /v1/sim/reset")
        return simulator

    @app.post(
        "/v1/sim/reset", responses=problems(400, 408, 413, 429), openapi_extra=json_body_schema(SimScene)
    )
    async def reset_simulator(request: Request) -> SimArm:
        """Grows a row, puts the camera on a simulated arm 0.6 m in front of it, and clears the map."""
        nonlocal simulator
        scene = await read_json_body(request, SimScene, MAX_BODY_BYTES)
        with resets.acquire():
            simulator = await asyncio.to_thread(_start, scene, source, mount)
        source.steered_view = simulator.render
        mapper = pipeline.analyser.mapper
        mapper.apply(Clear(mapper.clock()))
        return _read_arm(simulator, SimArmQuery())

    @app.post("/v1/sim/move", responses=refusals, openapi_extra=json_body_schema(SimMove))
    async def move_arm(request: Request) -> SimArm:
        """Starts the flange towards a pose, and answers at once. It replaces any move under way."""
        goal = await read_json_body(request, SimMove, MAX_BODY_BYTES)
        running().move(goal.transform, time.monotonic(), goal.speed_m_s, math.radians(goal.turn_deg_s))
        return _read_arm(running(), SimArmQuery())

    @app.get("/v1/sim/arm", responses=problems(404))
    async def read_arm(query: Annotated[SimArmQuery, Query()]) -> SimArm:
        """The flange's poses, as an arm reports them. The map gets them only if you post them."""
        return _read_arm(running(), query)

    @app.post("/v1/sim/grip", responses=refusals, openapi_extra=json_body_schema(SimGripper))
    async def close_gripper(request: Request) -> SimGrip:
        """Closes the gripper. A nut whose centre is near enough comes off the tree."""
        gripper = await read_json_body(request, SimGripper, MAX_BODY_BYTES)
        grip = running().grip(time.monotonic(), np.array(gripper.gripper_m), gripper.tolerance_m)
        return SimGrip.model_validate(grip, from_attributes=True)

    @app.get("/v1/sim/truth", responses=problems(404, 429))
    async def read_truth(_: Annotated[Table, Query()]) -> SimTruth:
        """Where the nuts really are, for scoring a controller."""
        with truths.acquire():
            return await asyncio.to_thread(_read_truth, running(), time.monotonic())


def _start(scene: SimScene, source: DemoSource, mount: Mount | None) -> "Simulator":
    # Imported here, so that a daemon on a real camera never loads the simulator.
    from walnut_edge.pipeline.simulator import Simulator
    from walnut_edge.synthetic.canopy import Canopy
    from walnut_edge.synthetic.patches import PinholeCamera

    canopy, camera = Canopy.row(**scene.model_dump()), PinholeCamera(*source.size_px, source.focal_px)
    return Simulator(canopy, camera, mount.transform if mount else Transform(), time.monotonic(), scene.seed)


def _read_arm(simulator: "Simulator", query: SimArmQuery) -> SimArm:
    now_s = time.monotonic()
    times_s = [now_s]
    if query.since_s is not None:
        # Poses fall on the ticks of a fixed clock, so that successive replies neither skip nor repeat one.
        since_s = min(max(query.since_s, simulator.start_s), now_s)
        ticks = range(math.floor(since_s * query.rate_hz) + 1, math.floor(now_s * query.rate_hz) + 1)
        times_s = [tick / query.rate_hz for tick in ticks[-MAX_POSES:]]
    poses = [SimPose(**vars(simulator.read_pose(time_s, query.noise))) for time_s in times_s]
    return SimArm(time_s=now_s, arrives_in_s=max(simulator.arrival_s - now_s, 0), poses=poses)


def _read_truth(simulator: "Simulator", now_s: float) -> SimTruth:
    nuts, view = simulator.canopy.nuts(now_s - simulator.start_s), simulator.view(now_s)
    shares = dict(zip(view.ids.tolist(), view.visible.tolist(), strict=True))
    boxes_px = dict(zip(view.ids.tolist(), view.boxes.tolist(), strict=True))
    bodies = [
        SimNut(
            id=nut_id,
            position_m=nuts.positions_m[row].tolist(),
            rest_position_m=nuts.rest_positions_m[row].tolist(),
            diameter_mm=1000 * nuts.diameters_m[row],
            visible_share=shares.get(nut_id, 0),
            box_px=boxes_px.get(nut_id),
        )
        for row, nut_id in enumerate(nuts.ids.tolist())
    ]
    return SimTruth(time_s=now_s, nuts=bodies)
