import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge import Detector
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import find_images, read_image
from walnut_edge.imaging.photo_quality import check_photo_quality
from walnut_edge.synthetic import DemoCanopy

NONE, SMALL = np.zeros((0, 4), np.float32), np.array([[900, 700, 930, 730]], np.float32)


@pytest.fixture(scope="module")
def canopy():
    return DemoCanopy().view(0).image


@pytest.mark.parametrize("boxes", [NONE, SMALL])
def test_blur_that_shrinking_would_hide_is_found(canopy, boxes):
    large = np.tile(canopy, (4, 4, 1))
    assert check_photo_quality(large, boxes) is None
    assert check_photo_quality(cv2.blur(large, (25, 1)), boxes) == "blurred"


def test_a_close_up_need_only_be_sharp_at_the_size_of_its_fruit(canopy):
    assert (
        check_photo_quality(cv2.resize(canopy, None, fx=6, fy=6), SMALL + np.float32([0, 0, 200, 200]))
        is None
    )


def test_a_white_sky_behind_fruit_is_no_flaw(canopy):
    against_sky = np.vstack([np.full((540, 640, 3), 255, np.uint8), canopy])
    assert [check_photo_quality(against_sky, boxes) for boxes in (SMALL / 2, NONE)] == [None, "overexposed"]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 2000), st.integers(1, 2000), st.floats(0, 1), st.floats(0, 1))
def test_any_shape_of_picture_and_place_of_fruit_is_judged(width, height, a, b):
    boxes = np.outer(sorted((a, b)), (width, height)).reshape(1, 4).astype(np.float32)
    assert check_photo_quality(np.full((height, width, 3), 128, np.uint8), boxes) == "featureless"


def test_real_photographs_pass_until_they_are_blurred(walnut_data):
    scanner = Scanner(Detector("gdad-fast", 1))
    for path in find_images([walnut_data / "green-fruit/images/frames"]):
        sharp = read_image(path)
        pictures = sharp, cv2.GaussianBlur(sharp, (0, 0), 6), cv2.blur(sharp, (25, 1))
        flaws = [check_photo_quality(picture, scanner.scan(picture).found.boxes) for picture in pictures]
        assert flaws == [None, "blurred", "blurred"]
