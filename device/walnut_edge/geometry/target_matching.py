"""Decides which box shows which target. In doubt it pairs nothing, so that no id passes to a neighbour."""

from dataclasses import dataclass

import numpy as np

from walnut_edge.geometry.sightings import CameraState, Indices, Mask, Sightings, lengths, squared_lengths
from walnut_edge.geometry.targets import State, TargetTable, assumed_swing_m2, sway_m
from walnut_edge.geometry.transform import Floats

# How far a box may be from where its target is expected, in radii. Two touching fruit are two radii apart.
SAME_TRACK_GATE, RECENT_GATE, RETURN_GATE, PICKED_GATE = 1.3, 0.8, 0.7, 0.3
# A target that is less sure than this, in radii, is recognised only once the new box has been located.
MAX_RETURN_SD = 0.4
# A box may be this much larger or smaller than expected, as a log ratio. Leaves only make it smaller.
LARGER_GATE, SMALLER_GATE, PICKED_SIZE_GATE = 0.45, 0.9, 0.1
# A clear box that is smaller than this, besides the doubt in the range, is of a fruit behind the target.
CLEAR_SMALLER_GATE, CLEAR_SHARE = 0.16, 0.85
# A pair stands only if every rival for its box or its target costs this much more.
MARGIN = 0.25
RETURN_COST, OTHER_TRACK_COST = 0.3, 0.7  # These favour a target that was just seen, and on this track.
# Two spheres are one fruit within this squared Mahalanobis distance, if no rival is within the margin.
SAME_FRUIT, SAME_FRUIT_MARGIN, OTHER_FRUIT = 12.0, 6.0, 20.0
# From another side, other parts of a fruit are hidden, which moves it by this share of its radius.
OTHER_SIDE_SD = 0.2
SLACK_SHAPE = np.diag((1, 1, 1, 0.05))  # Its radius changes far less.
# The most that two spheres' difference may deviate, in radii, along its surest and its middle axis.
# With more, a fruit that touches the old one would fit too.
MAX_SPREADS = (0.55, 2.0)
SUPERSEDED_RATIO = 3.0


@dataclass(frozen=True)
class Expected:
    """The targets that may be in view, as the camera should see them."""

    rows: Indices  # in the map's table
    targets: TargetTable  # a copy of those rows
    offsets_m: Floats  # (M, 3) from the camera
    ranges_m: Floats
    bearings: Floats
    sweeps_m_s: Floats  # (M, 3) how fast the view moves across each
    lateral_sd_m: Floats  # of the position across the line of sight, with the doubt in the frame's time
    size_sd: Floats  # of the angle that it spans, as a share
    sways_m: Floats  # the amplitudes to allow for
    recent: Mask  # It was seen a moment ago, or has been tracked since the last mapped frame.

    @classmethod
    def of(
        cls, rows: Indices, targets: TargetTable, camera: CameraState, recent: Mask, usual_swing_m2: float
    ) -> "Expected":
        offsets_m = targets["sphere_m"][:, :3] - camera.pose.translation_m
        ranges_m = lengths(offsets_m)
        bearings = offsets_m / ranges_m[:, None]
        covariances = targets["covariance_m2"]
        # The first row is along the line of sight, and the second is the gradient of log(radius / range).
        axes = np.zeros((len(rows), 2, 4))
        axes[:, 0, :3], axes[:, 1, :3] = bearings, bearings / -ranges_m[:, None]
        axes[:, 1, 3] = 1 / targets["sphere_m"][:, 3]
        along_m2, size_variances = np.einsum("nki,nki->kn", axes @ covariances, axes)
        sweeps_m_s = camera.sweep_m_s(offsets_m)
        timing_m2 = squared_lengths(sweeps_m_s) * camera.latency.frame_variance_s2
        lateral_sd_m = np.sqrt(np.abs(np.einsum("nii->n", covariances[:, :3, :3]) - along_m2) + timing_m2)
        sways_m = sway_m(assumed_swing_m2(targets["swing_variance_m2"], targets["watched_s"], usual_swing_m2))
        return cls(
            rows,
            targets,
            offsets_m,
            ranges_m,
            bearings,
            sweeps_m_s,
            lateral_sd_m,
            np.sqrt(size_variances),
            sways_m,
            recent,
        )

    @property
    def radii_m(self) -> Floats:
        return self.targets["sphere_m"][:, 3]

    @property
    def sure(self) -> Mask:
        """Which targets are known well enough that a box in their place is unlikely to be chance."""
        return self.lateral_sd_m < self.radii_m

    @property
    def clear_size_gates(self) -> Floats:
        """How much smaller than expected a clear view of each target may be, as a log ratio."""
        return np.hypot(CLEAR_SMALLER_GATE, 2 * self.size_sd + self.sways_m / self.ranges_m)

    def swings_m(self, targets: Indices, bearings: Floats) -> Floats:
        """Returns how far these targets must be from their centres to be seen in these directions."""
        return np.asarray(bearings * self.ranges_m[targets, None] - self.offsets_m[targets])


@dataclass(frozen=True)
class Pairs:
    targets: Indices  # rows of `Expected`
    boxes: Indices  # rows of `Sightings`

    def __len__(self) -> int:
        return len(self.boxes)

    def select(self, which: Mask) -> "Pairs":
        return Pairs(self.targets[which], self.boxes[which])


def pair_by_track(expected: Expected, sightings: Sightings) -> Pairs:
    """Pairs targets with the boxes that the tracker, which knows nothing of poses, says are theirs."""
    if not len(sightings):
        return Pairs(np.empty(0, np.intp), np.empty(0, np.intp))
    order = sightings.track_ids.argsort()
    wanted = expected.targets["track_id"]
    boxes = order[np.minimum(sightings.track_ids[order].searchsorted(wanted), len(order) - 1)]
    targets = np.flatnonzero(sightings.track_ids[boxes] == wanted)
    return Pairs(targets, boxes[targets])


def pair_nearby(expected: Expected, sightings: Sightings, reach_m: Floats) -> Pairs:
    """Lists every box that is within its target's `reach_m` of the line of sight to that target."""
    least_cosines = 1 - (reach_m / expected.ranges_m) ** 2 / 2
    return Pairs(*np.nonzero(expected.bearings @ sightings.bearings.T > least_cosines[:, None]))


def match(expected: Expected, sightings: Sightings, tracked: Pairs, shift_m: Floats, time_s: float) -> Pairs:
    """Pairs boxes with targets. `shift_m` is how far all the fruit have swung since they were last seen."""
    targets, radii_m, sways_m = expected.targets, expected.radii_m, expected.sways_m
    # However well it is followed from frame to frame, a box may not wander off to the next fruit.
    near = pair_nearby(expected, sightings, 1.3 * radii_m + 1.5 * sways_m + 2 * expected.lateral_sd_m)
    rows, boxes = near.targets, near.boxes
    recent, radii_m = expected.recent[rows], radii_m[rows]
    misses_m = expected.swings_m(rows, sightings.bearings[boxes])
    misses_m -= (targets["swing_m"][rows] + shift_m) * recent[:, None]
    same_track = targets["track_id"][rows] == sightings.track_ids[boxes]
    gates = np.where(recent, np.where(same_track, SAME_TRACK_GATE, RECENT_GATE), RETURN_GATE)
    growth = np.log(sightings.sines[boxes] * expected.ranges_m[rows] / radii_m)
    clear_gates = expected.clear_size_gates[rows]
    size_gates = np.where(
        growth > 0, LARGER_GATE, np.where(sightings.clear[boxes], clear_gates, SMALLER_GATE)
    )
    # A fruit that shows where one was picked is most likely the one behind it.
    picked = ((targets["reported"] == State.PICKED) & (targets["reported_s"] < time_s))[rows]
    gates[picked], size_gates[picked] = PICKED_GATE, PICKED_SIZE_GATE
    costs = squared_lengths(misses_m) / (gates * radii_m) ** 2 + (growth / size_gates) ** 2
    sure = recent | (np.hypot(expected.lateral_sd_m, sways_m)[rows] < MAX_RETURN_SD * radii_m)
    # If the tracker gives the target or the box to another, one of the two is wrong, and neither is believed.
    taken_targets, taken_boxes = np.zeros(len(expected.rows), np.bool_), np.zeros(len(sightings), np.bool_)
    taken_targets[tracked.targets] = taken_boxes[tracked.boxes] = True
    allowed = sure & (costs < 1) & (same_track | ~(taken_targets[rows] | taken_boxes[boxes]))
    costs += RETURN_COST * ~recent + OTHER_TRACK_COST * ~same_track
    return near.select(allowed & _beats_rivals(costs, rows, MARGIN) & _beats_rivals(costs, boxes, MARGIN))


@dataclass(frozen=True)
class Recognition:
    same: Pairs  # with rows of the old targets as `targets`, and rows of the young ones as `boxes`
    undecided: Mask  # the young targets that may yet prove to be old ones
    claiming: Mask  # those of them that are an old one's best fit
    superseded: Mask  # the old targets that are too vague ever to be told from a young one that is listed


def recognise(
    young: TargetTable, old: TargetTable, clear_size_gates: Floats, camera: CameraState
) -> Recognition:
    """Finds which young targets are old ones seen again, by their spheres."""
    # Two that were ever seen together are two fruit.
    olds, youngs = np.nonzero(old["last_seen_s"][:, None] < young["first_seen_s"])
    slack_m2 = (OTHER_SIDE_SD * old["sphere_m"][:, 3]) ** 2
    old_m2, young_m2 = (np.einsum("nii->ni", each["covariance_m2"]) for each in (old, young))
    apart_m = old["sphere_m"][olds] - young["sphere_m"][youngs]
    # Most pairs are too far apart on a single axis, which is much quicker to see.
    within = (apart_m**2 < OTHER_FRUIT * (old_m2[olds] + young_m2[youngs] + slack_m2[olds, None])).all(axis=1)
    # From one viewpoint, a fruit behind an old one fits its sphere, but it looks too small.
    old_sines, young_sines = (
        each["sphere_m"][:, 3] / lengths(each["sphere_m"][:, :3] - camera.pose.translation_m)
        for each in (old, young)
    )
    too_small = young_sines[youngs] < (old_sines * np.exp(-clear_size_gates))[olds]
    within &= ~(too_small & (young["visible_share"][youngs] > CLEAR_SHARE))
    olds, youngs, apart_m = olds[within], youngs[within], apart_m[within]
    undecided, claiming = np.zeros((2, len(young)), np.bool_)
    superseded = np.zeros(len(old), np.bool_)
    if not len(olds):
        return Recognition(Pairs(olds, youngs), undecided, claiming, superseded)
    covariances = old["covariance_m2"][olds] + young["covariance_m2"][youngs]
    covariances += slack_m2[olds, None, None] * SLACK_SHAPE
    distances = np.einsum("ni,ni->n", apart_m, np.linalg.solve(covariances, apart_m[:, :, None])[:, :, 0])
    variances_m2, axes = np.linalg.eigh(covariances[:, :3, :3])
    radii_m = old["sphere_m"][olds, 3:]
    spreads, offsets = np.sqrt(variances_m2) / radii_m, (apart_m[:, None, :3] @ axes)[:, 0] / radii_m
    # Where it can be told, the two must be nearer to being one fruit than to being two that touch.
    fits = (distances < SAME_FRUIT) & (squared_lengths(offsets * (spreads < 1)) < 1)
    # Depth may be vague, but not where a fruit was picked, because the one behind it then shows.
    gone = (old["reported"] == State.PICKED)[olds]
    sure = np.where(gone, spreads[:, 2] < MAX_RETURN_SD, (spreads[:, :2] < MAX_SPREADS).all(axis=1))
    # These are -2 log likelihoods, so a vague target that fits anything is no rival to a sure one that fits.
    costs = distances + 2 * np.log(spreads).sum(axis=1)
    alone = _beats_rivals(costs, olds, SAME_FRUIT_MARGIN) & _beats_rivals(costs, youngs, SAME_FRUIT_MARGIN)
    least_costs = np.full(len(old), np.inf)
    np.minimum.at(least_costs, olds, costs)
    much_surer = old_m2[olds].sum(axis=1) > SUPERSEDED_RATIO**2 * young_m2[youngs].sum(axis=1)
    undecided[youngs[(distances < OTHER_FRUIT) & (costs < least_costs[olds] + SAME_FRUIT_MARGIN)]] = True
    # A claim that is never proved loses the young target, which is too much to pay for a far vaguer old one.
    claiming[youngs[(sure | gone | ~much_surer) & fits & (costs == least_costs[olds])]] = True
    same = Pairs(olds, youngs).select(fits & sure & alone)
    superseded[olds[fits & much_surer & (young["id"][youngs] > 0) & (spreads[:, 2] > 1) & ~gone]] = True
    superseded[same.targets] = False
    return Recognition(same, undecided, claiming, superseded)


def _beats_rivals(costs: Floats, groups: Indices, margin: float) -> Mask:
    """Returns which costs are less, by `margin`, than every other in their group."""
    if not len(groups) or np.bincount(groups).max() == 1:
        return np.ones(len(costs), np.bool_)
    order = np.lexsort((costs, groups))
    ordered, continues = costs[order], groups[order][1:] == groups[order][:-1]
    wins = np.ones(len(costs), np.bool_)
    wins[1:] = ~continues
    wins[:-1] &= ~continues | (ordered[1:] - ordered[:-1] >= margin)
    result = np.empty_like(wins)
    result[order] = wins
    return result
