"""Monocular ranging: the position of fruit of a known size, from the size of its box.

Vectors are in the REP 103 optical frame: x right, y down, z forward.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.frame import Crop
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.imaging.occlusion import Occlusion

Floats = NDArray[np.float64]

INTERVAL_PROBABILITY, INTERVAL_SDS = 0.95, 1.96
# The standard deviation of a clear box's side has a relative part and a fixed part.
BOX_SD, BOX_SD_PX = 0.04, 1.0
# The least share of a nut's diameter that its box is assumed to span. Even a box that looks clear may be
# short, when leaves hide two sides of the nut.
DOUBTFUL_SHOWN, CLEAR_SHOWN = 0.65, 0.9
# A detection that scores less than this is doubtful.
DOUBTFUL_BELOW_SCORE = 0.5
# Maps x1, y1, x2, y2 to the middles of the left, right, top and bottom sides.
MIDPOINTS = np.array(
    [
        [1, 0, 0, 0, 0.5, 0, 0.5, 0],
        [0, 0.5, 0, 0.5, 0, 1, 0, 0],
        [0, 0, 1, 0, 0.5, 0, 0.5, 0],
        [0, 0.5, 0, 0.5, 0, 0, 0, 1],
    ]
)


@dataclass(frozen=True)
class Positions:
    """One row for each box. Distances are to the fruit's centre, and NaN where the image's edge cuts it."""

    bearings: Floats  # (N, 3) unit vectors
    positions_m: Floats  # (N, 3)
    ranges_m: Floats  # (N, 3) the estimate, and the near and far ends of its interval
    doubtful: NDArray[np.bool_]
    robot_positions_m: Floats | None
    reachable: NDArray[np.bool_] | None


def locate(
    boxes: NDArray[np.floating],
    scores: NDArray[np.floating],
    occlusion: Occlusion,
    size_px: tuple[int, int],
    crop_px: Crop | None,
    calibration: Calibration,
    settings: LocateSettings,
) -> Positions:
    """Estimates each fruit's bearing, range and position. `size_px` and `crop_px` describe the frame.

    Raises `CalibrationError` if the calibration was made for another view.
    """
    sides = (boxes @ MIDPOINTS).reshape(-1, 4, 2) * calibration.scale_for(size_px, crop_px)
    angles = np.arctan(calibration.undistort(sides))
    # Each side of a box defines a plane that is tangent to the fruit. That also holds away from the
    # optical axis, where a sphere appears as an ellipse.
    low, high = angles[:, [0, 2], [0, 1]], angles[:, [1, 3], [0, 1]]
    middle = (low + high) / 2
    radius_per_depth = np.maximum((np.sin((high - low) / 2) / np.cos(middle)).max(axis=1), 1e-6)
    rays = np.ones((len(boxes), 3))
    rays[:, :2] = np.tan(middle)
    lengths = np.sqrt((rays * rays).sum(axis=1))
    bearings = rays / lengths[:, None]

    side_px = np.maximum((boxes[:, 2:] - boxes[:, :2]).max(axis=1), 1)
    apparent_m = lengths * (settings.fruit_diameter_mm / 2000) / radius_per_depth
    apparent_m[occlusion.cut] = np.nan
    range_m = apparent_m * occlusion.shown

    size_sd = settings.fruit_diameter_sd_mm / settings.fruit_diameter_mm
    spread = np.exp(INTERVAL_SDS * np.sqrt(size_sd**2 + BOX_SD**2 + (BOX_SD_PX / side_px) ** 2))
    doubtful = occlusion.partial | (scores < DOUBTFUL_BELOW_SCORE)
    # Occlusion can only shrink a box, which reads as too far, so doubt widens only the near end.
    near_m = np.minimum(range_m, apparent_m * np.where(doubtful, DOUBTFUL_SHOWN, CLEAR_SHOWN)) / spread
    ranges_m = np.stack([range_m, near_m, apparent_m * spread], axis=1)

    positions_m = bearings * range_m[:, None]
    robot_m = settings.mount.apply(positions_m) if settings.mount else None
    reachable = (
        settings.reach.contains(positions_m if robot_m is None else robot_m) if settings.reach else None
    )
    return Positions(bearings, positions_m, ranges_m, doubtful, robot_m, reachable)
