"""Validate that splits are applied to the rows that they were made for."""

from itertools import product

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.values import Values, encode_values, is_one_column, to_column
from splitgeo.data.containers import Container, to_container
from splitgeo.data.row_order import ComparableColumn, ComparableCoordinate, compare_order
from splitgeo.data.table import Table
from splitgeo.split_state import SplitState, get_used_row_mask

MAX_COMPARED_COLUMNS = 100


def match_rows(
    state: SplitState, X: object, y: object = None, *, permutes_y: bool = False
) -> Ints | None:
    """Return the indices in `state.source_table` of the rows of `X`, or None if it has them all.

    `X` may omit the locked rows. Any other row count raises InputError, as does exact evidence in
    `X` or `y` of permuted rows. With `permutes_y`, as in a permutation test, `y` may be permuted
    if the order of `X` is confirmed.
    """
    data = to_container(X)
    source_table = state.source_table
    rows = None
    table = source_table
    if len(data) != source_table.n_rows:
        rows = _get_unlocked_rows(state, len(data))
        table = source_table.take(rows)

    originals = _list_comparable_columns(table)
    columns = _list_comparable_columns(Table.from_data(data, only_features=True))
    permuted_column, is_confirmed = compare_order(columns, originals)
    if permuted_column is not None:
        name = permuted_column.name
        raise _make_order_error("X", f"column {name!r}" if name in data else "content")
    if not is_confirmed:
        if _is_index_permuted(table.data, data, source_table.data, columns, originals):
            raise _make_order_error("X", "index")
        if rows is not None:
            _validate_no_locked_values(columns, _list_comparable_columns(source_table), rows)
    if y is not None and not (permutes_y and is_confirmed):
        target = data.resolve_values(y, "y", by_position=True)
        _validate_target_order(target, table, originals, is_confirmed)
    return rows


def validate_groups(state: SplitState, groups: Values, rows: Ints | None = None) -> None:
    """Raise InputError if a split has a group in both its training and its held-out rows.

    `groups` covers `rows` of `state.source_table`, or all of it if `rows` is None.
    """
    if state.is_temporal:  # A forecast for known sites trains on their earlier rows.
        return
    known_codes, names = encode_values(groups, "groups")
    if len(names) == len(known_codes):
        return
    codes = np.full(state.source_table.n_rows, -1)
    codes[slice(None) if rows is None else rows] = known_codes
    for split_index in state.split_indices:
        partition = state.get_source_partition(split_index)
        is_trained = np.zeros(len(names) + 1, dtype=bool)  # The last element is for code -1.
        is_trained[codes[partition.train]] = True
        held_out = codes[np.concatenate([partition.test, partition.validation])]
        shared = np.unique(held_out[is_trained[held_out] & (held_out >= 0)])
        if len(shared):
            raise InputError(
                f"Split {split_index} has {format_count(len(shared), 'group')} in both its "
                f"training and held-out rows ({format_values(names[shared])}), and groups= cannot "
                "change existing splits.",
                "Pass groups= to make_splits, or pass the splitter itself as cv.",
            )


def _get_unlocked_rows(state: SplitState, row_count: int) -> Ints:
    """Return the rows that an `X` with `row_count` rows, fewer than all, must contain."""
    if state.has_locked_rows:
        if row_count == len(state.fit_rows):
            return state.fit_rows
        used_rows = np.flatnonzero(get_used_row_mask(state))
        if row_count == len(used_rows):
            return used_rows
    raise InputError(
        f"These splits were made for {len(state.fit_rows):,} rows, but X has {row_count:,}.",
        "Pass the rows of their fit_data. For nested cross-validation, pass the splitter itself "
        "as the inner cv, or use Split.resplit.",
    )


def _validate_no_locked_values(
    columns: list[ComparableColumn], source_columns: list[ComparableColumn], rows: Ints
) -> None:
    """Raise InputError if a column has values that occur only outside `rows` of the source."""
    distinctive_columns = (column for column in columns if column.has_distinctive_values)
    for column, original in product(distinctive_columns, source_columns):
        # Unrelated integers or rounded values can all occur in a column that fills their range.
        has_same_name = column.name is not None and column.name == original.name
        if (
            np.isin(column.sample, original.numbers).all()
            and not np.isin(column.sample, original.numbers[rows]).all()
            and (has_same_name or (_is_continuous(column) and _is_continuous(original)))
        ):
            raise _make_order_error("X", "content")


def _is_continuous(column: ComparableColumn) -> bool:
    """Return whether the values are distinct, and neither evenly spaced nor integers."""
    return bool(
        column.has_distinctive_values
        and np.diff(column.sorted_values).all()
        and (column.sorted_values % 1).any()
    )


def _validate_target_order(
    y: Values, table: Table, originals: list[ComparableColumn], is_X_in_order: bool
) -> None:
    """Raise InputError if `y` is provably a permutation of a column of `table`."""
    if not is_one_column(y):
        return
    target = _to_comparable_target(y)
    declared_targets = [_to_comparable_target(table.y)] if is_one_column(table.y) else []
    candidates = [*declared_targets, *originals]
    if any(map(target.is_monotonic_in, candidates)):
        return
    if not target.has_distinctive_values:
        # Equal class counts prove nothing, so the column must be identified by name or by y=.
        if target.name is not None:
            candidates = [column for column in candidates if column.name == target.name]
        else:
            candidates = [] if is_X_in_order else declared_targets
    if any(map(target.has_same_values, candidates)):
        raise _make_order_error("y", "content")


def _to_comparable_target(y: Values) -> ComparableColumn:
    series = pd.Series(to_column(y, "y"))
    return ComparableColumn(series.name, series)


def _list_comparable_columns(table: Table) -> list[ComparableColumn]:
    """List the leading feature columns of `table`, and then any coordinates."""
    columns = [
        ComparableColumn(name if table.data.names else None, values)
        for name, values in table.data.get_leading_features(MAX_COMPARED_COLUMNS).items()
    ]
    if table.locations is not None:
        columns += [ComparableCoordinate(table.locations, axis) for axis in (0, 1)]
    return columns


def _is_index_permuted(
    expected_data: Container,
    actual_data: Container,
    source_data: Container,
    columns: list[ComparableColumn],
    originals: list[ComparableColumn],
) -> bool:
    """Return whether `actual_data` has reordered labels, or both other labels and other values."""
    expected = expected_data.index
    actual = actual_data.index
    if expected is None or actual is None or expected.equals(actual):
        return False
    if actual.equals(pd.RangeIndex(len(actual))):  # Any new DataFrame has this index.
        return False
    if actual.is_unique == expected.is_unique and actual.isin(source_data.index).all():
        return True
    by_name = {original.name: original for original in originals if original.name is not None}
    matches = [
        column.is_monotonic_in(by_name[column.name]) for column in columns if column.name in by_name
    ]
    return bool(matches) and not any(matches)


def _make_order_error(argument: str, evidence: str) -> InputError:
    return InputError(
        f"The row order of {argument} differs from that of the split data, according to its "
        f"{evidence}.",
        f"Pass the rows of {argument} in the order used by make_splits, or make the splits again.",
    )
