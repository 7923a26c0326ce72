"""The Parquet reader, for GeoParquet metadata and for Parquet's native geometry types."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from splitgeo.geo.crs import read_crs
from splitgeo.io import wkb
from splitgeo.io.arrow_table import ArrowTable, get_columns, make_read_error

DEFAULT_CRS = "OGC:CRS84"


def read_parquet(
    path: Path, names: Collection[str] | None = None, row_groups: range | None = None
) -> ArrowTable:
    """Read a Parquet file without decoding its geometry. A named index becomes a column.

    Args:
        path: The file.
        names: The columns to read. The default is all.
        row_groups: The consecutive row groups to read. The default is all.
    """
    try:
        with pq.ParquetFile(path) as file:
            geometry_metadata = parse_geometry_metadata(file.metadata)
            # Like geopandas, skip the bounding box columns that serve as a spatial index.
            bbox_names = [
                metadata.get("covering", {}).get("bbox", {}).get("xmin", [None])[0]
                for metadata in geometry_metadata.values()
            ]
            selected_names = [
                name
                for name in file.schema_arrow.names
                if name not in bbox_names and not _is_unnamed_index(name)
                if names is None or name in names
            ]
            if row_groups is None:
                row_groups = range(file.num_row_groups)
            table = file.read_row_groups(row_groups, selected_names)
            columns = _read_range_index(file, row_groups.start, len(table))
        columns |= get_columns(table)
        geometry_crs = {}
        for name, metadata in geometry_metadata.items():
            if name in columns:
                columns[name] = _convert_to_wkb(columns[name], metadata["encoding"])
                geometry_crs[name] = read_crs(metadata.get("crs", DEFAULT_CRS))
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise make_read_error(path.name, error) from error
    return ArrowTable(pa.table(columns) if columns else table, geometry_crs)


def parse_geometry_metadata(footer: pq.FileMetaData) -> dict[str, dict[str, Any]]:
    """Return GeoParquet column metadata by column name, with the primary column first.

    For a file with no "geo" key, it is derived from the native Parquet geometry types.
    """
    file_metadata = footer.metadata or {}
    if b"geo" in file_metadata:
        geo = json.loads(file_metadata[b"geo"])
        schema_names = footer.schema.to_arrow_schema().names
        names = [geo["primary_column"], *geo["columns"]]
        return {name: geo["columns"][name] for name in names if name in schema_names}
    geometry_metadata = {}
    for column in footer.schema:
        logical_type = json.loads(column.logical_type.to_json())
        if logical_type.get("Type") in ("Geometry", "Geography"):
            crs = logical_type.get("crs") or DEFAULT_CRS
            if crs.startswith("projjson:"):
                crs = file_metadata[crs.removeprefix("projjson:").encode()].decode()
            crs = None if crs == "srid:0" else crs.replace("srid:", "EPSG:")
            geometry_metadata[column.name] = {"encoding": "WKB", "crs": crs}
    return geometry_metadata


def _is_unnamed_index(name: str) -> bool:
    """Whether pandas or Dask wrote this column for an index with no name."""
    return "__index_level_" in name or name == "__null_dask_index__"


def _read_range_index(file: pq.ParquetFile, first_row_group: int, row_count: int) -> dict[str, Any]:
    """Materialize a named RangeIndex, which pandas stores only as metadata."""
    schema = file.schema_arrow
    footer = file.metadata
    offset = sum(footer.row_group(index).num_rows for index in range(first_row_group))
    columns = {}
    for level in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(level, dict) and level["name"] not in (None, *schema.names):
            labels = range(level["start"], level["stop"], level["step"])
            if len(labels) == footer.num_rows:
                labels = labels[offset : offset + row_count]
                columns[level["name"]] = np.arange(labels.start, labels.stop, labels.step)
    return columns


def _convert_to_wkb(column: pa.ChunkedArray, encoding: str) -> pa.ChunkedArray:
    import geopandas as gpd

    # The column has an extension type if another library has registered one for GeoArrow.
    column = column.cast(getattr(column.type, "storage_type", column.type))
    if encoding == "WKB":
        return column.cast(pa.binary())
    if len(column) == 0:
        return pa.chunked_array([], pa.binary())
    metadata = {"ARROW:extension:name": f"geoarrow.{encoding}"}
    schema = pa.schema([pa.field("geometry", column.type, metadata=metadata)])
    frame = gpd.GeoDataFrame.from_arrow(pa.table([column], schema=schema))
    return wkb.encode(np.asarray(frame.geometry))
