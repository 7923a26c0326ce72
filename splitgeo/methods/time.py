"""Time-based splits, which test on later rows: TimeHoldout and TimeSlices."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
import pandas as pd

from splitgeo.base.arrays import EMPTY_INDICES, Ints
from splitgeo.base.errors import InputError, check_limit
from splitgeo.base.options import check_size, count_held_out_rows
from splitgeo.base.tags import Facts
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Method
from splitgeo.core.units import Units
from splitgeo.methods.timeline import (
    ParsedWindow,
    Timeline,
    TimePositions,
    TimeWindow,
    parse_window,
)

MAX_TIME_STEPS = 10_000_000


@dataclass(repr=False, eq=False)
class TimeHoldout(Method):
    """Test on the latest rows. Rows with the same time stay in the same subset.

    Args:
        test_size: The fraction or number of test rows, matched as closely as tied times allow.
        time: A column or index level of dates or numbers. Defaults to the row order.
        validation_size: As `test_size`, for a validation set between training and test.
        gap: The interval left unused before each held-out subset: a count of distinct times, or a
            duration such as "30D".

    See also:
        `TimeSlices`, and `SpaceTime` to hold out locations too.

    Examples:
        >>> next(TimeHoldout(2, gap=1).split(range(6)))
        (array([0, 1, 2]), array([4, 5]))
    """

    test_size: float = 0.25
    _: KW_ONLY
    time: object = None
    validation_size: float | None = None
    gap: TimeWindow = 0

    def facts(self) -> Facts:
        return Facts(follows_time=True, keeps_groups=False).reading("time", self.time)

    def check_options(self) -> None:
        check_size("test_size", self.test_size)
        if self.validation_size is not None:
            check_size("validation_size", self.validation_size)
        parse_window("gap", self.gap, minimum=0)

    def known_n_splits(self) -> int:
        return 1

    def divide(self, units: Units) -> Plan:
        timeline = Timeline.from_table(units.table, self.time)
        gap = parse_window("gap", self.gap, minimum=0)
        sizes = count_held_out_rows(
            units.n_rows, test_size=self.test_size, validation_size=self.validation_size
        )
        rows_before = np.append(0, np.cumsum(np.bincount(timeline.ranks, units.sizes)))
        stop = len(timeline)
        held_out = []
        # Work backward from the end: the test set first, then the validation set.
        for index, size in enumerate(sizes):
            min_start = len(sizes) - index
            if stop <= min_start:
                raise self._build_short_series_error(timeline)
            candidate_sizes = rows_before[stop] - rows_before[min_start:stop]
            start = min_start + int(np.argmin(np.abs(candidate_sizes - size)))
            held_out.append(timeline.get_rows(start, stop))
            gap_start = timeline.shift_positions(timeline.get_positions(start), gap, -1)
            stop = int(gap_start.index[0])
        if stop < 1:
            raise self._build_short_series_error(timeline)
        validation = held_out[1] if len(held_out) > 1 else EMPTY_INDICES
        train = timeline.get_rows(0, stop)
        partition = Partition(units.count, held_out[0], validation, listed_train=train)
        return Plan.of([partition], units, kind="time", times=timeline.row_times)

    def _build_short_series_error(self, timeline: Timeline) -> InputError:
        return InputError(
            f"{self!r} leaves no earlier time to train on: the data has {timeline}.",
            "Hold out fewer rows, shorten the gap, or use a longer series.",
        )


@dataclass(repr=False, eq=False)
class TimeSlices(Method):
    """Rolling-origin evaluation: train on a time window, and test on the window that follows.

    Each window is a count of distinct times, or a duration such as "90D" or "2 years". Only
    splits whose test window fits in the series are generated.

    Args:
        initial: The training window.
        horizon: The test window.
        time: A column or index level of dates or numbers. Defaults to the row order.
        fixed_window: If False, the training window expands from the start of the series.
        step: The interval between the origins of consecutive splits.
        gap: The interval left unused between training and test.

    See also:
        `TimeHoldout`, and `SpaceTime` to hold out locations too.

    Examples:
        >>> list(TimeSlices(3, 2).split(range(6)))
        [(array([0, 1, 2]), array([3, 4])), (array([1, 2, 3]), array([4, 5]))]
    """

    initial: TimeWindow
    horizon: TimeWindow = 1
    _: KW_ONLY
    time: object = None
    fixed_window: bool = True
    step: TimeWindow = 1
    gap: TimeWindow = 0

    def facts(self) -> Facts:
        return Facts(follows_time=True, keeps_groups=False).reading("time", self.time)

    def check_options(self) -> None:
        self._parse_windows()

    def divide(self, units: Units) -> Plan:
        timeline = Timeline.from_table(units.table, self.time)
        initial, horizon, step, gap = self._parse_windows()
        first_origin = timeline.shift_positions(timeline.get_positions(0), initial)
        origins = _compute_origins(timeline, first_origin, step)
        test_starts = timeline.shift_positions(origins, gap)
        test_stops = timeline.shift_positions(test_starts, horizon)
        train_starts = timeline.shift_positions(origins, initial, -1).index.clip(0)
        train_starts[:1] = 0  # Adding and then subtracting months can change the day.
        if not self.fixed_window:
            train_starts[:] = 0
        is_complete = test_stops.index <= len(timeline)
        if not is_complete.any():
            raise InputError(
                f"The windows of {self!r} are longer than the series, which has {timeline}.",
                "Shorten initial, gap or horizon, or pass them as counts of distinct times.",
            )
        has_empty_window = (train_starts == origins.index) | (test_starts.index == test_stops.index)
        is_empty = is_complete & has_empty_window
        if is_empty.any():
            raise InputError(
                f"{self!r} has no rows to train or test on in {is_empty.sum():,} of its splits, "
                f"the first with its origin at {origins.time[is_empty][0]}.",
                "Lengthen the windows, or pass them as counts of distinct times.",
            )
        bounds = np.column_stack([train_starts, origins.index, test_starts.index, test_stops.index])
        build = partial(_build_slice, timeline, bounds[is_complete])
        return Plan(int(is_complete.sum()), build, units, "time", times=timeline.row_times)

    def _parse_windows(self) -> list[ParsedWindow]:
        return [
            parse_window("initial", self.initial),
            parse_window("horizon", self.horizon),
            parse_window("step", self.step),
            parse_window("gap", self.gap, minimum=0),
        ]


def _compute_origins(timeline: Timeline, first: TimePositions, step: ParsedWindow) -> TimePositions:
    """Return the end of each training window, from `first` at intervals of `step`."""
    if first.index[0] >= len(timeline):
        return first[:0]
    if isinstance(step, int):
        later = timeline.get_positions(np.arange(first.index[0] + step, len(timeline), step))
        return TimePositions(np.append(first.index, later.index), first.time.append(later.time))
    timeline.validate_duration(step)
    start = first.time[0]
    last = timeline.times[-1]
    if isinstance(step, pd.Timedelta):
        count = (last - start) // step + 1
        check_limit(count, MAX_TIME_STEPS, "time slices", "Use a longer step.")
        times = start + pd.to_timedelta(np.arange(count) * step.to_timedelta64())
    else:
        # Add multiples of `step` to the start: adding a month at a time drifts from the 31st.
        count = (last - start) // (start + step - start) + 1
        # Steps can differ in length, so `count` is only an estimate until it is confirmed.
        if count > MAX_TIME_STEPS and start + MAX_TIME_STEPS * step <= last:
            check_limit(count, MAX_TIME_STEPS, "time slices", "Use a longer step.")
        origins = [start]
        while (next_origin := start + len(origins) * step) <= last:
            origins.append(next_origin)
        times = pd.Index(origins)
    return TimePositions(timeline.times.searchsorted(times), times)


def _build_slice(timeline: Timeline, bounds: Ints, index: int) -> Partition:
    train_start, train_stop, test_start, test_stop = bounds[index]
    train = timeline.get_rows(train_start, train_stop)
    test = timeline.get_rows(test_start, test_stop)
    return Partition(len(timeline.ranks), test, listed_train=train)
