"""Bundle adjustment: moves cameras and points until each point appears where it was seen.

SciPy's `least_squares` cannot eliminate the points first, which is what makes this quick.
"""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np
from scipy.linalg import solveh_banded
from scipy.sparse import bsr_array, coo_array, csgraph, csr_array, diags, tril
from scipy.spatial.transform import Rotation

from walnut_edge.survey.views import Floats, Indices, Points, as_xy

# How far each may stray from where it started. They matter only where the pictures leave a choice.
_TURN_ERROR: Final = 0.2  # radians
_CENTRE_ERROR: Final = 1.0  # in units of the scene's depth
_LENS_ERRORS: Final = (0.1, 0.03)  # of the focal length's logarithm, and of the distortion
MIN_DEPTH: Final = 0.002
_MIN_DAMPING: Final = 1e-9  # Rounding must not make the normal equations indefinite.
_MIN_GAIN: Final = 0.007  # A step that lowers the cost by a smaller share is the last.


@dataclass(frozen=True, eq=False)
class Cameras:
    """The pose and lens of each view. A camera's x is right, y down and z forward."""

    rotations: Floats  # (N, 3, 3) from the camera's frame to the scene's
    centres: Floats  # (N, 3)
    focals_px: Floats  # (N,)
    distortions: Floats  # (N,) the radial coefficient k1
    lenses: Indices  # (N,) Views with one lens keep one distortion, and change focal length together.
    tilt_error: float = _TURN_ERROR  # how far these rotations may be from the truth, in pitch and yaw

    def local(self, views: Indices, points: Floats) -> Floats:
        """Returns each point in the frame of its view."""
        return np.asarray(np.einsum("nji,nj->ni", self.rotations[views], points - self.centres[views]))

    def project(self, views: Indices, points: Floats) -> Points:
        x, y, z = self.local(views, points).T
        slopes = (x + 1j * y) / np.maximum(z, MIN_DEPTH)
        return np.asarray(
            self.focals_px[views] * slopes * (1 + self.distortions[views] * np.abs(slopes) ** 2)
        )

    def rays(self, views: Indices, pixels: Points) -> Floats:
        """Returns the direction of each pixel in the scene, at a depth of 1."""
        slopes = distorted = pixels / self.focals_px[views]
        for _ in range(5):
            slopes = distorted / np.maximum(1 + self.distortions[views] * np.abs(slopes) ** 2, 0.5)
        local = np.column_stack([slopes.real, slopes.imag, np.ones(len(slopes))])
        return np.asarray(np.einsum("nij,nj->ni", self.rotations[views], local))


@dataclass(frozen=True, eq=False)
class Observations:
    """Where points were seen, in order of point."""

    point: Indices
    view: Indices
    pixel: Points
    error_px: Floats


def adjust(
    cameras: Cameras, prior: Cameras, points: Floats, seen: Observations, tolerance: float, steps: int
) -> tuple[Cameras, Floats, float]:
    """Runs Levenberg-Marquardt, and returns the cameras, the points and the cost that is left.

    Observations that are `tolerance` times their error out lose weight.
    """

    def point_costs(cameras: Cameras, points: Floats) -> Floats:
        misses = np.abs(cameras.project(seen.view, points[seen.point]) - seen.pixel) / seen.error_px
        return np.bincount(seen.point, tolerance**2 * np.log1p((misses / tolerance) ** 2)).astype(float)

    def camera_cost(cameras: Cameras) -> float:
        return float(((_strays(cameras, prior) / errors) ** 2).sum())

    errors = np.concatenate(
        [
            np.tile([prior.tilt_error] * 2 + [_TURN_ERROR] + [_CENTRE_ERROR] * 3, len(cameras.centres)),
            np.tile(_LENS_ERRORS, cameras.lenses.max() + 1),
        ]
    )
    damping, current = 1e-5, point_costs(cameras, points).sum() + camera_cost(cameras)
    for _ in range(steps):
        moved, moved_points = _step(
            cameras, points, seen, tolerance, _strays(cameras, prior), errors, damping
        )
        # A far or wrong point may overshoot. It stays behind, so that the step is not lost for the rest.
        costs = point_costs(moved, moved_points), point_costs(moved, points)
        if not (lower := np.minimum(*costs).sum() + camera_cost(moved)) < current:
            damping *= 30
            continue
        cameras, points = moved, np.where((costs[0] < costs[1])[:, None], moved_points, points)
        gain, current = 1 - lower / current, lower
        damping = max(damping / 10, _MIN_DAMPING)
        if gain < _MIN_GAIN:
            break
    return cameras, points, current


def _strays(cameras: Cameras, prior: Cameras) -> Floats:
    """Returns each parameter less its prior: every view's turn and centre, and then every lens."""
    turns = Rotation.from_matrix(prior.rotations.swapaxes(1, 2) @ cameras.rotations).as_rotvec()
    lenses = np.zeros((cameras.lenses.max() + 1, 2))
    lenses[cameras.lenses] = np.column_stack(
        [np.log(cameras.focals_px / prior.focals_px), cameras.distortions]
    )
    return np.concatenate([np.hstack([turns, cameras.centres - prior.centres]).ravel(), lenses.ravel()])


def _step(
    cameras: Cameras,
    points: Floats,
    seen: Observations,
    tolerance: float,
    strays: Floats,
    errors: Floats,
    damping: float,
) -> tuple[Cameras, Floats]:
    """Takes one damped Gauss-Newton step, solving for the cameras first by the Schur complement."""
    views, rows = len(cameras.centres), np.arange(len(seen.view) + 1)
    misses = cameras.project(seen.view, points[seen.point]) - seen.pixel
    weights = 1 / np.hypot(seen.error_px, np.abs(misses) / tolerance)
    by_camera, by_point = (weights[:, None, None] * part for part in _jacobians(cameras, points, seen))
    residuals = as_xy(weights * misses).ravel()

    # Each view first has lens parameters of its own, so that the matrices have dense blocks.
    camera_jacobian = bsr_array((by_camera, seen.view, rows), (len(residuals), 8 * views))
    point_jacobian = bsr_array((by_point, seen.point, rows), (len(residuals), points.size))
    point_normals = np.add.reduceat(
        by_point.swapaxes(1, 2) @ by_point, np.searchsorted(seen.point, rows[: len(points)])
    )
    point_normals += np.eye(3) * (1 + damping * np.einsum("nii->n", point_normals))[:, None, None]
    point_inverse = bsr_array((np.linalg.inv(point_normals), rows[: len(points)], rows[: len(points) + 1]))
    coupling = camera_jacobian.T @ point_jacobian
    eliminated = coupling @ point_inverse
    point_gradient = point_jacobian.T @ residuals
    normal = camera_jacobian.T @ camera_jacobian - eliminated @ coupling.T
    gradient = camera_jacobian.T @ residuals - eliminated @ point_gradient

    columns = np.hstack(
        [np.arange(6 * views).reshape(-1, 6), 6 * views + 2 * cameras.lenses[:, None] + (0, 1)]
    )
    shared = coo_array((np.ones(8 * views), (np.arange(8 * views), columns.ravel()))).tocsr()
    normal = shared.T @ normal.tocsr() @ shared
    normal = normal + diags(errors**-2 + damping * normal.diagonal())
    solved = _solve(normal.tocsr(), shared.T @ gradient + strays / errors**2, 6 * views)
    change = -shared @ solved
    point_change = -point_inverse @ (point_gradient + coupling.T @ change)
    change = change.reshape(-1, 8)
    moved = replace(
        cameras,
        rotations=cameras.rotations @ Rotation.from_rotvec(change[:, :3]).as_matrix(),
        centres=cameras.centres + change[:, 3:6],
        focals_px=cameras.focals_px * np.exp(change[:, 6]),
        distortions=cameras.distortions + change[:, 7],
    )
    return moved, points + point_change.reshape(-1, 3)


def _solve(normal: csr_array, gradient: Floats, poses: int) -> Floats:
    """Solves the normal equations, whose first `poses` unknowns are poses and the rest lenses.

    A pose is tied only to its neighbours, so in the right order the poses form a band. A general sparse
    solver is much slower on that.
    """
    order = csgraph.reverse_cuthill_mckee(normal[:poses, :poses], symmetric_mode=True)
    lower = tril(normal[order][:, order], format="coo")
    band = np.zeros((1 + (lower.row - lower.col).max(), poses), order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    by_lens = normal[poses:].toarray()
    border, corner = by_lens[:, order], by_lens[:, poses:]
    solved = solveh_banded(band, np.column_stack([gradient[order], border.T]), overwrite_ab=True, lower=True)
    lenses = np.linalg.solve(corner - border @ solved[:, 1:], gradient[poses:] - border @ solved[:, 0])
    return np.concatenate([(solved[:, 0] - solved[:, 1:] @ lenses)[order.argsort()], lenses])


def _jacobians(cameras: Cameras, points: Floats, seen: Observations) -> tuple[Floats, Floats]:
    """Returns each pixel's derivatives by its camera, as (N, 2, 8), and by its point, as (N, 2, 3)."""
    local = cameras.local(seen.view, points[seen.point])
    depths = np.maximum(local[:, 2:], MIN_DEPTH)
    slopes, focals_px = local[:, :2] / depths, cameras.focals_px[seen.view, None]
    distortions, squares = cameras.distortions[seen.view, None], (slopes**2).sum(axis=1, keepdims=True)
    stretch = 1 + distortions * squares
    by_slope = stretch[..., None] * np.eye(2) + 2 * (distortions * slopes)[..., None] * slopes[:, None]
    by_local = (
        np.concatenate([by_slope, -by_slope @ slopes[..., None]], axis=2) * (focals_px / depths)[..., None]
    )
    by_point = by_local @ cameras.rotations[seen.view].swapaxes(1, 2)
    by_lens = np.stack([focals_px * slopes * stretch, focals_px * slopes * squares], axis=2)
    return np.concatenate([np.cross(by_local, local[:, None]), -by_point, by_lens], axis=2), by_point
