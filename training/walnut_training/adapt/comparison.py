"""Scores the old and the new model on the held-out pictures."""

from dataclasses import dataclass, replace

import numpy as np

from walnut_edge.detect.contract import Accuracy
from walnut_edge.detect.detector import RuntimeDetector
from walnut_training.adapt.adapt_data import AdaptData, fruit_in
from walnut_training.adapt.model_file import val_chooses_threshold
from walnut_training.adapt.start_model import StartModel
from walnut_training.data.dataset import LONE_CLASS, Split
from walnut_training.data.splits import photograph_names
from walnut_training.scoring.evaluate import evaluate
from walnut_training.scoring.tally import Tally, cross_validated_thresholds


@dataclass(frozen=True)
class HeldOutScore:
    threshold: float | None  # the model file's, if it has one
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
    """Compares on a person's labels, and then on the teacher's, as far as the held-out pictures have them."""
    everything = data.counted + data.checked_train + data.teacher_train + data.checked_val + data.teacher_val
    paths = list(dict.fromkeys(example.path for example in everything))
    photographs = dict(zip(paths, photograph_names([path.stem for path in paths]), strict=True))
    comparisons = []
    for examples, by_teacher in (data.checked_val, False), (data.teacher_val, True):
        if fruit_in(examples):
            held_out, groups = data.val(examples), [photographs[example.path] for example in examples]
            # A model with no threshold of its own is given one on these pictures, as the new one may be.
            old_near = None if start.own_threshold else start.threshold
            new_near = start.threshold if val_chooses_threshold(data) and not by_teacher else None
            before = score(start.detector, as_one_class(held_out), groups, old_near)
            if old_near:
                before = replace(before, threshold=None)
            comparisons.append(Comparison(before, score(adapted, held_out, groups, new_near), by_teacher))
    return comparisons


def score(
    detector: RuntimeDetector, held_out: Split, photographs: list[str], chosen_near: float | None
) -> HeldOutScore:
    """Scores a model with all classes as one, since the old model may not know the data's.

    `chosen_near` is given if these same pictures choose the model's threshold, starting from that one. Each
    is then scored at the threshold that the others would have chosen.
    """
    result, threshold = evaluate(detector, as_one_class(held_out)), detector.info.threshold
    thresholds = np.full(len(held_out.examples), threshold)
    if chosen_near:
        chooser = evaluate(detector, held_out) if len(held_out.classes) > 1 else result
        rows = np.unique(photographs, return_inverse=True)[1]
        thresholds = cross_validated_thresholds(chooser.tally().pooled(photographs), chosen_near)[rows]
    return HeldOutScore(
        threshold, result.accuracy(thresholds), result.tally_at(thresholds).pooled(photographs)
    )


def as_one_class(split: Split) -> Split:
    examples = [replace(example, class_ids=np.zeros_like(example.class_ids)) for example in split.examples]
    return Split(split.name, LONE_CLASS, examples)
