"""A canopy in three dimensions, which a camera can see from any pose, and the truth about its nuts.

The world's frame has x forward, y left and z up. A pose is a 4x4 matrix that takes points from the camera's
optical frame (x right, y down, z forward) to the world's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from walnut_edge.synthetic.parts import NUT, Array
from walnut_edge.synthetic.patches import FILL_BLEED_PX, Patches, PinholeCamera, Projection
from walnut_edge.synthetic.planting import lay_ground, plant_crowns, plant_row
from walnut_edge.synthetic.sprites import GROUND

ROW_FACE_M = 0.6
ROW_DEPTH_M = 0.6
CROWN_TOP_M = 4.0
FAR_M = 40.0
# The wind is two waves that travel through the foliage. Their shares of the amplitude sum to 1.
SWAY_HZ, SWAY_SHARES = np.array([0.55, 1.3]), np.array([0.75, 0.25])
SWAY_WAVES_PER_M = np.array([[0.2, 0.45, 0.3], [0.5, -0.3, 0.6]])
SWAY_DIRECTIONS = np.array([[0.28, 0.96, 0], [0.48, 0.64, 0.6]])
NOISE_LEVELS, NOISE_SHIFTS = 1.5, 4093


@dataclass(frozen=True)
class Nuts:
    """The nuts that have not been picked."""

    ids: NDArray[np.int64]  # (N,)
    positions_m: NDArray[np.float64]  # (N, 3) of the centres, at the time asked for
    rest_positions_m: NDArray[np.float64]  # (N, 3) about which they sway
    diameters_m: NDArray[np.float64]  # (N,)


@dataclass(frozen=True)
class CanopyView:
    """A picture, and the nuts of which any part shows in it."""

    image: NDArray[np.uint8]  # (H, W, 3) BGR
    depth_m: NDArray[np.float32]  # (H, W) along the optical axis
    ids: NDArray[np.int64]  # (N,)
    boxes: NDArray[np.float32]  # (N, 4) x1, y1, x2, y2 of what shows
    visible: NDArray[np.float32]  # (N,) the share that shows; what is off the picture does not


def look_at(eye_m: ArrayLike, target_m: ArrayLike, up: ArrayLike = (0, 0, 1)) -> Array:
    """Returns the pose of a camera at `eye_m` that looks at `target_m`, with `up` at the picture's top."""
    forward = np.subtract(target_m, eye_m, dtype=np.float64)
    right = np.cross(forward, np.asarray(up, np.float64))
    if not np.linalg.norm(right) > 0:
        raise ValueError("the camera must look away from itself, and not along `up`")
    axes = np.column_stack([right, np.cross(forward, right), forward])
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = axes / np.linalg.norm(axes, axis=0), eye_m
    return pose


class Canopy:
    """Leaves, stems, nuts and ground. The same seed, pose and time always give the same picture."""

    def __init__(self, groups: Sequence[Patches], sway_m: float = 0.0) -> None:
        patches = Patches.join(groups)
        self._nut_rows = np.flatnonzero(patches.kind == NUT)
        patches.nut_id[self._nut_rows] = np.arange(len(self._nut_rows))
        self._patches, self.sway_m = patches, sway_m
        self._radii_m = np.linalg.norm(patches.along_m, axis=1) + np.linalg.norm(patches.across_m, axis=1)
        self._present = np.ones(len(patches.kind), bool)
        # Whole cells are culled first, so that a frame's cost does not grow with the canopy.
        cells, cell_of = np.unique(np.floor(patches.centre_m[:, :2]) @ (1, 1j), return_inverse=True)
        self._cell_rows = np.split(np.argsort(cell_of, kind="stable"), np.bincount(cell_of).cumsum()[:-1])
        low_m, high_m = patches.centre_m[:, 2].min(), patches.centre_m[:, 2].max()
        self._cell_centres_m = np.column_stack([cells.real, cells.imag, 0 * cells.real])
        self._cell_centres_m += (0.5, 0.5, (low_m + high_m) / 2)
        self._cell_radius_m = np.hypot(np.sqrt(0.5), (high_m - low_m) / 2) + self._radii_m.max()

    @classmethod
    def row(
        cls,
        seed: int = 0,
        length_m: float = 1.6,
        height_m: float = 1.0,
        *,
        rows: int = 1,
        row_spacing_m: float = 3.0,
        nuts_per_m2: float = 30.0,
        leaf_cover: float = 2.5,
        sway_m: float = 0.0,
    ) -> Self:
        """Makes rows that run along y, centred on the x axis. The first one's face is at x = 0.6 m.

        Nut ids rise from row to row. A single row has a dark hedge close behind it.
        """
        rng = np.random.default_rng(seed)
        faces_m = ROW_FACE_M + row_spacing_m * np.arange(rows)
        groups = [
            plant_row(rng, length_m, height_m, nuts_per_m2, leaf_cover).moved(np.eye(3), np.array([x, 0, 0]))
            for x in faces_m
        ]
        back_m, floor_m = faces_m[-1] + ROW_DEPTH_M + 0.6, -height_m / 2 - 0.8
        half_m = length_m / 2 + back_m + 1
        ground = lay_ground(rng, np.array([-1, -half_m]), np.array([back_m, half_m]))
        hedge = lay_ground(rng, np.array([floor_m, -half_m]), np.array([1 - floor_m, half_m]), brightness=0.4)
        groups.append(ground.moved(np.eye(3), np.array([0, 0, floor_m])))
        groups.append(hedge.moved(np.eye(3)[::-1], np.array([back_m, 0, 0])))
        return cls(groups, sway_m)

    @classmethod
    def orchard(
        cls,
        seed: int = 0,
        length_m: float = 12.0,
        width_m: float = 8.0,
        *,
        nuts_per_m2: float = 8.0,
        leaf_cover: float = 2.5,
        sway_m: float = 0.0,
    ) -> Self:
        """Makes crowns to be seen from above, from the origin to x = `length_m` and y = `width_m`.

        The ground is at z = 0 and the tops are at 4 m. Trunks are 4 m apart, and the first is at (2, 2).
        """
        rng = np.random.default_rng(seed)
        crowns = plant_crowns(rng, length_m, width_m, nuts_per_m2, leaf_cover)
        ground = lay_ground(rng, np.array([-15, -15]), np.array([length_m + 15, width_m + 15]))
        return cls([crowns.moved(np.eye(3), np.array([0, 0, CROWN_TOP_M])), ground], sway_m)

    def nuts(self, time_s: float = 0.0) -> Nuts:
        """Returns the truth about the nuts that are still on the tree."""
        nuts = self._patches.select(self._nut_rows[self._present[self._nut_rows]])
        diameters_m = 2 * np.linalg.norm(nuts.across_m, axis=1)
        return Nuts(nuts.nut_id, self._swayed(nuts, time_s).centre_m, nuts.centre_m, diameters_m)

    def pick(self, nut_id: int) -> None:
        """Takes a nut off the tree."""
        self._present[self._nut_rows[nut_id]] = False

    def render(self, pose: Array, time_s: float = 0.0, camera: PinholeCamera | None = None) -> Array:
        """Returns the (H, W, 3) BGR picture that a camera at `pose` takes."""
        return _photograph(self._project(pose, time_s, camera).image(), time_s)

    def view(self, pose: Array, time_s: float = 0.0, camera: PinholeCamera | None = None) -> CanopyView:
        """Returns the same picture as `render`, with its depth and the nuts that show in it."""
        projection = self._project(pose, time_s, camera)
        found = []
        for row in np.flatnonzero(projection.patches.kind == NUT):
            outline = projection.outlines[row]
            corners = np.column_stack([outline.real, outline.imag]).astype(np.float32)
            left, top = np.maximum(corners.min(axis=0) - 1, 0).astype(int)
            right, bottom = (corners.max(axis=0) + 2).astype(int)
            showing = (projection.front[top:bottom, left:right] == row).view(np.uint8)
            if area_px := np.count_nonzero(showing):
                x, y, width, height = cv2.boundingRect(showing)
                whole_px = cv2.contourArea(corners) + FILL_BLEED_PX * cv2.arcLength(corners, closed=True)
                box = (left + x, top + y, left + x + width, top + y + height)
                found.append((projection.patches.nut_id[row], *box, min(area_px / whole_px, 1)))
        table = np.array(sorted(found), np.float32).reshape(-1, 6)
        image = _photograph(projection.image(), time_s)
        return CanopyView(image, projection.depth_m(), table[:, 0].astype(int), table[:, 1:5], table[:, 5])

    def _project(self, pose: Array, time_s: float, camera: PinholeCamera | None) -> Projection:
        camera = camera or PinholeCamera()
        rotation, eye_m = pose[:3, :3], pose[:3, 3]
        cells_m, reach_m = (self._cell_centres_m - eye_m) @ rotation, self._cell_radius_m + self.sway_m
        near = np.linalg.norm(cells_m, axis=1) < reach_m
        # A cell whose centre is behind the camera may still reach into the view.
        cells_m[:, 2] = np.where(cells_m[:, 2] > -reach_m, np.maximum(cells_m[:, 2], 0.1), -1)
        cells = np.flatnonzero(near | camera.may_see(cells_m, np.asarray(reach_m)) & (cells_m[:, 2] < FAR_M))
        rows = np.concatenate([np.empty(0, np.intp), *(self._cell_rows[cell] for cell in cells)])
        centres_m = (self._patches.centre_m[rows] - eye_m) @ rotation
        rows = rows[camera.may_see(centres_m, self._radii_m[rows] + self.sway_m) & self._present[rows]]
        patches = self._swayed(self._patches.select(rows), time_s).moved(rotation.T, -eye_m @ rotation)
        return Projection(patches.select(camera.may_see(patches.centre_m, self._radii_m[rows])), camera)

    def _swayed(self, patches: Patches, time_s: float) -> Patches:
        waves = np.sin(2 * np.pi * (SWAY_HZ * time_s - patches.centre_m @ SWAY_WAVES_PER_M.T))
        offsets_m = self.sway_m * (waves * SWAY_SHARES) @ SWAY_DIRECTIONS
        return replace(patches, centre_m=patches.centre_m + offsets_m * (patches.kind != GROUND)[:, None])


def _photograph(image: Array, time_s: float) -> Array:
    """Softens the edges as a lens does, and adds sensor noise that changes with time."""
    start = 3 * (round(time_s * 1e6) * 7919 % NOISE_SHIFTS)
    grain = _sensor_noise(image.size)[start : start + image.size].reshape(image.shape)
    return cv2.add(cv2.GaussianBlur(image, (3, 3), 0.55), grain, dtype=cv2.CV_8U)


@cache
def _sensor_noise(size: int) -> Array:
    """Returns grey noise for `size` bytes of BGR, with spare at the end so that it can be shifted."""
    grey = np.random.default_rng(0).standard_normal(size // 3 + NOISE_SHIFTS, np.float32)
    return np.repeat(np.rint(NOISE_LEVELS * grey).astype(np.int8), 3)
