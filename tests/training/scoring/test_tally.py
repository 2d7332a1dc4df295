import numpy as np
import pytest

from walnut_training.scoring.tally import (
    THRESHOLDS,
    Tally,
    choose_threshold,
    count_at_least,
    cross_validated_thresholds,
)


def tally(pictures):
    """From each picture's scores of right boxes, one for each fruit, and of wrong boxes."""
    right, wrong = (
        np.array([[sum(score >= t for score in picture[kind]) for t in THRESHOLDS] for picture in pictures])
        for kind in (0, 1)
    )
    return Tally(np.array([[len(scores)] for scores, _ in pictures]), right, right + wrong)


def orchard(pictures, seed):
    """Clean pictures mostly, and a cluttered one with many faint wrong boxes now and then."""
    rng = np.random.default_rng(seed)
    return tally([(rng.beta(4, 1.8, 3), rng.beta(1, 5, 25 * (rng.random() < 0.3))) for _ in range(pictures)])


def test_a_score_that_equals_a_threshold_counts():
    counts = count_at_least(np.array([0.1, 0.3, 0.5, 0.9]), np.array([0, 0, 0, 2]), 3, np.array([0.3, 0.6]))
    assert counts.tolist() == [[2, 0], [0, 0], [1, 1]]


def test_a_threshold_chosen_on_a_handful_of_pictures_holds_on_new_ones():
    f1 = dict(zip(THRESHOLDS, orchard(200, seed=0).f1(), strict=True))
    losses = [max(f1.values()) - f1[choose_threshold(orchard(5, seed))] for seed in range(1, 41)]
    assert max(losses) < 15 and np.mean(losses) < 5


def test_with_plenty_of_fruit_it_is_the_low_end_of_the_plateau():
    assert choose_threshold(tally([([0.9] * 29, [0.195] * 10)] * 10)) == 0.2


@pytest.mark.parametrize(("right", "wrong"), [(0.2, 0.1), (0.9, 0.8)])
def test_clear_evidence_from_few_fruit_moves_it_far(right, wrong):
    assert wrong < choose_threshold(tally([([right] * 4, [wrong] * 8)] * 5)) <= right


def test_no_picture_helps_to_choose_its_own_threshold():
    faint, bright = ([0.3] * 200, [0.2] * 200), ([0.9] * 200, [0.7] * 200)
    assert cross_validated_thresholds(tally([faint, bright])).tolist() == [0.71, 0.21]
    assert cross_validated_thresholds(tally([faint])).tolist() == [0.5]
