"""Weighs which nut of one view is which nut of another that overlaps it.

Each weight is a log-likelihood ratio: that the two are one nut, against that they lie so by chance.
"""

from dataclasses import dataclass
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.survey.overlap import Overlap, homogeneous, nearest, project
from walnut_edge.survey.views import RING_SAMPLES, Floats, Indices, Points, View, as_xy

MISMATCH: Final = -4.0  # the weight of two nuts that are no candidates for each other
_SURE: Final = 1.5
_CENTRE_ERROR: Final = 0.04  # of a box, in nut diameters
_CLIPPED_CENTRE_ERROR: Final = 0.25
_SIZE_ERROR: Final = 0.15  # of the logarithm of a box's size
_NEAR_FEATURES: Final = 6
_ROWS_AT_ONCE: Final = 256


@dataclass(frozen=True, eq=False)
class NutMatches:
    """Candidate pairs of nuts. A nut may be in several."""

    first: Indices
    second: Indices
    weights: Floats

    def sure(self) -> tuple[Indices, Indices]:
        """Returns the pairs that are likely, and much likelier than any other for either nut."""
        odds = np.exp(self.weights)
        rivals = np.bincount(self.first, odds)[self.first] + np.bincount(self.second, odds)[self.second]
        sure = odds > np.exp(_SURE) * (1 + rivals - 2 * odds)
        return self.first[sure], self.second[sure]


_NO_MATCHES: Final = NutMatches(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))


def match_nuts(first: View, second: View, overlap: Overlap) -> tuple[NutMatches, bool]:
    """Returns the candidates, and whether the views are free of parallax."""
    if not len(first.nuts) or not len(second.nuts):
        return _NO_MATCHES, overlap.homography is not None
    if overlap.homography is None:
        return _match_with_parallax(first, second, overlap), False
    expected = project(overlap.homography, first.nuts["point"])
    flat = _match_in_plane(first, second, overlap, expected)
    # The features may all lie on the ground or on a far hill. Then the nuts are not where they say.
    found = len(flat.sure()[0])
    shared = min(
        second.holds(expected).sum(),
        first.holds(overlap.similarity.inverse()(second.nuts["point"])).sum(),
    )
    if found < 0.7 * shared:
        deep = _match_with_parallax(first, second, overlap)
        if len(deep.sure()[0]) > 1.3 * found + 2:
            return deep, False
    return flat, True


def _match_in_plane(first: View, second: View, overlap: Overlap, expected: Points) -> NutMatches:
    distances, around = nearest(second.nuts["point"], expected, 3)
    ours, rank = np.nonzero(distances < 0.6 * second.nuts["size_px"][around] + 2 * overlap.step_px)
    theirs = around[ours, rank]
    error_px = np.hypot(2 * _pair_errors_px(first, second, overlap, ours, theirs), overlap.step_px)
    density = _peak(distances[ours, rank], error_px) * _peak(0, error_px)
    return _weigh(first, second, overlap, ours, theirs, density)


def _match_with_parallax(first: View, second: View, overlap: Overlap) -> NutMatches:
    """Weighs each nut near another's epipolar line. The features show the depths round about."""
    source, target, line_error_px = overlap.source, overlap.target, 0.7 * overlap.step_px
    fundamental, _ = cv2.findFundamentalMat(
        as_xy(source), as_xy(target), cv2.USAC_FAST, 1.5 * overlap.step_px, 0.99, 100
    )
    if fundamental is None:
        return _match_in_plane(first, second, overlap, overlap.similarity(first.nuts["point"]))
    points, others = first.nuts["point"], second.nuts["point"]
    lines = _lines(fundamental.astype(float), points)
    gates_px = 3 * line_error_px + 0.35 * second.nuts["size_px"]
    ours, theirs = _near_lines(lines, others, gates_px)
    across_px = (lines[ours] * homogeneous(others[theirs])).sum(axis=1)
    error_px = np.hypot(_pair_errors_px(first, second, overlap, ours, theirs), line_error_px)

    # A nut is likely at the depth of one of the features near it, but may be at any that the scene has.
    parallaxes = target - overlap.similarity(source)
    _, around = nearest(source, points, _NEAR_FEATURES)
    parallax = others[theirs] - overlap.similarity(points[ours])
    along = (lines[:, 1] + 1j * lines[:, 0])[ours]  # Multiplying by this turns a line onto the x axis.
    gaps_px = ((parallax[:, None] - parallaxes[around[ours]]) * along[:, None]).real
    spread_px = float(np.quantile(np.abs(parallaxes), 0.9)) + 0.1 * abs(overlap.similarity.shift)
    local = _peak(gaps_px, (2 * error_px + 0.1 * spread_px)[:, None])
    anywhere = _peak((parallax * along).real, spread_px + 2 * error_px)
    density = _peak(across_px, error_px) * (0.7 * local.mean(axis=1) + 0.3 * anywhere)
    return _weigh(first, second, overlap, ours, theirs, density)


def _weigh(
    first: View, second: View, overlap: Overlap, ours: Indices, theirs: Indices, density: Floats
) -> NutMatches:
    """Weighs pairs by `density`, which is the chance per square pixel of lying so, and by size and look."""
    a, b = first.nuts[ours], second.nuts[theirs]
    distances, _ = nearest(second.nuts["point"], b["point"], 6)
    crowding = distances.shape[1] / (np.pi * (distances[:, -1] + 4 * b["size_px"]) ** 2)
    growth = np.log(b["size_px"] / (a["size_px"] * abs(overlap.similarity.zoom_turn)))
    clipped = a["clipped"] | b["clipped"]
    size_odds = _peak(growth, _SIZE_ERROR * (1 + clipped)) / _peak(0, 2 * _SIZE_ERROR)
    likeness = _likeness(a["rings"], b["rings"], overlap.similarity.zoom_turn)
    weights = np.log(density / crowding * size_odds + 1e-9) + np.where(clipped, 0, 4 * (likeness - 0.5))
    kept = weights > MISMATCH
    return NutMatches(ours[kept], theirs[kept], weights[kept])


def _likeness(ours: NDArray[np.uint8], theirs: NDArray[np.uint8], zoom_turn: complex) -> Floats:
    """Correlates rings. Each ring's mean is taken out, because every nut is a disc."""
    turned = np.roll(ours, round(float(np.angle(zoom_turn)) / (2 * np.pi) * RING_SAMPLES), axis=-1)
    a, b = (rings - rings.mean(axis=-1, keepdims=True, dtype=np.float32) for rings in (turned, theirs))
    ab, aa, bb = (np.einsum("nij,nij->n", *pair) for pair in ((a, b), (a, a), (b, b)))
    return np.asarray((ab + 1) / np.sqrt((aa + 1) * (bb + 1)))


def centre_errors_px(nuts: NDArray[np.void]) -> Floats:
    """Returns the standard deviation of each box's centre."""
    return np.asarray(np.where(nuts["clipped"], _CLIPPED_CENTRE_ERROR, _CENTRE_ERROR) * nuts["size_px"] + 0.2)


def _pair_errors_px(first: View, second: View, overlap: Overlap, ours: Indices, theirs: Indices) -> Floats:
    ours_px = centre_errors_px(first.nuts)[ours] * abs(overlap.similarity.zoom_turn)
    return np.asarray(np.hypot(ours_px, centre_errors_px(second.nuts)[theirs]))


def _peak(offsets: Floats | float, scale: Floats | float) -> Floats:
    """Student's t density with three degrees of freedom, whose long tails allow for a leaf over a nut."""
    return np.asarray(0.3676 / scale / (1 + (offsets / scale) ** 2 / 3) ** 2)


def _lines(fundamental: Floats, points: Points) -> Floats:
    """Returns the points' epipolar lines, scaled so that a point's product with one is its distance."""
    lines = homogeneous(points) @ fundamental.T
    return np.asarray(lines / (np.hypot(lines[:, :1], lines[:, 1:2]) + 1e-30))


def _near_lines(lines: Floats, points: Points, gates_px: Floats) -> tuple[Indices, Indices]:
    """Returns the indices of each line and point that are within the point's gate of each other."""
    columns = (homogeneous(points).T / gates_px).astype(np.float32)
    cells = [
        np.flatnonzero(np.abs(lines[start : start + _ROWS_AT_ONCE].astype(np.float32) @ columns) < 1)
        + start * len(points)
        for start in range(0, len(lines), _ROWS_AT_ONCE)
    ]
    return np.divmod(np.concatenate(cells), len(points))
