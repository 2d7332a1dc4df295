from dataclasses import replace

import numpy as np
import pytest
import torch

from walnut_edge import Detector
from walnut_edge.cli import main
from walnut_training.data.pool import PhotographSet, Pool
from walnut_training.export.onnx_file import export
from walnut_training.nets.weights import Model, load_weights, save_weights
from walnut_training.recipes.recipe import SetSettings, Stage, shipped_recipes
from walnut_training.studies.study import STUDIES, read_study
from walnut_training.train.fit import Fit
from walnut_training.train.preflight import check_recipe

RECIPES = {name: read_study(name).recipe(0) for name in shipped_recipes(STUDIES)}
STAGES = [stage for recipe in RECIPES.values() for stage in recipe.stages]
NETWORKS = {(s.network, *s.variant.items()): s for s in STAGES if s.network}

STUDY = """
title = "Tiny"
input_px = 96
stages = [
    { name = "wide", network = "plain" },
    { name = "taylor", start = "wide", prune_to_gflops = 0.03, prune_by = "taylor" },
    { name = "f", start = "wide", prune_to_gflops = 0.03, distil = { teacher = "wide", kind = "feature" } },
]
defaults = { epochs = 500, crop_px = 64, augment.rendered = 0 }
rows = { taylor = { label = "Taylor", map50 = 93.7 }, f = { label = "Feature" } }
"""


@pytest.mark.parametrize("stage", NETWORKS.values(), ids=lambda stage: stage.name)
def test_every_variant_steps_saves_and_exports(stage, untrained, data, tmp_path):
    model = untrained(stage.network, **stage.variant)
    # Two steps, because a deformable convolution's shifts start at zero.
    settings = stage.model_copy(update={"crop_px": 64, "batch": 2, "epochs": 2, "checks": 1})
    two_pictures = Pool([PhotographSet(data.train[:2])], [], 96, torch.device("cpu"))
    fit = Fit(model.network, None, settings, two_pictures, tmp_path / "checkpoint")
    fit.run(lambda _: None)
    before, after = (dict(network.named_parameters()) for network in (model.network, fit.ema.network))
    assert all(p.isfinite().all() for p in after.values())
    assert np.mean([not torch.equal(before[name], after[name]) for name in before]) > 0.9

    save_weights(Model(fit.ema.network, model.spec), tmp_path / "weights")
    few = replace(data, val=replace(data.val, examples=data.val.examples[:1]))
    info = export(load_weights(tmp_path / "weights"), few, tmp_path / "m.onnx")
    assert info.parameters == model.network.parameter_count()
    assert len(Detector(tmp_path / "m.onnx", 1).detect(np.zeros((40, 96, 3), np.uint8), 0))


def test_w_yolo_has_under_half_of_yolov8s_parameters_and_the_papers_heads(untrained):
    ours, baseline = (untrained(name).network for name in ("w-yolo", "yolov8s"))
    assert ours.parameter_count() < baseline.parameter_count() / 2
    assert [640 // level.stride_px for level in ours.levels] == [160, 80, 40]


@pytest.mark.parametrize("name", RECIPES)
def test_every_study_can_start(name):
    recipe = RECIPES[name]
    check_recipe(recipe, ("walnut",), started=[stage.name for stage in recipe.stages[2:]])
    assert len(read_study(name).rows) >= 3


def test_studies_mean_the_same_by_a_stages_name_so_they_can_share_it():
    seen: dict[str, Stage] = {}
    assert all(seen.setdefault(stage.name, stage) == stage for stage in STAGES)


@pytest.mark.parametrize(
    ("options", "stem", "words"),
    [
        (["--epochs", "2"], "tiny", "2 epochs of 64 px crops. Seeds: 2"),
        (["--untrained"], "tiny-untrained", "untrained"),
    ],
)
def test_a_study_writes_its_table_and_plot(discs, tmp_path, options, stem, words):
    (tmp_path / "tiny.toml").write_text(STUDY)
    assert (
        main(["study", str(tmp_path / "tiny.toml"), "--data", str(discs), "--out", str(tmp_path), *options])
        == 0
    )
    text = (tmp_path / f"{stem}.md").read_text()
    assert words in text and "(93.7)" in text and "| Feature" in text and "wide" not in text
    assert (tmp_path / f"{stem}.png").read_bytes().startswith(b"\x89PNG")


def test_a_study_keeps_its_set_settings():
    study = read_study("heads").model_copy(update={"sets": {"discs": SetSettings(box_scale=0.9)}})
    assert study.recipe(0).sets["discs"].box_scale == 0.9
