"""Colors, fonts, legends and axes helpers shared by all figures."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps, pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import ScalarFormatter
from matplotlib.transforms import offset_copy
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from splitgeo.base.errors import InputTypeError

#: Keyword arguments for a matplotlib artist.
type ArtistOptions = dict[str, Any]

# Okabe and Ito's colorblind-safe palette, with a pale gray for unused rows.
ROLE_COLORS = {
    "train": "#0072B2",
    "test": "#D55E00",
    "validation": "#009E73",
    "buffered": "#000000",
    "unused": "#D9D9D9",
}
# Paul Tol's colorblind-safe "muted" palette, plus three colors. Black is for buffered rows.
CLASS_COLORS = (
    *("#332288", "#CC6677", "#117733", "#88CCEE", "#DDCC77", "#882255"),
    *("#44AA99", "#999933", "#AA4499", "#6655EE", "#EE7733", "#0077BB"),
)
BLUE = ROLE_COLORS["train"]
RED = ROLE_COLORS["test"]
BUFFERED_ROW_COLOR = ROLE_COLORS["buffered"]
MISSING_COLOR = ROLE_COLORS["unused"]
#: The midpoint is a gray that is visible on white and darker than MISSING_COLOR.
DIVERGING_COLORMAP = LinearSegmentedColormap.from_list(
    "residuals", ["#08306B", "#2F86C9", "#A5A5A5", "#E8742C", "#8C1010"]
)
BUFFER_COLOR = "#E69F00"
BUFFER_FILL_COLOR = "#FFF08CCC"
VALID_COLOR = "#56B4E9"
INVALID_COLOR = "#B22222"
AXIS_COLOR = "#777777"
BLOCK_COLOR = "#555555"
FOREGROUND_COLOR = "#333333"
FILL_OPACITY = 0.2
FONT_SIZE = 8
#: The width of a journal page, in inches.
PAGE_WIDTH = 7.0
DPI = 130
DOMAIN_OPTIONS: ArtistOptions = {"facecolor": "none", "edgecolor": "black", "linewidth": 0.8}
LEGEND_OPTIONS: ArtistOptions = {
    "frameon": False,
    "fontsize": FONT_SIZE,
    "handlelength": 1.1,
    "handletextpad": 0.4,
    "columnspacing": 1.3,
    "borderpad": 0,
    "labelspacing": 0.35,
}
SCORE_NAMES = {"r2": "R²", "roc_auc": "ROC AUC"} | {
    name: name.upper() for name in ("rmse", "mae", "mse", "tss")
}


class DecimalFormatter(ScalarFormatter):
    """Tick labels with no exponent or offset, and with thousands separators from 10,000."""

    def __init__(self) -> None:
        super().__init__(useOffset=False, useMathText=False, useLocale=False, usetex=False)
        self.set_scientific(False)

    def format_ticks(self, values: list[float]) -> list[str]:
        labels = super().format_ticks(values)
        if np.abs(values).max(initial=0) < 10_000:
            return labels
        return [
            re.sub(r"\d+", lambda digits: f"{int(digits[0]):,}", label, count=1) for label in labels
        ]


def format_score_axis(label: str) -> tuple[int, str]:
    """Return the sign that makes a negated error positive, and the axis label of the score.

    >>> format_score_axis("neg_mean_absolute_error"), format_score_axis("r2")
    ((-1, 'Mean absolute error'), (1, 'R²'))
    """
    sign = -1 if label.startswith("neg_") else 1
    name = label.removeprefix("neg_")
    words = SCORE_NAMES.get(name, name).replace("_", " ")
    return sign, words[:1].upper() + words[1:]


def escape_text(text: object) -> str:
    r"""Escape `text` so that matplotlib renders it literally.

    matplotlib parses `$x$` as mathtext, and omits labels that start with `_` from legends.

    >>> print(escape_text("$5 or $6"))
    \$5 or \$6
    """
    text = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def get_class_colors(class_count: int) -> list[ColorType]:
    """Return one color per class, sampled from viridis if CLASS_COLORS has too few."""
    if class_count <= len(CLASS_COLORS):
        return list(CLASS_COLORS[:class_count])
    return list(colormaps["viridis"](np.linspace(0, 1, class_count)))


def get_series_colors(series_count: int) -> list[ColorType]:
    """Return one color per data series of a chart."""
    return get_class_colors(series_count) if series_count > 1 else [BLUE]


def apply_opacity(colors: Sequence[ColorType] | np.ndarray, opacity: ArrayLike) -> np.ndarray:
    """Return `colors` as RGBA with alpha set to `opacity`, a scalar or one value per color."""
    rgba = to_rgba_array(colors).copy()
    rgba[:, 3] = opacity
    return rgba


def ensure_axes(ax: Axes | None, figsize: tuple[float, float] = (PAGE_WIDTH, 3.6)) -> Axes:
    """Validate and return `ax`, or create a figure of `figsize` inches if it is None."""
    if ax is None:
        layout = ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08, compress=True)
        return pyplot.subplots(figsize=figsize, dpi=DPI, layout=layout)[1]
    if not isinstance(ax, Axes):
        raise InputTypeError(
            f"ax is a {type(ax).__name__}, but this plot requires a single matplotlib Axes.",
            "Pass one, as from fig, ax = plt.subplots(), or omit ax.",
        )
    return ax


@contextmanager
def close_on_error(ax: Axes, *, owns_figure: bool) -> Iterator[None]:
    """Close an owned figure if drawing raises, so that a notebook shows no partial figure."""
    try:
        yield
    except Exception:
        if owns_figure:
            pyplot.close(ax.figure.figure)
        raise


def get_axes_size(ax: Axes) -> tuple[float, float]:
    """Return the width and height available to `ax`, in typographic points."""
    box = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    return box.width * 72 / ax.figure.dpi, box.height * 72 / ax.figure.dpi


def set_title(ax: Axes, title: str) -> None:
    """Set a left-aligned title, escaped and wrapped to the width of `ax`."""
    font_size = FONT_SIZE + 1
    line_length = max(int(get_axes_size(ax)[0] / (0.55 * font_size)), 12)
    text = escape_text(textwrap.fill(title, line_length))
    ax.set_title(text, loc="left", fontsize=font_size, color=FOREGROUND_COLOR)


def build_dot_handle(color: ColorType, label: object) -> Line2D:
    """Build the legend handle for rows drawn in `color`."""
    return Line2D([], [], ls="", marker="o", ms=5.5, mew=0, color=color, label=escape_text(label))


def build_block_handle(label: object) -> Line2D:
    """Build the legend handle for block outlines."""
    handle = Line2D([], [], ls="", marker="s", ms=7, label=escape_text(label))
    handle.set(markerfacecolor="none", markeredgecolor=BLOCK_COLOR, markeredgewidth=0.6)
    return handle


def draw_legend_below(ax: Axes, handles: Sequence[Artist], offset: float = 14) -> None:
    """Draw a legend `offset` points below `ax`, in the fewest rows that fit its width."""
    if not handles:
        return
    label_widths = [0.56 * FONT_SIZE * len(str(handle.get_label())) + 22 for handle in handles]
    axes_width, axes_height = get_axes_size(ax)
    for row_count in range(1, len(handles) + 1):
        columns = np.array_split(label_widths, math.ceil(len(handles) / row_count))
        if sum(map(max, columns)) <= max(axes_width + 30, 150):
            break
    if ax.figure.figure.get_layout_engine() is None:
        # No layout engine reserves space for the legend, so shrink the axes, as a colorbar does.
        left, bottom, width, height = ax.get_position(original=True).bounds
        reserved = height * min((11 * row_count + offset - 14) / axes_height, 0.4)
        ax.set_position((left, bottom + reserved, width, height - reserved))
        ax.set_in_layout(True)
    ax.legend(
        handles=handles,
        ncols=len(columns),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=offset_copy(ax.transAxes, ax.figure.figure, y=-offset, units="points"),
        **LEGEND_OPTIONS,
    )


def choose_distance_unit(max_distance: float, in_meters: bool) -> tuple[float, str]:
    """Return the divisor for the distances on an axis, and the suffix for its label."""
    if not in_meters:
        return 1, ""
    if max_distance >= 2000:
        return 1000, " (km)"
    return 1, " (m)"


def label_chart(ax: Axes, x_label: str, y_label: str) -> None:
    """Set the axis labels and tick format, and hide the top and right spines."""
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(DecimalFormatter())
    ax.set_xlabel(x_label, fontsize=FONT_SIZE)
    ax.set_ylabel(escape_text(y_label), fontsize=FONT_SIZE)
    ax.tick_params(labelsize=FONT_SIZE)
    ax.spines[["top", "right"]].set_visible(False)


def finish_chart(ax: Axes, x_label: str, y_label: str, handles: Sequence[Artist]) -> Axes:
    """Label the axes of a chart and draw its legend below them."""
    label_chart(ax, x_label, y_label)
    draw_legend_below(ax, handles, offset=34)
    return ax
