"""The files in models/ are what they say they are."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from walnut_edge import Detector
from walnut_edge.detect.runtime import OnnxRuntime
from walnut_edge.detect.scale import Scanner
from walnut_edge.synthetic import DemoCanopy, render_ground
from walnut_training.data.dataset import DataSource, read_split
from walnut_training.nets.weights import find_weights, load_weights
from walnut_training.scoring.evaluate import evaluate

LEAST_MAP50 = {"gdad": 88, "gdad-fast": 85}


@pytest.mark.parametrize("name", LEAST_MAP50)
def test_stored_accuracy_is_real(name, walnut_data):
    detector = Detector(name, 1)
    measured = 100 * evaluate(detector, read_split(DataSource(walnut_data / "lantian"), "val")).map50
    assert measured == pytest.approx(detector.info.accuracy.map50, abs=0.3)
    assert measured >= LEAST_MAP50[name]


@pytest.mark.parametrize("name", [*LEAST_MAP50, "w-yolo"])
def test_the_weights_to_fine_tune_give_the_models_scores(name):
    detector, network = Detector(name, 1), load_weights(find_weights(name)).network.eval()
    assert network.parameter_count() == detector.info.parameters
    image = DemoCanopy(256, 192).view(0).image[None]
    with torch.no_grad():
        ours = network(torch.from_numpy(image).permute(0, 3, 1, 2) / 255)[0].sigmoid()
    theirs = torch.from_numpy(OnnxRuntime(detector.path, 1).run(image)[0]).sigmoid()
    assert ours.max() > 0.5
    assert (ours - theirs).abs().sum() / ours.sum() < (0.15 if detector.info.precision == "int8" else 0.002)


def test_the_models_are_no_larger_than_their_papers_allow():
    gdad = Detector("gdad", 1).info
    assert gdad.parameters <= 1.9e6 and gdad.gflops <= 2.5
    assert Detector("w-yolo", 1).info.parameters < 11.12e6 / 2


@pytest.mark.parametrize("name", LEAST_MAP50)
def test_gravel_and_lawn_are_not_nuts(name):
    scanner = Scanner(Detector(name, 1))
    grounds = [render_ground(np.random.default_rng(10**6 + seed), 640, 320, 12) for seed in range(8)]
    assert sum(len(scanner.scan(ground.image).found) for ground in grounds) < len(grounds)


def test_w_yolo_finds_real_fruit(walnut_data):
    """On a twelfth of `val`, because it takes a second a tile."""
    val = read_split(DataSource(walnut_data / "green-fruit"), "val")
    assert evaluate(Detector("w-yolo", 1), replace(val, examples=val.examples[::12])).map50 > 0.8
