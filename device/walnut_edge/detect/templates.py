"""Template matching, which finds a nut again by its own pixels for a small part of the network's work.

A template is the grey level under each of a grid of Gaussian spots that covers the nut's box. Lucas and
Kanade's method moves and scales the box until this frame's spots agree with it.
"""

from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.overlap import lengths
from walnut_edge.detect.pyramid import Pyramid

SAMPLES, SPOTS = 14, 6  # along each side
# These four are in sides of the box.
SAMPLE_PITCH, SPOT_PITCH, SPOT_SD = 0.1, 0.16, 0.11
MAX_STEP: Final = 0.12  # Beyond this the fit is not linear, so it is repeated from its result.
ROUNDS: Final = 2
# The spots may differ from the template by this share of its own contrast.
MAX_MISMATCH: Final = 0.2
LENGTH: Final = SPOTS**2
BATCH: Final = 4096  # OpenCV samples at most 32,767 rows at once.


def _grid(count: int, pitch: float) -> NDArray[np.float64]:
    """(2, count * count): x and y of a square grid round the origin."""
    steps = (np.arange(count) - (count - 1) / 2) * pitch
    return np.reshape(np.meshgrid(steps, steps), (2, -1))


def _spot_weights() -> NDArray[np.float32]:
    """Takes samples to spots, and to how those change as the box moves in x, moves in y, and grows."""
    spots = _grid(SPOTS, SPOT_PITCH)
    x, y = _grid(SAMPLES, SAMPLE_PITCH)[:, :, None] - spots[:, None]
    weights = np.exp(-(x**2 + y**2) / (2 * SPOT_SD**2))
    weights /= weights.sum(axis=0)
    by_x, by_y = (weights * (each - (weights * each).sum(axis=0)) / SPOT_SD**2 for each in (x, y))
    table = np.stack((weights, by_x, by_y, by_x * spots[0] + by_y * spots[1]), axis=1)
    # Without its mean, a template outlasts a small change of exposure.
    return np.asarray(table - table.mean(axis=2, keepdims=True), np.float32).reshape(SAMPLES**2, -1)


def _placement() -> NDArray[np.float32]:
    """(2, 4, samples): takes a box's corners to the x of each sample, and to the y."""
    x, y = _grid(SAMPLES, SAMPLE_PITCH) + 0.5
    none = np.zeros_like(x)
    return np.array(((1 - x, none, x, none), (none, 1 - y, none, y)), np.float32)


_WEIGHTS: Final = _spot_weights()
_PLACEMENT: Final = _placement()
_DAMPING: Final = np.eye(3, dtype=np.float32)  # keeps the fit of a blank patch solvable


def make_templates(pyramid: Pyramid, boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    """(N, LENGTH): a template for each box."""
    return _sample(pyramid, boxes) @ _WEIGHTS[:, :LENGTH]


def match_templates(
    pyramid: Pyramid, boxes: NDArray[np.float32], templates: NDArray[np.float32], rounds: int = ROUNDS
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Fits each box to its template. Returns the boxes, and which matched. The others are not moved."""
    table = (_sample(pyramid, boxes) @ _WEIGHTS).reshape(-1, 4, LENGTH)
    table[:, 0] = templates - table[:, 0]
    products = table @ table.transpose(0, 2, 1)  # of the difference and the three slopes, each with each
    steps = np.linalg.solve(products[:, 1:, 1:] + _DAMPING, products[:, 1:, :1])[..., 0]
    mismatch = products[:, 0, 0] - (steps * products[:, 0, 1:]).sum(axis=1)
    matched = mismatch < MAX_MISMATCH**2 * (templates * templates).sum(axis=1)
    matched &= np.abs(steps).max(axis=1) < MAX_STEP

    steps = np.minimum(np.maximum(steps, -2 * MAX_STEP), 2 * MAX_STEP)
    sides = boxes[:, 2:] - boxes[:, :2]
    shift, growth = sides * steps[:, :2], sides * steps[:, 2:] / 2
    fitted = boxes + np.concatenate((shift - growth, shift + growth), axis=1)
    if len(again := (~matched).nonzero()[0]):
        if rounds > 1:
            fitted[again], matched[again] = match_templates(
                pyramid, fitted[again], templates[again], rounds - 1
            )
        fitted[~matched] = boxes[~matched]
    return fitted, matched


def _sample(pyramid: Pyramid, boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    """(N, SAMPLES * SAMPLES) grey levels round each box, from the level with about one pixel to each."""
    scales = np.minimum(pyramid.scales, 1)
    levels = np.abs(np.log(SAMPLE_PITCH * lengths(boxes)[:, None] * scales)).argmin(axis=1)
    samples = np.empty((len(boxes), SAMPLES**2), np.float32)
    frame_px = np.array(pyramid.images[0].shape[1::-1] * 2, np.float32)
    for level in set(levels.tolist()):
        image, all_rows = pyramid.images[level], (levels == level).nonzero()[0]
        ratios = np.array(image.shape[1::-1] * 2, np.float32) / frame_px
        for first in range(0, len(all_rows), BATCH):
            rows = all_rows[first : first + BATCH]
            xs, ys = (boxes[rows] * ratios - 0.5) @ _PLACEMENT
            bgr = cv2.remap(image, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            samples[rows] = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    return samples
