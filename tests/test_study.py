"""The validation study's own logic: terrain measures, the fit cache, simulation and tables."""

import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.study import mapping, robustness, surfaces, tables


def test_terrain_measures_of_a_plane():
    x, y = np.arange(9) * 30.0, np.arange(7) * -10.0
    cells = surfaces.compute_terrain(0.3 * x + 0.4 * y[:, None], x, y)
    assert len(cells) == 63
    np.testing.assert_allclose(cells["elevation"], 0.3 * cells["x"] + 0.4 * cells["y"])
    np.testing.assert_allclose(cells[["x_gradient", "y_gradient", "slope"]], [[0.3, 0.4, 0.5]] * 63)


def test_cached_regressor_fits_once_per_training_set():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"]), rng.normal(size=30)
    first, second = (mapping.CachedRegressor("ridge").fit(X, y) for _ in range(2))
    assert first.model_ is second.model_
    for target in (y, y + 1):
        expected = clone(mapping.REGRESSORS["ridge"]).fit(X, target).predict(X)
        actual = mapping.CachedRegressor("ridge").fit(X, target).predict(X)
        np.testing.assert_allclose(actual, expected)


def test_simulated_predictors_have_an_exponential_covariance():
    rng = np.random.default_rng(0)
    xy = np.array([[0, 0], [3000, 4000]])
    pairs = np.hstack(
        [
            robustness.SimulatedSurface(15_000, rng).sample(xy)[robustness.PREDICTORS]
            for _ in range(300)
        ]
    )
    np.testing.assert_allclose(np.cov(pairs), [[1, np.exp(-1)], [np.exp(-1), 1]], atol=0.1)


def test_error_ratios_by_design_and_model():
    errors = {"kNNDM": 10.0, "ours": 5.0, "ours, locations only": 8.0}
    labels = {"surface": "a", "pattern": "random", "model": "ridge"}
    rows = pd.DataFrame(
        labels | {"seed": seed, "scheme": scheme, "error": seed * error}
        for seed in (1, 2, 3)
        for scheme, error in errors.items()
    )
    _, table = tables.tabulate_error_ratios(rows)
    for label in ("all", "random", "ridge"):
        assert f"| {label} | 0.50 ± 0.00 | 0.80 ± 0.00 |" in table
