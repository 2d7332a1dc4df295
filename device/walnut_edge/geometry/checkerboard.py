"""Calibrates a camera from pictures of a checkerboard."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from walnut_edge.capture.frame import Crop
from walnut_edge.geometry.calibration import Calibration, CalibrationError, Matrix
from walnut_edge.imaging.draw import shrink

# Larger pictures are searched at this size, which is far quicker and still good to a fraction of a pixel.
SEARCH_PX = 1536
MIN_VIEWS = 5
# Boards that all face the same way fit any focal length equally well.
MIN_TILT_DEGREES = 15.0
# A board must reach this share of the way from the picture's middle to a corner, because distortion is
# only extrapolated beyond the boards.
MIN_COVERAGE = 0.6
MAX_ERROR = 1 / 640  # of the image's width


@dataclass(frozen=True)
class CalibrationResult:
    calibration: Calibration
    error_px: float  # root mean square reprojection error


def find_corners(image: NDArray[np.uint8], corners: tuple[int, int]) -> NDArray[np.float32] | None:
    """Returns the board's (N, 2) inner corners, row by row, or None unless the whole board shows."""
    small = shrink(image, SEARCH_PX)
    found, points = cv2.findChessboardCornersSB(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), corners)
    if not found:
        return None
    scale = np.divide(image.shape[1::-1], small.shape[1::-1])
    return np.asarray((points.reshape(-1, 2) + 0.5) * scale - 0.5, np.float32)  # (0, 0) is a pixel's middle


def calibrate_camera(
    views: Sequence[NDArray[np.float32]],
    corners: tuple[int, int],
    size_px: tuple[int, int],
    crop_px: Crop | None,
) -> CalibrationResult:
    """Fits a calibration to the corners found in each view. Refuses views that cannot determine one."""
    if len(views) < MIN_VIEWS:
        raise CalibrationError(
            f"a board with {corners[0]}x{corners[1]} inner corners is in {len(views)} pictures; "
            f"at least {MIN_VIEWS} are needed. A board of 10x7 squares has 9x6 inner corners"
        )
    # The squares' real size does not change the lens, so they are the unit.
    board = np.array([(x, y, 0) for y in range(corners[1]) for x in range(corners[0])], np.float32)
    # The third radial term is fixed because it diverges beyond the part of the image that the board covered.
    error_px, matrix, distortion, rotations, _ = cv2.calibrateCamera(
        [board] * len(views), views, size_px, np.eye(3), np.zeros(5), flags=cv2.CALIB_FIX_K3
    )
    normals = np.array([cv2.Rodrigues(rotation)[0][:, 2] for rotation in rotations])
    if np.abs(normals @ normals.T).min() > np.cos(np.radians(MIN_TILT_DEGREES)):
        raise CalibrationError("the board faces the same way in every picture: tilt it by about 30 degrees")
    middle = np.divide(size_px, 2)
    if np.linalg.norm(np.concatenate(views) - middle, axis=1).max() < MIN_COVERAGE * np.linalg.norm(middle):
        raise CalibrationError("the board stays near the middle: add pictures with it in each corner")
    no_fit = CalibrationError(f"no lens fits (error {error_px:.2f} px): keep the board flat and still")
    if error_px > MAX_ERROR * size_px[0]:
        raise no_fit
    try:
        calibration = Calibration(
            image_width=size_px[0],
            image_height=size_px[1],
            camera_matrix=Matrix.of(np.asarray(matrix, np.float64)),
            distortion_coefficients=Matrix.of(np.asarray(distortion, np.float64).reshape(1, -1)),
            sensor_crop_px=crop_px,
        )
    except ValidationError as error:
        raise no_fit from error
    return CalibrationResult(calibration, error_px)
