#!/usr/bin/env python3
"""Scores hand-eye calibration on rendered boards, with an arm whose poses are noisy. Prints JSON.

Boards are rendered and searched once. Each trial draws its own pictures from them, its own mount and place
for the board, and its own errors of 1 mm and 0.2 degrees on each axis. The lens is known exactly.
"""

import argparse
import json

import cv2
import numpy as np

from walnut_edge.geometry.calibration import Calibration, CalibrationError
from walnut_edge.geometry.checkerboard import find_corners
from walnut_edge.geometry.hand_eye import Board, calibrate_hand_eye, locate_board
from walnut_edge.geometry.hand_eye_fit import BoardView
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.transform import Transform
from walnut_edge.pipeline.simulator import NOISE_M, NOISE_RAD
from walnut_edge.synthetic.board import orbit_board, render_board
from walnut_edge.synthetic.patches import PinholeCamera

BOARD, CAMERA = Board((9, 6), 0.02), PinholeCamera(640, 480, 600)
RENDERED = 120


def photograph(rng: np.random.Generator, tilt_deg: float) -> list[tuple[Transform, BoardView]]:
    """Returns true poses of the camera in the board's frame, each with the view that it gave."""
    lens, pairs = Lens(Calibration.pinhole(CAMERA.width_px, CAMERA.height_px, CAMERA.focal_px)), []
    for _ in range(RENDERED):
        pose = orbit_board(rng, tilt_deg)
        corners_px = find_corners(
            render_board(rng, pose, CAMERA, BOARD.corners, BOARD.square_m), BOARD.corners
        )
        if corners_px is not None and (view := locate_board(corners_px, BOARD, lens)):
            pairs.append((Transform(pose[:3, :3], pose[:3, 3]), view))
    return pairs


def trial(rng: np.random.Generator, pairs: list[tuple[Transform, BoardView]]) -> list[float]:
    """Returns the mount's error in millimetres and degrees, and then the bounds that were stated."""

    def random_pose(sd_m: float, sd_rad: float) -> Transform:
        return Transform.from_rotation_vector(rng.normal(0, sd_m, 3), rng.normal(0, sd_rad, 3))

    mount, board = random_pose(0.06, 1), random_pose(0.5, 1)
    flanges = [board @ camera @ mount.inverse() @ random_pose(NOISE_M, NOISE_RAD) for camera, _ in pairs]
    result = calibrate_hand_eye(flanges, [view for _, view in pairs], BOARD)
    error = mount.inverse() @ result.fit.mount
    error_m, error_rad = np.linalg.norm([error.translation_m, error.rotation_vector_rad], axis=1)
    return [1000 * error_m, np.degrees(error_rad), 1000 * result.bound_m, result.bound_deg]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, nargs="+", default=[12, 20, 30])
    parser.add_argument("--tilt-deg", type=float, default=40, help="the most that the camera leans")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--seed", type=int, default=100)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    rng = np.random.default_rng(args.seed)
    pairs = photograph(rng, args.tilt_deg)
    for count in args.pictures:
        rows = []
        for _ in range(args.trials):
            try:
                rows.append(trial(rng, [pairs[i] for i in rng.choice(len(pairs), count, replace=False)]))
            except CalibrationError:
                continue
        errors, bounds = np.reshape(rows, (-1, 2, 2)).transpose(1, 0, 2)
        figures = {
            "pictures": count,
            "refused": args.trials - len(rows),
            "median_mm_deg": np.median(errors, axis=0).round(2).tolist(),
            "p95_mm_deg": np.quantile(errors, 0.95, axis=0).round(2).tolist(),
            "within_2_mm_and_0.3_deg": round((errors <= (2, 0.3)).all(axis=1).mean(), 2),
            "median_bound_mm_deg": np.median(bounds, axis=0).round(2).tolist(),
            "within_bound_mm_deg": (errors <= bounds).mean(axis=0).round(2).tolist(),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
