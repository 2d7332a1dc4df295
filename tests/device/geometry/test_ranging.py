import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.geometry.calibration import Calibration, CalibrationError, Matrix
from walnut_edge.geometry.ranging import locate
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.track.tracker import Tracker

SIZE_PX = (1280, 720)
BLANK = np.zeros((720, 1280, 3), np.uint8)
PINHOLE = Calibration.pinhole(*SIZE_PX, 900)


def lens(model, *coefficients):
    update = {"distortion_model": model, "distortion_coefficients": Matrix.of(np.array([coefficients]))}
    return PINHOLE.model_copy(update=update)


def box_of(centre_m, diameter_m=0.045, calibration=PINHOLE):
    """Projects points all over the sphere."""
    directions = np.random.default_rng(0).normal(size=(3000, 1, 3))
    surface = centre_m + directions / np.linalg.norm(directions, axis=2, keepdims=True) * diameter_m / 2
    project = (
        cv2.fisheye.projectPoints if calibration.distortion_model == "equidistant" else cv2.projectPoints
    )
    k, d = (
        np.reshape(calibration.camera_matrix.data, (3, 3)),
        np.array(calibration.distortion_coefficients.data),
    )
    points = project(surface, np.zeros(3), np.zeros(3), k, d)[0].reshape(-1, 2) + 0.5
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def see(*boxes, tracker=None, time_s=0, calibration=PINHOLE, **config):
    boxes = np.reshape(boxes, (-1, 4))
    tracked = (tracker or Tracker()).update(boxes, BLANK, time_s)
    return locate(
        boxes, np.ones(len(boxes)), tracked.occlusion, SIZE_PX, None, calibration, LocateSettings(**config)
    )


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    st.floats(-0.55, 0.55),
    st.floats(-0.28, 0.28),
    st.floats(0.3, 3),
    st.sampled_from(
        [PINHOLE, lens("plumb_bob", -0.2, 0.05, 0.001, 0, 0), lens("equidistant", 0.02, 0, 0, 0)]
    ),
)
def test_a_sphere_is_found_where_it_is(x_per_z, y_per_z, z_m, calibration):
    centre_m = np.array([x_per_z, y_per_z, 1]) * z_m
    located = see(box_of(centre_m, calibration=calibration), calibration=calibration)
    assert np.linalg.norm(located.positions_m[0] - centre_m) < 0.02 * z_m
    assert located.bearings[0] == pytest.approx(centre_m / np.linalg.norm(centre_m), abs=0.003)


def test_no_fruit():
    assert see(reach={"radius_m": 1}).positions_m.shape == (0, 3)


def test_a_half_hidden_nut_keeps_its_range_and_gains_doubt():
    clear = box_of([0, 0, 0.7])
    half = np.array([*clear[:2], (clear[0] + clear[2]) / 2, clear[3]])
    whole, hidden = see(clear), see(half)
    assert hidden.ranges_m[0, 0] == pytest.approx(0.7, rel=0.01)
    assert (whole.doubtful[0], hidden.doubtful[0]) == (False, True)
    assert hidden.ranges_m[0, 1] < 0.8 * whole.ranges_m[0, 1]


def test_history_keeps_a_shrunken_box_from_reading_as_far():
    tracker, clear = Tracker(), box_of([0, 0, 0.7])
    corner = clear - [0, 0, 20, 20]
    for frame, box in enumerate([clear] * 5 + [corner] * 10):
        located = see(box, tracker=tracker, time_s=frame / 30)
    assert see(corner).ranges_m[0, 0] > 1
    assert located.ranges_m[0, 0] == pytest.approx(0.7, rel=0.05)
    assert located.doubtful[0]


@pytest.mark.parametrize("depths_m", [np.linspace(0.9, 0.45, 30), np.linspace(0.45, 0.9, 30)])
def test_history_follows_a_camera_that_moves_in_or_out(depths_m):
    tracker = Tracker()
    for frame, z_m in enumerate(depths_m):
        located = see(box_of([0, 0, z_m]), tracker=tracker, time_s=frame / 30)
        assert located.ranges_m[0, 0] == pytest.approx(z_m, rel=0.08)


def test_the_edge_withholds_range_but_not_bearing():
    located = see([0, 300, 30, 350], reach={"radius_m": 100})
    assert np.isnan(located.ranges_m).all() and np.isnan(located.positions_m).all()
    assert located.bearings[0, 0] < -0.5
    assert not located.reachable[0]


def test_the_interval_holds_as_often_as_it_claims():
    rng, held = np.random.default_rng(0), []
    for _ in range(600):
        z_m = rng.uniform(0.4, 1.5)
        side_px = 900 * rng.normal(0.045, 0.005) / z_m
        shown = rng.uniform(0.4, 1, 2) ** [1, 0.5] if rng.random() < 0.3 else np.ones(2)
        extent = side_px * shown * rng.normal(1, 0.03, 2) + rng.normal(0, 0.7, 2)
        _, near_m, far_m = see([640, 360, *(extent + np.array([640, 360]))]).ranges_m[0]
        held.append(near_m <= z_m <= far_m)
    assert 0.93 < np.mean(held) < 0.99


def test_the_mount_and_the_reach_volume():
    # The usual ROS mount: the camera looks along the robot's x, and its y points down.
    mount = {"translation_m": (0.1, 0, 0.5), "rotation_xyzw": (-0.5, 0.5, -0.5, 0.5)}
    reach = {"min_m": (0, -1, 0), "max_m": (1, 1, 1)}
    located = see(box_of([0.2, -0.1, 0.7]), box_of([0, 0, 1.2]), mount=mount, reach=reach)
    assert located.robot_positions_m[0] == pytest.approx([0.8, -0.2, 0.6], abs=0.005)
    assert located.reachable.tolist() == [True, False]


def test_a_calibration_for_another_view_is_refused():
    whole, middle = (0, 0, 4608, 2592), (768, 432, 3072, 1728)
    known = PINHOLE.model_copy(update={"sensor_crop_px": whole})
    assert (known.scale_for((640, 360), whole), PINHOLE.scale_for(SIZE_PX, middle)) == (2, 1)
    for calibration, size_px, crop_px in [
        (known, SIZE_PX, middle),
        (known, (640, 480), whole),
        (PINHOLE, (640, 360), whole),
    ]:
        with pytest.raises(CalibrationError, match="the calibration is for"):
            calibration.scale_for(size_px, crop_px)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("image_width", "width", "image_width"),
        ("900.0", "0.0", "positive focal"),
        ("900.0", ".nan", "camera_matrix"),
        ("plumb_bob", "rational_polynomial", "needs 8 numbers"),
        ("[", "[[", "not YAML"),
    ],
)
def test_a_bad_calibration_file_names_its_fault(tmp_path, old, new, words):
    path = tmp_path / "camera.yaml"
    path.write_text(PINHOLE.to_yaml())
    assert Calibration.read(path) == PINHOLE
    path.write_text(PINHOLE.to_yaml().replace(old, new))
    with pytest.raises(CalibrationError, match=words):
        Calibration.read(path)
