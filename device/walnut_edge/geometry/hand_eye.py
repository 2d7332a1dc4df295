"""Hand-eye calibration: finds the camera's mount, or says why these pictures and poses cannot give it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.crop_tag import read_crop_tag
from walnut_edge.geometry.calibration import CalibrationError
from walnut_edge.geometry.checkerboard import MAX_ERROR, board_corners, find_corners
from walnut_edge.geometry.hand_eye_fit import BoardView, MountFit, fit_mount, view_board
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.lens_fit import board_pose
from walnut_edge.geometry.transform import Floats, Transform
from walnut_edge.images import read_image

MIN_PAIRS = 6
MIN_USED_SHARE = 0.7
# Every direction on the flange must swing by this much, as a root mean square.
MIN_SWING_DEG = 4.0
# Pictures and poses agree if the median pair misses by less than these.
MAX_MISS_M, MAX_MISS_DEG = 0.008, 1.2
# A mount is refused if its 95% bounds are over these, since a gripper allows about 10 mm in all.
MAX_BOUND_M, MAX_BOUND_DEG = 0.007, 1.0
# How well a ruler and a lens calibration give the board's distance, and the difference that is a mistake.
SCALE_SD, MAX_SCALE_ERROR = 0.002, 0.01
UNKNOWN_SCALE_SD = 10.0


@dataclass(frozen=True)
class Board:
    corners: tuple[int, int]
    square_m: float

    @property
    def symmetry(self) -> int:
        """In how many turns about its middle the grid of corners looks the same."""
        return 4 if self.corners[0] == self.corners[1] else 2


@dataclass(frozen=True)
class HandEyeResult:
    fit: MountFit
    bound_m: float  # The mount's position is right to within this 95% of the time,
    bound_deg: float  # and so is its rotation.
    miss_m: float  # of the median pair
    miss_deg: float

    def to_toml(self) -> str:
        """Returns the table for the config file."""
        mount = self.fit.mount
        return (
            f"# Within {1000 * self.bound_m:.1f} mm and {self.bound_deg:.2f} degrees (95%), "
            f"from {self.fit.used.sum()} pictures.\n[locate.mount]\n"
            f"translation_m = [{', '.join(f'{value:.5f}' for value in mount.translation_m)}]\n"
            f"rotation_xyzw = [{', '.join(f'{value:.6f}' for value in mount.rotation_xyzw)}]\n"
        )


def read_board(path: Path, board: Board, lens: Lens) -> BoardView | str:
    """Returns the board's pose in a picture, or the reason that it has none."""
    image = read_image(path)
    try:
        lens.calibration.check_view((image.shape[1], image.shape[0]), read_crop_tag(path.read_bytes()))
    except CalibrationError as error:
        raise CalibrationError(f"{path}: {error}") from error
    if (corners_px := find_corners(image, board.corners)) is None:
        return "no whole board found"
    corners_px = (corners_px + 0.5) * (lens.calibration.image_width / image.shape[1]) - 0.5
    return locate_board(corners_px, board, lens) or "the board is bent or smeared, or the lens is another"


def locate_board(corners_px: NDArray[np.float32], board: Board, lens: Lens) -> BoardView | None:
    """Returns the board's pose from its corners, or None if they are not a flat grid through this lens."""
    squares = board_corners(board.corners)
    corners_m = (squares - squares.mean(axis=0)) * np.float32(board.square_m)
    pose, mean_square_rad = board_pose(lens, corners_m, corners_px)
    error_px = math.sqrt(mean_square_rad) * lens.calibration.camera_matrix.data[0]
    if not error_px <= MAX_ERROR * lens.calibration.image_width:
        return None
    return view_board(pose, corners_m.astype(np.float64), mean_square_rad)


def calibrate_hand_eye(
    flanges: Sequence[Transform], views: Sequence[BoardView], board: Board
) -> HandEyeResult:
    """Finds the camera's pose on the flange, from flange poses and the views taken at them."""
    if len(views) < MIN_PAIRS:
        raise CalibrationError(
            f"{len(views)} pictures have both a pose and a board with {board.corners[0]}x{board.corners[1]} "
            f"inner corners; at least {MIN_PAIRS} are needed, and 20 are better"
        )
    _check_motion(flanges)
    _check_agreement(flanges, views, board)
    fit = fit_mount(flanges, views, board.symmetry, SCALE_SD)
    _check_motion([flange for flange, used in zip(flanges, fit.used, strict=True) if used])
    count = int(fit.used.sum())
    bound_m, bound_rad = (_bound(block, count) for block in (fit.covariance[:3, :3], fit.covariance[3:, 3:]))
    if count < MIN_PAIRS or bound_m > MAX_BOUND_M or math.degrees(bound_rad) > MAX_BOUND_DEG:
        raise CalibrationError(
            f"{count} sound pairs leave the mount unsure by {1000 * bound_m:.0f} mm and "
            f"{math.degrees(bound_rad):.1f} degrees: add more, with the flange tilted and rolled further"
        )
    return HandEyeResult(fit, bound_m, math.degrees(bound_rad), *_median_misses(fit))


def _check_motion(flanges: Sequence[Transform]) -> None:
    """Refuses poses in which some direction on the flange hardly swings: no offset along it would show."""
    _, steadiness, directions = np.linalg.svd(np.mean([flange.rotation for flange in flanges], axis=0))
    swings_deg = np.degrees(np.arccos(np.minimum(steadiness, 1)))
    if swings_deg.max() < MIN_SWING_DEG:
        raise CalibrationError(
            "the flange hardly turns between pictures, so the camera could be anywhere on it: "
            "tilt it by 20 to 30 degrees each way, and roll it"
        )
    if swings_deg.min() < MIN_SWING_DEG:
        axis = "xyz"[np.abs(directions[0]).argmax()]
        raise CalibrationError(
            f"the flange turns about one axis only, nearest its {axis}, so the camera could be anywhere "
            "along that: turn it by 20 to 30 degrees each way about the other two as well"
        )


def _check_agreement(flanges: Sequence[Transform], views: Sequence[BoardView], board: Board) -> None:
    """Refuses poses that do not match the pictures, and names the mistake if it is a usual one."""
    fit = fit_mount(flanges, views, board.symmetry, UNKNOWN_SCALE_SD)
    # Over small turns a wrong reading can nearly fit, so the others are tried even if this one does.
    for mistake, other_flanges, other_views in _other_readings(flanges, views):
        other = fit_mount(other_flanges, other_views, board.symmetry, UNKNOWN_SCALE_SD)
        if _disagreement(other) < min(1, _disagreement(fit) / 3):
            raise CalibrationError(mistake)
    if _disagreement(fit) > 1:
        miss_m, miss_deg = _median_misses(fit)
        how = f"the median pair misses by {1000 * miss_m:.0f} mm and {miss_deg:.1f} degrees"
        if fit.used.mean() < MIN_USED_SHARE:
            how = f"only {fit.used.sum()} of {len(views)} pairs agree"
        raise CalibrationError(
            f"the poses do not match the pictures: {how}. Check that each row is its picture's, that the "
            "board stayed put, that the arm was at rest, and that the header says how rotations are given"
        )
    if abs(fit.scale - 1) > max(MAX_SCALE_ERROR, 4 * fit.scale_sd):
        stated_mm = 1000 * board.square_m
        raise CalibrationError(
            f"the arm's motion makes the squares {fit.scale * stated_mm:.4g} mm, not {stated_mm:g}: "
            "check --square-mm with a ruler, the unit of the positions, and the lens's calibration"
        )


def _other_readings(
    flanges: Sequence[Transform], views: Sequence[BoardView]
) -> Iterator[tuple[str, Sequence[Transform], Sequence[BoardView]]]:
    """Yields each usual mistake, with the pairs as they would be without it."""
    yield (
        "the poses fit only when inverted, so they are the base in the flange's frame, or the camera is "
        "fixed and the board is on the arm: add --invert-poses, or take it away",
        [flange.inverse() for flange in flanges],
        views,
    )
    for shift, order in (-1, "first, as w, x, y, z"), (1, "last, as x, y, z, w"):
        yield (
            f"the poses fit only if the quaternions have w {order}: name the columns in that order",
            [Transform.from_xyzw(each.translation_m, np.roll(each.rotation_xyzw, shift)) for each in flanges],
            views,
        )
    yield "each pose fits the picture before its own: is a row or a picture missing?", flanges[1:], views[:-1]
    yield "each pose fits the picture after its own: is a row or a picture missing?", flanges[:-1], views[1:]


def _median_misses(fit: MountFit) -> tuple[float, float]:
    """Returns the median pair's miss, in metres and in degrees."""
    return float(np.median(fit.misses_m)), math.degrees(np.median(fit.misses_rad))


def _disagreement(fit: MountFit) -> float:
    """Returns the median miss as a share of what is allowed. It is infinite if too few pairs agree."""
    if fit.used.mean() < MIN_USED_SHARE:
        return math.inf
    miss_m, miss_deg = _median_misses(fit)
    # Positions in too small a unit magnify their own noise.
    return max(miss_m / max(fit.scale, 1) / MAX_MISS_M, miss_deg / MAX_MISS_DEG)


def _bound(covariance: Floats, pairs: int) -> float:
    """Returns the length that 95% of errors with this covariance are under.

    The covariance rests on noise that was estimated from the pairs, so errors follow Student's t.
    """
    rng, freedom = np.random.default_rng(0), max(3 * pairs - 9, 1)
    squares = rng.standard_normal((20_000, 3)) ** 2 @ np.abs(np.linalg.eigvalsh(covariance))
    return math.sqrt(np.quantile(squares * freedom / rng.chisquare(freedom, len(squares)), 0.95))
