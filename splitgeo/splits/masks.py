"""Rasterize roles and folds."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import shapely

from splitgeo.base.arrays import Bools, Ints
from splitgeo.base.errors import InputError, check_limit
from splitgeo.core.partition import BUFFERED, ROLES, TEST, TRAIN, UNUSED, VALIDATION
from splitgeo.geo.locations import Locations
from splitgeo.rasters.footprints import SNAP_TOLERANCE, Footprints
from splitgeo.rasters.layers import OutputLayer, build_dataset
from splitgeo.rasters.stack import Rasters, open_rasters
from splitgeo.split_state import SplitState

if TYPE_CHECKING:
    import xarray as xr

NODATA = -1
#: The mask takes about four bytes per cell during rasterization.
MAX_CELLS = 1_000_000_000


def rasterize_roles(state: SplitState, like: Rasters) -> xr.DataArray:
    """Rasterize the first split's roles. A cell is held out if any of its rows is."""
    roles = {code: ROLES[code] for code in (TEST, VALIDATION, TRAIN, BUFFERED, UNUSED)}
    codes = state.get_source_partition(state.split_indices[0]).to_role_codes()
    is_held_out = np.isin(codes, (TEST, VALIDATION))
    return _build_mask(state.source_table.locations, codes, is_held_out, like, "role", roles)


def rasterize_folds(state: SplitState, like: Rasters) -> xr.DataArray:
    """Rasterize the index of the first split that tests each cell."""
    folds = {index: f"fold {index}" for index in state.split_indices}
    codes = state.get_first_test_splits()
    return _build_mask(state.locations, codes, codes != NODATA, like, "fold", folds)


def _build_mask(
    locations: Locations | None,
    codes: Ints,
    is_held_out: Bools,
    like: Rasters,
    name: str,
    classes: Mapping[int, str],
) -> xr.DataArray:
    """Rasterize each row's code. Where rows share a cell, the first code in `classes` wins.

    A held-out shape or a line takes every cell that it overlaps. Any other polygon takes the cells
    whose centers it contains. A code of -1 is not drawn.
    """
    if locations is None:
        raise InputError(
            "These splits have no locations to draw on a raster.",
            "Make them from a GeoDataFrame, or pass geometry=.",
        )
    stack = open_rasters(like)
    stack.check_crs_compatible(locations.crs)
    grid = stack.grid
    check_limit(
        math.prod(grid.shape), MAX_CELLS, "cells in `like`", "Pass a window or a coarser raster."
    )
    code_by_rank = np.array([NODATA, *reversed(list(classes))])
    dtype = np.int16 if code_by_rank.max() < 2**15 else np.int32
    code_by_rank = code_by_rank.astype(dtype)
    order = np.argsort(code_by_rank)
    ranks: Ints = order[np.searchsorted(code_by_rank[order], codes)].astype(dtype)
    top_ranks = np.zeros(grid.shape, dtype=dtype)
    rows_on_grid, rows, columns = grid.find_cells(locations.xy, locations.crs)
    drawn_count = len(rows_on_grid)
    if locations.shapes is not None:
        footprints = Footprints.from_locations(locations, grid)
        row_indices = footprints.row_indices
        all_touched = is_held_out | (shapely.get_dimensions(locations.shapes) < 2)
        polygons = footprints.polygons
        _rasterize_ranks(polygons, ranks[row_indices], all_touched[row_indices], top_ranks)
        drawn_count = len(row_indices)
    if drawn_count == 0:
        raise stack.make_no_overlap_error(locations)
    # A polygon that contains no cell center still takes the cell at its own center.
    np.maximum.at(top_ranks, (rows, columns), ranks[rows_on_grid])
    layer = OutputLayer(name, dict(sorted(classes.items())), NODATA)
    return build_dataset(grid, {layer: code_by_rank[top_ranks]})[name]


def _rasterize_ranks(polygons: np.ndarray, ranks: Ints, all_touched: Bools, out: Ints) -> None:
    """Burn `polygons` into `out` in ascending rank, so that the highest rank remains."""
    from rasterio.features import rasterize

    # Shrinking excludes the cells that share only an edge or a corner with a polygon.
    shrunk = shapely.buffer(polygons[all_touched], -SNAP_TOLERANCE / 2, join_style="mitre")
    polygons = polygons.copy()
    polygons[all_touched] = shrunk
    order = np.lexsort((all_touched, ranks))
    order = order[(ranks[order] > 0) & ~shapely.is_empty(polygons[order])]
    for batch in np.split(order, np.flatnonzero(np.diff(all_touched[order])) + 1):
        if len(batch):
            shapes = zip(polygons[batch], ranks[batch].tolist(), strict=True)
            rasterize(shapes, out=out, all_touched=bool(all_touched[batch[0]]))
