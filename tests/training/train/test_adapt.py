"""How `walnut adapt` judges its result. The training itself is in test_end_to_end.py."""

from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from walnut_edge import Detector
from walnut_training.data.dataset import Split
from walnut_training.data.example import Example
from walnut_training.data.training_data import TrainingData
from walnut_training.scoring.tally import Tally
from walnut_training.train import adapt, stage


def found_of_ten(counts):
    """The score of a model that finds this many of each picture's ten fruit, and nothing else."""
    right = np.array(counts)[:, None]
    tally = Tally(np.full_like(right, 10), right, right)
    return adapt.HeldOutScore(0.5, SimpleNamespace(f1=tally.f1()[0]), tally)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([5] * 8, [9] * 8, "is better: F1 changed by +28.1"),
        ([9] * 8, [5] * 8, "is worse: F1 changed by -28.1"),
        ([5] * 4, [9] * 4, "too few to tell"),
        ([5, 8] * 10, [9, 5] * 10, "too few to tell"),
        ([5] * 20, [5] * 20, "too few to tell"),
    ],
)
def test_the_verdict_claims_only_what_the_pictures_show(before, after, words):
    assert words in adapt.verdict(
        adapt.AdaptResult(Path(), "fp32", found_of_ten(before), found_of_ten(after))
    )


def test_a_picture_is_not_scored_at_a_threshold_that_it_chose(tmp_path, squares, toy_model):
    """Only the dim picture shows that a low threshold pays, so it does not get the benefit."""
    boxes, examples = [(x, y, x + 32, y + 32) for x in range(4, 600, 64) for y in range(4, 440, 64)], []
    for name, red in (("bright", 255), ("dim", 160)):
        cv2.imwrite(str(path := tmp_path / f"{name}.png"), squares(640, 480, boxes, (0, 0, red)))
        examples.append(Example(path, np.float32(boxes) / (640, 480, 640, 480), np.zeros(len(boxes), int)))
    held_out, detector = Split("val", ("walnut",), examples), Detector(toy_model)
    result = adapt.evaluate(detector, held_out)
    assert result.accuracy(result.default_threshold()).recall == 100
    assert adapt._score(detector, held_out, threshold_from=held_out).accuracy.recall == 50


@pytest.mark.parametrize(("blended_map50", "is_blended"), [(88, True), (60, False)])
def test_the_blend_is_judged_on_training_pictures(data, untrained, monkeypatch, blended_map50, is_blended):
    tuned, scored_on = untrained(), set()

    def score_model(model, data):
        scored_on.update(example.path for example in data.main.val.examples)
        return SimpleNamespace(accuracy=SimpleNamespace(map50=90 if model is tuned else blended_map50))

    monkeypatch.setattr(stage, "score_model", score_model)
    training_data = TrainingData(None, data, Path(), torch.device("cpu"))
    kept = stage._blend_unless_harmful(tuned, untrained().network, 0.35, training_data)
    assert (kept is not tuned.network) == is_blended
    assert scored_on == {example.path for example in data.train}
