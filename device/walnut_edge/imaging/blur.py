"""Blur detection, over the whole picture and then closer where its detail is fine."""

import math
from typing import Any, Final

import cv2
import numpy as np
from numpy.typing import NDArray

# Every picture is measured at this size, so that the figures mean the same for every camera.
LONG_SIDE_PX: Final = 320
DIRECTIONS: Final = ((1, 0), (0, 1), (1, 1), (1, -1))
# The ratio of fine to coarse change in a fully blurred image, where change grows as the step squared.
BLURRED_RATIO: Final = (2**2 - 1) / (4**2 - 1)
# A branch at arm's length has about this grain, and gets the least zoom. Each step more doubles it.
CLOSE_UP_GRAIN, GRAIN_STEP = 0.32, 0.08
MIN_ZOOM: Final = 1.5
WINDOW_PX: Final = 128
REGIONS: Final = 3  # along each side, with one window in each


def contrast_and_sharpness(grey: NDArray[Any]) -> tuple[float, float]:
    """Compares how much pixels change over steps of 1, 2 and 4 px, in four directions.

    In a sharp image, the short steps already hold most of the change. Strong edges count for most, so a soft
    background behind a sharp subject changes little.
    """
    height, width = grey.shape
    inner = grey[4:-4, 4:-4]

    def mean_square_change(dx: int, dy: int) -> float:
        shifted = grey[4 + dy : height - 4 + dy, 4 + dx : width - 4 + dx]
        return cv2.norm(inner, shifted, cv2.NORM_L2SQR) / inner.size

    changes = [[mean_square_change(n * dx, n * dy) for n in (1, 2, 4)] for dx, dy in DIRECTIONS]
    # Sensor noise adds the same to every step, so subtracting the 1 px step removes it.
    steps = [(two - one, max(four - one, 0)) for one, two, four in changes]
    # Adding 1 makes a blank image, where both are next to nothing, count as not sharp.
    ratio = min(fine / (coarse + 1) for fine, coarse in steps)
    sharpness = (ratio - BLURRED_RATIO) / (1 - BLURRED_RATIO)
    return math.sqrt(sum(coarse for _, coarse in steps) / len(steps)), min(max(sharpness, 0.0), 1.0)


def close_sharpness(image: NDArray[Any], grey: NDArray[Any], detail: NDArray[Any], scale: float) -> float:
    """Returns the sharpness of the picture's sharper regions from closer, or 1 if it is too small for that.

    Shrinking hides blur that would lose small fruit, and a scene with small leaves has small fruit. So the
    zoom follows the scene's grain, up to half the size at which the detector sees it.

    `grey` is the picture at `LONG_SIDE_PX`, and `detail` says how much there is in each cell of a grid.
    """
    long_px = max(image.shape[:2])
    max_zoom = min(scale, 1) * long_px / 2 / LONG_SIDE_PX
    if max_zoom < MIN_ZOOM or min(detail.shape) < REGIONS:
        return 1.0
    zoom = min(MIN_ZOOM * 2 ** (max(_grain(grey) - CLOSE_UP_GRAIN, 0) / GRAIN_STEP), max_zoom)
    size = np.array(image.shape[:2])
    side_px = min(round(WINDOW_PX * long_px / (zoom * LONG_SIDE_PX)), *size)
    window_px = round(side_px * zoom * LONG_SIDE_PX / long_px)
    centres = (_most_detailed_cells(detail) + 0.5) * size / detail.shape
    sharpness = []
    for y, x in np.clip(centres - side_px / 2, 0, size - side_px).astype(int):
        window = cv2.cvtColor(image[y : y + side_px, x : x + side_px], cv2.COLOR_BGR2GRAY)
        window = cv2.resize(window, (window_px, window_px), interpolation=cv2.INTER_AREA)
        sharpness.append(contrast_and_sharpness(window)[1])
    # Some regions of a good photograph may be sky, or out of its depth of field.
    return float(np.quantile(sharpness, 0.75))


def _grain(grey: NDArray[Any]) -> float:
    """Returns the change over an 80th of the picture against that over a 20th, which blur hardly alters."""
    small = cv2.resize(grey, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA).astype(np.float32)
    height, width = small[4:, 4:].shape

    def change_by_region(step: int) -> NDArray[Any]:
        here, below, right = (small[y : y + height, x : x + width] for y, x in ((0, 0), (step, 0), (0, step)))
        return cv2.resize((below - here) ** 2 + (right - here) ** 2, (5, 5), interpolation=cv2.INTER_AREA)

    # The median keeps one strong edge, such as the skyline, from deciding.
    return float(np.median(change_by_region(1) / (change_by_region(4) + 1)))


def _most_detailed_cells(detail: NDArray[Any]) -> NDArray[np.intp]:
    """Returns the row and column of the cell with the most detail in each region."""
    rows, columns = (np.array_split(np.arange(side), REGIONS) for side in detail.shape)
    regions = ([(y, x) for y in down for x in across] for down in rows for across in columns)
    return np.array([max(cells, key=lambda cell: detail[cell]) for cells in regions])
