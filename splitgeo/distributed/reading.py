"""Open many Parquet files as one Dask frame, with Arrow's unified schema."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from dask.dataframe.utils import clear_known_categories

from splitgeo.base.errors import InputError
from splitgeo.distributed.chunks import GeometryColumns, merge_geometry_columns
from splitgeo.io.arrow_table import ArrowTable, make_read_error
from splitgeo.io.formats import PARQUET_SUFFIXES
from splitgeo.io.geoparquet import read_parquet

#: The uncompressed size at which a file is divided by row group: Dask's default blocksize.
PARTITION_BYTES = 256 << 20


@dataclass(frozen=True)
class _FileSlice:
    """Consecutive row groups of a file, and the Hive partition keys in its path."""

    path: Path
    row_groups: range
    partition_keys: dict[str, object]


def read_directory(path: str | os.PathLike[str]) -> tuple[dd.DataFrame, GeometryColumns]:
    """Open a directory or glob pattern of Parquet files. Also return each WKB column's CRS."""
    try:
        fragments = _find_fragments(Path(path).expanduser().absolute())
        if not fragments:
            raise InputError(f"No Parquet files were found in {path}.", "Check the path.")
        headers = [read_parquet(Path(fragment.path), row_groups=range(0)) for fragment in fragments]
        schemas = [header.table.schema for header in headers]
        file_slices = [part for fragment in fragments for part in _slice_file(fragment)]
        schemas += [pa.Table.from_pylist([part.partition_keys]).schema for part in file_slices]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} cannot be read as one Parquet table: {str(error)[:200].rstrip('.')}.",
            'Pass a directory of .parquet files, or a pattern such as "shots/*.parquet". Columns '
            "with the same name must have compatible types.",
        ) from error
    meta = clear_known_categories(ArrowTable(schema.empty_table()).to_frame())
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(_read_slice, file_slices, schema=schema, meta=meta)
    return frame, merge_geometry_columns(header.geometry_crs for header in headers)


def _find_fragments(path: Path) -> list[ds.ParquetFileFragment]:
    """List the data files in Dask's order: part.2 precedes part.10."""
    matches = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    files = set()
    for match in matches:
        # With a schema, Arrow lists a directory without opening its files.
        files.update(ds.dataset(match, pa.schema([])).files)
    names = [name for name in files if Path(name).suffix.lower() in (*PARQUET_SUFFIXES, ".parq")]
    names.sort(key=dask.utils.natural_sort_key)
    base_directory = next(parent for parent in (path, *path.parents) if parent.is_dir())
    dataset = ds.dataset(names, partitioning="hive", partition_base_dir=str(base_directory))
    return list(dataset.get_fragments())


def _slice_file(fragment: ds.ParquetFileFragment) -> Iterator[_FileSlice]:
    path = Path(fragment.path)
    partition_keys = ds.get_partition_keys(fragment.partition_expression)
    footer = pq.read_metadata(path)
    start = 0
    byte_count = 0
    for index in range(footer.num_row_groups):
        if byte_count >= PARTITION_BYTES:
            yield _FileSlice(path, range(start, index), partition_keys)
            start = index
            byte_count = 0
        byte_count += footer.row_group(index).total_byte_size
    yield _FileSlice(path, range(start, footer.num_row_groups), partition_keys)


def _read_slice(
    part: _FileSlice, schema: pa.Schema, columns: list[str] | None = None
) -> pd.DataFrame:
    """Read one partition. A column that the file lacks holds its partition key, or null."""
    names = schema.names if columns is None else columns
    table = read_parquet(part.path, names, part.row_groups).table
    for name in names:
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(part.partition_keys.get(name), len(table)))
    try:
        arrays = {name: table[name].cast(schema.field(name).type) for name in names}
    except pa.ArrowException as error:
        hint = "Give the column the same type in every file."
        raise make_read_error(part.path.name, error, hint) from error
    return ArrowTable(pa.table(arrays) if arrays else table).to_frame()
