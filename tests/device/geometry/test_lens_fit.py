import cv2
import numpy as np
import pytest

from walnut_edge.geometry.calibration import CalibrationError
from walnut_edge.geometry.checkerboard import calibrate_camera
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.ranging import locate
from walnut_edge.geometry.settings import LocateSettings

BOARD = np.array([(x - 4, y - 2.5, 0) for y in range(6) for x in range(9)])
# The angle from the axis to a corner, and the lens.
LENSES = {
    "plain": (38, 600, "plumb_bob", -0.2, 0.05, 0.004, -0.003, 0),
    "wide": (62, 330, "rational_polynomial", 0.9, 0.2, 0.004, -0.003, 0.004, 1.1, 0.3, 0.01),
    "fisheye": (78, 270, "equidistant", 0.06, -0.01, 0, 0),
}


def views_of_board(calibration, max_degrees, project, noise_px=0.1, count=20, width_px=260, seed=0):
    """Holds the board at random places and tilts, and keeps the views that show all of it."""
    rng, views = np.random.default_rng(seed), []
    distance = 8 * calibration.camera_matrix.data[0] / width_px
    while len(views) < count:
        heading = np.exp(2j * np.pi * rng.random()) * np.radians(max_degrees) * rng.uniform(0.2, 0.8)
        aim = cv2.Rodrigues(np.array([heading.real, heading.imag, 0]))[0]
        points = (BOARD @ cv2.Rodrigues(rng.uniform(-0.6, 0.6, 3))[0].T + (0, 0, distance)) @ aim.T
        view = project(points, calibration) + rng.normal(0, noise_px, (54, 2))
        in_front = points[:, 2] > np.linalg.norm(points, axis=1) * np.cos(np.radians(max_degrees))
        if in_front.all() and ((view > 10) & (view < (630, 470))).all():
            views.append(view.astype(np.float32))
    return views


@pytest.mark.parametrize("name", LENSES)
def test_every_position_from_a_fitted_lens_is_right_or_withheld(name, camera, project, nuts):
    max_degrees, truth = LENSES[name][0], camera(*LENSES[name][1:])
    views = views_of_board(truth, max_degrees, project)
    calibration = calibrate_camera(views, (9, 6), (640, 480), None).calibration
    assert (calibration.distortion_model == "equidistant") == (name == "fisheye")

    centres_m, boxes = nuts(truth, max_degrees)
    located = locate(boxes, np.ones(len(boxes)), (640, 480), Lens(calibration), LocateSettings())
    errors = np.linalg.norm(located.positions_m - centres_m, axis=1) / np.linalg.norm(centres_m, axis=1)
    assert np.nanmax(errors) < 0.02 and np.isfinite(errors).mean() > 0.6
    hull = cv2.convexHull(np.concatenate(views))
    beyond = [cv2.pointPolygonTest(hull, (box[:2] + box[2:]) / 2, False) < 0 for box in boxes]
    assert any(beyond) and np.isnan(errors[beyond]).all()


def test_boards_that_fit_well_but_leave_the_focal_length_open_are_refused(camera, project):
    views = views_of_board(camera(*LENSES["plain"][1:]), 38, project, noise_px=0.4, count=6, width_px=90)
    with pytest.raises(CalibrationError, match="unsure by over 2%"):
        calibrate_camera(views, (9, 6), (640, 480), None)


def test_boards_that_no_lens_explains_are_refused(camera, project):
    views = views_of_board(camera(*LENSES["plain"][1:]), 38, project, noise_px=2, count=6)
    with pytest.raises(CalibrationError, match="no lens fits"):
        calibrate_camera(views, (9, 6), (640, 480), None)
