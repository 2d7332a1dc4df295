import cv2
import numpy as np
import pytest

from walnut_edge.detect.pyramid import Pyramid
from walnut_edge.detect.templates import make_templates, match_templates

SCALES = [1.0, 0.5, 0.25, 0.125]


def nut_on_leaves(size_px, centre=(200, 200)):
    leaves = cv2.resize(np.random.default_rng(0).integers(0, 120, (40, 40, 3), np.uint8), (400, 400))
    image = cv2.circle(leaves.copy(), centre, size_px // 2, (90, 200, 140), -1)
    return image, leaves, np.float32([np.tile(centre, 2) + np.multiply((-0.5, -0.5, 0.5, 0.5), size_px)])


@pytest.mark.parametrize("size_px", [12, 30, 70])
def test_a_box_is_moved_and_scaled_with_its_nut(size_px):
    image, _, box = nut_on_leaves(size_px)
    template = make_templates(Pyramid(image, SCALES), box)
    zoom, shift_px = 1.06, 0.1 * size_px
    move = np.array([[zoom, 0, shift_px - 200 * (zoom - 1)], [0, zoom, -200 * (zoom - 1)]])
    fitted, matched = match_templates(Pyramid(cv2.warpAffine(image, move, (400, 400)), SCALES), box, template)
    assert matched.all()
    expected = (box - 200) * zoom + 200 + (shift_px, 0, shift_px, 0)
    np.testing.assert_allclose(fitted, expected, atol=0.025 * size_px)


@pytest.mark.parametrize("size_px", [12, 30, 70])
def test_a_nut_that_is_gone_or_half_hidden_does_not_match(size_px):
    image, leaves, box = nut_on_leaves(size_px)
    template = make_templates(Pyramid(image, SCALES), box)
    for changed in (leaves, np.hstack([image[:, :200], leaves[:, 200:]]), 0 * image):
        fitted, matched = match_templates(Pyramid(changed, SCALES), box, template)
        assert not matched.any()
        np.testing.assert_array_equal(fitted, box)


def test_a_blank_template_matches_nothing():
    pyramid, box = Pyramid(np.full((400, 400, 3), 90, np.uint8), SCALES), np.float32([[100, 100, 130, 130]])
    assert not match_templates(pyramid, box, make_templates(pyramid, box))[1].any()
