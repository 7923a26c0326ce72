"""Split files as CSV: geometry is WKT, and the metadata is in the first cells of a last column."""

import csv
import json
import math
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from splitgeo.base.progress import track_progress
from splitgeo.io import wkb
from splitgeo.io.arrow_table import (
    TEXT,
    ArrowTable,
    get_columns,
    make_column_conflict_error,
    to_portable,
    to_text,
    try_cast,
)
from splitgeo.io.formats import Column

METADATA_COLUMN = "splitgeo"
#: An empty last column, which declares that a file with no metadata has escaped text.
ESCAPE_COLUMN = "splitgeo_escaped"
#: A spreadsheet cell holds 32,767 characters.
MAX_CELL_CHARACTERS = 30_000
CELLS_PER_BATCH = 1_000_000
#: Text that a spreadsheet may evaluate. Leading apostrophes match too, so escaping is reversible.
FORMULA_PATTERN = r"['\s]*[=+\-@\t\r＝＋－＠]"


def write(path: Path, rows: ArrowTable, metadata: str | None, blocks: ArrowTable | None) -> None:
    """Write comma-separated UTF-8. Text is always quoted, so "" differs from a missing value."""
    names = rows.table.column_names
    for reserved_name in (METADATA_COLUMN, ESCAPE_COLUMN):
        if reserved_name in names:
            raise make_column_conflict_error(reserved_name)
    table = pa.table([_reduce_time_resolution(column) for column in rows.table.columns], names)
    if metadata is not None:
        table = table.append_column(METADATA_COLUMN, _split_metadata(metadata, len(table)))
    elif _has_formulas(table):
        table = table.append_column(ESCAPE_COLUMN, pa.nulls(len(table), TEXT))
    header = _escape(pa.array(table.column_names)).to_pylist()
    batch_size = max(CELLS_PER_BATCH // len(header), 1)
    with path.open("wb") as file:
        for start in track_progress(range(0, len(table), batch_size), "Writing"):
            columns = [
                wkb.to_wkt(column) if name in rows.geometry_crs else _format_column(column)
                for name, column in get_columns(table.slice(start, batch_size)).items()
            ]
            options = pyarrow.csv.WriteOptions(include_header=start == 0)
            pyarrow.csv.write_csv(pa.table(columns, header), file, options)


def _split_metadata(metadata: str, row_count: int) -> Column:
    """Split `metadata` into cells. They are numbered, so that they survive sorting the rows."""
    width = max(MAX_CELL_CHARACTERS, math.ceil(len(metadata) / row_count))
    starts = range(0, len(metadata), width)
    cells = [f"{index}:{metadata[start : start + width]}" for index, start in enumerate(starts)]
    return pa.chunked_array([pa.array(cells, TEXT), pa.nulls(row_count - len(cells), TEXT)])


def _reduce_time_resolution(column: Column) -> Column:
    """Cast timestamps to seconds, or to dates, if that loses nothing."""
    if not pa.types.is_timestamp(column.type):
        return column
    column = try_cast(column, pa.timestamp("s", column.type.tz))
    if column.type == pa.timestamp("s") and pc.floor_temporal(column, unit="day").equals(column):
        return column.cast(pa.date32())
    return column


def _format_column(column: Column) -> Column:
    column = to_portable(column)
    if pa.types.is_boolean(column.type):  # R, pandas and spreadsheets all parse TRUE and FALSE.
        return pc.utf8_upper(to_text(column))
    if pa.types.is_temporal(column.type):
        return to_text(column)
    return _escape(column) if column.type == TEXT else column


def _has_formulas(table: pa.Table) -> bool:
    """Whether any column name or text value needs escaping."""
    columns = [pa.array(table.column_names, TEXT), *map(to_portable, table.columns)]
    return any(
        pc.any(pc.match_substring_regex(column, f"^{FORMULA_PATTERN}")).as_py()
        for column in columns
        if column.type == TEXT
    )


def _escape(text: Column) -> Column:
    return pc.replace_substring_regex(text, f"^({FORMULA_PATTERN})", r"'\1", max_replacements=1)


def _unescape(text: Column) -> Column:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({FORMULA_PATTERN})", r"\1", max_replacements=1)


def unescape_columns(columns: dict[str, Column]) -> dict[str, Column]:
    """Undo the escaping if the file declares it. Other files keep their apostrophes."""
    if columns.keys().isdisjoint([METADATA_COLUMN, ESCAPE_COLUMN]):
        return columns
    names = _unescape(pa.array(list(columns))).to_pylist()
    return {
        name: _unescape(column) if column.type in (pa.string(), TEXT) else column
        for name, column in zip(names, columns.values(), strict=True)
        if name != ESCAPE_COLUMN
    }


def read_metadata(path: Path) -> str | None:
    """Return the JSON metadata, or None if the file has none. Stop at its last cell."""
    parts = {}
    max_index = 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.field_size_limit(2**31 - 1)
        reader = csv.reader(file)
        header = next(reader, [])
        if METADATA_COLUMN not in header:
            return None
        column_index = header.index(METADATA_COLUMN)
        for cell in (row[column_index] for row in reader if len(row) > column_index):
            index, separator, text = cell.partition(":")
            if not (separator and index.isdecimal()):
                continue
            parts[int(index)] = text
            max_index = max(max_index, int(index))
            if len(parts) == max_index + 1 and parts[max_index].endswith("}"):
                with suppress(json.JSONDecodeError):
                    json.loads(_join_metadata(parts))
                    break
    return _join_metadata(parts) or None


def _join_metadata(parts: dict[int, str]) -> str:
    return "".join(parts[index] for index in sorted(parts))


def read_rows(path: Path, geometry_names: list[str], other_names: list[str]) -> pa.Table:
    """Read `geometry_names` as WKB and `other_names` as unescaped text."""
    text_names = _escape(pa.array([*geometry_names, *other_names, METADATA_COLUMN])).to_pylist()
    table = pyarrow.csv.read_csv(
        path,
        # A block must contain the longest row, which a polygon or the metadata can make very long.
        pyarrow.csv.ReadOptions(block_size=min(path.stat().st_size + 1, 1 << 28)),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(text_names, TEXT),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    columns = unescape_columns(get_columns(table))
    del columns[METADATA_COLUMN]
    for name in columns.keys() & geometry_names:
        columns[name] = wkb.from_wkt(columns[name])
    return pa.table(columns)
