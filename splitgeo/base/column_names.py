"""Recognizing the names of coordinate, geometry and identifier columns."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import product

type CoordsOption = str | Sequence[str] | None
#: Two coordinate columns, x first, or one geometry column.
type LocationColumnNames = tuple[Hashable, ...]

LONGITUDE_WORDS = {"lon", "long", "lng", "longitude"}
LATITUDE_WORDS = {"lat", "latitude"}
EASTING_WORDS = {"x", "easting", "eastings"}
NORTHING_WORDS = {"y", "northing", "northings"}
COMPASS_WORDS = {"e", "w", "n", "s", "east", "west", "north", "south"}
#: Words that do not change the meaning of a coordinate column's name.
QUALIFIER_WORDS = {"dd", "deg", "degree", "degrees", "wgs", "84", "gps", "point", "utm", "m", "ft"}
GEOMETRY_NAMES = {
    "wkt",
    "geometry",
    "geom",
    "the geom",
    "wkt geom",
    "geom wkt",
    "geometry wkt",
    "geojson",
}
SAMPLING_UNIT_PATTERN = (
    "(sub)?(plot|compartment)|stand|site|station|sample|block|parcel|transect|quadrat|tract|cluster"
)
ID_PATTERN = re.compile(
    rf"(.* )?(id|[fgu]id|[gu]uid|(geo|object|tree|{SAMPLING_UNIT_PATTERN})id"
    r"|code|key|fips|name|label)"
    r"|(id|code) .*"
    rf"|(tree|{SAMPLING_UNIT_PATTERN}) ?(no|nr|num|number|name|code|ref)"
    rf"|{SAMPLING_UNIT_PATTERN}"
)
OTHER_DATUM_PATTERN = re.compile(r"\b(nad|ed|etrs|gda|agd|osgb|sad|sirgas|nzgd|jgd)\b")


@lru_cache(maxsize=4096)
def split_words(name: Hashable) -> tuple[str, ...]:
    """Split `name` into lowercase words.

    >>> split_words("PlotID"), split_words("LAT_wgs84 (°)")
    (('plot', 'id'), ('lat', 'wgs', '84'))
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|º", " ", str(name))
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))


def is_id(name: Hashable) -> bool:
    """Whether `name` denotes identifiers, whose text must be preserved."""
    return ID_PATTERN.fullmatch(_normalize_name(name)) is not None


def is_degrees(name: Hashable) -> bool:
    """Whether `name` denotes longitude or latitude."""
    return not get_axis_words(name).isdisjoint(LONGITUDE_WORDS | LATITUDE_WORDS)


def is_wgs84(columns: LocationColumnNames) -> bool:
    """Whether `columns` denote longitude and latitude, and mention no other datum."""
    return all(
        is_degrees(name) and not OTHER_DATUM_PATTERN.search(_normalize_name(name))
        for name in columns
    )


def is_reversed(first: Hashable, second: Hashable) -> bool:
    """Whether the two names are in (y, x) order."""
    is_first_y = not get_axis_words(first).isdisjoint(LATITUDE_WORDS | NORTHING_WORDS)
    is_second_x = not get_axis_words(second).isdisjoint(LONGITUDE_WORDS | EASTING_WORDS)
    return is_first_y and is_second_x


def list_location_candidates(
    names: Iterable[Hashable], coords: CoordsOption = None
) -> list[LocationColumnNames]:
    """List each (x, y) pair of columns, and each geometry column, that may hold the locations.

    With `coords`, list only the columns that it names, ignoring case.

    >>> list_location_candidates(["decimalLat", "decimalLon", "slope_x", "slope_y", "WKT"])
    [('decimalLon', 'decimalLat'), ('WKT',)]
    """
    names = list(names)
    if coords is not None:
        requested_names = [coords] if isinstance(coords, str) else coords
        return list(product(*(_match_name(requested, names) for requested in requested_names)))
    candidates: list[LocationColumnNames] = []
    # plot_lon and plot_lat are coordinates, but slope_x and slope_y are suffixes from a merge.
    for x_words, y_words, allows_other_words in [
        (LONGITUDE_WORDS, LATITUDE_WORDS, True),
        (EASTING_WORDS, NORTHING_WORDS, False),
    ]:
        x_columns = _find_axis_columns(names, x_words)
        y_columns = _find_axis_columns(names, y_words)
        for (x_name, x_other_words), (y_name, y_other_words) in product(x_columns, y_columns):
            is_pair = x_name != y_name and x_other_words == y_other_words
            if is_pair and (allows_other_words or not x_other_words):
                candidates.append((x_name, y_name))
    for name in names:
        # Earth Engine writes GeoJSON in .geo.
        if name == ".geo" or _normalize_name(name) in GEOMETRY_NAMES:
            candidates.append((name,))
    return candidates


@lru_cache(maxsize=4096)
def get_axis_words(name: Hashable) -> frozenset[str]:
    """Return the words of `name`, without generic ones such as "decimal" and "coord"."""
    stripped = re.sub(r"(?i)decimal|coord(inate)?s?|^(utm|point|gps)", " ", str(name))
    return frozenset(split_words(stripped))


def _find_axis_columns(
    names: list[Hashable], axis_words: set[str]
) -> list[tuple[Hashable, frozenset[str]]]:
    """List each name that contains one of `axis_words`, with its other significant words."""
    return [
        (name, get_axis_words(name) - axis_words - QUALIFIER_WORDS - COMPASS_WORDS)
        for name in names
        if get_axis_words(name) & axis_words
    ]


def _match_name(requested: Hashable, names: list[Hashable]) -> list[Hashable]:
    """Return the exact match in `names`, or else all matches that ignore case and padding."""
    if requested in names:
        return [requested]
    key = str(requested).strip().casefold()
    return [name for name in names if str(name).strip().casefold() == key]


def _normalize_name(name: Hashable) -> str:
    return " ".join(split_words(name))
