"""Identities for still fruit seen from a moving camera."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.settings import TRACK_EXPIRY_S
from walnut_edge.track.motion import Floats, Motion, Points, fit, foliage_shift, thumbnail, vote

Indices = NDArray[np.int64]

GATE = 0.6  # in fruit diameters, after the camera's motion is taken out
SIZE_GATE = 0.8  # the log of a ratio: a half-hidden nut still matches, a distant one does not
FADE = 0.3  # the cost of having been lost for as long as a track lasts
# With fewer fruit than this in view, their own pattern may not show how the camera moved.
FEW = 16
# A box that stops this near the image's edge may be cut by it: a share of its size, plus a pixel.
EDGE_MARGIN = 0.04
# A box thinner than this, or this much smaller than it was, probably shows part of a nut.
THIN, SHRUNK = 0.75, 0.85
# Time constants of the remembered size: it follows a clear view, and outlasts a leaf.
FOLLOW_S, HOLD_S = 0.1, 3.0
# These three keep time and memory close to linear in the number of boxes.
VOTERS = 128  # the surest boxes, and the latest tracks, tell how the camera moved
NEIGHBOURS = 8  # a box is compared with this many tracks, the nearest in place and size
MAX_LOST = 2048  # tracks that are remembered while out of sight
KD_TREE: dict[str, float | str] = {"algorithm": 4}  # FLANN's single tree, whose search is exact

TRACK = np.dtype([("id", "i8"), ("centre", "c16"), ("size_px", "f8"), ("seen_s", "f8"), ("sightings", "i8")])


@dataclass(frozen=True)
class Tracked:
    """One row for each box given, in order. A track that was not seen has no row."""

    ids: Indices
    sightings: Indices
    shown: Floats  # the box's longer side, as a share of what it would be with nothing in the way
    partial: NDArray[np.bool_]  # probably hidden in part
    cut: NDArray[np.bool_]  # by the image's edge


class Tracker:
    def __init__(self, expire_s: float = TRACK_EXPIRY_S) -> None:
        self._expire_s = expire_s
        self._tracks = np.empty(0, TRACK)  # the most recently seen first
        self._next_id = 1
        self._time_s = -np.inf
        self._velocity_px_s = 0j
        self._thumbnail: NDArray[np.float32] | None = None

    def update(self, boxes: NDArray[np.floating], image: NDArray[np.uint8], time_s: float) -> Tracked:
        """`boxes` is (N, 4) x1, y1, x2, y2, the surest first."""
        elapsed_s, self._time_s = min(max(time_s - self._time_s, 1e-3), self._expire_s), time_s
        old = self._tracks[time_s - self._tracks["seen_s"] <= self._expire_s]
        size_px = image.shape[1], image.shape[0]
        centres, sizes_px, thin, cut = _shapes(boxes, size_px)

        before, after = self._thumbnail, thumbnail(image) if len(boxes) < FEW else None
        self._thumbnail = after
        shift = None if before is None or after is None else foliage_shift(before, after, size_px)
        motion = Motion(self._velocity_px_s * elapsed_s if shift is None else shift)
        rows = columns = np.empty(0, np.int64)
        if len(old) and len(boxes):
            motion, rows, columns = self._associate(old, centres, sizes_px, motion.shift, shift is not None)
        self._velocity_px_s = motion.shift / elapsed_s if len(old) else 0j
        old["centre"] = motion(old["centre"])
        old["size_px"] *= abs(motion.turn)

        remembered_px = sizes_px.copy()
        remembered_px[columns] = old["size_px"][rows]
        partial = thin | cut | (sizes_px < SHRUNK * remembered_px)
        kept = np.exp(-elapsed_s / np.where(partial & (sizes_px < remembered_px), HOLD_S, FOLLOW_S))
        remembered_px = sizes_px + kept * (remembered_px - sizes_px)

        seen = np.zeros(len(boxes), TRACK)
        seen[columns] = old[rows]
        unknown = np.flatnonzero(seen["id"] == 0)
        seen["id"][unknown] = self._next_id + np.arange(len(unknown))
        self._next_id += len(unknown)
        seen["centre"], seen["size_px"], seen["seen_s"] = centres, remembered_px, time_s
        seen["sightings"] += 1
        self._tracks = np.concatenate([seen, np.delete(old, rows)[:MAX_LOST]], dtype=TRACK)
        return Tracked(seen["id"], seen["sightings"], np.minimum(sizes_px / remembered_px, 1), partial, cut)

    def _associate(
        self, old: NDArray[np.void], centres: Points, sizes_px: Floats, expected: complex, sure: bool
    ) -> tuple[Motion, Indices, Indices]:
        """The camera's motion, and which rows of `old` are which boxes."""
        diameter_px = float(sizes_px.sum()) / len(sizes_px)
        lost = (self._time_s - old["seen_s"]) / self._expire_s
        # A track that was seen once, or long ago, may be a false one or have drifted.
        trust = (1.01 - lost) * np.where(old["sightings"] > 1, 1, 0.5)
        voters = old[:VOTERS]
        weights = (1 - _unlike(sizes_px[:VOTERS], voters["size_px"][:, None])) * trust[:VOTERS, None]
        motion = vote(voters["centre"], centres[:VOTERS], weights, diameter_px, expected, sure)

        moved = motion(old["centre"])
        rows, columns = _neighbours(moved, old["size_px"], centres, sizes_px)
        old_px, new_px = old["size_px"][rows], sizes_px[columns]
        distance = np.abs(centres[columns] - moved[rows]) / (GATE * np.maximum(new_px, old_px))
        unlike = _unlike(new_px, old_px)
        cost, gated = distance + unlike / 2 - FADE * trust[rows], (distance < 1) & (unlike < 1)
        rows, columns = _cheapest_pairs(rows[gated], columns[gated], cost[gated])
        if len(rows):
            motion = fit(old["centre"][rows], centres[columns], diameter_px)
        return motion, rows, columns


def _unlike(sizes_px: Floats, others_px: Floats) -> Floats:
    """Below 1 where two sizes may be one fruit's."""
    return np.asarray(np.abs(np.log(sizes_px / others_px)) / SIZE_GATE)


def _neighbours(
    tracks: Points, tracks_px: Floats, boxes: Points, boxes_px: Floats
) -> tuple[Indices, Indices]:
    """Pairs of a track and a box that are worth comparing."""
    known, sought = (
        np.stack([centres.real, centres.imag, sizes_px], axis=1).astype(np.float32)
        for centres, sizes_px in ((tracks, tracks_px), (boxes, boxes_px))
    )
    count = min(NEIGHBOURS, len(known))
    nearest, _ = cv2.flann.Index(known, KD_TREE).knnSearch(sought, count, params={})
    return nearest.ravel().astype(np.int64), np.arange(len(sought)).repeat(count)


def _shapes(
    boxes: NDArray[np.floating], size_px: tuple[int, int]
) -> tuple[Points, Floats, NDArray[np.bool_], NDArray[np.bool_]]:
    """Centres, longer sides, and which are thin or cut. A cut box is completed beyond the edge."""
    corners = np.ascontiguousarray(boxes.T, np.float64)
    low, high = corners[:2], corners[2:]  # (2, N)
    extents = high - low
    sizes_px = np.maximum(extents.max(axis=0), 1)
    margin_px = 1 + EDGE_MARGIN * sizes_px
    cut_low, cut_high = low < margin_px, np.reshape(size_px, (2, 1)) - high < margin_px
    cut = cut_low | cut_high
    if (cornered := cut.all(axis=0)).any():  # Neither side tells the size.
        sizes_px[cornered] = np.maximum(sizes_px[cornered], np.median(sizes_px))
    x, y = (low + high + (sizes_px - extents) * (cut_high * 1.0 - cut_low)) / 2
    return x + 1j * y, sizes_px, extents.min(axis=0) < THIN * sizes_px, cut.any(axis=0)


def _cheapest_pairs(rows: Indices, columns: Indices, cost: Floats) -> tuple[Indices, Indices]:
    """Greedily, with no row or column taken twice."""
    order = cost.argsort()
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return np.array(list(pairs), np.int64), np.array(list(pairs.values()), np.int64)
