"""The two encodings of partitions as columns.

The wide form has a role column for each split. The long form has a column for each role, which
lists the splits in which a row has that role, as in "3 7..12".
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splitgeo.base.arrays import EMPTY_INDICES, Ints
from splitgeo.base.errors import InputError, check_limit, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice
from splitgeo.base.progress import track_progress
from splitgeo.core.draws import BootstrapDraws
from splitgeo.core.partition import ROLES, TEST, TRAIN, UNUSED, Partition
from splitgeo.core.units import Units
from splitgeo.data.dependence import list_marker_columns
from splitgeo.io.arrow_table import TEXT
from splitgeo.io.formats import Column
from splitgeo.split_state import SplitState

FORMS = ("auto", "wide", "long")
LONG_FORM_ROLES = ("test", "validation", "buffered", "train")
MAX_WIDE_SPLITS = 900
MAX_WIDE_CELLS = 200_000_000
MAX_AUTO_WIDE_SPLITS = 100
#: Limits of `RoleListEncoder`: stored ranges, and the input that it buffers before compressing.
MAX_RANGES = 100_000_000
MAX_PENDING_INDICES = 4_000_000
MAX_PENDING_SPLITS = 50_000

type Columns = dict[str, Column]
type PartitionBuilder = Callable[[int], Partition]


def resolve_form(state: SplitState, form: str) -> str:
    """Return "wide" or "long". Raise InputError if form="wide" exceeds its limits."""
    check_choice("form", form, FORMS)
    cell_count = len(state) * state.source_table.n_rows
    if form == "auto":
        is_large = len(state) > MAX_AUTO_WIDE_SPLITS or cell_count > MAX_WIDE_CELLS
        if is_large or state.plan.is_leave_one_out or state.plan.is_bootstrap:
            return "long"
        return "wide"
    if form == "wide":
        hint = Message(t"Use {Option('form', 'long')}, or save fewer splits.")
        check_limit(len(state), MAX_WIDE_SPLITS, "splits in the wide form", hint)
        check_limit(cell_count, MAX_WIDE_CELLS, "roles in the wide form", hint)
    return form


def expand_to_source_rows(state: SplitState, values: np.ndarray | Column) -> Column:
    """Map a column of `state.table` to `state.source_table`, with null in the other rows."""
    column = pa.array(values) if isinstance(values, np.ndarray) else values
    if state.source_rows is None:
        return column
    indices = np.full(state.source_table.n_rows, -1)
    indices[state.source_rows] = np.arange(len(state.source_rows))
    return column.take(pa.array(indices, mask=indices < 0))


def compute_draw_checksum(draws: BootstrapDraws, split_index: int) -> str:
    """Hash one resample, to detect a seed that no longer gives the same draw."""
    return hashlib.sha256(draws.draw_counts(split_index).astype("<i8").data).hexdigest()[:16]


def encode_wide_form(state: SplitState) -> Columns:
    """Return each split's role column, and its training counts if the roles do not imply them."""
    role_columns = {}
    count_columns = {}
    for split_index in track_progress(state.split_indices, "Listing roles"):
        partition = state.plan[split_index]
        suffix = _get_column_suffix(state.split_indices, split_index)
        roles = partition.to_role_codes()
        codes = expand_to_source_rows(state, roles).fill_null(UNUSED)
        role_columns[f"role{suffix}"] = pa.DictionaryArray.from_arrays(codes, ROLES, safe=False)
        if partition.listed_train is not None:
            counts = np.bincount(partition.listed_train, minlength=partition.size).astype(np.int32)
            if state.plan.is_bootstrap or (counts != (roles == TRAIN)).any():
                count_columns[f"count{suffix}"] = expand_to_source_rows(state, counts).fill_null(0)
    return role_columns | count_columns


def decode_wide_form(
    columns: Columns, split_indices: range, is_complete: bool = True
) -> PartitionBuilder:
    """Invert `encode_wide_form`. With `is_complete=False`, as for a chunk, subsets may be empty."""
    splits: dict[int, tuple[Ints, Ints | None]] = {}
    for split_index in split_indices:
        suffix = _get_column_suffix(split_indices, split_index)
        role_name = f"role{suffix}"
        codes = pc.index_in(columns[role_name], pa.array(ROLES))
        if codes.null_count:
            invalid_value = columns[role_name].filter(codes.is_null())[0].as_py()
            raise InputError(
                f"Column {role_name!r} contains {invalid_value!r}, which is not a role.",
                f"Use only {format_values(ROLES)}.",
            )
        roles = np.asarray(codes).astype(np.int8)
        count_column = columns.get(f"count{suffix}")
        counts = None if count_column is None else np.asarray(count_column.cast(pa.int32()))
        has_train_rows = (roles == TRAIN).any() if counts is None else counts.any()
        if is_complete and not (has_train_rows and (roles == TEST).any()):
            raise InputError(
                f"Column {role_name!r} has no training rows or no test rows.",
                "Use the unedited file.",
            )
        splits[split_index] = roles, counts
    return partial(_build_from_roles, splits)


def _get_column_suffix(split_indices: range, split_index: int) -> str:
    return f"_{split_index}" if len(split_indices) > 1 else ""


def _build_from_roles(splits: dict[int, tuple[Ints, Ints | None]], split_index: int) -> Partition:
    roles, counts = splits[split_index]
    partition = Partition.from_roles(roles)
    if counts is None:
        return partition
    return replace(partition, listed_train=np.repeat(np.arange(len(roles)), counts))


def encode_long_form(state: SplitState, has_draws: bool) -> Columns:
    """Return each role's lists. With `has_draws`, seeds determine every role but "buffered"."""
    has_buffer = state.layout.buffer is not None or state.layout.overlap
    if has_draws and not has_buffer and not list_marker_columns(state.table.data):
        return {}
    encoders = {
        role: RoleListEncoder() for role in (["buffered"] if has_draws else LONG_FORM_ROLES)
    }
    implicit_train_splits = []
    for split_index in track_progress(state.split_indices, "Listing roles"):
        partition = state.plan[split_index]
        for role, encoder in encoders.items():
            if role == "train" and partition.listed_train is None:
                implicit_train_splits.append(split_index)
            else:
                encoder.add_split(split_index, getattr(partition, role))
    # If train_in exists, it must cover every split.
    if len(implicit_train_splits) < len(state):
        for split_index in implicit_train_splits:
            encoders["train"].add_split(split_index, state.plan[split_index].train)
    columns = {}
    for role, encoder in encoders.items():
        column = encoder.build_column(state.table.n_rows)
        if column is not None:
            columns[f"{role}_in"] = expand_to_source_rows(state, column)
    return columns


def decode_long_form(
    columns: Columns, units: Units, draws: BootstrapDraws | None
) -> PartitionBuilder:
    """Invert `encode_long_form`."""
    role_lists = {
        role: RoleListIndex(columns[f"{role}_in"])
        for role in LONG_FORM_ROLES
        if f"{role}_in" in columns
    }
    if draws is not None:
        return partial(_build_from_draws, draws, units, role_lists.get("buffered"))
    return partial(_build_from_lists, role_lists, units.table.n_rows)


def _build_from_lists(
    role_lists: dict[str, RoleListIndex], row_count: int, split_index: int
) -> Partition:
    rows = {role: index.find_rows(split_index) for role, index in role_lists.items()}
    return Partition(
        row_count,
        rows.get("test", EMPTY_INDICES),
        rows.get("validation", EMPTY_INDICES),
        rows.get("buffered", EMPTY_INDICES),
        rows.get("train"),
    )


def _build_from_draws(
    draws: BootstrapDraws, units: Units, buffered_lists: RoleListIndex | None, split_index: int
) -> Partition:
    partition = units.to_rows(draws.build_partition(split_index))
    if buffered_lists is None:
        return partition
    buffered = buffered_lists.find_rows(split_index)
    test = partition.test[~np.isin(partition.test, buffered)]
    train = partition.train[~np.isin(partition.train, buffered)]
    return Partition(partition.size, test, EMPTY_INDICES, buffered, train)


class RoleListEncoder:
    """Run-length encodes one role as ranges (row, first split, last split)."""

    def __init__(self) -> None:
        self._pending_rows: dict[int, Ints] = {}
        self._pending_count = 0
        self._range_batches: list[Ints] = []

    def add_split(self, split_index: int, rows: Ints) -> None:
        """Add the `rows` that have the role in this split. A row may repeat."""
        if not len(rows):
            return
        self._pending_rows[split_index] = rows
        self._pending_count += len(rows)
        if (
            self._pending_count > MAX_PENDING_INDICES
            or len(self._pending_rows) > MAX_PENDING_SPLITS
        ):
            self._flush()

    def build_column(self, row_count: int) -> Column | None:
        """Return each row's list as text, with null for an empty list. Return None if all are."""
        if self._pending_rows:
            self._flush()
        if not self._range_batches:
            return None
        rows, firsts, lasts = _merge_ranges(np.hstack(self._range_batches))
        first_text = pa.array(firsts).cast(TEXT)
        last_text = pa.array(lasts).cast(TEXT)
        range_text = pc.binary_join_element_wise(first_text, last_text, pa.scalar("..", TEXT))
        items = pc.if_else(firsts == lasts, first_text, range_text)
        counts = np.bincount(rows, minlength=row_count)
        lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(counts)), items)
        return pc.if_else(counts > 0, pc.binary_join(lists, pa.scalar(" ", TEXT)), None)

    def _flush(self) -> None:
        row_sets = list(self._pending_rows.values())
        split_indices = np.repeat(list(self._pending_rows), [len(rows) for rows in row_sets])
        ranges = np.array([np.concatenate(row_sets), split_indices, split_indices], dtype=np.int32)
        self._range_batches.append(_merge_ranges(ranges))
        self._pending_rows = {}
        self._pending_count = 0
        if sum(batch.shape[1] for batch in self._range_batches) > MAX_RANGES:
            merged = _merge_ranges(np.hstack(self._range_batches))
            self._range_batches = [merged]
            hint = Message(
                t"Save fewer splits{Option('', python=', as in splits[:100]')}, or use a "
                t"smaller buffer."
            )
            # The lower limit avoids merging all batches again at every later flush.
            check_limit(merged.shape[1], MAX_RANGES * 4 // 5, "listed roles", hint)


def _merge_ranges(ranges: Ints) -> Ints:
    """Sort the (3, n) `ranges` by row and first split, and merge the adjacent ones."""
    order = np.argsort(ranges[0].astype(np.int64) << 32 | ranges[1])
    rows, firsts, lasts = ranges[:, order]
    is_start = np.append(True, (rows[1:] != rows[:-1]) | (firsts[1:] != lasts[:-1] + 1))
    is_end = np.roll(is_start, -1)
    return np.array([rows[is_start], firsts[is_start], lasts[is_end]])


class RoleListIndex:
    """An interval index over one long-form column. A query costs about the size of its result.

    Ranges are bucketed by length, within a factor of 8, and sorted by their first split. A range
    that contains a split then starts at most its bucket's maximum length before that split.

    >>> RoleListIndex(pa.array(["0..2", None, "1 1 5"])).find_rows(1)
    array([0, 2, 2])
    """

    def __init__(self, column: Column) -> None:
        lists = pc.ascii_split_whitespace(pa.chunked_array(column).combine_chunks().cast(TEXT))
        rows = np.asarray(pc.list_parent_indices(lists))
        ranges = pc.split_pattern(pc.list_flatten(lists), "..", max_splits=1)
        endpoints = np.asarray(ranges.values.cast(pa.int64()))
        offsets = np.asarray(ranges.offsets)
        firsts = endpoints[offsets[:-1]]
        lasts = endpoints[offsets[1:] - 1]
        lengths = (lasts - firsts).clip(0) + 1
        exponents = np.ceil(np.log2(lengths) / 3).astype(int)
        self._buckets = []
        for exponent in np.unique(exponents).tolist():
            indices = np.flatnonzero(exponents == exponent)
            indices = indices[np.argsort(firsts[indices], kind="stable")]
            self._buckets.append((8**exponent, rows[indices], firsts[indices], lasts[indices]))

    def find_rows(self, split_index: int) -> Ints:
        """Return the sorted rows whose lists contain `split_index`, once per occurrence."""
        matches = [EMPTY_INDICES]
        for max_length, rows, firsts, lasts in self._buckets:
            start, stop = firsts.searchsorted([split_index - max_length + 1, split_index + 1])
            matches.append(rows[start:stop][lasts[start:stop] >= split_index])
        return np.sort(np.concatenate(matches))
