"""The design-based estimator of totals and ratios (Stehman 2014), and its variance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from splitgeo.base.arrays import Floats, Ints

#: The neighbor count of the local variance estimator.
NEIGHBOR_COUNT = 2
#: Neighbors within this relative distance of the last one are tied with it, and are all used. So
#: neither row order nor rounded coordinates select among the equidistant neighbors of a grid.
TIE_TOLERANCE = 1e-3
#: The unit itself, one nearer neighbor, and the eight cells of a square grid at one distance.
QUERY_COUNT = 10


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate, and the per-unit `linearized` values whose total has the same variance."""

    value: float
    linearized: Floats

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.linearized - other.linearized)


@dataclass(frozen=True, eq=False)
class SurveyEstimator:
    """Estimates from a stratified sample with at least two units in each stratum.

    Attributes:
        strata: Each unit's stratum index, from 0.
        weights: The area that each unit represents.
        corrections: Each unit's finite population correction: 1 - inclusion probability, or 1.
        coordinates: (n, d) Cartesian coordinates, which select the local variance estimator.
    """

    strata: Ints
    weights: Floats
    corrections: Floats
    coordinates: Floats | None = None

    @cached_property
    def sample_sizes(self) -> Ints:
        return np.bincount(self.strata)

    @cached_property
    def stratum_areas(self) -> Floats:
        return self.sum_by_stratum(self.weights)

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.strata) - len(self.sample_sizes)

    def sum_by_stratum(self, values: np.ndarray) -> Floats:
        return np.bincount(self.strata, values).astype(float)

    def estimate_total(self, values: np.ndarray) -> Estimate:
        return Estimate(float(np.sum(self.weights * values)), values.astype(float))

    def estimate_ratio(self, numerator: np.ndarray, denominator: np.ndarray) -> Estimate:
        """Estimate the ratio of two totals. It is NaN if the denominator's total is 0."""
        denominator_total = self.estimate_total(denominator).value or np.nan
        ratio = self.estimate_total(numerator).value / denominator_total
        return Estimate(ratio, (numerator - ratio * denominator) / denominator_total)

    def estimate_mean(self, values: np.ndarray) -> Estimate:
        return self.estimate_ratio(values, np.ones(len(values)))

    def compute_standard_error(self, estimate: Estimate) -> float:
        return float(np.sqrt(self.compute_stratum_variances(estimate.linearized).sum()))

    def compute_stratum_variances(self, values: np.ndarray) -> Floats:
        """Return the variance of each stratum's estimated total of `values`."""
        return self.sum_by_stratum(self.compute_residuals(values) ** 2)

    def compute_residuals(self, values: np.ndarray) -> Floats:
        """Return residuals whose sum of squares is the variance of the total of `values`.

        Each is a weighted value minus the mean of its group: its stratum or its neighborhood.
        """
        weighted = self.weights * values
        if self.coordinates is None:
            group_sizes = self.sample_sizes[self.strata]
            group_sums = self.sum_by_stratum(weighted)[self.strata]
        else:
            group_sizes = np.diff(self._neighborhoods.indptr)
            group_sums = self._neighborhoods @ weighted
        scale = np.sqrt(self.corrections * group_sizes / (group_sizes - 1))
        return scale * (weighted - group_sums / group_sizes)

    def compute_variances(self, weighted: sparse.csr_array) -> Floats:
        """Return the variance of each row's sum, for sparse (totals, units) weighted values.

        This expands the squares of `compute_residuals`, which would be dense.
        """
        units = np.arange(len(self.strata))
        if self.coordinates is None:
            groups = self.strata
            members = sparse.csr_array((np.ones(len(units)), (groups, units)))
        else:
            groups = units
            members = self._neighborhoods
        group_sizes = np.diff(members.indptr)
        scales = self.corrections * (group_sizes / (group_sizes - 1))[groups]
        group_means = weighted @ (members.T / group_sizes)
        scaled_sums = weighted @ sparse.csr_array((scales, (units, groups)))
        variances = weighted.power(2) @ scales - 2 * (group_means * scaled_sums).sum(axis=1)
        return np.maximum(variances + group_means.power(2) @ np.bincount(groups, scales), 0)

    @cached_property
    def _neighborhoods(self) -> sparse.csr_array:
        """A 0/1 matrix whose row i marks unit i and its nearest neighbors in the same stratum."""
        assert self.coordinates is not None
        rows, columns = [], []
        for stratum in range(len(self.sample_sizes)):
            units = np.flatnonzero(self.strata == stratum)
            points = self.coordinates[units]
            distances, neighbors = KDTree(points).query(points, min(QUERY_COUNT, len(units)))
            radii = distances[:, [min(NEIGHBOR_COUNT, len(units) - 1)]]
            is_neighbor = distances <= radii * (1 + TIE_TOLERANCE)
            rows.append(units[np.nonzero(is_neighbor)[0]])
            columns.append(units[neighbors[is_neighbor]])
        indices = (np.concatenate(rows), np.concatenate(columns))
        return sparse.csr_array((np.ones(len(indices[0])), indices), (len(self.strata),) * 2)
