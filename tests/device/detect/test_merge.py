import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge import Detections
from walnut_edge.detect.merge import VOTE_SCORE, add_near_fruit, merge_scales
from walnut_edge.detect.overlap import centres_inside

FRUIT_PX = (8, 170)
NUT = (100, 100, 200, 200)


def found(*rows):
    """From rows of a box and a score."""
    boxes = np.array([box for box, _ in rows], np.float32).reshape(-1, 4)
    return Detections(boxes, np.array([score for _, score in rows], np.float32), np.zeros(len(rows), np.intp))


def random_boxes(rng, count):
    corners = rng.uniform(0, 400, (count, 2))
    return np.hstack([corners, corners + rng.uniform(6, 120, (count, 1))]).astype(np.float32)


def test_a_nut_seen_at_every_scale_is_one_box_that_keeps_its_score():
    merged = merge_scales({1: found((NUT, 0.8)), 0.5: found(((104, 104, 204, 204), 0.8))}, FRUIT_PX)
    assert merged.scores.tolist() == [pytest.approx(0.8)]
    assert merged.boxes.tolist() == [pytest.approx([102, 102, 202, 202])]


def test_a_box_that_only_one_scale_sees_ranks_below_a_weaker_one_that_both_see():
    leaf = (300, 100, 400, 200)
    merged = merge_scales({1: found((leaf, 0.9), (NUT, 0.7)), 0.5: found((NUT, 0.7))}, FRUIT_PX)
    assert merged.boxes.tolist() == [list(NUT), list(leaf)]


@pytest.mark.parametrize(("box", "scale"), [((0, 0, 7, 7), 1), ((0, 0, 600, 600), 0.125)])
def test_scales_that_cannot_see_a_nut_do_not_vote_against_it(box, scale):
    merged = merge_scales({1: found(), 0.5: found(), 0.125: found()} | {scale: found((box, 0.8))}, FRUIT_PX)
    assert merged.scores.tolist() == [pytest.approx(0.8)]


def test_touching_nuts_stay_two_when_a_coarse_scale_boxes_them_as_one():
    pair = found((NUT, 0.8), ((200, 100, 300, 200), 0.8))
    merged = merge_scales({1: pair, 0.5: pair, 0.25: found(((100, 95, 300, 205), 0.9))}, FRUIT_PX)
    assert merged.boxes.tolist() == pair.boxes.tolist()


def test_a_mark_on_a_husk_is_dropped_but_a_nut_behind_it_is_kept():
    mark, behind = (140, 140, 160, 160), (170, 110, 203, 190)
    merged = merge_scales({1: found((NUT, 0.9), (mark, 0.6), (behind, 0.5))}, FRUIT_PX)
    assert merged.boxes.tolist() == [list(NUT), list(behind)]


def test_the_coarse_pass_adds_near_nuts_and_replaces_their_fragments():
    near = (0, 0, 400, 400)
    fine = found(((500, 300, 540, 340), 0.7), ((20, 20, 300, 300), 0.4))
    merged = add_near_fruit(fine, found((near, 0.9)))
    assert merged.boxes.tolist() == [list(near), [500, 300, 540, 340]]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(VOTE_SCORE, 0.8))
def test_boxes_too_weak_to_vote_change_nothing_above_them(seed, threshold):
    rng = np.random.default_rng(seed)
    boxes = random_boxes(rng, 30)
    passes = {
        scale: found(*zip(boxes + rng.normal(0, 1, (30, 4)), rng.random(30) ** 3, strict=True))
        for scale in (1, 0.5, 0.25)
    }
    voting = {scale: each.select(each.scores >= VOTE_SCORE) for scale, each in passes.items()}
    a, b = (merge_scales(each, FRUIT_PX) for each in (passes, voting))
    np.testing.assert_array_equal(a.boxes[a.scores >= threshold], b.boxes[b.scores >= threshold])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(0, 400))
def test_the_banded_search_finds_every_pair(seed, count):
    boxes = random_boxes(np.random.default_rng(seed), count)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    holds = ((boxes[:, None, :2] <= centres) & (centres <= boxes[:, None, 2:])).all(2) & ~np.eye(
        count, dtype=bool
    )
    assert sorted(zip(*centres_inside(boxes), strict=True)) == sorted(zip(*holds.nonzero(), strict=True))
