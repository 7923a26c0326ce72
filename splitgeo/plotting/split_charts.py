"""Non-spatial charts of splits. `split_roles` yields one array of role codes per split."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.values import Column
from splitgeo.core.partition import BUFFERED, ROLES, TEST, TRAIN, UNUSED, VALIDATION
from splitgeo.plotting import marks, style
from splitgeo.plotting.canvas import build_color_scale, draw_colorbar
from splitgeo.plotting.split_maps import draw_numbered_points

MAX_COLUMNS = 300
MAX_CLASSES = 20
#: The height of one split's band, in pixels.
BAND_HEIGHT = 20
#: The roles in a band, from bottom to top.
STACK_ORDER = (TEST, VALIDATION, BUFFERED, UNUSED, TRAIN)
SUBSETS = (TRAIN, VALIDATION, TEST)
COLORS_BY_CODE = [style.ROLE_COLORS[role] for role in ROLES]
GRID_OPTIONS: style.ArtistOptions = {"color": "#E5E5E5", "linewidth": 0.5}


def draw_row_chart(
    split_indices: Sequence[int],
    split_roles: Iterable[Ints],
    title: str,
    x_label: str,
    ax: Axes | None = None,
) -> Axes:
    """Draw one band per split, with each row in the color of its role.

    With more than MAX_COLUMNS rows, each pixel column is a stacked bar of its rows' roles, in
    which every role that is present has a nonzero height.
    """
    ax = _create_split_axes(ax, split_indices, title, x_label)
    palette = to_rgba_array([COLORS_BY_CODE[role] for role in STACK_ORDER])
    levels = (np.arange(BAND_HEIGHT) + 0.5) / BAND_HEIGHT
    drawn_roles = set()
    for position, roles in enumerate(split_roles):
        edges = np.linspace(0, len(roles), min(len(roles), MAX_COLUMNS) + 1).astype(int)
        counts = np.array([np.add.reduceat(roles == role, edges[:-1]) for role in STACK_ORDER])
        heights = np.where(counts > 0, np.maximum(counts / np.diff(edges), 1 / BAND_HEIGHT), 0)
        # A role in only one or two columns, as in leave-one-out, fills them to stay visible.
        heights[np.count_nonzero(counts, axis=1) <= 2] *= 1000
        tops = np.cumsum(heights, axis=0) / heights.sum(axis=0)
        image = palette[np.count_nonzero(levels[:, None, None] > tops, axis=1)]
        extent = -0.5, len(roles) - 0.5, position + 0.4, position - 0.4
        ax.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="none")
        drawn_roles |= set(np.compress(counts.any(axis=1), STACK_ORDER))
    ax.xaxis.set_major_locator(_build_locator())
    ax.xaxis.set_major_formatter("{x:,.0f}")
    _draw_role_legend(ax, sorted(drawn_roles))
    return ax


def draw_timeline(
    times: pd.Index | Column,
    split_indices: Sequence[int],
    split_roles: Iterable[Ints],
    title: str,
    ax: Axes | None = None,
) -> Axes:
    """Draw one line per split, with a bar over each contiguous period of a subset."""
    ranks, unique_times = pd.factorize(pd.Index(times), sort=True)
    ax = _create_split_axes(ax, split_indices, title, str(getattr(times, "name", None) or "Time"))
    x = _configure_time_axis(ax, unique_times)
    half_width = (np.median(np.diff(x)) if len(x) > 1 else 1) / 2
    midpoints = (x[:-1] + x[1:]) / 2
    lefts = np.maximum(x - half_width, np.append(-np.inf, midpoints))
    rights = np.minimum(x + half_width, np.append(midpoints, np.inf))
    drawn_roles = set()
    for position, roles in enumerate(split_roles):
        for role in SUBSETS:
            is_present = np.zeros(len(x) + 2, dtype=bool)  # Padded at both ends.
            is_present[ranks[roles == role] + 1] = True
            starts, stops = np.flatnonzero(np.diff(is_present)).reshape(-1, 2).T
            bars = list(zip(lefts[starts], rights[stops - 1] - lefts[starts], strict=True))
            if bars:
                color = COLORS_BY_CODE[role]
                ax.broken_barh(bars, (position - 0.36, 0.72), color=color, linewidth=0.3)
                drawn_roles.add(role)
    ax.set_xlim(lefts[0], rights[-1])
    ax.grid(axis="x", **GRID_OPTIONS)
    _draw_role_legend(ax, [role for role in SUBSETS if role in drawn_roles])
    return ax


def draw_target_ecdf(
    y: Floats, split_roles: Iterable[Ints], title: str, label: str, ax: Axes | None = None
) -> Axes:
    """Draw the ECDF of a continuous target for each split and subset. It needs no binning."""
    ax = _create_axes(ax, title, label, "Cumulative proportion", (5.0, 3.4))
    finite_rows = np.flatnonzero(np.isfinite(y))
    order = finite_rows[np.argsort(y[finite_rows])]
    lines = []
    sizes: dict[int, list[int]] = {}
    for roles in split_roles:
        sorted_roles = roles[order]
        for role in SUBSETS:
            rows = order[sorted_roles == role]
            if len(rows) == 0:
                continue
            ranks = np.linspace(0, len(rows) - 1, min(len(rows), 500)).round().astype(int)
            values = y[rows[np.append(0, ranks)]]
            fractions = np.append(0, ranks + 1) / len(rows)
            color = COLORS_BY_CODE[role]
            lines += ax.step(values, fractions, where="post", color=color, zorder=2 + role)
            sizes.setdefault(role, []).append(len(rows))
    for line in lines:
        line.set(linewidth=1.4 if len(lines) <= 3 else 0.8, alpha=1 if len(lines) <= 3 else 0.7)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.xaxis.set_major_locator(_build_locator(integer=False))
    ax.grid(**GRID_OPTIONS)
    _draw_role_legend(ax, list(sizes), sizes)
    return ax


def draw_class_fractions(
    y: Column, split_roles: Iterable[Ints], title: str, label: str, ax: Axes | None = None
) -> Axes:
    """Draw each class's fraction of each subset: a bar for the mean and a tick for each split."""
    codes, classes = pd.factorize(y, sort=True)
    is_valid = codes >= 0
    names = [style.escape_text(name) for name in classes]
    if len(names) > MAX_CLASSES:
        frequency_order = np.argsort(-np.bincount(codes[is_valid]), kind="stable")
        top_codes = np.sort(frequency_order[: MAX_CLASSES - 1])
        merged_codes = np.full(len(names), len(top_codes))
        merged_codes[top_codes] = range(len(top_codes))
        codes = merged_codes[codes]
        names = [*(names[code] for code in top_codes), f"{len(names) - len(top_codes):,} others"]
    ax = _create_axes(ax, title, "Proportion of the subset", label, (5.5, 1.6 + 0.3 * len(names)))
    counts: dict[int, list[Ints]] = {}
    for roles in split_roles:
        for role in SUBSETS:
            subset_codes = codes[is_valid & (roles == role)]
            if len(subset_codes):
                counts.setdefault(role, []).append(np.bincount(subset_codes, minlength=len(names)))
    height = 0.8 / max(len(counts), 1)
    for index, (role, split_counts) in enumerate(counts.items()):
        fractions = split_counts / np.sum(split_counts, axis=1, keepdims=True)
        positions = np.arange(len(names)) - 0.4 + height * (index + 0.5)
        bars = ax.barh(positions, fractions.mean(axis=0), 0.9 * height, color=COLORS_BY_CODE[role])
        if len(fractions) > 1:
            tick_positions = np.tile(positions, len(fractions))
            ax.plot(fractions.ravel(), tick_positions, "|", color="black", ms=5, mew=0.6)
        else:
            ax.bar_label(bars, fmt="{:.1%}", padding=2, fontsize=style.FONT_SIZE - 1)
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.margins(x=0.1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    sizes = {role: np.sum(split_counts, axis=1) for role, split_counts in counts.items()}
    _draw_role_legend(ax, list(counts), sizes)
    return ax


def draw_selection_order(
    xy: Floats,
    names: Sequence[object],
    ranks: Floats,
    numbered_rows: Ints,
    title: str,
    ax: Axes | None = None,
) -> Axes:
    """Draw a scatter plot of two features, colored by selection rank (NaN if not selected)."""
    ax = _create_axes(ax, title, names[0], names[1], (6.0, 4.6))
    scale = build_color_scale(ranks, "viridis")
    is_selected = ~np.isnan(ranks)
    low = np.nanmin(xy, axis=0)
    high = np.nanmax(xy, axis=0)
    for rows in (np.flatnonzero(~is_selected), np.flatnonzero(is_selected)):
        rows = rows[np.isfinite(xy[rows]).all(axis=1)]
        diameter = float(np.clip(160 / np.sqrt(len(rows) + 1), 1.8, 4.5))
        if len(rows) > marks.MAX_DOTS:
            pixel_size = np.where(high > low, high - low, 1) / 250
            index_image = marks.rasterize_points(xy[rows], np.append(low, high), pixel_size)
            rows = rows[index_image[index_image >= 0]]
        rows = rows[np.argsort(-ranks[rows])]
        marks.draw_dots(ax, xy[rows], scale.to_rgba(ranks[rows]), diameter)
    draw_numbered_points(ax, xy[numbered_rows])
    draw_colorbar(ax, scale, "Selection order", ranks)
    label = f"not selected ({np.sum(~is_selected):,})"
    handle = style.build_dot_handle(style.MISSING_COLOR, label)
    style.draw_legend_below(ax, [handle], offset=28)
    return ax


def draw_bootstrap_histogram(
    draw_counts: Ints, unit_noun: str, title: str, ax: Axes | None = None
) -> Axes:
    """Draw a histogram of the number of times that each unit was drawn."""
    ax = _create_axes(ax, title, "Times drawn", f"{unit_noun.capitalize()}s", (5.0, 3.2))
    values, frequencies = np.unique(draw_counts, return_counts=True)
    colors = np.where(values > 0, COLORS_BY_CODE[TRAIN], COLORS_BY_CODE[TEST])
    ax.bar(values, frequencies, color=colors)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(_build_locator())
    return ax


def _configure_time_axis(ax: Axes, times: pd.Index) -> Floats:
    """Set the x ticks for the sorted `times`, and return their x coordinates."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if times.dtype.kind == "M":
        times = pd.DatetimeIndex(times)
        locator = dates.AutoDateLocator(tz=times.tz)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=times.tz))
        return dates.date2num((times.tz_convert(None) if times.tz else times).to_numpy())
    if times.dtype.kind in "iuf":
        x = times.to_numpy(dtype=float)
        ax.xaxis.set_major_locator(_build_locator(integer=bool((x == np.round(x)).all())))
        return x
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: style.escape_text(times[int(x)]) if 0 <= x < len(times) else "")
    )
    return np.arange(len(times), dtype=float)


def _build_locator(integer: bool = True) -> MaxNLocator:
    return MaxNLocator(8, integer=integer, steps=[1, 2, 5, 10])


def _create_axes(
    ax: Axes | None, title: str, x_label: object, y_label: object, figsize: tuple[float, float]
) -> Axes:
    ax = style.ensure_axes(ax, figsize)
    style.set_title(ax, title)
    style.label_chart(ax, style.escape_text(x_label), str(y_label))
    ax.tick_params(labelsize=style.FONT_SIZE - 1, color=style.AXIS_COLOR, length=2.5, width=0.5)
    ax.spines[:].set(color=style.AXIS_COLOR, linewidth=0.5)
    ax.set_axisbelow(True)
    return ax


def _create_split_axes(
    ax: Axes | None, split_indices: Sequence[int], title: str, x_label: str
) -> Axes:
    """Return axes with one y position per split, from top to bottom."""
    split_count = len(split_indices)
    figsize = style.PAGE_WIDTH, min(1.35 + 0.18 * split_count, 5.0)
    ax = _create_axes(ax, title, x_label, "Split", figsize)
    stride = 1 if split_count <= 20 else 5
    ax.set_yticks(
        range(0, split_count, stride), [f"{index:,}" for index in split_indices[::stride]]
    )
    ax.set_ylim(split_count - 0.4, -0.6)
    return ax


def _draw_role_legend(
    ax: Axes, roles: Sequence[int], sizes: Mapping[int, Sequence[int] | Ints] | None = None
) -> None:
    handles = []
    for role in roles:
        label = ROLES[role]
        if sizes is not None:
            min_size = min(sizes[role])
            max_size = max(sizes[role])
            label += (
                f" ({min_size:,})" if min_size == max_size else f" ({min_size:,} to {max_size:,})"
            )
        handles.append(style.build_dot_handle(COLORS_BY_CODE[role], label))
    style.draw_legend_below(ax, handles, offset=28)
