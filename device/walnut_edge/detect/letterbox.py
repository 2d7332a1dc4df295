"""Fits an image to a model's input, and maps boxes back."""

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.contract import PAD_VALUE


def letterbox(
    bgr: NDArray[np.uint8], long_px: int, stride_px: int
) -> tuple[NDArray[np.uint8], tuple[int, int]]:
    """Scales the longer side to `long_px`, then pads right and bottom to multiples of `stride_px`.

    Returns the padded image, and the picture's width and height in it.
    """
    scale = long_px / max(bgr.shape[:2])
    height, width = (max(1, round(side * scale)) for side in bgr.shape[:2])
    if bgr.shape[:2] == (height, width) and height % stride_px == width % stride_px == 0:
        return np.ascontiguousarray(bgr), (width, height)

    # Bilinear scaling skips pixels beyond 2x. Halving first averages them all, faster than INTER_AREA.
    while max(bgr.shape[:2]) > 2 * long_px:
        bgr = halve(bgr)
    canvas = np.empty((height + -height % stride_px, width + -width % stride_px, 3), np.uint8)
    canvas[height:] = canvas[:height, width:] = PAD_VALUE
    cv2.resize(bgr, (width, height), dst=canvas[:height, :width])
    return canvas, (width, height)


def halve(bgr: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(cv2.resize(bgr, ((bgr.shape[1] + 1) // 2, (bgr.shape[0] + 1) // 2)), np.uint8)


def to_source(
    boxes: NDArray[np.float32], fitted_px: tuple[int, int], source_px: tuple[int, int]
) -> NDArray[np.float32]:
    """Undoes the letterbox, and clips to the source image. Both sizes are width and height."""
    fitted, source = np.array((fitted_px * 2, source_px * 2), np.float32)[..., None]
    clipped: NDArray[np.float32] = np.minimum(np.maximum(boxes.T * (source / fitted), 0), source).T
    return clipped
