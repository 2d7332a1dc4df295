"""One frame's boxes as directions and planes in the robot's base frame."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.latency import Latency
from walnut_edge.geometry.map_inputs import FrameBoxes
from walnut_edge.geometry.poses import FittedPose
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.geometry.transform import Floats, Transform

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

MAX_BOXES = 500  # of one frame
# An arm is taken to accelerate this hard between two poses, which makes the path between them unsure.
ACCELERATION_M_S2 = 0.5
# A box that is thinner than this, or scores less, probably shows only part of its fruit.
CLEAR_ASPECT_RATIO, CLEAR_SCORE = 0.88, 0.85
# Turns the planes through a box's four sides into two through its middle, and two that measure its size.
MIDDLES_AND_SIZES = np.array([(1, -1, 0, 0), (0, 0, 1, -1), (1, 1, 0, 0), (0, 0, 1, 1)]) / 2
_ONES = np.ones(4)


@dataclass(frozen=True)
class CameraState:
    """The camera at one frame's exposure, in the base frame, and how well that is known."""

    time_s: float
    pose: Transform
    velocity_m_s: Floats
    turn_matrix: Floats  # An offset from the camera, times this, is the velocity that the turn gives it.
    position_variance_m2: float
    angle_variance_rad2: float
    latency: Latency

    @classmethod
    def on_flange(
        cls,
        time_s: float,
        fitted: FittedPose,
        motion: FittedPose,
        mount: Transform,
        latency: Latency,
        settings: LocateSettings,
    ) -> "CameraState":
        """Takes the pose from `fitted`, and the velocities from `motion`, which may span a longer time."""
        pose = fitted.flange @ mount
        x, y, z = motion.turn_rad_s.tolist()
        turn_matrix = np.array([(0, z, -y), (-z, 0, x), (y, -x, 0)])
        velocity_m_s = motion.velocity_m_s + (pose.translation_m - fitted.flange.translation_m) @ turn_matrix
        unseen_m = ACCELERATION_M_S2 * min(fitted.gap_s, 0.25) ** 2 / 8
        position_m2 = fitted.noise_share * (settings.pose_sd_mm / 1000) ** 2 + unseen_m**2
        angle_rad2 = fitted.noise_share * math.radians(settings.pose_sd_deg) ** 2
        return cls(time_s, pose, velocity_m_s, turn_matrix, position_m2, angle_rad2, latency)

    def sweep_m_s(self, offsets_m: Floats) -> Floats:
        """Returns how fast the view moves across points at (N, 3) offsets from the camera."""
        return self.velocity_m_s + offsets_m @ self.turn_matrix


@dataclass(frozen=True)
class Sightings:
    """One row for each box that has a direction."""

    bearings: Floats  # (N, 3) unit vectors
    # (N, 4, 3) Each, dotted with the fruit's offset from the camera, gives: its sideways and its downward
    # distance from the box's middle, which are 0; and half of its width and height, which are the radius.
    planes: Floats
    sines: Floats  # (N,) radius over range, by the box's longer side
    whole: Mask  # The box is inside the frame and the calibrated area, so it can be measured.
    clear: Mask  # The box is whole, square and well scored, so little of its fruit can be hidden.
    scores: Floats
    track_ids: NDArray[np.int64]

    @classmethod
    def in_base_frame(cls, frame: FrameBoxes, camera: Transform) -> "Sightings":
        cones, sines = frame.cones, np.maximum(*frame.cones.sines)
        rows = np.flatnonzero(sines > 0)[:MAX_BOXES]
        planes = (MIDDLES_AND_SIZES @ cones.normals[rows]) @ camera.rotation.T
        whole, scores = cones.trusted & ~cones.cut, np.maximum(frame.scores, 0.1, dtype=np.float64)
        clear = whole & (np.minimum(*cones.sines) > CLEAR_ASPECT_RATIO * sines) & (scores > CLEAR_SCORE)
        bearings = cones.axes[rows] @ camera.rotation.T
        return cls(
            bearings, planes, sines[rows], whole[rows], clear[rows], scores[rows], frame.track_ids[rows]
        )

    def __len__(self) -> int:
        return len(self.sines)


def squared_lengths(vectors: Floats) -> Floats:
    """Returns the squared length of vectors along the last axis, faster than `np.linalg.norm` does."""
    return (vectors * vectors) @ _ONES[: vectors.shape[-1]]


def lengths(vectors: Floats) -> Floats:
    return np.sqrt(squared_lengths(vectors))


def middle_value(values: Floats) -> Floats:
    """Returns the median along the first axis. `np.median` takes several times as long."""
    ordered, count = np.sort(values, axis=0), len(values)
    return np.asarray((ordered[(count - 1) // 2] + ordered[count // 2]) / 2)
