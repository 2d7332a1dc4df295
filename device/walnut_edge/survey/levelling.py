"""Turns a drone's tilted picture into the one that its camera would take looking straight down."""

from functools import lru_cache
from typing import Final

import numpy as np
from scipy.spatial.transform import Rotation

from walnut_edge.survey.overlap import project
from walnut_edge.survey.views import Floats, Points, View

_MIN_DIP_DEG: Final = 10  # Even the top of the picture must look this far below the horizon.


def looks_down(view: View) -> bool:
    """Returns whether the gimbal's tag says that the whole picture shows the ground."""
    half_angle_deg = np.degrees(np.arctan(view.height / 2 / view.focal_px))
    pitch_deg = view.tags.pitch_deg
    return pitch_deg is not None and abs(pitch_deg + 90) + half_angle_deg < 90 - _MIN_DIP_DEG


def level(view: View, points: Points) -> Points:
    """Returns points as seen looking straight down, from the point below the camera, if the tags allow."""
    return project(_homography(view), points) if looks_down(view) else points


def unlevel(view: View, points: Points) -> Points:
    return project(np.linalg.inv(_homography(view)), points) if looks_down(view) else points


def tilt(view: View) -> Floats:
    """Returns the rotation from the camera's frame to that of the levelled camera."""
    if not looks_down(view):
        return np.eye(3)
    return _rotation(90 + (view.tags.pitch_deg or 0), view.tags.roll_deg or 0)


@lru_cache
def _rotation(pitch_deg: float, roll_deg: float) -> Floats:
    return np.asarray(Rotation.from_euler("XZ", (pitch_deg, roll_deg), degrees=True).as_matrix())


def _homography(view: View) -> Floats:
    focal = np.array([view.focal_px, view.focal_px, 1])
    return np.asarray(focal[:, None] * tilt(view) / focal)
