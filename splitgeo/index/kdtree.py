"""The k-d tree used by every compiled neighbor search, in geographic space and feature space."""

from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.base.threads import create_thread_pool, is_in_pool

#: The number of points per node that are sampled to choose the split axis and threshold.
SPLIT_SAMPLE_SIZE = 16
#: The number of misplaced points that are swapped per batch while partitioning a node.
SWAP_BATCH_SIZE = 256
POINTS_PER_CHUNK = 250_000


class KDTree(NamedTuple):
    """A k-d tree in which each node has a contiguous range of points and a tight bounding box.

    Node 0 is the root, and children come after their parents. Coincident points are split by
    count, so no leaf exceeds `leaf_size`.

    Attributes:
        points: (dimensions, n) coordinates, in tree order.
        order: The original index of each of those points.
        start: The first index of each node's range.
        stop: The exclusive end of that range.
        left: Each node's first child, or 0 for a leaf. The second child is `left + 1`.
        low: (nodes, dimensions), the lower corner of each node's box.
        high: The upper corner.
        depth: The maximum node count of a path from the root, which bounds a search's stack.
    """

    points: Floats
    order: Ints
    start: Ints
    stop: Ints
    left: Ints
    low: Floats
    high: Floats
    depth: int


def build_tree(columns: Floats, leaf_size: int) -> KDTree:
    """Build the tree of (dimensions, n) points, without modifying `columns`."""
    points = np.array(columns, dtype=np.float64, order="C")
    n_points = points.shape[1]
    order = np.arange(n_points, dtype=np.int32)
    # Allocated for the worst case. Memory pages that are never written cost nothing.
    start, stop, left = np.empty((3, 2 * n_points + 1), dtype=np.int32)
    start[0] = 0
    stop[0] = n_points

    def split_chunk(nodes: slice) -> None:
        buffers = np.empty((2, SWAP_BATCH_SIZE), dtype=np.uint64)
        _split_nodes(points, order, start[nodes], stop[nodes], left[nodes], leaf_size, *buffers)

    # The tree is built level by level, so that threads can split a level's nodes in parallel.
    level_start = 0
    n_nodes = 1
    depth = 0
    with create_thread_pool() as pool:
        while level_start < n_nodes:
            step = max(1, (n_nodes - level_start) * POINTS_PER_CHUNK // n_points)
            chunk_starts = range(level_start, n_nodes, step)
            chunks = [slice(first, min(first + step, n_nodes)) for first in chunk_starts]
            map_function = map if len(chunks) == 1 or is_in_pool() else pool.map
            list(map_function(split_chunk, chunks))
            level_stop = n_nodes
            n_nodes = _append_children(start, stop, left, level_start, level_stop)
            level_start = level_stop
            depth += 1
    start, stop, left = (array[:n_nodes].copy() for array in (start, stop, left))
    low, high = np.empty((2, n_nodes, len(points)))
    fit_boxes(points, points, start, stop, left, low, high)
    return KDTree(points, order, start, stop, left, low, high, depth)


@kernel(max_interpreted_size=15_000, max_interpreted_calls=20)
def _split_nodes(
    points: Floats,
    order: Ints,
    start: Ints,
    stop: Ints,
    middle: Ints,
    leaf_size: int,
    misplaced_left: Ints,
    misplaced_right: Ints,
) -> None:
    """Partition each node at the sampled mean of its widest axis. A leaf's `middle` is 0."""
    for node in range(len(start)):
        # Adding 0 widens int32 to int64, so that the loop variables have one type.
        begin = start[node] + 0
        end = stop[node] + 0
        middle[node] = 0
        if end - begin <= leaf_size:
            continue
        axis = 0
        threshold = 0.0
        max_range = 0.0
        step = (end - begin + SPLIT_SAMPLE_SIZE - 1) // SPLIT_SAMPLE_SIZE
        while True:
            for candidate in range(points.shape[0]):
                minimum = np.inf
                maximum = -np.inf
                total = 0.0
                n_sampled = 0
                index = begin
                while index < end:
                    value = points[candidate, index]
                    minimum = value if value < minimum else minimum
                    maximum = value if value > maximum else maximum
                    total += value
                    n_sampled += 1
                    index += step
                if maximum - minimum > max_range:
                    axis = candidate
                    max_range = maximum - minimum
                    mean = total / n_sampled
                    threshold = mean if minimum <= mean < maximum else minimum
            if max_range > 0 or step == 1:
                break
            step = 1
        if max_range == 0:
            middle[node] = (begin + end) // 2
            continue

        keys = points[axis, begin:end]
        n_left = 0
        for index in range(len(keys)):
            n_left += keys[index] <= threshold
        middle[node] = begin + n_left
        # Misplaced points are listed without branches, then swapped in pairs.
        left_index = begin
        right_index = begin + n_left
        while left_index < begin + n_left:
            n_swaps = 0
            n_matched = 0
            while left_index < begin + n_left and n_swaps < SWAP_BATCH_SIZE:
                misplaced_left[np.uint64(n_swaps)] = left_index
                n_swaps += points[axis, np.uint64(left_index)] > threshold
                left_index += 1
            while n_matched < n_swaps:
                misplaced_right[np.uint64(n_matched)] = right_index
                n_matched += points[axis, np.uint64(right_index)] <= threshold
                right_index += 1
            for dim in range(points.shape[0]):
                for swap in range(n_swaps):
                    i = misplaced_left[swap]
                    j = misplaced_right[swap]
                    points[dim, i], points[dim, j] = points[dim, j], points[dim, i]
            for swap in range(n_swaps):
                i = misplaced_left[swap]
                j = misplaced_right[swap]
                order[i], order[j] = order[j], order[i]


def _append_children(start: Ints, stop: Ints, left: Ints, level_start: int, level_stop: int) -> int:
    """Append the children of one level's nodes, and return the new node count.

    On entry, `left` holds each node's split index. It is replaced by the node's first child.
    """
    parents = level_start + np.flatnonzero(left[level_start:level_stop])
    n_nodes = level_stop + 2 * len(parents)
    left_children = slice(level_stop, n_nodes, 2)
    right_children = slice(level_stop + 1, n_nodes, 2)
    start[left_children] = start[parents]
    stop[left_children] = left[parents]
    start[right_children] = left[parents]
    stop[right_children] = stop[parents]
    left[parents] = np.arange(level_stop, n_nodes, 2)
    return n_nodes


@kernel(max_interpreted_size=15_000)
def fit_boxes(
    lower: Floats, upper: Floats, start: Ints, stop: Ints, left: Ints, low: Floats, high: Floats
) -> None:
    """Fill `low` and `high` with each node's bounds over its items' `lower` and `upper` corners."""
    for node in range(len(left) - 1, -1, -1):
        first_child = left[node]
        for axis in range(lower.shape[0]):
            minimum = np.inf
            maximum = -np.inf
            if first_child:
                for child in range(first_child, first_child + 2):
                    minimum = low[child, axis] if low[child, axis] < minimum else minimum
                    maximum = high[child, axis] if high[child, axis] > maximum else maximum
            else:
                for index in range(np.uint64(start[node]), np.uint64(stop[node])):
                    minimum = lower[axis, index] if lower[axis, index] < minimum else minimum
                    maximum = upper[axis, index] if upper[axis, index] > maximum else maximum
            low[node, axis] = minimum
            high[node, axis] = maximum


def sample_points(tree: KDTree, count: int, seed: int) -> Ints:
    """Return up to `count` evenly spread points: one from each of equal ranges of the tree order.

    The draw within a range is random, as a fixed step could alias with a grid.
    """
    order = tree.order
    if len(order) <= count:
        return order
    positions = np.arange(count) + np.random.default_rng(seed).random(count)
    return order[(positions * len(order) / count).astype(np.intp)]
