"""The spatial dimensions, CRS and grid of an xarray object."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pyproj
import rioxarray
import xarray as xr
from affine import Affine

from splitgeo.base.errors import InputError, format_values
from splitgeo.geo.crs import read_crs
from splitgeo.rasters.grid import RasterGrid

type XarrayObject = xr.DataArray | xr.Dataset

#: The names, CF standard names and CF units that identify an axis.
LONGITUDES = {"lon", "longitude", "degrees_east"}
LATITUDES = {"lat", "latitude", "degrees_north"}
X_AXES = LONGITUDES | {"x", "rlon", "grid_longitude", "easting", "projection_x_coordinate"}
Y_AXES = LATITUDES | {"y", "rlat", "grid_latitude", "northing", "projection_y_coordinate"}
KILOMETER_UNITS = ("km", "kilometer", "kilometers", "kilometre", "kilometres")
#: Coordinates may deviate from regular spacing by this fraction of a cell, as float32 ones do.
SPACING_TOLERANCE = 0.05


def index_spatial_dims[T: (xr.DataArray, xr.Dataset)](raster: T) -> T:
    """Return `raster` with each x or y coordinate as the index of its dimension, if it has none."""
    for name, variable in _get_variables(raster).items():
        is_axis = variable.ndim == 1 and _get_identifiers(raster, name) & (X_AXES | Y_AXES)
        if is_axis and variable.dims[0] in raster.dims and variable.dims[0] not in raster.coords:
            raster = raster.swap_dims({variable.dims[0]: name})
    return raster


def find_spatial_dims(raster: XarrayObject) -> tuple[Hashable, Hashable]:
    """Return the names of the y and x dimensions."""
    try:
        return raster.rio.y_dim, raster.rio.x_dim
    except rioxarray.exceptions.MissingSpatialDimensionError:
        y_dims = [dim for dim in raster.dims if _get_identifiers(raster, dim) & Y_AXES]
        x_dims = [dim for dim in raster.dims if _get_identifiers(raster, dim) & X_AXES]
    if y_dims and x_dims:
        return y_dims[0], x_dims[0]
    _reject_curvilinear(raster)
    raise InputError(
        f"The raster has the dimensions {format_values(raster.dims)}, and none is x or y.",
        'Rename the spatial dimensions, as in .rename(east="x", north="y").',
    )


def find_crs(raster: XarrayObject, spatial_dims: tuple[Hashable, ...]) -> pyproj.CRS | None:
    """Return the CRS. Longitudes and latitudes with no datum, as in climate data, are WGS 84."""
    x = spatial_dims[1]
    if x not in raster.coords:
        _reject_curvilinear(raster)
    variables = _get_variables(raster).values()
    keys = {"crs_wkt", "spatial_ref", "grid_mapping_name"}
    mappings = [dict(variable.attrs) for variable in variables if variable.attrs.keys() & keys]
    if mappings and raster[x].attrs.get("units") in KILOMETER_UNITS:
        # CF gives these in the units of the axes, but pyproj reads meters.
        for name in mappings[0].keys() & {"false_easting", "false_northing"}:
            mappings[0][name] = mappings[0][name] * 1000
    elif raster.rio.crs:
        return read_crs(raster.rio.crs.to_wkt())
    if mappings:
        return read_crs(pyproj.CRS.from_cf(mappings[0]))
    if "units" not in raster[x].attrs:
        _reject_curvilinear(raster)
    return read_crs(4326) if _get_identifiers(raster, x) & LONGITUDES else None


def build_grid(
    array: xr.DataArray, spatial_dims: tuple[Hashable, ...], crs: pyproj.CRS | None, label: str
) -> RasterGrid:
    """Derive the grid from the coordinates, because rioxarray's stored transform may be stale."""
    y, x = spatial_dims
    height = array.sizes[y]
    width = array.sizes[x]
    axes = {dim: array[dim].to_numpy() if dim in array.coords else None for dim in spatial_dims}
    stored_transform = array.drop_vars(spatial_dims, errors="ignore").rio.transform()
    stored_grid = RasterGrid(stored_transform, (height, width), crs, axes)
    names = ("xc", "yc") if "xc" in array.coords and array["xc"].ndim == 2 else (x, y)
    if not all(name in array.coords for name in names):
        return stored_grid

    # The cells of the first row, then those of the first column.
    rows = np.append(np.zeros(width, int), np.arange(height))
    columns = np.append(np.arange(width), np.zeros(height, int))
    cells = {y: xr.Variable("cell", rows), x: xr.Variable("cell", columns)}
    coordinates = [array[name].variable.isel(cells, missing_dims="ignore") for name in names]
    xy = np.column_stack(coordinates).astype(float)
    a, b, _, d, e, _ = stored_transform[:6]
    if stored_grid.longitude_period:
        xy[:width, 0] = np.unwrap(xy[:width, 0], period=stored_grid.longitude_period)
    elif crs is not None and array[x].attrs.get("units") in KILOMETER_UNITS:
        xy *= 1000 / crs.axis_info[0].unit_conversion_factor
        axes = {y: xy[width:, 1], x: xy[:width, 0]}
    if "transform" in array.attrs and _are_corners(stored_grid, xy, width):
        xy += (a + b) / 2, (d + e) / 2
        axes = {y: xy[width:, 1], x: xy[:width, 0]}

    def matches_coordinates(grid: RasterGrid, tolerance: float) -> bool:
        if grid.transform.is_degenerate:
            return False
        residuals = grid.to_positions(xy) - 0.5 - np.column_stack([columns, rows])
        return np.abs(residuals).max() < tolerance

    if matches_coordinates(stored_grid, 1e-6):
        return replace(stored_grid, labels=axes)
    column_step = (xy[width - 1] - xy[0]) / (width - 1) if width > 1 else np.array([a, d])
    row_step = (xy[-1] - xy[0]) / (height - 1) if height > 1 else np.array([b, e])
    origin = xy[0] - (column_step + row_step) / 2
    transform = Affine(*np.column_stack([column_step, row_step, origin]).ravel().tolist())
    grid = RasterGrid(transform, (height, width), crs, axes)
    if not matches_coordinates(grid, SPACING_TOLERANCE):
        raise InputError(
            f"The coordinates of the raster {label} are not evenly spaced, so it has no constant "
            "cell size.",
            "Sort them with .sortby(), or resample to a regular grid with .interp().",
        )
    return grid


def _are_corners(grid: RasterGrid, xy: np.ndarray, width: int) -> bool:
    """Return whether `xy` are corners of the cells of `grid`, as stackstac's coordinates are.

    Centers that were coarsened by an even factor also lie on corners, but an even step apart.
    """
    if grid.transform.is_identity or grid.transform.is_degenerate:
        return False
    positions = grid.to_positions(xy)
    steps = np.diff(np.rint(positions[:width, 0]))
    return bool(np.abs(positions - np.rint(positions)).max() < 1e-3 and (steps % 2 == 1).all())


def _reject_curvilinear(raster: XarrayObject) -> None:
    for name, variable in _get_variables(raster).items():
        if variable.ndim > 1 and _get_identifiers(raster, name) & LONGITUDES:
            raise InputError(
                f"The raster has a curvilinear grid: its longitudes {name!r} vary along "
                f"{format_values(variable.dims)}, and it has no x and y axes in a known CRS.",
                "Resample it to a regular grid first, with `gdalwarp -geoloc` or xESMF.",
            )


def _get_variables(raster: XarrayObject) -> dict[Hashable, xr.Variable]:
    return dict(raster.variables if isinstance(raster, xr.Dataset) else raster.coords.variables)


def _get_identifiers(raster: XarrayObject, name: Hashable) -> set[str]:
    attributes = raster[name].attrs
    identifiers = name, attributes.get("standard_name"), attributes.get("units")
    return {str(identifier).lower() for identifier in identifiers}
