"""Reconstructs views with parallax in three dimensions, and merges the tracks that lie in one place.

A link joins only views that look alike. This also finds a nut again from another strip of a flight, or
after a leaf has hidden it for a while.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np
from scipy.ndimage import median as median_by_label
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from walnut_edge.survey.bundle import Cameras, Observations, adjust
from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.layout import Layout
from walnut_edge.survey.levelling import tilt
from walnut_edge.survey.links import Link
from walnut_edge.survey.nut_matches import centre_errors_px
from walnut_edge.survey.tracks import Tracks, merge_tracks
from walnut_edge.survey.views import Floats, Indices, View, as_xy

_POINTS_IN_VIEW: Final = 50  # of features, and again of nuts. More would only take longer.
_MAX_MISS: Final = 5.0  # in standard deviations. A sighting further from its track's point leaves the track.
_SURE_DEPTH: Final = 0.03  # the error of a depth, as a share of it, at which it may guide its neighbours'
_UNKNOWN_DEPTH: Final = 0.3
_CANDIDATES: Final = 14
_SIZE_ERROR: Final = 0.2
_MIN_WEIGHTS: Final = (3.0, 1.0, -1.0)


@dataclass(frozen=True, eq=False)
class Scene:
    """One group of views and its nuts. The x and y are the layout's, and z points away from the cameras."""

    layout: Layout
    tracks: Tracks
    points: Floats  # (tracks, 3)
    depths: Floats  # of each detection, from its camera
    depth_errors: Floats  # of each track, as a share of its depth


def flat_scene(layout: Layout, tracks: Tracks) -> Scene:
    """Puts every nut in the layout's plane, which is all that can be done without parallax."""
    points = np.concatenate(
        [layout.to_plane(index, view.nuts["point"]) for index, view in enumerate(layout.views)]
    )
    points = np.column_stack([tracks.mean(points.real), tracks.mean(points.imag), np.zeros(tracks.count)])
    return Scene(layout, tracks, points, np.ones(len(tracks.view)), np.full(tracks.count, _UNKNOWN_DEPTH))


def reconstruct(layout: Layout, links: Mapping[Pair, Link], tracks: Tracks) -> Scene:
    """Finds the cameras, merges tracks by where they lie, and does both again with the better tracks."""
    views = layout.views
    nuts = np.concatenate([view.nuts for view in views])
    # The unit of length becomes the usual distance from a camera to the layout's plane.
    unit = np.median(np.abs(layout.zoom_turns) * [view.focal_px for view in views])
    layout = replace(layout, zoom_turns=layout.zoom_turns / unit, centres=layout.centres / unit)
    cameras = prior = _first_cameras(layout)
    features = _sample(_feature_observations(views, links))
    for tolerances in ((10.0, 2.0), (2.0,)):
        sightings = Observations(tracks.track, tracks.view, nuts["point"], centre_errors_px(nuts) + 0.3)
        seen = _join(features, _sample(sightings))
        points, _ = _triangulate(cameras, seen, 1.0, 1.0)
        for tolerance in tolerances:
            cameras, points = adjust(cameras, prior, points, seen, tolerance, steps=8)
        view_depths = _view_medians(cameras.local(seen.view, points[seen.point])[:, 2], seen.view, views, 1)
        locator = _Locator(views, cameras, nuts, tracks.view, view_depths.clip(0.05))
        if tracks.count:
            tracks = locator.merge(locator.without_strays(tracks))

    turns = cameras.rotations @ np.array([tilt(view).T for view in views])
    zoom_turns = np.exp(1j * np.arctan2(turns[:, 1, 0], turns[:, 0, 0])) * view_depths / cameras.focals_px
    layout = replace(layout, zoom_turns=zoom_turns, centres=cameras.centres[:, :2] @ (1, 1j))
    if not tracks.count:
        return flat_scene(layout, tracks)
    points, covariances = locator.locate(tracks)
    depths = locator.depths(tracks, points)
    return Scene(layout, tracks, points, depths, _spreads(covariances) / tracks.mean(depths))


def _first_cameras(layout: Layout) -> Cameras:
    """Returns the cameras that would see the layout's plane as the views do."""
    views = layout.views
    focals_px = np.array([view.focal_px for view in views])
    turns = Rotation.from_rotvec(np.angle(layout.zoom_turns)[:, None] * (0, 0, 1)).as_matrix()
    return Cameras(
        turns @ np.array([tilt(view) for view in views]),
        np.column_stack([as_xy(layout.centres), -focals_px * np.abs(layout.zoom_turns)]),
        focals_px,
        np.zeros(len(views)),
        np.unique(focals_px, return_inverse=True)[1],
    )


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
        np.array([each.feature_step_px for each in views])[view],
    )


def _sample(seen: Observations) -> Observations:
    """Keeps some points for each view, and some for each pair of views, so that weak links keep theirs."""
    lengths = np.bincount(seen.point)
    luck = np.random.default_rng(0).random(len(lengths))
    first, last = np.full(len(lengths), np.iinfo(np.int32).max), np.zeros(len(lengths), np.intp)
    np.minimum.at(first, seen.point, seen.view)
    np.maximum.at(last, seen.point, seen.view)
    usable = np.flatnonzero(first < last)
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
        np.concatenate([first.point, second.point + first.point.max() + 1]),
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


def _view_medians(values: Floats, view: Indices, views: Sequence[View], default: float) -> Floats:
    medians, known = np.full(len(views), float(default)), np.unique(view)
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
        self._errors_px = centre_errors_px(nuts) + 0.3
        self._depths, self._depth_errors = view_depths[view], np.full(len(view), _UNKNOWN_DEPTH)

    def locate(self, tracks: Tracks) -> tuple[Floats, Floats]:
        seen = Observations(tracks.track, self._view, self._nuts["point"], self._errors_px)
        return _triangulate(self._cameras, seen, self._depths, self._depth_errors)

    def depths(self, tracks: Tracks, points: Floats) -> Floats:
        return self._cameras.local(self._view, points[tracks.track])[:, 2].clip(0.05)

    def without_strays(self, tracks: Tracks) -> Tracks:
        """Breaks up the tracks whose sightings do not meet in one point."""
        points, covariances = self.locate(tracks)
        misses_px = np.abs(self._cameras.project(self._view, points[tracks.track]) - self._nuts["point"])
        lengths = np.bincount(tracks.track)[tracks.track]
        several = lengths > 1
        # Wind and a poor pose show as misses. A point's own three coordinates hide part of them.
        unhidden_px = misses_px[several] / np.sqrt(1 - 1.5 / lengths[several])
        view_errors_px = _view_medians(unhidden_px, self._view[several], self._views, 2)
        self._errors_px = np.hypot(centre_errors_px(self._nuts), view_errors_px[self._view])
        broken = (tracks.sum(1.0 * (misses_px > _MAX_MISS * self._errors_px)) > 0)[tracks.track]

        depths = self.depths(tracks, points)
        self._guess_depths(depths, ~broken & (_spreads(covariances)[tracks.track] < _SURE_DEPTH * depths))
        return tracks.relabelled(np.where(broken, tracks.count + np.arange(len(broken)), tracks.track))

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

    def merge(self, tracks: Tracks) -> Tracks:
        if tracks.count < 2:
            return tracks
        points, _ = self.locate(tracks)
        distances, around = KDTree(points).query(points, range(2, 2 + min(_CANDIDATES, tracks.count - 1)))
        crowding = (around.shape[1] / (4.19 * distances[:, -1] ** 3 + 1e-12))[tracks.track]

        def weigh(tracks: Tracks, first: Indices, second: Indices, _: Floats) -> Floats:
            """Returns the log-likelihood ratio that two tracks are one nut."""
            points, covariances = self.locate(tracks)
            sizes = self._nuts["size_px"] * self.depths(tracks, points) / self._cameras.focals_px[self._view]
            sizes, density = tracks.mean(sizes), tracks.mean(crowding)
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
