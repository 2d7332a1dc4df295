"""Scores a model file with pycocotools, through the detector that the device runs. Needs no torch."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from walnut_edge import Detector
from walnut_edge.detect.contract import Accuracy
from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image
from walnut_training.data.labels import Example

LOWEST_SCORE = 0.005  # Boxes that score less are left out of the precision-recall curve.
SPARE_BOXES = (
    300  # COCO's limit of 100 boxes an image is raised to this many more than the fullest image has.
)
F1_SLACK = 1.0  # points


@dataclass(frozen=True)
class Evaluation:
    images: int
    fruit: int
    map50: float
    map50_95: float
    scores: NDArray[np.float64]  # of every box
    hits: NDArray[np.bool_]  # whether each matched a fruit at IoU 0.5
    image_ids: NDArray[np.intp]  # the image that each is in
    labelled: NDArray[np.intp]  # the fruit in each image

    def default_threshold(self) -> float:
        """The lowest whose F1 is within `F1_SLACK` of the best, because scores fall on unfamiliar scenes."""
        f1 = {step / 100: self.accuracy("", step / 100).f1 for step in range(5, 96)}
        return min(threshold for threshold in f1 if f1[threshold] >= max(f1.values()) - F1_SLACK)

    def accuracy(self, data: str, threshold: float) -> Accuracy:
        hits = self.hits[self.scores >= threshold]
        right = int(hits.sum())
        miscounts = (
            np.bincount(self.image_ids[self.scores >= threshold], minlength=self.images) - self.labelled
        )
        return Accuracy(
            data=data,
            images=self.images,
            precision=round(100 * right / max(len(hits), 1), 2),
            recall=round(100 * right / self.fruit, 2),
            f1=round(200 * right / (len(hits) + self.fruit), 2),
            map50=round(100 * self.map50, 2),
            map50_95=round(100 * self.map50_95, 2),
            count_error=round(100 * int(abs(miscounts).sum()) / self.fruit, 2),
            count_bias=round(100 * int(miscounts.sum()) / self.fruit, 2),
        )


def evaluate(
    detector: Detector, examples: Sequence[Example], lowest_score: float = LOWEST_SCORE
) -> Evaluation:
    truth: list[dict[str, Any]] = []
    found: list[dict[str, Any]] = []
    classes = len(detector.info.classes)
    for number, example in enumerate(examples):
        if example.class_ids.max(initial=0) >= classes:
            raise WalnutError(f"{example.path}: has class {example.class_ids.max()}, which the model lacks")
        image = read_image(example.path)
        result = detector.detect(image, threshold=lowest_score)
        boxes = example.boxes * np.tile(image.shape[1::-1], 2)
        truth += _annotations(number, boxes, example.class_ids, np.ones(len(boxes)))
        found += _annotations(number, result.boxes, result.class_ids, result.scores)
    if not truth:
        raise WalnutError("these images have no labelled fruit to score against")

    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools narrates
        coco = COCOeval(*(_coco(boxes, len(examples), classes) for boxes in (truth, found)), "bbox")
        coco.params.areaRng = coco.params.areaRng[:1]
        coco.params.maxDets = [SPARE_BOXES + max(len(example.boxes) for example in examples)]
        coco.evaluate()
        coco.accumulate()
    precision = np.ma.masked_less(coco.eval["precision"], 0)  # by IoU first; a class with no fruit is -1
    matched = [entry for entry in coco.evalImgs if entry]
    scores = np.concatenate([entry["dtScores"] for entry in matched])
    hits = np.concatenate([entry["dtMatches"][0] > 0 for entry in matched])
    image_ids = np.array([entry["image_id"] for entry in matched for _ in entry["dtScores"]], np.intp)
    labelled = np.array([len(example.boxes) for example in examples], np.intp)
    return Evaluation(
        len(examples),
        len(truth),
        float(precision[0].mean()),
        float(precision.mean()),
        scores,
        hits,
        image_ids,
        labelled,
    )


def _annotations(
    image: int, boxes: NDArray[Any], class_ids: NDArray[Any], scores: NDArray[Any]
) -> list[dict[str, Any]]:
    return [
        {"image_id": image, "category_id": class_id, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for (x1, y1, x2, y2), class_id, score in zip(
            boxes.tolist(), class_ids.tolist(), scores.tolist(), strict=True
        )
    ]


def _coco(annotations: list[dict[str, Any]], images: int, classes: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(images)],
        "categories": [{"id": number} for number in range(classes)],
        "annotations": [
            row | {"id": number, "area": 1, "iscrowd": 0} for number, row in enumerate(annotations, 1)
        ],
    }
    coco.createIndex()
    return coco
