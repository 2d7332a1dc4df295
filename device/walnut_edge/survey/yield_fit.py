"""Scales visible nuts up to a yield, by the ratio that a few trees counted by hand show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.special import stdtrit  # the quantiles of Student's t

CONFIDENCE: Final = 0.9


@dataclass(frozen=True)
class Estimate:
    """A value and its 90% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class RatioFit:
    """The ratio estimator of survey sampling. Its variances are of logarithms, and so relative."""

    ratio: float  # the true amount for each visible nut
    ratio_variance: float
    tree_variance: float  # of one tree about the ratio
    visible_per_tree: float
    t_quantile: float

    @property
    def ratio_estimate(self) -> Estimate:
        return self._with_interval(self.ratio, self.ratio_variance)

    def predict(self, visible: float) -> Estimate:
        """Estimates the true amount on trees that were not in the fit, and that show this many nuts."""
        if visible <= 0:
            # Seeing none is no proof of none: this many would show none once in twenty times.
            return Estimate(0, 0, -math.log((1 - CONFIDENCE) / 2) * self.ratio_estimate.high)
        trees = max(1, visible / self.visible_per_tree)
        # Far fewer nuts than a fitted tree showed add the noise of a small count.
        small_count_variance = max(0, 1 / visible - 3 / self.visible_per_tree)
        variance = self.ratio_variance + self.tree_variance / trees + small_count_variance
        return self._with_interval(self.ratio * visible, variance)

    def _with_interval(self, value: float, variance: float) -> Estimate:
        """The interval is even on a log scale, because the errors multiply and a yield is never negative."""
        factor = math.exp(self.t_quantile * math.sqrt(variance))
        return Estimate(value, value / factor, value * factor)


def fit_ratio(visible: Sequence[float], true: Sequence[float], extra_variance: float = 0) -> RatioFit:
    """Fits true = ratio x visible. At least two trees must have both above zero.

    `extra_variance` is any relative error that all of `true` share.
    """
    x, y = np.array(visible, float), np.array(true, float)
    ratio = y.sum() / x.sum()
    # Each tree's residual is from the fit to the others (HC3), since a few trees fit themselves too well.
    squared_residuals = ((y - ratio * x) / (1 - x / x.sum())) ** 2
    bearing = (x > 0) & (y > 0)
    log_residuals = np.log(y[bearing] / (ratio * x[bearing]))
    return RatioFit(
        ratio=float(ratio),
        ratio_variance=float(squared_residuals.sum() / y.sum() ** 2) + extra_variance,
        tree_variance=float((log_residuals**2).sum() / (bearing.sum() - 1)),
        visible_per_tree=float((x**2).sum() / x.sum()),
        t_quantile=float(stdtrit(len(x) - 1, (1 + CONFIDENCE) / 2)),
    )
