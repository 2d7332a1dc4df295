"""The map's table of targets, with one row for each fruit."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.transform import Floats


class State(IntEnum):
    """A target's state, in the order in which targets are listed."""

    OPEN = 0
    FAILED = 1
    MISSING = 2
    PICKED = 3


FREE, TENTATIVE = 0, -1  # in place of an id: an unused row, and a fruit that is not yet listed
NO_TRACK = -1

TARGET = np.dtype(
    [
        ("id", np.int64),
        ("former_id", np.int64),  # of a later target that proved to be this one, or else 0
        ("claiming", np.int64),  # 1 if it is tentative, and most likely an old target
        ("reported", np.int64),  # the `State` that a controller last gave it
        ("reported_s", np.float64),
        ("attempts", np.int64),
        ("sphere_m", np.float64, 4),  # the centre at rest, and the radius
        ("covariance_m2", np.float64, (4, 4)),
        ("latency_sd_s", np.float64),  # as it was when the sphere was last fitted
        ("fitted_swing_m2", np.float64),  # the mean square swing that was allowed for then
        ("swing_m", np.float64, 3),  # from the centre to where it was last seen
        ("swing_variance_m2", np.float64),  # its mean square, beyond what noise explains
        ("visible_share", np.float64),
        ("best_visible_share", np.float64),
        ("clearest_direction", np.float64, 3),
        ("score", np.float64),
        ("track_id", np.int64),
        ("sightings", np.int64),
        ("first_seen_s", np.float64),
        ("last_seen_s", np.float64),
        ("watched_s", np.float64),  # the time for which it has been measured
        ("absent_s", np.float64),  # the time since its last sighting for which it should have been in view
    ]
)
TargetTable = NDArray[np.void]

MISSING_AFTER_S = 1.5
# A frame from this long after a report cannot be an old one that came late.
AFTER_REPORT_S = 0.7
# A branch swings to and fro in about this time. A glance may miss this much of a swing, even in calm air.
SWING_S, GLANCE_S, UNSEEN_SWING_M = 2.0, 0.2, 0.003
MAX_SWAY_M = 0.06  # More than this is taken for a moving platform, or wrong poses.


def rows_with_id(targets: TargetTable, target_id: int) -> NDArray[np.intp]:
    """Returns the row of the target that has this id or took it over, or no row."""
    named = (targets["id"] == target_id) | (targets["former_id"] == target_id)
    return np.flatnonzero(named & (target_id > 0))


def states(targets: TargetTable) -> NDArray[np.int64]:
    """Returns each target's `State`: as it was reported, unless it has gone without being picked."""
    gone = (targets["absent_s"] >= MISSING_AFTER_S) & (targets["reported"] != State.PICKED)
    return np.where(gone, State.MISSING, targets["reported"])


def still_there(targets: TargetTable) -> NDArray[np.bool_]:
    """Returns which targets were reported picked, and have been seen in place since."""
    seen_since = targets["last_seen_s"] > targets["reported_s"] + AFTER_REPORT_S
    return np.asarray((targets["reported"] == State.PICKED) & seen_since)


def assumed_swing_m2(swings_m2: Floats, watched_s: Floats, usual_m2: float) -> Floats:
    """Returns the mean square swings to allow for. One watched for less than a swing may be like the rest."""
    unknown_m2 = usual_m2 / (1 + (watched_s / SWING_S) ** 4) + UNSEEN_SWING_M**2 / (
        1 + (watched_s / GLANCE_S) ** 2
    )
    return np.asarray(np.minimum(np.maximum(swings_m2, unknown_m2), MAX_SWAY_M**2 / 2))


def sway_m(swing_variances_m2: Floats) -> Floats:
    """Returns the amplitude of a steady swing with this mean square."""
    return np.asarray(np.sqrt(2 * np.maximum(swing_variances_m2, 0)))
