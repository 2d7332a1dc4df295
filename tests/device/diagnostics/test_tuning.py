import shutil

import numpy as np
import pytest

from walnut_edge import Detector
from walnut_edge.api import daemon
from walnut_edge.cli import main
from walnut_edge.detect.shipped import find_model
from walnut_edge.diagnostics import tuning
from walnut_edge.diagnostics.signed import with_signed_activations
from walnut_edge.diagnostics.tuned import Tuning, load_tuning, save_tuning
from walnut_edge.diagnostics.tuning import Trial, fastest, run_trials
from walnut_edge.synthetic import DemoCanopy

FAST = find_model("gdad-fast")


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(tuning, "ROUNDS", 1)


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "walnut.toml").write_text('model = "gdad-fast"\n')
    return path


def served(monkeypatch, config):
    calls = []
    monkeypatch.setattr(daemon, "serve", lambda config, _, model: calls.append((config.threads, model)) or 0)
    assert main(["serve", "--config", str(config)]) == 0
    return calls[0]


def test_the_signed_variant_finds_the_same_nuts(tmp_path):
    (path := tmp_path / "signed.onnx").write_bytes(with_signed_activations(FAST.read_bytes()))
    image = DemoCanopy().view(0).image
    original, signed = (Detector(model).detect(image, 0.5) for model in (FAST, path))
    assert len(original) > 3
    assert np.median(np.abs(original.boxes[:, None] - signed.boxes).max(axis=2).min(axis=1)) < 0.5


def test_a_variant_with_other_answers_or_that_cannot_load_is_never_kept():
    original = FAST.read_bytes()
    zero_points_only = with_signed_activations(original).replace(b"\x4a\x01\x80", b"\x4a\x01\x90")
    trials = run_trials(Detector(FAST), {"original": original, "signed": zero_points_only})
    assert {(trial.variant, trial.same_answers) for trial in trials} == {
        ("original", True),
        ("signed", False),
    }
    trials = run_trials(Detector(FAST), {"original": original, "signed": b"damaged"})
    assert {trial.variant for trial in trials} == {"original"}


def test_more_threads_must_earn_their_place():
    trials = [Trial("original", 1, 9, True), Trial("original", 3, 4.1, True), Trial("original", 4, 4, True)]
    assert fastest([*trials, Trial("signed", 4, 1, False)]) == trials[1]
    assert fastest([*trials, Trial("signed", 4, 3, True)]).variant == "signed"


def test_the_daemon_runs_what_was_chosen_unless_the_config_sets_threads(config, monkeypatch):
    assert served(monkeypatch, config) == (None, None)
    save_tuning(config, FAST, 3, with_signed_activations(FAST.read_bytes()))
    threads, model = served(monkeypatch, config)
    assert threads == 3 and Detector(model).path.parent == config.parent / "tuned"
    config.write_text('model = "gdad-fast"\nthreads = 2\n')
    assert served(monkeypatch, config) == (2, model)


def test_a_choice_does_not_outlive_its_model_or_survive_damage(config, tmp_path):
    model = shutil.copy(FAST, tmp_path / "orchard.onnx")
    save_tuning(config, model, 2, None)
    assert load_tuning(config, model) == Tuning(model, 2)
    shutil.copy(find_model("gdad"), model)
    assert load_tuning(config, model) is None

    save_tuning(config, model, 2, b"variant")
    load_tuning(config, model).model.write_bytes(b"varianT")
    assert load_tuning(config, model) is None


def test_tune_keeps_one_trial_and_is_not_repeated_needlessly(config, capsys):
    for _ in range(2):
        assert main(["tune", "--if-needed", "--config", str(config)]) == 0
    output = capsys.readouterr().out
    assert output.count("kept") == output.count("tuned already") == 1
    assert load_tuning(config, FAST) and config.read_text() == 'model = "gdad-fast"\n'
