import numpy as np
import pandas as pd
import pytest
from scipy import stats

import splitgeo as sg


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_agrees_with_scipy_on_skewed_data(method):
    values = np.random.default_rng(0).lognormal(sigma=1.2, size=60)
    actual = sg.bootstrap_interval(values, np.mean, method=method, n_resamples=20_000)
    expected = stats.bootstrap(
        (values,), np.mean, method=method, n_resamples=50_000, random_state=0
    )
    np.testing.assert_allclose(list(actual), expected.confidence_interval, rtol=0.015)
    assert actual.standard_error == pytest.approx(expected.standard_error, rel=0.02)


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_copies_within_groups_add_no_precision(method):
    values = np.random.default_rng(0).normal(size=40)
    single = sg.bootstrap_interval(values, np.mean, method=method, n_resamples=200)
    groups = np.repeat(np.arange(40), 9)
    copied = sg.bootstrap_interval(
        values[groups], np.mean, groups=groups, method=method, n_resamples=200
    )
    np.testing.assert_allclose(list(copied), list(single))


def test_blocks_widen_the_interval_for_house_prices(ames):
    def compute_mean_price(rows):
        return rows["Sale_Price"].mean()

    by_row = sg.bootstrap_interval(ames, compute_mean_price, n_resamples=100)
    by_block = sg.bootstrap_interval(
        ames, compute_mean_price, blocks=sg.HexGrid("1 km"), n_resamples=100
    )
    assert by_block.standard_error > 3 * by_row.standard_error
    assert "blocks" in repr(by_block)


def test_a_series_is_matched_by_label():
    kinds = pd.Series(["a"] * 51 + ["b"] * 49)
    result = sg.bootstrap_interval(kinds, lambda rows: rows.value_counts(), n_resamples=200)
    assert result.low["a"] < 45 < 55 < result.high["b"]


def test_invalid_input_raises():
    values = np.arange(30.0)
    with pytest.raises(ValueError, match="confidence=95"):
        sg.bootstrap_interval(values, np.mean, confidence=95)
    with pytest.raises(TypeError, match="not a function"):
        sg.bootstrap_interval(values, "mean")
    with pytest.raises(ValueError, match="missing or infinite"):
        sg.bootstrap_interval(values, lambda rows: np.nan)
    with pytest.warns(sg.SplitWarning, match="3 groups"):
        sg.bootstrap_interval(values, np.mean, groups=values % 3, n_resamples=20)


def test_correlated_adjacent_blocks_widen_the_interval():
    xy = np.indices((8, 8)).reshape(2, -1).T + 0.5
    smooth = np.sin(xy[:, 0] / 2) + np.cos(xy[:, 1] / 2)
    options = {"blocks": sg.SquareGrid(1), "geometry": xy, "n_resamples": 4000}
    rough = np.random.default_rng(0).permutation(smooth)
    wide, narrow = (
        np.ptp([*sg.bootstrap_interval(v, np.mean, **options)]) for v in (smooth, rough)
    )
    assert narrow == pytest.approx(2 * stats.t.ppf(0.975, 63) * stats.sem(rough), rel=0.15)
    assert wide > 1.5 * narrow


def test_vectorized_and_looped_statistics_agree():
    values = np.random.default_rng(0).lognormal(size=1301)
    options = {"method": "bca", "n_resamples": 200}
    vectorized = sg.bootstrap_interval(values, np.mean, **options)
    looped = sg.bootstrap_interval(pd.Series(values), lambda rows: rows.mean(), **options)
    np.testing.assert_allclose(list(vectorized), list(looped))
