"""An image in, boxes out."""

from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Real
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.contract import INPUT, OUTPUTS, priors
from walnut_edge.detect.decode import decode_boxes, sigmoid, strongest_rows
from walnut_edge.detect.letterbox import Letterbox
from walnut_edge.detect.model import open_model
from walnut_edge.detect.nms import nms
from walnut_edge.detect.shipped import DEFAULT_MODEL, find_model
from walnut_edge.errors import WalnutError
from walnut_edge.images import as_bgr


@dataclass(frozen=True)
class Timings:
    letterbox_ms: float = 0.0
    network_ms: float = 0.0
    decode_ms: float = 0.0
    nms_ms: float = 0.0

    @property
    def total_ms(self) -> float:
        return self.letterbox_ms + self.network_ms + self.decode_ms + self.nms_ms


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one image, best first."""

    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in the pixels of the image given, and inside it
    scores: NDArray[np.float32]  # (N,)
    class_ids: NDArray[np.intp]  # (N,): indices into `ModelInfo.classes`
    truncated: bool = False  # Too many candidates passed the threshold, and the weakest were not considered.
    timings: Timings = Timings()

    def __len__(self) -> int:
        return len(self.scores)


def check_threshold(threshold: object) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise WalnutError(f"threshold must be a number from 0 to 1, not {threshold!r}")
    return float(threshold)


class Detector:
    """Runs a shipped model, by name, or an exported file. One detector may be shared between threads."""

    def __init__(self, model: str | Path = DEFAULT_MODEL, threads: int | None = None) -> None:
        self.path = find_model(model)
        self._session, self.info = open_model(self.path, threads)
        self._letterbox = Letterbox(self.info.input_px, self.info.stride_px)
        self._priors = lru_cache(maxsize=8)(partial(priors, self.info.levels))

    def detect(self, bgr: NDArray[Any], threshold: float | None = None) -> Detections:
        """Finds fruit in a BGR, BGRA or grey image of 8 or 16 bits. The threshold defaults to the model's."""
        start = perf_counter()
        threshold = self.info.threshold if threshold is None else check_threshold(threshold)
        bgr = as_bgr(bgr)
        canvas, fitted_px = self._letterbox(bgr)
        fitted = perf_counter()

        (logits,), (offsets,) = self._session.run(OUTPUTS, {INPUT: canvas[None]})
        ran = perf_counter()

        best = logits[:, 0] if logits.shape[1] == 1 else np.ascontiguousarray(logits.T).max(axis=0)
        rows, truncated = strongest_rows(best, threshold)
        boxes = decode_boxes(offsets.take(rows, 0), self._priors(*canvas.shape[:2]).take(rows, 0))
        boxes = to_source(boxes, fitted_px, (bgr.shape[1], bgr.shape[0]))
        decoded = perf_counter()

        kept = nms(boxes, self.info.nms_iou)
        boxes, rows = boxes[kept], rows[kept]
        visible = (boxes[:, 2:] > boxes[:, :2]).all(
            axis=1
        )  # Clipping flattens a box that lay in the padding.
        boxes, rows = boxes[visible], rows[visible]
        scores, class_ids = sigmoid(best[rows]), logits[rows].argmax(axis=1)
        end = perf_counter()

        timings = Timings(
            1e3 * (fitted - start), 1e3 * (ran - fitted), 1e3 * (decoded - ran), 1e3 * (end - decoded)
        )
        return Detections(boxes, scores, class_ids, truncated, timings)


def to_source(
    boxes: NDArray[np.float32], fitted_px: tuple[int, int], source_px: tuple[int, int]
) -> NDArray[np.float32]:
    """Undoes the letterbox, and clips to the source image. Both sizes are width and height."""
    fitted, source = np.array((fitted_px * 2, source_px * 2), np.float32)[..., None]
    clipped: NDArray[np.float32] = np.minimum(np.maximum(boxes.T * (source / fitted), 0), source).T
    return clipped
