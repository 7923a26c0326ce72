"""Buffering: moving the rows near one subset of a split out of the other subsets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from splitgeo.base.arrays import Ints, Masks, merge_indices
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import MAX_SETS, get_set_mask

#: An overlap up to this fraction of each polygon's width is rounding or reprojection error.
OVERLAP_TOLERANCE = 1e-4


def build_subset_masks(
    partitions: Iterable[Partition], subsets: Sequence[str], n_rows: int
) -> Masks:
    """Return a 64-bit mask for each row. Bit `i` is set if partition `i` has it in `subsets`."""
    masks = np.zeros(n_rows, dtype=np.uint64)
    inverted_bits = np.uint64(0)
    for index, partition in enumerate(partitions):
        marked_subsets = subsets
        if "train" in subsets and partition.listed_train is None:
            # Marking the complement and inverting avoids a pass over all training rows.
            stored_subsets = ("test", "validation", "buffered")
            marked_subsets = [subset for subset in stored_subsets if subset not in subsets]
            inverted_bits |= get_set_mask(index)
        for subset in marked_subsets:
            masks[getattr(partition, subset)] |= get_set_mask(index)
    if inverted_bits:
        masks ^= inverted_bits
    return masks


@dataclass(eq=False)
class SubsetNeighborhoods:
    """For each split, the rows within `radius` of `subsets`. Searches run in batches of 64."""

    plan: Plan
    locations: Locations
    subsets: list[str]
    radius: float
    #: The latest batch: its first split index, the rows near any of its splits, and their masks.
    _batch: tuple[int, Ints, Masks] | None = None

    def __getitem__(self, index: int) -> Ints:
        start = index - index % MAX_SETS
        batch = self._batch
        if batch is None or batch[0] != start:
            batch = self._search_batch(start)
            self._batch = batch
        _, rows, masks = batch
        is_near = (masks & get_set_mask(index - start)).astype(bool)
        return rows.compress(is_near)

    def _search_batch(self, start: int) -> tuple[int, Ints, Masks]:
        stop = min(start + MAX_SETS, len(self.plan))
        partitions = (self.plan[index] for index in range(start, stop))
        subset_masks = build_subset_masks(partitions, self.subsets, len(self.locations))
        neighbor_masks = NeighborSearch(self.locations, subset_masks).find_sets_within(self.radius)
        rows = np.flatnonzero(neighbor_masks != 0)
        return start, rows, neighbor_masks[rows]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_batch": None}


def list_subsets_by_precedence(has_validation: bool, trim: str) -> list[str]:
    """List the subset names, from the one that is never trimmed to the one trimmed by all."""
    subsets = ["test", "validation", "train"] if has_validation else ["test", "train"]
    return subsets if trim == "train" else subsets[::-1]


def trim_subsets(plan: Plan, locations: Locations, radius: float, trim: str) -> Plan:
    """Drop each row within `radius` of the remaining rows of the subsets of higher precedence."""
    subsets = list_subsets_by_precedence(len(plan[0].validation) > 0, trim)
    for rank, subset in enumerate(subsets[1:], start=1):
        neighborhoods = SubsetNeighborhoods(plan, locations, subsets[:rank], radius)
        plan = replace(plan, build=partial(_build_trimmed, neighborhoods, subset))
    return plan


def trim_partition(partition: Partition, subset: str, near_rows: Ints) -> Partition:
    """Move the rows of `subset` that are in `near_rows` to `buffered`."""
    attribute = "listed_train" if subset == "train" else subset
    rows = getattr(partition, attribute)
    changes = {}
    buffered = near_rows
    if rows is not None:
        is_near = np.isin(rows, near_rows, kind="table")
        changes[attribute] = rows[~is_near]
        buffered = merge_indices(rows[is_near])
    if len(partition.buffered):
        buffered = merge_indices(partition.buffered, buffered)
    return replace(partition, buffered=buffered, **changes)


def _build_trimmed(neighborhoods: SubsetNeighborhoods, subset: str, index: int) -> Partition:
    return trim_partition(neighborhoods.plan[index], subset, neighborhoods[index])
