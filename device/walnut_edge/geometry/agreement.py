"""Checks that the picture agrees with the poses and the map.

It does not when the platform drives on, or when the poses are wrong: all the fruit are then off together.
"""

import math
from dataclasses import dataclass

import numpy as np

from walnut_edge.geometry.sightings import Mask, Sightings, middle_value, squared_lengths
from walnut_edge.geometry.target_matching import Expected, Pairs, pair_nearby
from walnut_edge.geometry.transform import Floats

# The fruit may be off together by this much, besides their sway and the doubt in their positions.
TOLERANCE_M = 0.012
# Until a fruit has been watched for this long, it may prove to sway by this much.
SWAY_KNOWN_S, UNKNOWN_SWAY_M = 1.5, 0.03
# Boxes measure range poorly, so they must grow or shrink together by more than this log ratio to count.
GROWTH_TOLERANCE = 0.15
# Wind swings back within this time. An offset that lasts longer means that the platform has moved.
MOVED_AFTER_S = 2.0
# With no track to go by, the picture is of another place if under this share of several fruit are there.
MIN_FOUND_SHARE, SEVERAL = 0.3, 4
DRIFT_SMOOTHING_S, USUAL_DRIFT_M = 0.5, 0.0015
# A view that sweeps slower than this cannot be put off by a late frame.
SLOW_SWEEP_M_S = 0.05
# Once frames have disagreed for this long, only fruit in their places end it, and lost tracks do not.
LASTING_S = 0.4
# A branch swings no faster than this, in radians a second.
SWAY_RAD_S = 6.0
USUAL_SLIP_M = 0.003  # The noise of poses and boxes, which is allowed for already, explains this much.


@dataclass(frozen=True)
class Verdict:
    agrees: bool
    witnesses: (
        int  # how many fruit were off together, if they have been for so long that they must have moved
    )
    shift_m: Floats  # how far the fruit have swung together since they were last seen
    slip_m: float  # the part of that which wind does not explain, and a late frame or a poor pose may
    sweep_m_s: float  # how fast the view moved across them, or 0 if they do not tell the slip


class AgreementCheck:
    def __init__(self) -> None:
        self._drift_m = np.zeros(3)  # the recent mean of how far the fruit are off together
        self._first_offset_m = np.zeros(3)
        self._off_for_s = self._disagreed_for_s = 0.0
        self._witnesses = 0
        self._lasting = False

    @property
    def drift_sd_m(self) -> float:
        """The doubt that the drift casts on every position. The map follows a drift, which halves it."""
        return 2 * max(math.hypot(*self._drift_m) - USUAL_DRIFT_M, 0)

    def check(self, expected: Expected, sightings: Sightings, tracked: Pairs, duration_s: float) -> Verdict:
        """Judges a frame by where the fruit that were tracked into it are."""
        rows, targets = tracked.targets, expected.targets
        columns = np.empty((len(rows), 10))
        columns[:, :3] = expected.swings_m(rows, sightings.bearings[tracked.boxes])
        columns[:, 3:6] = columns[:, :3] - targets["swing_m"][rows]
        columns[:, 6], columns[:, 7] = expected.sways_m[rows], expected.lateral_sd_m[rows]
        columns[:, 8] = UNKNOWN_SWAY_M * (targets["watched_s"][rows] < SWAY_KNOWN_S)
        columns[:, 9] = np.log(sightings.sines[tracked.boxes] * (expected.ranges_m / expected.radii_m)[rows])
        several = len(rows) > 2
        # Of two fruit, the one that is less off is believed: the other's track may have slipped.
        middle = middle_value(columns) if several else columns[squared_lengths(columns[:, :3]).argmin()]
        offset_m, shift_m = middle[:3], middle[3:6]
        sway_m, sd_m, unknown_sway_m, growth = middle[6:].tolist()
        off_m = math.hypot(*offset_m)
        # One or two boxes may be off because of a leaf, which moves a box by up to its radius.
        allowed_m = TOLERANCE_M * (1 if several else 2)
        resized = len(rows) >= SEVERAL and abs(growth) > GROWTH_TOLERANCE
        agrees = off_m < allowed_m + 2 * max(sway_m, unknown_sway_m) + 3 * sd_m and not resized

        if not self._off_for_s:
            self._first_offset_m = offset_m
        stays_off = off_m > allowed_m and offset_m @ self._first_offset_m > 0
        if several:
            self._drift_m = self._drift_m + (offset_m - self._drift_m) * min(
                1, duration_s / DRIFT_SMOOTHING_S
            )
        slip_m = max(math.hypot(*shift_m) - sway_m * min(SWAY_RAD_S * duration_s, 2) - USUAL_SLIP_M, 0)
        follows_agreement = not self._disagreed_for_s
        witnesses = self._keep_time(agrees, bool(stays_off), len(rows), duration_s)
        sweep_m_s = math.hypot(*expected.sweeps_m_s[rows[0]])
        self._lasting |= bool(self._disagreed_for_s and several and sweep_m_s < SLOW_SWEEP_M_S)
        # After a frame that disagreed, the shift is not that of one frame.
        sweep_m_s *= follows_agreement
        return Verdict(agrees and not witnesses, witnesses, shift_m * several, slip_m, sweep_m_s)

    def check_untracked(
        self, expected: Expected, sightings: Sightings, familiar: Mask, duration_s: float
    ) -> Verdict:
        """Judges a frame with no tracked fruit. `familiar` marks those that it should show, as before."""
        possible, found = min(int(np.count_nonzero(familiar)), len(sightings)), 0
        if possible:
            reach_m = (0.6 * expected.radii_m + expected.sways_m + expected.lateral_sd_m) * expected.sure
            found = len(np.unique(pair_nearby(expected, sightings, reach_m).boxes))
        if self._lasting:
            agrees = found > possible / 2
        else:
            agrees = possible < SEVERAL or found >= MIN_FOUND_SHARE * possible
        return Verdict(agrees, self._keep_time(agrees, False, possible, duration_s), np.zeros(3), 0, 0)

    def _keep_time(self, agrees: bool, stays_off: bool, witnesses: int, duration_s: float) -> int:
        """Returns the most fruit that were off at once if they have been off for too long, or else 0."""
        self._disagreed_for_s = 0.0 if agrees else self._disagreed_for_s + duration_s
        self._lasting = not agrees and (self._lasting or self._disagreed_for_s > LASTING_S)
        if agrees and not stays_off:
            self._off_for_s, self._witnesses = 0.0, 0
            return 0
        self._off_for_s += duration_s
        witnesses = self._witnesses = max(self._witnesses, witnesses)
        if self._off_for_s <= MOVED_AFTER_S:
            return 0
        self._off_for_s, self._disagreed_for_s, self._witnesses, self._drift_m = 0.0, 0.0, 0, np.zeros(3)
        self._lasting = False
        return witnesses
