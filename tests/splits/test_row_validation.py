"""Validation of a model's X, y and groups against existing splits."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit, cross_val_score, permutation_test_score
from sklearn.preprocessing import QuantileTransformer, scale

import splitgeo as sg


@pytest.fixture(scope="module")
def plots():
    return sg.datasets.make_forest(400)


def get_numeric_features(plots):
    return plots.select_dtypes("float").drop(columns="biomass")


TRANSFORMS = {
    "frame": lambda X: X.reset_index(drop=True),
    "scaled frame": lambda X: pd.DataFrame(scale(X), columns=X.columns),
    "array": np.asarray,
    "single precision": lambda X: X.to_numpy("float32"),
    "standardized": scale,
    "rounded": lambda X: X.to_numpy().round(),
    "logarithms": lambda X: np.log1p(X.to_numpy().clip(0)),
    "roots": lambda X: np.sqrt(X.to_numpy().clip(0)),
    "lists": lambda X: X.to_numpy().tolist(),
    "sparse": lambda X: sparse.csr_array(X.to_numpy()),
    "polars": pl.from_pandas,
}


@pytest.mark.parametrize("form", TRANSFORMS)
def test_permuted_rows_raise_in_any_form(plots, form):
    folds = sg.make_splits(plots, sg.KFold(3))
    X = get_numeric_features(plots)
    assert len(list(folds.split(TRANSFORMS[form](X)))) == 3
    for order in np.random.default_rng(0).permutation(400), np.r_[399, 1:399, 0]:
        with pytest.raises(sg.InputError, match="row order of X differs"):
            folds.split(TRANSFORMS[form](X.iloc[order]))


def test_rescaled_and_rounded_rows_in_order_are_accepted(plots):
    folds = sg.make_splits(plots, sg.KFold(3))
    X = get_numeric_features(plots)
    for form in scale(X).round(1), scale(X.round(-1)):
        assert len(list(folds.split(form))) == 3


@pytest.mark.parametrize("name", [None, "flooded"])
@pytest.mark.parametrize("declared", [None, "burned"])
@pytest.mark.parametrize("positive_count", [100, 200])
def test_a_target_with_the_class_counts_of_another_column_is_accepted(
    plots, name, declared, positive_count
):
    rng = np.random.default_rng(0)
    burned, flooded = (1 * (rng.permutation(400) < positive_count) for _ in range(2))
    folds = sg.make_splits(plots.assign(burned=burned), sg.KFold(3), y=declared)
    y = pd.Series(flooded, name=name)
    assert (
        len(sg.evaluate(LinearRegression(), get_numeric_features(plots), y, cv=folds).predictions)
        == 400
    )
    with pytest.raises(sg.InputError, match="row order of y differs"):
        sg.evaluate(LinearRegression(), get_numeric_features(plots), y.rename("burned"), cv=folds)


def test_unrelated_normal_scores_and_a_new_index_are_accepted(plots):
    rng = np.random.default_rng(0)
    transformer = QuantileTransformer(n_quantiles=400, output_distribution="normal")
    scores = transformer.fit_transform(rng.random((400, 4)))
    data = pd.DataFrame(scores[:, :2], rng.permutation(400), ["a", "b"])
    folds = sg.make_splits(data, sg.KFold(3))
    assert len(list(folds.split(pd.DataFrame(scores[:, 2:]), scores[:, 3]))) == 3
    classes = (data > 0).reset_index(drop=True)
    relabeled = classes.set_axis([f"plot {number}" for number in range(400)])
    assert len(list(sg.make_splits(classes, sg.KFold(3)).split(relabeled))) == 3


@pytest.mark.parametrize(
    ("name", "is_declared"), [("biomass", True), ("biomass", False), ("forested", True)]
)
def test_permuted_target_raises_when_features_are_uninformative(plots, name, is_declared):
    folds = sg.make_splits(plots, sg.KFold(3), y=name if is_declared else None)
    X = PCA(2).fit_transform(scale(get_numeric_features(plots)))
    y = plots[name].to_numpy()
    assert len(list(folds.split(X, y))) == 3
    with pytest.raises(sg.InputError, match="row order of y differs"):
        folds.split(X[::-1], y[::-1])


def test_permuted_coordinates_raise(plots):
    folds = sg.make_splits(plots.geometry, sg.KFold(3))
    with pytest.raises(sg.InputError, match="row order of X differs"):
        folds.split(plots.get_coordinates().to_numpy()[::-1])


@pytest.mark.parametrize("n_rows", [6, 20, 50, 200, 3000])
def test_unrelated_columns_of_the_same_distribution_are_accepted(n_rows):
    def draw_columns(rng):
        normal = rng.normal(size=(2, n_rows))
        integers = rng.integers([20, 2, 2], size=(n_rows, 3))
        balanced = rng.permutation(n_rows) % 2
        return np.column_stack(
            [normal[0], normal[1].round(1), rng.random(n_rows), integers, balanced]
        )

    for seed in range(20):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(draw_columns(rng)).add_prefix("c").assign(id=np.arange(n_rows))
        ranks = QuantileTransformer(n_quantiles=n_rows).fit_transform(rng.random((n_rows, 1)))
        X = np.hstack([draw_columns(rng), ranks])
        assert len(list(sg.make_splits(data, sg.KFold(2)).split(X, X[:, 0]))) == 2


def test_a_permutation_test_may_shuffle_only_the_target(plots):
    folds = sg.make_splits(plots, sg.KFold(3), y="biomass")
    X = get_numeric_features(plots)
    y = plots["biomass"]
    score, null_scores, _ = permutation_test_score(
        LinearRegression(), X, y, cv=folds, n_permutations=3
    )
    assert score > null_scores.max()


def make_locked_splits(plots):
    space = {"blocks": sg.HexGrid("20 km"), "buffer": "3 km"}
    outer = sg.initial_split(plots, sg.Spatial(sg.Holdout(0.2), **space))
    three_way = sg.initial_split(plots, sg.Spatial(sg.Holdout(0.2, validation_size=0.2), **space))
    return [(outer.resplit(sg.KFold(3)), outer.train), (three_way, np.union1d(*three_way))]


def test_splits_with_locked_rows_accept_only_fit_data(plots):
    for splits, rows in make_locked_splits(plots):
        np.testing.assert_array_equal(splits.fit_rows, rows)
        assert splits.fit_data.index.equals(plots.index[rows])
        for X in plots, get_numeric_features(plots).to_numpy():
            with pytest.raises(sg.InputError, match="fit_data"):
                splits.split(X)
        for inner, original in zip(splits.split(splits.fit_data), splits.split(), strict=True):
            for subset in (0, 1):
                np.testing.assert_array_equal(rows[inner[subset]], original[subset])


def test_other_rows_with_the_same_count_raise(plots):
    for splits, rows in make_locked_splits(plots):
        X = get_numeric_features(plots).iloc[: len(rows)]
        for form in X, X.reset_index(drop=True), X.to_numpy():
            with pytest.raises(sg.InputError, match="row order of X differs"):
                splits.split(form)


def test_groups_in_two_subsets_raise_unless_temporal(plots):
    X = get_numeric_features(plots)
    y = plots["biomass"]
    groups = np.arange(400) % 50

    def compute_scores(splits):
        return cross_val_score(LinearRegression(), X, y, groups=groups, cv=splits)

    with pytest.raises(sg.InputError, match="groups in both its training and held-out rows"):
        compute_scores(sg.make_splits(plots, sg.KFold(3)))
    assert len(compute_scores(sg.make_splits(plots, sg.KFold(3), groups=groups))) == 3
    assert len(compute_scores(sg.make_splits(plots, TimeSeriesSplit(3)))) == 3


def test_an_array_may_be_rescaled_in_place_but_not_shuffled(plots):
    X = get_numeric_features(plots).to_numpy(copy=True)
    scaled = get_numeric_features(plots).to_numpy(copy=True)
    folds, scaled_folds = (sg.make_splits(array, sg.KFold(3)) for array in (X, scaled))
    scaled -= scaled.mean(axis=0)
    assert len(list(scaled_folds.split(scaled))) == 3
    np.random.default_rng(0).shuffle(X)
    for call in lambda: folds.split(X), lambda: folds[0].train_data:
        with pytest.raises(sg.InputError, match="reordered in place"):
            call()


@pytest.mark.parametrize("kind", [sg.Holdout, sg.TimeHoldout])
def test_a_three_way_scheme_is_not_a_cv_until_applied(plots, kind):
    with pytest.raises(sg.InputError, match="initial_split"):
        kind(0.2, validation_size=0.2).split(plots)
