"""Type inference: from the cells of a text file or workbook to a DataFrame."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from splitgeo.base.arrow import to_pandas
from splitgeo.base.column_names import (
    CoordsOption,
    is_degrees,
    is_id,
    list_location_candidates,
    split_words,
)
from splitgeo.base.errors import InputError, InputTypeError, format_values, warn
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice
from splitgeo.io import parsing
from splitgeo.io.formats import WORKBOOK_SUFFIXES, Column, InputFile
from splitgeo.io.points.cells import RawTable, concatenate_tables
from splitgeo.io.points.delimited import read_delimited
from splitgeo.io.points.workbooks import read_sheet
from splitgeo.io.splits.csv_format import unescape_columns

SUMMARY_LABEL_PATTERN = (
    "(?i:(grand |sub)?total[est]?|totaal|sum(me|ma|a)?|somm[ae]|gesamt(summe|ergebnis)?|insgesamt"
    "|yhteensä|celkem|razem|итого|mean|average|avg|mittel(wert)?|durchschnitt|moyenne"
    "|promedio|gemiddelde|medel(värde)?):?"
)
#: Smaller integers may equal a key of another column by chance.
MIN_LONG_KEY = 10**9
#: A text column gets a warning if a larger fraction of its first non-null cells are numbers.
MAX_NUMERIC_FRACTION = 0.6
NUMERIC_SAMPLE_SIZE = 200
#: Wider tables are consolidated by a copy, or pandas warns of fragmentation.
MAX_UNCONSOLIDATED_COLUMNS = 50

#: A column parsed with each decimal mark that fits it. The key is `ANY_MARK` if both agree.
type NumericParses = dict[str, Column]
ANY_MARK = ""


def read_table(
    *files: InputFile,
    coords: CoordsOption = None,
    layer: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    skiprows: int | None = None,
    dtype: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Read the table in `files`, indexed by the row numbers that a spreadsheet would show.

    The options are those of `read_points`. `coords` only identifies the header and the
    coordinate columns: no geometry is built.
    """
    if decimal is not None:
        check_choice("decimal", decimal, parsing.NUMBER_PATTERNS)
    if sep == r"\t":  # A shell passes the escape sequence unexpanded.
        sep = "\t"
    _validate_layout(sep, skiprows)
    dtypes = _parse_dtypes({} if dtype is None else dtype)
    text_columns = {name for name in dtypes if dtypes[name].kind in "OU"}
    if files[0].suffix.lower() in WORKBOOK_SUFFIXES:
        raw = read_sheet(files[0], coords, layer, skiprows, text_columns)
    else:
        parts = [
            read_delimited(file, coords, encoding, sep, skiprows, text_columns) for file in files
        ]
        parts = [replace(part, columns=unescape_columns(part.columns)) for part in parts]
        raw = concatenate_tables(parts)
    if unknown_names := [name for name in dtypes if name not in raw.columns]:
        raise InputError(
            f"dtype names {format_values(unknown_names)}, but the table has no such column.",
            f"Choose from {format_values(raw.columns, 30)}.",
        )

    columns = _infer_columns(raw, coords, dtypes, decimal, dayfirst)
    _restore_foreign_keys(columns, raw, dtypes)
    _validate_last_row(columns, raw, dtypes)
    arrays = {
        name: _convert_column(name, column, dtypes.get(name)).array
        for name, column in columns.items()
    }
    return pd.DataFrame(arrays, raw.row_numbers, copy=len(arrays) > MAX_UNCONSOLIDATED_COLUMNS)


def _validate_layout(sep: object, skiprows: object) -> None:
    if sep is not None and not (isinstance(sep, str) and re.fullmatch(r"[\t !#-~]", sep)):
        raise InputError(
            Message(t"{Option('sep', sep)} is not one ASCII character other than a quote."),
            Message(t"Pass the separator, as in {Option('sep', ';')}."),
        )
    if skiprows is not None and not (isinstance(skiprows, int | np.integer) and skiprows >= 0):
        raise InputError(
            Message(t"{Option('skiprows', skiprows)} is not a non-negative integer."),
            "Pass the number of rows above the header.",
        )


def _parse_dtypes(dtype: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return {name: pd.api.types.pandas_dtype(value) for name, value in dtype.items()}
    except (AttributeError, TypeError) as error:
        raise InputTypeError(
            f"dtype={dtype!r} does not map column names to pandas types.",
            "Give each column a type such as str, float or Int64.",
        ) from error


def _infer_columns(
    raw: RawTable,
    coords: CoordsOption,
    dtypes: dict[str, Any],
    decimal: str | None,
    dayfirst: bool | None,
) -> dict[str, Column]:
    """Parse each text column as ids, numbers, booleans or dates, if all its cells fit."""
    location_names = {
        str(name) for names in list_location_candidates(raw.columns, coords) for name in names
    }
    columns = dict(raw.columns)
    numeric_parses: dict[str, NumericParses] = {}
    for name, text in raw.columns.items():
        dtype = dtypes.get(name)
        if dtype is not None and dtype.kind in "OU":
            columns[name] = text.cast(pa.string())
        elif not pa.types.is_string(text.type):
            continue
        elif text.null_count == len(text):
            columns[name] = text.cast(pa.float64())
        elif dtype is not None and dtype.kind in "iuf":
            columns[name] = parsing.mask_missing(text)
            numeric_parses[name] = _parse_declared_numbers(name, raw, dtype)
        elif dtype is None and is_id(name) and name not in location_names:
            columns[name] = _parse_ids(name, raw)
        else:
            values = parsing.mask_missing(text)
            if values.null_count == len(values):
                continue
            if parses := _parse_numeric(name, values):
                numeric_parses[name] = parses
            elif name not in location_names:  # Invalid coordinates stay text, for the error.
                columns[name] = _parse_non_numeric(name, values, raw, dayfirst)
    columns |= _resolve_decimal_mark(numeric_parses, raw, decimal, location_names | dtypes.keys())

    for name in (location_names - dtypes.keys()) & numeric_parses.keys():
        numbers = columns[name]
        text = raw.columns[name]
        if numbers.null_count > text.null_count:  # Keep missing-value tokens, for the error.
            columns[name] = pc.coalesce(numbers.cast(pa.string()), text)
        elif pa.types.is_integer(numbers.type) and pc.index(text, "-0").as_py() >= 0:
            columns[name] = text  # The sign of "-0" degrees applies to the minutes column.
    return columns


def _parse_declared_numbers(name: str, raw: RawTable, dtype: Any) -> NumericParses:
    """Parse a column with a numeric `dtype`, which may have leading zeros."""
    text = parsing.mask_missing(raw.columns[name])
    if parsing.is_integer_text(text):  # Left to `_convert_column`, since a float would round.
        return {ANY_MARK: text}
    if parses := _parse_numeric(name, pc.replace_substring_regex(text, r"^0+(\d)", r"\1")):
        return parses
    is_invalid = pc.invert(parsing.match_cells(text, "|".join(parsing.NUMBER_PATTERNS.values())))
    raise InputError(
        f"{raw.describe_first_cell(name, is_invalid)}, so the column cannot be read as {dtype}.",
        "Correct or empty such cells, use one decimal mark, or read the column as str.",
    )


def _parse_ids(name: str, raw: RawTable) -> Column:
    """Return numbers if the conversion is lossless for every id, otherwise the text."""
    text = raw.columns[name]
    if parsing.matches_all(text, r"0|-?[1-9]\d{0,14}"):
        return text.cast(pa.int64())
    for mark in ".,":
        if parsing.matches_all(text, rf"-?(0|[1-9]\d{{0,6}})([{mark}](0|\d{{0,7}}[1-9]))?"):
            numbers = pc.replace_substring(text, mark, ".").cast(pa.float64())
            if pc.count_distinct(numbers) == pc.count_distinct(text):
                return numbers
    is_rounded = parsing.match_cells(text, r"\d[.,]\d+E\+\d\d")
    if pc.any(is_rounded).as_py():
        warn(
            f"{raw.describe_first_cell(name, is_rounded)}: a spreadsheet has rounded these ids, "
            "so distinct ids may now be equal. Export them again as text."
        )
    return text


def _parse_numeric(name: str, text: Column) -> NumericParses:
    """Parse with each decimal mark. The result is empty for non-numeric or zero-padded text."""
    numbers = parsing.parse_numbers(text, ".")
    if (
        numbers is not None
        and not pa.types.is_floating(numbers.type)
        and parsing.is_integer_text(text)
    ):
        parses = {ANY_MARK: numbers}
    else:
        parses = {".": numbers, ",": parsing.parse_numbers(text, ",")}
        parses = {mark: column for mark, column in parses.items() if column is not None}
    if not parses or parsing.has_leading_zeros(text):
        return {}
    if len(parses) == 1:
        return parses
    if parsing.matches_all(text, "[^.,]*"):
        return {ANY_MARK: parses["."]}
    if is_degrees(name):  # 45.123 degrees cannot be 45123.
        angle_parses = {
            mark: column
            for mark, column in parses.items()
            if not pa.types.is_string(column.type) and pc.max(pc.abs(column)).as_py() <= 360
        }
        return angle_parses or parses
    return parses


def _parse_non_numeric(name: str, values: Column, raw: RawTable, dayfirst: bool | None) -> Column:
    """Return booleans, dates or the original text. Warn of ambiguous or mostly numeric text."""
    booleans = parsing.parse_booleans(values)
    if booleans is not None:
        return booleans
    date_parses = parsing.parse_dates(values, dayfirst)
    if len(date_parses) == 1:
        return date_parses[0]
    if date_parses:
        cell = raw.describe_first_cell(name, pc.not_equal(*date_parses))
        warn(
            Message(
                t"{cell}, which may be day-first or month-first, so the column is read as text. "
                t"Pass {Option('dayfirst', True)} or {Option('dayfirst', False)} to parse dates."
            )
        )
    sample = values.drop_null()[:NUMERIC_SAMPLE_SIZE]
    fractions = {
        pattern: pc.mean(parsing.match_cells(sample, pattern)).as_py()
        for pattern in parsing.NUMBER_PATTERNS.values()
    }
    pattern = max(fractions, key=fractions.__getitem__)
    if fractions[pattern] > MAX_NUMERIC_FRACTION and not parsing.has_leading_zeros(values):
        cell = raw.describe_first_cell(name, pc.invert(parsing.match_cells(values, pattern)))
        warn(
            f"{cell} among numbers, so the column is read as text. If it is numeric, correct or "
            "empty such cells."
        )
    return raw.columns[name]


def _resolve_decimal_mark(
    numeric_parses: dict[str, NumericParses],
    raw: RawTable,
    decimal: str | None,
    required_names: set[str],
) -> dict[str, Column]:
    """Select each column's parse for the file's decimal mark.

    A value such as 1,234 is ambiguous. Without `decimal`, it raises InputError unless the
    unambiguous columns and the format all imply one mark. A column that fits only the other mark
    stays text, unless it is in `required_names`.
    """
    mark_counts = Counter(
        mark
        for parses in numeric_parses.values()
        for mark in parses
        if len(parses) == 1 and mark != ANY_MARK
    )
    mark = decimal or max(".,", key=mark_counts.__getitem__)
    is_consistent = len({*mark_counts, raw.default_decimal_mark} - {None}) == 1

    def describe_example(name: str) -> str:
        has_mark = parsing.match_cells(raw.columns[name], r".*[.,].*\d.*|.*\d[.,]")
        return raw.describe_first_cell(name, has_mark)

    columns = {}
    for name, parses in numeric_parses.items():
        numbers = parses.get(mark, next(iter(parses.values())))
        if pa.types.is_string(numbers.type):  # Keys of over 15 digits stay text.
            continue
        if len(parses) == 2 and not decimal:
            # With no other decimals in the file, the format's default resolves only "1.234".
            has_evidence = mark_counts or parsing.matches_all(raw.columns[name], "[^,]*")
            if not (is_consistent and has_evidence):
                raise InputError(
                    f"{describe_example(name)}, which may have a decimal mark or a thousands "
                    "separator.",
                    Message(
                        t"Pass the decimal mark: {Option('decimal', '.')} or "
                        t"{Option('decimal', ',')}."
                    ),
                )
        elif parses.keys().isdisjoint({mark, ANY_MARK}) and name not in required_names:
            warn(
                f"{describe_example(name)}, but the file's decimal mark is {mark!r}, so the column "
                "is read as text. If it is numeric, use the same decimal mark in it."
            )
            continue
        columns[name] = numbers
    return columns


def _restore_foreign_keys(
    columns: dict[str, Column], raw: RawTable, dtypes: dict[str, Any]
) -> None:
    """Revert to text each integer column that references a text key, so that the two join."""
    key_names = [
        name
        for name, column in columns.items()
        if pa.types.is_string(column.type) and (is_id(name) or parsing.matches_head(column, r"\d+"))
    ]
    for name, column in columns.items():
        if name in dtypes or not pa.types.is_integer(column.type):
            continue
        for key_name in key_names:
            has_similar_name = is_id(name) and split_words(name)[-1:] == split_words(key_name)[-1:]
            if has_similar_name or pc.max(column).as_py() >= MIN_LONG_KEY:
                text = raw.columns[name].cast(pa.string())
                if pc.any(pc.is_in(text, columns[key_name], skip_nulls=True)).as_py():
                    columns[name] = text


def _validate_last_row(columns: dict[str, Column], raw: RawTable, dtypes: dict[str, Any]) -> None:
    """Reject a labeled last row whose numbers are mostly the sum or mean of the rows above it."""
    label_names = [
        name
        for name, text in columns.items()
        if pa.types.is_string(text.type) and name not in dtypes and len(text) > 2
        if re.fullmatch(SUMMARY_LABEL_PATTERN, text[-1].as_py() or "")
    ]
    if not label_names:
        return
    table = pd.DataFrame({name: to_pandas(column) for name, column in columns.items()})
    numbers = table.select_dtypes("number").astype(float)
    numbers = numbers.loc[:, numbers.iloc[-1].notna() & (numbers.nunique() > 1)]
    is_summary = [_is_last_value_summary(values) for _, values in numbers.items()]
    if sum(is_summary) > max(1, len(is_summary) / 2):
        name = label_names[0]
        raise InputError(
            f"Column {name!r} contains {table[name].iloc[-1]!r} in row {raw.row_numbers[-1]:,}, "
            "a row of totals: its numbers are the sums or means of the rows above.",
            f"Delete that row. If it is an observation, declare {name!r} as str in dtype.",
        )


def _is_last_value_summary(values: pd.Series) -> bool:
    """Whether the last value is the sum or mean of the others, at the column's precision."""
    decimals = next((count for count in range(7) if values.round(count).equals(values)), 6)
    summaries = values.iloc[:-1].agg(["sum", "mean"])
    return bool(np.isclose(summaries, values.iloc[-1], atol=0.5 / 10**decimals, rtol=1e-9).any())


def _convert_column(name: str, column: Column, dtype: Any) -> pd.Series:
    """Convert to pandas, with the declared `dtype` if that changes no value."""
    if dtype is None:
        return to_pandas(column)
    try:
        if dtype.kind in "iub":  # Arrow's cast raises where pandas would truncate or overflow.
            column = column.cast(pa.from_numpy_dtype(getattr(dtype, "numpy_dtype", dtype)))
        elif dtype.kind == "M" and pa.types.is_string(column.type):
            raise ValueError("its dates are invalid, or need dayfirst")
        return to_pandas(column).astype(str if dtype.kind == "U" else dtype)
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise InputError(
            f"Column {name!r} cannot be read as {dtype}: {error}.",
            "Choose a dtype that fits every cell. Integers with missing values need Int64.",
        ) from error
