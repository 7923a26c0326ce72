"""k-d tree searches over up to 64 sets of points at once.

Each point has a bitmask of the sets that contain it, and each node has the bitwise OR of its
points' masks. A search skips nodes that have none of the queried bits, so all folds of a scheme
use one tree and one traversal.
"""

from typing import Any

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints, Masks
from splitgeo.base.jit import kernel
from splitgeo.base.threads import map_chunks
from splitgeo.index.kdtree import KDTree
from splitgeo.index.traversal import (
    BEGIN,
    END,
    allocate_stack,
    compute_box_sq_distances,
    compute_sq_distance,
    find_next_node,
    get_node_range,
)

MAX_SETS = 64
ALL_SETS = ~np.uint64(0)
_SET_MASKS = np.uint64(1) << np.arange(MAX_SETS, dtype=np.uint64)


def get_set_mask(index: int | Ints) -> Any:
    """Return the mask of the set with this index, or an array of masks for an array of indices."""
    return _SET_MASKS[index]


def make_label_masks(labels: Ints) -> Masks:
    """Encode any number of labels so that the query `~masks[row]` matches only other labels.

    Each of a label's 32 bits has one set for the rows where it is 1, and one for those where it is
    0. Two labels differ exactly if one belongs to a set that the other does not.
    """
    codes = labels.astype(np.uint64)
    return codes | ~codes << np.uint64(32)


def make_single_set_masks(members: Ints, count: int) -> Masks:
    """Return the masks of `count` points, with the indices in `members` forming set 0."""
    masks = np.zeros(count, dtype=np.uint64)
    masks[members] = 1
    return masks


class PointSets:
    """Sets of a tree's points.

    Args:
        tree: The tree of all points.
        masks: A mask for each point, in the original order. By default, set 0 has all points.
    """

    def __init__(self, tree: KDTree, masks: Masks | None = None) -> None:
        self.tree = tree
        if masks is None:
            self.masks = np.ones(len(tree.order), np.uint64)
        else:
            self.masks = masks.take(tree.order)
        self.node_masks = np.zeros(len(tree.left), dtype=np.uint64)
        _merge_masks(tree, self.masks, self.node_masks)

    def find_nearby_sets(self, inner: float, outer: float) -> tuple[Masks, Masks]:
        """For each point, find the nearby sets that do not contain it.

        Returns:
            The sets with a point within `inner`, and the remaining sets with one within `outer`.
        """
        tree = self.tree
        inner_sets = np.zeros(len(tree.order), dtype=np.uint64)
        outer_sets = np.zeros(len(tree.order), dtype=np.uint64)
        leaves = np.flatnonzero(tree.left == 0)
        leaves = leaves[np.argsort(tree.start[leaves])]
        max_leaf_size = int((tree.stop[leaves] - tree.start[leaves]).max())
        # The traversal's limits are exclusive.
        sq_limits = np.nextafter([inner * inner if inner >= 0 else -1.0, outer * outer], np.inf)

        def search_chunk(start: int, stop: int) -> None:
            _find_nearby_sets(
                tree,
                self.masks,
                self.node_masks,
                leaves[start:stop],
                *sq_limits,
                inner_sets,
                outer_sets,
                allocate_stack(tree),
                np.empty((2, max_leaf_size), np.uint64),
                np.empty(len(tree.points)),
            )

        map_chunks(search_chunk, len(leaves), 2048, "Buffering")
        return inner_sets, outer_sets

    def find_within(self, points: Floats, query_masks: Masks, sq_radii: Floats | float) -> Ints:
        """Find the points that are in a queried set and within the radius of any query point.

        Args:
            points: (dimensions, m) query points.
            query_masks: The sets to search for each query.
            sq_radii: The inclusive squared radius of each query.

        Returns:
            The sorted, unique original indices.
        """
        tree = self.tree
        queries = np.array(points.T, dtype=np.float64, order="C")
        query_masks = np.full(len(queries), query_masks, dtype=np.uint64)
        sq_limits = np.nextafter(np.full(len(queries), sq_radii, dtype=float), np.inf)
        is_within = np.zeros(len(self.masks), dtype=bool)

        def search_chunk(start: int, stop: int) -> None:
            chunk = (array[start:stop] for array in (queries, query_masks, sq_limits))
            _mark_within(tree, self.masks, self.node_masks, *chunk, is_within, allocate_stack(tree))

        map_chunks(search_chunk, len(queries), 16_384, "Finding neighbors")
        return np.sort(tree.order[is_within])

    def find_nearest(
        self,
        points: Floats,
        query_masks: Masks | None = None,
        min_sq_distance: Floats | float = -1.0,
        max_sq_distance: Floats | float = np.inf,
    ) -> tuple[Ints, Floats]:
        """For each query point, find the nearest point in any of its queried sets.

        Args:
            points: (dimensions, m) query points.
            query_masks: The sets to search for each query. By default, all.
            min_sq_distance: An exclusive lower bound. Pass the previous result to get the next
                nearest point.
            max_sq_distance: An exclusive upper bound.

        Returns:
            The original indices, -1 where there is no such point, and the squared distances.
        """
        tree = self.tree
        n_queries = points.shape[1]
        queries = np.array(points.T, dtype=np.float64, order="C")
        masks = np.full(n_queries, ALL_SETS if query_masks is None else query_masks, np.uint64)
        sq_floors = np.full(n_queries, min_sq_distance, dtype=float)
        sq_distances = np.full(n_queries, max_sq_distance, dtype=float)
        indices = np.full(n_queries, -1)
        query_arrays = queries, masks, sq_floors, sq_distances, indices

        def search_chunk(start: int, stop: int) -> None:
            chunk = (array[start:stop] for array in query_arrays)
            _find_nearest(tree, self.masks, self.node_masks, *chunk, allocate_stack(tree))

        chunk_size = 16_384 if len(points) <= 3 else 256
        map_chunks(search_chunk, n_queries, chunk_size, "Finding neighbors")
        return indices, sq_distances


@kernel(max_interpreted_size=5000)
def _merge_masks(tree: KDTree, masks: Masks, node_masks: Masks) -> None:
    for node in range(len(tree.left) - 1, -1, -1):
        child = tree.left[node]
        merged = np.uint64(0)
        if child:
            merged = node_masks[child] | node_masks[child + 1]
        else:
            for index in get_node_range(tree, node):
                merged |= masks[index]
        node_masks[node] = merged


@kernel(max_interpreted_size=5000)
def _find_nearby_sets(
    tree: KDTree,
    masks: Masks,
    node_masks: Masks,
    leaves: Ints,
    sq_inner: float,
    sq_outer: float,
    inner_sets: Masks,
    outer_sets: Masks,
    stack: Floats,
    reached: Masks,
    point: Floats,
) -> None:
    """Traverse the tree once per leaf, collecting the sets that are near the leaf's points.

    The traversal queries only the sets that some point of the leaf has not reached yet. For each
    point, `reached[0]` holds the sets below `sq_inner`, and `reached[1]` those below `sq_outer`.
    """
    no_sets = np.uint64(0)
    for leaf in leaves:
        start = tree.start[leaf]
        size = tree.stop[leaf] - tree.start[leaf]
        low = tree.low[leaf]
        high = tree.high[leaf]
        pending = no_sets
        stack_size = BEGIN
        for i in range(size):
            reached[0, i] = masks[start + i]
            reached[1, i] = no_sets
            pending |= ~masks[start + i]
        while True:
            node, is_inside, stack_size = find_next_node(
                tree, node_masks, pending, low, high, sq_inner, sq_outer, stack, stack_size
            )
            if node == END:
                break
            node_mask = node_masks[node]
            pending = no_sets
            for i in range(size):
                if is_inside:
                    reached[0, i] |= node_mask
                elif node_mask & ~reached[0, i]:
                    for axis in range(len(point)):
                        point[axis] = tree.points[axis, start + i]
                    if compute_box_sq_distances(tree, np.uint64(node), point, point)[0] < sq_outer:
                        within_inner = no_sets
                        within_outer = no_sets
                        for index in get_node_range(tree, node):
                            sq_distance = compute_sq_distance(tree.points, index, point)
                            mask = masks[index]
                            within_inner |= mask if sq_distance < sq_inner else no_sets
                            within_outer |= mask if sq_distance < sq_outer else no_sets
                        reached[0, i] |= within_inner
                        reached[1, i] |= within_outer
                pending |= ~reached[0, i]
        for i in range(size):
            if reached[0, i] != masks[start + i]:
                inner_sets[tree.order[start + i]] = reached[0, i] & ~masks[start + i]
            if reached[1, i] & ~reached[0, i]:
                outer_sets[tree.order[start + i]] = reached[1, i] & ~reached[0, i]


@kernel
def _find_nearest(
    tree: KDTree,
    masks: Masks,
    node_masks: Masks,
    queries: Floats,
    query_masks: Masks,
    sq_floors: Floats,
    sq_distances: Floats,
    indices: Ints,
    stack: Floats,
) -> None:
    """Search by branch and bound. Pruning on ties keeps coincident points cheap."""
    for query in range(len(queries)):
        point = queries[query]
        query_mask = query_masks[query]
        sq_min = sq_distances[query]
        sq_floor = np.nextafter(sq_floors[query], np.inf)
        stack_size = BEGIN
        while True:
            node, is_below_floor, stack_size = find_next_node(
                tree, node_masks, query_mask, point, point, sq_floor, sq_min, stack, stack_size
            )
            if node == END:
                break
            if not is_below_floor:
                for index in get_node_range(tree, node):
                    sq_distance = compute_sq_distance(tree.points, index, point)
                    if sq_min > sq_distance >= sq_floor and masks[index] & query_mask:
                        sq_min = sq_distance
                        indices[query] = tree.order[index]
        sq_distances[query] = sq_min


@kernel
def _mark_within(
    tree: KDTree,
    masks: Masks,
    node_masks: Masks,
    queries: Floats,
    query_masks: Masks,
    sq_limits: Floats,
    is_within: Bools,
    stack: Floats,
) -> None:
    for query in range(len(queries)):
        point = queries[query]
        query_mask = query_masks[query]
        sq_limit = sq_limits[query]
        stack_size = BEGIN
        while True:
            node, _, stack_size = find_next_node(
                tree, node_masks, query_mask, point, point, 0.0, sq_limit, stack, stack_size
            )
            if node == END:
                break
            for index in get_node_range(tree, node):
                is_queried = masks[index] & query_mask
                if is_queried and compute_sq_distance(tree.points, index, point) < sq_limit:
                    is_within[index] = True
