import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.imaging.quality import FreezeDetector, QualityLimits, check_quality, measure_quality
from walnut_edge.synthetic import DemoCanopy


@pytest.fixture(scope="module")
def canopy():
    return DemoCanopy().view(0).image


def noisy(image, levels, seed=0):
    noise = np.random.default_rng(seed).normal(0, levels, (*image.shape[:2], 1))
    return np.clip(image + noise, 0, 255).astype(np.uint8)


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
    ],
)
def test_a_flaw_is_named_and_noise_does_not_hide_it(canopy, spoil, flaw, noise_levels):
    blind = check_quality(measure_quality(noisy(spoil(canopy), noise_levels)), QualityLimits())
    assert (blind and blind.flaw) == flaw


@settings(deadline=None, derandomize=True, max_examples=40)
@given(st.integers(1, 900), st.integers(1, 900), st.integers(0, 255), st.integers(0, 80))
def test_figures_stay_in_range_for_any_picture(height, width, level, noise_levels):
    quality = measure_quality(noisy(np.full((height, width, 3), level), noise_levels))
    assert 0 <= quality["brightness"] <= 255 and 0 <= quality["contrast"] <= 255
    assert 0 <= quality["sharpness"] <= 1 and 0 <= quality["blown_share"] <= 1


def test_a_still_scene_is_not_a_frozen_stream(canopy):
    freeze = FreezeDetector(after_s=1)
    assert not any(freeze.check(noisy(canopy, 0.5, seed), seed) for seed in range(5))
    assert [bool(freeze.check(canopy, time_s)) for time_s in (5, 5.9, 6.1)] == [False, False, True]
    assert freeze.check(noisy(canopy, 0.5), 6.2) is None
