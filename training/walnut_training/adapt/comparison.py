"""Scores the old and the new model on the held-out pictures."""

from dataclasses import dataclass, replace

import numpy as np

from walnut_edge.detect.contract import Accuracy
from walnut_edge.detect.detector import RuntimeDetector
from walnut_training.adapt.adapt_data import AdaptData, fruit_in
from walnut_training.adapt.start_model import StartModel
from walnut_training.adapt.threshold import Thresholds, adapted_thresholds, best_f1_thresholds
from walnut_training.data.dataset import LONE_CLASS, Split
from walnut_training.scoring.evaluate import evaluate
from walnut_training.scoring.tally import Tally


@dataclass(frozen=True)
class HeldOutScore:
    threshold: float
    accuracy: Accuracy
    tally: Tally  # It has a row for each photograph, since tiles of one are not independent.


@dataclass(frozen=True)
class Comparison:
    before: HeldOutScore
    after: HeldOutScore
    by_teacher: bool = False  # Then the labels are a model's, and the figures are only agreement.

    @property
    def f1_gain(self) -> float:
        return self.after.accuracy.f1 - self.before.accuracy.f1


def compare(start: StartModel, adapted: RuntimeDetector, data: AdaptData) -> list[Comparison]:
    """Compares on a person's labels, and then on the teacher's, as far as the held-out pictures have them.

    All classes count as one, since the old model may not know the data's.
    """
    new = replace(adapted_thresholds(adapted, data, start.threshold), overall=adapted.info.threshold)
    comparisons = []
    for examples, by_teacher in (data.checked_val, False), (data.teacher_val, True):
        if not fruit_in(examples):
            continue
        held_out, photographs = as_one_class(data.val(examples)), data.photographs_of(examples)
        if start.own_threshold:
            old = Thresholds(start.own_threshold, {})
        else:
            old = best_f1_thresholds(start.detector, data, held_out, start.threshold)
        before = score(start.detector, held_out, photographs, old)
        comparisons.append(Comparison(before, score(adapted, held_out, photographs, new), by_teacher))
    return comparisons


def score(
    detector: RuntimeDetector, held_out: Split, photographs: list[str], chosen: Thresholds
) -> HeldOutScore:
    """Scores each picture at a threshold that its own photograph did not help to choose."""
    result = evaluate(detector, held_out)
    thresholds = np.array([chosen.without.get(photograph, chosen.overall) for photograph in photographs])
    tally = result.tally_at(thresholds).pooled(photographs)
    return HeldOutScore(chosen.overall, result.accuracy(thresholds), tally)


def as_one_class(split: Split) -> Split:
    examples = [replace(example, class_ids=np.zeros_like(example.class_ids)) for example in split.examples]
    return Split(split.name, LONE_CLASS, examples)
