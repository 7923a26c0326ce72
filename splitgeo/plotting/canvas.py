"""The map canvas, and complete maps of one value or one class per row."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Colormap, Normalize, to_rgba, to_rgba_array
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from splitgeo.base.arrays import EMPTY_INDICES, Bools, Floats, Ints
from splitgeo.geo.locations import Locations
from splitgeo.geo.shapes import explode_parts
from splitgeo.plotting import marks, style
from splitgeo.plotting.basemap import Basemap, draw_basemap
from splitgeo.plotting.decorations import TEXT_HALO, draw_frame, draw_scale_bar
from splitgeo.plotting.scene import ClassLayer, Highlight
from splitgeo.plotting.view import MapView, compute_extents

#: A class within both limits is rare, and is drawn larger and on top.
MAX_RARE_FRACTION = 0.005
MAX_RARE_ROWS = 200
#: Any number of rows is drawn as dots unless they occupy more pixels than this.
MIN_IMAGE_PIXELS = 1000
#: The opacity of the rows that are not highlighted.
BACKGROUND_OPACITY = 0.55
#: The opacity of the black that marks buffered rows in an image of folds.
BUFFERED_OPACITY = 0.6

# The following lengths are in typographic points.
SCALE_BAR_MARGIN = 11
MAX_DOT_DIAMETER = 6
MIN_BUFFERED_DIAMETER = 1.3
#: A regular grid with a finer spacing is drawn as an image, to avoid moiré.
MIN_GRID_SPACING = 5
#: Smaller lines and polygons are drawn as dots.
MIN_SHAPE_SIZE = 2


class MapCanvas:
    """Axes with a frame, a scale bar and an optional basemap. `ax.crs` is set to the map's CRS.

    Rows in `highlight` are outlined, and the others are translucent.
    """

    def __init__(
        self,
        view: MapView,
        ax: Axes | None = None,
        basemap: Basemap = False,
        *,
        show_ticks: bool = True,
        highlight: Highlight | None = None,
    ) -> None:
        self.highlight = highlight
        self._dot_diameter = 0.0
        self._image_layout: tuple[Ints, Ints, float] | None = None
        width, height = view.size * min((style.PAGE_WIDTH - 0.6, 5.6) / view.size)
        self.ax = style.ensure_axes(ax, (max(width + 0.6, 4.6), height + 1.0))
        self.ax.crs = view.crs  # type: ignore[attr-defined]
        view = view.extend_south(SCALE_BAR_MARGIN * marks.get_units_per_point(self.ax, view.bounds))
        self.view = view
        self.units_per_point = marks.get_units_per_point(self.ax, view.bounds)
        draw_frame(self.ax, view, show_ticks=show_ticks)
        with style.close_on_error(self.ax, owns_figure=ax is None):
            draw_basemap(self.ax, view, basemap)
        draw_scale_bar(self.ax, view, self.units_per_point)
        if view.domain_outline is not None:
            parts = explode_parts(view.domain_outline)[0]
            is_visible = compute_extents(parts) > self.units_per_point
            parts = parts[is_visible & (shapely.get_dimensions(parts) == 2)]
            zorder = 5.5 if self.is_dense else 2.6
            marks.draw_polygons(self.ax, parts, zorder=zorder, gid="domain", **style.DOMAIN_OPTIONS)

    @cached_property
    def cell_radius(self) -> float | None:
        """Half the cell diagonal if the rows lie on a grid too fine for dots, else None."""
        view = self.view
        if len(view.xy) < MIN_IMAGE_PIXELS:
            return None
        min_spacing = MIN_GRID_SPACING if view.shapes is None else MIN_SHAPE_SIZE
        if marks.estimate_spacing(view.xy, view.bounds) > min_spacing * self.units_per_point:
            return None
        return marks.estimate_cell_radius(view.xy)

    @property
    def is_dense(self) -> bool:
        """Whether the rows would hide lines drawn below them."""
        view = self.view
        return len(view.xy) > marks.MAX_DOTS or view.shapes is not None or bool(self.cell_radius)

    def draw_classes(
        self,
        codes: Ints,
        colors: Sequence[ColorType],
        inactive_classes: Sequence[int] = (),
        dot_scale: float = 1,
    ) -> Ints:
        """Draw each row in its class color, or gray for code -1. Return the class counts."""
        palette = to_rgba_array([*colors, style.MISSING_COLOR])
        counts = np.bincount(codes[codes >= 0], minlength=len(colors))
        is_inactive = np.isin(np.arange(len(palette)), [*inactive_classes, len(colors)])
        rare_rows = EMPTY_INDICES
        if len(colors) <= len(style.CLASS_COLORS):
            max_count = min(MAX_RARE_FRACTION * len(codes), MAX_RARE_ROWS)
            is_rare = np.append(counts <= max_count, False) & ~is_inactive
            rare_rows = np.flatnonzero(is_rare[codes])
        self._draw_rows(lambda rows: palette[codes[rows]], is_inactive[codes], rare_rows, dot_scale)
        return counts

    def draw_mixed_classes(self, layer: ClassLayer, location_codes: Ints, is_mixed: Bools) -> None:
        """Draw the rows of `layer`, with one sector dot per location for those in `is_mixed`."""
        view = self.view
        palette = to_rgba_array(layer.colors)
        if view.shapes is None:
            hidden_code = len(palette)
            codes = np.where(is_mixed, hidden_code, layer.codes)
            self.draw_classes(
                codes, [*layer.colors, "none"], [*layer.inactive_classes, hidden_code]
            )
        else:
            self.draw_classes(layer.codes, layer.colors, layer.inactive_classes)
        _, first_rows = np.unique(location_codes, return_index=True)
        spacing = marks.estimate_spacing(view.xy[first_rows], view.bounds) / self.units_per_point
        diameter = float(np.clip(0.8 * spacing, MIN_SHAPE_SIZE, MAX_DOT_DIAMETER))
        xy = view.xy[is_mixed]
        if view.shapes is not None:  # An outline separates the dot from its shape's fill.
            marks.draw_dots(self.ax, xy, "white", 1.3 * diameter, zorder=3.4)
        marks.draw_sector_dots(
            self.ax, xy, location_codes[is_mixed], layer.codes[is_mixed], palette, diameter
        )

    def draw_values(
        self,
        values: Floats,
        label: str,
        cmap: str | Colormap = "viridis",
        center: float | None = None,
        missing_label: str = "no value",
    ) -> list[Artist]:
        """Draw each row in the color of its value, with a colorbar. Return the legend handles."""
        scale = build_color_scale(values, cmap, center)
        self.draw_scaled_values(values, scale)
        draw_colorbar(self.ax, scale, label, values)
        missing_count = np.isnan(values).sum()
        text = f"{missing_label} ({missing_count:,})"
        return [style.build_dot_handle(style.MISSING_COLOR, text)] if missing_count else []

    def draw_scaled_values(self, values: Floats, scale: ScalarMappable) -> None:
        """Draw each row in the color that `scale` gives its value."""
        is_missing = np.isnan(values)
        valid_rows = np.flatnonzero(~is_missing)
        is_sparse = len(valid_rows) <= min(0.1 * len(values), 10 * MAX_RARE_ROWS)
        rare_rows = valid_rows if is_sparse else EMPTY_INDICES
        self._draw_rows(lambda rows: scale.to_rgba(values[rows]), is_missing, rare_rows)

    def mark_buffered_rows(self, is_buffered: Bools) -> None:
        """Mark rows that are already drawn, so that their own color stays visible."""
        if not is_buffered.any():
            return
        if self._image_layout is not None and is_buffered.sum() > MAX_RARE_ROWS:
            index_image, dot_rows, pixel_size = self._image_layout
            palette = style.apply_opacity([style.BUFFERED_ROW_COLOR] * 2, [0, BUFFERED_OPACITY])
            codes = is_buffered[dot_rows].astype(int)
            marks.draw_index_image(
                self.ax,
                index_image,
                lambda dots: palette[codes[dots]],
                self.view.bounds,
                pixel_size,
            )
            return
        row_size = self._dot_diameter
        if self.view.shapes is not None:
            row_size = np.median(compute_extents(self.view.shapes)) / self.units_per_point
        diameter = max(0.6 * min(row_size, MAX_DOT_DIAMETER), MIN_BUFFERED_DIAMETER)
        # A white edge separates the mark from a dark fold color.
        edge_width = 0.3 if diameter > MIN_SHAPE_SIZE else 0
        self._draw_buffered_dots(is_buffered, diameter, linewidths=edge_width, zorder=6.6)

    def raise_buffered_rows(self, is_buffered: Bools) -> None:
        """Redraw the buffered dots of one split on top, where other rows could hide them."""
        if self.view.shapes is None and 0 < is_buffered.sum() <= marks.MAX_VECTOR_DOTS:
            diameter = max(self._dot_diameter, MIN_BUFFERED_DIAMETER)
            self._draw_buffered_dots(is_buffered, diameter, zorder=5.8)

    def _draw_buffered_dots(self, is_buffered: Bools, diameter: float, **options: float) -> None:
        xy = self.view.xy[is_buffered]
        if len(xy) > marks.MAX_DOTS:
            index_image = marks.rasterize_points(xy, self.view.bounds, self.units_per_point)
            xy = xy[index_image[index_image >= 0]]
        color = style.BUFFERED_ROW_COLOR
        marks.draw_dots(self.ax, xy, color, diameter, edgecolors="white", gid="buffered", **options)

    def draw_blocks(self, fill_colors: Floats | None = None, edge_color: str | None = None) -> None:
        """Draw the block outlines. `fill_colors` has one RGBA color per block."""
        if self.view.block_outlines is None:
            return
        parts, block_indices = explode_parts(self.view.block_outlines)
        sizes = compute_extents(parts) / self.units_per_point
        # Outlines that are barely larger than their line width would only darken the map.
        is_visible = (shapely.get_dimensions(parts) == 2) & (sizes > 1.5)
        parts = parts[is_visible]
        if fill_colors is not None:
            facecolors = fill_colors[block_indices[is_visible]]
            marks.draw_polygons(self.ax, parts, facecolors=facecolors, linewidths=0, zorder=1)
        default_color = style.FOREGROUND_COLOR if self.is_dense else style.BLOCK_COLOR
        marks.draw_polygons(
            self.ax,
            parts,
            facecolors="none",
            edgecolors=edge_color or default_color,
            linewidths=np.clip(sizes[is_visible] / 40, 0.12, 0.6),
            zorder=4 if self.is_dense else 2,
            gid="blocks",
        )

    def draw_block_labels(self, labels: Sequence[str] | np.ndarray) -> None:
        """Draw one label per block, unless most blocks are too small for their labels."""
        if self.view.block_outlines is None:
            return
        parts, block_indices = explode_parts(self.view.block_outlines)
        if len(parts) >= 2000:
            return
        parts = shapely.clip_by_rect(parts, *self.view.bounds)
        sizes = np.sqrt(shapely.area(parts)) / self.units_per_point
        fits = sizes >= 7 + 4 * max(map(len, labels))
        if 2 * fits.sum() < len(parts) or not fits.any():
            return
        font_size = np.clip(
            np.median(sizes[fits]) / 3.6, style.FONT_SIZE - 2.5, style.FONT_SIZE + 1
        )
        centroids = shapely.centroid(parts[fits])
        is_inside = shapely.contains(parts[fits], centroids)
        anchors = np.where(is_inside, centroids, shapely.point_on_surface(parts[fits]))
        for (x, y), index in zip(
            shapely.get_coordinates(anchors), block_indices[fits], strict=True
        ):
            text = self.ax.text(x, y, style.escape_text(labels[index]), fontsize=float(font_size))
            text.set(ha="center", va="center_baseline", color="black", path_effects=TEXT_HALO)
            text.set(zorder=7, in_layout=False)

    def _draw_rows(
        self,
        get_colors: marks.ColorLookup,
        is_inactive: Bools,
        rare_rows: Ints,
        dot_scale: float = 1,
    ) -> None:
        """Draw all rows, with `is_inactive` rows at the bottom and `rare_rows` on top."""
        ax = self.ax
        bounds = self.view.bounds
        opacity = 1 if self.highlight is None else np.array([1, 1, 1, BACKGROUND_OPACITY])

        def get_background_colors(rows: Ints) -> Floats:
            return get_colors(rows) * opacity

        xy, dot_rows, max_diameter = self._draw_shapes(get_background_colors)

        def get_dot_colors(dot_indices: Ints) -> Floats:
            return get_background_colors(dot_rows[dot_indices])

        exceeds_dot_limit = len(xy) > marks.MAX_DOTS
        spacing = min(
            marks.estimate_spacing(xy, bounds) / self.units_per_point, max_diameter / 0.66
        )
        pixel_size = self.units_per_point * (
            max(1.05 * spacing, 0.75) if exceeds_dot_limit else 0.75
        )
        index_image = marks.rasterize_points(xy, bounds, pixel_size)
        # Rows in one pixel count once, so that a few tight clusters do not get tiny dots.
        distinct_dots = index_image[index_image >= 0]
        diameter = max(
            0.66 * dot_scale * spacing, 0.8, min(30 / np.sqrt(len(distinct_dots) + 1), 4)
        )
        self._dot_diameter = min(diameter, max_diameter)
        if self.cell_radius and len(distinct_dots) > MIN_IMAGE_PIXELS:
            pixel_size = self.units_per_point / 3
            index_image = marks.rasterize_points(xy, bounds, pixel_size)
            index_image = marks.dilate_index_image(index_image, self.cell_radius / pixel_size + 1)
        if (self.cell_radius or exceeds_dot_limit) and len(distinct_dots) > MIN_IMAGE_PIXELS:
            self._image_layout = index_image, dot_rows, pixel_size
            marks.draw_index_image(ax, index_image, get_dot_colors, bounds, pixel_size)
        elif len(xy):
            # Shuffle, so that the row order does not determine which class is on top.
            rng = np.random.default_rng(0)
            order = rng.permutation(distinct_dots if exceeds_dot_limit else len(xy))
            order = order[np.argsort(~is_inactive[dot_rows[order]], kind="stable")]
            marks.draw_dots(ax, xy[order], get_dot_colors(order), self._dot_diameter)
        if self.view.shapes is not None:
            rare_rows = np.intersect1d(rare_rows, dot_rows)
        if len(rare_rows):
            marks.draw_dots(
                ax,
                self.view.xy[rare_rows],
                get_background_colors(rare_rows),
                min(max(diameter, 4.5), max_diameter),
                edgecolors="white",
                linewidths=0.4 if max_diameter > MIN_SHAPE_SIZE else 0,
                zorder=6,
            )
        if self.highlight is not None:
            self._draw_highlighted_rows(np.flatnonzero(self.highlight.mask), get_colors)

    def _draw_highlighted_rows(self, rows: Ints, get_colors: marks.ColorLookup) -> None:
        """Draw `rows` on top as outlined dots, whose diameter decreases with their count."""
        rows = rows[:: len(rows) // marks.MAX_DOTS + 1]
        spacing = self.view.size.max() / self.units_per_point / np.sqrt(len(rows))
        diameter = float(np.clip(spacing / 3, 2.2, 5))
        options = {"edgecolors": "black", "linewidths": diameter / 8, "zorder": 6.5, "gid": "focus"}
        marks.draw_dots(self.ax, self.view.xy[rows], get_colors(rows), diameter, **options)

    def _draw_shapes(self, get_colors: marks.ColorLookup) -> tuple[Floats, Ints, float]:
        """Draw the lines and polygons of at least MIN_SHAPE_SIZE.

        Returns the coordinates, row indices and maximum dot diameter of the remaining parts.
        """
        view = self.view
        if view.shapes is None:
            return view.xy, np.arange(len(view.xy), dtype=np.int32), MAX_DOT_DIAMETER
        parts, rows = explode_parts(view.shapes)
        dimensions = shapely.get_dimensions(parts)
        extents = compute_extents(parts)
        is_small = extents < MIN_SHAPE_SIZE * self.units_per_point

        is_polygon = ~is_small & (dimensions == 2)
        fills = get_colors(rows[is_polygon])
        # White edges would wash out small polygons, and no edges would leave seams between them.
        is_large = extents[is_polygon] > 6 * self.units_per_point
        edges = np.where(is_large[:, None], 1, fills)
        marks.draw_polygons(
            self.ax,
            parts[is_polygon],
            facecolors=fills,
            edgecolors=edges,
            linewidths=0.25,
            zorder=3,
        )

        is_line = ~is_small & (dimensions == 1)
        width = 1.0 if is_line.sum() < 2000 else 0.4
        line_colors = get_colors(rows[is_line])
        marks.draw_lines(
            self.ax, parts[is_line], edgecolors=line_colors, linewidths=width, zorder=3
        )

        # A small part needs no dot if another part of the same shape is visible.
        is_dot = is_small & ((dimensions == 0) | ~np.isin(rows, rows[~is_small]))
        max_diameter = MIN_SHAPE_SIZE if dimensions[is_dot].any() else MAX_DOT_DIAMETER
        bounds = shapely.bounds(parts[is_dot])
        return (bounds[:, :2] + bounds[:, 2:]) / 2, rows[is_dot], max_diameter


def build_color_scale(
    values: Floats, cmap: str | Colormap, center: float | None = None
) -> ScalarMappable:
    """Build a color scale over the range of the finite `values`, with gray for NaN.

    With `center`, the scale is symmetric and is clipped at the 98th percentile of the absolute
    deviations, so that outliers do not compress it.
    """
    finite = values[np.isfinite(values)]
    norm: Normalize
    if center is None:
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
        norm = Normalize(low, high) if low < high else Normalize(low - 1, high + 1)
    else:
        deviations = np.abs(finite - center) if len(finite) else [0]
        half_range = np.quantile(deviations, 0.98, method="higher") or max(deviations) or 1
        norm = CenteredNorm(center, half_range)
    colormap = colormaps.get_cmap(cmap).with_extremes(bad=to_rgba(style.MISSING_COLOR))
    return ScalarMappable(norm, colormap)


def draw_colorbar(
    ax: Axes | list[Axes], scale: ScalarMappable, label: str, values: np.ndarray, alpha: float = 1
) -> None:
    """Draw a narrow colorbar beside `ax`, with integer ticks if all `values` are integers."""
    low, high = scale.get_clim()
    if np.any(values > high):
        extend = "both" if np.any(values < low) else "max"
    else:
        extend = "min" if np.any(values < low) else "neither"
    figure = (ax[0] if isinstance(ax, list) else ax).figure
    colorbar = figure.colorbar(
        scale, ax=ax, fraction=0.035, pad=0.02, shrink=0.8, aspect=28, alpha=alpha, extend=extend
    )
    colorbar.formatter = style.DecimalFormatter()
    colorbar.set_label(style.escape_text(label), fontsize=style.FONT_SIZE)
    colorbar.ax.tick_params(labelsize=style.FONT_SIZE - 1, length=2.5, width=0.5)
    colorbar.ax.spines[:].set_linewidth(0.4)
    if np.array_equal(values, np.round(values), equal_nan=True):
        colorbar.locator = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10])


def draw_value_map(
    locations: Locations,
    values: ArrayLike,
    *,
    label: str,
    ax: Axes | None = None,
    basemap: Basemap = False,
    cmap: str | Colormap | None = None,
    center: float | None = None,
) -> Axes:
    """Map one value per row, with a colorbar. Rows with NaN are gray.

    Args:
        locations: The locations of the rows.
        values: One number per row.
        label: The colorbar label, rendered literally.
        ax: The axes to draw on.
        basemap: True for the default web tiles, or a tile provider, tile URL or raster file.
        cmap: A matplotlib colormap. Defaults to viridis, or to blue-red if `center` is set.
        center: The value at the midpoint of the colormap, such as 0 for residuals.
    """
    canvas = MapCanvas(MapView(locations), ax, basemap)
    cmap = cmap or ("viridis" if center is None else style.DIVERGING_COLORMAP)
    handles = canvas.draw_values(np.asarray(values, dtype=float), label, cmap, center)
    style.draw_legend_below(canvas.ax, handles)
    return canvas.ax


def draw_class_map(
    locations: Locations,
    codes: ArrayLike,
    names: Sequence[object],
    *,
    colors: Sequence[ColorType] | None = None,
    ax: Axes | None = None,
    basemap: Basemap = False,
) -> Axes:
    """Map one class per row, with the class counts in the legend.

    Args:
        locations: The locations of the rows.
        codes: Each row's index into `names`, or -1 for a missing value.
        names: The class names, rendered literally.
        colors: One color per class.
        ax: The axes to draw on.
        basemap: As for `draw_value_map`.
    """
    canvas = MapCanvas(MapView(locations), ax, basemap)
    codes = np.asarray(codes, dtype=np.intp)
    if colors is None:
        colors = style.get_class_colors(len(names))
    counts = canvas.draw_classes(codes, colors)
    handles = [
        style.build_dot_handle(color, f"{name} ({count:,})")
        for name, color, count in zip(names, colors, counts, strict=True)
    ]
    if missing_count := len(codes) - counts.sum():
        handles.append(style.build_dot_handle(style.MISSING_COLOR, f"no value ({missing_count:,})"))
    style.draw_legend_below(canvas.ax, handles)
    return canvas.ax


def draw_misclassification_map(
    locations: Locations, error_rates: Floats, *, ax: Axes | None = None, basemap: Basemap = False
) -> Axes:
    """Map each row as misclassified if its value in `error_rates` is at least 0.5."""
    names = ["correct", "misclassified"]
    if ((error_rates > 0) & (error_rates < 1)).any():
        names = ["error rate < 50%", "error rate ≥ 50%"]
    codes = np.where(np.isnan(error_rates), -1, error_rates >= 0.5)
    colors = [style.VALID_COLOR, style.INVALID_COLOR]
    return draw_class_map(locations, codes, names, colors=colors, ax=ax, basemap=basemap)
