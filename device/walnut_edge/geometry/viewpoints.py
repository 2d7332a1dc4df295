"""What the map keeps of a fruit's sightings: their weighted sums, from each of a few viewpoints.

A leaf spoils every box from one viewpoint in the same way, so a thousand frames from there are worth little
more than one. Sightings are therefore pooled by viewpoint, and each viewpoint counts as one measurement.
A sighting is a set of equations that are linear in the fruit's centre and radius, so pooling is addition.
"""

import numpy as np

from walnut_edge.geometry.sightings import CameraState, Indices, lengths, squared_lengths
from walnut_edge.geometry.transform import Floats

MAX_VIEWPOINTS = 10
# Two viewpoints are the same if they are nearer than this, in radians around the fruit or in log range.
SAME_VIEWPOINT = 0.04
# A viewpoint holds at most this long a look, so that it follows a branch that settles.
MAX_DURATION_S = 4.0

# The columns of a viewpoint. Those after DURATION are means once they are divided by WEIGHT.
WEIGHT = 0  # the sum of 1 / variance of the bearings
DURATION = 1
TIME, SCORE, LATENCY_SD = 2, 3, 4
ORIGIN = slice(5, 8)
# Four equations of five terms. Dotted with (x, y, z, 1, latency), each gives what `Sightings.planes` does.
EQUATIONS = slice(8, 28)
COLUMNS = 28

# The part of a box's error that changes from frame to frame, as a share of the fruit's radius.
BOX_JITTER = 0.04


def summarise(
    planes: Floats, offsets_m: Floats, sines: Floats, scores: Floats, camera: CameraState, duration_s: float
) -> Floats:
    """Returns (N, COLUMNS) viewpoints of one sighting each. `offsets_m` roughly lead to the fruit."""
    latency, origin_m, count = camera.latency, camera.pose.translation_m, len(planes)
    rates_m_s = (planes @ camera.sweep_m_s(offsets_m)[:, :, None])[:, :, 0]
    equations = np.empty((count, 4, 5))
    equations[:, :, :3] = planes
    equations[:, :, 3] = -(planes @ origin_m) - rates_m_s * latency.mean_s
    equations[:, :, 4] = rates_m_s
    timing_m2 = squared_lengths(rates_m_s) * (latency.jitter_s**2 + latency.sd_s**2)
    variances = (
        (camera.position_variance_m2 + timing_m2) / squared_lengths(offsets_m)
        + camera.angle_variance_rad2
        + (BOX_JITTER * sines / scores) ** 2
    )
    rows = np.empty((count, COLUMNS))
    rows[:, : ORIGIN.stop] = (1, 0, camera.time_s, 0, latency.sd_s, *origin_m)
    rows[:, SCORE] = scores
    rows[:, EQUATIONS] = equations.reshape(count, 20)
    rows /= variances[:, None]
    rows[:, DURATION] = duration_s
    return rows


def separations(viewpoints: Floats, centres_m: Floats, origin_m: Floats) -> Floats:
    """Returns how far a camera is from each of (N, V) viewpoints, in ranges. An unused one is at infinity."""
    weights = viewpoints[:, :, WEIGHT]
    origins_m = viewpoints[:, :, ORIGIN] / np.maximum(weights, 1e-9)[:, :, None]
    apart = lengths(origins_m - origin_m) / lengths(centres_m - origin_m)[:, None]
    return np.where(weights > 0, apart, np.inf)


def pool(viewpoints: Floats, additions: Floats, centres_m: Floats, origin_m: Floats) -> Indices:
    """Adds one sighting to each of N fruit's (N, V, COLUMNS) viewpoints. Returns which one took it."""
    apart, fruit = separations(viewpoints, centres_m, origin_m), np.arange(len(viewpoints))
    chosen = apart.argmin(axis=1)
    if len(new := np.flatnonzero(apart[fruit, chosen] > SAME_VIEWPOINT)):
        chosen[new] = viewpoints[new, :, WEIGHT].argmin(axis=1)
        if len(full := new[viewpoints[new, chosen[new], WEIGHT] > 0]):
            kept, freed = _closest_pairs(viewpoints[full], centres_m[full])
            viewpoints[full, kept] += viewpoints[full, freed]
            viewpoints[full, freed], chosen[full] = 0, freed
    pooled = viewpoints[fruit, chosen] + additions
    viewpoints[fruit, chosen] = pooled * np.minimum(1, MAX_DURATION_S / pooled[:, DURATION, None])
    return chosen


def combine(first: Floats, second: Floats, centre_m: Floats) -> Floats:
    """Returns the (V, COLUMNS) viewpoints that hold two sets of one fruit's."""
    both = np.concatenate([first, second])
    both = both[both[:, WEIGHT] > 0]
    while len(both) > MAX_VIEWPOINTS:
        [kept], [freed] = _closest_pairs(both[None], centre_m[None])
        both[kept] += both[freed]
        both = np.delete(both, freed, axis=0)
    return np.pad(both, ((0, MAX_VIEWPOINTS - len(both)), (0, 0)))


def _closest_pairs(viewpoints: Floats, centres_m: Floats) -> tuple[Indices, Indices]:
    """Returns the two viewpoints of each fruit that are most alike. All must be in use."""
    count = viewpoints.shape[1]
    offsets_m = viewpoints[:, :, ORIGIN] / viewpoints[:, :, WEIGHT, None] - centres_m[:, None]
    squares = squared_lengths(offsets_m)
    products = offsets_m @ offsets_m.transpose(0, 2, 1)
    # One less half the squared distance between two, as a share of their mean squared range.
    likeness = (products / (squares[:, :, None] + squares[:, None])).reshape(len(viewpoints), -1)
    likeness[:, :: count + 1] = -1
    return np.divmod(likeness.argmax(axis=1), count)
