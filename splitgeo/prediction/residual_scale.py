"""A regression of the out-of-fold errors' magnitude on covariates that are cheap at any cell."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.linear_model import TweedieRegressor

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.index.feature_index import FeatureIndex

# Fitted by benchmarks/study/fit_error_model.py.
#: Between 1 and 2, the distribution is compound Poisson-gamma, which allows errors of exactly 0.
TWEEDIE_POWER = 1.8
#: The ridge penalty on the standardized slopes, in plots.
RIDGE_PENALTY = 60
#: This fraction of a covariate's mean is added to it, so that its logarithm is finite at 0.
LOG_OFFSET_FRACTION = 0.2

# Policy. The same script reports the gain from less restrictive values.
#: For speed, only this many grid nodes have a non-zero kernel weight.
NEIGHBOR_COUNT = 8
#: The grid spacing, as a fraction of the median test distance. A finer grid gives sharper edges.
GRID_SPACING_FRACTION = 0.5
#: The global mean has the weight of a node this many spacings away, so that edges end there.
GLOBAL_MEAN_DISTANCE = 6

#: Disclosure policy: scales are clipped from below at this quantile of the fitted ones. Plot cells
#: have the smallest, and are under a fifth of the clipped cells if they are under 5% of the map.
MIN_SCALE_QUANTILE = 0.25
#: Numerical guard: the intercept if all errors are 0. The scale is then negligible, but positive.
ZERO_ERROR_INTERCEPT = -300
#: The number of covariates that `KernelSmoother.compute_covariates` returns.
SPATIAL_COVARIATE_COUNT = 2


@dataclass(frozen=True, eq=False)
class PlotGrid:
    """The rows, snapped to the nodes of a square grid.

    A cluster occupies few nodes, so a cell's nearest nodes span several clusters. The covariates
    also disclose no location more precisely than `spacing`.

    Attributes:
        nodes: The occupied nodes, in units of `spacing`.
        node_indices: The node of each row.
        values: The rows' targets, from `encode_target`.
    """

    spacing: float
    nodes: Floats
    node_indices: Ints
    values: Floats

    @classmethod
    def from_points(
        cls, points: Floats, values: Floats, plot_spacing: float, test_distance: float
    ) -> PlotGrid:
        """Snap `points` to a grid no finer than `plot_spacing`. The distances are medians."""
        # Both distances are 0 if all plots share one location, and any spacing then serves.
        spacing = max(plot_spacing, GRID_SPACING_FRACTION * test_distance) or 1.0
        snapped = pd.DataFrame(np.round(points / spacing))
        groups = snapped.groupby(list(snapped))  # np.unique(axis=0) is several times slower.
        nodes = groups.size().index.to_frame().to_numpy()
        return cls(spacing, nodes, groups.ngroup().to_numpy(), values)

    def build_smoother(self, rows: Ints) -> KernelSmoother:
        """Return a smoother of the targets of `rows`."""
        node_indices = self.node_indices[rows]
        counts = np.bincount(node_indices)
        occupied = np.flatnonzero(counts)
        sums = np.array([np.bincount(node_indices, column) for column in self.values[rows].T])
        node_means = sums[:, occupied] / counts[occupied]
        index = FeatureIndex(self.nodes[occupied])
        return KernelSmoother(self.spacing, index, node_means, node_means.mean(axis=1))


@dataclass(frozen=True, eq=False)
class KernelSmoother:
    """Computes spatial covariates that are continuous in the query's location.

    Attributes:
        index: The occupied grid nodes, in units of `spacing`.
        node_means: The mean target at each node, of shape (target columns, nodes).
        global_means: Their mean over the nodes.
    """

    spacing: float
    index: FeatureIndex
    node_means: Floats
    global_means: Floats

    def compute_covariates(self, queries: Floats, predicted: Floats) -> list[Floats]:
        """Return a soft minimum distance, and the squared deviation from the local mean target.

        The local mean is a modified Shepard interpolation: a node's weight and its gradient reach
        0 where it leaves the NEIGHBOR_COUNT nearest. Far from all nodes, it is the global mean.
        """
        neighbors = self.index.query(queries / self.spacing, NEIGHBOR_COUNT + 1)
        kernel = 1 / (1 + np.square(neighbors.distances))
        soft_distances = self.spacing / np.einsum("qk,qk->q", kernel, kernel) ** 0.25

        weights = np.square(kernel - kernel[:, -1:])
        global_weight = (1 + GLOBAL_MEAN_DISTANCE**2) ** -2
        sums = np.einsum("qk,cqk->cq", weights, self.node_means.take(neighbors.rows, axis=1))
        sums += global_weight * self.global_means[:, None]
        local_means = sums / (np.einsum("qk->q", weights) + global_weight)
        return [soft_distances, np.square(predicted.T - local_means).sum(axis=0)]


@dataclass(frozen=True, eq=False)
class ResidualScaleModel:
    """A Tweedie regression of the absolute errors, with a log link.

    Its terms are the logarithms of non-negative covariates. For a regressor, they also include the
    prediction and its absolute deviation from the mean prediction.

    Attributes:
        log_offsets: The constant added to each covariate before its logarithm is taken.
        term_limits: The range of each term, of shape (2, terms). Log terms are unlimited.
        coefficients: The intercept, followed by the slope of each term.
        min_scale: The lower limit of the predicted scale.
        error_factor: The ratio of the expected error to the scale.
        conformity_scores: The sorted ratios of error to cross-fitted scale. Empty for a classifier.
        cumulative_weights: The fraction of the total weight up to each of `conformity_scores`.
    """

    log_offsets: Floats
    mean_prediction: float
    term_limits: Floats
    coefficients: Floats
    min_scale: float
    error_factor: float
    conformity_scores: Floats
    cumulative_weights: Floats

    @classmethod
    def fit(
        cls,
        covariates: Floats,
        predicted: Floats | None,
        errors: Floats,
        weights: Floats,
        parts: Ints,
        plot_weights: Floats,
        map_like: slice,
    ) -> ResidualScaleModel:
        """Fit the model to out-of-fold predictions.

        Args:
            covariates: Of shape (covariates, predictions).
            predicted: A regressor's predictions, or None for a classifier.
            errors: The absolute residuals, or the 0/1 losses.
            weights: The weight of each prediction.
            parts: The cross-fitting part of each prediction.
            plot_weights: The sum of `weights` for each plot, which may be predicted several times.
            map_like: The predictions whose test distances are closest to a map's.
        """
        has_nonzero = covariates.any(axis=1)
        log_offsets = np.where(has_nonzero, LOG_OFFSET_FRACTION * covariates.mean(axis=1), 1)
        mean_prediction = 0.0 if predicted is None else float(predicted.mean())
        terms = _build_terms(covariates, log_offsets, predicted, mean_prediction)
        term_limits = np.array([terms.min(axis=1), terms.max(axis=1)])
        # A log term extrapolates as a power law, but a linear term would do so exponentially.
        term_limits[:, : len(covariates)] = [[-np.inf], [np.inf]]

        # The variance of a rare 0/1 loss equals its mean, which is a power of 1.
        power = 1 if predicted is None else TWEEDIE_POWER
        coefficients = _fit_coefficients(terms, errors, weights, parts >= 0, power)
        scales = _compute_scales(coefficients, terms)
        min_scale = float(np.quantile(scales[map_like], MIN_SCALE_QUANTILE))
        scales = np.maximum(scales, min_scale)

        if predicted is None:
            error_factor = (weights @ errors) / (weights @ scales)
        else:
            error_factor = np.sqrt((weights @ errors**2) / (weights @ scales**2))
        model = cls(
            log_offsets=log_offsets,
            mean_prediction=mean_prediction,
            term_limits=term_limits,
            coefficients=coefficients,
            min_scale=min_scale,
            error_factor=float(error_factor),
            conformity_scores=np.empty(0),
            cumulative_weights=np.empty(0),
        )
        if predicted is None:
            return model

        # Cross-fitted scales ignore min_scale, so clipping widens some intervals and narrows none.
        for part in np.unique(parts):
            in_part = parts == part
            if errors[~in_part].any():
                cross_fitted = _fit_coefficients(terms, errors, weights, ~in_part, power)
                scales[in_part] = _compute_scales(cross_fitted, terms[:, in_part])
        conformity_scores = errors / scales
        order = np.argsort(conformity_scores)
        # As in conformal prediction, the new cell counts as one more plot, with the largest error.
        new_cell_weight = np.average(plot_weights, weights=plot_weights)
        return replace(
            model,
            conformity_scores=conformity_scores[order],
            cumulative_weights=weights[order].cumsum() / (weights.sum() + new_cell_weight),
        )

    def predict(self, covariates: Floats, predicted: Floats | None) -> Floats:
        """Return the scale of the error of each prediction. The arguments are as for `fit`."""
        terms = _build_terms(covariates, self.log_offsets, predicted, self.mean_prediction)
        terms.clip(*self.term_limits[:, :, None], out=terms)
        return np.maximum(_compute_scales(self.coefficients, terms), self.min_scale)

    def get_quantile(self, level: float) -> float:
        """Return the `level` quantile of error over scale. Raise InputError if it is undefined."""
        max_level = round(float(self.cumulative_weights[-1]), 9)
        if level > max_level:
            required_count = math.ceil(round(level / (1 - level), 6))
            effective_count = max_level / (1 - max_level)
            raise InputError(
                f"level={level} needs at least {required_count:,} test locations, but their "
                f"effective number is {effective_count:,.1f}.",
                f"Pass level={math.floor(max_level * 1000) / 1000} or less, or test more plots.",
            )
        index = np.searchsorted(self.cumulative_weights, level)
        return float(self.conformity_scores.take(index, mode="clip"))


def _build_terms(
    covariates: Floats, log_offsets: Floats, predicted: Floats | None, mean_prediction: float
) -> Floats:
    log_covariates = np.log(covariates + log_offsets[:, None])
    if predicted is None:
        return log_covariates
    return np.vstack([log_covariates, predicted, np.abs(predicted - mean_prediction)])


def _compute_scales(coefficients: Floats, terms: Floats) -> Floats:
    return np.exp(coefficients[0] + coefficients[1:] @ terms)


def _fit_coefficients(
    terms: Floats, errors: Floats, weights: Floats, mask: Bools, power: float
) -> Floats:
    """Fit the intercept and slopes on the predictions in `mask`."""
    errors = errors[mask]
    weights = weights[mask]
    if weights @ errors == 0:
        return np.r_[ZERO_ERROR_INTERCEPT, np.zeros(len(terms))]
    mean_error = np.average(errors, weights=weights)
    means = terms.mean(axis=1)
    stds = np.where(np.ptp(terms, axis=1), terms.std(axis=1), np.inf)  # A constant gets no slope.
    alpha = RIDGE_PENALTY / weights.sum()
    model = TweedieRegressor(power=power, alpha=alpha, solver="newton-cholesky")
    model.fit((terms.T[mask] - means) / stds, errors / mean_error, weights)
    slopes = model.coef_ / stds
    return np.r_[model.intercept_ + np.log(mean_error) - slopes @ means, slopes]
