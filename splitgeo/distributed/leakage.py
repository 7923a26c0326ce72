"""Distances and shared groups between subsets, which relate rows of different chunks."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints, Masks
from splitgeo.core.trimming import build_subset_masks
from splitgeo.distributed.extent import replace_points
from splitgeo.distributed.graphs import Node, Packet
from splitgeo.distributed.state import ChunkSplitState, DaskSplitState
from splitgeo.distributed.tiles import SetMasks, TiledSearch, count_hits
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import get_set_mask
from splitgeo.spatial.split_distances import iter_min_distances
from splitgeo.split_state import SplitState
from splitgeo.splits.backend import LeakageStatistics
from splitgeo.splits.summary import sum_arrays

#: The number of scored rows, over a batch of splits, from which median distances are estimated.
MAX_SAMPLED_DISTANCES = 50_000
#: A finite search radius that exceeds every distance.
UNBOUNDED_RADIUS = 1e100


class SubsetPair(NamedTuple):
    """Held-out subsets, and the subsets from which they must be separate."""

    held_out: list[str]
    reference: list[str]


HELD_OUT_TO_TRAIN = SubsetPair(["test", "validation"], ["train"])
THREE_WAY_PAIRS = [
    SubsetPair(["validation"], ["train"]),
    SubsetPair(["test"], ["train", "validation"]),
]


def measure_leakage(state: DaskSplitState, min_distance: float | None) -> LeakageStatistics:
    """Implement `SplitBackend.measure_leakage`. Only the median distance comes from a sample."""
    batches = [_measure_batch(batch, min_distance) for batch in state.iter_batches()]
    tables, distances = zip(*batches, strict=True)
    return LeakageStatistics(pd.concat(tables), np.concatenate(distances))


def compute_min_distances(batch: DaskSplitState, pair: SubsetPair = HELD_OUT_TO_TRAIN) -> Floats:
    """Compute each split's minimum distance within `pair`. That of a sample bounds the search."""
    sample = batch.sample
    partitions = _build_set_masks(pair, sample).iter_partitions(range(len(batch)))
    upper_bound = max(iter_min_distances(sample.table.required_locations, partitions))
    radius = min(upper_bound, UNBOUNDED_RADIUS)
    search = TiledSearch.from_extent(batch.source.extent, radius, len(batch))
    return search.compute_min_distances(_pack_chunks(batch, pair, search))


def sum_counts_by_index(counts: list[pd.Series]) -> pd.Series:
    """Merge per-chunk results of `DataFrame.value_counts`."""
    concatenated = pd.concat(counts)
    return concatenated.groupby(level=list(range(concatenated.index.nlevels))).sum()


def _measure_batch(batch: DaskSplitState, min_distance: float | None) -> LeakageStatistics:
    shared_row_counts, validation_counts = batch.map_reduce(_count_rows, sum_arrays).T
    pairs = THREE_WAY_PAIRS if validation_counts.any() else [HELD_OUT_TO_TRAIN]
    index = pd.Index(list(batch.description.split_indices), name="split")
    table = pd.DataFrame({"shared_rows": shared_row_counts}, index)
    if batch.groups is not None:
        table["shared_groups"] = sum(_count_shared_groups(batch, pair) for pair in pairs)
    if not batch.source.has_locations:
        return LeakageStatistics(table, np.empty(0))

    minima = np.min([compute_min_distances(batch, pair) for pair in pairs], axis=0)
    for name, radius in {"shared_places": 0, "too_close": min_distance}.items():
        if radius is None:
            continue
        if minima.min() > batch.source.extent.extremes.add_tolerance(radius):
            table[name] = 0  # No join is needed.
        else:
            table[name] = sum(_count_rows_within(batch, pair, radius) for pair in pairs)
    samples = _sample_training_distances(batch)
    table["min_distance"] = minima
    table["median_distance"] = [np.median(sample) if len(sample) else np.nan for sample in samples]
    return LeakageStatistics(table, np.concatenate(samples))


def _count_rows(chunk: SplitState) -> Ints:
    """Count, for each split, the scored rows that also train, and the validation rows."""
    counts = []
    for partition in chunk.iter_partitions():
        shared_count = 0
        if partition.listed_train is not None:
            shared_count = int(np.isin(partition.scored, partition.listed_train).sum())
        counts.append([shared_count, len(partition.validation)])
    return np.array(counts)


def _build_set_masks(pair: SubsetPair, state: SplitState) -> SetMasks:
    held_out = build_subset_masks(state.iter_partitions(), pair.held_out, state.table.n_rows)
    reference = build_subset_masks(state.iter_partitions(), pair.reference, state.table.n_rows)
    return SetMasks(members=reference, queries=held_out & ~reference)


def _pack_chunks(batch: DaskSplitState, pair: SubsetPair, search: TiledSearch) -> list[Node]:
    def pack_chunk(chunk: ChunkSplitState) -> list[Packet]:
        locations = chunk.table.required_locations
        masks = _build_set_masks(pair, chunk)
        return search.pack_chunk(locations, masks, chunk.chunk_id.partition_index)

    return batch.map_chunks(pack_chunk, with_locations=True)


def _count_rows_within(batch: DaskSplitState, pair: SubsetPair, radius: float) -> Ints:
    search = TiledSearch.from_extent(batch.source.extent, radius, len(batch))
    return count_hits(search.find_hits(_pack_chunks(batch, pair, search)))


def _sample_training_distances(batch: DaskSplitState) -> list[Floats]:
    """Compute, for each split, the exact nearest-training distance of some scored rows."""
    sample = batch.sample
    max_count = MAX_SAMPLED_DISTANCES // len(batch)
    rows_by_split = [
        partition.scored[:: len(partition.scored) // max_count + 1]
        for partition in sample.iter_partitions()
    ]
    row_counts = list(map(len, rows_by_split))
    locations = sample.table.required_locations
    queries = replace_points(locations, locations.xy[np.concatenate(rows_by_split)])
    query_masks = np.repeat(get_set_mask(np.arange(len(batch))), row_counts)
    measure_chunk = partial(_compute_training_distances, queries, query_masks)
    distances = batch.map_reduce(measure_chunk, np.minimum.reduce, with_locations=True)
    return np.split(distances, np.cumsum(row_counts)[:-1])


def _compute_training_distances(
    queries: Locations, query_masks: Masks, chunk: SplitState
) -> Floats:
    training_masks = build_subset_masks(chunk.iter_partitions(), ["train"], chunk.table.n_rows)
    search = NeighborSearch(chunk.table.required_locations, training_masks)
    return search.find_nearest(queries, query_masks)[1]


def _count_shared_groups(batch: DaskSplitState, pair: SubsetPair) -> Ints:
    """Count, for each split, the held-out rows whose group occurs in `pair.reference`."""
    count_chunk = partial(_count_group_masks, batch.groups, pair)
    counts = batch.map_reduce(count_chunk, sum_counts_by_index, [batch.groups])
    table = counts.reset_index(name="rows")
    codes, groups = pd.factorize(table["group"])
    member_masks = np.zeros(len(groups), dtype=np.uint64)
    np.bitwise_or.at(member_masks, codes, table["members"].to_numpy())
    shared_masks = member_masks[codes] & table["queries"].to_numpy()
    bits = map(get_set_mask, range(len(batch)))
    return np.array([table["rows"][(shared_masks & bit) != 0].sum() for bit in bits])


def _count_group_masks(column: Hashable, pair: SubsetPair, chunk: SplitState) -> pd.Series:
    groups = chunk.table.data.column(column, "groups").to_numpy()
    masks = _build_set_masks(pair, chunk)
    columns = {"group": groups, "members": masks.members, "queries": masks.queries}
    return pd.DataFrame(columns).value_counts()
