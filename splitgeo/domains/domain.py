"""Converting the `domain` argument to a `Domain`."""

from collections.abc import Collection, Hashable, Sequence, Sized
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import (
    InputError,
    InputTypeError,
    check_limit,
    format_count,
    format_values,
)
from splitgeo.base.messages import Message, Option
from splitgeo.data.containers import Container, to_container
from splitgeo.data.locate import find_locations, locate_points
from splitgeo.domains import areas
from splitgeo.domains.kinds import BoundsDomain, Domain, PointDomain, PolygonDomain, RasterDomain
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import make_single_set_masks
from splitgeo.rasters.stack import has_open_datasets, is_rasters, open_rasters

MAX_DOMAIN_POINTS = 20_000_000

DOMAIN_TYPES_HINT = "Pass points, polygons, rasters, or (west, south, east, north) bounds."


def resolve_domain(
    domain: object, samples: Locations, features: Collection[Hashable] = ()
) -> Domain:
    """Convert any supported `domain`. One without a CRS takes that of `samples`.

    Of rasters, only the bands in `features` are used. If there are none, every band is.

    >>> samples = Locations(np.array([[0.0, 0.0]]))
    >>> resolve_domain((0, 0, 10, 10), samples).prediction_locations.xy.mean(axis=0).round(1)
    array([5., 5.])
    """
    if isinstance(domain, Domain):
        return domain if domain.samples is samples else replace(domain, samples=samples)
    source = normalize_domain(domain)
    if is_rasters(source):
        stack = open_rasters(source)
        bands = [name for name in features if name in stack.bands]
        return RasterDomain.from_stack(stack.select(bands) if bands else stack, samples)
    if isinstance(source, shapely.Geometry):
        source = [source]
    if len(source) == 0:
        raise InputError("The domain is empty.", DOMAIN_TYPES_HINT)
    hint = "Pass a random sample of them, or the area as polygons or a raster."
    check_limit(len(source), MAX_DOMAIN_POINTS, "domain points", hint)
    has_four_numbers = len(source) == 4 and all(isinstance(value, Real) for value in source)
    if has_four_numbers and np.ndim(source) == 1:
        return BoundsDomain.from_bounds(tuple(map(float, source)), samples)
    return _build_vector_domain(source, samples)


def validate_domain(domain: object, samples: Locations) -> None:
    """Raise InputError if `domain` is invalid for any choice of features. No cell is read."""
    if is_rasters(domain):
        open_rasters(domain).fill_missing_crs(samples.crs).check_crs_compatible(samples.crs)
    else:
        _ = resolve_domain(domain, samples).prediction_locations


def normalize_domain(domain: object) -> Any:
    """Return `domain` in a picklable form. Raise InputTypeError for an unsupported type."""
    if is_rasters(domain):
        return open_rasters(domain) if has_open_datasets(domain) else domain
    if isinstance(domain, dict) or not isinstance(domain, Sized | shapely.Geometry | Domain):
        raise InputTypeError(
            Message(t"{Option('domain', domain)} has an unsupported type."), DOMAIN_TYPES_HINT
        )
    return domain


def read_domain_features(
    domain: object, names: Sequence[Hashable], samples: Locations | None
) -> pd.DataFrame:
    """Return the features `names`. `domain` must contain them all, but needs no locations."""
    source = normalize_domain(domain)
    if is_rasters(source):
        stack = open_rasters(source).select(names)
        no_samples = Locations(np.empty((0, 2)), stack.sources[0].grid.crs)
        return RasterDomain.from_stack(stack, samples or no_samples).get_features(names)
    if isinstance(source, Domain):
        features = source.get_features(names)
    elif isinstance(source, Locations | shapely.Geometry):
        features = pd.DataFrame()
    elif samples is None or to_container(source).get_shapes() is None:
        features = to_container(source).get_features()
    else:
        features = resolve_domain(source, samples).get_features(names)
    missing_names = [name for name in names if name not in features]
    if missing_names:
        raise InputError(
            f"The domain does not contain the features {format_values(missing_names, 25)}.",
            "Pass rasters with bands of those names, or a table with such columns.",
        )
    return features[list(names)]


def compute_prediction_distances(
    domain: object, locations: Locations, rows: Ints | None = None
) -> Floats:
    """Return the distance from each prediction location to the nearest of `rows` (default: all).

    >>> compute_prediction_distances([(3, 4), (0, 1)], Locations(np.array([[0.0, 0.0]])))
    array([5., 1.])
    """
    masks = None if rows is None else make_single_set_masks(rows, len(locations))
    prediction_locations = resolve_domain(domain, locations).prediction_locations
    return NeighborSearch(locations, masks).compute_distances(prediction_locations)


def _build_vector_domain(source: object, samples: Locations) -> Domain:
    """Build a domain of points or polygons, with any attribute columns."""
    try:
        if isinstance(source, Locations):
            table = None
            locations = source
        else:
            table = to_container(source)
            locations = _read_domain_locations(table)
        crs = locations.crs or samples.crs
        locations = Locations(locations.source, crs, index=locations.index)
        shapes = locations.shapes
    except InputError as error:
        raise type(error)(Message(t"In the domain: {error.args[0]}"), *error.args[1:]) from None
    if shapes is None:
        return PointDomain(samples, crs, locations.xy, table, np.arange(len(locations)))
    dimensions = shapely.get_dimensions(shapes)
    if (dimensions == 0).all():
        xy, source_rows = shapely.get_coordinates(shapes, return_index=True)
        return PointDomain(samples, crs, xy, table, source_rows)
    non_polygons = shapes[dimensions < 2]
    if len(non_polygons):
        raise InputError(
            f"The domain has {format_count(len(non_polygons), 'shape')} with no area, "
            f"such as a {non_polygons[0].geom_type}.",
            "Pass only points or only polygons. Convert lines to polygons with buffer(width).",
        )
    return PolygonDomain(samples, crs, areas.sample_polygons(shapes, crs), table, shapes)


def _read_domain_locations(table: Container) -> Locations:
    locations = find_locations(table)
    if locations is not None:
        return locations
    shape = np.shape(table.original)
    is_xyz_array = shape[1:] == (3,) and not table.names
    if shape[1:] != (2,) and not is_xyz_array:
        raise InputTypeError(
            f"a {type(table.original).__name__} of shape {shape} contains no locations.",
            DOMAIN_TYPES_HINT,
        )
    return locate_points(np.asarray(table.original))
