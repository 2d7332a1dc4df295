"""Asks the teacher and the small models about a tile, and gathers their boxes into one row for each fruit.

Each model alone misses different nuts, and a small model misses different ones when the tile is turned.
Their mean score is a better label than any one of them gives.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.merge import VOTE_SCORE, merge_scales
from walnut_edge.detect.nms import nms
from walnut_edge.detect.overlap import ious
from walnut_edge.detect.scale import Scanner

SAME_FRUIT_IOU = 0.35  # It is low because a pixel's error costs a small nut much of its IoU.
TEACHER_FRUIT_PX = 64  # The teacher is slow, so a tile is shrunk until its typical fruit is this large.
SMALL_FRUIT_PX = 16  # A tile is enlarged until its fruit fills a token. More only blurs it.
MAX_ENLARGEMENT = 2.0
# For each view: whether rows and columns are swapped, and whether it is turned by half a turn.
VIEWS = ((False, False), (True, False), (False, True), (True, True))


def teacher_scale(fruit_px: float) -> float:
    """Returns the finest scale at which the teacher looks at fruit of this size."""
    return min(float(np.clip(fruit_px, SMALL_FRUIT_PX, TEACHER_FRUIT_PX)) / fruit_px, MAX_ENLARGEMENT)


@dataclass(frozen=True)
class Voters:
    teacher: RuntimeDetector
    small_models: Sequence[RuntimeDetector]

    def vote(self, bgr: NDArray[np.uint8], fruit_px: float) -> NDArray[np.float32]:
        """Returns a row for each box: its corners in pixels, the teacher's score, and each small model's."""
        passes = Scanner(self.teacher, VOTE_SCORE).pyramid(bgr, teacher_scale(fruit_px))
        opinions = [merge_scales(passes, self.teacher.info.fruit_px)]
        opinions += [_scan_view(model, bgr, *view) for model in self.small_models for view in VIEWS]
        boxes, scores = gather(opinions)
        by_model = scores[:, 1:].reshape(len(boxes), len(self.small_models), len(VIEWS)).mean(axis=2)
        return np.hstack([boxes, scores[:, :1], by_model])


def gather(opinions: Sequence[Detections]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns one mean box for each fruit (N, 4), and each opinion's score for it (N, opinions)."""
    found = Detections.concatenate(opinions)
    if not len(found):
        return found.boxes, np.zeros((0, len(opinions)), np.float32)
    order = (-found.scores).argsort(kind="stable")
    voter = np.repeat(np.arange(len(opinions)), [len(each) for each in opinions])[order]
    found = found.select(order)
    leaders = found.boxes[nms(found.boxes, SAME_FRUIT_IOU)]
    fruit = np.array([ious(box, leaders).argmax() for box in found.boxes])

    scores = np.zeros((len(leaders), len(opinions)), np.float32)
    np.maximum.at(scores, (fruit, voter), found.scores)
    weights, corner_sums = found.scores**2, np.zeros_like(leaders)
    np.add.at(corner_sums, fruit, weights[:, None] * found.boxes)
    return (corner_sums / np.bincount(fruit, weights)[:, None]).astype(np.float32), scores


def _scan_view(model: RuntimeDetector, bgr: NDArray[np.uint8], swapped: bool, turned: bool) -> Detections:
    """Scans one view of a tile, and returns the boxes in the tile's own pixels."""
    view = bgr[::-1, ::-1] if turned else bgr
    view = view.transpose(1, 0, 2) if swapped else view
    found = Scanner(model, VOTE_SCORE).scan(np.ascontiguousarray(view)).found
    boxes = found.boxes[:, [1, 0, 3, 2]] if swapped else found.boxes
    if turned:
        boxes = np.tile(bgr.shape[1::-1], 2).astype(np.float32) - boxes[:, [2, 3, 0, 1]]
    return replace(found, boxes=boxes)
