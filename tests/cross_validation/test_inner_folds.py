"""Inner folds follow the constraints of the outer splits, at any depth of nesting."""

import pickle
from typing import ClassVar

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.linear_model import LassoCV, LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

import splitgeo as sg
from tests.brute_force import compute_planar_distances, make_plots

ROW_COUNT = 240
DATA = make_plots(ROW_COUNT).assign(season=np.random.default_rng(0).integers(0, 12, ROW_COUNT))
DISTANCES = compute_planar_distances(DATA.geometry)
X = np.arange(ROW_COUNT)[:, None] + np.array([0.0, 0.5])
Y = np.random.default_rng(1).random(ROW_COUNT) + 1
BLOCKS = sg.HexGrid("25 km")
BLOCK = BLOCKS.label(DATA)
SPATIAL = sg.Spatial(sg.KFold(3), blocks=BLOCKS, buffer="3 km")
MAE = "neg_mean_absolute_error"


class RecordingEstimator(BaseEstimator):
    """Records the training and predicted rows of each fit. Every feature is a row index."""

    calls: ClassVar[list] = []

    def __init__(self, level=0):
        self.level = level

    def fit(self, X, y):
        self.rows_, self.classes_, self.coef_ = X[:, 0].astype(int), np.unique(y), X[0]
        return self

    def predict(self, X):
        self.calls.append((self.rows_, X[:, 0].astype(int)))
        return self.classes_[X[:, 0].astype(int) % len(self.classes_)]


class Regressor(RegressorMixin, RecordingEstimator):
    pass


class Classifier(ClassifierMixin, RecordingEstimator):
    def predict_proba(self, X):
        return 0.1 + 0.8 * (self.predict(X)[:, None] == self.classes_)


def make_search(model=None, **options):
    grid = {} if model else {"level": [0]}
    return GridSearchCV(model or Regressor(), grid, error_score="raise", **options)


def make_stack(model, **options):
    return ensemble.StackingRegressor([("only", model)], LinearRegression(), **options)


def record_fits(model, cv, y=Y, **options):
    RecordingEstimator.calls.clear()
    result = sg.evaluate(model, X, y, cv=cv, **options)
    assert len(RecordingEstimator.calls) > len(np.atleast_1d(result.fold_scores))
    return list(RecordingEstimator.calls)


def keeps_together(values, calls):
    values = np.asarray(values)
    return not any(np.isin(values[test], values[train]).any() for train, test in calls)


def compute_min_distance(calls):
    return min(DISTANCES[np.ix_(train, test)].min() for train, test in calls)


REGRESSORS = {
    "search": make_search(),
    "stack": make_stack(Regressor()),
    "RFECV": make_pipeline(RFECV(Regressor(), cv=3), Ridge()),
    "forward": make_pipeline(
        SequentialFeatureSelector(Regressor(), n_features_to_select=1), Ridge()
    ),
    "search in a pipeline in a stack": make_stack(
        make_pipeline(FunctionTransformer(), make_search(cv=2))
    ),
    "three deep": make_search(make_stack(make_search(cv=2), cv=2), cv=3),
    "log target": make_stack(
        TransformedTargetRegressor(make_search(), func=np.log, inverse_func=np.exp)
    ),
    "in a grid": GridSearchCV(Pipeline([("step", Ridge())]), {"step": [make_search()]}, cv=2),
}
CLASSIFIERS = {
    "calibrated": CalibratedClassifierCV(make_search(Classifier(), cv=2), cv=3),
    "calibrated once": CalibratedClassifierCV(Classifier(), ensemble=False),
    "threshold": TunedThresholdClassifierCV(Classifier(), cv=0.25, thresholds=3),
    "one against the rest": OneVsRestClassifier(make_search(Classifier())),
    "stack": ensemble.StackingClassifier([("only", make_search(Classifier(), cv=2))], cv=3),
}


@pytest.mark.parametrize(
    "model", [*REGRESSORS.values(), *CLASSIFIERS.values()], ids=[*REGRESSORS, *CLASSIFIERS]
)
def test_blocks_and_buffer_reach_every_nested_estimator(model):
    y = np.where(Y > 1.5, "yes", "no") if model in CLASSIFIERS.values() else Y
    calls = record_fits(model, sg.make_splits(DATA, SPATIAL), y)
    assert keeps_together(BLOCK, calls)
    assert compute_min_distance(calls) > 3000


@pytest.mark.parametrize(
    "y", [np.ones(ROW_COUNT), np.arange(ROW_COUNT) % 2.0], ids=["constant", "periodic"]
)
def test_training_sets_with_equal_targets_are_distinguished(y):
    groups = np.arange(ROW_COUNT) // 20
    model = make_stack(make_search(cv=2, scoring=MAE), cv=4)
    assert keeps_together(groups, record_fits(model, 3, y, groups=groups, scoring=MAE))


def test_splits_from_a_file_or_from_indices(tmp_path):
    folds = sg.make_splits(DATA, SPATIAL)
    folds.to_file(tmp_path / "folds.parquet")
    for cv in (sg.read_splits(tmp_path / "folds.parquet", DATA), [tuple(fold) for fold in folds]):
        calls = record_fits(make_search(), cv)
        assert keeps_together(BLOCK, calls)
        assert compute_min_distance(calls) > 3000


@pytest.mark.parametrize(
    "scheme",
    [
        sg.Spatial(sg.Holdout(0.2), blocks=BLOCKS, buffer="3 km"),
        sg.Spatial(sg.Bootstrap(2), blocks=BLOCKS, buffer="3 km"),
        sg.Spatial(sg.LeaveOneOut(), buffer="15 km"),
    ],
    ids=repr,
)
def test_inner_folds_inherit_the_buffer_of_any_method(scheme):
    folds = sg.make_splits(DATA, scheme)[:3]
    calls = record_fits(make_stack(Regressor()), folds, scoring=MAE)
    assert compute_min_distance(calls) > 1000 * int(scheme.buffer.split()[0])


def test_a_training_set_of_one_block_is_split_into_clusters():
    halves = sg.Spatial(sg.LeaveOneOut(), blocks=sg.Clusters(2), buffer="3 km")
    calls = record_fits(make_search(), sg.make_splits(DATA, halves, groups="plot"))
    assert compute_min_distance(calls) > 3000


def test_a_resplit_and_a_number_of_folds():
    folds = sg.initial_split(DATA, sg.Holdout(0.2)).resplit(SPATIAL)
    calls = record_fits(make_search(cv=4), folds)
    assert len(calls) == 3 * (4 + 1)
    assert compute_min_distance(calls) > 3000


@pytest.mark.parametrize(
    "model",
    [make_search(), make_search(make_search(cv=2), cv=2), make_stack(Regressor())],
    ids=range(3),
)
@pytest.mark.parametrize("in_space", [False, True])
def test_nothing_trains_on_the_future(model, in_space):
    scheme = sg.TimeHoldout(0.2, time="season")
    folds = sg.make_splits(DATA, sg.SpaceTime(SPATIAL, scheme) if in_space else scheme)
    calls = record_fits(model, folds, scoring=MAE)
    season = DATA["season"].to_numpy()
    # A stack must predict the earliest rows too, which have no past.
    later = [
        (train, test)
        for train, test in calls
        if season[test].min() > 1 or not hasattr(model, "estimators")
    ]
    assert all(season[train].max() < season[test].min() for train, test in later)
    assert all(season[train].max() <= max(season[test].min(), 2) for train, test in calls)
    assert keeps_together(range(ROW_COUNT), calls)
    assert not in_space or (keeps_together(BLOCK, calls) and compute_min_distance(calls) > 3000)


def test_blocks_and_seasons_are_both_left_out():
    scheme = sg.SpaceTime(SPATIAL, sg.Grouped(sg.KFold(3), by="season"))
    calls = record_fits(make_search(), sg.make_splits(DATA, scheme))
    assert keeps_together(BLOCK, calls)
    assert keeps_together(DATA["season"], calls)


def test_an_explicit_inner_splitter_is_preserved():
    split = sg.make_splits(DATA, SPATIAL)[0]
    calls = record_fits(make_search(cv=KFold(2)), split)
    np.testing.assert_array_equal(calls[0][1], np.array_split(split.train, 2)[0])


def test_linear_models_and_the_encoder_see_no_group_twice():
    groups = np.arange(ROW_COUNT) % 40
    y = np.random.default_rng(0).normal(size=ROW_COUNT // 6)[groups]
    encoder = make_pipeline(TargetEncoder(), LinearRegression())
    result = sg.evaluate(encoder, groups[:, None], y, cv=3, groups=groups)
    assert abs(result.model[0].transform([[0]]) - y[0]) < 0.01 < abs(y[0])
    assert result.model.score(groups[:, None], y) < 0  # It was never shown that codes predict y.
    one_hot = np.eye(ROW_COUNT // 6)[groups]  # These determine y, but only for training groups.
    for model in (RidgeCV([1e-6, 1e6]), LassoCV(alphas=[0.01, 10], tol=0.1)):
        noisy = (
            one_hot + np.random.default_rng(1).normal(size=(ROW_COUNT // 6, ROW_COUNT // 6))[groups]
        )
        fitted = sg.evaluate(model, noisy, y, cv=3, groups=groups).model
        assert fitted.alpha_ > 1 > model.fit(noisy, y).alpha_
        assert fitted.cv is None
        assert len(pickle.dumps(fitted)) < 5000


def test_estimators_that_use_their_own_folds_are_reported():
    folds = sg.make_splits(DATA, SPATIAL)
    with pytest.warns(sg.SplitWarning, match="inner folds of GridSearchCV"):
        result = sg.evaluate(ensemble.BaggingRegressor(make_search(), 2), X, Y, cv=folds)
    assert "GridSearchCV" in result.notes[0]
    overriding = GridSearchCV(make_stack(Ridge()), {"cv": [2]}, cv=2)
    assert "sets a cv" in sg.evaluate(overriding, X, Y, cv=folds[0]).notes[0]
    stopping = ensemble.GradientBoostingRegressor(n_estimators=2, n_iter_no_change=1)
    assert "stop early" in repr(sg.evaluate(stopping, X, Y, cv=folds))
    assert not sg.evaluate(stopping, X, Y, cv=3).notes
    assert "kept its own" in sg.evaluate(make_search(), X, Y, cv=[tuple(folds[0])]).notes[0]
