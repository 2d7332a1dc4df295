"""Rewrites an int8 model to use signed activations (S8S8), which reach ARM's symmetric kernels."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from walnut_edge.detect.contract import INPUT

OFFSET = 128  # between an unsigned byte and the signed one that stands for the same value


def with_signed_activations(model: bytes) -> bytes:
    """Moves every unsigned zero point down by 128, which changes no value that the network computes.

    The input stays unsigned, so the result keeps the model contract.
    """
    proto = onnx.load_from_string(model)
    graph = proto.graph
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.UINT8:
            signed = (numpy_helper.to_array(tensor).astype(int) - OFFSET).astype(np.int8)
            tensor.CopyFrom(numpy_helper.from_array(signed, tensor.name))
    del graph.value_info[:]  # It records the old types.

    for node in graph.node:
        node.input[:] = ["signed_image" if name == INPUT else name for name in node.input]
    graph.initializer.append(numpy_helper.from_array(np.array(OFFSET, np.uint8), "sign_offset"))
    # Both steps wrap round, which together subtracts 128.
    graph.node.insert(0, helper.make_node("Add", [INPUT, "sign_offset"], ["shifted_image"]))
    graph.node.insert(1, helper.make_node("Cast", ["shifted_image"], ["signed_image"], to=TensorProto.INT8))
    return bytes(proto.SerializeToString())
