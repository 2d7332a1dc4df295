"""Calibrates a camera from pictures of a checkerboard."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.frame import Crop
from walnut_edge.geometry.calibration import Calibration, CalibrationError
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.lens_fit import board_pose, choose_lens, range_uncertainty
from walnut_edge.imaging.draw import shrink

# Larger pictures are searched at this size, which is far quicker and still good to a fraction of a pixel.
SEARCH_PX = 1536
MIN_VIEWS = 5
# Boards that all face the same way fit any focal length equally well.
MIN_TILT_DEGREES = 15.0
# A board must reach this share of the way from the picture's middle to a corner, because no range is
# given beyond the boards.
MIN_COVERAGE = 0.6
MAX_ERROR = 1 / 640  # of the image's width
# Ranges are given where their standard error is at most this share, so that they are right to 2%.
MAX_RANGE_SD = 0.01


@dataclass(frozen=True)
class CalibrationResult:
    calibration: Calibration
    error_px: float  # root mean square reprojection error, on held-out views
    covered_share: float  # of the picture, in which ranges are given


def find_corners(image: NDArray[np.uint8], corners: tuple[int, int]) -> NDArray[np.float32] | None:
    """Returns the board's (N, 2) inner corners, row by row, or None unless the whole board shows."""
    small = shrink(image, SEARCH_PX)
    found, points = cv2.findChessboardCornersSB(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), corners)
    if not found:
        return None
    scale = np.divide(image.shape[1::-1], small.shape[1::-1])
    return np.asarray((points.reshape(-1, 2) + 0.5) * scale - 0.5, np.float32)  # (0, 0) is a pixel's middle


def board_corners(corners: tuple[int, int]) -> NDArray[np.float32]:
    """Returns the (N, 3) inner corners on the board, in squares, in the order of `find_corners`."""
    return np.array([(x, y, 0) for y in range(corners[1]) for x in range(corners[0])], np.float32)


def calibrate_camera(
    views: Sequence[NDArray[np.float32]],
    corners: tuple[int, int],
    size_px: tuple[int, int],
    crop_px: Crop | None,
) -> CalibrationResult:
    """Chooses and fits a lens model, from each view's corners. Refuses views that cannot determine one."""
    if len(views) < MIN_VIEWS:
        raise CalibrationError(
            f"a board with {corners[0]}x{corners[1]} inner corners is in {len(views)} pictures; "
            f"at least {MIN_VIEWS} are needed. A board of 10x7 squares has 9x6 inner corners"
        )
    # The squares' real size does not change the lens, so they are the unit.
    board = board_corners(corners)
    points_px = np.concatenate(views).astype(np.float64)
    middle = np.divide(size_px, 2)
    if np.linalg.norm(points_px - middle, axis=1).max() < MIN_COVERAGE * np.linalg.norm(middle):
        raise CalibrationError("the board stays near the middle: add pictures with it in each corner")
    fit = choose_lens(board, views, size_px)
    if not fit or fit.error_px > MAX_ERROR * size_px[0]:
        error = f" (error {fit.error_px:.2f} px)" if fit else ""
        raise CalibrationError(f"no lens fits{error}: keep the board flat and still, and tilt it more")
    lens = Lens(fit.calibration)
    normals = np.array([board_pose(lens, board, view)[0].rotation[:, 2] for view in views])
    if np.abs(normals @ normals.T).min() > np.cos(np.radians(MIN_TILT_DEGREES)):
        raise CalibrationError("the board faces the same way in every picture: tilt it by about 30 degrees")
    certain = range_uncertainty(fit, points_px) <= MAX_RANGE_SD
    if certain.mean() < 0.5:
        raise CalibrationError(
            "these pictures leave ranges unsure by over 2%: add more, with the board nearer and tilted more"
        )
    area_px = cv2.convexHull(points_px[certain].round().astype(np.int32)).reshape(-1, 2)
    extras = {"sensor_crop_px": crop_px, "covered_area_px": tuple(map(tuple, area_px.tolist()))}
    covered_share = cv2.contourArea(area_px) / (size_px[0] * size_px[1])
    return CalibrationResult(fit.calibration.model_copy(update=extras), fit.error_px, covered_share)
