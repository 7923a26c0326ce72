"""Sampling units: the rows, groups or blocks that a method assigns to subsets."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from splitgeo.base.arrays import EMPTY_INDICES, Floats, Ints, repeat_indices
from splitgeo.base.errors import (
    MAX_UNIT_STRATUM_CELLS,
    InputError,
    TooFewUnitsError,
    check_limit,
    format_count,
)
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import encode_values
from splitgeo.core.partition import Partition
from splitgeo.data.strata import Strata
from splitgeo.data.table import Table
from splitgeo.geo.locations import encode_locations


class Units:
    """The groups or blocks of a table's rows, indexed from 0 in sorted order.

    Attributes:
        table: The rows.
        count: The number of units.
        of_row: Each row's unit index.
        noun: The name of one unit in messages, such as "block".

    See also:
        `Method.divide`, which takes these.
    """

    are_rows = False

    def __init__(self, table: Table, count: int, of_row: Ints, noun: str = "group") -> None:
        self.table = table
        self.count = count
        self.of_row = of_row
        self.noun = noun

    @staticmethod
    def from_table(table: Table) -> Units:
        """Return the table's groups if it has any, else its rows."""
        if table.groups is None:
            return RowUnits(table)
        codes, names = encode_values(table.groups, "groups")
        return Units(table, len(names), codes)

    @staticmethod
    def from_groups_or_locations(table: Table) -> Units:
        """Return the table's groups if it has any, else its distinct locations, else its rows."""
        if table.groups is not None or table.locations is None:
            return Units.from_table(table)
        codes = encode_locations(table.locations)
        count = int(codes.max()) + 1
        return Units(table, count, codes, "place") if count < table.n_rows else RowUnits(table)

    def separates(self, codes: Ints) -> bool:
        """Whether any two rows with the same code, numbered from 0, are in different units."""
        unit_of_code = np.empty(codes.max() + 1, dtype=np.intp)
        unit_of_code[codes] = self.of_row
        return bool((unit_of_code[codes] != self.of_row).any())

    def with_table(self, table: Table) -> Self:
        """Return a copy that refers to `table`, which must have the same rows."""
        units = copy.copy(self)
        units.table = table
        return units

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Broadcast `values`, one for each unit, to the rows."""
        return values[self.of_row]

    @property
    def n_rows(self) -> int:
        """The total number of rows."""
        return self.table.n_rows

    @cached_property
    def sizes(self) -> Ints:
        """The number of rows in each unit."""
        return np.bincount(self.of_row, minlength=self.count)

    @cached_property
    def first_rows(self) -> Ints:
        """The lowest row index in each unit."""
        order, starts = self._row_ranges
        return order[starts]

    def require(self, needed: int, task: str, alternative: Option | None = None) -> None:
        """Raise InputError if `count < needed`.

        Args:
            needed: The minimum number of units.
            task: The start of the error message, such as "10 folds need".
            alternative: An option value to suggest, which would work with `count` units.
        """
        if self.count >= needed:
            return
        if alternative:
            hint: str = Message(t"Use {alternative}, or add more {self.noun}s.")
        else:
            hint = f"Add more {self.noun}s."
        error = TooFewUnitsError(
            f"{task} at least {format_count(needed, self.noun)}, "
            f"but the data has {format_count(self.count, self.noun)}.",
            hint,
        )
        error.task = task
        error.min_count = needed
        error.alternative = alternative
        raise error

    def require_folds(self, n_splits: int) -> None:
        """Raise TooFewUnitsError if `count < n_splits`."""
        alternative = Option("n_splits", self.count) if self.count > 1 else None
        self.require(n_splits, f"{n_splits:,} folds need", alternative)

    def mean(self, values: Floats) -> Floats:
        """Return each unit's mean of `values`, which has one float for each row. NaN is skipped."""
        is_valid = ~np.isnan(values)
        totals = np.bincount(self.of_row, np.where(is_valid, values, 0), self.count)
        valid_counts = np.bincount(self.of_row, is_valid, self.count)
        with np.errstate(invalid="ignore"):
            return totals / valid_counts

    def mode(self, codes: Ints) -> Ints:
        """Return each unit's most frequent code, the lowest on a tie.

        Args:
            codes: A non-negative integer for each row, or -1 for a missing value.
        """
        code_count = max(int(codes.max()) + 1, 1)
        pair_keys = self.of_row * code_count + codes
        pairs, frequencies = np.unique(pair_keys[codes >= 0], return_counts=True)
        pair_units, pair_codes = np.divmod(pairs, code_count)
        # One integer orders the pairs by frequency, then by descending code.
        priorities = frequencies * code_count + (code_count - 1 - pair_codes)
        best = np.full(self.count, -1)
        np.maximum.at(best, pair_units, priorities)
        return np.where(best < 0, -1, code_count - 1 - best % code_count)

    def count_strata(self, strata: Strata) -> Ints:
        """Return the row counts by unit and stratum, with shape (units, strata)."""
        stratum_count = len(strata.names)
        cell_count = self.count * stratum_count
        hint = "Stratify on fewer classes, or use larger groups or blocks."
        check_limit(cell_count, MAX_UNIT_STRATUM_CELLS, f"pairs of {self.noun} and stratum", hint)
        counts = np.bincount(self.of_row * stratum_count + strata.codes, minlength=cell_count)
        return counts.reshape(-1, stratum_count)

    def assign_strata(self, strata: Strata) -> Ints:
        """Return each unit's stratum: its most frequent class, or the quantile bin of its mean."""
        if strata.numbers is None:
            codes = self.mode(strata.codes)
            cause = f"the most frequent class of each is {strata.names[codes[0]]!r}"
        else:
            means = self.mean(strata.numbers)
            edges = np.quantile(means, np.linspace(0, 1, len(strata.names) + 1)[1:-1])
            codes = np.searchsorted(edges, means)
            cause = "their means fall in one bin"
        if codes.min() == codes.max():
            raise InputError(
                f"The {self.noun}s form a single stratum, as {cause}, so stratifying can have "
                "no effect.",
                f"Omit stratify, or pass as y whether each row's {self.noun} contains the rare "
                "class. Holdout and KFold need neither.",
            )
        return codes

    def get_rows(self, unit_indices: Ints) -> Ints:
        """Return the sorted rows of the units at `unit_indices`, which must be unique."""
        if len(unit_indices) == 0:
            return EMPTY_INDICES
        if 64 * len(unit_indices) > self.count:
            is_selected = np.zeros(self.count, dtype=bool)
            is_selected[unit_indices] = True
            return is_selected.take(self.of_row).nonzero()[0]
        # Selecting a few units, as leave-one-out does, must not cost a pass over every row.
        order, starts = self._row_ranges
        sizes = self.sizes[unit_indices]
        output_starts = np.cumsum(sizes) - sizes
        offsets = np.repeat(starts[unit_indices] - output_starts, sizes)
        return np.sort(order[offsets + np.arange(len(offsets))])

    def repeat_rows(self, counts: Ints) -> Ints:
        """Return the sorted rows, each repeated by its unit's element of `counts`."""
        return repeat_indices(self.spread(counts))

    def to_rows(self, partition: Partition) -> Partition:
        """Convert a partition of units to one of rows. A repeated unit repeats its rows."""
        train = partition.listed_train
        if train is not None:
            train = self.repeat_rows(np.bincount(train, minlength=self.count))
        return Partition(
            len(self.of_row),
            test=self.get_rows(partition.test),
            validation=self.get_rows(partition.validation),
            buffered=self.get_rows(partition.buffered),
            listed_train=train,
        )

    @cached_property
    def _row_ranges(self) -> tuple[Ints, Ints]:
        """The rows sorted by unit, and each unit's start offset in that order."""
        order = argsort_codes(self.of_row)
        return order, np.cumsum(self.sizes) - self.sizes


class RowUnits(Units):
    """One unit for each row, so that unit indices are row indices."""

    are_rows = True

    def __init__(self, table: Table, noun: str = "row") -> None:
        self.table = table
        self.count = table.n_rows
        self.noun = noun

    @cached_property
    def of_row(self) -> Ints:  # type: ignore[override]
        return np.arange(self.count)

    @cached_property
    def sizes(self) -> Ints:
        return np.ones(self.count, dtype=np.intp)

    @cached_property
    def first_rows(self) -> Ints:
        return self.of_row

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values

    def mean(self, values: Floats) -> Floats:
        return values

    def mode(self, codes: Ints) -> Ints:
        return codes

    def assign_strata(self, strata: Strata) -> Ints:
        return strata.codes

    def get_rows(self, unit_indices: Ints) -> Ints:
        return unit_indices

    def to_rows(self, partition: Partition) -> Partition:
        return partition


def argsort_codes(codes: Ints) -> Ints:
    """Stably argsort non-negative codes, downcast so that numpy can use its radix sort."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
