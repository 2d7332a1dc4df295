import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge import Detector
from walnut_edge.detect.patches import MOSAIC_PX, Patches, detect_patches, pack
from walnut_edge.detect.pyramid import Pyramid


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 240), st.integers(1, 240)), max_size=80))
def test_packed_patches_never_overlap(sides_px):
    mosaics = pack(sides_px)
    assert sorted(place[0] for places in mosaics for place in places) == list(range(len(sides_px)))
    for places in mosaics:
        cover = np.zeros(MOSAIC_PX[::-1], np.uint8)
        for _, left, top, width, height in places:
            cover[top : top + height, left : left + width] += 1
        assert cover.max() == 1
        assert cover.sum() == sum(np.prod(sides_px[place[0]]) for place in places)


@pytest.mark.parametrize("packed", [False, True])
def test_boxes_of_every_level_come_back_in_the_frames_pixels(toy_model, squares, packed):
    boxes = [[42, 42, 58, 58], [404, 100, 436, 132], [200, 328, 264, 392]]
    pyramid = Pyramid(squares(704, 448, boxes), [2.0, 1.0, 0.5])
    rects = np.array([(64, 64, 144, 144), (384, 80, 464, 160), (80, 144, 160, 224)])
    patches = Patches(np.arange(3), rects, np.float32(boxes))
    none = patches.select(np.zeros(3, bool))
    seen = detect_patches(
        Detector(toy_model, 1), pyramid, *((none, patches) if packed else (patches, none)), 0.9
    )
    assert seen.found.boxes[seen.levels.argsort()].tolist() == boxes
    assert not seen.cut.any()
