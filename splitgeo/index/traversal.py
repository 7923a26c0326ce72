"""The depth-first traversal shared by all k-d tree searches, and the distances that prune it.

Floating-point rounding is monotonic, so the distance to a box never exceeds the distance to a point
inside it, and every search equals brute force. In names, `sq` stands for "squared".
"""

import numpy as np

from splitgeo.base.arrays import Floats, Masks
from splitgeo.base.jit import kernel
from splitgeo.index.kdtree import KDTree

#: The `stack_size` that starts a traversal. numba would type a Python int as a literal, and
#: compile `find_next_node` a second time for it.
BEGIN = np.int64(-1)
#: The node that `find_next_node` returns when a traversal is complete.
END = -1


def allocate_stack(tree: KDTree) -> Floats:
    """Allocate a traversal stack of (node, minimum squared distance, maximum squared distance)."""
    return np.empty((tree.depth + 1, 3))


@kernel(forceinline=True)
def find_next_node(
    tree: KDTree,
    node_masks: Masks | None,
    query_mask: np.uint64 | None,
    low: Floats,
    high: Floats,
    sq_inner: float,
    sq_outer: float,
    stack: Floats,
    stack_size: int,
) -> tuple[int | np.int64, bool, int]:
    """Advance a traversal for the query box from `low` to `high`, nearer child first.

    It stops at a node entirely below the squared distance `sq_inner`, or at a leaf partly below
    `sq_outer`. With `node_masks`, the node must also contain a set in `query_mask`. Between calls,
    the caller may lower `sq_outer` and clear bits of `query_mask`.

    Returns:
        The node or END, whether it is entirely below `sq_inner`, and the next `stack_size`.
    """
    if stack_size == BEGIN:
        stack[0, 0] = 0.0
        stack[0, 1] = 0.0
        stack[0, 2] = np.inf
        stack_size = 1
    while stack_size:
        stack_size -= 1
        top = np.uint64(stack_size)
        node = np.uint64(stack[top, 0])
        is_inside = stack[top, 2] < sq_inner
        if stack[top, 1] >= sq_outer:
            continue
        if node_masks is not None and not node_masks[node] & query_mask:
            continue
        if is_inside or tree.left[node] == 0:
            return np.int64(node), is_inside, stack_size
        for child in range(np.uint64(tree.left[node]), np.uint64(tree.left[node] + 2)):
            if node_masks is not None and not node_masks[child] & query_mask:
                continue
            sq_min, sq_max = compute_box_sq_distances(tree, child, low, high)
            if sq_min < sq_outer:
                slot = np.uint64(stack_size)
                if slot > top and sq_min > stack[top, 1]:  # Keep the nearer child on top.
                    for column in range(3):
                        stack[slot, column] = stack[top, column]
                    slot = top
                stack[slot, 0] = child
                stack[slot, 1] = sq_min
                stack[slot, 2] = sq_max
                stack_size += 1
    return END, False, 0


@kernel(forceinline=True)
def compute_box_sq_distances(
    tree: KDTree, node: int, low: Floats, high: Floats
) -> tuple[float, float]:
    """Return the minimum and maximum squared distance from a node's box to a box or a point."""
    sq_min = 0.0
    sq_max = 0.0
    for axis in range(len(low)):
        node_low = tree.low[node, axis]
        node_high = tree.high[node, axis]
        min_gap = compute_interval_gap(low[axis], high[axis], node_low, node_high)
        max_gap = compute_interval_gap(high[axis], low[axis], node_high, node_low)
        sq_min += min_gap * min_gap
        sq_max += max_gap * max_gap
    return sq_min, sq_max


@kernel(forceinline=True)
def compute_interval_gap(low: float, high: float, other_low: float, other_high: float) -> float:
    """Return the minimum distance between two intervals or, with ends swapped, the maximum."""
    gap_above = other_low - high
    gap_below = low - other_high
    gap = gap_above if gap_above > gap_below else gap_below
    return 0.0 if gap < 0.0 else gap


@kernel(forceinline=True)
def compute_sq_distance(points: Floats, index: int, center: Floats) -> float:
    """Return the squared distance from `points[:, index]` to `center`."""
    if len(center) == 2 or len(center) == 3:  # Unrolled, so that loops over points vectorize.
        dx = points[0, index] - center[0]
        dy = points[1, index] - center[1]
        dz = points[2, index] - center[2] if len(center) == 3 else 0.0
        return dx * dx + dy * dy + dz * dz
    sq_distance = 0.0
    for axis in range(len(center)):
        delta = points[axis, index] - center[axis]
        sq_distance += delta * delta
    return sq_distance


@kernel(forceinline=True)
def get_node_range(tree: KDTree, node: int) -> range:
    """Return the indices of a node's points, unsigned so that numba omits wraparound checks."""
    return range(np.uint64(tree.start[node]), np.uint64(tree.stop[node]))
