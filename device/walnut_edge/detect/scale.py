"""Multi-scale detection in a picture of any size: an image pyramid, each level in tiles."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import RuntimeDetector, check_threshold
from walnut_edge.detect.letterbox import halve, to_source
from walnut_edge.detect.merge import VOTE_SCORE, merge_scales
from walnut_edge.detect.pyramid import SIZING_SCORE, enlarged_scale, pyramid_scales
from walnut_edge.detect.tiling import SCAN_OVERLAP, Tile, detect_tile, merge_seams, tile_grid
from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image
from walnut_edge.images.overlapped import WaitForRows, no_wait, read_image_while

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

    def scan_file(self, path: str | Path) -> tuple[NDArray[np.uint8], Scan]:
        """Returns a file's picture and its scan. With several workers, scanning starts during decoding."""
        if self.workers > 1:
            return read_image_while(path, self.scan)
        bgr = read_image(path)
        return bgr, self.scan(bgr)

    def scan(self, bgr: NDArray[np.uint8], wait_for_rows: WaitForRows = no_wait) -> Scan:
        """Finds near and far fruit in a BGR picture, by merging what each scale shows."""
        info = self.detector.info
        if self.scale is not None:
            with self._workers() as pool:
                return Scan(self._start(pool, bgr, self.scale, self.least_score, wait_for_rows)(), self.scale)
        short_px, long_px = sorted(bgr.shape[:2])
        if short_px < info.fruit_px[0]:  # A strip thinner than any fruit could be millions of pixels long.
            wait_for_rows(len(bgr))
            return Scan(self.detector.detect(bgr, self.least_score), info.input_px / long_px)
        scale = max(info.input_px / long_px, 1)
        passes = self.pyramid(bgr, scale, wait_for_rows)
        sizes_px = passes[scale].sizes_px[passes[scale].scores >= SIZING_SCORE]
        if enlarged := enlarged_scale(sizes_px, scale, info.fruit_px):
            passes[enlarged] = self.tiled(bgr, enlarged, self._pass_threshold)
        return Scan(merge_scales(passes, info.fruit_px, self.least_score), max(passes))

    def pyramid(
        self, bgr: NDArray[np.uint8], finest_scale: float, wait_for_rows: WaitForRows = no_wait
    ) -> dict[float, Detections]:
        """What is found at a scale, at half of it, and so on until no fruit is too large for the model."""
        level, level_scale, started = bgr, 1.0, []
        # Every level is started before any is merged, so that the workers never wait for this thread.
        with self._workers() as pool:
            for scale in pyramid_scales(finest_scale, max(bgr.shape[:2]), self.detector.info.fruit_px):
                while scale <= level_scale / 2:
                    wait_for_rows(len(bgr))
                    level, level_scale = halve(level), level_scale / 2
                finish = self._start(pool, level, scale / level_scale, self._pass_threshold, wait_for_rows)
                started.append((scale, level.shape[1::-1], finish))
            passes = {}
            for scale, level_px, finish in started:
                found = finish()
                passes[scale] = replace(found, boxes=to_source(found.boxes, level_px, bgr.shape[1::-1]))
        return passes

    def tiled(self, bgr: NDArray[np.uint8], scale: float, threshold: float, shift_px: int = 0) -> Detections:
        """What is found at one scale. `shift_px` moves the seams between tiles."""
        with self._workers() as pool:
            return self._start(pool, bgr, scale, threshold, no_wait, shift_px)()

    @contextmanager
    def _workers(self) -> Iterator[ThreadPoolExecutor]:
        pool = ThreadPoolExecutor(self.workers, "tile")
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)

    def _start(
        self,
        pool: ThreadPoolExecutor,
        bgr: NDArray[np.uint8],
        scale: float,
        threshold: float,
        wait_for_rows: WaitForRows,
        shift_px: int = 0,
    ) -> Callable[[], Detections]:
        """Starts on the tiles of one scale. Returns a function that finishes them, and merges their seams."""
        info = self.detector.info
        tiles = tile_grid(bgr.shape, round(info.input_px / scale), shift_px, SCAN_OVERLAP)
        work = partial(self._detect_tile, bgr, threshold, wait_for_rows)
        if len(tiles) == 1:
            return partial(work, tiles[0])
        # One worker would only add a thread, and with it another heap.
        per_tile = pool.map(work, tiles) if self.workers > 1 else map(work, tiles)
        return lambda: merge_seams(tiles, list(per_tile), info.nms_iou)

    def _detect_tile(
        self, bgr: NDArray[np.uint8], threshold: float, wait_for_rows: WaitForRows, tile: Tile
    ) -> Detections:
        wait_for_rows(tile.window[3])
        if self.cancelled and self.cancelled.is_set():
            raise CancelledError
        found, limit = detect_tile(self.detector, bgr, tile, threshold), self.max_tile_boxes
        if limit is None or len(found) <= limit:
            return found
        lost_a_result = bool(found.scores[limit] >= self.least_score)
        return replace(found.select(np.arange(limit)), truncated=found.truncated or lost_a_result)
