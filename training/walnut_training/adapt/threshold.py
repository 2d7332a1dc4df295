"""Chooses the adapted model's threshold, so that it holds on new pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from walnut_edge.detect.detector import RuntimeDetector
from walnut_training.adapt.adapt_data import AdaptData
from walnut_training.data.dataset import Split
from walnut_training.scoring.evaluate import evaluate
from walnut_training.scoring.tally import (
    Tally,
    count_matching_threshold,
    cross_validated_thresholds,
    nearest_good_threshold,
)

# A model partly learns its training pictures by heart, so all of them count only as this many held-out fruit.
TRAINING_FRUIT = 50
RISE_SHARE = 0.13  # of the way from the old threshold to 1


@dataclass(frozen=True)
class Thresholds:
    overall: float
    # For each held-out photograph that helped to choose it, the threshold that the others would have chosen.
    without: dict[str, float]


def adapted_thresholds(detector: RuntimeDetector, data: AdaptData, usual: float) -> Thresholds:
    """Goes by F1 on a person's held-out labels if they are enough, and else by the count on all labels."""
    if data.has_enough_checked_val:
        return best_f1_thresholds(detector, data, data.val(data.checked_val), raised(usual))
    trained_on = evaluate(detector, data.val(data.counted_train)).tally()
    weight = min(TRAINING_FRUIT / int(trained_on.fruit.sum()), 1)

    def rule(held_out: Tally) -> float:
        fruit = weight * trained_on.fruit.sum() + held_out.fruit.sum()
        boxes = weight * trained_on.boxes.sum(axis=0) + held_out.boxes.sum(axis=0)
        return count_matching_threshold(boxes, float(fruit), usual)

    return _chosen_by(rule, detector, data, data.val(data.counted_val))


def raised(threshold: float) -> float:
    """Returns where a threshold usually belongs after training on a person's labels, which raises scores."""
    return threshold + RISE_SHARE * (1 - threshold)


def best_f1_thresholds(
    detector: RuntimeDetector, data: AdaptData, held_out: Split, usual: float
) -> Thresholds:
    return _chosen_by(partial(nearest_good_threshold, usual=usual), detector, data, held_out)


def _chosen_by(
    rule: Callable[[Tally], float], detector: RuntimeDetector, data: AdaptData, held_out: Split
) -> Thresholds:
    photographs = data.photographs_of(held_out.examples)
    tally = evaluate(detector, held_out).tally().pooled(photographs)
    others = cross_validated_thresholds(tally, rule)
    return Thresholds(rule(tally), dict(zip(np.unique(photographs).tolist(), others.tolist(), strict=True)))
