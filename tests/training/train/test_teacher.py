"""The teacher, on a tiny backbone with random weights."""

import shutil

import cv2
import numpy as np
import pytest
import torch
import transformers

from walnut_edge import Detector
from walnut_edge.cli import main
from walnut_edge.detect.overlap import ious
from walnut_edge.errors import WalnutError
from walnut_training.data.example import Example
from walnut_training.data.pool import PhotographSet
from walnut_training.nets.designs import design
from walnut_training.nets.weights import load_weights, read_tensors
from walnut_training.recipes.recipe import SetSettings
from walnut_training.train import teacher_labels
from walnut_training.train.history import History
from walnut_training.train.teacher_labels import missing_labels, torch_detector

RECIPE = """
input_px = 96

[sets]
discs = {{ weight = 4 }}

[defaults]
crop_px = 64
checks = 1
assignment = "sharp"
augment = {{ fruit_px = [12, 48], rendered = 0, harsh = 0 }}

[[stages]]
name = "guide"
network = "teacher"
variant.backbone = "{backbone}"
epochs = 80

[[stages]]
name = "student"
network = "plain"
fill_labels.teacher = "guide"
epochs = 1
"""


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=3, num_attention_heads=2, image_size=56
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def train(backbone, discs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    (folder / "r.toml").write_text(RECIPE.format(backbone=backbone))
    empty = shutil.copytree(discs / "images/train", folder / "empty/images/train").parents[1]
    (empty / "labels/train").mkdir(parents=True)
    for path in (empty / "images/train").iterdir():
        (empty / "labels/train" / f"{path.stem}.txt").touch()
        noise = np.random.default_rng(int(path.stem)).integers(0, 40, (96, 96, 3), np.uint8)
        cv2.imwrite(str(path), noise)
    arguments = ["train", folder / "r.toml", "--data", discs, "--data", empty, "--out", folder / "run"]
    return lambda: (main(list(map(str, arguments))), folder / "run")


@pytest.fixture(scope="module")
def run(train):
    status, folder = train()
    assert status == 0
    return folder


@pytest.fixture(scope="module")
def teacher(run):
    return torch_detector(load_weights(run / "guide/guide.safetensors"), "guide", torch.device("cpu"))


def test_the_teacher_learns_and_only_its_head_is_saved(run):
    assert History.model_validate_json((run / "guide/history.json").read_bytes()).exported.accuracy.map50 > 80
    tensors, _ = read_tensors(run / "guide/guide.safetensors")
    assert {name.split(".")[0] for name in tensors} == {"stages", "neck", "head"}
    assert not list((run / "guide").glob("*.onnx"))


def test_a_model_names_every_set_that_it_learnt_from(run, discs):
    trained_on = Detector(run / "student/student.onnx").info.training_data
    assert trained_on == f"{discs.name}/train (32 images); empty/train (32 images)"


def test_a_finished_run_is_left_as_it_is(run, train):
    written = (run / "guide/history.json").stat().st_mtime_ns
    assert train()[0] == 0
    assert (run / "guide/history.json").stat().st_mtime_ns == written


def test_the_fruit_that_was_left_out_is_labelled_once(teacher, data, tmp_path, monkeypatch):
    pairs = [example for example in data.val.examples if len(example.boxes) == 2]
    halved = PhotographSet([Example(each.path, each.boxes[:1], each.class_ids[:1]) for each in pairs])
    added = missing_labels(teacher, halved, tmp_path)
    for rows, example in zip(added, pairs, strict=True):
        labelled, left_out = ious(example.boxes[:, None], rows[:, :4].numpy())
        assert left_out.max() > 0.4 and labelled.max() == 0

    monkeypatch.setattr(teacher_labels, "Scanner", None)
    assert all(map(torch.equal, missing_labels(teacher, halved, tmp_path), added))


def test_a_set_with_no_fruit_gets_no_labels(teacher, data, tmp_path):
    unboxed = [Example(each.path, each.boxes[:0], each.class_ids[:0]) for each in data.val.examples]
    assert not any(map(len, missing_labels(teacher, PhotographSet(unboxed), tmp_path)))


def test_a_set_can_be_kept_from_the_teacher(teacher, data, tmp_path):
    halved = [Example(each.path, each.boxes[:1], each.class_ids[:1]) for each in data.val.examples]
    assert not any(
        map(len, missing_labels(teacher, PhotographSet(halved, SetSettings(fill_labels=False)), tmp_path))
    )


def test_a_teachers_labels_join_the_pool_and_leave_the_original_alone(pool):
    extra = [torch.tensor([[0.0, 0, 0.5, 0.25, 0, 0.4]])] * pool.photographs
    assert pool.with_teacher_labels(extra).labels[0, 1].tolist() == pytest.approx([0, 0, 48, 24, 0, 0.4])
    assert not pool.labels[0, 1].any()


def test_only_unfrozen_blocks_learn(backbone):
    network = design("teacher", {"backbone": str(backbone), "unfrozen_blocks": 1}).build(1)
    sum(output.sum() for output in network(torch.rand(2, 3, 64, 64))).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert any(name.startswith("unfrozen.0.") for name in network.state_dict())
    assert not any(parameter.requires_grad for parameter in network._backbone.model.parameters())


def test_the_backbone_may_have_moved(run, backbone, tmp_path):
    moved = shutil.copytree(backbone, tmp_path / "moved")
    assert load_weights(run / "guide/guide.safetensors", str(moved)).spec.variant["backbone"] == str(moved)


def test_a_missing_backbone_says_how_to_get_it(tmp_path):
    with pytest.raises(WalnutError, match="hf download"):
        design("teacher", {"backbone": str(tmp_path)}).build(1)


def test_the_teacher_cannot_be_exported(run, discs, tmp_path, capsys):
    arguments = ["export", run / "guide/guide.safetensors", "--data", discs, "--out", tmp_path / "m.onnx"]
    assert main(list(map(str, arguments))) == 1
    assert "cannot be exported" in capsys.readouterr().err


def test_the_teacher_cannot_be_adapted(run, discs, tmp_path, capsys):
    arguments = ["adapt", "--model", run / "guide/guide.safetensors", "--data", discs, "--out", tmp_path]
    assert main(list(map(str, arguments))) == 1
    assert "is a teacher" in capsys.readouterr().err
