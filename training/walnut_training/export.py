"""Writes a model as one self-describing ONNX file, after checking and scoring that very file."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.detect.contract import INPUT, METADATA_KEY, OUTPUTS, ModelInfo
from walnut_edge.detect.runtime import open_session
from walnut_edge.errors import WalnutError
from walnut_edge.files import write_whole
from walnut_edge.images import read_image
from walnut_training.data.dataset import Dataset
from walnut_training.data.labels import Example
from walnut_training.evaluate import Evaluation, evaluate
from walnut_training.graph import float_graph
from walnut_training.model import Model
from walnut_training.nets.network import STRIDE_PX, Network
from walnut_training.quantise import quantise

NMS_IOU = 0.5
MAX_DISAGREEMENT = 0.005  # between torch and ONNX Runtime, in any output after its sigmoid
MAX_INT8_LOSS = 2.0  # points of mAP50
CALIBRATION_IMAGES = 128


def export(model: Model, data: Dataset, path: Path, precision: Literal["fp32", "int8"] = "fp32") -> ModelInfo:
    """Nothing is written to `path` unless every check passes."""
    network, origin = model.network, model.origin
    if data.classes != origin.classes:
        raise WalnutError(
            f"the model finds {', '.join(origin.classes)}, but the data has {', '.join(data.classes)}"
        )
    info = ModelInfo(
        name=path.stem,
        stride_px=STRIDE_PX,
        precision=precision,
        levels=network.levels,
        threshold=0.5,  # until it has been measured
        nms_iou=NMS_IOU,
        parameters=network.parameter_count(),
        gflops=round(network.gflops(origin.input_px), 3),
        **origin.model_dump(include={"classes", "input_px", "fruit_px", "training_data"}),
    )
    graph = float_graph(network)
    _check_agreement(network, graph, _inputs(data.val, 3, origin.input_px))
    result = _evaluate(graph, info, data)
    if precision == "int8":
        graph = quantise(graph, _inputs(data.train, CALIBRATION_IMAGES, origin.input_px))
        before, result = result, _evaluate(graph, info, data)
        if 100 * (before.map50 - result.map50) > MAX_INT8_LOSS:
            raise WalnutError(
                f"int8 takes mAP50 from {before.map50:.1%} to {result.map50:.1%}: export as fp32"
            )
    threshold = result.default_threshold()
    info = info.model_copy(
        update={"threshold": threshold, "accuracy": result.accuracy(f"{data.name}/val", threshold)}
    )
    write_whole(path, _described(graph, info))
    return info


def _inputs(examples: Sequence[Example], count: int, input_px: int) -> list[NDArray[np.uint8]]:
    """Images from all over a split, as graph inputs."""
    chosen = examples[:: max(len(examples) // count, 1)][:count]
    return [np.asarray(cv2.resize(read_image(e.path), (input_px, input_px)), np.uint8)[None] for e in chosen]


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
