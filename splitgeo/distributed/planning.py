"""Apply a scheme to a Dask frame.

`plan_splits` counts the rows by group key, and the in-memory methods split those counts on the
client. `SchemeRoles` then applies the buffer with a tiled distance join.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.utils import make_meta

from splitgeo.base.errors import InputError, TooFewUnitsError
from splitgeo.blocks.clusters import Clusters
from splitgeo.blocks.coreset import Coreset
from splitgeo.blocks.grids import Checkerboard, SquareGrid
from splitgeo.blocks.spanning import validate_group_extents
from splitgeo.core.blocking import Blocking, Blocks, build_column_blocking
from splitgeo.core.dependent_rows import separate_polygons
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import SplitterLike
from splitgeo.core.units import Units
from splitgeo.data.containers import to_container
from splitgeo.data.dependence import CHIP_MARKER, POLYGON_MARKER
from splitgeo.data.strata import QuantileBins, is_column_list
from splitgeo.data.table import Table
from splitgeo.distributed.chunks import Chunk, ChunkedFrame, GeometryColumns, LocationReader
from splitgeo.distributed.columns import DistributedColumn, require_floats
from splitgeo.distributed.components import (
    GRIDS,
    SchemeComponent,
    decompose_scheme,
    make_unsupported_error,
    validate_column_name,
)
from splitgeo.distributed.extent import replace_points
from splitgeo.distributed.graphs import (
    Node,
    build_reduction,
    compute_nodes,
    map_tasks,
    persist_nodes,
)
from splitgeo.distributed.group_counts import GroupCounts, GroupKeyEncoder, WeightedUnits
from splitgeo.distributed.scheme_roles import RoleAssigner, SchemeRoles
from splitgeo.distributed.state import DaskSplitState
from splitgeo.methods.sklearn_adapter import as_splitter
from splitgeo.spatial.feasibility import SUBSET_NAMES, make_too_few_blocks_error
from splitgeo.spatial.scheme import Spatial, read_block_values
from splitgeo.spatial.spacetime import combine_plans, list_split_pairs
from splitgeo.split_state import SplitState
from splitgeo.splits.summary import count_roles, sum_arrays

#: The stratification columns, each with its quantile bins, or None if it holds classes.
type StratumBins = dict[Hashable, QuantileBins | None]


def plan_splits(
    frame: dd.DataFrame,
    scheme: SplitterLike,
    y: Hashable,
    groups: Hashable,
    geometry: Hashable,
    outer_reader: LocationReader | None = None,
    wkb_columns: GeometryColumns | None = None,
) -> DaskSplitState:
    """Implement `make_splits` for a Dask frame.

    Args:
        outer_reader: For `resplit`, the location reader of the outer split.
        wkb_columns: The CRS of each WKB column, if the caller has read the files' metadata.
    """
    if frame.ndim == 1:
        frame = frame.to_frame("geometry")
    meta = to_container(make_meta(frame))
    for argument, name in {"y": y, "groups": groups, "geometry": geometry}.items():
        validate_column_name(argument, name)
        if name is not None:
            meta.column(name, argument)
    facts = as_splitter(scheme).facts()
    has_polygons = POLYGON_MARKER in frame.columns and facts.accepts_units
    if has_polygons and groups is None and not facts.requires_groups:
        groups = POLYGON_MARKER
    if CHIP_MARKER in frame.columns and facts.accepts_units:
        raise make_unsupported_error(
            "Dropping chips that overlap",
            f"Drop the column {CHIP_MARKER!r}, and use a buffer as wide as a chip's diagonal.",
        )
    components = decompose_scheme(scheme, groups)
    for purpose, name in facts.columns:
        if purpose == "blocks":
            read_block_values(meta, name)
        else:
            meta.column(name, "stratify" if purpose == "strata" else purpose)

    space = components[0]
    open_frame = partial(
        ChunkedFrame.from_frame, frame, geometry, outer_reader, wkb_columns=wkb_columns
    )
    spatial = space.spatial
    if spatial is None:
        source = open_frame(needs_locations=has_polygons or geometry is not None)
        layout = None
    else:
        source = open_frame(coords=spatial.coords, crs=spatial.crs, distance=spatial.distance)
        layout = _build_layout(source, spatial)

    bins = [_compute_stratum_bins(source, component, y) for component in components]
    encoder = _build_encoder(source, components, bins, y)
    if has_polygons:
        encoder = replace(encoder, columns=(*encoder.columns, (POLYGON_MARKER, None)))
    counts, block_caches = _count_groups(source, encoder)

    space_plan = _plan_component(counts, encoder, y, space, bins[0], layout)
    time_plan = None
    if len(components) == 2:
        time_plan = _plan_component(counts, encoder, y, components[1], bins[1], None)
    if has_polygons:
        space_plan = separate_polygons(space_plan, None)
    plan = space_plan if time_plan is None else combine_plans(space_plan, time_plan)
    description = SplitState.from_plan(plan, repr(scheme), scheme).description

    has_buffer = layout is not None and layout.buffer is not None
    if source.has_locations and not has_buffer and (has_polygons or _can_split_location(space)):
        # A join with radius 0 drops the training rows at held-out locations, as in memory.
        join_layout = space_plan.layout or SpatialLayout(source.extent.extremes)
        space_plan = replace(space_plan, layout=replace(join_layout, buffer=0.0))
    split_pairs = () if time_plan is None else list_split_pairs(space_plan, time_plan)
    assigner = RoleAssigner(encoder.build_lookup(counts), space_plan, time_plan, split_pairs)
    roles = SchemeRoles(source, assigner, counts.sizes, block_caches, space)
    state = DaskSplitState(source, roles, description, int(counts.sizes.sum()), y, space.groups)
    if assigner.subsets:
        roles.find_buffer_hits(0)  # Report an infeasible buffer now, not on first use.
        if time_plan is not None:
            _validate_space_time_subsets(next(state.iter_batches()))
    return state


def _build_layout(source: ChunkedFrame, spatial: Spatial) -> SpatialLayout:
    if spatial.buffer is None:
        locations = source.extent.extremes if source.has_locations else None
        return SpatialLayout(locations, trim=spatial.trim)
    locations = source.extent.extremes
    radius = locations.length("buffer", spatial.buffer)
    return SpatialLayout(locations, buffer=radius, trim=spatial.trim)


def _can_split_location(component: SchemeComponent) -> bool:
    """Return whether groups or a block column can put rows at one location in two blocks."""
    if component.spatial is None:
        return False
    return component.groups is not None or not isinstance(component.blocks, Blocks)


def _compute_stratum_bins(
    source: ChunkedFrame, component: SchemeComponent, y: Hashable
) -> StratumBins:
    stratify = getattr(component.method, "stratify", False)
    if is_column_list(stratify):
        return {name: DistributedColumn(source, name).compute_bins(True) for name in stratify}
    if stratify and y is not None:
        return {y: DistributedColumn(source, y).compute_bins(stratify)}
    return {}


def _build_encoder(
    source: ChunkedFrame, components: list[SchemeComponent], bins: list[StratumBins], y: Hashable
) -> GroupKeyEncoder:
    """Build the encoder of every value that the methods of `components` depend on."""
    names: list[Hashable] = []
    for component in components:
        facts = component.method.facts()
        names += [component.groups, *facts.get_column_names("time")]
        if facts.focus is not None:
            names.append(y)

    space = components[0]
    blocks = None
    anchors = None
    if isinstance(space.blocks, Blocks):
        extremes = source.extent.extremes
        anchor_xy = source.anchors if isinstance(space.blocks, GRIDS) else extremes.xy[:0]
        anchors = replace_points(extremes, anchor_xy)
        blocks = _prepare_blocks(source, space.blocks)
    else:
        names.append(space.blocks)

    columns: list[tuple[Hashable, QuantileBins | None]]
    columns = [(name, None) for name in names if name is not None]
    for component_bins in bins:
        columns += component_bins.items()
    is_target_binned = any(component_bins.get(y) for component_bins in bins)
    moment_origin = None
    if space.blocks is not None and space.groups is not None and source.has_locations:
        moment_origin = source.extent.extremes.coordinates[:, 0]
    summed_column = y if is_target_binned else None
    return GroupKeyEncoder(tuple(columns), summed_column, blocks, anchors, moment_origin)


def _prepare_blocks(source: ChunkedFrame, blocks: Blocks) -> Blocks:
    """Return blocks that can be assigned to each chunk independently."""
    if isinstance(blocks, Checkerboard):  # Its outlines need a row from every square.
        return SquareGrid(blocks.size, origin=blocks.origin)
    if isinstance(blocks, Clusters):
        size = blocks.sample_size
        merge = partial(Coreset.merge, size=size)
        coreset = source.map_reduce(partial(_build_coreset, size), merge, with_locations=True)
        return blocks.fit_coreset(coreset)
    return blocks


def _build_coreset(size: int, chunk: Chunk) -> Coreset:
    return Coreset.from_points(chunk.locations.coordinates, size)


def _count_groups(source: ChunkedFrame, encoder: GroupKeyEncoder) -> tuple[GroupCounts, list[Node]]:
    """Count the rows by group key in one pass, and persist each partition's block caches."""
    results = source.map_chunks(
        encoder.count_chunk, encoder.column_names, with_locations=encoder.needs_locations
    )
    chunk_counts = map_tasks(partial(_select_items, 0), results)
    caches = map_tasks(partial(_select_items, 1), results)
    counts, *caches = persist_nodes([build_reduction(chunk_counts, encoder.merge_counts), *caches])
    return compute_nodes([counts])[0], caches


def _select_items(index: int, pairs: list[tuple]) -> list:
    return [pair[index] for pair in pairs]


def _plan_component(
    counts: GroupCounts,
    encoder: GroupKeyEncoder,
    y: Hashable,
    component: SchemeComponent,
    bins: StratumBins,
    layout: SpatialLayout | None,
) -> Plan:
    """Split the rows of `counts` by one component's method, without any buffer."""
    frame = counts.frame.copy(deep=False)
    for name, column_bins in bins.items():
        classes = frame[name]
        if column_bins is not None:
            classes = column_bins.assign_codes(require_floats(classes))
        # A categorical stops the method from inferring the type again from so few rows.
        frame[name] = pd.Categorical(classes)
    method = component.method
    target_bins = bins.get(y)
    target_sums = None if target_bins is None else counts.target_sums
    if target_bins is not None and not is_column_list(method.stratify):  # type: ignore[attr-defined]
        method = replace(method, stratify="classes")  # type: ignore[call-arg]

    group_values = None if component.groups is None else counts.frame[component.groups]
    locations = None if layout is None else layout.locations
    table = Table(to_container(frame), frame.get(y), group_values, locations)
    groups = WeightedUnits(Units.from_table(table), counts.sizes, target_sums)
    units = groups
    blocking = None
    if component.blocks is not None:
        blocking = _assign_blocks(counts, encoder, component.blocks, groups)
        blocks = Units(table, len(blocking.names), blocking.codes, "block")
        units = WeightedUnits(blocks, counts.sizes, target_sums)
    try:
        plan = method.plan_units(units)
    except TooFewUnitsError as error:
        if blocking is None:
            raise
        raise make_too_few_blocks_error(error, None, blocking, groups) from None

    if target_bins is not None and plan.strata is not None:
        names = [target_bins.names[int(code)] for code in plan.strata.names]
        plan.strata = replace(plan.strata, names=names, numbers=target_sums)
    plan.layout = layout and replace(layout, blocking=blocking)
    return plan


def _assign_blocks(
    counts: GroupCounts, encoder: GroupKeyEncoder, blocks: object, groups: Units
) -> Blocking:
    """Assign the rows of `counts` to blocks, keeping each group in one block."""
    if encoder.blocks is None:
        unmerged = build_column_blocking(counts.frame[blocks])
    elif isinstance(blocks, Checkerboard):
        unmerged = replace(encoder, blocks=blocks).assign_blocks(counts.xy)
    else:
        unmerged = encoder.assign_blocks(counts.xy)
    validate_group_extents(unmerged, groups, counts.to_row_aggregates())
    blocking = unmerged.merge_groups(groups)
    is_moved = unmerged.names[unmerged.codes] != blocking.names[blocking.codes]
    return replace(blocking, n_strays=int(counts.sizes[is_moved].sum()))


def _validate_space_time_subsets(state: DaskSplitState) -> None:
    """Raise InputError if the buffer empties the intersection of a space and a time subset."""
    role_counts = state.map_reduce(count_roles, sum_arrays)
    for subset, counts in zip(("train", "test", "validation"), role_counts.T, strict=False):
        if subset == "validation" and not counts.any():
            continue
        if not counts.all():
            split_index = state.description.split_indices[counts.argmin()]
            raise InputError(
                f"After the buffer, split {split_index} has no {SUBSET_NAMES[subset]} rows in "
                "common between its space and time splits.",
                "Use fewer folds, longer windows or a smaller buffer.",
            )
