"""Load a directory that `save_directory` wrote. The roles are read from its columns."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
from dask.dataframe.utils import make_meta

from splitgeo.base.arrays import EMPTY_INDICES
from splitgeo.base.errors import InputError, import_optional
from splitgeo.base.tags import Facts
from splitgeo.core.blocking import Blocking
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.partition import TRAIN, UNUSED, Partition
from splitgeo.core.units import RowUnits
from splitgeo.data.strata import Strata
from splitgeo.data.table import Table
from splitgeo.distributed.chunks import Chunk, ChunkedFrame, GeometryColumns
from splitgeo.distributed.directory import (
    FORMAT_VERSION,
    INCLUDED_COLUMN,
    METADATA_FILE,
    UNNAMED_INDEX_COLUMN,
)
from splitgeo.distributed.graphs import get_partition_nodes, map_tasks, to_dask_frame
from splitgeo.distributed.state import ChunkLabeler, ChunkLabels, DaskSplitState, RoleProvider
from splitgeo.io import wkb
from splitgeo.io.arrow_table import ArrowTable, to_arrow
from splitgeo.io.splits import forms
from splitgeo.io.splits.deserialization import deserialize_blocking
from splitgeo.io.splits.file_formats import SplitMetadata, make_corrupt_file_error
from splitgeo.io.splits.serialization import normalize_block_names
from splitgeo.split_state import SplitDescription


def load_directory(path: Path, data: object, id: str | None) -> DaskSplitState:
    """Implement `read_splits` for a directory."""
    if not (path / METADATA_FILE).is_file():
        raise InputError(
            f"The directory {path.name} holds no splits that were saved by splitgeo.",
            "Pass the directory that to_file created, with all its files.",
        )
    if data is not None or id is not None:
        raise InputError(
            "A directory of splits is read with its own rows, and cannot be matched to other data.",
            "Omit data and id, and merge your columns into train_data and test_data.",
        )
    try:
        metadata = json.loads((path / METADATA_FILE).read_text(encoding="utf-8"))
        if metadata["version"] > FORMAT_VERSION:
            raise InputError(
                f"{path.name} is in a later version of the format.", "Upgrade splitgeo."
            )
        part_paths = [path.resolve() / Path(name).name for name in metadata["parts"]]
        for part_path, row_count in zip(part_paths, metadata["parts"].values(), strict=True):
            if pq.read_metadata(part_path).num_rows != row_count:
                raise make_corrupt_file_error(path, f"{part_path.name} has lost or gained rows")
        return _restore_state(part_paths, metadata)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise make_corrupt_file_error(path, str(error)[:200].rstrip(".")) from error


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedRoles(RoleProvider):
    """Roles read from the `added_columns` of a saved directory, including any user edits."""

    form: str
    prefix: str
    saved_split_count: int
    added_columns: list[str]
    geometry_columns: GeometryColumns
    blocking: Blocking | None
    part_count: int

    def get_labeler(self, split_indices: range) -> ChunkLabeler:
        def is_needed(name: str) -> bool:
            suffix = name.rpartition("_")[2]
            return not suffix.isdigit() or int(suffix) in split_indices

        columns: list[Hashable] = [*filter(is_needed, self.added_columns), f"{self.prefix}block"]
        label = partial(self._label_chunk, split_indices)
        return ChunkLabeler(label, columns, False, [None] * self.part_count)

    def restore_partition(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.drop(columns=self.added_columns)
        if not self.geometry_columns:
            return frame
        import geopandas

        import_optional("dask_geopandas", "dask", "A Dask frame with geometry")
        for name, crs in self.geometry_columns.items():
            shapes = wkb.decode(pa.array(frame[name], pa.binary()))
            frame[name] = geopandas.array.GeometryArray(shapes, crs)
        return geopandas.GeoDataFrame(frame, geometry=next(iter(self.geometry_columns)))

    def restore_frame(self, frame: dd.DataFrame) -> dd.DataFrame:
        partitions = map_tasks(self.restore_partition, get_partition_nodes(frame))
        return to_dask_frame(partitions, self.restore_partition(make_meta(frame)))

    def _label_chunk(self, split_indices: range, chunk: Chunk, _: object) -> ChunkLabels:
        frame = chunk.frame
        rows = RowUnits(Table.from_row_count(len(frame)))
        columns = {
            name.removeprefix(self.prefix): to_arrow(frame[name])
            for name in self.added_columns
            if name in frame
        }
        block_codes = None
        if self.blocking is not None:
            codes, names = pd.factorize(frame[f"{self.prefix}block"])
            names = normalize_block_names(np.asarray(names))
            block_codes = pd.Index(self.blocking.names).get_indexer(names)[codes]
        if self.form == "long":
            return ChunkLabels(forms.decode_long_form(columns, rows, None), block_codes, rows)
        if len(split_indices) == 1 and self.saved_split_count > 1:
            # The decoder expects the columns of a single split to have no suffix.
            suffix = f"_{split_indices[0]}"
            columns = {name.removesuffix(suffix): column for name, column in columns.items()}
        build_partition = forms.decode_wide_form(columns, split_indices, is_complete=False)
        return ChunkLabels(build_partition, block_codes, rows)


@dataclass(frozen=True)
class _SavedOuterRoles(RoleProvider):
    """The outer split of `resplit`: train where `INCLUDED_COLUMN` is true, otherwise unused."""

    part_count: int

    def get_labeler(self, split_indices: range) -> ChunkLabeler:
        return ChunkLabeler(self._label_chunk, [INCLUDED_COLUMN], False, [None] * self.part_count)

    @staticmethod
    def _label_chunk(chunk: Chunk, _: object) -> ChunkLabels:
        partition = Partition.from_roles(np.where(chunk.frame[INCLUDED_COLUMN], TRAIN, UNUSED))
        rows = RowUnits(Table.from_row_count(len(chunk.frame)))
        return ChunkLabels(lambda split_index: partition, None, rows)


def _restore_state(paths: list[Path], metadata: SplitMetadata) -> DaskSplitState:
    schema = pq.read_schema(paths[0])
    index = {
        name: None if name == UNNAMED_INDEX_COLUMN else level
        for name, level in metadata["index"].items()
    }
    with dask.config.set({"dataframe.convert-string": False}):
        meta = ArrowTable(schema.empty_table(), {}, index).to_frame()
        frame = dd.from_map(_read_part, paths, index=index, meta=meta, enforce_metadata=False)
    geo_metadata = json.loads((schema.metadata or {}).get(b"geo", "{}"))
    geometry_columns = {
        name: column["crs"] and pyproj.CRS(column["crs"])
        for name, column in geo_metadata.get("columns", {}).items()
    }

    row_count = sum(metadata["parts"].values())
    outer = None
    if INCLUDED_COLUMN in meta and INCLUDED_COLUMN not in metadata["own"]:
        outer_roles = _SavedOuterRoles(frame.npartitions)
        outer_description = SplitDescription(unit_count=row_count)
        outer = DaskSplitState(ChunkedFrame(frame, None), outer_roles, outer_description, row_count)
        frame = frame[frame[INCLUDED_COLUMN]]
        row_count = metadata["rows_split"]
    location_column = metadata["geometry"]
    if location_column is None:
        source = ChunkedFrame(frame, None)
    else:
        source = ChunkedFrame.from_frame(
            frame, location_column, distance=metadata["distance"], wkb_columns=geometry_columns
        )

    description = _restore_description(metadata, source)
    roles = SavedRoles(
        form=metadata["form"],
        prefix=metadata["prefix"],
        saved_split_count=len(description.split_indices),
        added_columns=[name for name in meta if name not in [*metadata["own"], location_column]],
        geometry_columns=geometry_columns,
        blocking=description.layout.blocking,
        part_count=len(paths),
    )
    columns = metadata["columns"]
    return DaskSplitState(
        source, roles, description, row_count, columns["y"], columns["groups"], outer
    )


def _restore_description(metadata: SplitMetadata, source: ChunkedFrame) -> SplitDescription:
    blocking = None
    if metadata.get("blocks"):
        block_codes = np.arange(len(metadata["blocks"]["names"]))
        blocking = deserialize_blocking(metadata["blocks"], block_codes)
    strata = None
    if metadata.get("strata"):
        numbers = np.empty(0) if metadata["strata"]["binned"] else None
        strata = Strata(EMPTY_INDICES, metadata["strata"]["names"], numbers)
    locations = source.extent.extremes if metadata["spatial"] and source.has_locations else None
    facts = Facts(follows_time=metadata["follows_time"])
    return SplitDescription(
        scheme=metadata["scheme"],
        split_indices=range(*metadata["splits"]),
        scheme_split_count=metadata["splits_in_scheme"],
        kind=metadata["kind"],
        n_repeats=metadata["repeats"],
        unit_count=metadata["units"],
        unit_noun=metadata["unit"],
        units_are_rows=metadata["unit"] == "row",
        strata=strata,
        is_spatial=metadata["spatial"],
        layout=SpatialLayout(locations, blocking, metadata["buffer"], trim=metadata["trim"]),
        locations=locations,
        notes=tuple(metadata["notes"]),
        facts=facts.reading("time", metadata["columns"]["time"]),
    )


def _read_part(path: Path, index: dict, columns: list[str] | None = None) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        table = file.read(None if columns is None else [*index, *columns])
    return ArrowTable(table, {}, index).to_frame()
