"""The evaluation as one HTML file that loads nothing: the table, curves and the worst errors."""

from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.common.templates import load_template
from walnut_edge.detect.results import printable
from walnut_edge.images import read_image
from walnut_edge.imaging.draw import encode_jpeg, outline
from walnut_training.scoring.breakdown import COLUMNS, Group
from walnut_training.scoring.evaluate import BoxTable, Evaluation

SHOWN = 24  # of each kind of error
SHOWN_A_PICTURE = 3
THUMBNAIL_PX = 160
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#888")


@dataclass(frozen=True)
class ShownError:
    picture: str
    x_px: int
    y_px: int
    score: float
    jpeg_base64: str


def page(model: str, result: Evaluation, groups: Sequence[Group], threshold: float) -> bytes:
    truth, found = result.truth, result.found
    wrong = np.flatnonzero((result.matches < 0) & (found.scores >= threshold))
    missed = np.flatnonzero(truth.scores < threshold)
    by_kind = groupby((group for group in groups if group.curve), lambda group: group.kind)
    html = load_template("walnut_training.scoring", "eval.html").render(
        title=printable(f"{model} on {result.split.name}"),
        pictures=len(result.split.examples),
        threshold=threshold,
        columns=COLUMNS,
        groups=groups,
        curves=[(kind, list(members)) for kind, members in by_kind],
        colours=COLOURS,
        wrong=_gallery(result, found, wrong[(-found.scores[wrong]).argsort(kind="stable")]),
        missed=_gallery(result, truth, missed[np.lexsort((-truth.sizes_px[missed], truth.scores[missed]))]),
    )
    return html.encode()


def _gallery(result: Evaluation, boxes: BoxTable, worst_first: NDArray[np.intp]) -> list[ShownError]:
    """The worst errors, with only a few from any one picture."""
    rows: list[int] = []
    taken: Counter[int] = Counter()
    for row in worst_first.tolist():
        taken[boxes.images[row]] += 1
        if taken[boxes.images[row]] <= SHOWN_A_PICTURE and len(rows) < SHOWN:
            rows.append(row)
    read, shown = lru_cache(1)(read_image), {}
    for row in sorted(rows):  # In this order each picture is read once.
        path, box = result.split.examples[boxes.images[row]].path, boxes.corners[row]
        thumbnail = _thumbnail(read(path), box)
        shown[row] = ShownError(
            printable(path.name), round(box[0]), round(box[1]), boxes.scores[row], thumbnail
        )
    return [shown[row] for row in rows]


def _thumbnail(image: NDArray[np.uint8], box: NDArray[np.float64]) -> str:
    """The box in the middle third of a square."""
    zoom = THUMBNAIL_PX / (3 * max(*(box[2:] - box[:2]), 8))
    shift = THUMBNAIL_PX / 2 - zoom * (box[:2] + box[2:]) / 2
    matrix = np.column_stack([zoom * np.eye(2), shift + (zoom - 1) / 2])
    square = np.asarray(cv2.warpAffine(image, matrix, (THUMBNAIL_PX, THUMBNAIL_PX)), np.uint8)
    return b64encode(encode_jpeg(outline(square, (zoom * box + np.tile(shift, 2))[None]))).decode()
