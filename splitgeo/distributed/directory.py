"""Save a Dask frame's splits as a directory of GeoParquet parts and a metadata file."""

import ctypes
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dask.dataframe.utils import make_meta

from splitgeo.base.arrays import Ints
from splitgeo.base.atomic import sync_file, validate_output_path
from splitgeo.base.errors import InputError, check_limit
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice
from splitgeo.core.partition import ROLES, UNUSED
from splitgeo.distributed.chunks import GeometryColumns, LocationReader
from splitgeo.distributed.graphs import collect_lists, compute_nodes, map_tasks
from splitgeo.distributed.nesting import SourceChunk, map_source_chunks
from splitgeo.distributed.state import DaskSplitState
from splitgeo.io import wkb
from splitgeo.io.arrow_table import ArrowTable, make_column_conflict_error, to_arrow
from splitgeo.io.formats import INTERNAL_PREFIX, PARQUET_SUFFIXES
from splitgeo.io.splits import forms, parquet_format
from splitgeo.io.splits.file_formats import SplitMetadata
from splitgeo.io.splits.serialization import (
    normalize_block_names,
    serialize_blocking,
    serialize_common_metadata,
)
from splitgeo.split_state import SplitState

#: Readers of Parquet directories skip names that start with an underscore.
METADATA_FILE = "_splitgeo.json"
#: Version 2 adds the rows that `resplit` excluded. Other splits are written as version 1.
FORMAT_VERSION = 2
UNNAMED_INDEX_COLUMN = f"{INTERNAL_PREFIX}index_0"
#: After `resplit`, the column that is true in the rows that the inner scheme split.
INCLUDED_COLUMN = f"{INTERNAL_PREFIX}included"

#: Constants of Linux's renameat2.
AT_FDCWD = -100
RENAME_EXCHANGE = 2


def save_directory(
    state: DaskSplitState, path: str | os.PathLike[str], form: str, prefix: str, overwrite: bool
) -> None:
    """Implement `DaskSplits.to_file`."""
    path = validate_output_directory(path, overwrite)
    writer = _PartWriter.from_state(state, _choose_form(state, form), prefix)
    metadata = _build_metadata(state, writer)
    with _write_atomically(path, overwrite) as staging_directory:
        adds_geometry = writer.location_column not in (None, *writer.data_columns)
        write_part = partial(writer.write_part, staging_directory)
        parts = collect_lists(map_source_chunks(state, write_part, with_locations=adds_geometry))

        schema = pa.unify_schemas([part.schema for part in parts], promote_options="permissive")
        schema = pa.schema(sorted(schema, key=lambda field: writer.get_column_rank(field.name)))
        nonconforming = [staging_directory / part.name for part in parts if part.schema != schema]
        compute_nodes(map_tasks(partial(writer.conform_part, schema), nonconforming))

        metadata["parts"] = {part.name: part.row_count for part in parts}
        metadata_path = staging_directory / METADATA_FILE
        metadata_path.write_text(json.dumps(metadata), encoding="utf-8")
        sync_file(metadata_path)


def validate_output_directory(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """Return `path` as a Path. Raise InputError if it holds anything that must not be replaced."""
    if not isinstance(path, str | os.PathLike) or not Path(path).expanduser().is_dir():
        return validate_output_path(path, PARQUET_SUFFIXES, overwrite)
    path = Path(path).expanduser()
    has_splits = (path / METADATA_FILE).exists()
    if not has_splits and any(path.iterdir()):
        raise InputError(f"{path} is a directory of other files.", "Choose another path.")
    if has_splits and not overwrite:
        hint = Message(t"Pass {Option('overwrite', True)} to replace it, or choose another path.")
        raise InputError(f"{path} exists.", hint)
    return path


class _Part(NamedTuple):
    name: str
    row_count: int
    schema: pa.Schema


@dataclass(frozen=True, kw_only=True)
class _PartWriter:
    """Writes each chunk as one Parquet file.

    Attributes:
        data_columns: The written names of the data's columns.
        index_columns: Those that hold the data's index, each with its level's name.
        location_column: The geometry column with the locations. It is added if necessary.
        block_column: The name of the added block column, if one is needed.
        is_nested: Whether the splits come from `resplit`.
        outer_reader: The outer split's location reader, if it gives the locations of all rows.
    """

    form: str
    prefix: str
    data_columns: list[str]
    index_columns: dict[str, str | None]
    geometry_columns: GeometryColumns
    location_column: str | None
    block_column: str | None
    is_nested: bool
    outer_reader: LocationReader | None

    @classmethod
    def from_state(cls, state: DaskSplitState, form: str, prefix: str) -> _PartWriter:
        frame = state.source.frame
        meta = state.roles.restore_partition(make_meta(frame))
        empty_table = ArrowTable.from_data(_normalize_index(meta, frame.known_divisions))
        data_columns = empty_table.table.column_names
        geometry_columns = state.source.wkb_columns | empty_table.geometry_crs

        reader = state.source.location_reader
        location_column = None
        if reader is not None:
            if len(reader.columns) == 1:
                location_column = str(reader.columns[0])
            elif "geometry" in map(str.lower, data_columns):
                location_column = f"{INTERNAL_PREFIX}geometry"
            else:
                location_column = "geometry"
            geometry_columns = {location_column: None} | geometry_columns  # It must come first.
            geometry_columns[location_column] = reader.template.crs

        blocking = state.description.layout.blocking
        block_column = None if blocking is None else f"{prefix}block"
        if blocking is not None and blocking.made_from == (block_column,) and not blocking.n_strays:
            block_column = None  # The data already has this column.

        is_nested = state.outer is not None
        outer_reader = state.nested_states[0].source.location_reader if is_nested else None
        if reader is None or outer_reader is None or outer_reader.columns != reader.columns:
            outer_reader = None
        return cls(
            form=form,
            prefix=prefix,
            data_columns=data_columns,
            index_columns=empty_table.index_columns,
            geometry_columns=geometry_columns,
            location_column=location_column,
            block_column=block_column,
            is_nested=is_nested,
            outer_reader=outer_reader,
        )

    def write_part(self, directory: Path, chunk: SourceChunk) -> _Part:
        if not directory.is_dir():
            raise InputError(
                f"A worker cannot access the directory {directory.parent.parent}.",
                "Save to a file system that the workers and the client share.",
            )
        row_count = len(chunk.frame)
        data = ArrowTable.from_data(_normalize_index(chunk.frame, bool(self.index_columns))).table
        columns = dict(zip(data.column_names, data.columns, strict=True))
        added_columns = {}
        if self.location_column is not None and self.location_column not in columns:
            added_columns[self.location_column] = self._encode_locations(chunk)
        if chunk.state is not None:
            for name, class_values in self._encode_splits(chunk.state.deduplicated):
                row_values = class_values.take(chunk.state.equivalent_rows.of_row)
                column = _scatter_column(row_values, chunk.indices, row_count)
                added_columns[name] = self._fill_unused(name, column)
        if self.is_nested:
            added_columns[INCLUDED_COLUMN] = np.bincount(chunk.indices, minlength=row_count) > 0
        for name in added_columns:
            if name in columns:
                raise make_column_conflict_error(name)

        table = pa.table(columns | added_columns)
        file_name = f"part-{chunk.id.partition_index:05}-{chunk.id.chunk_index:03}.parquet"
        self._write_table(directory / file_name, table)
        return _Part(file_name, len(table), table.schema)

    def conform_part(self, schema: pa.Schema, path: Path) -> None:
        """Rewrite a part that lacks a column of `schema`, or inferred another type for one."""
        table = pq.read_table(path)
        count_prefix = f"{self.prefix}count"
        for field in schema:
            if field.name in table.column_names:
                continue
            if field.name.startswith(count_prefix):
                roles = table[f"{self.prefix}role{field.name.removeprefix(count_prefix)}"]
                column = pc.equal(roles.cast(pa.string()), "train")
            else:
                column = self._fill_unused(field.name, pa.nulls(len(table), field.type))
            table = table.append_column(field.name, column)
        self._write_table(path, table.select(schema.names).cast(schema))

    def get_column_rank(self, name: str) -> tuple[int, int]:
        """Return the sort key that gives the column order of a single saved file."""
        if name in self.data_columns or name == self.location_column:
            return 0, 0
        stem, _, suffix = name.removeprefix(self.prefix).partition("_")
        stems = ["block", "fold", "role", "count", *forms.LONG_FORM_ROLES]
        rank = stems.index(stem) if stem in stems else len(stems)
        return rank + 1, int(suffix) if suffix.isdigit() else 0

    def _encode_locations(self, chunk: SourceChunk) -> pa.Array:
        if self.outer_reader is not None:
            return wkb.encode(self.outer_reader.read(chunk.frame).xy)
        if chunk.state is None:
            return pa.nulls(len(chunk.frame), pa.binary())
        points = wkb.encode(chunk.state.table.required_locations.xy)
        return _scatter_column(points, chunk.indices, len(chunk.frame))

    def _encode_splits(self, state: SplitState) -> Iterator[tuple[str, pa.Array]]:
        """Yield the names and values of the block, fold and role columns."""
        blocking = state.layout.blocking
        if self.block_column is not None and blocking is not None:
            block_names = to_arrow(pd.Series(normalize_block_names(blocking.names)))
            yield self.block_column, block_names.take(blocking.codes)
        if len(state) > 1 and not state.plan.is_bootstrap:
            folds = state.get_first_test_splits()
            yield f"{self.prefix}fold", pa.array(folds.astype(np.int32), mask=folds < 0)
        if self.form == "wide":
            role_columns = forms.encode_wide_form(state)
        else:
            role_columns = forms.encode_long_form(state, has_draws=False)
        for name, column in role_columns.items():
            yield self.prefix + name, column

    def _fill_unused(self, name: str, column: pa.Array) -> pa.Array:
        """Give the rows outside the inner scheme the role "unused" and the count 0."""
        if name.startswith(f"{self.prefix}role") and column.null_count:
            return pa.DictionaryArray.from_arrays(column.indices.fill_null(UNUSED), ROLES)
        return column.fill_null(0) if name.startswith(f"{self.prefix}count") else column

    def _write_table(self, path: Path, table: pa.Table) -> None:
        # A task may run twice, even concurrently if its worker was wrongly presumed lost.
        temporary_path = path.parent.parent / secrets.token_hex(8)
        parquet_format.write(temporary_path, ArrowTable(table, self.geometry_columns), None, None)
        sync_file(temporary_path)
        temporary_path.replace(path)


def _choose_form(state: DaskSplitState, form: str) -> str:
    """Resolve `form`. Unlike a single file, a directory has no limit on rows times splits."""
    check_choice("form", form, forms.FORMS)
    if form == "auto":
        has_many_splits = len(state) > forms.MAX_AUTO_WIDE_SPLITS
        return "long" if has_many_splits or state.description.kind == "leave-one-out" else "wide"
    if form == "wide":
        hint = Message(t"Use {Option('form', 'long')}, or save fewer splits.")
        check_limit(len(state), forms.MAX_WIDE_SPLITS, "splits in the wide form", hint)
    return form


def _build_metadata(state: DaskSplitState, writer: _PartWriter) -> SplitMetadata:
    description = state.description
    reader = state.source.location_reader
    columns = {"y": state.y, "groups": state.groups, "time": state.time}
    metadata: SplitMetadata = serialize_common_metadata(description) | {
        "format": "splitgeo folder",
        "version": 1 if state.outer is None else FORMAT_VERSION,
        "rows_split": state.row_count,
        "units": description.unit_count,
        "distance": None if reader is None else reader.template.distance,
        "columns": {purpose: name and str(name) for purpose, name in columns.items()},
        "form": writer.form,
        "prefix": writer.prefix,
        "geometry": writer.location_column,
        "index": writer.index_columns,
        "own": writer.data_columns,
    }
    strata = description.strata
    if strata is not None:
        metadata["strata"] = {"names": strata.names, "binned": strata.numbers is not None}
    if state.blocking is not None:
        metadata["blocks"] = serialize_blocking(state.blocking)
    return metadata


def _scatter_column(column: pa.Array, indices: Ints, row_count: int) -> pa.Array:
    """Return `row_count` rows with `column` at the sorted `indices`, and null elsewhere."""
    if len(indices) == row_count:
        return column
    return pc.scatter(column, pa.array(indices), max_index=row_count - 1)


def _normalize_index(frame: pd.DataFrame, keeps_index: bool) -> pd.DataFrame:
    """Name or drop an unnamed index, so that `ArrowTable` treats all chunks alike."""
    if any(name is not None for name in frame.index.names):
        return frame
    return frame.rename_axis(UNNAMED_INDEX_COLUMN) if keeps_index else frame.reset_index(drop=True)


@contextmanager
def _write_atomically(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden staging directory, which replaces `path` if no exception is raised."""
    target = path.resolve()
    hidden_directory = target.with_name(f".splitgeo-{secrets.token_hex(8)}")
    staging_directory = hidden_directory / "draft"
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
        # Validate `path` again: another process may have created it.
        validate_output_directory(path, overwrite)
        if not (target.exists() and _try_exchange_paths(staging_directory, target)):
            with suppress(FileNotFoundError):
                target.rename(hidden_directory / "earlier")
            staging_directory.rename(target)
    finally:
        shutil.rmtree(hidden_directory, ignore_errors=True)


def _try_exchange_paths(first: Path, second: Path) -> bool:
    """Swap two paths atomically, and return whether that worked. It needs Linux and local files."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    if rename is None:
        return False
    return rename(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0
