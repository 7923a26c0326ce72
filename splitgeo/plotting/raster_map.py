"""A map of one raster layer, such as a prediction with its area of applicability."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import (
    Colormap,
    LinearSegmentedColormap,
    ListedColormap,
    Normalize,
    is_color_like,
    to_rgba,
)
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

from splitgeo.base.arrays import Bools
from splitgeo.base.errors import InputError, format_values
from splitgeo.geo.locations import Locations
from splitgeo.plotting import style
from splitgeo.plotting.basemap import Basemap
from splitgeo.plotting.canvas import MapCanvas, draw_colorbar
from splitgeo.plotting.view import MapView
from splitgeo.rasters.grid import RasterGrid
from splitgeo.rasters.source import Band
from splitgeo.rasters.stack import Rasters, open_rasters

MAX_OVERVIEW_SIZE = 1200
MAX_LEGEND_CLASSES = 30
PIXELS_PER_POINT = 2.5
#: The spacing and the width of hatch lines, in pixels.
HATCH_PERIOD = 12
HATCH_WIDTH = 2
OVERLAY_COLOR = "#D0D0D088"
APPLICABLE = "applicable"
OUTSIDE_LABEL = "outside the area of applicability"
#: The labels of a predicted map's layers, as templates for the target's name.
TARGET_LABELS = {
    "prediction": "Predicted {}",
    "lower": "Lower prediction limit of {}",
    "upper": "Upper prediction limit of {}",
    "expected_error": "Expected error of {}",
}
LAYER_LABELS = {APPLICABLE: "Area of applicability", "dissimilarity": "Dissimilarity index"}
#: A ListedColormap of up to this many colors is qualitative, like matplotlib's largest, "tab20".
MAX_QUALITATIVE_COLORS = 20

type ColorSpec = str | Colormap | Sequence[ColorType] | Mapping[Any, ColorType]


def plot_raster(
    rasters: Rasters,
    layer: str | None = None,
    *,
    ax: Axes | None = None,
    basemap: Basemap = False,
    label: str | None = None,
    cmap: ColorSpec | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    hatch: bool = True,
) -> Axes:
    """Map one raster layer: a continuous layer with a colorbar, or a categorical one with a legend.

    Nodata is transparent. Cells where a layer named `applicable` is 0 are grayed and hatched.
    A raster more than 1,200 cells across is downsampled to that size on reading.

    Args:
        rasters: The output of `Evaluation.predict`, or any other rasters.
        layer: The band name. Defaults to `"prediction"` if present, else the first band.
        ax: The matplotlib axes to draw on.
        basemap: True for the default web tiles, or a tile provider, tile URL or raster file.
            It is visible through nodata.
        label: The display name of the layer, such as "Biomass (t/ha)". For a predicted map, the
            default names the target, as in "Predicted biomass".
        cmap: A matplotlib colormap, its name, or a list of colors. For classes, a list is in the
            order of their codes, and a dict maps class names or codes to colors. Defaults to
            viridis, or to a colorblind-safe palette for classes.
        vmin: The lower limit of the colorbar. Defaults to the 0.5th percentile, or to 0 for
            probabilities.
        vmax: The upper limit. Defaults to the 99.5th percentile, or to 1 for probabilities.
        hatch: Whether to gray and hatch the cells outside the area of applicability.

    Returns:
        The axes.

    See also:
        `Evaluation.predict` and `applicability`, which create such layers.

    Examples:
        >>> import splitgeo as sg
        >>> ax = plot_raster(sg.datasets.make_forest_rasters(n_across=50), "slope")
    """
    stack = open_rasters(rasters)
    if layer is None:
        layer = "prediction" if "prediction" in stack.bands else next(iter(stack.bands))
    has_overlay = hatch and APPLICABLE in stack.bands and layer != APPLICABLE
    stack = stack.select([layer, APPLICABLE] if has_overlay else [layer])
    layers, grid = stack.read_overview(MAX_OVERVIEW_SIZE)
    is_valid = ~np.isnan(layers[layer])
    if not is_valid.any():
        raise InputError(
            f"The layer {layer!r} is all nodata.", "Choose another layer, or check its mask."
        )
    values = layers[layer][is_valid]
    classes = (
        {0: OUTSIDE_LABEL, 1: APPLICABLE} if layer == APPLICABLE else stack.bands[layer].classes
    )
    label = _format_layer_label(stack.bands[layer]) if label is None else label
    # Resolving `cmap` first leaves no empty figure if it is invalid.
    if classes is None:
        colormap = _build_colormap("viridis" if cmap is None else cmap)
        handles: list[Artist] = []
    else:
        codes, colormap, handles = _encode_classes(values, classes, cmap)

    canvas = MapCanvas(MapView(_sample_cell_corners(grid, is_valid)), ax, basemap)
    ax = canvas.ax
    x, y, nodes = canvas.view.build_lattice(canvas.units_per_point / PIXELS_PER_POINT)
    nodes_on_grid, rows, columns = grid.find_cells(nodes, canvas.view.crs)
    extent = x[0], x[-1], y[0], y[-1]
    options: style.ArtistOptions = {"origin": "lower", "extent": extent, "zorder": 0.4}

    def resample_to_map(valid_values: np.ndarray) -> np.ndarray:
        cells = np.full(is_valid.shape, np.nan)
        cells[is_valid] = valid_values
        image = np.full(len(nodes), np.nan)
        image[nodes_on_grid] = cells[rows, columns]
        return image.reshape(len(y), len(x))

    if classes is None:
        low, high = (
            (0, 1) if layer.startswith("probability") else np.percentile(values, [0.5, 99.5])
        )
        if low == high:  # Nearly all cells are equal.
            low = values.min()
            high = values.max()
        norm = Normalize(low if vmin is None else vmin, high if vmax is None else vmax)
        scale = ax.imshow(resample_to_map(values), colormap, norm, **options)
        draw_colorbar(ax, scale, label, values)
    else:
        norm = Normalize(-0.5, colormap.N - 0.5)
        ax.imshow(resample_to_map(codes), colormap, norm, interpolation_stage="rgba", **options)
        style.set_title(ax, label)
    if has_overlay:
        is_outside = layers[APPLICABLE][is_valid] == 0
        if is_outside.any():
            overlay = _build_hatch_image(resample_to_map(is_outside) == 1)
            ax.imshow(overlay, gid=OUTSIDE_LABEL, **options)
            handle = Patch(fc=OVERLAY_COLOR, ec=style.FOREGROUND_COLOR, lw=0.4, hatch="/////")
            handle.set_label(f"{OUTSIDE_LABEL} ({_format_percentage(is_outside.mean())})")
            handles.append(handle)
    if not is_valid.all() and not basemap:
        handles.append(Patch(fc="white", ec=style.AXIS_COLOR, lw=0.5, label="no data"))
    style.draw_legend_below(ax, handles)
    return ax


def _format_layer_label(band: Band) -> str:
    """Return the default label of `band`, which names the target of a predicted map."""
    if band.target_name and band.name in TARGET_LABELS:
        return TARGET_LABELS[band.name].format(band.target_name)
    if band.target_name and band.name.startswith("probability: "):
        return f"Probability of {band.target_name} = {band.name.removeprefix('probability: ')}"
    return LAYER_LABELS.get(band.name, band.name)


def _build_colormap(cmap: ColorSpec) -> Colormap:
    """Return the colormap that `cmap` names, or one that interpolates a list of colors."""
    if isinstance(cmap, Colormap) or (isinstance(cmap, str) and cmap in colormaps):
        return colormaps.get_cmap(cmap)
    if isinstance(cmap, str | Mapping) or len(cmap) < 2:
        raise InputError(
            f"cmap={cmap!r:.100} is not a matplotlib colormap.",
            'Pass a name such as "viridis", a Colormap, or a list of two or more colors. '
            "A dict requires a layer of classes.",
        )
    return LinearSegmentedColormap.from_list("", _validate_colors(list(cmap)))


def _validate_colors(colors: list[ColorType]) -> list[ColorType]:
    if invalid := [color for color in colors if not is_color_like(color)]:
        raise InputError(
            f"cmap has {format_values(invalid)}, which matplotlib cannot read as a color.",
            'Pass colors such as "darkgreen", "#117733" or (0.1, 0.5, 0.2).',
        )
    return colors


def _resolve_class_colors(
    cmap: ColorSpec | None, class_values: np.ndarray, names: list[str]
) -> list[ColorType]:
    """Return one color per class. Classes that a dict omits keep their default colors."""
    fixed_colors = style.ROLE_COLORS | {
        OUTSIDE_LABEL: style.INVALID_COLOR,
        APPLICABLE: style.VALID_COLOR,
    }
    colors = style.get_class_colors(len(names))
    if set(names) <= set(fixed_colors):
        colors = [fixed_colors[name] for name in names]
    if isinstance(cmap, Mapping):
        indices = {key: index for keys in (class_values, names) for index, key in enumerate(keys)}
        for key, color in cmap.items():
            index = indices.get(str(key), indices.get(key))
            if index is None:
                raise InputError(
                    f"cmap has the key {key!r}, but the classes are {format_values(names)}.",
                    "Use class names or codes as keys.",
                )
            colors[index] = color
    elif isinstance(cmap, str | Colormap):
        colormap = _build_colormap(cmap)
        is_qualitative = len(names) <= colormap.N <= MAX_QUALITATIVE_COLORS
        positions = np.arange(len(names)) if is_qualitative else np.linspace(0, 1, len(names))
        colors = list(colormap(positions))
    elif cmap is not None:
        colors = list(cmap)[: len(names)]
        if len(colors) < len(names):
            raise InputError(
                f"cmap has colors for {len(colors)} of {len(names)} classes.",
                f"Pass one color for each of {format_values(names)}, or a dict by class.",
            )
    return _validate_colors(colors)


def _sample_cell_corners(grid: RasterGrid, is_valid: Bools) -> Locations:
    """Return the corners of enough valid cells to determine the map's projection and bounds."""
    from scipy.ndimage import binary_erosion

    is_sampled = is_valid & ~binary_erosion(is_valid)
    stride = max(is_valid.shape) // 100 + 1
    is_sampled[::stride, ::stride] = is_valid[::stride, ::stride]
    cells = np.argwhere(is_sampled)[:, ::-1]
    xy = grid.to_xy(np.concatenate([cells + corner for corner in np.ndindex(2, 2)]))
    if grid.longitude_period:  # Climate grids have cells centered on a pole or on 360°.
        limits = grid.longitude_period * np.array([1, 0.25])
        xy = xy.clip(-limits, limits)
    return Locations(xy, grid.crs)


def _encode_classes(
    values: np.ndarray, classes: Mapping[int, str], cmap: ColorSpec | None
) -> tuple[np.ndarray, Colormap, list[Artist]]:
    """Return each value's palette index, the palette, and legend handles with class fractions."""
    # A declared class keeps its color whether or not it occurs in `values`.
    class_values = np.union1d(list(classes), values)
    codes = np.searchsorted(class_values, values)
    names = [classes.get(int(value), f"{value:g}") for value in class_values]
    colors = _resolve_class_colors(cmap, class_values, names)
    fractions = np.bincount(codes, minlength=len(names)) / len(codes)
    handles: list[Artist] = []
    for code in np.sort(np.argsort(-fractions)[:MAX_LEGEND_CLASSES]):
        if fractions[code]:
            label = f"{names[code]} ({_format_percentage(fractions[code])})"
            handles.append(Patch(fc=colors[code], label=style.escape_text(label)))
    return codes, ListedColormap(colors), handles


def _build_hatch_image(mask: Bools) -> np.ndarray:
    """Return a gray, hatched RGBA overlay. Polygons around a speckled `mask` are far slower."""
    rows, columns = np.indices(mask.shape)
    is_line = (columns - rows) % HATCH_PERIOD < HATCH_WIDTH
    image = np.zeros((*mask.shape, 4), dtype=np.uint8)
    image[mask] = np.round(255 * np.array(to_rgba(OVERLAY_COLOR)))
    image[mask & is_line] = np.round(255 * np.array(to_rgba(style.FOREGROUND_COLOR, 0.8)))
    return image


def _format_percentage(fraction: float) -> str:
    if fraction < 0.01:
        return "<1%"
    if 0.99 < fraction < 1:
        return ">99%"
    return f"{fraction:.0%}"
