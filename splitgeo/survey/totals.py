"""The table of regional totals, and the choice of a method for each region."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import format_values, warn
from splitgeo.survey.estimator import SurveyEstimator
from splitgeo.survey.model_based import RegionEstimates
from splitgeo.survey.region_sums import RegionSums
from splitgeo.survey.regional_means import Means, RegionalEstimator, add_margins

#: The minimum plot count for a design-based variance (Brus 2022, Spatial Sampling with R).
MIN_PLOT_COUNT = 6
#: A region with a larger fraction of unmapped area causes a warning.
MAX_UNMAPPED_FRACTION = 0.05


@dataclass(frozen=True, eq=False)
class PlotValues:
    """The plots' values: one column for a number, or an indicator for each of `classes`.

    Attributes:
        predicted: The map's values, made without the plot. NaN is outside the mapped area.
        membership: A 0/1 matrix of shape (regions, plots).
        estimator: None unless the plots are a probability sample.
    """

    observed: Floats
    predicted: Floats | None
    membership: sparse.csr_array
    estimator: SurveyEstimator | None
    classes: np.ndarray | None


def build_totals(
    sums: RegionSums,
    plots: PlotValues,
    estimate_by_model: Callable[[], RegionEstimates],
    level: float,
    *,
    has_estimated_areas: bool = False,
) -> pd.DataFrame:
    """Return a row for each region, or for each region and class.

    Args:
        sums: The first columns of `value_sums`, if it has any, are the map on the plots' scale.
        plots: The plots.
        estimate_by_model: Called only if a region has no design-based estimate.
        level: The confidence level.
        has_estimated_areas: Whether `sums.areas` are sums of design weights.
    """
    _warn_about_unmapped_areas(sums)
    shape = (len(sums.areas), plots.observed.shape[1])
    areas = np.where(sums.areas > 0, sums.areas, np.nan)[:, None]
    mapped_means = np.full(shape, np.nan)
    if sums.value_sums.size:
        mapped_means = sums.value_means[:, : shape[1]]
    membership = plots.membership.astype(float)
    if plots.predicted is not None:
        is_mapped = np.isfinite(plots.predicted).all(axis=1)
        membership = membership @ sparse.diags_array(is_mapped.astype(float))
    plot_counts = membership.sum(axis=1).astype(int)

    # An estimated area of 0 means only that the region has no plots. It has a mean, but no total.
    has_mean = (sums.areas > 0) | has_estimated_areas
    methods = np.where(has_mean, "model-based", "none").astype(object)
    estimates = np.full((len(Means._fields), *shape), np.nan)
    if plots.estimator is not None:
        regional = RegionalEstimator(plots.estimator, membership, level)
        rows = (plot_counts >= MIN_PLOT_COUNT) & (sums.areas > 0)
        methods[rows] = "design-based" if plots.predicted is None else "model-assisted"
        estimates[:, rows] = _estimate_by_design(regional, plots, mapped_means)[:, rows]
    is_model_based = methods == "model-based"
    quantile = special.ndtri((1 + level) / 2)
    if is_model_based.any():
        mean, low, high = estimate_by_model()
        model_estimates = np.array([mean, (high - low) / 2 / quantile, mean - low, high - mean])
        estimates[:, is_model_based] = model_estimates[:, is_model_based]

    means = Means(*estimates)
    mean, mean_low, mean_high = _restrict_to_range(means, plots)
    total_low, total_high = mean_low * areas, mean_high * areas
    if has_estimated_areas:
        correlations = np.transpose(list(map(regional.compute_area_correlations, plots.observed.T)))
        correlations[is_model_based] = 0
        area_low, area_high = np.sort(mean * regional.compute_area_limits()[..., None], axis=0)
        correlations *= np.sign(mean)
        total_low = areas * (mean - add_margins(mean - mean_low, mean - area_low, correlations))
        total_high = areas * (mean + add_margins(mean_high - mean, area_high - mean, correlations))
        total_low = np.maximum(total_low, _get_minimum(plots, mean))
    with np.errstate(divide="ignore", invalid="ignore"):
        relative_margins = (total_high - total_low) / 2 / np.abs(mean * areas)
    columns = {
        "area": sums.areas[:, None],
        "unmapped_area": sums.unmapped_areas[:, None],
        "plot_count": plot_counts[:, None],
        "mapped_mean": mapped_means,
        "mean": mean,
        "mean_low": mean_low,
        "mean_high": mean_high,
        "total": mean * areas,
        "total_low": total_low,
        "total_high": total_high,
        "relative_margin": relative_margins,
        "method": methods[:, None],
        "standard_error": means.standard_error,
    }
    flat_columns = {name: np.broadcast_to(value, shape).ravel() for name, value in columns.items()}
    return _join_regions(sums.frame, flat_columns, plots.classes)


def _estimate_by_design(
    regional: RegionalEstimator, plots: PlotValues, mapped_means: Floats
) -> Floats:
    """Return the fields of `Means`, each of shape (regions, variables)."""
    if plots.predicted is None:
        is_number = plots.classes is None
        estimate = regional.estimate_numbers if is_number else regional.estimate_fractions
        return np.stack([estimate(column) for column in plots.observed.T], axis=-1)
    # A plot without a prediction is in no region, so its residual is arbitrary.
    predicted = np.where(np.isfinite(plots.predicted), plots.predicted, plots.observed)
    if plots.classes is None:
        residuals = [regional.estimate_numbers((plots.observed - predicted)[:, 0])]
    else:
        pairs = zip(plots.observed.T, predicted.T, strict=True)
        residuals = [regional.estimate_differences(*pair) for pair in pairs]
    estimates = np.stack(residuals, axis=-1)
    estimates[0] += mapped_means
    return estimates


def _get_minimum(plots: PlotValues, means: Floats) -> Floats:
    """Return 0 where neither a plot nor the estimate shows that the target can be negative."""
    is_non_negative = (means >= 0) | (plots.classes is not None)
    return np.where(is_non_negative & (plots.observed.min() >= 0), 0, -np.inf)


def _restrict_to_range(means: Means, plots: PlotValues) -> RegionEstimates:
    """Clip to the target's range. An interval extends to cover its margins round a moved mean."""
    minimum = _get_minimum(plots, means.value)
    maximum = np.inf if plots.classes is None else 1
    mean = np.maximum(means.value, minimum)
    if plots.classes is not None:
        mean /= mean.sum(axis=1, keepdims=True)
    low = np.minimum(mean, means.value) - means.lower_margin
    high = np.maximum(mean, means.value) + means.upper_margin
    return RegionEstimates(mean, np.maximum(low, minimum), np.minimum(high, maximum))


def _join_regions(
    regions: pd.DataFrame, columns: dict[str, np.ndarray], classes: np.ndarray | None
) -> pd.DataFrame:
    """Return `columns`, then the regions' own, with the suffix "_region" if a name is in both."""
    frame = regions.rename(columns={name: f"{name}_region" for name in columns})
    if classes is not None:
        frame = frame.iloc[np.repeat(np.arange(len(frame)), len(classes))]
        class_index = pd.Index(np.tile(classes, len(regions)), name="class")
        frame = frame.set_index(class_index, append=True)
    return frame.assign(**columns)[[*columns, *frame.columns]]


def _warn_about_unmapped_areas(sums: RegionSums) -> None:
    is_incomplete = sums.unmapped_areas > MAX_UNMAPPED_FRACTION * (sums.areas + sums.unmapped_areas)
    if is_incomplete.any() and list(sums.frame.index) != ["all"]:
        warn(
            f"Over {MAX_UNMAPPED_FRACTION:.0%} of the area has no prediction in the regions "
            f"{format_values(sums.frame.index[is_incomplete])}. Their totals omit that area, "
            "which is in the column 'unmapped_area'."
        )
