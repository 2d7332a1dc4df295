"""Camera motion compensation: how the whole picture moved between two frames.

Points are complex numbers, x + iy, so that a zoom and a roll are one multiplication.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.complex128]
Floats = NDArray[np.float64]

# These three distances are in fruit diameters.
SEARCH_RADIUS = 3.0
INLIER_RADIUS = 0.45
ZOOM_ROLL_DAMPING = 4.0
# The time that voting takes grows as the square of this.
MAX_VOTES = 96
THUMBNAIL_PX = (96, 64)
MIN_CORRELATION = 0.25


@dataclass(frozen=True)
class CameraMotion:
    """A similarity transform: a zoom and a roll about `pivot`, then a shift."""

    shift: complex = 0
    zoom_roll: complex = 1  # The modulus is the zoom, and the argument is the roll.
    pivot: complex = 0

    def __call__(self, points: Points) -> Points:
        return (points - self.pivot) * self.zoom_roll + (self.pivot + self.shift)


def fit_motion(before: Points, after: Points, diameter_px: float) -> CameraMotion:
    """Fits the motion to matched points by least squares.

    Zoom and roll are damped towards none, because one cluster of fruit says little about them.
    """
    moves = after - before
    pivot, shift = complex(before.sum()) / len(before), complex(moves.sum()) / len(before)
    offsets = before - pivot
    zoom_roll = 1 + np.vdot(offsets, moves) / (
        np.vdot(offsets, offsets).real + (ZOOM_ROLL_DAMPING * diameter_px) ** 2
    )
    return CameraMotion(shift, complex(zoom_roll), pivot)


def fit_motion_robustly(before: Points, after: Points, diameter_px: float) -> CameraMotion | None:
    """Fits the motion to matched points of which some are wrong, by RANSAC. None unless three agree."""
    if len(before) < 3:
        return None
    source, target = (np.array([points.real, points.imag], np.float32).T.copy() for points in (before, after))
    matrix, inliers = cv2.estimateAffinePartial2D(
        source, target, ransacReprojThreshold=INLIER_RADIUS * diameter_px, maxIters=100
    )
    if matrix is None or inliers.sum() < 3:
        return None
    return CameraMotion(complex(*matrix[:, 2]), complex(*matrix[:, 0]))


def vote_on_motion(
    before: Points, after: Points, weights: Floats, diameter_px: float, expected: complex, measured: bool
) -> CameraMotion:
    """Finds the motion that most pairs of points agree on, without knowing which point is which.

    `weights` is (before, after), and at most 1. `measured` says that the `expected` shift was measured from
    the background, and not extrapolated from the last frame.
    """
    shifts = after.astype(np.complex64) - before.astype(np.complex64)[:, None]
    # The camera may have gone on as expected, stopped dead or turned back.
    deviation = np.minimum(np.abs(shifts - expected), np.abs(shifts) + diameter_px / 4) / (
        SEARCH_RADIUS * diameter_px
    )
    rows, columns = np.divmod(np.flatnonzero((deviation < 1) & (weights > 0))[:MAX_VOTES], len(after))
    if not len(rows):
        return CameraMotion(expected)
    votes = shifts[rows, columns]
    agreement = np.maximum(1 - np.abs(votes - votes[:, None]) / np.float32(INLIER_RADIUS * diameter_px), 0)
    support = agreement @ weights[rows, columns].astype(np.float32)
    # Two fruit can outvote the background, because it may be far behind them or be the robot's own gripper.
    support -= np.minimum(np.abs(votes - expected) / diameter_px, 1) if measured else deviation[rows, columns]
    if measured and support.max() < 0.1:
        return CameraMotion(expected)
    inliers = agreement[support.argmax()] > 0
    return fit_motion(before[rows[inliers]], after[columns[inliers]], diameter_px)


def thumbnail(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Returns a small, zero-mean copy of the green channel, for `background_shift`."""
    width, height = THUMBNAIL_PX
    green = cv2.resize(image, (2 * width, 2 * height))[..., 1].astype(np.float32)
    return np.asarray(cv2.pyrDown(green - green.mean()), np.float32)


def background_shift(
    before: NDArray[np.float32], after: NDArray[np.float32], size_px: tuple[int, int]
) -> complex | None:
    """Returns the shift between two thumbnails in frame pixels, or None if they do not clearly overlap."""
    (x, y), response = cv2.phaseCorrelate(before, after)
    shift = complex(x * size_px[0] / THUMBNAIL_PX[0], y * size_px[1] / THUMBNAIL_PX[1])
    return shift if response > MIN_CORRELATION else None
