import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from walnut_edge.geometry.poses import HISTORY_S, NoPose, Pose, PoseBuffer
from walnut_edge.geometry.transform import Transform

vectors = st.tuples(*[st.floats(-3.2, 3.2)] * 3)
transforms = st.builds(Transform.from_rotation_vector, vectors, vectors)


def assert_same(a, b, tolerance=1e-9):
    np.testing.assert_allclose(a.rotation, b.rotation, atol=tolerance)
    np.testing.assert_allclose(a.translation_m, b.translation_m, atol=tolerance)


@given(transforms, transforms)
def test_transforms_compose_invert_and_convert(a, b):
    point = np.array([0.1, -0.2, 0.3])
    np.testing.assert_allclose((a @ b).apply(point), a.apply(b.apply(point)), atol=1e-9)
    assert_same(a @ a.inverse(), Transform())
    assert_same(Transform.from_xyzw(a.translation_m, a.rotation_xyzw), a)
    assert_same(Transform.from_rotation_vector(a.translation_m, a.rotation_vector_rad), a)
    assert_same(a.towards(b, 1), b)


def path(time_s):
    start = Transform.from_rotation_vector((0, 0, 0), (1, 2, 0))
    return Transform.from_rotation_vector((0.2 * time_s, 0, 1), (0, 0, 0.5 * time_s)) @ start


def poses_at(times_s, moved=path):
    return [Pose(t, tuple(moved(t).translation_m), tuple(moved(t).rotation_xyzw)) for t in times_s]


def buffer_of(poses):
    buffer = PoseBuffer()
    for pose in poses:
        buffer.add([pose])
    return buffer


@given(st.permutations(poses_at(np.arange(20) / 20) * 2))
def test_order_repeats_and_quaternion_signs_do_not_matter(poses):
    signed = [
        Pose(pose.time_s, pose.translation_m, tuple(np.multiply(pose.rotation_xyzw, (-1) ** index)))
        for index, pose in enumerate(poses)
    ]
    fitted = buffer_of(signed).at(0.512)
    assert_same(fitted.flange, path(0.512), 1e-5)
    np.testing.assert_allclose(fitted.velocity_m_s, (0.2, 0, 0), atol=1e-6)
    np.testing.assert_allclose(fitted.turn_rad_s, (0, 0, 0.5), atol=1e-3)


@pytest.mark.parametrize(("time_s", "reason"), [(-0.01, "missing"), (0.5, "missing"), (1.01, "not-yet")])
def test_a_pose_is_never_guessed(time_s, reason):
    assert buffer_of(poses_at([0, 0.1, 0.2, 0.9, 1])).at(time_s) == reason


def test_a_still_arm_may_report_slowly():
    assert_same(buffer_of(poses_at([0, 1], lambda _: path(0))).at(0.5).flange, path(0))


def test_a_jump_spoils_only_the_moments_near_it():
    buffer = buffer_of(poses_at(np.arange(100) / 100))
    buffer.add([Pose(0.505, (0.15, 0, 1), tuple(path(0.505).rotation_xyzw))])
    assert buffer.at(0.52) is NoPose.JUMPED
    assert_same(buffer.at(0.7).flange, path(0.7), 1e-5)


def test_old_poses_are_forgotten():
    buffer = buffer_of(poses_at(np.arange(0, 5 * HISTORY_S, 0.1)))
    assert buffer.at(HISTORY_S) is NoPose.MISSING
    assert_same(buffer.at(4.2 * HISTORY_S).flange, path(4.2 * HISTORY_S), 1e-4)
