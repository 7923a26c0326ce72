"""Ordinary kriging from a few neighbors of each query, at the cost of a k-d tree search."""

from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.threads import map_chunks
from splitgeo.geostatistics.covariance import Covariance, Sites
from splitgeo.index.feature_index import FeatureIndex

#: Computational limits: the number of neighbors by the distance s, and by the distance r.
SPATIAL_NEIGHBOR_COUNT = 6
MATERN_NEIGHBOR_COUNT = 10
QUERY_BATCH_SIZE = 500
#: The nugget of a neighbor's second occurrence, which gives it no weight.
DUPLICATE_NUGGET = 1e12


class KrigingWeights(NamedTuple):
    """The best linear unbiased predictor at each query.

    Attributes:
        neighbors: The rows that predict each query, of shape (queries, neighbors).
        weights: Their weights, which sum to 1 for each query.
        variances: The variance of each prediction's error, including the nugget.
    """

    neighbors: Ints
    weights: Floats
    variances: Floats

    def predict(self, values: Floats) -> Floats:
        """Return the prediction of each column of `values`, followed by the error variance."""
        means = np.einsum("qk,qkc->qc", self.weights, values[self.neighbors])
        return np.column_stack([means, self.variances])


def solve_kriging(
    covariance: Covariance, sites: Sites, rows: Ints, queries: Sites
) -> KrigingWeights:
    """Find the weights with which `rows` of `sites` predict `queries`."""
    train = covariance.scale_sites(sites.take(rows))
    queries = covariance.scale_sites(queries)
    train_points = covariance.get_matern_points(train)
    query_points = covariance.get_matern_points(queries)
    searches = [
        _find_neighbors(train.coordinates, queries.coordinates, SPATIAL_NEIGHBOR_COUNT),
        _find_neighbors(train_points, query_points, MATERN_NEIGHBOR_COUNT),
    ]
    neighbors = np.sort(np.hstack(searches), axis=1)

    def solve_batch(start: int, stop: int) -> Floats:
        batch = slice(start, stop)
        covariances = covariance.evaluate(
            _compute_pair_distances(
                queries.coordinates[batch], train.coordinates[neighbors[batch]]
            ),
            _compute_pair_distances(query_points[batch], train_points[neighbors[batch]]),
        )
        is_duplicate = np.diff(neighbors[batch], axis=1, prepend=-1) == 0
        return _solve_systems(covariance, covariances, is_duplicate)

    solutions = np.vstack(map_chunks(solve_batch, len(neighbors), QUERY_BATCH_SIZE, "Kriging"))
    return KrigingWeights(rows[neighbors], solutions[:, :-1], solutions[:, -1])


def _find_neighbors(points: Floats, queries: Floats, count: int) -> Ints:
    return FeatureIndex(points).query(queries, min(count, len(points))).rows


def _compute_pair_distances(queries: Floats, neighbors: Floats) -> Floats:
    """Return the distances from each query to its neighbors, followed by those between them."""
    offsets = neighbors - queries[:, None]
    products = offsets @ offsets.mT
    squares = products.diagonal(axis1=1, axis2=2)
    first, second = np.triu_indices(neighbors.shape[1], 1)
    between = squares[:, first] + squares[:, second] - 2 * products[:, first, second]
    return np.sqrt(np.hstack([squares, between.clip(0)]))


def _solve_systems(covariance: Covariance, pair_covariances: Floats, is_duplicate: Bools) -> Floats:
    """Return each query's weights, followed by its error variance."""
    query_count, size = is_duplicate.shape
    sill = covariance.evaluate(np.zeros(1), np.zeros(1)) + covariance.nugget
    first, second = np.triu_indices(size, 1)
    diagonal = np.arange(size)

    # The last row and column constrain the weights to sum to 1.
    matrices = np.ones((query_count, size + 1, size + 1))
    matrices[:, first, second] = pair_covariances[:, size:]
    matrices[:, second, first] = pair_covariances[:, size:]
    matrices[:, diagonal, diagonal] = np.where(is_duplicate, DUPLICATE_NUGGET, sill)
    matrices[:, size, size] = 0
    right_sides = np.column_stack([pair_covariances[:, :size], np.ones(query_count)])

    solutions = np.linalg.solve(matrices, right_sides[:, :, None])[:, :, 0]
    variances = np.maximum(sill - np.vecdot(solutions, right_sides), covariance.nugget)
    return np.column_stack([solutions[:, :size], covariance.variance * variances])
