"""Writes a model as one self-describing ONNX file, after checking and scoring that very file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from walnut_edge.common.files import write_whole
from walnut_edge.detect.contract import METADATA_KEY, OUTPUTS, ModelInfo, Precision
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.letterbox import letterbox
from walnut_edge.detect.runtime import OnnxRuntime
from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image
from walnut_training.data.dataset import Dataset
from walnut_training.data.example import Example
from walnut_training.data.tiles import tiling_scales, windows
from walnut_training.export.graph import float_graph
from walnut_training.export.quantise import quantise
from walnut_training.nets.network import STRIDE_PX, Network
from walnut_training.nets.weights import Model
from walnut_training.scoring.evaluate import Evaluation, evaluate

NMS_IOU = 0.5
MAX_DISAGREEMENT = 0.005  # between torch and ONNX Runtime, in any output after its sigmoid
MAX_INT8_LOSS = 2.0  # points of mAP50
CALIBRATION_IMAGES = 128


class Int8Error(WalnutError):
    """Quantisation costs a model too much accuracy."""


def export(
    model: Model, data: Dataset, path: Path, precision: Precision = "fp32", threshold: float | None = None
) -> ModelInfo:
    """Writes the model to `path`, unless a check fails. The default threshold is chosen on `val`."""
    if model.spec.network == "teacher":
        raise WalnutError("the teacher only labels pictures for training, and cannot be exported")
    graph, info = float_graph(model.network), model_info(model, path.stem, precision)
    _check_agreement(model.network, graph, _sample_inputs(data.val.examples, 3, info))
    result = _evaluate(graph, info, data)
    if precision == "int8":
        graph, result = _quantised(graph, info, data, result.map50)
    info = with_scores(info, result, threshold)
    write_whole(path, _serialise(graph, info))
    return info


def export_unscored(model: Model, data: Dataset, path: Path, precision: Precision) -> None:
    """Writes the model without checking or scoring it, so the file is only good for timing."""
    graph, info = float_graph(model.network), model_info(model, path.stem, precision)
    if precision == "int8":
        graph = quantise(graph, _sample_inputs(data.train, 1, info))
    write_whole(path, _serialise(graph, info))


def model_info(model: Model, name: str, precision: Precision) -> ModelInfo:
    """Builds the metadata of a model's file, without scores."""
    network, spec = model.network, model.spec
    return ModelInfo(
        name=name,
        stride_px=STRIDE_PX,
        precision=precision,
        levels=network.levels,
        threshold=0.5,  # until it has been measured
        nms_iou=NMS_IOU,
        parameters=network.parameter_count(),
        gflops=round(network.gflops(spec.input_px), 3),
        **spec.model_dump(include={"classes", "input_px", "fruit_px", "training_data"}),
    )


def _quantised(
    graph: onnx.ModelProto, info: ModelInfo, data: Dataset, float_map50: float
) -> tuple[onnx.ModelProto, Evaluation]:
    """Returns the int8 graph and its scores. It has 8-bit weights only if 7 bits cost too much accuracy."""
    images = _sample_inputs(data.train, CALIBRATION_IMAGES, info)
    for weight_bits in (7, 8):
        quantised = quantise(graph, images, weight_bits)
        result = _evaluate(quantised, info, data)
        if 100 * (float_map50 - result.map50) <= MAX_INT8_LOSS:
            return quantised, result
    raise Int8Error(
        f"int8 takes mAP50 from {float_map50:.1%} to {result.map50:.1%}: set the precision to fp32"
    )


def with_scores(info: ModelInfo, result: Evaluation, threshold: float | None = None) -> ModelInfo:
    threshold = threshold or result.default_threshold()
    return info.model_copy(update={"threshold": threshold, "accuracy": result.accuracy(threshold)})


def _sample_inputs(examples: Sequence[Example], count: int, info: ModelInfo) -> list[NDArray[np.uint8]]:
    """Letterboxes pictures from all over a split. A large photograph gives its tile with the most fruit."""
    chosen, inputs = examples[:: max(len(examples) // count, 1)][:count], []
    for example, scale in zip(chosen, tiling_scales(chosen, info.input_px, info.fruit_px), strict=True):
        image = read_image(example.path)
        if scale:
            (x1, y1, x2, y2), _ = max(
                windows(example, scale, info.input_px), key=lambda tile: len(tile[1].boxes)
            )
            image = image[y1:y2, x1:x2]
        inputs.append(letterbox(image, info.input_px, info.stride_px)[0][None])
    return inputs


def _check_agreement(network: Network, graph: onnx.ModelProto, images: list[NDArray[np.uint8]]) -> None:
    runtime = OnnxRuntime(graph.SerializeToString(), torch.get_num_threads())
    device = next(network.parameters()).device
    for image in images:
        # The unfused network is the reference, so that folding is checked too. TF32 is too inexact.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = network.eval()(torch.from_numpy(image).to(device).permute(0, 3, 1, 2) / 255)
        for name, ours, theirs in zip(OUTPUTS, expected, runtime.run(image), strict=True):
            gap = float((ours.cpu().sigmoid() - torch.from_numpy(theirs).sigmoid()).abs().max())
            if not gap <= MAX_DISAGREEMENT:
                raise WalnutError(f"the exported graph disagrees with torch: its {name} differ by {gap:.3g}")


def _serialise(graph: onnx.ModelProto, info: ModelInfo) -> bytes:
    onnx.helper.set_model_props(graph, {METADATA_KEY: info.model_dump_json()})
    return bytes(graph.SerializeToString())


def _evaluate(graph: onnx.ModelProto, info: ModelInfo, data: Dataset) -> Evaluation:
    return evaluate(RuntimeDetector(OnnxRuntime(graph.SerializeToString(), threads=1), info), data.val)
