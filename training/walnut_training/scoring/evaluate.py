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
from walnut_training.data.dataset import Split
from walnut_training.data.example import Example

LOWEST_SCORE = 0.005  # Boxes that score less are left out of the precision-recall curve.
LEAST_THRESHOLD = 0.05  # No model's default threshold is lower.
SPARE_BOXES = 300  # Below that, a picture keeps this many more boxes than the fullest one has fruit.
F1_SLACK = 1.0  # points
CHUNK = 64  # fruit


@dataclass(frozen=True)
class BoxTable:
    """A row for each box of every picture."""

    images: NDArray[np.intp]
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
    split: Split
    truth: BoxTable
    found: BoxTable
    matches: NDArray[np.intp]  # for each box found, the row of `truth` that it matched at IoU 0.5, or -1
    map50: float
    map50_95: float

    def default_threshold(self) -> float:
        """The lowest whose F1 is within `F1_SLACK` of the best, because scores fall on unfamiliar scenes."""
        f1 = {step / 100: self.accuracy(step / 100).f1 for step in range(round(100 * LEAST_THRESHOLD), 96)}
        return min(threshold for threshold in f1 if f1[threshold] >= max(f1.values()) - F1_SLACK)

    def miscounts(self, fruit: NDArray[np.bool_], boxes: NDArray[np.bool_]) -> NDArray[np.intp]:
        """For each picture, how many more of these boxes it has than of these fruit."""
        images = len(self.split.examples)
        counted = np.bincount(self.found.images[boxes], minlength=images)
        return counted - np.bincount(self.truth.images[fruit], minlength=images)

    def accuracy(self, threshold: float) -> Accuracy:
        kept, fruit = self.found.scores >= threshold, len(self.truth)
        right, boxes = int((self.matches[kept] >= 0).sum()), int(kept.sum())
        miscounts = self.miscounts(np.ones(fruit, bool), kept)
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


def evaluate(detector: RuntimeDetector, split: Split, lowest_score: float = LOWEST_SCORE) -> Evaluation:
    """Scores the very boxes that `walnut detect` gives. The labels play no part in finding them."""
    info, examples = detector.info, split.examples
    class_ids = _class_ids(info.classes, split.classes)
    most = SPARE_BOXES + max(len(example.boxes) for example in examples)
    truths, founds, chunks = [], [], 0
    for number, (size, result) in enumerate(_scan_all(detector, examples, lowest_score)):
        example = examples[number]
        result = result.select((np.arange(len(result)) < most) | (result.scores >= LEAST_THRESHOLD))
        labelled, boxes = example.boxes * np.tile(size, 2), result.boxes.astype(float)
        own, theirs = (chunks + chunk for chunk in _chunks(labelled, boxes))
        chunks += len(labelled) // CHUNK + 1
        n, m = len(labelled), len(boxes)
        truths.append(BoxTable(np.full(n, number), labelled, example.class_ids, np.zeros(n), own))
        scores = result.scores + _tie_breakers(boxes)
        founds.append(BoxTable(np.full(m, number), boxes, class_ids[result.class_ids], scores, theirs))
    truth, found = BoxTable.join(truths), BoxTable.join(founds)
    if not len(truth):
        raise WalnutError("these images have no labelled fruit to score against")

    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools narrates
        classes = max(len(split.classes), int(class_ids.max()) + 1)
        coco = COCOeval(_coco(truth, chunks, classes), _coco(found, chunks, classes), "bbox")
        coco.params.areaRng, coco.params.maxDets = coco.params.areaRng[:1], [len(found) + 1]
        coco.evaluate()
        coco.accumulate()
    precision = np.ma.masked_less(coco.eval["precision"], 0)  # by IoU first; a class with no fruit is -1
    matches, earned = np.full(len(found), -1), np.zeros(len(truth))
    for entry in filter(None, coco.evalImgs):
        matches[np.array(entry["dtIds"], int) - 1] = entry["dtMatches"][0] - 1
    earned[matches[matches >= 0]] = found.scores[matches >= 0]
    truth = replace(truth, scores=earned)
    return Evaluation(split, truth, found, matches, float(precision[0].mean()), float(precision.mean()))


def _scan_all(
    detector: RuntimeDetector, examples: Sequence[Example], lowest_score: float
) -> Iterator[tuple[tuple[int, ...], Detections]]:
    """Each picture's width and height, and its detections."""
    pictures_at_once, tiles_at_once = share_cores(len(examples))
    scanner = Scanner(detector, lowest_score, workers=tiles_at_once)

    def scan(example: Example) -> tuple[tuple[int, ...], Detections]:
        image = read_image(example.path)
        return image.shape[1::-1], scanner.scan(image).found

    with contextlib.closing(in_order(scan, examples, pictures_at_once)) as futures:
        yield from (future.result() for future in futures)


def _tie_breakers(boxes: NDArray[np.float64]) -> NDArray[np.float64]:
    """A tiny number for each box, which depends only on where it is.

    int8 makes many scores equal, and COCO would rank those by the order of the files.
    """
    position_hashes: NDArray[np.float64] = boxes @ np.sqrt((2, 3, 5, 7)) % 1
    return 1e-10 * position_hashes


def _class_ids(model: tuple[str, ...], data: tuple[str, ...]) -> NDArray[np.intp]:
    """The data's number for each of the model's classes. Those that it lacks come after its own."""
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
    """Parts of a picture that can be matched apart, since pycocotools tries every pair in Python."""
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
