"""Comparing models and schemes, importance, and error breakdowns."""

import pickle

import numpy as np
import pandas as pd
import polars
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import splitgeo as sg
from splitgeo.cross_validation import fitting
from tests.brute_force import compute_planar_distances, make_plots

DATA = make_plots(300)
X = DATA[["a", "b"]]
Y = (2 * X["a"] + np.random.default_rng(0).normal(size=300)).rename("height")
CLASSES = pd.qcut(Y, 3, labels=list("pqr")).to_numpy().astype(str)
SCHEME = sg.Spatial(sg.KFold(4), blocks=sg.HexGrid("20 km"), buffer="2 km")
FOLDS = sg.make_splits(DATA, SCHEME)
MSE = "neg_mean_squared_error"


class CountingRidge(Ridge):
    fit_count = 0

    def fit(self, X, y):
        CountingRidge.fit_count += 1
        return super().fit(X, y)


def test_models_are_compared_in_pairs():
    models = {"ridge": Ridge(), "same": Ridge(), "<b>mean": DummyRegressor()}
    comparison = sg.compare(models, X, Y, cv=FOLDS, scoring=[MSE, "r2"])
    table = comparison.table
    baseline = sg.evaluate(DummyRegressor(), X, Y, cv=FOLDS, scoring=MSE)
    assert (comparison.best, list(table.index)) == ("ridge", list(models))
    assert tuple(table.loc["<b>mean", ["estimate", "low", "high"]]) == (
        baseline.estimate,
        *baseline.interval,
    )
    np.testing.assert_allclose(table["difference"], table["estimate"] - table["estimate"].max())
    assert table.loc["same", "difference_low"] == 0 > table.loc["<b>mean", "difference_high"]
    assert "cannot tell 'ridge', which scores best, from 'same'" in repr(comparison)
    assert "<b>mean" not in comparison._repr_html_()
    assert comparison.plot().get_yticklabels()[0].get_text() == "ridge"
    assert pickle.loads(pickle.dumps(comparison)).table.equals(table)


def test_schemes_are_compared_by_test_distance():
    schemes = {"random": sg.KFold(4), "blocks": FOLDS}
    options = {"cv": schemes, "geometry": DATA.geometry}
    comparison = sg.compare(Ridge(), X, Y, domain=DATA.total_bounds, **options)
    distances = compute_planar_distances(DATA.geometry)
    nearest = [distances[np.ix_(test, train)].min(axis=1) for train, test in FOLDS]
    expected = np.median(np.concatenate(nearest))
    assert comparison.table.loc["blocks", "median_distance"] == pytest.approx(expected, rel=0.01)
    assert comparison.best == "blocks"  # Random folds test each plot on its own other visits.
    plain = sg.compare({"a": Ridge(), "b": Ridge(99)}, X, Y, **options)
    assert plain.table.loc["a", "estimate"].tolist() == comparison.table["uncalibrated"].tolist()
    assert plain["b", "blocks"].estimate == plain.table.loc[("b", "blocks"), "estimate"]
    curve, mark = comparison.plot().lines
    assert curve.get_ydata().tolist() == comparison.table["uncalibrated"].tolist()
    assert 0 < mark.get_xdata()[0] < curve.get_xdata()[1]


def test_a_focus_counts_only_the_distances_of_presences():
    points = sg.datasets.make_species(100, 600, sampling="clustered")
    folds = sg.make_splits(points, sg.KFold(3, stratify=True), y="present")
    options = {"cv": {"random": folds, "blocks": SCHEME}, "domain": points.total_bounds}
    features = points[["slope", "geometry"]]
    comparison = sg.compare(LogisticRegression(), features, points["present"], focus=1, **options)
    distances = compute_planar_distances(points.geometry[:100])
    nearest = [distances[np.ix_(b[b < 100], a[a < 100])].min(axis=1) for a, b in folds]
    expected = np.median(np.concatenate(nearest))
    assert comparison.table.loc["random", "median_distance"] == pytest.approx(expected, rel=0.01)
    assert comparison.best == "blocks"


def test_folds_are_built_once_and_bad_input_raises_before_any_fit():
    class CountingKFold(sg.KFold):
        call_count = 0

        def divide(self, units):
            CountingKFold.call_count += 1
            return super().divide(units)

    CountingRidge.fit_count = 0
    for models in (CountingRidge(), {}, [CountingRidge()], {"a": CountingRidge(), "b": Ridge}):
        with pytest.raises(ValueError, match="dict|not a model"):
            sg.compare(models, X, Y, cv=3)
    repr(sg.compare({"a": CountingRidge(), "b": CountingRidge(9)}, X, Y, cv=CountingKFold(3)))
    assert (CountingKFold.call_count, CountingRidge.fit_count) == (1, 6)


def test_best_params_are_stored_for_each_split():
    search = GridSearchCV(Ridge(), {"alpha": [1e5, 1]})
    best_params = sg.evaluate(make_pipeline(StandardScaler(), search), X, Y, cv=FOLDS).best_params
    assert best_params.to_dict("list") == {"gridsearchcv__alpha": [1] * 4}


def test_importance_is_the_rise_in_error_and_needs_no_refit(monkeypatch):
    result = sg.evaluate(CountingRidge(), X, Y, cv=FOLDS, scoring=MSE)
    CountingRidge.fit_count = 0
    table = result.importance()
    assert CountingRidge.fit_count == 0
    # Swapping a value for another row's adds twice the variance that the feature explains.
    assert table.loc["a", "importance"] == pytest.approx(2 * 4 * X["a"].var(), rel=0.1)
    assert table.loc["b", "low"] < 0.01 > -table.loc["b", "high"]
    assert 0 < table.loc["a", "low"] < table.loc["a", "importance"] < table.loc["a", "high"]
    assert table.plot().get_xlabel().startswith("Increase in")
    assert len(table.plot.barh(y="importance").patches) == 2
    monkeypatch.setattr(fitting, "MAX_RETAINED_BYTES", 1)
    assert sg.evaluate(CountingRidge(), X, Y, cv=FOLDS, scoring=MSE).importance().equals(table)


def test_a_feature_group_is_permuted_jointly():
    collinear = X.assign(b=X["a"] + X["b"] / 100)
    result = sg.evaluate(LinearRegression(), collinear, X["b"], cv=3)  # It needs their difference.
    joint_importance = result.importance({"both": ["a", "b"]}).loc["both", "importance"]
    assert joint_importance == pytest.approx(2, rel=0.1)
    assert result.importance(["a"]).loc["a", "importance"] > 1000
    with pytest.raises(ValueError, match="names 'c'"):
        result.importance([["a", "c"]])


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix, polars.from_pandas])
def test_importance_in_any_container(convert):
    model = make_pipeline(make_column_transformer(("passthrough", [0, 1])), Ridge(solver="lsqr"))
    actual, expected = (sg.evaluate(model, data, Y, cv=3).importance() for data in (convert(X), X))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_importance_for_a_ranking_score_under_leave_one_out_and_for_a_function():
    scoring = {
        "auc": "roc_auc",
        "callable": lambda model, X, y: model.predict_proba(X)[y, 1].mean(),
    }
    ranked = sg.evaluate(LogisticRegression(), X, Y > 0, cv=FOLDS, scoring=scoring)
    single = sg.evaluate(Ridge(), X[:40], Y[:40], cv=sg.LeaveOneOut())
    for table in (*(ranked.importance(score=label) for label in scoring), single.importance()):
        assert table.loc["a", "low"] > abs(table.loc["b", "importance"])


def test_confusion_and_tss():
    result = sg.evaluate(LogisticRegression(), X, CLASSES, cv=FOLDS)
    expected = metrics.confusion_matrix(CLASSES, result.predictions["predicted"])
    np.testing.assert_array_equal(result.confusion, expected)
    assert len(result.confusion.plot().texts) == 9
    repeated = sg.evaluate(
        LogisticRegression(), X, Y > 1, cv=sg.KFold(3, n_repeats=2), scoring="tss"
    )
    (true_negatives, false_positives), (false_negatives, true_positives) = (
        repeated.confusion.to_numpy()
    )
    assert true_positives + false_negatives == (Y > 1).sum()
    skill = (
        true_positives / (true_positives + false_negatives)
        + true_negatives / (true_negatives + false_positives)
        - 1
    )
    assert repeated.estimate == pytest.approx(skill)


def test_scores_by_scale_are_those_of_the_cells_means():
    result = sg.evaluate(Ridge(), X, Y, cv=FOLDS)
    cells = sg.HexGrid("30 km").label(DATA)
    means = result.predictions[["observed", "predicted"]].groupby(cells).mean()
    row = result.by_scale(["30 km"]).loc["30 km"]
    assert row["r2"] == pytest.approx(metrics.r2_score(means["observed"], means["predicted"]))
    assert row["cells"] == len(means)
    assert len(result.by_scale().plot().lines[0].get_xdata()) > 1
    binary = sg.evaluate(LogisticRegression(), X, Y > 0, cv=FOLDS)
    mean_errors = (binary.predictions["probability: True"] - (Y > 0)).groupby(cells).mean()
    assert binary.by_scale("30 km")["agreement"].item() == pytest.approx(
        1 - mean_errors.abs().mean()
    )


def test_residual_autocorrelation():
    result = sg.evaluate(Ridge(), X, Y + np.sin(DATA.geometry.x / 5000), cv=FOLDS)
    expected = sg.autocorrelation_range(result.predictions, "residual")
    pd.testing.assert_frame_equal(result.autocorrelation().empirical, expected.empirical)
