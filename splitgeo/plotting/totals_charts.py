"""A choropleth and an interval plot of regional totals."""

import math

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from splitgeo.base.errors import InputError, InputTypeError, check_limit, format_values
from splitgeo.base.options import check_choice
from splitgeo.data.locate import locate_points
from splitgeo.plotting import style
from splitgeo.plotting.canvas import MapCanvas, build_color_scale, draw_colorbar
from splitgeo.plotting.split_maps import MAX_PANELS, PanelAxes, validate_panels
from splitgeo.plotting.view import MapView

#: With more regions, an interval plot ranks them and omits their names.
MAX_NAMED_REGIONS = 50
#: The color scale of relative margins ends here, since a mean near 0 has an unbounded one.
MAX_MARGIN_PERCENT = 100
#: Visible on both ends of a sequential colormap.
OUTLINE_COLOR = "#B5B5B5"
#: The color and marker of each method.
METHOD_STYLES = {
    "design-based": ("#117733", "s"),
    "model-assisted": (style.BLUE, "s"),
    "model-based": (style.FOREGROUND_COLOR, "o"),
}
#: The default label of each column, for a numeric target and for classes.
COLUMN_LABELS = {
    "mean": ("Mean", "Class area (% of the region)"),
    "total": ("Total", "Class area"),
    "relative_margin": ("Relative margin of error (%)",) * 2,
}
MEAN_COLUMNS = ["mapped_mean", "mean", "mean_low", "mean_high"]
REQUIRED_COLUMNS = ["area", *MEAN_COLUMNS, "total_low", "total_high", *COLUMN_LABELS, "method"]

#: Each panel's title and its rows, indexed by region.
type Panels = dict[str, pd.DataFrame]


def plot_totals(
    totals: pd.DataFrame,
    kind: str | None = None,
    *,
    column: str = "mean",
    target_class: object = None,
    label: str | None = None,
    cmap: str | Colormap = "viridis",
    ax: PanelAxes | None = None,
) -> Axes | np.ndarray:
    """Draw regional totals as a choropleth, or as estimates with confidence intervals.

    Args:
        totals: The table of `estimate_totals` or some of its rows, also as read from a file.
        kind: `"map"`, the default if the table has polygons, or `"intervals"`.
        column: `"mean"`, `"total"` or, for a map, `"relative_margin"`.
        target_class: The one class to draw. By default each class has a panel.
        label: The label of the colorbar or of the value axis, such as "Biomass (t/ha)".
        cmap: The matplotlib colormap of a map.
        ax: The matplotlib axes to draw on, one for each panel.

    Returns:
        The axes, or an array of them if there are several classes.
    """
    totals = _index_totals(totals)
    has_polygons = isinstance(totals, gpd.GeoDataFrame)
    if kind is None:
        kind = "map" if has_polygons else "intervals"
    check_choice("kind", kind, ("map", "intervals"))
    check_choice("column", column, COLUMN_LABELS if kind == "map" else ("mean", "total"))
    if kind == "map" and not has_polygons:
        raise InputError(
            "kind='map' requires polygons, but `totals` is not a GeoDataFrame.",
            "Estimate with polygons as `regions`, or pass kind='intervals'.",
        )

    has_classes = "class" in totals.index.names
    totals["mapped_total"] = totals["mapped_mean"] * totals["area"]
    totals[["relative_margin", *(MEAN_COLUMNS if has_classes else [])]] *= 100
    panels = _split_by_class(totals, target_class)
    if label is None:
        label = COLUMN_LABELS[column][has_classes]
    if kind == "map":
        axes = _draw_maps(panels, column, label, cmap, ax)
    else:
        axes = _draw_interval_charts(panels, column, label, ax)
    for panel_ax, title in zip(axes, panels, strict=True):
        style.set_title(panel_ax, f"Class {title}" if title.isdigit() else title)
    return axes if len(axes) > 1 else axes[0]


def _index_totals(totals: pd.DataFrame) -> pd.DataFrame:
    """Validate `totals`, and return a copy indexed by region and any class."""
    hint = "Pass the table that estimate_totals returns, with all its columns."
    if not isinstance(totals, pd.DataFrame):
        raise InputTypeError(f"totals is a {type(totals).__name__}, not a DataFrame.", hint)
    if missing_columns := [name for name in REQUIRED_COLUMNS if name not in totals]:
        raise InputError(f"totals lacks the columns {format_values(missing_columns)}.", hint)
    if totals.empty:
        raise InputError("totals has no rows.", hint)
    # A file stores the index as the columns before "area".
    leading_columns = totals.iloc[:, : list(totals).index("area")].select_dtypes(exclude="geometry")
    index_columns = [name for name in leading_columns if name not in REQUIRED_COLUMNS]
    return totals.set_index(index_columns) if index_columns else totals.copy()


def _split_by_class(totals: pd.DataFrame, target_class: object) -> Panels:
    """Return a panel for each class or for `target_class`, or one panel for a numeric target."""
    if "class" not in totals.index.names:
        if target_class is not None:
            raise InputError(
                f"target_class={target_class!r}, but totals has no classes.", "Omit it."
            )
        return {"": totals}
    panels = {
        str(name): rows.droplevel("class") if rows.index.nlevels > 1 else rows
        for name, rows in totals.groupby(level="class", sort=False)
    }
    if target_class is None:
        check_limit(len(panels), MAX_PANELS, "classes", "Select one with target_class.")
        return panels
    check_choice("target_class", str(target_class), panels)
    return {str(target_class): panels[str(target_class)]}


def _create_panels(
    panel_count: int, aspect_ratio: float = 0, row_height: float = 0, *, sharey: bool = False
) -> np.ndarray:
    """Create a grid of axes, each `aspect_ratio` times its width plus `row_height` inches tall."""
    column_count = panel_count if panel_count <= 3 else math.ceil(math.sqrt(panel_count))
    row_count = math.ceil(panel_count / column_count)
    panel_height = aspect_ratio * (style.PAGE_WIDTH - 1) / column_count + row_height
    figure, grid = pyplot.subplots(
        row_count,
        column_count,
        sharey=sharey,
        squeeze=False,
        figsize=(style.PAGE_WIDTH, row_count * panel_height + 0.4),
        dpi=style.DPI,
        layout=ConstrainedLayoutEngine(h_pad=0.06, w_pad=0.06, compress=True),
    )
    for unused_ax in grid.flat[panel_count:]:
        figure.delaxes(unused_ax)
    return grid.ravel()[:panel_count]


def _draw_legend(
    axes: np.ndarray, handles: list[Artist], *, owns_figure: bool, offset: int
) -> None:
    """Draw one legend for all of `axes`."""
    if handles and owns_figure and len(axes) > 1:
        location = "outside lower center"
        axes[0].figure.legend(handles=handles, loc=location, ncols=4, **style.LEGEND_OPTIONS)
    else:
        style.draw_legend_below(axes[-1], handles, offset)


def _format_region_names(rows: pd.DataFrame) -> list[str]:
    levels = rows.index.to_frame().to_numpy(object)
    return [", ".join(map(str, labels)) for labels in levels]


def _draw_maps(
    panels: Panels, column: str, label: str, cmap: str | Colormap, ax: PanelAxes | None
) -> np.ndarray:
    """Draw a choropleth of `column` for each panel, on one color scale."""
    # Large regions are drawn first, so that they do not hide regions inside them.
    tables = [rows.sort_values("area", ascending=False) for rows in panels.values()]
    views = []
    for rows in tables:
        locations = locate_points(rows.geometry)
        views.append(MapView(locations, (locations.geometries, locations.crs)))
    values = np.concatenate([rows[column].to_numpy(float) for rows in tables])
    scale_values = values
    if column == "relative_margin" and (values < MAX_MARGIN_PERCENT).any():
        scale_values = np.minimum(values, MAX_MARGIN_PERCENT)
    scale = build_color_scale(scale_values, cmap)

    if ax is not None:
        axes = validate_panels(ax, len(panels))
    elif len(panels) > 1:
        width, height = views[0].size
        axes = _create_panels(len(panels), min(height / width, 2), 0.4)
    else:
        axes = np.array([None])
    for index, (rows, view) in enumerate(zip(tables, views, strict=True)):
        canvas = MapCanvas(view, axes[index], show_ticks=len(panels) == 1)
        canvas.draw_scaled_values(rows[column].to_numpy(float), scale)
        canvas.draw_blocks(edge_color=OUTLINE_COLOR)
        canvas.draw_block_labels(_format_region_names(rows))
        axes[index] = canvas.ax
    draw_colorbar(list(axes), scale, label, values)
    missing_count = max(rows[column].isna().sum() for rows in tables)
    handle = Patch(fc=style.MISSING_COLOR, ec=OUTLINE_COLOR, lw=0.5)
    handle.set_label(f"no estimate ({missing_count:,})")
    _draw_legend(axes, [handle] if missing_count else [], owns_figure=ax is None, offset=14)
    return axes


def _draw_interval_charts(
    panels: Panels, column: str, label: str, ax: PanelAxes | None
) -> np.ndarray:
    """Draw each panel's estimates and intervals, with the region count of each method."""
    first_rows = next(iter(panels.values()))
    has_names = max(map(len, panels.values())) <= MAX_NAMED_REGIONS
    if ax is None:
        row_height = 0.9 + 0.19 * len(first_rows) if has_names else 3.4
        is_aligned = all(rows.index.equals(first_rows.index) for rows in panels.values())
        axes = _create_panels(len(panels), row_height=row_height, sharey=is_aligned)
    else:
        axes = validate_panels(ax, len(panels))
    for panel_ax, rows in zip(axes, panels.values(), strict=True):
        _draw_intervals(panel_ax, rows, column, has_names=has_names)
        shows_ranks = not has_names and bool(panel_ax.get_yticklabels())
        y_label = "Regions, ranked by estimate" if shows_ranks else ""
        style.label_chart(panel_ax, style.escape_text(label), y_label)

    handles: list[Artist] = []
    for method, (color, marker) in METHOD_STYLES.items():
        if region_count := (first_rows["method"] == method).sum():
            handle = Line2D([], [], color=color, marker=marker, ms=4, mew=0, lw=1.2)
            handle.set_label(f"{method} ({region_count:,})")
            handles.append(handle)
    if first_rows["mapped_mean"].notna().any():
        handle = Line2D([], [], ls="", color=style.RED, marker="D", ms=4, mfc="white")
        handle.set_label(f"map's uncorrected {column}")
        handles.append(handle)
    missing_count = first_rows[column].isna().sum()
    if missing_count and not has_names:
        handles.append(Line2D([], [], ls="", label=f"no estimate, not drawn ({missing_count:,})"))
    _draw_legend(axes, handles, owns_figure=ax is None, offset=34)
    return axes


def _draw_intervals(ax: Axes, rows: pd.DataFrame, column: str, *, has_names: bool) -> None:
    """Draw a line for each region: in the table's order if `has_names`, and otherwise ranked."""
    if not has_names:
        rows = rows.dropna(subset=column).sort_values(column, ascending=False)
    positions = np.arange(1, len(rows) + 1)
    spacing = style.get_axes_size(ax)[1] / max(len(rows), 1)
    marker_size = float(np.clip(spacing, 1.6, 4))
    line_width = float(np.clip(0.6 * spacing, 0.25, 1.2))
    for method, (color, marker) in METHOD_STYLES.items():
        has_method = (rows["method"] == method).to_numpy()
        estimates = rows[has_method]
        y = positions[has_method]
        low = estimates[f"{column}_low"]
        high = estimates[f"{column}_high"]
        ax.hlines(y, low, high, color, lw=line_width, alpha=1 if has_names else 0.45, gid=method)
        ax.plot(
            estimates[column], y, marker, color=color, ms=marker_size, mew=0, gid=method, zorder=3
        )
    [mapped] = ax.plot(rows[f"mapped_{column}"], positions - 0.25 * has_names, "D", gid="mapped")
    mapped.set(color=style.RED, mfc="white", ms=0.85 * marker_size, mew=marker_size / 5)
    ax.set_ylim(max(len(rows), 1) + 0.5, 0.5)
    tick_spacing = 20 + 0.5 * style.FONT_SIZE * len(f"{ax.get_xlim()[1]:,.0f}")
    ax.locator_params(axis="x", nbins=max(int(style.get_axes_size(ax)[0] / tick_spacing), 2))
    if not has_names:
        return
    ax.set_yticks(positions, map(style.escape_text, _format_region_names(rows)))
    for position in positions[::2]:
        ax.axhspan(position - 0.5, position + 0.5, color="#F4F4F4", lw=0, zorder=0)
    for position in positions[rows[column].isna().to_numpy()]:
        text = ax.text(0.01, position, "no estimate", transform=ax.get_yaxis_transform())
        text.set(va="center", color=style.AXIS_COLOR, size=style.FONT_SIZE - 1, style="italic")
