import math
import pickle
from typing import ClassVar

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import splitgeo as sg
from splitgeo.cross_validation.losses import LOSSES
from splitgeo.datasets.fields import GaussianField
from splitgeo.map_accuracy.parameters import Parameters, ScoreTerms

RMSE = "neg_root_mean_squared_error"
GRID = (np.indices((20, 20)).reshape(2, -1).T + 0.5) * 5
DOMAIN = np.random.default_rng(0).uniform(0, 100, (700, 2))
CLUSTERS = np.repeat(DOMAIN[:25], 8, axis=0) * 0.96 + np.random.default_rng(1).uniform(
    1, 3, (200, 2)
)
FIELD = GaussianField(40, 100)
MODEL = KNeighborsRegressor(4, weights="distance")


def simulate_target(xy, field=FIELD):
    return field(*xy.T) + np.random.default_rng(len(xy)).normal(0, 0.2, len(xy))


def make_cells(xy, **columns):
    return gpd.GeoDataFrame(columns, range(len(xy)), geometry=gpd.points_from_xy(*xy.T))


def evaluate_on_domain(xy=GRID, y=None, model=MODEL, **options):
    options = {"cv": sg.KFold(10), "scoring": RMSE, "domain": DOMAIN} | options
    return sg.evaluate(model, xy, simulate_target(xy) if y is None else y, geometry=xy, **options)


def compute_true_score(xy, field=FIELD):
    errors = MODEL.fit(xy, simulate_target(xy, field)).predict(DOMAIN) - simulate_target(
        DOMAIN, field
    )
    return -np.sqrt(np.mean(errors**2))


def simulate_grid_targets(count):
    """Exact draws at GRID and DOMAIN. GaussianField is smoother between its nodes than on them."""
    xy = np.vstack([GRID, DOMAIN])
    cholesky = np.linalg.cholesky(np.exp(-3 * cdist(xy, xy) / 40) + 0.04 * np.eye(len(xy)))
    for values in np.random.default_rng(0).normal(size=(count, len(xy))) @ cholesky.T:
        y, truth = np.split(values, [len(GRID)])
        yield y, -root_mean_squared_error(truth, MODEL.fit(GRID, y).predict(DOMAIN))


def compute_median_ratio(evaluate):
    """The median over landscapes of estimate / true score, which varies by about 8%."""
    return np.median([evaluate(y).estimate / truth for y, truth in simulate_grid_targets(3)])


class Spy(RegressorMixin, BaseEstimator):
    """Records which rows each fit sees and predicts. X[:, 0] holds the row indices."""

    calls: ClassVar[list] = []

    def fit(self, X, y):
        self.rows_ = np.asarray(X)[:, 0].astype(int)
        return self

    def predict(self, X):
        rows = np.asarray(X)[:, 0].astype(int)
        self.calls.append((self.rows_, rows))
        return np.zeros(len(X))


def evaluate_spy(cv, xy=CLUSTERS, **options):
    Spy.calls.clear()
    X = np.arange(len(xy))[:, None]
    y = simulate_target(xy)
    result = sg.evaluate(Spy(), X, y, cv=cv, geometry=xy, domain=DOMAIN, **options)
    # The last call measures the final model's training loss, and is no test.
    *calls, (train, predicted) = Spy.calls
    assert np.isin(predicted, train).all()
    return result, calls


def test_estimate_corrects_pessimistic_folds_on_a_grid():
    pooled_ratios = []
    estimate_ratios = []
    covered = []
    for y, true_value in simulate_grid_targets(12):
        result = evaluate_on_domain(y=y)
        pooled_ratios.append(result.pooled / true_value)
        estimate_ratios.append(result.estimate / true_value)
        covered.append(result.interval[0] <= true_value <= result.interval[1])
    assert np.median(pooled_ratios) > 1.15
    assert np.median(estimate_ratios) == pytest.approx(1, abs=0.06)
    assert sum(covered) >= 11
    assert result.estimate_method == "calibrated"


def test_estimate_corrects_optimistic_random_folds_on_clusters():
    pooled_ratios = []
    estimate_ratios = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        field = GaussianField(25, 100, random_state=seed)
        xy = np.repeat(rng.uniform(2, 98, (40, 2)), 8, axis=0) + rng.uniform(-1, 1, (320, 2))
        result = evaluate_on_domain(xy, simulate_target(xy, field))
        true_value = compute_true_score(xy, field)
        pooled_ratios.append(result.pooled / true_value)
        estimate_ratios.append(result.estimate / true_value)
    assert np.median(pooled_ratios) < 0.5
    assert np.median(estimate_ratios) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "cv",
    [
        sg.KFold(5, n_repeats=3),
        sg.Holdout(0.3, n_repeats=8),
        sg.LeaveOneOut(),
        sg.Bootstrap(15),
        sg.Spatial(sg.KFold(5), blocks=sg.SquareGrid(25)),
        sg.Spatial(sg.KFold(40), test_radius=6),
    ],
    ids=repr,
)
def test_estimate_is_stable_across_schemes(cv):
    xy = GRID[(GRID < 60).all(axis=1)]
    result, reference = (
        evaluate_on_domain(xy, cv=scheme, domain=0.6 * DOMAIN) for scheme in (cv, 10)
    )
    assert result.estimate == pytest.approx(reference.estimate, rel=0.1)


def test_a_buffer_wider_than_the_domains_distances_is_kept_and_reported():
    result, calls = evaluate_spy(sg.Spatial(sg.KFold(5), blocks=sg.SquareGrid(25), buffer=6), GRID)
    assert all(cdist(GRID[train], GRID[test]).min() > 6 for train, test in calls)
    assert any("may be pessimistic" in note for note in result.notes)


@pytest.mark.parametrize(("grouped", "jitter"), [(False, 0), (False, 0.002), (True, 0.002)])
def test_repeated_visits_do_not_bias_the_estimate(grouped, jitter):
    xy = np.repeat(GRID, 3, axis=0) + np.random.default_rng(0).normal(0, jitter, (1200, 2))
    model = KNeighborsRegressor(12, weights="distance")
    groups = np.arange(1200) // 3 if grouped else None
    options = {"groups": groups, "allow_leakage": True}
    ratio = compute_median_ratio(
        lambda y: evaluate_on_domain(xy, np.repeat(y, 3), model, **options)
    )
    assert ratio == pytest.approx(1, abs=0.1)


def test_extra_folds_are_fitted_only_if_needed_and_preserve_groups():
    groups = np.arange(200) // 2
    result, calls = evaluate_spy(sg.Grouped(sg.KFold(4), by=groups))
    assert len(calls) == 14
    assert not any(set(groups[train]) & set(groups[test]) for train, test in calls)
    assert "extra kNNDM folds" in result.notes[0]
    assert len(evaluate_spy(sg.KNNDM(DOMAIN))[1]) == len(evaluate_spy(10, GRID)[1]) == 10


def test_extra_folds_exclude_a_locked_test_set():
    outer = sg.initial_split(CLUSTERS, sg.Holdout(0.2), geometry=CLUSTERS)
    Spy.calls.clear()
    X = pd.DataFrame({"row": np.arange(200)})
    sg.evaluate(Spy(), X, simulate_target(CLUSTERS), cv=outer.resplit(sg.KFold(3)), domain=DOMAIN)
    assert len(Spy.calls) > 3
    assert not np.isin(np.concatenate([np.r_[a, b] for a, b in Spy.calls]), outer.test).any()


@pytest.mark.parametrize("visits", [1, 3])
@pytest.mark.parametrize("with_features", [False, True])
def test_holdout_rows_are_never_fitted_and_determine_the_estimate(visits, with_features):
    xy = np.tile(GRID, (visits, 1))
    split = sg.initial_split(xy, sg.Holdout(1 / 3), geometry=xy)
    X = pd.DataFrame({"row": np.arange(len(xy))})
    y = simulate_target(xy)
    domain = make_cells(DOMAIN, row=0) if with_features else DOMAIN

    def evaluate(y):
        return sg.evaluate(Spy(), X, y, cv=split, domain=domain, scoring=RMSE, allow_leakage=True)

    Spy.calls.clear()
    result = evaluate(y)
    perturbed = evaluate(np.where(np.isin(X["row"], split.test), y + 20, y))
    assert not np.isin(np.concatenate([train for train, _ in Spy.calls]), split.test).any()
    assert result.estimate == pytest.approx(result.pooled, rel=0.15)
    assert perturbed.estimate == pytest.approx(perturbed.pooled, rel=0.15)


@pytest.mark.parametrize("cv", [sg.TimeSlices(100, 50, step=50), TimeSeriesSplit(2)], ids=repr)
def test_a_time_scheme_never_trains_on_the_future(cv):
    result, calls = evaluate_spy(cv)
    assert len(calls) >= 2
    assert all(train.max() < test.min() for train, test in calls)
    assert "future" in repr(result)


def test_space_time_scheme_gets_no_folds_that_mix_seasons():
    seasons = sg.Grouped(sg.KFold(2), by=np.arange(200) % 2)
    _, calls = evaluate_spy(sg.SpaceTime(sg.KFold(2), seasons))
    assert len(calls) >= 4
    assert not any(set(train % 2) & set(test % 2) for train, test in calls)


def test_a_time_holdout_on_revisited_plots_estimates_the_error_between_them():
    xy = np.tile(CLUSTERS, (2, 1))
    y = np.tile(simulate_target(CLUSTERS), 2)
    result = evaluate_on_domain(xy, y, cv=sg.TimeHoldout(0.5))
    assert result.pooled == 0
    assert result.estimate == pytest.approx(compute_true_score(CLUSTERS), rel=0.25)
    assert result.interval[0] < compute_true_score(CLUSTERS) < result.interval[1]


def test_estimate_is_invariant_to_sample_weight_scale():
    y = simulate_target(GRID)
    weights = np.where(GRID[:, 0] < 50, 1.0, 0.0)
    model = DummyRegressor(strategy="constant", constant=0)
    result = evaluate_on_domain(y=y, model=model, sample_weight=weights)
    perturbed = evaluate_on_domain(
        y=np.where(weights, y, 1e3), model=model, sample_weight=1e6 * weights
    )
    assert (perturbed.estimate, *perturbed.interval) == pytest.approx(
        (result.estimate, *result.interval)
    )


def test_every_per_row_score_is_calibrated_consistently():
    of_classes = ["accuracy", "neg_log_loss", "neg_brier_score"]
    y = np.exp(simulate_target(GRID))
    numbers = evaluate_on_domain(y=y, scoring=[name for name in LOSSES if name not in of_classes])
    classes = evaluate_on_domain(
        y=np.where(y > 1, "a", "b"), model=KNeighborsClassifier(), scoring=of_classes
    )
    for result in (numbers, classes):
        assert (result.interval["low"] < result.estimate).all()
        assert (result.estimate < result.interval["high"]).all()
    squared = -numbers.estimate["neg_mean_squared_error"]
    assert numbers.estimate[RMSE] == pytest.approx(-np.sqrt(squared))
    assert numbers.estimate["r2"] == pytest.approx(1 - squared / y.var(), abs=0.1)
    assert (
        0 <= classes.interval.loc["accuracy", "low"] < classes.interval.loc["accuracy", "high"] < 1
    )


def test_extra_folds_handle_a_class_in_one_cluster():
    y = np.hypot(*(GRID - 50).T) < 5
    result = evaluate_on_domain(
        y=y, model=LogisticRegression(), cv=sg.KFold(2, stratify=True), scoring=None
    )
    assert result.interval[0] <= result.estimate <= result.interval[1] <= 1


def test_zero_fold_error_adds_a_note():
    result = evaluate_on_domain(y=np.zeros(400))
    assert result.estimate == 0
    assert any("no error" in note for note in result.notes)


@pytest.mark.parametrize("count", [2, 3, 5, 12])
def test_very_few_rows(count):
    xy = DOMAIN[:count]
    result = evaluate_on_domain(xy, model=DummyRegressor(), cv=sg.LeaveOneOut(), domain=xy + 1)
    assert result.interval[0] <= result.estimate <= result.interval[1] <= 0


def test_a_distant_domain_is_reported():
    with pytest.warns(sg.SplitWarning) as caught:
        result = evaluate_on_domain(domain=(300, 0, 400, 100))
    assert "holds none of the samples" in str(caught[0].message)
    assert "100% of the domain lies farther" in str(caught[1].message)
    assert result.notes[:2] == [str(warning.message) for warning in caught[:2]]
    assert result.estimate < result.pooled


def test_missing_locations_raise():
    with pytest.raises(sg.InputError, match="needs the rows' locations"):
        sg.evaluate(MODEL, GRID, simulate_target(GRID), cv=3, domain=DOMAIN)


def test_estimate_is_crs_invariant_and_picklable():
    plots, domain = (sg.datasets.make_forest(n) for n in (200, 500))
    X = plots[["elevation", "slope"]]
    y = plots["biomass"]
    projected, geographic = (
        sg.evaluate(
            MODEL, X, y, cv=5, scoring=RMSE, geometry=plots.to_crs(crs).geometry, domain=domain
        )
        for crs in (32610, 4326)
    )
    assert geographic.estimate == pytest.approx(projected.estimate, rel=0.02)
    assert pickle.loads(pickle.dumps(geographic)).interval == geographic.interval


def test_plots():
    result = evaluate_on_domain()
    plain = evaluate_on_domain(domain=None)
    ax = result.plot()
    assert [line.get_label() for line in ax.lines] == [
        "Cross-validation folds",
        "Expected over the domain",
    ]
    assert np.sqrt(np.mean(ax.lines[1].get_ydata() ** 2)) == pytest.approx(-result.estimate, 0.01)
    assert len(plain.plot("distance").lines) == 1
    assert hasattr(plain.plot(), "crs")
    bare = sg.evaluate(MODEL, GRID, simulate_target(GRID), cv=3)
    assert list(bare.plot().lines[0].get_ydata()) == list(bare.fold_scores)
    with pytest.raises(sg.InputError, match="locations"):
        bare.plot("map")


def test_the_equations_and_their_fitted_parameters():
    terms = ScoreTerms(
        observed=1.0,
        shift=-0.3,
        reference_bias=0.2,
        jackknife_margin=0.4,
        row_std=2.0,
        plot_count=100,
        has_cell_predictions=False,
    )
    assert Parameters() == (0.48, 0.54, 2.69, 0.91, 1.35)
    parameters = Parameters(0.5, 1, 2, 4, 2)
    assert terms.compute_estimate(parameters) == pytest.approx(0.6)
    assert terms._replace(reference_bias=-5).compute_estimate(parameters) == pytest.approx(0.9)
    assert terms.compute_margin(parameters) == pytest.approx(2 * math.hypot(0.4, 0.4, 1.2, 0.8))


@pytest.mark.parametrize("with_features", [False, True])
def test_estimate_ignores_row_order_crs_and_an_offset_of_the_target(with_features):
    plots = sg.datasets.make_forest(1200, sampling="clustered")
    cells = sg.datasets.make_forest(1000, random_state=1)
    folds = np.zeros(len(plots), int)
    for index, split in enumerate(sg.make_splits(plots, sg.KNNDM(cells))):
        folds[split.test] = index
    plots = plots.assign(fold=folds)

    def evaluate(plots):
        result = sg.evaluate(
            Ridge(),
            plots[["elevation", "slope", "geometry"]],
            plots["biomass"],
            cv=sg.Grouped(sg.LeaveOneOut(), by=plots["fold"]),
            scoring="rmse",
            domain=cells if with_features else cells.geometry,
        )
        return result.estimate, *result.interval

    expected = evaluate(plots)
    assert evaluate(plots.sample(frac=1, random_state=0)) == pytest.approx(expected, rel=0.005)
    assert evaluate(plots.eval("biomass = biomass + 0.001")) == pytest.approx(expected, rel=1e-4)
    assert evaluate(plots.to_crs(4326)) == pytest.approx(expected, rel=0.02)


def test_a_linear_models_error_does_not_shift_with_distance():
    result = evaluate_on_domain(model=Ridge())
    assert result.estimate == pytest.approx(result.pooled, rel=0.03)
