"""Resolve a `cv` argument to splits."""

from dataclasses import replace
from typing import Any

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputTypeError
from splitgeo.base.options import is_count
from splitgeo.core.units import Units
from splitgeo.data.containers import take_rows
from splitgeo.data.table import Table
from splitgeo.methods.folds import KFold
from splitgeo.spatial.feasibility import OVERLAP, can_units_overlap
from splitgeo.spatial.scheme import Spatial
from splitgeo.split_state import SplitState
from splitgeo.splits.results import InMemorySplitResult, Splits
from splitgeo.splits.row_validation import validate_groups


def resolve_cv(cv: Any, table: Table, rows: Ints | None = None) -> SplitState:
    """Convert `cv` to splits, with the groups and locations of `cv` or `table`.

    Args:
        cv: A fold count, a splitter, a `Split` or `Splits`, or (train, test) index pairs.
        table: The rows to split.
        rows: The rows for which `table.groups` is known, or None for all.
    """
    if is_count(cv):
        return _make_default_folds(table, cv)
    if not isinstance(cv, InMemorySplitResult):
        if hasattr(cv, "get_n_splits"):
            return SplitState.from_splitter(table, cv)
        if isinstance(cv, str | type) or not hasattr(cv, "__iter__"):
            raise InputTypeError(
                f"cv={cv!r} gives no splits.", "Pass Splits, or a splitter such as KFold(10)."
            )
        cv = Splits.from_indices(table.data, cv)

    state = cv._state
    source_table = state.source_table
    if table.groups is not None:
        known_groups = table.groups if rows is None else take_rows(table.groups, rows)
        validate_groups(state, known_groups, rows)
        source_table = replace(source_table, groups=table.groups)
    if source_table.locations is None:
        source_table = replace(source_table, locations=table.locations)
    return replace(state, source_table=source_table)


def _make_default_folds(table: Table, n_splits: int) -> SplitState:
    """Make the folds of an integer `cv`, in which no training row overlaps a test row.

    `groups` take precedence, since leaving out one year of permanent plots revisits them by design.
    """
    if table.groups is None and can_units_overlap(Units.from_table(table)):
        state = SplitState.from_splitter(table, Spatial(KFold(n_splits), buffer=OVERLAP))
        if not state.plan.units.are_rows:
            return state
        if any(len(partition.buffered) for partition in state.iter_partitions()):
            return state
    return SplitState.from_splitter(table, KFold(n_splits))
