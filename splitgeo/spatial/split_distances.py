"""Distances from each split's test rows to its training rows, in batches of up to 64 splits."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints, Masks
from splitgeo.core.partition import Partition
from splitgeo.core.trimming import build_subset_masks
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import MAX_SETS, get_set_mask

#: The number of held-out rows per partition that give an upper bound on its minimum distance.
BOUND_SAMPLE_SIZE = 256
MAX_INDICES_PER_BATCH = 32_000_000


class BatchQueries(NamedTuple):
    """The concatenated query rows of up to 64 partitions, and each row's partition index."""

    rows: Ints
    partition: Ints
    n_partitions: int

    @classmethod
    def from_row_sets(cls, row_sets: Sequence[Ints]) -> BatchQueries:
        partition = np.repeat(np.arange(len(row_sets)), [len(rows) for rows in row_sets])
        return cls(np.concatenate(row_sets), partition, len(row_sets))

    @property
    def query_masks(self) -> Masks:
        """For each row, the mask of the set to search."""
        return get_set_mask(self.partition)

    def select(self, is_selected: Bools) -> BatchQueries:
        return BatchQueries(self.rows[is_selected], self.partition[is_selected], self.n_partitions)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Split per-row `values` into one array per partition."""
        offsets = self.partition.searchsorted(np.arange(self.n_partitions + 1)).tolist()
        return [values[start:stop] for start, stop in pairwise(offsets)]

    def compute_minima(self, values: Floats) -> Floats:
        """Return each partition's minimum of per-row `values`."""
        minima = np.full(self.n_partitions, np.inf)
        np.minimum.at(minima, self.partition, values)
        return minima


def batch_partitions(partitions: Iterable[Partition]) -> Iterator[list[Partition]]:
    """Yield batches of at most MAX_SETS partitions and about MAX_INDICES_PER_BATCH indices."""
    remaining = iter(partitions)
    for first in remaining:
        n_more = min(MAX_SETS - 1, MAX_INDICES_PER_BATCH // max(first.n_stored, 1))
        yield [first, *islice(remaining, n_more)]


def iter_training_searches(
    partitions: Iterable[Partition], tests: Iterable[Ints] | None = None
) -> Iterator[tuple[Masks, BatchQueries]]:
    """Yield each batch's training masks and queries: `tests` if given, or else the scored rows."""
    test_sets = None if tests is None else iter(tests)
    for batch in batch_partitions(partitions):
        if test_sets is None:
            row_sets = [partition.scored for partition in batch]
        else:
            row_sets = [next(test_sets) for _ in batch]
        masks = build_subset_masks(batch, ["train"], batch[0].size)
        yield masks, BatchQueries.from_row_sets(row_sets)


def iter_training_distances(
    locations: Locations, partitions: Iterable[Partition]
) -> Iterator[Floats]:
    """Yield, per partition, each scored row's distance in `metric` to its nearest training row."""
    for masks, queries in iter_training_searches(partitions):
        search = NeighborSearch(locations, masks)
        yield from queries.split(search.compute_distances(queries.rows, queries.partition))


def iter_min_distances(locations: Locations, partitions: Iterable[Partition]) -> Iterator[float]:
    """Yield each partition's minimum distance from a training row to a test or validation row."""
    for batch in batch_partitions(partitions):
        search = NeighborSearch(locations, build_subset_masks(batch, ["train"], len(locations)))
        held_out = [np.concatenate([partition.test, partition.validation]) for partition in batch]
        samples = [rows[:: len(rows) // BOUND_SAMPLE_SIZE + 1] for rows in held_out]
        queries = BatchQueries.from_row_sets(samples)
        distances = search.compute_distances(queries.rows, queries.partition)
        if len(queries.rows) < sum(map(len, held_out)):
            candidates = _select_within_bounds(search, held_out, queries.compute_minima(distances))
            candidate_distances = search.compute_distances(candidates.rows, candidates.partition)
            queries = BatchQueries(
                np.append(queries.rows, candidates.rows),
                np.append(queries.partition, candidates.partition),
                len(batch),
            )
            distances = np.append(distances, candidate_distances)
        yield from queries.compute_minima(to_buffer_distances(search, queries, distances)).tolist()


def _select_within_bounds(
    search: NeighborSearch, row_sets: Sequence[Ints], bounds: Floats
) -> BatchQueries:
    """Select, in one radius search, the rows that could be nearer than their partition's bound."""
    queries = BatchQueries.from_row_sets(row_sets)
    nearby_sets = search.find_sets_within(np.nan_to_num(bounds, posinf=0).max()) | search.masks
    is_near = nearby_sets[queries.rows] & queries.query_masks != 0
    return queries.select(is_near & (bounds[queries.partition] > 0))


def to_buffer_distances(
    search: NeighborSearch, queries: BatchQueries, distances: Floats, limit: float | None = None
) -> Floats:
    """Replace `distances` by shorter geodesic ones, as a buffer does, where a result could change.

    That is where a distance could be its partition's minimum, or could fall within `limit`.
    """
    scale_factor = search.locations.max_scale_factor
    if scale_factor == 1:
        return distances
    lower_bounds = distances / scale_factor if scale_factor < np.inf else np.zeros(len(distances))
    needs_geodesic = lower_bounds < queries.compute_minima(distances)[queries.partition]
    if limit is not None:
        needs_geodesic |= (lower_bounds <= limit) & (limit < distances)
    needs_geodesic &= np.isfinite(distances)
    selected = queries.select(needs_geodesic)
    result = distances.copy()
    result[needs_geodesic] = search.clip_to_geodesic(
        selected.rows, selected.partition, distances[needs_geodesic]
    )
    return result
