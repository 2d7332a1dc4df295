"""One tiny model is trained, pruned, distilled, exported and served."""

import json
import re
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest

from walnut_edge import Detector
from walnut_edge.bench.daemon import start_daemon
from walnut_edge.cli import main
from walnut_edge.detect.runtime import OnnxRuntime
from walnut_edge.images import read_image
from walnut_edge.labels.prelabels import yolo_lines
from walnut_training.export import onnx_file as export
from walnut_training.export.graph import float_graph
from walnut_training.export.quantise import quantise
from walnut_training.prune import budget

RECIPE = """
input_px = 96
scenes = 4

[defaults]
crop_px = 64
checks = 2
augment = { fruit_px = [12, 48], rendered = 0.02 }

[[stages]]
name = "teacher"
network = "plain"
epochs = 70

[[stages]]
name = "student"
start = "teacher"
prune_to_gflops = 0.02
distil = { teacher = "teacher" }
precision = "int8"
epochs = 70
"""


def walnut(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def run(discs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "tiny.toml").write_text(RECIPE)
    assert walnut("train", folder / "tiny.toml", "--data", discs, "--out", folder) == 0
    return folder


@pytest.fixture
def export_student(run, discs, tmp_path):
    return lambda *options: walnut(
        "export", run / "student/student.safetensors", "--data", discs, "--out", tmp_path / "m.onnx", *options
    )


def test_the_student_is_smaller_and_accurate(run):
    teacher, student = (Detector(run / name / f"{name}.onnx").info for name in ("teacher", "student"))
    assert student.gflops <= 0.02 < teacher.gflops
    assert student.precision == "int8"
    assert student.accuracy.map50 > 85
    assert f"{student.accuracy.map50:.1f}" in (run / "stages.md").read_text().splitlines()[-1]
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_eval_repeats_what_the_file_says_of_itself(run, discs, capsys):
    model = run / "student/student.onnx"
    assert walnut("eval", "--model", model, "--data", discs, "--json") == 0
    assert json.loads(capsys.readouterr().out).items() >= Detector(model).info.accuracy.model_dump().items()


def test_the_daemon_serves_it(run, data):
    with start_daemon("demo", str(run / "student/student.onnx"), threads=1, fps=5) as daemon:
        reply = daemon.ask("/v1/detect", data.val.examples[0].path.read_bytes())
    [found] = json.loads(reply)["detections"]
    assert list(found["box"].values()) == pytest.approx(data.val.examples[0].boxes[0] * 96, abs=5)


def test_a_finished_run_is_not_trained_again(run, discs, capsys):
    written = (run / "student/student.onnx").stat().st_mtime_ns
    assert walnut("train", run / "tiny.toml", "--data", discs, "--out", run) == 0
    assert "| student" in capsys.readouterr().out
    assert (run / "student/student.onnx").stat().st_mtime_ns == written


def test_a_run_is_not_continued_with_other_settings_or_data(run, discs, tmp_path, capsys):
    (tmp_path / "other.toml").write_text(RECIPE.replace("crop_px = 64", "crop_px = 96"))
    assert walnut("train", tmp_path / "other.toml", "--data", discs, "--out", run) == 1
    assert "other crop_px" in capsys.readouterr().err
    other = shutil.copytree(discs, tmp_path / "discs")
    (other / "labels/train/0.txt").write_text("")
    assert walnut("train", run / "tiny.toml", "--data", other, "--out", run) == 1
    assert "other data" in capsys.readouterr().err


def test_a_stage_is_not_kept_once_its_start_has_changed(run, discs, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    shutil.copy(copy / "student/student.safetensors", copy / "teacher/teacher.safetensors")
    assert walnut("train", run / "tiny.toml", "--data", discs, "--out", copy) == 1
    assert "student was trained with other weights" in capsys.readouterr().err


def test_export_gives_the_same_model_and_replaces_none_unasked(run, export_student, tmp_path):
    assert export_student("--int8") == 0
    assert Detector(tmp_path / "m.onnx").info.accuracy == Detector(run / "student/student.onnx").info.accuracy
    assert export_student() == 1
    assert Detector(tmp_path / "m.onnx").info.precision == "int8"


@pytest.mark.parametrize(("ruined_bits", "precision"), [((), "int8"), ((7,), "int8"), ((7, 8), "fp32")])
def test_adapting_ends_with_the_best_model_that_passes(
    run, discs, untrained, tmp_path, monkeypatch, capsys, ruined_bits, precision
):
    def ruin(graph, images, bits):
        return quantise(float_graph(untrained().network) if bits in ruined_bits else graph, images, bits)

    monkeypatch.setattr(export, "quantise", ruin)
    start = run / "student/student.safetensors"
    assert walnut("adapt", "--data", discs, "--model", start, "--out", tmp_path, "--steps", 4) == 0
    info = Detector(tmp_path / "adapted/adapted.onnx").info
    assert info.precision == precision and info.accuracy.map50 > 85
    assert f"({precision})" in capsys.readouterr().out


def test_a_threshold_may_be_given(export_student, tmp_path, capsys):
    assert export_student("--threshold", 30) == 1
    assert "between 0 and 1" in capsys.readouterr().err
    assert export_student("--threshold", 0.123) == 0
    assert Detector(tmp_path / "m.onnx").info.threshold == 0.123


def test_export_refuses_a_graph_that_disagrees_with_torch(
    export_student, untrained, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(export, "float_graph", lambda _: float_graph(untrained().network))
    assert export_student() == 1
    assert "disagrees with torch" in capsys.readouterr().err
    assert not (tmp_path / "m.onnx").exists()


def test_export_refuses_int8_that_collapsed(export_student, untrained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(export, "quantise", lambda *_: float_graph(untrained().network))
    assert export_student("--int8") == 1
    assert "int8 takes mAP50" in capsys.readouterr().err
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize("as_on_arm", ["0", "1"])
def test_every_convolution_runs_in_int8(run, tmp_path, monkeypatch, as_on_arm):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.add_session_config_entry("session.qdqisint8allowed", as_on_arm)
    onnxruntime.InferenceSession(run / "student/student.onnx", options)
    operators = {node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node}
    assert {name for name in operators if "Conv" in name} == {"QLinearConv"}
    assert not operators & {"Cast", "QuantizeLinear", "Relu", "Add"}


@pytest.mark.parametrize("size", [0, 100_000])
def test_damaged_weights_are_named(run, discs, tmp_path, capsys, size):
    (tmp_path / "cut").write_bytes((run / "student/student.safetensors").read_bytes()[:size])
    assert walnut("export", tmp_path / "cut", "--data", discs, "--out", tmp_path / "m.onnx") == 1
    assert "not a whole safetensors" in capsys.readouterr().err


def test_a_changed_val_is_scored_again_and_a_lost_model_rebuilt(run, discs, tmp_path):
    copy, other = shutil.copytree(run, tmp_path / "run"), shutil.copytree(discs, tmp_path / "discs")
    (copy / "teacher/teacher.onnx").unlink()
    assert walnut("train", run / "tiny.toml", "--data", discs, "--out", copy) == 0
    assert (copy / "teacher/teacher.onnx").read_bytes() == (run / "teacher/teacher.onnx").read_bytes()
    (other / "images/val/0.png").unlink()
    assert walnut("train", run / "tiny.toml", "--data", other, "--out", copy) == 0
    assert Detector(copy / "student/student.onnx").info.accuracy.images == 11


def test_a_damaged_val_picture_stops_a_run_before_it_starts(run, discs, tmp_path, capsys):
    other = shutil.copytree(discs, tmp_path / "discs")
    (other / "images/val/5.png").write_bytes((other / "images/val/5.png").read_bytes()[:500])
    assert walnut("train", run / "tiny.toml", "--data", other, "--out", tmp_path / "run") == 1
    assert "5.png" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_fine_tuning_shows_the_score_before_and_warns_of_harm(run, discs, tmp_path, capsys):
    stage = f"name = 'tuned'\nstart = '{run}/student/student.safetensors'\nepochs = 2\nlearning_rate = 0.3"
    (tmp_path / "tune.toml").write_text(
        f"input_px = 96\n[[stages]]\n{stage}\ncrop_px = 64\naugment.rendered = 0"
    )
    assert walnut("train", tmp_path / "tune.toml", "--data", discs, "--out", tmp_path) == 0
    printed = capsys.readouterr()
    assert "| before tuned" in printed.out
    assert "walnut: tuned " in printed.err


def test_a_run_from_before_a_setting_existed_is_continued(run, discs, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    settings = json.loads((copy / "student/settings.json").read_text())
    del settings["variant"], settings["assignment"], settings["augment"]["zoom"], settings["distil"]["kind"]
    del settings["blend_back"], settings["weights"], settings["sets"], settings["fill_labels"]
    (copy / "student/settings.json").write_text(json.dumps(settings | {"precision": "int8"}))
    assert walnut("train", run / "tiny.toml", "--data", discs, "--out", copy) == 0


def test_another_precision_exports_again_without_training(run, discs, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    (tmp_path / "float.toml").write_text(RECIPE.replace("int8", "fp32"))
    assert walnut("train", tmp_path / "float.toml", "--data", discs, "--out", copy) == 0
    assert Detector(copy / "student/student.onnx").info.precision == "fp32"
    assert "70/70" not in capsys.readouterr().out


@pytest.mark.parametrize(("options", "classes"), [((), ("near", "far")), (("--merge-classes",), ("walnut",))])
def test_adapting_to_an_unsplit_folder_of_large_photographs(run, data, tmp_path, capsys, options, classes):
    """Dark discs on pale noise, which the model has never seen, in photographs of eight tiles."""
    (orchard := tmp_path / "orchard").mkdir()
    (orchard / "classes.txt").write_text("dog\nnear\nfar\n")
    for number, name in enumerate("abcde"):
        tiles = (data.train + data.val.examples)[8 * number :][:8]
        image, boxes = np.full((192, 384, 3), 235, np.uint8), []
        for place, tile in enumerate(tiles):
            y, x = divmod(place, 4)
            image[96 * y :, 96 * x :][:96, :96] = 255 - read_image(tile.path)
            boxes.append((tile.boxes + np.array((x, y, x, y))) / (4, 2, 4, 2))
        cv2.imwrite(str(orchard / f"{name}.png"), image)
        boxes = np.vstack(boxes)
        (orchard / f"{name}.txt").write_bytes(yolo_lines(boxes, 1 + (boxes[:, 1] > 0.5)))

    start, out = run / "student/student.safetensors", orchard / "run"
    assert walnut("adapt", "--data", orchard, "--model", start, "--out", out, "--steps", 120, *options) == 0
    printed = capsys.readouterr().out
    before, after = (line.split("|") for line in printed.splitlines() if re.match(r"\| [ab]", line))
    assert float(after[6]) > max(float(before[6]) + 20, 70)
    info = Detector(out / "adapted/adapted.onnx").info
    assert (info.classes, info.threshold) == (classes, float(after[2]))
    assert f"adapted.onnx ({info.precision})" in printed
    assert walnut("eval", "--data", orchard, "--model", out / "adapted/adapted.onnx", "--json", *options) == 0
    assert json.loads(capsys.readouterr().out)["map50"] == info.accuracy.map50


def test_a_stage_prunes_to_a_latency(run, discs, tmp_path, monkeypatch):
    """The clock counts the exported graph's bytes, so that load cannot change the result."""

    class Clocked(OnnxRuntime):
        def __init__(self, model, threads):
            super().__init__(model, threads)
            self.cost_s = len(model) * 1e-9

        def run(self, image):
            clock.now_s += self.cost_s
            return super().run(image)

    clock = SimpleNamespace(now_s=0.0, thread_time=lambda: clock.now_s)
    monkeypatch.setattr(budget, "OnnxRuntime", Clocked)
    monkeypatch.setattr(budget, "time", clock)
    stage = f"name = 'quick'\nstart = '{run}/teacher/teacher.safetensors'\nepochs = 1\nprune_to_ms = 1.5"
    (tmp_path / "r.toml").write_text(
        f"input_px = 96\n[[stages]]\n{stage}\ncrop_px = 64\naugment.rendered = 0"
    )
    assert walnut("train", tmp_path / "r.toml", "--data", discs, "--out", tmp_path) == 0
    before, after = (
        path.stat().st_size for path in (run / "teacher/teacher.onnx", tmp_path / "quick/quick.onnx")
    )
    assert 1.1e6 < after < 1.51e6 < before
