"""Guesses which views overlap, so that only a few pairs for each view need matching."""

from collections.abc import Sequence
from itertools import combinations
from typing import Final

import numpy as np
from scipy.sparse import coo_array

from walnut_edge.survey.gps import to_metres
from walnut_edge.survey.levelling import looks_down
from walnut_edge.survey.overlap import nearest
from walnut_edge.survey.views import View

Pair = tuple[int, int]  # indices of views, the lower first
# Pairs to try, each with the turn from its first view to its second, if that is known.
Guesses = dict[Pair, complex | None]

_HASH_TABLES: Final = 12
_MAX_BITS_APART: Final = 48
_MIN_VOTES: Final = 2.5
_BITS_IN_BYTE: Final = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1, dtype="u1")


def ordered(first: int, second: int) -> Pair:
    return min(first, second), max(first, second)


def similar_views(views: Sequence[View], count: int) -> list[Guesses]:
    """Pairs each view with the `count` that share most descriptors with it. The best pairs come first.

    This is locality-sensitive hashing. Descriptors are sorted by a few of their bytes, and only neighbours
    in that order are compared, so the work grows in line with the number of views.
    """
    descriptors = np.concatenate([view.features["descriptor"] for view in views])
    owners = np.repeat(np.arange(len(views), dtype=np.int32), [len(view.features) for view in views])
    turns = np.exp(1j * np.concatenate([view.features["turn"] for view in views]))
    random = np.random.default_rng(0)
    votes = coo_array((len(views), len(views))).tocsr()
    for _ in range(_HASH_TABLES):
        keys = descriptors.take(random.choice(32, 4, replace=False), axis=1).view(">u4").ravel()
        order = keys.astype(np.uint32).argsort()
        in_order = descriptors.view(np.uint64).take(order, axis=0)
        differences = (in_order[1:] ^ in_order[:-1]).view(np.uint8)
        # The first eight bytes rule out most, for a quarter of the work.
        close = np.flatnonzero(_BITS_IN_BYTE[differences[:, :8]].sum(axis=1) <= _MAX_BITS_APART // 4)
        close = close[_BITS_IN_BYTE[differences[close]].sum(axis=1) <= _MAX_BITS_APART]
        # Each votes with its turn, so that chance votes cancel.
        first, second = order[close], order[close + 1]
        votes += coo_array((turns[second] / turns[first], (owners[first], owners[second])), votes.shape)
    votes = (votes + votes.T.conj()).tocsr()
    ranked: list[Guesses] = [{} for _ in range(count)]
    for view in range(len(views)):
        row = slice(*votes.indptr[view : view + 2])
        others, tallies = votes.indices[row], votes.data[row]
        likely = (others != view) & (np.abs(tallies) >= _MIN_VOTES)
        best = np.flatnonzero(likely)[(-np.abs(tallies[likely])).argsort(kind="stable")[:count]]
        for guesses, other, turn in zip(ranked, others[best].tolist(), tallies[best].tolist(), strict=False):
            guesses[ordered(view, other)] = turn if view < other else turn.conjugate()
    return ranked


def gps_neighbours(views: Sequence[View], count: int) -> list[Guesses]:
    """Pairs each photograph with the `count` that were taken nearest to it. The nearest come first."""
    fixes = {
        index: view.tags.position
        for index, view in enumerate(views)
        if view.tags.position and view.time_s is None
    }
    if not fixes:
        return []
    indices, positions = np.array(list(fixes)), list(fixes.values())
    points = to_metres(positions, positions[0]) @ (1, 1j)
    ranked = []
    for others in nearest(points, points, count + 1)[1].T[1:]:
        pairs = (
            ordered(a, b) for a, b in zip(indices.tolist(), indices[others].tolist(), strict=True) if a != b
        )
        ranked.append({(a, b): _tagged_turn(views[a], views[b]) for a, b in pairs})
    return ranked


def _tagged_turn(first: View, second: View) -> complex | None:
    if first.tags.yaw_deg is None or second.tags.yaw_deg is None or not looks_down(first):
        return None
    return complex(np.exp(1j * np.radians(first.tags.yaw_deg - second.tags.yaw_deg)))


def successive_key_frames(views: Sequence[View]) -> Guesses:
    return {pair: 1 for pair in successive_views(views, 1) if views[pair[0]].path == views[pair[1]].path}


def successive_views(views: Sequence[View], gap: int) -> Guesses:
    """Pairs each view with the one that comes `gap` later."""
    return {(index, index + gap): None for index in range(len(views) - gap)}


def all_pairs(views: Sequence[View]) -> Guesses:
    return dict.fromkeys(combinations(range(len(views)), 2))
