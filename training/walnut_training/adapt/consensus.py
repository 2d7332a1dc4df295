"""Turns the models' votes on all the tiles into one score for each box, and one threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections

TEACHER_WEIGHT = 0.35  # The small models share the rest.
# A small model loses weight if it scores the teacher's sure fruit at under this share of the teacher's score,
# because then it is blind to this orchard. That is judged on at least so many fruit.
SURE_SCORE, SIGHTED_SHARE, MIN_FRUIT_TO_JUDGE = 0.6, 0.6, 20
MIN_THRESHOLD, MAX_THRESHOLD = 0.2, 0.5
LOWEST_SCORE = 0.03
# Leaves and stones get a few middling scores in any large set of pictures. Fruit gets many high ones.
FRUIT_SCORE, MIN_FRUIT, MIN_SURE_SHARE = 0.5, 10, 0.1


@dataclass(frozen=True)
class Consensus:
    found: list[Detections]  # for each tile
    threshold: float
    sure_fruit: int
    shows_fruit: bool


def consensus(votes: Sequence[NDArray[np.float32]]) -> Consensus:
    """Takes what `Voters.vote` returned for each tile."""
    weights = _weights(np.vstack(votes)[:, 4:])
    found = []
    for rows in votes:
        tile = Detections(rows[:, :4], rows[:, 4:] @ weights, np.zeros(len(rows), np.intp))
        best_first = (-tile.scores).argsort(kind="stable")
        found.append(tile.select(best_first[tile.scores[best_first] >= LOWEST_SCORE]))
    scores = np.concatenate([rows[:, 4:] @ weights for rows in votes])
    sure = int((scores >= FRUIT_SCORE).sum())
    shows_fruit = sure >= max(MIN_FRUIT, MIN_SURE_SHARE * (scores >= MIN_THRESHOLD).sum())
    return Consensus(found, expected_f1_threshold(scores), sure, bool(shows_fruit))


def expected_f1_threshold(scores: NDArray[np.float32]) -> float:
    """Returns the threshold with the best F1 if each score is the probability that its box is fruit.

    It needs no labels. It is low where fruit is hard to see, and higher where most of it is plain.
    """
    if not len(scores):
        return MAX_THRESHOLD
    best_first = np.sort(scores.astype(float))[::-1]
    expected_f1 = 2 * best_first.cumsum() / (np.arange(1, len(scores) + 1) + best_first.sum())
    # A box raises the expected F1 exactly if its probability is over half of that F1.
    return round(float(np.clip(expected_f1.max() / 2, MIN_THRESHOLD, MAX_THRESHOLD)), 3)


def _weights(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns each voter's weight, from (N, voters) scores with the teacher's first."""
    small = np.full(scores.shape[1] - 1, (1 - TEACHER_WEIGHT) / (scores.shape[1] - 1))
    sure = scores[scores[:, 0] >= SURE_SCORE]
    if len(sure) >= MIN_FRUIT_TO_JUDGE:
        small *= np.minimum(sure[:, 1:].mean(axis=0) / (SIGHTED_SHARE * sure[:, 0].mean()), 1)
    weights = np.array([TEACHER_WEIGHT, *small], np.float32)
    return np.asarray(weights / weights.sum())
