"""Real calls to the parts of scikit-learn that take a `cv`."""

import inspect
import re
from typing import ClassVar

import geopandas as gpd
import numpy as np
import pytest
import sklearn
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.linear_model import LassoCV, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils import all_estimators

import splitgeo as sg
from tests.brute_force import compute_planar_distances, make_plots

SCHEME = sg.Spatial(sg.KFold(3), blocks=sg.HexGrid("20 km"), buffer="3 km")
DATA = make_plots(450).assign(row=np.arange(450))
X = DATA[["a", "b"]]
Y = 3 * DATA["a"] + np.sin(DATA["row"])
DISTANCES = compute_planar_distances(DATA.geometry)


def make_ridge_pipeline(*columns):
    return make_pipeline(make_column_transformer(("passthrough", list(columns))), Ridge())


@pytest.fixture(scope="module")
def folds():
    return sg.make_splits(DATA, SCHEME)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_scheme_and_splits_match_a_manual_loop(folds, n_jobs):
    expected = [Ridge().fit(X.iloc[a], Y.iloc[a]).score(X.iloc[b], Y.iloc[b]) for a, b in folds]
    for model, data, cv in [(Ridge(), X, folds), (make_ridge_pipeline("a", "b"), DATA, SCHEME)]:
        scores = selection.cross_validate(model, data, Y, cv=cv, n_jobs=n_jobs)["test_score"]
        np.testing.assert_allclose(scores, expected)
    predicted = selection.cross_val_predict(Ridge(), X, Y, cv=folds, n_jobs=n_jobs)
    train, test = folds[1]
    np.testing.assert_allclose(
        predicted[test], Ridge().fit(X.iloc[train], Y.iloc[train]).predict(X.iloc[test])
    )


@pytest.mark.parametrize("search", ["GridSearchCV", "HalvingGridSearchCV"])
def test_searches(folds, search):
    for cv in (folds, SCHEME):
        fitted = getattr(selection, search)(
            make_ridge_pipeline("a"), {"ridge__alpha": [1e4, 1, 1e3]}, cv=cv
        ).fit(DATA, Y)
        assert (fitted.n_splits_, fitted.best_params_) == (3, {"ridge__alpha": 1})


def test_consumers_that_pass_plain_arrays_to_cv(folds):
    sizes, _, scores = selection.learning_curve(Ridge(), X, Y, cv=folds, train_sizes=[20, 100])
    assert (sizes.tolist(), scores.shape) == ([20, 100], (2, 3))
    assert RFECV(Ridge(), cv=folds).fit(X, Y).support_[0]
    assert LassoCV(cv=folds).fit(X, Y).mse_path_.shape[1] == 3
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select=1, cv=folds)
    assert selector.fit(X, Y).support_.tolist() == [True, False]
    assert StackingRegressor([("ridge", Ridge())], cv=folds).fit(X, Y).score(X, Y) > 0.9
    with pytest.raises(ValueError, match="make_splits"):
        LassoCV(cv=SCHEME).fit(X, Y)


class DistanceChecker(RegressorMixin, BaseEstimator):
    """Fails if it predicts a row within `min_distance` of a training row."""

    def __init__(self, min_distance=3000):
        self.min_distance = min_distance

    def fit(self, X, y):
        self.rows_ = X["row"].to_numpy()
        return self

    def predict(self, X):
        assert DISTANCES[np.ix_(self.rows_, X["row"])].min() > self.min_distance
        return np.zeros(len(X))


def score_nested_search(X, inner, min_distance=3000, **options):
    search = selection.GridSearchCV(
        DistanceChecker(), {"min_distance": [min_distance]}, cv=inner, error_score="raise"
    )
    return selection.cross_validate(search, X, Y, cv=inner, error_score="raise", **options)[
        "test_score"
    ]


def test_nesting_with_geometry_in_x_and_by_routing():
    assert isinstance(DATA, gpd.GeoDataFrame)
    expected = score_nested_search(DATA, SCHEME)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = score_nested_search(DATA[["row"]], SCHEME, params={"geometry": DATA.geometry})
        lasso = LassoCV(cv=SCHEME).fit(X, Y, geometry=DATA.geometry)
    np.testing.assert_array_equal(routed, expected)
    assert lasso.mse_path_.shape[1] == 3


def test_grouped_keeps_its_groups_when_nested():
    expected = score_nested_search(
        DATA[["row", "plot"]], sg.Grouped(sg.KFold(3), by="plot"), min_distance=0
    )
    with sklearn.config_context(enable_metadata_routing=True):
        routed = score_nested_search(
            DATA[["row"]], sg.Grouped(sg.KFold(3)), 0, params={"groups": DATA["plot"]}
        )
    np.testing.assert_array_equal(routed, expected)
    with pytest.raises(ValueError, match="given no groups"):
        score_nested_search(DATA[["row"]], sg.Grouped(sg.KFold(3)), 0, groups=DATA["plot"])


class Recorder(BaseEstimator):
    """Records the rows of every fit. The integer part of each feature is the row index."""

    fits: ClassVar[list] = []

    def fit(self, X, y):
        self.fits.append(set(X[:, 0].astype(int)))
        self.classes_ = np.unique(y)
        self.coef_ = np.ones(X.shape[1])
        return self

    def predict(self, X):
        return X[:, 0].astype(int) % 2


class RegressionRecorder(RegressorMixin, Recorder):
    pass


class ClassRecorder(ClassifierMixin, Recorder):
    def predict_proba(self, X):
        return 0.2 + 0.6 * np.eye(2)[self.predict(X)]


def find_cv_consumers():
    """Every estimator and function of scikit-learn that takes a `cv`."""
    members = dict([*all_estimators(), *inspect.getmembers(selection, inspect.isfunction)])
    del members["check_cv"]
    return {
        name: member
        for name, member in members.items()
        if "cv" in inspect.signature(member).parameters
    }


CV_CONSUMERS = find_cv_consumers()


def call_consumer(name, X, y, cv):
    consumer = CV_CONSUMERS[name]
    spy = ClassRecorder() if "Classifier" in name else RegressionRecorder()
    options = {"estimator": spy, "estimators": [("spy", spy)], "X": X, "y": y, "cv": cv}
    options |= {"param_grid": {}, "param_distributions": {}, "n_iter": 1, "n_candidates": 1}
    options |= {"n_permutations": 1, "train_sizes": [0.5], "min_resources": 20}
    if name == "validation_curve":
        options |= {"estimator": make_pipeline(spy), "param_name": "memory", "param_range": [None]}
    parameters = inspect.signature(consumer).parameters
    result = consumer(**{key: value for key, value in options.items() if key in parameters})
    if inspect.isclass(consumer):
        y = np.c_[y, 1 - y] if "MultiTask" in name or "Chain" in name else y
        getattr(result, "fit_transform", result.fit)(X, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CV_CONSUMERS)
@pytest.mark.parametrize("three_way", [False, True])
def test_no_consumer_of_cv_fits_a_locked_row(name, three_way):
    rng = np.random.default_rng(0)
    X = np.arange(60)[:, None] + rng.random((60, 2))
    y = rng.integers(0, 2, 60)
    split = sg.initial_split(X, sg.Holdout(0.2, validation_size=0.3 if three_way else None))
    cv = split if three_way else split.resplit(sg.KFold(2))
    Recorder.fits.clear()
    with pytest.raises(ValueError, match=r"reserve \d+ for a final test"):
        call_consumer(name, X, y, cv)
    # These fit their members before they read cv, but the error leaves no fitted model.
    assert "Stacking" in name or "Chain" in name or not Recorder.fits

    Recorder.fits.clear()
    arguments = (name, X[cv.fit_rows], y[cv.fit_rows], cv)
    if three_way and re.search("Stacking|Chain|TargetEncoder|cross_val_predict", name):
        # These need a prediction for every row, which one validation set cannot provide.
        with pytest.raises(ValueError, match="only works for partitions|exactly once"):
            call_consumer(*arguments)
        return
    call_consumer(*arguments)
    # X now omits the locked rows, so cv must yield indices into the shorter X. Apart from the
    # final refit, each fit then lies within one training set, in indices of the original X.
    training_sets = [set(split.train)] if three_way else [set(fold.train) for fold in cv]
    fold_fits = [rows for rows in Recorder.fits if rows != set(cv.fit_rows)]
    parameters = inspect.signature(CV_CONSUMERS[name]).parameters
    assert bool(fold_fits) == ("estimator" in parameters or "estimators" in parameters)
    assert all(any(rows <= train for train in training_sets) for rows in fold_fits)
