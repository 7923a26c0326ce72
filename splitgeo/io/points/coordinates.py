"""From a DataFrame to a GeoDataFrame: selecting the location columns and resolving the CRS."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj

from splitgeo.base.arrays import Bools
from splitgeo.base.column_names import (
    CoordsOption,
    LocationColumnNames,
    is_reversed,
    list_location_candidates,
)
from splitgeo.base.errors import InputError, format_count, format_values, warn
from splitgeo.base.messages import Message, Option
from splitgeo.geo.crs import read_crs
from splitgeo.io.points import angles
from splitgeo.io.points.cells import validate_rows
from splitgeo.io.points.location_columns import (
    ParsedLocations,
    has_degree_units,
    is_in_degree_range,
    mask_no_fix_codes,
    parse_coordinate,
    parse_crs,
    parse_locations,
    validate_coordinate_range,
    validate_projected_units,
)
from splitgeo.io.vector import add_geometry

#: Smaller coordinates are degrees, or positions within a plot.
MIN_PROJECTED_COORDINATE = 1000
COORDS_HINT = Message(
    t"Pass two columns, east first, as in {Option('coords', ('E', 'N'))}, or one column of WKT."
)


def to_points(
    table: pd.DataFrame,
    coords: CoordsOption = None,
    crs: object = None,
    drop_unlocated: bool = False,
    zone_column: str | None = None,
) -> gpd.GeoDataFrame:
    """Build the geometry of `table`. The options are those of `read_points`.

    Coordinate columns are kept, as numbers. A column of WKT or GeoJSON becomes the geometry.
    """
    candidates = _find_candidates(table, coords)
    parsed_candidates = _parse_candidates(table, candidates, crs, zone_column)
    locations = parsed_candidates[0]
    try:
        is_located = _select_located_rows(table, locations, drop_unlocated)
    except InputError as error:
        raise _add_alternatives(error, table, locations.names) from None
    table = table.copy(deep=False)
    for candidate in parsed_candidates:
        if candidate.geometries is not None:
            del table[candidate.names[0]]
    if locations.geometries is None:
        for axis, name in enumerate(locations.names):
            if table[name].dtype.kind not in "iuf":
                table[name] = parse_coordinate(table[name], axis, locations.crs)
    table = add_geometry(table, locations.to_geometry_array())
    return table if is_located is None else table[is_located]


def validate_geometry(
    table: gpd.GeoDataFrame, crs: object, drop_unlocated: bool
) -> gpd.GeoDataFrame:
    """Validate a file's own geometry. `crs` replaces only a missing or impossible CRS."""
    file_crs = read_crs(table.crs)
    locations = ParsedLocations.from_geometries(
        (table.geometry.name,), np.asarray(table.geometry), file_crs
    )
    if crs is not None:
        locations = replace(locations, crs=parse_crs(crs))
        if file_crs is None:
            validate_projected_units(locations, crs)
        elif not _can_override_crs(file_crs, locations):
            raise InputError(
                Message(t"The file is in {file_crs.name}, which contradicts {Option('crs', crs)}."),
                "Omit it. It neither reprojects nor overrides the file's CRS.",
            )
    locations = mask_no_fix_codes(locations)
    if locations.crs is not table.crs:
        table = table.set_crs(locations.crs, allow_override=True)
    validate_coordinate_range(table, locations)
    is_located = _select_located_rows(table, locations, drop_unlocated)
    return table if is_located is None else table[is_located]


def _can_override_crs(file_crs: pyproj.CRS, locations: ParsedLocations) -> bool:
    """Whether `file_crs` is horizontally equal to `locations.crs`, undefined, or impossible."""
    if locations.crs and file_crs.to_2d().equals(locations.crs.to_2d(), ignore_axis_order=True):
        return True
    if file_crs.name.startswith("Undefined"):  # The GeoPackage standard's names for no CRS.
        return True
    # GeoJSON is read as WGS 84 regardless of its coordinates.
    return has_degree_units(file_crs) and not is_in_degree_range(locations.bounds).all()


def _find_candidates(table: pd.DataFrame, coords: CoordsOption) -> list[LocationColumnNames]:
    """Return the column sets that match `coords` or the conventional names, numeric sets first."""
    candidates = list_location_candidates(table.columns, coords)
    if not candidates:
        message = "No coordinate columns were found"
        if coords is not None:
            message = Message(t"{Option('coords', coords)} does not match the columns")
        raise InputError(
            Message(t"{message}. The columns are {format_values(table.columns, 30)}."), COORDS_HINT
        )
    if coords is not None and len(candidates[0]) == 2 and is_reversed(*candidates[0]):
        raise InputError(
            Message(t"{Option('coords', coords)} has north before east."),
            Message(t"Use {Option('coords', candidates[0][::-1])}."),
        )
    if len(candidates) == 1:
        return candidates
    # Exclude minutes and seconds columns, and Darwin Core's verbatim coordinates.
    subunit_names = {
        subunit_name
        for names in candidates
        for name in names
        for subunit_name in angles.find_subunit_columns(table, name).values()
    }
    primary_candidates = [
        names
        for names in candidates
        if subunit_names.isdisjoint(names) and not str(names[0]).lower().startswith("verbatim")
    ]
    return sorted(
        primary_candidates or candidates,
        key=lambda names: any(table[name].dtype.kind == "O" for name in names),
    )


def _parse_candidates(
    table: pd.DataFrame, candidates: list[LocationColumnNames], crs: object, zone_column: str | None
) -> list[ParsedLocations]:
    """Return the valid candidates, most complete first. Raise InputError if they disagree."""
    parsed: list[ParsedLocations] = []
    errors = {}
    for names in candidates:
        # A geometry column inherits the CRS of an earlier longitude and latitude pair.
        inherits_crs = crs is None and len(names) == 1 and parsed
        candidate_crs = parsed[0].crs if inherits_crs else crs
        try:
            parsed.append(parse_locations(table, names, candidate_crs, zone_column))
        except InputError as error:
            errors[names] = error
    if not parsed:
        raise _add_alternatives(errors[candidates[0]], table, candidates[0]) from None
    parsed.sort(key=lambda locations: locations.is_missing.sum())
    best = parsed[0]
    # A pair that failed only for lack of a CRS may be the intended one.
    failed = [_parse_comparable_values(table, names, best) for names in errors if len(names) == 2]
    if not all(map(best.agrees_with, parsed[1:] + failed)):
        choices = [names if len(names) == 2 else names[0] for names in candidates]
        raise InputError(
            f"The location columns are ambiguous: {format_values(choices, 10)}.",
            Message(t"Select one set, as in {Option('coords', choices[0])}."),
        )
    return parsed


def _parse_comparable_values(
    table: pd.DataFrame, names: LocationColumnNames, reference: ParsedLocations
) -> ParsedLocations:
    """Parse the rows that have the magnitude of `reference`. Others may be a projected copy."""
    xy = table[list(names)].apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    is_reference_small = np.nanmax(np.abs(reference.bounds)) < MIN_PROJECTED_COORDINATE
    is_small = np.abs(xy) < MIN_PROJECTED_COORDINATE
    is_comparable = (is_small == is_reference_small).all(axis=1, keepdims=True)
    return ParsedLocations(names, np.where(is_comparable, xy, np.nan)[:, None], reference.crs)


def _add_alternatives(
    error: InputError, table: pd.DataFrame, names: LocationColumnNames
) -> InputError:
    """Extend `error` with the columns other than `names` that `coords` could select."""
    alternatives: list[object] = [
        other for other in list_location_candidates(table.columns) if other != names
    ]
    if not alternatives:
        alternatives = [name for name in table.select_dtypes("number") if name not in names]
    suffix = f" Other candidates: {format_values(alternatives, 10)}." if alternatives else ""
    hint = Message(
        t"The coordinates were read from {format_values(names)}. To use other columns, pass them "
        t"as in {Option('coords', ('E', 'N'))}.{suffix}"
    )
    return type(error)(*error.args, hint)


def _select_located_rows(
    table: pd.DataFrame, locations: ParsedLocations, drop_unlocated: bool
) -> Bools | None:
    """Return the mask of rows to keep, or None if every row has a location."""
    is_missing = locations.is_missing
    if not is_missing.any():
        return None
    if not drop_unlocated or is_missing.all():
        is_x_missing = np.isnan(locations.bounds[is_missing.argmax(), 0, 0])
        name = locations.names[0 if is_x_missing else -1]
        hint: str = Message(
            t"Give those rows a location, or drop them with {Option('drop_unlocated', True)}."
        )
        if is_missing.all():
            hint = "No row has a location."
        violation = "is a missing value or a code for no GPS fix"
        validate_rows(table[name], is_missing, violation, hint)
    row_numbers = table.index[is_missing]
    warn(
        f"Dropped {format_count(len(row_numbers), 'row')} with no location: "
        f"row {format_values(row_numbers)}."
    )
    return ~is_missing
