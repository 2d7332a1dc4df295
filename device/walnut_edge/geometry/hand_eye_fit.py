"""Solves flange @ mount @ board_in_camera = board_in_base for the mount, from pairs that may be wrong.

OpenCV's `calibrateHandEye` is not used. It weighs every pair alike, gives no covariance, and needs each
board's ends told apart beforehand.

A small change of pose is a 6-vector: a translation and then a rotation vector, in the frame that changes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.transform import Floats, Transform

TRIALS = 40  # With a third of the pairs wrong, all of these samples hold a wrong one less than once in 10^5.
ITERATIONS = 10
# A pair is mismatched if it misses by this many times the median, and by more than any sound pair would.
OUTLIER_RATIO, SOUND_MISS_M, SOUND_MISS_RAD = 4.0, 0.003, math.radians(0.5)
# The arm's noise in translation and in rotation is estimated, from these and down to a twentieth of them.
START_VARIANCES = np.array([0.001, math.radians(0.1)]) ** 2


@dataclass(frozen=True)
class BoardView:
    """A board as one picture shows it. Its origin is its middle, and its z points away from the camera."""

    pose: Transform  # in the camera's frame
    covariance: Floats  # (6, 6) of a change in the camera's pose


@dataclass(frozen=True)
class MountFit:
    mount: Transform
    covariance: Floats  # (6, 6) of the mount
    scale: float  # the board's size as the arm's motion measures it, over its stated size
    scale_sd: float
    used: NDArray[np.bool_]  # (N,) False for a mismatched pair
    misses_m: Floats  # (N,) between each flange pose and the one that its picture implies
    misses_rad: Floats


def view_board(pose: Transform, corners_m: Floats, mean_square_rad: float) -> BoardView:
    """Gives a board's pose the covariance that its corners' misses imply."""
    points_m = pose.apply(corners_m)
    ranges_m = np.linalg.norm(points_m, axis=1)[:, None, None]
    across_rays = (np.eye(3) - points_m[:, :, None] * points_m[:, None] / ranges_m**2) / ranges_m
    jacobian = np.concatenate([across_rays, -across_rays @ _cross_matrices(points_m)], axis=2).reshape(-1, 6)
    if pose.rotation[:, 2] @ pose.translation_m < 0:  # The corners were numbered as if from behind.
        pose = pose @ Transform(np.diag([1.0, -1, -1]))
    return BoardView(pose, mean_square_rad / 2 * np.linalg.inv(jacobian.T @ jacobian))


def fit_mount(
    flanges: Sequence[Transform], views: Sequence[BoardView], symmetry: int, scale_sd: float
) -> MountFit:
    """Fits the mount, leaving out mismatched pairs.

    The board looks the same in `symmetry` turns about its middle, and its size is known to `scale_sd`.
    """
    mount, board, views, used = _match_rotations(flanges, views, symmetry)
    while True:
        fit = _refine(flanges, views, used, mount, board, scale_sd)
        excess = used * np.maximum(
            _excess(fit.misses_m, used, SOUND_MISS_M), _excess(fit.misses_rad, used, SOUND_MISS_RAD)
        )
        if excess.max() <= 1 or used.mean() <= 0.5:
            return fit
        # The worst go first, since they pull the fit away from sound pairs too.
        used = used & (excess <= max(1, excess.max() / 2))


def _excess(misses: Floats, used: NDArray[np.bool_], sound_miss: float) -> Floats:
    """Returns each miss over the largest that a sound pair may have."""
    return misses / max(OUTLIER_RATIO * float(np.median(misses[used])), sound_miss)


def _match_rotations(
    flanges: Sequence[Transform], views: Sequence[BoardView], symmetry: int
) -> tuple[Transform, Transform, list[BoardView], NDArray[np.bool_]]:
    """Finds the rotations of the mount and the board by least median of squares.

    Returns them, the views with the board's ends all the same way round, and which pairs agree.
    """
    turns = [
        Transform.from_rotation_vector((0, 0, 0), (0, 0, 2 * math.pi * step / symmetry))
        for step in range(symmetry)
    ]
    arms = np.array([flange.rotation for flange in flanges])
    boards = np.array([[view.pose.rotation @ turn.rotation for turn in turns] for view in views])

    def misses_rad(mount: Floats, board: Floats) -> Floats:
        traces = ((arms[:, None] @ mount @ boards) * board).sum(axis=(2, 3))
        return np.asarray(np.arccos(np.clip((traces - 1) / 2, -1, 1)))  # (N, symmetry)

    rng = np.random.default_rng(0)
    samples = [rng.choice(len(arms), 3, replace=False) for _ in range(TRIALS)]
    guesses = [
        _solve_rotations(arms[sample], boards[sample, (0, *ways)])
        for sample in samples
        for ways in np.ndindex(symmetry, symmetry)
    ]
    # The quantile is above a half, because a guess fits its own three pairs however wrong it is.
    rank = (len(arms) + 3) // 2
    misses = min((misses_rad(*guess) for guess in guesses), key=lambda each: np.sort(each.min(axis=1))[rank])
    ways, nearest = misses.argmin(axis=1), misses.min(axis=1)
    agree = nearest <= OUTLIER_RATIO * max(np.sort(nearest)[rank], SOUND_MISS_RAD)
    mount, board = _solve_rotations(arms[agree], boards[agree, ways[agree]])
    turned = [
        BoardView(view.pose @ turns[way], view.covariance) for view, way in zip(views, ways, strict=True)
    ]
    return Transform(mount), Transform(board), turned, agree


def _solve_rotations(arms: Floats, boards: Floats) -> tuple[Floats, Floats]:
    """Solves arm @ X @ board = Y for rotations, by Shah's Kronecker product method."""
    left, _, right = np.linalg.svd(np.einsum("nij,nlk->ikjl", arms, boards).reshape(9, 9))
    rotations = []
    for vector in right[0], left[:, 0]:
        u, _, vt = np.linalg.svd(vector.reshape(3, 3))
        rotations.append(u @ vt * np.linalg.det(u @ vt))
    return rotations[0], rotations[1]


def _refine(
    flanges: Sequence[Transform],
    views: Sequence[BoardView],
    used: NDArray[np.bool_],
    mount: Transform,
    board: Transform,
    scale_sd: float,
) -> MountFit:
    """Runs Gauss-Newton on the mount, the board and its scale, while estimating the arm's noise."""
    scale, variances = 1.0, START_VARIANCES
    view_covariances = np.array([view.covariance for view in views])[used]
    for iteration in range(ITERATIONS):
        rows = [_linearise(*pair, mount, board, scale) for pair in zip(flanges, views, strict=True)]
        all_residuals, jacobians = (np.array(column) for column in zip(*rows, strict=True))
        residuals, jacobians = all_residuals[used], jacobians[used]
        to_flange = _adjoint(mount)
        weights = np.linalg.inv(to_flange @ view_covariances @ to_flange.T + np.diag(variances.repeat(3)))
        weighted = weights @ jacobians
        information = np.einsum("nij,nik->jk", jacobians, weighted)
        gradient = np.einsum("nij,ni->j", weighted, residuals)
        information[12, 12] += scale_sd**-2
        gradient[12] += (scale - 1) * scale_sd**-2
        covariance = np.linalg.pinv(information, 1e-14, hermitian=True)
        step = -covariance @ gradient
        mount = mount @ Transform.from_rotation_vector(step[:3], step[3:6])
        board = board @ Transform.from_rotation_vector(step[6:9], step[9:12])
        scale += step[12]
        if iteration >= 2:  # Before that, the residuals are those of the first guess.
            # Each variance is scaled until its residuals are as large as it predicts (REML).
            pulls = np.einsum("nij,nj->ni", weights, residuals)
            expected = weights - weighted @ covariance @ weighted.transpose(0, 2, 1)
            ratios = (pulls**2).sum(axis=0) / np.einsum("nii->i", expected)
            variances = np.maximum(variances * ratios.reshape(2, 3).mean(axis=1), START_VARIANCES / 400)
    misses_m, misses_rad = np.linalg.norm(all_residuals.reshape(-1, 2, 3), axis=2).T
    return MountFit(
        mount, covariance[:6, :6], scale, math.sqrt(abs(covariance[12, 12])), used, misses_m, misses_rad
    )


def _linearise(
    flange: Transform, view: BoardView, mount: Transform, board: Transform, scale: float
) -> tuple[Floats, Floats]:
    """Returns how far the flange is from where the view implies, and that residual's (6, 13) Jacobian."""
    on_flange = mount @ Transform(view.pose.rotation, scale * view.pose.translation_m)
    miss = flange.inverse() @ board @ on_flange.inverse()
    by_scale = np.append(-mount.rotation @ view.pose.translation_m, np.zeros(3))
    jacobian = np.column_stack([-_adjoint(mount), _adjoint(on_flange), by_scale])
    return np.append(miss.translation_m, miss.rotation_vector_rad), jacobian


def _adjoint(child: Transform) -> Floats:
    """Returns the (6, 6) map from a small change in a child frame to the same change in its parent."""
    adjoint = np.zeros((6, 6))
    adjoint[:3, :3] = adjoint[3:, 3:] = child.rotation
    adjoint[:3, 3:] = _cross_matrices(child.translation_m) @ child.rotation
    return adjoint


def _cross_matrices(vectors: Floats) -> Floats:
    """Returns the (..., 3, 3) matrices that take the cross product with (..., 3) vectors."""
    x, y, z = vectors.T
    zero = 0 * x
    return np.array([[zero, z, -y], [-z, zero, x], [y, -x, zero]]).T
