"""An image in, boxes out."""

from dataclasses import replace
from functools import lru_cache, partial
from numbers import Real
from pathlib import Path
from time import perf_counter
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.contract import ModelInfo, priors
from walnut_edge.detect.decode import Candidates, decode_boxes, sigmoid, strongest_rows
from walnut_edge.detect.detections import Detections, Timings
from walnut_edge.detect.letterbox import letterbox, to_source
from walnut_edge.detect.merge import add_near_fruit
from walnut_edge.detect.model import open_model
from walnut_edge.detect.nms import nms
from walnut_edge.detect.overlap import lengths
from walnut_edge.detect.runtime import Runtime
from walnut_edge.detect.shipped import DEFAULT_MODEL, find_model
from walnut_edge.errors import WalnutError
from walnut_edge.images import as_bgr

COARSE_SHRINK: Final = 5  # The coarse pass sees a 640 px frame at 128 px, for a twenty-fifth of the work.
NEAR_SHARE: Final = 0.7  # It reports fruit from this share of the largest size that the model is for.


def check_threshold(threshold: object) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise WalnutError(f"threshold must be a number from 0 to 1, not {threshold!r}")
    return float(threshold)


class RuntimeDetector:
    """Letterbox, network, decoding and NMS, on any runtime. One detector may be shared between threads."""

    def __init__(self, runtime: Runtime, info: ModelInfo) -> None:
        self._runtime, self.info = runtime, info
        self._priors = lru_cache(maxsize=64)(partial(priors, info.levels))

    def detect(self, bgr: NDArray[Any], threshold: float | None = None) -> Detections:
        """Finds fruit in a BGR, BGRA or grey image of 8 or 16 bits. The threshold defaults to the model's.

        It takes one pass at the model's input size, and a coarse one for fruit too near for that.
        """
        start, info = perf_counter(), self.info
        threshold = info.threshold if threshold is None else check_threshold(threshold)
        bgr = as_bgr(bgr)
        canvas, (width, height) = letterbox(bgr, info.input_px, info.stride_px)
        small = letterbox(canvas[:height, :width], max(info.input_px // COARSE_SHRINK, 1), info.stride_px)
        fitted = perf_counter()
        fine = self._run(canvas, (width, height), bgr.shape, threshold)
        near_px = NEAR_SHARE * info.fruit_px[1] * max(bgr.shape[:2]) / info.input_px
        coarse = self._run(*small, bgr.shape, threshold, near_px)
        found = add_near_fruit(fine, coarse)

        network_ms = fine.timings.network_ms + coarse.timings.network_ms
        decode_ms = fine.timings.decode_ms + coarse.timings.decode_ms
        nms_ms = 1e3 * (perf_counter() - fitted) - network_ms - decode_ms
        return replace(found, timings=Timings(1e3 * (fitted - start), network_ms, decode_ms, nms_ms))

    def detect_once(self, bgr: NDArray[np.uint8], long_px: int, threshold: float) -> Detections:
        """One pass over a BGR image, with its longer side scaled to `long_px`."""
        return self._run(*letterbox(bgr, long_px, self.info.stride_px), bgr.shape, threshold)

    def _run(
        self,
        canvas: NDArray[np.uint8],
        fitted_px: tuple[int, int],
        shape: tuple[int, ...],
        threshold: float,
        min_size_px: float = 0,
    ) -> Detections:
        """The boxes in a letterboxed image, in the pixels of its source, which has this `shape`."""
        start, found = perf_counter(), self.candidates(canvas, threshold)
        boxes, logits = np.empty((0, 4), np.float32), found.logits
        if len(logits):
            boxes = to_source(decode_boxes(found.offsets, found.priors), fitted_px, (shape[1], shape[0]))
            if min_size_px:
                large = lengths(boxes) >= min_size_px
                boxes, logits = boxes[large], logits[large]
        decode_ms = 1e3 * (perf_counter() - start) - found.network_ms
        timings = Timings(network_ms=found.network_ms, decode_ms=decode_ms)
        if not len(logits):
            return Detections(boxes, np.empty(0, np.float32), np.empty(0, np.intp), timings=timings)

        kept = nms(boxes, self.info.nms_iou)
        boxes, logits = boxes[kept], logits[kept]
        # Clipping flattens a box that lay in the padding.
        solid = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        boxes, logits = boxes[solid], logits[solid]
        return Detections(boxes, sigmoid(logits.max(axis=1)), logits.argmax(axis=1), found.truncated, timings)

    def candidates(self, canvas: NDArray[np.uint8], threshold: float) -> Candidates:
        """Runs the network on an image whose sides are multiples of its stride."""
        start = perf_counter()
        (logits,), (offsets,) = self._runtime.run(canvas[None])
        network_ms = 1e3 * (perf_counter() - start)
        best = logits[:, 0] if logits.shape[1] == 1 else np.ascontiguousarray(logits.T).max(axis=0)
        rows, truncated = strongest_rows(best, threshold)
        priors = self._priors(*canvas.shape[:2]).take(rows, 0)
        return Candidates(logits.take(rows, 0), offsets.take(rows, 0), priors, truncated, network_ms)


class Detector(RuntimeDetector):
    """Runs a shipped model, by name, or an exported file."""

    def __init__(self, model: str | Path = DEFAULT_MODEL, threads: int | None = None) -> None:
        self.path = find_model(model)
        super().__init__(*open_model(self.path, threads))
