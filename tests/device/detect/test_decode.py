import numpy as np

from walnut_edge.detect.contract import Level, priors
from walnut_edge.detect.decode import decode_boxes, sigmoid, strongest_rows


def test_boxes_follow_the_contracts_formula():
    levels = (
        Level(stride_px=8, anchors_px=((10, 13), (16, 30))),
        Level(stride_px=32, anchors_px=((90, 60),)),
    )
    table = priors(levels, 64, 96)
    offsets = np.random.default_rng(0).normal(0, 3, (len(table), 4)).astype(np.float32)
    s = 1 / (1 + np.exp(-offsets))
    centre = table[:, :2] + (2 * s[:, :2] - 1) * table[:, 4:]
    size = table[:, 2:4] * (2 * s[:, 2:]) ** 2
    expected = np.hstack([centre - size / 2, centre + size / 2])
    np.testing.assert_allclose(decode_boxes(offsets, table), expected, atol=1e-3)


def test_rows_come_best_first_with_ties_in_row_order():
    rows, truncated = strongest_rows(np.float32([0, -1, 2, np.nan, 0, 2]), 0.5)
    assert (rows.tolist(), truncated) == ([2, 5, 0, 4], False)


def test_extreme_logits_do_not_overflow():
    with np.errstate(all="raise"):
        assert sigmoid(np.float32([-1000, 0, 1000])).tolist() == [0, 0.5, 1]
