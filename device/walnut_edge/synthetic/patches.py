"""Draws flat, textured patches in perspective.

It first paints which patch is in front at each pixel, and then looks each pixel up in the atlas once, so
that a hidden leaf costs almost nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import cv2
import numpy as np

from walnut_edge.synthetic.parts import NUT, Array, leaflet_half_width
from walnut_edge.synthetic.raster import SUBPIXEL_BITS, in_frame
from walnut_edge.synthetic.shading import STRIP_PIXELS
from walnut_edge.synthetic.sprites import atlas, sprite_transforms

NEAR_M = 0.03  # Anything nearer to the camera's plane than this is brushed aside.
MAX_OUTLINE_PX = 20_000  # keeps fixed-point corners from overflowing
FILL_BLEED_PX = 0.5  # OpenCV fills a polygon this far beyond its outline.
UNIT_TINT = 128
SKY_BGR = (225, 205, 185)


def _unit_outlines(corners: int) -> Array:
    """Returns (4, 3, corners): the outline of each kind of patch, as columns of (u, v, 1)."""
    angle = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    u, v = np.cos(angle), np.sin(angle)
    side, one = np.sign(v + 1e-9), np.ones(corners)
    square = np.array([u, v]) / np.maximum(abs(u), abs(v))
    return np.array([(u, side * leaflet_half_width(u), one), (u, side, one), (u, v, one), (*square, one)])


OUTLINES = _unit_outlines(32)


@dataclass(frozen=True)
class Patches:
    """A table of flat patches in space. A patch's points are centre + u along + v across, within -1 to 1."""

    kind: Array
    variant: Array  # which of its kind's sprites it wears
    centre_m: Array  # (N, 3)
    along_m: Array  # (N, 3)
    across_m: Array  # (N, 3)
    tint: Array  # (N, 3) BGR factors, up to 2
    nut_id: Array  # -1 for what is not a nut

    @classmethod
    def join(cls, groups: Sequence["Patches"]) -> "Patches":
        return cls(*(np.concatenate([getattr(group, f.name) for group in groups]) for f in fields(cls)))

    def select(self, rows: Array | slice) -> "Patches":
        return Patches(*(getattr(self, field.name)[rows] for field in fields(self)))

    def moved(self, rotation: Array, translation_m: Array) -> "Patches":
        """Returns the patches rotated about the origin, and then translated."""
        return replace(
            self,
            centre_m=self.centre_m @ rotation.T + translation_m,
            along_m=self.along_m @ rotation.T,
            across_m=self.across_m @ rotation.T,
        )


@dataclass(frozen=True)
class PinholeCamera:
    """An ideal camera, whose axis passes through the middle of the picture."""

    width_px: int = 640
    height_px: int = 360
    focal_px: float = 700.0

    def __post_init__(self) -> None:
        if min(self.width_px, self.height_px) < 1 or not self.focal_px > 0:
            raise ValueError(f"cannot render with {self}")

    @property
    def matrix(self) -> Array:
        centre_x, centre_y = (self.width_px - 1) / 2, (self.height_px - 1) / 2
        return np.array([[self.focal_px, 0, centre_x], [0, self.focal_px, centre_y], [0, 0, 1]])

    def may_see(self, centres_m: Array, radii_m: Array) -> Array:
        """Returns which spheres, given in the optical frame, may reach into the picture."""
        x, y, z = centres_m.T
        seen: Array = z > NEAR_M
        for offset_m, side_px in (x, self.width_px), (y, self.height_px):
            slope = side_px / 2 / self.focal_px
            seen &= np.abs(offset_m) < slope * z + radii_m * np.hypot(1, slope)
        return seen


class Projection:
    """Patches as one camera sees them. They are given in its optical frame."""

    def __init__(self, patches: Patches, camera: PinholeCamera) -> None:
        shape = camera.height_px, camera.width_px
        patches = _nuts_as_discs(patches, camera.focal_px)
        to_pixels = camera.matrix @ np.stack([patches.along_m, patches.across_m, patches.centre_m], axis=2)
        x, y, z = (to_pixels @ OUTLINES[patches.kind]).transpose(1, 0, 2)
        outlines = _project(x, y, z, camera)
        # A patch that is seen exactly edge-on has no inverse.
        rows = np.flatnonzero(in_frame(outlines, shape) & (np.abs(np.linalg.det(to_pixels)) > 1e-9))
        rows = rows[np.argsort(-np.linalg.norm(patches.centre_m[rows], axis=1))]
        self.patches, self.outlines = patches.select(rows), outlines[rows]
        self._from_pixels = np.linalg.inv(to_pixels[rows])  # gives (u, v, 1) over the depth
        self._focal_px = camera.focal_px
        self.front = np.full(shape, -1, np.int32)  # the row of the patch at each pixel, or -1 for the sky
        corners = np.stack([self.outlines.real, self.outlines.imag], axis=2) * (1 << SUBPIXEL_BITS)
        for row, outline in enumerate(np.rint(corners).astype(np.int32)):
            cv2.fillConvexPoly(self.front, outline, (row,), cv2.LINE_8, SUBPIXEL_BITS)

    def image(self) -> Array:
        """Returns the (H, W, 3) BGR picture."""
        patches = self.patches
        lengths_px = 2 * self._focal_px * np.linalg.norm(patches.along_m, axis=1) / patches.centre_m[:, 2]
        to_atlas = sprite_transforms(patches.kind, patches.variant, lengths_px) @ self._from_pixels
        # The last row stands in for the sky, which is filled in afterwards.
        to_atlas = np.append(to_atlas, [np.diag([0, 0, 1])], axis=0).transpose(1, 2, 0)
        to_atlas = np.ascontiguousarray(to_atlas, np.float32)
        tints = np.zeros((len(patches.kind) + 1, 4), np.uint8)
        tints[:-1, :3] = np.clip(UNIT_TINT * patches.tint, 0, 255)

        height, width = self.front.shape
        image = np.empty((height, width, 4), np.uint8)
        x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
        step = max(STRIP_PIXELS // width, 1)
        for top in range(0, height, step):
            strip = slice(top, top + step)
            front = self.front[strip].astype(np.intp)
            u, v, w = (_evaluate(plane, front, x, y[strip]) for plane in to_atlas)
            with np.errstate(divide="ignore", invalid="ignore"):  # on the horizon of a patch seen edge-on
                texture = cv2.remap(atlas(), u / w, v / w, cv2.INTER_LINEAR)
            tint = tints.view(np.uint32).take(front, mode="wrap").view(np.uint8).reshape(texture.shape)
            cv2.multiply(texture, tint, image[strip], 1 / UNIT_TINT)
        image.view(np.uint32)[self.front < 0] = np.array([*SKY_BGR, 0], np.uint8).view(np.uint32)
        return cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)

    def depth_m(self) -> Array:
        """Returns each pixel's depth along the axis: infinite for the sky, and its rim's for a nut."""
        y, x = np.indices(self.front.shape, np.float32, sparse=True)
        plane = np.append(self._from_pixels[:, 2], np.zeros((1, 3)), axis=0).T.astype(np.float32)
        with np.errstate(divide="ignore"):
            return np.asarray(1 / np.abs(_evaluate(plane, self.front, x, y)))


def _evaluate(plane: Array, front: Array, x: Array, y: Array) -> Array:
    """Returns a x + b y + c at each pixel, where `plane` has the (3, N) coefficients of each patch."""
    a, b, c = (coefficients.take(front, mode="wrap") for coefficients in plane)
    a *= x
    b *= y
    a += b
    a += c
    return np.asarray(a)


def _project(x: Array, y: Array, z: Array, camera: PinholeCamera) -> Array:
    """Returns complex pixels for homogeneous ones. A point behind the camera is thrown far to its side."""
    centre = complex(*camera.matrix[:2, 2])
    offsets = (x + 1j * y - centre * z) / np.maximum(z, NEAR_M / 10)
    return np.asarray(centre + offsets * (MAX_OUTLINE_PX / np.maximum(np.abs(offsets), MAX_OUTLINE_PX)))


def _nuts_as_discs(patches: Patches, focal_px: float) -> Patches:
    """Replaces each nut by the disc at which the rays graze its sphere, which has the same outline.

    A nut's `across_m` is as long as its radius, and points away from the sun.
    """
    nuts = patches.kind == NUT
    centres_m, along_m, across_m = patches.centre_m.copy(), patches.along_m.copy(), patches.across_m.copy()
    range_m = np.linalg.norm(centres_m[nuts], axis=1, keepdims=True)
    rays, radius_m = centres_m[nuts] / range_m, np.linalg.norm(across_m[nuts], axis=1, keepdims=True)
    cosine_squared = np.maximum(1 - (radius_m / range_m) ** 2, 1e-3)
    centres_m[nuts] *= cosine_squared
    rim_m = radius_m * np.sqrt(cosine_squared)
    rim_m = np.maximum(rim_m - FILL_BLEED_PX * centres_m[nuts, 2:] / focal_px, rim_m / 2)
    sideways = np.cross(across_m[nuts], rays)
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True) + 1e-12
    along_m[nuts], across_m[nuts] = rim_m * sideways, rim_m * np.cross(rays, sideways)
    return replace(patches, centre_m=centres_m, along_m=along_m, across_m=across_m)
