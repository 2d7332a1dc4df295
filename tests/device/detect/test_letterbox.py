import cv2
import numpy as np
import pytest

from walnut_edge.detect.contract import PAD_VALUE
from walnut_edge.detect.letterbox import letterbox


def test_a_wide_frame_is_padded_only_to_the_stride():
    canvas, fitted_px = letterbox(np.full((720, 1280, 3), 7, np.uint8), 640, 32)
    assert (canvas.shape, fitted_px) == ((384, 640, 3), (640, 360))
    assert (canvas[:360] == 7).all()
    assert (canvas[360:] == PAD_VALUE).all()


def test_the_previous_picture_never_shows_in_the_padding():
    letterbox(np.zeros((640, 380, 3), np.uint8), 640, 32)
    canvas, _ = letterbox(np.full((640, 360, 3), 7, np.uint8), 640, 32)
    assert (canvas[:, :360] == 7).all()
    assert (canvas[:, 360:] == PAD_VALUE).all()


def test_an_image_that_fits_is_not_copied():
    image = np.zeros((384, 640, 3), np.uint8)
    assert letterbox(image, 640, 32)[0] is image


@pytest.mark.parametrize("width", [480, 961, 1333])
def test_shrinking_averages_fine_texture_away(width):
    noise = np.random.default_rng(0).integers(0, 256, (width, width, 3), np.uint8)
    ideal = cv2.resize(noise, (160, 160), interpolation=cv2.INTER_AREA)
    assert letterbox(noise, 160, 32)[0].std() < 2 * ideal.std()  # Plain bilinear leaves 3 to 6 times as much.
