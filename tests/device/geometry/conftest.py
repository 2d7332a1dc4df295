import cv2
import numpy as np
import pytest

from walnut_edge.geometry.calibration import Calibration, Matrix


def make_calibration(focal_px, model, *coefficients):
    return Calibration(
        image_width=640,
        image_height=480,
        camera_matrix=Matrix.of(np.array([[focal_px, 0, 323], [0, focal_px * 1.01, 236], [0, 0, 1]])),
        distortion_model=model,
        distortion_coefficients=Matrix.of(np.array([coefficients], float)),
    )


def project_with_opencv(points_m, calibration):
    k = np.reshape(calibration.camera_matrix.data, (3, 3))
    d = np.array(calibration.distortion_coefficients.data)
    fisheye = calibration.distortion_model == "equidistant"
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    return project(np.reshape(points_m, (-1, 1, 3)), np.zeros(3), np.zeros(3), k, d)[0].reshape(-1, 2)


def true_box(centre_m, calibration):
    """Projects the outline of a 45 mm sphere."""
    sine = 0.0225 / np.linalg.norm(centre_m)
    axis, *across = np.linalg.svd([centre_m])[2]
    turns = np.linspace(0, 2 * np.pi, 120)
    ring = np.column_stack([np.cos(turns), np.sin(turns)]) @ across
    outline = np.sqrt(1 - sine**2) * axis * np.sign(axis @ centre_m) + sine * ring
    points = project_with_opencv(outline, calibration) + 0.5
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def scatter_nuts(calibration, max_degrees):
    """Returns the centres and true boxes of nuts from 12 cm to 1.5 m, all over the picture."""
    rng = np.random.default_rng(0)
    tilt, turn = np.radians(max_degrees) * rng.random(600) ** 0.5, rng.uniform(0, 2 * np.pi, 600)
    bearings = np.column_stack([np.sin(tilt) * np.cos(turn), np.sin(tilt) * np.sin(turn), np.cos(tilt)])
    centres_m = bearings * np.geomspace(0.12, 1.5, 600)[:, None]
    boxes = np.array([true_box(centre_m, calibration) for centre_m in centres_m])
    inside = ((boxes[:, :2] > 8) & (boxes[:, 2:] < (632, 472))).all(axis=1)
    return centres_m[inside], boxes[inside]


@pytest.fixture(scope="session")
def camera():
    """`camera(focal_px, model, *coefficients)` makes a 640x480 calibration."""
    return make_calibration


@pytest.fixture(scope="session")
def project():
    return project_with_opencv


@pytest.fixture(scope="session")
def box_of():
    return true_box


@pytest.fixture(scope="session")
def nuts():
    return scatter_nuts
