"""Finds whether two views overlap, by matching their features."""

from dataclasses import dataclass
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from walnut_edge.survey.views import Floats, Indices, Points, View, as_xy

MIN_MATCHES: Final = 12
_MAX_BITS_APART: Final = 72  # of a descriptor's 256
_MAX_RATIO: Final = 0.9  # Lowe's test. It is loose because leaves are alike, and geometry sorts them out.
_MAX_TURN_APART: Final = 0.35  # radians between one match's turn and the whole picture's
_SECTORS: Final = 12
_MAX_ZOOM: Final = 6.0
_NEIGHBOURS: Final = 12
# A caption, a logo or the drone's own leg matches too, but fills little of the overlap that it implies.
_MIN_COVERAGE: Final = 0.12
_PLANE_TOLERANCE: Final = 2.5  # in feature steps
_FLAT_SHARE: Final = 0.92


@dataclass(frozen=True)
class Similarity:
    """A zoom and a turn, then a shift."""

    zoom_turn: complex = 1
    shift: complex = 0

    def __call__(self, points: Points) -> Points:
        return points * self.zoom_turn + self.shift

    def inverse(self) -> "Similarity":
        return Similarity(1 / self.zoom_turn, -self.shift / self.zoom_turn)

    def then(self, other: "Similarity") -> "Similarity":
        return Similarity(self.zoom_turn * other.zoom_turn, self.shift * other.zoom_turn + other.shift)


@dataclass(frozen=True, eq=False)
class Overlap:
    """How points of a first view map to a second."""

    features: Indices  # (2, N): those of the first view, and those of the second that match them
    source: Points  # their points in the first view
    target: Points  # and in the second
    similarity: Similarity  # right for the commonest depth only
    step_px: float  # the precision of a feature, in the second view's pixels
    homography: Floats | None  # set if it fits all the features, so that there is no parallax


def find_overlap(
    first: View, second: View, turn: complex | None = None, expected: Similarity | None = None
) -> Overlap | None:
    """Returns None unless the views surely overlap.

    A known `turn` from the first to the second narrows the search, and so does the `expected` mapping.
    """
    features = _match_features(first, second, expected.zoom_turn if expected else turn, expected)
    if features.shape[1] < MIN_MATCHES:
        return None
    source = first.features["point"][features[0]].astype(complex)
    target = second.features["point"][features[1]].astype(complex)
    if not (rough := fit_similarity(source, target, 0.025 * second.diagonal_px)):
        return None
    step_px = max(second.feature_step_px, first.feature_step_px * abs(rough.zoom_turn))
    agreed = _agree_with_neighbours(source, target, rough, step_px)
    features, source, target = features[:, agreed], source[agreed], target[agreed]
    if len(source) < MIN_MATCHES:
        return None
    similarity = fit_similarity(source, target, 2 * _PLANE_TOLERANCE * step_px)
    if similarity is None or _coverage(first, second, source, similarity) < _MIN_COVERAGE:
        return None
    errors_px = np.hypot(
        first.features["error_px"][features[0]] * abs(similarity.zoom_turn),
        second.features["error_px"][features[1]],
    )
    plane = _fit_plane(source, target, errors_px, step_px)
    return Overlap(features, source, target, similarity, step_px, plane)


def _fit_plane(source: Points, target: Points, errors_px: Floats, step_px: float) -> Floats | None:
    """Returns the homography that explains nearly all the matches, if there is one."""
    tolerance_px = _PLANE_TOLERANCE * step_px
    homography, _ = cv2.findHomography(as_xy(source), as_xy(target), cv2.RANSAC, tolerance_px, maxIters=30)
    if homography is None:
        return None
    # A feature from a coarse level is placed less exactly, and that is no parallax.
    misses_px = np.abs(project(homography.astype(float), source) - target)
    on_plane = misses_px < _PLANE_TOLERANCE * np.maximum(step_px, errors_px)
    return homography.astype(float) if on_plane.mean() >= _FLAT_SHARE else None


def fit_similarity(source: Points, target: Points, tolerance_px: float) -> Similarity | None:
    """Fits by RANSAC. Returns None if too few points agree, or the zoom is past belief."""
    matrix, inliers = cv2.estimateAffinePartial2D(
        as_xy(source), as_xy(target), ransacReprojThreshold=tolerance_px, maxIters=500
    )
    if matrix is None or inliers.sum() < MIN_MATCHES // 2:
        return None
    similarity = Similarity(complex(*matrix[:, 0]), complex(*matrix[:, 2]))
    return similarity if 1 / _MAX_ZOOM < abs(similarity.zoom_turn) < _MAX_ZOOM else None


def homogeneous(points: Points) -> Floats:
    return np.column_stack([points.real, points.imag, np.ones(len(points))])


def project(homography: Floats, points: Points) -> Points:
    x, y, w = homography @ homogeneous(points).T
    return np.asarray((x + 1j * y) / w)


def nearest(points: Points, to: Points, count: int) -> tuple[Floats, Indices]:
    """Returns the distances and indices of up to `count` of `points` that are nearest each of `to`."""
    distances, indices = KDTree(as_xy(points)).query(as_xy(to), range(1, min(count, len(points)) + 1))
    return distances, indices


def _match_features(first: View, second: View, turn: complex | None, expected: Similarity | None) -> Indices:
    """Returns the (2, N) indices of matched features."""
    ours, theirs = np.arange(len(first.features)), np.arange(len(second.features))
    if expected:
        ours = ours[second.holds(expected(first.features["point"]), -0.15 * second.diagonal_px)]
        theirs = theirs[first.holds(expected.inverse()(second.features["point"]), -0.15 * first.diagonal_px)]
    if min(len(ours), len(theirs)) < MIN_MATCHES:
        return np.empty((2, 0), np.intp)
    our_turns, their_turns = (np.exp(1j * view.features["turn"]) for view in (first, second))
    if turn is None:
        sample = _closest(first, second, ours[::2], theirs)
        turn = _commonest_turn(their_turns[sample[1]] / our_turns[sample[0]])
    # Features are compared only with those that point the same way, which is quicker and surer.
    found = [np.empty((3, 0), np.intp)]
    for sector in np.array_split(ours, _SECTORS):
        ends = our_turns[sector[[0, -1]]] * turn
        width = np.angle(ends[1] / ends[0]) % (2 * np.pi)
        angles = (np.angle(their_turns[theirs] / ends[0]) + _MAX_TURN_APART) % (2 * np.pi)
        if len(facing := theirs[angles < width + 2 * _MAX_TURN_APART]) >= 2:
            found.append(_closest(first, second, sector, facing))
    matches = np.hstack(found)
    matches = matches[:, matches[2].argsort(kind="stable")]
    return matches[:2, np.unique(matches[1], return_index=True)[1]]


def _closest(first: View, second: View, ours: Indices, theirs: Indices) -> Indices:
    """Returns rows of our features, the closest of theirs, and the bits by which they differ."""
    descriptors = first.features["descriptor"][ours], second.features["descriptor"][theirs]
    bits, best = cv2.batchDistance(*descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
    distinct = (bits[:, 0] <= _MAX_BITS_APART) & (bits[:, 0] < _MAX_RATIO * bits[:, 1])
    return np.array([ours, theirs.take(best[:, 0].astype(np.intp)), bits[:, 0]], np.intp)[:, distinct]


def _commonest_turn(turns: Points) -> complex:
    choices = np.exp(2j * np.pi * np.arange(36) / 36)
    votes = (np.abs(turns - choices[:, None]) < _MAX_TURN_APART / 2).sum(axis=1)
    return complex(choices[votes.argmax()])


def _agree_with_neighbours(
    source: Points, target: Points, rough: Similarity, step_px: float
) -> NDArray[np.bool_]:
    """Returns which matches move as some others near them do. That holds at any depth, and not by chance."""
    residuals = target - rough(source)
    distances, around = nearest(source, source, _NEIGHBOURS + 1)
    apart_px = distances * abs(rough.zoom_turn)
    alike = np.abs(residuals[around] - residuals[:, None]) < 3 * step_px + 0.15 * apart_px
    # One corner is often found at several scales, and must not vouch for itself.
    return np.asarray((alike & (apart_px > 5 * step_px)).sum(axis=1) >= 2)


def _coverage(first: View, second: View, matched: Points, similarity: Similarity) -> float:
    """Returns the share of the features in the overlap that have a matched feature near them."""
    shared = first.features["point"][second.holds(similarity(first.features["point"]))][::4]
    if not len(shared):
        return 0
    reach_px = 0.06 * min(first.diagonal_px, second.diagonal_px / abs(similarity.zoom_turn))
    return float((nearest(matched, shared, 1)[0] < reach_px).mean())
