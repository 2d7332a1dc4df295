from unittest.mock import patch

import cv2
import numpy as np
import pytest

from walnut_edge import Detector
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import read_image
from walnut_edge.synthetic import render_scene


@pytest.fixture(scope="module")
def toy(toy_model):
    return Detector(toy_model, 1)


@pytest.fixture(scope="module")
def shipped():
    return Scanner(Detector("gdad-fast", 1))


@pytest.mark.parametrize("shape", [(360, 640), (640, 640), (50, 70), (2, 100_000)])
def test_a_picture_that_fits_or_can_hold_no_fruit_takes_one_pass(toy, shape):
    with patch.object(toy, "detect", wraps=toy.detect) as detect:
        Scanner(toy).scan(np.zeros((*shape, 3), np.uint8))
    assert detect.call_count == 1


@pytest.mark.parametrize(("x", "y"), [(4, 4), (2564, 4), (4, 1204), (2564, 1204), (1124, 580)])
def test_a_lone_nut_is_found_anywhere(toy, squares, x, y):
    box = [x, y, x + 32, y + 32]
    image = squares(2600, 1240, [box])
    assert len(toy.detect(image)) == 0
    scan = Scanner(toy, workers=2).scan(image)
    assert (scan.scale, scan.found.boxes.tolist()) == (1, [box])


def test_a_pinned_scale_gives_boxes_in_the_pixels_of_the_picture(toy, squares):
    for scale, box in [(2, [602, 402, 618, 418]), (0.25, [496, 272, 624, 400])]:
        assert Scanner(toy, scale=scale).scan(squares(704, 448, [box])).found.boxes.tolist() == [box]


def test_the_threshold_filters_a_tiled_picture(toy, squares):
    image = squares(1000, 100, [(4, 4, 36, 36)]) | squares(1000, 100, [(804, 4, 836, 36)], (0, 0, 170))
    assert [len(Scanner(toy, least).scan(image).found) for least in (0.2, None, 0.999)] == [2, 1, 0]


@pytest.mark.parametrize(
    ("nut_px", "scales"), [(20, {1}), (250, {0.125, 0.25}), (500, {0.0625, 0.125, 0.25})]
)
def test_the_scale_follows_the_nuts_of_a_rendered_canopy(shipped, nut_px, scales):
    scene = render_scene(np.random.default_rng(1), 1600, 1200, nut_px)
    assert len(scene.boxes)
    assert shipped.scan(scene.image).scale in scales


def test_a_photograph_counts_the_same_at_twice_the_size(shipped, walnut_data):
    image = read_image(min((walnut_data / "green-fruit/images/frames").glob("apple*")))[:1100, :1400]
    small, large = shipped.scan(image), shipped.scan(cv2.resize(image, None, fx=2, fy=2))
    assert large.scale == small.scale / 2
    assert len(small.found) > 20
    assert len(large.found) == pytest.approx(len(small.found), rel=0.15)
