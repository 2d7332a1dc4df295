"""How the whole picture moved between two frames. Points are complex, x + iy."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.complex128]
Floats = NDArray[np.float64]

# Distances are in fruit diameters.
SEARCH = 3.0
AGREEMENT = 0.45
STIFFNESS = 6.0
# Voting is quadratic in this.
MAX_VOTES = 96
THUMBNAIL_PX = (96, 64)
MIN_CORRELATION = 0.25


@dataclass(frozen=True)
class Motion:
    """A shift, and a zoom and roll (the modulus and argument of `turn`) about `pivot`."""

    shift: complex = 0
    turn: complex = 1
    pivot: complex = 0

    def __call__(self, points: Points) -> Points:
        return (points - self.pivot) * self.turn + (self.pivot + self.shift)


def fit(before: Points, after: Points, diameter_px: float) -> Motion:
    """Least squares. One cluster of fruit says little about zoom and roll, so they are shrunk to none."""
    moves = after - before
    pivot, shift = complex(before.sum()) / len(before), complex(moves.sum()) / len(before)
    arms = before - pivot
    turn = 1 + np.vdot(arms, moves) / (np.vdot(arms, arms).real + (STIFFNESS * diameter_px) ** 2)
    return Motion(shift, complex(turn), pivot)


def vote(
    before: Points, after: Points, weights: Floats, diameter_px: float, expected: complex, sure: bool
) -> Motion:
    """The motion that most pairs of points agree on. `weights` is (before, after), and at most 1.

    `sure` says that `expected` was measured from the foliage, and is not merely the last frame's motion.
    """
    shifts = after - before[:, None]
    # The camera may have gone on as expected, stopped dead or turned back.
    surprise = np.minimum(np.abs(shifts - expected), np.abs(shifts) + diameter_px / 4) / (
        SEARCH * diameter_px
    )
    rows, columns = (index[:MAX_VOTES] for index in np.nonzero((surprise < 1) & (weights > 0)))
    if not len(rows):
        return Motion(expected)
    votes = shifts[rows, columns].astype(np.complex64)
    agreement = np.maximum(1 - np.abs(votes - votes[:, None]) / np.float32(AGREEMENT * diameter_px), 0)
    support = agreement @ weights[rows, columns].astype(np.float32)
    # It takes two fruit to outvote the foliage, which may be far behind them, or be the robot's own gripper.
    support -= np.minimum(np.abs(votes - expected) / diameter_px, 1) if sure else surprise[rows, columns]
    if sure and support.max() < 0.1:
        return Motion(expected)
    winners = agreement[support.argmax()] > 0
    return fit(before[rows[winners]], after[columns[winners]], diameter_px)


def thumbnail(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    width, height = THUMBNAIL_PX
    green = cv2.resize(image, (2 * width, 2 * height))[..., 1].astype(np.float32)
    return np.asarray(cv2.pyrDown(green - green.mean()), np.float32)


def foliage_shift(
    before: NDArray[np.float32], after: NDArray[np.float32], size_px: tuple[int, int]
) -> complex | None:
    """Between two thumbnails, in the pixels of their frames, or None where they do not clearly overlap."""
    (x, y), response = cv2.phaseCorrelate(before, after)
    shift = complex(x * size_px[0] / THUMBNAIL_PX[0], y * size_px[1] / THUMBNAIL_PX[1])
    return shift if response > MIN_CORRELATION else None
