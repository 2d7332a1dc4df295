"""The recent poses of the arm's flange, and its pose at any moment between them. No clock is read here."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from walnut_edge.geometry.transform import Floats, Transform

HISTORY_S = 10.0
MAX_POSES = 16_384
# A pose is fitted to those within this time of it, which averages their noise.
SMOOTHING_S = 0.06
# Poses are interpolated across the first gap, or across the second if the arm is where it was.
MAX_GAP_S, MAX_STILL_GAP_S = 0.26, 1.1
STILL_M, STILL_RAD = 0.006, math.radians(1.2)
# A pose this far from the smooth path through its neighbours has jumped, as has one that needs these speeds.
JUMP_M, JUMP_RAD = 0.012, math.radians(2)
MAX_SPEED_M_S, MAX_TURN_RAD_S = 3.0, 8.0


@dataclass(frozen=True)
class Pose:
    """The flange in the robot's base frame, at a time on the daemon's monotonic clock."""

    time_s: float
    translation_m: tuple[float, float, float]
    rotation_xyzw: tuple[float, float, float, float]


class NoPose(StrEnum):
    """Why a moment has no pose."""

    NOT_YET = "not-yet"  # No later pose has arrived.
    MISSING = "missing"
    JUMPED = "jumped"


@dataclass(frozen=True)
class FittedPose:
    """The flange's pose at one moment. Velocities are in the base frame."""

    flange: Transform
    velocity_m_s: Floats
    turn_rad_s: Floats
    noise_share: float  # the fit's variance, as a share of one pose's
    gap_s: float  # between the poses on either side


class PoseBuffer:
    """Keeps the last `HISTORY_S` of poses in order of time. It is not thread-safe."""

    def __init__(self) -> None:
        self._rows = np.empty((0, 8))  # time, translation and quaternion; it grows on demand
        self._count = 0

    @property
    def newest(self) -> Pose | None:
        if not self._count:
            return None
        time_s, x, y, z, qx, qy, qz, qw = self._rows[self._count - 1].tolist()
        return Pose(time_s, (x, y, z), (qx, qy, qz, qw))

    def add(self, poses: Iterable[Pose]) -> None:
        """Adds poses in any order. Of those with the same time, the last one given is kept."""
        rows = [(pose.time_s, *pose.translation_m, *pose.rotation_xyzw) for pose in poses]
        if self._count + len(rows) > len(self._rows):
            self._make_room(len(rows))
        start, self._count = self._count, self._count + len(rows)
        self._rows[start : self._count] = np.reshape(rows, (-1, 8))
        times_s = self._rows[max(start - 1, 0) : self._count, 0]
        if (times_s[1:] <= times_s[:-1]).any():
            self._sort_from(int(self._rows[:start, 0].searchsorted(times_s.min())))

    def at(self, time_s: float, window_s: float = SMOOTHING_S) -> FittedPose | NoPose:
        """Fits steady motion to the poses within `window_s` of a moment. It never extrapolates."""
        times_s = self._rows[: self._count, 0]
        first, after, end = times_s.searchsorted((time_s - window_s, time_s, time_s + window_s), "right")
        if after == self._count:
            return NoPose.NOT_YET
        if after == 0:
            return NoPose.MISSING
        rows = self._rows[min(first, after - 1) : max(end, after + 1)]
        gap_s = float(times_s[after] - times_s[after - 1])
        if gap_s > MAX_GAP_S and (
            gap_s > MAX_STILL_GAP_S or not _is_still(*self._rows[after - 1 : after + 1])
        ):
            return NoPose.MISSING
        return _fit_motion(rows, time_s, gap_s, math.sqrt(window_s / SMOOTHING_S))

    def between(self, start_s: float, end_s: float) -> tuple[Floats, Floats]:
        """Returns the (N,) times in a span, and their (N, 7) translations and quaternions of one sign."""
        first, end = self._rows[: self._count, 0].searchsorted((start_s, end_s))
        rows = self._rows[first:end]
        return rows[:, 0].copy(), _with_continuous_sign(rows[:, 1:])

    def _make_room(self, count: int) -> None:
        rows = self._rows[: self._count][-MAX_POSES:]
        if len(rows):
            rows = rows[rows[:, 0] >= rows[-1, 0] - HISTORY_S]
        self._rows, self._count = np.empty((2 * (len(rows) + count), 8)), len(rows)
        self._rows[: len(rows)] = rows

    def _sort_from(self, start: int) -> None:
        last_first = self._rows[start : self._count][::-1]
        kept = last_first[np.unique(last_first[:, 0], return_index=True)[1]]
        self._count = start + len(kept)
        self._rows[start : self._count] = kept


def _with_continuous_sign(values: Floats) -> Floats:
    """Returns a copy of (N, 7) poses in which each quaternion has the sign nearest to the one before."""
    values = values.copy()
    flips = np.einsum("ij,ij->i", values[1:, 3:], values[:-1, 3:]) < 0
    if flips.any():
        values[1:, 3:] *= np.cumprod(np.where(flips, -1, 1))[:, None]
    return values


def _is_still(before: Floats, after: Floats) -> bool:
    cosine = abs(float(before[4:] @ after[4:])) / (math.hypot(*before[4:]) * math.hypot(*after[4:]))
    return math.dist(before[1:4], after[1:4]) < STILL_M and cosine > math.cos(STILL_RAD / 2)


def _fit_motion(rows: Floats, time_s: float, gap_s: float, leeway: float) -> FittedPose | NoPose:
    """Fits a straight line in time to translations and quaternions, which holds for small turns.

    `leeway` widens the limits for a jump, because a longer path bends more.
    """
    values, count = _with_continuous_sign(rows[:, 1:]), len(rows)
    offsets_s = rows[:, 0] - time_s
    middle_s, mean = offsets_s.sum() / count, values.sum(axis=0) / count
    offsets_s -= middle_s
    spread = offsets_s @ offsets_s
    rates = offsets_s @ values / spread
    misses = np.abs(values - mean - offsets_s[:, None] * rates).max(axis=0).tolist()
    fitted = mean - middle_s * rates
    (x, y, z, w), (dx, dy, dz, dw) = fitted[3:].tolist(), (2 * rates[3:]).tolist()
    turn = (
        w * dx - x * dw + y * dz - z * dy,
        w * dy - y * dw + z * dx - x * dz,
        w * dz - z * dw + x * dy - y * dx,
    )
    off_path = max(misses[:3]) > leeway * JUMP_M or 2 * max(misses[3:]) > leeway * JUMP_RAD
    if off_path or math.hypot(*rates[:3]) > MAX_SPEED_M_S or math.hypot(*turn) > MAX_TURN_RAD_S:
        return NoPose.JUMPED
    flange = Transform.from_xyzw(fitted[:3], fitted[3:])
    return FittedPose(flange, rates[:3], np.array(turn), float(1 / count + middle_s**2 / spread), gap_s)
