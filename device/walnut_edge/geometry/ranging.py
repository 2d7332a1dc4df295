"""Monocular ranging: the position of fruit of a known size, from the size of its box.

Nothing here remembers a frame, so the same box always reads the same range.
Vectors are in the REP 103 optical frame: x right, y down, z forward.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.imaging.box_shapes import cut_by_edge

Floats = NDArray[np.float64]
NoPositionReason = Literal["no-calibration", "cut-by-edge", "outside-calibration"]

INTERVAL_PROBABILITY, INTERVAL_SDS = 0.95, 1.96
# The standard deviation of a clear box's side has a relative part and a fixed part.
BOX_SD, BOX_SD_PX = 0.04, 1.0
# The least share of a nut's diameter that its box is assumed to span. Even a box that looks clear may be
# short, when leaves hide two sides of the nut.
DOUBTFUL_SHOWN, CLEAR_SHOWN = 0.65, 0.9
# A detection that scores less than this is doubtful.
DOUBTFUL_BELOW_SCORE = 0.5
# A whole nut spans nearly the same angle each way, so a thinner box probably shows only a part.
MIN_ASPECT_RATIO = 0.75
# The middles of a box's left, right, top and bottom sides, as shares of its width and height, and the
# direction along each side that makes its plane's normal point inwards.
SIDE_MIDDLES = np.array([(0, 0.5), (1, 0.5), (0.5, 0), (0.5, 1)])[:, None]
SIDE_DIRECTIONS = np.array([(0, -1), (0, 1), (1, 0), (-1, 0)])[:, None]
# A side's plane is measured through two points that are this share of its length apart.
CHORD = 0.1
CHORD_ENDS = SIDE_MIDDLES + np.multiply.outer((-CHORD / 2, CHORD / 2), SIDE_DIRECTIONS)  # (2, 4, 1, 2)
# The two points are moved while the fruit touches the side further from them than this share of its length.
MAX_CONTACT_MISS, MAX_ROUNDS = 0.18, 8


@dataclass(frozen=True)
class Cones:
    """The cone in which each box's fruit is seen."""

    axes: Floats  # (N, 3) unit vectors
    sines: Floats  # (2, N) of the half-angles that the width and the height give
    normals: Floats  # (N, 4, 3) of the planes through the left, right, top and bottom sides, pointing inwards
    trusted: NDArray[np.bool_]  # The fit settled, inside the calibrated area.
    cut: NDArray[np.bool_]  # by the image's edge


@dataclass(frozen=True)
class Positions:
    """One row for each box. Distances are to the fruit's centre, and NaN where there is a reason."""

    cones: Cones
    positions_m: Floats  # (N, 3)
    ranges_m: Floats  # (N, 3) the estimate, and the near and far ends of its interval
    reasons: list[NoPositionReason | None]
    doubtful: NDArray[np.bool_]
    robot_positions_m: Floats | None
    reachable: NDArray[np.bool_] | None

    @property
    def bearings(self) -> Floats:
        """(N, 3) unit vectors, which are NaN beyond the reach of the lens model."""
        return self.cones.axes


def locate(
    boxes: NDArray[np.floating],
    scores: NDArray[np.floating],
    size_px: tuple[int, int],
    lens: Lens,
    settings: LocateSettings,
) -> Positions:
    """Estimates each fruit's bearing, range and position, in a frame that the calibration is known to fit."""
    boxes = boxes.astype(np.float64)
    cones = fit_cones(boxes, size_px, lens)
    bearings, sines = cones.axes, cones.sines
    # A leaf can only shorten a side, so the longer one is the better measure.
    radius_per_range = np.maximum(*sines)

    cut, outside = cones.cut, ~cones.trusted
    reasons: list[NoPositionReason | None] = [
        "cut-by-edge" if is_cut else "outside-calibration" if is_outside else None
        for is_cut, is_outside in zip(cut.tolist(), outside.tolist(), strict=True)
    ]
    unranged = cut | outside
    range_m = (settings.fruit_diameter_mm / 2000) / np.where(unranged, np.nan, radius_per_range)

    side_px = np.maximum(np.maximum(*(boxes[:, 2:] - boxes[:, :2]).T), 1)
    size_sd = settings.fruit_diameter_sd_mm / settings.fruit_diameter_mm
    spread = np.exp(INTERVAL_SDS * np.sqrt(size_sd**2 + BOX_SD**2 + (BOX_SD_PX / side_px) ** 2))
    thin = np.minimum(*sines) < MIN_ASPECT_RATIO * radius_per_range
    doubtful = unranged | thin | (scores < DOUBTFUL_BELOW_SCORE)
    # Occlusion can only shrink a box, which reads as too far, so doubt widens only the near end.
    near_m = range_m * np.where(doubtful, DOUBTFUL_SHOWN, CLEAR_SHOWN) / spread
    ranges_m = np.array([range_m, near_m, range_m * spread]).T

    positions_m = bearings * range_m[:, None]
    robot_m = settings.mount.transform.apply(positions_m) if settings.mount else None
    reachable = (
        settings.reach.contains(positions_m if robot_m is None else robot_m) if settings.reach else None
    )
    return Positions(cones, positions_m, ranges_m, reasons, doubtful, robot_m, reachable)


def fit_cones(boxes: Floats, size_px: tuple[int, int], lens: Lens) -> Cones:
    """Fits the cone in which each fruit is seen, so that it touches the sides of its box."""
    scale = lens.calibration.image_width / size_px[0]
    # Box coordinates start at a pixel's corner, and a calibration's at its centre.
    corners_px = boxes[:, :2] * scale - 0.5
    extents_px = np.maximum(boxes[:, 2:] - boxes[:, :2], 0.01) * scale
    count = len(corners_px)
    contacts = np.zeros((4, count))  # along each side from its middle, as a share of its length
    shares = CHORD_ENDS
    for _ in range(MAX_ROUNDS):
        points_px = (corners_px + shares * extents_px).reshape(-1, 2)
        first, second = lens.rays(points_px).T.reshape(3, 2, 4, count).swapaxes(0, 1)  # each (3, 4, N)
        # The two rays on a side span a plane that is tangent to the fruit.
        normals = _unit_cross(first, second)
        # The centre is as far from the left plane as from the right, and from the top as from the bottom.
        axes = _unit_cross(normals[:, 0] - normals[:, 1], normals[:, 2] - normals[:, 3])[:, None]
        # A lens bends the sides, so each must be measured where the fruit touches it: nearest to the axis.
        # Towards the corners of a wide lens, that is far from the side's middle.
        chords = second - first
        misses = CHORD * (chords * axes).sum(axis=0) / (chords * chords).sum(axis=0)
        unsettled = np.abs(misses).max(axis=0) > MAX_CONTACT_MISS
        if not unsettled.any():
            break
        contacts = np.where(unsettled, np.clip(contacts + misses, -0.5, 0.5), contacts)
        shares = CHORD_ENDS + contacts[..., None] * SIDE_DIRECTIONS
    covered = lens.covers(points_px).reshape(8, count).all(axis=0)
    sines = (normals[:, ::2] * axes).sum(axis=0)
    trusted = covered & ~unsettled & (np.maximum(*sines) > 0)
    return Cones(axes[:, 0].T, sines, normals.T, trusted, cut_by_edge(boxes, size_px))


def _unit_cross(a: Floats, b: Floats) -> Floats:
    """Returns the unit cross products of (3, ...) vectors. `np.cross` takes several times as long."""
    cross = np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])
    return np.asarray(cross / np.sqrt((cross * cross).sum(axis=0)))
