"""A k-d tree with up to 64 children per node, so that one SIMD pass measures all of them."""

import math
from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.index.kdtree import KDTree, build_tree

LANES = 64
NO_ROW = np.iinfo(np.int32).max
#: Replaces NaN during construction, so that points with missing values get their own subtrees.
MISSING_SENTINEL = -1e100


class WideTree(NamedTuple):
    """A tree with up to LANES children per node. Node 0 is the root, and leaves come last.

    Each lane of a leaf holds a point, and each lane of an internal node holds a child's box. A
    *slot* is `node * LANES + lane`. An unused lane has infinite coordinates.

    Attributes:
        low: (nodes, axes, LANES), the points and the boxes' lower corners.
        high: The upper corners, for internal nodes only.
        first_child: For internal nodes, the child in lane 0. The other children follow it.
        rows: For each slot, its lowest row index, or NO_ROW. The last slot describes the root.
        parent_slots: For each node, the slot that describes it.
        slots: For each row, its slot.
    """

    low: Floats
    high: Floats
    first_child: Ints
    rows: Ints
    parent_slots: Ints
    slots: Ints


def build_wide_tree(columns: Floats) -> WideTree:
    """Build the tree of (axes, n) points, which may contain NaN.

    A box is NaN along an axis where all of its points are NaN, and unbounded where only some are.
    """
    tree = _build_binary_tree(columns)
    levels = _select_levels(tree)
    nodes = np.concatenate(levels)
    n_nodes = len(nodes)
    n_internal = n_nodes - len(levels[-1])
    wide = WideTree(
        low=allocate_aligned((n_nodes, len(columns), LANES)),
        high=np.full((n_internal, len(columns), LANES), -np.inf),
        first_child=np.empty(n_internal, dtype=np.intp),
        rows=np.full(n_nodes * LANES + 1, NO_ROW, dtype=np.int32),
        parent_slots=np.full(n_nodes, n_nodes * LANES),
        slots=np.empty(columns.shape[1], dtype=np.intp),
    )
    wide.low[:n_internal] = np.inf
    start = tree.start[nodes]
    stop = tree.stop[nodes]
    _fill_leaves(tree.points, tree.order, start, stop, n_internal, wide.low, wide.rows)
    wide.slots[tree.order] = np.flatnonzero(wide.rows != NO_ROW)

    end = n_nodes
    for depth in range(len(levels) - 1, 0, -1):
        parents = levels[depth - 1]
        children = levels[depth]
        begin = end - len(children)
        first_children = np.searchsorted(tree.start[children], tree.start[parents])
        parent = np.searchsorted(tree.start[parents], tree.start[children], side="right") - 1
        node = begin - len(parents) + parent
        lane = np.arange(len(children)) - first_children[parent]
        wide.first_child[begin - len(parents) : begin] = begin + first_children
        wide.parent_slots[begin:end] = node * LANES + lane
        wide.low[node, :, lane] = tree.low[children]
        wide.high[node, :, lane] = tree.high[children]
        min_rows = wide.rows[begin * LANES : end * LANES].reshape(-1, LANES).min(axis=1)
        wide.rows[wide.parent_slots[begin:end]] = min_rows
        end = begin
    return wide


def to_leaves(columns: Floats) -> Floats:
    """Pack (axes, n) points into leaves in their original order, without building a tree."""
    n_full, remainder = divmod(columns.shape[1], LANES)
    leaves = allocate_aligned((n_full + 1, len(columns), LANES))
    leaves[:-1] = columns[:, : n_full * LANES].reshape(len(columns), n_full, LANES).swapaxes(0, 1)
    leaves[-1, :, :remainder] = columns[:, n_full * LANES :]
    return leaves


def allocate_aligned(shape: tuple[int, ...]) -> Floats:
    """Allocate zeros aligned to a 64-byte cache line. Misalignment can halve a search's speed."""
    size = math.prod(shape)
    buffer = np.zeros(size + 7)
    offset = -buffer.ctypes.data % 64 // 8
    return buffer[offset : offset + size].reshape(shape)


def _build_binary_tree(columns: Floats) -> KDTree:
    is_missing = np.isnan(columns)
    if not is_missing.any():
        return build_tree(columns, LANES)
    tree = build_tree(np.where(is_missing, MISSING_SENTINEL, columns), LANES)
    any_missing = tree.low == MISSING_SENTINEL
    all_missing = tree.high == MISSING_SENTINEL
    tree.low[any_missing] = -np.inf
    tree.high[any_missing] = np.inf
    tree.low[all_missing] = np.nan
    tree.high[all_missing] = np.nan
    tree.points[tree.points == MISSING_SENTINEL] = np.nan
    return tree


def _select_levels(tree: KDTree) -> list[Ints]:
    """Select the binary nodes of each level, root first.

    A level consists of the largest nodes that contain at most LANES nodes of the next level.
    """
    internal = np.flatnonzero(tree.left)
    parent = np.zeros(len(tree.left), dtype=np.intp)
    parent[tree.left[internal]] = internal
    parent[tree.left[internal] + 1] = internal
    levels: list[Ints] = []
    nodes = np.flatnonzero(tree.left == 0)
    while True:
        levels.insert(0, nodes[np.argsort(tree.start[nodes])])
        starts = tree.start[levels[0]]
        if len(starts) <= LANES:
            return [np.zeros(1, dtype=np.intp), *levels]
        fits = np.searchsorted(starts, tree.stop) - np.searchsorted(starts, tree.start) <= LANES
        nodes = np.flatnonzero(fits & ~fits[parent])


@kernel
def _fill_leaves(
    points: Floats, order: Ints, start: Ints, stop: Ints, first_leaf: int, low: Floats, rows: Ints
) -> None:
    for node in range(first_leaf, len(start)):
        size = stop[node] - start[node]
        for axis in range(len(points)):
            for lane in range(LANES):
                low[node, axis, lane] = points[axis, start[node] + lane] if lane < size else np.inf
        for lane in range(size):
            rows[node * LANES + lane] = order[start[node] + lane]
