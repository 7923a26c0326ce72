"""Aggregate a Dask frame to one weighted row for each distinct group key.

A row's group key is its block, `groups` value, stratum and time. Every supported method gives
rows with equal keys the same roles, so it can split the aggregated table instead of the frame.
"""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints, Masks, find_representatives
from splitgeo.base.errors import check_limit
from splitgeo.base.values import validate_no_missing
from splitgeo.blocks.spanning import RowAggregates
from splitgeo.core.blocking import Blocking, Blocks
from splitgeo.core.units import Units
from splitgeo.data.strata import QuantileBins, Strata
from splitgeo.data.table import Table
from splitgeo.distributed.chunks import Chunk, make_frame_changed_error
from splitgeo.distributed.columns import require_floats
from splitgeo.distributed.extent import replace_points
from splitgeo.geo.locations import Locations

MAX_GROUP_KEYS = 4_000_000
#: The initial size of a hash table of keys. pandas' default, the row count, misses the CPU cache.
KEY_COUNT_HINT = 1 << 14


class GroupCounts(NamedTuple):
    """One row for each group key.

    Attributes:
        frame: A representative row's values in the key columns.
        xy: Its coordinates, if the blocks are geometric.
        hashes: A hash of the key columns.
        sizes: The number of rows with the key.
        target_sums: The sum of their target values, if the target is binned.
        moments: If there are both groups and blocks, the sums of the rows' coordinates and of
            their squared norms.
    """

    frame: pd.DataFrame
    xy: Floats
    hashes: Masks
    sizes: Ints
    target_sums: Floats
    moments: Floats

    def to_row_aggregates(self) -> RowAggregates:
        """Return each key's size and, given `moments`, its centroid and variance."""
        if self.moments.size == 0:
            return RowAggregates(self.sizes)
        means = self.moments.T / self.sizes
        centroids = means[:-1]
        variances = (means[-1] - np.square(centroids).sum(axis=0)).clip(0)
        return RowAggregates(self.sizes, centroids, variances)


class BlockCache(NamedTuple):
    """A chunk's blocks, which let later passes skip the projection.

    Attributes:
        order_checksum: The cache is valid only if the chunk's coordinates still have this CRC.
        codes: Each row's block, as an index into `representatives`.
        representatives: A point in each of the chunk's blocks.
    """

    order_checksum: int
    codes: Ints
    representatives: Floats


@dataclass(frozen=True, eq=False)
class GroupKeyEncoder:
    """Computes the group key of each row.

    Attributes:
        columns: The key columns, each with its quantile bins, if any.
        summed_column: The column behind `GroupCounts.target_sums`.
        blocks: Geometric blocks, if any.
        anchors: The points that give any chunk the full frame's blocks.
        moment_origin: The origin of `GroupCounts.moments`, if they are needed.
    """

    columns: tuple[tuple[Hashable, QuantileBins | None], ...]
    summed_column: Hashable = None
    blocks: Blocks | None = None
    anchors: Locations | None = None
    moment_origin: Floats | None = None

    @property
    def column_names(self) -> list[Hashable]:
        return list(dict.fromkeys(name for name, _ in self.columns))

    @property
    def needs_locations(self) -> bool:
        return self.blocks is not None or self.moment_origin is not None

    def count_chunk(self, chunk: Chunk) -> tuple[GroupCounts, BlockCache | None]:
        """Aggregate one chunk, and cache its blocks."""
        row_count = len(chunk.frame)
        key_columns = {name: chunk.get_column(name).array for name in self.column_names}
        frame = pd.DataFrame(key_columns, range(row_count))
        xy = np.empty((row_count, 0)) if self.blocks is None else chunk.locations.xy
        targets = np.zeros(row_count)
        if self.summed_column is not None:
            targets = require_floats(frame[self.summed_column])
        moments = np.empty((row_count, 0))
        if self.moment_origin is not None:
            offsets = chunk.locations.coordinates - self.moment_origin[:, None]
            moments = np.vstack([offsets, np.square(offsets).sum(axis=0)]).T
        sizes: Any = np.ones(row_count)  # np.bincount needs float weights.
        rows = GroupCounts(frame, xy, self.hash_columns(chunk), sizes, targets, moments)

        block_codes = self._encode_blocks(xy)
        cache = None
        if block_codes is not None:
            compact_codes = block_codes.astype(np.min_scalar_type(block_codes.max()))
            representatives = xy[find_representatives(block_codes)]
            cache = BlockCache(_compute_order_checksum(xy), compact_codes, representatives)
        return _aggregate_by_key(rows, block_codes), cache

    def merge_counts(self, parts: list[GroupCounts]) -> GroupCounts:
        """Merge the counts of several chunks."""
        frames, *arrays = zip(*parts, strict=True)
        rows = GroupCounts(pd.concat(frames, ignore_index=True), *map(np.concatenate, arrays))
        return _aggregate_by_key(rows, self._encode_blocks(rows.xy))

    def assign_blocks(self, xy: Floats) -> Blocking:
        """Assign `xy` to blocks, which are numbered among those of `xy` and the anchors."""
        assert self.blocks is not None
        assert self.anchors is not None
        points = replace_points(self.anchors, np.concatenate([xy, self.anchors.source]))
        blocking = self.blocks.assign(Table.from_row_count(len(points)), points)
        return replace(blocking, codes=blocking.codes[: len(xy)])

    def build_lookup(self, counts: GroupCounts) -> GroupLookup:
        """Index the counts of the full frame by group key."""
        encoder = self
        if self.blocks is not None:
            assert self.anchors is not None
            # With a point of every block among the anchors, all chunks number the blocks alike.
            representatives = counts.xy[find_representatives(self.assign_blocks(counts.xy).codes)]
            xy = np.concatenate([self.anchors.source, representatives])
            encoder = replace(self, anchors=replace_points(self.anchors, xy))
        keys = _combine_keys(counts.hashes, encoder._encode_blocks(counts.xy))
        order = np.argsort(keys)
        return GroupLookup(encoder, keys[order], order)

    def hash_columns(self, chunk: Chunk) -> Masks:
        """Hash each row's values in the key columns."""
        hashes = np.zeros(len(chunk.frame), dtype=np.uint64)
        for name, bins in self.columns:
            column = chunk.get_column(name)
            values = column if bins is None else bins.assign_codes(require_floats(column))
            codes, distinct_values = pd.factorize(values)
            validate_no_missing(column, codes < 0, f"The column {name!r}")
            value_hashes = pd.util.hash_pandas_object(pd.Series(distinct_values), index=False)
            hashes = pd.util.hash_array(hashes ^ value_hashes.to_numpy()[codes])
        return hashes

    def _encode_blocks(self, xy: Floats) -> Ints | None:
        return None if self.blocks is None else self.assign_blocks(xy).codes


@dataclass(frozen=True, eq=False)
class GroupLookup:
    """Maps the rows of a chunk to rows of the full frame's `GroupCounts`."""

    encoder: GroupKeyEncoder
    sorted_keys: Masks
    group_indices: Ints

    def find_groups(self, chunk: Chunk, caches: list[BlockCache]) -> Ints:
        """Return the `GroupCounts` index of each row. `caches` are those of its partition."""
        encoder = self.encoder
        block_codes = None
        if encoder.blocks is not None:
            xy = chunk.locations.xy
            cache = caches[chunk.id.chunk_index]
            if cache.order_checksum == _compute_order_checksum(xy):
                distinct_codes = encoder.assign_blocks(cache.representatives).codes
                if not encoder.columns:
                    return self._look_up(distinct_codes.astype(np.uint64)).take(cache.codes)
                block_codes = distinct_codes.take(cache.codes)
            else:
                block_codes = encoder.assign_blocks(xy).codes
        codes, keys = factorize_keys(_combine_keys(encoder.hash_columns(chunk), block_codes))
        return self._look_up(keys).take(codes)

    def _look_up(self, keys: Masks) -> Ints:
        indices = np.searchsorted(self.sorted_keys, keys).clip(max=len(self.sorted_keys) - 1)
        if (self.sorted_keys[indices] != keys).any():
            raise make_frame_changed_error()
        return self.group_indices[indices]


class WeightedUnits(Units):
    """Units of aggregated rows. Each represents `weights` rows with the sum `target_sums`."""

    def __init__(self, units: Units, weights: Ints, target_sums: Floats | None = None) -> None:
        super().__init__(units.table, units.count, units.of_row, units.noun)
        self.are_rows = units.are_rows
        self.weights = weights
        self.target_sums = target_sums
        self.get_rows = units.get_rows  # type: ignore[method-assign]

    @property
    def n_rows(self) -> int:
        return int(self.weights.sum())

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.of_row, self.weights, self.count).astype(np.intp)

    def mean(self, values: Floats) -> Floats:
        """Return the mean of each unit, where `values` holds the sum of each aggregated row."""
        return np.bincount(self.of_row, values, self.count) / self.sizes

    def mode(self, codes: Ints) -> Ints:
        rows = pd.DataFrame({"unit": self.of_row, "code": codes, "size": self.weights})[codes >= 0]
        counts = rows.groupby(["unit", "code"], as_index=False).sum()
        counts = counts.sort_values("size", ascending=False, kind="stable")
        most_frequent = counts.drop_duplicates("unit")
        modes = np.full(self.count, -1)
        modes[most_frequent["unit"]] = most_frequent["code"]
        return modes

    def count_strata(self, strata: Strata) -> Ints:
        counts = np.zeros_like(super().count_strata(strata))
        np.add.at(counts, (self.of_row, strata.codes), self.weights)
        return counts

    def assign_strata(self, strata: Strata) -> Ints:
        return super().assign_strata(replace(strata, numbers=self.target_sums))


def factorize_keys(keys: Masks) -> tuple[Ints, Masks]:
    """Return each key's code and the distinct keys, which are typically far fewer."""
    return pd.factorize(keys, size_hint=KEY_COUNT_HINT)


def _aggregate_by_key(rows: GroupCounts, block_codes: Ints | None) -> GroupCounts:
    codes, distinct_keys = factorize_keys(_combine_keys(rows.hashes, block_codes))
    check_limit(
        len(distinct_keys),
        MAX_GROUP_KEYS,
        "combinations of block, group, stratum and time",
        "Use larger blocks or groups, or round the times, as with .dt.floor('D').",
    )
    representatives = find_representatives(codes)
    summed_columns = (rows.sizes, rows.target_sums, *rows.moments.T)
    sums: Floats = np.column_stack(
        [np.bincount(codes, np.asarray(column, float)) for column in summed_columns]
    )
    return GroupCounts(
        frame=rows.frame.iloc[representatives].reset_index(drop=True),
        xy=rows.xy[representatives],
        hashes=rows.hashes[representatives],
        sizes=sums[:, 0].astype(np.int64),
        target_sums=sums[:, 1],
        moments=sums[:, 2:],
    )


def _combine_keys(hashes: Masks, block_codes: Ints | None) -> Masks:
    return hashes if block_codes is None else hashes ^ block_codes.astype(np.uint64)


def _compute_order_checksum(xy: Floats) -> int:
    return zlib.crc32(xy.data)
