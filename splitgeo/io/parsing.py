"""Parsers from a text column to numbers, booleans or dates. Every non-null cell must parse."""

import re
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from splitgeo.io.formats import Column

#: `matches_head` tests this many non-null cells, from the first `HEAD_SEARCH_ROWS` rows.
HEAD_CELL_COUNT = 8
HEAD_SEARCH_ROWS = 10_000
#: Spreadsheets keep 15 significant digits, so a larger integer is a key, not a measurement.
EXACT_INTEGER_LIMIT = 1e15

MISSING_TOKENS = (
    *("NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "None", "-", "–", ".", "?"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "<NA>", "NaT", "\\N"),
)

#: Patterns by decimal mark.
THOUSANDS_PATTERNS = {".": "[, '’\u202f\u2009]", ",": "[. '’\u202f\u2009]"}
NUMBER_PATTERNS = {
    mark: rf"[-+−]?(((\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?|(?i:inf|infinity))"
    for mark, thousands in THOUSANDS_PATTERNS.items()
}
TIME_PATTERN = r"([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?)?"
MONTH_PATTERN = r"(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
TIME_ZONE_PATTERN = r"\d{4}-\d\d-\d\d[ T][\d:.]+ ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"
YEAR_FIRST_PATTERN = r"\d{4}([-/.])\d\d?[-/.]\d\d?" + TIME_PATTERN
YEAR_LAST_PATTERN = r"\d\d?[-/.]\d\d?[-/.]\d{4}" + TIME_PATTERN
MONTH_NAME_PATTERN = (
    rf"(\d\d?[- ]{MONTH_PATTERN}[- ]|{MONTH_PATTERN} \d\d?,? )\d{{4}}" + TIME_PATTERN
)


def match_cells(cells: Column, pattern: str) -> Column:
    """Return whether each cell fully matches `pattern`, with null for null."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def matches_head(cells: Column, pattern: str) -> bool:
    """Whether the first non-null cells match `pattern`. It is cheaper than compiling in Arrow."""
    if cells.null_count:
        cells = cells[:HEAD_SEARCH_ROWS].drop_null()
    head = cells[:HEAD_CELL_COUNT].to_pylist()
    return all(re.fullmatch(pattern, cell, re.ASCII) for cell in head)


def matches_all(cells: Column, pattern: str) -> bool:
    """Whether every non-null cell fully matches `pattern`."""
    return matches_head(cells, pattern) and pc.all(match_cells(cells, pattern), min_count=0).as_py()


def mask_missing(cells: Column, tokens: tuple[str, ...] = MISSING_TOKENS) -> Column:
    """Replace `tokens` with null."""
    is_missing = pc.is_in(cells, pa.array(tokens, pa.string()))
    return pc.if_else(is_missing, None, cells) if pc.any(is_missing).as_py() else cells


def has_leading_zeros(cells: Column) -> bool:
    """Whether any cell starts with 0 and another digit, as 007 does and 0.7 does not."""
    # ":" follows "9" in ASCII, and a range comparison is faster than a regular expression.
    return bool(pc.any(pc.and_(pc.greater_equal(cells, "00"), pc.less(cells, "0:"))).as_py())


def is_integer_text(cells: Column) -> bool:
    """Whether every non-null cell is digits with an optional sign."""
    if not matches_head(cells, r"[-+]?\d+"):
        return False
    return bool(pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-+")), min_count=0).as_py())


def parse_numbers(cells: Column, decimal_mark: str) -> Column | None:
    """Parse integers or floats, or return None. Integers of over 15 digits stay text."""
    if not matches_head(cells, NUMBER_PATTERNS[decimal_mark]):
        return None
    text = cells
    numbers = None
    if decimal_mark == ".":
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(pa.float64())
    if numbers is None:
        if not matches_all(cells, NUMBER_PATTERNS[decimal_mark]):
            return None
        text = pc.replace_substring_regex(cells, rf"^\+|{THOUSANDS_PATTERNS[decimal_mark]}", "")
        text = pc.replace_substring(text, "−", "-")
        text = pc.replace_substring(text, decimal_mark, ".")
        numbers = text.cast(pa.float64())
    if not is_integer_text(text):
        return numbers
    if pc.max(pc.abs(numbers)).as_py() >= EXACT_INTEGER_LIMIT:
        return cells
    return numbers.cast(pa.int64())


def parse_booleans(cells: Column) -> Column | None:
    """Parse "true" and "false" in any case, or return None."""
    return cells.cast(pa.bool_()) if matches_all(cells, "(?i:true|false)") else None


def parse_dates(cells: Column, dayfirst: bool | None) -> list[Column]:
    """Return the distinct valid parses: none, one, or both day-first and month-first."""
    if matches_all(cells, TIME_ZONE_PATTERN):
        iso_text = pc.replace_substring_regex(cells, " ?(Z|UTC|GMT)$", "Z")
        return _to_timestamps(iso_text, format="ISO8601", utc=True)
    if matches_all(cells, YEAR_FIRST_PATTERN):
        return _to_timestamps(cells, format="ISO8601") or _to_timestamps(cells, format="mixed")
    if matches_all(cells, MONTH_NAME_PATTERN):
        return _to_timestamps(cells, format="mixed")
    if not matches_all(cells, YEAR_LAST_PATTERN):
        return []
    parses: list[Column] = []
    for is_day_first in (True, False) if dayfirst is None else (dayfirst,):
        replacement = r"\3-\2-\1" if is_day_first else r"\3-\1-\2"
        iso_text = pc.replace_substring_regex(cells, r"^(\d+).(\d+).(\d+)", replacement)
        # pandas would silently swap a month above 12 with the day.
        if not matches_all(iso_text, r"\d+-(0?\d|1[012])-.*"):
            continue
        for dates in parse_dates(iso_text, None):
            if not any(map(dates.equals, parses)):
                parses.append(dates)
    return parses


def _to_timestamps(cells: Column, **options: object) -> list[Column]:
    """Return a list of the one parse, or an empty list if any date is invalid."""
    # pandas deduplicates only if the first cells repeat, and format="mixed" is slow.
    unique_cells = pc.unique(cells)
    try:
        dates = pd.to_datetime(unique_cells.to_pandas(), **options).dt.as_unit("us")
    except ValueError:
        return []
    return [pa.array(dates).take(pc.index_in(cells, unique_cells))]
