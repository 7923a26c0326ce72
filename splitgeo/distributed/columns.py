"""Interpret a column of a Dask frame as classes or as numbers, by the in-memory rules."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import check_limit
from splitgeo.base.options import is_count
from splitgeo.base.values import to_floats, validate_no_missing
from splitgeo.data.strata import DEFAULT_BINS, MAX_CLASS_CODES, QuantileBins, to_measurements
from splitgeo.data.table import build_empty_data_error
from splitgeo.distributed.chunks import Chunk, ChunkedFrame
from splitgeo.distributed.graphs import collect_lists
from splitgeo.splits.summary import sum_arrays

#: About this many evenly ranked values bracket the exact quantiles.
PIVOT_COUNT = 1 << 15
MAX_CLASSES = 200_000


def require_floats(values: pd.Series) -> Floats:
    """Convert a column that is known to be numeric."""
    floats = to_floats(values)
    assert floats is not None
    return floats


class _ColumnProfile(NamedTuple):
    """A row count and, for a numeric column, enough distinct values to infer its type."""

    row_count: int
    distinct_values: Floats | None


@dataclass(frozen=True, eq=False)
class DistributedColumn:
    """A column of a Dask frame. `take` and `searchsorted` behave as on its sorted values."""

    source: ChunkedFrame
    name: Hashable
    _ranks_cache: dict[bytes, Ints] = field(default_factory=dict)

    @cached_property
    def is_continuous(self) -> bool:
        """Whether the values are measurements, as opposed to classes or class codes."""
        distinct_values = self._profile.distinct_values
        if distinct_values is None:
            return False
        return to_measurements(np.resize(distinct_values, min(len(self), 999))) is not None

    @property
    def typical_value(self) -> float:
        """A value within the range of a numeric column."""
        distinct_values = self._profile.distinct_values
        assert distinct_values is not None
        return float(np.median(distinct_values[np.isfinite(distinct_values)]))

    def count_classes(self) -> pd.Series:
        """Count the rows with each value, sorted by value."""
        count_values = partial(_count_values, self.name)
        return self.source.map_reduce(count_values, _merge_class_counts, [self.name])

    def compute_bins(self, stratify: bool | str | int) -> QuantileBins | None:
        """Compute the quantile bins for `stratify`, or return None for a column of classes."""
        if stratify == "classes" or self._profile.distinct_values is None:
            return None
        if is_count(stratify):
            bin_count = int(stratify)
        elif self.is_continuous:
            bin_count = DEFAULT_BINS
        else:
            return None
        return QuantileBins.from_sorted(self, bin_count)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return self._profile.row_count

    def searchsorted(self, values: Floats, side: str) -> Ints:
        key = values.tobytes()
        if key not in self._ranks_cache:
            rank = partial(_rank_values, self.name, values)
            self._ranks_cache[key] = self.source.map_reduce(rank, sum_arrays, [self.name])
        left_ranks, right_ranks = self._ranks_cache[key]
        return right_ranks if side == "right" else left_ranks

    def take(self, ranks: Ints) -> Floats:
        """Select by rank. Only the few values between the two enclosing pivots are fetched."""
        pivots = self._pivots
        left_ranks = self.searchsorted(pivots, "left")
        right_ranks = self.searchsorted(pivots, "right")
        upper_pivots = np.searchsorted(right_ranks, ranks, "right")
        values = pivots[upper_pivots]
        offsets = left_ranks[upper_pivots] - ranks
        is_between = offsets > 0

        intervals = np.unique(upper_pivots[is_between])
        lower_bounds = np.append(-np.inf, pivots)[intervals]
        select = partial(_select_between, self.name, lower_bounds, pivots[intervals])
        fetched = np.sort(np.concatenate(self._collect(select)))
        values[is_between] = fetched[(np.searchsorted(fetched, values) - offsets)[is_between]]
        return values

    @cached_property
    def _pivots(self) -> Floats:
        select = partial(_select_pivots, self.name, len(self) // PIVOT_COUNT + 1)
        return np.unique(np.concatenate(self._collect(select)))

    @cached_property
    def _profile(self) -> _ColumnProfile:
        profiles = self._collect(partial(_profile_chunk, self.name))
        if not profiles:
            raise build_empty_data_error()
        row_counts, distinct_values = zip(*profiles, strict=True)
        if any(values is None for values in distinct_values):
            return _ColumnProfile(sum(row_counts), None)
        return _ColumnProfile(sum(row_counts), np.unique(np.concatenate(distinct_values)))

    def _collect[Value](self, function: Callable[[Chunk], Value]) -> list[Value]:
        return collect_lists(self.source.map_chunks(function, [self.name]))


def _count_values(name: Hashable, chunk: Chunk) -> pd.Series:
    return chunk.get_column(name).value_counts()


def _merge_class_counts(counts: list[pd.Series]) -> pd.Series:
    merged = pd.concat(counts).groupby(level=0, observed=True).sum()
    check_limit(len(merged), MAX_CLASSES, "classes of y", "Omit y, or merge classes.")
    return merged[merged > 0]


def _profile_chunk(name: Hashable, chunk: Chunk) -> _ColumnProfile:
    values = to_floats(chunk.get_column(name))
    distinct_values = None if values is None else pd.unique(values)[: MAX_CLASS_CODES + 2]
    return _ColumnProfile(len(chunk.frame), distinct_values)


def _read_sorted(name: Hashable, chunk: Chunk) -> Floats:
    column = chunk.get_column(name)
    values = require_floats(column)
    validate_no_missing(column, ~np.isfinite(values), f"The column {name!r}")
    return np.sort(values)


def _select_pivots(name: Hashable, step: int, chunk: Chunk) -> Floats:
    return _read_sorted(name, chunk)[::-step].copy()


def _rank_values(name: Hashable, values: Floats, chunk: Chunk) -> Ints:
    sorted_values = _read_sorted(name, chunk)
    return np.array([sorted_values.searchsorted(values, side) for side in ("left", "right")])


def _select_between(
    name: Hashable, lower_bounds: Floats, upper_bounds: Floats, chunk: Chunk
) -> Floats:
    sorted_values = _read_sorted(name, chunk)
    starts = sorted_values.searchsorted(lower_bounds, "right")
    stops = sorted_values.searchsorted(upper_bounds)
    intervals = [sorted_values[start:stop] for start, stop in zip(starts, stops, strict=True)]
    return np.concatenate([sorted_values[:0], *intervals])
