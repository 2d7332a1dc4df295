"""Triangulates tracks, and merges those that lie in one place."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median as median_by_label
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from walnut_edge.survey.bundle import MIN_DEPTH, Cameras, Observations
from walnut_edge.survey.nut_matches import centre_errors_px
from walnut_edge.survey.tracks import Tracks, merge_tracks
from walnut_edge.survey.views import Floats, Indices, View, as_xy

_MAX_MISS: Final = 2.5  # in standard deviations. A sighting further from its track's point leaves the track.
_SURE_DEPTH: Final = 0.03  # the error of a depth, as a share of it, at which it may guide its neighbours'
UNKNOWN_DEPTH: Final = 0.3
_CANDIDATES: Final = 14
_SIZE_ERROR: Final = 0.2
_MIN_WEIGHTS: Final = (3.0, 1.0, -1.0)


def sighting_depths(cameras: Cameras, tracks: Tracks, points: Floats) -> Floats:
    return cameras.local(tracks.view, points[tracks.track])[:, 2].clip(MIN_DEPTH)


def triangulate(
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


def view_medians(values: Floats, view: Indices, defaults: Floats) -> Floats:
    medians, known = defaults.copy(), np.unique(view)
    if len(known):
        medians[known] = median_by_label(values, view, known)
    return medians


def _spreads(covariances: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("nii->n", covariances)))


class Locator:
    """Places tracks in the scene, and learns from them how far to trust each view and how deep nuts lie."""

    def __init__(
        self,
        views: Sequence[View],
        cameras: Cameras,
        nuts: NDArray[np.void],
        view: Indices,
        view_depths: Floats,
    ) -> None:
        self._views, self._cameras, self._nuts, self._view = views, cameras, nuts, view
        self._errors_px = centre_errors_px(nuts)
        self._depths, self._depth_errors = view_depths[view], np.full(len(view), UNKNOWN_DEPTH)

    def locate(self, tracks: Tracks) -> tuple[Floats, Floats]:
        seen = Observations(tracks.track, self._view, self._nuts["point"], self._errors_px)
        return triangulate(self._cameras, seen, self._depths, self._depth_errors)

    def points_and_errors(self, tracks: Tracks) -> tuple[Floats, Floats]:
        """Returns each track's point, and the error of its depth as a share of that."""
        points, covariances = self.locate(tracks)
        return points, _spreads(covariances) / tracks.mean(sighting_depths(self._cameras, tracks, points))

    def without_strays(self, tracks: Tracks) -> Tracks:
        """Takes out of each track the sightings that miss its point."""
        points, covariances = self.locate(tracks)
        misses_px = np.abs(self._cameras.project(self._view, points[tracks.track]) - self._nuts["point"])
        lengths = np.bincount(tracks.track)[tracks.track]
        several = lengths > 1
        # Wind and a poor pose show as misses. A point's own three coordinates hide part of them.
        unhidden_px = misses_px[several] / np.sqrt(1 - 1.5 / lengths[several])
        view_errors_px = view_medians(unhidden_px, self._view[several], np.full(len(self._views), 2.0))
        self._errors_px = np.hypot(centre_errors_px(self._nuts), view_errors_px[self._view])
        strays = misses_px > _MAX_MISS * self._errors_px

        depths = sighting_depths(self._cameras, tracks, points)
        self._guess_depths(depths, ~strays & (_spreads(covariances)[tracks.track] < _SURE_DEPTH * depths))
        return tracks.relabelled(np.where(strays, tracks.count + np.arange(len(strays)), tracks.track))

    def _guess_depths(self, depths: Floats, sure: NDArray[np.bool_]) -> None:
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
        self._depth_errors = np.where(known, errors, UNKNOWN_DEPTH)

    def _sizes(self, tracks: Tracks, points: Floats) -> Floats:
        depths = sighting_depths(self._cameras, tracks, points)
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
