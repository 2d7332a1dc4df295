"""Cuts tiles out of pictures, as JPEGs for the page."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.images import read_image
from walnut_edge.labels.boxes import Corners
from walnut_edge.review.tiles import to_window

MAX_SIDE_PX: Final = 2560
# Colour is kept at full resolution, since a nut of 7 px is told from a leaf mostly by its colour.
_JPEG: Final = (
    cv2.IMWRITE_JPEG_QUALITY,
    95,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)


class Cropper:
    """Keeps the picture on screen and the next one decoded, and decodes only one at a time."""

    def __init__(self) -> None:
        self._read = lru_cache(maxsize=2)(read_image)
        self._lock = threading.Lock()

    def load(self, path: Path) -> NDArray[np.uint8]:
        with self._lock:
            return self._read(path)

    def jpeg(self, path: Path, region: Corners) -> bytes:
        image = self.load(path)
        x1, y1, x2, y2 = to_window(region, (image.shape[1], image.shape[0]))
        crop = image[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)]
        if (scale := MAX_SIDE_PX / max(crop.shape[:2])) < 1:
            size_px = [max(round(side * scale), 1) for side in crop.shape[1::-1]]
            crop = np.asarray(cv2.resize(crop, size_px, interpolation=cv2.INTER_AREA))
        return cv2.imencode(".jpg", crop, _JPEG)[1].tobytes()
