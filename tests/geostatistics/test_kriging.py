import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from splitgeo.geostatistics.covariance import (
    PRIOR_MEANS,
    PRIOR_STDS,
    CovariancePosterior,
    Sites,
    shuffle_rows,
)
from splitgeo.geostatistics.kriging import solve_kriging

#: A constant of this variance makes a Gaussian process with a known mean into ordinary kriging.
FLAT_PRIOR_VARIANCE = 1e6


def simulate_data(row_count, column_count=1, seed=0):
    rng = np.random.default_rng(seed)
    sites = Sites(rng.random((row_count, 2)) * 100 + 5e6, rng.normal(size=(row_count, 2)))
    return sites, rng.normal(size=(row_count, column_count)) + sites.features[:, :1]


def fit_posterior(sites, values):
    return CovariancePosterior.from_data(sites, values, np.ones((len(values), 1)))


def build_sklearn_kernel(parameters):
    a, b, c, w, nugget = parameters
    return (
        Matern(np.sqrt(3) / np.array([b, b, c, c]), nu=1.5)
        + w * Matern([1 / a, 1 / a, 1e12, 1e12], nu=0.5)
        + WhiteKernel(nugget)
        + FLAT_PRIOR_VARIANCE
    )


def test_the_fitted_priors():
    assert PRIOR_MEANS.tolist() == [0.5, -1.8, -0.3, -2.7, -5.4]
    assert PRIOR_STDS.tolist() == [1.5, 1.3, 1.0, 1.4, 2.3]


@pytest.mark.parametrize("column_count", [1, 3])
def test_kriging_matches_sklearn_when_every_row_is_a_neighbor(column_count):
    sites, values = simulate_data(15, column_count)
    train = np.arange(10)
    covariance = fit_posterior(sites, values).mode
    actual = solve_kriging(covariance, sites, train, sites.take(np.arange(10, 15))).predict(values)

    X = np.hstack(covariance.scale_sites(sites))
    peer = GaussianProcessRegressor(build_sklearn_kernel(covariance.parameters), optimizer=None)
    means, stds = peer.fit(X[:10], values[:10]).predict(X[10:], return_std=True)
    np.testing.assert_allclose(actual[:, :-1], means.reshape(5, -1), atol=1e-4)
    expected_variances = covariance.variance * stds.reshape(5, -1)[:, 0] ** 2
    np.testing.assert_allclose(actual[:, -1], expected_variances, rtol=1e-4)


def test_deviance_matches_the_normal_density_and_its_gradient_is_exact():
    sites, values = simulate_data(40)
    posterior = fit_posterior(sites, values)
    X = np.hstack(posterior.mode.scale_sites(sites))
    offsets = []
    for log_parameters in np.random.default_rng(0).normal(-1, 0.7, (3, 5)):
        deviance, gradient, variance = posterior.compute_deviance(log_parameters)
        matrix = variance * build_sklearn_kernel(np.exp(log_parameters))(X)
        log_density = multivariate_normal.logpdf(values[:, 0], cov=matrix)
        penalty = np.square((log_parameters - PRIOR_MEANS) / PRIOR_STDS).sum()
        # The restricted likelihood has one degree of freedom less.
        offsets.append(deviance - penalty + 2 * log_density + np.log(variance))
        expected = approx_fprime(log_parameters, lambda x: posterior.compute_deviance(x)[0], 1e-6)
        np.testing.assert_allclose(gradient, expected, atol=1e-3)
    assert np.ptp(offsets) < 1e-4


def test_fit_recovers_the_noise_variance_and_the_relevant_feature():
    rng = np.random.default_rng(0)
    sites = Sites(rng.random((1500, 2)), rng.normal(size=(1500, 20)))
    values = np.sin(2 * sites.features[:, [7]]) + rng.normal(0, 0.3, (1500, 1))
    covariance = fit_posterior(sites, values).mode
    assert covariance.columns[0] == 7
    assert covariance.feature_scales[0] > 5 * covariance.feature_scales[1]
    assert covariance.variance * covariance.nugget == pytest.approx(0.09, rel=0.25)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 6.3))
def test_shuffled_rows_ignore_the_tables_order_and_a_rotation(seed, angle):
    sites, values = simulate_data(30, seed=seed)
    values = (values > 0).astype(float)
    rows = np.arange(30)
    order = np.random.default_rng(seed).permutation(30)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    moved = Sites(sites.coordinates @ rotation, sites.features).take(order)
    actual = order[shuffle_rows(rows, moved, values[order] + 0.001)]
    assert actual.tolist() == shuffle_rows(rows, sites, values).tolist()
