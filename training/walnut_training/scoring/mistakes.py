"""Finds the missed fruit and wrong boxes of an evaluation, and says what went wrong with each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.overlap import ious
from walnut_training.scoring.evaluate import MATCH_IOU, BoxTable, Evaluation

NEAR_IOU = 0.1  # A box and a label that overlap less have nothing to do with each other.


@dataclass(frozen=True)
class Mistake:
    image: int
    # A fruit is missed at any threshold above this, and a wrong box is kept at any up to it.
    score: float
    labels: NDArray[np.float64]  # (N, 4) in pixels
    boxes: NDArray[np.float64]  # (M, 4) the model's
    cause: str
    detail: str = ""


def explain_miss(result: Evaluation, row: int) -> Mistake:
    """Describes a labelled fruit beside the model's surest box on it, and any weaker one that fits."""
    truth, found = result.truth, result.found
    near, overlaps = _overlapping(found, truth.images[row], truth.corners[row])
    place = int(truth.images[row]), float(truth.scores[row]), truth.corners[[row]]
    if not len(near):
        return Mistake(*place, found.corners[near], "No box")
    is_own, is_free = result.matches[near] == row, result.matches[near] < 0
    best = np.lexsort((found.scores[near], is_own | is_free))[-1]
    if is_own[best]:
        cause = "Score too low"
    elif not is_free[best]:
        cause = "The box counts for another label"
    else:
        cause = "The box fits badly" if overlaps[best] < MATCH_IOU else "The box has another class"
    shown = list(dict.fromkeys([best, *np.flatnonzero(is_own)]))
    detail = "; ".join(
        f"score {_round_down(found.scores[near[n]])}, IoU {_round_down(overlaps[n])}" for n in shown
    )
    return Mistake(*place, found.corners[near[shown]], cause, detail)


def explain_wrong_box(result: Evaluation, row: int) -> Mistake:
    """Describes a box that matches no label, beside the label that it overlaps most."""
    truth, found = result.truth, result.found
    near, overlaps = _overlapping(truth, found.images[row], found.corners[row])
    image, score, box = int(found.images[row]), float(found.scores[row]), found.corners[[row]]
    if not len(near):
        return Mistake(image, score, truth.corners[near], box, "No label", f"score {_round_down(score)}")
    label, overlap = near[overlaps.argmax()], overlaps.max()
    if overlap < MATCH_IOU:
        cause = "The box fits badly"
    elif truth.class_ids[label] != found.class_ids[row]:
        cause = "The box has another class"
    else:
        cause = "A second box on one fruit"
    return Mistake(
        image,
        score,
        truth.corners[[label]],
        box,
        cause,
        f"score {_round_down(score)}, IoU {_round_down(overlap)}",
    )


def _overlapping(
    table: BoxTable, image: int, corners: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Returns the rows of one picture that overlap a box, and their IoUs with it."""
    rows = np.arange(*table.images.searchsorted([image, image + 1]))
    overlaps = ious(table.corners[rows].astype(np.float32), corners.astype(np.float32))
    return rows[overlaps >= NEAR_IOU], overlaps[overlaps >= NEAR_IOU]


def _round_down(value: float) -> str:
    """Formats a value rounded down, so that one just under a limit does not seem to reach it."""
    return f"{int(100 * value + 1e-6) / 100:.2f}" if value >= 0.01 else "under 0.01"
