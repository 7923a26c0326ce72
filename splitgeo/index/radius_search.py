"""Radius searches for leave-one-out, NNDM and thinning."""

import numpy as np
from numpy.typing import NDArray

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.index.kdtree import KDTree
from splitgeo.index.traversal import (
    BEGIN,
    END,
    allocate_stack,
    compute_sq_distance,
    find_next_node,
    get_node_range,
)

#: The states that `compute_greedy_cover` assigns. 0 is a point that has none yet.
KEPT, COVERED, UNDECIDED = 1, 2, 3
POINTS_PER_CALL = 1_000_000


def query_radius(tree: KDTree, centers: Floats, sq_radius: float) -> tuple[Ints, Ints, Floats]:
    """Find the points at a squared distance of at most `sq_radius` from (dimensions, m) `centers`.

    Returns:
        The original indices, concatenated by center; the m + 1 offsets that delimit each center's
        neighbors; and the squared distances.
    """
    queries = np.array(centers.T, dtype=float, order="C")
    sq_limit = np.nextafter(sq_radius, np.inf)
    offsets = np.zeros(len(queries) + 1, dtype=np.intp)
    capacity = 64 * len(queries) + 4096
    while True:
        indices = np.empty(capacity, dtype=np.intp)
        sq_distances = np.empty(capacity)
        stack = allocate_stack(tree)
        _list_neighbors(tree, queries, sq_limit, offsets, indices, sq_distances, stack)
        count = int(offsets[-1])
        if count < capacity:
            return indices[:count], offsets, sq_distances[:count]
        capacity = count + 1


def compute_greedy_cover(tree: KDTree, inner: float, outer: float) -> NDArray[np.int8]:
    """Keep each point, in tree order, that is farther than `outer` from all points kept so far.

    Returns:
        Each point's state: KEPT, COVERED if within `inner` of a kept point, or else UNDECIDED.
    """
    n_points = len(tree.order)
    states = np.zeros(n_points, np.int8)
    sq_inner, sq_outer = np.nextafter([inner**2, outer**2], np.inf)
    stack = allocate_stack(tree)
    center = np.empty(len(tree.points))
    for start in range(0, n_points, POINTS_PER_CALL):
        stop = min(start + POINTS_PER_CALL, n_points)
        _cover_points(tree, sq_inner, sq_outer, start, stop, states, stack, center)
    original_states = np.empty_like(states)
    original_states[tree.order] = states
    return original_states


@kernel
def find_first_beyond(
    tree: KDTree, labels: Ints, stack: Floats, center: Floats, excluded_label: int, sq_floor: float
) -> tuple[int, float]:
    """Return the count of points below `sq_floor`, and the minimum squared distance of the rest.

    `labels` is in tree order. Points with `excluded_label` are counted, but are never the minimum.
    """
    n_inside = 0
    sq_min = np.inf
    stack_size = BEGIN
    while True:
        node, is_inside, stack_size = find_next_node(
            tree, None, None, center, center, sq_floor, sq_min, stack, stack_size
        )
        if node == END:
            return n_inside, sq_min
        if is_inside:
            n_inside += tree.stop[node] - tree.start[node]
            continue
        for index in get_node_range(tree, node):
            sq_distance = compute_sq_distance(tree.points, index, center)
            n_inside += sq_distance < sq_floor
            is_candidate = (sq_distance >= sq_floor) & (labels[index] != excluded_label)
            sq_distance = sq_distance if is_candidate else np.inf
            sq_min = sq_distance if sq_distance < sq_min else sq_min


@kernel
def _list_neighbors(
    tree: KDTree,
    centers: Floats,
    sq_limit: float,
    offsets: Ints,
    indices: Ints,
    sq_distances: Floats,
    stack: Floats,
) -> None:
    """Fill the outputs of `query_radius`. Neighbors that overflow them still count in `offsets`."""
    count = 0
    for query in range(len(centers)):
        center = centers[query]
        stack_size = BEGIN
        while True:
            node, _, stack_size = find_next_node(
                tree, None, None, center, center, sq_limit, sq_limit, stack, stack_size
            )
            if node == END:
                break
            for index in get_node_range(tree, node):
                # Branchless: every point is written, and the slot advances only for a neighbor.
                slot = np.uint64(min(count, len(indices) - 1))
                sq_distance = compute_sq_distance(tree.points, index, center)
                indices[slot] = tree.order[index]
                sq_distances[slot] = sq_distance
                count += sq_distance < sq_limit
        offsets[query + 1] = count


@kernel
def _cover_points(
    tree: KDTree,
    sq_inner: float,
    sq_outer: float,
    start: int,
    stop: int,
    states: Ints,
    stack: Floats,
    center: Floats,
) -> None:
    """Keep each point of `range(start, stop)` that has no state, and mark its neighbors."""
    for candidate in range(start, stop):
        if states[candidate]:
            continue
        for axis in range(len(center)):
            center[axis] = tree.points[axis, candidate]
        stack_size = BEGIN
        while True:
            node, _, stack_size = find_next_node(
                tree, None, None, center, center, sq_inner, sq_outer, stack, stack_size
            )
            if node == END:
                break
            for index in get_node_range(tree, node):
                sq_distance = compute_sq_distance(tree.points, index, center)
                state = states[index]
                state = UNDECIDED if (sq_distance < sq_outer) & (state == 0) else state
                states[index] = COVERED if sq_distance < sq_inner else state
        states[candidate] = KEPT
