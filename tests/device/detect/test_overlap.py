import time

import numpy as np
import pytest

from walnut_edge.detect.overlap import centres_inside


@pytest.mark.parametrize("columns", [[0, 1, 2, 3], [1, 0, 3, 2]], ids=["wide", "tall"])
def test_a_long_strip_of_boxes_is_paired_quickly(columns):
    left = 10 * np.arange(40_000, dtype=np.float32)
    boxes = np.column_stack([left, 0 * left, left + 16, 0 * left + 8])
    boxes[1::2, 2] -= 8  # Each long box holds the centre of the short one after it.
    started_s = time.process_time()
    outer, inner = centres_inside(boxes[:, columns])
    assert time.process_time() - started_s < 1
    assert sorted(outer.tolist()) == list(range(0, len(boxes), 2))
    assert (inner == outer + 1).all()
