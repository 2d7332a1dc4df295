"""Adds a yield to each row of totals, from the trees that were counted by hand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from walnut_edge.errors import WalnutError
from walnut_edge.survey.census import Total
from walnut_edge.survey.hand_counts import MIN_TREES, HandCount
from walnut_edge.survey.totals import TotalRow
from walnut_edge.survey.yield_fit import Estimate, fit_ratio


@dataclass(frozen=True)
class FittedTree:
    """A tree whose hand count and visible count are both known."""

    hand: HandCount
    row: TotalRow
    visible: Total


@dataclass(frozen=True)
class YieldBasis:
    """What the yields rest on."""

    trees: tuple[FittedTree, ...]
    hidden_percent: Estimate
    nut_mass_g: float | None


class _Scaler:
    """Scales visible nuts up to nuts or to kilograms."""

    def __init__(self, trees: Sequence[FittedTree], amounts: Sequence[float], variance: float = 0) -> None:
        self._trees, self._amounts = trees, amounts
        self.fit = fit_ratio([tree.visible.at_least for tree in trees], amounts, variance)
        self._fit_of_most = fit_ratio([tree.visible.at_most for tree in trees], amounts, variance)

    def estimate(self, row: TotalRow, visible: Total, inside: Sequence[int]) -> Estimate:
        """Takes the fitted trees `inside` a row as they were counted, and predicts the rest."""
        known = sum(self._amounts[at] for at in inside)
        least = visible.at_least - sum(self._trees[at].visible.at_least for at in inside)
        most = visible.at_most - sum(self._trees[at].visible.at_most for at in inside)
        # The ground that was missed may bear nothing, or as much as the rest.
        if row.is_partly_covered and row.covered_percent:
            most += round(visible.at_most * (100 / row.covered_percent - 1))
        if inside and most <= 0:
            return Estimate(known, known, known)
        # Unrelated pictures may share all of their nuts or none, and the interval must allow for both.
        rest, other = self.fit.predict(least), self._fit_of_most.predict(most)
        return Estimate(
            known + rest.value, known + min(rest.low, other.low), known + max(rest.high, other.high)
        )


def add_yields(
    rows: Sequence[TotalRow], hand_counts: Sequence[HandCount], nut_mass_g: float | None = None
) -> tuple[list[TotalRow], YieldBasis]:
    """Returns the rows with their yields. `nut_mass_g` serves for trees that have no mass of their own."""
    by_group = {row.group: row for row in rows}
    trees = []
    for hand in hand_counts:
        row = replace(by_group[hand.group], hand_count=hand.nuts)
        if row.total and not row.is_partly_covered:
            trees.append(FittedTree(hand, row, row.total))
        else:
            row = row.with_note("its hand count is not used")
        by_group[hand.group] = row
    _check_trees(trees, hand_counts)
    nut_scaler = _Scaler(trees, [tree.hand.nuts for tree in trees])
    kg_scaler, mean_mass_g = _kg_scaler(trees, nut_mass_g)
    fitted = {tree.row.group: at for at, tree in enumerate(trees)}
    for row in list(by_group.values()):
        if row.total and not row.is_poorly_covered:
            inside = [fitted[row.group]] if row.group in fitted else _inside(row, trees)
            by_group[row.group] = replace(
                row,
                yield_nuts=nut_scaler.estimate(row, row.total, inside),
                yield_kg=kg_scaler.estimate(row, row.total, inside) if kg_scaler else None,
            )
    for tree in trees:
        if kg_scaler and tree.hand.nuts and not (tree.hand.nut_mass_g or nut_mass_g):
            by_group[tree.row.group] = by_group[tree.row.group].with_note("its nut mass is the others' mean")
    ratio = nut_scaler.fit.ratio_estimate
    hidden = Estimate(*(100 * (1 - 1 / each) for each in (ratio.value, ratio.low, ratio.high)))
    return list(by_group.values()), YieldBasis(tuple(trees), hidden, mean_mass_g)


def _inside(row: TotalRow, trees: Sequence[FittedTree]) -> list[int]:
    """Lists the trees whose every visible nut is in the row."""
    own, inside = row.nut_indices, []
    for at, tree in enumerate(trees):
        theirs = tree.row.nut_indices
        if not len(theirs):
            holds = row.kind == "all"
        else:
            holds = len(theirs) <= len(own) and np.array_equal(
                own.take(own.searchsorted(theirs), mode="clip"), theirs
            )
        inside += [at] * holds
    return inside


def _check_trees(trees: Sequence[FittedTree], hand_counts: Sequence[HandCount]) -> None:
    useful = [tree.hand for tree in trees if tree.visible.at_least and tree.hand.nuts]
    if len(useful) < MIN_TREES:
        unused = next(hand for hand in hand_counts if hand not in useful)
        raise WalnutError(
            f"{unused.place}: {unused.group} has no nuts, shows none, or is not wholly in the pictures, "
            "which leaves fewer than two trees for a yield"
        )
    for tree in trees:
        if others := [trees[at] for at in _inside(tree.row, trees) if trees[at] is not tree]:
            raise WalnutError(
                f"{tree.hand.place}: {tree.row.group} holds all the nuts of {others[0].row.group}, "
                "which is also counted by hand: keep one of them"
            )


def _kg_scaler(trees: Sequence[FittedTree], default_g: float | None) -> tuple[_Scaler | None, float | None]:
    """Returns the scaler to kilograms and the mean mass of a nut, if any mass is known."""
    masses_g = [tree.hand.nut_mass_g or default_g for tree in trees]
    if not (known_g := [mass_g for mass_g in masses_g if mass_g]):
        return None, None
    mean_g = float(np.mean(known_g))
    kg = [tree.hand.nuts * (mass_g or mean_g) / 1000 for tree, mass_g in zip(trees, masses_g, strict=True)]
    # The trees that were not weighed all share the error of the others' mean.
    spread = float(np.var(known_g, ddof=1)) / mean_g**2 if len(known_g) > 1 else 0
    scaler = _Scaler(trees, kg, spread * (1 / len(known_g) - 1 / len(trees)))
    return scaler, 1000 * sum(kg) / sum(tree.hand.nuts for tree in trees)
