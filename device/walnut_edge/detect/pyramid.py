"""An image pyramid: a picture at full size, at half of it, and so on."""

from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.letterbox import halve

# Tiny fruit gets one more level, enlarged until it is this many times the smallest size trained for,
# or reaches the middle of a narrow range.
ENLARGE_TO: Final = 1.75
MIN_ENLARGEMENT: Final = 1.15  # Less would only repeat the pass at full size.
# At these, tiles start on whole pixels, so a photograph and a live frame show the network the same thing.
ENLARGEMENTS: Final = (1.28, 1.6, 2.0)
# So many boxes with this score tell the fruit's size. No threshold is used, so that none moves the scale.
SIZING_BOXES: Final = 3
SIZING_SCORE: Final = 0.3


def pyramid_scales(finest_scale: float, long_px: int, fruit_px: tuple[float, float]) -> list[float]:
    """A scale, half of it, and so on until no fruit in a picture this long is too large for the model."""
    scales = [finest_scale]
    while scales[-1] * long_px > 1.2 * fruit_px[1]:
        scales.append(scales[-1] / 2)
    return scales


def enlarged_scale(
    sizes_px: NDArray[np.floating], scale: float, fruit_px: tuple[float, float]
) -> float | None:
    """The scale of one more level, if most of the fruit that `scale` showed is tiny there."""
    if len(sizes_px) < SIZING_BOXES:
        return None
    wanted_px = min(ENLARGE_TO * fruit_px[0], (fruit_px[0] * fruit_px[1]) ** 0.5)
    enlargement = wanted_px / (scale * float(np.sort(sizes_px)[len(sizes_px) // 2]))
    if enlargement < MIN_ENLARGEMENT:
        return None
    return round(scale * min(ENLARGEMENTS, key=lambda each: abs(each - enlargement)), 2)


class Pyramid:
    """A frame at each of `scales`, finest first. Each is 1, half the one before, or an enlargement."""

    def __init__(self, bgr: NDArray[np.uint8], scales: list[float]) -> None:
        self.scales = np.array(scales)
        self.images: list[NDArray[np.uint8]] = []  # An enlarged level holds the frame, to save memory.
        for scale in scales:
            self.images.append(bgr if scale >= 1 else halve(self.images[-1]))
        # (levels, 2): the width and height of each
        self.sizes_px = (
            np.array([image.shape[1::-1] for image in self.images]) * np.maximum(self.scales, 1)[:, None]
        )

    def copy_patch(self, level: int, left: int, top: int, target: NDArray[np.uint8]) -> None:
        """Fills `target` from a level, starting at this pixel of it."""
        height, width = target.shape[:2]
        if (scale := self.scales[level]) <= 1:
            target[:] = self.images[level][top : top + height, left : left + width]
            return
        # The halves are there because OpenCV counts from a pixel's centre, and boxes from its corner.
        to_frame = np.array([[1, 0, left + 0.5 - scale / 2], [0, 1, top + 0.5 - scale / 2]]) / scale
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(self.images[level], to_frame, (width, height), target, flags, cv2.BORDER_REPLICATE)
