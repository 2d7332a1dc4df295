"""Fits an image to a model's input."""

import threading

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.contract import PAD_VALUE


class Letterbox:
    """Scales the longer side to `input_px`, then pads right and bottom to multiples of `stride_px`."""

    def __init__(self, input_px: int, stride_px: int) -> None:
        self._input_px = input_px
        self._stride_px = stride_px
        self._per_thread = threading.local()

    def __call__(self, bgr: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], tuple[int, int]]:
        """The padded image, valid until this thread's next call, and the picture's width and height in it."""
        scale = self._input_px / max(bgr.shape[:2])
        height, width = (max(1, round(side * scale)) for side in bgr.shape[:2])
        if bgr.shape[:2] == (height, width) and height % self._stride_px == width % self._stride_px == 0:
            return np.ascontiguousarray(bgr), (width, height)

        # Bilinear scaling skips pixels beyond 2x. Halving first averages them all, faster than INTER_AREA.
        source: cv2.typing.MatLike = bgr
        while max(source.shape[:2]) > 2 * self._input_px:
            source = cv2.resize(source, ((source.shape[1] + 1) // 2, (source.shape[0] + 1) // 2))
        canvas = self._canvas(height, width)
        cv2.resize(source, (width, height), dst=canvas[:height, :width])
        return canvas, (width, height)

    def _canvas(self, height: int, width: int) -> NDArray[np.uint8]:
        kept = self._per_thread
        if getattr(kept, "size", None) != (height, width):
            padded = (side + -side % self._stride_px for side in (height, width))
            kept.canvas, kept.size = np.full((*padded, 3), PAD_VALUE, np.uint8), (height, width)
        canvas: NDArray[np.uint8] = kept.canvas
        return canvas
