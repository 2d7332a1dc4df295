"""Data association: which box shows the fruit of which track."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.track.appearance import LENGTH, SIMILAR, VERY_SIMILAR, similarity
from walnut_edge.track.motion import CameraMotion, Floats, Points, fit_motion

Indices = NDArray[np.int64]
TrackTable = NDArray[np.void]  # rows of TRACK

TRACK = np.dtype(
    [
        ("id", "i8"),
        ("centre", "c16"),
        ("size_px", "f8"),
        ("seen_s", "f8"),
        ("sightings", "i8"),
        ("shrank_s", "f8"),  # when the box last shrank suddenly
        ("unshrunk_px", "f8"),  # its size until then, or 0
        ("appearance", "i1", LENGTH),
    ],
    align=True,
)

# The furthest that a box may be from a track's predicted centre, in fruit diameters.
DISTANCE_GATE = 0.6
# A box that is within this is where it was expected, which seldom happens by chance.
CLOSE = 0.3
# The largest log ratio of sizes. A half-hidden nut still matches, and a distant one does not.
SIZE_GATE = 0.8
# How much the matching cost favours a track that was seen recently and more than once.
CONFIDENCE_WEIGHT = 0.6
# How much it favours one from the last frame. A fruit that comes back into view is cut by the edge, so it
# starts a new track. Once whole it looks more like its old one, and would change its id.
CONTINUITY_WEIGHT = 1.2
FAST_ZOOM = 0.05  # in one frame
# Pairing is repeated while the fitted motion moves a prediction by more than this many diameters.
SETTLED, MAX_ROUNDS = 0.2, 4
# Up to this many pairs are all compared. Beyond that, a tree finds each box's nearest tracks in place and
# size, which keeps time close to linear in the boxes.
MAX_DIRECT_PAIRS, NEIGHBOURS = 128 * 128, 8
KD_TREE: dict[str, float | str] = {"algorithm": 4}  # FLANN's single tree, whose search is exact


@dataclass(frozen=True)
class Matches:
    """One row for each box that was paired with a track."""

    track_rows: Indices
    box_rows: Indices
    close: NDArray[np.bool_]
    similarity: NDArray[np.float32]


def associate(
    tracks: TrackTable, confidence: Floats, recent: NDArray[np.bool_], boxes: TrackTable, guess: CameraMotion
) -> tuple[CameraMotion, Matches]:
    """Pairs boxes with tracks and fits the camera's motion, improving each with the other.

    Neither table may be empty, and the most recently seen track is first.
    """
    centres, diameter_px = tracks["centre"], mean_size_px(boxes)
    motion, predicted = guess, guess(centres)
    for _ in range(MAX_ROUNDS):
        # In a fast zoom near and far fruit slide past each other, so a place alone proves nothing.
        trusted = recent & (abs(motion.zoom_roll - 1) < FAST_ZOOM)
        matches = _pair(tracks, predicted, confidence, trusted, boxes)
        if not len(matches.track_rows):
            break
        motion = fit_motion(centres[matches.track_rows], boxes["centre"][matches.box_rows], diameter_px)
        before, predicted = predicted, motion(centres)
        if np.abs(predicted - before)[matches.track_rows].max() < SETTLED * diameter_px:
            break
    return motion, matches


def mean_size_px(table: TrackTable) -> float:
    return float(table["size_px"].sum()) / len(table)


def _pair(
    tracks: TrackTable, predicted: Points, confidence: Floats, trusted: NDArray[np.bool_], boxes: TrackTable
) -> Matches:
    """Pairs boxes with tracks by predicted place, size and appearance.

    A box must look like its track, unless the track is `trusted` and the box is just where it was expected.
    """
    track_rows, box_rows = _candidate_pairs(predicted, tracks["size_px"], boxes["centre"], boxes["size_px"])
    track_px, box_px = tracks["size_px"][track_rows], boxes["size_px"][box_rows]
    distance = np.abs(boxes["centre"][box_rows] - predicted[track_rows]) / np.maximum(box_px, track_px)
    mismatch = size_mismatch(box_px, track_px)
    gated = np.nonzero((distance < DISTANCE_GATE) & (mismatch < 1))[0]
    track_rows, box_rows, distance = track_rows[gated], box_rows[gated], distance[gated]

    alike = similarity(tracks["appearance"][track_rows], boxes["appearance"][box_rows])
    close = distance < CLOSE
    needed = np.array([VERY_SIMILAR, SIMILAR, -np.inf])[close.astype(np.int64) + trusted[track_rows]]
    # Beyond very similar, differences are noise, and would make a fruit flip between two tracks of its own.
    favour = np.minimum(alike, VERY_SIMILAR) + CONFIDENCE_WEIGHT * confidence[track_rows]
    favour += CONTINUITY_WEIGHT * (tracks["seen_s"][track_rows] == tracks["seen_s"][0])
    cost = distance / DISTANCE_GATE + mismatch[gated] / 2 - favour
    order = cost.argsort()
    chosen = _greedy_match(track_rows, box_rows, order[(alike >= needed)[order]])
    return Matches(track_rows[chosen], box_rows[chosen], close[chosen], alike[chosen])


def size_mismatch(sizes_px: Floats, others_px: Floats) -> Floats:
    """Returns how much two sizes differ, scaled so that under 1 they may belong to one fruit."""
    return np.asarray(np.abs(np.log(sizes_px / others_px)) / SIZE_GATE)


def _candidate_pairs(
    tracks: Points, tracks_px: Floats, boxes: Points, boxes_px: Floats
) -> tuple[Indices, Indices]:
    """Pairs each box with the tracks that are near it. Returns track rows and box rows."""
    if len(tracks) * len(boxes) <= MAX_DIRECT_PAIRS:
        # A track that passes the size gate is at most this much larger than the box.
        reach_px = DISTANCE_GATE * np.exp(SIZE_GATE) * boxes_px
        near = np.abs(boxes.astype(np.complex64) - tracks.astype(np.complex64)[:, None]) < reach_px
        return np.divmod(np.flatnonzero(near), len(boxes))
    track_points, box_points = (
        np.array([centres.real, centres.imag, sizes_px], np.float32).T.copy()
        for centres, sizes_px in ((tracks, tracks_px), (boxes, boxes_px))
    )
    count = min(NEIGHBOURS, len(track_points))
    nearest, _ = cv2.flann.Index(track_points, KD_TREE).knnSearch(box_points, count, params={})
    return nearest.ravel().astype(np.int64), np.arange(len(box_points)).repeat(count)


def _greedy_match(rows: Indices, columns: Indices, order: Indices) -> Indices:
    """Takes pairs in the given order, using each row and each column at most once. Returns those taken."""
    chosen, used_rows, used_columns = [], set(), set()
    for pair, row, column in zip(order.tolist(), rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in used_rows and column not in used_columns:
            chosen.append(pair)
            used_rows.add(row)
            used_columns.add(column)
    return np.array(chosen, np.int64)
