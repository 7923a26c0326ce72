"""kNNDM's distances in dimensions where a k-d tree prunes nothing, for many labelings at once."""

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.base.threads import map_chunks
from splitgeo.matching.annealing import compute_cluster_sq_distances

#: The number of queries per chunk, which keeps their coordinates in the CPU cache.
MAX_CHUNK_SIZE = 128
MAX_DISTANCES_PER_CHUNK = 2**24


def compute_cross_label_sq_distances(points: Floats, labelings: Ints, queries: Ints) -> Floats:
    """Compute the squared distance from each query to the nearest point with another label.

    Args:
        points: (dimensions, n) coordinates.
        labelings: (labelings, n) labels. All labelings share one computation of the distances.
        queries: Indices into `points`.

    Returns:
        (labelings, queries) squared distances, infinite where all points have one label.
    """
    n_points = points.shape[1]
    singletons = np.arange(n_points)
    result = np.full((len(labelings), len(queries)), np.inf)

    def search_chunk(start: int, stop: int) -> None:
        sq_distances = compute_cluster_sq_distances(
            points, singletons, n_points, queries[start:stop]
        )
        for index, row in enumerate(np.ascontiguousarray(sq_distances), start):
            _scan_neighbors(row, row.argsort(), labelings, queries[index], result, index)

    chunk_size = min(MAX_CHUNK_SIZE, MAX_DISTANCES_PER_CHUNK // n_points + 1)
    map_chunks(search_chunk, len(queries), chunk_size, "Matching")
    return result


@kernel
def _scan_neighbors(
    sq_distances: Floats, order: Ints, labelings: Ints, query: int, result: Floats, column: int
) -> None:
    """For each labeling, write the first distance in `order` to a label that is not `query`'s."""
    for labeling in range(len(labelings)):
        label = labelings[labeling, query]
        for neighbor in order:
            if labelings[labeling, neighbor] != label:
                result[labeling, column] = sq_distances[neighbor]
                break
