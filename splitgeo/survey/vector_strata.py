"""Strata that are polygons, for a population of points or of polygons."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError
from splitgeo.data.locate import validate_polygons
from splitgeo.geo.antimeridian import get_longitude_origin, wrap_longitudes
from splitgeo.geo.crs import transform
from splitgeo.geo.locations import Locations
from splitgeo.geo.reproject import reproject
from splitgeo.geo.shapes import explode_parts

#: An overlap of up to this fraction of the smaller stratum is a sliver, and goes to the first.
MAX_SLIVER_FRACTION = 1e-3
#: Strata are clipped to the population's boxes, padded by this fraction, before reprojection.
CLIP_PADDING = 0.05


def dissolve_polygons(locations: Locations, codes: Ints, labels: pd.Index) -> pd.Series:
    """Return the union of each label's polygons. Raise InputError if two labels overlap."""
    shapes = locations.wrapped_shapes
    rows_by_code = pd.Series(codes).groupby(codes).indices
    regions = np.array([merge_polygons(shapes[rows]) for rows in rows_by_code.values()])
    areas = shapely.area(regions)
    for first, second in _find_intersecting_pairs(regions):
        overlap = (regions[first] & regions[second]).area
        if overlap > MAX_SLIVER_FRACTION * min(areas[first], areas[second]):
            first_label, second_label = labels[[first, second]].tolist()
            raise InputError(
                f"The strata {first_label!r} and {second_label!r} overlap. Each location must be "
                "in one stratum.",
                "Remove the overlap, with GeoSeries.difference().",
            )
    return pd.Series(_remove_overlaps(regions), labels)


def assign_points(points: Locations, polygons: gpd.GeoSeries) -> tuple[Ints, pd.Index]:
    """Return each point's index in the labels of `polygons`, or -1 if outside, and the labels."""
    regions, locations = _read_strata(polygons, points)
    xy = points.xy
    if locations.crs is not None and points.crs is not None:
        xy = transform(xy, points.crs, locations.crs)
    x, y = xy.T
    if locations.crs is not None and locations.crs.is_geographic:
        x = x - 360 * np.floor((x - get_longitude_origin(*locations.bounds[::2])) / 360)
    codes = np.full(len(points), -1)
    order = np.argsort(x)
    sorted_x = x[order]
    for code, region in enumerate(regions):
        west, _, east, _ = region.bounds
        rows = order[np.searchsorted(sorted_x, west) : np.searchsorted(sorted_x, east, "right")]
        rows = rows[codes[rows] < 0]
        shapely.prepare(region)
        codes[rows[shapely.intersects_xy(region, x[rows], y[rows])]] = code
    return codes, regions.index


def intersect_strata(
    area: shapely.Geometry, population: Locations, polygons: gpd.GeoSeries
) -> pd.Series:
    """Return the part of `area`, in the CRS of `population`, that each label's polygons cover."""
    regions, locations = _read_strata(polygons, population)
    shapes = regions.to_numpy()
    source, target = locations.crs, population.crs
    source_west = get_longitude_origin(*locations.bounds[::2])
    target_west = get_longitude_origin(*population.bounds[::2])
    if source is not None and target is not None and source != target:
        # Distant parts of the strata may be outside the valid range of the population's CRS.
        parts, _ = explode_parts(reproject(np.array([area]), target, source, source_west))
        padding = CLIP_PADDING * shapely.length(shapely.envelope(parts))
        window = shapely.union_all(
            shapely.envelope(shapely.buffer(shapely.envelope(parts), padding))
        )
        shapes = reproject(shapely.intersection(shapes, window), source, target, target_west)
    elif target is not None and target.is_geographic:
        shapes = wrap_longitudes(shapes, target_west)
    shapes = _remove_overlaps(np.array([merge_polygons([shape]) for shape in shapes]))
    return pd.Series(shapely.intersection(shapes, area), regions.index)


def _read_strata(polygons: gpd.GeoSeries, population: Locations) -> tuple[pd.Series, Locations]:
    """Dissolve `polygons` by index label. Without a CRS they take that of `population`."""
    if len(polygons) == 0:
        raise InputError("`strata` has no polygons.", "Check the filter or file that produced it.")
    if polygons.crs is not None and population.crs is None:
        raise InputError(
            f"`strata` is in {polygons.crs.name!r}, but the population has no CRS.",
            "Set it with set_crs.",
        )
    locations = Locations(polygons.to_numpy(), polygons.crs or population.crs, index=polygons.index)
    validate_polygons(locations, "strata")
    codes, labels = polygons.index.to_flat_index().factorize(sort=True, use_na_sentinel=False)
    return dissolve_polygons(locations, codes, pd.Index(labels.tolist())), locations


def merge_polygons(shapes: np.ndarray | list) -> shapely.Geometry:
    parts, _ = explode_parts(shapely.make_valid(shapes, method="structure", keep_collapsed=False))
    return shapely.union_all(shapely.force_2d(parts[shapely.area(parts) > 0]))


def _find_intersecting_pairs(regions: np.ndarray) -> Ints:
    """Return (n, 2) indices of intersecting regions, with the lower index first."""
    pairs = shapely.STRtree(regions).query(regions, "intersects").T
    return pairs[pairs[:, 0] < pairs[:, 1]]


def _remove_overlaps(regions: np.ndarray) -> np.ndarray:
    disjoint = regions.copy()
    for first, second in _find_intersecting_pairs(regions):
        disjoint[second] -= regions[first]
    return disjoint
