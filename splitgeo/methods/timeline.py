"""The time order of rows, and windows measured in counts of times or in durations."""

import re
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Bools, Ints, find_representatives
from splitgeo.base.errors import InputError, format_count
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_count, is_count
from splitgeo.base.values import (
    describe_rows,
    encode_values,
    to_column,
    to_floats,
    validate_no_missing,
)
from splitgeo.core.units import argsort_codes
from splitgeo.data.table import Table

type TimeWindow = int | str | timedelta | np.timedelta64 | pd.DateOffset
#: A count of distinct times, or a duration.
type ParsedWindow = int | pd.Timedelta | pd.DateOffset

CALENDAR_PATTERN = re.compile(r"(\d+)\s*(?:(M|MS|mo|[Mm]onths?)|[Yy]|YS|[Yy]ears?)")
#: (pattern, replacement) for the unit spellings that pandas deprecates or rejects.
UNIT_ALIASES = [(r"(?<=[\d ])d$", "D"), (r"(?<=[\d ])(w|[Ww]eeks?)$", "W")]


def parse_window(name: str, window: TimeWindow, minimum: int = 1) -> ParsedWindow:
    """Return a count of distinct times as an int, or a duration that can be added to dates.

    With `minimum=0`, a count or duration of zero is valid.

    >>> parse_window("gap", 3), parse_window("gap", "90D"), parse_window("gap", "2 years")
    (3, Timedelta('90 days 00:00:00'), <DateOffset: months=24>)
    """
    # This test comes first, because numpy's timedelta64 is an integer type.
    is_duration = isinstance(window, str | timedelta | np.timedelta64 | pd.DateOffset)
    if not is_duration and is_count(window):
        check_count(name, window, minimum)
        return int(window)
    duration = None
    if isinstance(window, pd.DateOffset):
        duration = window
    elif isinstance(window, str) and (match := CALENDAR_PATTERN.fullmatch(window.strip())):
        duration = pd.DateOffset(months=int(match[1]) * (1 if match[2] else 12))
    elif is_duration and not str(window).strip().isdigit():
        if isinstance(window, str):
            for pattern, replacement in UNIT_ALIASES:
                window = re.sub(pattern, replacement, window)
        duration = pd.to_timedelta(window, errors="coerce")
    start = pd.Timestamp(2000, 1, 1)
    if pd.isna(duration) or start + duration < start or (minimum and start + duration == start):
        raise InputError(
            Message(t"{Option(name, window)} is neither a count of times nor a positive duration."),
            'Pass an integer, such as 12, or a duration, such as "90D" or "2 years".',
        )
    return duration


@dataclass(frozen=True)
class TimePositions:
    """Positions on a timeline: the number of distinct times before each, and its time."""

    index: Ints
    time: pd.Index

    def __getitem__(self, selection: Bools | slice) -> TimePositions:
        return TimePositions(self.index[selection], self.time[selection])


@dataclass(frozen=True, eq=False)
class Timeline:
    """The sorted `distinct_times` of a table, and each row's rank among them."""

    ranks: Ints
    distinct_times: pd.Index

    @classmethod
    def from_table(cls, table: Table, time: object) -> Timeline:
        """Build the timeline of a column of dates or numbers, or of row order if `time` is None."""
        if time is None:
            return RowOrderTimeline(np.arange(table.n_rows), pd.RangeIndex(table.n_rows))
        values = pd.Series(to_column(table.data.resolve_values(time, "time"), "time"))
        name = Message(t"{Option('time', time)}") if np.isscalar(time) else "time"
        validate_no_missing(values, values.isna().to_numpy(), name)
        values = _parse_times(values, name)
        ranks, _ = encode_values(values, name)
        return cls(ranks, pd.Index(values.iloc[find_representatives(ranks)]))

    @cached_property
    def times(self) -> pd.Index:
        """The times for measuring durations.

        Zoned times over two hours apart become local times, so that daylight saving does not
        change the length of a day.
        """
        times = self.distinct_times
        if getattr(times, "tz", None) and (times[1:] - times[:-1] > pd.Timedelta("2h")).all():
            return times.tz_localize(None)
        return times

    def __len__(self) -> int:
        return len(self.times)

    def __str__(self) -> str:
        count = format_count(len(self), "distinct time")
        return f"{count}, from {self.times[0]} to {self.times[-1]}"

    @property
    def row_times(self) -> pd.Index:
        return self.distinct_times[self.ranks]

    def get_rows(self, start: int, stop: int) -> Ints:
        """Return the sorted indices of the rows with `start <= rank < stop`."""
        return np.sort(self._row_order[self._row_offsets[start] : self._row_offsets[stop]])

    def get_positions(self, index: int | Ints) -> TimePositions:
        """Return the positions just before the distinct times with ranks `index`."""
        index = np.atleast_1d(index)
        return TimePositions(index, self.times[index.clip(0, len(self) - 1)])

    def shift_positions(
        self, positions: TimePositions, window: ParsedWindow, sign: int = 1
    ) -> TimePositions:
        """Shift by `sign * window`. A position past the end gets an index above `len(self)`."""
        if isinstance(window, int):
            return self.get_positions(positions.index + sign * window) if window else positions
        self.validate_duration(window)
        times = self.times
        last = times[-1]
        shifted = positions.time + sign * window
        # A window may pass the last time by the median spacing, times 1.11 for unequal months. It
        # may also pass it by an interval that had no rows one window earlier, such as a winter.
        is_seasonal_gap = times.searchsorted(positions.time) <= times.searchsorted(
            last - window, "right"
        )
        overshoots = shifted > last + 1.11 * self._median_spacing
        is_past_end = (positions.index >= len(self)) | (overshoots & ~is_seasonal_gap)
        index = times.searchsorted(shifted)
        index[is_past_end] += len(self) + 1
        return TimePositions(index, shifted)

    def validate_duration(self, duration: pd.Timedelta | pd.DateOffset) -> None:
        """Raise InputError if `duration` cannot be added to the times."""
        if self.times.dtype.kind not in ("M" if isinstance(duration, pd.DateOffset) else "mM"):
            raise InputError(
                f"The window {duration} is a duration, but the times are not dates: {self}.",
                Message(
                    t"Pass a count of distinct times, or name a column of dates with "
                    t"{Option('time')}."
                ),
            )

    @cached_property
    def _row_order(self) -> Ints:
        return argsort_codes(self.ranks)

    @cached_property
    def _row_offsets(self) -> Ints:
        """The number of rows before each distinct time, followed by the total."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.ranks))])

    @cached_property
    def _median_spacing(self) -> pd.Timedelta:
        return (self.times[1:] - self.times[:-1]).median() if len(self) > 1 else pd.Timedelta(0)


class RowOrderTimeline(Timeline):
    """A timeline whose times are the row indices, which need no sorting."""

    @property
    def row_times(self) -> pd.Index:
        return self.distinct_times

    def get_rows(self, start: int, stop: int) -> Ints:
        return self.ranks[start:stop]


def _parse_times(values: pd.Series, name: str) -> pd.Series:
    """Return `values` in a dtype that sorts chronologically. Text is parsed as ISO 8601."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        if values.dtype.ordered:
            return values
        values = values.astype(values.dtype.categories.dtype)
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.start_time
    if values.dtype.kind == "m":
        return values
    numbers = to_floats(values)
    if numbers is not None:
        validate_no_missing(values, ~np.isfinite(numbers), name)
        return values
    if values.dtype.kind == "M" and not isinstance(values.dtype, pd.ArrowDtype):
        return values
    dates = pd.to_datetime(values.astype(object), format="ISO8601", errors="coerce", utc=True)
    is_invalid = dates.isna().to_numpy()
    if is_invalid.any():
        raise InputError(
            Message(
                t"{name} holds values such as {values[is_invalid].iloc[0]!r} in "
                t"{describe_rows(values, is_invalid)}, which are not numbers or ISO 8601 dates "
                t"such as 2024-12-31."
            ),
            Message(
                t"Use that date format, or specify how to parse the dates with "
                t"{Option('dayfirst', python='pandas.to_datetime(format=)')}."
            ),
        )
    return dates.dt.tz_localize(None)
