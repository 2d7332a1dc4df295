"""Measures how often the 90% interval on yield holds the truth, in simulated orchards.

Each orchard has 200 trees, of which a few, drawn at random, are counted by hand. None of the ways in which
nuts hide here is the model that is fitted. The exit status is 1 if a share is outside 85 to 95%.
"""

import argparse
import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from walnut_edge.common.text_table import table
from walnut_edge.survey.yield_fit import Estimate, fit_ratio

Counts = NDArray[np.int64]
Rng = np.random.Generator

TREES, ROW_TREES = 200, 20
SAMPLE_SIZES = (3, 5, 10, 20)


def one_share(rng: Rng, nuts: Counts) -> Counts:
    return rng.binomial(nuts, 0.35)


def share_by_tree(rng: Rng, nuts: Counts) -> Counts:
    return rng.binomial(nuts, rng.beta(7, 13, len(nuts)))


def heavy_tails(rng: Rng, nuts: Counts) -> Counts:
    return rng.binomial(nuts, 1 / (1 + np.exp(0.7 + 0.25 * rng.standard_t(3, len(nuts)))))


def large_trees_hide_more(rng: Rng, nuts: Counts) -> Counts:
    share = 0.35 * (nuts / np.median(nuts)) ** -0.25 * rng.lognormal(0, 0.12, len(nuts))
    return rng.binomial(nuts, share.clip(0, 1))


def false_nuts(rng: Rng, nuts: Counts) -> Counts:
    return share_by_tree(rng, nuts) + rng.poisson(rng.gamma(2, 20, len(nuts)))


def two_varieties(rng: Rng, nuts: Counts) -> Counts:
    share = rng.choice((0.3, 0.42), len(nuts)) * rng.lognormal(0, 0.1, len(nuts))
    return rng.binomial(nuts, share.clip(0, 1))


# The name, how nuts become visible, the median nuts on a tree, and the relative error of a hand count.
ORCHARDS: list[tuple[str, Callable[[Rng, Counts], Counts], int, float]] = [
    ("One share for all trees", one_share, 1200, 0),
    ("A share for each tree", share_by_tree, 1200, 0),
    ("Heavy tails", heavy_tails, 1200, 0),
    ("Large trees hide more", large_trees_hide_more, 1200, 0),
    ("False nuts", false_nuts, 1200, 0),
    ("Two varieties", two_varieties, 1200, 0),
    ("Young trees, 60 nuts each", share_by_tree, 60, 0),
    ("Hand counts 8% out", share_by_tree, 1200, 0.08),
]


def holds(estimate: Estimate, truth: float) -> bool:
    return estimate.low <= truth <= estimate.high


def coverage(orchard: int, sampled: int, trials: int, seed: int) -> NDArray[np.float64]:
    """Returns the percentage held for the orchard's nuts, its kilograms, a row's nuts and a tree's."""
    _, hide, median_nuts, hand_error = ORCHARDS[orchard]
    rng = np.random.default_rng((seed, orchard, sampled))
    held = []
    for _ in range(trials):
        nuts = rng.lognormal(np.log(median_nuts), 0.4, TREES).astype(np.int64)
        visible, kg = hide(rng, nuts), nuts * rng.normal(0.012, 0.001, TREES)
        miscount = rng.lognormal(-(hand_error**2) / 2, hand_error, sampled)
        seen = visible[:sampled].tolist()
        by_hand, weighed = nuts[:sampled] * miscount, kg[:sampled] * miscount
        nut_fit, kg_fit = fit_ratio(seen, by_hand.tolist()), fit_ratio(seen, weighed.tolist())
        # The trees counted by hand add their own counts to the orchard's yield, and the fit gives the rest.
        rest = visible[sampled:].sum()
        held.append(
            (
                holds(nut_fit.predict(rest), nuts.sum() - by_hand.sum()),
                holds(kg_fit.predict(rest), kg.sum() - weighed.sum()),
                holds(nut_fit.predict(visible[-ROW_TREES:].sum()), nuts[-ROW_TREES:].sum()),
                holds(nut_fit.predict(visible[-1]), nuts[-1]),
            )
        )
    return np.array(held).mean(axis=0) * 100  # type: ignore[no-any-return]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="orchards a cell (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    shares = np.array(
        [[coverage(at, n, args.trials, args.seed) for n in SAMPLE_SIZES] for at in range(len(ORCHARDS))]
    )
    rows = [
        [name, *(" / ".join(f"{share:.1f}" for share in cell) for cell in cells)]
        for (name, *_), cells in zip(ORCHARDS, shares, strict=True)
    ]
    print("Percentage held: the orchard's nuts / its kilograms / a row / a tree")
    print(table([["Trees counted by hand", *map(str, SAMPLE_SIZES)], *rows]))
    for name, column in zip(("Orchard", "Kilograms", "Row", "Tree"), shares.reshape(-1, 4).T, strict=True):
        print(f"{name}: {column.min():.1f} to {column.max():.1f}%, mean {column.mean():.1f}%")
    return int(shares.min() < 85 or shares.max() > 95)


if __name__ == "__main__":
    sys.exit(main())
