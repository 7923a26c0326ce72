"""`read_points`, and the dispatch from a file's suffix to its reader."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from splitgeo.base.atomic import validate_input_path
from splitgeo.base.column_names import CoordsOption
from splitgeo.base.errors import InputError, InputTypeError, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import is_geometry_dtype
from splitgeo.io.arrow_table import ArrowTable, make_read_error
from splitgeo.io.formats import (
    ARCHIVE_SUFFIXES,
    DELIMITED_SUFFIXES,
    PARQUET_SUFFIXES,
    READABLE_SUFFIXES,
    VECTOR_SUFFIXES,
    WORKBOOK_SUFFIXES,
    InputFile,
    is_internal_column,
    list_archive_tables,
    select_layer,
)
from splitgeo.io.points.coordinates import COORDS_HINT, to_points, validate_geometry
from splitgeo.io.points.tables import read_table
from splitgeo.io.splits.file_formats import read_split_file
from splitgeo.io.vector import read_vector

#: The reader options that apply to each format, apart from `coords`.
OPTIONS_BY_SUFFIX: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        DELIMITED_SUFFIXES, ("decimal", "dayfirst", "encoding", "sep", "skiprows", "dtype")
    ),
    **dict.fromkeys(WORKBOOK_SUFFIXES, ("layer", "decimal", "dayfirst", "skiprows", "dtype")),
    **dict.fromkeys(PARQUET_SUFFIXES, ()),
    **dict.fromkeys(VECTOR_SUFFIXES, ("layer", "encoding")),
}


def read_points(
    path: str | os.PathLike[str],
    *,
    coords: CoordsOption = None,
    crs: object = None,
    layer: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    skiprows: int | None = None,
    dtype: Mapping[str, Any] | None = None,
    zone_column: str | None = None,
    drop_unlocated: bool = False,
) -> gpd.GeoDataFrame:
    """Read a GeoDataFrame from a GIS file, delimited text or a workbook.

    The formats are GeoPackage, Shapefile, GeoJSON, FlatGeobuf, GeoParquet, GPX, KML, CSV, TSV
    and Excel, and zip archives of them. Ids such as `007` are read as text. Ambiguous values raise
    an error or a warning that names the parameter to set.

    Args:
        path: The file. Its suffix selects the format.
        coords: A table's two coordinate columns, east first, or its column of WKT. By default
            they are detected by their conventional names.
        crs: The coordinate reference system, if the file has none. Longitude and latitude
            default to EPSG:4326. `"none"` is for simulated coordinates.
        layer: The layer or sheet, if there are several.
        decimal: The decimal mark, `"."` or `","`, if the table is ambiguous.
        dayfirst: Whether 01/02/2024 is in February, if the column is ambiguous.
        encoding: The encoding of a text file or Shapefile, unless it is Unicode.
        sep: The separator of a text file. By default, comma, semicolon, tab or `|` is detected.
        skiprows: The number of rows above the header. By default the header is detected.
        dtype: pandas types by column name, such as `{"plot": str}`. `str` keeps cells as written.
        zone_column: The column with each row's UTM zone, or `"none"`. By default, a column
            named like `utm_zone`.
        drop_unlocated: Drop rows with no location, or with a code for no GPS fix such as
            (0, 0), with a warning that counts them.

    Returns:
        Every row and column in the file's order, indexed from 0. Lines and polygons are preserved.

    See also:
        `read_splits`, for the splits in a file that splitgeo saved; `extract`, to add rasters.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     path = Path(directory, "plots.csv")
        ...     _ = path.write_text("plot;Lon;Lat\\n007;-122,5;47,25")
        ...     read_points(path)
          plot    Lon    Lat              geometry
        0  007 -122.5  47.25  POINT (-122.5 47.25)
    """
    table = read_frame(
        path,
        coords=coords,
        layer=layer,
        decimal=decimal,
        dayfirst=dayfirst,
        encoding=encoding,
        sep=sep,
        skiprows=skiprows,
        dtype=dtype,
    )
    return attach_locations(table, Path(path), coords, crs, drop_unlocated, zone_column)


def attach_locations(
    table: pd.DataFrame,
    path: Path,
    coords: CoordsOption,
    crs: object,
    drop_unlocated: bool = False,
    zone_column: str | None = None,
) -> gpd.GeoDataFrame:
    """Give the result of `read_frame` a validated geometry and an index from 0."""
    if len(table) == 0:
        raise InputError(f"{path.name} has no rows.", "Check the export that created it.")
    if not isinstance(table, gpd.GeoDataFrame):
        table = to_points(table, coords, crs, drop_unlocated, zone_column)
    elif coords is None and zone_column is None:
        table = validate_geometry(table, crs, drop_unlocated)
    else:
        option = Option("zone_column", zone_column) if coords is None else Option("coords", coords)
        raise InputError(
            Message(t"{option} has no effect, because {path.name} has a geometry column."),
            "Omit it.",
        )
    table.index = pd.RangeIndex(len(table))
    return table


def read_frame(
    path: str | os.PathLike[str], *, coords: CoordsOption = None, **options: Any
) -> pd.DataFrame:
    """Read a table with or without locations, indexed by its row numbers in the file.

    `options` are the reader options of `read_points`. None selects the default.
    """
    is_pair = isinstance(coords, list | tuple) and len(coords) == 2 and coords[0] != coords[1]
    if not (coords is None or isinstance(coords, str) or is_pair):
        raise InputTypeError(
            Message(t"{Option('coords', coords)} is not one column name or two distinct names."),
            COORDS_HINT,
        )
    path = validate_input_path(path)
    if path.suffix.lower() not in READABLE_SUFFIXES:
        raise InputError(
            f"{path.name} has an unsupported suffix.",
            f"Use one of {format_values(READABLE_SUFFIXES, 30)}.",
        )
    if path.stat().st_size == 0:
        raise InputError(f"{path.name} is empty.", "Export it again.")
    options = {name: value for name, value in options.items() if value is not None}
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        table = _read_archive(path, coords, options)
    else:
        table = _read_files(path, [path], coords, options)
    # If saved again, a split file's internal columns, such as strata, would leak a blinded target.
    internal_names = [
        name
        for name in table
        if is_internal_column(name) and not is_geometry_dtype(table[name].dtype)
    ]
    return table.drop(columns=internal_names) if internal_names else table


def _read_archive(path: Path, coords: CoordsOption, options: dict[str, Any]) -> pd.DataFrame:
    try:
        with zipfile.ZipFile(path) as archive:
            tables = list_archive_tables(archive)
            files = [file for table_files in tables.values() for file in table_files]
            # `read_vector` selects among the layers of all vector files itself.
            if len(tables) > 1 and files[0].suffix.lower() not in VECTOR_SUFFIXES:
                layer = options.pop("layer", None)
                files = tables[select_layer(path.name, list(tables), layer, "table")]
            return _read_files(path, files, coords, options)
    # zipfile raises RuntimeError for an encrypted member.
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise make_read_error(path.name, error) from error


def _read_files(
    path: Path, files: Sequence[InputFile], coords: CoordsOption, options: dict[str, Any]
) -> pd.DataFrame:
    """Read the table in `files`, which are `path` itself or members of that archive."""
    suffix = files[0].suffix.lower()
    if suffix not in OPTIONS_BY_SUFFIX:
        raise InputError(
            f"{files[0].name} in {path.name} has an unsupported suffix.",
            "Extract it, and give it the suffix of its format.",
        )
    for name, value in options.items():
        if name not in OPTIONS_BY_SUFFIX[suffix]:
            raise InputError(
                Message(t"{Option(name, value)} has no effect on a {suffix} file."), "Omit it."
            )
    if suffix in PARQUET_SUFFIXES:
        from splitgeo.io.geoparquet import read_parquet

        table = read_parquet(path).to_frame()
    elif not options and (split_file := read_split_file(path)):  # Its metadata has types and CRS.
        saved, _ = split_file
        table = ArrowTable(saved.table, saved.geometry_crs).to_frame()
    elif suffix in VECTOR_SUFFIXES:
        table = read_vector(path.name, files, **options)
    else:
        return read_table(*files, coords=coords, **options)
    table.index = pd.RangeIndex(1, len(table) + 1)
    return table
