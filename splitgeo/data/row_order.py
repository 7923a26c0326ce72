"""Exact tests of whether one table contains another's rows in a different order.

A column is in order if it is a monotonic function of an original column, row by row. Rows are
permuted if a column has exactly an original column's values in another order, or if two columns
have exactly the joint ranks of two original columns, which no increasing transform changes.
"""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.data.features import convert_feature
from splitgeo.geo.locations import Locations

#: The number of rows on which two columns are compared before all rows are.
SAMPLE_SIZE = 256
#: Unrelated columns with 12 distinct values have the same joint ranks once in 12! = 5e8 times.
MIN_LEVELS = 12
#: The float64 rounding error of a linear rescaling, as a fraction of the column's range.
RESCALING_TOLERANCE = 1e-12


class ComparableColumn:
    """A column converted to floats. Classes are encoded in sorted order, as by an encoder."""

    def __init__(self, name: Hashable, values: pd.Series) -> None:
        self.name = name
        self.values = values

    @cached_property
    def numbers(self) -> Floats:
        numbers = convert_feature(self.values)
        if numbers is not None:
            return numbers
        try:
            codes = pd.factorize(self.values.astype(object), sort=True)[0]
        except TypeError:  # Unhashable values, such as lists, are no evidence of order.
            return np.zeros(len(self.values))
        return np.where(codes < 0, np.nan, codes)

    @cached_property
    def sample(self) -> Floats:
        return self.numbers[:: len(self.values) // SAMPLE_SIZE + 1]

    @cached_property
    def sorted_values(self) -> Floats:
        return np.sort(self.numbers[np.isfinite(self.numbers)])

    @cached_property
    def ranks(self) -> Ints:
        """Dense ranks from 0. Missing values share the highest."""
        return np.unique(self.numbers, return_inverse=True)[1]

    @cached_property
    def lowest_rows(self) -> Ints:
        """The rows with the lowest few ranks: the same set of rows after any permutation."""
        return np.flatnonzero(self.ranks < MIN_LEVELS)

    @property
    def is_mostly_unique(self) -> bool:
        return 2 * len(np.unique(self.sample)) > len(self.sample)

    @cached_property
    def has_many_levels(self) -> bool:
        """Whether it has more distinct values than classes or an axis of a square grid do."""
        level_count = 1 + int(np.count_nonzero(np.diff(self.sorted_values)))
        return level_count >= MIN_LEVELS and level_count**2 > 4 * len(self.values)

    @cached_property
    def has_distinctive_values(self) -> bool:
        """Whether no unrelated column can have the same values, by chance or by design.

        Ids, ranks, grid coordinates and normal scores can: all are symmetric about their center.
        """
        if not self.has_many_levels:
            return False
        sums = self.sorted_values + self.sorted_values[::-1]
        return bool(np.ptp(sums) > 1e-6 * np.ptp(self.sorted_values))

    def is_monotonic_in(self, original: ComparableColumn) -> bool:
        """Whether this column is an increasing or decreasing function of `original`, by row."""
        if self.values.array.equals(original.values.array):
            return True
        if not _is_monotonic(original.sample, self.sample):
            return False
        if np.array_equal(original.numbers, self.numbers):
            return True
        return _is_monotonic(original.numbers, self.numbers)

    @cached_property
    def decimal_count(self) -> int | None:
        """The number of decimals to which every value is rounded, if any."""
        for count in range(np.finfo(np.float32).precision):
            if np.array_equal(self.sorted_values.round(count), self.sorted_values):
                return count
        return None

    def has_same_values(self, original: ComparableColumn) -> bool:
        """Whether it contains exactly the values of `original`, in any order.

        They may have been cast to float32 or, if distinctive, rounded or linearly rescaled.
        """
        values = self.sorted_values
        expected = original.sorted_values
        if self.has_distinctive_values and _is_rescaled(values, expected):
            return True
        with np.errstate(over="ignore"):
            variants: list[np.ndarray] = [expected, expected.astype(np.float32)]
        if self.has_distinctive_values and self.decimal_count is not None:
            variants.append(expected.round(self.decimal_count))
        return len(values) > 0 and any(np.array_equal(values, variant) for variant in variants)


class ComparableCoordinate(ComparableColumn):
    """The rows' x or y. It is read lazily, because reading geometries is slow."""

    def __init__(self, locations: Locations, axis: int) -> None:
        self.name = None
        self._locations = locations
        self._axis = axis

    @cached_property
    def values(self) -> pd.Series:
        source = self._locations.source
        coordinates = source if source.ndim == 2 else shapely.bounds(source)
        return pd.Series(coordinates[:, self._axis])


def compare_order(
    columns: list[ComparableColumn], originals: list[ComparableColumn]
) -> tuple[ComparableColumn | None, bool]:
    """Return a permuted column, if any, and whether some column proves the rows to be in order."""
    originals_by_name = {column.name: column for column in originals if column.name is not None}
    unmatched = []
    is_confirmed = False
    for column in columns:
        original = originals_by_name.get(column.name)
        if original is not None and column.is_monotonic_in(original):
            is_confirmed = is_confirmed or column.is_mostly_unique
        elif original and column.has_distinctive_values and column.has_same_values(original):
            return column, is_confirmed
        else:
            unmatched.append(column)
    if is_confirmed:
        return None, True
    unordered = []
    for column in unmatched:
        if not any(map(column.is_monotonic_in, originals)):
            unordered.append(column)
        elif column.is_mostly_unique:
            return None, True
    return next(_iterate_permuted_columns(unordered, originals, originals_by_name), None), False


def _iterate_permuted_columns(
    columns: list[ComparableColumn],
    originals: list[ComparableColumn],
    originals_by_name: dict[Hashable, ComparableColumn],
) -> Iterator[ComparableColumn]:
    """Yield those of `columns`, none of which is in order, that are provably permuted."""
    for column in columns:
        if column.has_distinctive_values:
            candidates = originals
        elif column.name in originals_by_name and not isinstance(column.name, int):
            # Equal class counts need a shared name too. pandas' default 0, 1, ... is no such name.
            candidates = [originals_by_name[column.name]]
        else:
            continue
        if any(map(column.has_same_values, candidates)):
            yield column
    columns = [column for column in columns if column.has_many_levels]
    if len(columns) < 2:
        return
    originals = [column for column in originals if column.has_many_levels]
    # The joint ranks of a few rows are a hash key, so that only matching pairs are fully sorted.
    original_pairs = {
        _sort_joint_ranks(first, second, first.lowest_rows).tobytes(): (first, second)
        for first, second in permutations(originals, 2)
    }
    for first, second in combinations(columns, 2):
        pair = original_pairs.get(_sort_joint_ranks(first, second, first.lowest_rows).tobytes())
        # Any two pairs of monotonically related columns have the same joint ranks.
        if pair is None or second.is_monotonic_in(first) or first.is_monotonic_in(second):
            continue
        if np.array_equal(_sort_joint_ranks(first, second), _sort_joint_ranks(*pair)):
            yield first


def _sort_joint_ranks(
    first: ComparableColumn, second: ComparableColumn, rows: Ints | None = None
) -> Ints:
    selection = slice(None) if rows is None else rows
    return np.sort(first.ranks[selection] * len(first.ranks) + second.ranks[selection])


def _is_rescaled(values: Floats, original: Floats) -> bool:
    """Whether two sorted arrays differ only in scale and offset, up to float64 rounding."""
    if len(values) != len(original) or original[0] == original[-1]:
        return False
    normalized = (values - values[0]) / np.ptp(values)
    expected = (original - original[0]) / np.ptp(original)
    # An extreme value, such as a nodata value of -3.4e38, compresses all others to within the
    # tolerance. Unrelated columns would then match, so enough levels must remain far apart.
    level_count = 1 + np.count_nonzero(np.diff(normalized) > 1000 * RESCALING_TOLERANCE)
    if level_count < MIN_LEVELS:
        return False
    return np.allclose(normalized, expected, rtol=0, atol=RESCALING_TOLERANCE)


def _is_monotonic(x: Floats, y: Floats) -> bool:
    """Whether `y` is a monotonic function of `x` on the rows where both are finite."""
    is_valid = np.isfinite(x) & np.isfinite(y)
    order = np.flatnonzero(is_valid)[np.argsort(x[is_valid])]
    y_steps = np.diff(y[order])
    is_tied = np.diff(x[order]) == 0
    is_function = is_valid.any() and not y_steps[is_tied].any()
    return bool(is_function and ((y_steps >= 0).all() or (y_steps <= 0).all()))
