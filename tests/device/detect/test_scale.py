from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from walnut_edge import Detector
from walnut_edge.detect.overlap import ious
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import read_image
from walnut_edge.synthetic import render_scene


@pytest.fixture(scope="module")
def toy(toy_model):
    return Detector(toy_model, 1)


@pytest.fixture(scope="module")
def shipped():
    return Scanner(Detector("gdad-fast", 1))


def test_a_strip_too_thin_to_hold_fruit_is_not_tiled(toy):
    with patch.object(toy, "detect_once", wraps=toy.detect_once) as tile:
        assert len(Scanner(toy).scan(np.zeros((2, 100_000, 3), np.uint8)).found) == 0
    assert not tile.called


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


def rendered(nut_px, width, height, seeds):
    return [render_scene(np.random.default_rng(seed), width, height, nut_px) for seed in seeds]


def recall(scenes, find):
    """Of the nuts that are nearly whole."""
    best = [
        ious(scene.boxes[scene.visible > 0.85, None], find(scene.image).boxes).max(axis=1, initial=0)
        for scene in scenes
    ]
    return (np.concatenate(best) > 0.5).mean()


@pytest.mark.parametrize("nut_px", [20, 250, 500])
def test_a_photographs_nuts_are_found_at_any_size(shipped, nut_px):
    scenes = rendered(nut_px, 900, 700, range(2 if nut_px < 100 else 8))
    assert recall(scenes, lambda image: shipped.scan(image).found) > 0.7


def test_near_and_far_nuts_are_found_in_one_picture(shipped):
    pairs = list(zip(rendered(25, 640, 640, range(12)), rendered(300, 640, 640, range(12)), strict=True))
    found = {id(far.image): shipped.scan(np.hstack([far.image, near.image])).found for far, near in pairs}
    assert recall([far for far, _ in pairs], lambda image: found[id(image)]) > 0.7
    shifted = [
        replace(near, image=far.image, boxes=near.boxes + np.float32((640, 0, 640, 0))) for far, near in pairs
    ]
    assert recall(shifted, lambda image: found[id(image)]) > 0.7


def test_a_live_frame_shows_nuts_at_gripping_distance(shipped):
    scenes, detector = rendered(300, 640, 480, range(16)), shipped.detector
    assert recall(scenes, detector.detect) > 0.7
    assert recall(scenes, lambda image: detector.detect_once(image, 640, detector.info.threshold)) < 0.5


def test_only_tiny_nuts_are_enlarged_whatever_the_threshold(shipped):
    [tiny], [plain] = rendered(8, 700, 640, [3]), rendered(30, 700, 640, [3])
    scales = {Scanner(shipped.detector, least).scan(tiny.image).scale for least in (0.01, None, 0.9)}
    assert len(scales) == 1 and 1.2 < min(scales) <= 2
    assert shipped.scan(plain.image).scale == 1


def test_a_threshold_only_removes_boxes(shipped):
    [scene] = rendered(14, 1100, 700, [3])
    many, few = (Scanner(shipped.detector, least).scan(scene.image).found for least in (0.005, 0.3))
    assert 10 < len(few) < len(many)
    np.testing.assert_array_equal(few.boxes, many.boxes[many.scores >= 0.3])


def test_walnut_photographs_count_the_same_at_twice_the_size(shipped, walnut_data):
    large = [read_image(path) for path in sorted((walnut_data / "lantian/images/val").iterdir())[::2]]
    small = [cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for image in large]
    few, many = (sum(len(shipped.scan(image).found) for image in images) for images in (small, large))
    assert few > 100
    assert few == pytest.approx(many, rel=0.15)
