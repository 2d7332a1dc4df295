import numpy as np
import pytest

from walnut_edge.survey.yield_fit import fit_ratio


@pytest.mark.parametrize("sampled", [3, 20])
def test_the_interval_holds_the_truth_nine_times_in_ten(sampled):
    rng, held = np.random.default_rng(sampled), []
    for _ in range(1000):
        nuts = rng.integers(400, 2000, 100)
        visible = rng.binomial(nuts, rng.uniform(0.2, 0.5, 100))
        estimate = fit_ratio(visible[:sampled], nuts[:sampled]).predict(visible[sampled:].sum())
        held.append(estimate.low <= nuts[sampled:].sum() <= estimate.high)
    assert 0.85 <= np.mean(held) <= 0.95


def test_trees_that_show_no_nuts_still_count_towards_the_ratio():
    assert fit_ratio([10, 30, 0], [30, 80, 10]).predict(100).value == 300
