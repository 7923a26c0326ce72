"""Static maps of splits: one class layer, one panel per split, or one value per row."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import shapely
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError, check_limit, format_count
from splitgeo.geo.locations import get_plane
from splitgeo.geo.shapes import explode_parts
from splitgeo.plotting import marks, style
from splitgeo.plotting.basemap import Basemap
from splitgeo.plotting.buffer_zone import build_buffer_zone
from splitgeo.plotting.canvas import SCALE_BAR_MARGIN, MapCanvas, build_color_scale
from splitgeo.plotting.decorations import TEXT_HALO
from splitgeo.plotting.scene import ClassLayer, MapScene, format_buffered_label
from splitgeo.plotting.view import compute_extents

ALL_ROWS = slice(None)
MAX_PANELS = 25
#: Above this row count, shared locations are not searched for, which bounds time and memory.
MAX_MIXED_ROWS = 1_000_000

#: A buffer gets a detail map if its radius is below this fraction of the map's longer side.
MIN_BUFFER_FRACTION = 0.005
#: So does a whole buffer zone, as in leave-one-out, whose extent is below this fraction.
MIN_ZONE_FRACTION = 0.05
#: The half-width of a detail map, in buffer radii.
DETAIL_RADII = 3.5

# The following lengths are in inches.
PANEL_SPACING = 0.08
TITLE_HEIGHT = 0.3
CAPTION_LINE_HEIGHT = 0.115
LEGEND_LINE_HEIGHT = 0.16
MAX_FIGURE_HEIGHT = 8.7

type PanelAxes = Axes | Sequence[Axes] | np.ndarray


def draw_layer_map(
    scene: MapScene, layer: ClassLayer, ax: Axes | None = None, basemap: Basemap = False
) -> Axes:
    """Map one split with its blocks, roles and buffer zone, or the folds of one repeat."""
    if ax is None and _needs_detail_map(scene, layer):
        height = min(4.7 * scene.view.size[1] / scene.view.size[0], 5.6) + 1.1
        figure = pyplot.figure(
            figsize=(style.PAGE_WIDTH, height), dpi=style.DPI, layout="constrained"
        )
        grid_options = {"width_ratios": (3, 1), "left": 0.07, "right": 0.99, "wspace": 0.04}
        ax, detail_ax = figure.subplots(1, 2, gridspec_kw=grid_options)
        with style.close_on_error(detail_ax, owns_figure=True):
            canvas = MapCanvas(scene.view, ax, basemap, highlight=scene.highlight)
        _draw_detail_map(canvas.ax, detail_ax, scene, layer)
    else:
        canvas = MapCanvas(scene.view, ax, basemap, highlight=scene.highlight)
    has_mixed_dots = _draw_layer(canvas, scene, layer)
    handles: list[Artist] = [
        style.build_dot_handle(layer.colors[code], label)
        for code, label in layer.list_legend_entries()
    ]
    if has_mixed_dots:
        handles.append(_build_mixed_handle(layer, scene.format_mixed_label(layer)))
    if layer.block_labels:
        handles += _build_buffered_handles(layer.is_buffered)
    handles += _build_scene_handles(scene)
    style.draw_legend_below(canvas.ax, handles)
    style.set_title(canvas.ax, layer.title)
    return canvas.ax


def draw_panel_maps(
    scene: MapScene,
    layers: Iterable[ClassLayer],
    panel_count: int,
    ax: PanelAxes | None = None,
    basemap: Basemap = False,
) -> np.ndarray:
    """Map each of `layers` in its own panel, with row counts as captions and one shared legend."""
    hint = "Draw a single map or, in Python, plot a slice, as in folds[:12].plot(...)."
    check_limit(panel_count, MAX_PANELS, "panels", hint)
    axes = _create_panels(scene, panel_count) if ax is None else validate_panels(ax, panel_count)
    role_handles: dict[int, Artist] = {}
    mixed_handles: list[Artist] = []
    line_counts = []
    for panel, layer in zip(axes, layers, strict=True):
        with style.close_on_error(panel, owns_figure=ax is None):
            canvas = MapCanvas(
                scene.view, panel, basemap, show_ticks=False, highlight=scene.highlight
            )
        if _draw_layer(canvas, scene, layer):
            mixed_handles = [_build_mixed_handle(layer, "mixed roles")]
        style.set_title(panel, layer.title)
        line_counts.append(_draw_caption(panel, layer))
        for code, _ in layer.list_legend_entries():
            role_handles[code] = style.build_dot_handle(layer.colors[code], layer.names[code])
    handles = [role_handles[code] for code in sorted(role_handles)]
    handles += mixed_handles + _build_scene_handles(scene)
    figure = axes[0].figure
    column_count = 4 if len(handles) > 5 else len(handles)
    if ax is None:
        width, height = np.divide(style.get_axes_size(axes[0]), 72)
        caption_height = CAPTION_LINE_HEIGHT * max(line_counts)
        legend_height = LEGEND_LINE_HEIGHT * math.ceil(len(handles) / column_count) + PANEL_SPACING
        _lay_out_panels(
            figure, axes[0].get_gridspec(), width, height, caption_height, legend_height
        )
    # Among the user's layouts, only the constrained layout reserves space for a figure legend.
    if ax is None or figure.figure.get_constrained_layout():
        location = "lower center" if ax is None else "outside lower center"
        figure.legend(handles=handles, loc=location, ncols=column_count, **style.LEGEND_OPTIONS)
    else:
        style.draw_legend_below(axes[-1], handles, offset=10 * line_counts[-1] + 2)
    return axes


def draw_block_value_map(
    scene: MapScene,
    values: Floats,
    title: str,
    label: str,
    ax: Axes | None = None,
    basemap: Basemap = False,
    *,
    missing_label: str = "unused",
    numbered_rows: Ints | None = None,
    is_buffered: Bools | None = None,
) -> Axes:
    """Map one value per row, over blocks filled by their mean, and number `numbered_rows`.

    With `is_buffered`, the values are folds, and the buffer between them is drawn.
    """
    canvas = MapCanvas(scene.view, ax, basemap)
    blocking = scene.blocking
    fill_colors = None
    if blocking is not None:
        is_valid = (blocking.codes >= 0) & ~np.isnan(values)
        codes = blocking.codes[is_valid]
        totals = np.bincount(codes, values[is_valid], minlength=len(blocking.names))
        counts = np.bincount(codes, minlength=len(blocking.names))
        means = np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)
        colors = build_color_scale(values, "viridis").to_rgba(means)
        fill_colors = style.apply_opacity(colors, np.where(counts > 0, 0.4, 0))
    canvas.draw_blocks(fill_colors)
    handles = canvas.draw_values(values, label, missing_label=missing_label)
    if is_buffered is not None:
        _draw_buffer_zone(canvas, scene, np.nan_to_num(values, nan=-1).astype(int))
        canvas.mark_buffered_rows(is_buffered)
        handles += _build_buffered_handles(is_buffered)
        handles += _build_scene_handles(replace(scene, highlight=None))
    style.draw_legend_below(canvas.ax, handles)
    if numbered_rows is not None:
        draw_numbered_points(canvas.ax, scene.view.xy[numbered_rows])
    style.set_title(canvas.ax, title)
    return canvas.ax


def draw_numbered_points(ax: Axes, xy: Floats) -> None:
    """Circle the points of `xy`, and number them from 1."""
    marks.draw_dots(ax, xy, "none", 7, edgecolors=style.FOREGROUND_COLOR, linewidths=0.7, zorder=7)
    for number, point in enumerate(xy, start=1):
        label = ax.annotate(str(number), tuple(point), (3.5, 3), textcoords="offset points")
        label.set(fontsize=style.FONT_SIZE, color="black", path_effects=TEXT_HALO, zorder=8)
        label.set_in_layout(False)


def _get_map_radius(scene: MapScene) -> float:
    return (scene.buffer or 0) / get_plane(scene.view.locations).meters_per_unit


def _needs_detail_map(scene: MapScene, layer: ClassLayer) -> bool:
    """Return whether the buffered rows and their zone are too small to see on the whole map."""
    radius = _get_map_radius(scene)
    if not radius or not layer.is_buffered.any():
        return False
    map_size = scene.view.size.max()
    held_out_xy = scene.view.xy[layer.get_row_mask(layer.held_out_classes)]
    zone_size = np.ptp(held_out_xy, axis=0).max() + 2 * radius
    return bool(radius < MIN_BUFFER_FRACTION * map_size or zone_size < MIN_ZONE_FRACTION * map_size)


def _draw_detail_map(ax: Axes, detail_ax: Axes, scene: MapScene, layer: ClassLayer) -> None:
    """Enlarge the area where a buffered row meets the nearest held-out row, and box it on `ax`."""
    view = scene.view
    buffered_rows = np.flatnonzero(layer.is_buffered)
    # A row near the east edge keeps the connecting lines off most of the map.
    row = buffered_rows[np.argsort(view.xy[buffered_rows, 0])[int(0.9 * len(buffered_rows))]]
    is_source = layer.get_row_mask(layer.held_out_classes) & (layer.codes != layer.codes[row])
    half_size = DETAIL_RADII * _get_map_radius(scene)
    if view.shapes is None:
        is_source &= np.abs(view.xy - view.xy[row]).max(axis=1) < half_size / 2
    if not is_source.any():  # With trim="test", a buffered row is near training rows instead.
        center = view.xy[row]
    elif view.shapes is None:
        sources = view.xy[is_source]
        center = sources[np.linalg.norm(sources - view.xy[row], axis=1).argmin()]
    else:
        sources = view.shapes[is_source]
        nearest = sources[shapely.STRtree(sources).nearest(view.shapes[row])]
        center = shapely.get_coordinates(shapely.shortest_line(nearest, view.shapes[row]))[0]
    detail_view, rows = view.crop(center, half_size)
    canvas = MapCanvas(detail_view, detail_ax, show_ticks=False)
    _draw_layer(canvas, scene, layer, rows)
    style.set_title(detail_ax, "Detail")
    # A white strip keeps the scale bar legible.
    detail_ax.axhspan(canvas.view.bounds[1], detail_view.bounds[1], color="white", zorder=8)
    detail_ax.spines[:].set_zorder(9)
    indicator = ax.indicate_inset_zoom(detail_ax, edgecolor="black", alpha=1, lw=0.7, zorder=8.5)
    indicator.set_in_layout(False)


def _draw_layer(
    canvas: MapCanvas, scene: MapScene, layer: ClassLayer, rows: Ints | slice = ALL_ROWS
) -> bool:
    """Draw the blocks, buffer zone and `rows`. Return whether any location has a sector dot."""
    fill_colors = None
    if scene.blocking is not None:
        block_classes = layer.compute_block_classes(scene.blocking)
        opacities = np.zeros(len(layer.names))
        opacities[list(layer.held_out_classes)] = 0.35 if layer.block_labels else 0.13
        fill_colors = style.apply_opacity(layer.colors, opacities)[block_classes]
        if layer.block_labels:
            canvas.draw_block_labels(np.array(layer.block_labels)[block_classes])
    canvas.draw_blocks(fill_colors)
    is_held_out = layer.get_row_mask(layer.held_out_classes)
    row_folds = np.where(is_held_out, layer.codes if layer.block_labels else 0, -1)
    _draw_buffer_zone(canvas, scene, row_folds[rows])
    is_mixed = np.zeros(len(layer.codes), dtype=bool)
    if len(layer.codes) <= MAX_MIXED_ROWS and scene.location_codes.max() < marks.MAX_DOTS:
        is_mixed = scene.find_mixed_rows(layer)
    is_mixed = is_mixed[rows]
    layer = replace(layer, codes=layer.codes[rows], is_buffered=layer.is_buffered[rows])
    if is_mixed.any():
        canvas.draw_mixed_classes(layer, scene.location_codes[rows], is_mixed)
    else:
        # Smaller dots suffice where the block fills already show the folds.
        dot_scale = 0.7 if layer.block_labels and scene.view.block_outlines is not None else 1
        canvas.draw_classes(layer.codes, layer.colors, layer.inactive_classes, dot_scale)
    if layer.block_labels:
        canvas.mark_buffered_rows(layer.is_buffered)
    else:
        canvas.raise_buffered_rows(layer.is_buffered & ~is_mixed)
    return bool(is_mixed.any())


def _draw_buffer_zone(canvas: MapCanvas, scene: MapScene, row_folds: Ints) -> None:
    if not scene.buffer:
        return
    ax = canvas.ax
    zone = build_buffer_zone(canvas.view, row_folds, scene.buffer, canvas.units_per_point)
    polygons = explode_parts(zone)[0]
    marks.draw_polygons(ax, polygons, facecolors=style.BUFFER_FILL_COLOR, linewidths=0, zorder=1.5)
    marks.draw_polygons(
        ax,
        polygons,
        facecolors="none",
        edgecolors=style.BUFFER_COLOR,
        linewidths=np.clip(compute_extents(polygons) / canvas.units_per_point / 20, 0.25, 0.6),
        zorder=5 if canvas.is_dense else 2.5,
        gid="buffer zone",
    )


def _draw_caption(panel: Axes, layer: ClassLayer) -> int:
    """Write the class counts below `panel`, wrapped to its width. Return the line count."""
    labels = [label.replace("(", "").rstrip(")") for _, label in layer.list_legend_entries()]
    label_width = 3.7 * np.mean([len(label) for label in labels]) + 5
    labels_per_line = max(int(style.get_axes_size(panel)[0] / label_width), 1)
    lines = [" · ".join(batch) for batch in batched(labels, labels_per_line, strict=False)]
    panel.set_xlabel("\n".join(lines), fontsize=style.FONT_SIZE - 1.5, labelpad=2)
    return len(lines)


def _build_mixed_handle(layer: ClassLayer, label: str) -> Line2D:
    """Build the legend handle for sector dots, in the colors of the layer's first two classes."""
    left, right = (layer.colors[code] for code, _ in layer.list_legend_entries()[:2])
    handle = style.build_dot_handle(left, label)
    handle.set(fillstyle="left", markerfacecoloralt=right)
    return handle


def _build_buffered_handles(is_buffered: Bools) -> list[Artist]:
    """Build the legend handle for the buffered rows of a map of all folds, if there are any."""
    handle = style.build_dot_handle(style.BUFFERED_ROW_COLOR, format_buffered_label(is_buffered))
    handle.set(markersize=3.5)
    return [handle] if is_buffered.any() else []


def _build_scene_handles(scene: MapScene) -> list[Artist]:
    handles: list[Artist] = []
    if scene.highlight is not None:
        handle = style.build_dot_handle("white", scene.highlight.label)
        handle.set(markeredgecolor="black", markeredgewidth=0.7)
        handles.append(handle)
    if scene.buffer:
        label = scene.buffer_label
        handles.append(
            Patch(fc=style.BUFFER_FILL_COLOR, ec=style.BUFFER_COLOR, lw=0.6, label=label)
        )
    if scene.view.block_outlines is not None:
        handles.append(style.build_block_handle(scene.blocking))
    if scene.view.domain is not None:
        handles.append(Patch(label="domain", **style.DOMAIN_OPTIONS))
    return handles


def _create_panels(scene: MapScene, panel_count: int) -> np.ndarray:
    """Create the axes, in the fewest columns that keep the figure within MAX_FIGURE_HEIGHT."""
    aspect_ratio = scene.view.size[1] / scene.view.size[0]
    for column_count in range(min(panel_count, 2), panel_count + 1):
        row_count = math.ceil(panel_count / column_count)
        column_width = (style.PAGE_WIDTH - PANEL_SPACING) / column_count - PANEL_SPACING
        width = min(column_width, 4.5 / aspect_ratio)
        height = width * aspect_ratio + SCALE_BAR_MARGIN / 72
        if row_count * (height + TITLE_HEIGHT + 2 * CAPTION_LINE_HEIGHT) <= MAX_FIGURE_HEIGHT:
            break
    figure = pyplot.figure(dpi=style.DPI, layout="none")
    grid = figure.add_gridspec(row_count, column_count)
    _lay_out_panels(figure, grid, width, height)
    return np.array([figure.add_subplot(grid[index]) for index in range(panel_count)])


def _lay_out_panels(
    figure: Figure,
    grid: GridSpec,
    width: float,
    height: float,
    caption_height: float = 0,
    legend_height: float = 0,
) -> None:
    """Resize `figure` to fit panels of `width` by `height` inches, their captions and the legend.

    matplotlib's layout engines misplace axes with a fixed aspect, and clip their titles.
    """
    row_spacing = TITLE_HEIGHT + caption_height
    figure_height = grid.nrows * (height + row_spacing) + legend_height + PANEL_SPACING
    margin = (1 - (grid.ncols * (width + PANEL_SPACING) - PANEL_SPACING) / style.PAGE_WIDTH) / 2
    figure.set_size_inches(style.PAGE_WIDTH, figure_height)
    figure.subplots_adjust(
        left=margin,
        bottom=(caption_height + legend_height + PANEL_SPACING) / figure_height,
        right=1 - margin,
        top=1 - TITLE_HEIGHT / figure_height,
        wspace=PANEL_SPACING / width,
        hspace=row_spacing / height,
    )


def validate_panels(ax: PanelAxes, panel_count: int) -> np.ndarray:
    """Return the first `panel_count` axes of `ax`, or raise InputError if it has fewer."""
    axes = np.asarray(ax).ravel()
    if len(axes) < panel_count:
        raise InputError(
            f"{format_count(panel_count, 'panel')} need as many axes, but ax holds {len(axes)}.",
            f"Pass the axes of plt.subplots(1, {panel_count}), or omit ax.",
        )
    return np.array([style.ensure_axes(panel) for panel in axes[:panel_count]])
