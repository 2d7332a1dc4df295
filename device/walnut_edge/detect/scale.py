"""Detection in a picture of any size, at the scale that suits its fruit."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.contract import ModelInfo
from walnut_edge.detect.detector import Detections, Detector, check_threshold
from walnut_edge.detect.tiling import grid, join, look
from walnut_edge.errors import WalnutError

MIN_SCALE: Final = 0.01
MAX_SCALE: Final = 4.0
# Enlarging costs four times the work, and repays it only for fruit under this share of the ideal size.
_TINY: Final = 1 / 3
# So many sure fruit, and so large a share of the boxes, settle the size. Magnified leaves give fewer of both.
_PLENTY: Final = 20
_PLENTY_SHARE: Final = 0.2


@dataclass(frozen=True)
class Scan:
    found: Detections
    scale: float  # Input pixels to a pixel of the picture.


@dataclass(frozen=True)
class Scanner:
    """Runs a detector over whole photographs. One scanner may be shared between threads."""

    detector: Detector
    threshold: float | None = None  # The default is the model's.
    scale: float | None = None  # The default is to find it.
    workers: int = 1  # Tiles in work at once.

    def __post_init__(self) -> None:
        if self.threshold is not None:
            check_threshold(self.threshold)
        if self.scale is not None and not MIN_SCALE <= self.scale <= MAX_SCALE:
            raise WalnutError(f"scale must be from {MIN_SCALE:g} to {MAX_SCALE:g}, not {self.scale:g}")

    @property
    def least_score(self) -> float:
        return self.detector.info.threshold if self.threshold is None else self.threshold

    def scan(self, bgr: NDArray[np.uint8]) -> Scan:
        info = self.detector.info
        if self.scale is not None:
            return Scan(self.tiled(bgr, self.scale, self.least_score), self.scale)
        short_px, long_px = sorted(bgr.shape[:2])
        # A strip thinner than any fruit could be millions of pixels long.
        if long_px <= info.input_px or short_px < info.fruit_px[0]:
            return Scan(self.detector.detect(bgr, self.least_score), info.input_px / long_px)
        # The search always sees the boxes that the model's own threshold keeps, so no other moves the scale.
        scale, found = self._search(bgr, min(self.least_score, info.threshold))
        if self.least_score > info.threshold:
            kept = found.scores >= self.least_score
            found = Detections(found.boxes[kept], found.scores[kept], found.class_ids[kept], found.truncated)
        return Scan(found, scale)

    def tiled(self, bgr: NDArray[np.uint8], scale: float, threshold: float, shift_px: int = 0) -> Detections:
        """Every tile at one scale."""
        info = self.detector.info
        tiles = grid(bgr.shape, round(info.input_px / scale), shift_px)
        with ThreadPoolExecutor(self.workers, "tile") as pool:
            views = list(pool.map(lambda tile: look(self.detector, bgr, tile, threshold), tiles))
        return join(tiles, views, info.nms_iou)

    def _search(self, bgr: NDArray[np.uint8], threshold: float) -> tuple[float, Detections]:
        """Starts at full size and halves, so nothing is shrunk before all of it has been seen."""
        info = self.detector.info
        # The last picture fills at most half the input, for a close-up of fruit too large for the model.
        halvings = math.ceil(math.log2(2 * max(bgr.shape[:2]) / info.input_px))
        scales = [0.5**step for step in range(halvings + 1)]
        views: dict[float, _View] = {}

        def view(scale: float) -> _View:
            if scale not in views:
                views[scale] = _View.of(self.tiled(bgr, scale, threshold), info)
            return views[scale]

        def evidence(scale: float) -> tuple[float, float, bool]:
            seen = view(scale)
            # Large fruit also show at the smaller scale that suits them. Magnified blur does not.
            smaller = view(min(scale, suited_scale(seen.fruit_px, scales, info.fruit_px)))
            # By number alone, a close-up's leaves outvote its nut. By area, one false bush outvotes a crop.
            return min(seen.weight, smaller.weight) * seen.fruit_px, seen.weight, len(seen.found) > 0

        for scale in scales:
            if view(scale).plenty:
                break
        best = max(list(views), key=evidence)
        if views[best].weight:
            suited = suited_scale(views[best].fruit_px, scales, info.fruit_px)
            if view(suited).weight >= views[best].weight / 2:
                best = suited
        return best, views[best].found


@dataclass(frozen=True)
class _View:
    """What one scale says about the size of the fruit."""

    found: Detections
    weight: float  # The boxes, each counted by how sure it is.
    fruit_px: float  # Their median size by that weight, in the picture's pixels.
    plenty: bool

    @classmethod
    def of(cls, found: Detections, info: ModelInfo) -> "_View":
        margins = (found.scores - info.threshold) / (1 - info.threshold)
        boxes, margins = found.boxes[margins > 0], margins[margins > 0]
        if not len(boxes):
            return cls(found, 0, 0, plenty=False)
        sizes_px = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
        order = sizes_px.argsort()
        # Cubed, because the wrong scale gives many boxes that barely pass.
        running = np.cumsum(margins[order] ** 3)
        median_px = sizes_px[order[running.searchsorted(running[-1] / 2)]]
        plenty = int((margins > 0.5).sum()) >= max(_PLENTY, _PLENTY_SHARE * len(boxes))
        return cls(found, float(running[-1]), float(median_px), plenty)


def suited_scale(fruit_px: float, scales: list[float], trained_px: tuple[float, float]) -> float:
    """The smallest scale that keeps the fruit at or above the middle of the model's range, on a log scale."""
    ideal_px = math.sqrt(trained_px[0] * trained_px[1])
    if fruit_px < _TINY * ideal_px:
        return 2.0
    return min((scale for scale in scales if scale * fruit_px >= ideal_px), default=1.0)
