"""Fits lens models to the corners of a checkerboard, and scores each on boards that it was not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from walnut_edge.geometry.calibration import Calibration, DistortionModel, Matrix
from walnut_edge.geometry.lens import Floats, Lens
from walnut_edge.geometry.transform import Transform

Corners = NDArray[np.float32]  # (N, 2) in a picture, or (N, 3) on the board

FOLDS = 5
CRITERIA = (cv2.TERM_CRITERIA_COUNT + cv2.TERM_CRITERIA_EPS, 50, 1e-7)
# OpenCV 4 has its own flags for fisheyes, with other values. OpenCV 5 uses the common ones.
_FISHEYE = cv2.fisheye if hasattr(cv2.fisheye, "CALIB_FIX_SKEW") else cv2
FISHEYE_FLAGS = (
    _FISHEYE.CALIB_USE_INTRINSIC_GUESS | _FISHEYE.CALIB_RECOMPUTE_EXTRINSIC | _FISHEYE.CALIB_FIX_SKEW
)
# Each model with its flags, in order of preference: the usual one, and then those with fewest coefficients.
CANDIDATES: tuple[tuple[DistortionModel, int], ...] = (
    ("plumb_bob", cv2.CALIB_FIX_K3),
    ("equidistant", FISHEYE_FLAGS | _FISHEYE.CALIB_FIX_K3 | _FISHEYE.CALIB_FIX_K4),
    ("equidistant", FISHEYE_FLAGS),
    ("plumb_bob", 0),
    ("rational_polynomial", cv2.CALIB_RATIONAL_MODEL),
)
# A later model is chosen only if its error is under this share of the best so far.
BETTER_BY = 0.95


@dataclass(frozen=True)
class LensFit:
    calibration: Calibration  # fitted to every view
    error_px: float  # root mean square, over views that were held out
    folds: list[Lens]  # each fitted with some views held out


def choose_lens(board: Corners, views: Sequence[Corners], size_px: tuple[int, int]) -> LensFit | None:
    """Returns the model that best predicts held-out views, or None if none can be fitted."""
    best = None
    for model, flags in CANDIDATES:
        try:
            fit = _cross_validate(model, flags, board, views, size_px)
        except (cv2.error, ValidationError):  # A model that does not suit the lens may diverge.
            continue
        if fit.error_px < (BETTER_BY * best.error_px if best else np.inf):
            best = fit
    return best


def board_pose(lens: Lens, board: Corners, view: Corners) -> tuple[Transform, float]:
    """Returns the board in the camera's frame, and the mean square angle by which corners miss their rays.

    Both are NaN if the lens model does not reach every corner.
    """
    rays = lens.rays(view.astype(np.float64))
    if np.isnan(rays).any():
        return Transform(np.full((3, 3), np.nan), np.full(3, np.nan)), np.nan
    # The pose is solved in a pinhole camera that faces the board, so that every model is scored alike.
    forward = rays.mean(axis=0) / np.linalg.norm(rays.mean(axis=0))
    right = np.cross((0, 1, 0), forward) / np.hypot(forward[0], forward[2])
    facing = np.array([right, np.cross(forward, right), forward])
    rays = rays @ facing.T
    _, turn, shift = cv2.solvePnP(board.astype(np.float64), rays[:, :2] / rays[:, 2:], np.eye(3), np.zeros(5))
    rotation = cv2.Rodrigues(turn)[0]
    placed = board @ rotation.T + shift.ravel()
    misses = placed / np.linalg.norm(placed, axis=1, keepdims=True) - rays
    return Transform(facing.T @ rotation, facing.T @ shift.ravel()), float((misses**2).sum(axis=1).mean())


def range_uncertainty(fit: LensFit, points_px: Floats) -> Floats:
    """Returns the standard error of a position at each of (N, 2) pixels, as a share of its range.

    It is the jackknife estimate, from how much the folds disagree. It is NaN where one cannot say.
    """
    positions = []
    for lens in fit.folds:
        rays, right, below = (lens.rays(points_px + step) for step in ((0, 0), (1, 0), (0, 1)))
        pixel_rad = np.maximum(np.linalg.norm(right - rays, axis=1), np.linalg.norm(below - rays, axis=1))
        positions.append(rays / pixel_rad[:, None])
    variance = (len(positions) - 1) * np.var(positions, axis=0).sum(axis=1)
    return np.asarray(np.sqrt(variance) / np.linalg.norm(np.mean(positions, axis=0), axis=1))


def _cross_validate(
    model: DistortionModel, flags: int, board: Corners, views: Sequence[Corners], size_px: tuple[int, int]
) -> LensFit:
    """Fits one model. Its error is NaN if it does not reach every corner."""
    folds, squares = [], []
    for fold in range(FOLDS):
        kept = [view for index, view in enumerate(views) if index % FOLDS != fold]
        lens = Lens(_fit(model, flags, board, kept, size_px))
        folds.append(lens)
        focal_px = lens.calibration.camera_matrix.data[0]
        squares += [board_pose(lens, board, view)[1] * focal_px**2 for view in views[fold::FOLDS]]
    calibration = _fit(model, flags, board, views, size_px)
    # The last fit may go astray where no fold did, so it has to fit its own views as well.
    lens, focal_px = Lens(calibration), calibration.camera_matrix.data[0]
    own = np.mean([board_pose(lens, board, view)[1] for view in views]) * focal_px**2
    return LensFit(calibration, float(np.sqrt(np.maximum(np.mean(squares), own))), folds)


def _fit(
    model: DistortionModel, flags: int, board: Corners, views: Sequence[Corners], size_px: tuple[int, int]
) -> Calibration:
    boards = [board] * len(views)
    if model == "equidistant":
        # The fisheye solver's own first guess is a 180 degree lens, from which it cannot reach a narrow one.
        guess = cv2.initCameraMatrix2D(boards, views, size_px)
        _, matrix, distortion, _, _ = cv2.fisheye.calibrate(
            [each[None].astype(np.float64) for each in boards],
            [each[None].astype(np.float64) for each in views],
            size_px,
            guess,
            np.zeros(4),
            flags=flags,
            criteria=CRITERIA,
        )
        count = 4
    else:
        count = 8 if model == "rational_polynomial" else 5
        _, matrix, distortion, _, _ = cv2.calibrateCamera(
            boards, views, size_px, np.eye(3), np.zeros(count), flags=flags, criteria=CRITERIA
        )
    return Calibration(
        image_width=size_px[0],
        image_height=size_px[1],
        camera_matrix=Matrix.of(np.asarray(matrix, np.float64)),
        distortion_model=model,
        distortion_coefficients=Matrix.of(np.asarray(distortion, np.float64).reshape(1, -1)[:, :count]),
    )
