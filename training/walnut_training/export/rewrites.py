"""Edits that make an int8 graph faster without changing its result."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from walnut_edge.detect.contract import INPUT


def pack_stem(graph: onnx.GraphProto) -> None:
    """Read each run of 4 pixels as 12 channels, which costs nothing: int8 kernels want channels in fours."""
    transpose, stem = (
        next(node for node in graph.node if node.op_type == op) for op in ("Transpose", "Conv")
    )
    settings = {attribute.name: attribute.ints for attribute in stem.attribute}
    if not list(settings["kernel_shape"]) == list(settings["strides"]) == [4, 4]:
        return
    settings["kernel_shape"][1] = settings["strides"][1] = 1
    weight = next(tensor for tensor in graph.initializer if tensor.name == stem.input[1])
    packed = numpy_helper.to_array(weight).transpose(0, 3, 1, 2).reshape(-1, 12, 4, 1)
    weight.CopyFrom(numpy_helper.from_array(packed, weight.name))
    graph.initializer.append(numpy_helper.from_array(np.array([1, 0, -1, 12]), "packed_shape"))
    transpose.input[0] = "packed"
    graph.node.insert(0, helper.make_node("Reshape", [INPUT, "packed_shape"], ["packed"]))


def feed_bytes(graph: onnx.GraphProto, pixels: str) -> None:
    """The image is already quantised: drop the cast to float and the quantisation straight back."""
    cast = next(node for node in graph.node if pixels in node.output)
    requantise = next(node for node in graph.node if pixels in node.input)
    for node in graph.node:
        if requantise.output[0] in node.input:
            node.input[0] = cast.input[0]
    graph.node.remove(cast)
    graph.node.remove(requantise)


def upsample_by_copying(graph: onnx.GraphProto) -> None:
    """Double pixels, then rows, by concatenation: on channels-last bytes, Resize moves one byte at a time."""
    for name, values in {"as_rows": [1, 0, -1], "doubling": [1, 2, 2, 1]}.items():
        graph.initializer.append(numpy_helper.from_array(np.array(values), name))
    for resize in [node for node in graph.node if node.op_type == "Resize"]:
        # The quantiser gives both sides of a Resize one scale, so the bytes can pass straight through.
        before = next(node for node in graph.node if resize.input[0] in node.output)
        after = next(node for node in graph.node if resize.output[0] in node.input)
        if before.op_type != "DequantizeLinear":  # It follows an operator that stays in floats.
            continue
        small, wide, rows, tall, shape, doubled, large = (f"{resize.name}/{step}" for step in range(7))
        copies = [
            helper.make_node("Transpose", [before.input[0]], [small], perm=[0, 2, 3, 1]),
            helper.make_node("Concat", [small, small], [wide], axis=3),
            helper.make_node("Reshape", [wide, "as_rows"], [rows]),
            helper.make_node("Concat", [rows, rows], [tall], axis=2),
            helper.make_node("Shape", [small], [shape]),
            helper.make_node("Mul", [shape, "doubling"], [doubled]),
            helper.make_node("Reshape", [tall, doubled], [large]),
            helper.make_node("Transpose", [large], after.output, perm=[0, 3, 1, 2]),
        ]
        position = list(graph.node).index(after)
        for node in reversed(copies):
            graph.node.insert(position, node)
        graph.node.remove(resize)
        graph.node.remove(after)
        for node in [node for node in graph.node if set(node.output) & set(resize.input)]:
            if not any(node.output[0] in reader.input for reader in graph.node):
                graph.node.remove(node)
