from types import SimpleNamespace

import numpy as np
import pytest

from walnut_edge import Detections, Detector
from walnut_edge.detect.shipped import shipped_models
from walnut_edge.diagnostics import known_answer
from walnut_edge.synthetic import DemoCanopy


@pytest.fixture(scope="module")
def canopy():
    return DemoCanopy()


@pytest.mark.parametrize(
    ("distort", "passes"),
    [
        (lambda boxes: boxes + 3, True),
        (lambda boxes: boxes[:0], False),
        (lambda boxes: boxes + np.array([0, 20, 0, 20]), False),
        (lambda boxes: boxes[:, [1, 0, 3, 2]], False),
        (lambda boxes: np.concatenate([boxes, boxes + 25, boxes - 25]), False),
    ],
    ids=["near", "blind", "displaced", "transposed", "noisy"],
)
def test_only_boxes_on_the_nuts_pass(canopy, monkeypatch, distort, passes):
    monkeypatch.setattr(known_answer, "DemoCanopy", lambda: canopy)
    times_s = iter(np.arange(known_answer.VIEWS) * known_answer.PERIOD_S / known_answer.VIEWS)

    def detect(_):
        boxes = distort(canopy.view(next(times_s)).boxes)
        return Detections(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int))

    detector = SimpleNamespace(detect=detect, info=SimpleNamespace(input_px=640, fruit_px=(8, 200)))
    assert known_answer.run_known_answer_test(detector).passed is passes


@pytest.mark.parametrize("name", shipped_models())
def test_every_shipped_model_passes(name):
    answer = known_answer.run_known_answer_test(Detector(name, 1))
    assert answer.passed, answer
