"""Gathers the detections of all views into tracks, one for each distinct nut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np
from scipy.sparse import coo_array, csr_array

from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.links import Link
from walnut_edge.survey.nut_matches import MISMATCH
from walnut_edge.survey.views import Floats, Indices, View

_MIN_WEIGHTS: Final = (4.0, 4.0, 2.0, 2.0, 2.0, 0.0)
_PAIRS_AT_ONCE: Final = 100_000


@dataclass(frozen=True, eq=False)
class Tracks:
    """The detections of all views, numbered one view after another."""

    starts: Indices  # the number of each view's first detection, and last the number of all
    view: Indices  # of each detection
    track: Indices  # of each detection
    count: int

    def of_view(self, view: int) -> Indices:
        return self.track[self.starts[view] : self.starts[view + 1]]

    def sum(self, values: Floats) -> Floats:
        """Sums a value of each detection over each track."""
        return np.bincount(self.track, values, self.count).astype(float)

    def mean(self, values: Floats) -> Floats:
        return self.sum(values) / np.bincount(self.track, minlength=self.count)

    def relabelled(self, labels: Indices) -> "Tracks":
        """Returns the tracks in which detections with one label are one nut."""
        kept, track = np.unique(labels, return_inverse=True)
        return Tracks(self.starts, self.view, track, len(kept))

    @cached_property
    def seen_in(self) -> csr_array:
        """A matrix with a 1 for each track and each of its views."""
        ones = np.ones(len(self.view), np.float32)
        return csr_array((ones, (self.track, self.view)), (self.count, len(self.starts) - 1))


def build_tracks(views: Sequence[View], links: Mapping[Pair, Link]) -> Tracks:
    """Merges detections along the links.

    The evidence for a merge is summed over every link between a view of one track and a view of the other.
    So a nut that lies on one epipolar line by chance is refused by the other views.
    """
    sizes = [len(view.nuts) for view in views]
    starts = np.cumsum([0, *sizes])
    tracks = Tracks(starts, np.repeat(np.arange(len(views)), sizes), np.arange(starts[-1]), int(starts[-1]))
    if not links:
        return tracks
    linked = coo_array((np.ones(len(links), np.float32), np.array(list(links)).T), (len(views),) * 2)
    linked = (linked + linked.T).tocsr()

    def weigh(tracks: Tracks, first: Indices, second: Indices, gains: Floats) -> Floats:
        tests = _row_products(tracks.seen_in @ linked, first, tracks.seen_in, second)
        return np.asarray((gains + MISMATCH * tests) / np.sqrt(tests))

    return merge_tracks(
        tracks,
        np.concatenate([starts[a] + link.nuts.first for (a, _), link in links.items()]),
        np.concatenate([starts[b] + link.nuts.second for (_, b), link in links.items()]),
        np.concatenate([link.nuts.weights for link in links.values()]) - MISMATCH,
        weigh,
        _MIN_WEIGHTS,
    )


def merge_tracks(
    tracks: Tracks,
    first: Indices,
    second: Indices,
    values: Floats,
    weigh: Callable[[Tracks, Indices, Indices, Floats], Floats],
    min_weights: Sequence[float],
) -> Tracks:
    """Merges candidate pairs of tracks that are each other's best choice, round after round.

    Each round `weigh`s the pairs that are left, whose `values` add up as tracks merge. It takes those above
    the next of `min_weights`, so that a doubtful merge is judged only after the sure ones.
    """
    waiting = list(min_weights)
    while len(first):
        min_weight = waiting.pop(0) if waiting else min_weights[-1]
        cells = np.minimum(first, second), np.maximum(first, second)
        summed = coo_array((values, cells), (tracks.count,) * 2).tocsr().tocoo()
        # Two boxes in one view are two nuts.
        possible = _row_products(tracks.seen_in, summed.row, tracks.seen_in, summed.col) == 0
        first, second, values = summed.row[possible], summed.col[possible], summed.data[possible]
        chosen = _mutual_best(first, second, weigh(tracks, first, second, values), min_weight, tracks.count)
        if not len(chosen) and not waiting:
            break
        merged = np.arange(tracks.count)
        merged[second[chosen]] = first[chosen]
        renumbered = np.unique(merged, return_inverse=True)[1]
        tracks, first, second = tracks.relabelled(merged[tracks.track]), renumbered[first], renumbered[second]
    return tracks


def _row_products(left: csr_array, left_rows: Indices, right: csr_array, right_rows: Indices) -> Floats:
    """Returns the dot product of each pair of rows."""
    products = np.empty(len(left_rows))
    for start in range(0, len(left_rows), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        products[part] = np.ravel(left[left_rows[part]].multiply(right[right_rows[part]]).sum(axis=1))
    return products


def _mutual_best(first: Indices, second: Indices, weights: Floats, min_weight: float, count: int) -> Indices:
    """Returns the pairs above `min_weight` that are the best for both of their tracks."""
    order = np.flatnonzero(weights > min_weight)
    order = order[(-weights[order]).argsort(kind="stable")]
    rank, best_rank = np.arange(len(order)), np.full(count, len(order))
    np.minimum.at(best_rank, first[order], rank)
    np.minimum.at(best_rank, second[order], rank)
    return order.compress((best_rank[first[order]] == rank) & (best_rank[second[order]] == rank))
