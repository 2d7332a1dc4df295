"""A multi-object tracker for still fruit seen from a moving camera: predict, associate, update."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.imaging.occlusion import BoxShapes, Occlusion, estimate_occlusion, measure_boxes
from walnut_edge.track.motion import (
    CameraMotion,
    Floats,
    Points,
    background_shift,
    fit_motion,
    thumbnail,
    vote_on_motion,
)

Indices = NDArray[np.int64]
TrackTable = NDArray[np.void]  # rows of TRACK

# The furthest that a box may be from a track's predicted centre, in fruit diameters.
DISTANCE_GATE = 0.6
# The largest log ratio of sizes. A half-hidden nut still matches, and a distant one does not.
SIZE_GATE = 0.8
# How much the matching cost favours a track that was seen recently and more than once.
CONFIDENCE_WEIGHT = 0.3
# With fewer fruit than this, the background is also used to tell how the camera moved.
FEW_FRUIT = 16
# These three limits keep time and memory close to linear in the number of boxes.
MAX_VOTERS = 128  # boxes, and tracks, that vote on the camera's motion
NEIGHBOURS = 8  # tracks that each box is compared with
MAX_LOST = 2048  # tracks that are remembered while out of sight
KD_TREE: dict[str, float | str] = {"algorithm": 4}  # FLANN's single tree, whose search is exact

TRACK = np.dtype([("id", "i8"), ("centre", "c16"), ("size_px", "f8"), ("seen_s", "f8"), ("sightings", "i8")])


@dataclass(frozen=True)
class Tracks:
    """One row for each box given, in order. A track that was not seen has no row."""

    ids: Indices
    sightings: Indices
    occlusion: Occlusion


class Tracker:
    """Gives each box the id of the fruit that it shows. A track ends `expire_s` after it was last seen."""

    def __init__(self, expire_s: float = 2.0) -> None:
        self._expire_s = expire_s
        self._tracks = np.empty(0, TRACK)  # the most recently seen first
        self._next_id = 1
        self._time_s = -np.inf
        self._velocity_px_s = 0j
        self._thumbnail: NDArray[np.float32] | None = None

    def update(self, boxes: NDArray[np.floating], image: NDArray[np.uint8], time_s: float) -> Tracks:
        """Tracks one frame. `boxes` is (N, 4) x1, y1, x2, y2, with the highest score first."""
        elapsed_s = min(max(time_s - self._time_s, 1e-3), self._expire_s)
        self._time_s = time_s
        tracks = self._tracks[time_s - self._tracks["seen_s"] <= self._expire_s]
        confidence = self._confidence(tracks)
        shapes = measure_boxes(boxes, (image.shape[1], image.shape[0]))

        motion = self._predict(tracks, confidence, shapes, image, elapsed_s)
        track_rows, box_rows = _associate(tracks, confidence, shapes, motion)
        if len(track_rows):  # The matches give a better estimate than the vote did.
            motion = fit_motion(tracks["centre"][track_rows], shapes.centres[box_rows], _mean_size_px(shapes))
        return self._update_tracks(tracks, shapes, motion, track_rows, box_rows, elapsed_s)

    def _confidence(self, tracks: TrackTable) -> Floats:
        """Weights each track. One that was seen once may be false, and one seen long ago may have drifted."""
        expired_share = (self._time_s - tracks["seen_s"]) / self._expire_s
        return np.asarray((1.01 - expired_share) * np.where(tracks["sightings"] > 1, 1, 0.5))

    def _predict(
        self,
        tracks: TrackTable,
        confidence: Floats,
        shapes: BoxShapes,
        image: NDArray[np.uint8],
        elapsed_s: float,
    ) -> CameraMotion:
        """Estimates how the camera moved since the last frame, which predicts where each track is now."""
        before = self._thumbnail
        after = self._thumbnail = thumbnail(image) if len(shapes.centres) < FEW_FRUIT else None
        size_px = image.shape[1], image.shape[0]
        shift = None if before is None or after is None else background_shift(before, after, size_px)
        expected = self._velocity_px_s * elapsed_s if shift is None else shift
        if not (len(tracks) and len(shapes.centres)):
            return CameraMotion(expected)
        voters, centres = tracks[:MAX_VOTERS], shapes.centres[:MAX_VOTERS]
        mismatch = _size_mismatch(shapes.sizes_px[:MAX_VOTERS], voters["size_px"][:, None])
        weights = (1 - mismatch) * confidence[:MAX_VOTERS, None]
        return vote_on_motion(
            voters["centre"], centres, weights, _mean_size_px(shapes), expected, measured=shift is not None
        )

    def _update_tracks(
        self,
        tracks: TrackTable,
        shapes: BoxShapes,
        motion: CameraMotion,
        track_rows: Indices,
        box_rows: Indices,
        elapsed_s: float,
    ) -> Tracks:
        """Moves every track with the camera, corrects the matched ones, and starts one for each new box."""
        self._velocity_px_s = motion.shift / elapsed_s if len(tracks) else 0j
        tracks["centre"] = motion(tracks["centre"])
        tracks["size_px"] *= abs(motion.zoom_roll)

        seen = np.zeros(len(shapes.centres), TRACK)
        seen["size_px"] = shapes.sizes_px
        seen[box_rows] = tracks[track_rows]
        new = np.flatnonzero(seen["id"] == 0)
        seen["id"][new] = self._next_id + np.arange(len(new))
        self._next_id += len(new)

        # A track keeps the fruit's full size, so that it still matches when a leaf moves away.
        occlusion = estimate_occlusion(shapes, seen["size_px"], elapsed_s)
        seen["centre"], seen["size_px"], seen["seen_s"] = (
            shapes.centres,
            occlusion.full_sizes_px,
            self._time_s,
        )
        seen["sightings"] += 1
        lost = np.delete(tracks, track_rows)[:MAX_LOST]
        self._tracks = np.concatenate([seen, lost], dtype=TRACK)
        return Tracks(seen["id"], seen["sightings"], occlusion)


def _associate(
    tracks: TrackTable, confidence: Floats, shapes: BoxShapes, motion: CameraMotion
) -> tuple[Indices, Indices]:
    """Matches boxes to tracks by predicted place and size. Returns the matched track rows and box rows."""
    if not (len(tracks) and len(shapes.centres)):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    predicted = motion(tracks["centre"])
    track_rows, box_rows = _candidate_pairs(predicted, tracks["size_px"], shapes.centres, shapes.sizes_px)
    track_px, box_px = tracks["size_px"][track_rows], shapes.sizes_px[box_rows]
    gate_px = DISTANCE_GATE * np.maximum(box_px, track_px)
    distance = np.abs(shapes.centres[box_rows] - predicted[track_rows]) / gate_px
    mismatch = _size_mismatch(box_px, track_px)
    cost = distance + mismatch / 2 - CONFIDENCE_WEIGHT * confidence[track_rows]
    allowed = (distance < 1) & (mismatch < 1)
    return _greedy_match(track_rows[allowed], box_rows[allowed], cost[allowed])


def _mean_size_px(shapes: BoxShapes) -> float:
    return float(shapes.sizes_px.sum()) / len(shapes.sizes_px)


def _size_mismatch(sizes_px: Floats, others_px: Floats) -> Floats:
    """Returns how much two sizes differ, scaled so that under 1 they may belong to one fruit."""
    return np.asarray(np.abs(np.log(sizes_px / others_px)) / SIZE_GATE)


def _candidate_pairs(
    tracks: Points, tracks_px: Floats, boxes: Points, boxes_px: Floats
) -> tuple[Indices, Indices]:
    """Pairs each box with its nearest tracks in place and size. Returns track rows and box rows."""
    track_points, box_points = (
        np.stack([centres.real, centres.imag, sizes_px], axis=1).astype(np.float32)
        for centres, sizes_px in ((tracks, tracks_px), (boxes, boxes_px))
    )
    count = min(NEIGHBOURS, len(track_points))
    nearest, _ = cv2.flann.Index(track_points, KD_TREE).knnSearch(box_points, count, params={})
    return nearest.ravel().astype(np.int64), np.arange(len(box_points)).repeat(count)


def _greedy_match(rows: Indices, columns: Indices, cost: Floats) -> tuple[Indices, Indices]:
    """Takes pairs in order of cost, using each row and each column at most once."""
    order = cost.argsort()
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return np.array(list(pairs), np.int64), np.array(list(pairs.values()), np.int64)
