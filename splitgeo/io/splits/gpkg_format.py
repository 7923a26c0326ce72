"""Split files as a GeoPackage, with layers for the rows, the blocks and the metadata."""

import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from splitgeo.base.errors import InputError, check_limit, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.progress import track_progress
from splitgeo.io import wkb
from splitgeo.io.arrow_table import TEXT, ArrowTable, get_columns, to_portable, to_text, try_cast
from splitgeo.io.formats import INTERNAL_PREFIX, ROWS_LAYER, Column
from splitgeo.io.vector import has_uri_delimiters, to_gdal_path

#: SQLite allows 2,000.
MAX_GPKG_COLUMNS = 1_990
METADATA_LAYER = f"{INTERNAL_PREFIX}record"
METADATA_FIELD = "record"
CELLS_PER_BATCH = 1_000_000


def write(path: Path, rows: ArrowTable, metadata: str | None, blocks: ArrowTable | None) -> None:
    """Write the layers. `rows` comes first, since readers default to the first layer."""
    if has_uri_delimiters(path):
        with tempfile.TemporaryDirectory() as directory:
            temporary_path = Path(directory, path.name)
            write(temporary_path, rows, metadata, blocks)
            shutil.copyfile(temporary_path, path)
        return
    _validate_column_names(rows.table.column_names)
    _write_layer(path, ROWS_LAYER, rows)
    if blocks is not None:
        _write_layer(path, "blocks", blocks)
    if metadata is not None:
        _write_layer(path, METADATA_LAYER, ArrowTable(pa.table({METADATA_FIELD: [metadata]})))


def _validate_column_names(names: list[str]) -> None:
    check_limit(len(names), MAX_GPKG_COLUMNS, "columns in a GeoPackage", "Save it as GeoParquet.")
    names_by_lowercase: dict[str, str] = {}
    for name in names:
        first_name = names_by_lowercase.setdefault(name.lower(), name)
        if first_name != name:
            raise InputError(
                f"The columns {format_values([first_name, name])} differ only in case, which a "
                "GeoPackage ignores.",
                Message(
                    t"Rename {first_name!r}, or save as GeoParquet or CSV, which are "
                    t"case-sensitive. If {name!r} is a column of the splits, pass "
                    t"{Option('prefix', 'cv_')}."
                ),
            )


def _write_layer(path: Path, layer: str, rows: ArrowTable) -> None:
    import pyogrio

    table = rows.table
    geometry_name = next(iter(rows.geometry_crs), None)
    # GDAL would use a data column named "fid" or "geom" as the primary key or the geometry.
    lowercase_names = {name.lower() for name in table.column_names}
    layer_options = {
        option: INTERNAL_PREFIX + name if name in lowercase_names else name
        for option, name in (("FID", "fid"), ("GEOMETRY_NAME", "geom"))
    }
    options: dict[str, Any] = {"layer_options": layer_options}
    if geometry_name is not None:
        crs = rows.geometry_crs[geometry_name]
        geometry_types = wkb.list_geometry_types(wkb.decode_locations(table[geometry_name]))
        options["geometry_name"] = geometry_name
        options["geometry_type"] = geometry_types[0] if len(geometry_types) == 1 else "Unknown"
        options["crs"] = crs and crs.to_wkt()
    converters = {
        name: wkb.to_wkt if name in rows.geometry_crs else _select_converter(name, column)
        for name, column in get_columns(table).items()
        if name != geometry_name
    }

    def convert_batch(batch: pa.Table) -> pa.Table:
        converted = {name: convert(batch[name]) for name, convert in converters.items()}
        return pa.table(get_columns(batch) | converted)

    errors: list[BaseException] = []

    def iter_batches() -> Iterator[pa.RecordBatch]:
        batch_size = max(CELLS_PER_BATCH // table.num_columns, 1)
        try:
            for start in track_progress(range(0, len(table), batch_size), "Writing"):
                yield from convert_batch(table.slice(start, batch_size)).to_batches()
        except BaseException as error:  # GDAL would hide the type, such as KeyboardInterrupt.
            errors.append(error)

    stream = pa.RecordBatchReader.from_batches(convert_batch(table[:1]).schema, iter_batches())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(stream, path, layer=layer, driver="GPKG", **options)
    except RuntimeError as error:  # A GDAL error, most likely a full disk.
        raise OSError(str(error)) from error
    if errors:
        raise errors[0]
    _verify_layer(path, layer, len(table), has_geometry=geometry_name is not None)


def _verify_layer(path: Path, layer: str, row_count: int, *, has_geometry: bool) -> None:
    """GDAL builds the spatial index on closing, where a failed write raises nothing."""
    import pyogrio

    try:
        info = pyogrio.read_info(path, layer=layer)
    except RuntimeError as error:
        raise OSError(str(error)) from error
    if info["features"] != row_count:
        raise OSError(f"layer {layer!r} has {info['features']} of {row_count} rows")
    if has_geometry and not info["capabilities"]["fast_spatial_filter"]:
        raise OSError(f"layer {layer!r} has no spatial index")


def _select_converter(name: str, column: Column) -> Callable[[Column], Column]:
    """Return the cast for each batch of `column`: to a GDAL type if lossless, otherwise to text."""
    values = to_portable(column.unique() if pa.types.is_dictionary(column.type) else column)
    data_type = values.type
    if data_type == TEXT and pc.any(pc.match_substring(values, "\0")).as_py():
        raise InputError(
            f"Column {name!r} contains a null character, at which a GeoPackage truncates text.",
            "Remove it, or save as GeoParquet.",
        )
    if pa.types.is_timestamp(data_type):
        data_type = pa.timestamp("ms", data_type.tz and "UTC")
    elif pa.types.is_unsigned_integer(data_type):
        data_type = pa.int64()
    if pa.types.is_duration(data_type) or try_cast(values, data_type).type != data_type:
        return to_text
    return lambda batch: to_portable(batch).cast(data_type)


def read_metadata(path: Path) -> str | None:
    """Return the JSON metadata, or None if the file has none."""
    import pyogrio

    gdal_path = to_gdal_path(path)
    if METADATA_LAYER not in pyogrio.list_layers(gdal_path)[:, 0]:
        return None
    _, table = pyogrio.read_arrow(gdal_path, layer=METADATA_LAYER)
    return "".join(table[METADATA_FIELD].to_pylist())


def read_rows(path: Path, geometry_names: list[str], other_names: list[str]) -> pa.Table:
    """Read the rows layer. Its geometry is `geometry_names[0]`, and the others are WKT fields."""
    import pyogrio

    info, table = pyogrio.read_arrow(to_gdal_path(path), layer=ROWS_LAYER)
    columns = get_columns(table)
    if geometry_names:
        columns[geometry_names[0]] = columns.pop(info["geometry_name"]).cast(pa.binary())
    for name in geometry_names[1:]:
        columns[name] = wkb.from_wkt(columns[name])
    return pa.table(columns)
