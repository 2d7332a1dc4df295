"""How `walnut adapt` judges its result."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from walnut_edge import Detector
from walnut_training.adapt.adapt_data import AdaptData
from walnut_training.adapt.comparison import Comparison, HeldOutScore, score
from walnut_training.adapt.threshold import adapted_thresholds
from walnut_training.adapt.verdict import is_no_better, verdict
from walnut_training.data.dataset import Split
from walnut_training.data.example import Example
from walnut_training.scoring.evaluate import evaluate
from walnut_training.scoring.significance import f1_interval, gain_interval
from walnut_training.scoring.tally import Tally


def found_of_ten(counts):
    """The score of a model that finds this many of each picture's ten fruit, and nothing else."""
    right = np.array(counts)[:, None]
    tally = Tally(np.full_like(right, 10), right, right)
    return HeldOutScore(0.5, SimpleNamespace(f1=tally.f1()[0]), tally)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([5] * 8, [9] * 8, "is better: F1 changed by +28.1 points (95% interval"),
        ([9] * 8, [5] * 8, "is worse: F1 changed by -28.1"),
        ([5] * 4, [9] * 4, "too few to tell"),
        ([5], [9], "too few to tell"),
        ([5, 8] * 10, [9, 5] * 10, "too few to tell"),
        ([5] * 20, [5] * 20, "is no better"),
    ],
)
def test_the_verdict_claims_only_what_the_pictures_show(before, after, words):
    assert words in verdict(Comparison(found_of_ten(before), found_of_ten(after)))


def test_agreement_is_never_called_f1_or_a_better_model():
    words = verdict(Comparison(found_of_ten([5] * 8), found_of_ten([9] * 8), by_teacher=True))
    assert "agrees with the teacher better" in words
    assert "F1" not in words and "is better" not in words


def test_the_warning_goes_by_the_comparison_that_can_tell():
    unclear = Comparison(found_of_ten([9]), found_of_ten([5]))
    better = Comparison(found_of_ten([5] * 8), found_of_ten([9] * 8), by_teacher=True)
    assert is_no_better([unclear]) and not is_no_better([unclear, better])


def two_models(pictures, rng):
    """Pictures differ in their fruit and their difficulty, and the second model finds a little more."""
    fruit, ease = 1 + rng.poisson(rng.gamma(2, 4, pictures)), rng.beta(6, 3, pictures)
    for recall in (0.85 * ease, ease):
        right = rng.binomial(fruit, recall)
        yield Tally(*(each[:, None] for each in (fruit, right, right + rng.poisson(5 * (1 - ease)))))


@pytest.mark.parametrize("pictures", [3, 6, 20])
def test_the_intervals_hold_the_truth_as_often_as_they_claim(pictures):
    rng = np.random.default_rng(pictures)
    true_before, true_after = (tally.f1()[0] for tally in two_models(200_000, rng))
    covered = []
    for _ in range(600):
        before, after = two_models(pictures, rng)
        (low, high), (least, most) = f1_interval(after), gain_interval(before, after)
        covered.append((low <= true_after <= high, least <= true_after - true_before <= most))
    assert (np.mean(covered, axis=0) > 0.92).all()


def test_a_picture_is_not_scored_at_a_threshold_that_it_chose(tmp_path, squares, toy_model):
    """Only the dim picture shows that a low threshold pays, so it does not get the benefit."""
    boxes, examples = [(x, y, x + 32, y + 32) for x in range(4, 600, 64) for y in range(4, 440, 64)], []
    for name, red in (("bright", 255), ("dim", 160)):
        cv2.imwrite(str(path := tmp_path / f"{name}.png"), squares(640, 480, boxes, (0, 0, red)))
        examples.append(Example(path, np.float32(boxes) / (640, 480, 640, 480), np.zeros(len(boxes), int)))
    held_out, detector = Split("val", ("walnut",), examples), Detector(toy_model)
    result = evaluate(detector, held_out)
    chosen = adapted_thresholds(detector, AdaptData("orchard", ("walnut",), [], examples), usual=0.5)
    assert result.accuracy(chosen.overall).recall == 100
    assert score(detector, held_out, ["bright", "dim"], chosen).accuracy.recall == 50
