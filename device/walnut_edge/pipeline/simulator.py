"""A simulated arm with a camera and a gripper, in front of a rendered canopy. No clock is read here.

Nothing in the pipeline reads it: the daemon sees only its pictures, and the poses that a controller posts.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.poses import Pose
from walnut_edge.geometry.transform import Floats, Transform
from walnut_edge.synthetic.canopy import Canopy, CanopyView, look_at
from walnut_edge.synthetic.patches import PinholeCamera

MAX_MOVES = 4096  # older ones are forgotten
# Standard deviations, on each axis.
NOISE_M, NOISE_RAD, NOISE_S = 0.001, math.radians(0.2), 0.005


@dataclass(frozen=True)
class Move:
    """A straight line and a steady turn."""

    start: Transform
    end: Transform
    start_s: float
    end_s: float

    def at(self, time_s: float) -> Transform:
        if time_s >= self.end_s:
            return self.end
        if time_s <= self.start_s:
            return self.start
        return self.start.towards(self.end, (time_s - self.start_s) / (self.end_s - self.start_s))


@dataclass(frozen=True)
class Grip:
    """How a closing of the gripper went. The nut is the nearest one, or None if there are none left."""

    picked: bool
    nut_id: int | None
    miss_m: float | None


class Simulator:
    """The camera starts at the base frame's origin, looking along x. One thread may act while others read."""

    def __init__(
        self, canopy: Canopy, camera: PinholeCamera, mount: Transform, start_s: float, seed: int = 0
    ) -> None:
        self.canopy, self.camera, self.mount, self.start_s = canopy, camera, mount, start_s
        home = look_at((0, 0, 0), (1, 0, 0))
        flange = Transform(home[:3, :3], home[:3, 3]) @ mount.inverse()
        self._moves = [Move(flange, flange, start_s, start_s)]
        self._rng = np.random.default_rng(seed)

    @property
    def arrival_s(self) -> float:
        """When the last move ends, or ended."""
        return self._moves[-1].end_s

    def flange(self, time_s: float) -> Transform:
        """Returns the flange's true pose in the base frame."""
        moves = self._moves
        return moves[max(bisect_right(moves, time_s, key=lambda move: move.start_s) - 1, 0)].at(time_s)

    def move(self, goal: Transform, now_s: float, speed_m_s: float, turn_rad_s: float) -> None:
        """Sends the flange from where it is to `goal`, in place of any move that is under way."""
        start = self.flange(now_s)
        step = start.inverse() @ goal
        distance_m, angle_rad = math.hypot(*step.translation_m), math.hypot(*step.rotation_vector_rad)
        duration_s = max(distance_m / speed_m_s, angle_rad / turn_rad_s)
        self._moves = [*self._moves[-MAX_MOVES:], Move(start, goal, now_s, now_s + duration_s)]

    def read_pose(self, time_s: float, noise: float = 0.0) -> Pose:
        """Returns the flange's pose as an arm reports it. `noise` scales the standard errors."""
        errors = noise * self._rng.standard_normal(7)
        error = Transform.from_rotation_vector(NOISE_M * errors[:3], NOISE_RAD * errors[3:6])
        flange = self.flange(time_s) @ error
        translation_m, rotation_xyzw = flange.translation_m.tolist(), flange.rotation_xyzw.tolist()
        return Pose(time_s + NOISE_S * float(errors[6]), tuple(translation_m), tuple(rotation_xyzw))

    def grip(self, now_s: float, gripper_m: Floats, tolerance_m: float) -> Grip:
        """Picks the nut whose centre is within `tolerance_m` of a point in the flange's frame, if any."""
        nuts = self.canopy.nuts(now_s - self.start_s)
        if not len(nuts.ids):
            return Grip(picked=False, nut_id=None, miss_m=None)
        misses_m = np.linalg.norm(nuts.positions_m - self.flange(now_s).apply(gripper_m), axis=1)
        nut_id, miss_m = int(nuts.ids[misses_m.argmin()]), float(misses_m.min())
        if miss_m <= tolerance_m:
            self.canopy.pick(nut_id)
        return Grip(miss_m <= tolerance_m, nut_id, miss_m)

    def render(self, time_s: float) -> NDArray[np.uint8]:
        return self.canopy.render(self._camera_pose(time_s), time_s - self.start_s, self.camera)

    def view(self, time_s: float) -> CanopyView:
        return self.canopy.view(self._camera_pose(time_s), time_s - self.start_s, self.camera)

    def _camera_pose(self, time_s: float) -> Floats:
        camera, pose = self.flange(time_s) @ self.mount, np.eye(4)
        pose[:3, :3], pose[:3, 3] = camera.rotation, camera.translation_m
        return pose
