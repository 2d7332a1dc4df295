import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.synthetic import render_scene


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 160), st.integers(1, 160), st.floats(7, 200))
def test_any_scene_has_its_size_and_boxes_inside_it(seed, width, height, nut_px):
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        scene = render_scene(np.random.default_rng(seed), width, height, nut_px)
    assert (scene.image.shape, scene.image.dtype) == ((height, width, 3), np.uint8)
    assert (scene.boxes.shape, scene.boxes.dtype) == ((len(scene.visible), 4), np.float32)
    assert ((scene.boxes >= 0) & (scene.boxes <= [width, height] * 2)).all()
    sides = scene.boxes[:, 2:] - scene.boxes[:, :2]
    assert ((sides > 0) & (sides < 1.3 * nut_px + 2)).all()
    assert ((scene.visible >= 0.25) & (scene.visible <= 1)).all()


def test_the_seed_decides_the_scene():
    first, again, other = (render_scene(np.random.default_rng(seed), 96, 64, 12) for seed in (1, 1, 2))
    assert np.array_equal(first.image, again.image)
    assert np.array_equal(first.boxes, again.boxes)
    assert not np.array_equal(first.image, other.image)


@pytest.mark.parametrize("nut_px", [8, 40])
def test_clear_nuts_have_the_size_asked_for_and_others_are_partly_hidden(nut_px):
    scenes = [render_scene(np.random.default_rng(seed), 192, 192, nut_px) for seed in range(12)]
    boxes = np.concatenate([scene.boxes for scene in scenes])
    clear = np.concatenate([scene.visible for scene in scenes]) > 0.9
    assert np.median(boxes[clear, 2:] - boxes[clear, :2]) == pytest.approx(nut_px, rel=0.15)
    assert 0.1 < clear.mean() < 0.8


@pytest.mark.parametrize("arguments", [(0, 64, 10), (64, -1, 10), (64, 64, 0), (64, 64, float("nan"))])
def test_impossible_sizes_are_refused(arguments):
    with pytest.raises(ValueError, match="cannot render"):
        render_scene(np.random.default_rng(0), *arguments)
