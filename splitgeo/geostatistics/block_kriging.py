"""Universal kriging of weighted means over a fixed set of nodes, with a locally scaled variance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.threads import map_chunks
from splitgeo.geostatistics.covariance import Covariance, Sites

#: The temporaries of this many rows of a covariance matrix stay in the CPU's cache.
ROW_BATCH_SIZE = 32


class Observations(NamedTuple):
    """The data of a kriging system. Each row is the mean of `counts` plots."""

    sites: Sites
    values: Floats
    covariates: Floats
    counts: Floats


class Nodes(NamedTuple):
    """The sites that stand for all cells, and a sample of cells with the node of each."""

    sites: Sites
    cells: Sites
    cell_nodes: Ints


class BlockEstimates(NamedTuple):
    """The mean and error variance of each block and variable, and the effective row count."""

    means: Floats
    variances: Floats
    degrees_of_freedom: Floats


@dataclass(frozen=True, eq=False)
class BlockKriging:
    """A Gaussian process conditioned on observations. Covariances are over the process variance.

    Attributes:
        precision: The inverse of the observations' covariance matrix.
        cross_covariances: Between the nodes and the observations.
        node_error: The variance of the difference between a cell and its node, without a nugget.
        trend_covariance: That of the generalized least squares coefficients of the covariates.
        variances: The process variance of each variable.
        local_variances: The same, estimated from each observation's leave-one-out residual.
    """

    observations: Observations
    nugget: float
    precision: Floats
    cross_covariances: Floats
    node_covariances: Floats
    node_error: float
    trend_covariance: Floats
    variances: Floats
    local_variances: Floats

    @classmethod
    def fit(cls, covariance: Covariance, observations: Observations, nodes: Nodes) -> BlockKriging:
        sites, values, covariates, counts = observations
        noise = np.diag(covariance.nugget / counts)
        precision = np.linalg.inv(_compute_covariances(covariance, sites, sites) + noise)
        weighted_covariates = precision @ covariates
        trend_covariance = np.linalg.inv(covariates.T @ weighted_covariates)
        projection = precision - weighted_covariates @ trend_covariance @ weighted_covariates.T
        dual = projection @ values
        variances = np.vecdot(values.T, dual.T) / (len(values) - covariates.shape[1])
        # A row that alone determines a coefficient has no residual.
        diagonal = np.maximum(projection.diagonal(), np.finfo(float).eps * precision.diagonal())
        # Means of several plots vary less than the process that was fitted to single plots.
        inflation = max(covariance.variance / (variances.mean() or 1), 1) if counts.max() > 1 else 1
        to_nodes = _compute_covariances(covariance, nodes.cells, nodes.sites)
        node_covariances = _compute_covariances(covariance, nodes.sites, nodes.sites)
        own_covariances = to_nodes[np.arange(len(to_nodes)), nodes.cell_nodes]
        return cls(
            observations=observations,
            nugget=covariance.nugget,
            precision=precision,
            cross_covariances=_compute_covariances(covariance, nodes.sites, sites),
            node_covariances=node_covariances,
            node_error=2 * float(node_covariances[0, 0] - own_covariances.mean()),
            trend_covariance=trend_covariance,
            variances=inflation * variances.clip(0),
            local_variances=inflation * np.square(dual) / diagonal[:, None],
        )

    def predict(
        self, node_weights: sparse.csr_array, covariates: Floats, cell_counts: Floats
    ) -> BlockEstimates:
        """Predict the mean of each block.

        Args:
            node_weights: Of shape (blocks, nodes). Each row sums to 1.
            covariates: The blocks' mean covariates.
            cell_counts: The number of cells over which the nugget is averaged.
        """
        observed_covariates = self.observations.covariates
        block_covariances = node_weights @ self.cross_covariances
        simple_weights = block_covariances @ self.precision
        trend_gaps = covariates - simple_weights @ observed_covariates
        multipliers = trend_gaps @ self.trend_covariance
        weights = simple_weights + multipliers @ (self.precision @ observed_covariates).T

        prior = node_weights.multiply(node_weights @ self.node_covariances).sum(axis=1)
        explained = np.vecdot(simple_weights, block_covariances) - np.vecdot(
            multipliers, trend_gaps
        )
        relative_variances = (prior - explained).clip(0) + self.nugget / np.maximum(cell_counts, 1)
        relative_variances += self.node_error * node_weights.power(2).sum(axis=1)

        # Errors are larger in some places, so the rows that predict a block also set its variance.
        # The overall variance counts as one more row, since a few residuals may all be 0.
        fractions = np.abs(weights) / np.abs(weights).sum(axis=1, keepdims=True)
        row_counts = 1 / np.square(fractions).sum(axis=1, keepdims=True)
        scales = (row_counts * (fractions @ self.local_variances) + self.variances) / (
            row_counts + 1
        )
        means = weights @ self.observations.values
        return BlockEstimates(means, relative_variances[:, None] * scales, row_counts)


def _compute_covariances(covariance: Covariance, first: Sites, second: Sites) -> Floats:
    first = covariance.scale_sites(first)
    second = covariance.scale_sites(second)
    first_points = covariance.get_matern_points(first)
    second_points = covariance.get_matern_points(second)

    def compute_rows(start: int, stop: int) -> Floats:
        spatial_distances = cdist(first.coordinates[start:stop], second.coordinates)
        return covariance.evaluate(
            spatial_distances, cdist(first_points[start:stop], second_points)
        )

    return np.vstack(map_chunks(compute_rows, len(first_points), ROW_BATCH_SIZE))
