"""The files in models/ are what they say they are."""

from dataclasses import replace

import pytest

from walnut_edge import Detector
from walnut_training.data.dataset import DataSource, read_split
from walnut_training.nets.weights import find_weights, load_weights
from walnut_training.scoring.evaluate import evaluate

SHIPPED = ["gdad", "gdad-fast"]


@pytest.mark.parametrize("name", SHIPPED)
def test_stored_accuracy_is_real(name, walnut_data):
    detector = Detector(name)
    measured = 100 * evaluate(detector, read_split(DataSource(walnut_data / "green-fruit"), "val")).map50
    assert measured == pytest.approx(detector.info.accuracy.map50, abs=0.3)
    assert measured >= 82


@pytest.mark.parametrize("name", SHIPPED)
def test_the_weights_to_fine_tune_match_the_model(name):
    info = Detector(name).info
    assert load_weights(find_weights(name)).network.parameter_count() == info.parameters <= 1.9e6
    assert info.gflops <= 2.5


def test_w_yolo_finds_real_fruit_and_matches_its_weights(walnut_data):
    """On a twelfth of `val`, because it takes a second a tile."""
    detector, val = Detector("w-yolo"), read_split(DataSource(walnut_data / "green-fruit"), "val")
    assert (
        load_weights(find_weights("w-yolo")).network.parameter_count()
        == detector.info.parameters
        < 11.12e6 / 2
    )
    assert evaluate(detector, replace(val, examples=val.examples[::12])).map50 > 0.8
