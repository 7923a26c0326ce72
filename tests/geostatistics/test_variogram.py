import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import splitgeo as sg
from splitgeo.datasets.fields import GaussianField
from splitgeo.geo.locations import Locations
from splitgeo.geostatistics.semivariance import sample_pairs


def simulate_field(seed, count=500, true_range=20, model="exponential", noise=0.3):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 100, (count, 2))
    field = GaussianField(true_range, 100, model=model, random_state=rng)
    return xy, field(*xy.T) + rng.normal(0, noise, count)


@pytest.fixture(scope="module")
def plots():
    return sg.datasets.make_forest(600)


def test_semivariance_and_range_agree_with_gstools():
    import gstools

    xy, values = simulate_field(1, 700)
    variogram = sg.autocorrelation_range(xy, values)
    lags, counts = (variogram.empirical.index.get_level_values(n).to_numpy() for n in range(2))
    distances = np.sort(pdist(xy))
    ends = np.cumsum(counts)
    edges = np.append(0, (distances[ends - 1] + distances[ends]) / 2)
    _, expected = gstools.vario_estimate(xy.T, values, edges)
    np.testing.assert_allclose(variogram.empirical.iloc[:, 0], expected)
    model = gstools.Stable(dim=2, alpha=variogram.table["shape"].iloc[0], len_scale=5)
    model.fit_variogram(lags, expected, alpha=False, loss="linear")
    assert variogram.range == pytest.approx(model.percentile_scale(0.95), rel=0.1)
    assert variogram.table["sill"].iloc[0] == pytest.approx(model.sill, rel=0.03)


@pytest.mark.parametrize("true_range", [10, 25])
@pytest.mark.parametrize(
    ("model", "range_fraction"), [("exponential", 1), ("gaussian", 1), ("spherical", 0.811)]
)
def test_median_range_is_near_the_truth(model, range_fraction, true_range):
    # A spherical model reaches 95% of its sill at 81.1% of its range.
    variograms = [
        sg.autocorrelation_range(*simulate_field(s, 500, true_range, model))
        for s in range(100, 115)
    ]
    assert np.median([variogram.range for variogram in variograms]) == pytest.approx(
        range_fraction * true_range, rel=0.25
    )
    assert np.mean([variogram.reliable for variogram in variograms]) > 0.7


def test_large_data_has_short_lags_and_finds_a_short_range():
    variogram = sg.autocorrelation_range(*simulate_field(0, 100_000, true_range=3))
    assert variogram.reliable
    assert variogram.range == pytest.approx(3, rel=0.2)
    distance, pairs = variogram.empirical.index[0]
    assert distance < 0.2
    assert pairs > 500


@given(st.integers(0, 999), st.integers(2, 60))
def test_small_data_uses_every_near_pair(seed, count):
    xy = np.random.default_rng(seed).random((count, 2))
    pairs = sample_pairs(Locations(xy))
    distances = pdist(xy)
    near = distances[distances <= np.quantile(distances, 0.6)]
    assert pairs.counts.sum() == len(near)
    assert pairs.counts @ pairs.distances == pytest.approx(near.sum())


def test_lags_are_geodesic_across_the_antimeridian():
    rng = np.random.default_rng(0)
    lonlat = np.column_stack(
        [(rng.uniform(150, 210, 60) + 180) % 360 - 180, rng.uniform(40, 80, 60)]
    )
    pairs = sample_pairs(Locations(lonlat, pyproj.CRS(4326)))
    exact = pyproj.Geod(ellps="WGS84").inv(*lonlat[pairs.first].T, *lonlat[pairs.second].T)[2]
    np.testing.assert_allclose(pairs.distances, pairs.average_by_lag(exact), rtol=1e-3)


@pytest.mark.parametrize("crs", [4326, 3857, 2927])
def test_range_is_in_metres_in_any_crs(plots, crs):
    expected = sg.autocorrelation_range(plots, "slope").range
    assert sg.autocorrelation_range(plots.to_crs(crs), "slope").range == pytest.approx(
        expected, 0.05
    )


def test_washington_target_is_a_trend(washington):
    variogram = sg.autocorrelation_range(washington, "forested")
    assert not variogram.reliable
    assert "still rising" in repr(variogram)
    assert variogram.range < 250_000


def test_noise_constants_and_few_locations_are_unreliable():
    rng = np.random.default_rng(0)
    for _ in range(20):
        variogram = sg.autocorrelation_range(rng.random((150, 2)), rng.exponential(size=150))
        assert "almost no autocorrelation" in variogram.doubt
    assert not sg.autocorrelation_range(rng.random((150, 2)), np.ones(150)).reliable
    assert "too few" in sg.autocorrelation_range(*simulate_field(0, 12)).doubt


def test_binary_encodings_give_equal_semivariance(plots):
    flags = plots["forested"]
    encodings = [flags, flags.astype(int), flags.map({True: "Yes", False: "No"}).astype("category")]
    tables = sg.autocorrelation_range(plots, encodings).empirical.to_numpy()
    np.testing.assert_allclose(tables, tables[:, [0, 0, 0]])


def test_several_variables_give_the_median_reliable_range(plots):
    plots = plots.assign(east=plots.geometry.x)
    names = ["slope", "greenness", "east"]
    variogram = sg.autocorrelation_range(plots, names)
    ranges = [sg.autocorrelation_range(plots, name).range for name in names]
    assert list(variogram.table["reliable"]) == [True, True, False]
    assert variogram.range == pytest.approx(np.mean(ranges[:2]))
    for values in (plots[names], plots[names].to_numpy(), {n: plots[n].to_numpy() for n in names}):
        assert sg.autocorrelation_range(plots, values).range == variogram.range


def test_repeated_rows_change_nothing(plots):
    twice = pd.concat([plots, plots.iloc[:200]])
    assert sg.autocorrelation_range(twice, "slope").range == pytest.approx(
        sg.autocorrelation_range(plots, "slope").range
    )


def test_coordinate_columns(plots):
    table = pd.DataFrame({"x": plots.geometry.x, "y": plots.geometry.y, "v": plots["slope"]})
    variogram = sg.autocorrelation_range(table, list(table["v"]), coords=("x", "y"), crs=32610)
    assert variogram.range == sg.autocorrelation_range(plots, "slope").range


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("slop", "Did you mean 'slope'"),
        ([], "no variable"),
        (None, "no variable"),
        (np.ones(3), "3 values"),
        (np.r_[np.nan, np.ones(599)], "missing in 1 row"),
        (np.arange(600).astype(str), "600 classes"),
    ],
)
def test_invalid_values_raise(plots, values, message):
    with pytest.raises(sg.InputError, match=message):
        sg.autocorrelation_range(plots, values)


def test_one_location_raises():
    with pytest.raises(sg.InputError, match="1 location"):
        sg.autocorrelation_range(gpd.GeoSeries.from_xy([1, 1], [2, 2]), [1.0, 2.0])


def test_plot_marks_the_range_and_shows_names_as_typed(plots):
    variogram = sg.autocorrelation_range(plots, {"$x$": plots["slope"]})
    ax = variogram.plot()
    assert ax.lines[0].get_xdata()[0] == variogram.range / 1000
    assert ax.get_legend().get_texts()[1].get_text() == r"\$x\$"
