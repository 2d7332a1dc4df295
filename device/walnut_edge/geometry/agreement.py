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
DRIFT_SMOOTHING_S = 0.7


@dataclass(frozen=True)
class Verdict:
    agrees: bool
    moved: bool  # The fruit have been off for so long that the map no longer holds.
    shift_m: Floats  # how far the fruit have swung together since they were last seen


class AgreementCheck:
    def __init__(self) -> None:
        self.drift_m = np.zeros(3)  # the recent mean of how far the fruit are off together
        self._off_for_s = 0.0
        self._first_offset_m = np.zeros(3)

    def check(
        self, expected: Expected, sightings: Sightings, tracked: Pairs, familiar: Mask, duration_s: float
    ) -> Verdict:
        """Judges one frame. `familiar` marks the targets that should be in view from a known viewpoint."""
        if not len(tracked):
            elsewhere = _shows_another_place(expected, sightings, familiar)
            self._off_for_s = self._off_for_s + duration_s if elsewhere else 0.0
            return Verdict(not elsewhere, self._has_moved(), np.zeros(3))
        rows, targets = tracked.targets, expected.targets
        columns = np.empty((len(rows), 9))
        columns[:, :3] = expected.swings_m(rows, sightings.bearings[tracked.boxes])
        columns[:, 3:6] = columns[:, :3] - targets["swing_m"][rows]
        unknown_m = UNKNOWN_SWAY_M * (targets["watched_s"] < SWAY_KNOWN_S)
        columns[:, 6] = np.maximum(expected.sways_m, unknown_m)[rows]
        columns[:, 7] = expected.lateral_sd_m[rows]
        columns[:, 8] = np.log(sightings.sines[tracked.boxes] * (expected.ranges_m / expected.radii_m)[rows])
        # Of two fruit, the one that is less off is believed: the other's track may have slipped.
        middle = middle_value(columns) if len(rows) > 2 else columns[squared_lengths(columns[:, :3]).argmin()]
        offset_m, (swaying_m, sd_m, growth) = middle[:3], middle[6:].tolist()
        off_m = math.hypot(*offset_m)
        # One or two boxes may be off because of a leaf, which moves a box by up to its radius.
        allowed_m = TOLERANCE_M * (1 if len(rows) > 2 else 2)
        resized = len(rows) >= SEVERAL and abs(growth) > GROWTH_TOLERANCE
        agrees = off_m < allowed_m + 2 * swaying_m + 3 * sd_m and not resized

        if not self._off_for_s:
            self._first_offset_m = offset_m
        stays_off = off_m > allowed_m and offset_m @ self._first_offset_m > 0
        self._off_for_s = self._off_for_s + duration_s if stays_off or not agrees else 0.0
        if len(rows) > 2:
            self.drift_m = self.drift_m + (offset_m - self.drift_m) * min(1, duration_s / DRIFT_SMOOTHING_S)
        return Verdict(agrees, self._has_moved(), middle[3:6] if len(rows) > 2 else np.zeros(3))

    def _has_moved(self) -> bool:
        if moved := self._off_for_s > MOVED_AFTER_S:
            self._off_for_s, self.drift_m = 0.0, np.zeros(3)
        return moved


def _shows_another_place(expected: Expected, sightings: Sightings, familiar: Mask) -> bool:
    possible = min(np.count_nonzero(familiar), len(sightings))
    if possible < SEVERAL:
        return False
    reach_m = 0.6 * expected.radii_m + expected.sways_m + expected.lateral_sd_m
    near = pair_nearby(expected, sightings, reach_m)
    return len(np.unique(near.boxes)) < MIN_FOUND_SHARE * possible
