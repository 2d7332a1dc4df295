"""A view: all that is kept of a photograph or a video's key frame in order to relate it to others.

Points are complex numbers, x + iy, in the picture's pixels and measured from its centre. A zoom and a
turn are then one multiplication.
"""

import io
import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.imaging import draw
from walnut_edge.survey.camera_tags import CameraTags

Points = NDArray[np.complexfloating[Any, Any]]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]

FEATURE_PX: Final = 720  # Features are found in a copy with this longer side.
MAX_FEATURES: Final = 2000
USUAL_FOCAL_DIAGONALS: Final = 0.6  # A phone's or a drone's main lens, for a picture with no tag.
_FEATURE_GRID: Final = 8
_RING_RADII: Final = np.array([0.2, 0.45, 0.7, 1.0])  # in nut diameters
RING_SAMPLES: Final = 16

# A view's arrays are saved as they are, so a change to these types makes the saved ones count as missing.
_FRAME: Final = np.dtype(
    [
        ("width", "i4"),
        ("height", "i4"),
        ("time_s", "f8"),
        ("blind", "?"),
        ("features", "i4"),
        ("nuts", "i4"),
    ]
)
_FEATURE: Final = np.dtype([("point", "c8"), ("error_px", "f4"), ("turn", "f4"), ("descriptor", "u1", 32)])
_NUT: Final = np.dtype(
    [
        ("point", "c8"),
        ("size_px", "f4"),
        ("score", "f4"),
        ("clipped", "?"),
        ("rings", "u1", (len(_RING_RADII), RING_SAMPLES)),
    ]
)


@dataclass(frozen=True, eq=False)
class View:
    width: int
    height: int
    time_s: float | None  # in a video
    blind: bool
    features: NDArray[np.void]  # ORB's `point`, `error_px`, `turn` (radians) and `descriptor`, by turn
    # `point`, `size_px`, `score`, whether the picture's edge has `clipped` it, and its look as `rings`
    nuts: NDArray[np.void]
    path: str = ""
    tags: CameraTags = field(default_factory=CameraTags)

    @property
    def diagonal_px(self) -> float:
        return math.hypot(self.width, self.height)

    @property
    def focal_px(self) -> float:
        return (self.tags.focal_diagonals or USUAL_FOCAL_DIAGONALS) * self.diagonal_px

    @property
    def feature_step_px(self) -> float:
        """The size of one pixel of the copy in which the features were found."""
        return max(self.width, self.height, FEATURE_PX) / FEATURE_PX

    @cached_property
    def grid(self) -> Points:
        """Points spread evenly over the picture, for measuring how much of it lies in another."""
        steps = (np.arange(8) + 0.5) / 8 - 0.5
        return np.ravel(steps * self.width + 1j * steps[:, None] * self.height)

    def holds(self, points: Points, margin_px: float | Floats = 0) -> NDArray[np.bool_]:
        """Returns which points are at least `margin_px` inside the picture."""
        inside_px = np.minimum(self.width / 2 - np.abs(points.real), self.height / 2 - np.abs(points.imag))
        return np.asarray(inside_px >= margin_px)


def as_xy(points: Points) -> NDArray[np.float64]:
    """Returns points as the (N, 2) array that OpenCV and SciPy take."""
    return np.ascontiguousarray(points, np.complex128).view(np.float64).reshape(-1, 2)


def describe(bgr: NDArray[np.uint8], found: Detections, blind: bool, time_s: float | None = None) -> View:
    """Makes the view of a decoded picture and its detections."""
    height, width = bgr.shape[:2]
    return View(width, height, time_s, blind, _find_features(bgr), _describe_nuts(bgr, found))


def _find_features(bgr: NDArray[np.uint8]) -> NDArray[np.void]:
    grey = cv2.cvtColor(draw.shrink(bgr, FEATURE_PX), cv2.COLOR_BGR2GRAY)
    # A narrow border leaves features in the thin strip that two photographs may share.
    orb = cv2.ORB.create(MAX_FEATURES * 5 // 4, edgeThreshold=16, patchSize=37, fastThreshold=12)
    if min(grey.shape) <= 2 * orb.getEdgeThreshold() or not (corners := orb.detect(grey)):
        return np.empty(0, _FEATURE)
    corners, descriptors = orb.compute(grey, _spread_out(corners, grey.shape))
    xy = np.asarray(cv2.KeyPoint.convert(corners), np.float64)
    # OpenCV scales a coarse level's pixel indices, and not its pixel centres.
    coarseness = orb.getScaleFactor() ** np.array([corner.octave for corner in corners])
    xy += coarseness[:, None] / 2
    features = np.empty(len(corners), _FEATURE)
    features["point"] = (xy / grey.shape[::-1] - 0.5) @ (bgr.shape[1], 1j * bgr.shape[0])
    features["error_px"] = 0.7 * coarseness * max(bgr.shape[:2]) / max(grey.shape)
    features["turn"] = np.radians([corner.angle for corner in corners])
    features["descriptor"] = descriptors
    return features[features["turn"].argsort(kind="stable")]


def _spread_out(corners: Sequence[cv2.KeyPoint], shape: tuple[int, ...]) -> list[cv2.KeyPoint]:
    """Takes the best corners of each cell of a grid in turn. The best of all would lie against the sky."""
    xy = np.asarray(cv2.KeyPoint.convert(corners))
    cells = (xy * _FEATURE_GRID / shape[::-1]).astype(int) @ (1, _FEATURE_GRID)
    order = np.lexsort(([-corner.response for corner in corners], cells))
    rank_in_cell = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return [corners[index] for index in order[rank_in_cell.argsort(kind="stable")[:MAX_FEATURES]]]


def _describe_nuts(bgr: NDArray[np.uint8], found: Detections) -> NDArray[np.void]:
    height, width = bgr.shape[:2]
    x1, y1, x2, y2 = found.boxes.T
    centres = (x1 + x2) / 2 + 1j * (y1 + y2) / 2
    nuts = np.empty(len(found), _NUT)
    nuts["point"] = centres - complex(width, height) / 2
    nuts["size_px"] = np.maximum(found.sizes_px, 1)
    nuts["score"] = found.scores
    nuts["clipped"] = np.min([x1, y1, width - x2, height - y2], axis=0) < 0.08 * found.sizes_px
    # Each sample is the mean of three pixels of the green channel along a ring. Rings can be turned.
    circle = np.exp(2j * np.pi * np.arange(3 * RING_SAMPLES) / (3 * RING_SAMPLES))
    at = centres[:, None, None] + found.sizes_px[:, None, None] * _RING_RADII[:, None] * circle
    green = bgr[at.imag.astype(int).clip(0, height - 1), at.real.astype(int).clip(0, width - 1), 1]
    nuts["rings"] = green.reshape(*nuts["rings"].shape, 3).mean(axis=-1)
    return nuts


def encode_views(views: Sequence[View]) -> bytes:
    """Returns the views of one file as an .npz file, without their path and tags."""
    frames = [
        (view.width, view.height, view.time_s, view.blind, len(view.features), len(view.nuts))
        for view in views
    ]
    file = io.BytesIO()
    np.savez(
        file,
        frames=np.array(frames, _FRAME),
        features=np.concatenate([view.features for view in views]),
        nuts=np.concatenate([view.nuts for view in views]),
    )
    return file.getvalue()


def load_views(path: Path) -> list[View] | None:
    """Reads what `encode_views` made, or returns None if the file is missing or is not that."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            frames, features, nuts = saved["frames"], saved["features"], saved["nuts"]
    except (FileNotFoundError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
        return None
    if (frames.dtype, features.dtype, nuts.dtype) != (_FRAME, _FEATURE, _NUT):
        return None
    return [
        View(width, height, None if math.isnan(time_s) else time_s, blind, own_features, own_nuts)
        for (width, height, time_s, blind, _, _), own_features, own_nuts in zip(
            frames.tolist(),
            np.split(features, frames["features"].cumsum()[:-1]),
            np.split(nuts, frames["nuts"].cumsum()[:-1]),
            strict=True,
        )
    ]
