"""Tests whether one model is really better than another on the same pictures."""

import numpy as np
from numpy.typing import NDArray

from walnut_training.scoring.tally import Tally

SIGNIFICANCE = 0.05
_PERMUTATIONS = 5000


def p_value(first: Tally, second: Tally) -> float:
    """Returns how often chance alone would give so large a difference in F1. Each tally has one threshold.

    It is a paired permutation test: the two models' results are swapped on random pictures. That holds for
    any number of pictures, and five or fewer can never reach `SIGNIFICANCE`.
    """
    own, other = (np.hstack([2 * each.right, each.boxes + each.fruit]) for each in (first, second))
    change, rng = other - own, np.random.default_rng(0)
    swapped = np.array([rng.integers(0, 2, len(change)) @ change for _ in range(_PERMUTATIONS)])
    own, other = own.sum(axis=0), other.sum(axis=0)
    by_chance = abs(_f1(other - swapped) - _f1(own + swapped))
    return float((by_chance >= abs(_f1(other) - _f1(own)) - 1e-12).mean())


def _f1(fractions: NDArray[np.intp]) -> NDArray[np.float64]:
    """Divides out F1, given its numerator and denominator along the last axis."""
    return fractions[..., 0] / fractions[..., 1]
