"""Ward's hierarchical clustering, with no distance matrix."""

from dataclasses import dataclass

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.base.progress import track_progress
from splitgeo.base.values import encode_values
from splitgeo.index.kdtree import build_tree
from splitgeo.index.search import PointSets

MAX_EXACT_POINTS = 20_000
#: The coordinates read in one kernel call, which bounds the delay before Ctrl-C is handled.
VALUES_PER_CALL = 50_000_000


@dataclass(frozen=True, eq=False)
class Dendrogram:
    """The merges of `n_leaves` leaves in order of increasing cost, and the leaf of each point."""

    leaf_of_point: Ints
    n_leaves: int
    pairs: Ints
    costs: Floats

    def cut(self, n_clusters: int) -> Ints:
        """Return each point's cluster index. Coincident points are never separated."""
        merge_count = max(self.n_leaves - n_clusters, np.count_nonzero(self.costs == 0))
        parents = np.arange(self.n_leaves)
        parents[self.pairs[:merge_count, 1]] = self.pairs[:merge_count, 0]
        grandparents = parents[parents]
        while not np.array_equal(grandparents, parents):
            parents = grandparents
            grandparents = parents[parents]
        labels, _ = encode_values(parents, "clusters")
        return labels[self.leaf_of_point]


def build_ward_dendrogram(points: Floats, n_leaves: int = MAX_EXACT_POINTS) -> Dendrogram:
    """Build the dendrogram of `points`, which has shape (dimensions, n).

    It is exact up to `n_leaves` points. More are first aggregated into about that many k-d tree
    leaves, which keeps the time linear in the number of points.
    """
    leaves: Ints = np.arange(points.shape[1])
    if len(leaves) > n_leaves:
        leaf_size = -(-3 * len(leaves) // (2 * n_leaves))
        tree = build_tree(points, leaf_size)
        leaf_centers = ((tree.low + tree.high) / 2)[tree.left == 0].T
        # Assigning to the nearest leaf, not the containing one, keeps equal points together.
        leaves[tree.order], _ = PointSets(build_tree(leaf_centers, 8)).find_nearest(tree.points)
        leaves, _ = encode_values(leaves, "clusters")
    weights = np.bincount(leaves).astype(float)
    leaf_count = len(weights)
    centers = np.array([np.bincount(leaves, axis) / weights for axis in points])
    leaf_ids = np.arange(leaf_count)
    heights = np.zeros(leaf_count)
    chain = np.empty(leaf_count, dtype=np.intp)
    chain_length = 0
    pairs = np.empty((leaf_count - 1, 2), dtype=np.intp)
    costs = np.empty(leaf_count - 1)
    scratch = np.empty(leaf_count)
    batch_size = max(1, VALUES_PER_CALL // centers.size)
    for start in track_progress(range(0, leaf_count - 1, batch_size), "Clustering"):
        stop = min(start + batch_size, leaf_count - 1)
        chain_length = _merge_clusters(
            centers,
            weights,
            leaf_ids,
            heights,
            chain,
            chain_length,
            start,
            stop,
            pairs,
            costs,
            scratch,
        )
    order = np.argsort(costs, kind="stable")
    return Dendrogram(leaves, leaf_count, pairs[order], costs[order])


@kernel
def _merge_clusters(
    centers: Floats,
    weights: Floats,
    leaf_ids: Ints,
    heights: Floats,
    chain: Ints,
    chain_length: int,
    start: int,
    stop: int,
    pairs: Ints,
    costs: Floats,
    scratch: Floats,
) -> int:
    """Run merges `start` to `stop` of the nearest-neighbor chain algorithm. Return its length.

    Ward's cost is reducible: a merged cluster is no nearer to another than the nearer of its
    parts. So mutual nearest neighbors are merged eventually, and may be merged now. Active
    clusters are kept contiguous at the front of the arrays.
    """
    for merge_index in range(start, stop):
        active_count = len(weights) - merge_index
        if chain_length == 0:
            chain[0] = 0
            chain_length = 1
        while True:
            tip = chain[chain_length - 1]
            for other in range(active_count):
                scratch[other] = 0.0
            for axis in range(centers.shape[0]):
                tip_coordinate = centers[axis, tip]
                for other in range(active_count):
                    scratch[other] += (centers[axis, other] - tip_coordinate) ** 2
            tip_weight = weights[tip]
            for other in range(active_count):
                scratch[other] *= weights[other] * tip_weight / (weights[other] + tip_weight)
            scratch[tip] = np.inf
            # Ties favor the previous link. Otherwise the chain could cycle.
            nearest = chain[chain_length - 2] if chain_length > 1 else tip
            cost = scratch[nearest]
            for other in range(active_count):
                if scratch[other] < cost:
                    nearest = other
                    cost = scratch[other]
            if chain_length > 1 and nearest == chain[chain_length - 2]:
                break
            chain[chain_length] = nearest
            chain_length += 1
        chain_length -= 2
        target = min(tip, nearest)
        removed = max(tip, nearest)
        last = active_count - 1
        # Rounding must not sort a merge before the merges that created its parts.
        heights[target] = max(cost, heights[target], heights[removed])
        costs[merge_index] = heights[target]
        pairs[merge_index, 0] = leaf_ids[target]
        pairs[merge_index, 1] = leaf_ids[removed]
        weights[target] += weights[removed]
        for axis in range(centers.shape[0]):
            difference = centers[axis, removed] - centers[axis, target]
            centers[axis, target] += difference * weights[removed] / weights[target]
            centers[axis, removed] = centers[axis, last]
        weights[removed] = weights[last]
        leaf_ids[removed] = leaf_ids[last]
        heights[removed] = heights[last]
        for link in range(chain_length):
            if chain[link] == last:
                chain[link] = removed
    return chain_length
