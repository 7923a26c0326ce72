"""Supported file suffixes, reserved names, and the selection of layers and archive members."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa

from splitgeo.base.errors import InputError, format_values
from splitgeo.base.messages import Message, Option

type Column = pa.Array | pa.ChunkedArray
#: A file on disk or a zip member. Archives are never extracted.
type InputFile = Path | zipfile.Path

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".pq")
VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".gpx", ".kml")
ARCHIVE_SUFFIXES = (".zip", ".kmz")
READABLE_SUFFIXES = (
    DELIMITED_SUFFIXES + WORKBOOK_SUFFIXES + PARQUET_SUFFIXES + VECTOR_SUFFIXES + ARCHIVE_SUFFIXES
)
#: Archive members by priority. A .txt or .json member is often only a README or metadata.
MEMBER_SUFFIXES = (
    {*VECTOR_SUFFIXES} - {".json"},
    {*DELIMITED_SUFFIXES, *WORKBOOK_SUFFIXES} - {".txt"},
    {".txt"},
    {".json"},
)

#: The GeoPackage layer that holds the table of a split file.
ROWS_LAYER = "rows"
#: The prefix of the columns and layers that only `read_splits` uses.
INTERNAL_PREFIX = "splitgeo_"


def is_internal_column(name: object) -> bool:
    """Whether `name` is "splitgeo" or starts with `INTERNAL_PREFIX`."""
    return f"{name}_".startswith(INTERNAL_PREFIX)


def select_layer(
    file_name: str, names: Sequence[str], layer: str | None, noun: str = "layer"
) -> str:
    """Return `layer` if it is in `names`, or the only name if `layer` is None."""
    if layer is not None:
        if layer not in names:
            raise InputError(
                f"{file_name} has no {noun} {layer!r}.", f"Choose from {format_values(names, 30)}."
            )
        return layer
    if not names:
        raise InputError(f"{file_name} has no {noun}s.", "Export it again.")
    if len(names) > 1:
        raise InputError(
            f"{file_name} has {len(names)} {noun}s: {format_values(names, 30)}.",
            Message(t"Select one, as in {Option('layer', names[0])}."),
        )
    return names[0]


def list_archive_tables(archive: zipfile.ZipFile) -> dict[str, list[zipfile.Path]]:
    """Return the member files of each table in `archive`, keyed by the first file's path."""
    if core_tables := _list_darwin_core_tables(archive):
        return core_tables
    members = [zipfile.Path(archive, name) for name in archive.namelist()]
    # macOS adds an AppleDouble file, "._name", for each member.
    files = [file for file in members if file.is_file() and not file.name.startswith("._")]
    for suffixes in MEMBER_SUFFIXES:
        if tables := {file.at: [file] for file in files if file.suffix.lower() in suffixes}:
            return tables
    raise InputError(
        f"{Path(str(archive.filename)).name} contains no GIS file, delimited text or workbook.",
        "Extract the archive and pass the data file.",
    )


def _list_darwin_core_tables(archive: zipfile.ZipFile) -> dict[str, list[zipfile.Path]]:
    """Return the core files that each meta.xml descriptor in `archive` lists."""
    tables = {}
    for member in archive.namelist():
        if Path(member).name != "meta.xml":
            continue
        try:
            descriptor = ElementTree.fromstring(archive.read(member))
        except ElementTree.ParseError:
            continue
        directory = member.removesuffix("meta.xml")
        locations = descriptor.iterfind("{*}core/{*}files/{*}location")
        files = [zipfile.Path(archive, directory + (node.text or "").strip()) for node in locations]
        if missing_names := [file.at for file in files if not file.is_file()]:
            raise InputError(
                f"{member} lists {format_values(missing_names)}, which the archive does not "
                "contain.",
                "Download the archive again, or extract it and read one file.",
            )
        if files:
            tables[files[0].at] = files
    return tables
