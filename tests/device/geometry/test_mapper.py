"""The map, on the boxes of perfect spheres. The base frame has x right, y down and z ahead."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.map_inputs import Clear, FrameBoxes, PoseBatch, Report
from walnut_edge.geometry.mapper import Mapper
from walnut_edge.geometry.poses import Pose
from walnut_edge.geometry.ranging import fit_cones
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.geometry.targets import State, still_there
from walnut_edge.geometry.transform import Transform

SIZE_PX, FOCAL_PX, FPS = (640, 360), 500.0, 15
LENS = Lens(Calibration.pinhole(*SIZE_PX, FOCAL_PX))
# x, y, z and radius. The first three touch.
NUTS_M = np.array(
    [
        (0.0, 0.0, 0.45, 0.0175),
        (0.045, 0.0, 0.45, 0.0275),
        (0.01, 0.04, 0.46, 0.0225),
        (-0.09, -0.07, 0.55, 0.025),
        (0.14, 0.07, 0.5, 0.019),
    ]
)
CHI2_99 = 11.34


class Orchard:
    """Shows a mapper some nuts from a moving camera, with noisy boxes and poses, in made-up time."""

    def __init__(self, nuts_m=NUTS_M, seed=0, latency_s=None, **settings):
        self.mapper = Mapper(LENS, LocateSettings(**settings))
        self.nuts_m, self.present = nuts_m.copy(), np.ones(len(nuts_m), bool)
        self.time_s, self.sway_m, self.latency_s = 0.0, 0.0, latency_s
        self.spoil_pose = self.spoil_frame = self.spoil_boxes = lambda given: given
        self.nuts_of = {}  # for each target, the nuts whose boxes it has had
        self._path = [(0.0, 0.0)]  # times, and the camera's x
        self._tracks = np.arange(len(nuts_m))  # A track's id, modulo the number of nuts, is its nut.
        self._rng = np.random.default_rng(seed)
        mount = self.mapper.settings.mount
        self._unmount = mount.transform.inverse() if mount else Transform()

    def go(self, x_m=None, seconds=1.0, drive_m=(0, 0, 0)):
        """Moves the camera steadily. Driving moves the nuts past it, and no pose tells of that."""
        self._path.append((self.time_s + seconds, self._path[-1][1] if x_m is None else x_m))
        for _ in range(frames := round(seconds * FPS)):
            self.nuts_m[:, :3] -= np.divide(drive_m, frames)
            poses = (self.spoil_pose(self._pose(self.time_s + step / (6 * FPS))) for step in range(1, 7))
            self.time_s += 1 / FPS
            self.mapper.apply(PoseBatch(tuple(filter(None, poses)), self.time_s))
            self.mapper.apply(self.spoil_frame(self._frame()))
            targets = self.targets
            for target in targets[targets["last_seen_s"] == self.mapper.snapshot().time_s]:
                self.nuts_of.setdefault(int(target["id"]), set()).add(
                    int(target["track_id"]) % len(self.nuts_m)
                )
        return self

    def survey(self):
        return self.go(0, 0.6).go(0.1, 1).go(0.1, 1)

    @property
    def targets(self):
        return self.mapper.snapshot().targets

    def id_of(self, nut):
        [target_id] = [target_id for target_id, nuts in self.nuts_of.items() if nut in nuts]
        return target_id

    def state_of(self, nut):
        [state] = self.mapper.snapshot().states[self.targets["id"] == self.id_of(nut)]
        return state

    def errors_m(self):
        nuts = [min(self.nuts_of[target_id]) for target_id in self.targets["id"]]
        return self.targets["sphere_m"] - self.nuts_m[nuts]

    def worst_error_m(self):
        return np.linalg.norm(self.errors_m()[:, :3], axis=1).max()

    def chi2(self):
        errors_m, covariances = self.errors_m()[:, :3], self.targets["covariance_m2"][:, :3, :3]
        return np.einsum("ni,nij,nj->n", errors_m, np.linalg.inv(covariances), errors_m)

    def ids_are_one_to_one(self):
        return sorted(nut for nuts in self.nuts_of.values() for nut in nuts) == list(range(len(self.nuts_m)))

    def _camera_m(self, time_s):
        return np.array([np.interp(time_s, *zip(*self._path, strict=True)), 0, 0])

    def _pose(self, time_s):
        place_m, turn_rad = self._rng.normal(0, [[0.001], [0.0035]], (2, 3))
        flange = Transform.from_rotation_vector(self._camera_m(time_s) + place_m, turn_rad) @ self._unmount
        return Pose(time_s, tuple(flange.translation_m), tuple(flange.rotation_xyzw))

    def _frame(self):
        exposure_s = self.time_s - (self.latency_s or 0)
        offsets_m = self.nuts_m[:, :3] - self._camera_m(exposure_s)
        offsets_m[:, 0] += self.sway_m * np.sin(4 * exposure_s + self.nuts_m[:, 1])
        middles = np.arctan2(offsets_m[:, :2], offsets_m[:, 2:])
        halves = np.arcsin(self.nuts_m[:, 3:] / np.hypot(offsets_m[:, :2], offsets_m[:, 2:]))
        boxes = FOCAL_PX * np.tan(np.hstack([middles - halves, middles + halves]).clip(-1.5, 1.5))
        boxes = self.spoil_boxes(boxes + np.tile(SIZE_PX, 2) / 2 + self._rng.normal(0, 0.5, boxes.shape))
        seen = self.present & (boxes[:, 0] > 0) & (boxes[:, 2] < SIZE_PX[0])
        self._tracks[~seen] += len(seen)
        cones, scores = fit_cones(boxes[seen], SIZE_PX, LENS), np.full(seen.sum(), 0.9, np.float32)
        return FrameBoxes(self.time_s, self.latency_s is None, SIZE_PX, cones, scores, self._tracks[seen])


def shifted(by_m):
    return lambda pose: replace(pose, translation_m=tuple(np.add(pose.translation_m, by_m)))


@pytest.mark.parametrize("seed", range(3))
def test_ten_centimetres_of_travel_measure_place_and_size(seed):
    mount = {"translation_m": (0.05, -0.1, 0.02), "rotation_xyzw": (0.5, -0.5, 0.5, 0.5)}
    orchard = Orchard(seed=seed, mount=mount).survey()
    assert orchard.ids_are_one_to_one()
    assert orchard.worst_error_m() < 0.008
    assert np.abs(orchard.errors_m()[:, 3]).max() < 0.001
    assert orchard.chi2().max() < CHI2_99
    assert orchard.mapper.snapshot().sways_m.max() < 0.004
    assert orchard.targets["visible_share"].min() > 0.9


def test_a_still_camera_stays_unsure_of_range():
    orchard = Orchard().go(0, 12)
    assert orchard.mapper.snapshot().sds_m.min() > 0.03
    assert orchard.chi2().max() < CHI2_99
    covariances = orchard.targets["covariance_m2"][:, :3, :3]
    np.testing.assert_allclose(orchard.mapper.snapshot().sds_m ** 2, np.linalg.eigvalsh(covariances)[:, -1])


@pytest.mark.parametrize("latency_s", [0, 0.2, -0.15])
def test_an_unknown_latency_is_measured(latency_s):
    orchard = Orchard(latency_s=latency_s)
    # A negative latency stands for poses that are stamped late.
    orchard.latency_s, late_s = max(latency_s, 0), max(-latency_s, 0)
    orchard.spoil_pose = lambda pose: replace(pose, time_s=pose.time_s + late_s)
    orchard.survey().go(-0.05, 1).go(None, 1).go(0.1, 1).go(None, 1)
    assert orchard.mapper.pose_status().latency.mean_s == pytest.approx(latency_s, abs=0.015)
    assert orchard.ids_are_one_to_one()
    assert orchard.worst_error_m() < 0.008


def test_a_latency_that_cannot_be_measured_widens_the_covariance():
    orchard = Orchard(latency_s=0.15)
    orchard._path = [(-1, -0.3), (0, -0.15)]
    assert orchard.go(0.15, 2).worst_error_m() > 0.01
    assert orchard.chi2().max() < CHI2_99


def test_a_leaf_that_slides_over_a_nut_does_not_pull_it_nearer():
    orchard = Orchard(np.array([(0.01, -0.07, 0.45, 0.025)]))

    def hide_right_side(boxes):
        boxes[:, 2] -= 0.4 * (boxes[:, 2] - boxes[:, 0]) * np.clip(orchard.time_s - 0.6, 0, 1)
        return boxes

    orchard.spoil_boxes = hide_right_side
    [target] = orchard.survey().targets
    # Taken for parallax, the 10 mm by which the box's middle moves would put the nut 41 mm too near.
    assert orchard.worst_error_m() < 0.015
    assert orchard.chi2().max() < CHI2_99
    assert target["visible_share"] < 0.65 and target["best_visible_share"] > 0.9
    assert target["clearest_direction"][0] < 0.02  # towards the start, at x = 0
    assert orchard.mapper.snapshot().sways_m[0] < 0.004


@pytest.mark.parametrize("sway_m", [0, 0.03])
def test_ids_last_out_of_view_and_stay_with_their_nuts(sway_m):
    orchard = Orchard()
    orchard.sway_m = sway_m
    orchard.survey().go(-0.05, 2).go(1.2, 2).go(1.2, 2).go(0.05, 2).go(0.05, 3)
    assert orchard.ids_are_one_to_one()
    assert set(orchard.mapper.snapshot().states) == {State.OPEN}
    assert (orchard.targets["last_seen_s"] > orchard.time_s - 0.3).all()
    np.testing.assert_allclose(orchard.mapper.snapshot().sways_m, sway_m, atol=0.008)
    assert orchard.chi2().max() < CHI2_99


def test_a_tracker_that_swaps_two_touching_nuts_does_not_swap_their_ids():
    orchard = Orchard().survey()
    before = orchard.targets
    swap = np.array([1, 0, 2, 3, 4])
    orchard.spoil_frame = lambda frame: replace(frame, track_ids=frame.track_ids[swap])
    after = orchard.go(0, 2).targets
    assert after["id"].tolist() == before["id"].tolist()
    np.testing.assert_allclose(after["sphere_m"], before["sphere_m"], atol=0.008)
    assert (after["last_seen_s"] > orchard.time_s - 0.3).all()


def test_a_nut_goes_missing_only_where_it_was_looked_for_and_may_return():
    orchard = Orchard().survey()
    orchard.present[0] = False
    orchard.spoil_frame = lambda frame: replace(frame, searched=lambda centres, _: centres[:, 0] > 400)
    assert orchard.go(None, 3).state_of(0) == State.OPEN
    orchard.spoil_frame = lambda frame: frame
    assert orchard.go(None, 2).state_of(0) == State.MISSING
    assert [orchard.state_of(nut) for nut in range(1, 5)] == [State.OPEN] * 4
    orchard.mapper.apply(Report(orchard.time_s, orchard.id_of(0), "failed"))
    assert orchard.state_of(0) == State.MISSING
    orchard.present[0] = True
    assert orchard.go(None, 0.6).state_of(0) == State.FAILED
    assert orchard.ids_are_one_to_one()


@pytest.mark.parametrize("reported", [True, False])
def test_the_nut_behind_one_that_has_gone_gets_its_own_id(reported):
    orchard = Orchard(np.array([(0.1, 0, 0.25, 0.024), (0.105, 0, 0.3, 0.022)]))
    orchard.present[1] = False
    first = orchard.survey().id_of(0)
    orchard.present[:] = False, True
    if reported:
        orchard.mapper.apply(Report(orchard.time_s, first, "picked"))
    orchard.go(None, 1).go(0.02, 1).go(None, 4)
    assert orchard.ids_are_one_to_one()
    assert orchard.state_of(0) == (State.PICKED if reported else State.MISSING)
    assert not still_there(orchard.targets).any()


def test_reports_count_attempts_and_a_nut_that_stayed_is_flagged():
    orchard = Orchard().survey()
    target_id = orchard.id_of(3)
    reports = (Report(orchard.time_s, target_id, state) for state in ("failed", "open", "picked", "picked"))
    assert [int(orchard.mapper.apply(report)["attempts"][0]) for report in reports] == [1, 1, 2, 2]
    assert not len(orchard.mapper.apply(Report(orchard.time_s, 0, "picked")))
    targets = orchard.go(None, 1.4).targets
    assert targets["id"][still_there(targets)].tolist() == [target_id]
    assert orchard.state_of(3) == State.PICKED and orchard.ids_are_one_to_one()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda pose: None,
        shifted((0.04, 0, 0)),
        shifted((0, 0, 0.2)),
        shifted((3, 0, 0)),
        lambda pose: replace(pose, rotation_xyzw=(0, 1, 0, 0)),
        lambda pose: replace(pose, translation_m=(0.1, 0, 0)),  # frozen, while the arm moves
    ],
)
def test_a_spell_of_bad_poses_leaves_the_map_right(spoil):
    orchard = Orchard().survey()
    orchard.spoil_pose = spoil
    assert orchard.go(-0.05, 1.2).chi2().max() < CHI2_99
    assert orchard.time_s - orchard.mapper.snapshot().time_s > 0.5
    orchard.spoil_pose = lambda pose: pose
    assert orchard.go(None, 1).worst_error_m() < 0.008
    assert orchard.ids_are_one_to_one()


def test_an_arm_that_reports_twice_a_second_is_mapped_from_its_stops():
    orchard = Orchard()
    orchard.spoil_pose = lambda pose: pose if round(pose.time_s * 6 * FPS) % (3 * FPS) == 1 else None
    orchard.go(0, 2).go(0.1, 1).go(None, 3)
    assert orchard.ids_are_one_to_one()
    assert orchard.mapper.snapshot().sds_m.max() < 0.02
    assert orchard.chi2().max() < CHI2_99


def test_poses_that_come_seconds_late_are_still_used():
    orchard, held = Orchard(), []
    orchard.spoil_pose = held.append
    assert not len(orchard.survey().targets)
    orchard.mapper.apply(PoseBatch(tuple(held), orchard.time_s))
    orchard.spoil_pose = lambda pose: pose
    assert orchard.go(None, 0.6).worst_error_m() < 0.008


@pytest.mark.parametrize(
    ("drive_m", "seconds"), [((0.04, 0, 0), 0.4), ((0.12, 0, 0), 4), ((0, 0, 0.12), 1), ((0.9, 0, 0), 1)]
)
def test_no_old_position_outlives_a_drive(drive_m, seconds):
    nuts_m = np.concatenate([NUTS_M, np.add(NUTS_M * (1, -1, 1, 1), (0.95, 0, 0, 0))])
    orchard = Orchard(nuts_m).survey().go(0.95, 1.4).go(0.95, 0.6).go(0.1, 1.4).go(None, 1)
    assert len(orchard.targets) == 10
    orchard.go(None, seconds, drive_m).go(None, 3).go(0, 1).go(None, 1)
    assert orchard.mapper.snapshot().moves
    assert len(orchard.targets) == 5
    assert orchard.chi2().max() < CHI2_99
    assert all(len(nuts) == 1 for nuts in orchard.nuts_of.values())


def test_a_drive_never_looks_sure_while_it_lasts():
    orchard = Orchard().survey()
    for _ in range(12):
        orchard.go(None, 0.4, (0.012, 0, 0))
        assert orchard.mapper.snapshot().disagreed_for_s or orchard.chi2().max() < CHI2_99


def test_a_full_map_forgets_the_oldest_and_clearing_reuses_no_id():
    nuts_m = np.array([(0.15 * index, 0, 0.5, 0.02) for index in range(24)])
    orchard = Orchard(nuts_m, max_targets=10).go(3.3, 6).go(None, 0.4)
    assert len(orchard.targets) <= 10
    assert orchard.targets["sphere_m"][:, 0].min() > 1.8 and orchard.id_of(23) in orchard.targets["id"]
    newest = orchard.mapper.apply(Clear(orchard.time_s))["id"].max()
    assert not len(orchard.targets)
    assert orchard.go(None, 0.6).targets["id"].min() > newest


def test_the_journal_gives_the_same_map_again():
    orchard, journal = Orchard(latency_s=0.1), []
    orchard.mapper.journal = journal.append
    orchard.survey().mapper.apply(Report(orchard.time_s, 1, "failed"))
    orchard.go(0, 1)
    again = Mapper(LENS, LocateSettings())
    for given in journal:
        again.apply(given)
    assert again.snapshot().targets.tobytes() == orchard.targets.tobytes()


@pytest.mark.parametrize("seed", range(3))
def test_random_boxes_and_poses_never_give_a_number_that_is_not_finite(seed):
    rng, mapper = (
        np.random.default_rng(seed),
        Mapper(LENS, LocateSettings(fruit_diameter_sd_mm=0, pose_sd_mm=0)),
    )
    corners = rng.uniform(0, (640, 360), (12, 2))
    sides = rng.uniform(0, 1, (12, 2)) ** 3 * 400
    for time_s in np.arange(100) / 10:
        place_m = rng.normal((0.05 * time_s * seed, 0, 0), 0.004)
        mapper.apply(PoseBatch((Pose(time_s, tuple(place_m), (0, 0, 0, 1)),), time_s))
        corners += rng.normal(0, 3, corners.shape)
        kept = np.flatnonzero(rng.random(12) < rng.random() * 2)
        cones = fit_cones(np.hstack([corners, corners + sides])[kept], SIZE_PX, LENS)
        mapper.apply(FrameBoxes(time_s, False, SIZE_PX, cones, rng.random(len(kept), np.float32), kept))
        snapshot = mapper.snapshot()
        assert np.isfinite(snapshot.targets["sphere_m"]).all() and (snapshot.sds_m > 0).all()
    assert mapper.pose_status().frames["mapped"] > 10


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [("plumb_bob", (-0.2, 0.05, 0.002, -0.001, 0)), ("equidistant", (0.03, 0, 0, 0))],
)
def test_projecting_undoes_back_projecting(model, coefficients):
    matrix = {"rows": 1, "cols": len(coefficients), "data": coefficients}
    fields = LENS.calibration.model_dump() | {"distortion_model": model, "distortion_coefficients": matrix}
    lens, points_px = Lens(Calibration(**fields)), np.random.default_rng(0).uniform(0, SIZE_PX, (50, 2))
    np.testing.assert_allclose(lens.pixels(3 * lens.rays(points_px)), points_px, atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_nuts_passed_before_the_latency_was_known_are_placed_again(seed):
    # The arm is already at speed when they come into view, and stops only in front of the last ones.
    nuts_m = np.concatenate([np.add(NUTS_M, (0.6, 0, 0, 0)), np.add(NUTS_M, (1.6, 0, 0, 0))])
    orchard = Orchard(nuts_m, seed, latency_s=0.15).go(1.6, 3.2).go(1.6, 2)
    passed = orchard.targets[orchard.targets["sphere_m"][:, 0] < 1]
    errors_m = np.linalg.norm(passed["sphere_m"][:, None] - nuts_m[:5], axis=2).min(axis=0)
    assert errors_m.max() < 0.008
    assert orchard.mapper.snapshot().sways_m.max() < 0.005
    assert orchard.go(0.6, 2).go(0.6, 1).ids_are_one_to_one()
    assert {orchard.id_of(nut) for nut in range(5)} == set(passed["id"])
    assert orchard.chi2().max() < CHI2_99


def test_steady_motion_does_not_unsettle_a_known_latency():
    nuts_m = np.concatenate([NUTS_M, np.add(NUTS_M, (1.3, 0, 0, 0))])
    orchard = Orchard(nuts_m, latency_s=0.12).survey().go(0, 1).go(0, 1)
    known = orchard.go(0.7, 2).go(0.7, 3).mapper.pose_status().latency
    for x_m in (1.9, 0.7, 1.9, 0.7):  # Each turn is out of sight of all nuts.
        latency = orchard.go(x_m, 3).mapper.pose_status().latency
        assert (latency.mean_s, latency.sd_s) == (known.mean_s, known.sd_s)
    assert known.mean_s == pytest.approx(0.12, abs=0.015)


def test_poses_and_polls_do_not_wait_for_a_frame():
    orchard = Orchard().survey()
    mapper, before, seen = orchard.mapper, orchard.mapper.snapshot(), []
    pose = Pose(orchard.time_s + 0.5, (0.1, 0, 0), (0, 0, 0, 1))

    def interrupt(given):  # The journal is called with the lock held.
        if isinstance(given, FrameBoxes):
            other = threading.Thread(
                target=lambda: seen.append((mapper.apply(PoseBatch((pose,), 0)), mapper.snapshot())[1])
            )
            other.start()
            other.join(20)

    mapper.journal = interrupt
    orchard.go(None, 1 / FPS)
    assert seen[0] is before and mapper.snapshot().time_s > before.time_s
    assert mapper.pose_status().newest == pose


def test_a_glimpse_too_vague_to_be_recognised_gets_no_id():
    orchard = Orchard(np.add(NUTS_M, (1, 0, 0, 0)), latency_s=0.15).go(3, 2.6)
    assert not len(orchard.targets)
    assert orchard.go(1.05, 3).go(1.05, 2).ids_are_one_to_one()
