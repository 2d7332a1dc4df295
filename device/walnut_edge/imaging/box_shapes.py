"""The centre and size of the fruit in each box, allowing for the image's edge."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A box may be cut by the image's edge if the gap is under this share of its size, plus one pixel.
EDGE_MARGIN = 0.04


@dataclass(frozen=True)
class BoxShapes:
    """One row for each box."""

    centres: NDArray[np.complex128]  # x + iy
    sizes_px: NDArray[np.float64]  # the longer side


def cut_by_edge(boxes: NDArray[np.floating], image_size_px: tuple[int, int]) -> NDArray[np.bool_]:
    """Returns which of (N, 4) corner boxes may be cut by the image's edge."""
    x1, y1, x2, y2 = boxes.T
    gap_px = np.minimum(np.minimum(x1, y1), np.minimum(image_size_px[0] - x2, image_size_px[1] - y2))
    return np.asarray(gap_px < 1 + EDGE_MARGIN * np.maximum(x2 - x1, y2 - y1))


def measure_boxes(boxes: NDArray[np.floating], image_size_px: tuple[int, int]) -> BoxShapes:
    """Measures (N, 4) corner boxes. A box cut by the edge gets the centre that the whole fruit would have."""
    corners = np.ascontiguousarray(boxes.T, np.float64)
    low, high = corners[:2], corners[2:]  # (2, N)
    extents = high - low
    sizes_px = np.maximum(extents.max(axis=0), 1)
    margin_px = 1 + EDGE_MARGIN * sizes_px
    cut_low, cut_high = low < margin_px, np.array(image_size_px)[:, None] - high < margin_px
    # In a corner both sides are cut, so the size is taken from the other fruit.
    if (in_corner := (cut_low | cut_high).all(axis=0)).any():
        sizes_px[in_corner] = np.maximum(sizes_px[in_corner], np.median(sizes_px))
    x, y = (low + high + (sizes_px - extents) * (cut_high * 1.0 - cut_low)) / 2
    return BoxShapes(x + 1j * y, sizes_px)
