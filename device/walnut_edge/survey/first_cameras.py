"""Two first guesses at a group's cameras, from which bundle adjustment can start."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Final

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from walnut_edge.survey.bundle import Cameras
from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.layout import Layout, surest_route
from walnut_edge.survey.levelling import looks_down, tilt
from walnut_edge.survey.links import Link
from walnut_edge.survey.overlap import homogeneous
from walnut_edge.survey.views import Floats, Points, as_xy

_GIMBAL_ERROR: Final = 0.02  # radians


def cameras_facing_plane(layout: Layout) -> tuple[Cameras, Floats]:
    """Returns the cameras that see the layout's plane, at z = 0, as the views do, and their depths to it."""
    views = layout.views
    focals_px = np.array([view.focal_px for view in views])
    depths = focals_px * np.abs(layout.zoom_turns)
    turns = Rotation.from_rotvec(np.angle(layout.zoom_turns)[:, None] * (0, 0, 1)).as_matrix()
    cameras = Cameras(
        turns @ np.array([tilt(view) for view in views]),
        np.column_stack([as_xy(layout.centres), -depths]),
        focals_px,
        np.zeros(len(views)),
        np.unique(focals_px, return_inverse=True)[1],
    )
    return replace(cameras, tilt_error=_GIMBAL_ERROR) if all(map(looks_down, views)) else cameras, depths


def chained_cameras(layout: Layout, links: Mapping[Pair, Link]) -> tuple[Cameras, Floats]:
    """Chains relative poses along the surest links, which also suits a camera that circles a tree."""
    views, (cameras, depths) = layout.views, cameras_facing_plane(layout)
    rotations, centres = cameras.rotations.copy(), cameras.centres.copy()
    feature_depths = [np.full(len(view.features), np.nan, np.float32) for view in views]
    for known, new in surest_route(len(views), {pair: link.step for pair, link in links.items()}):
        features = links[known, new].features if known < new else links[new, known].features[::-1]
        before, after = (
            views[view].features["point"][own] / views[view].focal_px
            for view, own in zip((known, new), features, strict=True)
        )
        tolerance = 1.5 * views[new].feature_step_px / views[new].focal_px
        turn = cameras.rotations[new].T @ cameras.rotations[known]
        rotation, shift, (depths_before, depths_after) = _relative_pose(before, after, turn, tolerance)
        # The baseline's length is what gives features the depths that they already have.
        ratios = feature_depths[known][features[0]] / depths_before
        ratios = ratios[np.isfinite(ratios)]
        baseline = np.median(ratios) if len(ratios) >= 5 else depths[known] / np.median(depths_before)
        rotations[new] = rotations[known] @ rotation.T
        centres[new] = centres[known] - baseline * rotations[new] @ shift
        feature_depths[new][features[1]] = baseline * depths_after
        depths[new] = baseline * np.median(depths_after)
    # The scene's z axis is the way that the cameras look on average.
    upright = Rotation.align_vectors([(0, 0, 1)], [rotations[:, :, 2].mean(axis=0)])[0].as_matrix()
    return Cameras(
        upright @ rotations, centres @ upright.T, cameras.focals_px, cameras.distortions, cameras.lenses
    ), depths


def _relative_pose(
    before: Points, after: Points, turn: Floats, tolerance: float
) -> tuple[Floats, Floats, Floats]:
    """Returns the rotation and unit shift from one camera's frame to the next, and the (2, N) depths."""
    essential, _ = cv2.findEssentialMat(
        as_xy(before), as_xy(after), np.eye(3), cv2.USAC_FAST, 0.99, tolerance, 100
    )
    if essential is None:
        return turn, np.zeros(3), np.ones((2, len(before)))
    *choices, shift = cv2.decomposeEssentialMat(essential[:3])
    # The other choice is half a turn away.
    rotation, shift = max(choices, key=lambda choice: float((choice * turn).sum())), shift.ravel()
    turned, rays = homogeneous(before) @ rotation.T, homogeneous(after)
    normals = np.cross(turned, rays)
    depths = np.array([(np.cross(ray, shift) * normals).sum(axis=1) for ray in (rays, turned)])
    depths /= (normals**2).sum(axis=1) + 1e-12
    return rotation.astype(float), shift * np.sign(np.median(depths)), np.abs(depths) + 1e-6
