"""The in-memory state behind `Split` and `Splits`: a scheme applied to a table."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splitgeo.base.arrays import EMPTY_INDICES, Bools, Ints, merge_indices
from splitgeo.base.tags import Facts
from splitgeo.core.blocking import Blocking
from splitgeo.core.dependent_rows import CHIP_NOTE, plan_dependent_rows
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.partition import BUFFERED, ROLES, Partition
from splitgeo.core.plan import Plan, PlanKind, trains_on_earlier_rows
from splitgeo.core.splitter import SplitterLike
from splitgeo.core.units import Units
from splitgeo.data.strata import Strata
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations
from splitgeo.methods.sklearn_adapter import as_splitter

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitDescription:
    """The properties of a selection of splits that every backend knows without reading rows.

    Attributes:
        scheme: The repr of the splitter.
        split_indices: The selected splits, out of the scheme's `scheme_split_count`.
        unit_count: The number of rows, groups or blocks that the method assigned.
        is_spatial: Whether `layout` comes from a spatial scheme. Otherwise it is the default.
        locations: Defines the CRS and the distance rule. It may hold only some of the rows.
        method: The splitter, or None if the splits came from a file or from indices.
        facts: The splitter's tags.
    """

    scheme: str = ""
    split_indices: range = range(1)
    scheme_split_count: int = 1
    kind: PlanKind = "other"
    n_repeats: int = 1
    unit_count: int
    unit_noun: str = "row"
    units_are_rows: bool = True
    strata: Strata | None = None
    is_spatial: bool = False
    layout: SpatialLayout = field(default_factory=lambda: SpatialLayout(None))
    locations: Locations | None = None
    notes: tuple[str, ...] = ()
    method: SplitterLike | None = None
    facts: Facts = field(default_factory=Facts)


@dataclass(frozen=True, eq=False)
class SplitState:
    """A selection of a plan's splits, with the table that they index.

    `plan`, `table` and `layout` cover the rows that were split. After `resplit`, those are the
    `source_rows` of `source_table`, and `get_source_partition` translates the row indices.

    Attributes:
        scheme: The repr of the splitter.
        split_indices: The selected splits of `plan`.
        source_table: The user's table.
        source_rows: The indices in `source_table` of the rows that were split, or None for all.
        method: The splitter, or None if the splits came from a file or from indices.
        blinded_columns: The columns whose values were withheld in the file that was read.
        facts: The splitter's tags.
    """

    plan: Plan
    scheme: str
    split_indices: range
    source_table: Table
    source_rows: Ints | None = None
    method: SplitterLike | None = None
    blinded_columns: tuple[str, ...] = ()
    facts: Facts = field(default_factory=Facts)

    @classmethod
    def from_plan(cls, plan: Plan, scheme: str, method: SplitterLike | None = None) -> SplitState:
        """Select all splits of `plan`."""
        facts = Facts() if method is None else as_splitter(method).facts()
        return cls(plan, scheme, range(len(plan)), plan.units.table, method=method, facts=facts)

    @classmethod
    def from_splitter(cls, table: Table, method: SplitterLike) -> SplitState:
        """Apply a splitgeo or scikit-learn splitter to `table`."""
        plan = plan_dependent_rows(as_splitter(method), table)
        has_shapes = table.locations is not None and table.locations.shapes is not None
        if plan.layout is None and CHIP_NOTE in plan.notes and has_shapes:
            # Inner folds take their constraints from the layout.
            plan.layout = SpatialLayout(table.locations, overlap=True)
        return cls.from_plan(plan, repr(method), method)

    @property
    def table(self) -> Table:
        """The rows that were split, with the groups and locations that the scheme used."""
        return self.plan.units.table

    @property
    def locations(self) -> Locations | None:
        return self.table.locations

    @property
    def layout(self) -> SpatialLayout:
        return self.plan.layout or SpatialLayout(self.locations)

    @property
    def description(self) -> SplitDescription:
        plan = self.plan
        return SplitDescription(
            scheme=self.scheme,
            split_indices=self.split_indices,
            scheme_split_count=len(plan),
            kind=plan.kind,
            n_repeats=plan.n_repeats,
            unit_count=plan.units.count,
            unit_noun=plan.units.noun,
            units_are_rows=plan.units.are_rows,
            strata=plan.strata,
            is_spatial=plan.layout is not None,
            layout=self.layout,
            locations=self.locations,
            notes=plan.notes,
            method=self.method,
            facts=self.facts,
        )

    @cached_property
    def is_temporal(self) -> bool:
        """Whether the scheme is temporal, or imported splits always test after they train."""
        if self.facts.follows_time or self.plan.is_temporal:
            return True
        return self.method is None and trains_on_earlier_rows(self.iter_partitions())

    @cached_property
    def fit_rows(self) -> Ints:
        """The indices in `source_table` on which a final model may be fitted."""
        if len(next(self.iter_partitions()).validation):
            # This also excludes the buffered rows, which are too close to the test set.
            return np.flatnonzero(get_used_row_mask(self))
        if self.source_rows is None:
            return np.arange(self.source_table.n_rows)
        return self.source_rows

    @property
    def has_locked_rows(self) -> bool:
        """Whether a final test set is excluded: an outer one, or that of a three-way split."""
        return len(self.fit_rows) < self.source_table.n_rows

    def __len__(self) -> int:
        return len(self.split_indices)

    def iter_partitions(self) -> Iterator[Partition]:
        """Iterate over the selected splits, as row indices of `table`."""
        return map(self.plan.__getitem__, self.split_indices)

    def get_source_partition(self, split_index: int) -> Partition:
        """Return split `split_index` of the plan, as row indices of `source_table`."""
        partition = self.plan[split_index]
        rows = self.source_rows
        if rows is None:
            return partition
        subsets = (partition.test, partition.validation, partition.buffered, partition.train)
        return Partition(self.source_table.n_rows, *(rows[subset] for subset in subsets))

    def select_splits(self, selection: slice) -> SplitState:
        """Return the state of a slice of the selected splits."""
        return replace(self, split_indices=self.split_indices[selection])

    def resplit(self, split_index: int, method: SplitterLike) -> SplitState:
        """Apply `method` to the distinct training rows of split `split_index`."""
        train = merge_indices(self.plan[split_index].train)
        inner_state = SplitState.from_splitter(self.table.take(train), method)
        return replace(
            inner_state,
            source_table=self.source_table,
            source_rows=train if self.source_rows is None else self.source_rows[train],
            blinded_columns=self.blinded_columns,
        )

    def get_first_test_splits(self) -> Ints:
        """Return, for each row of `table`, the index of the first split that tests it, or -1."""
        first_splits = np.full(self.table.n_rows, -1)
        untested_count = self.table.n_rows
        for split_index in self.split_indices:
            test = self.plan[split_index].test
            newly_tested = test[first_splits[test] < 0]
            first_splits[newly_tested] = split_index
            untested_count -= len(newly_tested)
            if untested_count == 0:
                break
        return first_splits


def get_used_row_mask(state: SplitState) -> Bools:
    """Flag the rows of `source_table` that some split trains or scores on."""
    is_used = np.zeros(state.source_table.n_rows, dtype=bool)
    for split_index in state.split_indices:
        is_used[np.concatenate(state.get_source_partition(split_index).to_pair())] = True
        if np.count_nonzero(is_used) == state.table.n_rows:
            break
    return is_used


def build_block_table(state: SplitState, *, by_role: bool) -> GeoDataFrame:
    """Tabulate the blocks, with their `role` in the first split or the `fold` that tests them."""
    blocking = state.layout.blocking
    if blocking is None:
        return build_empty_block_table()
    blocks = Units(state.table, len(blocking.names), blocking.codes)
    block_codes = blocks.mode(encode_role_or_fold(state, by_role=by_role))
    return insert_role_or_fold(blocking.to_frame(state.locations), block_codes, by_role=by_role)


def build_empty_block_table() -> GeoDataFrame:
    """Return the block table of a scheme without blocks."""
    return Blocking(EMPTY_INDICES, EMPTY_INDICES, "").to_frame(None)


def encode_role_or_fold(state: SplitState, *, by_role: bool) -> Ints:
    """Return each row's role code or first test split. Buffered or untested rows get -1."""
    if not by_role:
        return state.get_first_test_splits()
    roles = next(state.iter_partitions()).to_role_codes()
    return np.where(roles == BUFFERED, -1, roles)


def insert_role_or_fold(table: GeoDataFrame, block_codes: Ints, *, by_role: bool) -> GeoDataFrame:
    """Add the `role` or `fold` column, given each block's mode of `encode_role_or_fold`."""
    if by_role:
        roles = np.where(block_codes < 0, BUFFERED, block_codes)
        table.insert(2, "role", pd.Categorical.from_codes(roles, list(ROLES)))
    else:
        table.insert(2, "fold", block_codes)
    return table
