"""Identities for still fruit seen from a moving camera."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.locate.motion import Floats, Motion, Points, fit, vote

Indices = NDArray[np.int64]

GATE = 0.7  # in fruit diameters, after the camera's motion is taken out
SIZE_GATE = 0.8  # the log of a ratio: a half-hidden nut still matches, a distant one does not
LOST_COST_PER_S = 0.3  # so a track seen a moment ago wins over one long lost
# A box thinner than this, or this much smaller than it was, probably shows part of a nut.
THIN, SHRUNK = 0.75, 0.85
# Time constants of the remembered size: it follows a clear view, and outlasts a leaf.
FOLLOW_S, HOLD_S = 0.1, 3.0

TRACK = np.dtype([("id", "i8"), ("centre", "c16"), ("size_px", "f8"), ("seen_s", "f8"), ("sightings", "i8")])


@dataclass(frozen=True)
class Tracked:
    """One row for each box given, in order. A track that was not seen has no row."""

    ids: Indices
    sightings: Indices
    whole_px: Floats  # the longer side that the box would have with nothing in the way
    partial: NDArray[np.bool_]


class Tracker:
    def __init__(self, expire_s: float = 1.0) -> None:
        self._expire_s = expire_s
        self._tracks = np.empty(0, TRACK)  # the most recently seen first
        self._next_id = 1
        self._time_s = -np.inf
        self._velocity_px_s = 0j

    def update(self, boxes: NDArray[np.floating], time_s: float) -> Tracked:
        """`boxes` is (N, 4) x1, y1, x2, y2, the surest first."""
        elapsed_s, self._time_s = min(max(time_s - self._time_s, 1e-3), self._expire_s), time_s
        old = self._tracks[time_s - self._tracks["seen_s"] <= self._expire_s]
        corners = np.ascontiguousarray(boxes, np.float64).reshape(-1, 4).view(np.complex128)
        extents = corners[:, 1] - corners[:, 0]
        sizes_px = np.maximum(np.maximum(extents.real, extents.imag), 1)
        centres = corners[:, 0] + extents / 2

        motion, rows, columns = self._associate(old, centres, sizes_px, elapsed_s)
        self._velocity_px_s = motion.shift / elapsed_s if len(old) else 0j
        old["centre"] = motion(old["centre"])
        old["size_px"] *= abs(motion.turn)

        remembered_px = sizes_px.copy()
        remembered_px[columns] = old["size_px"][rows]
        partial = (np.minimum(extents.real, extents.imag) < THIN * sizes_px) | (
            sizes_px < SHRUNK * remembered_px
        )
        kept = np.exp(-elapsed_s / np.where(partial & (sizes_px < remembered_px), HOLD_S, FOLLOW_S))

        seen = np.zeros(len(centres), TRACK)
        seen[columns] = old[rows]
        unknown = np.flatnonzero(seen["id"] == 0)
        seen["id"][unknown] = self._next_id + np.arange(len(unknown))
        self._next_id += len(unknown)
        seen["centre"], seen["seen_s"] = centres, time_s
        seen["size_px"] = sizes_px + kept * (remembered_px - sizes_px)
        seen["sightings"] += 1
        self._tracks = np.concatenate([seen, np.delete(old, rows)], dtype=TRACK)
        return Tracked(seen["id"], seen["sightings"], np.maximum(seen["size_px"], sizes_px), partial)

    def _associate(
        self, old: NDArray[np.void], centres: Points, sizes_px: Floats, elapsed_s: float
    ) -> tuple[Motion, Indices, Indices]:
        """The camera's motion, and which rows of `old` are which boxes."""
        expected = self._velocity_px_s * elapsed_s
        if not len(old) or not len(centres):
            return Motion(expected), np.empty(0, np.int64), np.empty(0, np.int64)
        diameter_px = float(sizes_px.sum()) / len(sizes_px)
        unlike = np.abs(np.log(sizes_px) - np.log(old["size_px"])[:, None]) / SIZE_GATE
        motion = vote(old["centre"], centres, unlike, diameter_px, expected)

        distance = np.abs(centres - motion(old["centre"])[:, None])
        distance /= GATE * np.maximum(sizes_px, old["size_px"][:, None])
        rows, columns = np.nonzero((distance < 1) & (unlike < 1))
        lost_s = self._time_s - old["seen_s"][rows]
        cost = distance[rows, columns] + unlike[rows, columns] / 2 + LOST_COST_PER_S * lost_s
        rows, columns = _cheapest_pairs(rows, columns, cost)
        if len(rows):
            motion = fit(old["centre"][rows], centres[columns], diameter_px)
        return motion, rows, columns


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
