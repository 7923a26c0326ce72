"""Fits on a real Dask cluster on loopback."""

import os
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import splitgeo as sg
from tests.brute_force import make_plots

SCHEME = sg.Spatial(sg.KFold(12), blocks=sg.HexGrid("10 km"), buffer="2 km")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def define_test_classes():
    """Defined in a function, so that they are sent to the workers by value."""

    class PickleCounter(float):
        """A number that counts how often it is pickled."""

        pickle_count = 0

        def __reduce_ex__(self, protocol):
            type(self).pickle_count += 1
            return float, (float(self),)

    class CrashingRidge(Ridge):
        """Terminates its worker if `crash_flag` exists, and deletes that file."""

        def __init__(self, alpha=1.0, crash_flag=None):
            super().__init__(alpha)
            self.crash_flag = crash_flag

        def fit(self, X, y):
            try:
                Path(self.crash_flag).unlink()
            except FileNotFoundError:
                return super().fit(X, y)
            os._exit(1)

    return PickleCounter, CrashingRidge


@pytest.mark.parametrize("kill_worker", [False, True])
@pytest.mark.parametrize("tool", ["evaluate", "search"])
def test_results_equal_a_serial_run_and_data_is_sent_once(client, tmp_path, tool, kill_worker):
    PickleCounter, CrashingRidge = define_test_classes()
    data = make_plots(600)
    crash_flag = tmp_path / "crash_flag"
    X = data[["a", "b"]].to_numpy().astype(object)
    y = data["a"] + data["year"]
    folds = sg.make_splits(data, SCHEME)
    X[0, 0] = PickleCounter(1)
    model = CrashingRidge(crash_flag=str(crash_flag))

    def compute_scores():
        if tool == "evaluate":
            return sg.evaluate(model, X, y, cv=folds).fold_scores
        search = GridSearchCV(model, {"alpha": [1, 99]}, cv=folds, refit=False, error_score="raise")
        return search.fit(X, y).cv_results_["mean_test_score"]

    serial = compute_scores()
    if kill_worker:
        crash_flag.touch()
    client.wait_for_workers(2)
    with sg.on_dask(client) if tool == "search" else joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(compute_scores(), serial)
    assert not crash_flag.exists()
    assert (
        1 <= PickleCounter.pickle_count <= 4
    )  # Dask also pickles it to compute its key; there are 12 folds.


def test_model_selection_equals_a_serial_run(client):
    data = make_plots(300)
    X = data[["a", "b"]]
    y = data["a"] + data["year"]
    folds = sg.make_splits(data, SCHEME)[:3]
    models = {"search": GridSearchCV(Ridge(), {"alpha": [1, 99]}, cv=2), "ridge": Ridge(9)}

    def compute_tables():
        comparison = sg.compare(models, X, y, cv=folds)
        return comparison.table, comparison["search"].importance(), comparison["search"].best_params

    serial = compute_tables()
    client.wait_for_workers(2)
    with sg.on_dask(client):
        for table, expected in zip(compute_tables(), serial, strict=True):
            pd.testing.assert_frame_equal(table, expected)
