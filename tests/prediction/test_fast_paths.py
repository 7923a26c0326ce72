"""The fast paths of `predict` and `importance`, against their plain definitions."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import splitgeo as sg
from splitgeo.cross_validation.permutation import iterate_permutations
from splitgeo.data.containers import to_container
from splitgeo.diagnostics.dissimilarity import compute_split_distances
from splitgeo.index.feature_index import FeatureIndex
from splitgeo.prediction import predict


class InvertedForest(RandomForestClassifier):
    def predict(self, X):
        return self.classes_[self.predict_proba(-X).argmax(axis=1)]


@pytest.mark.parametrize(
    ("model", "traversal_count"),
    [
        (RandomForestClassifier(3, random_state=0), 1),
        (make_pipeline(StandardScaler(), ExtraTreesClassifier(3, random_state=0)), 1),
        (InvertedForest(3, random_state=0), 2),
    ],
)
def test_forest_layers_equal_the_model_outputs(model, traversal_count, monkeypatch):
    monkeypatch.setattr(predict, "BATCH_SIZE", 20)
    X, new = np.random.default_rng(0).normal(size=(2, 40, 3))
    result = sg.evaluate(model, X, np.where(X[:, 0] > 0, "oak", "fir"), cv=sg.KFold(2))
    with mock.patch.object(
        DecisionTreeClassifier,
        "predict_proba",
        autospec=True,
        side_effect=DecisionTreeClassifier.predict_proba,
    ) as predict_tree:
        layers = result.predict(new)
    assert predict_tree.call_count == 2 * 3 * traversal_count  # 2 batches and 3 trees.
    unpickled = pickle.loads(pickle.dumps(result.model))
    assert layers["prediction"].tolist() == unpickled.predict(new).tolist()
    np.testing.assert_array_equal(layers.filter(like="probability"), unpickled.predict_proba(new))


@pytest.mark.parametrize(("axis_count", "test_count"), [(3, 0), (3, 10), (3, 100), (12, 10)])
def test_split_distances_equal_brute_force(axis_count, test_count):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(400, axis_count))
    rows = rng.permutation(400)
    train = rows[200:]
    test = rows[:test_count]
    distances = compute_split_distances(FeatureIndex(points).tree, points, train, test)
    np.testing.assert_allclose(distances, cdist(points[test], points[train]).min(axis=1))


def test_sampled_threshold_approximates_the_exact_one():
    X, new = np.random.default_rng(0).normal(size=(2, 25_000, 3))
    folds = sg.make_splits(X, sg.KFold(3))
    area = sg.applicability(X, new, cv=folds)
    layers = sg.evaluate(Ridge(), X, np.sin(X[:, 0]), cv=folds).predict(new, layers="applicable")
    assert len(area.training_index) == len(X)
    assert 0.9 < area.inside.mean() < 0.99
    # The standard error of a fraction of 0.95 in 8,333 sampled rows is 0.0024.
    assert np.mean(layers["applicable"] != area.inside) < 0.005


def test_permutations_keep_dtypes_and_share_no_values():
    values = np.arange(6.0)
    frame = pd.DataFrame({"double": values, "single": values.astype("f4"), "other": -values})
    for dtype in ("int64", "Int64", "category", "str", "object", "Sparse[float]"):
        frame[dtype] = frame["double"].astype(dtype)
    rows = np.array([0, 1, 1])
    donors = np.array([5, 4, 3])
    groups = [[index] for index in range(frame.shape[1])]
    permutations = iterate_permutations(to_container(frame), rows, donors, groups)
    for name, permuted in zip(frame, permutations, strict=True):
        expected = frame.iloc[rows].copy()
        expected[name] = frame[name].iloc[donors].set_axis(expected.index)
        pd.testing.assert_frame_equal(permuted, expected)
        permuted.iloc[:, 2] = 99.0


def test_importance_is_unaffected_by_a_model_that_modifies_its_input():
    X = np.random.default_rng(0).normal(5, 3, size=(60, 3))
    tables = []
    for copy in (True, False):
        model = make_pipeline(StandardScaler(copy=copy), Ridge())
        tables.append(sg.evaluate(model, X, np.square(X[:, 0]), cv=sg.KFold(3)).importance())
    np.testing.assert_allclose(*tables)
