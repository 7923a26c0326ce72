"""Exact nearest neighbors in feature space, for many queries against one set of rows.

Queries are sorted into packets of similar ones, which raster cells mostly are. Each packet
traverses the tree once, and SIMD measures each row against all of its queries. With too many
features for the tree to prune, this becomes brute force, with a single-precision prefilter.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.base.threads import is_in_pool, map_chunks
from splitgeo.index.kdtree import KDTree, build_tree
from splitgeo.index.traversal import (
    BEGIN,
    END,
    allocate_stack,
    compute_interval_gap,
    find_next_node,
)
from splitgeo.index.wide_tree import LANES, allocate_aligned

#: The number of queries that are sorted together.
MAX_CHUNK_SIZE = 16_384
#: Chunks are smaller if brute force would take more operations than this.
MAX_OPERATIONS_PER_CHUNK = 10**10
#: With more features than this, full packets are faster than compact ones.
MAX_COMPACT_FEATURES = 16
#: With at least this many features, the single-precision prefilter saves time.
MIN_PREFILTER_FEATURES = 40
MAX_LEAF_SIZE = 64
#: Fused multiply-adds round differently from the box distances, so pruning allows this factor.
PRUNING_MARGIN = 1 + 1e-12


class FeatureNeighbors(NamedTuple):
    """The result of `FeatureIndex.query`.

    Attributes:
        distances: (queries, k), ascending. Infinite where there are fewer than k rows.
        rows: (queries, k), the indices of those rows, or -1.
        n_within: For each query, the number of rows at a distance of at most `radius`.
    """

    distances: Floats
    rows: Ints
    n_within: Ints


class Float32Prefilter(NamedTuple):
    """Single-precision copies of the search buffers, and the error bound of their distances.

    A row is skipped if its squared distance is at least `factor * sq_bound + tolerance`.
    """

    points: NDArray[np.float32]
    packet: NDArray[np.float32]
    sq_distances: NDArray[np.float32]
    factor: float
    tolerance: float


class FeatureIndex:
    """A thread-safe Euclidean index of finite (n, features) points.

    >>> FeatureIndex(np.array([[0.0], [1.0], [5.0]])).query(np.array([[4.0]]), k=2, radius=3)
    FeatureNeighbors(distances=array([[1., 3.]]), rows=array([[2, 1]]), n_within=array([2]))
    """

    def __init__(self, points: Floats) -> None:
        leaf_size = min(np.shape(points)[1] + 4, MAX_LEAF_SIZE)
        self.tree = build_tree(np.transpose(points), leaf_size)

    def query(self, queries: Floats, k: int = 1, radius: float | None = None) -> FeatureNeighbors:
        """Find the `k` nearest rows to (m, features) `queries`, and count those within `radius`."""
        tree = self.tree
        n_queries, n_features = queries.shape
        sq_radius = -1.0 if radius is None else _square_radius(float(radius))
        result = FeatureNeighbors(
            distances=np.empty((n_queries, k)),
            rows=np.empty((n_queries, k), np.intp),
            n_within=np.empty(n_queries, np.intp),
        )

        def search_chunk(start: int, stop: int) -> None:
            query_tree = build_tree(queries[start:stop].T, LANES)
            packet_starts = np.arange(0, stop - start, LANES)
            if n_features <= MAX_COMPACT_FEATURES:
                packet_starts = np.sort(query_tree.start[query_tree.left == 0]).astype(np.intp)
            prefilter = None
            if n_features >= MIN_PREFILTER_FEATURES and radius is None:
                prefilter = _make_prefilter(tree, query_tree)
            buffer_sizes = n_features, MAX_LEAF_SIZE, k + 1, k + 2
            _search_packets(
                tree,
                prefilter,
                query_tree.points,
                query_tree.order + start,
                np.append(packet_starts, stop - start),
                sq_radius,
                result,
                *(allocate_aligned((size, LANES)) for size in buffer_sizes),
                np.empty((2, n_features)),
                allocate_stack(tree),
            )

        if n_queries:
            affordable_size = MAX_OPERATIONS_PER_CHUNK // tree.points.size
            chunk_size = int(np.clip(affordable_size, 4096, MAX_CHUNK_SIZE))
            parallel_size = n_queries if is_in_pool() else max(n_queries // 8, 1024)
            map_chunks(search_chunk, n_queries, min(chunk_size, parallel_size), "Finding neighbors")
        return result


def _make_prefilter(tree: KDTree, query_tree: KDTree) -> Float32Prefilter | None:
    """Return the prefilter, or None if squared distances could overflow float32."""
    n_features = len(tree.points)
    max_value = np.abs([tree.low[0], tree.high[0], query_tree.low[0], query_tree.high[0]]).max()
    if max_value > 1e12:
        return None
    # The maximum change in a distance from rounding the coordinates to float32.
    distance_error = 2e-7 * max_value * n_features**0.5
    return Float32Prefilter(
        points=tree.points.astype(np.float32),
        packet=allocate_aligned((n_features, LANES // 2)).view(np.float32),
        sq_distances=allocate_aligned((MAX_LEAF_SIZE, LANES // 2)).view(np.float32),
        factor=1.002 + 1e-6 * n_features,
        tolerance=2e3 * distance_error**2 + 1e-30,
    )


def _square_radius(radius: float) -> float:
    """Return the largest float whose root is at most `radius`, so counts agree with distances."""
    sq_radius = min(radius * radius, 1e300)
    while sq_radius < 1e300 and np.sqrt(np.nextafter(sq_radius, np.inf)) <= radius:
        sq_radius = float(np.nextafter(sq_radius, np.inf))
    return sq_radius


@kernel
def _search_packets(
    tree: KDTree,
    prefilter: Float32Prefilter | None,
    queries: Floats,
    query_indices: Ints,
    packet_offsets: Ints,
    sq_radius: float,
    result: FeatureNeighbors,
    packet: Floats,
    sq_distances: Floats,
    sq_nearest: Floats,
    rows: Floats,
    box: Floats,
    stack: Floats,
) -> None:
    """Search each packet of (features, m) `queries`, and write `result` at `query_indices`.

    For each lane, `sq_nearest` and `rows` hold the k nearest rows so far, followed by a candidate.
    `rows[k + 1]` counts the rows within the radius.
    """
    k = len(sq_nearest) - 1
    sq_count_limit = np.nextafter(sq_radius * PRUNING_MARGIN, np.inf)
    for packet_index in range(len(packet_offsets) - 1):
        start = packet_offsets[packet_index]
        size = packet_offsets[packet_index + 1] - start
        for axis in range(len(packet)):
            low = np.inf
            high = -np.inf
            for lane in range(LANES):
                value = queries[axis, np.uint64(start + min(lane, size - 1))]
                packet[axis, lane] = value
                low = value if value < low else low
                high = value if value > high else high
                if prefilter is not None:
                    prefilter.packet[axis, lane] = value
            box[0, axis] = low
            box[1, axis] = high
        for lane in range(LANES):
            for rank in range(k):
                sq_nearest[rank, lane] = np.inf
                rows[rank, lane] = -1.0
            rows[k + 1, lane] = 0.0
        sq_limit = np.inf
        stack_size = BEGIN
        while True:
            leaf, _, stack_size = find_next_node(
                tree, None, None, box[0], box[1], 0.0, sq_limit, stack, stack_size
            )
            if leaf == END:
                break
            if not _is_leaf_in_range(tree, leaf, packet, sq_count_limit, sq_nearest):
                continue
            begin = np.int64(tree.start[leaf])
            n_rows = tree.stop[leaf] - tree.start[leaf]
            if prefilter is None:
                _compute_sq_distances(tree.points, begin, packet, sq_distances[:n_rows])
            else:
                _compute_sq_distances(
                    prefilter.points, begin, prefilter.packet, prefilter.sq_distances[:n_rows]
                )
            for i in range(n_rows):
                if prefilter is not None:
                    n_passed = 0
                    for lane in range(LANES):
                        threshold = sq_nearest[k - 1, lane] * prefilter.factor + prefilter.tolerance
                        n_passed += prefilter.sq_distances[i, lane] < threshold
                    if n_passed == 0:
                        continue
                    _compute_sq_distances(tree.points, begin + i, packet, sq_distances[i : i + 1])
                _add_candidate(tree.order[begin + i], sq_distances[i], sq_radius, sq_nearest, rows)
            # Non-negative floats sort like their bit patterns, and integer maxima vectorize.
            max_bits = np.int64(0)
            for lane in range(LANES):
                max_bits = max(max_bits, np.float64(sq_nearest[k - 1, lane]).view(np.int64))
            sq_limit = max(np.int64(max_bits).view(np.float64) * PRUNING_MARGIN, sq_count_limit)
        for lane in range(size):
            query = query_indices[start + lane]
            result.n_within[query] = rows[k + 1, lane]
            for rank in range(k):
                result.distances[query, rank] = np.sqrt(sq_nearest[rank, lane])
                result.rows[query, rank] = rows[rank, lane]


@kernel(forceinline=True)
def _is_leaf_in_range(
    tree: KDTree, leaf: int, packet: Floats, sq_count_limit: float, sq_nearest: Floats
) -> bool:
    """Return whether a leaf's box is within the radius or the k-th distance of any query."""
    sq_box = sq_nearest[-1]
    sq_kth = sq_nearest[-2]
    for lane in range(LANES):
        sq_box[lane] = 0.0
    for axis in range(len(packet)):
        low = tree.low[leaf, axis]
        high = tree.high[leaf, axis]
        for lane in range(LANES):
            value = packet[axis, lane]
            sq_box[lane] += compute_interval_gap(low, high, value, value) ** 2
    count = 0
    for lane in range(LANES):
        count += (sq_box[lane] < sq_kth[lane] * PRUNING_MARGIN) | (sq_box[lane] < sq_count_limit)
    return count > 0


@kernel(fastmath={"contract"})
def _compute_sq_distances(points: Floats, start: int, packet: Floats, out: Floats) -> None:
    """Fill `out[i, lane]` with the squared distance from point `start + i` to each query.

    The loop over axes is unrolled by four, which saves loads and stores of `out`.
    """
    for i in range(len(out)):
        for lane in range(LANES):
            out[i, lane] = 0.0
    n_unrolled = len(packet) // 4 * 4
    for axis in range(0, n_unrolled, 4):
        for i in range(len(out)):
            index = np.uint64(start + i)
            x0 = points[axis, index]
            x1 = points[axis + 1, index]
            x2 = points[axis + 2, index]
            x3 = points[axis + 3, index]
            for lane in range(LANES):
                total = out[i, lane] + (packet[axis, lane] - x0) ** 2
                total += (packet[axis + 1, lane] - x1) ** 2
                total += (packet[axis + 2, lane] - x2) ** 2
                out[i, lane] = total + (packet[axis + 3, lane] - x3) ** 2
    for axis in range(n_unrolled, len(packet)):
        for i in range(len(out)):
            x0 = points[axis, np.uint64(start + i)]
            for lane in range(LANES):
                out[i, lane] += (packet[axis, lane] - x0) ** 2


@kernel(forceinline=True)
def _add_candidate(
    row: int, sq_distances: Floats, sq_radius: float, sq_nearest: Floats, rows: Floats
) -> None:
    """Count `row` where it is within the radius, and insert it into each lane's sorted list."""
    k = len(sq_nearest) - 1
    n_improved = 0
    for lane in range(LANES):
        rows[k + 1, lane] += sq_distances[lane] <= sq_radius
        n_improved += sq_distances[lane] < sq_nearest[k - 1, lane]
    if n_improved == 0:
        return
    for lane in range(LANES):
        sq_nearest[k, lane] = sq_distances[lane]
        rows[k, lane] = row
    for rank in range(k, 0, -1):
        for lane in range(LANES):
            pair = sq_nearest[rank - 1, lane], sq_nearest[rank, lane]
            ids = rows[rank - 1, lane], rows[rank, lane]
            swap = pair[1] < pair[0]
            sq_nearest[rank - 1, lane], sq_nearest[rank, lane] = (
                (pair[1], pair[0]) if swap else pair
            )
            rows[rank - 1, lane], rows[rank, lane] = (ids[1], ids[0]) if swap else ids
