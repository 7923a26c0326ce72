"""The estimate with a domain's features, the intervals, and the prediction intervals."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import cohen_kappa_score, get_scorer, make_scorer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import splitgeo as sg
from splitgeo.datasets.fields import GaussianField

RMSE = "neg_root_mean_squared_error"
LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression())
CLIMATE = ["elevation", "precip_annual", "temp_annual_mean", "vapor_max", "geometry"]


def simulate_landscape(seed, count=2000):
    """A response that is quadratic in `a`, and is noisier where `b` is high."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 100, (2, count))
    a, hidden = (GaussianField(50, 100, random_state=rng)(x, y) for _ in range(2))
    b = rng.normal(size=count)
    response = a + 0.5 * a**2 + b + 0.4 * hidden + rng.normal(0, 0.3 * np.exp(0.5 * b))
    cells = gpd.GeoDataFrame({"a": a, "b": b}, geometry=gpd.points_from_xy(x, y))
    return cells, pd.Series(response)


def sample_low_values(values, seed, count=250):
    odds = np.exp(-values)
    return np.random.default_rng(seed).choice(len(odds), count, replace=False, p=odds / odds.sum())


def test_the_domains_features_correct_a_sample_that_follows_a_predictor():
    ratios = []
    covered = 0
    for seed in range(6):
        cells, y = simulate_landscape(seed)
        rows = sample_low_values(cells["a"], seed)
        result = sg.evaluate(
            LinearRegression(), cells.iloc[rows], y[rows], cv=10, scoring=RMSE, domain=cells
        )
        true_score = get_scorer(RMSE)(result.model, cells[["a", "b"]], y)
        ratios.append([result.pooled / true_score, result.estimate / true_score])
        covered += result.interval[0] < true_score < result.interval[1]
    pooled_error, estimate_error = np.abs(np.log(ratios)).mean(axis=0)
    assert estimate_error < 0.6 * pooled_error
    assert covered >= 5


def test_ranking_and_label_estimates_are_more_accurate_than_pooled_scores():
    scoring = {name: name for name in ("roc_auc", "average_precision", "f1")}
    scoring["kappa"] = make_scorer(cohen_kappa_score)
    errors = []
    for seed in range(5):
        cells, y = simulate_landscape(seed)
        rows = sample_low_values(cells["b"], seed)
        y = y > y.median()
        result = sg.evaluate(
            LOGISTIC, cells.iloc[rows], y[rows], cv=5, scoring=scoring, domain=cells
        )
        true_score = [
            get_scorer(scorer)(result.model, cells[["a", "b"]], y) for scorer in scoring.values()
        ]
        errors.append(np.abs(np.subtract([result.pooled, result.estimate], true_score)))
        assert (result.interval["low"] < result.estimate).all()
        assert result.estimate.lt(result.interval["high"]).all()
        assert result.interval["high"].max() <= 1
    pooled_error, estimate_error = np.mean(errors, axis=(0, 2))
    assert estimate_error < 0.7 * pooled_error


@pytest.mark.parametrize("n_classes", [3, 12])
def test_several_classes_with_no_probabilities(n_classes):
    cells, y = simulate_landscape(0)
    y = pd.qcut(y, n_classes).astype(str)
    scoring = ["f1_macro", "tss"]
    result = sg.evaluate(LinearSVC(), cells[:300], y[:300], cv=5, scoring=scoring, domain=cells)
    true_score = get_scorer("f1_macro")(result.model, cells[["a", "b"]], y)
    assert result.estimate["f1_macro"] == pytest.approx(true_score, abs=0.05)


def test_features_are_matched_by_name_and_coordinates_are_supplied():
    cells, y = simulate_landscape(1, 600)
    cells["kind"] = np.where(cells["b"] > 0, "wet", "dry")
    X = cells.assign(east=cells.geometry.x, plot=range(600))[:200]
    columns = ("passthrough", ["a", "b", "east"]), (OneHotEncoder(), ["kind"])
    model = make_pipeline(make_column_transformer(*columns), LinearRegression())
    complete, shuffled, partial = (
        sg.evaluate(model, X, y[:200], cv=10, domain=domain)
        for domain in (
            cells.assign(east=cells.geometry.x),
            cells[["kind", "geometry", "b", "a"]].assign(other=1),
            cells.drop(columns="b"),
        )
    )
    assert shuffled.estimate == pytest.approx(complete.estimate)
    assert not complete.notes
    assert "lacks 'b'" in repr(partial)


def test_a_rasters_bands_are_its_features():
    plots = sg.datasets.make_forest(200)
    rasters = sg.datasets.make_forest_rasters(n_across=40)
    X = plots[[*rasters, "geometry"]]
    result = sg.evaluate(
        LinearRegression(), X, plots["biomass"], cv=5, scoring=RMSE, domain=rasters
    )
    errors = result.predict(rasters)["expected_error"]
    assert float((errors**2).mean()) ** 0.5 == pytest.approx(-result.estimate, rel=0.02)


def test_a_small_domain_gets_the_error_of_the_plots_inside_it(washington):
    plots = washington.sample(1500, random_state=0)
    inside = plots.cx[-120.2:-118, 46.1:47.6]
    model = make_pipeline(StandardScaler(), KNeighborsRegressor())
    with pytest.warns(sg.SplitWarning, match="rests on those in or near it"):
        result = sg.evaluate(
            model,
            plots[CLIMATE],
            plots["canopy_cover"],
            cv=5,
            scoring=RMSE,
            domain=inside.total_bounds,
        )
    local_rmse = np.sqrt(np.mean(result.predictions.loc[inside.index, "residual"] ** 2))
    assert -result.pooled > 3 * local_rmse
    assert -result.estimate == pytest.approx(local_rmse, rel=0.3)


def test_notes_start_with_the_applicable_fraction_of_another_region(washington):
    west = washington.cx[:-121.5, :][::4]
    east = washington.cx[-120.5:, :][::4]
    with pytest.warns(sg.SplitWarning):
        result = sg.evaluate(
            LOGISTIC, west[CLIMATE], west["forested"], cv=5, scoring="accuracy", domain=east
        )
    assert result.notes[0].startswith("Only 0.")
    assert "may be unreliable" in repr(result)
    assert "area of applicability" in result.notes[0]
    true_score = result.model.score(east[CLIMATE[:-1]], east["forested"])
    assert result.interval[0] < true_score
    assert result.estimate < result.pooled + 0.01


def test_a_score_that_needs_the_model_keeps_its_fold_mean_with_a_note():
    def score_slope(model, X, y):
        return -np.abs(X["a"] * model.coef_[0] - y).mean()

    cells, y = simulate_landscape(2, 400)
    for cv in (5, sg.Holdout()):
        result = sg.evaluate(LinearRegression(), cells, y, cv=cv, scoring=score_slope, domain=cells)
        assert result.estimate == pytest.approx(result.fold_scores.mean())
        assert "needs the model itself" in repr(result)
        assert 1.3 * result.estimate < result.interval[0] < result.estimate < result.interval[1]


def test_interval_of_independent_rows_approximates_the_t_interval():
    y = np.random.default_rng(0).normal(size=(10, 600))
    widths = []
    model = DummyRegressor(strategy="constant", constant=0)
    for values in y:
        result = sg.evaluate(
            model, values[:, None] * 0, values, cv=3, scoring="neg_mean_absolute_error"
        )
        widths.append(np.ptp(result.interval) / (2 * 1.96 * stats.sem(np.abs(values))))
    assert np.mean(widths) == pytest.approx(1.1, abs=0.15)


def test_an_interval_allows_for_autocorrelation():
    covered = np.zeros(2)
    model = DummyRegressor(strategy="constant", constant=0)
    for seed in range(30):
        xy = np.random.default_rng(seed).uniform(0, 100, (800, 2))
        y = GaussianField(20, 100, model="spherical", random_state=seed)(*xy.T)
        for index, geometry in enumerate([None, xy]):
            low, high = sg.evaluate(model, xy, y, cv=2, scoring=RMSE, geometry=geometry).interval
            covered[index] += low <= -1 <= high
    assert covered[0] <= 21
    assert covered[1] >= 26


@pytest.mark.parametrize(
    "cv", [sg.Holdout(), sg.Bootstrap(5), sg.TimeSlices(100, 50, step=50)], ids=repr
)
def test_every_scheme_has_an_interval_within_the_scores_bounds(cv):
    cells, y = simulate_landscape(3, 250)
    result = sg.evaluate(
        LOGISTIC, cells, y > 0, cv=cv, scoring=["accuracy", "roc_auc", "f1", "tss"]
    )
    limits = np.transpose([result.interval["low"], result.estimate, result.interval["high"]])
    assert (np.diff(limits) > 0).all()
    assert 0 < limits.min() < limits.max() < 1


def test_a_perfect_score_has_an_interval_of_positive_width():
    X = np.r_[np.linspace(-2, -1, 30), np.linspace(1, 2, 30)][:, None]
    assert sg.evaluate(LOGISTIC, X, X[:, 0] > 0, cv=3).interval == pytest.approx((0.95, 1))


@pytest.mark.parametrize("with_domain", [False, True])
def test_prediction_intervals_cover_between_clusters_under_random_folds(with_domain):
    coverages = []
    for seed in range(4):
        cells, y = simulate_landscape(seed, 4000)
        cells = cells.assign(x=cells.geometry.x / 10, y=cells.geometry.y / 10)
        rows = np.unique(
            [cells.distance(center).nsmallest(12).index for center in cells.geometry[:25]]
        )
        domain = cells[::4] if with_domain else None
        result = sg.evaluate(KNeighborsRegressor(), cells.iloc[rows], y[rows], cv=5, domain=domain)
        layers = result.predict(cells)
        coverages.append(y.between(layers["lower"], layers["upper"]).mean())
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.035)


def test_expected_error_tracks_heteroscedastic_noise():
    cells, y = simulate_landscape(4)
    cells["square"] = cells["a"] ** 2
    result = sg.evaluate(LinearRegression(), cells[:500], y[:500], cv=5)
    for new in (cells[500:], pd.DataFrame(cells[500:].drop(columns="geometry"))):
        layers = result.predict(new, level=0.5)
        errors = (y[500:] - layers["prediction"]).abs()
        ranks = layers[["expected_error", "dissimilarity"]].corrwith(errors, method="spearman")
        assert ranks["expected_error"] > ranks["dissimilarity"] + 0.05
        assert y[500:].between(layers["lower"], layers["upper"]).mean() == pytest.approx(0.5, 0.12)


def test_classifier_expected_error_is_the_misclassification_probability():
    cells, y = simulate_landscape(5)
    layers = sg.evaluate(LOGISTIC, cells[:500], y[:500] > 0.5, cv=5).predict(cells)
    is_misclassified = layers["prediction"] != (y > 0.5)
    thirds = pd.qcut(layers["expected_error"], 3)
    expected, actual = (
        values.groupby(thirds).mean() for values in (layers["expected_error"], is_misclassified)
    )
    np.testing.assert_allclose(expected, actual, atol=0.06)


def test_a_band_that_the_model_does_not_read_leaves_the_domain_unchanged():
    plots = sg.datasets.make_forest(100, sampling="clustered")
    rasters = sg.datasets.make_forest_rasters(["elevation", "slope"], n_across=30)
    partial = rasters.assign(slope=rasters["slope"].where(rasters["x"] < rasters["x"].mean()))
    model = make_pipeline(
        make_column_transformer((StandardScaler(), ["elevation"])), LinearRegression()
    )
    X = plots[["elevation", "slope", "geometry"]]
    expected, actual = (
        sg.evaluate(model, X, plots["biomass"], cv=3, scoring=RMSE, domain=domain)
        for domain in (rasters[["elevation"]], partial)
    )
    assert (actual.estimate, actual.interval) == (expected.estimate, expected.interval)

    expected_folds, actual_folds = (
        [test.tolist() for _, test in sg.KNNDM(domain, 3, features=["elevation"]).split(plots)]
        for domain in (rasters[["elevation"]], partial)
    )
    assert actual_folds == expected_folds


@pytest.mark.parametrize("focus", [None, 1])
def test_clustered_presences_get_the_auc_of_presences_across_the_domain(focus):
    records = sg.datasets.make_species(200, 600, sampling="clustered")
    reference = sg.datasets.make_species(400, 600)
    X = records.drop(columns="present")
    y = records["present"]
    domain = reference[reference["present"] == 0]
    model = ExtraTreesClassifier(10, min_samples_leaf=3, random_state=0)
    cv = sg.KNNDM(domain, focus=1) if focus else 5
    result = sg.evaluate(model, X, y, cv=cv, scoring="roc_auc", domain=domain)
    features = reference[result.model.feature_names_in_]
    expected = get_scorer("roc_auc")(result.model, features, reference["present"])
    assert result.interval[0] < expected < result.interval[1]
    assert result.estimate == pytest.approx(expected, abs=0.1)
    assert any(note.startswith("Class 1 is") for note in result.notes)


def test_clustered_presences_without_extra_folds_require_a_focus():
    records = sg.datasets.make_species(200, 600, sampling="clustered")
    pairs = list(sg.KFold(3).split(records))
    for cv in (pairs, sg.Holdout(0.3)):
        with pytest.raises(sg.InputError, match="focus=1"):
            sg.evaluate(LOGISTIC, records, "present", cv=cv, domain=tuple(records.total_bounds))


@pytest.mark.parametrize("sampling", ["random", "clustered"])
def test_no_focus_is_inferred_for_equally_sampled_classes(sampling):
    plots = sg.datasets.make_forest(300, sampling=sampling)
    in_corner = plots.geometry.x < plots.geometry.x.quantile(0.2)
    X = plots[["elevation", "geometry"]]
    result = sg.evaluate(LOGISTIC, X, in_corner, cv=3, domain=tuple(plots.total_bounds))
    assert not any("prevalence" in note for note in result.notes)


def test_the_score_of_class_polygons_is_not_reported_as_the_maps():
    cells, response = simulate_landscape(0, 300)
    points = cells.head(100)
    polygons = points.set_geometry(points.buffer(0.1))
    y = response.head(100) > response.median()
    result = sg.evaluate(LOGISTIC, polygons, y, cv=3, domain=cells)
    assert result.estimate_method == "within polygons"
    assert any("not the score of the map" in note for note in result.notes)
    assert sg.evaluate(LOGISTIC, points, y, cv=3, domain=cells).estimate_method == "calibrated"


def test_transfer_folds_get_no_transfer_hint():
    cells, response = simulate_landscape(0, 100)
    domain = (300, 0, 400, 100)
    for cv, is_advised in [(3, True), (sg.recommend(cells, goal="transfer"), False)]:
        with pytest.warns(sg.SplitWarning):
            result = sg.evaluate(LinearRegression(), cells, response, cv=cv, domain=domain)
        assert "holds none of the samples" in result.notes[0]
        assert ("transfer" in result.notes[0]) == is_advised


def test_withheld_columns_are_listed():
    cells, response = simulate_landscape(0, 40)
    cells["plot"] = [f"plot {index // 2}" for index in range(40)]
    result = sg.evaluate(LinearRegression(), cells, response, cv=2, groups="plot")
    assert any("withheld" in note and "'plot'" in note for note in result.notes)
