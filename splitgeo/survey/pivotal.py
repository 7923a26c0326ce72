"""The local pivotal method (LPM2 of Grafström, Lundström and Schelin 2012)."""

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.index.kdtree import KDTree, build_tree

LEAF_SIZE = 16
#: A search stops after this many leaves, which bounds its cost in many dimensions. The choice of
#: neighbor affects only the balance, not the inclusion probabilities.
MAX_LEAF_VISITS = 64
STEPS_PER_CALL = 50_000


def select_pivotal(coordinates: Floats, probabilities: Floats, rng: np.random.Generator) -> Ints:
    """Return the indices of a spatially balanced sample.

    Args:
        coordinates: (dimensions, n) Cartesian coordinates.
        probabilities: The inclusion probabilities, whose sum is the integer sample size.
        rng: The source of random numbers.
    """
    uncertain = np.flatnonzero(probabilities < 1)
    outcomes = probabilities.copy()
    if len(uncertain) > 1:
        tree = build_tree(coordinates[:, uncertain], LEAF_SIZE)
        indices = uncertain[tree.order]
        outcomes[indices] = _decide_units(tree, probabilities[indices], rng)
    # The last undecided unit differs from 0 or 1 only by rounding error.
    return np.flatnonzero(outcomes > 0.5)


def _decide_units(tree: KDTree, probabilities: Floats, rng: np.random.Generator) -> Floats:
    """Update `probabilities`, in tree order, until at most one is neither 0 nor 1."""
    node_counts = tree.stop - tree.start
    undecided = np.arange(len(probabilities))
    slots = undecided.copy()
    stack = np.empty(tree.depth + 1, dtype=np.intp)
    while node_counts[0] > 1:
        uniforms = rng.random((min(node_counts[0], STEPS_PER_CALL), 2))
        _run_pivots(tree, probabilities, node_counts, undecided, slots, stack, uniforms)
    return probabilities


@kernel
def _run_pivots(
    tree: KDTree,
    probabilities: Floats,
    node_counts: Ints,
    undecided: Ints,
    slots: Ints,
    stack: Ints,
    uniforms: Floats,
) -> None:
    """Run one pivot per row of `uniforms`. Each decides at least one unit.

    `node_counts` counts each node's undecided units, and `undecided[:node_counts[0]]` lists them.
    `slots` holds each unit's index in that list, or -1 once it is decided.
    """
    for step in range(len(uniforms)):
        if node_counts[0] < 2:
            return
        unit = undecided[int(uniforms[step, 0] * node_counts[0])]
        neighbor = _find_undecided_neighbor(tree, unit, node_counts, slots, stack)
        total = probabilities[unit] + probabilities[neighbor]
        high = min(total, 1.0)
        low = total - high
        # This threshold leaves the expected value of both probabilities unchanged.
        if uniforms[step, 1] * (high - low) >= probabilities[unit] - low:
            unit, neighbor = neighbor, unit
        probabilities[unit] = high
        probabilities[neighbor] = low
        if high == 1:
            _remove_unit(tree, unit, node_counts, undecided, slots)
        if low == 0:
            _remove_unit(tree, neighbor, node_counts, undecided, slots)


@kernel
def _remove_unit(tree: KDTree, unit: int, node_counts: Ints, undecided: Ints, slots: Ints) -> None:
    node_counts[0] -= 1
    last_unit = undecided[node_counts[0]]
    undecided[slots[unit]] = last_unit
    slots[last_unit] = slots[unit]
    slots[unit] = -1
    node = 0
    while tree.left[node]:
        child = tree.left[node]
        node = child + (unit >= tree.stop[child])
        node_counts[node] -= 1


@kernel
def _find_undecided_neighbor(
    tree: KDTree, unit: int, node_counts: Ints, slots: Ints, stack: Ints
) -> int:
    """Return the nearest undecided unit other than `unit`. There must be one."""
    nearest = -1
    min_sq_distance = np.inf
    leaf_visits = 0
    stack[0] = 0
    stack_size = 1
    while stack_size and (leaf_visits < MAX_LEAF_VISITS or nearest < 0):
        stack_size -= 1
        node = stack[stack_size]
        if node_counts[node] == 0 or _compute_box_sq_distance(tree, node, unit) >= min_sq_distance:
            continue
        child = tree.left[node]
        if child:
            left_sq_distance = _compute_box_sq_distance(tree, child, unit)
            is_left_nearer = left_sq_distance <= _compute_box_sq_distance(tree, child + 1, unit)
            stack[stack_size] = child + is_left_nearer
            stack[stack_size + 1] = child + 1 - is_left_nearer
            stack_size += 2
            continue
        leaf_visits += 1
        for other in range(tree.start[node], tree.stop[node]):
            if other == unit or slots[other] < 0:
                continue
            sq_distance = 0.0
            for axis in range(tree.points.shape[0]):
                sq_distance += (tree.points[axis, other] - tree.points[axis, unit]) ** 2
            if sq_distance < min_sq_distance:
                min_sq_distance = sq_distance
                nearest = other
    return nearest


@kernel
def _compute_box_sq_distance(tree: KDTree, node: int, unit: int) -> float:
    sq_distance = 0.0
    for axis in range(tree.points.shape[0]):
        value = tree.points[axis, unit]
        sq_distance += max(tree.low[node, axis] - value, value - tree.high[node, axis], 0.0) ** 2
    return sq_distance
