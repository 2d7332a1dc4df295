from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from walnut_training.data.training_data import TrainingData
from walnut_training.train import stage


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
