"""Storage of a table and its split metadata, with the format selected by the file's suffix."""

import json
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyproj

from splitgeo.base.atomic import write_atomically
from splitgeo.base.errors import InputError
from splitgeo.io.arrow_table import (
    ArrowTable,
    get_columns,
    get_type_name,
    parse_type_name,
    try_cast,
)
from splitgeo.io.formats import PARQUET_SUFFIXES
from splitgeo.io.splits import csv_format, gpkg_format, parquet_format

FORMAT_VERSION = 1

type SplitMetadata = dict[str, Any]


class FileFormat(Protocol):
    """The functions of a format's module."""

    def write(
        self, path: Path, rows: ArrowTable, metadata: str | None, blocks: ArrowTable | None
    ) -> None:
        """Write `rows` with the JSON `metadata`. Only a GeoPackage stores `blocks`."""

    def read_metadata(self, path: Path) -> str | bytes | None:
        """Return the JSON metadata, or None if the file is not a split file."""

    def read_rows(self, path: Path, geometry_names: list[str], other_names: list[str]) -> pa.Table:
        """Read the table, with `geometry_names` as WKB and no lossy inference on `other_names`."""


FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    ".gpkg": gpkg_format,
    **dict.fromkeys(PARQUET_SUFFIXES, parquet_format),
    ".csv": csv_format,
}


def write_split_file(
    path: Path,
    rows: ArrowTable,
    metadata: SplitMetadata,
    blocks: ArrowTable | None,
    overwrite: bool,
) -> None:
    """Write `rows` with `metadata`, extended by the format version and the column types."""
    metadata = {"format": "splitgeo", "version": FORMAT_VERSION} | metadata
    metadata["index"] = rows.index_columns
    metadata["geometry"] = {name: crs and crs.to_wkt() for name, crs in rows.geometry_crs.items()}
    metadata["types"] = {
        name: get_type_name(column)
        for name, column in get_columns(rows.table).items()
        if name not in rows.geometry_crs
    }
    write_arrow_table(path, rows, overwrite, json.dumps(metadata, separators=(",", ":")), blocks)


def write_arrow_table(
    path: Path,
    rows: ArrowTable,
    overwrite: bool,
    metadata: str | None = None,
    blocks: ArrowTable | None = None,
) -> None:
    """Write `rows` atomically. Without `metadata` the file is a plain table."""
    with write_atomically(path, overwrite) as temporary_path:
        FORMATS_BY_SUFFIX[path.suffix.lower()].write(temporary_path, rows, metadata, blocks)


def is_split_file(path: Path) -> bool:
    """Whether `path`, which must be readable, has split metadata."""
    file_format = FORMATS_BY_SUFFIX.get(path.suffix.lower())
    return file_format is not None and file_format.read_metadata(path.expanduser()) is not None


def read_split_file(path: Path) -> tuple[ArrowTable, SplitMetadata] | None:
    """Return the table, with its saved types, and the metadata. Return None for other files."""
    file_format = FORMATS_BY_SUFFIX.get(path.suffix.lower())
    if file_format is None:
        return None
    try:
        text = file_format.read_metadata(path)
        if text is None:
            return None
        metadata = json.loads(text)
        if metadata["version"] > FORMAT_VERSION:
            raise InputError(
                f"{path.name} has format version {metadata['version']}, but this release reads "
                f"up to version {FORMAT_VERSION}.",
                "Upgrade splitgeo.",
            )
        geometry_crs = {name: crs and pyproj.CRS(crs) for name, crs in metadata["geometry"].items()}
        type_names = metadata["types"]
        columns = get_columns(file_format.read_rows(path, list(geometry_crs), list(type_names)))
        if path.suffix.lower() not in PARQUET_SUFFIXES:  # Parquet preserves the types.
            for name in type_names.keys() & columns.keys():
                columns[name] = try_cast(columns[name], parse_type_name(type_names[name]))
        geometry_crs = {name: crs for name, crs in geometry_crs.items() if name in columns}
        index_columns = {
            name: level_name for name, level_name in metadata["index"].items() if name in columns
        }
    except InputError:
        raise
    except (pa.ArrowException, OSError, RuntimeError, ValueError, KeyError, TypeError) as error:
        raise make_corrupt_file_error(path, str(error).split(";")[0][:200].rstrip(".")) from error
    return ArrowTable(pa.table(columns), geometry_crs, index_columns), metadata


def make_corrupt_file_error(path: Path, cause: str) -> InputError:
    """Build the error for a split file that is truncated or was edited."""
    return InputError(
        f"{path.name} cannot be read: {cause}.",
        "Check that the file is complete and unedited, or save it again.",
    )
