import json
import os
import subprocess
import sys

import onnx
import pytest

from walnut_edge import Detector
from walnut_edge.detect import shipped
from walnut_edge.detect.contract import METADATA_KEY
from walnut_edge.errors import WalnutError


def refusal(model, **options):
    with pytest.raises(WalnutError) as caught:
        Detector(model, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "not a Walnut Edge model"),
        ("{", "not JSON"),
        ("[]", "bad model metadata"),
        ({"format_version": 2, "novelty": 1}, "format 2 is newer"),
        ({"threshold": 3}, "'threshold'"),
        ({"classes": ["a", "b"]}, "'logits' is float32 (1, 32, 1)"),
        ({"levels": [{"stride_px": 16, "anchors_px": [[9, 9]]}]}, "the metadata implies"),
    ],
)
def test_wrong_metadata_is_named(toy_model, tmp_path, change, cause):
    model = onnx.load(toy_model)
    if isinstance(change, dict):
        change = json.dumps(json.loads(model.metadata_props[0].value) | change)
    onnx.helper.set_model_props(model, {METADATA_KEY: change} if change else {})
    onnx.save(model, tmp_path / "odd.onnx")
    message = refusal(tmp_path / "odd.onnx")
    assert cause in message
    assert "odd.onnx" in message


def test_a_float_input_is_refused(toy_model, tmp_path):
    model = onnx.load(toy_model)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, tmp_path / "float.onnx")
    assert "must map uint8" in refusal(tmp_path / "float.onnx")


@pytest.mark.parametrize("kept", [0, 10, 300, -20])
def test_a_truncated_file_is_refused_quietly(toy_model, tmp_path, capfd, kept):
    (tmp_path / "cut.onnx").write_bytes(toy_model.read_bytes()[:kept])
    assert "cut.onnx: truncated, or not an ONNX model" in refusal(tmp_path / "cut.onnx")
    assert capfd.readouterr() == ("", "")


def test_shipped_names_load_and_are_listed(toy_model, monkeypatch):
    monkeypatch.setattr(shipped, "MODELS_DIR", toy_model.parent)
    assert Detector("toy").info.name == "toy"
    assert refusal("tyo") == "model 'tyo' is neither a file nor a shipped model (toy)"


@pytest.mark.parametrize("threads", [0, -1, 1.5, 10_000])
def test_a_bad_thread_count_is_refused(toy_model, threads):
    assert "threads must be" in refusal(toy_model, threads=threads)


def test_the_runtime_loads_late_and_with_telemetry_off(toy_model):
    program = f"""
import os, sys, walnut_edge
assert "numpy" not in sys.modules
from walnut_edge import Detector
assert "onnxruntime" not in sys.modules
Detector({str(toy_model)!r})
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run(
        [sys.executable, "-c", program], check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": ""}
    )


def test_weights_are_pointed_to_export(tmp_path):
    (tmp_path / "a.safetensors").touch()
    assert "weights for training; `walnut export`" in refusal(tmp_path / "a.safetensors")
