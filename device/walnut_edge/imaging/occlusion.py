"""Estimates how much of a fruit is hidden by leaves or by the image's edge, from the shape of its box."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A box may be cut by the image's edge if the gap is under this share of its size, plus one pixel.
EDGE_MARGIN = 0.04
# A whole nut's box is nearly square, so a thinner one probably shows only a part.
MIN_ASPECT_RATIO = 0.75
# So does a box that is under this share of its expected size.
MIN_SIZE_RATIO = 0.85
# Time constants of the size estimate. It follows a clear box quickly, and a partly hidden one slowly.
CLEAR_TIME_CONSTANT_S, HIDDEN_TIME_CONSTANT_S = 0.1, 3.0


@dataclass(frozen=True)
class BoxShapes:
    """One row for each box."""

    centres: NDArray[np.complex128]  # x + iy
    sizes_px: NDArray[np.float64]  # the longer side
    thin: NDArray[np.bool_]
    cut: NDArray[np.bool_]  # by the image's edge


@dataclass(frozen=True)
class Occlusion:
    """One row for each box."""

    full_sizes_px: NDArray[np.float64]  # the longer side that the box would have with nothing in the way
    shown: NDArray[np.float64]  # the box's longer side as a share of that, at most 1
    partial: NDArray[np.bool_]  # probably hidden in part
    cut: NDArray[np.bool_]  # by the image's edge


def measure_boxes(boxes: NDArray[np.floating], image_size_px: tuple[int, int]) -> BoxShapes:
    """Measures (N, 4) corner boxes. A box cut by the edge gets the centre that the whole fruit would have."""
    corners = np.ascontiguousarray(boxes.T, np.float64)
    low, high = corners[:2], corners[2:]  # (2, N)
    extents = high - low
    sizes_px = np.maximum(extents.max(axis=0), 1)
    margin_px = 1 + EDGE_MARGIN * sizes_px
    cut_low, cut_high = low < margin_px, np.reshape(image_size_px, (2, 1)) - high < margin_px
    cut = cut_low | cut_high
    # In a corner both sides are cut, so the size is taken from the other fruit.
    if (in_corner := cut.all(axis=0)).any():
        sizes_px[in_corner] = np.maximum(sizes_px[in_corner], np.median(sizes_px))
    x, y = (low + high + (sizes_px - extents) * (cut_high * 1.0 - cut_low)) / 2
    thin = extents.min(axis=0) < MIN_ASPECT_RATIO * sizes_px
    return BoxShapes(x + 1j * y, sizes_px, thin, cut.any(axis=0))


def estimate_occlusion(shapes: BoxShapes, expected_px: NDArray[np.float64], elapsed_s: float) -> Occlusion:
    """Compares each box with the full size that its fruit had `elapsed_s` ago, and updates that size.

    For a fruit with no history, `expected_px` is the box's own size.
    """
    sizes_px = shapes.sizes_px
    partial = shapes.thin | shapes.cut | (sizes_px < MIN_SIZE_RATIO * expected_px)
    hidden = partial & (sizes_px < expected_px)
    decay = np.exp(-elapsed_s / np.where(hidden, HIDDEN_TIME_CONSTANT_S, CLEAR_TIME_CONSTANT_S))
    full_sizes_px = sizes_px + decay * (expected_px - sizes_px)
    return Occlusion(full_sizes_px, np.minimum(sizes_px / full_sizes_px, 1), partial, shapes.cut)
