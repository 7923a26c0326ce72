"""Reading the rows' locations from geometry, coordinate columns or a coordinate array."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import shapely

from splitgeo.base.arrays import Floats
from splitgeo.base.column_names import is_reversed
from splitgeo.base.errors import InputError, InputTypeError
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice, is_count
from splitgeo.base.values import describe_rows, to_floats
from splitgeo.data.containers import Container, to_container
from splitgeo.geo.crs import read_crs
from splitgeo.geo.locations import DISTANCES, Locations

type CoordinateColumns = Sequence[Hashable] | None


def check_location_options(coords: CoordinateColumns, crs: object, distance: str = "auto") -> None:
    """Raise InputError if `coords`, `crs` or `distance` is invalid for any data."""
    if coords is not None:
        _check_coords(coords)
    read_crs(crs)
    check_choice("distance", distance, DISTANCES)


def _check_coords(coords: Sequence[Hashable]) -> None:
    if np.shape(np.array(coords, dtype=object)) != (2,):
        example = Option("coords", ("lon", "lat"), 'coords=("lon", "lat")')
        python_hint = Option("", python=" Pass coordinate values as geometry=.")
        raise InputError(
            Message(t"{Option('coords', coords)} does not name two columns."),
            Message(t"Pass x first, as in {example}.{python_hint}"),
        )
    first, second = coords
    if is_reversed(first, second):
        raise InputError(
            Message(t"{Option('coords', (first, second))} puts north before east."),
            Message(t"Longitude, or x, comes first: use {Option('coords', (second, first))}."),
        )


def find_locations(
    data: object,
    geometry: object = None,
    *,
    coords: CoordinateColumns = None,
    crs: object = None,
    distance: str = "auto",
) -> Locations | None:
    """Return the locations in the `coords` columns, else in `geometry`, else in `data`, if any."""
    locations = _read_source(to_container(data), geometry, coords)
    if locations is None:
        return None
    requested_crs = read_crs(crs)
    if requested_crs is not None:
        if locations.crs is None:
            locations = replace(locations, crs=requested_crs)
        elif not requested_crs.equals(locations.crs, ignore_axis_order=True):
            crs_name = locations.crs.name
            raise InputError(
                Message(t"{Option('crs', crs)} contradicts the geometry's CRS, {crs_name!r}."),
                Message(t"Omit {Option('crs', python='crs')}, or convert the data with to_crs."),
            )
    if distance in ("auto", locations.distance):
        return locations
    return replace(locations, distance=distance)


def require_locations(
    data: object,
    geometry: object = None,
    *,
    coords: CoordinateColumns = None,
    crs: object = None,
    distance: str = "auto",
) -> Locations:
    """As `find_locations`, but raise InputError if there are none."""
    locations = find_locations(data, geometry, coords=coords, crs=crs, distance=distance)
    if locations is None:
        python_hint = (
            'coords=("x", "y") and crs=, or pass a GeoDataFrame or geometry=. Where scikit-learn '
            "passes a plain array, use cv=make_splits(...)"
        )
        raise InputError(
            "No locations were found: the data has no geometry.",
            Message(t"Name the coordinates with {Option('coords', ('X', 'Y'), python_hint)}."),
        )
    return locations


def locate_points(data: object, crs: object = None) -> Locations:
    """Return the locations in `data`, reading an array without column names as coordinates."""
    if isinstance(data, Locations):
        return require_locations(data.source, data, crs=crs)
    container = to_container(data)
    geometry = container.original if container.names is None else None
    return require_locations(container, geometry, crs=crs)


def validate_polygons(locations: Locations, argument: str) -> None:
    """Raise InputError unless every row is a polygon."""
    is_invalid = shapely.get_dimensions(locations.geometries) < 2
    if is_invalid.any():
        geometry_type = locations.geometries[is_invalid][0].geom_type
        raise InputError(
            f"`{argument}` has a geometry with no area, such as a {geometry_type}, in "
            f"{describe_rows(locations, is_invalid)}.",
            "Drop those rows, or convert them to polygons with buffer(width).",
        )


def _read_source(data: Container, geometry: object, coords: CoordinateColumns) -> Locations | None:
    if coords is not None:
        _check_coords(coords)
        return Locations(_read_coordinate_columns(data, coords), index=data.index)
    if isinstance(geometry, Locations):
        return geometry
    source = data if geometry is None else to_container(geometry)
    shapes = source.get_shapes()
    if shapes is not None:
        crs = read_crs(getattr(shapes, "crs", None))
        return Locations(np.asarray(shapes), crs, index=data.index)
    if geometry is not None:
        return Locations(_read_coordinate_array(geometry), index=data.index)
    return None


def _read_coordinate_array(geometry: object) -> Floats:
    shape = np.shape(geometry)  # type: ignore[call-overload]
    if len(shape) != 2 or shape[1] not in (2, 3):
        raise InputTypeError(
            f"geometry is a {type(geometry).__name__} of shape {shape}, not locations.",
            "Pass a GeoSeries, or an (n, 2) array with x first.",
        )
    if isinstance(geometry, np.ndarray) and geometry.dtype.kind in "iuf":
        return np.array(geometry[:, :2], dtype=float, order="C")
    container = to_container(geometry)
    if container.names is not None and is_reversed(*list(container.names)[:2]):
        raise InputError(
            f"The columns {list(container.names)} put north before east.",
            "Longitude, or x, comes first: swap them.",
        )
    return _read_coordinate_columns(_rename_by_position(container), (0, 1))


def _rename_by_position(data: Container) -> Container:
    frame = data.get_features()
    return to_container(frame.set_axis(range(frame.shape[1]), axis=1))


def _read_coordinate_columns(data: Container, coords: Sequence[Hashable]) -> Floats:
    if all(map(is_count, coords)) and not all(name in data for name in coords):
        data = _rename_by_position(data)
    columns = []
    for name in coords:
        values = data.column(name, "coords")
        numbers = to_floats(values)
        if numbers is None:
            raise InputTypeError(
                f"The coordinate column {name!r} contains values such as {values.iloc[0]!r}, "
                "not numbers.",
                "Convert it with pandas.to_numeric, or open the file with read_points.",
            )
        columns.append(numbers)
    return np.column_stack(columns)
