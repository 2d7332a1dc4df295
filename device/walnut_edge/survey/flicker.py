"""Decides which tracks count, so that more views of the same thing do not raise the total.

A detector flickers: a doubtful box comes and goes with the slightest shift of the picture. The union of
many views would hold every one of them.
"""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.survey.scene import Scene
from walnut_edge.survey.views import Floats, Indices

_MIN_DETAIL: Final = 0.6  # A view with less than this of the finest view's detail has no vote.
_MARGIN: Final = 0.7  # in nut diameters. Nor has a view at whose edge the nut lies.
# A nut that this share of its views find adds one to the count, and a rarer one adds less in proportion.
# It is below 1 because a view also loses nuts to blur and compression.
_SURE_RATE: Final = 0.9
_RARE: Final = ((1, 2), (2, 5))  # Seen so few times in at least so many chances, a nut may be false.
_CONFIRMED_LENGTHS: Final = (3, 4)
_MIN_CONFIRMED: Final = 10


def steady_tracks(scene: Scene, flat: bool) -> NDArray[np.bool_]:
    """Returns which tracks count. They are never fewer than one sound view has.

    Without parallax, every view has the same chance to find a nut, so those found most often count. With
    parallax, a leaf may hide a nut from most views, so all count but some of those that are seen rarely.
    """
    tracks = scene.tracks
    if not tracks.count:
        return np.empty(0, bool)
    mean_scores = tracks.mean(np.concatenate([view.nuts["score"] for view in scene.views]))
    hits, chances = _votes(scene)
    if flat:
        rates = hits / chances
        count = int(np.minimum(rates / _SURE_RATE, 1).sum() + 0.5)
        steady = _best(np.lexsort((-mean_scores, -rates)), count)
    else:
        steady = _thin_rare(np.bincount(tracks.track), chances, mean_scores)
    # A total below one picture's own count would be plainly wrong, so that picture makes up the difference.
    sound = (tracks.of_view(index) for index, view in enumerate(scene.views) if not view.blind)
    fullest = np.unique(max(sound, key=len, default=np.empty(0, np.intp)))
    dropped = fullest[~steady[fullest]]
    steady[dropped] = _best((-mean_scores[dropped]).argsort(kind="stable"), len(fullest) - int(steady.sum()))
    return steady


def _thin_rare(lengths: Indices, chances: Floats, scores: Floats) -> NDArray[np.bool_]:
    """Returns which tracks are left when those seen rarely in many chances are thinned by their scores."""
    steady = np.ones(len(lengths), bool)
    # Nuts that were seen a little more often show how real ones score when they are hard to see.
    confirmed = np.isin(lengths, _CONFIRMED_LENGTHS)
    if confirmed.sum() < _MIN_CONFIRMED:
        confirmed = lengths >= min(_CONFIRMED_LENGTHS)
    if confirmed.sum() < _MIN_CONFIRMED:
        return steady
    for length, min_chances in _RARE:
        rare = np.flatnonzero((lengths == length) & (chances >= min_chances))
        # Half of the real ones reach their median, and few false ones do.
        real = 2 * int((scores[rare] >= np.median(scores[confirmed])).sum())
        steady[rare] = _best((-scores[rare]).argsort(kind="stable"), real)
    return steady


def _best(ranking: Indices, count: int) -> NDArray[np.bool_]:
    return np.asarray(ranking.argsort() < count)


def _votes(scene: Scene) -> tuple[Floats, Floats]:
    """Returns for each track how many of its best views found it, and how many there are."""
    views, cameras, tracks = scene.views, scene.cameras, scene.tracks
    sizes_px = np.concatenate([view.nuts["size_px"] for view in views])
    sizes = tracks.mean(sizes_px * scene.depths / cameras.focals_px[tracks.view])
    details = cameras.focals_px / scene.view_depths

    voted, found, worth = [], [], []
    for index, view in enumerate(views):
        seen, (missed, pixels) = tracks.of_view(index), scene.unseen_in(index)
        missed = missed[view.holds(pixels, _MARGIN * sizes[missed] * details[index])]
        inside = view.holds(view.nuts["point"], _MARGIN * sizes[seen] * details[index])
        voted += [seen, missed]
        found += [np.ones(len(seen)), np.zeros(len(missed))]
        # A poor view has a vote only where there is no better one.
        own_worth = details[index] * (0.01 if view.blind else 1)
        worth += [own_worth * np.where(inside, 1, 0.1), np.full(len(missed), own_worth)]
    track, hit, value = np.concatenate(voted), np.concatenate(found), np.concatenate(worth)
    best = np.zeros(tracks.count)
    np.maximum.at(best, track, value)
    votes = 1.0 * (value >= _MIN_DETAIL * best[track])
    return np.bincount(track, hit * votes).astype(float), np.bincount(track, votes).astype(float)
