"""The chart of observed against predicted values."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, NullLocator

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import format_count
from splitgeo.plotting import style

#: More markers than this overlap too much, so their density is drawn instead.
MAX_MARKERS = 3000
AXIS_PADDING = 0.04


def draw_observed_values(
    observed: Floats, predicted: Floats, target_name: str, ax: Axes | None = None
) -> Axes:
    """Draw `observed` against `predicted` on equal axes, with the 1:1 line."""
    is_finite = np.isfinite(predicted)
    observed = observed[is_finite]
    predicted = predicted[is_finite]
    has_markers = len(observed) <= MAX_MARKERS
    ax = style.ensure_axes(ax, (4.2 if has_markers else 4.9, 4.4))
    minimum = min(observed.min(), predicted.min())
    maximum = max(observed.max(), predicted.max())
    padding = AXIS_PADDING * (maximum - minimum or abs(maximum) or 1)
    limits = (minimum - padding, maximum + padding)

    handles: list[Artist] = []
    label = format_count(len(observed), "test prediction")
    if has_markers:
        diameter = float(np.clip(80 / np.sqrt(len(observed)), 2.2, 4.5))
        ax.plot(predicted, observed, "o", ms=diameter, mew=0, color=style.BLUE, alpha=0.55)
        handles.append(style.build_dot_handle(style.BLUE, label))
    else:
        _draw_density(ax, observed, predicted, limits, f"Count per hexagon ({label})")
    handles += ax.plot(limits, limits, color=style.RED, lw=1.1, ls="--", label="1:1 line")

    ax.set(xlim=limits, ylim=limits, aspect="equal")
    interval_count = 6 if max(map(abs, limits)) < 100_000 else 4  # Long labels need more space.
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(interval_count, steps=[1, 2, 2.5, 5, 10]))
    x_label = style.escape_text(f"Predicted {target_name}")
    return style.finish_chart(ax, x_label, f"Observed {target_name}", handles)


def _draw_density(
    ax: Axes, observed: Floats, predicted: Floats, limits: tuple[float, float], label: str
) -> None:
    """Draw counts in hexagons, on a logarithmic scale so that single outliers stay visible."""
    hexagons = ax.hexbin(
        predicted,
        observed,
        gridsize=int(np.clip(np.sqrt(len(observed)) / 2, 40, 90)),
        extent=(*limits, *limits),
        mincnt=1,
        norm=LogNorm(vmin=1),
        cmap="viridis",
        linewidths=0.1,
    )
    colorbar = ax.figure.colorbar(hexagons, ax=ax, shrink=0.8, format="{x:,.0f}")
    colorbar.set_label(label, fontsize=style.FONT_SIZE)
    colorbar.ax.yaxis.set_minor_locator(NullLocator())
    colorbar.ax.tick_params(labelsize=style.FONT_SIZE)
    colorbar.ax.spines[:].set_linewidth(0.4)
