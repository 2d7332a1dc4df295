"""How far a score can be trusted, and whether one model is really better than another on the same pictures.

Each tally here has one threshold, and a row for each independent picture.
"""

import numpy as np
from numpy.typing import NDArray

from walnut_training.scoring.tally import Tally

SIGNIFICANCE = 0.05
MIN_PICTURES_FOR_INTERVAL = 3
_PERMUTATIONS = 5000
_FEW_DEGREES_T = {2: 4.30, 3: 3.18, 4: 2.78}

Interval = tuple[float, float]


def f1_interval(tally: Tally) -> Interval | None:
    """Returns the 95% interval of F1 in points, or None if the pictures are too few to give one."""
    if len(tally) < MIN_PICTURES_FOR_INTERVAL:
        return None
    f1, half_width = float(tally.f1()[0]), _half_width(_f1_without_each(tally))
    # A few pictures can agree by chance, and are no better evidence than so many independent fruit.
    half_width = max(half_width, _least_half_width(tally))
    # F1 varies more towards the middle of its range, so the interval leans that way, as Wilson's does.
    share, spread = f1 / 100, half_width / 100
    shift = spread**2 / max(share * (1 - share), spread)
    centre = (share + shift / 2) / (1 + shift)
    return max(100 * centre - half_width, 0), min(100 * centre + half_width, 100)


def gain_interval(first: Tally, second: Tally) -> Interval | None:
    """Returns the 95% interval of the second model's gain in F1, from the pictures' paired results."""
    if len(first) < MIN_PICTURES_FOR_INTERVAL:
        return None
    gain = float(second.f1()[0] - first.f1()[0])
    half_width = _half_width(_f1_without_each(second) - _f1_without_each(first))
    half_width = max(half_width, 100 / max(int(first.fruit.sum()), 1))  # One fruit is worth about this much.
    return max(gain - half_width, -100), min(gain + half_width, 100)


def p_value(first: Tally, second: Tally) -> float:
    """Returns how often chance alone would give so large a difference in F1.

    It is a paired permutation test: the two models' results are swapped on random pictures. That holds for
    any number of pictures, and five or fewer can never reach `SIGNIFICANCE`.
    """
    own, other = (_fractions(each) for each in (first, second))
    change, rng = other - own, np.random.default_rng(0)
    swapped = np.array([rng.integers(0, 2, len(change)) @ change for _ in range(_PERMUTATIONS)])
    own, other = own.sum(axis=0), other.sum(axis=0)
    by_chance = abs(_f1(other - swapped) - _f1(own + swapped))
    return float((by_chance >= abs(_f1(other) - _f1(own)) - 1e-12).mean())


def _f1(fractions: NDArray[np.intp]) -> NDArray[np.float64]:
    """Divides out F1, given its numerator and denominator along the last axis."""
    return np.asarray(fractions[..., 0] / np.maximum(fractions[..., 1], 1))


def _fractions(tally: Tally) -> NDArray[np.intp]:
    """Returns each picture's part of F1's numerator and denominator."""
    return np.hstack([2 * tally.right, tally.boxes + tally.fruit])


def _f1_without_each(tally: Tally) -> NDArray[np.float64]:
    fractions = _fractions(tally)
    return 100 * _f1(fractions.sum(axis=0) - fractions)


def _half_width(without_each: NDArray[np.float64]) -> float:
    """Returns Student's t times the jackknife's standard error. A bootstrap is too narrow on few pictures."""
    degrees = len(without_each) - 1
    t = _FEW_DEGREES_T.get(degrees) or 1.96 + 2.4 / degrees + 3.2 / degrees**2
    return float(t * without_each.std() * degrees**0.5)


def _least_half_width(tally: Tally) -> float:
    """Returns the half width in points if every right box, wrong box and miss were independent."""
    right = int(tally.right.sum())
    cases = int(tally.boxes.sum() + tally.fruit.sum()) - right + 4
    share = (right + 2) / cases  # Agresti and Coull's estimate. F1 is 2 share / (1 + share).
    return float(100 * 1.96 * (share * (1 - share) / cases) ** 0.5 * 2 / (1 + share) ** 2)
