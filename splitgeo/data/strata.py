"""Converting a target to strata: classes as they are, continuous values by quantile bin."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeGuard

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import (
    MAX_STRATA,
    InputError,
    InputTypeError,
    check_limit,
    format_count,
    format_values,
)
from splitgeo.base.messages import Message, Option
from splitgeo.base.number_format import format_number
from splitgeo.base.options import is_count
from splitgeo.base.values import (
    Column,
    Values,
    encode_values,
    to_column,
    to_floats,
    validate_no_missing,
)
from splitgeo.data.containers import Container

DEFAULT_BINS = 5
MAX_CLASS_CODES = 32
Y_OPTION = Option("y", python="y")


@dataclass(frozen=True, eq=False)
class Strata:
    """Each row's stratum code. `numbers` is the target if the strata are quantile bins."""

    codes: Ints
    names: list[str]
    numbers: Floats | None = None

    @property
    def noun(self) -> str:
        return "class" if self.numbers is None else "quantile bin"

    @property
    def description(self) -> str:
        """The number of classes, or the number and ranges of bins."""
        bins = "" if self.numbers is None else f" ({'; '.join(self.names)})"
        return format_count(len(self.names), self.noun) + bins


def to_measurements(values: Column) -> Floats | None:
    """Return `values` as floats if they are continuous, or None if they are classes."""
    numbers = to_floats(values)
    if numbers is None:
        return None
    # The first rows identify most continuous columns without a pass over every row.
    for sample in (numbers[:1000], numbers):
        levels = pd.unique(sample)
        levels = levels[~np.isnan(levels)]
        if len(levels) > MAX_CLASS_CODES or (levels != np.round(levels)).any():
            return numbers
    return numbers if len(levels) > max(2, len(numbers) // 2) else None


def check_stratify(stratify: object, *, takes_columns: bool = False) -> None:
    """Raise InputError unless `stratify` is a bool, "classes", a bin count or allowed columns."""
    if isinstance(stratify, bool | np.bool_):
        return
    if isinstance(stratify, str) and stratify == "classes":
        return
    if is_count(stratify) and 2 <= stratify <= MAX_STRATA:
        return
    if takes_columns and is_column_list(stratify):
        return
    is_array = np.ndim(stratify) > 0 and not is_column_list(stratify)  # type: ignore[arg-type]
    option = f"stratify=<{type(stratify).__name__}>" if is_array else Option("stratify", stratify)
    if takes_columns and isinstance(stratify, str):
        hint = Message(t"To stratify on that column, use {Option('stratify', [stratify])}.")
    else:
        hint = Message(
            t"To stratify on a column, use {Option('stratify', True)} and pass that column as "
            t"{Y_OPTION}."
        )
    raise InputError(
        Message(
            t'{option} is not True, False, "classes" or a number of bins from 2 to {MAX_STRATA:,}.'
        ),
        hint,
    )


def is_column_list(stratify: object) -> TypeGuard[Sequence[str]]:
    """Whether `stratify` is a non-empty list of distinct column names."""
    return (
        isinstance(stratify, list | tuple)
        and all(isinstance(name, str) for name in stratify)
        and 0 < len(set(stratify)) == len(stratify)
    )


def read_column_strata(data: Container, names: Sequence[str]) -> list[Strata]:
    """Return the strata of each column in `names`."""
    return [
        _build_strata(data.column(name, "stratify"), True, f"The column {name!r}") for name in names
    ]


def read_strata(y: Values | None, stratify: bool | str | int) -> Strata | None:
    """Return the strata of `y` that `stratify` specifies, or None if it is false.

    >>> read_strata(np.array([0.0] * 6 + [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]), 4).names
    ['= 0', '1.5 to 4', '4 to 6.5']
    """
    if not stratify:
        return None
    if y is None:
        raise build_missing_target_error(Option("stratify", stratify))
    return _build_strata(to_column(y, "y"), stratify, "y")


def build_missing_target_error(subject: object) -> InputError:
    """Build the error for `subject`, an option or a splitter that needs `y`."""
    return InputError(
        Message(t"{subject} needs a target, but {Y_OPTION} was not given."),
        Message(t"Name the target column with {Option('y')}."),
    )


def find_focus_rows(y: Values | None, focus: object) -> Ints | None:
    """Return the rows where `y == focus`, or None if `focus` is None.

    >>> find_focus_rows(np.array([0, 1, 0, 1]), 1)
    array([1, 3])
    """
    if focus is None:
        return None
    check_focus(focus)
    if y is None:
        raise build_missing_target_error(Option("focus", focus))
    y = to_column(y, "y")
    codes, classes = pd.factorize(y)
    validate_no_missing(y, codes < 0, "y")
    is_focus_class = np.array([bool(label == focus) for label in classes])
    rows = np.flatnonzero(is_focus_class[codes])
    if len(rows) == 0:
        raise InputError(
            Message(t"{Option('focus', focus)} is not a class of {Y_OPTION}."),
            f"Choose from {format_values(classes)}.",
        )
    return rows


def check_focus(focus: object) -> None:
    """Raise InputTypeError unless `focus` is None or a scalar."""
    if focus is not None and not np.isscalar(focus):
        raise InputTypeError(
            f"focus is a {type(focus).__name__}, but must be one class of y.",
            "Pass that class, as in focus=1.",
        )


def _build_strata(values: Column, stratify: bool | str | int, name: str) -> Strata:
    subject = Y_OPTION if name == "y" else name
    if is_count(stratify):
        numbers = to_floats(values)
        if numbers is None:
            raise InputError(
                Message(
                    t"{Option('stratify', stratify)} cuts numbers into bins, but {subject} "
                    t"has {values.dtype} values."
                ),
                Message(t"Use {Option('stratify', True)} to treat them as classes."),
            )
    else:
        numbers = None if stratify == "classes" else to_measurements(values)
    if numbers is None:
        codes, classes = encode_values(values, name)
        check_limit(len(classes), MAX_STRATA, "classes", "Stratify on a coarser column.")
        strata = Strata(codes, [str(label) for label in classes])
    else:
        validate_no_missing(values, ~np.isfinite(numbers), name)
        strata = _bin_by_quantile(numbers, int(stratify) if is_count(stratify) else DEFAULT_BINS)
    if len(strata.names) < 2:
        raise InputError(
            Message(
                t"{subject} has a single stratum ({strata.names[0]}), so stratifying can have "
                t"no effect."
            ),
            "Do not stratify, or stratify on a column that varies.",
        )
    return strata


@dataclass(frozen=True, eq=False)
class QuantileBins:
    """Quantile bins, with a separate stratum for each value that fills over half a bin."""

    tied_values: Floats
    edges: Floats

    @classmethod
    def from_sorted(cls, sorted_values: Floats, n_bins: int) -> QuantileBins:
        """Compute the bins. Only a few values are read, so they need not be in memory."""
        count = len(sorted_values)
        half_bin_size = max(int(count / (2 * n_bins)), 2)
        candidates = np.unique(sorted_values.take(np.arange(0, count, half_bin_size)))
        starts = sorted_values.searchsorted(candidates, "left")
        frequencies = sorted_values.searchsorted(candidates, "right") - starts
        is_tied = frequencies > half_bin_size
        tied_offsets = np.append(0, np.cumsum(frequencies[is_tied]))
        untied_count = count - tied_offsets[-1]
        if untied_count == 0:
            return cls(candidates[is_tied], np.empty(0))
        # The edges are quantiles of the untied values, so their ranks skip the tied ones.
        bin_count = max(1, round(n_bins * untied_count / count))
        edge_ranks = np.linspace(0, untied_count - 1, bin_count + 1)
        ranks = np.unique([np.floor(edge_ranks), np.ceil(edge_ranks)]).astype(np.intp)
        preceding_ties = np.searchsorted(starts[is_tied] - tied_offsets[:-1], ranks, "right")
        rank_values = sorted_values.take(ranks + tied_offsets[preceding_ties])
        return cls(candidates[is_tied], np.interp(edge_ranks, ranks, rank_values))

    @property
    def names(self) -> list[str]:
        edges = [format_number(edge, 6) for edge in self.edges]
        ranges = [f"{low} to {high}" for low, high in pairwise(edges)]
        return [f"= {format_number(value, 6)}" for value in self.tied_values] + ranges

    def assign_codes(self, numbers: Floats) -> Ints:
        """Return each number's index into `names`."""
        codes = len(self.tied_values) + np.searchsorted(self.edges[1:-1], numbers)
        for code, value in enumerate(self.tied_values):
            codes[numbers == value] = code
        return codes


def _bin_by_quantile(numbers: Floats, n_bins: int) -> Strata:
    bins = QuantileBins.from_sorted(np.sort(numbers), n_bins)
    codes, occupied = encode_values(bins.assign_codes(numbers), "y")
    names = bins.names
    return Strata(codes, [names[code] for code in occupied], numbers)
