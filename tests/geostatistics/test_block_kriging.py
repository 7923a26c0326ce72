import numpy as np
import pytest
from scipy import sparse
from sklearn.gaussian_process import GaussianProcessRegressor

from splitgeo.geostatistics.block_kriging import BlockKriging, Nodes, Observations
from tests.geostatistics.test_kriging import build_sklearn_kernel, fit_posterior, simulate_data


def fit_kriging(sites, values, covariates):
    covariance = fit_posterior(sites, values).mode
    train = np.arange(30)
    observations = Observations(sites.take(train), values[train], covariates[train], np.ones(30))
    cells = sites.take(np.arange(30, 50))
    return covariance, BlockKriging.fit(
        covariance, observations, Nodes(cells, cells, np.arange(20))
    )


def test_block_means_and_variances_match_sklearn():
    sites, values = simulate_data(50)
    covariance, kriging = fit_kriging(sites, values, np.ones((50, 1)))
    # With equal local variances, the local scale is 1.
    kriging.local_variances[:] = kriging.variances
    weights = np.random.default_rng(0).dirichlet(np.ones(20), 3)
    cell_counts = 1 / np.square(weights).sum(axis=1)
    actual = kriging.predict(sparse.csr_array(weights), np.ones((3, 1)), cell_counts)

    X = np.hstack(covariance.scale_sites(sites))
    peer = GaussianProcessRegressor(build_sklearn_kernel(covariance.parameters), optimizer=None)
    means, covariances = peer.fit(X[:30], values[:30]).predict(X[30:], return_cov=True)
    np.testing.assert_allclose(actual.means[:, 0], weights @ means, atol=1e-4)
    expected = kriging.variances[0] * np.diag(weights @ covariances @ weights.T)
    np.testing.assert_allclose(actual.variances[:, 0], expected, rtol=1e-3)


def test_a_linear_trend_in_the_covariates_is_reproduced_exactly():
    sites, values = simulate_data(50)
    covariates = np.column_stack([np.ones(50), values[:, 0]])
    _, kriging = fit_kriging(sites, 3 + 2 * values, covariates)
    weights = sparse.csr_array(np.full((1, 20), 0.05))
    actual = kriging.predict(weights, np.array([[1.0, 7.0]]), np.array([20]))
    assert actual.means[0, 0] == pytest.approx(17)
    assert actual.variances[0, 0] == pytest.approx(0, abs=1e-9)
