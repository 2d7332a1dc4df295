"""Greedy non-maximum suppression."""

import numpy as np
from numpy.typing import NDArray

# Boxes per round. A smaller block makes more NumPy calls, and a larger one compares more suppressed boxes.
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
        overlaps = _overlaps(table[:, :_BLOCK, None], table[:, None])
        survivors = _suppress_block(overlaps[:, :_BLOCK])
        kept.append(waiting[survivors])
        rest = np.nonzero(~overlaps[survivors, _BLOCK:].any(axis=0))[0] + _BLOCK
        waiting, table = waiting[rest], table.take(rest, axis=1)
    return np.concatenate(kept)


def _overlaps(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.bool_]:
    """(A, B): which pairs of the tables `a` (5, A, 1) and `b` (5, 1, B) overlap too much."""
    sides = np.minimum(a[2:4], b[2:4])
    sides -= np.maximum(a[:2], b[:2])
    # One side is clamped: if the other is negative, so is the product, and the test fails as it should.
    overlaps: NDArray[np.bool_] = np.maximum(sides[0], 0) * sides[1] > a[4] + b[4]
    return overlaps


def _suppress_block(overlaps: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Runs greedy NMS within one block. Each row of `overlaps` (B, B) is packed into an integer."""
    survivors, suppressed = [], 0
    for index, row in enumerate((overlaps @ (1 << np.arange(len(overlaps)))).tolist()):
        if not suppressed >> index & 1:
            survivors.append(index)
            suppressed |= row
    return np.array(survivors)
