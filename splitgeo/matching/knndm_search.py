"""kNNDM's search: the published assignment of clusters to folds, followed by a local search."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.progress import track_progress
from splitgeo.base.values import encode_values
from splitgeo.blocks.ward import MAX_EXACT_POINTS, Dendrogram, build_ward_dendrogram
from splitgeo.core.partition import Partition
from splitgeo.core.units import Units
from splitgeo.data.strata import Strata
from splitgeo.geo.locations import LEAF_SIZE
from splitgeo.index.feature_index import FeatureIndex
from splitgeo.index.kdtree import build_tree, sample_points
from splitgeo.index.search import PointSets, make_label_masks
from splitgeo.matching.annealing import SizeLimits, anneal, compute_cluster_sq_distances
from splitgeo.matching.brute_force import compute_cross_label_sq_distances
from splitgeo.matching.prediction_task import PredictionTask
from splitgeo.methods.assignment import FoldAssigner

SIGNIFICANCE_LEVEL = 0.05
#: The minimum size of a fold, as a fraction of its target size.
MIN_FOLD_FRACTION = 0.5
#: The maximum relative deviation of a holdout's test set from its target size.
HOLDOUT_TOLERANCE = 0.1
#: The range of the number of clusters that the local search moves.
MIN_MOVABLE_CLUSTERS = 160
MAX_MOVABLE_CLUSTERS = 400
#: The number of units that are tried as the one to move into a fold that lacks its class.
MAX_DONORS = 6
#: The first categories of a size array are all rows and the focus rows. Any classes follow.
FIRST_CLASS = 2


@dataclass(frozen=True)
class FoldSizeConstraints:
    """The required fold sizes. With `n_test`, fold 0 is for training and fold 1 for testing."""

    n_folds: int
    max_fold_share: float
    n_test: int | None = None

    @property
    def first_test_fold(self) -> int:
        return 0 if self.n_test is None else 1

    def get_target_sizes(self, n_rows: int) -> np.ndarray:
        """Return each fold's row count under a balanced random assignment."""
        if self.n_test is None:
            return np.full(self.n_folds, n_rows / self.n_folds)
        return np.array([n_rows - self.n_test, self.n_test])

    def get_limits(self, n_rows: int, n_focus: int) -> Floats:
        """Return (2, folds, 2): each fold's minimum and maximum count of all and of focus rows."""
        totals = np.array([n_rows, n_focus])
        targets = np.outer(self.get_target_sizes(n_rows), totals) / n_rows
        minima = np.maximum(np.floor(targets * MIN_FOLD_FRACTION + 1e-9), 1)
        if self.n_test is None:
            maxima = np.maximum(totals * self.max_fold_share // 1, np.ceil(targets - 1e-9))
        else:
            maxima = np.tile(totals, (2, 1))
            tolerance = HOLDOUT_TOLERANCE * self.n_test // 1
            minima[1, 0] = self.n_test - tolerance
            maxima[1, 0] = self.n_test + tolerance
        return np.array([minima, maxima])


class SearchBudget(NamedTuple):
    """The computational limits of a search.

    Attributes:
        candidate_count: The number of cluster counts that are tried.
        probe_count: Folds are evaluated on the distances of at most this many rows, spread through
            the sample. It also sets the length of the local search.
        leaf_count: More units are aggregated to about this many before they are clustered.
    """

    candidate_count: int
    probe_count: int
    leaf_count: int


FULL_BUDGET = SearchBudget(candidate_count=100, probe_count=2048, leaf_count=MAX_EXACT_POINTS)


class _Cost(NamedTuple):
    """The objective of the search, compared lexicographically."""

    size_violation: float
    mismatch: float


class KNNDMSearch:
    """The state of one search. An array named `folds` holds the fold of each unit.

    Attributes:
        unit_of_point: For each of `task.points`, its unit.
        leader_of_point: For each of those points, its leader. See `PredictionTask.find_leaders`.
        leader_of_unit: For each unit, its leader.
        unit_sizes: (units, categories) row counts.
        limits: (2, folds, categories), the minimum and maximum row counts.
        probes: The points on whose distances folds are evaluated.
        is_high_dimensional: Whether a k-d tree has too few levels to split every feature.
    """

    def __init__(
        self,
        task: PredictionTask,
        constraints: FoldSizeConstraints,
        strata: Strata | None,
        seed: int,
        budget: SearchBudget = FULL_BUDGET,
    ) -> None:
        self.task = task
        self.constraints = constraints
        self.strata = strata
        self.seed = seed
        self.budget = budget
        self.n_folds = constraints.n_folds
        self.units = units = Units.from_groups_or_locations(task.table)
        units.require_folds(self.n_folds)
        self.unit_of_point = units.of_row[task.rows]
        self.leader_of_point, self.leader_of_unit = task.find_leaders(
            units, self.n_folds, f"{self.n_folds} folds need"
        )
        focus_sizes = np.bincount(self.unit_of_point, minlength=units.count)
        self.unit_sizes = np.column_stack([units.sizes, focus_sizes])
        self.limits = constraints.get_limits(task.table.n_rows, len(task.rows))
        if strata is not None:
            self.unit_sizes = np.hstack([self.unit_sizes, units.count_strata(strata)])
            class_limits = np.ones((2, self.n_folds, len(strata.names)))
            class_limits[1] = task.table.n_rows
            self.limits = np.concatenate([self.limits, class_limits], axis=2)
        self.probes = sample_points(task.points.tree, budget.probe_count, seed)
        self.is_high_dimensional = len(task.points.coordinates) > max(3, math.log2(len(task.rows)))

    def find_best_folds(self) -> Ints:
        """Return optimized folds if the samples are clustered, and otherwise random folds."""
        return self._optimize_folds() if self.is_clustered else self.random_folds

    def build_partitions(self, folds: Ints) -> list[Partition]:
        """Build one partition of the rows for each test fold."""
        fold_of_row = self.units.spread(folds)
        return [
            Partition(len(fold_of_row), np.flatnonzero(fold_of_row == fold))
            for fold in range(self.constraints.first_test_fold, self.n_folds)
        ]

    def generate_distances(self, labelings: list[Ints], points: Ints) -> Iterator[Floats]:
        """For each labeling of the units, yield the distances from `points` to another label."""
        coordinates = self.task.points.coordinates
        if self.is_high_dimensional:
            stacked = np.array([labels[self.unit_of_point] for labels in labelings], np.int32)
            sq_chords = compute_cross_label_sq_distances(coordinates, stacked, points)
            yield from self.task.to_distances(sq_chords)
            return
        for labels in track_progress(labelings, "Matching"):
            masks = make_label_masks(labels[self.unit_of_point])
            point_sets = PointSets(self.task.points.tree, masks)
            _, sq_chords = point_sets.find_nearest(coordinates[:, points], ~masks[points])
            yield self.task.to_distances(sq_chords)

    def compute_test_distances(self, folds: Ints) -> Floats:
        """Return the nearest training distance of every point in a test fold, in any order."""
        fold_of_point = folds[self.unit_of_point]
        if self.is_high_dimensional:
            points = self.task.points.coordinates.T
            test_folds = range(self.constraints.first_test_fold, self.n_folds)
            test_masks = (fold_of_point == fold for fold in test_folds)
            results = (FeatureIndex(points[~mask]).query(points[mask]) for mask in test_masks)
            return np.concatenate([result.distances[:, 0] for result in results])
        order = self.task.points.tree.order
        is_tested = fold_of_point[order] >= self.constraints.first_test_fold
        return next(self.generate_distances([folds], order[is_tested]))

    def compute_mismatch(self, folds: Ints) -> float:
        """Return the Wasserstein distance W, estimated from the probes."""
        return self._compute_cost(folds).mismatch

    def compute_fold_sizes(self, folds: Ints) -> Floats:
        """Return (folds, categories) row counts."""
        return _sum_by_label(folds, self.unit_sizes, self.n_folds)

    def compute_size_violation(self, folds: Ints) -> float:
        """Return the number of rows by which the folds violate `limits`, or inf if one is empty."""
        sizes = self.compute_fold_sizes(folds)
        violation = np.abs(sizes - sizes.clip(*self.limits)).sum()
        return float(violation) if sizes[:, :FIRST_CLASS].all() else math.inf

    def has_valid_sizes(self, folds: Ints) -> bool:
        """Return whether the folds meet their limits on row counts, ignoring missing classes."""
        sizes = self.compute_fold_sizes(folds)
        return bool((sizes == sizes.clip(*self.limits))[:, :FIRST_CLASS].all())

    @cached_property
    def is_clustered(self) -> bool:
        """Whether sample distances are smaller than G, by a one-sided Kolmogorov–Smirnov test."""
        target = self.task.target
        distances = np.sort(
            next(self.generate_distances([np.arange(self.units.count)], self.probes))
        )
        sample_cdf = np.arange(1, len(distances) + 1) / len(distances)
        statistic = np.max(sample_cdf - target.compute_cdf(distances))
        n = min(len(distances), self.leader_of_unit.max() + 1)
        m = len(target.distances)
        p_value = np.exp(-2 * statistic**2 * n * m / (n + m))
        return bool(statistic > 0 and p_value < SIGNIFICANCE_LEVEL)

    @cached_property
    def random_folds(self) -> Ints:
        """Balanced random folds, stratified by any strata and by the focus class."""
        n_rows = self.task.table.n_rows
        strata = [self.strata] if self.strata else []
        if self.task.has_focus:
            strata.append(Strata(np.bincount(self.task.rows, minlength=n_rows), ["other", "focus"]))
        target_sizes = self.constraints.get_target_sizes(n_rows)
        is_kfold = self.constraints.n_test is None
        assigner = FoldAssigner(
            self.units, strata, target_sizes, is_kfold, "balanced", self.seed, 1
        )
        return assigner.get_assignment(0)

    @cached_property
    def centers(self) -> Floats:
        """(dimensions, leaders), the centroid of each leader's points."""
        sums = [np.bincount(self.leader_of_point, axis) for axis in self.task.points.coordinates]
        return np.array(sums) / np.bincount(self.leader_of_point)

    @cached_property
    def dendrogram(self) -> Dendrogram:
        return build_ward_dendrogram(self.centers, self.budget.leaf_count)

    def generate_candidates(self) -> Iterator[tuple[int, Ints]]:
        """Yield log-spaced cluster counts, each with the folds of the published algorithm.

        A cluster with at least `1 / n_folds` of the points gets its own fold. The rest are assigned
        to the other folds in turn, along the first principal axis. A holdout takes random clusters.
        """
        centered = self.centers - self.centers.mean(axis=1, keepdims=True)
        principal_axis = np.linalg.eigh(centered @ centered.T)[1][:, -1]
        projections = principal_axis @ centered
        weights = np.bincount(self.leader_of_point)
        counts = np.geomspace(self.n_folds, len(weights), self.budget.candidate_count)
        for count in np.unique(counts.round().astype(int)):
            clusters = self.dendrogram.cut(count)
            sizes = np.bincount(clusters, weights).astype(float)
            if len(sizes) < self.n_folds:
                continue
            if self.constraints.n_test is None:
                positions = np.bincount(clusters, projections * weights) / sizes
                cluster_folds = self._assign_along_axis(sizes, positions)
            else:
                test_fraction = self.constraints.n_test / self.task.table.n_rows
                cluster_folds = self._assign_holdout(sizes, test_fraction)
            yield int(count), cluster_folds[clusters][self.leader_of_unit]

    def _assign_along_axis(self, sizes: Floats, positions: Floats) -> Ints:
        n_clusters = len(sizes)
        is_small = sizes * self.n_folds < len(self.unit_of_point)
        n_large = min(int(np.count_nonzero(~is_small)), self.n_folds - 1)
        sequence = np.arange(n_clusters)
        sequence[n_large:] = n_large + np.arange(n_clusters - n_large) % (self.n_folds - n_large)
        cluster_folds = np.empty(n_clusters, dtype=np.intp)
        cluster_folds[np.lexsort([positions, is_small])] = sequence
        return cluster_folds

    def _assign_holdout(self, sizes: Floats, test_fraction: float) -> Ints:
        order = np.random.default_rng([self.seed, len(sizes)]).permutation(len(sizes))
        size_errors = np.abs(np.cumsum(sizes[order])[:-1] - test_fraction * sizes.sum())
        n_test_clusters = 1 + size_errors.argmin()
        return (np.argsort(order) < n_test_clusters).astype(np.intp)

    def _compute_cost(self, folds: Ints) -> _Cost:
        return self._compute_probe_cost(folds, next(self.generate_distances([folds], self.probes)))

    def _compute_probe_cost(self, folds: Ints, probe_distances: Floats) -> _Cost:
        is_tested = folds[self.unit_of_point[self.probes]] >= self.constraints.first_test_fold
        distances = probe_distances[is_tested]
        mismatch = self.task.target.compute_mismatch(distances) if len(distances) else math.inf
        return _Cost(self.compute_size_violation(folds), mismatch)

    def _optimize_folds(self) -> Ints:
        """Return the better of the best candidate and the result of the local search."""
        counts = [len(self.leader_of_unit)]
        candidates = [self.random_folds]
        for count, folds in self.generate_candidates():
            counts.append(count)
            candidates.append(folds.astype(np.min_scalar_type(self.n_folds)))
        all_distances = self.generate_distances(candidates, self.probes)
        costs = list(map(self._compute_probe_cost, candidates, all_distances, strict=True))
        best_cost = min(costs)
        best_folds = candidates[costs.index(best_cost)].astype(np.intp)
        # The local search repairs sizes, so it starts from the lowest W regardless of size.
        initial = np.argmin([cost.mismatch for cost in costs])
        n_clusters = counts[initial]
        initial_folds = candidates[initial].astype(np.intp)
        annealed = self._add_missing_classes(self._anneal_folds(n_clusters, initial_folds))
        if self.strata is not None and not self.has_valid_sizes(annealed):
            annealed = self._anneal_folds(n_clusters, annealed)
        return annealed if self._compute_cost(annealed) < best_cost else best_folds

    def _add_missing_classes(self, folds: Ints) -> Ints:
        """Move single units into the folds that moving entire clusters left without a class."""
        centers = self.centers[:, self.leader_of_unit]
        sizes = self.unit_sizes
        unit_indices = np.arange(len(folds))
        for category, fold in product(range(FIRST_CLASS, sizes.shape[1]), range(self.n_folds)):
            fold_sizes = self.compute_fold_sizes(folds)
            if fold_sizes[fold, category] or not fold_sizes[fold, 0]:
                continue
            # A unit may leave its fold only if that empties none of the fold's categories.
            is_removable = ((fold_sizes[folds] > sizes) | (sizes == 0)).all(axis=1)
            donors = np.flatnonzero(is_removable & (sizes[:, category] > 0))
            if len(donors):
                members = PointSets(build_tree(centers[:, folds == fold], LEAF_SIZE))
                _, sq_distances = members.find_nearest(centers[:, donors])
                nearest = donors[np.argsort(sq_distances)[:MAX_DONORS]]
                trials = (np.where(unit_indices == donor, fold, folds) for donor in nearest)
                folds = min(trials, key=self._compute_cost)
        return folds

    def _anneal_folds(self, n_clusters: int, folds: Ints) -> Ints:
        """Run the local search, on finer clusters than `n_clusters` if that count is low."""
        min_count = max(MIN_MOVABLE_CLUSTERS, 4 * self.n_folds)
        count = int(np.clip(2 * n_clusters, min_count, MAX_MOVABLE_CLUSTERS))
        while True:
            # A movable cluster is the intersection of a dendrogram cluster with a fold.
            labels = self.dendrogram.cut(count)[self.leader_of_unit]
            cluster_of_unit, keys = encode_values(labels * self.n_folds + folds, "clusters")
            if len(keys) <= MAX_MOVABLE_CLUSTERS:
                break
            count = count * 2 // 3
        n_movable = len(keys)
        representatives = np.empty(n_movable, dtype=np.intp)
        representatives[cluster_of_unit] = self.leader_of_unit
        hierarchy: list[Ints] = [np.arange(n_movable)]
        for level in range(1, 8):
            if count >> level >= 2 * self.n_folds:
                hierarchy.append(self.dendrogram.cut(count >> level)[representatives])
        cluster_of_point = cluster_of_unit[self.unit_of_point]
        sq_chords = compute_cluster_sq_distances(
            self.task.points.coordinates, cluster_of_point, n_movable, self.probes
        )
        limits = SizeLimits(
            cluster_sizes=_sum_by_label(cluster_of_unit, self.unit_sizes, n_movable),
            bounds=self.limits.astype(float),
            first_test_fold=self.constraints.first_test_fold,
        )
        cluster_folds = anneal(
            distances=self.task.to_distances(sq_chords),
            cluster_of_probe=cluster_of_point[self.probes],
            target=self.task.target.distances,
            folds=keys % self.n_folds,
            hierarchy=np.array(hierarchy),
            limits=limits,
            seed=self.seed,
        )
        return cluster_folds[cluster_of_unit]


def _sum_by_label(labels: Ints, sizes: Ints, n_labels: int) -> Floats:
    return np.column_stack([np.bincount(labels, column, n_labels) for column in sizes.T])
