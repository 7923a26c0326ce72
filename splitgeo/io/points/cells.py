"""The unparsed cells of a text file or sheet, header detection, and errors that name a row."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from splitgeo.base.arrays import Bools, Ints
from splitgeo.base.column_names import CoordsOption, list_location_candidates, split_words
from splitgeo.base.errors import InputError, format_count, format_values, warn
from splitgeo.base.messages import Message, Option
from splitgeo.io.arrow_table import get_columns
from splitgeo.io.formats import Column
from splitgeo.io.parsing import mask_missing

MAX_HEADER_SEARCH_ROWS = 200
#: The placeholder for a quoted "NA". U+FFFF is a noncharacter, reserved for internal use.
QUOTED_NA = "\uffffNA"
#: Names of columns in which NA may be the code of Namibia or North America.
COUNTRY_NAME_PATTERN = re.compile(
    r"(?i).*(country|continent).*|(.* )?(nation|pa[ií]s|pays|iso)( .*)?|land|cc"
)


@dataclass(frozen=True)
class RawTable:
    """A table before type inference.

    Attributes:
        columns: Text, or a workbook's numbers, with null for an empty cell.
        row_numbers: The number that a spreadsheet shows for each row.
        default_decimal_mark: The decimal mark that the format implies, if any.
    """

    columns: dict[str, Column]
    row_numbers: Ints
    default_decimal_mark: str | None

    @classmethod
    def from_columns(
        cls,
        header: Sequence[str],
        columns: Sequence[Column],
        first_row_number: int,
        default_decimal_mark: str | None,
        has_quoted_text: bool = False,
        text_columns: Collection[str] = (),
    ) -> RawTable:
        """Trim the cells, and drop empty rows and empty unnamed columns."""
        name_counts = Counter(header)
        if duplicates := [name for name, count in name_counts.items() if name and count > 1]:
            raise InputError(
                f"The header in row {first_row_number - 1} has duplicate column names: "
                f"{format_values(duplicates)}.",
                "Give each column a unique name.",
            )
        columns_by_name = {}
        is_filled = np.zeros(len(columns[0]), dtype=bool)
        for column_number, (name, cells) in enumerate(zip(header, columns, strict=True), start=1):
            if pa.types.is_string(cells.type):
                cells = _clean_text(name, cells, has_quoted_text, keep_na=name in text_columns)
            if not name and cells.null_count == len(cells):
                continue
            default_name = f"column_{column_number}"
            while default_name in name_counts:
                default_name += "_"
            columns_by_name[name or default_name] = cells
            is_filled |= np.asarray(cells.is_valid()) if cells.null_count else True
        if not is_filled.all():
            mask = pa.array(is_filled)
            columns_by_name = {name: cells.filter(mask) for name, cells in columns_by_name.items()}
        row_numbers = first_row_number + np.flatnonzero(is_filled)
        return cls(columns_by_name, row_numbers, default_decimal_mark)

    def describe_first_cell(self, name: str, mask: Column) -> str:
        """Describe the first cell of column `name` where `mask` is true, for a message."""
        index = pc.index(mask, True).as_py()
        value = self.columns[name][index].as_py()
        return f"Column {name!r} contains {value!r} in row {self.row_numbers[index]:,}"


def concatenate_tables(parts: Sequence[RawTable]) -> RawTable:
    """Concatenate the files of one table. Row numbers continue from each file to the next."""
    table = pa.concat_tables([pa.table(part.columns) for part in parts], promote_options="default")
    row_numbers = parts[0].row_numbers
    for part in parts[1:]:
        row_numbers = np.append(row_numbers, part.row_numbers + row_numbers.max(initial=1) - 1)
    return RawTable(get_columns(table), row_numbers, parts[0].default_decimal_mark)


def _clean_text(name: str, cells: Column, has_quoted_text: bool, keep_na: bool) -> Column:
    """Trim whitespace. An unquoted NA is null, as in R, unless it is a country code."""
    if _may_contain_whitespace(cells):
        cells = pc.utf8_trim_whitespace(cells)
    is_na_text = keep_na or (not has_quoted_text and _is_na_country_code(name, cells))
    min_length = pc.min(pc.binary_length(cells)).as_py() or 0
    if min_length <= len("NA"):  # Much faster than searching every column.
        cells = mask_missing(cells, ("",) if is_na_text else ("", "NA"))
    if has_quoted_text and pc.any(pc.match_substring(cells, QUOTED_NA)).as_py():
        cells = pc.replace_substring(cells, QUOTED_NA, "NA")
    return cells


def _is_na_country_code(name: str, cells: Column) -> bool:
    if not COUNTRY_NAME_PATTERN.fullmatch(" ".join(split_words(name))):
        return False
    values = set(cells.unique().to_pylist())
    other_values = values - {"", "NA"}
    if "NA" not in values or (other_values and all(len(value) != 2 for value in other_values)):
        return False
    if "" not in values:  # Without empty cells, NA may be this column's missing value.
        warn(
            f"Column {name!r} contains NA, which is read as the code of Namibia or North America. "
            "If it is a missing value, empty those cells."
        )
    return True


def _may_contain_whitespace(cells: Column) -> bool:
    """A check that is much faster than trimming: as int8, every whitespace byte is at most 32."""
    buffers = (chunk.buffers()[2] or b"" for chunk in getattr(cells, "chunks", [cells]))
    return any(np.frombuffer(buffer, np.int8).min(initial=127) <= ord(" ") for buffer in buffers)


def normalize_text(text: str) -> str:
    """Apply NFC and replace no-break spaces, so that labels which look equal compare equal."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def normalize_header(row: Sequence[object]) -> list[str]:
    """Convert a row to column names, with whitespace trimmed and collapsed."""
    return [" ".join(str(cell).split()) for cell in row]


def find_header(
    rows: Sequence[Sequence[object]], coords: CoordsOption, skiprows: int | None = None
) -> tuple[int, bool] | None:
    """Return the header's index in `rows` and whether it has location columns, or None.

    A row is dense if it has over half as many non-empty cells as the densest, which excludes
    titles. The header is the first dense row with location columns, else any row with them, else
    the first dense row. `skiprows` overrides the search.
    """
    if skiprows is not None:
        names = normalize_header(rows[skiprows]) if skiprows < len(rows) else []
        return (skiprows, bool(list_location_candidates(names, coords))) if any(names) else None
    cell_counts = [len(row) - row.count("") for row in rows]
    threshold = max(cell_counts, default=0) / 2
    dense_indices = [index for index, count in enumerate(cell_counts) if count > threshold]
    for index in dict.fromkeys([*dense_indices, *range(len(rows))]):
        names = normalize_header(rows[index])
        if not coords:
            names = [name for name in names if not name.lstrip("-")[:1].isdigit()]
        if list_location_candidates(names, coords):
            return index, True
    return next(
        ((index, False) for index in dense_indices if any(normalize_header(rows[index]))), None
    )


def make_header_error(file_name: str, skiprows: int | None) -> InputError:
    """Build the error for a file in which `find_header` found no header."""
    if skiprows is None:
        return InputError(f"{file_name} is empty.", "Export it again.")
    return InputError(
        Message(t"{file_name} has no header after {Option('skiprows', skiprows)}."),
        "Pass the number of rows above the header, including empty rows.",
    )


def validate_rows(values: pd.Series, is_invalid: Bools, violation: str, hint: str) -> None:
    """Raise InputError if any row `is_invalid`. The index of `values` holds the row numbers.

    The message gives the first invalid value with `violation`, and counts the invalid rows.
    """
    if not is_invalid.any():
        return
    row_numbers = values.index[is_invalid]
    value = values[is_invalid].iloc[0]
    message = f"Row {row_numbers[0]:,} has "
    if pd.isna(value):
        message += f"no value for {values.name!r}."
    else:
        message += f"{str(value)[:80]!r} for {values.name!r}, which {violation}."
    if len(row_numbers) > 1:
        message += (
            f" In total, {format_count(len(row_numbers), 'row')} are invalid: "
            f"{format_values(row_numbers)}."
        )
    raise InputError(message, hint)
