"""Whether a single picture, of any size, is too poor for its count to be trusted."""

from statistics import median

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.settings import FitnessLimits
from walnut_edge.imaging.quality import Flaw, judge, measure

# The limits suit a frame of 640 px whose surest fruit are about a twelfth of that.
LEAST_WINDOW_PX, FRUIT_A_WINDOW = 640, 12
SPOTS = ((0.5, 0.5), (0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75))


def still_flaw(
    image: NDArray[np.uint8], boxes: NDArray[np.float32], limits: FitnessLimits | None = None
) -> Flaw | None:
    """`boxes` are the fruit found, best first."""
    limits = limits or FitnessLimits()
    if blind := judge(measure(image), limits, found_fruit=len(boxes) > 0):
        return blind.flaw
    sharpness = [measure(window)["sharpness"] for window in _windows(image, boxes)]
    return "blurred" if sharpness and median(sharpness) < limits.min_sharpness else None


def _windows(image: NDArray[np.uint8], boxes: NDArray[np.float32]) -> list[NDArray[np.uint8]]:
    """Round the surest fruit, or none if the whole will do. Shrinking a large photograph hides its blur."""
    size = np.array(image.shape[1::-1])
    if size.max() < 2 * LEAST_WINDOW_PX:
        return []
    sure = boxes[: len(SPOTS)]
    fruit_px = float(np.median(sure[:, 2:] - sure[:, :2])) if len(sure) else 0
    side_px = max(round(FRUIT_A_WINDOW * fruit_px), LEAST_WINDOW_PX)
    if size.max() < 2 * side_px:
        return []
    centres = (sure[:, :2] + sure[:, 2:]) / 2 if len(sure) else size * SPOTS
    corners = np.minimum(centres - side_px / 2, size - side_px).clip(0).astype(int)
    return [image[y : y + side_px, x : x + side_px] for x, y in corners]
