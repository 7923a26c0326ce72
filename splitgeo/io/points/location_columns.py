"""Parsing and validation of one set of location columns: a coordinate pair, or geometry text."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from splitgeo.base.arrays import Bools, Floats
from splitgeo.base.column_names import LocationColumnNames, is_degrees, is_wgs84
from splitgeo.base.errors import InputError, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.geo.crs import read_crs
from splitgeo.io import wkb
from splitgeo.io.parsing import MISSING_TOKENS
from splitgeo.io.points import angles
from splitgeo.io.points.cells import validate_rows
from splitgeo.io.points.row_crs import transform_datums, transform_zones

NO_CRS = "none"
WGS84 = pyproj.CRS(4326)
PROJECTED_CRS_EXAMPLE = Option("crs", "EPSG:32610")
GEOGRAPHIC_CRS_EXAMPLE = Option("crs", "EPSG:4326")
CORRECT_ROWS_HINT = "Correct or delete those rows."
#: Two sets of coordinates agree if they differ by at most an arcsecond, or a meter.
AGREEMENT_TOLERANCE_DEGREES = 1 / 3600
AGREEMENT_TOLERANCE_METERS = 1.0
#: Absolute values, to two decimals, that mean "no GPS fix" in both coordinates, as 0 does.
NO_FIX_CODES = [77.78, 88.89, 888.89, 99, 99.99, 100, 999, 999.99, 1000, 9999, 99999, 999999]
#: A code within this distance of another row is a location. (0, 0) is about 5° from land.
MAX_NEIGHBOR_DEGREES = 3
MAX_NEIGHBOR_METERS = 100_000


@dataclass(frozen=True)
class ParsedLocations:
    """The locations in one set of columns.

    Attributes:
        names: The two coordinate columns, or the one geometry column.
        bounds: Each row's corners: shape (n, 1, 2) for coordinates and (n, 2, 2) for geometries.
            A row with no location has NaN.
        geometries: The shapely geometries, or None for coordinates.
    """

    names: LocationColumnNames
    bounds: Floats
    crs: pyproj.CRS | None
    geometries: np.ndarray | None = None

    @classmethod
    def from_geometries(
        cls, names: LocationColumnNames, geometries: np.ndarray, crs: pyproj.CRS | None
    ) -> ParsedLocations:
        """Build from points, lines or polygons."""
        return cls(names, shapely.bounds(geometries).reshape(-1, 2, 2), crs, geometries)

    @property
    def is_missing(self) -> Bools:
        """The mask of rows with no location."""
        return np.isnan(self.bounds[:, 0, 0] + self.bounds[:, 0, 1])

    def to_geometry_array(self) -> gpd.array.GeometryArray:
        """Return the geometries, or points built from the coordinates."""
        if self.geometries is None:
            return gpd.array.GeometryArray(wkb.make_points(self.bounds[:, 0]), self.crs)
        return gpd.array.GeometryArray(self.geometries, self.crs)

    def agrees_with(self, other: ParsedLocations) -> bool:
        """Whether the rows with a location in both are equal within the tolerance."""
        is_geographic = is_in_degree_range(self.bounds).all()
        tolerance = AGREEMENT_TOLERANCE_DEGREES if is_geographic else AGREEMENT_TOLERANCE_METERS
        return not (np.abs(self.bounds - other.bounds) > tolerance).any()


def parse_locations(
    table: pd.DataFrame, names: LocationColumnNames, crs: object, zone_column: str | None = None
) -> ParsedLocations:
    """Parse and validate the columns `names`. `crs` and `zone_column` are as in `read_points`."""
    if len(names) == 1:
        geometries, default_crs = _parse_geometries(table[names[0]])
    else:
        geometries = None
        default_crs = WGS84 if is_wgs84(names) else None
    if crs is None and default_crs is None:
        raise InputError(
            f"The locations in {format_values(names)} have no coordinate reference system.",
            Message(
                t"Pass it, as in {PROJECTED_CRS_EXAMPLE}. Longitude and latitude are usually "
                t"{GEOGRAPHIC_CRS_EXAMPLE}; {Option('crs', NO_CRS)} is for simulated coordinates."
            ),
        )
    resolved_crs = default_crs if crs is None else parse_crs(crs)
    if geometries is not None:
        locations = ParsedLocations.from_geometries(names, geometries, resolved_crs)
    else:
        xy = np.column_stack([_parse_axis(table, names, axis, resolved_crs) for axis in (0, 1)])
        locations = ParsedLocations(names, xy[:, None], resolved_crs)
    locations = mask_no_fix_codes(locations)
    validate_projected_units(locations, crs)
    validate_coordinate_range(table, locations)
    if geometries is not None:
        return locations

    xy = transform_zones(table, locations.bounds[:, 0], resolved_crs, zone_column)
    is_verbatim = "verbatim" in str(names[0]).lower()
    if resolved_crs is not None and has_degree_units(resolved_crs) and not is_verbatim:
        xy = transform_datums(table, xy, resolved_crs, is_crs_declared=crs is not None)
    return ParsedLocations(names, xy[:, None], resolved_crs)


def mask_no_fix_codes(locations: ParsedLocations) -> ParsedLocations:
    """Set to NaN each code for "no GPS fix" that is far from all other rows and off their grid."""
    if locations.crs is None or locations.crs.is_engineering:
        return locations
    magnitudes = np.abs(locations.bounds).round(2)
    is_code = (locations.bounds == 0).all(axis=(1, 2))
    is_code |= np.isin(magnitudes, NO_FIX_CODES).all(axis=(1, 2))
    is_valid = ~is_code & ~locations.is_missing
    if not is_code.any() or not is_valid.any():
        return locations
    valid_xy = locations.bounds[is_valid, 0]
    if has_degree_units(locations.crs):
        max_distance = MAX_NEIGHBOR_DEGREES
    else:
        max_distance = max(MAX_NEIGHBOR_METERS, np.ptp(valid_xy, axis=0).max())
    bounds = locations.bounds.copy()
    for code in np.unique(bounds[is_code, 0], axis=0):
        offsets = np.abs(valid_xy - code)
        is_grid_node = (offsets == 0).any(axis=0).all()
        if offsets.max(axis=1).min() > max_distance and not is_grid_node:
            bounds[is_code & (bounds[:, 0] == code).all(axis=1)] = np.nan
    return replace(locations, bounds=bounds)


def _parse_axis(
    table: pd.DataFrame, names: LocationColumnNames, axis: int, crs: pyproj.CRS | None
) -> Floats:
    """Parse one coordinate, including any minutes, seconds and hemisphere columns."""
    values = parse_coordinate(table[names[axis]], axis, crs)
    if not has_degree_units(crs):
        return values
    for divisor, name in angles.find_subunit_columns(table, names[axis]).items():
        subunits = np.nan_to_num(parse_coordinate(table[name], axis, None))
        validate_rows(table[name], np.abs(subunits) > 60, "exceeds 60", CORRECT_ROWS_HINT)
        # A spreadsheet cannot store -0 degrees, so the sign may be on the minutes.
        signs = np.where(subunits < 0, -1, values)
        values = np.copysign(np.abs(values) + np.abs(subunits) / divisor, signs)
    return angles.apply_hemisphere(table, names, axis, values)


def parse_coordinate(values: pd.Series, axis: int, crs: pyproj.CRS | None) -> Floats:
    """Convert to floats. Text may have leading zeros, either decimal mark, or minutes."""
    if values.dtype.kind in "iuf":
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        is_invalid = np.isinf(numbers)
    else:
        text = values.astype(str).str.strip().str.replace(",", ".").str.replace("−", "-")
        # `to_numeric` only selects the cells: it would drop the sign of "-0" degrees.
        is_number = pd.to_numeric(text, errors="coerce").notna()
        numbers = text.where(is_number).to_numpy(float, copy=True, na_value=np.nan)
        is_unparsed = np.isnan(numbers)
        if has_degree_units(crs) and is_unparsed.any():
            numbers[is_unparsed] = angles.parse_angles(text[is_unparsed].fillna(""), axis)
        is_invalid = ~np.isfinite(numbers) & ~_is_empty(values)
    hint = "Use the form -122.5 or 122°30'W. Delete rows of units, totals or notes."
    validate_rows(values, is_invalid, "is not a coordinate", hint)
    return numbers


def _is_empty(values: pd.Series) -> Bools:
    return np.asarray(values.isna() | values.isin(["", *MISSING_TOKENS]))


def _parse_geometries(values: pd.Series) -> tuple[np.ndarray, pyproj.CRS | None]:
    """Parse WKT, WKB or GeoJSON. Return the geometries and, for GeoJSON, their CRS."""
    is_empty = _is_empty(values)
    cells = np.where(is_empty, None, values.to_numpy(object))
    first_cell = next((cell for cell in cells if cell is not None), "")
    crs = None
    parse = shapely.from_wkt
    if isinstance(first_cell, bytes) or str(first_cell).startswith(("01", "00")):
        parse = shapely.from_wkb
    elif str(first_cell).startswith("{"):
        parse = shapely.from_geojson
        crs = WGS84
        with suppress(ValueError, LookupError, TypeError):  # Earth Engine adds a "crs" member.
            crs = read_crs(json.loads(str(first_cell))["crs"]["properties"]["name"])
    geometries = np.full(len(cells), None)
    with suppress(TypeError):
        geometries = parse(cells, on_invalid="ignore")
    is_invalid = shapely.is_missing(geometries) & ~is_empty
    hint = "Use the form POINT (-122.5 47.25), or delete the row."
    validate_rows(values, is_invalid, "is not WKT or GeoJSON", hint)
    return geometries, crs


def validate_projected_units(locations: ParsedLocations, crs: object) -> None:
    """Reject degrees under a projected CRS. No survey is that close to its projection's origin."""
    if locations.crs is None or not locations.crs.is_projected:
        return
    if not is_in_degree_range(locations.bounds).all():
        return
    if all(map(is_degrees, locations.names)) or (locations.bounds % 1 > 0).any():
        raise InputError(
            Message(
                t"The values of {format_values(locations.names)} are in the range of degrees, but "
                t"{Option('crs', crs)} is projected."
            ),
            Message(
                t"Use {GEOGRAPHIC_CRS_EXAMPLE} or, for positions within a plot, "
                t"{Option('crs', NO_CRS)}."
            ),
        )


def validate_coordinate_range(table: pd.DataFrame, locations: ParsedLocations) -> None:
    """Reject infinite coordinates, and degrees that are out of range."""
    bounds = locations.bounds
    is_geographic = has_degree_units(locations.crs)
    if is_geographic:
        is_valid = is_in_degree_range(bounds)
    else:
        is_valid = ~(np.isinf(bounds[..., 0]) | np.isinf(bounds[..., 1]))
    if is_valid.all():
        return
    violation = "is not finite"
    hint = CORRECT_ROWS_HINT
    if is_geographic:
        violation = "is outside longitudes -180 to 360 and latitudes -90 to 90"
        if is_in_degree_range(bounds[..., ::-1]).all():
            hint = "Longitude and latitude may be swapped: longitude comes first."
        elif not is_valid[~locations.is_missing].any():
            hint = Message(
                t"If these are metres or feet, pass their CRS, as in {PROJECTED_CRS_EXAMPLE}."
            )
    geometries = pd.Series(locations.to_geometry_array(), table.index, name="geometry")
    validate_rows(geometries, np.asarray(~is_valid.all(axis=1)), violation, hint)


def parse_crs(crs: object) -> pyproj.CRS | None:
    """Parse the `crs` argument. "none" gives None."""
    return None if isinstance(crs, str) and crs.lower() == NO_CRS else read_crs(crs)


def has_degree_units(crs: pyproj.CRS | None) -> bool:
    """Whether `crs` is geographic with axes in degrees."""
    return crs is not None and crs.is_geographic and "degree" in crs.axis_info[0].unit_name.lower()


def is_in_degree_range(xy: Floats) -> Bools:
    """Whether each position is NaN, or within longitudes -180 to 360 and latitudes -90 to 90."""
    tolerance = 1e-6  # World outlines exceed the range by rounding error.
    return ~((np.abs(xy[..., 0] - 90) > 270 + tolerance) | (np.abs(xy[..., 1]) > 90 + tolerance))
