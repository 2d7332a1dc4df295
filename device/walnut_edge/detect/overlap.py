"""Which boxes overlap, and by how much. Boxes are rows of x1, y1, x2, y2."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

_BAND_BOXES: Final = 128
_DIRECT_PAIRS: Final = 256 * 256  # So few pairs are all compared at once.


def areas(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def lengths(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    """The longer side of each box, which a leaf across a nut changes least."""
    return np.asarray(np.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]))


def shared_areas(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    """The areas of intersection. The two arrays are broadcast against each other."""
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    shared: NDArray[np.float32] = sides[..., 0] * sides[..., 1]
    return shared


def ious(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    """Intersection over union. The two arrays are broadcast against each other."""
    shared = shared_areas(a, b)
    return np.asarray(shared / (areas(a) + areas(b) - shared), np.float32)


def centres(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def centres_inside(
    boxes: NDArray[np.float32], others: NDArray[np.float32] | None = None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Every pair of rows (outer, inner) in which a box holds the centre of another, or of one of `others`.

    Boxes are compared one band at a time, so a photograph with thousands stays cheap.
    """
    inners = boxes if others is None else others
    x, y = (inners[:, 0] + inners[:, 2]) / 2, (inners[:, 1] + inners[:, 3]) / 2
    if len(boxes) * len(inners) <= _DIRECT_PAIRS:
        outer, inner = _holding(boxes, x, y)
    else:
        # Bands run across the longer side. Along a thin strip, each would meet every box.
        if np.ptp(x) > np.ptp(y):
            boxes, x, y = boxes[:, [1, 0, 3, 2]], y, x
        from_top, pairs = y.argsort(kind="stable"), []
        for first in range(0, len(inners), _BAND_BOXES):
            band = from_top[first : first + _BAND_BOXES]
            near = ((boxes[:, 1] <= y[band[-1]]) & (boxes[:, 3] >= y[band[0]])).nonzero()[0]
            outer, inner = _holding(boxes[near], x[band], y[band])
            pairs.append((near[outer], band[inner]))
        outer, inner = np.concatenate(pairs, axis=1)
    return (outer[outer != inner], inner[outer != inner]) if others is None else (outer, inner)


def _holding(
    boxes: NDArray[np.float32], x: NDArray[np.float32], y: NDArray[np.float32]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows of each box and point such that the box holds the point."""
    x1, y1, x2, y2 = boxes.T[..., None]
    # NumPy finds the true cells of a flat array several times sooner.
    return np.divmod(((x1 <= x) & (x <= x2) & (y1 <= y) & (y <= y2)).ravel().nonzero()[0], max(len(x), 1))
