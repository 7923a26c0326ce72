"""A map of blocks, for choosing a block size before splitting."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from splitgeo.base.errors import InputTypeError
from splitgeo.core.blocking import Blocks, build_column_blocking
from splitgeo.data.locate import locate_points
from splitgeo.data.table import Table
from splitgeo.plotting import style
from splitgeo.plotting.basemap import Basemap
from splitgeo.plotting.canvas import MapCanvas, build_color_scale, draw_colorbar
from splitgeo.plotting.view import MapView


def plot_blocks(
    blocks: Blocks | str | ArrayLike,
    data: object,
    *,
    ax: Axes | None = None,
    basemap: Basemap = False,
) -> Axes:
    """Map the blocks that contain the data.

    With up to 12 blocks, each has a color and a legend entry. With more, they are shaded by row
    count, and labeled if the labels fit.

    Args:
        blocks: A `HexGrid` or another block type, or a column name.
        data: A GeoDataFrame, a GeoSeries, or an (n, 2) array with x first.
        ax: The matplotlib axes to draw on.
        basemap: True for the default web tiles, or a tile provider, tile URL or raster file.

    Returns:
        The axes.

    See also:
        `Splits.plot`, which adds the folds, and `autocorrelation_range`, which suggests a size.

    Examples:
        >>> import splitgeo as sg
        >>> ax = sg.plot_blocks(sg.SquareGrid(2), [(0, 0), (1, 1), (3, 0)])
        >>> ax.get_title("left")
        '2 squares of 2'
    """
    if not isinstance(blocks, Blocks | str) and np.ndim(blocks) != 1:
        raise InputTypeError(
            f"blocks is a {type(blocks).__name__}, not a block type or a column name.",
            'The blocks come first, as in plot_blocks(HexGrid("25 km"), data).',
        )
    table = Table.from_data(data)
    locations = locate_points(data)
    if isinstance(blocks, Blocks):
        blocking = blocks.assign(table, locations)
    else:
        blocking = build_column_blocking(table.data.resolve_values(blocks, "blocks"))
    canvas = MapCanvas(MapView(locations, blocking.build_outlines(locations)), ax, basemap)
    sizes = np.bincount(blocking.codes)
    row_handle = style.build_dot_handle(style.FOREGROUND_COLOR, f"row ({sizes.sum():,})")
    if len(sizes) <= len(style.CLASS_COLORS):
        colors = style.CLASS_COLORS[: len(sizes)]
        canvas.draw_blocks(style.apply_opacity(colors, style.FILL_OPACITY))
        canvas.draw_classes(blocking.codes, colors)
        prefix = "block " if blocking.names.dtype.kind in "iu" else ""
        handles = [
            style.build_dot_handle(color, f"{prefix}{name} ({size:,})")
            for color, name, size in zip(colors, blocking.names, sizes, strict=True)
        ]
    elif canvas.view.block_outlines is None:  # The blocks overlap, so shade the rows instead.
        canvas.draw_values(sizes[blocking.codes].astype(float), "Rows in the block")
        handles = [row_handle]
    else:
        scale = build_color_scale(sizes.astype(float), "YlGn")
        canvas.draw_blocks(style.apply_opacity(scale.to_rgba(sizes), 0.5))
        canvas.draw_classes(np.zeros(len(locations), dtype=np.int8), ["#33333388"], dot_scale=0.6)
        draw_colorbar(canvas.ax, scale, "Rows in the block", sizes, alpha=0.5)
        canvas.draw_block_labels([str(name) for name in blocking.names])
        summary = f"{sizes.min():,} to {sizes.max():,} rows, median {np.median(sizes):,.0f}"
        handles = [row_handle, style.build_block_handle(f"block ({summary})")]
    style.draw_legend_below(canvas.ax, handles)
    style.set_title(canvas.ax, str(blocking))
    return canvas.ax
