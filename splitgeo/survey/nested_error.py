"""Model-based regional means without locations: the nested-error regression model.

A plot's value is linear in the map's, plus a region's effect and an error (Battese, Harter and
Fuller 1988). The mean squared error is Prasad and Rao's (1990).
"""

import numpy as np
from scipy import sparse, special, stats

from splitgeo.base.arrays import Floats
from splitgeo.survey.model_based import RegionEstimates
from splitgeo.survey.regional_means import RegionalEstimator, divide_or_zero

#: Positive, with a cube and a reciprocal square that are finite and not 0.
MIN_VARIANCE = 1e-75


def estimate_nested_error(
    regional: RegionalEstimator,
    observed: Floats,
    predicted: Floats,
    predicted_means: Floats,
    areas: Floats,
) -> RegionEstimates:
    """Return the empirical best linear unbiased predictors, with the design's weights.

    `predicted` has a row for each plot, and `predicted_means` and `areas` for each region. The
    predictions may have no columns. A plot with NaN in `predicted` must be in no region.
    """
    is_mapped = np.isfinite(predicted).all(axis=1)
    center = predicted[is_mapped].mean(axis=0)
    covariates = np.column_stack([np.ones(len(observed)), np.nan_to_num(predicted - center)])
    region_covariates = np.column_stack([np.ones(len(predicted_means)), predicted_means - center])
    root_weights = np.sqrt(regional.estimator.weights * is_mapped)
    solver = np.linalg.pinv(covariates * root_weights[:, None], rtol=1e-8) * root_weights
    coefficients = solver @ observed
    residuals = observed - covariates @ coefficients
    residual_means = regional.weights @ residuals

    # Kish's effective plot counts.
    counts = divide_or_zero(1, regional.weights.power(2).sum(axis=1))[:, None]
    error_variance, effect_variance, effect_uncertainty = _estimate_variances(
        regional.weights, counts, residuals, residuals[is_mapped].var(axis=0, ddof=1)
    )
    # The fit reflects the large regions, where the plots are. A smaller one averages fewer patches,
    # so its effect's variance is inversely proportional to its area, up to that of one plot.
    typical_area = np.sum(counts[:, 0] * areas) / (counts.sum() or 1)
    size_factors = np.where(areas > 0, np.maximum(divide_or_zero(typical_area, areas), 1), np.inf)
    region_variances = np.minimum(
        np.maximum(effect_variance, MIN_VARIANCE) * size_factors[:, None],
        effect_variance + error_variance,
    )
    combined_variances = counts * region_variances + error_variance
    shrinkage = divide_or_zero(counts * region_variances, combined_variances)
    mean = region_covariates @ coefficients + shrinkage * residual_means

    variances = (1 - shrinkage) * region_variances
    variances += divide_or_zero(
        2 * counts * error_variance**2 * effect_uncertainty, combined_variances**3
    )
    effect_loadings = regional.membership @ solver.T
    sample_covariates = regional.weights @ covariates
    for column in range(observed.shape[1]):
        covariance = error_variance[column] * solver @ solver.T
        covariance += effect_variance[column] * effect_loadings.T @ effect_loadings
        contrasts = region_covariates - shrinkage[:, [column]] * sample_covariates
        variances[:, column] += np.sum(contrasts @ covariance * contrasts, axis=1)
    degrees_of_freedom = regional.estimator.degrees_of_freedom
    margin = special.stdtrit(degrees_of_freedom, (1 + regional.level) / 2) * np.sqrt(variances)
    return RegionEstimates(mean, mean - margin, mean + margin)


def _estimate_variances(
    weights: sparse.csr_array, counts: Floats, residuals: Floats, total_variance: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return moment estimates of the errors' and effects' variances, and the latter's variance."""
    region_count = np.count_nonzero(counts)
    within_degrees = counts.sum() - region_count
    if region_count < 2 or within_degrees < 1:
        # The two variances cannot be separated, and each is at most the total.
        return total_variance, total_variance, np.zeros_like(total_variance)
    means = weights @ residuals
    within_squares = np.sum(counts * (weights @ residuals**2 - means**2), axis=0)
    error_variance = np.maximum(within_squares / within_degrees, MIN_VARIANCE)
    between_squares = np.sum(counts * means**2, axis=0)
    divisor = counts.sum() - np.sum(counts**2) / counts.sum()
    estimate = (between_squares - (region_count - 1) * error_variance) / divisor
    precisions = counts / (counts * np.maximum(estimate, 0) + error_variance)
    uncertainty = 2 / np.sum(precisions**2, axis=0)
    # The estimate is often negative, and 0 would give a region without plots no error of its own.
    # Use the posterior mean for a flat prior on positive values.
    scale = np.sqrt(uncertainty)
    effect_variance = stats.truncnorm.mean(-estimate / scale, np.inf, estimate, scale)
    return error_variance, effect_variance, uncertainty
