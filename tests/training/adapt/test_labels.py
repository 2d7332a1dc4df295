"""The steps from the models' votes to soft labels."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge import Detections, Detector
from walnut_edge.labels.draft import WHOLE_PICTURE, Draft, DraftBox
from walnut_training.adapt.consensus import consensus, expected_f1_threshold
from walnut_training.adapt.sampling import spread_order
from walnut_training.adapt.scout import Sighting
from walnut_training.adapt.tile_choice import choose_tiles
from walnut_training.adapt.tile_examples import calibration, training_example
from walnut_training.adapt.votes import Voters
from walnut_training.scoring.tally import THRESHOLDS, count_matching_threshold


def detections(boxes):
    return Detections(np.float32(boxes).reshape(-1, 4), np.full(len(boxes), 0.8), np.zeros(len(boxes), int))


def test_every_view_votes_for_the_same_box(toy_model, squares):
    model, box = Detector(toy_model), (68, 164, 100, 196)
    best = Voters(model, [model]).vote(squares(640, 480, [box]), fruit_px=32)[0]
    assert best[:4] == pytest.approx(box, abs=1) and best[4:].min() > 0.9


def test_the_threshold_of_calibrated_scores_is_near_the_best():
    rng = np.random.default_rng(0)
    scores = rng.beta(0.4, 0.9, 20_000)
    is_fruit = rng.random(len(scores)) < scores

    def f1(threshold):
        return 200 * is_fruit[scores >= threshold].sum() / ((scores >= threshold).sum() + is_fruit.sum())

    assert f1(expected_f1_threshold(scores)) > max(map(f1, THRESHOLDS)) - 0.3


@pytest.mark.parametrize(
    ("scores", "shows_fruit"),
    [
        ([(0.8, 0.7, 0.7)] * 15, True),
        ([(0.8, 0.0, 0.0)] * 30, True),  # The small models are blind here.
        ([(0.8, 0.0, 0.0)] * 15, False),  # These are the teacher's stray mistakes.
        ([(0.8, 0.7, 0.7)] * 15 + [(0.3, 0.3, 0.2)] * 300, False),
    ],
)
def test_only_many_sure_boxes_are_taken_for_fruit(scores, shows_fruit):
    votes = np.float32([(0, 0, 10, 10, *row) for row in scores])
    assert consensus([votes]).shows_fruit == shows_fruit


def test_doubtful_boxes_are_masked_and_a_persons_verdicts_stand():
    rows = [(0.6, "proposed"), (0.3, "proposed"), (0.25, "proposed"), (0.1, "proposed"), (0.05, "proposed")]
    rows += [(0.1, "accepted"), (0.9, "rejected")]
    draft = Draft((100, 100), tuple(DraftBox((0, 0, 0.1, 0.1), *row) for row in rows), "teacher", 0.3)
    confidences = training_example(Path(), draft, start_threshold=0.4).confidences
    assert confidences == pytest.approx([0.92, 0.46, 0, 0.001, 1, 0.001])


@pytest.mark.parametrize(("fruit", "low", "high"), [(400, 0.5, 0.55), (100, 1.6, 2), (300, 0.99, 1.01)])
def test_checks_move_the_teachers_threshold_towards_the_right_count(fruit, low, high):
    """The teacher takes 300 of its 500 boxes for fruit."""
    boxes = [
        DraftBox((0, 0, 0.1, 0.1), 1 - n / 499, "accepted" if n < fruit else "rejected") for n in range(500)
    ]
    assert low <= calibration([Draft((9, 9), tuple(boxes), "teacher", 0.4, checked=(WHOLE_PICTURE,))]) <= high


def test_the_threshold_moves_only_as_far_as_the_count_needs():
    boxes = 2000 * (1 - THRESHOLDS)
    assert [count_matching_threshold(boxes, 1000, usual) for usual in (0.3, 0.5, 0.7)] == [0.49, 0.5, 0.51]


@settings(deadline=None, max_examples=40, derandomize=True)
@given(
    st.integers(20, 6000), st.integers(20, 6000), st.floats(5, 900), st.integers(1, 30), st.integers(1, 60)
)
def test_tiles_stay_in_their_pictures_and_in_the_budget(width, height, fruit_px, pictures, budget):
    sightings = [Sighting(Path(str(n)), (width, height), detections([]), fruit_px) for n in range(pictures)]
    tiles = choose_tiles(sightings, {}, budget)
    assert len(set(tiles)) == len(tiles) > 0 and sum(tile.cost for tile in tiles[:-1]) < budget
    assert len({tile.picture for tile in tiles}) == min(pictures, len(tiles))
    for x1, y1, x2, y2 in (tile.window for tile in tiles):
        assert 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height
        assert x2 - x1 >= min(640, width) and y2 - y1 >= min(640, height)


def test_tiles_with_fruit_are_preferred_and_a_persons_are_always_taken():
    found = detections([(100, 100, 110, 110)] * 5)
    sightings = [Sighting(Path(str(n)), (5120, 3840), found, 10) for n in range(40)]
    begun = {Path("0"): Draft((5120, 3840), checked=((0.9, 0.9, 1, 1),))}
    worked_on, *others = choose_tiles(sightings, begun, 40)
    assert worked_on.window == (4480, 3200, 5120, 3840)
    assert 25 < sum(tile.window[:2] == (0, 0) for tile in others) < 40


@pytest.mark.parametrize("taken", [5, 20, 77])
def test_any_start_of_the_spread_order_covers_the_whole_list(taken):
    assert np.diff([0, *sorted(spread_order(range(1000))[:taken]), 1000]).max() < 2.7 * 1000 / taken
