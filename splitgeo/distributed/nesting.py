"""Apply the splits from `resplit` to all rows of the outermost Dask frame."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Ints
from splitgeo.distributed.chunks import Chunk, ChunkId, LocationReader
from splitgeo.distributed.graphs import Node
from splitgeo.distributed.state import ChunkSplitState, DaskSplitState, LabelFunction, label_chunk
from splitgeo.split_state import SplitDescription


class SourceChunk(NamedTuple):
    """A chunk of the outermost frame.

    Attributes:
        frame: All its rows, with the user's columns.
        indices: The indices in `frame` of the rows that the innermost scheme split.
        state: The splits of those rows, or None if there are none.
    """

    frame: pd.DataFrame
    indices: Ints
    state: ChunkSplitState | None
    id: ChunkId


class _NestingLevel(NamedTuple):
    """The parts of one nested state that a worker needs."""

    description: SplitDescription
    label: LabelFunction
    location_reader: LocationReader | None
    restore_partition: Callable[[pd.DataFrame], pd.DataFrame]


def map_source_chunks(
    state: DaskSplitState,
    function: Callable[[SourceChunk], object],
    *,
    with_locations: bool = False,
) -> list[Node]:
    """Return, for each partition of the outermost frame, the results of `function` on its chunks.

    `with_locations` applies to `SourceChunk.state`.
    """
    levels = []
    partition_args = []
    for nested in state.nested_states:
        labeler = nested.roles.get_labeler(nested.description.split_indices)
        needs_locations = labeler.needs_locations or (with_locations and nested is state)
        reader = nested.source.global_location_reader if needs_locations else None
        restore = nested.roles.restore_partition
        levels.append(_NestingLevel(nested.description, labeler.label, reader, restore))
        partition_args.append(labeler.partition_args)
    return state.nested_states[0].source.map_chunks(
        partial(_apply_levels, function, levels),
        None,
        *partition_args,
        with_locations=levels[0].location_reader is not None,
    )


def _apply_levels(
    function: Callable[[SourceChunk], object],
    levels: list[_NestingLevel],
    chunk: Chunk,
    *partition_args: object,
) -> object:
    outermost, *inner_levels = levels
    state: ChunkSplitState | None
    state = label_chunk(outermost.description, outermost.label, chunk, partition_args[0])
    frame = outermost.restore_partition(chunk.frame)
    indices = np.arange(len(frame))
    for level, partition_arg in zip(inner_levels, partition_args[1:], strict=True):
        if state is not None:
            indices = indices[np.sort(next(state.iter_partitions()).train)]
        state = None
        if len(indices):
            rows = frame.iloc[indices]
            locations: Any = level.location_reader and level.location_reader.read(rows)
            # Only the first chunk's block cache is sure to exist. It is validated before use.
            inner_chunk = Chunk(rows, locations, ChunkId(chunk.id.partition_index, 0))
            state = label_chunk(level.description, level.label, inner_chunk, partition_arg)
        frame = level.restore_partition(frame)
    return function(SourceChunk(frame, indices, state, chunk.id))
