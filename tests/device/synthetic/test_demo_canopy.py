import numpy as np
import pytest

from walnut_edge.synthetic import DemoCanopy
from walnut_edge.synthetic.demo import PERIOD_S


@pytest.fixture(scope="module")
def canopy():
    return DemoCanopy()


def test_several_clear_nuts_are_always_in_view(canopy):
    for time_s in np.arange(0, PERIOD_S, 0.5):
        view = canopy.view(time_s)
        assert (view.image.shape, view.image.dtype) == ((360, 640, 3), np.uint8)
        assert len(set(view.ids)) == len(view.boxes) == len(view.visible)
        assert ((view.boxes >= 0) & (view.boxes <= [640, 360] * 2)).all()
        clear = view.boxes[view.visible > 0.9]
        assert len(clear) >= 3
        assert 35 <= np.median(clear[:, 2:] - clear[:, :2]) <= 50


def test_the_view_loops_without_a_jump(canopy):
    assert np.array_equal(canopy.view(3).image, canopy.view(3 + 1000 * PERIOD_S).image)
    before, after = canopy.view(PERIOD_S - 1 / 60), canopy.view(PERIOD_S + 1 / 60)
    _, i, j = np.intersect1d(before.ids, after.ids, return_indices=True)
    assert 0 < np.abs(before.boxes[i] - after.boxes[j]).max() < 3


def test_a_box_and_its_id_follow_the_same_pixels(canopy):
    # Both times put the view on whole pixels, so the crops can be compared directly.
    first, second = canopy.view(0), canopy.view(PERIOD_S / 4)

    def crops(view):
        boxes = view.boxes.round().astype(int)
        inner = ((boxes > 0) & (boxes < [640, 360] * 2)).all(axis=1)
        pairs = zip(view.ids[inner], boxes[inner], strict=True)
        return {nut: view.image[y1:y2, x1:x2] for nut, (x1, y1, x2, y2) in pairs}

    before, after = crops(first), crops(second)
    assert before.keys() & after.keys()
    for nut in before.keys() & after.keys():
        assert np.abs(before[nut].astype(int) - after[nut]).max() <= 1


def test_drawing_on_a_view_leaves_the_canopy_alone(canopy):
    canopy.view(0).image[:] = 0
    assert canopy.view(0).image.any()
