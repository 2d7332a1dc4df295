"""Lays related views out in one plane, as a mosaic would. With parallax it is right only roughly."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array, diags
from scipy.sparse.linalg import spsolve

from walnut_edge.survey.candidates import Pair, ordered
from walnut_edge.survey.levelling import level, unlevel
from walnut_edge.survey.overlap import Similarity, nearest
from walnut_edge.survey.views import Floats, Indices, Points, View

_ROBUST_ROUNDS: Final = 4


@dataclass(frozen=True)
class Step:
    """How one view's levelled points map to another's."""

    similarity: Similarity
    pivot: complex  # the middle of the matched features in the first view, where the mapping is surest
    matches: int


@dataclass(frozen=True, eq=False)
class Layout:
    views: Sequence[View]
    groups: Indices  # of each view. Each group has a plane of its own.
    zoom_turns: Points  # with `centres`, these map each view's levelled points to its group's plane
    centres: Points

    def members(self) -> list[Indices]:
        """Returns the views of each group."""
        return np.split(self.groups.argsort(kind="stable"), np.bincount(self.groups).cumsum()[:-1])

    def of_group(self, members: Indices) -> "Layout":
        views = [self.views[index] for index in members]
        return Layout(views, np.zeros(len(views), np.intp), self.zoom_turns[members], self.centres[members])

    def to_plane(self, view: int, points: Points) -> Points:
        return np.asarray(level(self.views[view], points) * self.zoom_turns[view] + self.centres[view])

    def to_view(self, view: int, points: Points) -> Points:
        return unlevel(self.views[view], (points - self.centres[view]) / self.zoom_turns[view])

    def overlapping(self, count: int) -> Iterator[tuple[int, list[tuple[float, int]]]]:
        """Yields each view, with the share that overlaps each of the `count` nearest views of its group."""
        for members in self.members():
            grids = np.array([self.to_plane(view, self.views[view].grid) for view in members])
            middles = grids.mean(axis=1)
            for view, around in zip(members.tolist(), nearest(middles, middles, count + 1)[1], strict=True):
                points = self.to_view(view, grids[around].ravel())
                shares = self.views[view].holds(points).reshape(len(around), -1).mean(axis=1)
                others = zip(shares.tolist(), members[around].tolist(), strict=True)
                yield view, [(share, other) for share, other in others if share and other != view]


def lay_out(views: Sequence[View], steps: Mapping[Pair, Step]) -> Layout:
    """Finds the zoom and turn of every view, and then its place, each by robust least squares."""
    pairs = np.array(list(steps), np.intp).reshape(-1, 2)
    first, second = pairs.T
    weights = np.array([step.matches for step in steps.values()], float)
    _, groups = csgraph.connected_components(_graph(len(views), steps), directed=False)
    anchors = np.zeros(len(views))
    anchors[np.unique(groups, return_index=True)[1]] = 1
    origins = np.zeros(len(views), complex)

    # Angles wrap, so least squares only corrects a first guess that is chained along the surest steps.
    zoom_turns = np.ones(len(views), complex)
    for known, new in surest_route(len(views), steps):
        step = steps[ordered(known, new)]
        zoom_turns[new] = zoom_turns[known] * step.similarity.zoom_turn ** (1 if new < known else -1)
    measured = np.array([step.similarity.zoom_turn for step in steps.values()], complex)
    errors = np.log(zoom_turns[first] / zoom_turns[second] / measured)
    zoom_turns *= np.exp(solve_differences(pairs, errors, weights, 0.02, origins, anchors))

    pivots = np.array([step.pivot for step in steps.values()], complex)
    moved = pivots * measured + np.array([step.similarity.shift for step in steps.values()])
    shifts = pivots * zoom_turns[first] - moved * zoom_turns[second]
    tolerances = 0.01 * np.abs(zoom_turns[first]) * np.array([view.diagonal_px for view in views])[first]
    centres = solve_differences(pairs, shifts, weights, tolerances, origins, anchors)
    return Layout(views, groups.astype(np.intp), zoom_turns, centres)


def solve_differences(
    pairs: Indices,
    differences: Points,
    weights: Floats,
    tolerances: Floats | float,
    priors: Points,
    prior_weights: Floats,
) -> Points:
    """Finds values near their priors, such that each pair's second less its first is near its difference.

    A pair that disagrees by more than its tolerance loses weight.
    """
    if not len(pairs):
        return priors
    cells = np.repeat(np.arange(len(pairs)), 2), pairs.ravel()
    incidence = coo_array((np.tile([-1.0, 1.0], len(pairs)), cells), (len(pairs), len(priors))).tocsr()
    trust = weights
    for _ in range(_ROBUST_ROUNDS):
        normal = incidence.T @ diags(trust) @ incidence + diags(prior_weights)
        values = spsolve(normal.tocsc(), incidence.T @ (trust * differences) + prior_weights * priors)
        trust = weights / (1 + (np.abs(incidence @ values - differences) / tolerances) ** 2)
    return np.asarray(values)


def surest_route(count: int, steps: Mapping[Pair, Step]) -> Iterator[Pair]:
    """Reaches all `count` views from the first of each group, by the steps with most matches.

    Yields a view that has been reached, and the next.
    """
    tree = csgraph.minimum_spanning_tree(_graph(count, steps))
    neighbours, reached = (tree + tree.T).tolil().rows, set()
    for root in range(count):
        queue = [] if root in reached else [root]
        reached.add(root)
        for view in queue:
            for other in sorted(set(neighbours[view]) - reached):
                reached.add(other)
                queue.append(other)
                yield view, other


def _graph(count: int, steps: Mapping[Pair, Step]) -> csr_array:
    ends = np.array(list(steps), np.int32).reshape(-1, 2).T
    return coo_array(([1 / step.matches for step in steps.values()], ends), (count, count), float).tocsr()
