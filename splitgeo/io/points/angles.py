"""Longitudes and latitudes in degrees, minutes and seconds, or with a separate hemisphere.

In this module, `axis` is 0 for longitude and 1 for latitude.
"""

import re
from collections.abc import Hashable
from itertools import pairwise

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats
from splitgeo.base.column_names import (
    COMPASS_WORDS,
    LATITUDE_WORDS,
    LONGITUDE_WORDS,
    QUALIFIER_WORDS,
    LocationColumnNames,
    get_axis_words,
    split_words,
)
from splitgeo.io.points.cells import validate_rows

AXIS_WORDS = LONGITUDE_WORDS, LATITUDE_WORDS
#: By axis: the words for the positive and the negative hemisphere.
HEMISPHERE_WORDS = (
    ({"e", "east", "este", "est"}, {"w", "west", "oeste", "ouest"}),
    ({"n", "north", "norte", "nord"}, {"s", "south", "sur", "sud", "sul"}),
)
#: The words for minutes and seconds, by units per degree.
SUBUNIT_WORDS = {
    60: {"m", "min", "mins", "minute", "minutes"},
    3600: {"s", "sec", "secs", "second", "seconds"},
}
NUMBER_PATTERN = r"\d+(?:\.\d*)?"
UNIT_PATTERN = "[\\s°º˚:'′’‘´`\"″”“DM]"
ANGLE_PATTERN = (
    rf"^(?P<prefix>[NSEW]?)\s*(?P<sign>[-+]?)\s*(?P<degrees>{NUMBER_PATTERN})"
    rf"(?:{UNIT_PATTERN}+(?P<minutes>{NUMBER_PATTERN}))?"
    rf"(?:{UNIT_PATTERN}+(?P<seconds>{NUMBER_PATTERN}))?"
    rf"{UNIT_PATTERN}*(?P<suffix>[NSEW]?)$"
)
HEMISPHERE_NAME_PATTERN = re.compile(
    r"\b([nsew] ?(or )?[nsewo]|north (or )?south|east (or )?west|hem(i\w*)?"
    r"|(gps)?(lat(itude)?|lon(g|gitude)?|lng)(ns|ew|hem\w*|dir\w*|ref)?)\b"
)
#: Names of columns whose compass letters are not hemispheres.
DIRECTION_NAME_PATTERN = re.compile("aspect|slope|facing|expos|wind|band")


def parse_angles(text: pd.Series, axis: int) -> Floats:
    """Parse signed decimal degrees, with NaN for text that is not an angle on `axis`.

    >>> parse_angles(pd.Series(["46°15'36\\"S", "N 46 15.6", "-0° 30'", "46°15'E", "46 61"]), 1)
    array([-46.26,  46.26,  -0.5 ,    nan,    nan])
    """
    # The "s" of 46d15m36s means seconds, not south.
    text = text.str.replace(r"(m\s*[\d.]+)s", r"\1", regex=True).str.upper()
    text = text.str.replace(r"(\d)-(\d+)-(\d)", r"\1 \2 \3", regex=True)
    parts = text.str.extract(ANGLE_PATTERN)
    letters = parts["prefix"].fillna("") + parts["suffix"].fillna("")
    has_minus = parts["sign"] == "-"
    degrees, minutes, seconds = parts[["degrees", "minutes", "seconds"]].astype(float).to_numpy().T
    positive, negative = ("EW", "NS")[axis]
    is_invalid = ~letters.isin(["", positive, negative]) | (has_minus & (letters == positive))
    is_invalid |= (minutes >= 60) | (seconds > 60)  # Some devices round up to 60 seconds.
    is_invalid |= ((degrees % 1 > 0) & (minutes >= 0)) | ((minutes % 1 > 0) & (seconds >= 0))
    magnitudes = degrees + np.nan_to_num(minutes) / 60 + np.nan_to_num(seconds) / 3600
    angles = np.where(has_minus | (letters == negative), -magnitudes, magnitudes)
    return np.where(is_invalid, np.nan, angles)


def find_subunit_columns(table: pd.DataFrame, name: Hashable) -> dict[int, Hashable]:
    """Find the minutes and seconds columns of the integer degrees `name`, by units per degree."""
    stem = get_axis_words(name) - QUALIFIER_WORDS - COMPASS_WORDS - {"d"}
    names_by_extra_words = {
        get_axis_words(other) - stem: other for other in table if get_axis_words(other) > stem
    }
    subunit_columns = {
        divisor: other
        for divisor, subunit_words in SUBUNIT_WORDS.items()
        for words, other in names_by_extra_words.items()
        if len(words) == 1 and words <= subunit_words and other != name
    }
    # With a lat_max column, lat_min is a minimum.
    if 60 not in subunit_columns or frozenset({"max"}) in names_by_extra_words:
        return {}
    has_fractions = (pd.to_numeric(table[name], errors="coerce") % 1).any()
    return {} if has_fractions else subunit_columns


def apply_hemisphere(
    table: pd.DataFrame, names: LocationColumnNames, axis: int, degrees: Floats
) -> Floats:
    """Sign `degrees` by a hemisphere column, or by a hemisphere in the name `names[axis]`."""
    name = names[axis]
    positive, negative = HEMISPHERE_WORDS[axis]
    hemispheres = find_hemisphere_column(table, name, axis)
    if hemispheres is not None:
        is_unsigned = ~hemispheres.isin(positive | negative) & (degrees > 0)
        is_contradictory = hemispheres.isin(positive) & (degrees < 0)
        validate_rows(
            table[hemispheres.name],
            np.asarray(is_unsigned | is_contradictory),
            f"does not match the sign of {name!r}",
            "Give each row its hemisphere as N, S, E or W.",
        )
        return np.where(hemispheres.isin(negative), -np.abs(degrees), degrees)

    # A word in both names is not a hemisphere: in lon_s and lat_s, "s" means start.
    name_words = get_axis_words(name) - get_axis_words(names[1 - axis])
    if "o" in name_words and "longitud" in str(name).lower():  # In German, O would be east.
        name_words |= {"w"}
    # With a lon_east column, lon_west is a bound.
    has_opposite_column = any(
        get_axis_words(other) & AXIS_WORDS[axis] and get_axis_words(other) & positive
        for other in table
    )
    if has_opposite_column or not name_words & negative or not (degrees > 0).any():
        return degrees
    validate_rows(
        table[name],
        degrees < 0,
        "is negative, although the column name gives the hemisphere and other rows are positive",
        "Sign every value, and remove the hemisphere from the column name.",
    )
    return np.where(degrees > 180, 360 - degrees, -degrees)


def find_hemisphere_column(
    table: pd.DataFrame, coordinate_name: Hashable, axis: int
) -> pd.Series | None:
    """Return the lowercase hemispheres for column `coordinate_name`, or None.

    The column must have a hemisphere name, or directly follow the coordinate with a generic name.
    """
    valid_words = set.union(*HEMISPHERE_WORDS[axis])
    if axis == 0:  # O is west in Spanish and east in German, so `apply_hemisphere` rejects it.
        valid_words.add("o")
    for previous_name, name in pairwise([None, *table]):
        words = " ".join(split_words(name))
        is_adjacent = previous_name == coordinate_name and words.startswith(("dir", "column"))
        is_named = HEMISPHERE_NAME_PATTERN.search(words) and not DIRECTION_NAME_PATTERN.search(
            words
        )
        if name == coordinate_name or not (is_adjacent or is_named):
            continue
        if table[name].dtype.kind != "O":
            continue
        values = table[name].astype(str).str.strip().str.lower().where(table[name].notna())
        values = values.str.replace(r"^([ns])([ew])$", r"\1" if axis else r"\2", regex=True)
        if values.count() and set(values.dropna()) <= valid_words:
            return values
    return None
