"""Where fruit of a known size is, in the REP 103 optical frame: x right, y down, z forward."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.frame import Crop
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.track.motion import Floats
from walnut_edge.track.tracker import Tracked

INTERVAL_PROBABILITY, INTERVAL_SDS = 0.95, 1.96
# The error of a clear box's side: a share of it, and a fixed part.
BOX_SD, BOX_SD_PX = 0.04, 1.0
# A box's longer side may be only this share of the nut's. Leaves on two sides can leave it looking clear.
DOUBTFUL_SHOWN, CLEAR_SHOWN = 0.65, 0.9
SURE_SCORE = 0.5
# x1, y1, x2, y2 to the middles of the left, right, top and bottom sides.
MIDPOINTS = np.array(
    [
        [1, 0, 0, 0, 0.5, 0, 0.5, 0],
        [0, 0.5, 0, 0.5, 0, 1, 0, 0],
        [0, 0, 1, 0, 0.5, 0, 0.5, 0],
        [0, 0.5, 0, 0.5, 0, 0, 0, 1],
    ]
)


@dataclass(frozen=True)
class Located:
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
    tracked: Tracked,
    size_px: tuple[int, int],
    crop_px: Crop | None,
    calibration: Calibration,
    settings: LocateSettings,
) -> Located:
    sides = (boxes @ MIDPOINTS).reshape(-1, 4, 2) * calibration.scale_for(size_px, crop_px)
    angles = np.arctan(calibration.undistort(sides))
    # A box's sides are planes that touch the sphere. This holds off the axis too, where it images as an oval.
    low, high = angles[:, [0, 2], [0, 1]], angles[:, [1, 3], [0, 1]]
    middle = (low + high) / 2
    radius_per_depth = np.maximum((np.sin((high - low) / 2) / np.cos(middle)).max(axis=1), 1e-6)
    rays = np.ones((len(boxes), 3))
    rays[:, :2] = np.tan(middle)
    lengths = np.sqrt((rays * rays).sum(axis=1))
    bearings = rays / lengths[:, None]

    side_px = np.maximum((boxes[:, 2:] - boxes[:, :2]).max(axis=1), 1)
    as_seen_m = lengths * (settings.fruit_diameter_mm / 2000) / radius_per_depth
    as_seen_m[tracked.cut] = np.nan
    range_m = as_seen_m * tracked.shown

    size_sd = settings.fruit_diameter_sd_mm / settings.fruit_diameter_mm
    spread = np.exp(INTERVAL_SDS * np.sqrt(size_sd**2 + BOX_SD**2 + (BOX_SD_PX / side_px) ** 2))
    doubtful = tracked.partial | (scores < SURE_SCORE)
    # Hiding only ever shrinks a box, so doubt widens the near end alone.
    near_m = np.minimum(range_m, as_seen_m * np.where(doubtful, DOUBTFUL_SHOWN, CLEAR_SHOWN)) / spread
    ranges_m = np.stack([range_m, near_m, as_seen_m * spread], axis=1)

    positions_m = bearings * range_m[:, None]
    robot_m = settings.mount.apply(positions_m) if settings.mount else None
    reachable = settings.reach.holds(positions_m if robot_m is None else robot_m) if settings.reach else None
    return Located(bearings, positions_m, ranges_m, doubtful, robot_m, reachable)
