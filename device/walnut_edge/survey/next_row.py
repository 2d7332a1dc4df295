"""Tells the row that a video walks along from the rows behind it."""

from itertools import pairwise
from typing import Final

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from walnut_edge.survey.scene import Scene
from walnut_edge.survey.views import Floats

_SIZE_ERROR: Final = 0.15  # of a distance that is judged by size alone, as a share of it
_MIN_SHOWN: Final = 0.8
_MIN_SURE_DEPTHS: Final = 5
_BIN: Final = 0.02  # in the logarithm of distance
_SMOOTHING_BINS: Final = 4
_MIN_NEAR_SHARE: Final = 0.3  # of the nuts' area in the pictures, so that one near branch is no row
_MIN_ROW_RATIO: Final = 1.45  # between the distances of two rows
_MAX_VALLEY: Final = 0.6  # of the lower of the peaks on either side
_MAX_DEPTH_RATIO: Final = 2.5  # No nut of the nearest row is so much further than its middle.


def behind_the_row(scene: Scene, path: str) -> NDArray[np.bool_]:
    """Returns which tracks this video shows in rows behind. They look smaller and pass more slowly."""
    tracks, views = scene.tracks, scene.views
    own = np.array([view.path == path for view in views])[tracks.view]
    sizes_px = np.concatenate([view.nuts["size_px"] for view in views])
    # Distance is measured by how large an average nut would look there, because the scene's scale drifts.
    # Two boxes that were matched by chance give a depth too, so it takes a third to confirm it.
    triangulated = np.bincount(tracks.track) > 2
    depth_weights = (triangulated / (1 + (scene.depth_errors / _SIZE_ERROR) ** 2))[tracks.track]
    logs = np.log(sizes_px)
    for start, end in pairwise(tracks.starts):
        rows = slice(start, end)
        if own[rows].any() and (sure := depth_weights[rows] > 0.5).sum() >= _MIN_SURE_DEPTHS:
            by_depth = -np.log(scene.depths[rows])
            by_depth += np.median((logs[rows] - by_depth)[sure])
            logs[rows] += depth_weights[rows] * (by_depth - logs[rows])
    largest_px = np.zeros(tracks.count)
    np.maximum.at(largest_px, tracks.track, own * sizes_px)
    sightings, behind = tracks.sum(1.0 * own), np.zeros(tracks.count, bool)
    if len(seen := np.flatnonzero(sightings)):
        log_distances = -tracks.sum(own * logs)[seen] / sightings[seen]
        # A near nut shows most of its width in some frame, and one that never does is not near.
        log_distances = np.maximum(log_distances, -np.log(largest_px[seen] / _MIN_SHOWN))
        behind[seen] = log_distances > _row_limit(log_distances, np.exp(-log_distances))
    return behind


def _row_limit(log_distances: Floats, sizes_px: Floats) -> float:
    """Returns the logarithm of the distance at which the nearest row ends: the alley, where nuts are few."""
    order = log_distances.argsort()
    ordered, areas = log_distances[order], np.cumsum(sizes_px[order] ** 2)
    start = ordered[np.searchsorted(areas, _MIN_NEAR_SHARE * areas[-1])]
    middle = ordered[np.searchsorted(areas, 0.5 * areas[-1])]
    counts, edges = np.histogram(ordered, np.arange(ordered[0] - _BIN, ordered[-1] + 2 * _BIN, _BIN))
    density = gaussian_filter1d(counts.astype(float), _SMOOTHING_BINS, mode="constant")
    lower_peak = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    limits = [middle + np.log(_MAX_DEPTH_RATIO)]
    for index in np.flatnonzero((density < _MAX_VALLEY * lower_peak) & (edges[:-1] > start)):
        near, far = np.split(ordered, [np.searchsorted(ordered, edges[index + 1])])
        is_lowest = density[index] <= density[index + 1]
        if is_lowest and len(far) and np.median(far) - np.median(near) > np.log(_MIN_ROW_RATIO):
            limits.append(edges[index + 1])
    return float(min(limits))
