"""Compiled searches of the wide tree, all based on one SIMD pass over a node.

A *score* is a dissimilarity under one of three metrics: squared Euclidean, Manhattan or Gower.
Points and boxes use the same arithmetic in the same order, and rounding is monotonic, so a box's
score bounds its points' scores exactly. Pruning therefore never changes a result.

Kernels cannot allocate, so callers pass the scratch arrays `query`, `visits`, `stack` and `out`.
"""

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.index.traversal import compute_interval_gap
from splitgeo.index.wide_tree import LANES, NO_ROW, WideTree, allocate_aligned

#: The values of `metric`.
SQUARED, ABSOLUTE, GOWER = range(3)
#: The score of a row that is already selected.
SELECTED = -1.0
#: The count of passes over one axis of one node after which a kernel returns, to allow Ctrl-C.
MAX_WORK_PER_CALL = 10_000_000


def allocate_scores() -> Floats:
    """Allocate a search's `out`: one row for a node's scores, and two scratch rows."""
    return allocate_aligned((3, LANES))


@kernel(forceinline=True)
def _score_node(
    low: Floats,
    high: Floats | None,
    node: int,
    query: Floats,
    weights: Floats,
    metric: int,
    out: Floats,
) -> None:
    """Write to `out[0]` the minimum score from `query` to each box of `node`.

    Swapping `low` and `high` gives the maximum. For a leaf, `high` is None. Under GOWER, `out[1]`
    counts the axes that are not NaN in either operand, and a pair without such an axis scores 1.
    """
    for lane in range(LANES):
        out[0, lane] = 0.0
        out[1, lane] = 0.0
    for axis in range(len(query)):
        value = query[axis]
        weight = weights[axis]
        if metric == SQUARED:
            for lane in range(LANES):
                gap = _compute_axis_gap(low, high, node, axis, lane, value) * weight
                out[0, lane] += gap * gap
        elif metric == ABSOLUTE:
            for lane in range(LANES):
                out[0, lane] += _compute_axis_gap(low, high, node, axis, lane, value) * weight
        else:
            for lane in range(LANES):
                gap = _compute_axis_gap(low, high, node, axis, lane, value) * weight
                # `gap == gap` is False for NaN.
                out[0, lane] += (1.0 if gap > 1.0 else gap) if gap == gap else 0.0
                out[1, lane] += 1.0 if gap == gap else 0.0
    if metric == GOWER:
        for lane in range(LANES):
            out[0, lane] = out[0, lane] / out[1, lane] if out[1, lane] else 1.0


@kernel(forceinline=True)
def _compute_axis_gap(
    low: Floats, high: Floats | None, node: int, axis: int, lane: int, value: float
) -> float:
    if high is None:
        return abs(low[node, axis, lane] - value)
    return compute_interval_gap(value, value, low[node, axis, lane], high[node, axis, lane])


@kernel(forceinline=True)
def _load_point(tree: WideTree, slot: int, query: Floats) -> None:
    for axis in range(len(query)):
        query[axis] = tree.low[slot // LANES, axis, slot % LANES]


@kernel
def score_all(
    leaves: Floats,
    start: int,
    stop: int,
    queries: Floats,
    weights: Floats,
    metric: int,
    scores: Floats,
    out: Floats,
) -> None:
    """Fill `scores[query, point]` for `leaves[start:stop]`. Each leaf stays in the CPU cache."""
    for node in range(start, stop):
        for query in range(len(queries)):
            _score_node(leaves, None, node, queries[query], weights, metric, out)
            for lane in range(LANES):
                scores[query, np.uint64(node * LANES + lane)] = out[0, lane]


@kernel
def add_distances(
    leaves: Floats,
    queries: Floats,
    query_weights: Floats,
    weights: Floats,
    metric: int,
    totals: Floats,
    out: Floats,
) -> None:
    """Add to `totals` each point's distance from each query, multiplied by `query_weights`."""
    for node in range(len(leaves)):
        for query in range(len(queries)):
            _score_node(leaves, None, node, queries[query], weights, metric, out)
            query_weight = query_weights[query]
            for lane in range(LANES):
                distance = np.sqrt(out[0, lane]) if metric == SQUARED else out[0, lane]
                totals[np.uint64(node * LANES + lane)] += query_weight * distance


@kernel
def add_selection(
    tree: WideTree,
    weights: Floats,
    metric: int,
    min_scores: Floats,
    best_slots: Ints,
    row: int,
    query: Floats,
    visits: Ints,
    out: Floats,
) -> int:
    """Select `row`, update `min_scores`, and return the number of nodes visited.

    `min_scores` holds each point's score to its nearest selected row. A box's slot holds the
    maximum of those inside it, and that point's row, so a selection that is no nearer than this to
    the box changes nothing in it. Scores only decrease, so a node's entry in `best_slots` is
    recomputed only when the score of that slot has changed.
    """
    low, high, first_child, rows, parent_slots, slots = tree
    _load_point(tree, slots[row], query)
    min_scores[slots[row]] = SELECTED
    visits[0] = 0
    n_done = 0
    n_visits = 1
    while n_done < n_visits:
        node = visits[n_done]
        base = np.uint64(node * LANES)
        n_done += 1
        if node < len(high):
            _score_node(low, high, node, query, weights, metric, out)
            child = first_child[node]
            for lane in range(LANES):  # A branchless append.
                visits[np.uint64(n_visits)] = child + lane
                n_visits += out[0, lane] < min_scores[base + np.uint64(lane)]
        else:
            _score_node(low, None, node, query, weights, metric, out)
            for lane in range(LANES):
                score = out[0, lane]
                previous = min_scores[base + np.uint64(lane)]
                min_scores[base + np.uint64(lane)] = score if score < previous else previous
    # Non-negative floats sort like their bit patterns, and integer reductions vectorize.
    bits = min_scores.view(np.int64)
    for visit in range(n_visits - 1, -1, -1):
        node = visits[visit]
        best_slot = best_slots[node]
        parent_slot = parent_slots[node]
        base = np.uint64(node * LANES)
        if min_scores[best_slot] != min_scores[parent_slot] or rows[best_slot] != rows[parent_slot]:
            max_bits = -(2**63)
            key = 2**63 - 1
            for lane in range(LANES):
                max_bits = max(max_bits, bits[base + np.uint64(lane)])
            # The minimum key encodes the lowest row that has the maximum score, and its lane.
            for lane in range(LANES):
                slot = base + np.uint64(lane)
                key = min(key, (rows[slot] + (bits[slot] != max_bits) * NO_ROW) * LANES + lane)
            best_slots[node] = node * LANES + key % LANES
            bits[parent_slot] = max_bits
            rows[parent_slot] = key // LANES
    return n_visits


@kernel
def select_farthest(
    tree: WideTree,
    weights: Floats,
    metric: int,
    min_scores: Floats,
    best_slots: Ints,
    selected: Ints,
    query: Floats,
    visits: Ints,
    out: Floats,
) -> int:
    """Fill `selected` by farthest-point sampling, and return the number of rows selected.

    It stops early after MAX_WORK_PER_CALL, or when no row has a positive score.
    """
    work = 0
    for count in range(len(selected)):
        if work > MAX_WORK_PER_CALL or min_scores[-1] <= 0:
            return count
        row = np.int64(tree.rows[-1])
        selected[count] = row
        n_visits = add_selection(
            tree, weights, metric, min_scores, best_slots, row, query, visits, out
        )
        work += n_visits * len(query)
    return len(selected)


@kernel
def find_best_in_subsample(
    min_scores: Floats, slots: Ints, queue: Ints, offset: int, subsample: int, threshold: float
) -> tuple[int, int]:
    """Find the best of the next `subsample` rows of `queue[offset:]` that reach `threshold`.

    Returns:
        The row and the new `offset`. An incomplete subsample gives NO_ROW, unless it spans the
        entire queue.
    """
    min_count = subsample if offset else 1
    n_drawn = 0
    best_row = NO_ROW
    best_score = SELECTED
    while offset < len(queue) and n_drawn < subsample:
        score = min_scores[slots[queue[offset]]]
        if score >= threshold:
            n_drawn += 1
            if score > best_score or (score == best_score and queue[offset] < best_row):
                best_row = queue[offset]
                best_score = score
        offset += 1
    return best_row if n_drawn >= min_count else NO_ROW, offset


@kernel
def select_from_subsamples(
    tree: WideTree,
    weights: Floats,
    metric: int,
    min_scores: Floats,
    best_slots: Ints,
    selected: Ints,
    queue: Ints,
    offset: int,
    subsample: int,
    threshold: float,
    query: Floats,
    visits: Ints,
    out: Floats,
) -> tuple[int, int]:
    """Fill `selected` with the best row of each subsample, for up to MAX_WORK_PER_CALL.

    Returns:
        The number of rows selected, and the new `offset` in `queue`.
    """
    work = 0
    for count in range(len(selected)):
        if work > MAX_WORK_PER_CALL:
            return count, offset
        row, offset = find_best_in_subsample(
            min_scores, tree.slots, queue, offset, subsample, threshold
        )
        if row == NO_ROW:
            return count, offset
        selected[count] = row
        n_visits = add_selection(
            tree, weights, metric, min_scores, best_slots, row, query, visits, out
        )
        work += n_visits * len(query)
    return len(selected), offset


@kernel
def find_max_score(
    tree: WideTree,
    weights: Floats,
    metric: int,
    norm_bounds: Floats,
    start: int,
    stop: int,
    best_score: float,
    query: Floats,
    visits: Ints,
    out: Floats,
    reflection: Floats,
) -> tuple[float, int]:
    """Find the maximum score above `best_score` from a row in `range(start, stop)` to any other.

    A box is skipped if its far corner cannot exceed `best_score`. On a ring or a sphere that prunes
    little, so under SQUARED a box must also be near the query's reflection through the center,
    `reflection[0]`. About that center, |x - y|² = 2|x|² + 2|y|² - |x + y|², and `norm_bounds`
    bounds the first two terms.

    Returns:
        The score, and the first row that attains it or -1.
    """
    low, high, first_child, rows, _, slots = tree
    best_row = -1
    for row in range(start, stop):
        _load_point(tree, slots[row], query)
        for axis in range(len(query)):
            reflection[1, axis] = 2 * reflection[0, axis] - query[axis]
        visits[0] = 0
        n_visits = 1
        while n_visits:
            n_visits -= 1
            node = visits[n_visits]
            if node >= len(high):
                _score_node(low, None, node, query, weights, metric, out)
                for lane in range(LANES):
                    if out[0, lane] > best_score and row < rows[node * LANES + lane] < NO_ROW:
                        best_score = out[0, lane]
                        best_row = row
                continue
            _score_node(low, high, node, reflection[1], weights, metric, out)
            for lane in range(LANES):
                out[2, lane] = out[0, lane]
            _score_node(high, low, node, query, weights, metric, out)
            for lane in range(LANES):  # A branchless append.
                visits[n_visits] = first_child[node] + lane
                n_visits += (
                    (out[0, lane] > best_score)
                    & (out[2, lane] <= norm_bounds[row] - best_score)
                    & (rows[node * LANES + lane] < NO_ROW)
                )
    return best_score, best_row


@kernel
def _find_nearest_rows(
    tree: WideTree,
    weights: Floats,
    query: Floats,
    query_leaf: int,
    neighbors: Floats,
    stack: Floats,
    out: Floats,
) -> int:
    """Fill `neighbors` with the nearest remaining points, as sorted (score, row) pairs.

    A box's (score, lowest row) bounds the pairs inside it, so ties are pruned too. `query_leaf` is
    visited first, and then the nearest box of each node. Unfilled pairs have the row NO_ROW.

    Returns:
        The number of nodes visited.
    """
    low, high, first_child, rows, _, _ = tree
    for rank in range(len(neighbors)):
        neighbors[rank, 0] = np.inf
        neighbors[rank, 1] = NO_ROW
    worst = np.inf, float(NO_ROW)
    # The stack holds (score, row, node). It starts with the root, and `query_leaf` on top of it.
    for column in range(3):
        stack[0, column] = 0.0
        stack[1, column] = 0.0
    stack[1, 2] = query_leaf
    stack_size = 2
    n_visits = 0
    while stack_size:
        stack_size -= 1
        if (stack[stack_size, 0], stack[stack_size, 1]) >= worst:
            continue
        node = int(stack[stack_size, 2])
        n_visits += 1
        is_leaf = node >= len(high)
        if is_leaf:
            _score_node(low, None, node, query, weights, SQUARED, out)
        else:
            _score_node(low, high, node, query, weights, SQUARED, out)
        n_candidates = 0
        for lane in range(LANES):
            n_candidates += out[0, lane] <= worst[0]
        if n_candidates == 0:
            continue
        n_candidates = 0
        stack_base = stack_size
        for lane in range(LANES):  # A branchless append.
            out[1, np.uint64(n_candidates)] = lane
            n_candidates += (out[0, lane] <= worst[0]) & (out[0, lane] < np.inf)
        for candidate in range(n_candidates):
            lane = int(out[1, candidate])
            key = (out[0, lane], float(rows[node * LANES + lane]))
            if key >= worst:
                continue
            if is_leaf:
                worst = _insert_sorted(neighbors, key)
            elif first_child[node] + lane != query_leaf:
                slot = stack_size
                if slot > stack_base and key > (stack[slot - 1, 0], stack[slot - 1, 1]):
                    slot -= 1  # Keep the nearest box on top.
                    for column in range(3):
                        stack[stack_size, column] = stack[slot, column]
                stack[slot, 0], stack[slot, 1] = key
                stack[slot, 2] = first_child[node] + lane
                stack_size += 1
    return n_visits


@kernel(forceinline=True)
def _insert_sorted(neighbors: Floats, key: tuple[float, float]) -> tuple[float, float]:
    """Insert `key` into the sorted pairs, evicting the last, and return the new last pair."""
    last = len(neighbors) - 1
    rank = last
    while rank and key < (neighbors[rank - 1, 0], neighbors[rank - 1, 1]):
        neighbors[rank, 0] = neighbors[rank - 1, 0]
        neighbors[rank, 1] = neighbors[rank - 1, 1]
        rank -= 1
    neighbors[rank, 0], neighbors[rank, 1] = key
    return neighbors[last, 0], neighbors[last, 1]


@kernel
def _remove_row(tree: WideTree, row: int) -> None:
    """Move a point, and any box that it leaves empty, to infinity. Update its ancestors' `rows`."""
    low, _, _, rows, parent_slots, slots = tree
    slot = slots[row]
    min_row = NO_ROW
    while True:
        node = slot // LANES
        rows[slot] = min_row
        if min_row == NO_ROW:
            low[node, 0, slot % LANES] = np.inf
        slot = parent_slots[node]
        if node == 0 or rows[slot] != row:
            return
        min_row = NO_ROW
        for lane in range(LANES):
            min_row = min(min_row, rows[np.uint64(node * LANES + lane)])


@kernel
def run_twinning_steps(
    tree: WideTree,
    weights: Floats,
    units: Ints,
    sizes: Ints,
    ratio: float,
    target_size: int,
    stop_size: int,
    state: Ints,
    is_small: Bools,
    queries: Floats,
    neighbors: Floats,
    stack: Floats,
    out: Floats,
) -> int:
    """Run twinning until the small subset has `stop_size` rows, or for MAX_WORK_PER_CALL.

    `state` holds the current point (NO_ROW once none is left), the row count of the small subset
    and the count of removed rows. A point or neighbor is taken if that brings its running total
    nearer to its target: `target_size` for the small subset, and `ratio` times the small subset for
    the removed rows. `units` maps each point to its index in `sizes` and `is_small`.

    Returns:
        The work done, in the unit of MAX_WORK_PER_CALL.
    """
    current = state[0]
    n_small = state[1]
    n_removed = state[2]
    work = 0
    center = queries[0]
    farthest = queries[1]
    while current != NO_ROW and n_small < stop_size and work < MAX_WORK_PER_CALL:
        _load_point(tree, tree.slots[current], center)
        _load_point(tree, tree.slots[current], farthest)
        _remove_row(tree, current)
        center_leaf = tree.slots[current] // LANES
        farthest_leaf = center_leaf
        size = sizes[units[current]]
        n_removed += size
        if n_small == 0 or 2 * n_small + size <= 2 * target_size:
            is_small[units[current]] = True
            n_small += size
        removal_target = int(n_small * ratio * (1 + 1e-12))
        n_neighbors = 1
        while n_neighbors and n_removed < removal_target and n_small < target_size:
            n_neighbors = min(len(neighbors), max(1, (removal_target - n_removed) // size))
            work += len(farthest) * _find_nearest_rows(
                tree, weights, center, center_leaf, neighbors[:n_neighbors], stack, out
            )
            for rank in range(n_neighbors):
                row = int(neighbors[rank, 1])
                if row == NO_ROW or 2 * n_removed + sizes[units[row]] > 2 * removal_target:
                    n_neighbors = 0
                    break
                _load_point(tree, tree.slots[row], farthest)
                _remove_row(tree, row)
                farthest_leaf = tree.slots[row] // LANES
                n_removed += sizes[units[row]]
        work += len(farthest) * _find_nearest_rows(
            tree, weights, farthest, farthest_leaf, neighbors[:1], stack, out
        )
        current = int(neighbors[0, 1])
    state[0] = current
    state[1] = n_small
    state[2] = n_removed
    return work
