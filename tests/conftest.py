import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from walnut_edge.detect.contract import INPUT, METADATA_KEY, OUTPUTS, Level, ModelInfo


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """A model file that finds red or white 32x32 squares on a dark ground, as 32x32 boxes.

    Each 8 px cell scores the mean red of the 32x32 window around it, so a square whose corner is at
    4 + 8k input pixels is found exactly, and any other to within 4. Blue and green are ignored.
    """
    from onnx import TensorProto, helper, numpy_helper, save

    weights = np.zeros((5, 3, 1, 1), np.float32)
    weights[0, 2] = 20 / 255  # The logit: 0 when the window is 70% red, 6 when it is full. Offsets stay 0.
    constants = {
        "weights": weights,
        "bias": np.array([-14, 0, 0, 0, 0], np.float32),
        "shape": np.array([1, -1, 5]),
        "split": np.array([1, 4]),
    }
    window = {"kernel_shape": [32, 32], "strides": [8, 8], "pads": [12] * 4, "count_include_pad": 1}
    nodes = [
        helper.make_node("Cast", [INPUT], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["float"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("AveragePool", ["planes"], ["means"], **window),
        helper.make_node("Conv", ["means", "weights", "bias"], ["maps"]),
        helper.make_node("Transpose", ["maps"], ["cells"], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", ["cells", "shape"], ["rows"]),
        helper.make_node("Split", ["rows", "split"], OUTPUTS, axis=2),
    ]
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, [1, "height", "width", 3])],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "rows", columns])
            for name, columns in zip(OUTPUTS, (1, 4), strict=True)
        ],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    info = ModelInfo(
        name="toy",
        input_px=640,
        stride_px=32,
        precision="fp32",
        classes=("walnut",),
        levels=(Level(stride_px=8, anchors_px=((32, 32),)),),
        threshold=0.5,
        nms_iou=0.3,
        fruit_px=(32, 32),
        parameters=20,
        gflops=0.02,
        training_data="none",
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
    path = tmp_path_factory.mktemp("model") / "toy.onnx"
    save(model, path)
    return path


@pytest.fixture(scope="session")
def squares():
    """`squares(width, height, boxes)` paints red boxes on black, for `toy_model` to find.

    `lit` adds a green texture, which the model ignores, so that the picture is not blind.
    """

    def paint(width, height, boxes=(), bgr=(0, 0, 255), lit=False):
        image = np.zeros((height, width, 3), np.uint8)
        for x1, y1, x2, y2 in boxes:
            image[y1:y2, x1:x2] = bgr
        if lit:
            cells = np.random.default_rng(0).integers(60, 200, (height // 10 + 1, width // 10 + 1))
            image[..., 1] = cells.repeat(10, 0).repeat(10, 1)[:height, :width]
        return image

    return paint


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="session")
def walnut_data():
    """The folder that holds lantian/ and green-fruit/."""
    if not os.environ.get("WALNUT_DATA"):
        pytest.skip("set WALNUT_DATA to the folder that holds lantian/ and green-fruit/")
    return Path(os.environ["WALNUT_DATA"])
