import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import splitgeo as sg
from tests.brute_force import to_lists

DAYS = pd.date_range("2024-01-01", periods=100)


def test_rolling_and_expanding_windows():
    slices = to_lists(sg.TimeSlices(36, 12).split(range(100)))
    assert len(slices) == 53
    assert slices[0] == (list(range(36)), list(range(36, 48)))
    assert slices[-1] == (list(range(52, 88)), list(range(88, 100)))
    growing = to_lists(sg.TimeSlices(36, 12, fixed_window=False).split(range(100)))
    assert growing[-1][0] == list(range(88))


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS.date,
        DAYS.strftime("%Y-%m-%d"),
        DAYS.to_period("D"),
        pd.Categorical(DAYS),
        pd.array(DAYS.date, dtype="date32[pyarrow]"),
    ],
    ids=lambda times: str(times.dtype),
)
def test_durations_equal_counts_on_daily_data(times):
    table = pd.DataFrame({"day": times})
    expected = to_lists(sg.TimeSlices(36, 12, step=2, gap=3).split(table))
    for step in (2, "2D", np.timedelta64(2, "D")):
        method = sg.TimeSlices("36D", pd.Timedelta(days=12), step=step, gap="3 days", time="day")
        assert to_lists(method.split(table)) == expected


@pytest.mark.parametrize("frequency", ["MS", "ME"])
def test_calendar_durations(frequency):
    table = pd.DataFrame(
        index=pd.date_range("2019-01-01", periods=60, freq=frequency, name="month")
    )
    by_date = sg.TimeSlices("2 years", "1Y", step="12 months", time="month")
    assert to_lists(by_date.split(table)) == to_lists(sg.TimeSlices(24, 12, step=12).split(table))


def test_last_field_season_is_tested():
    days = pd.date_range("2015-01-01", "2020-12-31")
    summers = pd.DataFrame({"t": days[days.month.isin([6, 7, 8])]})
    folds = sg.make_splits(summers, sg.TimeSlices("3 years", "1 year", step="1 year", time="t"))
    assert [set(split.test_data["t"].dt.year) for split in folds] == [{2018}, {2019}, {2020}]


@pytest.mark.parametrize("start", ["2020-03-20", "2020-10-15"])
def test_week_has_seven_days_across_daylight_saving(start):
    table = pd.DataFrame({"t": pd.date_range(start, periods=30, tz="Europe/Berlin")})
    by_date = sg.TimeSlices("1 week", "7d", time="t")
    assert to_lists(by_date.split(table)) == to_lists(sg.TimeSlices(7, 7).split(table))


@given(st.lists(st.integers(0, 40), min_size=30, max_size=80), st.integers(1, 3), st.integers(0, 2))
def test_slices_of_shuffled_rows_with_shared_times(times, step, gap):
    times = np.array(times)
    distinct = np.unique(times)
    expected = [
        tuple(
            np.flatnonzero(np.isin(times, distinct[a:b]))
            for a, b in [(s, s + 3), (s + 3 + gap, s + 5 + gap)]
        )
        for s in range(0, len(distinct) - 4 - gap, step)
    ]
    method = sg.TimeSlices(3, 2, time="t", step=step, gap=gap)
    if expected:
        assert to_lists(method.split(pd.DataFrame({"t": times}))) == to_lists(expected)
    else:
        with pytest.raises(ValueError, match="longer than the series"):
            method.split(pd.DataFrame({"t": times}))


@pytest.mark.parametrize("gap", [5, "5D"])
def test_holdout_keeps_dates_whole_and_leaves_gaps(gap):
    table = pd.DataFrame({"day": DAYS.repeat(3)}).sample(frac=1, random_state=0)
    split = sg.initial_split(table, sg.TimeHoldout(61, validation_size=0.1, time="day", gap=gap))
    for rows, days in [
        (split.train_data, DAYS[:60]),
        (split.validation_data, DAYS[65:75]),
        (split.test_data, DAYS[80:]),
    ]:
        assert sorted(rows["day"]) == list(days.repeat(3))
    assert (split.roles == "unused").sum() == 30


@pytest.mark.parametrize(
    ("method", "times", "message"),
    [
        (sg.TimeHoldout(time="t"), [1, 2, None, 4], "'t' is missing in 1 row"),
        (sg.TimeHoldout(time="t"), ["01/02/2024"] * 4, "01/02/2024"),
        (sg.TimeHoldout(time="t"), [7] * 4, "no earlier time"),
        (sg.TimeHoldout(time="t", gap="9D"), DAYS[:4], "shorten the gap"),
        (sg.TimeSlices("2D", time="t"), [1, 2, 3, 4], "not dates"),
        (sg.TimeSlices("9D", time="t"), DAYS[:4], "longer than the series"),
        (sg.TimeSlices("2D", time="t"), DAYS[[0, 1, 2, 9, 10]], "no rows to train or test"),
        (sg.TimeSlices("2D", step="1ms", time="t"), DAYS, "limit"),
    ],
)
def test_invalid_times_raise(method, times, message):
    with pytest.raises(ValueError, match=message):
        method.split(pd.DataFrame({"t": times}))


@pytest.mark.parametrize("window", [0, 1.5, "soon", "-3D", "0D", "12", None])
def test_invalid_windows_raise(window):
    with pytest.raises(ValueError, match="initial="):
        sg.TimeSlices(window)


def test_location_and_time_are_held_out_together():
    readings = pd.DataFrame([(p, s) for p in range(6) for s in "abc"], columns=["logger", "season"])
    scheme = sg.SpaceTime(
        sg.Grouped(sg.KFold(3), by="logger"), sg.Grouped(sg.KFold(3), by="season")
    )
    splits = sg.make_splits(readings, scheme)
    assert scheme.get_n_splits(readings) == 9
    assert [(len(split.test), len(split.train)) for split in splits] == [(2, 8)] * 9
    for split in splits:
        for name in readings:
            assert not set(split.train_data[name]) & set(split.test_data[name])


def test_location_with_no_rows_in_a_period_yields_no_split():
    readings = pd.DataFrame(
        [(p, s) for p in range(4) for s in "abc"], columns=["logger", "season"]
    )[2:]
    scheme = sg.SpaceTime(*(sg.Grouped(sg.LeaveOneOut(), by=name) for name in readings))
    assert scheme.get_n_splits(readings) == 10
    assert [test.tolist() for _, test in scheme.split(readings)] == [[row] for row in range(10)]


def test_a_date_offset_step_is_limited_before_the_slices_are_listed():
    data = pd.DataFrame({"date": pd.date_range("2000-01-01", periods=200)})
    scheme = sg.TimeSlices("2D", "2D", step=pd.DateOffset(seconds=1), time="date")
    with pytest.raises(sg.InputError, match="time slices are more than the limit"):
        sg.make_splits(data, scheme)
