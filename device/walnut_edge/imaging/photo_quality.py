"""Image quality and blur detection for photographs, which may be far larger than a camera frame."""

from statistics import median

import numpy as np
from numpy.typing import NDArray

from walnut_edge.imaging.quality import Flaw, QualityLimits, check_quality, measure_quality

# The limits were set on 640 px frames about twelve fruit wide, so windows are cut to match.
MIN_WINDOW_PX, FRUIT_PER_WINDOW = 640, 12
# Where the windows go when no fruit was found, as shares of the width and height.
DEFAULT_CENTRES = ((0.5, 0.5), (0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75))


def check_photo_quality(
    image: NDArray[np.uint8], boxes: NDArray[np.float32], limits: QualityLimits | None = None
) -> Flaw | None:
    """Returns what makes the photograph blind, or None. `boxes` are the fruit found, best first.

    Shrinking a large photograph hides its blur, so sharpness is also measured in windows cut from it.
    """
    limits = limits or QualityLimits()
    if blind := check_quality(measure_quality(image), limits, found_fruit=len(boxes) > 0):
        return blind.flaw
    sharpness = [measure_quality(window)["sharpness"] for window in _blur_windows(image, boxes)]
    return "blurred" if sharpness and median(sharpness) < limits.min_sharpness else None


def _blur_windows(image: NDArray[np.uint8], boxes: NDArray[np.float32]) -> list[NDArray[np.uint8]]:
    """Cuts a window round each of the best boxes. Returns none if the image is under two windows wide."""
    size = np.array(image.shape[1::-1])
    if size.max() < 2 * MIN_WINDOW_PX:
        return []
    best = boxes[: len(DEFAULT_CENTRES)]
    fruit_px = float(np.median(best[:, 2:] - best[:, :2])) if len(best) else 0
    side_px = max(round(FRUIT_PER_WINDOW * fruit_px), MIN_WINDOW_PX)
    if size.max() < 2 * side_px:
        return []
    centres = (best[:, :2] + best[:, 2:]) / 2 if len(best) else size * DEFAULT_CENTRES
    corners = np.minimum(centres - side_px / 2, size - side_px).clip(0).astype(int)
    return [image[y : y + side_px, x : x + side_px] for x, y in corners]
