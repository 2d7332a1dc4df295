"""Tells how unlike the frames already kept a new frame is."""

from collections import deque
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

REMEMBERED: Final = 128  # frames
_THUMBNAIL_PX: Final = (32, 24)  # So coarse that sensor noise and trembling leaves average out.
_SAMPLED_PX: Final = 160  # Only about this many columns are read, so a large frame costs no more.


def thumbnail(bgr: NDArray[np.uint8]) -> NDArray[np.int16]:
    step = max(bgr.shape[1] // _SAMPLED_PX, 1)
    return cv2.resize(bgr[::step, ::step], _THUMBNAIL_PX, interpolation=cv2.INTER_AREA).astype(np.int16)


class SeenViews:
    """The thumbnails of the latest frames that were kept."""

    def __init__(self) -> None:
        self._thumbnails: deque[NDArray[np.int16]] = deque(maxlen=REMEMBERED)

    def add(self, view: NDArray[np.int16]) -> None:
        self._thumbnails.append(view)

    def distance(self, view: NDArray[np.int16]) -> float:
        """Returns the mean difference from the nearest view, in the channel that differs most."""
        if not self._thumbnails:
            return 255.0
        differences = (cv2.mean(cv2.absdiff(view, seen)) for seen in self._thumbnails)
        return min(max(channels) for channels in differences)
