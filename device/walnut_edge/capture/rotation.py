"""Turns pictures upright."""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

_CODES = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


def rotate(image: NDArray[np.uint8], angle_deg: int) -> NDArray[np.uint8]:
    """Turns an image anticlockwise by a multiple of 90 degrees. Any other angle leaves it as it is."""
    code = _CODES.get(angle_deg % 360)
    return image if code is None else cast(NDArray[np.uint8], cv2.rotate(image, code))
