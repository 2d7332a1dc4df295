"""Runs a model over labelled pictures, and matches its boxes to the labels with pycocotools."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from walnut_edge.common.parallel import in_order, share_cores
from walnut_edge.detect.contract import Accuracy
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.scale import Scanner
from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image
from walnut_edge.labels.draft import centres_in
from walnut_training.data.dataset import Split
from walnut_training.data.example import Example
from walnut_training.scoring.tally import MIN_THRESHOLD, THRESHOLDS, Tally, choose_threshold, count_at_least

LOWEST_SCORE = 0.005  # Boxes that score less are left out of the precision-recall curve.
MATCH_IOU = 0.5  # A box is right if it overlaps its label this much. It is the first of COCO's levels.
# Boxes below `MIN_THRESHOLD` are cut off once a picture has this many more than the most fruit in any.
SPARE_BOXES = 300
CHUNK = 64  # A crowded picture is matched in parts of about this many fruit.

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class BoxTable:
    """Has a row for each box, in the order of the pictures."""

    images: NDArray[np.intp]  # the picture's index in the split
    corners: NDArray[np.float64]  # (N, 4) in pixels
    class_ids: NDArray[np.intp]
    scores: NDArray[np.float64]  # For a label, that of the box that matched it, or 0.
    chunks: NDArray[np.intp]  # Boxes in different chunks cannot match.

    def __len__(self) -> int:
        return len(self.images)

    @property
    def sizes_px(self) -> NDArray[np.float64]:
        return np.sqrt((self.corners[:, 2:] - self.corners[:, :2]).prod(1))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Evaluation:
    """A split's labels, a model's boxes down to a very low score, and which of them match."""

    split: Split
    truth: BoxTable
    found: BoxTable
    matches: NDArray[np.intp]  # for each box found, the row of `truth` that it matched, or -1
    map50: float
    map50_95: float

    def default_threshold(self) -> float:
        """Returns the threshold that these pictures suggest for the model."""
        return choose_threshold(self.tally())

    def tally(
        self,
        thresholds: NDArray[np.float64] = THRESHOLDS,
        fruit: Mask | None = None,
        boxes: Mask | None = None,
    ) -> Tally:
        """Counts at each of the rising thresholds: everything, or only the fruit and boxes given."""
        truth, found, pictures = self.truth, self.found, len(self.split.examples)
        own, theirs = (slice(None) if rows is None else rows for rows in (fruit, boxes))
        return Tally(
            np.bincount(truth.images[own], minlength=pictures)[:, None],
            count_at_least(truth.scores[own], truth.images[own], pictures, thresholds),
            count_at_least(found.scores[theirs], found.images[theirs], pictures, thresholds),
        )

    def tally_at(self, threshold: float | NDArray[np.float64]) -> Tally:
        """Counts in a single column: at one threshold, or at one for each picture."""
        thresholds, columns = np.unique(
            np.broadcast_to(threshold, len(self.split.examples)), return_inverse=True
        )
        tally = self.tally(thresholds)
        right, boxes = (np.take_along_axis(each, columns[:, None], 1) for each in (tally.right, tally.boxes))
        return Tally(tally.fruit, right, boxes)

    def accuracy(self, threshold: float | NDArray[np.float64]) -> Accuracy:
        """Scores the model at one threshold, or at one for each picture."""
        tally = self.tally_at(threshold)
        fruit, right, boxes = (int(counts.sum()) for counts in (tally.fruit, tally.right, tally.boxes))
        miscounts = tally.boxes - tally.fruit
        return Accuracy(
            data=self.split.name,
            images=len(self.split.examples),
            precision=round(100 * right / max(boxes, 1), 2),
            recall=round(100 * right / fruit, 2),
            f1=round(200 * right / (boxes + fruit), 2),
            map50=round(100 * self.map50, 2),
            map50_95=round(100 * self.map50_95, 2),
            count_error=round(100 * int(abs(miscounts).sum()) / fruit, 2),
            count_bias=round(100 * int(miscounts.sum()) / fruit, 2),
        )


def evaluate(detector: RuntimeDetector, split: Split, threshold: float = MIN_THRESHOLD) -> Evaluation:
    """Scores the very boxes that `walnut detect` gives. The labels play no part in finding them.

    Counts are exact at `threshold` and above, and always from `MIN_THRESHOLD`.
    """
    class_ids = _class_ids(detector.info.classes, split.classes)
    truth, found = _box_tables(detector, split.examples, class_ids, min(threshold, MIN_THRESHOLD))
    if not len(truth):
        raise WalnutError("these images have no labelled fruit to score against")
    coco = _match(truth, found, max(len(split.classes), int(class_ids.max()) + 1))
    precision = np.ma.masked_less(coco.eval["precision"], 0)  # by IoU first; a class with no fruit is -1
    matches, matched_scores = np.full(len(found), -1), np.zeros(len(truth))
    for entry in filter(None, coco.evalImgs):  # COCO's ids start at 1, and 0 is no match.
        matches[np.array(entry["dtIds"], int) - 1] = entry["dtMatches"][0] - 1
    matched_scores[matches[matches >= 0]] = found.scores[matches >= 0]
    truth = replace(truth, scores=matched_scores)
    return Evaluation(split, truth, found, matches, float(precision[0].mean()), float(precision.mean()))


def _box_tables(
    detector: RuntimeDetector, examples: Sequence[Example], class_ids: NDArray[np.intp], exact_from: float
) -> tuple[BoxTable, BoxTable]:
    """Runs the model, and returns the labels and its boxes."""
    max_boxes = SPARE_BOXES + max(len(example.boxes) for example in examples)
    truths, founds, first_chunk = [], [], 0
    for number, (size, result) in enumerate(_scan_all(detector, examples, min(exact_from, LOWEST_SCORE))):
        example = examples[number]
        if example.regions:
            result = result.select(centres_in(result.boxes / np.tile(size, 2), example.regions))
        result = result.select((np.arange(len(result)) < max_boxes) | (result.scores >= exact_from))
        labelled, boxes = example.boxes * np.tile(size, 2), result.boxes.astype(float)
        own, theirs = (first_chunk + chunk for chunk in _chunks(labelled, boxes))
        first_chunk += len(labelled) // CHUNK + 1
        n, m = len(labelled), len(boxes)
        truths.append(BoxTable(np.full(n, number), labelled, example.class_ids, np.zeros(n), own))
        scores = result.scores + _tie_breakers(boxes)
        founds.append(BoxTable(np.full(m, number), boxes, class_ids[result.class_ids], scores, theirs))
    return BoxTable.join(truths), BoxTable.join(founds)


def _match(truth: BoxTable, found: BoxTable, classes: int) -> COCOeval:
    """Runs COCO's evaluation, over all sizes and with no limit on the number of boxes."""
    chunks = int(np.concatenate([truth.chunks, found.chunks]).max()) + 1
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        coco = COCOeval(_coco(truth, chunks, classes), _coco(found, chunks, classes), "bbox")
        coco.params.areaRng, coco.params.maxDets = coco.params.areaRng[:1], [len(found) + 1]
        coco.evaluate()
        coco.accumulate()
    return coco


def _scan_all(
    detector: RuntimeDetector, examples: Sequence[Example], lowest_score: float
) -> Iterator[tuple[tuple[int, ...], Detections]]:
    """Yields each picture's width and height, and its detections."""
    pictures_at_once, tiles_at_once = share_cores(len(examples))
    scanner = Scanner(detector, lowest_score, workers=tiles_at_once)

    def scan(example: Example) -> tuple[tuple[int, ...], Detections]:
        image = read_image(example.path)
        return image.shape[1::-1], scanner.scan(image).found

    with contextlib.closing(in_order(scan, examples, pictures_at_once)) as futures:
        yield from (future.result() for future in futures)


def _tie_breakers(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns a tiny number to add to each box's score, which depends only on where the box is.

    int8 makes many scores equal, and COCO would rank those by the order of the files.
    """
    # The fractional part of a sum with irrational weights is a simple hash.
    position_hashes: NDArray[np.float64] = boxes @ np.sqrt((2, 3, 5, 7)) % 1
    return 1e-10 * position_hashes


def _class_ids(model: tuple[str, ...], data: tuple[str, ...]) -> NDArray[np.intp]:
    """Returns the data's number for each of the model's classes. Those that it lacks come after its own."""
    if len(data) == 1:
        return np.zeros(len(model), np.intp)
    if set(data) <= set(model):
        order = list(dict.fromkeys(data + model))
        return np.array([order.index(name) for name in model])
    if len(data) == len(model) and not set(data) & set(model):
        return np.arange(len(model))
    raise WalnutError(
        f"the model finds {', '.join(model)}, but the data has {', '.join(data)}: "
        "pass --merge-classes to score them all as one"
    )


def _chunks(labelled: NDArray[Any], boxes: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Divides a picture's labels and boxes into numbered parts, such that no match joins two parts.

    pycocotools tries every pair in Python, which is very slow on a picture with thousands of fruit.
    """
    count = len(labelled)
    own, theirs = np.arange(count), np.full(len(boxes), count)
    if count >= CHUNK and len(boxes):
        box, fruit = (mask.iou(_xywh(boxes), _xywh(labelled), [0] * count) > 0.49).nonzero()
        while (own[fruit] != theirs[box]).any():  # Spread the lowest number through each cluster.
            np.minimum.at(theirs, box, own[fruit])
            np.minimum.at(own, fruit, theirs[box])
    return own // CHUNK, theirs // CHUNK


def _xywh(corners: NDArray[Any]) -> NDArray[Any]:
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def _coco(boxes: BoxTable, chunks: int, classes: int) -> COCO:
    """Builds a COCO data set in which each chunk stands for an image."""
    columns = (
        column.tolist() for column in (boxes.chunks, boxes.class_ids, _xywh(boxes.corners), boxes.scores)
    )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(chunks)],
        "categories": [{"id": number} for number in range(classes)],
        "annotations": [
            {
                "id": number,
                "image_id": chunk,
                "category_id": class_id,
                "bbox": box,
                "score": score,
                "area": 1,
                "iscrowd": 0,
            }
            for number, (chunk, class_id, box, score) in enumerate(zip(*columns, strict=True), 1)
        ],
    }
    coco.createIndex()
    return coco
