"""How the whole picture moved between two frames, from the fruit alone. Points are complex, x + iy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.complex128]
Floats = NDArray[np.float64]

# Distances are in fruit diameters.
SEARCH = 2.5
AGREEMENT = 0.45
# Voting is quadratic in this.
MAX_VOTES = 96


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
    pivot, shift = complex(before.sum()) / len(before), complex((after - before).sum()) / len(before)
    arms = before - pivot
    turn = 1 + np.vdot(arms, after - before) / (np.vdot(arms, arms).real + (3 * diameter_px) ** 2)
    return Motion(shift, complex(turn), pivot)


def vote(before: Points, after: Points, unlike: Floats, diameter_px: float, expected: complex) -> Motion:
    """The motion that most pairs of points agree on. `unlike` is (before, after), from 0 to 1."""
    shifts = after - before[:, None]
    # The camera may go on as it was going, or stop dead.
    surprise = np.minimum(np.abs(shifts - expected), np.abs(shifts) + diameter_px / 4) / (
        SEARCH * diameter_px
    )
    rows, columns = (index[:MAX_VOTES] for index in np.nonzero((surprise < 1) & (unlike < 1)))
    if not len(rows):
        return Motion(expected)
    votes = shifts[rows, columns].astype(np.complex64)
    agreement = np.maximum(1 - np.abs(votes - votes[:, None]) / np.float32(AGREEMENT * diameter_px), 0)
    support = agreement @ (1 - unlike[rows, columns]).astype(np.float32) - surprise[rows, columns]
    winners = agreement[support.argmax()] > 0
    return fit(before[rows[winners]], after[columns[winners]], diameter_px)
