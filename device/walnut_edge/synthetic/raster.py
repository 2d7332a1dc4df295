"""Turns parts into a map of which one is in front at each pixel, and reads the nuts' boxes from it."""

import cv2
import numpy as np

from walnut_edge.synthetic.parts import NUT, STEM, Array, Parts, leaflet_half_width

MIN_VISIBLE = 0.25
SUBPIXEL_BITS = 4


def outlines(parts: Parts, nut_px: float) -> Array:
    """Returns each part's outline, as (N, K) complex points in pixels."""
    angle = np.linspace(0, 2 * np.pi, 4 * int(np.clip(nut_px / 6, 3, 18)), endpoint=False)
    u, side = np.cos(angle), np.sign(np.sin(angle) + 1e-9)
    profiles = np.array([side * leaflet_half_width(u), side * (0.9 + 0.1 * u), *[np.sin(angle)] * 2])
    along, across = parts.spans()
    waves = 1 + 0.28 * parts.ripple[:, None] * np.sin(5 * angle + 9 * parts.yaw[:, None], dtype=np.float32)
    v = profiles[parts.kind] * waves + parts.bend[:, None] * u**2
    points: Array = (parts.centre[:, None] + along[:, None] * u + across[:, None] * v) * nut_px
    return points


def in_frame(polygons: Array, shape: tuple[int, int], margin_px: float = 0.0) -> Array:
    x, y = polygons.real, polygons.imag
    inside: Array = (x.max(axis=1) > -margin_px) & (x.min(axis=1) < shape[1] + margin_px)
    inside &= (y.max(axis=1) > -margin_px) & (y.min(axis=1) < shape[0] + margin_px)
    return inside


def paint(polygons: Array, shape: tuple[int, int], rows: Array) -> Array:
    """(H, W) int32: the last of the polygons in `rows` to cover each pixel, or -1."""
    front = np.full(shape, -1, np.int32)
    for row, points in zip(rows.tolist(), _fixed_point(polygons[rows]), strict=True):
        cv2.fillPoly(front, [points], (row,), cv2.LINE_8, SUBPIXEL_BITS)
    return front


def sunlit(parts: Parts, polygons: Array, front: Array, shift_px: complex) -> Array:
    """(H, W) float32: 1 where the sun reaches. Towards the sun, a unit of depth moves by `shift_px`."""
    height, width = front.shape
    # The sun's own view, at half size. Parts are sorted by depth, so a higher row is nearer the sun too.
    shifts = shift_px * (parts.depth - np.median(parts.depth))
    casts = np.flatnonzero((parts.kind != STEM) | (parts.width > 0.3))
    coarse = polygons[:, ::2] + shifts[:, None]
    seen = paint(coarse / 2, (height // 2 + 1, width // 2 + 1), casts)
    shifts = np.append(shifts, 2 * shifts[0]).astype(np.complex64)[front]  # -1 picks the ground's
    x = (shifts.real + np.arange(width, dtype=np.float32)) / 2
    y = (shifts.imag + np.arange(height, dtype=np.float32)[:, None]) / 2
    # Mirroring stands in for the foliage outside the picture.
    blocker = cv2.remap(seen.astype(np.float32), x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
    lit: Array = (blocker <= front.astype(np.float32)).astype(np.float32)
    return lit


def nut_boxes(parts: Parts, polygons: Array, front: Array) -> tuple[Array, Array]:
    """Boxes (N, 4) of what shows of each nut, and the share (N,) that shows. Off the picture is hidden."""
    found = []
    nuts = np.flatnonzero(parts.kind == NUT)
    for row in nuts[in_frame(polygons[nuts], front.shape)]:
        polygon = polygons[row]
        left, top = int(polygon.real.min()) - 2, int(polygon.imag.min()) - 2
        right, bottom = int(polygon.real.max()) + 2, int(polygon.imag.max()) + 2
        whole = np.zeros((bottom - top, right - left), np.uint8)
        cv2.fillPoly(whole, [_fixed_point(polygon - complex(left, top))], (1,), cv2.LINE_8, SUBPIXEL_BITS)
        left, top = max(left, 0), max(top, 0)
        showing = (front[top:bottom, left:right] == row).astype(np.uint8)
        share = np.count_nonzero(showing) / np.count_nonzero(whole)
        if share >= MIN_VISIBLE:
            x, y, width, height = cv2.boundingRect(showing)
            found.append((left + x, top + y, left + x + width, top + y + height, min(share, 1.0)))
    table = np.array(found, np.float32).reshape(-1, 5)
    return table[:, :4], table[:, 4].copy()


def _fixed_point(polygons: Array) -> Array:
    points = polygons.astype(np.complex64)[..., None].view(np.float32)  # (..., 2): x, y
    fixed: Array = np.rint(points * (1 << SUBPIXEL_BITS)).astype(np.int32)
    return fixed
