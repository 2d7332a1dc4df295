import numpy as np
import pytest

from walnut_edge.detect.nms import nms


def one_at_a_time(boxes, limit):
    def iou(a, b):
        shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
        return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    kept = []
    for index, box in enumerate(boxes):
        if all(iou(box, boxes[other]) <= limit for other in kept):
            kept.append(index)
    return kept


@pytest.mark.parametrize("count", [0, 1, 2, 31, 32, 33, 64, 65, 400])
@pytest.mark.parametrize("field_px", [10, 100, 600])
def test_it_matches_the_one_at_a_time_algorithm(count, field_px):
    rng = np.random.default_rng([count, field_px])
    for _ in range(3):
        corners = rng.integers(0, field_px, (count, 2))
        boxes = np.hstack([corners, corners + rng.integers(0, 60, (count, 2))])
        limit = rng.uniform(0.05, 0.95)
        assert nms(boxes.astype(np.float32), limit).tolist() == one_at_a_time(boxes.tolist(), limit)


def test_disjoint_neighbours_far_from_the_origin_both_survive():
    assert nms(np.float32([[600, 600, 620, 620], [625, 600, 645, 620]]), 0.45).tolist() == [0, 1]


def test_a_suppressed_box_suppresses_nothing():
    chain = np.float32([[3 * i, 0, 3 * i + 10, 10] for i in range(101)])
    assert nms(chain, 0.45).tolist() == list(range(0, 101, 2))
