"""Static quantisation of an exported graph: uint8 activations, and symmetric int8 weights per channel."""

import copy
import logging
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from walnut_edge.detect.contract import INPUT, OUTPUTS
from walnut_training.export.rewrites import feed_bytes, pack_stem, upsample_by_copying

# Measured ranges would spend most of the 256 steps on how certain the background is.
HEAD_RANGES = {"logits": (-8.0, 5.0), "offsets": (-4.0, 4.0)}


class _Feeds:
    def __init__(self, images: Iterable[NDArray[np.uint8]]) -> None:
        self._feeds = ({INPUT: image} for image in images)

    def get_next(self) -> dict[str, NDArray[np.uint8]] | None:
        return next(self._feeds, None)


def quantise(
    graph: onnx.ModelProto, images: Iterable[NDArray[np.uint8]], weight_bits: int = 7
) -> onnx.ModelProto:
    """Each activation's range is the mean of its ranges over `images`, which are graph inputs.

    With 7-bit weights, x86 processors without VNNI cannot saturate. With 8, they need slower kernels.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import quantization

    graph = copy.deepcopy(graph)
    pack_stem(graph.graph)
    pixels = next(node for node in graph.graph.node if node.op_type == "Cast").output[0]
    ranges = {pixels: (0.0, 255.0)}
    convs = [node for node in graph.graph.node if node.op_type == "Conv"]
    for name, span in HEAD_RANGES.items():
        ranges |= {conv.output[0]: span for conv in convs if f".{name}." in conv.input[1]}
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in ranges.items()
    }

    logging.disable(logging.WARNING)  # The quantiser advises pre-processing that a fused graph does not need.
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(graph, source)
            quantization.quantize_static(
                source,
                target,
                _Feeds(images),
                op_types_to_quantize=["Conv", "Relu", "Add", "Resize", "MaxPool", "Concat"],
                nodes_to_exclude=[node.name for node in graph.graph.node if node.output[0] in OUTPUTS],
                per_channel=True,
                reduce_range=weight_bits == 7,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True, "TensorQuantOverrides": overrides},
            )
            quantised = onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)
    feed_bytes(quantised.graph, pixels)
    upsample_by_copying(quantised.graph)
    return quantised
