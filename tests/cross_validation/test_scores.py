"""Each row counts once, and an invalid score raises before any fit."""

import geopandas
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestRegressor, StackingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale, scale
from sklearn.svm import SVC

import splitgeo as sg
from splitgeo.cross_validation.scorers import get_scorer_definition
from tests.brute_force import make_plots

DATA = make_plots(150)
X = DATA[["a", "b"]]
Y = (X["a"] + np.random.default_rng(0).normal(size=150)).rename("height")
CLASSES = pd.qcut(Y, 4, labels=list("pqrs")).to_numpy().astype(str)
RMSE = "neg_root_mean_squared_error"


class Unfittable(LogisticRegression):
    def fit(self, X, y):
        raise AssertionError("A fit was made.")


def test_scores_of_labels_are_of_all_predictions_together():
    groups = pd.factorize(CLASSES)[0] * 3 + np.arange(150) % 3  # Each holds one class.
    folds = sg.make_splits(X, sg.KFold(6), groups=groups)
    kappa = metrics.make_scorer(metrics.cohen_kappa_score)
    scoring = {"f1": "f1_macro", "kappa": kappa}
    result = sg.evaluate(LogisticRegression(), X, CLASSES, cv=folds, scoring=scoring)
    predicted = cross_val_predict(LogisticRegression(), X, CLASSES, cv=folds)
    expected = [
        metrics.f1_score(CLASSES, predicted, average="macro"),
        metrics.cohen_kappa_score(CLASSES, predicted),
    ]
    np.testing.assert_allclose(result.estimate, expected)


def test_macro_f1_of_landsat_pixels_in_folds_of_polygons(shared):
    directory = shared / "data" / "landsat"
    polygons = geopandas.read_file(directory / "polygons.gpkg")
    pixels = sg.extract(str(directory / "B*.tif"), polygons, per_cell=True)
    bands = pixels.filter(regex="^B")
    options = {"groups": pixels["polygon"], "scoring": "f1_macro"}
    result = sg.evaluate(LinearDiscriminantAnalysis(), bands, pixels["cls"], cv=10, **options)
    assert result.estimate > 0.98 > 0.9 > result.fold_scores.mean()


def test_a_metric_is_not_identified_by_its_name():
    def mean_squared_error(y, predicted):
        return np.abs(y - predicted).max()

    scorer = metrics.make_scorer(mean_squared_error, greater_is_better=False)
    result = sg.evaluate(Ridge(), X, Y, cv=3, scoring=scorer)
    assert result.estimate == -result.predictions["residual"].abs().max()


def test_a_function_of_the_model_is_pooled_if_it_reads_only_predictions():
    scoring = {
        "worst": lambda model, X, y: -np.abs(y - model.predict(X)).max(),
        "slope": lambda model, X, y: model.coef_[0],
        "shifted": lambda model, X, y: model.predict(X + 1).mean(),
    }
    result = sg.evaluate(Ridge(), X, Y, cv=3, scoring=scoring)
    assert result.estimate_method.tolist() == ["pooled", "mean over folds", "mean over folds"]
    assert result.estimate["worst"] == -result.predictions["residual"].abs().max()


def test_rows_that_are_tested_often_count_once():
    scoring = {
        "named": "neg_mean_absolute_error",
        "r2": "r2",
        "takes weights": metrics.make_scorer(metrics.mean_absolute_error),
        "a sum": metrics.make_scorer(lambda y, predicted: np.abs(y - predicted).sum()),
    }
    splits = sg.make_splits(DATA, sg.Spatial(sg.LeaveOneOut(), test_radius="12 km"))
    result = sg.evaluate(Ridge(), X, Y, cv=splits, scoring=scoring)
    residuals, rows = result.predictions["residual"], result.predictions["row"].to_numpy()
    assert np.bincount(rows).max() > 2 * np.bincount(rows).min()
    error, squared = (
        values.groupby(rows).mean().mean() for values in (residuals.abs(), residuals**2)
    )
    np.testing.assert_allclose(result.estimate.iloc[:3], [-error, 1 - squared / np.var(Y), error])
    assert result.estimate["a sum"] == pytest.approx(150 * error, rel=1e-3)


@pytest.mark.parametrize("name", ["roc_auc", "f1", "balanced_accuracy", "matthews_corrcoef"])
def test_many_weighted_rows_score_as_in_scikit_learn(name):
    rng = np.random.default_rng(0)
    X = rng.integers(9, size=(6000, 1))
    weights = rng.integers(4, size=6000)
    y = X[:, 0] > 9 * rng.random(6000)
    train, test = split = sg.initial_split(X, sg.Holdout(0.6))
    result = sg.evaluate(LogisticRegression(), X, y, cv=split, scoring=name, sample_weight=weights)
    model = LogisticRegression().fit(X[train], y[train], weights[train])
    expected = metrics.get_scorer(name)(model, X[test], y[test], sample_weight=weights[test])
    assert result.estimate == pytest.approx(expected, rel=1e-12)


def test_auc_reports_which_splits_it_used():
    y, rows = np.arange(150) % 2 * (np.arange(150) < 75), np.arange(150).reshape(10, -1)
    cv = [(np.delete(np.arange(150), test), test) for test in rows]
    report = repr(sg.evaluate(LogisticRegression(), X, y, cv=cv, scoring="roc_auc"))
    assert "over 5 of 10 splits" in report
    assert "hold every class" in report


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y > 0, {"scoring": "roc_auc", "cv": sg.LeaveOneOut()}, "undefined in every split"),
        (Y > 0, {"cv": 2, "groups": Y > 0}, "Split 0 trains on one class"),
        (np.where(Y > 0, "Yes", "No"), {"scoring": "f1"}, "make_scorer.f1_score, pos_label='Yes'"),
        (CLASSES, {"scoring": "f1"}, "f1_macro"),
        (CLASSES, {"scoring": "roc_auc"}, "roc_auc_ovr"),
    ],
)
def test_errors_are_raised_before_any_fit(y, options, message):
    with pytest.raises(ValueError, match=message):
        sg.evaluate(Unfittable(), X, y, **{"cv": 3} | options)


def test_a_stack_has_probabilities_only_after_fitting():
    stack = StackingClassifier([("only", SVC())])
    groups = pd.factorize(CLASSES)[0] * 3 + np.arange(150) % 3
    folds = [tuple(fold) for fold in sg.make_splits(X, sg.KFold(6), groups=groups)]
    result = sg.evaluate(stack, X, CLASSES, cv=folds, scoring=["neg_log_loss", "top_k_accuracy"])
    probabilities = result.predictions.filter(like="probability")
    assert result.estimate.iloc[0] == pytest.approx(-metrics.log_loss(CLASSES, probabilities))
    assert result.fold_scores["top_k_accuracy"].isna().all()  # No fold holds every class.
    assert result.estimate.iloc[1] == metrics.top_k_accuracy_score(CLASSES, probabilities)


def test_one_vs_one_decision_function():
    model = SVC(decision_function_shape="ovo")
    predicted = cross_val_predict(model, X, CLASSES, cv=sg.KFold(3))
    result = sg.evaluate(model, X, CLASSES, cv=3, scoring="f1_macro")
    assert result.estimate == metrics.f1_score(CLASSES, predicted, average="macro")
    for scoring in ("neg_log_loss", "roc_auc_ovr", "top_k_accuracy"):
        with pytest.raises(ValueError, match="needs probabilities"):
            sg.evaluate(model, X, CLASSES, cv=3, scoring=scoring)


def test_a_three_way_split_scores_validation_rows_and_then_test_rows():
    split = sg.initial_split(X, sg.Holdout(0.2, validation_size=0.1))
    result = sg.evaluate(Ridge(), X, Y, cv=split)
    assert "15 validation rows" in result.notes[0]
    model = Ridge().fit(X.iloc[split.fit_rows], Y.iloc[split.fit_rows])
    np.testing.assert_allclose(result.model.coef_, model.coef_)
    expected = model.score(X.iloc[split.test], Y.iloc[split.test])
    assert result.on_test_rows().estimate == pytest.approx(expected)


@pytest.mark.parametrize("three_way", [False, True])
def test_omitting_the_locked_rows_gives_the_same_result(three_way):
    scheme = sg.Holdout(0.2, validation_size=0.2 if three_way else None)
    cv = sg.initial_split(DATA.assign(height=Y), scheme, groups="plot")
    cv = cv if three_way else cv.resplit(sg.KFold(3))
    weights = np.linspace(1, 2, 150)
    with_locked_rows, without_locked_rows = (
        sg.evaluate(
            Ridge(),
            X.iloc[rows],
            "height",
            cv=cv,
            groups="plot",
            params={"sample_weight": weights[rows]},
        )
        for rows in (slice(None), cv.fit_rows)
    )
    pd.testing.assert_frame_equal(with_locked_rows.predictions, without_locked_rows.predictions)
    np.testing.assert_array_equal(with_locked_rows.model.coef_, without_locked_rows.model.coef_)


@pytest.mark.parametrize(
    ("features", "y"),
    [
        (X.assign(copy=Y), Y),
        (X.assign(height=Y).to_numpy(np.float32), Y.to_numpy()),
        (X.assign(height=Y), Y**3),
        (X.assign(tall=np.where(Y > 0, "Yes", "No")), (Y > 0).rename("tall")),
        (X.assign(size=np.exp(Y)), Y.to_numpy()),
        (scale(np.c_[X, Y]), Y),
        (minmax_scale(np.c_[X, Y]), Y),
        (X.assign(km=Y / 1000), Y),
        (sparse.csr_matrix(np.c_[X, Y]), Y),
        (X.assign(flag=1 * (Y > 0)), np.where(Y > 0, "Y", "N")),
        (pd.get_dummies(X.assign(kind=CLASSES)), pd.Series(CLASSES, name="kind")),
    ],
)
def test_the_target_among_the_features_raises(features, y):
    with pytest.raises(ValueError, match="of X is the target"):
        sg.evaluate(
            LogisticRegression() if y.dtype != float else Ridge(),
            features,
            y,
            cv=sg.make_splits(X, sg.KFold(3), y=y),
        )


def test_a_target_that_a_feature_explains_is_allowed():
    assert sg.evaluate(Ridge(0), X, 2 * X["a"] + 1, cv=3).estimate == pytest.approx(1)
    offset = X.assign(a=X["a"] + 1e8)
    assert sg.evaluate(Ridge(), offset, Y + 1e8, cv=3).estimate < 0.7
    assert sg.evaluate(Ridge(0), X, 100 * X["a"] + 1, cv=3).estimate == pytest.approx(1)
    line = np.linspace(0, 1, 30)
    assert sg.evaluate(Ridge(0), line[:, None], 10 * line, cv=3).estimate == pytest.approx(1)


def test_a_model_that_selects_columns_raises_only_if_it_selects_the_target():
    def make_model(remainder):
        columns = make_column_transformer(("passthrough", ["a"]), remainder=remainder)
        return make_pipeline(columns, RandomForestRegressor(3))

    assert sg.evaluate(make_model("drop"), X.assign(height=Y), Y, cv=3).estimate < 0.7
    with pytest.raises(ValueError, match="Column 'height' of X is the target"):
        sg.evaluate(make_model("passthrough"), X.assign(height=Y), Y, cv=3)
    lagged = X.assign(height=np.roll(Y, 1))
    assert sg.evaluate(Ridge(), lagged, Y, cv=3).estimate < 0.7


@pytest.mark.parametrize("convert", [polars.from_pandas, pyarrow.Table.from_pandas])
def test_polars_and_arrow(convert):
    table = X.assign(height=Y, plot=DATA["plot"].astype(str))
    selector_model = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), Ridge())
    expected = sg.evaluate(Ridge(), table, "height", cv=3, groups="plot", scoring=RMSE)
    for model in (Ridge(), selector_model):
        result = sg.evaluate(model, convert(table), "height", cv=3, groups="plot", scoring=RMSE)
        assert result.estimate == pytest.approx(expected.estimate)


def test_private_scorer_attributes_of_scikit_learn_are_unchanged():
    scorer = metrics.make_scorer(
        metrics.log_loss, greater_is_better=False, response_method="predict_proba", labels=[0, 1]
    )
    definition = get_scorer_definition(scorer)
    assert definition == (metrics.log_loss, -1, "predict_proba", {"labels": [0, 1]})
    assert get_scorer_definition(metrics.get_scorer("r2")) == (metrics.r2_score, 1, "predict", {})
    assert get_scorer_definition(lambda model, X, y: 0) is None
