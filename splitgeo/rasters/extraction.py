"""Raster values at points, and zonal statistics for circular plots, lines and polygons."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import shapely

from splitgeo.base.errors import InputError, check_limit, format_values, import_optional, warn
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import describe_rows
from splitgeo.data.band_columns import list_band_columns, record_band_columns
from splitgeo.data.containers import to_container
from splitgeo.data.dependence import POLYGON_LABEL, POLYGON_MARKER, compute_polygon_ids
from splitgeo.data.locate import locate_points
from splitgeo.data.table import build_empty_data_error
from splitgeo.geo.crs import get_ellipsoid, transform
from splitgeo.geo.lengths import Length, parse_length
from splitgeo.geo.locations import Locations
from splitgeo.rasters.footprints import Footprints, compute_overlap_fractions
from splitgeo.rasters.stack import (
    BandArrays,
    Nodata,
    Rasters,
    RasterStack,
    compute_valid_mask,
    open_rasters,
)

if TYPE_CHECKING:
    import geopandas as gpd

EXACTEXTRACT_HINT = (
    "That installs it on Python 3.14 only, since it has no wheel for 3.15. On 3.15, build it "
    "(pip install exactextract, with a C++ compiler and GEOS), or pass per_cell=True."
)
RENAME_HINT = "Drop or rename those columns, or rename the bands."
#: With three bands, a cell took 474 bytes of peak memory, so this limit needs about 5 GB.
MAX_CELLS = 10_000_000
#: 2 GB of float64, for one band.
MAX_FRACTIONS = 250_000_000
CIRCLE_VERTEX_COUNT = 64


def extract(
    rasters: Rasters,
    data: object,
    *,
    radius: Length | None = None,
    per_cell: bool = False,
    categorical: Iterable[str] | None = None,
    fractions: bool = False,
    nodata: Nodata = None,
) -> gpd.GeoDataFrame:
    """Return `data` with a column of sampled values or zonal statistics for each raster band.

    A point gets the value of its cell. A polygon gets the mean of its valid cells, weighted by
    the ground area of each that it covers, or the class with the largest area in a categorical
    band. Rows outside a raster or on nodata get NaN, and a warning counts them.

    Args:
        rasters: A path, a pattern, a list or dict of them, an open rasterio dataset, or an xarray
            object. Each may have its own grid and CRS.
        data: Points, lines or polygons, in any CRS.
        radius: Treat each point as a circular plot of this radius, such as "15 m".
        per_cell: Return a point for each cell whose center lies in a polygon, with the polygon's
            columns. The polygon's label is in the column "polygon" and its id in "sg_polygon", by
            which every scheme keeps a polygon's cells in the same subset.
        categorical: The bands that hold class codes. Defaults to those that declare classes.
            An empty list means none.
        fractions: Add `<band>_valid_fraction`, the fraction of each row's area that has valid
            cells, and for a categorical band `<band>_fraction_<code>`, each class's fraction of
            that valid area. Area outside the raster is not valid.
        nodata: A stored fill value that the rasters do not declare, or a dict of them by band.

    See also:
        `chips`, `Evaluation.predict`.

    Examples:
        >>> import splitgeo as sg
        >>> rasters = sg.datasets.make_forest_rasters(["slope"], n_across=50)
        >>> list(extract(rasters, sg.datasets.make_forest(20)[["biomass", "geometry"]]))
        ['biomass', 'geometry', 'slope']
    """
    import geopandas as gpd

    if fractions and per_cell:
        raise InputError(
            Message(
                t"{Option('fractions', True)} cannot be combined with "
                t"{Option('per_cell', True)}, whose rows are single cells."
            ),
            "Omit one of them.",
        )
    stack = open_rasters(rasters, nodata)
    container = to_container(data)
    if len(container) == 0:
        raise build_empty_data_error()
    if container.names is not None and container.get_shapes() is None:
        raise InputError(
            "The data has no geometry, so its rows cannot be located on the rasters.",
            "Open its file with read_points, or create a GeoDataFrame.",
        )
    locations = locate_points(container)
    stack.check_crs_compatible(locations.crs)
    categorical_bands = _find_categorical_bands(stack, categorical)
    if conflicts := [name for name in stack.bands if name in container]:
        raise InputError(
            f"The data already has a column for the bands {format_values(conflicts, 25)}.",
            RENAME_HINT,
        )
    frame = container.to_frame()
    if not isinstance(frame, gpd.GeoDataFrame):
        features = container.get_features()
        frame = gpd.GeoDataFrame(features, geometry=locations.geometries, crs=locations.crs)

    zones = locations if radius is None else _build_circles(locations, radius)
    fraction_columns: BandArrays = {}
    if per_cell:
        frame, layers = _extract_per_cell(stack, frame, locations, zones)
    elif zones.shapes is None and not fractions:
        layers = _sample_points(stack, locations)
    else:
        layers, fraction_columns = _compute_zonal_statistics(
            stack, zones, categorical_bands, fractions
        )
    if conflicts := [name for name in fraction_columns if name in frame or name in layers]:
        raise InputError(
            f"The names of the fraction columns {format_values(conflicts, 25)} are already in use.",
            RENAME_HINT,
        )
    is_missing = ~compute_valid_mask(layers)
    if is_missing.any():
        incomplete_bands = [name for name in stack.bands if np.isnan(layers[name]).any()]
        warn(
            f"No value was found for {describe_rows(frame, is_missing)} of {len(frame):,}, in "
            f"{format_values(incomplete_bands)}: off the raster, or on nodata.\n"
            "They hold NaN. Drop or fill them: `evaluate` rejects rows with no value in any band."
        )
    columns = {
        name: _to_categorical(layers[name]) if name in categorical_bands else layers[name]
        for name in stack.bands
    }
    table = pd.concat([frame, pd.DataFrame(columns | fraction_columns, frame.index)], axis=1)
    record_band_columns(table, [*list_band_columns(container), *stack.bands])
    return table


def _find_categorical_bands(
    stack: RasterStack, categorical: Iterable[str] | None
) -> Collection[str]:
    if categorical is None:
        return {name for name, band in stack.bands.items() if band.classes is not None}
    names = [categorical] if isinstance(categorical, str) else list(categorical)
    return stack.select(names).bands


def _to_categorical(codes: np.ndarray) -> pd.Categorical:
    values = pd.Categorical(codes)
    are_integers = (values.categories % 1 == 0).all()
    return values.rename_categories(values.categories.astype(int)) if are_integers else values


def _sample_points(stack: RasterStack, locations: Locations) -> BandArrays:
    for group in stack.grid_groups:
        # Testing a prefix first usually avoids reprojecting every point twice.
        candidates = (locations.xy[:1000], locations.xy)
        if not any(len(group.grid.find_cells(xy, locations.crs)[0]) for xy in candidates):
            raise group.make_no_overlap_error(locations)
    return stack.sample(locations.xy, locations.crs)


def _build_circles(locations: Locations, radius: Length) -> Locations:
    """Return a circle around each point, with `radius` measured on the ground."""
    parse_length("radius", radius, positive=True)
    distance = locations.length("radius", radius)
    crs = locations.crs
    if locations.shapes is not None:
        raise InputError(
            Message(t"{Option('radius', radius)} is for points, but the data has other shapes."),
            "Omit it: a line or polygon is used as it is.",
        )
    if crs is None or crs.geodetic_crs is None or not locations.is_geodesic:
        points = shapely.points(locations.xy)
        crs_distance = distance / locations.meters_per_unit
        circles = shapely.buffer(points, crs_distance, quad_segs=CIRCLE_VERTEX_COUNT // 4)
        return Locations(circles, crs)
    geographic = crs.geodetic_crs
    degrees_per_unit = np.degrees(geographic.axis_info[0].unit_conversion_factor)
    centers = transform(locations.xy, crs, geographic) * degrees_per_unit
    azimuths = np.arange(CIRCLE_VERTEX_COUNT) * 360 / CIRCLE_VERTEX_COUNT
    lon, lat, azimuths, distances = np.reshape(
        np.broadcast_arrays(*centers.T[..., None], azimuths, distance), (4, -1)
    )
    lon, lat, _ = get_ellipsoid(crs).fwd(lon, lat, azimuths, distances)
    rings = np.column_stack([lon, lat]).reshape(len(locations), -1, 2) / degrees_per_unit
    return Locations(shapely.polygons(rings), geographic)


def _compute_zonal_statistics(
    stack: RasterStack, zones: Locations, categorical: Collection[str], fractions: bool
) -> tuple[BandArrays, BandArrays]:
    """Return each band's mean or mode by row and, if `fractions`, the fraction columns."""
    import_optional("exactextract", "raster", "Coverage-weighted extraction", EXACTEXTRACT_HINT)
    from splitgeo.rasters.coverage import summarize_bands

    footprints_by_grid = [_build_footprints(group, zones) for group in stack.grid_groups]
    is_polygon = shapely.get_dimensions(zones.geometries) == 2
    layers: BandArrays = {}
    columns: BandArrays = {}
    for group, footprints in zip(stack.grid_groups, footprints_by_grid, strict=True):
        summaries = summarize_bands(group, footprints, is_polygon, categorical)
        for name, summary in summaries.items():
            is_categorical = name in categorical
            layers[name] = summary.compute_modes() if is_categorical else summary.compute_means()
        if not fractions:
            continue
        overlaps = compute_overlap_fractions(zones, group.grid)
        for name, summary in summaries.items():
            columns[f"{name}_valid_fraction"] = summary.compute_valid_fractions() * overlaps
            codes = summary.list_codes() if name in categorical else np.empty(0)
            hint = f"Check that the band {name!r} holds class codes, or use fewer rows."
            check_limit(len(codes) * len(zones), MAX_FRACTIONS, "class fractions", hint)
            for code in codes:
                label = np.format_float_positional(code, trim="-")
                columns[f"{name}_fraction_{label}"] = summary.compute_class_fractions(code)
    return layers, columns


def _extract_per_cell(
    stack: RasterStack, frame: gpd.GeoDataFrame, locations: Locations, zones: Locations
) -> tuple[gpd.GeoDataFrame, BandArrays]:
    """Return a row for each cell of the finest grid, and one for a zone with no cell center."""
    has_duplicate_labels = POLYGON_LABEL in frame and not frame[POLYGON_LABEL].is_unique
    if POLYGON_LABEL in stack.bands or has_duplicate_labels:
        raise InputError(
            f"Each cell's polygon is named in the column {POLYGON_LABEL!r}, but that name "
            "is taken.",
            "Rename that column or band.",
        )
    footprints_by_grid = [_build_footprints(group, zones) for group in stack.grid_groups]
    footprints = min(footprints_by_grid, key=lambda candidate: candidate.grid.cell_area)
    grid = footprints.grid
    cell_count = np.minimum(shapely.area(footprints.polygons), np.prod(grid.shape)).sum()
    check_limit(int(cell_count), MAX_CELLS, "cells", "Use smaller polygons, or a sample of points.")
    zone_indices, rows, columns = footprints.find_cells()
    xy = grid.compute_centers(rows, columns)
    if grid.crs is not None and locations.crs is not None:
        xy = transform(xy, grid.crs, locations.crs)
        if locations.crs.is_geographic:  # Use the data's longitude range.
            west = 0 if frame.total_bounds[2] > 180 else -180
            xy[:, 0] -= 360 * np.floor((xy[:, 0] - west) / 360)
    empty_zones = np.setdiff1d(np.arange(len(zones)), zone_indices)
    zone_indices = np.append(zone_indices, empty_zones)
    order = np.argsort(zone_indices, kind="stable")
    xy = np.vstack([xy, locations.xy[empty_zones]])[order]
    if POLYGON_LABEL not in frame:
        frame = frame.assign(**{POLYGON_LABEL: frame.index.to_flat_index()})
    frame = frame.assign(**{POLYGON_MARKER: compute_polygon_ids(locations.geometries)})
    cells = frame.iloc[zone_indices[order]].reset_index(drop=True)
    cells[cells.active_geometry_name] = shapely.points(xy)
    return cells.set_crs(locations.crs, allow_override=True), stack.sample(xy, locations.crs)


def _build_footprints(stack: RasterStack, zones: Locations) -> Footprints:
    footprints = Footprints.from_locations(zones, stack.grid)
    if len(footprints.row_indices) == 0:
        raise stack.make_no_overlap_error(zones)
    return footprints
