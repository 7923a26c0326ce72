"""The inputs of evaluate and compare: locations, columns, weights, labels and fit parameters."""

import pickle

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn import config_context, ensemble, model_selection
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import splitgeo as sg
from splitgeo.data.band_columns import record_band_columns

RNG = np.random.default_rng(0)
POINTS = shapely.points(RNG.uniform(0, 1e4, (120, 2)))
X = pd.DataFrame(RNG.normal(size=(120, 2)), columns=["a", "b"])
Y = (X["a"] + RNG.normal(size=120)).rename("height")
LABELS = pd.qcut(Y, 3, labels=["oak", "ash", "elm"]).to_numpy().astype(str)
WEIGHTS = RNG.uniform(0.1, 1, 120) * np.where(Y > 0, 5, 1)
PLOTS = geopandas.GeoDataFrame(X.assign(year=2020 + np.arange(120) % 3), geometry=POINTS, crs=32633)
#: Simulated noise, with three identical visits to each plot.
VISITS = PLOTS.drop(columns="year").assign(noise=RNG.normal(size=120)).iloc[np.arange(360) % 120]
NEAREST = KNeighborsRegressor(1)


def test_integer_cv_keeps_each_location_in_one_fold():
    result = sg.evaluate(NEAREST, VISITS, "noise", cv=5)
    assert result.predictions.groupby(level=0)["split"].nunique().max() == 1
    assert len(result.predictions) == 360
    assert result.estimate < 0


def test_integer_cv_drops_training_shapes_that_overlap_a_test_shape():
    circles = PLOTS.set_geometry(PLOTS.buffer(250))
    state = sg.evaluate(Ridge(), circles, Y, cv=3)._out_of_fold.state
    shapes = circles.geometry.to_numpy()
    for split in state.iter_partitions():
        areas = shapely.area(shapely.intersection(shapes[split.train, None], shapes[split.test]))
        assert len(split.buffered) > 0
        assert areas.max() < 1e-3 * shapes[0].area


@pytest.mark.parametrize("radius", [0, 1])
def test_integer_cv_of_separate_rows_is_plain_kfold(radius):
    data = PLOTS.set_geometry(PLOTS.buffer(radius)) if radius else PLOTS
    actual, expected = (sg.evaluate(Ridge(), data, Y, cv=cv) for cv in (3, sg.KFold(3)))
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize(
    "cv",
    [
        sg.KFold(3),
        sg.Holdout(0.3),
        sg.Bootstrap(3),
        model_selection.ShuffleSplit(2, random_state=0),
    ],
    ids=repr,
)
def test_plain_splits_of_revisited_locations_raise(cv):
    for splits in cv, sg.make_splits(VISITS, cv):
        with pytest.raises(sg.InputError, match=r"(?s)groups=.*allow_leakage=True"):
            sg.evaluate(NEAREST, VISITS, "noise", cv=splits)
    assert sg.evaluate(NEAREST, VISITS, "noise", cv=cv, allow_leakage=True).estimate > 0.5


def test_groups_time_and_a_few_revisits_are_exempt():
    years = np.arange(360) // 120
    for options in (
        {"cv": 3, "groups": years},
        {"cv": sg.KFold(3), "groups": years},
        {"cv": sg.TimeHoldout(time=years)},
    ):
        assert sg.evaluate(NEAREST, VISITS, "noise", **options).estimate == 1
    assert sg.evaluate(NEAREST, VISITS.iloc[:125], "noise", cv=sg.KFold(3)).estimate < 0


def test_compare_marks_a_scheme_that_leaks():
    comparison = sg.compare(NEAREST, VISITS, "noise", cv={"plain": sg.KFold(3), "default": 3})
    assert comparison.table["leaks"].to_dict() == {"plain": True, "default": False}
    assert comparison.best == "default"
    assert "share a location" in " ".join(repr(comparison).split())
    with pytest.raises(sg.InputError, match="allow_leakage=True"):
        sg.compare({"nearest": NEAREST}, VISITS, "noise", cv=sg.KFold(3))


def test_a_group_column_is_withheld_however_it_is_passed():
    grouped = sg.Grouped(sg.KFold(3), by="year")
    for options in (
        {"cv": grouped},
        {"cv": sg.KFold(3), "groups": "year"},
        {"cv": sg.KFold(3), "groups": PLOTS["year"]},
        {"cv": sg.make_splits(PLOTS, grouped)},
        {"cv": sg.make_splits(PLOTS, sg.KFold(3), groups="year")},
        {"cv": sg.make_splits(PLOTS, sg.Spatial(sg.KFold(3), blocks="year"))},
    ):
        result = sg.evaluate(Ridge(), PLOTS, Y, **options)
        assert list(result.model.feature_names_in_) == ["a", "b"]
        assert "withheld from the model: 'year'" in repr(result)
    for groups in PLOTS["year"].to_numpy(), PLOTS["year"] // 2:
        assert "year" in sg.evaluate(Ridge(), PLOTS, Y, cv=2, groups=groups).model.feature_names_in_


@pytest.mark.parametrize("selector", [["a"], [0], slice(0, 1), lambda _: ["a"]])
def test_a_passthrough_remainder_gets_no_geometry_groups_or_polygon_id(selector):
    columns = make_column_transformer(("passthrough", selector), remainder="passthrough")
    model = make_pipeline(columns, Ridge())
    cells = PLOTS.assign(polygon=np.arange(120), sg_polygon=np.arange(120))
    expected = sg.evaluate(Ridge(), X, Y, cv=3, groups=PLOTS["year"])
    result = sg.evaluate(model, cells, Y, cv=3, groups="year")
    assert result.estimate == pytest.approx(expected.estimate)
    np.testing.assert_allclose(result.model.predict(X), expected.model.predict(X))
    np.testing.assert_allclose(result.predict(PLOTS)["prediction"], expected.model.predict(X))
    assert len(columns.transformers) == 1


def test_the_polygon_id_is_never_a_feature():
    cells = X.assign(polygon=np.arange(120) // 4, sg_polygon=np.arange(120) // 4)
    assert list(sg.evaluate(Ridge(), cells, Y, cv=3).model.feature_names_in_) == ["a", "b"]
    model = make_pipeline(make_column_transformer(("passthrough", ["a", "polygon"])), Ridge())
    with pytest.raises(sg.InputError, match="never features"):
        sg.evaluate(model, cells, Y, cv=3)


def test_rows_with_no_feature_values_raise():
    model = ensemble.RandomForestRegressor(2)
    data = PLOTS.copy()
    data.loc[:9, "a"] = np.nan
    assert len(sg.evaluate(model, data, Y, cv=3).predictions) == 120
    data.loc[:6, "b"] = np.nan
    for features, groups in (data, "year"), (data[["a", "b"]].to_numpy(), None):
        with pytest.raises(sg.InputError, match=r"Every feature .* 7 rows"):
            sg.evaluate(model, features, Y, cv=3, groups=groups)
    record_band_columns(data, ["a", "b"])
    with pytest.raises(sg.InputError, match=r"Every band .* 7 rows"):
        sg.evaluate(model, data[["a", "b", "year"]], Y, cv=3)


def test_an_evaluation_set_with_test_rows_raises():
    xgboost, lightgbm = pytest.importorskip("xgboost"), pytest.importorskip("lightgbm")
    booster = xgboost.XGBRegressor(n_estimators=3, early_stopping_rounds=1, n_jobs=1)
    histogram = ensemble.HistGradientBoostingRegressor(max_iter=3, early_stopping=True)
    data = X[:100]
    y = Y[:100]
    scaled = StandardScaler().fit_transform(data)
    for model, params in (
        (booster, {"eval_set": [(X[90:], Y[90:])]}),
        (booster, {"eval_set": [(data.to_numpy(np.float32), y.to_numpy())]}),
        (make_pipeline(StandardScaler(), booster), {"xgbregressor__eval_set": [(scaled, y)]}),
        (histogram, {"X_val": X[:20], "y_val": Y[:20]}),
        (lightgbm.LGBMRegressor(), {"eval_X": (X[:20],), "eval_y": (Y[:20],)}),
    ):
        with pytest.raises(sg.InputError, match=r"contains \d+ test rows"):
            sg.evaluate(model, data, y, cv=3, params=params)
    params = {"eval_set": [(X[100:], Y[100:])], "verbose": False}
    assert len(sg.evaluate(booster, data, y, cv=3, params=params).predictions) == 100
    # Independent rows of discrete features equal rows of X by chance.
    params["eval_set"] = [(X[100:] > 0, Y[100:] > 0)]
    assert len(sg.evaluate(booster, data > 0, y > 0, cv=3, params=params).predictions) == 100


def test_an_evaluation_set_with_locked_rows_raises():
    split = sg.initial_split(X, sg.Holdout(0.2))
    model = ensemble.HistGradientBoostingRegressor(max_iter=3, early_stopping=True)
    params = {"X_val": X.iloc[split.test], "y_val": Y.iloc[split.test]}
    folds = split.resplit(sg.KFold(3))
    for rows in slice(None), split.train:
        with pytest.raises(sg.InputError, match="24 test rows"):
            sg.evaluate(model, X.iloc[rows], Y.iloc[rows], cv=folds, params=params)


@pytest.mark.parametrize(
    "wrap",
    [
        OneVsRestClassifier,
        lambda model: model_selection.TunedThresholdClassifierCV(model, cv=2, thresholds=5),
        lambda model: RFECV(model, cv=2),
        lambda model: model_selection.GridSearchCV(OneVsRestClassifier(model), {}, cv=2),
        lambda model: ensemble.VotingClassifier([("only", make_pipeline(model))], voting="soft"),
        lambda model: ensemble.AdaBoostClassifier(model, n_estimators=2),
    ],
)
def test_weights_reach_meta_estimators(wrap):
    model = wrap(LogisticRegression())
    y = Y > 0
    result = sg.evaluate(make_pipeline(StandardScaler(), model), X, y, cv=2, sample_weight=WEIGHTS)
    scaled = StandardScaler().fit_transform(X)
    unweighted = model.fit(scaled, y).predict_proba(scaled)
    with config_context(enable_metadata_routing=not isinstance(model, ensemble.AdaBoostClassifier)):
        expected = model.fit(scaled, y, sample_weight=WEIGHTS).predict_proba(scaled)
    np.testing.assert_allclose(result.model.predict_proba(X), expected)
    assert np.abs(expected - unweighted).max() > 0.05


def test_weights_follow_inner_groups_and_warn_if_unused():
    options = {"cv": 3, "groups": np.arange(120) % 12, "sample_weight": WEIGHTS}
    for model in (
        RFECV(LogisticRegression(), cv=2),
        model_selection.TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=5),
    ):
        assert sg.evaluate(model, X, Y > 0, **options).estimate > 0.6
    with pytest.warns(sg.SplitWarning, match="KNeighborsClassifier takes no sample_weight"):
        sg.evaluate(OneVsRestClassifier(KNeighborsClassifier()), X, Y > 0, **options)


@pytest.mark.filterwarnings("ignore:`XGBRFClassifier` is deprecated")
@pytest.mark.parametrize("name", ["XGBClassifier", "XGBRFClassifier"])
def test_xgboost_takes_any_class_labels(name):
    model = getattr(pytest.importorskip("xgboost"), name)(n_estimators=3, n_jobs=1)
    classes, codes = np.unique(LABELS, return_inverse=True)
    expected = sg.evaluate(model, PLOTS, codes, cv=2, scoring="neg_log_loss")
    result = sg.evaluate(model, PLOTS, LABELS, cv=2, scoring="neg_log_loss")
    assert result.estimate == expected.estimate
    features = PLOTS.drop(columns="geometry")
    labels = classes[expected.model.predict(features)]
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(result.model)).predict(features), labels
    )
    np.testing.assert_array_equal(result.predict(PLOTS)["prediction"], labels)
    search = model_selection.GridSearchCV(
        make_pipeline(model), {f"{name.lower()}__gamma": [0]}, cv=2
    )
    models = {"search": search, "plain": model, "one_vs_rest": OneVsRestClassifier(model)}
    table = sg.compare(models, X, 10 * codes + 1, cv=2, sample_weight=WEIGHTS).table
    assert table.loc["search", "estimate"] == table.loc["plain", "estimate"]


def test_rows_that_extract_left_empty_raise_beside_other_columns():
    rasters = sg.datasets.make_forest_rasters(["slope", "elevation"], n_across=40)
    plots = sg.datasets.make_forest(80)[["biomass", "geometry"]].assign(age=np.arange(80))
    west = rasters.sel(x=slice(None, float(rasters.x.median())))
    with pytest.warns(sg.SplitWarning, match="No value"):
        plots = sg.extract(west, plots)
    empty_count = plots["slope"].isna().sum()
    with pytest.raises(sg.InputError, match=rf"Every band .* {empty_count} rows"):
        sg.evaluate(ensemble.RandomForestRegressor(2), plots, "biomass", cv=3)


def test_an_ambiguous_evaluation_set_warns_and_a_conclusive_one_raises():
    model = ensemble.HistGradientBoostingRegressor(max_iter=2, early_stopping=True)
    # Integer features, in which every row is unique but an independent row could repeat one.
    features = np.column_stack(np.divmod(np.arange(150), 10))
    y = features.sum(axis=1) % 7

    def evaluate(row_count, set_size):
        params = {"X_val": features[:set_size], "y_val": y[:set_size]}
        return sg.evaluate(model, features[:row_count], y[:row_count], cv=3, params=params)

    with pytest.warns(sg.SplitWarning, match="has the values of 5 test rows"):
        assert len(evaluate(150, 5).predictions) == 150
    with pytest.raises(sg.InputError, match="contains 100 test rows"):
        evaluate(150, 100)


def test_an_independent_evaluation_set_may_repeat_target_values():
    model = ensemble.HistGradientBoostingRegressor(max_iter=2, early_stopping=True)
    y = np.arange(100) / 4
    params = {"X_val": X[100:103], "y_val": np.array([0.25, 1.5, 7.75])}
    with pytest.warns(sg.SplitWarning, match="has the values of 3 test rows"):
        assert len(sg.evaluate(model, X[:100], y, cv=3, params=params).predictions) == 100


def test_leave_p_out_of_revisited_locations_raises():
    visits = VISITS.iloc[[0, 1, 2, 120, 121, 122]]
    with pytest.raises(sg.InputError, match="share a location"):
        sg.evaluate(NEAREST, visits, "noise", cv=model_selection.LeavePOut(2))
