"""Design-based means of many regions at once, with their margins of error."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from splitgeo.base.arrays import Floats
from splitgeo.survey.estimator import SurveyEstimator
from splitgeo.survey.intervals import MAX_SMALL_COUNT


class Means(NamedTuple):
    """Estimates, their standard errors, and the distances to their confidence limits."""

    value: Floats
    standard_error: Floats
    lower_margin: Floats
    upper_margin: Floats


@dataclass(frozen=True, eq=False)
class RegionalEstimator:
    """The ratio estimator in each row of the 0/1 (regions, plots) `membership`."""

    estimator: SurveyEstimator
    membership: sparse.csr_array
    level: float

    @cached_property
    def weights(self) -> sparse.csr_array:
        """The design weights, scaled to sum to 1 in each region."""
        areas = self.membership @ self.estimator.weights
        weights = self.membership @ sparse.diags_array(self.estimator.weights)
        return sparse.csr_array(sparse.diags_array(divide_or_zero(1, areas)) @ weights)

    @cached_property
    def area_variances(self) -> Floats:
        """The relative variance of each region's estimated area."""
        return self.estimator.compute_variances(self.weights)

    def estimate_numbers(self, values: Floats) -> Means:
        """Return the means of `values`, with Student's intervals on Kish's effective size."""
        variances = self._compute_variances(values)
        # Equal values, such as a few plots without trees, are no evidence of zero variance.
        pooled_variances = values.var(ddof=1) * self._unit_variances
        is_constant = variances <= np.finfo(float).eps * pooled_variances
        # Nor are nearly equal ones, so the pooled variance counts as at least one plot's worth.
        variances = np.maximum(variances, pooled_variances * self._squared_weight_sums)
        standard_errors = np.sqrt(np.where(is_constant, pooled_variances, variances))
        degrees_of_freedom = np.maximum(divide_or_zero(1, self._squared_weight_sums) - 1, 1)
        margins = special.stdtrit(degrees_of_freedom, (1 + self.level) / 2) * standard_errors
        return Means(self.weights @ values, standard_errors, margins, margins)

    def estimate_fractions(self, is_true: Floats) -> Means:
        """Return the means of a 0/1 indicator, with score intervals."""
        variances = self._compute_variances(is_true)
        return Means(
            self.weights @ is_true,
            np.sqrt(variances),
            self._compute_lower_margins(is_true, variances),
            self._compute_lower_margins(1 - is_true, variances),
        )

    def estimate_differences(self, observed: Floats, predicted: Floats) -> Means:
        """Return the mean differences of two indicators: omission minus commission, by MOVER."""
        omission = self.estimate_fractions(observed * (1 - predicted))
        commission = self.estimate_fractions(predicted * (1 - observed))
        variances = self._compute_variances(observed - predicted)
        correlations = _compute_correlations(
            omission.standard_error**2, commission.standard_error**2, variances
        )
        return Means(
            omission.value - commission.value,
            np.sqrt(variances),
            add_margins(omission.lower_margin, commission.upper_margin, correlations),
            add_margins(omission.upper_margin, commission.lower_margin, correlations),
        )

    def compute_area_limits(self) -> Floats:
        """Return the (2, regions) confidence limits of the estimated areas, relative to them.

        The lower is on the log scale. The upper is a score limit, in steps of the whole sample's
        weights: a region may extend into a sparsely sampled stratum and have no plot there.
        """
        quantile = special.ndtri((1 + self.level) / 2)
        margins = quantile * np.sqrt(self.area_variances)
        weights = self.estimator.weights
        step = np.average(weights * self.estimator.corrections, weights=weights)
        areas = self.membership @ weights
        shifts = quantile**2 / 2 * step * (divide_or_zero(1, areas) - 1 / weights.sum())
        # The area of a union of strata has no variance, up to rounding.
        shifts[self.area_variances <= 1e-9 * self._unit_variances] = 0
        return np.array([np.exp(-margins), 1 + shifts + np.hypot(shifts, margins)])

    def compute_area_correlations(self, values: Floats) -> Floats:
        """Return the correlation of each region's mean of `values` with its estimated area."""
        linearized = self._linearize(values / (values.std() or 1))
        return _compute_correlations(
            self.estimator.compute_variances(linearized),
            self.area_variances,
            self.estimator.compute_variances(linearized + self.weights),
        )

    @cached_property
    def _squared_weight_sums(self) -> Floats:
        return self.weights.power(2).sum(axis=1)

    @cached_property
    def _unit_variances(self) -> Floats:
        """The variance of the mean of independent values with variance 1."""
        return self.weights.power(2) @ self.estimator.corrections

    def _linearize(self, values: Floats) -> sparse.csr_array:
        means = sparse.diags_array(self.weights @ values)
        return self.weights @ sparse.diags_array(values) - means @ self.weights

    def _compute_variances(self, values: Floats) -> Floats:
        """Return the means' variances, allowing for the degree of freedom that each mean takes.

        A union of strata needs no allowance. For a simple random sample the result is s² / n of
        the region's own plots.
        """
        lost_degrees = np.minimum(divide_or_zero(self.area_variances, self._unit_variances), 1)
        variances = self.estimator.compute_variances(self._linearize(values))
        return divide_or_zero(variances, 1 - lost_degrees * self._squared_weight_sums)

    def _compute_lower_margins(self, is_true: Floats, variances: Floats) -> Floats:
        """Return Wilson's lower margins, for the design's variance.

        Under a lower hypothesis the variance changes as a binomial one does, in steps of the
        weight of a plot at which `is_true` is 1.
        """
        fractions = self.weights @ is_true
        squared_weights = self.weights.power(2) @ (is_true * self.estimator.corrections)
        steps = divide_or_zero(squared_weights, fractions)
        squared_quantile = special.ndtri((1 + self.level) / 2) ** 2
        scale = squared_quantile * steps
        shift = scale * (fractions - 0.5)
        root = np.sqrt(shift**2 + (1 + scale) * squared_quantile * variances)
        # If these plots fill their strata the variance is 0, but the margin is that of n in n.
        minimum = divide_or_zero(fractions * scale, fractions + scale)
        margins = np.clip((shift + root) / (1 + scale), minimum, fractions)
        # At small counts, use the one-sided Poisson limit (Brown, Cai and DasGupta 2001).
        counts = divide_or_zero(fractions, steps)
        rows = np.flatnonzero((counts > 0) & (counts.round() <= MAX_SMALL_COUNT))
        limits = steps[rows] * special.gammaincinv(counts[rows], 1 - self.level)
        margins[rows] = np.maximum(margins[rows], fractions[rows] - limits)
        return margins


def add_margins(first: Floats, second: Floats, correlations: Floats) -> Floats:
    """Return the margin of a sum, by the method of variance estimates recovery (MOVER)."""
    return np.sqrt(np.maximum(first**2 + second**2 + 2 * correlations * first * second, 0))


def divide_or_zero(numerators: Floats | float, denominators: Floats) -> Floats:
    return numerators / np.where(denominators > 0, denominators, np.inf)


def _compute_correlations(first: Floats, second: Floats, combined: Floats) -> Floats:
    """Return correlations from the variances of two terms and of their sum."""
    return np.clip(divide_or_zero(combined - first - second, 2 * np.sqrt(first * second)), -1, 1)
