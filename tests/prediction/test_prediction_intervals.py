"""Coverage and limits of prediction intervals, on simulated data."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, Ridge

import splitgeo as sg
from splitgeo.datasets.fields import GaussianField
from splitgeo.map_accuracy.extra_folds import build_restricted_run
from splitgeo.map_accuracy.validation_runs import ValidationRun
from splitgeo.prediction import residual_scale

BANDS = ["elevation", "slope", "greenness"]


def split_revisits(plots, scheme):
    if scheme == "holdout":
        return sg.make_splits(plots, sg.TimeHoldout(test_size=1 / 3, time="year"))
    return sg.make_splits(plots, sg.KFold(3), groups="year")


def sample_field(field, xy, rng):
    x, y = xy.T
    target = field(x, y) + rng.normal(0, 0.2, len(x))
    return gpd.GeoDataFrame({"x": x, "y": y, "target": target}, geometry=gpd.points_from_xy(x, y))


def evaluate_values(model, x, y, cv=5):
    geometry = gpd.points_from_xy(*np.random.default_rng(0).random((2, len(x))))
    return sg.evaluate(model, gpd.GeoDataFrame({"a": x}, geometry=geometry), y, cv=cv)


@pytest.mark.parametrize("scheme", ["holdout", "leave_one_year_out"])
def test_intervals_cover_between_revisited_clusters(scheme):
    coverages = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        field = GaussianField(10, 100, random_state=rng)
        xy = rng.uniform(2, 98, (60, 2)).repeat(3, axis=0) + rng.normal(0, 0.3, (180, 2))
        plots = sample_field(field, np.tile(xy, (3, 1)), rng).assign(year=np.arange(540) // 180)
        cells = sample_field(field, rng.uniform(0, 100, (1500, 2)), rng)
        model = ExtraTreesRegressor(8, random_state=0)
        cv = split_revisits(plots, scheme)
        layers = sg.evaluate(model, plots[["x", "y"]], plots["target"], cv=cv).predict(cells)
        coverages.append(cells["target"].between(layers["lower"], layers["upper"]).mean())
    assert 0.87 <= np.mean(coverages) <= 0.96


@pytest.mark.parametrize("is_classifier", [False, True])
def test_expected_error_is_continuous_along_transects(is_classifier):
    plots = sg.datasets.make_forest(200, sampling="clustered")
    model = DummyClassifier() if is_classifier else LinearRegression()
    target = plots["forested" if is_classifier else "biomass"]
    result = sg.evaluate(model, plots[["slope", "geometry"]], target, cv=5)
    west, _, east, _ = plots.total_bounds
    x = np.linspace(west - 100_000, east + 100_000, 30_000)
    for y in plots.geometry.y.quantile([0.2, 0.5, 0.8], interpolation="nearest"):
        geometry = gpd.points_from_xy(x, np.full(len(x), y), crs=plots.crs)
        transect = gpd.GeoDataFrame({"slope": np.full(len(x), 10.0)}, geometry=geometry)
        errors = result.predict(transect)["expected_error"].to_numpy()
        # Over 10 steps, a differentiable function changes 10 times as much, and a jump does not.
        assert np.abs(np.diff(errors)).max() < np.abs(errors[10:] - errors[:-10]).max() / 9


@pytest.mark.parametrize("row_count", [1, 5, 200])
def test_spatial_covariates_equal_their_definition(row_count):
    rng = np.random.default_rng(0)
    points, values, queries, predicted = rng.uniform(0, 100, (4, 300, 2))
    grid = residual_scale.PlotGrid.from_points(points, values, plot_spacing=1, test_distance=10)
    actual = grid.build_smoother(np.arange(row_count)).compute_covariates(queries, predicted)

    nodes = list(np.round(points[:row_count] / 5).T)
    node_means = pd.DataFrame(values[:row_count]).groupby(nodes).mean()
    kernel = 1 / (1 + cdist(queries / 5, node_means.index.to_frame()) ** 2)
    largest = np.sort(np.pad(kernel, [(0, 0), (0, 9)]))[:, -9:]
    weights = (kernel - largest[:, :1]).clip(0) ** 2
    weights = np.column_stack([weights, np.full(300, 1 / 37**2)])
    local_means = weights @ np.vstack([node_means, node_means.mean()]) / weights.sum(1)[:, None]
    np.testing.assert_allclose(actual[0], 5 / (largest**2).sum(axis=1) ** 0.25)
    np.testing.assert_allclose(actual[1], ((predicted - local_means) ** 2).sum(axis=1))


def test_constants_equal_those_from_fit_error_model():
    assert residual_scale.TWEEDIE_POWER == 1.8
    assert residual_scale.RIDGE_PENALTY == 60
    assert residual_scale.LOG_OFFSET_FRACTION == 0.2


@pytest.mark.filterwarnings("ignore:The domain holds")
def test_a_small_domain_supports_a_high_level():
    plots = sg.datasets.make_forest(300)
    domain = sg.datasets.make_forest_rasters(n_across=100)[BANDS]
    domain = domain.isel(x=slice(47, 53), y=slice(47, 53))
    features = plots[[*BANDS, "geometry"]]
    result = sg.evaluate(LinearRegression(), features, plots["biomass"], cv=5, domain=domain)
    layers = result.predict(domain, level=0.98)
    assert (layers["upper"] > result.predict(domain)["upper"]).all()


def test_restricted_folds_train_on_earlier_visits_to_other_plots():
    plots = sg.datasets.make_forest(100, sampling="clustered", n_visits=3)
    cv = split_revisits(plots, "holdout")
    result = sg.evaluate(DummyRegressor(), plots[BANDS], plots["biomass"], cv=cv)._out_of_fold
    cells = sg.make_splits(
        sg.datasets.make_forest(300), sg.KFold(2)
    )._state.source_table.required_locations
    run = build_restricted_run(ValidationRun.from_out_of_fold(result), result.unlocked_rows, cells)
    assert len(run.split_indices) == 10
    for partition in run.state.iter_partitions():
        train, test = (plots.iloc[rows] for rows in partition.to_pair())
        assert train["year"].max() < test["year"].min()
        assert set(train["plot_id"]).isdisjoint(test["plot_id"])


@pytest.mark.parametrize("groups", [None, np.arange(40) // 4])
def test_intervals_require_locations(groups):
    X = np.arange(40.0)[:, None]
    result = sg.evaluate(LinearRegression(), X, np.sin(X[:, 0]), cv=4, groups=groups)
    with pytest.raises(sg.InputError, match='geometry=.*layers="prediction"'):
        result.predict(X)
    assert len(result.predict(X, layers="prediction")) == 40


@pytest.mark.parametrize("cv", [sg.KFold(5), sg.KFold(5, n_repeats=10)])
def test_level_is_limited_by_the_row_count(cv):
    x, noise = np.random.default_rng(0).normal(size=(2, 20))
    result = evaluate_values(LinearRegression(), x, x + noise, cv)
    new = pd.DataFrame({"a": [0.0]})
    assert result.predict(new, level=20 / 21 - 1e-6)["upper"][0] > result.predict(new)["upper"][0]
    for level, row_count in [(0.96, 24), (0.99, 99)]:
        with pytest.raises(sg.InputError, match=f"(?s)at least {row_count} test loc.*level=0.952"):
            result.predict(new, level=level)


def test_revisits_do_not_raise_the_maximum_level():
    plots = sg.datasets.make_forest(20, n_visits=6)
    cv = sg.make_splits(plots, sg.KFold(5), groups="plot_id")
    result = sg.evaluate(LinearRegression(), plots[BANDS], plots["biomass"], cv=cv)
    with pytest.raises(sg.InputError, match="effective number is 20.0"):
        result.predict(plots, level=0.99)


@pytest.mark.parametrize("maximum", [1, 100])
def test_default_limits_of_fractions_and_percentages(maximum):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    result = evaluate_values(LinearRegression(), x, maximum / (1 + np.exp(-2 * x - noise)))
    layers = result.predict(pd.DataFrame({"a": np.linspace(-5, 5, 50)}))
    assert (layers["lower"].min(), layers["upper"].max()) == (0, maximum)
    assert (layers["lower"] <= layers["upper"]).all()


def test_a_positive_target_has_no_negative_bound_and_no_upper_limit():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    result = evaluate_values(LinearRegression(), x, np.exp(4 + x + noise / 2))
    new = pd.DataFrame({"a": np.linspace(-3, 3, 50)})
    layers = result.predict(new)
    unlimited = result.predict(new, target_range=(-np.inf, np.inf))
    assert unlimited["lower"].min() < 0
    np.testing.assert_array_equal(layers["lower"], unlimited["lower"].clip(0))
    min_width = (unlimited["upper"] - unlimited["lower"]).min()
    np.testing.assert_allclose(layers["upper"], unlimited["upper"].clip(min_width))


def test_default_limits_do_not_clip_an_extrapolation_far_from_the_training_values():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    result = evaluate_values(LinearRegression(), x, 50 + 5 * x + noise)
    new = pd.DataFrame({"a": [-15.0, 15.0]})
    layers = result.predict(new)
    assert (50 + 5 * new["a"]).between(layers["lower"], layers["upper"]).all()
    limited = result.predict(new, target_range=(10, 90))
    assert 10 == limited["lower"][0] < limited["upper"][0] < 20
    assert 80 < limited["lower"][1] < limited["upper"][1] == 90


@pytest.mark.parametrize(
    ("target_range", "message"),
    [
        (100, "not a pair"),
        ((0, 1, 2), "not a pair"),
        ((100, 0), "not a pair"),
        ((0, np.nan), "not a pair"),
        ((0, None), "math.inf"),
        ((0, 10), "from 0 to 19"),
    ],
)
def test_invalid_target_range_raises_before_a_lazy_map_is_returned(target_range, message):
    plots = sg.datasets.make_forest(20)
    result = sg.evaluate(DummyRegressor(), plots[["slope", "geometry"]], np.arange(20.0), cv=4)
    rasters = sg.datasets.make_forest_rasters(n_across=10).chunk(8)
    with pytest.raises(sg.InputError, match=message):
        result.predict(rasters, target_range=target_range)


def test_a_classifier_rejects_target_range():
    result = evaluate_values(DummyClassifier(), np.arange(20.0), np.arange(20) % 2, cv=2)
    with pytest.raises(sg.InputError, match="classifier"):
        result.predict(pd.DataFrame({"a": [0.0]}), target_range=(0, 1))


def test_index_pairs_on_few_clustered_plots_support_the_default_level():
    plots = sg.datasets.make_forest(60, sampling="clustered")
    rows = np.arange(len(plots))
    pairs = [(rows[rows % 10 != fold], rows[rows % 10 == fold]) for fold in range(10)]
    X = plots[["elevation", "geometry"]]
    layers = sg.evaluate(Ridge(), X, plots["biomass"], cv=pairs).predict(X, level=0.95)
    assert (layers["lower"] < layers["upper"]).all()
