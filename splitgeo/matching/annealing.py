"""kNNDM's local search: simulated annealing that moves clusters of samples between folds.

It uses a matrix of distances from a bounded number of *probes* (sampled rows) to a bounded number
of clusters, so the cost of a move does not depend on the row count. G is the distribution of
prediction distances, and W the Wasserstein distance from the test distances to G.
"""

from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.base.threads import map_chunks

N_BINS = 256
#: Small samples get few moves, because they are often split in loops. Larger ones scale by probes.
MIN_MOVES = 6000
MOVES_PER_PROBE = 16
MOVES_PER_CALL = 6000
#: After this many moves of a call, a move that reduces the size violation may double W.
PENALTY_RAMP_MOVES = 1200
#: The mean relative increase in W that is accepted, at the first move and at the last.
INITIAL_TEMPERATURE = 0.07
FINAL_TEMPERATURE = 0.003
#: After the bin edges, a histogram stores the total distance past the last edge, and the count.
OVERFLOW = N_BINS + 1
COUNT = N_BINS + 2
HISTOGRAM_SIZE = N_BINS + 3
#: The distance of a probe whose fold is never tested.
UNTESTED = -1.0


class SizeLimits(NamedTuple):
    """The size constraints of the folds. A *category* is all rows, the focus rows or a class.

    Attributes:
        cluster_sizes: (clusters, categories) row counts.
        bounds: (2, folds, categories), the minimum and maximum row counts.
        first_test_fold: Folds before this one are only trained on, as in a holdout.
    """

    cluster_sizes: Floats
    bounds: Floats
    first_test_fold: int


class ProbeDistances(NamedTuple):
    """The distances from probes to clusters, in bin widths. Probes are sorted by their cluster.

    Attributes:
        distances: (probes, clusters), ascending within each row.
        clusters: The cluster of each of those distances.
        offsets: The index of each cluster's first probe, followed by the probe count.
    """

    distances: Floats
    clusters: np.ndarray
    offsets: Ints


class AnnealingState(NamedTuple):
    """The arrays that `_apply_moves` writes. Row 0 of a pair is the current state, row 1 the trial.

    Attributes:
        folds: The current fold of each cluster.
        trial_folds: The folds after the move under evaluation.
        best_folds: The best folds so far.
        best_cost: Their size violation and their W.
        nearest: (2, probes), the distance to the nearest cluster in another fold.
        histograms: (2, HISTOGRAM_SIZE), the histogram of `nearest`.
        fold_sizes: (folds, categories) scratch space.
    """

    folds: Ints
    trial_folds: Ints
    best_folds: Ints
    best_cost: Floats
    nearest: Floats
    histograms: Floats
    fold_sizes: Floats


def compute_cluster_sq_distances(
    points: Floats, clusters: Ints, n_clusters: int, probes: Ints
) -> Floats:
    """Return the (probes, clusters) squared distances to the nearest point of each cluster."""
    order = np.argsort(clusters, kind="stable")
    offsets = np.searchsorted(clusters[order], np.arange(n_clusters + 1))
    queries = points.take(probes, axis=1)
    sorted_points = points.take(order, axis=1)
    sq_distances = np.full((n_clusters, len(probes)), np.inf)

    def measure_chunk(start: int, stop: int) -> None:
        scratch = np.empty(len(probes))
        _fill_min_sq_distances(
            sorted_points, offsets[start : stop + 1], queries, sq_distances[start:stop], scratch
        )

    map_chunks(measure_chunk, n_clusters, max(1, n_clusters * 50_000 // len(order)), "Measuring")
    return sq_distances.T


def anneal(
    distances: Floats,
    cluster_of_probe: Ints,
    target: Floats,
    folds: Ints,
    hierarchy: Ints,
    limits: SizeLimits,
    seed: int,
) -> Ints:
    """Return the fold of each cluster after simulated annealing.

    Args:
        distances: (probes, clusters) distances.
        cluster_of_probe: The cluster that contains each probe.
        target: The sorted distances G.
        folds: Each cluster's initial fold.
        hierarchy: (levels, clusters) labels of successively coarser clusterings. A move transfers
            all clusters of one fold that share a label, because separating close neighbors one
            cluster at a time would only increase W.
        limits: The size constraints.
        seed: The seed of the moves.
    """
    n_probes, n_clusters = distances.shape
    n_folds = limits.bounds.shape[1]
    bin_width = (target[-1] or 1.0) / N_BINS
    target_histogram = _build_histogram(target / bin_width)
    probes = _sort_distances(distances / bin_width, cluster_of_probe)

    n_moves = max(MIN_MOVES, MOVES_PER_PROBE * n_probes)
    rng = np.random.default_rng(seed)
    # A move is two clusters, a level for each, and a fold offset. Half of the offsets mean a swap.
    move_ranges = [n_clusters, n_clusters, len(hierarchy), len(hierarchy), 2 * (n_folds - 1)]
    moves = (rng.random((n_moves, 5)) * move_ranges).astype(np.int64)
    temperatures = np.geomspace(INITIAL_TEMPERATURE, FINAL_TEMPERATURE, n_moves)
    tolerances = temperatures * rng.exponential(size=n_moves)
    state = AnnealingState(
        folds=folds.astype(np.int64),
        trial_folds=folds.astype(np.int64),
        best_folds=folds.astype(np.int64),
        best_cost=np.full(2, np.inf),
        nearest=np.empty((2, n_probes)),
        histograms=np.empty((2, HISTOGRAM_SIZE)),
        fold_sizes=np.empty(limits.bounds.shape[1:]),
    )
    for start in range(0, n_moves, MOVES_PER_CALL):
        chunk = slice(start, start + MOVES_PER_CALL)
        _apply_moves(
            probes, target_histogram, hierarchy, limits, moves[chunk], tolerances[chunk], state
        )
    return state.best_folds


def _build_histogram(distances: Floats) -> Floats:
    """Return the normalized histogram, with each distance split linearly between its bin edges."""
    lower_edges = distances.astype(np.intp).clip(max=N_BINS - 1)
    upper_weights = distances - lower_edges
    histogram = np.bincount(lower_edges, 1 - upper_weights, N_BINS + 1)
    histogram += np.bincount(lower_edges + 1, upper_weights, N_BINS + 1)
    return histogram / len(distances)


def _sort_distances(distances: Floats, cluster_of_probe: Ints) -> ProbeDistances:
    # Sorting the probes by cluster lets a move skip those in the folds that it does not change.
    order = np.argsort(cluster_of_probe, kind="stable")
    offsets = np.searchsorted(cluster_of_probe[order], np.arange(distances.shape[1] + 1))
    distances = np.ascontiguousarray(distances[order])
    clusters = np.argsort(distances, axis=1, kind="stable")
    distances = np.take_along_axis(distances, clusters, axis=1)
    return ProbeDistances(distances, clusters.astype(np.int16), offsets)


@kernel
def _fill_min_sq_distances(
    points: Floats, offsets: Ints, queries: Floats, sq_distances: Floats, sums: Floats
) -> None:
    for cluster in range(len(sq_distances)):
        for point in range(offsets[cluster], offsets[cluster + 1]):
            for probe in range(len(sums)):
                sums[probe] = 0.0
            for axis in range(len(points)):
                value = points[axis, point]
                for probe in range(len(sums)):
                    sums[probe] += (queries[axis, probe] - value) ** 2
            for probe in range(len(sums)):
                sq_min = sq_distances[cluster, probe]
                sq_distances[cluster, probe] = sums[probe] if sums[probe] < sq_min else sq_min


@kernel
def _apply_moves(
    probes: ProbeDistances,
    target_histogram: Floats,
    hierarchy: Ints,
    limits: SizeLimits,
    moves: Ints,
    tolerances: Floats,
    state: AnnealingState,
) -> None:
    """Try each move. `state.best_folds` minimizes the size violation first, and then W.

    A probe's distance is that of its nearest cluster in another fold, so only the probes in a
    move's two folds can change.
    """
    distances, ranking, offsets = probes
    cluster_sizes, bounds, first_test_fold = limits
    folds, trial_folds, best_folds, best_cost, nearest, histograms, fold_sizes = state
    n_folds = len(fold_sizes)
    for index in range(HISTOGRAM_SIZE):
        histograms[0, index] = 0.0
    for cluster in range(len(folds)):
        for probe in range(offsets[cluster], offsets[cluster + 1]):
            nearest[0, probe] = _find_test_distance(
                distances, ranking, folds, cluster, probe, first_test_fold
            )
            _update_histogram(histograms[0], nearest[0, probe], 1.0)
    violation = _compute_violation(folds, cluster_sizes, bounds, fold_sizes)
    mismatch = _compute_mismatch(histograms[0], target_histogram)

    for move in range(len(moves)):
        if violation < best_cost[0] or (violation == best_cost[0] and mismatch < best_cost[1]):
            best_cost[0] = violation
            best_cost[1] = mismatch
            _copy_array(folds, best_folds)
        first, second, first_level, second_level, fold_offset = moves[move]
        is_swap = fold_offset >= n_folds - 1
        source = folds[first]
        destination = folds[second] if is_swap else (source + 1 + fold_offset) % n_folds
        if source == destination:
            continue
        for cluster in range(len(folds)):
            fold = folds[cluster]
            with_first = hierarchy[first_level, cluster] == hierarchy[first_level, first]
            with_second = hierarchy[second_level, cluster] == hierarchy[second_level, second]
            moves_out = with_first & (fold == source)
            moves_in = is_swap & with_second & (fold == destination)
            trial_folds[cluster] = destination if moves_out else source if moves_in else fold
        trial_violation = _compute_violation(trial_folds, cluster_sizes, bounds, fold_sizes)
        if trial_violation > violation:
            continue
        _copy_array(histograms[0], histograms[1])
        _copy_array(nearest[0], nearest[1])
        for cluster in range(len(folds)):
            if trial_folds[cluster] == source or trial_folds[cluster] == destination:
                for probe in range(offsets[cluster], offsets[cluster + 1]):
                    nearest[1, probe] = _find_test_distance(
                        distances, ranking, trial_folds, cluster, probe, first_test_fold
                    )
                    if nearest[1, probe] != nearest[0, probe]:
                        _update_histogram(histograms[1], nearest[0, probe], -1.0)
                        _update_histogram(histograms[1], nearest[1, probe], 1.0)
        trial_mismatch = _compute_mismatch(histograms[1], target_histogram)
        # Reducing the violation is at first accepted only if it costs little W, and later always.
        penalty = (move / PENALTY_RAMP_MOVES) ** 4 if trial_violation < violation else 0.0
        threshold = mismatch * (1 + tolerances[move]) + penalty * (mismatch + 1 / len(distances))
        if trial_mismatch <= threshold:
            violation = trial_violation
            mismatch = trial_mismatch
            _copy_array(trial_folds, folds)
            _copy_array(histograms[1], histograms[0])
            _copy_array(nearest[1], nearest[0])


@kernel
def _copy_array(source: np.ndarray, destination: np.ndarray) -> None:
    for index in range(len(source)):
        destination[index] = source[index]


@kernel
def _find_test_distance(
    distances: Floats, ranking: Ints, folds: Ints, cluster: int, probe: int, first_test_fold: int
) -> float:
    """Return the distance from `probe` to the nearest cluster outside the fold of `cluster`."""
    fold = folds[cluster]
    if fold < first_test_fold:
        return UNTESTED
    rank = 0
    while rank < len(folds) - 1 and folds[np.uint64(ranking[probe, rank])] == fold:
        rank += 1
    return distances[probe, rank]


@kernel
def _update_histogram(histogram: Floats, distance: float, weight: float) -> None:
    """Add `weight`, split linearly between the two bin edges around `distance`."""
    if distance == UNTESTED:
        return
    histogram[COUNT] += weight
    if distance >= N_BINS:
        histogram[OVERFLOW] += weight * (distance - N_BINS)
    else:
        lower = int(distance)
        histogram[lower] += weight * (1 + lower - distance)
        histogram[lower + 1] += weight * (distance - lower)


@kernel
def _compute_mismatch(histogram: Floats, target_histogram: Floats) -> float:
    """Return W in bin widths.

    With linear binning, the difference of the cumulative sums is the exact signed area between the
    two distribution functions in each bin. The result omits only crossings within a bin.
    """
    count = histogram[COUNT]
    area = histogram[OVERFLOW]
    difference = 0.0
    for index in range(N_BINS):
        difference += histogram[index] - target_histogram[index] * count
        area += abs(difference)
    return area / count if count else np.inf


@kernel
def _compute_violation(
    folds: Ints, cluster_sizes: Floats, bounds: Floats, fold_sizes: Floats
) -> float:
    """Return the total number of rows by which the folds violate `bounds`."""
    violation = 0.0
    for category in range(cluster_sizes.shape[1]):
        for fold in range(len(fold_sizes)):
            fold_sizes[fold, category] = 0.0
        for cluster in range(len(folds)):
            fold_sizes[np.uint64(folds[cluster]), category] += cluster_sizes[cluster, category]
        for fold in range(len(fold_sizes)):
            size = fold_sizes[fold, category]
            violation += max(
                bounds[0, fold, category] - size, size - bounds[1, fold, category], 0.0
            )
    return violation
