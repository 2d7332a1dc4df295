"""A multi-object tracker for still fruit seen from a moving camera: predict, associate, verify, update.

In doubt it gives a new id, because a controller acts on what it remembers of an old one.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.imaging.box_shapes import measure_boxes
from walnut_edge.track.appearance import SIMILAR, VERY_SIMILAR, best_lookalikes, describe
from walnut_edge.track.association import (
    TRACK,
    Indices,
    Matches,
    TrackTable,
    associate,
    mean_size_px,
    size_mismatch,
)
from walnut_edge.track.motion import (
    CameraMotion,
    Floats,
    Points,
    background_shift,
    fit_motion_robustly,
    thumbnail,
    vote_on_motion,
)

# With fewer fruit than this, the background is also used to tell how the camera moved.
FEW_FRUIT = 16
# These two limits keep time and memory close to linear in the number of boxes.
MAX_VOTERS = 128  # boxes, and tracks, that vote on the camera's motion
MAX_LOST = 2048  # tracks that are remembered while out of sight
# In longer than this, the camera may have moved anywhere.
RECENT_S = 0.25
# The scene is the same if this share of the expected fruit look the same, or if this share of many fruit
# are just where they were expected.
MIN_SIMILAR_SHARE, MIN_CLOSE_SHARE = 0.35, 0.85
# The vote on the camera's motion stands if it puts this share of the fruit just where they are.
GOOD_VOTE_SHARE = 0.6
# A box that falls under this share of its expected size in one frame is taken for partly hidden, for so long.
SHRUNK_SHARE, SHRUNK_FOR_S = 0.8, 0.5


@dataclass(frozen=True)
class Tracks:
    """One row for each box given, in order. A track that was not seen has no row."""

    ids: Indices
    sightings: Indices
    shrunk: NDArray[np.bool_]  # just now, and unlike the other fruit, so a leaf is probably in the way


class Tracker:
    """Gives each box the id of the fruit that it shows. A track ends `expire_s` after it was last seen."""

    def __init__(self, expire_s: float = 2.0) -> None:
        self._expire_s = expire_s
        self._tracks = np.empty(0, TRACK)  # the most recently seen first
        self._next_id = 1
        self._time_s, self._elapsed_s = -np.inf, 0.0
        self._size_px = (0, 0)
        self._velocity_px_s = 0j
        self._thumbnail: NDArray[np.float32] | None = None

    def update(self, boxes: NDArray[np.floating], image: NDArray[np.uint8], time_s: float) -> Tracks:
        """Tracks one frame. `boxes` is (N, 4) x1, y1, x2, y2, with the highest score first."""
        elapsed_s = min(max(time_s - self._time_s, 1e-3), self._expire_s)
        # A slow source's usual step between frames is not a gap.
        recent_s = max(RECENT_S, 1.5 * min(elapsed_s, self._elapsed_s))
        self._time_s, self._elapsed_s = time_s, elapsed_s
        if (size_px := (image.shape[1], image.shape[0])) != self._size_px:  # Old places now mean nothing.
            self._size_px, self._tracks, self._thumbnail = size_px, self._tracks[:0], None
        tracks = self._tracks.compress(time_s - self._tracks["seen_s"] <= self._expire_s)
        seen = self._measure(boxes, image)
        shift = self._background_shift(image, len(seen))
        motion = CameraMotion(self._velocity_px_s * elapsed_s if shift is None else shift)

        lost = np.ones(len(tracks), np.bool_)
        if len(tracks) and len(seen):
            found, matches = self._match(tracks, seen, motion.shift, shift is not None, recent_s)
            steady_background = shift is not None and elapsed_s <= RECENT_S
            if self._is_same_scene(tracks, len(seen), found, matches, steady_background):
                motion, lost[matches.track_rows] = found, False
                self._continue_tracks(tracks.take(matches.track_rows), seen, matches.box_rows)
            elif not steady_background:  # This is another scene, so every old track ends.
                lost[:] = False
        self._start_tracks(seen)
        self._velocity_px_s = motion.shift / elapsed_s if len(tracks) else 0j
        self._remember(seen, tracks.compress(lost)[:MAX_LOST], motion)
        shrunk = (time_s - seen["shrank_s"] <= SHRUNK_FOR_S) & (
            seen["size_px"] < SHRUNK_SHARE * seen["unshrunk_px"]
        )
        return Tracks(seen["id"], seen["sightings"], shrunk)

    def _measure(self, boxes: NDArray[np.floating], image: NDArray[np.uint8]) -> TrackTable:
        """Makes a track of each box, with no id yet."""
        shapes = measure_boxes(boxes, self._size_px)
        seen = np.zeros(len(boxes), TRACK)
        seen["centre"], seen["size_px"] = shapes.centres, shapes.sizes_px
        seen["seen_s"], seen["sightings"], seen["appearance"] = self._time_s, 1, describe(image, shapes)
        return seen

    def _background_shift(self, image: NDArray[np.uint8], fruit_count: int) -> complex | None:
        """Returns how far the whole picture moved since the last frame, if that is needed and clear."""
        before = self._thumbnail
        after = self._thumbnail = thumbnail(image) if fruit_count < FEW_FRUIT else None
        return None if before is None or after is None else background_shift(before, after, self._size_px)

    def _match(
        self, tracks: TrackTable, seen: TrackTable, expected: complex, measured: bool, recent_s: float
    ) -> tuple[CameraMotion, Matches]:
        """Finds how the camera moved, and which box is which."""
        age_s = self._time_s - tracks["seen_s"]
        # A track that was seen once may be false, and one that was seen long ago may have drifted.
        confidence = (1.01 - age_s / self._expire_s) * np.where(tracks["sightings"] > 1, 1, 0.5)
        confidence[age_s > age_s[0]] /= 2  # A track that was missed in the last frame with fruit counts less.
        recent = age_s <= recent_s
        diameter_px = mean_size_px(seen)
        old, new = tracks[:MAX_VOTERS], seen[:MAX_VOTERS]
        weights = (1 - size_mismatch(new["size_px"], old["size_px"][:, None])) * confidence[:MAX_VOTERS, None]
        guess = vote_on_motion(old["centre"], new["centre"], weights, diameter_px, expected, measured)
        motion, matches = associate(tracks, confidence, recent, seen, guess)
        possible = min(int(recent.sum()) or len(tracks), len(seen))
        if np.count_nonzero(matches.close) >= GOOD_VOTE_SHARE * possible:
            return motion, matches
        # The vote is on a shift alone, so it fails in a fast zoom or after a long move. Appearance does not.
        track_rows, box_rows = best_lookalikes(old["appearance"], new["appearance"])
        second_guess = fit_motion_robustly(old["centre"][track_rows], new["centre"][box_rows], diameter_px)
        if second_guess:
            second = associate(tracks, confidence, recent, seen, second_guess)
            if second[1].similarity.sum() > matches.similarity.sum():
                return second
        return motion, matches

    def _is_same_scene(
        self, tracks: TrackTable, boxes: int, motion: CameraMotion, matches: Matches, steady_background: bool
    ) -> bool:
        """Returns whether the matches are more than chance, which pairs some fruit of any two trees."""
        last_seen_s = tracks["seen_s"][0]
        recent = self._time_s - last_seen_s <= RECENT_S
        in_place = np.count_nonzero(matches.close) >= max(FEW_FRUIT, MIN_CLOSE_SHARE * boxes)
        if recent and (steady_background or in_place):
            return True
        similar = np.count_nonzero(matches.similarity >= (SIMILAR if recent else VERY_SIMILAR))
        in_view = self._count_in_view(motion(tracks["centre"][tracks["seen_s"] == last_seen_s]))
        return bool(similar >= max(1, MIN_SIMILAR_SHARE * min(in_view, boxes)))

    def _count_in_view(self, points: Points) -> int:
        x, y = points.real, points.imag
        return int(np.count_nonzero((x > 0) & (x < self._size_px[0]) & (y > 0) & (y < self._size_px[1])))

    def _continue_tracks(self, matched: TrackTable, seen: TrackTable, box_rows: Indices) -> None:
        """Gives each matched box the history of its track."""
        shrank = _shrank_alone(matched["size_px"], seen["size_px"][box_rows])
        if shrank.any():
            shrank &= self._time_s - matched["seen_s"] <= RECENT_S
            matched["shrank_s"][shrank] = self._time_s
            matched["unshrunk_px"][shrank] = matched["size_px"][shrank]
        matched["sightings"] += 1
        for field in ("id", "sightings", "shrank_s", "unshrunk_px"):
            seen[field][box_rows] = matched[field]

    def _start_tracks(self, seen: TrackTable) -> None:
        """Gives a new id to each box that has none."""
        new = np.nonzero(seen["id"] == 0)[0]
        seen["id"][new] = np.arange(self._next_id, self._next_id + len(new))
        self._next_id += len(new)

    def _remember(self, seen: TrackTable, lost: TrackTable, motion: CameraMotion) -> None:
        """Keeps the tracks for the next frame, moving those that were not seen with the camera."""
        if not len(lost):
            self._tracks = seen
            return
        lost["centre"] = motion(lost["centre"])
        lost["size_px"] *= abs(motion.zoom_roll)
        # NumPy joins plain bytes far faster than it joins fields.
        self._tracks = np.concatenate([seen.view(np.uint8), lost.view(np.uint8)]).view(TRACK)


def _shrank_alone(before_px: Floats, after_px: Floats) -> NDArray[np.bool_]:
    """Returns which boxes shrank by more than the camera's backing away explains."""
    shrank = after_px < SHRUNK_SHARE * before_px
    if shrank.any():
        # Range is in proportion to 1 / size, and backing away adds the same range to near and far fruit.
        retreat = np.median(1 / after_px - 1 / before_px)
        shrank &= 1 / before_px + retreat < SHRUNK_SHARE / after_px
    return shrank
