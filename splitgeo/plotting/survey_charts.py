"""Charts of a map assessment: class areas, the error matrix, and observed against mapped values."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import LogLocator, StrMethodFormatter

from splitgeo.plotting import style
from splitgeo.plotting.decision_charts import MAX_ANNOTATED_CLASSES

#: Areas that span a larger ratio get a logarithmic axis, so that rare classes stay legible.
MAX_LINEAR_RATIO = 20
#: A logarithmic axis that spans a smaller ratio also has labels at 2 and 5 in each decade.
MAX_DENSE_TICK_RATIO = 300
MAP_MARKERS = "Ds^vP<>X"


def draw_areas(
    areas: pd.DataFrame,
    mapped_areas: pd.DataFrame,
    level: float,
    area_unit: str | None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each class's adjusted area and interval, below its area in each map.

    Args:
        areas: By class: estimate, low and high.
        mapped_areas: The same rows, with one column per map.
        level: The confidence level of the intervals.
        area_unit: The unit for the axis label.
        ax: The axes to draw on.
    """
    class_count, map_count = mapped_areas.shape
    ax = style.ensure_axes(ax, (style.PAGE_WIDTH, 1.3 + (0.25 + 0.1 * map_count) * class_count))
    positions = np.arange(class_count)
    offsets = np.linspace(-0.25, 0.25, map_count + 1) * (0.6 if map_count == 1 else 1)
    colors = [style.RED] if map_count == 1 else style.get_class_colors(map_count + 1)[1:]
    handles: list[Artist] = []
    for index, (name, values) in enumerate(mapped_areas.items()):
        marker = MAP_MARKERS[index % len(MAP_MARKERS)]
        [line] = ax.plot(values, positions + offsets[index], marker, color=colors[index])
        line.set(markersize=4.5, markerfacecolor="white", label=style.escape_text(name))
        handles.append(line)
    y = positions + offsets[-1]
    ax.hlines(y, areas["low"], areas["high"], style.BLUE, lw=1.4)
    ax.plot(areas["estimate"], y, "o", ms=4.5, mew=0, color=style.BLUE)
    label = f"adjusted, with {100 * level:g}% confidence interval"
    handles += ax.plot([], [], "o-", ms=4.5, mew=0, lw=1.4, color=style.BLUE, label=label)

    x_label = f"Area ({area_unit})" if area_unit else "Area"
    minimum = min(areas["low"].min(), mapped_areas.min(axis=None))
    if minimum > 0 and areas["estimate"].max() > MAX_LINEAR_RATIO * areas["estimate"].min():
        ax.set_xscale("log")
        if areas["high"].max() < MAX_DENSE_TICK_RATIO * minimum:
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        x_label += ", logarithmic scale"
    else:
        ax.set_xlim(left=min(minimum, 0))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.12g}"))
    ax.set_yticks(positions, map(style.escape_text, areas.index))
    ax.set_ylim(class_count - 0.5, -0.5)
    for position in positions[::2]:
        ax.axhspan(position - 0.5, position + 0.5, color="#F4F4F4", lw=0, zorder=0)
    return style.finish_chart(ax, style.escape_text(x_label), "", handles)


def draw_error_matrix(matrix: pd.DataFrame, title: str, ax: Axes | None = None) -> Axes:
    """Draw `matrix` as percentages of area, each shaded by its fraction of the map class."""
    size = min(3 + 0.35 * len(matrix), style.PAGE_WIDTH)
    ax = style.ensure_axes(ax, (size + 0.8, size))
    proportions = matrix.to_numpy()
    fractions = matrix.div(matrix.sum(axis=1), axis=0).fillna(0).to_numpy()
    colormap = LinearSegmentedColormap.from_list("", ["white", style.BLUE])
    # A square-root scale keeps small errors visible beside the diagonal.
    image = ax.imshow(100 * fractions, colormap, norm=PowerNorm(0.5, 0, 100))
    if len(matrix) <= MAX_ANNOTATED_CLASSES:
        font_size = style.FONT_SIZE if len(matrix) <= 10 else style.FONT_SIZE - 2
        for (row, column), proportion in np.ndenumerate(proportions):
            color = "white" if fractions[row, column] > 0.55 else "black"
            text = _format_percentage(100 * proportion)
            ax.text(column, row, text, ha="center", va="center", color=color, size=font_size)
    column_names = list(map(style.escape_text, matrix.columns))
    ax.set_xticks(range(len(column_names)), column_names)
    if max(map(len, column_names)) > 3:
        for tick_label in ax.get_xticklabels():
            tick_label.set(rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(matrix)), map(style.escape_text, matrix.index))
    ax.set_xlabel("Reference class", fontsize=style.FONT_SIZE)
    ax.set_ylabel("Map class", fontsize=style.FONT_SIZE)
    ax.tick_params(labelsize=style.FONT_SIZE, length=0)
    ax.spines[:].set(color=style.AXIS_COLOR, linewidth=0.5)
    colorbar = ax.figure.colorbar(image, ax=ax, shrink=0.8, ticks=[0, 5, 25, 50, 100])
    colorbar.set_label("% of the map class", fontsize=style.FONT_SIZE)
    colorbar.ax.tick_params(labelsize=style.FONT_SIZE - 1, length=2.5, width=0.5)
    colorbar.ax.spines[:].set_linewidth(0.4)
    style.set_title(ax, title)
    return ax


def draw_observed(observed: pd.Series, mapped: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw `observed` against each column of `mapped`, with the 1:1 line."""
    ax = style.ensure_axes(ax, (4.4, 4.7))
    colors = style.get_series_colors(mapped.shape[1])
    diameter = float(np.clip(80 / np.sqrt(len(observed)), 1.5, 4.5))
    handles: list[Artist] = []
    for (name, values), color in zip(mapped.items(), colors, strict=True):
        ax.plot(values, observed, "o", ms=diameter, mew=0, color=color, alpha=0.6)
        label = "sample unit" if mapped.shape[1] == 1 else name
        handles.append(style.build_dot_handle(color, f"{label} ({values.count():,})"))
    limits = (*ax.get_xlim(), *ax.get_ylim())
    bounds = (min(limits), max(limits))
    handles += ax.plot(bounds, bounds, color=style.FOREGROUND_COLOR, lw=0.8, ls="--", label="1:1")
    ax.set(xlim=bounds, ylim=bounds, aspect="equal")
    return style.finish_chart(ax, "Mapped value", "Observed value", handles)


def _format_percentage(percentage: float) -> str:
    if percentage == 0:
        return "0"
    return "<0.01" if percentage < 0.005 else f"{percentage:.2f}"
