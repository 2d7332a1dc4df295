import numpy as np
import pytest

from walnut_edge.synthetic.parts import NUT, STEM, Parts
from walnut_edge.synthetic.raster import nut_boxes, outlines, paint, sunlit

NUT_PX = 40


def part(kind, centre, depth, size=1.0):
    return Parts(kind, np.array([centre]), np.array([depth]), size, size, 0.0, np.ones((1, 3)))


def draw(*groups):
    parts = Parts.join(groups)
    polygons = outlines(parts, NUT_PX)
    return parts, polygons, paint(polygons, (160, 160), np.arange(len(polygons)))


def test_a_nut_in_front_is_boxed_whole():
    boxes, visible = nut_boxes(*draw(part(NUT, 2 + 1j, 1), part(STEM, 2 + 1j, 2, size=2)))
    assert boxes[0] == pytest.approx([60, 20, 100, 60], abs=1)
    assert visible == pytest.approx([1], abs=0.01)


def test_only_the_part_that_shows_is_boxed():
    boxes, visible = nut_boxes(*draw(part(NUT, 2 + 2j, 2), part(STEM, 3 + 2j, 1, size=2)))
    assert boxes[0] == pytest.approx([60, 60, 80, 100], abs=1.5)
    assert visible == pytest.approx([0.5], abs=0.04)


@pytest.mark.parametrize(("x", "shares"), [(0.0, [0.5]), (-0.3, []), (-2.0, [])])
def test_the_edge_of_the_picture_hides_a_nut(x, shares):
    _, visible = nut_boxes(*draw(part(NUT, x + 2j, 1)))
    assert visible == pytest.approx(shares, abs=0.04)


def test_a_shadow_falls_away_from_the_sun():
    lit = sunlit(*draw(part(NUT, 2 + 2j, 1), part(STEM, 2 + 2j, 2, size=4)), shift_px=40 + 0j)
    assert lit[80, [40, 80, 120]].tolist() == [0, 1, 1]
