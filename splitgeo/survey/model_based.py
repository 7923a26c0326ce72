"""Model-based regional means, from plots with any design.

Two Gaussian processes are averaged: one of the target alone, and one whose mean is linear in the
map's prediction. Each cell stands for its nearest node, one of a fixed sample of cells. So a mean
is linear in its region's cells, and regions that tile the map add up to the whole.
"""

from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import orth
from scipy.special import stdtrit

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, format_count
from splitgeo.geostatistics.block_kriging import BlockEstimates, BlockKriging, Nodes, Observations
from splitgeo.geostatistics.covariance import (
    PARAMETER_COUNT,
    Covariance,
    CovariancePosterior,
    Sites,
    shuffle_rows,
)
from splitgeo.index.feature_index import FeatureIndex

# Computational limits. More plots than MAX_OBSERVATIONS are averaged with similar ones.
MAX_NODES = 2000
MAX_OBSERVATIONS = 1000
REGION_BATCH_SIZE = 1000
PROBE_COUNT = 200
#: The nearest node is found by the coordinates and this many features, at this relative scale.
MAX_SEARCH_FEATURES = 4
SEARCH_FEATURE_SCALE = 0.5


class RegionEstimates(NamedTuple):
    """Means and their confidence limits, of shape (regions, variables)."""

    mean: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class SiteIndex:
    """Finds the nearest of some sites, in space and features. It is picklable and thread-safe."""

    covariance: Covariance
    index: FeatureIndex

    @classmethod
    def from_sites(cls, covariance: Covariance, sites: Sites) -> SiteIndex:
        return cls(covariance, FeatureIndex(_get_search_points(covariance, sites)))

    def find_nearest(self, sites: Sites) -> Ints:
        return self.index.query(_get_search_points(self.covariance, sites)).rows[:, 0]


@dataclass(frozen=True, eq=False)
class Process:
    """One of the Gaussian processes.

    Attributes:
        center: The mean prediction at the plots.
        basis: Converts centered predictions to independent covariates. It may have no columns.
        precision: The reciprocal of the mean error variance at a node, which weights the process.
    """

    nodes: SiteIndex
    kriging: BlockKriging
    center: Floats
    basis: Floats
    precision: float

    @classmethod
    def fit(
        cls,
        plots: Sites,
        observed: Floats,
        predicted: Floats,
        cells: Sites,
        index: SiteIndex | None = None,
    ) -> Process:
        """Fit to `plots` and `cells` in random order. A constant mean has no `predicted` columns.

        The first cells are the nodes. `index` finds them, and by default follows this covariance.
        """
        center = predicted.mean(axis=0)
        basis = _find_basis(predicted - center)
        covariates = _build_covariates(predicted, center, basis)
        covariance = CovariancePosterior.from_data(plots, observed, covariates).mode
        indices = np.arange(len(cells.coordinates))
        node_sites = cells.take(indices[:MAX_NODES])
        index = index or SiteIndex.from_sites(covariance, node_sites)
        last_cells = cells.take(indices[-PROBE_COUNT:])
        nodes = Nodes(node_sites, last_cells, index.find_nearest(last_cells))
        observations = Observations(plots, observed, covariates, np.ones(len(observed)))
        kriging = BlockKriging.fit(covariance, _merge_observations(covariance, observations), nodes)

        probes = sparse.eye_array(len(nodes.sites.coordinates), format="csr")[:PROBE_COUNT]
        probe_covariates = np.tile(covariates.mean(axis=0), (probes.shape[0], 1))
        estimates = kriging.predict(probes, probe_covariates, np.ones(probes.shape[0]))
        return cls(index, kriging, center, basis, 1 / (estimates.variances.mean() or 1))

    def predict(
        self, node_weights: sparse.csr_array, cell_counts: Floats, predicted_means: Floats
    ) -> BlockEstimates:
        predicted_means = predicted_means[:, : len(self.center)]
        covariates = _build_covariates(predicted_means, self.center, self.basis)
        return self.kriging.predict(node_weights, covariates, cell_counts)


@dataclass(frozen=True, eq=False)
class RegionalModel:
    """The Gaussian processes, and the nodes at which they are evaluated."""

    processes: list[Process]
    nodes: SiteIndex
    node_count: int

    @classmethod
    def fit(
        cls, plots: Sites, observed: Floats, predicted: Floats | None, cells: Sites
    ) -> RegionalModel:
        """Fit the processes.

        Args:
            plots: The plots' sites.
            observed: Their target: one column, or an indicator for each class.
            predicted: The map's value at each plot, made without that plot, or NaN if unknown.
            cells: A sample of the population, uniform by area.
        """
        if len(observed) <= PARAMETER_COUNT:
            raise InputError(
                f"A model-based estimate needs over {PARAMETER_COUNT} plots in all, but there are "
                f"{format_count(len(observed), 'plot')}.",
                "Measure more plots.",
            )
        cells = cells.take(np.random.default_rng(0).permutation(len(cells.coordinates)))
        rows = shuffle_rows(np.arange(len(observed)), plots, observed)
        processes = [Process.fit(plots.take(rows), observed[rows], np.empty((len(rows), 0)), cells)]
        nodes = processes[0].nodes
        if predicted is not None:
            rows = rows[np.isfinite(predicted[rows]).all(axis=1)]
            if len(rows) > PARAMETER_COUNT + predicted.shape[1]:
                processes.append(
                    Process.fit(plots.take(rows), observed[rows], predicted[rows], cells, nodes)
                )
        return cls(processes, nodes, min(len(cells.coordinates), MAX_NODES))

    def assign_nodes(self, cells: Sites) -> Ints:
        return self.nodes.find_nearest(cells)

    def estimate(
        self,
        node_areas: sparse.csr_array,
        cell_counts: Floats,
        predicted_means: Floats | None,
        level: float,
    ) -> RegionEstimates:
        """Estimate each region's mean, or NaN if it has no area.

        Args:
            node_areas: The area of each region that is nearest to each node.
            cell_counts: The number of cells in each region.
            predicted_means: The regions' means of what `predicted` was in `fit`.
            level: The confidence level.
        """
        areas = node_areas.sum(axis=1)
        if predicted_means is None:
            predicted_means = np.empty((len(areas), 0))
        precisions = [process.precision for process in self.processes]
        variable_count = len(self.processes[0].kriging.variances)
        mean, margin = np.full((2, len(areas), variable_count), np.nan)
        for regions in batched(np.flatnonzero(areas > 0), REGION_BATCH_SIZE, strict=False):
            rows = np.array(regions)
            node_weights = sparse.diags_array(1 / areas[rows]) @ node_areas[rows]
            estimates = [
                process.predict(node_weights, cell_counts[rows], predicted_means[rows])
                for process in self.processes
            ]
            means, variances, degrees_of_freedom = map(np.array, zip(*estimates, strict=True))
            mean[rows] = np.average(means, axis=0, weights=precisions)
            variances += np.square(means - mean[rows])
            variance = np.average(variances, axis=0, weights=precisions)
            quantile = stdtrit(np.average(degrees_of_freedom, 0, precisions), (1 + level) / 2)
            margin[rows] = quantile * np.sqrt(variance)
        return RegionEstimates(mean, mean - margin, mean + margin)


def _get_search_points(covariance: Covariance, sites: Sites) -> Floats:
    coordinates, features = covariance.scale_sites(sites)
    return np.hstack([coordinates, SEARCH_FEATURE_SCALE * features[:, :MAX_SEARCH_FEATURES]])


def _find_basis(centered: Floats) -> Floats:
    """Return the directions in which `centered` varies, scaled to unit variance.

    Probabilities sum to 1, up to float32 rounding, so one of their directions is dropped.
    """
    is_constant = (centered == centered[0]).all()  # It need not be 0, since the mean is rounded.
    directions = centered.T[:, :0] if is_constant else orth(centered.T, rcond=1e-5)
    return directions / (centered @ directions).std(axis=0)


def _build_covariates(predicted: Floats, center: Floats, basis: Floats) -> Floats:
    return np.column_stack([np.ones(len(predicted)), (predicted - center) @ basis])


def _merge_observations(covariance: Covariance, observations: Observations) -> Observations:
    """Average each of the first MAX_OBSERVATIONS rows with the later rows nearest to it."""
    sites, values, covariates, counts = observations
    if len(counts) <= MAX_OBSERVATIONS:
        return observations
    seeds = SiteIndex.from_sites(covariance, sites.take(np.arange(MAX_OBSERVATIONS)))
    groups = seeds.find_nearest(sites)
    groups[:MAX_OBSERVATIONS] = np.arange(MAX_OBSERVATIONS)
    counts = np.bincount(groups).astype(float)
    averaging = sparse.csr_array((1 / counts[groups], (groups, np.arange(len(groups)))))
    centroids = Sites(averaging @ sites.coordinates, averaging @ sites.features)
    return Observations(centroids, averaging @ values, averaging @ covariates, counts)
