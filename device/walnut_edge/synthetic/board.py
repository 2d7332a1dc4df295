"""Pictures of a checkerboard from known poses, for testing hand-eye calibration."""

import cv2
import numpy as np

from walnut_edge.synthetic.canopy import look_at
from walnut_edge.synthetic.parts import Array
from walnut_edge.synthetic.patches import PinholeCamera

SQUARE_PX = 24  # of the texture
OVERSAMPLE = 2
NOISE_LEVELS = 2.0


def orbit_board(rng: np.random.Generator, tilt_deg: float = 30, roll_deg: float = 90) -> Array:
    """Returns a random camera pose, 0.35 to 0.55 m from a board, in the frame of `render_board`."""
    tilt, heading = np.radians(tilt_deg) * rng.uniform(0.5, 1), rng.uniform(0, 2 * np.pi)
    roll = np.radians(rng.uniform(-roll_deg, roll_deg))
    back = np.array([np.sin(tilt) * np.cos(heading), np.sin(tilt) * np.sin(heading), -np.cos(tilt)])
    target_m = np.append(rng.uniform(-0.02, 0.02, 2), 0)
    return look_at(target_m + rng.uniform(0.35, 0.55) * back, target_m, (np.sin(roll), -np.cos(roll), 0))


def render_board(
    rng: np.random.Generator, pose: Array, camera: PinholeCamera, corners: tuple[int, int], square_m: float
) -> Array:
    """Returns a BGR picture of a board that lies in z = 0 about the origin, from a camera at a 4x4 `pose`."""
    squares = np.indices((corners[1] + 1, corners[0] + 1)).sum(axis=0) % 2
    texture = np.pad(30 + 190 * squares, 1, constant_values=220).astype(np.uint8)
    texture = texture.repeat(SQUARE_PX, axis=0).repeat(SQUARE_PX, axis=1)
    middle_x, middle_y = (np.array(texture.shape[::-1]) - 1) / 2
    to_board = np.array([[1, 0, -middle_x], [0, 1, -middle_y], [0, 0, SQUARE_PX / square_m]])
    large = PinholeCamera(
        OVERSAMPLE * camera.width_px, OVERSAMPLE * camera.height_px, OVERSAMPLE * camera.focal_px
    )
    homography = large.matrix @ np.linalg.inv(pose)[:3, [0, 1, 3]] @ to_board
    grey = cv2.warpPerspective(texture, homography, (large.width_px, large.height_px), borderValue=(120,))
    grey = cv2.resize(grey, (camera.width_px, camera.height_px), interpolation=cv2.INTER_AREA)
    noise = NOISE_LEVELS * rng.standard_normal(grey.shape, np.float32)
    grey = cv2.add(cv2.GaussianBlur(grey, (0, 0), 0.7), noise, dtype=cv2.CV_8U)
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
