"""Greedy non-maximum suppression."""

import numpy as np
from numpy.typing import NDArray

# Boxes settled per round. Fewer pay NumPy's call overhead more often; more compare boxes already lost.
_BLOCK = 32


def nms(boxes: NDArray[np.float32], iou: float) -> NDArray[np.intp]:
    """Indices of the boxes (N, 4: x1, y1, x2, y2; best first) that no better survivor overlaps by over `iou`.

    The result is that of the one-at-a-time algorithm. Memory is linear in N.
    """
    x1, y1, x2, y2 = boxes.T
    # IoU > t exactly when the intersection exceeds t / (1 + t) of the two areas' sum.
    table = np.array((x1, y1, x2, y2, (x2 - x1) * (y2 - y1) * (iou / (1 + iou))))
    waiting = np.arange(len(boxes))
    kept = [waiting[:0]]
    while len(waiting):
        clashes = _clashes(table[:, :_BLOCK, None], table[:, None])
        winners = _settle(clashes[:, :_BLOCK])
        kept.append(waiting[winners])
        rest = np.nonzero(~clashes[winners, _BLOCK:].any(axis=0))[0] + _BLOCK
        waiting, table = waiting[rest], table.take(rest, axis=1)
    return np.concatenate(kept)


def _clashes(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.bool_]:
    """(A, B): which pairs of the tables `a` (5, A, 1) and `b` (5, 1, B) overlap too much."""
    sides = np.minimum(a[2:4], b[2:4])
    sides -= np.maximum(a[:2], b[:2])
    # One side is clamped: if the other is negative, so is the product, and the test fails as it should.
    clashes: NDArray[np.bool_] = np.maximum(sides[0], 0) * sides[1] > a[4] + b[4]
    return clashes


def _settle(clashes: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The greedy winners within one block, with each row of `clashes` (B, B) packed into an integer."""
    winners, beaten = [], 0
    for index, row in enumerate((clashes @ (1 << np.arange(len(clashes)))).tolist()):
        if not beaten >> index & 1:
            winners.append(index)
            beaten |= row
    return np.array(winners)
