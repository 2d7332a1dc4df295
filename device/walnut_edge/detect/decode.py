"""From a model's raw outputs to candidate boxes."""

import math
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Bounds the time of suppression, which is quadratic at worst. A one-anchor head has 8,400 rows at 640x640.
MAX_CANDIDATES: Final = 10_000


class Candidates(NamedTuple):
    """The rows of a network's output that reach a threshold, best first."""

    logits: NDArray[np.float32]  # (N, classes)
    offsets: NDArray[np.float32]  # (N, 4)
    priors: NDArray[np.float32]  # (N, 5)
    truncated: bool  # There were too many, and the weakest were left out.
    network_ms: float


def sigmoid(x: NDArray[np.float32]) -> NDArray[np.float32]:
    result: NDArray[np.float32] = 0.5 * np.tanh(0.5 * x) + 0.5  # Unlike exp, tanh cannot overflow.
    return result


def strongest_rows(logits: NDArray[np.float32], threshold: float) -> tuple[NDArray[np.intp], bool]:
    """Rows of `logits` (N,) that score at least `threshold`, best first, and whether some were left out."""
    if threshold in (0, 1):
        least = math.inf if threshold else -math.inf
    else:
        least = math.log(threshold / (1 - threshold))
    rows = (logits >= least).nonzero()[0]
    # Stable, so that the ties that int8 makes common resolve the same way on every machine.
    order = (-logits[rows]).argsort(kind="stable")
    return rows[order[:MAX_CANDIDATES]], len(rows) > MAX_CANDIDATES


def decode_boxes(offsets: NDArray[np.float32], priors: NDArray[np.float32]) -> NDArray[np.float32]:
    """(N, 4) corners in input pixels, from `offsets` (N, 4) and the same rows of the contract's `priors`."""
    # Columns are made contiguous because NumPy is slow on rows of two.
    prior = np.ascontiguousarray(priors.T)
    signed = np.tanh(0.5 * np.ascontiguousarray(offsets.T))  # 2 sigmoid - 1
    centre = prior[:2] + signed[:2] * prior[4]
    half = 0.5 * prior[2:4] * np.square(signed[2:] + 1)
    return np.concatenate((centre - half, centre + half)).T
