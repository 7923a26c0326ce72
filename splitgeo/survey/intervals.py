"""Confidence intervals for design-based estimates.

A class's area is a weighted sum of binomial proportions, one for each stratum. Its interval
inverts tests that use the proportions fitted under the null hypothesis, so a stratum in which no
unit has the class still contributes. Ratios and differences combine two such intervals by the
method of variance estimates recovery (MOVER).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from splitgeo.base.arrays import Bools, Floats
from splitgeo.survey.estimator import Estimate, SurveyEstimator

INTERVALS = ("score", "wald")
#: The search range of the logarithm of the Lagrange multiplier.
LOG_MULTIPLIER_RANGE = (-20.0, 40.0)
#: Wilson's lower limit is too high up to this count: with it, the minimum coverage of a 95%
#: interval for one proportion is 84%. `test_exact_binomial_coverage` checks that it exceeds 92%.
MAX_SMALL_COUNT = 3


class Interval(NamedTuple):
    """One row of a table of estimates."""

    estimate: float
    standard_error: float
    low: float
    high: float


class Indicator(NamedTuple):
    """A condition's value at each unit, and whether each stratum can contain such units."""

    values: Bools
    is_possible: Bools | bool = True


@dataclass(frozen=True)
class IntervalEstimator:
    """Intervals at confidence `level`, by a `method` in INTERVALS."""

    estimator: SurveyEstimator
    level: float
    method: str

    @property
    def normal_quantile(self) -> float:
        return float(special.ndtri((1 + self.level) / 2))

    def compute_symmetric(self, estimate: Estimate) -> Interval:
        """Return Student's interval, or the normal one for method="wald"."""
        quantile = self.normal_quantile
        if self.method != "wald":
            quantile = special.stdtrit(self.estimator.degrees_of_freedom, (1 + self.level) / 2)
        standard_error = self.estimator.compute_standard_error(estimate)
        margin = quantile * standard_error
        value = estimate.value
        return Interval(value, standard_error, value - margin, value + margin)

    def compute_positive(self, estimate: Estimate) -> Interval:
        """Return the interval of a mean loss, which is symmetric on the log scale."""
        interval = self.compute_symmetric(estimate)
        if self.method == "wald" or estimate.value == 0:
            return interval
        factor = np.exp(interval.high / estimate.value - 1)
        return interval._replace(low=estimate.value / factor, high=estimate.value * factor)

    def compute_area(self, indicator: Indicator) -> Interval:
        """Return the interval of the area in which `indicator` is true."""
        estimator = self.estimator
        interval = self.compute_symmetric(estimator.estimate_total(indicator.values))
        if self.method == "wald":
            return interval
        areas = estimator.stratum_areas
        proportions = estimator.sum_by_stratum(estimator.weights * indicator.values) / areas
        corrections = estimator.sum_by_stratum(estimator.corrections) / estimator.sample_sizes
        variances = estimator.compute_stratum_variances(indicator.values) / areas**2
        # A local variance is 0 if no neighbors differ. Use at least that of one discordant unit.
        variances = np.maximum(variances, corrections / estimator.sample_sizes**2)
        # Design variance over the binomial one. Where that is 0 / 0, assume random sampling.
        binomial_variances = proportions * (1 - proportions) / (estimator.sample_sizes - 1)
        design_effects = np.divide(
            variances, binomial_variances, out=corrections.copy(), where=binomial_variances > 0
        )
        is_uncertain = indicator.is_possible & (design_effects > 0)
        sizes = estimator.sample_sizes[is_uncertain] / design_effects[is_uncertain]
        areas = areas[is_uncertain]
        proportions = proportions[is_uncertain]
        lower_margin = compute_lower_margin(proportions, sizes, areas, self.normal_quantile)
        upper_margin = compute_lower_margin(1 - proportions, sizes, areas, self.normal_quantile)
        value = interval.estimate
        return interval._replace(low=max(value - lower_margin, 0), high=value + upper_margin)

    def compute_fraction(self, successes: Indicator, failures: Indicator) -> Interval:
        """Return the interval of the area of `successes` over that of both disjoint conditions."""
        is_counted = successes.values | failures.values
        ratio = self.estimator.estimate_ratio(successes.values, is_counted)
        interval = self.compute_symmetric(ratio)
        if self.method == "wald" or np.isnan(ratio.value):
            return interval
        success_area = self.compute_area(successes)
        is_possible = np.broadcast_to(
            successes.is_possible | failures.is_possible, self.estimator.sample_sizes.shape
        )
        if np.array_equal(is_counted, is_possible[self.estimator.strata]) and np.all(
            successes.is_possible == failures.is_possible
        ):
            # The denominator is a union of strata, so it has no sampling error.
            area = self.estimator.estimate_total(is_counted).value
            return interval._replace(
                low=success_area.low / area, high=min(success_area.high / area, 1)
            )
        failure_area = self.compute_area(failures)
        correlation = self._compute_correlation(successes, failures)
        return interval._replace(
            low=_compute_lower_fraction(success_area, failure_area, correlation),
            high=1 - _compute_lower_fraction(failure_area, success_area, correlation),
        )

    def compute_difference(self, first: Indicator, second: Indicator) -> Interval:
        """Return the interval of the difference between two conditions' proportions of area."""
        difference = self.estimator.estimate_mean(first.values.astype(float) - second.values)
        interval = self.compute_symmetric(difference)
        if self.method == "wald":
            return interval
        first_area = self.compute_area(first)
        second_area = self.compute_area(second)
        correlation = self._compute_correlation(first, second)
        area = self.estimator.stratum_areas.sum()
        return interval._replace(
            low=difference.value - _combine_margins(first_area, second_area, correlation) / area,
            high=difference.value + _combine_margins(second_area, first_area, correlation) / area,
        )

    def _compute_correlation(self, first: Indicator, second: Indicator) -> float:
        first_residuals = self.estimator.compute_residuals(first.values)
        second_residuals = self.estimator.compute_residuals(second.values)
        scale = np.sqrt(np.sum(first_residuals**2) * np.sum(second_residuals**2))
        return float(np.sum(first_residuals * second_residuals) / scale) if scale else 0.0


def compute_lower_margin(
    proportions: Floats, sizes: Floats, areas: Floats, quantile: float
) -> float:
    """Return the distance from `areas @ proportions` to its lower confidence limit.

    `proportions` are independent binomial estimates from `sizes` trials.
    """
    if not proportions.any():
        return 0.0
    slopes = areas / areas.sum() / sizes

    def fit_proportions(log_multiplier: float) -> Floats:
        """Maximize the likelihood, less a Lagrange multiplier times the total."""
        penalty = np.exp(log_multiplier) * slopes
        discriminant = (1 - penalty) ** 2 + 4 * penalty * (1 - proportions)
        return np.minimum(2 * proportions / (1 + penalty + np.sqrt(discriminant)), 1)

    def compute_excess(log_multiplier: float) -> float:
        fitted = fit_proportions(log_multiplier)
        return compute_test_statistic(proportions, fitted, sizes) - quantile**2

    root = optimize.brentq(compute_excess, *LOG_MULTIPLIER_RANGE)
    return float(np.sum(areas * (proportions - fit_proportions(root))))


def compute_test_statistic(proportions: Floats, fitted: Floats, sizes: Floats) -> float:
    """Return the sum of the strata's score statistics.

    That test rejects too often at small counts, where the likelihood ratio is used if smaller.
    """
    variances = np.maximum(fitted * (1 - fitted), np.finfo(float).eps)
    scores = (proportions - fitted) ** 2 / variances
    divergences = special.rel_entr(proportions, fitted)
    divergences += special.rel_entr(1 - proportions, 1 - fitted)
    is_small_count = np.round(proportions * sizes) <= MAX_SMALL_COUNT
    statistics = np.where(is_small_count, np.minimum(scores, 2 * divergences), scores)
    return float(np.sum(sizes * statistics))


def _combine_margins(
    first: Interval, second: Interval, correlation: float, weights: tuple[float, float] = (1, 1)
) -> float:
    """Return MOVER's lower margin of `weights[0] * first - weights[1] * second`."""
    first_margin = weights[0] * (first.estimate - first.low)
    second_margin = weights[1] * (second.high - second.estimate)
    variance = first_margin**2 + second_margin**2 - 2 * correlation * first_margin * second_margin
    return float(np.sqrt(max(variance, 0)))


def _compute_lower_fraction(successes: Interval, failures: Interval, correlation: float) -> float:
    """Return the fraction R at which the lower limit of (1 - R) successes - R failures is 0."""
    total = successes.estimate + failures.estimate
    estimate = successes.estimate / total

    def compute_lower_limit(fraction: float) -> float:
        margin = _combine_margins(successes, failures, correlation, (1 - fraction, fraction))
        return (estimate - fraction) * total - margin

    if successes.low == 0:
        return 0.0
    return optimize.brentq(compute_lower_limit, 0, estimate)
