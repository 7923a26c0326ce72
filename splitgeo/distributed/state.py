"""The state of a Dask frame's splits. On a worker, each chunk is an ordinary `SplitState`."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import dask.dataframe as dd
import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.values import encode_values
from splitgeo.core.blocking import Blocking, get_stored_outlines, select_outlines
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.units import RowUnits, Units
from splitgeo.data.containers import to_container
from splitgeo.data.table import Table
from splitgeo.distributed.chunks import Chunk, ChunkedFrame, ChunkId
from splitgeo.distributed.extent import replace_points
from splitgeo.distributed.graphs import Node, collect_lists, map_tasks, reduce_lists, to_dask_frame
from splitgeo.geo.locations import Locations, get_plane
from splitgeo.index.search import MAX_SETS
from splitgeo.io.splits.forms import PartitionBuilder
from splitgeo.methods.timeline import Timeline
from splitgeo.split_state import SplitDescription, SplitState

SAMPLE_ROWS = 100_000


@dataclass(frozen=True, eq=False, kw_only=True)
class ChunkSplitState(SplitState):
    """The splits of one chunk's rows.

    Attributes:
        equivalent_rows: The classes of rows that have the same block and roles.
        deduplicated: The same splits, with one row for each class of `equivalent_rows`.
    """

    chunk_id: ChunkId
    equivalent_rows: Units
    deduplicated: SplitState


class ChunkLabels(NamedTuple):
    """The roles and blocks of a chunk, with one entry for each class of `equivalent_rows`."""

    build_partition: PartitionBuilder
    block_codes: Ints | None
    equivalent_rows: Units


#: Labels a chunk, given its partition's entry of `ChunkLabeler.partition_args`.
type LabelFunction = Callable[[Chunk, Any], ChunkLabels]


class ChunkLabeler(NamedTuple):
    """A `label` function for the workers, with the inputs that it needs."""

    label: LabelFunction
    columns: list[Hashable]
    needs_locations: bool
    partition_args: Sequence[object]


class RoleProvider(Protocol):
    """The origin of the roles: a scheme (`SchemeRoles`) or a saved directory (`SavedRoles`)."""

    def get_labeler(self, split_indices: range) -> ChunkLabeler:
        """Return the labeler of these splits."""

    def restore_partition(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Convert stored rows to the user's columns and types."""
        return frame

    def restore_frame(self, frame: dd.DataFrame) -> dd.DataFrame:
        """Apply `restore_partition` lazily to a Dask frame."""
        return frame


@dataclass(frozen=True, eq=False)
class DaskSplitState:
    """A selection of a scheme's splits of a Dask frame.

    Attributes:
        row_count: The number of rows in `source`.
        y: The name of the target column.
        groups: The name of the group column.
        outer: After `resplit`, the split whose training rows are `source`.
    """

    source: ChunkedFrame
    roles: RoleProvider
    description: SplitDescription
    row_count: int
    y: Hashable = None
    groups: Hashable = None
    outer: DaskSplitState | None = None

    @property
    def nested_states(self) -> list[DaskSplitState]:
        """The outer states, outermost first, followed by this one."""
        return [self] if self.outer is None else [*self.outer.nested_states, self]

    @property
    def data(self) -> dd.DataFrame:
        """All rows of the outermost frame, with the user's columns."""
        frame = self.source.frame if self.outer is None else self.outer.data
        return self.roles.restore_frame(frame)

    @property
    def time(self) -> Hashable:
        """The name of the time column, if the scheme has one."""
        return next(iter(self.description.facts.get_column_names("time")), None)

    def __len__(self) -> int:
        return len(self.description.split_indices)

    def select_splits(self, selection: slice) -> DaskSplitState:
        """Return the state of a slice of the selected splits."""
        split_indices = self.description.split_indices[selection]
        return replace(self, description=replace(self.description, split_indices=split_indices))

    def iter_batches(self) -> Iterator[DaskSplitState]:
        """Iterate over batches of `MAX_SETS` splits, as many as one distance join serves."""
        for start in range(0, len(self), MAX_SETS):
            yield self.select_splits(slice(start, start + MAX_SETS))

    def map_chunks(
        self,
        function: Callable[[ChunkSplitState], object],
        columns: Iterable[Hashable] | None = (),
        *,
        with_locations: bool = False,
    ) -> list[Node]:
        """As `ChunkedFrame.map_chunks`, but `function` receives each chunk with its splits."""
        labeler = self.roles.get_labeler(self.description.split_indices)
        return self.source.map_chunks(
            partial(_label_and_apply, function, self.description, labeler.label),
            None if columns is None else [*columns, *labeler.columns],
            labeler.partition_args,
            with_locations=with_locations or labeler.needs_locations,
        )

    def map_reduce[Value](
        self,
        function: Callable[[ChunkSplitState], Value],
        merge: Callable[[list[Value]], Value],
        columns: Iterable[Hashable] = (),
        *,
        with_locations: bool = False,
    ) -> Value:
        """Compute `merge` of the results of `function` on every chunk."""
        results = self.map_chunks(function, columns, with_locations=with_locations)
        return reduce_lists(results, merge)

    def concatenate_chunks(self, results: Sequence[Node], meta: object) -> Any:
        """Assemble a lazy frame or series from each partition's list of chunk results."""
        partitions = map_tasks(partial(_concatenate, meta), results)
        divisions = self.source.frame.divisions
        if len(divisions) != len(partitions) + 1:
            divisions = None
        return to_dask_frame(partitions, meta, divisions)

    @cached_property
    def blocking(self) -> Blocking | None:
        """The blocks, with outlines that do not need the rows. Those of a column are hulls."""
        blocking = self.description.layout.blocking
        if blocking is None or blocking.draw is not None or not self.source.has_locations:
            return blocking
        anchors = replace_points(self.source.extent.extremes, self.source.anchors)
        vertices, block_codes = self.select_splits(slice(0)).map_reduce(
            partial(_find_hull_vertices, anchors), _merge_hull_vertices, with_locations=True
        )
        hulls = _build_hulls(vertices, block_codes)
        return replace(blocking, draw=partial(get_stored_outlines, hulls, get_plane(anchors).crs))

    @cached_property
    def sample(self) -> SplitState:
        """The first batch of splits, in memory, on about `SAMPLE_ROWS` random rows."""
        batch = next(self.iter_batches())
        columns = list({self.y, self.groups, self.time} - {None})
        has_locations = self.source.has_locations
        sample_chunk = partial(_sample_chunk, SAMPLE_ROWS / self.row_count, columns)
        parts = collect_lists(batch.map_chunks(sample_chunk, columns, with_locations=has_locations))
        frames, *arrays = zip(*parts, strict=True)
        xy, block_codes, roles = map(np.concatenate, arrays)

        locations = replace_points(self.source.extent.extremes, xy) if has_locations else None
        data = pd.concat(frames, ignore_index=True)
        table = Table.from_data(data, self.y, self.groups, locations)
        units = Units.from_table(table)
        blocking = self.description.layout.blocking
        if blocking is not None:
            codes, present = encode_values(block_codes, "blocks")
            draw = blocking.draw and partial(select_outlines, blocking.draw, present)
            blocking = replace(blocking, codes=codes, names=blocking.names[present], draw=draw)
            units = Units(table, len(present), codes, "block")
        split_indices = batch.description.split_indices
        partitions = dict(zip(split_indices, map(Partition.from_roles, roles.T), strict=True))
        sample = _build_state(batch.description, partitions.__getitem__, units, blocking)
        if self.time is not None:
            sample.plan.times = Timeline.from_table(table, self.time).row_times
        return sample


def label_chunk(
    description: SplitDescription, label: LabelFunction, chunk: Chunk, partition_arg: object
) -> ChunkSplitState:
    """Build the splits of `description` for the rows of `chunk`."""
    build_partition, block_codes, equivalent_rows = label(chunk, partition_arg)
    class_blocking = description.layout.blocking
    row_blocking = class_blocking
    if class_blocking is not None and block_codes is not None:
        class_blocking = replace(class_blocking, codes=block_codes)
        row_blocking = replace(class_blocking, codes=equivalent_rows.spread(block_codes))
    classes = RowUnits(Table.from_row_count(equivalent_rows.count))
    deduplicated = _build_state(description, build_partition, classes, class_blocking)

    def build_row_partition(split_index: int) -> Partition:
        return equivalent_rows.to_rows(deduplicated.plan[split_index])

    rows = RowUnits(Table(to_container(chunk.frame), locations=chunk.locations))
    state = _build_state(description, build_row_partition, rows, row_blocking)
    return ChunkSplitState(
        **vars(state), chunk_id=chunk.id, equivalent_rows=equivalent_rows, deduplicated=deduplicated
    )


def _build_state(
    description: SplitDescription,
    build_partition: PartitionBuilder,
    units: Units,
    blocking: Blocking | None,
) -> SplitState:
    """Combine `description` with some in-memory rows and their roles."""
    layout = None
    if description.is_spatial:
        layout = replace(description.layout, locations=units.table.locations, blocking=blocking)
    plan = Plan(
        description.scheme_split_count,
        build_partition,
        units,
        kind=description.kind,
        n_repeats=description.n_repeats,
        layout=layout,
        notes=description.notes,
    )
    return SplitState(
        plan,
        description.scheme,
        description.split_indices,
        units.table,
        method=description.method,
        facts=description.facts,
    )


def _label_and_apply[Value](
    function: Callable[[ChunkSplitState], Value],
    description: SplitDescription,
    label: LabelFunction,
    chunk: Chunk,
    partition_arg: object,
) -> Value:
    return function(label_chunk(description, label, chunk, partition_arg))


def _concatenate[Value](meta: Value, chunks: list[Value]) -> Value:
    return chunks[0] if len(chunks) == 1 else pd.concat(chunks or [meta])


def _sample_chunk(
    fraction: float, columns: list[Hashable], chunk: ChunkSplitState
) -> tuple[pd.DataFrame, Floats, Ints, Ints]:
    """Sample rows, and return their columns, coordinates, blocks and roles in each split."""
    table = chunk.table
    rows = np.flatnonzero(np.random.default_rng(chunk.chunk_id).random(table.n_rows) < fraction)
    values = {name: table.data.column(name, "column").array[rows] for name in columns}
    xy = np.empty((len(rows), 2)) if chunk.locations is None else chunk.locations.xy[rows]
    blocking = chunk.layout.blocking
    block_codes = rows if blocking is None else blocking.codes[rows]
    roles = [partition.to_role_codes()[rows] for partition in chunk.iter_partitions()]
    return pd.DataFrame(values, range(len(rows))), xy, block_codes, np.column_stack(roles)


def _find_hull_vertices(anchors: Locations, chunk: SplitState) -> tuple[Floats, Ints]:
    assert chunk.layout.blocking is not None
    block_codes = chunk.layout.blocking.codes
    xy = np.concatenate([chunk.table.required_locations.xy, anchors.xy])
    planar_xy = get_plane(replace_points(anchors, xy)).xy[: len(block_codes)]
    return _merge_hull_vertices([(planar_xy, block_codes)])


def _merge_hull_vertices(parts: list[tuple[Floats, Ints]]) -> tuple[Floats, Ints]:
    """Reduce planar points and their block codes to the vertices of each block's convex hull."""
    xy, block_codes = map(np.concatenate, zip(*parts, strict=True))
    codes, present = encode_values(block_codes, "blocks")
    vertices, hull_indices = shapely.get_coordinates(_build_hulls(xy, codes), return_index=True)
    return vertices, present[hull_indices]


def _build_hulls(xy: Floats, codes: Ints) -> np.ndarray:
    return Blocking(codes, codes[:0], "").build_outlines(Locations(xy))[0]
