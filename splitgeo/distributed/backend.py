"""The `SplitBackend` of a Dask frame."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, NoReturn

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.messages import Message, Option
from splitgeo.core.partition import ROLES, UNUSED
from splitgeo.core.splitter import SplitterLike
from splitgeo.core.units import Units
from splitgeo.data.table import Table
from splitgeo.distributed.columns import DistributedColumn, require_floats
from splitgeo.distributed.components import make_unsupported_error
from splitgeo.distributed.directory import save_directory
from splitgeo.distributed.group_counts import WeightedUnits
from splitgeo.distributed.leakage import compute_min_distances, measure_leakage, sum_counts_by_index
from splitgeo.distributed.nesting import SourceChunk, map_source_chunks
from splitgeo.distributed.planning import plan_splits
from splitgeo.distributed.state import DaskSplitState
from splitgeo.split_state import (
    SplitDescription,
    SplitState,
    build_empty_block_table,
    encode_role_or_fold,
    insert_role_or_fold,
)
from splitgeo.splits.backend import ClassTarget, LeakageStatistics, NumericTarget, SubsetName
from splitgeo.splits.in_memory import InMemoryBackend

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


@dataclass(frozen=True, eq=False)
class DaskBackend:
    """A `SplitBackend` whose chunks are processed by Dask. The protocol documents its members."""

    state: DaskSplitState

    @property
    def description(self) -> SplitDescription:
        return self.state.description

    @property
    def data(self) -> dd.DataFrame:
        return self.state.data

    @property
    def row_count(self) -> int:
        return self.state.row_count

    @property
    def source_row_count(self) -> int:
        return self.state.nested_states[0].row_count

    @property
    def has_groups(self) -> bool:
        return self.state.groups is not None

    @property
    def sample(self) -> SplitState:
        return self.state.sample

    def require_in_memory(self, operation: str, hint: str) -> NoReturn:
        raise make_unsupported_error(operation, hint)

    def select_splits(self, selection: slice) -> DaskBackend:
        return DaskBackend(self.state.select_splits(selection))

    def resplit(self, method: SplitterLike) -> DaskBackend:
        state = self.state
        if state.description.kind == "bootstrap":
            hint = "Split a fold or a holdout."
            raise make_unsupported_error("Splitting a bootstrap resample again", hint)
        inner_state = plan_splits(
            self.get_subset("train"),
            method,
            state.y,
            state.groups,
            geometry=None,
            outer_reader=state.source.location_reader,
            wkb_columns=state.source.wkb_columns,
        )
        return DaskBackend(replace(inner_state, outer=state))

    def get_subset(self, subset: SubsetName) -> dd.DataFrame:
        state = self.state
        restore = state.roles.restore_partition
        results = state.map_chunks(partial(_get_chunk_subset, subset, restore), columns=None)
        return state.concatenate_chunks(results, restore(make_meta(state.source.frame)))

    def get_roles(self) -> dd.Series:
        state = self.state
        if state.outer is None:
            results = state.map_chunks(_get_chunk_roles)
        else:
            results = map_source_chunks(state, _get_source_chunk_roles)
        index = make_meta(state.source.frame).index
        meta = pd.Series(pd.Categorical([], ROLES), index, name="role")
        return state.concatenate_chunks(results, meta)

    def map_reduce[Value](
        self,
        function: Callable[[SplitState], Value],
        merge: Callable[[list[Value]], Value],
        *,
        reads_target: bool = False,
    ) -> Value:
        return self.state.map_reduce(function, merge, [self.state.y] if reads_target else [])

    def inspect_target(self) -> NumericTarget | ClassTarget | None:
        y = self.state.y
        if y is None:
            return None
        column = DistributedColumn(self.state.source, y)
        strata = self.description.strata
        is_numeric = column.is_continuous if strata is None else strata.numbers is not None
        if is_numeric:
            return NumericTarget(partial(_read_target_values, y), column.typical_value)
        class_counts = column.count_classes()
        classes = class_counts.index.to_numpy()
        read_codes = partial(_read_class_codes, y, classes)
        return ClassTarget(read_codes, classes, class_counts.to_numpy())

    def count_test_units(self) -> list[int]:
        groups = self.state.groups if self.description.layout.blocking is None else None
        test_units = self.state.map_reduce(
            partial(_list_test_units, groups), _merge_test_units, [groups]
        )
        return list(map(len, test_units))

    def compute_min_distances(self) -> Floats | None:
        if not self.state.source.has_locations:
            return None
        return np.concatenate(list(map(compute_min_distances, self.state.iter_batches())))

    def measure_leakage(self, min_distance: float | None) -> LeakageStatistics:
        return measure_leakage(self.state, min_distance)

    def build_block_table(self, *, by_role: bool) -> GeoDataFrame:
        state = self.state
        if state.blocking is None:
            return build_empty_block_table()
        locations = state.source.extent.extremes if state.source.has_locations else None
        table = state.blocking.to_frame(locations)
        counts = state.map_reduce(partial(_count_block_labels, by_role), sum_counts_by_index)
        block_codes = counts.index.get_level_values("block").to_numpy()
        labels = counts.index.get_level_values("label").to_numpy()
        units = Units(Table.from_row_count(len(counts)), len(table), block_codes)
        blocks = WeightedUnits(units, counts.to_numpy())
        table["rows"] = blocks.sizes
        return insert_role_or_fold(table, blocks.mode(labels), by_role=by_role)

    def save(
        self,
        path: str | PathLike[str],
        *,
        id: str | None,
        blind: str | Sequence[str] | None,
        form: str,
        prefix: str,
        overwrite: bool,
    ) -> None:
        if id is not None:
            hint = "Merge on that column after reading."
            raise make_unsupported_error(Message(t"{Option('id')}"), hint)
        if blind is not None:
            hint = "Save train_data separately."
            raise make_unsupported_error(Message(t"{Option('blind')}"), hint)
        save_directory(self.state, path, form, prefix, overwrite)


def _get_chunk_subset(
    subset: SubsetName, restore: Callable[[pd.DataFrame], pd.DataFrame], chunk: SplitState
) -> pd.DataFrame:
    return restore(InMemoryBackend(chunk).get_subset(subset))


def _get_chunk_roles(chunk: SplitState) -> pd.Series:
    return InMemoryBackend(chunk).get_roles()


def _get_source_chunk_roles(chunk: SourceChunk) -> pd.Series:
    codes = np.full(len(chunk.frame), UNUSED)
    if chunk.state is not None:
        codes[chunk.indices] = next(chunk.state.iter_partitions()).to_role_codes()
    return pd.Series(pd.Categorical.from_codes(codes, ROLES), chunk.frame.index, name="role")


def _read_target_values(y: Hashable, chunk: SplitState) -> Floats:
    return require_floats(chunk.table.data.column(y, "y"))


def _read_class_codes(y: Hashable, classes: np.ndarray, chunk: SplitState) -> Ints:
    return pd.Index(classes).get_indexer(chunk.table.data.column(y, "y"))


def _list_test_units(groups: Hashable, chunk: SplitState) -> list[np.ndarray]:
    """List, for each split, the block codes or else the groups of the chunk's test rows."""
    blocking = chunk.layout.blocking
    if blocking is not None:
        return [pd.unique(blocking.codes[partition.test]) for partition in chunk.iter_partitions()]
    codes, names = pd.factorize(chunk.table.data.column(groups, "groups"))
    return [
        np.asarray(names[pd.unique(codes[partition.test])]) for partition in chunk.iter_partitions()
    ]


def _merge_test_units(chunk_results: list[list[np.ndarray]]) -> list[np.ndarray]:
    """Merge results of `_list_test_units` by taking each split's union."""
    return [pd.unique(np.concatenate(units)) for units in zip(*chunk_results, strict=True)]


def _count_block_labels(by_role: bool, chunk: SplitState) -> pd.Series:
    assert chunk.layout.blocking is not None
    labels = encode_role_or_fold(chunk, by_role=by_role)
    return pd.DataFrame({"block": chunk.layout.blocking.codes, "label": labels}).value_counts()
