import numpy as np
from onnx import TensorProto, helper, numpy_helper

from walnut_edge.detect.runtime import open_session


def test_int8_sums_do_not_saturate():
    """Pairs of 255 x 127 overflow the 16-bit sums of x86 kernels that lack VNNI."""
    constants = {
        "one": np.float32(1),
        "zero": np.uint8(0),
        "signed_zero": np.int8(0),
        "weights": np.full((16, 16, 1, 1), 127, np.int8),
        "step": np.float32(16 * 255 * 127 / 200),
    }
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "one", "zero"], ["float_x"]),
        helper.make_node("DequantizeLinear", ["weights", "one", "signed_zero"], ["float_weights"]),
        helper.make_node("Conv", ["float_x", "float_weights"], ["sums"]),
        helper.make_node("QuantizeLinear", ["sums", "step", "zero"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.UINT8, [1, 16, 8, 8]) for name in "xy")
    tensors = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "int8", [x], [y], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (sums,) = open_session(model.SerializeToString(), 1).run(
        None, {"x": np.full((1, 16, 8, 8), 255, np.uint8)}
    )
    assert (sums == 200).all()
