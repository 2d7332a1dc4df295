import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.geometry.transform import Transform
from walnut_edge.pipeline.simulator import Simulator
from walnut_edge.synthetic.canopy import Canopy, look_at
from walnut_edge.synthetic.patches import PinholeCamera

HOME, SMALL = look_at((0, 0, 0), (1, 0, 0)), PinholeCamera(160, 90, 175)


@pytest.fixture(scope="module")
def canopy():
    return Canopy.row(seed=1, sway_m=0.03)


@pytest.mark.parametrize("range_m", [0.14, 0.4, 1.2])
def test_a_clear_nut_is_drawn_where_its_sphere_projects(canopy, range_m):
    nuts, lens = canopy.nuts(2.5), PinholeCamera(640, 480, 600)
    nut_id = nuts.positions_m[:, 0].argmin()
    centre_m, radius_m = nuts.positions_m[nut_id], nuts.diameters_m[nut_id] / 2
    pose = look_at(centre_m - (range_m, 0, 0), centre_m + range_m * np.array([0, 0.2, 0.1]), up=(0, 1, 2))
    view = canopy.view(pose, 2.5, lens)
    [row] = np.flatnonzero(view.ids == nut_id)
    x, y, z = (centre_m - pose[:3, 3]) @ pose[:3, :3]
    # The planes that touch a sphere and hold one of the picture's axes give the sides of its box.
    sides = [
        600 * np.tan(np.arctan2(offset, z) + sign * np.arcsin(radius_m / np.hypot(offset, z))) + middle
        for sign in (-1, 1)
        for offset, middle in ((x, 320), (y, 240))
    ]
    np.testing.assert_allclose(view.boxes[row], sides, atol=1)
    assert view.visible[row] > 0.95
    assert view.depth_m[int(240 + 600 * y / z), int(320 + 600 * x / z)] == pytest.approx(z, abs=radius_m / 4)


def test_nuts_have_real_sizes_and_some_are_clustered_or_hidden():
    canopy = Canopy.row(seed=2, length_m=4)
    nuts, view = canopy.nuts(), canopy.view(look_at((-1.5, 0, 0), (1, 0, 0)))
    assert 0.035 <= nuts.diameters_m.min() < 0.038 and 0.052 < nuts.diameters_m.max() <= 0.055
    gaps_m = np.linalg.norm(nuts.positions_m[:, None] - nuts.positions_m, axis=2) + np.eye(len(nuts.ids))
    nearest_m = (gaps_m - (nuts.diameters_m[:, None] + nuts.diameters_m) / 2).min(axis=1)
    assert nearest_m.min() > 0 and 0.3 < (nearest_m < 0.01).mean() < 0.9
    assert (view.visible > 0.9).any() and (view.visible < 0.5).any()


def test_sway_keeps_within_its_amplitude(canopy):
    moved_m = [(nuts := canopy.nuts(t)).positions_m - nuts.rest_positions_m for t in np.arange(0, 8, 0.1)]
    assert 0.025 < np.linalg.norm(moved_m, axis=2).max() <= 0.03


def test_a_seed_gives_one_picture_until_time_passes_or_a_nut_is_picked():
    canopy = Canopy.row(seed=1)
    before = canopy.view(HOME, 0, SMALL)
    assert np.array_equal(Canopy.row(seed=1).render(HOME, 0, SMALL), before.image)
    assert not np.array_equal(canopy.render(HOME, 1 / 30, SMALL), before.image)
    canopy.pick(before.ids[0])
    assert before.ids[0] not in [*canopy.view(HOME, 0, SMALL).ids, *canopy.nuts().ids]


def test_a_second_row_shows_through_the_first_and_crowns_show_from_above():
    rows = Canopy.row(seed=0, length_m=6, rows=2, leaf_cover=0.5)
    seen = rows.view(look_at((-1, 1, 0), (1, 1, 0)), 0, SMALL).ids
    assert set(np.round((rows.nuts().positions_m[seen, 0] - 0.6) / 3)) == {0, 1}
    above = Canopy.orchard(0, 4, 4).view(look_at((2, 2, 7), (2, 2, 0), up=(1, 0, 0)), 0, SMALL)
    assert len(above.ids) > 3 and 2.8 < np.median(above.depth_m) < 3.8


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.tuples(*[st.floats(-1, 2)] * 3), st.tuples(*[st.floats(-3, 3)] * 3))
def test_any_pose_renders_even_inside_the_leaves(canopy, translation_m, rotation_rad):
    simulator = Simulator(canopy, SMALL, Transform(), start_s=0)
    simulator.move(Transform.from_rotation_vector(translation_m, rotation_rad), 0, 1, 1)
    view = simulator.view(100)
    assert view.image.shape == (90, 160, 3) and ((view.visible > 0) & (view.visible <= 1)).all()


def test_the_arm_moves_at_its_speed_and_reports_the_stated_noise(canopy):
    simulator = Simulator(canopy, SMALL, Transform(), start_s=10)
    rotation = simulator.flange(10).rotation
    simulator.move(Transform(rotation, np.array([0, 0.4, 0])), 11, speed_m_s=0.2, turn_rad_s=1)
    simulator.move(Transform(rotation, np.array([0.1, 0.2, 0])), 12, speed_m_s=0.1, turn_rad_s=1)
    path_m = [simulator.flange(time_s).translation_m[:2] for time_s in (10.5, 11.5, 12.5, 14)]
    np.testing.assert_allclose(path_m, [(0, 0), (0, 0.1), (0.05, 0.2), (0.1, 0.2)], atol=1e-9)
    errors = []
    for pose in (simulator.read_pose(20, noise=1) for _ in range(400)):
        error = simulator.flange(20).inverse() @ Transform.from_xyzw(pose.translation_m, pose.rotation_xyzw)
        errors.append((*error.translation_m, *np.degrees(error.rotation_vector_rad), pose.time_s))
    np.testing.assert_allclose(np.std(errors, axis=0), [0.001] * 3 + [0.2] * 3 + [0.005], rtol=0.15)
