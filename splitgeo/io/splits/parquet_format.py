"""Split files as GeoParquet, with the split metadata in the file's key-value metadata."""

import json
from pathlib import Path

import pyarrow as pa

from splitgeo.base.errors import check_limit
from splitgeo.base.progress import track_progress
from splitgeo.io import wkb
from splitgeo.io.arrow_table import ArrowTable

METADATA_KEY = "splitgeo"
#: Arrow's readers reject metadata of over 100 MB.
MAX_METADATA_BYTES = 90_000_000
ROW_GROUP_SIZE = 1 << 19


def write(path: Path, rows: ArrowTable, metadata: str | None, blocks: ArrowTable | None) -> None:
    """Write GeoParquet 1.0, or plain Parquet if `rows` has no geometry."""
    import pyarrow.parquet as pq

    check_limit(
        len(metadata or ""), MAX_METADATA_BYTES, "bytes of block outlines", "Save a GeoPackage."
    )
    table = rows.table
    geometry_metadata = {}
    for name, crs in rows.geometry_crs.items():
        xy = wkb.view_coordinates(table[name])
        locations = wkb.decode(table[name]) if xy is None else xy
        column = wkb.encode_without_m(locations)  # GeoParquet 1 has no M values.
        if column is not None:
            table = table.set_column(table.column_names.index(name), name, column)
        geometry_metadata[name] = {
            "encoding": "WKB",
            "geometry_types": wkb.list_geometry_types(locations),
            "crs": crs and crs.to_json_dict(),
        }
    if geometry_metadata:
        primary_name = next(iter(geometry_metadata))
        geo = {"version": "1.0.0", "primary_column": primary_name, "columns": geometry_metadata}
        table = table.replace_schema_metadata({"geo": json.dumps(geo)})
    # Geometries and floats rarely repeat, and no query uses the range of WKB or of a role.
    types = {
        field.name: field.type for field in table.schema if field.name not in rows.geometry_crs
    }
    options = {
        "use_dictionary": [name for name in types if not pa.types.is_floating(types[name])],
        "write_statistics": [name for name in types if not pa.types.is_dictionary(types[name])],
    }
    with pq.ParquetWriter(path, table.schema, **options) as writer:
        for start in track_progress(range(0, len(table), ROW_GROUP_SIZE), "Writing"):
            writer.write_table(table.slice(start, ROW_GROUP_SIZE))
        if metadata is not None:
            writer.add_key_value_metadata({METADATA_KEY: metadata})


def read_metadata(path: Path) -> bytes | None:
    """Return the JSON metadata, or None if the file has none."""
    import pyarrow.parquet as pq

    return (pq.read_metadata(path).metadata or {}).get(METADATA_KEY.encode())


def read_rows(path: Path, geometry_names: list[str], other_names: list[str]) -> pa.Table:
    """Read the table. Parquet preserves every type, so the names are unused."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        return file.read()
