"""Charts of variograms, errors by distance, fold scores and the dissimilarity index."""

from collections.abc import Hashable, Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from splitgeo.base.arrays import Floats
from splitgeo.base.number_format import format_number
from splitgeo.plotting import style
from splitgeo.plotting.style import BLUE, FOREGROUND_COLOR, MISSING_COLOR, RED

MAX_LEGEND_VARIABLES = 12
MAX_BINS = 8
MIN_BIN_SIZE = 25


def draw_variogram(
    lags: Floats,
    model_lags: Floats,
    curves: Mapping[Hashable, tuple[Floats, Floats]],
    effective_range: float,
    label: str,
    in_meters: bool,
    ax: Axes | None = None,
) -> Axes:
    """Draw empirical and fitted variograms, with a vertical line at `effective_range`.

    Args:
        lags: The distances of the empirical semivariances.
        model_lags: The distances at which the models were evaluated.
        curves: By variable: the empirical and the fitted semivariances.
        effective_range: The autocorrelation range.
        label: The legend label of the range.
        in_meters: Whether the distances are in meters.
        ax: The axes to draw on.
    """
    ax = style.ensure_axes(ax)
    is_normalized = len(curves) > 1
    unit, suffix = style.choose_distance_unit(model_lags[-1], in_meters)
    colors = style.get_series_colors(len(curves))
    handles = [
        ax.axvline(effective_range / unit, color=FOREGROUND_COLOR, lw=0.9, ls="--", label=label)
    ]
    for (name, (empirical, fitted)), color in zip(curves.items(), colors, strict=True):
        sill = (fitted[-1] or 1) if is_normalized else 1
        ax.plot(lags / unit, empirical / sill, "o", ms=3.5, mew=0, color=color)
        ax.plot(model_lags / unit, fitted / sill, lw=1.1, color=color)
        if len(curves) <= MAX_LEGEND_VARIABLES:
            handles.append(style.build_dot_handle(color, name))
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    y_label = "Semivariance / sill" if is_normalized else "Semivariance"
    return style.finish_chart(ax, f"Distance{suffix}", y_label, handles)


def draw_error_by_distance(
    series: Mapping[str, tuple[Floats, Floats, Floats]],
    domain: tuple[Floats, Floats] | None,
    power: float,
    label: str,
    in_meters: bool,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean loss, raised to `power`, in bins of distance to the training data.

    Args:
        series: The distances, losses and weights of each named set of predictions.
        domain: The distance and expected loss of each location in the domain.
        power: 0.5 to show the root of a squared loss, else 1.
        label: The y axis label.
        in_meters: Whether the distances are in meters.
        ax: The axes to draw on.
    """
    ax = style.ensure_axes(ax)
    handles: list[Artist] = []
    max_distance = max(distances.max() for distances, _, _ in series.values())
    unit, suffix = style.choose_distance_unit(max_distance, in_meters)
    series_options: list[style.ArtistOptions] = [
        {"color": RED, "zorder": 4},
        {"color": style.AXIS_COLOR, "mfc": "white"},
    ]
    for (name, arrays), options in zip(series.items(), series_options, strict=False):
        distances, losses = _average_by_distance(*arrays, MAX_BINS)
        handles += ax.plot(distances / unit, losses**power, "o", ms=5, label=name, **options)
    if domain is not None:
        distances, losses = _average_by_distance(*domain, np.ones(len(domain[0])), 3 * MAX_BINS)
        name = "Expected over the domain"
        handles += ax.plot(
            distances / unit, losses**power, color=BLUE, marker=".", ms=3, label=name
        )
        counts, edges = np.histogram(domain[0] / unit, 40)
        heights = 0.2 * counts / counts.max()
        ax.stairs(
            heights, edges, fill=True, color=MISSING_COLOR, transform=ax.get_xaxis_transform()
        )
        handles.append(Patch(color=MISSING_COLOR, label="Distances in the domain"))
    max_loss = max(np.asarray(line.get_ydata()).max() for line in ax.lines)
    ax.set_xlim(left=0)
    ax.set_ylim(0, 1.1 * max_loss or 1)
    return style.finish_chart(ax, f"Distance to the nearest training row{suffix}", label, handles)


def draw_fold_scores(
    split_indices: ArrayLike, scores: Floats, estimate: float, label: str, ax: Axes | None
) -> Axes:
    """Draw each split's score, with a horizontal line at `estimate`."""
    ax = style.ensure_axes(ax)
    sign, label = style.format_score_axis(label)
    handles = ax.plot(split_indices, sign * scores, "o", ms=4, mew=0, color=RED, label="Per split")
    estimate_label = f"Estimate: {format_number(sign * estimate, 4)}"
    handles.append(ax.axhline(sign * estimate, color=BLUE, lw=1.1, label=estimate_label))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return style.finish_chart(ax, "Split", label, handles)


def draw_dissimilarity_index(
    new_values: Floats, training_values: Floats, threshold: float, ax: Axes | None = None
) -> Axes:
    """Draw histograms of the dissimilarity index of new and training rows, with `threshold`."""
    ax = style.ensure_axes(ax)
    handles: list[Artist] = []
    # Outliers are clipped into the last bin, so that they do not compress the others.
    max_value = max(np.quantile(new_values, 0.995), 1.2 * threshold) or 1
    for values, color, name in (
        (training_values, BLUE, "Training data (cross-validated)"),
        (new_values, RED, "New data"),
    ):
        counts, edges = np.histogram(values.clip(max=max_value), 40, (0, max_value))
        ax.stairs(counts / len(values), edges, fill=True, color=color, alpha=0.55)
        handles.append(Patch(color=color, alpha=0.55, label=name))
    label = f"Threshold: {threshold:.3g}"
    handles.append(ax.axvline(threshold, color=FOREGROUND_COLOR, lw=0.9, ls="--", label=label))
    return style.finish_chart(ax, "Dissimilarity index", "Proportion of rows", handles)


def _average_by_distance(
    distances: Floats, losses: Floats, weights: Floats, max_bins: int
) -> tuple[Floats, Floats]:
    """Return the weighted mean distance and loss in each quantile bin of `distances`."""
    bin_count = int(np.clip(len(distances) // MIN_BIN_SIZE, 1, max_bins))
    edges = np.quantile(distances, np.arange(1, bin_count) / bin_count)
    bins = np.searchsorted(edges * (1 + 1e-6), distances)  # Keeps a grid's ties in one bin.
    if np.count_nonzero(bins == bins.max()) < MIN_BIN_SIZE / 2:
        bins = np.minimum(bins, bins[bins < bins.max()].max(initial=0))
    totals = np.bincount(bins, weights)
    has_weight = totals > 0
    mean_distances = np.bincount(bins, weights * distances)[has_weight] / totals[has_weight]
    mean_losses = np.bincount(bins, weights * losses)[has_weight] / totals[has_weight]
    return mean_distances, mean_losses
