"""The reader of Excel and OpenDocument workbooks."""

import io
import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from splitgeo.base.column_names import CoordsOption, is_id, split_words
from splitgeo.base.errors import InputError, import_optional, warn
from splitgeo.io.formats import InputFile, select_layer
from splitgeo.io.parsing import EXACT_INTEGER_LIMIT
from splitgeo.io.points.cells import (
    MAX_HEADER_SEARCH_ROWS,
    RawTable,
    find_header,
    make_header_error,
    normalize_header,
    normalize_text,
)

DECIMAL_COMMA_PATTERN = re.compile(r".*\d,(\d\d?|\d{4,})|-?0,\d+|.*(\d{4}|\.\d{3}),\d+")


def read_sheet(
    file: InputFile,
    coords: CoordsOption,
    layer: str | None,
    skiprows: int | None,
    text_columns: Collection[str],
) -> RawTable:
    """Read the cells of sheet `layer`. The default is the only sheet with location columns."""
    sheets = _load_sheets(file, layer)
    row_count = MAX_HEADER_SEARCH_ROWS + (skiprows or 0)
    headers = {}
    for sheet_name, rows in sheets.items():
        if header_match := find_header(rows[:row_count], coords, skiprows):
            headers[sheet_name] = header_match
    if not headers:
        raise make_header_error(file.name, skiprows)
    spatial_sheets = [name for name, (_, has_locations) in headers.items() if has_locations]
    sheet_name = select_layer(file.name, spatial_sheets or list(headers), None, "sheet")

    header_index, _ = headers[sheet_name]
    header_row, *rows = sheets[sheet_name][header_index:]
    header = normalize_header([_format_cell(cell) for cell in header_row])
    first_row_number = header_index + 2
    columns = [
        _build_column(name, [row[index] for row in rows], first_row_number)
        for index, name in enumerate(header)
    ]
    return RawTable.from_columns(header, columns, first_row_number, ".", text_columns=text_columns)


def _load_sheets(file: InputFile, layer: str | None) -> dict[str, list[list[Any]]]:
    """Return the rows of sheet `layer`, or of every sheet, by sheet name."""
    calamine = import_optional("python_calamine", "excel", "Reading a workbook")
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        names = workbook.sheet_names
        if layer is not None:
            names = [select_layer(file.name, names, layer, "sheet")]
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        return {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items()}
    except calamine.CalamineError as error:
        raise InputError(
            f"{file.name} cannot be read as a workbook: {error}.",
            "Open it in a spreadsheet and save it again, without a password.",
        ) from error


def _build_column(name: str, values: list[Any], first_row_number: int) -> pa.Array:
    """Return numbers if every non-empty cell is numeric, otherwise text."""
    numbers = [value for value in values if type(value) in (int, float)]
    is_integer = bool(numbers) and all(value % 1 == 0 for value in numbers)
    largest = max(numbers, key=abs, default=0)
    if is_integer and abs(largest) >= EXACT_INTEGER_LIMIT:
        row_number = first_row_number + values.index(largest)
        message = (
            f"Column {name!r} contains {largest:.0f} in row {row_number:,} as a number, of which "
            "a spreadsheet keeps only 15 digits."
        )
        hint = "If it is an id, format the column as text and import it again from its source."
        if is_id(name) or split_words(name)[-1:] == ("cn",):  # CN is the key of FIA's tables.
            raise InputError(message, hint)
        warn(f"{message} {hint}")
        is_integer = False
    if len(numbers) + values.count("") == len(values):
        column = pa.array([None if value == "" else float(value) for value in values], pa.float64())
        return column.cast(pa.int64()) if is_integer else column
    texts = [value.strip() for value in values if isinstance(value, str)]
    if not is_id(name) and any(map(DECIMAL_COMMA_PATTERN.fullmatch, texts)):
        # Next to text such as "2,5", the numeric cell 1.234 would otherwise parse as 1234.
        values = [
            _format_cell(value).replace(".", ",") if isinstance(value, float) else value
            for value in values
        ]
    return pa.array([_format_cell(value) for value in values], pa.string())


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return normalize_text(str(value))
