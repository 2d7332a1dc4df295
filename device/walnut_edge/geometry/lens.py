"""Back-projection: the direction that each pixel sees, through a plain, wide or fisheye lens.

OpenCV's `undistortPoints` is not used. On a wide lens it stops short of the answer without saying so, and it
cannot give a direction that is 90 degrees or more from the axis.

Points on the image plane are complex numbers, x + iy, in focal lengths.
"""

import cv2
import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from walnut_edge.geometry.calibration import Calibration

Floats = NDArray[np.float64]
Points = NDArray[np.complex128]

TABLE_STEP_RAD = 0.001
MAX_PINHOLE_RAD, MAX_FISHEYE_RAD = np.radians(85), np.radians(135)
# No real lens squeezes its picture to this share of the middle's scale. A model that does is about to fold.
MIN_RADIAL_SCALE = 0.25
MAX_ITERATIONS = 12
ROUND_TRIP_PX = 0.02


class Lens:
    """A calibration, prepared for turning pixels into directions."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        given = calibration.distortion_coefficients.data
        if calibration.distortion_model == "equidistant":
            angles = np.arange(0, MAX_FISHEYE_RAD, TABLE_STEP_RAD)
            radii = angles * polyval(angles**2, (1, *given))
            p1 = p2 = s1 = s2 = s3 = s4 = tilt_x = tilt_y = 0.0
        else:
            k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = np.pad(given, (0, 14))[:14]
            angles = np.arange(0, MAX_PINHOLE_RAD, TABLE_STEP_RAD)
            ideal = np.tan(angles)
            radii = ideal * polyval(ideal**2, (1, k1, k2, k3)) / polyval(ideal**2, (1, k4, k5, k6))
        rising = np.logical_and.accumulate(np.diff(radii, prepend=-1) > MIN_RADIAL_SCALE * TABLE_STEP_RAD)
        self._radii, self._angles = radii[rising], angles[rising]
        self._tangential, self._prism = complex(p2, p1), (complex(s1, s3), complex(s2, s4))
        matrix = np.reshape(calibration.camera_matrix.data, (3, 3))
        self._plane_to_pixels = matrix @ _sensor_tilt(tilt_x, tilt_y)
        self._pixels_to_plane = np.linalg.inv(self._plane_to_pixels)
        self._tolerance = ROUND_TRIP_PX / matrix[0, 0]
        area = calibration.covered_area_px
        self._borders = _inward_lines(np.array(area, np.float32)) if area else None

    def rays(self, points_px: Floats) -> Floats:
        """Returns the (N, 3) unit vectors that (N, 2) pixels see. (0, 0) is the first pixel's middle.

        A row is NaN if no direction projects back onto its pixel.
        """
        if not len(points_px):
            return np.empty((0, 3))
        plane = cv2.perspectiveTransform(np.asarray(points_px, np.float64)[None], self._pixels_to_plane)
        points = plane.view(np.complex128).ravel()
        if self._tangential or any(self._prism):
            points = self._remove_decentring(points)
        angles, headings = self._invert_radial(points)
        sideways = headings * np.sin(angles)
        return np.array([sideways.real, sideways.imag, np.cos(angles)]).T

    def pixels(self, rays: Floats) -> Floats:
        """Returns the (N, 2) pixels that see (N, 3) directions. A row is NaN beyond the model's reach."""
        sideways = rays[:, 0] + 1j * rays[:, 1]
        sines = np.abs(sideways)
        angles, headings = (
            np.arctan2(sines, rays[:, 2]),
            np.asarray(sideways * (1 / (sines + 1e-12)), complex),
        )
        points: Points = headings * np.interp(angles, self._angles, self._radii, right=np.nan)
        if self._tangential or any(self._prism):
            points += self._decentring(angles, headings)
        scaled = self._plane_to_pixels @ (points.real, points.imag, np.ones(len(rays)))
        return np.asarray(scaled[:2] / scaled[2]).T

    def covers(self, points_px: Floats) -> NDArray[np.bool_]:
        """Returns which of (N, 2) pixels are inside the calibrated area. With none on record, all are."""
        if self._borders is None:
            return np.ones(len(points_px), np.bool_)
        normals, offsets = self._borders
        return np.asarray((normals @ points_px.T >= offsets).all(axis=0))

    def _invert_radial(self, points: Points) -> tuple[Floats, Points]:
        """Returns each point's angle from the axis, or NaN beyond the model, and its unit heading."""
        radii = np.abs(points)
        return np.interp(radii, self._radii, self._angles, right=np.nan), points * (1 / (radii + 1e-12))

    def _decentring(self, angles: Floats, headings: Points) -> Points:
        """Returns how far tangential and thin-prism distortion move the points of these directions."""
        squared = np.tan(angles) ** 2
        constant = 2 * self._tangential + self._prism[0]
        shifts: Points = self._tangential.conjugate() * headings**2 + constant + self._prism[1] * squared
        return np.asarray(squared * shifts)

    def _remove_decentring(self, points: Points) -> Points:
        """Takes away tangential and thin-prism distortion, by iteration. Gives NaN where that fails."""
        radial = points
        for _ in range(MAX_ITERATIONS):
            radial, before = points - self._decentring(*self._invert_radial(radial)), radial
            unsettled = np.abs(radial - before) > self._tolerance
            if not unsettled.any():
                break
        return np.where(unsettled, np.nan, radial)


def _sensor_tilt(x_rad: float, y_rad: float) -> Floats:
    """Returns the homography of OpenCV's tilted sensor, from the last two of its 14 coefficients."""
    about_x, about_y = (cv2.Rodrigues(np.array(turn))[0] for turn in ((-x_rad, 0.0, 0.0), (0.0, -y_rad, 0.0)))
    r = about_y @ about_x
    return np.asarray(np.array([[r[2, 2], 0, -r[0, 2]], [0, r[2, 2], -r[1, 2]], [0, 0, 1]]) @ r, np.float64)


def _inward_lines(corners_px: NDArray[np.float32]) -> tuple[Floats, Floats]:
    """Returns the (N, 2) normals and (N, 1) offsets of the sides of the corners' convex hull."""
    hull = cv2.convexHull(corners_px).reshape(-1, 2).astype(np.float64)
    normals = (np.roll(hull, -1, axis=0) - hull) @ np.array([[0, 1], [-1, 0]])
    return normals, (normals * hull).sum(axis=1, keepdims=True)
