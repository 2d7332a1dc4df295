"""The lasting map of fruit in the robot's base frame. Each frame is checked, matched and then measured.

A box that matches no target starts a tentative one. That is listed only once it has been seen a few times
and is known not to be an old target that has come back into view.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from walnut_edge.geometry import viewpoints
from walnut_edge.geometry.agreement import AgreementCheck, Verdict
from walnut_edge.geometry.early_frames import EarlyFrames, PoseAgain
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.geometry.sightings import (
    CameraState,
    Indices,
    Mask,
    Sightings,
    lengths,
    middle_value,
    squared_lengths,
)
from walnut_edge.geometry.target_matching import Expected, Pairs, match, pair_by_track, pair_nearby, recognise
from walnut_edge.geometry.target_store import TargetStore
from walnut_edge.geometry.targets import (
    MISSING_AFTER_S,
    NO_TRACK,
    SWING_S,
    TENTATIVE,
    UNSEEN_SWING_M,
    State,
    TargetTable,
    assumed_swing_m2,
)
from walnut_edge.geometry.transform import Floats
from walnut_edge.geometry.triangulation import MIN_RANGE_M, Spheres, refine_spheres

# Given (N, 3) offsets from the camera, (N,) radii, and how far off each may be in metres, it says which fruit
# the frame should have found.
InView = Callable[[Floats, Floats, Floats], Mask]

MIN_SIGHTINGS = 3
RECENT_S = 0.3
MAX_FRAME_S = 0.25  # One frame counts for no longer than this.
TENTATIVE_EXPIRY_S = 1.0
# A tentative target that may be an old one waits this long for proof, and then gets an id of its own.
UNDECIDED_S = 2.5
# One that leaves the view first gets an id if it was watched for this long, so that it is not left out.
WORTH_LISTING_S = 0.8
# A frame adds little to what is known, so spheres are fitted and compared only this often.
FIT_EVERY_S, RECOGNISE_EVERY_S = 0.09, 0.25
SWAY_MEMORY_S = 3.0
ABSENCE_STEP_S, GOLDEN_RATIO = 0.12, (1 + math.sqrt(5)) / 2
# When the latency's deviation has shrunk this many times, or the mean square swing has grown so,
# targets out of view are fitted again, in batches.
REFIT_RATIO, MAX_REFITS, REFIT_STEPS = 2.5, 50, 4
SAME_WIND_S = 15.0  # A wind that is measured now is taken to have blown for this long.
# Further than this from every known viewpoint, a leaf may hide a fruit, so its absence counts for less.
FAMILIAR, UNFAMILIAR_RATE = 0.15, 0.3
# A sphere that is this many times larger or smaller than the usual fruit is not one, or has wrong poses.
MAX_SIZE_RATIO = 2.0
# Targets are looked for this far outside the field of view, and only while they span this angle.
VIEW_MARGIN_RAD, MIN_SINE = 0.15, 0.003


class TargetMap:
    """It is not thread-safe, and reads no clock."""

    def __init__(self, settings: LocateSettings, half_field_rad: float) -> None:
        self._settings = settings
        self._least_cosine = math.cos(min(half_field_rad + VIEW_MARGIN_RAD, math.pi))
        self.store = TargetStore(settings.max_targets)
        self._sample_phase = 0.0
        self._time_s = self._mapped_s = self._fitted_s = self._recognised_s = -math.inf
        self.moves = 0  # how often the map has been begun again because the platform moved
        self.clear()

    def clear(self) -> None:
        self.store.clear()
        self._agreement, self._early = AgreementCheck(), EarlyFrames()
        self._usual_swing_m2 = 0.0  # of the fruit that were last watched for a whole swing

    def listed(self) -> TargetTable:
        """Returns a copy of the targets that have ids."""
        table = self.store.table
        sizes = table["sphere_m"][:, 3] / (self._settings.fruit_diameter_mm / 2000)
        targets = table.compress((table["id"] > 0) & (sizes < MAX_SIZE_RATIO) & (sizes > 1 / MAX_SIZE_RATIO))
        # If the fruit in view are off together, the platform may be moving, and the rest are off too.
        targets["covariance_m2"][:, :3, :3] += self._agreement.drift_sd_m**2 * np.eye(3)
        return targets

    def update(
        self, sightings: Sightings, camera: CameraState, in_view: InView, pose_again: PoseAgain
    ) -> Verdict:
        """Takes one frame. If that disagrees with the map, the map learns nothing from it."""
        duration_s = min(max(camera.time_s - self._time_s, 1e-3), MAX_FRAME_S)
        self._time_s = camera.time_s
        self._expire_tentative()
        self._refit(self._early.pool_again(self.store, camera.latency.sd_s), camera)
        expected = self._expect(sightings, camera, max(RECENT_S, 2.5 * duration_s))
        tracked = pair_by_track(expected, sightings)
        on_the_tree = expected.targets["reported"] != State.PICKED
        tracked = tracked.select(sightings.whole[tracked.boxes] & on_the_tree[tracked.targets])
        if len(tracked):
            verdict = self._agreement.check(expected, sightings, tracked, duration_s)
        else:
            familiar = self._absence_rates(expected, expected.sure, camera, in_view) == 1
            verdict = self._agreement.check_untracked(expected, sightings, familiar, duration_s)
        if verdict.witnesses == 1:  # One fruit that has moved says nothing of the rest.
            self.store.table["track_id"][expected.rows[tracked.targets]] = NO_TRACK
        elif verdict.witnesses:
            self._begin_again(expected.rows[tracked.targets], sightings, tracked.boxes, camera)
        if not verdict.agrees:
            return verdict

        self._mapped_s = camera.time_s
        camera = replace(camera, position_variance_m2=camera.position_variance_m2 + verdict.slip_m**2 / 2)
        pairs = match(
            expected,
            sightings,
            tracked.select(expected.recent[tracked.targets]),
            verdict.shift_m,
            camera.time_s,
        )
        # A track that has left its target for good is no witness to where that target is.
        self.store.table["track_id"][expected.rows[~expected.recent]] = NO_TRACK
        # Only a sample of frames is checked for absences. The golden ratio keeps that sample from falling
        # into step with a search that takes each part of the frame in turn.
        self._sample_phase = (self._sample_phase + GOLDEN_RATIO) % 1
        if self._sample_phase * ABSENCE_STEP_S < duration_s:
            self._count_absences(expected, sightings, pairs, camera, in_view, max(duration_s, ABSENCE_STEP_S))
        self._mark_seen(expected, sightings, pairs, camera, duration_s)
        unmatched = sightings.whole.copy()
        unmatched[pairs.boxes] = False
        new_rows, new_boxes = self._start_targets(expected, sightings, unmatched, camera)
        pairs = pairs.select(sightings.whole[pairs.boxes] & on_the_tree[pairs.targets])
        rows = np.concatenate([expected.rows[pairs.targets], new_rows])
        boxes = np.concatenate([pairs.boxes, new_boxes])
        newest = self._pool(rows, sightings, boxes, camera, duration_s)
        self._early.add(rows, boxes, camera, duration_s, pose_again)
        if len(new_rows) or camera.time_s - self._fitted_s >= FIT_EVERY_S:
            self._fit(rows, newest, sightings.bearings[boxes], camera)
        self._settle_identities(expected, camera)
        return verdict

    def _expire_tentative(self) -> None:
        table = self.store.table
        rows = np.flatnonzero(table["id"] == TENTATIVE)
        if len(rows := rows[self._mapped_s - table["last_seen_s"][rows] > TENTATIVE_EXPIRY_S]):
            worth_listing = (table["watched_s"][rows] >= WORTH_LISTING_S) & (table["claiming"][rows] == 0)
            self.store.give_ids(rows[worth_listing])
            self.store.free(rows[~worth_listing])

    def _expect(self, sightings: Sightings, camera: CameraState, recent_s: float) -> Expected:
        table = self.store.table
        spheres_m = np.ascontiguousarray(table["sphere_m"].T)
        offsets_m = spheres_m[:3] - camera.pose.translation_m[:, None]
        ranges_m = np.sqrt((offsets_m * offsets_m).sum(axis=0))
        ahead = camera.pose.rotation[:, 2] @ offsets_m > self._least_cosine * ranges_m
        # Fruit that were just in view are kept, because if they still are, they show that the pose is wrong.
        ahead |= table["last_seen_s"] >= self._mapped_s - RECENT_S
        # A free row has no radius, so it is left out here.
        rows = np.flatnonzero(ahead & (spheres_m[3] > MIN_SINE * ranges_m) & (ranges_m > MIN_RANGE_M))
        targets = table.take(rows)
        recent = targets["last_seen_s"] >= camera.time_s - recent_s
        if camera.time_s - self._mapped_s > RECENT_S:  # The tracker saw the frames that had no usable pose.
            tracked = np.isin(targets["track_id"], sightings.track_ids)
            recent |= tracked & (targets["last_seen_s"] >= self._mapped_s - recent_s)
        return Expected.of(rows, targets, camera, recent, self._usual_swing_m2)

    def _absence_rates(
        self, expected: Expected, unseen: Mask, camera: CameraState, in_view: InView
    ) -> Floats:
        """Returns how much it counts against each target that this frame does not show it, from 0 to 1."""
        targets, rates = expected.targets, np.zeros(len(unseen))
        present = (
            (targets["id"] > 0)
            & (targets["reported"] != State.PICKED)
            & (targets["absent_s"] < MISSING_AFTER_S)
        )
        if len(which := np.flatnonzero(unseen & present)):
            doubts_m = (expected.sways_m + 2 * expected.lateral_sd_m)[which]
            which = which[in_view(expected.offsets_m[which], expected.radii_m[which], doubts_m)]
            centres_m, origin_m = targets["sphere_m"][which, :3], camera.pose.translation_m
            apart = viewpoints.separations(self.store.viewpoints[expected.rows[which]], centres_m, origin_m)
            rates[which] = np.where(apart.min(axis=1) < FAMILIAR, 1, UNFAMILIAR_RATE)
        return rates

    def _count_absences(
        self,
        expected: Expected,
        sightings: Sightings,
        pairs: Pairs,
        camera: CameraState,
        in_view: InView,
        duration_s: float,
    ) -> None:
        unseen = np.ones(len(expected.rows), np.bool_)
        unseen[pairs.targets] = False
        rates = self._absence_rates(expected, unseen, camera, in_view)
        if not rates.any():
            return
        # A box on the line of sight excuses a target, unless it is a listed fruit that is further away.
        box_ranges_m = np.zeros(len(sightings))
        box_ranges_m[pairs.boxes] = (expected.ranges_m * (expected.targets["id"] > 0))[pairs.targets]
        near = pair_nearby(expected, sightings, 1.2 * expected.radii_m * (rates > 0))
        rates[near.targets[box_ranges_m[near.boxes] < expected.ranges_m[near.targets]]] = 0
        self.store.table["absent_s"][expected.rows] += rates * duration_s

    def _mark_seen(
        self, expected: Expected, sightings: Sightings, pairs: Pairs, camera: CameraState, duration_s: float
    ) -> None:
        """Records the sightings of matched targets, and how far they have swung."""
        table, rows, boxes = self.store.table, expected.rows[pairs.targets], pairs.boxes
        swings_m = expected.swings_m(pairs.targets, sightings.bearings[boxes])
        table["swing_m"][rows], table["track_id"][rows] = swings_m, sightings.track_ids[boxes]
        table["last_seen_s"][rows], table["absent_s"][rows] = camera.time_s, 0
        table["sightings"][rows] += 1

        offsets_m, radii_m = expected.offsets_m[pairs.targets], expected.radii_m[pairs.targets, None]
        spans_m = np.abs(sightings.planes[boxes] @ offsets_m[:, :, None])[:, :, 0]
        # A leaf moves a box's middle by as much as it takes from half its size, and that is not sway.
        unexplained_m = np.maximum(spans_m[:, :2] - np.abs(radii_m - spans_m[:, 2:]), 0)
        noise_m2 = camera.position_variance_m2 + camera.angle_variance_rad2 * squared_lengths(offsets_m)
        excess_m2 = squared_lengths(unexplained_m) - noise_m2
        # A miss that the frame's time or a wrong range may explain does not raise the estimate.
        timing_m2 = squared_lengths(expected.sweeps_m_s[pairs.targets]) * camera.latency.frame_variance_s2
        doubt_m2 = timing_m2 + expected.lateral_sd_m[pairs.targets] ** 2
        excess_m2 = np.maximum(excess_m2 - doubt_m2, np.minimum(excess_m2, table["swing_variance_m2"][rows]))
        durations_s = duration_s * sightings.whole[boxes]
        watched_s = table["watched_s"][rows] = table["watched_s"][rows] + durations_s
        shares = durations_s / np.minimum(watched_s, SWAY_MEMORY_S)
        table["swing_variance_m2"][rows] += shares * (excess_m2 - table["swing_variance_m2"][rows])
        table["score"][rows] += shares * (sightings.scores[boxes] - table["score"][rows])
        if len(known := rows[watched_s > SWING_S / 2]):
            self._usual_swing_m2 = max(float(middle_value(table["swing_variance_m2"][known])), 0)

    def _start_targets(
        self, expected: Expected, sightings: Sightings, unmatched: Mask, camera: CameraState
    ) -> tuple[Indices, Indices]:
        """Starts a tentative target for each of these boxes. Returns the new rows, and their boxes."""
        if unmatched.any():
            # A box that lost a close contest for a target is that target's or a rival's, and not a new fruit.
            contested = pair_nearby(expected, sightings, 0.6 * expected.radii_m * expected.recent)
            unmatched[contested.boxes] = False
        boxes = np.flatnonzero(unmatched)
        if not len(boxes):
            return boxes, boxes
        rows = self.store.allocate(len(boxes), camera.time_s - RECENT_S)
        self._place_by_size(rows, sightings, boxes[: len(rows)], camera)
        self.store.table["id"][rows], self.store.table["first_seen_s"][rows] = TENTATIVE, camera.time_s
        return rows, boxes[: len(rows)]

    def _place_by_size(
        self, rows: Indices, sightings: Sightings, boxes: Indices, camera: CameraState
    ) -> None:
        """Puts targets where fruit of the usual size would give these boxes, with no viewpoint yet."""
        table, radius_m = self.store.table, self._settings.fruit_diameter_mm / 2000
        offsets_m = sightings.bearings[boxes] * (radius_m / sightings.sines[boxes, None])
        table["sphere_m"][rows, :3], table["sphere_m"][rows, 3] = (
            camera.pose.translation_m + offsets_m,
            radius_m,
        )
        table["track_id"][rows], table["score"][rows] = sightings.track_ids[boxes], sightings.scores[boxes]
        table["last_seen_s"][rows], table["watched_s"][rows] = camera.time_s, 1e-3
        table["sightings"][rows] += 1
        table["swing_m"][rows] = table["swing_variance_m2"][rows] = self.store.viewpoints[rows] = 0

    def _pool(
        self, rows: Indices, sightings: Sightings, boxes: Indices, camera: CameraState, duration_s: float
    ) -> Indices:
        """Adds each box to its target's viewpoints. Returns which viewpoint took each."""
        if not len(rows):
            return rows
        store, centres_m = self.store, self.store.table["sphere_m"][rows, :3]
        return viewpoints.add_boxes(store.viewpoints, rows, centres_m, sightings, boxes, camera, duration_s)

    def _fit(self, rows: Indices, newest: Indices, bearings: Floats, camera: CameraState) -> None:
        """Fits the spheres of targets that were just seen, from these viewpoints and in these directions."""
        if not len(rows):
            return
        self._fitted_s = camera.time_s
        table, origin_m, fruit = self.store.table, camera.pose.translation_m, np.arange(len(rows))
        pooled = self.store.viewpoints[rows]
        spheres = self._refine(rows, pooled, camera)
        offsets_m = spheres.states_m[:, :3] - origin_m
        table["swing_m"][rows] = bearings * lengths(offsets_m)[:, None] - offsets_m
        scores = pooled[:, viewpoints.SCORE] / np.maximum(pooled[:, viewpoints.WEIGHT], 1e-9)
        clearest = (spheres.visible_shares * scores).argmax(axis=1)
        table["visible_share"][rows] = spheres.visible_shares[fruit, newest]
        table["best_visible_share"][rows] = spheres.visible_shares.max(axis=1)
        table["clearest_direction"][rows] = -spheres.directions[fruit, :, clearest]

    def _refine(self, rows: Indices, pooled: Floats, camera: CameraState) -> Spheres:
        table, latency = self.store.table, camera.latency
        sway_m2 = assumed_swing_m2(
            table["swing_variance_m2"][rows], table["watched_s"][rows], self._usual_swing_m2
        )
        spheres = refine_spheres(
            pooled, table["sphere_m"][rows], sway_m2, camera.time_s, latency, self._settings
        )
        table["sphere_m"][rows], table["covariance_m2"][rows] = spheres.states_m, spheres.covariances_m2
        table["latency_sd_s"][rows], table["fitted_swing_m2"][rows] = latency.sd_s, sway_m2
        return spheres

    def _refit_outdated(self, camera: CameraState) -> None:
        """Fits again some targets that left the view before the latency or the wind was known."""
        table = self.store.table
        outdated = table["latency_sd_s"] > REFIT_RATIO * camera.latency.sd_s
        rows = np.flatnonzero((table["id"] > 0) & (table["last_seen_s"] > camera.time_s - SAME_WIND_S))
        swings_m2 = assumed_swing_m2(
            table["swing_variance_m2"][rows], table["watched_s"][rows], self._usual_swing_m2
        )
        outdated[rows] |= swings_m2 > REFIT_RATIO * table["fitted_swing_m2"][rows] + UNSEEN_SWING_M**2
        self._refit(np.flatnonzero(outdated)[:MAX_REFITS], camera)

    def _refit(self, rows: Indices, camera: CameraState) -> None:
        for _ in range(REFIT_STEPS if len(rows) else 0):
            self._refine(rows, self.store.viewpoints[rows], camera)

    def _settle_identities(self, expected: Expected, camera: CameraState) -> None:
        """Joins targets that prove to be one fruit, and gives ids to tentative ones that prove to be new."""
        table, rows = self.store.table, expected.rows
        seen = table["last_seen_s"][rows] == camera.time_s
        counts = table["sightings"][rows]
        tentative = table["id"][rows] == TENTATIVE
        due = camera.time_s - self._recognised_s >= RECOGNISE_EVERY_S
        if not (due or (seen & tentative & (counts == MIN_SIGHTINGS)).any()):
            return
        self._recognised_s = camera.time_s
        self._refit_outdated(camera)
        # A fruit that this one frame missed is still a rival to its neighbours.
        lately = table["last_seen_s"][rows] > camera.time_s - TENTATIVE_EXPIRY_S
        lately &= table["reported"][rows] != State.PICKED
        young = rows[lately]
        unseen = ~seen & (table["id"][rows] > 0)
        old = rows[unseen]
        ready = (table["last_seen_s"][young] == camera.time_s) & (table["sightings"][young] >= MIN_SIGHTINGS)
        found = recognise(table.take(young), table.take(old), expected.clear_size_gates[unseen], camera)
        table["claiming"][young] = found.claiming
        same = found.same.select(ready[found.same.boxes])
        for kept, dropped in zip(old[same.targets], young[same.boxes], strict=True):
            self._early.join(kept, dropped, table["first_seen_s"][dropped])
            self.store.join(kept, dropped, camera.pose.translation_m)
        self.store.free(old[found.superseded])
        decided = ~found.undecided | (table["watched_s"][young] > UNDECIDED_S)
        # An id for a glimpse that may be off by a whole fruit could never be recognised again.
        placed = expected.sure[lately] | (table["watched_s"][young] >= WORTH_LISTING_S)
        self.store.give_ids(young[ready & decided & placed & (table["id"][young] == TENTATIVE)])

    def _begin_again(self, rows: Indices, sightings: Sightings, boxes: Indices, camera: CameraState) -> None:
        """Forgets what a move of the platform has made wrong. Only these rows, still in view, remain."""
        self.moves += 1
        self._early = EarlyFrames()
        self._mapped_s = camera.time_s
        self.store.free(np.setdiff1d(np.arange(len(self.store.table)), rows))
        self._place_by_size(rows, sightings, boxes, camera)
        self._fit(rows, self._pool(rows, sightings, boxes, camera, 1e-3), sightings.bearings[boxes], camera)
