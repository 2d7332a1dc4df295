import numpy as np
import onnx
import pytest

from walnut_edge.detect.runtime import OnnxRuntime
from walnut_edge.synthetic import DemoCanopy
from walnut_training.export import quantise
from walnut_training.export.graph import float_graph
from walnut_training.nets.weights import find_weights, load_weights


@pytest.mark.parametrize("network", ["plain", "gda", "yolov5s"])
def test_rewrites_keep_the_outputs(untrained, monkeypatch, network):
    images = np.random.default_rng(0).integers(0, 256, (2, 1, 64, 160, 3), np.uint8)
    graph = float_graph(untrained(network).network)
    rewritten = quantise.quantise(graph, images)
    onnx.checker.check_model(rewritten)
    assert network == "yolov5s" or "Resize" not in {node.op_type for node in rewritten.graph.node}

    for name in ("pack_stem", "upsample_by_copying"):
        monkeypatch.setattr(quantise, name, lambda _: None)
    ours, plain = (
        OnnxRuntime(model.SerializeToString(), 1).run(images[0])
        for model in (rewritten, quantise.quantise(graph, images))
    )
    # Not bit for bit: the packed stem sums in another order, which can move a calibrated range.
    for a, b in zip(ours, plain, strict=True):
        assert np.corrcoef(a.ravel(), b.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("weight_bits", [7, 8])
def test_int8_outputs_have_the_scale_and_offset_of_the_float_ones(weight_bits):
    image = DemoCanopy(256, 192).view(0).image[None]
    graph = float_graph(load_weights(find_weights("gdad-fast")).network)
    exact, rounded = (
        OnnxRuntime(model.SerializeToString(), 1).run(image)
        for model in (graph, quantise.quantise(graph, [image], weight_bits))
    )
    for a, b, span in zip(exact, rounded, quantise.HEAD_RANGES.values(), strict=True):
        slope, offset = np.polyfit(a.clip(*span).ravel(), b.ravel(), 1)
        assert slope == pytest.approx(1, abs=0.05) and abs(offset) < 0.25
