"""The covariance function of splitgeo's one Gaussian process, and its estimation.

For a distance s between two locations and a distance u between their features, the covariance is

    variance * ((1 + r) exp(-r) + w exp(-a s) + nugget [same row]),  with  r² = (b s)² + (c u)²

The first term is a Matérn 3/2 function, and the second is exponential. The five parameters a, b, c,
w and nugget have log-normal priors. The variance and the mean's coefficients are integrated out.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import lapack, orth
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.threads import limit_blas_threads
from splitgeo.index.feature_index import FeatureIndex

#: The normal priors of log a, b, c, w and nugget. Fitted by `benchmarks.study.fit_map_accuracy`.
PRIOR_MEANS = np.array([0.5, -1.8, -0.3, -2.7, -5.4])
PRIOR_STDS = np.array([1.5, 1.3, 1.0, 1.4, 2.3])
#: Those five, the variance and the mean.
PARAMETER_COUNT = len(PRIOR_MEANS) + 2

# Computational limits. The likelihood is a product over blocks of rows, which are made of small
# clusters so that they hold both short and long distances.
MAX_FITTED_ROWS = 900
MAX_BLOCK_SIZE = 150
CLUSTER_SIZE = 4
MAX_FEATURES = 12
MAX_RELEVANCE_ROWS = 2000
#: A feature's weight is the R² of a polynomial of this degree in its ranks.
RELEVANCE_DEGREE = 3
#: Keeps the covariance matrix of coincident rows positive definite.
LOG_PARAMETER_BOUNDS = (-13, 7)


class Sites(NamedTuple):
    """Coordinates of shape (n, 2 or 3), and standardized features of shape (n, features)."""

    coordinates: Floats
    features: Floats

    def take(self, rows: Ints) -> Sites:
        return Sites(self.coordinates[rows], self.features[rows])


@dataclass(frozen=True, eq=False)
class Covariance:
    """A fitted covariance function.

    Attributes:
        origin: The mean coordinates, which are subtracted to preserve precision.
        spread: The standard deviation of a coordinate, which is the unit of s.
        columns: The indices of the features that are used.
        feature_scales: The factor on each of `columns`. Their squares sum to 1.
        parameters: a, b, c, w and nugget.
    """

    origin: Floats
    spread: float
    columns: Ints
    feature_scales: Floats
    parameters: Floats
    variance: float

    @property
    def nugget(self) -> float:
        return float(self.parameters[4])

    def scale_sites(self, sites: Sites) -> Sites:
        """Return `sites` in the units of s and u."""
        coordinates = (sites.coordinates - self.origin) / self.spread
        return Sites(coordinates, sites.features[:, self.columns] * self.feature_scales)

    def get_matern_points(self, scaled: Sites) -> Floats:
        """Return points whose Euclidean distances are r."""
        _, spatial_rate, feature_rate, _, _ = self.parameters
        return np.hstack([scaled.coordinates * spatial_rate, scaled.features * feature_rate])

    def evaluate(self, spatial_distances: Floats, matern_distances: Floats) -> Floats:
        """Return the covariance at the distances s and r, over `variance` and without a nugget."""
        exponential_rate, _, _, exponential_weight, _ = self.parameters
        matern = (1 + matern_distances) * np.exp(-matern_distances)
        return matern + exponential_weight * np.exp(-exponential_rate * spatial_distances)


class LikelihoodBlock(NamedTuple):
    """Rows whose joint likelihood is computed exactly, with their distances s and u²."""

    values: Floats
    covariates: Floats
    spatial_distances: Floats
    sq_feature_distances: Floats


@dataclass(frozen=True, eq=False)
class CovariancePosterior:
    """The posterior distribution of the covariance function, under the restricted likelihood."""

    prior_mode: Covariance
    blocks: list[LikelihoodBlock]

    @classmethod
    def from_data(cls, sites: Sites, values: Floats, covariates: Floats) -> CovariancePosterior:
        """Condition on `values`, with a column for each variable that shares the covariance.

        The mean is linear in `covariates`. The rows must be in random order, from `shuffle_rows`.
        """
        origin = sites.coordinates.mean(axis=0)
        spread = float(np.sqrt(sites.coordinates.var(axis=0).sum() / 2)) or 1.0
        residuals = values - covariates @ np.linalg.lstsq(covariates, values)[0]
        columns, feature_scales = _weight_features(
            sites.features[:MAX_RELEVANCE_ROWS], residuals[:MAX_RELEVANCE_ROWS]
        )
        prior_mode = Covariance(origin, spread, columns, feature_scales, np.exp(PRIOR_MEANS), 1.0)

        blocks = []
        for rows in _select_blocks(sites.coordinates):
            coordinates, features = prior_mode.scale_sites(sites.take(rows))
            blocks.append(
                LikelihoodBlock(
                    values=residuals[rows],
                    covariates=orth(covariates[rows]),
                    spatial_distances=cdist(coordinates, coordinates),
                    sq_feature_distances=cdist(features, features, "sqeuclidean"),
                )
            )
        return cls(prior_mode, blocks)

    @cached_property
    def mode(self) -> Covariance:
        """The most probable covariance function."""
        row_count = sum(len(block.values) for block in self.blocks)
        # The optimizer's first step has unit length, which this scale makes about right.
        scale = np.sqrt(row_count)

        def compute_objective(log_parameters: Floats) -> tuple[float, Floats]:
            deviance, gradient, _ = self.compute_deviance(log_parameters)
            return deviance / scale, gradient / scale

        with limit_blas_threads():
            solution = minimize(
                compute_objective,
                PRIOR_MEANS,
                jac=True,
                bounds=[LOG_PARAMETER_BOUNDS] * len(PRIOR_MEANS),
                options={"gtol": 1e-2},
            )
            _, _, variance = self.compute_deviance(solution.x)
        return replace(self.prior_mode, parameters=np.exp(solution.x), variance=variance)

    def compute_deviance(self, log_parameters: Floats) -> tuple[float, Floats, float]:
        """Return -2 log posterior density up to a constant, its gradient, and the variance."""
        parameters = np.exp(log_parameters)
        terms = [_compute_likelihood_terms(block, parameters) for block in self.blocks]
        log_determinant, sum_of_squares = np.sum(terms, axis=0)
        degrees_of_freedom = sum(len(b.values) - b.covariates.shape[1] for b in self.blocks)
        z_scores = (log_parameters - PRIOR_MEANS) / PRIOR_STDS
        deviance = z_scores @ z_scores
        gradient = 2 * z_scores / PRIOR_STDS
        if degrees_of_freedom == 0 or sum_of_squares[0] <= 0:  # The mean fits every value.
            return deviance, gradient, 0.0
        variance = sum_of_squares[0] / degrees_of_freedom
        deviance += log_determinant[0] + degrees_of_freedom * np.log(variance)
        gradient += log_determinant[1:] + sum_of_squares[1:] / variance
        return deviance, gradient, variance


def shuffle_rows(rows: Ints, sites: Sites, values: Floats) -> Ints:
    """Return `rows` in a random order that depends on their data, not on their order in the table.

    The sort keys keep their order when the values are shifted or the coordinates are rotated.
    """
    coordinates, features = sites.take(rows)
    radii = np.linalg.norm(coordinates - coordinates.mean(axis=0), axis=1)
    codes = values[rows] @ np.arange(1, values.shape[1] + 1)
    order = np.lexsort([radii, features.sum(axis=1), codes])
    return rows[np.random.default_rng(0).permutation(order)]


def _weight_features(features: Floats, values: Floats) -> tuple[Ints, Floats]:
    """Return the most relevant features, with scales whose squares are proportional to their R²."""
    ranks = rankdata(features, axis=0).T / len(features) - 0.5
    powers = ranks[:, :, None] ** np.arange(RELEVANCE_DEGREE + 1)
    moments = powers.mT @ (values - values.mean(axis=0))
    explained = (moments * (np.linalg.pinv(powers.mT @ powers) @ moments)).sum(axis=(1, 2))
    columns = np.argsort(-explained)[:MAX_FEATURES]
    columns = columns[explained[columns] > 0]
    return columns, np.sqrt(explained[columns] / explained[columns].sum())


def _select_blocks(coordinates: Floats) -> list[Ints]:
    """Divide the first rows, each followed by its nearest neighbors, into blocks."""
    seeds = coordinates[:MAX_FITTED_ROWS]
    neighbors = FeatureIndex(coordinates).query(seeds, min(CLUSTER_SIZE, len(coordinates))).rows
    clusters = np.column_stack([np.arange(len(seeds)), neighbors])
    rows = pd.unique(clusters.ravel())[:MAX_FITTED_ROWS]
    return np.array_split(rows, math.ceil(len(rows) / MAX_BLOCK_SIZE))


def _compute_likelihood_terms(block: LikelihoodBlock, parameters: Floats) -> Floats:
    """Return the restricted log-determinant and the generalized sum of squares, as two rows.

    Each is followed by its derivatives with respect to the logarithms of `parameters`.
    """
    exponential_rate, spatial_rate, feature_rate, exponential_weight, nugget = parameters
    sq_spatial = np.square(spatial_rate * block.spatial_distances)
    sq_features = feature_rate**2 * block.sq_feature_distances
    matern_distances = np.sqrt(sq_spatial + sq_features)
    decay = np.exp(-matern_distances)
    exponents = -exponential_rate * block.spatial_distances
    exponential = exponential_weight * np.exp(exponents)
    noise = nugget * np.eye(len(decay))
    derivatives = [
        exponential * exponents,
        -decay * sq_spatial,
        -decay * sq_features,
        exponential,
        noise,
    ]

    cholesky = np.linalg.cholesky((1 + matern_distances) * decay + exponential + noise)
    lower_precision, _ = lapack.dpotri(cholesky, lower=True)
    precision = lower_precision + np.tril(lower_precision, -1).T
    weighted_covariates = precision @ block.covariates
    information = block.covariates.T @ weighted_covariates
    precision -= weighted_covariates @ np.linalg.solve(information, weighted_covariates.T)
    log_determinant = 2 * np.log(cholesky.diagonal()).sum() + np.linalg.slogdet(information)[1]

    dual = precision @ block.values
    products = dual @ dual.T / dual.shape[1]
    sum_of_squares = np.vdot(block.values, dual) / dual.shape[1]
    return np.array(
        [
            [log_determinant, *(np.vdot(precision, matrix) for matrix in derivatives)],
            [sum_of_squares, *(-np.vdot(products, matrix) for matrix in derivatives)],
        ]
    )
