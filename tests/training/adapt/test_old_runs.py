"""Run folders as 0.4.0 left them: with no rehearsal, and with a gdad-fast of other layers."""

import json
import shutil

import pytest
import torch

from walnut_edge.cli import main
from walnut_training.adapt import run as adapt_run
from walnut_training.data.training_data import TrainingData
from walnut_training.nets.weights import save_weights
from walnut_training.recipes.recipe import Augmentation, Recipe, Stage
from walnut_training.train.run import Run


@pytest.fixture(scope="module")
def old_run(data, untrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    save_weights(untrained(width_8=16, width_16=16, width_32=16), start := folder / "start.safetensors")
    stage = Stage(name="adapted", start=str(start), epochs=1, crop_px=96, augment=Augmentation(rendered=0))
    recipe, run = Recipe(input_px=96, stages=(stage.model_copy(update={"checks": 1}),)), folder / "run"
    Run(recipe, TrainingData(recipe, data, run, torch.device("cpu")), run).finish()
    edit_settings(run, drop=("rehearsal", "sets", "weights"))
    return run


def edit_settings(run, drop=(), **changes):
    settings = json.loads((path := run / "adapted/settings.json").read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in settings.items() if key not in drop}))


def test_a_finished_run_is_reported_and_left_as_it_was(old_run, discs, tmp_path, capsys):
    run = shutil.copytree(old_run, tmp_path / "run")
    assert main(["adapt", "--data", str(discs), "--out", str(run)]) == 0
    assert "| after " in capsys.readouterr().out
    assert (run / "adapted/adapted.onnx").read_bytes() == (old_run / "adapted/adapted.onnx").read_bytes()


def test_a_stopped_run_ends_with_the_same_weights(old_run, discs, tmp_path):
    run, weights = shutil.copytree(old_run, tmp_path / "run"), "adapted/adapted.safetensors"
    (run / "adapted/history.json").unlink()
    (run / weights).unlink()
    assert main(["adapt", "--data", str(discs), "--out", str(run), "--precision", "fp32"]) == 0
    assert (run / weights).read_bytes() == (old_run / weights).read_bytes()


def test_a_stopped_run_of_a_replaced_model_starts_afresh(old_run, discs, tmp_path, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    run = shutil.copytree(old_run, tmp_path / "run")
    (run / "adapted/history.json").unlink()
    edit_settings(run, start="gdad-fast")
    monkeypatch.setattr(adapt_run, "fine_tune", stop)
    assert main(["adapt", "--data", str(discs), "--out", str(run)]) == 130
    assert "starts afresh" in capsys.readouterr().out
    assert (run / "adapted-1/checkpoint.safetensors").exists() and not (run / "adapted").exists()
