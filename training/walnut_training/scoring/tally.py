"""Counts of fruit and boxes in each picture at each threshold, and the choice of a threshold from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

MIN_THRESHOLD = 0.05
THRESHOLDS = np.arange(round(100 * MIN_THRESHOLD), 96) / 100  # those that a model may be given
F1_SLACK = 1.0  # points
# On a few pictures, F1 peaks almost anywhere by chance, so a threshold far from the usual one has to win
# clearly. One that is 0.3 away must gain 20 points of F1 on 20 fruit, 2 points on 100, and nothing on 200.
USUAL_THRESHOLD = 0.5
PRIOR_WEIGHT = 5000
PLENTY_OF_FRUIT = 200
FOLDS = 10
COUNT_SLACK = 0.03  # of the fruit


@dataclass(frozen=True)
class Tally:
    """Has a row for each picture, and a column for each threshold."""

    fruit: NDArray[np.intp]  # (pictures, 1) labels
    right: NDArray[np.intp]  # (pictures, thresholds) boxes that match a label
    boxes: NDArray[np.intp]  # (pictures, thresholds) all boxes

    def __len__(self) -> int:
        return len(self.fruit)

    def select(self, pictures: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        return type(self)(self.fruit[pictures], self.right[pictures], self.boxes[pictures])

    def pooled(self, groups: Sequence[str]) -> Self:
        """Returns a row for each group, given each picture's group."""
        names, rows = np.unique(groups, return_inverse=True)

        def summed(counts: NDArray[np.intp]) -> NDArray[np.intp]:
            sums = np.zeros((len(names), counts.shape[1]), np.intp)
            np.add.at(sums, rows, counts)
            return sums

        return type(self)(summed(self.fruit), summed(self.right), summed(self.boxes))

    def f1(self) -> NDArray[np.float64]:
        """Returns the F1 of all the pictures together at each threshold, as a percentage."""
        return 200 * self.right.sum(axis=0) / np.maximum(self.boxes.sum(axis=0) + self.fruit.sum(), 1)


def count_at_least(
    scores: NDArray[np.float64], images: NDArray[np.intp], pictures: int, thresholds: NDArray[np.float64]
) -> NDArray[np.intp]:
    """Returns (pictures, thresholds): how many of a picture's scores reach each of the rising thresholds."""
    reached, columns = thresholds.searchsorted(scores, side="right"), len(thresholds) + 1
    counts = np.bincount(images * columns + reached, minlength=pictures * columns).reshape(pictures, columns)
    return counts[:, ::-1].cumsum(axis=1)[:, ::-1][:, 1:]


def choose_threshold(tally: Tally) -> float:
    """Returns the lowest of `THRESHOLDS` that does about as well as the best.

    It is the lowest because scores fall on unfamiliar scenes. The fewer the fruit, the nearer it is held to
    `USUAL_THRESHOLD`.
    """
    return float(_good_thresholds(tally, USUAL_THRESHOLD)[0])


def nearest_good_threshold(tally: Tally, usual: float) -> float:
    """Returns the threshold nearest to `usual` that does about as well as the best."""
    good = _good_thresholds(tally, usual)
    return float(good[abs(good - usual).argmin()])


def _good_thresholds(tally: Tally, usual: float) -> NDArray[np.float64]:
    if not (fruit := int(tally.fruit.sum())):
        return np.array([usual])
    prior_weight = PRIOR_WEIGHT * max(1 / fruit - 1 / PLENTY_OF_FRUIT, 0)
    merit = tally.f1() - prior_weight * (THRESHOLDS - usual) ** 2
    return np.asarray(THRESHOLDS[merit >= merit.max() - F1_SLACK])


def count_matching_threshold(boxes: NDArray[np.float64], fruit: float, usual: float) -> float:
    """Returns the threshold nearest to `usual` at which there are about as many boxes as fruit.

    `boxes` has the count at each of `THRESHOLDS`. This suits a model's labels, which say how much fruit there
    is better than they say which boxes are right.
    """
    miscounts = abs(boxes - fruit)
    close = THRESHOLDS[miscounts <= max(COUNT_SLACK * fruit, miscounts.min())]
    return float(close[abs(close - usual).argmin()])


def cross_validated_thresholds(
    tally: Tally, rule: Callable[[Tally], float] = choose_threshold
) -> NDArray[np.float64]:
    """Returns a threshold for each picture, which was chosen without that picture.

    Neighbours in the list share a fold, since they are often tiles or views of one branch.
    """
    folds = np.arange(len(tally)) * min(FOLDS, len(tally)) // len(tally)
    chosen = [rule(tally.select(folds != fold)) for fold in range(folds[-1] + 1)]
    return np.array(chosen)[folds]
