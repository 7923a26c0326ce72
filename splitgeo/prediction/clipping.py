"""The `clip` argument of `predict`: polygons that select a table's rows or a raster's cells."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pyproj
import shapely

from splitgeo.base.arrays import Bools
from splitgeo.base.errors import InputError, InputTypeError
from splitgeo.base.messages import Message
from splitgeo.data.locate import require_locations, validate_polygons
from splitgeo.domains.kinds import PolygonDomain
from splitgeo.geo.locations import Locations
from splitgeo.rasters.footprints import Footprints
from splitgeo.rasters.stack import RasterStack

CLIP_TYPES_HINT = "Pass polygons: a GeoDataFrame, a GeoSeries, a shapely geometry or a file's path."
CHECK_CRS_HINT = "Check the CRS of each. Polygons with no CRS are read in that of the new data."
#: The shape of the windows in which a first cell inside the polygons is searched for.
SEARCH_SHAPE = 1024, 1024


def find_rows_inside(clip: object, locations: Locations | None) -> Bools:
    """Return whether each row's location is in a polygon of `clip`."""
    if locations is None:
        raise InputError(
            "clip selects rows by location, but the new data has no geometry.",
            "Pass a GeoDataFrame, or omit clip.",
        )
    _, polygons = read_polygons(clip, locations.crs, "clip")
    domain = PolygonDomain(locations, polygons.crs, np.empty((0, 2)), None, polygons.wrapped_shapes)
    is_inside = domain.covers(locations)
    if not is_inside.any():
        raise InputError(
            f"{_describe_polygons(polygons)} contains no row of the new data.", CHECK_CRS_HINT
        )
    return is_inside


def crop_rasters(clip: object, stack: RasterStack) -> tuple[RasterStack, Footprints]:
    """Return `stack` cropped to the bounds of `clip`, and the polygons on the cropped grid."""
    grid = stack.grid
    _, polygons = read_polygons(clip, grid.crs, "clip")
    footprints = Footprints.from_locations(polygons, grid)
    windows = footprints.group_by_window(SEARCH_SHAPE)
    if not any(footprints.compute_mask(window).any() for window, _ in windows):
        raise InputError(
            f"{_describe_polygons(polygons)} contains no cell center of the rasters, which have "
            f"{grid}.",
            CHECK_CRS_HINT,
        )
    [(window, _)] = footprints.group_by_window(grid.shape)
    origin = window[1].start, window[0].start
    shifted = shapely.transform(footprints.polygons, lambda positions: positions - origin)
    cropped = stack.crop(window)
    return cropped, Footprints(cropped.grid, shifted, footprints.row_indices)


def read_polygons(
    source: object, data_crs: pyproj.CRS | None, argument: str
) -> tuple[Any, Locations]:
    """Return the table and polygons passed as `argument`. With no CRS, they take `data_crs`."""
    import geopandas

    from splitgeo.io.points.read import read_points

    if isinstance(source, shapely.Geometry):
        source = geopandas.GeoSeries([source])
    if not isinstance(source, str | PathLike | geopandas.GeoSeries | geopandas.GeoDataFrame):
        raise InputTypeError(f"{argument} is a {type(source).__name__}.", CLIP_TYPES_HINT)
    try:
        table = read_points(source) if isinstance(source, str | PathLike) else source
        if len(table) == 0:
            raise InputError("there are no polygons.", "Check the filter that produced them.")
        polygons = require_locations(table)
        polygons = replace(polygons, crs=polygons.crs or data_crs)
        _ = polygons.shapes  # This validates the geometries.
    except InputError as error:
        raise type(error)(Message(t"In {argument}: {error.args[0]}"), *error.args[1:]) from None
    validate_polygons(polygons, argument)
    if polygons.crs is not None and data_crs is None:
        raise InputError(
            f"{argument} is in {polygons.crs.name!r}, but the new data has no CRS.",
            "Set the new data's CRS, or pass a shapely geometry in its coordinates.",
        )
    return table, polygons


def _describe_polygons(polygons: Locations) -> str:
    bounds = ", ".join(f"{value:.10g}" for value in shapely.total_bounds(polygons.shapes))
    return f"clip, with the bounds ({bounds}) in {polygons.crs.name if polygons.crs else 'no CRS'},"
