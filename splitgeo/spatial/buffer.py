"""Buffers and test radii, applied to the plan of any method."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from splitgeo.base.arrays import EMPTY_INDICES, Ints, merge_indices
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.trimming import SubsetNeighborhoods, trim_subsets
from splitgeo.core.units import Units
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import find_radius_neighbors
from splitgeo.methods.folds import LeaveOneOutBuilder
from splitgeo.spatial.split_distances import MAX_INDICES_PER_BATCH

MAX_SPLITS_PER_BATCH = 1024


@dataclass(eq=False)
class BufferedLeaveOneOutBuilder:
    """Builds buffered leave-one-out splits of points, in time proportional to the buffered rows."""

    test_rows: range | Ints
    locations: Locations
    radius: float
    _batch: dict[int, Partition] = field(default_factory=dict)

    def __call__(self, index: int) -> Partition:
        batch = self._batch  # A local reference, because another thread may replace the batch.
        if index not in batch:
            batch = self._build_batch(index)
            self._batch = batch
        return batch[index]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_batch": {}}

    def _build_batch(self, index: int) -> dict[int, Partition]:
        n_rows = len(self.locations)
        # The batch must fit in memory even if every buffer contains every row.
        batch_size = min(MAX_SPLITS_PER_BATCH, MAX_INDICES_PER_BATCH // (4 * n_rows) + 1)
        start = index - index % batch_size
        rows = np.array(self.test_rows[start : start + batch_size])
        neighbors = find_radius_neighbors(self.locations, rows, self.radius)
        partitions = (
            Partition(n_rows, test, EMPTY_INDICES, buffered)
            for test, buffered in zip(rows[:, None], neighbors, strict=True)
        )
        return dict(enumerate(partitions, start))


def apply_buffer(plan: Plan, locations: Locations, radius: float, trim: str) -> Plan:
    """Drop rows from each split until every subset is farther than `radius` from the others.

    The subset opposite to `trim` keeps all rows. Each later subset is trimmed against the remaining
    rows of the earlier ones, so a dropped row never causes another row to be dropped.
    """
    allows_radius_search = locations.shapes is None and locations.max_scale_factor < np.inf
    if trim == "train" and allows_radius_search and isinstance(plan.build, LeaveOneOutBuilder):
        builder = BufferedLeaveOneOutBuilder(plan.build.test_units, locations, radius)
        return replace(plan, build=builder)
    return trim_subsets(plan, locations, radius, trim)


def expand_test_sets(plan: Plan, locations: Locations, radius: float, groups: Units) -> Plan:
    """Add to each test set the rows within `radius` of it, and the other rows of their groups."""
    neighborhoods = SubsetNeighborhoods(plan, locations, ["test"], radius)
    return replace(plan, build=partial(_build_expanded_partition, neighborhoods, groups))


def _build_expanded_partition(
    neighborhoods: SubsetNeighborhoods, groups: Units, index: int
) -> Partition:
    partition = neighborhoods.plan[index]
    added_rows = neighborhoods[index]
    if not groups.are_rows:
        added_rows = groups.get_rows(merge_indices(groups.of_row[added_rows]))
    return replace(partition, test=merge_indices(partition.test, added_rows))
