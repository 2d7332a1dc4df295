"""Fits a sphere to each fruit's viewpoints, and says how far off it may be.

The unknowns are the centre and the radius. A box's middle gives a bearing, and its size gives radius over
range. With one viewpoint the range comes from the usual size of the fruit, and with more, from parallax.

Arrays run over N fruit, then over the two axes of the picture or the four equations, then over V viewpoints.
"""

from dataclasses import dataclass

import numpy as np

from walnut_edge.geometry.latency import Latency
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.geometry.sightings import CLEAR_SCORE, lengths
from walnut_edge.geometry.transform import Floats
from walnut_edge.geometry.viewpoints import (
    DURATION,
    EQUATIONS,
    LATENCY,
    LATENCY_SD,
    ORIGIN,
    SCORE,
    TIME,
    WEIGHT,
)

# The errors of a box's middle and size that last as long as its viewpoint, as shares of the radius.
MIDDLE_BIAS, SIZE_BIAS = 0.012, 0.04
# A box that is short has lost a side to a leaf. These are the errors then, as shares of what it lost.
HIDDEN_MIDDLE, HIDDEN_SIZE = 1.0, 2.5
# A box may be this much shorter than another by chance, as a share of the radius.
SHORT_BY_CHANCE = 0.03
# Where the hidden side is known, this share of the middle's error remains after it has been corrected.
CORRECTED_SHARE = 0.4
# These parts of the error are the same from every viewpoint, so no fit can see them.
SHARED_BIAS, SHARED_HIDDEN, SHARED_SIZE_BIAS = 0.015, 0.7, 0.04
# Leaves on two sides leave a box that looks whole. This share of what has never shown is in doubt.
NEVER_SHOWN = 0.4
# A swaying fruit is at an unrelated place after this long.
SWAY_CORRELATION_S = 0.3
# Branches creep, so an old viewpoint counts for less than a new one.
CREEP_M2_PER_S = 0.0002**2
# A miss of this many deviations halves a measurement's weight.
OUTLIER_SDS = 2.5
MAX_STEP_SHARE = 0.25  # of the range
MIN_RANGE_M = 0.02
BOX_AREA_POWER = 1.7  # A leaf hides more of a fruit than of its box.


@dataclass(frozen=True)
class Spheres:
    """One row for each fruit."""

    states_m: Floats  # (N, 4) the centre and the radius
    covariances_m2: Floats  # (N, 4, 4)
    visible_shares: Floats  # (N, V) from each viewpoint; 0 for one that is unused
    directions: Floats  # (N, 3, V) unit vectors from each viewpoint to the fruit


@dataclass(frozen=True)
class _Residuals:
    """How the viewpoints differ from the spheres as they stand."""

    used: Floats  # (N, 1, V) 1 or 0
    scores: Floats  # (N, 1, V)
    directions: Floats  # (N, 3, V)
    ranges_m: Floats  # (N, 1, V)
    normals: Floats  # (N, 3, 4, V)
    rates_m_s: Floats  # (N, 4, V) how each miss grows with the latency
    misses_m: Floats  # (N, 4, V)
    variances_m2: Floats  # (N, 4, V)
    hidden_m2: Floats  # (N, 2, V) the part of each middle's variance that leaves cause


def refine_spheres(
    viewpoints: Floats,
    states_m: Floats,
    sway_variances_m2: Floats,
    time_s: float,
    latency: Latency,
    settings: LocateSettings,
) -> Spheres:
    """Takes one reweighted Gauss-Newton step from `states_m`. Each frame adds little, so one is enough."""
    count, usual_m = len(states_m), settings.fruit_diameter_mm / 2000
    fit = _residuals(viewpoints, states_m, sway_variances_m2, time_s, latency)
    weights = fit.used / (fit.variances_m2 + (fit.misses_m / OUTLIER_SDS) ** 2)
    information, pulls = _normal_equations(fit, weights)

    # A fruit that is partly hidden from every viewpoint looks smaller than it is.
    shared_hidden_m2 = (weights[:, :2] * fit.hidden_m2).sum(axis=(1, 2)) / weights[:, :2].sum(axis=(1, 2))
    visible_shares = _visible_shares(fit, states_m[:, 3])
    shared_hidden_m2 += (NEVER_SHOWN * usual_m * (1 - visible_shares.max(axis=1))) ** 2
    size_bias_m2 = (SHARED_SIZE_BIAS * usual_m / fit.scores.max(axis=(1, 2)) ** 3) ** 2 + shared_hidden_m2
    usual_weights = 1 / ((settings.fruit_diameter_sd_mm / 2000) ** 2 + size_bias_m2)
    information[:, 3, 3] += usual_weights
    pulls[:, 3, 0] += usual_weights * (states_m[:, 3] - usual_m)

    covariances_m2 = np.linalg.inv(information)
    steps_m, per_latency_m_s = (covariances_m2 @ pulls).transpose(2, 0, 1)
    limits_m = MAX_STEP_SHARE * np.where(fit.used, fit.ranges_m, np.inf).min(axis=(1, 2))
    taken_m = steps_m * (limits_m / np.maximum(lengths(steps_m), limits_m))[:, None]
    stepped_m = states_m - taken_m
    stepped_m[:, 3] = np.maximum(stepped_m[:, 3], usual_m / 10)

    # Viewpoints that disagree by more than their variances allow show that those are too small.
    squares = (fit.misses_m[:, :2] ** 2 * fit.used / fit.variances_m2[:, :2]).sum(axis=(1, 2))
    covariances_m2 *= np.maximum(1, squares / (2 * fit.used.sum(axis=(1, 2))))[:, None, None]
    for error_m in (per_latency_m_s * latency.sd_s, steps_m - taken_m):
        covariances_m2 += error_m[:, :, None] * error_m[:, None]
    diagonals = covariances_m2.reshape(count, 16)[:, ::5]
    diagonals[:, :3] += ((SHARED_BIAS * stepped_m[:, 3]) ** 2 + SHARED_HIDDEN**2 * shared_hidden_m2)[:, None]
    diagonals[:, 3] += size_bias_m2
    return Spheres(stepped_m, np.asarray(covariances_m2, np.float64), visible_shares, fit.directions)


def _residuals(
    viewpoints: Floats, states_m: Floats, sway_variances_m2: Floats, time_s: float, latency: Latency
) -> _Residuals:
    count, radii_m = len(states_m), states_m[:, 3, None, None]
    used = (viewpoints[:, None, WEIGHT] > 0).astype(np.float64)
    bearing_variances = 1 / np.maximum(viewpoints[:, None, WEIGHT], 1e-9)
    means = viewpoints * bearing_variances
    offsets_m = states_m[:, :3, None] - means[:, ORIGIN]
    ranges_m = np.maximum(np.sqrt(np.einsum("niv,niv->nv", offsets_m, offsets_m)), MIN_RANGE_M)[:, None]
    directions = offsets_m / ranges_m

    equations = means[:, EQUATIONS].reshape(count, 5, 4, -1)
    normals, rates_m_s = equations[:, :3], equations[:, 4]
    misses_m = (states_m[:, None, :3] @ normals.reshape(count, 3, -1)).reshape(count, 4, -1) + equations[:, 3]
    # Each viewpoint is corrected for what has since been learnt of the latency.
    learnt = 1 - latency.sd_s**2 / np.maximum(means[:, None, LATENCY_SD], latency.sd_s) ** 2
    corrections_s = learnt * (latency.mean_s - means[:, None, LATENCY])
    misses_m += rates_m_s * corrections_s
    misses_m[:, 2:] -= radii_m
    short_m = np.maximum(-misses_m[:, 2:], 0)
    moved_m = _moved_by_leaves(short_m, normals[:, :, :2], directions, radii_m)
    misses_m[:, :2] -= moved_m
    hidden_m2 = (HIDDEN_MIDDLE * (short_m - (1 - CORRECTED_SHARE) * np.abs(moved_m))) ** 2

    scores = means[:, None, SCORE]
    doubts_m2 = (radii_m / np.maximum(scores, 0.1) ** 2) ** 2
    # Viewpoints that were passed within one swing share its error, so together they count as one.
    swings = viewpoints[:, None, DURATION] / SWAY_CORRELATION_S + 1 / used.sum(axis=2, keepdims=True)
    variances_m2 = np.empty_like(misses_m)
    variances_m2[:, :2] = (
        bearing_variances * ranges_m**2
        + sway_variances_m2[:, None, None] / swings
        + CREEP_M2_PER_S * np.abs(time_s - means[:, None, TIME])
        + MIDDLE_BIAS**2 * doubts_m2
        + hidden_m2
        # The correction is only linear, and an arm's speed changes, so part of the old doubt stays.
        + rates_m_s[:, :2] ** 2 * (means[:, None, LATENCY_SD] ** 2 + corrections_s**2) / 8
    )
    variances_m2[:, 2:] = SIZE_BIAS**2 * doubts_m2 + (HIDDEN_SIZE * short_m) ** 2
    return _Residuals(
        used, scores, directions, ranges_m, normals, rates_m_s, misses_m, variances_m2, hidden_m2
    )


def _moved_by_leaves(short_m: Floats, normals: Floats, directions: Floats, radii_m: Floats) -> Floats:
    """Returns the part of each middle's miss that a leaf is known to cause.

    A leaf is nearer than the fruit, so it closes in from the side towards which the camera moves. Left alone,
    that looks like parallax, and puts the fruit too near.
    """
    fruit, axes = np.arange(len(short_m))[:, None], np.arange(2)
    # An unused viewpoint is short by the whole radius, so it is never the clearest.
    clearest = short_m.argmin(axis=2)
    lost_m = np.maximum(short_m - short_m[fruit, axes, clearest, None] - SHORT_BY_CHANCE * radii_m, 0)
    travels = directions[fruit, :, clearest].transpose(0, 2, 1)[..., None] - directions[:, :, None]
    along = np.einsum("niav,niav->nav", travels, normals)
    # Travel across this axis of the picture says nothing of its sides.
    sureness = along * np.abs(along) / (np.einsum("niav,niav->nav", travels, travels) + 0.02**2)
    return np.asarray(lost_m * sureness)


def _normal_equations(fit: _Residuals, weights: Floats) -> tuple[Floats, Floats]:
    """Returns the (N, 4, 4) information, and the (N, 4, 2) pulls of the misses and of the latency."""
    count, _, slots = weights.shape
    columns = np.empty((count, 6, 4, slots))
    # The errors are angles. Without the second term, a sphere nearer to the camera would always fit better.
    columns[:, :3] = fit.normals - fit.directions[:, :, None] * (fit.misses_m / fit.ranges_m)[:, None]
    columns[:, 3, :2], columns[:, 3, 2:], columns[:, 4], columns[:, 5] = 0, -1, fit.misses_m, fit.rates_m_s
    weighted = (columns[:, :4] * weights[:, None]).reshape(count, 4, -1)
    products = weighted @ columns.reshape(count, 6, -1).transpose(0, 2, 1)
    return products[:, :, :4], products[:, :, 4:]


def _visible_shares(fit: _Residuals, radii_m: Floats) -> Floats:
    spans = np.minimum(
        np.maximum(1 + SHORT_BY_CHANCE / 2 + fit.misses_m[:, 2:] / radii_m[:, None, None], 0), 1
    )
    return np.asarray(
        np.minimum((spans[:, 0] * spans[:, 1]) ** BOX_AREA_POWER, (fit.scores[:, 0] / CLEAR_SCORE) ** 3)
    )
