"""Reconstructs views with parallax in three dimensions, and merges the tracks that lie in one place.

A link joins only views that look alike. This also finds a nut again from another strip of a flight, or
after a leaf has hidden it for a while.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

import numpy as np
from scipy.ndimage import median as median_by_label
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from walnut_edge.survey.bundle import MIN_DEPTH, Cameras, Observations, adjust
from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.first_cameras import cameras_facing_plane, chained_cameras
from walnut_edge.survey.layout import Layout
from walnut_edge.survey.levelling import looks_down, tilt
from walnut_edge.survey.links import Link
from walnut_edge.survey.nut_matches import centre_errors_px
from walnut_edge.survey.tracks import Tracks, merge_tracks
from walnut_edge.survey.views import Floats, Indices, View, as_xy

_ROUNDS: Final = 2
_STEPS: Final = 15
# The median miss of a view's points, in standard deviations.
_GOOD_FIT: Final = 1.5
_MISFIT: Final = 4.0
_POINTS_IN_VIEW: Final = 50  # of features, and again of nuts. More would only take longer.
_MAX_MISS: Final = 5.0  # in standard deviations. A sighting further from its track's point leaves the track.
_SURE_DEPTH: Final = 0.03  # the error of a depth, as a share of it, at which it may guide its neighbours'
_UNKNOWN_DEPTH: Final = 0.3
_CANDIDATES: Final = 14
_SIZE_ERROR: Final = 0.2
_MIN_WEIGHTS: Final = (3.0, 1.0, -1.0)


@dataclass(frozen=True, eq=False)
class Scene:
    """One group's cameras and nuts. Its z axis points away from the cameras, and its unit is arbitrary."""

    views: Sequence[View]
    cameras: Cameras
    view_depths: Floats  # the usual depth of what each view shows
    tracks: Tracks
    points: Floats  # (tracks, 3)
    depth_errors: Floats  # of each track, as a share of its depth
    misfits: Sequence[int] = ()  # views for which no camera explains the matches

    @cached_property
    def depths(self) -> Floats:
        """The depth of each detection from its camera."""
        return _depths(self.cameras, self.tracks, self.points)

    @cached_property
    def layout(self) -> Layout:
        """The cameras as seen along the z axis."""
        turns = self.cameras.rotations @ np.array([tilt(view).T for view in self.views])
        zooms = self.view_depths / self.cameras.focals_px
        zoom_turns = zooms * np.exp(1j * np.arctan2(turns[:, 1, 0], turns[:, 0, 0]))
        groups = np.zeros(len(self.views), np.intp)
        return Layout(self.views, groups, zoom_turns, self.cameras.centres[:, :2] @ (1, 1j))


def flat_scene(layout: Layout, tracks: Tracks) -> Scene:
    """Puts every nut in the layout's plane, which is all that can be done without parallax."""
    views = layout.views
    points = np.concatenate([layout.to_plane(index, view.nuts["point"]) for index, view in enumerate(views)])
    points = np.column_stack([tracks.mean(points.real), tracks.mean(points.imag), np.zeros(tracks.count)])
    return Scene(views, *cameras_facing_plane(layout), tracks, points, np.full(tracks.count, _UNKNOWN_DEPTH))


def reconstruct(layout: Layout, links: Mapping[Pair, Link], tracks: Tracks) -> Scene:
    """Finds the cameras, merges tracks by where they lie, and does both again with the better tracks."""
    views = layout.views
    nuts = np.concatenate([view.nuts for view in views])
    # The unit of length becomes the usual distance from a camera to the layout's plane.
    unit = np.median(np.abs(layout.zoom_turns) * [view.focal_px for view in views])
    layout = replace(layout, zoom_turns=layout.zoom_turns / unit, centres=layout.centres / unit)
    features = _sample(_feature_observations(views, links))
    fit = None
    for _ in range(_ROUNDS):
        sightings = Observations(tracks.track, tracks.view, nuts["point"], centre_errors_px(nuts))
        seen = _join(features, _sample(sightings))
        fit = (
            _adjust(fit.prior, fit.cameras, fit.view_depths, seen) if fit else _first_fit(layout, links, seen)
        )
        cameras, view_depths = fit.cameras, fit.view_depths
        misfits = np.flatnonzero(fit.view_misses > _MISFIT).tolist()
        if not tracks.count:
            return Scene(views, cameras, view_depths, tracks, np.empty((0, 3)), np.empty(0), misfits)
        locator = _Locator(views, cameras, nuts, tracks.view, view_depths)
        tracks = locator.merge(locator.without_strays(tracks))
    # The pieces of a nut that many views show were each other's only candidates. Now there is room for more.
    tracks = locator.merge(tracks)
    points, covariances = locator.locate(tracks)
    depth_errors = _spreads(covariances) / tracks.mean(_depths(cameras, tracks, points))
    return Scene(views, cameras, view_depths, tracks, points, depth_errors, misfits)


@dataclass(frozen=True, eq=False)
class _Fit:
    prior: Cameras
    cameras: Cameras
    view_depths: Floats
    view_misses: Floats  # the median, in standard deviations
    cost: float


def _first_fit(layout: Layout, links: Mapping[Pair, Link], seen: Observations) -> _Fit:
    """Starts from cameras that face one plane. If they will not fit, it tries a chain of them too."""
    cameras, view_depths = cameras_facing_plane(layout)
    fit = _adjust(cameras, cameras, view_depths, seen)
    if fit.view_misses.max() < _GOOD_FIT:
        return fit
    cameras, view_depths = chained_cameras(layout, links)
    return min(fit, _adjust(cameras, cameras, view_depths, seen), key=lambda fit: fit.cost)


def _adjust(prior: Cameras, cameras: Cameras, view_depths: Floats, seen: Observations) -> _Fit:
    """Adjusts the bundle, first loosely and then strictly."""
    points, _ = _triangulate(cameras, seen, view_depths[seen.view], 0.1)
    for tolerance in (10, 2):
        cameras, points, cost = adjust(cameras, prior, points, seen, tolerance, _STEPS)
    depths = cameras.local(seen.view, points[seen.point])[:, 2].clip(MIN_DEPTH)
    misses = np.abs(cameras.project(seen.view, points[seen.point]) - seen.pixel) / seen.error_px
    view_misses = _view_medians(misses, seen.view, np.zeros(len(view_depths)))
    return _Fit(prior, cameras, _view_medians(depths, seen.view, view_depths), view_misses, cost)


def _depths(cameras: Cameras, tracks: Tracks, points: Floats) -> Floats:
    return cameras.local(tracks.view, points[tracks.track])[:, 2].clip(MIN_DEPTH)


def _feature_observations(views: Sequence[View], links: Mapping[Pair, Link]) -> Observations:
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


def _sample(seen: Observations) -> Observations:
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


def _join(first: Observations, second: Observations) -> Observations:
    return Observations(
        np.concatenate([first.point, second.point + first.point.max(initial=-1) + 1]),
        np.concatenate([first.view, second.view]),
        np.concatenate([first.pixel, second.pixel]).astype(complex),
        np.concatenate([first.error_px, second.error_px]),
    )


def _triangulate(
    cameras: Cameras, seen: Observations, depths: Floats | float, depth_errors: Floats | float
) -> tuple[Floats, Floats]:
    """Returns each point and its covariance, given a guess at each observation's depth and its error."""
    rays, count = cameras.rays(seen.view, seen.pixel), seen.point.max() + 1
    guesses = cameras.centres[seen.view] + rays * np.reshape(depths, (-1, 1))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    across = (cameras.focals_px[seen.view] / (seen.error_px * depths)) ** 2
    # The guesses of one point's depth are not independent, so together they count as one.
    along = 1 / (np.bincount(seen.point)[seen.point] * (depths * depth_errors) ** 2)
    weights = (along - across)[:, None, None] * rays[:, :, None] * rays[:, None]
    weights += across[:, None, None] * np.eye(3)
    summing = coo_array((np.ones(len(rays)), (seen.point, np.arange(len(rays)))), (count, len(rays))).tocsr()
    covariances = np.linalg.inv((summing @ weights.reshape(-1, 9)).reshape(-1, 3, 3))
    pulls = summing @ np.einsum("nij,nj->ni", weights, guesses)
    return np.einsum("nij,nj->ni", covariances, pulls), covariances


def _view_medians(values: Floats, view: Indices, defaults: Floats) -> Floats:
    medians, known = defaults.copy(), np.unique(view)
    if len(known):
        medians[known] = median_by_label(values, view, known)
    return medians


def _spreads(covariances: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("nii->n", covariances)))


class _Locator:
    """Places tracks in the scene, and learns from them how far to trust each view and how deep nuts lie."""

    def __init__(
        self, views: Sequence[View], cameras: Cameras, nuts: np.ndarray, view: Indices, view_depths: Floats
    ) -> None:
        self._views, self._cameras, self._nuts, self._view = views, cameras, nuts, view
        self._errors_px = centre_errors_px(nuts)
        self._depths, self._depth_errors = view_depths[view], np.full(len(view), _UNKNOWN_DEPTH)

    def locate(self, tracks: Tracks) -> tuple[Floats, Floats]:
        seen = Observations(tracks.track, self._view, self._nuts["point"], self._errors_px)
        return _triangulate(self._cameras, seen, self._depths, self._depth_errors)

    def without_strays(self, tracks: Tracks) -> Tracks:
        """Takes out of each track the sightings that miss its point."""
        points, covariances = self.locate(tracks)
        misses_px = np.abs(self._cameras.project(self._view, points[tracks.track]) - self._nuts["point"])
        lengths = np.bincount(tracks.track)[tracks.track]
        several = lengths > 1
        # Wind and a poor pose show as misses. A point's own three coordinates hide part of them.
        unhidden_px = misses_px[several] / np.sqrt(1 - 1.5 / lengths[several])
        view_errors_px = _view_medians(unhidden_px, self._view[several], np.full(len(self._views), 2.0))
        self._errors_px = np.hypot(centre_errors_px(self._nuts), view_errors_px[self._view])
        strays = misses_px > _MAX_MISS * self._errors_px

        depths = _depths(self._cameras, tracks, points)
        self._guess_depths(depths, ~strays & (_spreads(covariances)[tracks.track] < _SURE_DEPTH * depths))
        return tracks.relabelled(np.where(strays, tracks.count + np.arange(len(strays)), tracks.track))

    def _guess_depths(self, depths: Floats, sure: np.ndarray) -> None:
        """Guesses each detection's depth from sure ones in its view that are near it and of its size."""
        if sure.sum() < 6:
            return
        diagonals_px = np.array([view.diagonal_px for view in self._views])[self._view]
        traits = np.column_stack(
            [
                as_xy(8 * self._nuts["point"] / diagonals_px),
                3 * np.log(self._nuts["size_px"]),
                1e3 * self._view,
            ]
        )
        distances, around = KDTree(traits[sure]).query(traits, 6)
        known, logs = distances[:, -1] < 1e3, np.log(depths[sure])[around]
        # One that is much smaller than those may be further off, or just half hidden.
        log_sizes = np.log(self._nuts["size_px"])
        smaller = np.median(log_sizes[sure][around], axis=1) - log_sizes
        further = smaller - smaller.clip(-_SIZE_ERROR, _SIZE_ERROR)
        errors = np.sqrt((1.3 * logs.std(axis=1)) ** 2 + further**2 + _SURE_DEPTH**2)
        self._depths = np.where(known, np.exp(np.median(logs, axis=1) + further), self._depths)
        self._depth_errors = np.where(known, errors, _UNKNOWN_DEPTH)

    def _sizes(self, tracks: Tracks, points: Floats) -> Floats:
        depths = _depths(self._cameras, tracks, points)
        return tracks.mean(self._nuts["size_px"] * depths / self._cameras.focals_px[self._view])

    def merge(self, tracks: Tracks) -> Tracks:
        if tracks.count < 2:
            return tracks
        points, _ = self.locate(tracks)
        distances, around = KDTree(points).query(points, range(2, 2 + min(_CANDIDATES, tracks.count - 1)))
        # The margin keeps the pieces of one nut from passing for a crowd.
        radii = distances[:, -1] + 5 * self._sizes(tracks, points)
        crowding = (around.shape[1] / (4 / 3 * np.pi * radii**3))[tracks.track]

        def weigh(tracks: Tracks, first: Indices, second: Indices, _: Floats) -> Floats:
            """Returns the log-likelihood ratio that two tracks are one nut."""
            points, covariances = self.locate(tracks)
            sizes, density = self._sizes(tracks, points), tracks.mean(crowding)
            # A leaf over a nut moves its box the same way in many views, which no averaging removes.
            covariances += (0.08 * sizes[:, None, None]) ** 2 * np.eye(3)
            joint, gaps = covariances[first] + covariances[second], points[first] - points[second]
            squares = np.einsum("ni,ni->n", gaps, np.linalg.solve(joint, gaps[..., None])[..., 0])
            squares += (np.log(sizes[first] / sizes[second]) / _SIZE_ERROR) ** 2 / 2
            # Student's t, with six degrees of freedom in three dimensions.
            likelihood = 0.071 / np.sqrt(np.linalg.det(joint)) * (1 + squares / 6) ** -4.5
            return np.asarray(np.log(likelihood / np.sqrt(density[first] * density[second])))

        first = np.repeat(np.arange(tracks.count), around.shape[1])
        return merge_tracks(tracks, first, around.ravel(), np.ones(len(first)), weigh, _MIN_WEIGHTS)
