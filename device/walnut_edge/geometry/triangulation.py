"""Fits a sphere to each fruit's viewpoints, and says how far off it may be.

The unknowns are the centre and the radius. A box's middle gives a bearing, and its size gives radius over
range. With one viewpoint the range comes from the usual size of the fruit, and with more, from parallax.
"""

from dataclasses import dataclass

import numpy as np

from walnut_edge.geometry.latency import Latency
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.geometry.sightings import lengths
from walnut_edge.geometry.transform import Floats
from walnut_edge.geometry.viewpoints import DURATION, EQUATIONS, LATENCY_SD, ORIGIN, SCORE, TIME, WEIGHT

# The errors of a box's middle and size that last as long as its viewpoint, as shares of the radius.
MIDDLE_BIAS, SIZE_BIAS = 0.03, 0.06
# A box that is short has lost a side to a leaf, which moved its middle by up to as much.
HIDDEN_MIDDLE, HIDDEN_SIZE = 0.7, 1.5
# These parts of the error are the same from every viewpoint, so no fit can see them.
SHARED_BIAS, SHARED_HIDDEN, SHARED_SIZE_BIAS = 0.04, 0.4, 0.05
# A swaying fruit is at an unrelated place after this long.
SWAY_CORRELATION_S = 0.3
# Branches creep, so an old viewpoint counts for less than a new one.
CREEP_M2_PER_S = 0.0003**2
# A miss of this many deviations halves a measurement's weight.
OUTLIER_SDS = 2.5
MAX_STEP_SHARE = 0.25  # of the range
MIN_RANGE_M = 0.02


@dataclass(frozen=True)
class Spheres:
    """One row for each fruit."""

    states_m: Floats  # (N, 4) the centre and the radius
    covariances_m2: Floats  # (N, 4, 4)
    visible_shares: Floats  # (N, V) from each viewpoint; 0 for one that is unused
    directions: Floats  # (N, V, 3) unit vectors from each viewpoint to the fruit


def refine_spheres(
    viewpoints: Floats,
    states_m: Floats,
    sway_variances_m2: Floats,
    time_s: float,
    latency: Latency,
    settings: LocateSettings,
) -> Spheres:
    """Takes one reweighted Gauss-Newton step from `states_m`. Each frame adds little, so one is enough."""
    count, slots = viewpoints.shape[:2]
    used = viewpoints[:, :, WEIGHT] > 0
    bearing_variances = 1 / np.maximum(viewpoints[:, :, WEIGHT], 1e-9)
    means = viewpoints * bearing_variances[:, :, None]
    equations = means[:, :, EQUATIONS].reshape(count, slots * 4, 5)
    radii_m = states_m[:, 3, None]
    offsets_m = states_m[:, None, :3] - means[:, :, ORIGIN]
    ranges_m = np.maximum(lengths(offsets_m), MIN_RANGE_M)
    directions = offsets_m / ranges_m[:, :, None]

    terms = np.empty((count, 5, 1))
    terms[:, :3, 0], terms[:, 3:, 0] = states_m[:, :3], (1, latency.mean_s)
    # From here on, the first axis is the equation's: the two middles, and then the two sizes.
    misses_m = np.ascontiguousarray((equations @ terms).reshape(count, slots, 4).transpose(2, 0, 1))
    shown = np.clip(misses_m[2:] / radii_m, 0, 1)
    misses_m[2:] -= radii_m
    rates_m_s = equations[:, :, 4].reshape(count, slots, 4).transpose(2, 0, 1)
    hidden_m2 = np.minimum(misses_m[2:], 0) ** 2

    doubt = radii_m / np.maximum(means[:, :, SCORE], 0.1)
    common_m2 = (
        bearing_variances * ranges_m**2
        + sway_variances_m2[:, None] / (1 + viewpoints[:, :, DURATION] / SWAY_CORRELATION_S)
        + CREEP_M2_PER_S * np.abs(time_s - means[:, :, TIME])
        + (MIDDLE_BIAS * doubt) ** 2
    )
    variances_m2 = np.empty_like(misses_m)
    # The correction for a later estimate of the latency is only linear, so part of the old doubt stays.
    variances_m2[:2] = (
        common_m2 + HIDDEN_MIDDLE**2 * hidden_m2 + (rates_m_s[:2] * means[:, :, LATENCY_SD] / 2) ** 2
    )
    variances_m2[2:] = (SIZE_BIAS * doubt) ** 2 + HIDDEN_SIZE**2 * hidden_m2
    weights = used / (variances_m2 + (misses_m / OUTLIER_SDS) ** 2)

    # The errors are angles. Without the second term, a sphere nearer to the camera would always fit better.
    jacobians = np.zeros((count, 4, 4, slots))  # fruit, unknown, equation, viewpoint
    jacobians[:, :3] = equations[:, :, :3].reshape(count, slots, 4, 3).transpose(0, 3, 2, 1)
    jacobians[:, :3] -= (
        directions.transpose(0, 2, 1)[:, :, None] * (misses_m / ranges_m).transpose(1, 0, 2)[:, None]
    )
    jacobians[:, 3, 2:] = -1
    weighted = (jacobians * weights.transpose(1, 0, 2)[:, None]).reshape(count, 4, -1)
    information = weighted @ jacobians.reshape(count, 4, -1).transpose(0, 2, 1)
    pulls = weighted @ np.stack([misses_m, rates_m_s], axis=-1).transpose(1, 0, 2, 3).reshape(count, -1, 2)

    middle_weights = weights[:2].sum(axis=(0, 2))
    shared_hidden_m2 = (weights[:2] * hidden_m2).sum(axis=(0, 2)) / middle_weights
    usual_m = settings.fruit_diameter_mm / 2000
    # A fruit that is partly hidden from every viewpoint looks smaller than it is.
    best_scores = means[:, :, SCORE].max(axis=1)
    size_bias_m2 = (SHARED_SIZE_BIAS * usual_m / best_scores**2) ** 2 + shared_hidden_m2
    usual_weights = 1 / ((settings.fruit_diameter_sd_mm / 2000) ** 2 + size_bias_m2)
    information[:, 3, 3] += usual_weights
    pulls[:, 3, 0] += usual_weights * (states_m[:, 3] - usual_m)
    covariances_m2 = np.linalg.inv(information)
    steps_m, per_latency_m_s = (covariances_m2 @ pulls).transpose(2, 0, 1)
    limits_m = MAX_STEP_SHARE * np.where(used, ranges_m, np.inf).min(axis=1)
    taken_m = steps_m * (limits_m / np.maximum(lengths(steps_m), limits_m))[:, None]
    states_m = states_m - taken_m
    states_m[:, 3] = np.maximum(states_m[:, 3], usual_m / 10)

    # Viewpoints that disagree by more than their variances allow show that those are too small.
    viewpoint_counts = used.sum(axis=1)
    disagreement = (misses_m[:2] ** 2 * used / variances_m2[:2]).sum(axis=(0, 2))
    covariances_m2 *= np.maximum(1, disagreement / (2 * viewpoint_counts))[:, None, None]
    for error_m in (per_latency_m_s * latency.sd_s, steps_m - taken_m):
        covariances_m2 += error_m[:, :, None] * error_m[:, None]
    diagonals = covariances_m2.reshape(count, 16)[:, ::5]
    diagonals[:, :3] += ((SHARED_BIAS * states_m[:, 3]) ** 2 + SHARED_HIDDEN**2 * shared_hidden_m2)[:, None]
    diagonals[:, 3] += size_bias_m2
    return Spheres(states_m, covariances_m2, shown[0] * shown[1] * used, directions)
