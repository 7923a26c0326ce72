"""The reader of CSV and other delimited text."""

import csv
import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from splitgeo.base.column_names import CoordsOption
from splitgeo.base.errors import InputError, check_limit, format_count, format_values, warn
from splitgeo.base.messages import Message, Option
from splitgeo.io.formats import Column, InputFile
from splitgeo.io.points.cells import (
    MAX_HEADER_SEARCH_ROWS,
    QUOTED_NA,
    RawTable,
    find_header,
    make_header_error,
    normalize_header,
    normalize_text,
)

MAX_TEXT_BYTES = 4_000_000_000
SEPARATORS = ",;\t|"
ENCODING_HINT = Message(
    t"Save it as UTF-8, or pass its encoding: {Option('encoding', 'cp1252')} for Excel on "
    t"Windows in western Europe and the Americas, else cp1250 (central Europe), cp1251 "
    t"(Cyrillic), gb18030, cp932 or mac_roman."
)


class TextLayout(NamedTuple):
    """The separator and header of a file. `body_offset` is the first byte after the header."""

    separator: str
    header: list[str]
    header_index: int
    body_offset: int


def read_delimited(
    file: InputFile,
    coords: CoordsOption,
    encoding: str | None,
    sep: str | None,
    skiprows: int | None,
    text_columns: Collection[str],
) -> RawTable:
    """Read the cells below the header as text."""
    size = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
    check_limit(size, MAX_TEXT_BYTES, "bytes of text", "Save it as GeoParquet.")
    data = _read_utf8(file, encoding)
    csv.field_size_limit(2**31 - 1)  # A polygon's WKT can exceed the default of 131,072.
    quoted_na_count = 0
    if b'"' in data:  # The parsers remove quotes, so a quoted NA needs a placeholder.
        data, quoted_na_count = re.subn(b'"NA(?<!""NA)"(?!")', f'"{QUOTED_NA}"'.encode(), data)
    layout = _detect_layout(data, coords, sep, skiprows)
    if layout is None:
        raise make_header_error(file.name, skiprows)

    separator, header, header_index, body_offset = layout
    first_row_number = header_index + 2
    columns = _parse_regular_rows(data, body_offset, separator, len(header))
    if columns is None:
        body = data[body_offset:].decode()
        columns = _parse_irregular_rows(body, separator, header, first_row_number)
    header_line = data[: body_offset - 1].rpartition(b"\n")[2]
    return RawTable.from_columns(
        header,
        columns,
        first_row_number,
        default_decimal_mark="." if separator == "," else None,
        has_quoted_text=quoted_na_count > 0 or header_line.startswith(b'"'),
        text_columns=text_columns,
    )


def _read_utf8(file: InputFile, encoding: str | None) -> bytes:
    """Transcode to normalized UTF-8 with LF line endings."""
    data = file.read_bytes()
    encoding = encoding or ("UTF-16" if data[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else "UTF-8")
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError) as error:
        message = f"{file.name} cannot be read as {encoding}: {error}."
        raise InputError(message, ENCODING_HINT) from error
    if "\0" in text[:10]:
        raise InputError(f"{file.name} is not {encoding} text.", ENCODING_HINT)
    if len(text) != len(data) or not text.isascii():
        data = normalize_text(text.removeprefix("\ufeff")).encode()
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _detect_layout(
    data: bytes, coords: CoordsOption, sep: str | None, skiprows: int | None
) -> TextLayout | None:
    """Rank separators by a header with location columns, then by rows of the header's width.

    `csv.Sniffer` cannot do this: it is misled by title rows and by decimal commas.
    """
    row_count = MAX_HEADER_SEARCH_ROWS + (skiprows or 0)
    lines = list(islice(io.BytesIO(data), 2 * row_count))
    head = b"".join(lines).decode()
    separators = sep or [separator for separator in SEPARATORS if separator in head] or ","
    best_layout = None
    best_score = (False, False, 0)
    for separator in separators:
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        rows = []
        end_lines = []
        for row in islice(reader, row_count):
            rows.append(row)
            end_lines.append(reader.line_num)
        header_match = find_header(rows, coords, skiprows)
        if header_match is None:
            continue
        index, has_locations = header_match
        width = len(rows[index])
        score = has_locations, width > 1, sum(len(row) == width for row in rows[index:])
        if score > best_score:
            body_offset = sum(map(len, lines[: end_lines[index]]))
            best_layout = TextLayout(separator, normalize_header(rows[index]), index, body_offset)
            best_score = score
    return best_layout


def _parse_regular_rows(
    data: bytes, offset: int, separator: str, column_count: int
) -> list[Column] | None:
    """Parse with Arrow. Return None unless each line is one row of `column_count` cells."""
    has_quotes = b'"' in data
    # Arrow treats a quote after a space as literal text.
    if has_quotes and b" " in data and f'{separator} "'.encode() in data:
        return None
    names = [str(index) for index in range(column_count)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data)[offset:],
            pyarrow.csv.ReadOptions(column_names=names, use_threads=len(data) > 1 << 20),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if not has_quotes:
        return table.columns
    # After an unclosed quote, Arrow silently merges the following lines into one cell.
    line_count = data.count(b"\n", offset)
    if not data.endswith(b"\n"):
        line_count += 1
    return table.columns if len(table) == line_count else None


def _parse_irregular_rows(
    body: str, separator: str, header: list[str], first_row_number: int
) -> list[Column]:
    """Parse text with short rows, line breaks in cells or spaces before quotes."""
    width = len(header)
    rows = _split_rows(body, separator, width, first_row_number)
    named_width = max(number for number, name in enumerate(header, start=1) if name)
    short_row_numbers = []
    for index, row in enumerate(rows):
        if len(row) == width:
            continue
        if "".join(row[width:]).strip():
            raise InputError(
                f"Row {first_row_number + index:,} has {len(row)} cells, but the header has "
                f"{width}: {format_values(row, 12)}.",
                Message(
                    t"Quote any value that contains {separator!r}, or name every column. "
                    t"If the separator or header row is wrong, pass it, as in "
                    t"{Option('sep', ';')} or {Option('skiprows', 2)}."
                ),
            )
        if len(row) < named_width and "".join(row).strip():
            short_row_numbers.append(first_row_number + index)
        rows[index] = (row + ("",) * width)[:width]
    if short_row_numbers:
        warn(
            f"The header has {named_width} names, but there are fewer cells in "
            f"{format_count(len(short_row_numbers), 'row')} "
            f"(row {format_values(short_row_numbers)}). Their last columns are read as missing."
        )
    return [pa.array([row[index] for row in rows], pa.string()) for index in range(width)]


def _split_rows(
    body: str, separator: str, width: int, first_row_number: int
) -> list[tuple[str, ...]]:
    """Split `body` into rows of cells. Unbalanced quotes raise, unless `separator` is a tab."""
    rows: list[tuple[str, ...]] = []
    lines = body.split("\n")
    start_line = 0
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            row_lines = lines[start_line : reader.line_num]
            start_line = reader.line_num
            # Two literal quotes, such as ditto or inch marks, would merge the rows between them.
            if len(row_lines) > 1:
                data_row_count = sum(_is_data_row(line, separator, width) for line in row_lines)
                if data_row_count > 1:
                    raise csv.Error
            rows.append(tuple(cells))
    except csv.Error as error:
        if separator != "\t":
            raise InputError(
                f"Row {first_row_number + len(rows):,} has a quotation mark that is not closed at "
                "the end of its cell.",
                'Close it, and double any quotation mark inside a quoted cell ("").',
            ) from error
        # Tab-separated exports, such as GBIF's, use no quoting.
        stream = io.StringIO(body.replace(QUOTED_NA, "NA"))
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, quotechar=None)
        rows = [tuple(cells) for cells in reader]
    return rows


def _is_data_row(line: str, separator: str, width: int) -> bool:
    """Whether `line` alone has `width` cells, at least one of which starts with a number."""
    escaped = re.escape(separator)
    unquoted_line = re.sub(rf'(?<![^{escaped} ])"[^"]*"(?![^{escaped} ])', "", line)
    is_complete = width - 1 in (line.count(separator), unquoted_line.count(separator))
    return is_complete and re.search(rf'(^|[{escaped}])[-+" ]*\d', line) is not None
