from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.images import NO_DATA_BGR, find_images, read_image
from walnut_edge.imaging.measure import allow_for_near_fruit, measure_quality
from walnut_edge.imaging.quality import FreezeDetector, QualityLimits, check_quality
from walnut_edge.synthetic import DemoCanopy


@pytest.fixture(scope="module")
def canopy():
    return DemoCanopy().view(0).image


def noisy(image, levels, seed=0):
    noise = np.random.default_rng(seed).normal(0, levels, (*image.shape[:2], 1))
    return np.clip(image + noise, 0, 255).astype(np.uint8)


def flaw_of(image, scale=None):
    blind = check_quality(measure_quality(image, scale), QualityLimits())
    return blind and blind.flaw


def painted(image, share, bgr):
    """Paints the left of the picture in one colour."""
    return np.where(np.arange(image.shape[1])[:, None] < share * image.shape[1], np.uint8(bgr), image)


def blotches(image):
    """Noise as a codec leaves it, in specks that are two pixels wide."""
    specks = np.random.default_rng(0).normal(90, 30, (image.shape[0] // 2, image.shape[1] // 2, 3))
    return cv2.resize(specks, image.shape[1::-1])


@pytest.mark.parametrize("noise_levels", [0, 6])
@pytest.mark.parametrize(
    ("spoil", "flaw"),
    [
        (lambda image: image, None),
        (lambda image: image / 2, None),
        (lambda image: cv2.resize(image, (1920, 1080)), None),
        (lambda image: image / 16, "too-dark"),
        (lambda image: image * 8.0, "overexposed"),
        (lambda image: image * 0.0 + (20, 30, 140), "featureless"),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 6), "blurred"),
        (lambda image: cv2.blur(image, (31, 1)), "blurred"),
        (lambda image: cv2.blur(image, (1, 31)), "blurred"),
        (lambda image: painted(image, 0.4, (40, 60, 90)), "covered"),
        (lambda image: painted(image, 0.4, (0, 0, 0)), "covered"),
        (lambda image: image * (1.7, 1, 0.6), "colour-cast"),
        (lambda image: image * (1.4, 0.7, 1.4), "colour-cast"),
        (lambda image: image * (0.6, 0.9, 1.7), "colour-cast"),
        (lambda image: noisy(image, 20), "noisy"),
        (blotches, "noisy"),
        (lambda image: painted(image, 0.75, (255, 255, 255)), None),
        (lambda image: painted(image, 0.6, (225, 170, 120)), None),
        (lambda image: np.where(image[..., 1:2] < np.quantile(image[..., 1], 0.28), 0, image), None),
    ],
)
def test_a_flaw_is_named_and_noise_does_not_hide_it(canopy, spoil, flaw, noise_levels):
    assert flaw_of(noisy(spoil(canopy), noise_levels)) == flaw


def test_a_soft_background_is_no_flaw(canopy):
    picture = cv2.GaussianBlur(canopy, (0, 0), 5)
    picture[90:270, 200:440] = canopy[90:270, 200:440]
    assert flaw_of(picture) is None


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_frame_is_not_sharp(level):
    assert measure_quality(noisy(np.full((360, 640, 3), level), 2))["sharpness"] == 0


def test_a_transparent_border_is_left_out(canopy):
    bordered = cv2.copyMakeBorder(canopy, 400, 400, 500, 100, cv2.BORDER_CONSTANT, value=NO_DATA_BGR)
    corner_cut = np.where(np.add.outer(np.arange(360), np.arange(640))[..., None] < 500, NO_DATA_BGR, canopy)
    assert flaw_of(bordered, 1) is flaw_of(corner_cut.astype(np.uint8), 1) is None
    assert flaw_of(np.where(bordered == NO_DATA_BGR, bordered, bordered // 8), 1) == "too-dark"
    assert flaw_of(painted(canopy, 1, NO_DATA_BGR)) == "featureless"


def test_blur_that_shrinking_would_hide_is_found_if_the_detector_looks_closer(canopy):
    large = np.tile(canopy, (5, 5, 1))
    soft = cv2.GaussianBlur(large, (0, 0), 4)
    assert [flaw_of(large, 1), flaw_of(soft, 1), flaw_of(soft)] == [None, "blurred", None]


def test_a_close_up_need_not_be_sharp_to_the_pixel(canopy):
    assert flaw_of(cv2.resize(canopy, None, fx=6, fy=6), 1) is None


def test_real_photographs_pass_until_they_are_blurred(walnut_data):
    for path in find_images([walnut_data / "green-fruit/images/frames"]):
        sharp = read_image(path)
        pictures = sharp, cv2.GaussianBlur(sharp, (0, 0), 6), cv2.blur(sharp, (25, 1))
        assert [flaw_of(picture, 1) for picture in pictures] == [None, "blurred", "blurred"]


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(1, 1300), st.integers(1, 1300), st.integers(0, 255), st.integers(0, 80))
def test_figures_stay_in_range_for_any_picture(height, width, level, noise_levels):
    quality = measure_quality(noisy(np.full((height, width, 3), level), noise_levels), 1)
    assert np.isfinite(list(quality.values())).all() and 0 <= quality["covered_share"] <= 1
    assert 0 <= quality["brightness"] <= 255 and 0 <= quality["contrast"] <= 255
    assert 0 <= quality["sharpness"] <= 1 and 0 <= quality["blown_share"] <= 1


def test_a_still_scene_is_not_a_frozen_stream(canopy):
    freeze = FreezeDetector(after_s=1)
    assert not any(freeze.check(noisy(canopy, 0.5, seed), seed) for seed in range(5))
    assert [bool(freeze.check(canopy, time_s)) for time_s in (5, 5.9, 6.1)] == [False, False, True]
    assert freeze.check(noisy(canopy, 0.5), 6.2) is None


def test_a_change_in_any_part_or_in_size_ends_a_freeze(canopy):
    changed, freeze = canopy.copy(), FreezeDetector(after_s=1)
    changed[200:204, 300] ^= 1
    for time_s, image in enumerate([canopy, changed, changed[:100], changed[:1], changed[1:2]]):
        assert freeze.check(image, 2 * time_s) is None


@pytest.mark.parametrize("width_px", [1280, 1600, 3840])
def test_large_live_frames_are_judged_as_small_ones_are(canopy, width_px):
    pictures = canopy, cv2.GaussianBlur(canopy, (0, 0), 6), painted(canopy, 0.4, (40, 60, 90))
    large = (cv2.resize(picture, (width_px, width_px * 9 // 16)) for picture in pictures)
    grain = np.random.default_rng(0).integers(0, 10, (width_px * 9 // 16, width_px), np.uint8)
    flaws = [flaw_of(cv2.add(picture, cv2.merge([grain] * 3))) for picture in large]
    assert flaws == [None, "blurred", "covered"]


def near_flaw(image, *boxes, score=0.9):
    found = SimpleNamespace(boxes=np.reshape(boxes, (-1, 4)), scores=np.full(len(boxes), score))
    blind = check_quality(allow_for_near_fruit(measure_quality(image), image, found), QualityLimits())
    return blind and blind.flaw


def test_a_near_fruit_excuses_softness_but_not_a_smear_or_a_cover(canopy):
    leaves = cv2.resize(canopy[:120, :213], (640, 360))
    frame = cv2.GaussianBlur(cv2.circle(leaves, (320, 180), 200, (90, 190, 160), -1), (0, 0), 5)
    nut = (120, 0, 520, 360)
    assert near_flaw(frame, nut) is None
    assert (
        near_flaw(frame) == near_flaw(frame, nut, score=0.4) == near_flaw(frame, (9, 9, 99, 99)) == "blurred"
    )
    assert near_flaw(cv2.GaussianBlur(frame, (0, 0), 20), nut) == "blurred"
    assert near_flaw(cv2.blur(frame, (81, 1)), nut) == "blurred"
    assert near_flaw(painted(canopy, 0.6, (60, 140, 110)), (0, 2, 384, 358)) == "covered"
