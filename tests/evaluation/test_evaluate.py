import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import splitgeo as sg
from splitgeo.cross_validation.losses import LOSSES

RMSE = "neg_root_mean_squared_error"
CLASS_SCORES = ["accuracy", "neg_log_loss", "neg_brier_score"]


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    return X, 20 + X @ [1, 2, 0] + rng.normal(size=120)


@pytest.mark.parametrize("name", [*LOSSES, "roc_auc", "f1", "neg_median_absolute_error"])
def test_fold_scores_equal_scikit_learns(sample, name):
    X, y = sample
    is_classification = name in [*CLASS_SCORES, "roc_auc", "f1"]
    model, y = (LogisticRegression(), (y > 20).astype(int)) if is_classification else (Ridge(), y)
    result = sg.evaluate(model, X, y, cv=sg.KFold(4), scoring=name)
    expected = cross_val_score(model, X, y, cv=sg.KFold(4), scoring=name)
    np.testing.assert_allclose(result.fold_scores, expected)
    assert result.estimate_method == ("mean over folds" if name == "roc_auc" else "pooled")
    if name == "roc_auc":
        assert result.estimate == pytest.approx(expected.mean())


def test_pooled_scores_and_predictions(sample):
    X, y = sample
    result = sg.evaluate(Ridge(), X, y, cv=sg.KFold(5), scoring=[RMSE, "r2"], n_jobs=2)
    predicted = cross_val_predict(Ridge(), X, y, cv=sg.KFold(5))
    np.testing.assert_allclose(result.predictions["predicted"], predicted)
    assert result.estimate[RMSE] == pytest.approx(-metrics.root_mean_squared_error(y, predicted))
    assert result.estimate["r2"] == pytest.approx(metrics.r2_score(y, predicted))
    assert result.apparent["r2"] == pytest.approx(Ridge().fit(X, y).score(X, y))
    assert "pooled" in repr(result)


def test_weights_reach_the_fit_through_a_pipeline_and_the_score(sample):
    X, y = sample
    weights = np.linspace(0.1, 5, len(y))
    model = make_pipeline(StandardScaler(), Ridge(30))
    result = sg.evaluate(model, X, y, cv=sg.KFold(3), scoring=RMSE, sample_weight=weights)
    params = {"ridge__sample_weight": weights}
    predicted = cross_val_predict(model, X, y, cv=sg.KFold(3), params=params)
    expected = metrics.root_mean_squared_error(y, predicted, sample_weight=weights)
    assert result.estimate == pytest.approx(-expected)
    by_params = sg.evaluate(model, X, y, cv=sg.KFold(3), params=params)
    np.testing.assert_allclose(by_params.predictions["predicted"], predicted)
    with pytest.warns(sg.SplitWarning, match="only the scores are weighted"):
        sg.evaluate(KNeighborsRegressor(), X, y, cv=3, sample_weight=weights)


def test_one_nearest_neighbor_on_random_classes():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(1000, 4)), np.arange(1000) % 2
    result = sg.evaluate(KNeighborsClassifier(1), X, y, cv=sg.Bootstrap(30))
    assert result.apparent == 1
    assert 1 - result.point632 == pytest.approx(0.316, abs=0.02)
    assert 1 - result.point632_plus == pytest.approx(0.5, abs=0.03)
    assert (result.estimate, result.estimate_method) == (result.point632_plus, ".632+")


@pytest.mark.parametrize(("name", "power"), [(RMSE, 2), ("neg_mean_absolute_error", 1)])
def test_point632_plus_equals_its_definition(sample, name, power):
    X, y = sample
    model = DecisionTreeRegressor(max_depth=4, random_state=0)
    cv = sg.Bootstrap(15)
    losses = np.full((15, len(y)), np.nan)
    for split, (train, test) in enumerate(cv.split(X)):
        losses[split, test] = abs(y[test] - model.fit(X[train], y[train]).predict(X[test])) ** power
    fitted = model.fit(X, y).predict(X)
    oob = pd.DataFrame(losses).mean().mean()
    apparent = (abs(y - fitted) ** power).mean()
    no_information = (abs(y[:, None] - fitted) ** power).mean()
    overfit = (min(oob, no_information) - apparent) / (no_information - apparent)
    point632 = 0.368 * apparent + 0.632 * oob
    point632_plus = point632 + (min(oob, no_information) - apparent) * 0.368 * 0.632 * overfit / (
        1 - 0.368 * overfit
    )
    result = sg.evaluate(model, X, y, cv=cv, scoring=name)
    assert result.point632 == pytest.approx(-(point632 ** (1 / power)))
    assert result.point632_plus == pytest.approx(-(point632_plus ** (1 / power)))


def test_any_score_has_a_bootstrap_estimate(sample):
    X, y = sample

    def score_model(model, X, y):
        return model.score(X, y)

    scoring = {
        "auc": "roc_auc",
        "f1": metrics.make_scorer(metrics.f1_score),
        "callable": score_model,
    }
    result = sg.evaluate(KNeighborsClassifier(1), X, y > 20, cv=sg.Bootstrap(10), scoring=scoring)
    assert (result.fold_scores.mean() < result.point632_plus).all()
    assert (result.point632_plus < result.point632).all()


def test_block_bootstrap_reports_out_of_bag_and_point632_raises_with_a_buffer(ames):
    X = ames[["Gr_Liv_Area", "Sale_Price", "geometry"]]
    cv = sg.Spatial(sg.Bootstrap(5), blocks=sg.HexGrid("1.5 km"), buffer="50 m")
    result = sg.evaluate(LinearRegression(), X, "Sale_Price", cv=cv)
    assert result.estimate_method == "out-of-bag"
    assert 0.2 < result.estimate < 0.7  # The target column is not a feature.
    assert result.predictions.geometry.geom_equals(
        ames.geometry[result.predictions.index], align=False
    ).all()
    with pytest.raises(ValueError, match="63.2%"):
        result.point632  # noqa: B018


def test_auc_is_not_pooled(washington, shared):
    hexagon = pd.read_csv(shared / "reference" / "wa_folds.csv")["hexagon"].to_numpy()
    X, y = washington[["elevation"]], washington["forested"]
    result = sg.evaluate(
        DummyClassifier(), X, y, cv=sg.LeaveOneOut(), groups=hexagon, scoring="roc_auc"
    )
    assert result.estimate == 0.5
    assert result.pooled == pytest.approx(0.06, abs=0.005)
    assert result.fold_scores.isna().any()


def test_a_class_missing_from_training_keeps_its_column():
    X, y = np.arange(12.0)[:, None], np.array(list("aabbbbbccccc"))
    cv = [(np.arange(2, 12), [0, 1]), (np.arange(9), [9, 10, 11])]
    predictions = sg.evaluate(LogisticRegression(), X, y, cv=cv).predictions
    assert (predictions.loc[[0, 1], "probability: a"] == 0).all()
    assert (predictions.loc[[10, 11], "probability: c"] > 0.5).all()


class LeakageChecker(RegressorMixin, BaseEstimator):
    """Fails if a value of the first feature occurs in both fit and predict."""

    def __init__(self, level=0):
        self.level = level

    def fit(self, X, y):
        self.seen_ = np.asarray(X)[:, 0]
        return self

    def predict(self, X):
        assert not np.isin(np.asarray(X)[:, 0], self.seen_).any()
        return np.full(len(X), float(self.level))


@pytest.mark.parametrize("inner", [3, None, sg.KFold(3), sg.Grouped(sg.KFold(3))], ids=repr)
@pytest.mark.parametrize("outer", [sg.KFold(3), sg.Bootstrap(3)], ids=repr)
def test_groups_reach_the_inner_splitter(inner, outer):
    groups = np.arange(90) % 18
    search = GridSearchCV(
        LeakageChecker(), {"level": [0, 1]}, cv=inner, error_score="raise", scoring=RMSE
    )
    result = sg.evaluate(
        search, groups[:, None], np.ones(90), cv=outer, groups=groups, scoring=RMSE
    )
    assert result.estimate == 0


def test_locations_reach_the_inner_splitter(ames):
    scheme = sg.Spatial(sg.KFold(3), blocks=sg.HexGrid("1 km"), buffer=0)
    folds = sg.make_splits(ames, scheme)
    location_codes = ames.groupby(["Longitude", "Latitude"]).ngroup().to_numpy()[:, None]
    search = GridSearchCV(
        LeakageChecker(), {"level": [0, 1]}, cv=scheme, error_score="raise", scoring=RMSE
    )
    assert (
        sg.evaluate(search, location_codes, np.ones(len(ames)), cv=folds, scoring=RMSE).estimate
        == 0
    )
    lasso = make_pipeline(StandardScaler(), LassoCV(cv=scheme))
    assert sg.evaluate(lasso, ames[["Gr_Liv_Area"]], "Sale_Price", cv=folds).estimate > 0.3


@pytest.mark.parametrize(
    "model",
    [
        StackingRegressor([("spy", LeakageChecker())]),
        VotingRegressor(
            [("search", GridSearchCV(LeakageChecker(), {"level": [1]}, error_score="raise"))]
        ),
    ],
    ids=["default cv", "in an ensemble"],
)
def test_groups_reach_every_estimator_with_an_inner_cv(model):
    groups = np.arange(90) % 18
    result = sg.evaluate(model, groups[:, None], np.ones(90), cv=3, groups=groups, scoring=RMSE)
    assert result.estimate == pytest.approx(0)


def test_columns_named_for_splitting_or_weighting_are_not_features(sample):
    X, y = pd.DataFrame(sample[0], columns=list("abc")), sample[1]
    table = X.assign(w=y, stand=list("pqrstu") * 20, day=pd.date_range("2020", periods=120))
    for cv, extra in [
        (sg.Grouped(sg.KFold(3), by="stand"), "stand"),
        (sg.TimeHoldout(time="day"), "day"),
    ]:
        named = sg.evaluate(Ridge(), table[[*X, "w", extra]], y, cv=cv, sample_weight="w")
        expected = sg.evaluate(Ridge(), X, y, cv=sg.make_splits(table, cv), sample_weight=y)
        assert named.estimate == pytest.approx(expected.estimate, rel=1e-12)
        assert named.estimate < 0.95
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=sg.Grouped(sg.KFold(2), by="stand"))
    assert sg.evaluate(search, X, y, cv=sg.make_splits(table, sg.KFold(3))).estimate > 0.5
    with pytest.raises(ValueError, match="groups= cannot change"):
        sg.evaluate(Ridge(), X, y, cv=sg.make_splits(table, sg.KFold(3)), groups="stand")


def test_leave_one_out_pools_what_one_row_cannot_score():
    y = np.arange(20) % 2
    X = 2 * y[:, None] + 5
    result = sg.evaluate(KNeighborsClassifier(1), X, y, cv=sg.LeaveOneOut(), scoring="f1")
    assert (result.estimate, result.estimate_method) == (1, "pooled")
    assert result.fold_scores.isna().all()


def test_scorer_objects_kernels_and_ensembles(sample):
    X, y = sample
    by_name = sg.evaluate(KernelRidge(), X, y, cv=3, scoring=RMSE, sample_weight=y).estimate
    for model, features in [
        (KernelRidge(kernel="precomputed"), X @ X.T),
        (VotingRegressor([("only", KernelRidge())]), X),
    ]:
        result = sg.evaluate(
            model, features, y, cv=3, scoring=metrics.get_scorer(RMSE), sample_weight=y
        )
        assert result.estimate == pytest.approx(by_name)
    result = sg.evaluate(Ridge(), X, y, cv=3, scoring=[lambda *_: 1, lambda *_: 2])
    assert result.estimate.tolist() == [1, 2]


def test_a_locked_test_set_is_never_read(sample):
    X, y = sample
    split = sg.initial_split(X, sg.Holdout(0.25))
    blinded = np.where(split.roles == "test", np.nan, y)
    result = sg.evaluate(Ridge(), X, blinded, cv=split.resplit(sg.KFold(3)))
    train = X[split.train], y[split.train]
    assert result.apparent == pytest.approx(Ridge().fit(*train).score(*train))
    assert list(result.predictions["row"]) == list(split.train)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scoring": "root_mean_squared_error"}, RMSE),
        ({"scoring": "accuracy"}, "for classifiers"),
        ({"scoring": "f1"}, "for classifiers"),
        ({"scoring": "roc_auc"}, "for classifiers"),
        ({"scoring": metrics.r2_score}, "make_scorer"),
        ({"scoring": lambda *_: {"a": 1}}, "not one number"),
        ({"scoring": "neg_max_error", "sample_weight": np.ones(120)}, "takes no sample_weight"),
        ({"cv": "spatial"}, "gives no splits"),
        ({"sample_weight": -np.ones(120)}, "120 rows"),
        ({"y": np.full(120, np.nan)}, "y is missing"),
        ({"y": np.ones(7)}, "7 values"),
        ({"model": Ridge}, "not a model"),
    ],
)
def test_bad_input(sample, change, message):
    arguments = {"model": Ridge(), "X": sample[0], "y": sample[1], "cv": 3} | change
    with pytest.raises(ValueError, match=message):
        sg.evaluate(**arguments)
