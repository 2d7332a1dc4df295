"""Which boxes overlap, and by how much. Boxes are rows of x1, y1, x2, y2."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

_BAND_BOXES: Final = 128


def areas(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shared_areas(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    """The areas of intersection. The two arrays are broadcast against each other."""
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    shared: NDArray[np.float32] = sides[..., 0] * sides[..., 1]
    return shared


def ious(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    """Intersection over union. The two arrays are broadcast against each other."""
    shared = shared_areas(a, b)
    return np.asarray(shared / (areas(a) + areas(b) - shared), np.float32)


def centres_inside(boxes: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Every pair (outer, inner) of different boxes in which `outer` holds the centre of `inner`.

    Boxes are compared one band at a time, so a photograph with thousands stays cheap.
    """
    x, y = (boxes[:, 0] + boxes[:, 2]) / 2, (boxes[:, 1] + boxes[:, 3]) / 2
    # Bands run across the longer side. Along a thin strip, each would meet every box.
    if len(boxes) > _BAND_BOXES and np.ptp(x) > np.ptp(y):
        boxes, x, y = boxes[:, [1, 0, 3, 2]], y, x
    from_top = y.argsort(kind="stable")
    outers, inners = [from_top[:0]], [from_top[:0]]
    for first in range(0, len(boxes), _BAND_BOXES):
        band = from_top[first : first + _BAND_BOXES]
        near = ((boxes[:, 1] <= y[band[-1]]) & (boxes[:, 3] >= y[band[0]])).nonzero()[0]
        x1, y1, x2, y2 = boxes[near].T[..., None]
        outer, inner = ((x1 <= x[band]) & (x[band] <= x2) & (y1 <= y[band]) & (y[band] <= y2)).nonzero()
        outers.append(near[outer])
        inners.append(band[inner])
    outer, inner = np.concatenate(outers), np.concatenate(inners)
    return outer[outer != inner], inner[outer != inner]
