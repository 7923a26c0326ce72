"""Tables whose CRS varies by row: a UTM zone column, or Darwin Core's `geodeticDatum`.

A signed zone is the UTM zone number, negated in the southern hemisphere.
"""

import re
from collections.abc import Hashable
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pyproj
from pyproj.crs.coordinate_operation import UTMConversion
from pyproj.database import query_crs_info
from pyproj.enums import PJType

from splitgeo.base.arrays import Floats
from splitgeo.base.column_names import list_location_candidates, split_words
from splitgeo.base.errors import InputError, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.geo.crs import transform
from splitgeo.io.points.angles import find_hemisphere_column
from splitgeo.io.points.cells import validate_rows

NO_ZONE_COLUMN = "none"
ZONE_WORD = "(zone|zona|zn)( ?(no|nr|num|number))?"
UTM_ZONE_NAME_PATTERN = re.compile(
    rf"(.*(utm|mga) ?{ZONE_WORD}|{ZONE_WORD} ?(utm|mga)|(huso|fuso|fuseau)( utm)?)"
    r"( (nad|wgs|gda|etrs)? ?\d+)?"
)
AMBIGUOUS_ZONE_NAME_PATTERN = re.compile(rf"(.*(gps|grid) ?)?{ZONE_WORD}|utm( z)?")
CRS_NAME_PATTERN = re.compile("(epsg|srid|crs)( code)?")
BAND_NAME_PATTERN = re.compile("((utm|zone|lat|latitude) ?)*(band|letter)")
ZONE_VALUE_PATTERN = (
    r"^(?:UTM|ZONE| )*(?P<sign>-?)(?P<number>\d\d?)(?:\.0)?\s*(?P<band>[C-X]?)(?:ORTH|OUTH)?$"
)
#: At these northings, "10S" is latitude band S (32° to 40° north), not the southern hemisphere.
MIN_BAND_S_NORTHING = 3_540_000
MAX_BAND_S_NORTHING = 4_440_000
#: EPSG codes of the transverse Mercator parameters.
CENTRAL_MERIDIAN = "8802"
FALSE_NORTHING = "8807"
#: The latitude of origin, scale factor and false easting of every UTM zone, by EPSG code.
UTM_PARAMETERS = {"8801": 0, "8805": 0.9996, "8806": 500_000}

UNKNOWN_DATUM_PATTERN = re.compile(r"(?i)unknown|not ?recorded|n/?a|none|null|\W*")


def transform_zones(
    table: pd.DataFrame, xy: Floats, crs: pyproj.CRS | None, zone_column: str | None
) -> Floats:
    """Transform each row of `xy` from its UTM zone to `crs`, if `crs` is a UTM zone."""
    if zone_column == NO_ZONE_COLUMN:
        return xy
    is_projected = crs is not None and crs.is_projected
    target_zone = _get_signed_zone(crs) if crs is not None and is_projected else None
    zone_names = _find_columns(table, UTM_ZONE_NAME_PATTERN)
    if zone_column is not None:
        zone_names = [name for (name,) in list_location_candidates(table.columns, zone_column)]
        if not zone_names or target_zone is None:
            raise InputError(
                Message(t"{Option('zone_column', zone_column)} needs that column and a UTM CRS."),
                Message(
                    t"Choose from {format_values(table.columns, 30)}, and pass any one zone, as in "
                    t"{Option('crs', 'EPSG:32610')}."
                ),
            )
    if is_projected and not zone_names:
        _validate_single_crs(table)
    if crs is None or target_zone is None:
        return xy
    if not zone_names:
        _validate_ambiguous_zones(table, xy, target_zone, crs)
        return xy

    zones = _parse_zones(table, zone_names[0], xy, target_zone)
    hint = Message(
        t"Use the form 10 or 10T in every row. For zones of another kind, pass "
        t"{Option('zone_column', NO_ZONE_COLUMN)}."
    )
    is_invalid = ~np.isin(np.abs(zones), range(1, 61))
    validate_rows(table[zone_names[0]], is_invalid, "is not a UTM zone", hint)
    return _reproject_zones(xy, zones, target_zone, crs, is_declared=zone_column is not None)


def _find_columns(table: pd.DataFrame, pattern: re.Pattern[str]) -> list[Hashable]:
    return [name for name in table if pattern.fullmatch(" ".join(split_words(name)))]


def _validate_single_crs(table: pd.DataFrame) -> None:
    for name in _find_columns(table, CRS_NAME_PATTERN):
        if table[name].nunique() > 1:
            raise InputError(
                f"Column {name!r} contains more than one CRS: "
                f"{format_values(table[name].unique())}.",
                Message(
                    t"Save the rows of each CRS separately. If all rows share one CRS, pass "
                    t"{Option('zone_column', NO_ZONE_COLUMN)}."
                ),
            )


def _validate_ambiguous_zones(
    table: pd.DataFrame, xy: Floats, target_zone: int, crs: pyproj.CRS
) -> None:
    """Raise InputError if a column named like "zone" would move rows when read as UTM zones."""
    is_located = ~np.isnan(xy).any(axis=1)
    for name in _find_columns(table, AMBIGUOUS_ZONE_NAME_PATTERN):
        zones = _parse_zones(table, name, xy, target_zone)
        if not _may_be_utm_zones(np.abs(zones[is_located]), abs(target_zone)):
            continue
        zones = np.where(np.isin(np.abs(zones), range(1, 61)), zones, target_zone)
        reprojected = _reproject_zones(xy, zones, target_zone, crs, is_declared=False)
        if not np.array_equal(reprojected, xy, equal_nan=True):
            raise InputError(
                f"Column {name!r} contains {format_values(table[name].dropna().unique())}, which "
                "may be UTM zones or zones of another kind. The locations depend on which.",
                Message(
                    t"Pass {Option('zone_column', name)} for UTM zones, or else "
                    t"{Option('zone_column', NO_ZONE_COLUMN)}."
                ),
            )


def _may_be_utm_zones(numbers: Floats, target_number: int) -> bool:
    """Forestry or climate zones count from 1, are mostly text, or are far from `target_number`."""
    if (numbers == 1).any() and 3 < target_number < 58:
        return False
    if np.count_nonzero(numbers <= 60) < len(numbers) / 2:
        return False
    return bool((np.abs(numbers - target_number) <= 1).any())


def _parse_zones(table: pd.DataFrame, name: Hashable, xy: Floats, target_zone: int) -> Floats:
    """Return each row's signed zone: NaN for an invalid cell, `target_zone` with no location."""
    codes, unique_values = pd.factorize(table[name], use_na_sentinel=False)
    unique_text = pd.Series(unique_values).astype(str).str.upper()
    parts = unique_text.str.extract(ZONE_VALUE_PATTERN).take(codes)
    bands = parts["band"]
    for band_name in _find_columns(table, BAND_NAME_PATTERN):
        if table[band_name].astype(str).str.fullmatch("[C-X]").all():
            bands = table[band_name]
    hemispheres = find_hemisphere_column(table, name, axis=1)
    letters = bands if hemispheres is None else hemispheres.str[0].str.upper()
    letters = letters.fillna("").to_numpy(str)

    is_band_s = np.zeros(len(xy), dtype=bool)
    if target_zone > 0 and hemispheres is None:
        is_band_s = (xy[:, 1] > MIN_BAND_S_NORTHING) & (xy[:, 1] < MAX_BAND_S_NORTHING)
    has_south_letter = (letters < "N") | ((letters == "S") & ~is_band_s)
    is_south = np.where(letters == "", target_zone < 0, has_south_letter) | (parts["sign"] == "-")
    zones = np.where(is_south, -1, 1) * parts["number"].to_numpy(float)
    return np.where(np.isnan(xy).any(axis=1), target_zone, zones)


def _reproject_zones(
    xy: Floats, zones: Floats, target_zone: int, crs: pyproj.CRS, is_declared: bool
) -> Floats:
    result = xy.copy()
    geodetic_crs = crs.geodetic_crs or crs
    for zone in set(np.unique(zones).astype(int).tolist()) - {target_zone}:
        mask = zones == zone
        longitudes = transform(xy[mask], crs, geodetic_crs)[:, 0]
        is_in_zone = ((longitudes + 186) // 6 == abs(zone)).all()
        if is_in_zone and abs(zone) != abs(target_zone) and not is_declared:
            continue  # These rows are already in `crs`: the column is only descriptive.
        conversion = UTMConversion(abs(zone), "S" if zone < 0 else "N")
        source_crs = pyproj.crs.ProjectedCRS(conversion, geodetic_crs=geodetic_crs)
        result[mask] = transform(xy[mask], source_crs, crs)
    return result


def _get_signed_zone(crs: pyproj.CRS) -> int | None:
    """Return the signed zone of `crs`. `CRS.utm_zone` misses renamed zones, such as MGA."""
    horizontal_crs = crs.source_crs if crs.is_bound else crs.to_2d()
    if horizontal_crs is None or horizontal_crs.coordinate_operation is None:
        return None
    parameters = {
        parameter.code: float(parameter.value)
        for parameter in horizontal_crs.coordinate_operation.params
    }
    zone = (parameters.get(CENTRAL_MERIDIAN, 0) + 183) / 6
    if not (zone.is_integer() and UTM_PARAMETERS.items() <= parameters.items()):
        return None
    return int(-zone if parameters[FALSE_NORTHING] else zone)


def transform_datums(
    table: pd.DataFrame, xy: Floats, crs: pyproj.CRS, is_crs_declared: bool
) -> Floats:
    """Transform each row of `xy` from its datum to `crs`. Rows with no datum are unchanged."""
    matches = list_location_candidates(table.columns, "geodeticDatum")
    if not matches:
        return xy
    column = table[matches[0][0]].where(~np.isnan(xy).any(axis=1))
    result = xy.copy()
    for value in column.dropna().unique():
        if UNKNOWN_DATUM_PATTERN.fullmatch(str(value)):
            continue
        mask = column.isin([value]).to_numpy()
        source_crs = _parse_datum(str(value))
        if source_crs is not None:
            result[mask] = transform(xy[mask], source_crs, crs)
        elif not is_crs_declared:
            hint = Message(
                t"Use an EPSG code, or pass the CRS of such rows, as in "
                t"{Option('crs', 'EPSG:4326')}."
            )
            validate_rows(column, mask, "is not a known datum", hint)
    return result


def _parse_datum(text: str) -> pyproj.CRS | None:
    """Look up a code or an exact name. PROJ's own name search also accepts partial matches."""
    if match := re.search(r"(?i)(?:^|epsg\W*(?:0/)?)(\d{4,5})\b", text):
        with suppress(pyproj.exceptions.CRSError):
            return pyproj.CRS.from_epsg(match[1]).geodetic_crs
        with suppress(pyproj.exceptions.CRSError):
            text = pyproj.crs.Datum.from_epsg(match[1]).name
    name = _normalize_name(text)
    code = _index_crs_names().get(name) or _index_datum_names().get(name)
    return pyproj.CRS.from_epsg(code) if code else None


def _normalize_name(name: str) -> str:
    """Give "WGS84", "WGS 84" and "WGS_1984" the same key."""
    return re.sub(r"\b(of|datum|ensemble)\b|19(?=\d\d)|[\W_]", "", name.lower())


@cache
def _index_crs_names() -> dict[str, str]:
    records = query_crs_info("EPSG", PJType.GEOGRAPHIC_2D_CRS)
    return {_normalize_name(record.name): record.code for record in records}


@cache
def _index_datum_names() -> dict[str, str]:
    datums = {code: pyproj.CRS.from_epsg(code).datum for code in _index_crs_names().values()}
    return {_normalize_name(datum.name): code for code, datum in datums.items() if datum}
