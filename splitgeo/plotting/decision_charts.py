"""Charts for model, feature and scheme selection, and for error analysis."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import NullLocator

from splitgeo.base.number_format import format_number
from splitgeo.plotting import style
from splitgeo.plotting.style import AXIS_COLOR, BLUE, RED

CURVE_OPTIONS: style.ArtistOptions = {"marker": "o", "ms": 5, "mew": 0, "lw": 1.1}
MAX_FEATURES = 30
MAX_ANNOTATED_CLASSES = 15


def draw_importance(table: pd.DataFrame, label: str, ax: Axes | None = None) -> Axes:
    """Draw the permutation importance and interval of the first MAX_FEATURES rows of `table`."""
    top = table.head(MAX_FEATURES)
    positions = range(len(top))
    ax = _create_category_axes(top.index, ax)
    ax.axvline(0, color=AXIS_COLOR, lw=0.7)
    bars = ax.hlines(positions, top["low"], top["high"], BLUE, lw=1.2, label="95% interval")
    ax.plot(top["importance"], positions, "o", ms=5, mew=0, color=BLUE)
    if len(top) < len(table):
        style.set_title(ax, f"The first {len(top)} of {len(table):,} features")
    change = "Increase" if label.startswith("neg_") else "Decrease"
    x_label = f"{change} in {label.removeprefix('neg_').replace('_', ' ')} when permuted"
    return style.finish_chart(ax, style.escape_text(x_label), "", [bars])


def draw_models(table: pd.DataFrame, label: str, ax: Axes | None = None) -> Axes:
    """Draw each model's score and interval, and the interval of its difference from the best."""
    ax = _create_category_axes(table.index, ax)
    positions = np.arange(len(table))
    sign, label = style.format_score_axis(label)
    table = sign * table.select_dtypes("number")
    handles = [
        ax.hlines(positions, table["low"], table["high"], AXIS_COLOR, lw=0.9, label="95% interval")
    ]
    if "difference" in table:
        best = (table["estimate"] - table["difference"]).to_numpy()
        low = best + table["difference_low"]
        high = best + table["difference_high"]
        paired_label = "95% interval of the paired difference"
        handles += [
            ax.hlines(positions, low, high, BLUE, lw=5, alpha=0.4, label=paired_label),
            ax.vlines(best, positions - 0.5, positions + 0.5, RED, lw=0.9, label="Best score"),
        ]
    ax.plot(table["estimate"], positions, "o", ms=5, mew=0, color=BLUE, zorder=4)
    return style.finish_chart(ax, style.escape_text(label), "", handles)


def draw_schemes(
    curves: Mapping[Hashable, Mapping[Hashable, tuple[float, float, float, float]]],
    domain_distance: float | None,
    label: str,
    in_meters: bool,
    ax: Axes | None = None,
) -> Axes:
    """Draw scores against the distance from test rows to training rows.

    Args:
        curves: By model and scheme: the distance, the score and the bounds of its interval.
        domain_distance: The distance from the domain to the samples, drawn as a vertical line.
        label: The name of the score.
        in_meters: Whether the distances are in meters.
        ax: The axes to draw on.
    """
    ax = style.ensure_axes(ax)
    handles: list[Artist] = []
    sign, label = style.format_score_axis(label)
    first_curve = next(iter(curves.values()))
    scheme_distances = {scheme: point[0] for scheme, point in first_curve.items()}
    max_distance = max(*scheme_distances.values(), domain_distance or 0)
    unit, suffix = style.choose_distance_unit(max_distance, in_meters)
    colors = style.get_series_colors(len(curves))
    for (model, points), color in zip(curves.items(), colors, strict=True):
        distances, scores, low, high = (np.array(sorted(points.values())) * (1, sign, sign, sign)).T
        x = distances / unit
        ax.fill_between(x, low, high, color=color, alpha=0.12, lw=0)
        handles += ax.plot(x, scores, color=color, label=style.escape_text(model), **CURVE_OPTIONS)
    top_axis = ax.secondary_xaxis("top")
    positions = {scheme: distance / unit for scheme, distance in scheme_distances.items()}
    top_axis.set_xticks(*_merge_ticks(positions, max_distance / unit / 40))
    top_axis.tick_params(labelsize=style.FONT_SIZE, color=AXIS_COLOR, labelrotation=40)
    for text in top_axis.get_xticklabels():
        text.set(ha="left", rotation_mode="anchor")
    top_axis.spines["top"].set_visible(False)
    if domain_distance is not None:
        line = ax.axvline(domain_distance / unit, color=RED, lw=1.1, ls="--")
        line.set_label("Median distance in the domain")
        handles.append(line)
    ax.set_xlim(left=0)
    x_label = f"Median distance from a test row to the nearest training row{suffix}"
    return style.finish_chart(ax, x_label, label, handles)


def draw_scales(
    table: pd.DataFrame, lengths: Sequence[float], in_meters: bool, ax: Axes | None = None
) -> Axes:
    """Draw the first score of `table` against `lengths`, the widths of the aggregation cells."""
    ax = style.ensure_axes(ax)
    sign, label = style.format_score_axis(table.columns[0])
    order = np.argsort(lengths)
    unit, suffix = style.choose_distance_unit(max(lengths), in_meters)
    widths = np.asarray(lengths)[order] / unit
    scores = sign * table.iloc[order, 0]
    handles = ax.plot(widths, scores, color=BLUE, label="Hexagon means", **CURVE_OPTIONS)
    ax.set_xscale("log")
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xticks(widths, map(format_number, widths))
    return style.finish_chart(ax, f"Hexagon width{suffix}", label, handles)


def draw_confusion(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw a confusion matrix, with each count shaded by its fraction of the observed class."""
    size = min(2.6 + 0.35 * len(table), style.PAGE_WIDTH)
    ax = style.ensure_axes(ax, (size, size))
    counts = table.to_numpy()
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    ax.imshow(fractions, LinearSegmentedColormap.from_list("", ["white", BLUE]), vmin=0, vmax=1)
    if len(table) <= MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if fractions[row, column] > 0.6 else style.FOREGROUND_COLOR
            text = format_number(count)
            ax.text(column, row, text, ha="center", va="center", color=color, size=style.FONT_SIZE)
    names = list(map(style.escape_text, table.index))
    ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), names)
    ax.set_xlabel("Predicted", fontsize=style.FONT_SIZE)
    ax.set_ylabel("Observed", fontsize=style.FONT_SIZE)
    ax.tick_params(labelsize=style.FONT_SIZE, length=0)
    return ax


def _create_category_axes(names: pd.Index, ax: Axes | None) -> Axes:
    """Return axes with one y tick per name, from top to bottom."""
    ax = style.ensure_axes(ax, (style.PAGE_WIDTH, 1.2 + 0.25 * len(names)))
    labels = [", ".join(map(str, name)) if isinstance(name, tuple) else name for name in names]
    ax.set_yticks(range(len(names)), map(style.escape_text, labels))
    ax.set_ylim(len(names) - 0.5, -0.5)
    return ax


def _merge_ticks(
    positions: Mapping[Hashable, float], min_spacing: float
) -> tuple[list[float], list[str]]:
    """Return tick positions and labels, joining the names that are closer than `min_spacing`."""
    names_by_tick: dict[float, list[str]] = {}
    for name, position in sorted(positions.items(), key=lambda item: item[1]):
        tick = next((tick for tick in names_by_tick if position - tick < min_spacing), position)
        names_by_tick.setdefault(tick, []).append(style.escape_text(name))
    return list(names_by_tick), [", ".join(names) for names in names_by_tick.values()]
