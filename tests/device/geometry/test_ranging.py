import numpy as np
import pytest
from pydantic import ValidationError

from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.ranging import locate
from walnut_edge.geometry.settings import LocateSettings

PINHOLE = Calibration.pinhole(1280, 720, 900)
RATIONAL = (0.9, 0.2, 0.001, -0.002, 0.004, 1.25, 0.45, 0.03)
# The angle from the axis to a corner, and the lens.
LENSES = {
    "narrow": (17, 1400, "plumb_bob", 0, 0, 0, 0),
    "plain": (38, 600, "plumb_bob", -0.2, 0.05, 0.002, -0.001, 0),
    "wide with no distortion": (60, 240, "plumb_bob", 0, 0, 0, 0, 0),
    "wide": (72, 330, "rational_polynomial", *RATIONAL),
    "thin prism": (72, 330, "rational_polynomial", *RATIONAL, 0.003, -0.0002, -0.002, 0.0001),
    "tilted sensor": (72, 330, "rational_polynomial", *RATIONAL, 0.003, 0, -0.002, 0, 0.04, -0.03),
    "fisheye": (78, 270, "equidistant", 0.06, -0.01, 0.002, 0),
}


def see(*boxes, calibration=PINHOLE, **config):
    boxes, size_px = np.reshape(boxes, (-1, 4)), (calibration.image_width, calibration.image_height)
    return locate(boxes, np.ones(len(boxes)), size_px, Lens(calibration), LocateSettings(**config))


@pytest.mark.parametrize("name", LENSES)
def test_a_sphere_is_found_where_it_is_all_over_the_picture(name, camera, nuts):
    calibration = camera(*LENSES[name][1:])
    centres_m, boxes = nuts(calibration, LENSES[name][0])
    located, ranges_m = see(*boxes, calibration=calibration), np.linalg.norm(centres_m, axis=1)
    ranged = np.array([reason != "cut-by-edge" for reason in located.reasons])
    assert ranged.sum() > 100
    assert (np.linalg.norm(located.positions_m - centres_m, axis=1) / ranges_m)[ranged].max() < 0.01
    assert located.bearings[ranged] == pytest.approx((centres_m / ranges_m[:, None])[ranged], abs=0.003)
    assert not located.doubtful[ranged].any()


def test_a_nut_that_a_wide_lens_squeezes_into_a_corner_is_right_or_withheld(camera, nuts):
    calibration = camera(290, "rational_polynomial", 1.1, 0.28, 0, 0, 0.005, 1.45, 0.58, 0.05)
    centres_m, boxes = nuts(calibration, 78)
    positions_m = see(*boxes, calibration=calibration).positions_m
    errors = np.linalg.norm(positions_m - centres_m, axis=1) / np.linalg.norm(centres_m, axis=1)
    assert np.nanmax(errors) < 0.02 and np.isfinite(errors).mean() > 0.9


def test_a_fisheye_ranges_a_nut_that_is_behind_the_image_plane(camera):
    # 300 px from the middle is 1.67 radians, and 18 px is 0.1 across the nut.
    located = see([614.5, 221.3, 632.5, 251.7], calibration=camera(180, "equidistant", 0, 0, 0, 0))
    assert located.positions_m[0] == pytest.approx([0.448, 0, -0.043], abs=0.004)


def test_there_is_no_position_where_the_lens_model_folds_back(camera, box_of):
    # No direction projects further than 267 px from the middle.
    calibration = camera(400, "plumb_bob", -1 / 3, 0, 0.001, 0)
    located = see([570, 420, 600, 450], box_of([0.2, 0, 0.5], calibration), calibration=calibration)
    assert located.reasons == ["outside-calibration", None]
    assert np.isnan(located.positions_m[0]).all() and np.isnan(located.bearings[0]).all()
    assert located.positions_m[1] == pytest.approx([0.2, 0, 0.5], abs=0.005)


@pytest.mark.parametrize("order", [1, -1])
def test_there_is_no_range_outside_the_area_that_the_boards_covered(order):
    area = ((100, 100), (900, 100), (900, 400), (600, 600), (100, 600))[::order]
    boxes = [400, 300, 450, 350], [880, 200, 930, 250], [800, 520, 850, 570]
    located = see(*boxes, calibration=PINHOLE.model_copy(update={"covered_area_px": area}), reach={})
    assert located.reasons == [None, "outside-calibration", "outside-calibration"]
    assert np.isnan(located.ranges_m[1:]).all() and located.reachable.tolist() == [True, False, False]
    assert located.bearings == pytest.approx(see(*boxes).bearings)


def test_a_smaller_frame_of_the_same_view_gives_the_same_position(box_of):
    box = box_of([0.2, -0.1, 0.7], PINHOLE)
    located = locate(box[None] / 2, np.ones(1), (640, 360), Lens(PINHOLE), LocateSettings())
    assert located.positions_m[0] == pytest.approx([0.2, -0.1, 0.7], abs=0.002)


def test_no_fruit():
    assert see(reach={"radius_m": 1}).positions_m.shape == (0, 3)


def test_a_half_hidden_nut_keeps_its_range_and_gains_doubt(box_of):
    clear = box_of([0, 0, 0.7], PINHOLE)
    half = np.array([*clear[:2], (clear[0] + clear[2]) / 2, clear[3]])
    whole, hidden = see(clear), see(half)
    assert hidden.ranges_m[0, 0] == pytest.approx(0.7, rel=0.01)
    assert (whole.doubtful[0], hidden.doubtful[0]) == (False, True)
    assert hidden.ranges_m[0, 1] < 0.8 * whole.ranges_m[0, 1]


def test_the_edge_withholds_range_but_not_bearing():
    located = see([0, 300, 30, 350], reach={"radius_m": 10})
    assert np.isnan(located.ranges_m).all() and np.isnan(located.positions_m).all()
    assert located.bearings[0, 0] < -0.5
    assert located.reasons == ["cut-by-edge"] and not located.reachable[0]


def test_the_interval_holds_as_often_as_it_claims():
    rng, depths_m, boxes = np.random.default_rng(0), [], []
    for _ in range(600):
        depths_m.append(rng.uniform(0.4, 1.5))
        side_px = 900 * rng.normal(0.045, 0.005) / depths_m[-1]
        shown = rng.uniform(0.4, 1, 2) ** [1, 0.5] if rng.random() < 0.3 else np.ones(2)
        extent = side_px * shown * rng.normal(1, 0.03, 2) + rng.normal(0, 0.7, 2)
        boxes.append([640, 360, *(extent + np.array([640, 360]))])
    _, near_m, far_m = see(*boxes).ranges_m.T
    assert 0.93 < np.mean((near_m <= depths_m) & (depths_m <= far_m)) < 0.99


def test_the_mount_and_the_reach_volume(box_of):
    # The usual ROS mount: the camera looks along the robot's x, and its y points down.
    mount = {"translation_m": (0.1, 0, 0.5), "rotation_xyzw": (-0.5, 0.5, -0.5, 0.5)}
    reach = {"min_m": (0, -1, 0), "max_m": (1, 1, 1)}
    located = see(box_of([0.2, -0.1, 0.7], PINHOLE), box_of([0, 0, 1.2], PINHOLE), mount=mount, reach=reach)
    assert located.robot_positions_m[0] == pytest.approx([0.8, -0.2, 0.6], abs=0.005)
    assert located.reachable.tolist() == [True, False]


@pytest.mark.parametrize("reach", [{"radius_m": 1300}, {"max_m": (1, 1, 85)}, {"min_m": (0, -600, 0)}])
def test_a_reach_in_millimetres_or_centimetres_is_refused(reach):
    with pytest.raises(ValidationError, match="must be in metres"):
        LocateSettings(reach=reach)
