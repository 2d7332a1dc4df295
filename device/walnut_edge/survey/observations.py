"""Chooses the points that bundle adjustment works on."""

from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np
from scipy.sparse import coo_array, csgraph

from walnut_edge.survey.bundle import Observations
from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.links import Link
from walnut_edge.survey.views import Floats, Indices, View

_POINTS_IN_VIEW: Final = 50  # More would only take longer.


def feature_observations(views: Sequence[View], links: Mapping[Pair, Link]) -> Observations:
    """Chains the links' matched features into points."""
    starts = np.cumsum([0, *(len(view.features) for view in views)])
    ends = np.hstack([starts[list(pair), None] + link.features for pair, link in links.items()])
    features, ends = np.unique(ends, return_inverse=True)
    graph = coo_array((np.ones(ends.size // 2), ends.reshape(2, -1).astype(np.int32)), (len(features),) * 2)
    view = np.searchsorted(starts, features, "right") - 1
    return Observations(
        csgraph.connected_components(graph, directed=False)[1],
        view,
        np.concatenate([each.features["point"] for each in views])[features],
        np.concatenate([each.features["error_px"] for each in views])[features],
    )


def sample(seen: Observations) -> Observations:
    """Keeps some points for each view, and some for each pair of views, so that weak links keep theirs."""
    lengths = np.bincount(seen.point)
    luck = np.random.default_rng(0).random(len(lengths))
    first, last = np.full(len(lengths), np.iinfo(np.int32).max), np.zeros(len(lengths), np.intp)
    np.minimum.at(first, seen.point, seen.view)
    np.maximum.at(last, seen.point, seen.view)
    # A point that is twice in one view was chained through a wrong match.
    cells = np.unique(seen.point.astype(np.int64) * (1 + last.max(initial=0)) + seen.view)
    usable = np.flatnonzero((first < last) & (np.bincount(cells // (1 + last.max(initial=0))) == lengths))
    # Points take turns within their pair of first and last views, and then within their first view.
    turn = _ranks(first[usable] * (1 + last.max(initial=0)) + last[usable], luck[usable] - lengths[usable])
    wanted = usable[_ranks(first[usable], turn + luck[usable]) < _POINTS_IN_VIEW]
    rows = np.flatnonzero(np.isin(seen.point, wanted))
    rows = rows[seen.point[rows].argsort(kind="stable")]
    return Observations(
        np.searchsorted(wanted, seen.point[rows]), seen.view[rows], seen.pixel[rows], seen.error_px[rows]
    )


def _ranks(groups: Indices, values: Floats) -> Indices:
    """Returns each value's rank within its group."""
    order, ranks = np.lexsort((values, groups)), np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def join(first: Observations, second: Observations) -> Observations:
    return Observations(
        np.concatenate([first.point, second.point + first.point.max(initial=-1) + 1]),
        np.concatenate([first.view, second.view]),
        np.concatenate([first.pixel, second.pixel]).astype(complex),
        np.concatenate([first.error_px, second.error_px]),
    )
