"""Image chips, as footprints that can be split like any polygons."""

from typing import TYPE_CHECKING

import numpy as np
import shapely

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, check_limit, format_values
from splitgeo.base.options import check_count
from splitgeo.base.threads import map_chunks
from splitgeo.data.dependence import CHIP_MARKER
from splitgeo.rasters.grid import RasterShape
from splitgeo.rasters.stack import Nodata, Rasters, RasterStack, compute_valid_mask, open_rasters

if TYPE_CHECKING:
    import geopandas as gpd

MAX_CHIPS = 10_000_000


def chips(
    rasters: Rasters,
    size: int | RasterShape,
    *,
    stride: int | RasterShape | None = None,
    nodata: Nodata = None,
) -> gpd.GeoDataFrame:
    """Return the footprints and windows of the image chips that contain valid cells.

    Every chip has the full size, so a strip narrower than the stride may be left out at the last
    rows and columns. Overlapping chips have cells in common, so every scheme except the time-based
    ones drops the training chips that overlap a held-out chip.

    Args:
        rasters: As for `extract`, but all on one grid.
        size: The height and width of a chip in cells, as one integer or a pair.
        stride: The offset in cells between consecutive chips. Defaults to `size`, for no overlap.
        nodata: A stored fill value that the rasters do not declare, or a dict of them by band.

    Returns:
        A row for each chip: `col_off`, `row_off`, `width` and `height`, as rasterio's `Window`
        takes them, and `valid`, the fraction of its cells that have a value in every band. The
        column `sg_chip` marks the rows as chips.

    See also:
        `extract` with `fractions=True`, for each chip's classes; `Split.to_raster`, `Spatial`.

    Examples:
        >>> import splitgeo as sg
        >>> len(chips(sg.datasets.make_forest_rasters(["slope"], n_across=56), 32, stride=16))
        9
    """
    import geopandas as gpd

    height, width = _parse_shape("size", size)
    row_stride, column_stride = _parse_shape("stride", size if stride is None else stride)
    stack = open_rasters(rasters, nodata)
    stack.check_has_crs()
    grid = stack.grid
    row_offsets = np.arange(0, grid.shape[0] - height + 1, row_stride)
    column_offsets = np.arange(0, grid.shape[1] - width + 1, column_stride)
    chip_count = len(row_offsets) * len(column_offsets)
    if chip_count == 0:
        raise InputError(
            f"size={size!r} does not fit in the raster, which has {grid}.",
            "Use a smaller size, in cells.",
        )
    check_limit(chip_count, MAX_CHIPS, "chips", "Use a larger size or stride.")
    valid_counts = _count_valid_cells(stack, row_offsets, column_offsets, (height, width))
    chip_rows, chip_columns = valid_counts.nonzero()
    if len(chip_rows) == 0:
        raise InputError(
            f"No chip has a cell that is valid in all of the bands, {format_values(stack.bands)}.",
            "Check their nodata values.",
        )
    origins = np.column_stack([column_offsets[chip_columns], row_offsets[chip_rows]])
    corners = origins[:, None] + np.array([(0, 0), (0, height), (width, height), (width, 0)])
    footprints = shapely.polygons(grid.to_xy(corners.reshape(-1, 2)).reshape(-1, 4, 2))
    columns = {
        "col_off": origins[:, 0],
        "row_off": origins[:, 1],
        "width": width,
        "height": height,
        "valid": valid_counts[chip_rows, chip_columns] / (height * width),
        CHIP_MARKER: 1,
    }
    return gpd.GeoDataFrame(columns, geometry=footprints, crs=grid.crs)


def _parse_shape(name: str, value: int | RasterShape) -> RasterShape:
    pair = tuple(value) if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    for cell_count in pair:
        check_count(name, cell_count)
    return int(pair[0]), int(pair[1])


def _count_valid_cells(
    stack: RasterStack, row_offsets: Ints, column_offsets: Ints, shape: RasterShape
) -> Ints:
    """Return each chip's number of valid cells, summed over the windows that it intersects."""
    windows = stack.grid.list_windows(stack.tile_shape)
    height, width = shape

    def count_in_windows(start: int, stop: int) -> list[tuple[slice, slice, Ints]]:
        results = []
        with stack.open_reader() as read:
            for rows, columns in windows[start:stop]:
                counts: Ints = compute_valid_mask(read((rows, columns))).view(np.uint8)
                chip_rows, counts = _sum_row_ranges(counts, row_offsets - rows.start, height)
                offsets = column_offsets - columns.start
                chip_columns, counts = _sum_row_ranges(counts.T, offsets, width)
                results.append((chip_rows, chip_columns, counts.T))
        return results

    valid_counts = np.zeros((len(row_offsets), len(column_offsets)), dtype=np.int64)
    batches = map_chunks(count_in_windows, len(windows), stack.tiles_per_reader, "Finding chips")
    for batch in batches:
        for chip_rows, chip_columns, counts in batch:
            valid_counts[chip_rows, chip_columns] += counts
    return valid_counts


def _sum_row_ranges(values: np.ndarray, starts: Ints, length: int) -> tuple[slice, Ints]:
    """Return the slice of `starts` whose `length` rows intersect `values`, and their sums."""
    intersecting = slice(*np.searchsorted(starts, [1 - length, len(values)]))
    cumulative = np.pad(values.cumsum(axis=0, dtype=np.int32), ((1, 0), (0, 0)))
    range_starts = np.clip(starts[intersecting], 0, len(values))
    range_stops = np.clip(starts[intersecting] + length, 0, len(values))
    return intersecting, cumulative[range_stops] - cumulative[range_starts]
