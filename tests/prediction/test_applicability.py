from functools import partial

import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import ShuffleSplit

import splitgeo as sg
from tests.rasters.examples import write_raster

FEATURES = ["elevation", "slope", "greenness"]

fit_unclipped = partial(sg.applicability, protect_locations=False)


def compute_test_distances(train, pairs):
    """Each tested row's mean distance to its splits' training rows, in row order."""
    distances = [
        pd.Series(cdist(train[test_rows], train[train_rows]).min(1), test_rows)
        for train_rows, test_rows in pairs
    ]
    return pd.concat(distances).groupby(level=0).mean()


def compute_brute_force(train, new, pairs, weights=1):
    train, new = ((values - train.mean(0)) / train.std(0) * weights for values in (train, new))
    mean_distance = pdist(train).mean()
    test_index = compute_test_distances(train, pairs) / mean_distance
    lower, upper = np.quantile(test_index, [0.25, 0.75])
    return cdist(new, train).min(1) / mean_distance, min(
        upper + 1.5 * (upper - lower), test_index.max()
    )


@pytest.fixture(scope="module")
def plots():
    return sg.datasets.make_forest(200, sampling="clustered"), sg.datasets.make_forest(300)


@given(
    seed=st.integers(0, 999),
    count=st.integers(8, 150),
    width=st.integers(1, 12),
    cv=st.sampled_from(
        [sg.KFold(4, n_repeats=2), sg.LeaveOneOut(), ShuffleSplit(3, random_state=0)]
    ),
)
def test_equals_brute_force(seed, count, width, cv):
    rng = np.random.default_rng(seed)
    train = rng.normal(size=(count, width)).round(1)
    new = 2 * rng.normal(size=(40, width))
    weights = rng.random(width)
    area = fit_unclipped(train, new, cv=cv, weights=weights)
    index, threshold = compute_brute_force(train, new, cv.split(train), weights)
    np.testing.assert_allclose(area.index, index)
    assert area.threshold == pytest.approx(threshold)
    assert list(area.inside) == list(index <= threshold)


def test_the_sampled_mean_distance_is_near_the_exact_one():
    train = np.random.default_rng(0).exponential(size=(3500, 3))
    index, threshold = compute_brute_force(train, train[:9] + 1, sg.KFold(3).split(train))
    area = fit_unclipped(train, train[:9] + 1, cv=3)
    np.testing.assert_allclose([*area.index, area.threshold], [*index, threshold], rtol=0.003)


def test_columns_and_weights_match_by_name_and_buffers_apply(plots):
    train, new = plots
    scheme = sg.Spatial(sg.KFold(5), blocks=sg.HexGrid("20 km"), buffer="3 km")
    weights = pd.Series({"greenness": 3, "slope": 0, "elevation": 1})
    expected = compute_brute_force(
        train[FEATURES].to_numpy(),
        new[FEATURES].to_numpy(),
        scheme.split(train),
        np.array([1, 0, 3]),
    )
    for X, cv in [(FEATURES, sg.make_splits(train, scheme)), ([*FEATURES, "geometry"], scheme)]:
        area = fit_unclipped(train[X], new, cv=cv, weights=weights)
        np.testing.assert_allclose(area.index, expected[0])
        assert area.threshold == pytest.approx(expected[1])


def test_classes_become_indicators_and_constants_are_ignored():
    train = pd.DataFrame({"soil": list("aabbbcab"), "x": np.arange(8.0), "same": 1})
    new = pd.DataFrame({"soil": pd.Categorical(["c", "z"]), "x": [5.0, 5.0], "same": 2})
    coded = [np.column_stack([*(f["soil"] == c for c in "abc"), f["x"]]) for f in (train, new)]
    area = fit_unclipped(train, new, cv=sg.LeaveOneOut())
    with pytest.warns(sg.SplitWarning, match="1 row with a class"):
        assert area.inside.tolist() == [True, False]
    np.testing.assert_allclose(
        area.index, compute_brute_force(*coded, sg.LeaveOneOut().split(train))[0]
    )


def test_dates_share_one_origin():
    train = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=10)})
    area = sg.applicability(train, train + pd.Timedelta("100D"), cv=sg.LeaveOneOut())
    assert not area.inside.any()


def test_invalid_input_raises(plots):
    train, new = (table[FEATURES] for table in plots)
    for changes, message in [
        ({"X_new": new[["slope"]]}, "lacks 'elevation', 'greenness'"),
        ({"X_new": np.ones((2, 2))}, "2 columns"),
        ({"X_new": new.assign(slope="steep")}, "was numeric in training"),
        ({"weights": LinearRegression()}, "not fitted"),
        ({"weights": RandomForestRegressor()}, "not fitted"),
        ({"weights": [1, -1, 1]}, "zero or more"),
        ({"weights": [1, 1]}, "3 numbers"),
        ({"weights": {"slope": 1}}, "'elevation'"),
        ({"weights": [0, 0, 0]}, "No feature"),
        ({"cv": sg.make_splits(new, sg.KFold(2))}, "300"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.applicability(**{"X_train": train, "X_new": new, "cv": 3} | changes)


def test_plot_is_a_map_only_with_geometry(plots):
    train, new = plots
    area = sg.applicability(train[FEATURES], new, cv=3)
    texts = [text.get_text() for text in area.plot().get_legend().get_texts()]
    assert texts[0] == f"applicable ({area.inside.sum()})"
    assert area.plot("index").crs == new.crs
    bare = sg.applicability(train[FEATURES], new[FEATURES], cv=3)
    assert bare.plot().get_xlabel() == "Dissimilarity index"
    with pytest.raises(sg.InputError, match="no geometry"):
        bare.plot("map")


def test_rows_outside_a_resplit_are_not_training_data():
    X = np.random.default_rng(0).normal(size=(60, 2))
    outer = sg.initial_split(X, sg.Holdout())
    folds = outer.resplit(sg.KFold(3))
    pairs = [[np.searchsorted(outer.train, subset) for subset in fold] for fold in folds]
    index, threshold = compute_brute_force(X[outer.train], X[outer.test], pairs)
    for train in X, X[outer.train]:
        area = fit_unclipped(train, X[outer.test], cv=folds)
        assert np.allclose([*area.index, area.threshold], [*index, threshold])


def test_a_splitter_receives_y_and_groups():
    X = np.random.default_rng(0).normal(size=(60, 2))
    method = sg.KFold(3, stratify=True)
    metadata = {"y": np.arange(60) % 2, "groups": np.arange(60) // 3}
    threshold = compute_brute_force(X, X, sg.make_splits(X, method, **metadata))[1]
    assert sg.applicability(X, X, cv=method, **metadata).threshold == pytest.approx(threshold)


@pytest.mark.parametrize("cv", [sg.KFold(4), sg.KFold(3, n_repeats=2), sg.Holdout()])
def test_the_training_index_has_each_tested_row_once_in_row_order(cv):
    X = np.random.default_rng(0).normal(size=(50, 2))
    scaled = (X - X.mean(0)) / X.std(0)
    expected = compute_test_distances(scaled, cv.split(X)) / pdist(scaled).mean()
    area = sg.applicability(X, cv=cv)
    np.testing.assert_allclose(area.training_index, expected)
    assert area.tested_rows.tolist() == expected.index.tolist()


def compute_similarity(train_values, value):
    below = 100 * np.mean(train_values < value)
    if below in (0, 100):
        return (
            100
            * (train_values.max() - value if below else value - train_values.min())
            / np.ptp(train_values)
        )
    return 2 * below if below <= 50 else 2 * (100 - below)


def test_density_and_mess_equal_their_definitions():
    rng = np.random.default_rng(0)
    train, new = (
        pd.DataFrame(rng.normal(0, s, (80, 3)).round(1), columns=FEATURES) for s in (1, 2)
    )
    new = pd.concat([new, train])
    area = fit_unclipped(train, cv=4).apply(new)
    scaled = [(table - train.mean()) / train.std(ddof=0) for table in (new, train)]
    indices = cdist(*scaled) / pdist(scaled[1]).mean()
    assert area.density.tolist() == (indices <= area.threshold).sum(axis=1).tolist()
    similarities = new.apply(
        lambda column: [compute_similarity(train[column.name], value) for value in column]
    )
    np.testing.assert_allclose(area.mess, similarities.min(axis=1), atol=1e-9)
    limiting = similarities.to_numpy()[np.arange(len(new)), area.limiting.codes]
    np.testing.assert_allclose(limiting, area.mess, atol=1e-9)


def test_a_row_with_a_missing_feature_is_outside(plots):
    train, new = (table[FEATURES] for table in plots)
    area = sg.applicability(train, train.assign(slope=train["slope"].shift()), cv=3)
    assert np.isnan([area.index[0], area.density[0], area.mess[0]]).all()
    assert not area.inside[0]
    assert np.isfinite(area.index[1:]).all()
    with pytest.raises(sg.InputError, match="No new data"):
        _ = sg.applicability(new, cv=3).index


def test_weights_come_from_a_model(plots):
    X, new = (table[FEATURES] for table in plots)
    y = X["slope"] + 0.001 * X["elevation"]
    forest = RandomForestRegressor(5, random_state=0).fit(X[FEATURES[::-1]], y)
    for model, weights, tolerance in [
        (forest, forest.feature_importances_[::-1], 1e-9),
        (LinearRegression().fit(X, y), X.std() * [0.001, 1, 0], 0.2),
    ]:
        area, expected = (sg.applicability(X, new, cv=3, weights=w) for w in (model, weights))
        np.testing.assert_allclose(area.index, expected.index, rtol=tolerance)


def test_raster_measures_equal_those_of_a_table_of_the_cells(plots, tmp_path):
    rasters = sg.datasets.make_forest_rasters(n_across=30)
    cells = rasters.to_dataframe(["y", "x"])
    fitted = sg.applicability(plots[0][FEATURES], cv=3)
    expected = fitted.apply(cells)
    for form in (rasters, rasters.chunk(16)):
        area = fitted.apply(form)
        assert (area.index.chunks is None) == (form is rasters)
        assert area.inside.dtype == bool
        assert area.inside.rio.crs == rasters.rio.crs
        assert area.inside.rio.transform() == rasters.rio.transform()
        area.to_file(tmp_path / "area.tif", overwrite=True)
        with rasterio.open(tmp_path / "area.tif") as file:
            saved = dict(zip(file.descriptions, file.read(), strict=True))
        for name, band in [("index", "dissimilarity"), ("density",) * 2, ("mess",) * 2]:
            for values in (getattr(area, name), saved[band]):
                np.testing.assert_allclose(np.ravel(values), getattr(expected, name), rtol=1e-6)
        assert np.ravel(area.inside).tolist() == expected.inside.tolist()
        assert np.nan_to_num(saved["limiting"].ravel(), nan=-1).tolist() == [
            *expected.limiting.codes
        ]
    assert "of 900 valid cells" in repr(fitted.apply(rasters))
    for kind in ["map", "index", "density", "mess", "limiting"]:
        assert fitted.apply(rasters).plot(kind).images
        assert fitted.apply(plots[1]).plot(kind).collections


def test_invalid_rasters_raise(plots, tmp_path):
    fitted = sg.applicability(plots[0][["slope", "elevation"]], cv=3)
    path = write_raster(tmp_path / "slope.tif", np.ones((4, 4)))
    for rasters, message in [
        (path, "no band named 'elevation'. Their bands are: 'slope'"),
        ([path, write_raster(tmp_path / "elevation.tif", np.ones((4, 5)))], "grids differ"),
        (
            write_raster(tmp_path / "a.tif", np.ones((2, 4, 4)), crs=None, names=FEATURES[:2]),
            "no CRS",
        ),
    ]:
        with pytest.raises(sg.InputError, match=message):
            fitted.apply(rasters)
    with pytest.raises(sg.InputError, match="is a table"):
        fitted.apply(plots[1]).to_file(tmp_path / "b.tif")
