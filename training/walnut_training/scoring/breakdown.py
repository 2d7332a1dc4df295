"""Breaks a model's errors down by fruit size, class and tag."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from walnut_training.scoring.evaluate import Evaluation, Mask

SIZES_PX = (0, 12, 24, 48, 96, math.inf)
RECALLS = np.linspace(0, 1, 101)
COLUMNS = ("by", "group", "fruit", "missed", "wrong", "P", "R", "F1", "AP50", "count error")

Kind = Literal["all", "size", "class", "tag"]


@dataclass(frozen=True)
class Group:
    """The results of one group of fruit at one threshold. The floats are percentages.

    A wrong box has no label to take a tag from, so a group of tagged boxes counts only misses.
    """

    kind: Kind
    name: str
    fruit: int
    missed: int
    recall: float | None
    wrong: int | None = None
    precision: float | None = None
    f1: float | None = None
    ap50: float | None = None
    count_error: float | None = None
    curve: tuple[float, ...] = ()  # the precision at each of `RECALLS`

    def cells(self) -> tuple[str, ...]:
        """Formats a table row, in the order of `COLUMNS`."""
        figures = (self.precision, self.recall, self.f1, self.ap50, self.count_error)
        counts = ("" if count is None else str(count) for count in (self.fruit, self.missed, self.wrong))
        return (self.kind, self.name, *counts, *("" if x is None else f"{x:.1f}" for x in figures))


def break_down(result: Evaluation, thresholds: NDArray[np.float64]) -> list[list[Group]]:
    """Scores the same groups at each of the rising thresholds.

    The first group is everything. One that never has a fruit or a box is left out.
    """
    series = (_score(result, thresholds, *members) for members in _members(result))
    kept = [groups for groups in series if groups[0].fruit or groups[0].wrong]
    return [list(groups) for groups in zip(*kept, strict=True)]


def _members(result: Evaluation) -> Iterator[tuple[Kind, str, Mask, Mask | None]]:
    """Yields each group's kind and name, and which labels and which of the model's boxes are in it."""
    truth, found, examples = result.truth, result.found, result.split.examples
    yield "all", "", np.ones(len(truth), bool), np.ones(len(found), bool)
    own = truth.sizes_px.round(2)
    # A right box is grouped by its fruit's size, and not its own.
    theirs = np.where(result.matches >= 0, own[result.matches], found.sizes_px)
    for low, high in pairwise(SIZES_PX):
        name = f"{low} to {high} px" if high < math.inf else f"{low} px and over"
        yield "size", name, (low <= own) & (own < high), (low <= theirs) & (theirs < high)
    for class_id, name in enumerate(result.split.classes if len(result.split.classes) > 1 else ()):
        yield "class", name, truth.class_ids == class_id, found.class_ids == class_id

    pictures, fruit = defaultdict(list), defaultdict(list)
    for number, example in enumerate(examples):
        for tag in example.tags:
            pictures[tag].append(number)
    for row, tags in enumerate(tags for e in examples for tags in e.box_tags or [()] * len(e.boxes)):
        for tag in tags:
            fruit[tag].append(row)
    for tag in sorted(pictures):
        yield "tag", tag, np.isin(truth.images, pictures[tag]), np.isin(found.images, pictures[tag])
    for tag in sorted(fruit):
        yield "tag", tag, np.isin(np.arange(len(truth)), fruit[tag]), None


def _score(
    result: Evaluation,
    thresholds: NDArray[np.float64],
    kind: Kind,
    name: str,
    fruit: Mask,
    boxes: Mask | None,
) -> list[Group]:
    """Scores one group at each threshold."""
    count, tally = int(fruit.sum()), result.tally(thresholds, fruit, boxes)
    rights, drawn = tally.right.sum(axis=0).tolist(), tally.boxes.sum(axis=0).tolist()
    if boxes is None:
        return [Group(kind, name, count, count - right, _percent(right, count)) for right in rights]
    curve = _curve(result.found.scores[boxes], result.matches[boxes] >= 0, count) if count else ()
    miscounts = abs(tally.boxes - tally.fruit).sum(axis=0).tolist()
    return [
        Group(
            kind,
            name,
            fruit=count,
            missed=count - right,
            recall=_percent(right, count),
            wrong=kept - right,
            precision=_percent(right, kept),
            f1=_percent(2 * right, kept + count),
            ap50=_percent(sum(curve), len(curve)),
            count_error=_percent(miscount, count),
            curve=curve,
        )
        for right, kept, miscount in zip(rights, drawn, miscounts, strict=True)
    ]


def _percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def _curve(scores: NDArray[np.float64], hits: Mask, fruit: int) -> tuple[float, ...]:
    """Returns COCO's precision-recall curve: at each recall, the best precision from there on."""
    right = hits[(-scores).argsort(kind="stable")].cumsum()
    precision = np.append(right / np.arange(1, len(right) + 1), 0)
    best = np.maximum.accumulate(precision[::-1])[::-1]
    return tuple(best[(right / fruit).searchsorted(RECALLS)].tolist())
