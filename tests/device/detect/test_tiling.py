import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge import Detections, Detector
from walnut_edge.detect.scale import Scanner
from walnut_edge.detect.tiling import detect_tile, merge_seams, tile_grid

SEAM = 608  # The middle of the strip that the first two 640 px tiles share.


class Blobs:
    """A perfect detector for fruit painted each in its own shade. It boxes fragments too, however small."""

    def __init__(self, info):
        self.info = info

    def detect_once(self, bgr, long_px, threshold):
        boxes = []
        for shade in np.unique(bgr[..., 0][bgr[..., 1] == 255]):
            rows, columns = ((bgr[..., 0] == shade) & (bgr[..., 1] == 255)).nonzero()
            boxes.append((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))
        boxes = np.array(boxes, np.float32).reshape(-1, 4)
        return Detections(boxes, np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), np.intp))


@pytest.fixture(scope="module")
def find(toy_model):
    detector = Blobs(Detector(toy_model, 1).info)

    def run(boxes, shift_px=0):
        image = np.zeros((1000, 1100, 3), np.uint8)
        for shade, (x1, y1, x2, y2) in enumerate(boxes):
            image[y1:y2, x1:x2] = shade, 255, 0
        return sorted(map(tuple, Scanner(detector).tiled(image, 1, 0.5, shift_px).boxes.tolist()))

    return run


def nut(x, y, size):
    return x - size // 2, y - size // 2, x + size // 2, y + size // 2


@pytest.mark.parametrize("size", [10, 40, 96, 200])
def test_a_nut_on_a_seam_or_a_corner_counts_once_and_touching_nuts_twice(find, size):
    for boxes in (
        [nut(SEAM, 200, size)],
        [nut(SEAM, SEAM, size)],
        [nut(640, 640, size)],
        [nut(SEAM - size // 2, 200, size), nut(SEAM + size // 2, 200, size)],
        [nut(SEAM, SEAM, size), nut(SEAM + size, SEAM, size)],
    ):
        assert find(boxes) == boxes


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(4, 100), st.integers(380, 590), st.integers(380, 590), st.integers(0, 575))
def test_a_cluster_is_found_whole_wherever_the_seams_fall(find, half, x, y, shift_px):
    boxes = [nut(x + 2 * half * i, y + half * (2 * j + i), 2 * half) for i in (-1, 0, 1) for j in (0, 1)]
    assert find(boxes, shift_px) == boxes


@settings(derandomize=True)
@given(st.integers(1, 6000), st.integers(160, 3000), st.integers(0, 3000))
def test_cores_cover_the_picture_from_inside_their_windows(width, side_px, shift_px):
    reached = 0
    for tile in tile_grid((1, width), side_px, shift_px):
        assert tile.window[0] <= tile.core[0] <= reached < tile.core[2] <= tile.window[2]
        assert tile.window[2] - tile.window[0] <= side_px
        reached = tile.core[2]
    assert reached == width


def test_there_is_no_cap_on_boxes(toy_model, squares):
    boxes = [(x, y, x + 32, y + 32) for x in range(4, 2000, 48) for y in range(4, 1400, 48)]
    image, detector = squares(2050, 1450, boxes), Detector(toy_model, 1)
    tiles = tile_grid(image.shape, 640)
    found = merge_seams(tiles, [detect_tile(detector, image, tile, 0.9) for tile in tiles], 0.3)
    assert len(boxes) > 1000
    assert sorted(map(tuple, found.boxes.tolist())) == boxes
