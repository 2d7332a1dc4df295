"""What the map keeps of a fruit's sightings: their weighted sums, from each of a few viewpoints.

A leaf spoils every box from one viewpoint in the same way, so a thousand frames from there are worth little
more than one. Sightings are therefore pooled by viewpoint, and each viewpoint counts as one measurement.
A sighting is a set of equations that are linear in the fruit's centre and radius, so pooling is addition.

The viewpoints of N fruit are an array of shape (N, FIELDS, MAX_VIEWPOINTS). An unused one is all zeros.
"""

import numpy as np

from walnut_edge.geometry.sightings import CameraState, Indices, Sightings, squared_lengths
from walnut_edge.geometry.transform import Floats

MAX_VIEWPOINTS = 8
# Two viewpoints are the same if they are nearer than this share of the range.
SAME_VIEWPOINT = 0.04
# A viewpoint holds at most this long a look, so that it follows a branch that settles.
MAX_DURATION_S = 4.0

# The fields of a viewpoint. Those after DURATION are means once they are divided by WEIGHT.
WEIGHT = 0  # the sum of 1 / variance of the bearings
DURATION = 1
TIME, SCORE, LATENCY, LATENCY_SD = 2, 3, 4, 5
ORIGIN = slice(6, 9)
# Five terms of four equations. The first four, times (x, y, z, 1), give what `Sightings.planes` do.
# The last is how fast that changes with the latency.
EQUATIONS = slice(9, 29)
FIELDS = 29

# The part of a box's error that changes from frame to frame, as a share of the fruit's radius.
BOX_JITTER = 0.025


def add_boxes(
    viewpoints: Floats,
    rows: Indices,
    centres_m: Floats,
    sightings: Sightings,
    boxes: Indices,
    camera: CameraState,
    duration_s: float,
) -> Indices:
    """Adds one box to each of these rows of `viewpoints`, in place. Returns which viewpoint took each."""
    origin_m, pooled = camera.pose.translation_m, viewpoints[rows]
    additions = summarise(sightings, boxes, centres_m - origin_m, camera, duration_s)
    chosen = pool(pooled, additions, centres_m, origin_m)
    viewpoints[rows] = pooled
    return chosen


def summarise(
    sightings: Sightings, boxes: Indices, offsets_m: Floats, camera: CameraState, duration_s: float
) -> Floats:
    """Returns the (N, FIELDS) viewpoints of these boxes alone. `offsets_m` lead roughly to their fruit."""
    planes, scores = sightings.planes[boxes], sightings.scores[boxes]
    latency, origin_m, count = camera.latency, camera.pose.translation_m, len(boxes)
    rates_m_s = (planes @ camera.sweep_m_s(offsets_m)[:, :, None])[:, :, 0]
    equations = np.empty((count, 5, 4))
    equations[:, :3] = planes.transpose(0, 2, 1)
    equations[:, 3] = -(planes @ origin_m)
    equations[:, 4] = rates_m_s
    timing_m2 = squared_lengths(rates_m_s) * latency.frame_variance_s2
    variances = (
        (camera.position_variance_m2 + timing_m2) / squared_lengths(offsets_m)
        + camera.angle_variance_rad2
        + (BOX_JITTER * sightings.sines[boxes] / scores**2) ** 2
    )
    fields = np.empty((count, FIELDS))
    fields[:, : ORIGIN.stop] = (1, 0, camera.time_s, 0, latency.mean_s, latency.sd_s, *origin_m.tolist())
    fields[:, SCORE] = scores
    fields[:, EQUATIONS] = equations.reshape(count, 20)
    fields /= variances[:, None]
    fields[:, DURATION] = duration_s
    return fields


def separations(viewpoints: Floats, centres_m: Floats, origin_m: Floats) -> Floats:
    """Returns how far a camera is from each of (N, V) viewpoints, in ranges. An unused one is at infinity."""
    weights = viewpoints[:, WEIGHT]
    apart_m = viewpoints[:, ORIGIN] / np.maximum(weights, 1e-9)[:, None] - origin_m[:, None]
    squares = np.einsum("niv,niv->nv", apart_m, apart_m) / squared_lengths(centres_m - origin_m)[:, None]
    return np.where(weights > 0, np.sqrt(squares), np.inf)


def pool(viewpoints: Floats, additions: Floats, centres_m: Floats, origin_m: Floats) -> Indices:
    """Adds one sighting to each fruit's viewpoints, in place. Returns which viewpoint took it."""
    apart, fruit = separations(viewpoints, centres_m, origin_m), np.arange(len(viewpoints))
    chosen = apart.argmin(axis=1)
    if len(new := np.flatnonzero(apart[fruit, chosen] > SAME_VIEWPOINT)):
        chosen[new] = viewpoints[new, WEIGHT].argmin(axis=1)
        if len(full := new[viewpoints[new, WEIGHT, chosen[new]] > 0]):
            kept, freed = _closest_pairs(viewpoints[full], centres_m[full])
            viewpoints[full, :, kept] += viewpoints[full, :, freed]
            viewpoints[full, :, freed], chosen[full] = 0, freed
    pooled = viewpoints[fruit, :, chosen] + additions
    viewpoints[fruit, :, chosen] = pooled * np.minimum(1, MAX_DURATION_S / pooled[:, DURATION, None])
    return np.asarray(chosen)


def combine(first: Floats, second: Floats, centre_m: Floats) -> Floats:
    """Returns the (FIELDS, V) viewpoints that hold two sets of one fruit's."""
    both = np.concatenate([first, second], axis=1)
    both = both[:, both[WEIGHT] > 0]
    while both.shape[1] > MAX_VIEWPOINTS:
        [kept], [freed] = _closest_pairs(both[None], centre_m[None])
        both[:, kept] += both[:, freed]
        both = np.delete(both, freed, axis=1)
    return np.pad(both, ((0, 0), (0, MAX_VIEWPOINTS - both.shape[1])))


def _closest_pairs(viewpoints: Floats, centres_m: Floats) -> tuple[Indices, Indices]:
    """Returns the two viewpoints of each fruit that are most alike. All must be in use."""
    count = viewpoints.shape[2]
    offsets_m = viewpoints[:, ORIGIN] / viewpoints[:, None, WEIGHT] - centres_m[:, :, None]
    squares = np.einsum("niv,niv->nv", offsets_m, offsets_m)
    products = offsets_m.transpose(0, 2, 1) @ offsets_m
    # This falls as the distance between two viewpoints grows, as a share of their range.
    likeness = (products / (squares[:, :, None] + squares[:, None])).reshape(len(viewpoints), -1)
    likeness[:, :: count + 1] = -1
    return np.divmod(likeness.argmax(axis=1), count)
