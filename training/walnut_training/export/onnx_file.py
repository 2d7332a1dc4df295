"""Writes a model as one self-describing ONNX file, after checking and scoring that very file."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.common.files import write_whole
from walnut_edge.detect.contract import INPUT, METADATA_KEY, OUTPUTS, ModelInfo, Precision
from walnut_edge.detect.runtime import open_session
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


def export(model: Model, data: Dataset, path: Path, precision: Precision = "fp32") -> ModelInfo:
    """Nothing is written to `path` unless every check passes."""
    graph, info = float_graph(model.network), _describe(model, path.stem, precision)
    _check_agreement(model.network, graph, _inputs(data.val.examples, 3, info))
    result = _evaluate(graph, info, data)
    if precision == "int8":
        graph = quantise(graph, _inputs(data.train, CALIBRATION_IMAGES, info))
        before, result = result, _evaluate(graph, info, data)
        if 100 * (before.map50 - result.map50) > MAX_INT8_LOSS:
            raise WalnutError(
                f"int8 takes mAP50 from {before.map50:.1%} to {result.map50:.1%}: set the precision to fp32"
            )
    threshold = result.default_threshold()
    info = info.model_copy(update={"threshold": threshold, "accuracy": result.accuracy(threshold)})
    write_whole(path, _described(graph, info))
    return info


def export_unscored(model: Model, data: Dataset, path: Path, precision: Precision) -> None:
    """Only for timing."""
    graph, info = float_graph(model.network), _describe(model, path.stem, precision)
    if precision == "int8":
        graph = quantise(graph, _inputs(data.train, 1, info))
    write_whole(path, _described(graph, info))


def _describe(model: Model, name: str, precision: Precision) -> ModelInfo:
    network, origin = model.network, model.origin
    return ModelInfo(
        name=name,
        stride_px=STRIDE_PX,
        precision=precision,
        levels=network.levels,
        threshold=0.5,  # until it has been measured
        nms_iou=NMS_IOU,
        parameters=network.parameter_count(),
        gflops=round(network.gflops(origin.input_px), 3),
        **origin.model_dump(include={"classes", "input_px", "fruit_px", "training_data"}),
    )


def _inputs(examples: Sequence[Example], count: int, info: ModelInfo) -> list[NDArray[np.uint8]]:
    """Images from all over a split, as graph inputs. A large photograph gives its fullest tile."""
    chosen, inputs = examples[:: max(len(examples) // count, 1)][:count], []
    for example, scale in zip(chosen, tiling_scales(chosen, info.input_px, info.fruit_px), strict=True):
        image = read_image(example.path)
        if scale:
            (x1, y1, x2, y2), _ = max(
                windows(example, scale, info.input_px), key=lambda tile: len(tile[1].boxes)
            )
            image = image[y1:y2, x1:x2]
        inputs.append(np.asarray(cv2.resize(image, (info.input_px, info.input_px)), np.uint8)[None])
    return inputs


def _check_agreement(network: Network, graph: onnx.ModelProto, images: list[NDArray[np.uint8]]) -> None:
    session = open_session(graph.SerializeToString(), torch.get_num_threads())
    device = next(network.parameters()).device
    for image in images:
        # The unfused network is the reference, so that folding is checked too. TF32 would blur it.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = network.eval()(torch.from_numpy(image).to(device).permute(0, 3, 1, 2) / 255)
        for name, ours, theirs in zip(OUTPUTS, expected, session.run(OUTPUTS, {INPUT: image}), strict=True):
            gap = float((ours.cpu().sigmoid() - torch.from_numpy(theirs).sigmoid()).abs().max())
            if not gap <= MAX_DISAGREEMENT:
                raise WalnutError(f"the exported graph disagrees with torch: its {name} differ by {gap:.3g}")


def _described(graph: onnx.ModelProto, info: ModelInfo) -> bytes:
    onnx.helper.set_model_props(graph, {METADATA_KEY: info.model_dump_json()})
    return bytes(graph.SerializeToString())


def _evaluate(graph: onnx.ModelProto, info: ModelInfo, data: Dataset) -> Evaluation:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(_described(graph, info))
        return evaluate(Detector(path, torch.get_num_threads()), data.val)
