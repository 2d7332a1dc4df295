"""Reconstructs views with parallax in three dimensions, and merges the tracks that lie in one place.

A link joins only views that look alike. This also finds a nut again from another strip of a flight, or
after a leaf has hidden it for a while.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

import numpy as np
from scipy.spatial import KDTree

from walnut_edge.survey.bundle import MIN_DEPTH, Cameras, Observations, adjust
from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.first_cameras import cameras_facing_plane, chained_cameras
from walnut_edge.survey.layout import Layout
from walnut_edge.survey.levelling import tilt
from walnut_edge.survey.links import Link
from walnut_edge.survey.locator import UNKNOWN_DEPTH, Locator, sighting_depths, triangulate, view_medians
from walnut_edge.survey.nut_matches import centre_errors_px
from walnut_edge.survey.observations import feature_observations, join, sample
from walnut_edge.survey.tracks import Tracks
from walnut_edge.survey.views import Floats, Indices, Points, View, as_xy

_ROUNDS: Final = 2
_STEPS: Final = 15
# The median miss of a view's points, in standard deviations.
_GOOD_FIT: Final = 1.5
_MISFIT: Final = 4.0
_SAME_PLACE: Final = 0.3  # in nut diameters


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
        return sighting_depths(self.cameras, self.tracks, self.points)

    def unseen_in(self, view: int) -> tuple[Indices, Points]:
        """Returns the tracks that a view has in sight but did not detect, and where they fall in it."""
        cameras, depth = self.cameras, self.view_depths[view]
        middle = cameras.centres[view] + depth * cameras.rotations[view, :, 2]
        radius = 0.7 * depth * self.views[view].diagonal_px / cameras.focals_px[view]
        near = np.setdiff1d(self._tree.query_ball_point(middle, radius), self.tracks.of_view(view)).astype(
            np.intp
        )
        pixels = cameras.project(np.full(len(near), view), self.points[near])
        inside = self.views[view].holds(pixels)
        return near[inside], pixels[inside]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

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
    placed = np.concatenate([layout.to_plane(index, view.nuts["point"]) for index, view in enumerate(views)])
    points = np.column_stack([tracks.mean(placed.real), tracks.mean(placed.imag), np.zeros(tracks.count)])
    return Scene(views, *cameras_facing_plane(layout), tracks, points, np.full(tracks.count, UNKNOWN_DEPTH))


def reconstruct(layout: Layout, links: Mapping[Pair, Link], tracks: Tracks) -> Scene:
    """Finds the cameras, merges tracks by where they lie, and does both again with the better tracks."""
    views = layout.views
    nuts = np.concatenate([view.nuts for view in views])
    # The unit of length becomes the usual distance from a camera to the layout's plane.
    unit = np.median(np.abs(layout.zoom_turns) * [view.focal_px for view in views])
    layout = replace(layout, zoom_turns=layout.zoom_turns / unit, centres=layout.centres / unit)
    features = sample(feature_observations(views, links))
    fit = None
    for _ in range(_ROUNDS):
        sightings = Observations(tracks.track, tracks.view, nuts["point"], centre_errors_px(nuts))
        seen = join(features, sample(sightings))
        fit = (
            _adjust(fit.prior, fit.cameras, fit.view_depths, seen) if fit else _first_fit(layout, links, seen)
        )
        cameras, view_depths = fit.cameras, fit.view_depths
        misfits = np.flatnonzero(fit.view_misses > _MISFIT).tolist()
        if not tracks.count:
            return Scene(views, cameras, view_depths, tracks, np.empty((0, 3)), np.empty(0), misfits)
        locator = Locator(views, cameras, nuts, tracks.view, view_depths)
        tracks = locator.merge(locator.without_strays(tracks))
    # Nuts of one bunch are easily swapped, and each pass undoes some of that.
    for _ in range(_ROUNDS):
        tracks = locator.merge(locator.without_strays(tracks))
        tracks = _absorb_pieces(
            Scene(views, cameras, view_depths, tracks, *locator.points_and_errors(tracks))
        )
    return Scene(views, cameras, view_depths, tracks, *locator.points_and_errors(tracks), misfits)


def _absorb_pieces(scene: Scene) -> Tracks:
    """Moves a detection to a much longer track that falls on it. Its own was a chance match, or none."""
    tracks = scene.tracks
    lengths, labels = np.bincount(tracks.track), tracks.track.copy()
    for index, view in enumerate(scene.views):
        unseen, pixels = scene.unseen_in(index)
        if len(unseen) and len(view.nuts):
            distances_px, closest = KDTree(as_xy(view.nuts["point"])).query(as_xy(pixels))
            on_it = distances_px < _SAME_PLACE * view.nuts["size_px"][closest]
            on_it &= lengths[unseen] > 2 * lengths[tracks.of_view(index)[closest]]
            labels[tracks.starts[index] + closest[on_it]] = unseen[on_it]
    return tracks.relabelled(labels)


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
    if np.quantile(fit.view_misses, 0.9) < _GOOD_FIT:
        return fit
    cameras, view_depths = chained_cameras(layout, links)
    return min(fit, _adjust(cameras, cameras, view_depths, seen), key=lambda fit: fit.cost)


def _adjust(prior: Cameras, cameras: Cameras, view_depths: Floats, seen: Observations) -> _Fit:
    """Adjusts the bundle, first loosely and then strictly."""
    points, _ = triangulate(cameras, seen, view_depths[seen.view], 0.1)
    for tolerance in (10, 2):
        cameras, points, cost = adjust(cameras, prior, points, seen, tolerance, _STEPS)
    depths = cameras.local(seen.view, points[seen.point])[:, 2].clip(MIN_DEPTH)
    misses = np.abs(cameras.project(seen.view, points[seen.point]) - seen.pixel) / seen.error_px
    view_misses = view_medians(misses, seen.view, np.zeros(len(view_depths)))
    return _Fit(prior, cameras, view_medians(depths, seen.view, view_depths), view_misses, cost)
