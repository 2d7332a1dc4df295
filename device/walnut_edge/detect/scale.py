"""Multi-scale detection in a picture of any size: an image pyramid, each level in tiles."""

from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from threading import Event
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import RuntimeDetector, check_threshold
from walnut_edge.detect.letterbox import halve, to_source
from walnut_edge.detect.merge import VOTE_SCORE, merge_scales
from walnut_edge.detect.pyramid import SIZING_SCORE, enlarged_scale, pyramid_scales
from walnut_edge.detect.tiling import Tile, detect_tile, merge_seams, tile_grid
from walnut_edge.errors import WalnutError

MIN_SCALE: Final = 0.01
MAX_SCALE: Final = 4.0


@dataclass(frozen=True)
class Scan:
    found: Detections
    scale: float  # The finest that was used: input pixels to a pixel of the picture.


@dataclass(frozen=True)
class Scanner:
    """Runs a detector over whole photographs. One scanner may be shared between threads."""

    detector: RuntimeDetector
    threshold: float | None = None  # The default is the model's.
    scale: float | None = None  # Look at this scale alone. The default is to merge several.
    workers: int = 1  # Tiles in work at once.
    max_tile_boxes: int | None = None  # A tile keeps only this many of its best, which bounds memory.
    cancelled: Event | None = None  # Once it is set, a scan raises `CancelledError` at its next tile.

    def __post_init__(self) -> None:
        if self.threshold is not None:
            check_threshold(self.threshold)
        if self.scale is not None and not MIN_SCALE <= self.scale <= MAX_SCALE:
            raise WalnutError(f"scale must be from {MIN_SCALE:g} to {MAX_SCALE:g}, not {self.scale:g}")

    @property
    def least_score(self) -> float:
        return self.detector.info.threshold if self.threshold is None else self.threshold

    @property
    def _pass_threshold(self) -> float:
        """Each scale keeps the boxes that may vote in the merge, even those below the threshold."""
        return min(self.least_score, VOTE_SCORE)

    def scan(self, bgr: NDArray[np.uint8]) -> Scan:
        """Finds near and far fruit in a BGR picture, by merging what each scale shows."""
        info = self.detector.info
        if self.scale is not None:
            return Scan(self.tiled(bgr, self.scale, self.least_score), self.scale)
        short_px, long_px = sorted(bgr.shape[:2])
        if short_px < info.fruit_px[0]:  # A strip thinner than any fruit could be millions of pixels long.
            return Scan(self.detector.detect(bgr, self.least_score), info.input_px / long_px)
        scale = max(info.input_px / long_px, 1)
        passes = self.pyramid(bgr, scale)
        sizes_px = passes[scale].sizes_px[passes[scale].scores >= SIZING_SCORE]
        if enlarged := enlarged_scale(sizes_px, scale, info.fruit_px):
            passes[enlarged] = self.tiled(bgr, enlarged, self._pass_threshold)
        return Scan(merge_scales(passes, info.fruit_px, self.least_score), max(passes))

    def pyramid(self, bgr: NDArray[np.uint8], finest_scale: float) -> dict[float, Detections]:
        """What is found at a scale, at half of it, and so on until no fruit is too large for the model."""
        passes: dict[float, Detections] = {}
        level, level_scale = bgr, 1.0
        for scale in pyramid_scales(finest_scale, max(bgr.shape[:2]), self.detector.info.fruit_px):
            while scale <= level_scale / 2:
                level, level_scale = halve(level), level_scale / 2
            found = self.tiled(level, scale / level_scale, self._pass_threshold)
            passes[scale] = replace(found, boxes=to_source(found.boxes, level.shape[1::-1], bgr.shape[1::-1]))
        return passes

    def tiled(self, bgr: NDArray[np.uint8], scale: float, threshold: float, shift_px: int = 0) -> Detections:
        """What is found at one scale. `shift_px` moves the seams between tiles."""
        info = self.detector.info
        tiles = tile_grid(bgr.shape, round(info.input_px / scale), shift_px)
        if len(tiles) == 1:
            return self._detect_tile(bgr, tiles[0], threshold)
        with ThreadPoolExecutor(self.workers, "tile") as pool:
            found = list(pool.map(lambda tile: self._detect_tile(bgr, tile, threshold), tiles))
        return merge_seams(tiles, found, info.nms_iou)

    def _detect_tile(self, bgr: NDArray[np.uint8], tile: Tile, threshold: float) -> Detections:
        if self.cancelled and self.cancelled.is_set():
            raise CancelledError
        found, limit = detect_tile(self.detector, bgr, tile, threshold), self.max_tile_boxes
        if limit is None or len(found) <= limit:
            return found
        lost_a_result = bool(found.scores[limit] >= self.least_score)
        return replace(found.select(np.arange(limit)), truncated=found.truncated or lost_a_result)
