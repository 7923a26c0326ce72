"""Assign each row the roles of its group key, and apply the buffer with a tiled distance join.

The buffer is computed for a batch of `MAX_SETS` splits at a time. It has one stage for each
subset that loses rows, and each stage gives every partition its `Hits`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import chain

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Ints, Masks, find_representatives
from splitgeo.base.errors import InputError, warn
from splitgeo.base.messages import Message, Option
from splitgeo.blocks.grids import HexGrid, SquareGrid
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.trimming import build_subset_masks, list_subsets_by_precedence, trim_partition
from splitgeo.core.units import Units
from splitgeo.data.table import Table
from splitgeo.distributed.block_interiors import BlockInteriors
from splitgeo.distributed.chunks import Chunk, ChunkedFrame
from splitgeo.distributed.components import SchemeComponent
from splitgeo.distributed.graphs import Node, Packet, persist_nodes
from splitgeo.distributed.group_counts import BlockCache, GroupLookup, factorize_keys
from splitgeo.distributed.state import ChunkLabeler, ChunkLabels, RoleProvider
from splitgeo.distributed.tiles import Hits, SetMasks, TiledSearch, count_hits
from splitgeo.index.search import MAX_SETS
from splitgeo.spatial.feasibility import SUBSET_NAMES
from splitgeo.spatial.spacetime import intersect_partitions

#: Fibonacci hashing. It spreads small codes over 64 bits, so that XOR with a mask keeps them apart.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class RoleAssigner:
    """The part of `SchemeRoles` that is sent to the workers.

    Attributes:
        space_plan: The splits of the `GroupCounts` rows, before the buffer.
        time_plan: For `SpaceTime`, their splits in time.
        split_pairs: For `SpaceTime`, the flat (space, time) index of each split.
    """

    lookup: GroupLookup
    space_plan: Plan
    time_plan: Plan | None
    split_pairs: Sequence[int] | Ints

    @property
    def layout(self) -> SpatialLayout:
        return self.space_plan.layout or SpatialLayout(None)

    @property
    def subsets(self) -> list[str]:
        """The subsets in descending precedence under the buffer. Empty if there is no buffer."""
        if self.layout.buffer is None:
            return []
        is_three_way = len(self.space_plan[0].validation) > 0
        return list_subsets_by_precedence(is_three_way, self.layout.trim)

    def get_component_indices(self, split_index: int) -> tuple[int, int]:
        """Return the indices in `space_plan` and `time_plan` that form a split."""
        if self.time_plan is None:
            return split_index, 0
        return divmod(int(self.split_pairs[split_index]), len(self.time_plan))

    def get_batch_splits(self, batch_index: int) -> range:
        """Return the indices in `space_plan` of one batch."""
        start = batch_index * MAX_SETS
        return range(start, min(start + MAX_SETS, len(self.space_plan)))

    def build_group_masks(self, batch_index: int) -> list[Masks]:
        """Build, for each subset and group key, the bits of the batch's splits that contain it."""
        partitions = [self.space_plan[index] for index in self.get_batch_splits(batch_index)]
        dtype = np.min_scalar_type(2 ** len(partitions) - 1)
        size = partitions[0].size
        return [
            build_subset_masks(partitions, [subset], size).astype(dtype) for subset in self.subsets
        ]

    def pack_chunk(
        self,
        search: TiledSearch,
        group_masks: list[Masks],
        interiors: BlockInteriors | None,
        chunk: Chunk,
        caches: list[BlockCache],
        *earlier_hits: Hits,
    ) -> list[Packet]:
        """Pack a chunk for one stage: the next subset queries what remains of the earlier ones."""
        groups = self.lookup.find_groups(chunk, caches)
        members = group_masks[0][groups]
        for subset_masks, hits in zip(group_masks[1:], earlier_hits, strict=False):
            members |= subset_masks[groups] & ~hits.get_masks(chunk.locations.xy)
        queries = group_masks[len(earlier_hits) + 1][groups]
        if interiors is not None:
            assert self.layout.blocking is not None
            coordinates = search.to_tile_space(chunk.locations)
            is_interior = interiors.contains(coordinates, self.layout.blocking.codes[groups])
            members = np.where(is_interior, 0, members)
            queries = np.where(is_interior, 0, queries)
        masks = SetMasks(members, queries)
        return search.pack_chunk(chunk.locations, masks, chunk.id.partition_index)

    def label_chunk(self, batch_indices: list[int], chunk: Chunk, persisted: list) -> ChunkLabels:
        """Label a chunk. `persisted` holds its partition's block caches, then each batch's hits."""
        caches, *batch_hits = persisted
        hits_by_batch = dict(zip(batch_indices, batch_hits, strict=True))
        groups = self.lookup.find_groups(chunk, caches)

        # Rows with the same group key and hits are equivalent, so only one of them is labeled.
        class_codes = groups
        for hits in chain(*batch_hits):
            spread_codes = class_codes.astype(np.uint64) * HASH_MULTIPLIER
            class_codes, _ = factorize_keys(spread_codes ^ hits.get_masks(chunk.locations.xy))
        representatives = find_representatives(class_codes)
        class_count = len(representatives)
        class_groups = groups[representatives]
        units = Units(Table.from_row_count(class_count), self.space_plan[0].size, class_groups)

        @lru_cache(maxsize=1)
        def get_buffered_masks(batch_index: int) -> list[Masks]:
            xy = chunk.locations.xy[representatives]
            subset_masks = self.build_group_masks(batch_index)[1:]
            stages = zip(subset_masks, hits_by_batch[batch_index], strict=True)
            return [masks[class_groups] & hits.get_masks(xy) for masks, hits in stages]

        def build_partition(split_index: int) -> Partition:
            space_index, time_index = self.get_component_indices(split_index)
            partition = units.to_rows(self.space_plan[space_index])
            batch_index, bit_index = divmod(space_index, MAX_SETS)
            for stage, subset in enumerate(self.subsets[1:]):
                buffered = np.flatnonzero(get_buffered_masks(batch_index)[stage] & (1 << bit_index))
                partition = trim_partition(partition, subset, buffered)
            if self.time_plan is None:
                return partition
            time_partition = units.to_rows(self.time_plan[time_index])
            return intersect_partitions(partition, time_partition, self.layout.trim)

        blocking = self.layout.blocking
        block_codes = None if blocking is None else blocking.codes[class_groups]
        equivalent_rows = Units(Table.from_row_count(len(groups)), class_count, class_codes)
        return ChunkLabels(build_partition, block_codes, equivalent_rows)


@dataclass(frozen=True, eq=False)
class SchemeRoles(RoleProvider):
    """Roles computed from a scheme. Each batch's buffer is computed on first use, and persisted.

    Attributes:
        group_sizes: The number of rows with each group key.
        block_caches: The persisted `BlockCache` list of each partition.
        space: The scheme's space component.
    """

    source: ChunkedFrame
    assigner: RoleAssigner
    group_sizes: Ints
    block_caches: Sequence[Node]
    space: SchemeComponent
    _hits_by_batch: dict[int, list[Sequence[Node]]] = field(default_factory=dict)

    def get_labeler(self, split_indices: range) -> ChunkLabeler:
        assigner = self.assigner
        batch_indices = []
        if assigner.subsets:
            space_indices = (assigner.get_component_indices(index)[0] for index in split_indices)
            batch_indices = sorted({index // MAX_SETS for index in space_indices})
        batch_hits = [self.find_buffer_hits(batch_index) for batch_index in batch_indices]
        partition_args = [
            [caches, *([stage[partition_index] for stage in stages] for stages in batch_hits)]
            for partition_index, caches in enumerate(self.block_caches)
        ]
        encoder = assigner.lookup.encoder
        return ChunkLabeler(
            label=partial(assigner.label_chunk, batch_indices),
            columns=encoder.column_names,
            needs_locations=bool(batch_indices) or encoder.blocks is not None,
            partition_args=partition_args,
        )

    @staticmethod
    def restore_partition(frame: pd.DataFrame) -> pd.DataFrame:
        return frame  # Static, so that tasks do not serialize the graph in `self`.

    def find_buffer_hits(self, batch_index: int) -> list[Sequence[Node]]:
        """Return, for each stage of one batch's buffer, the persisted `Hits` of each partition."""
        if batch_index in self._hits_by_batch:
            return self._hits_by_batch[batch_index]
        assigner = self.assigner
        search, interiors = self._search_and_interiors
        search = replace(search, set_count=len(assigner.get_batch_splits(batch_index)))
        group_masks = assigner.build_group_masks(batch_index)
        pack_chunk = partial(assigner.pack_chunk, search, group_masks, interiors)
        columns = assigner.lookup.encoder.column_names
        stages: list[Sequence[Node]] = []
        for subset in assigner.subsets[1:]:
            packets = self.source.map_chunks(
                pack_chunk, columns, self.block_caches, *stages, with_locations=True
            )
            stages.append(persist_nodes(search.find_hits(packets)))
            self._validate_buffer(batch_index, subset, count_hits(stages[-1]))
        self._hits_by_batch[batch_index] = stages
        return stages

    @cached_property
    def _search_and_interiors(self) -> tuple[TiledSearch, BlockInteriors | None]:
        """The tiles of the rows that join, and the block interiors whose rows are exempt."""
        extent = self.source.extent
        layout = self.assigner.layout
        assert layout.buffer is not None
        search = TiledSearch.from_extent(extent, layout.buffer, 1)
        interiors = None
        if isinstance(self.space.blocks, HexGrid | SquareGrid) and self.space.groups is None:
            outlines = layout.blocking.draw()  # type: ignore[union-attr,misc]
            interiors = BlockInteriors.from_outlines(outlines, search)
        if interiors is not None and len(extent.sample):
            block_codes = self.assigner.lookup.encoder.assign_blocks(extent.sample).codes
            is_interior = interiors.contains(search.to_tile_space(extent.sample), block_codes)
            extent = replace(extent, sample=extent.sample[~is_interior])
            search = TiledSearch.from_extent(extent, layout.buffer, 1)
        return search, interiors

    def _validate_buffer(self, batch_index: int, subset: str, buffered_counts: Ints) -> None:
        """Raise InputError if the buffer empties `subset`, and warn if it takes over half."""
        split_indices = self.assigner.get_batch_splits(batch_index)
        row_counts = [
            self.group_sizes[np.unique(getattr(self.assigner.space_plan[index], subset))].sum()
            for index in split_indices
        ]
        fractions = buffered_counts / row_counts
        layout = self.assigner.layout
        length = layout.locations.format(layout.buffer)  # type: ignore[union-attr,arg-type]
        buffer = Option("buffer", python="buffer")
        hint = Message(t"Use larger blocks to concentrate the test rows, or a smaller {buffer}.")
        if fractions.max() == 1:
            raise InputError(
                f"The buffer of {length} leaves split {split_indices[fractions.argmax()]} with no "
                f"{SUBSET_NAMES[subset]} rows.",
                hint,
            )
        if fractions.max() > 0.5 and batch_index == 0:
            loss = f"{fractions.max():.0%} of a split's {SUBSET_NAMES[subset]} rows"
            warn(Message(t"The buffer of {length} removes up to {loss}.\n{hint}"))
