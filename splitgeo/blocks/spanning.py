"""Detecting groups so dispersed that keeping them intact would defeat spatial blocking."""

from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import encode_values
from splitgeo.core.blocking import Blocking
from splitgeo.core.units import Units

#: A group is dispersed if its radius exceeds this fraction of the radius of all the data.
MAX_EXTENT_FRACTION = 0.6
#: Groups over this many block radii are dispersed if they move over MAX_MOVED_FRACTION of all rows.
MAX_BLOCK_RADII = 4.0
MAX_MOVED_FRACTION = 1 / 3
#: With no locations, a group is dispersed if its effective number of blocks exceeds this number,
#: or MAX_EXTENT_FRACTION of all blocks.
MAX_EFFECTIVE_BLOCKS = 6
#: A group with this fraction of the rows of the blocks that it extends into only enlarges a block.
MIN_OCCUPIED_FRACTION = 0.75
#: Fewer moved rows than this, in total, are ignored.
MIN_MOVED_ROWS = 5


class RowAggregates(NamedTuple):
    """For a table whose rows each represent several source rows, the statistics of those.

    Attributes:
        sizes: The number of source rows.
        centers: The mean of their coordinates, if they have any, with shape (dimensions, n).
        mean_squared_radii: Their mean squared distance from that center.
    """

    sizes: Ints
    centers: Floats | None = None
    mean_squared_radii: Floats | float = 0.0


def validate_group_extents(
    blocking: Blocking, groups: Units, aggregates: RowAggregates | None = None
) -> None:
    """Raise InputError if keeping `groups` intact would move many rows to distant blocks."""
    if groups.are_rows:
        return
    codes = blocking.codes
    block_count = len(blocking.names)
    aggregates = aggregates or RowAggregates(np.ones(len(codes), dtype=np.intp))
    block_sizes = np.bincount(codes, aggregates.sizes)

    # Count the rows of each (group, block) pair. Those outside the group's modal block move.
    pair_codes, pairs = encode_values(groups.of_row * block_count + codes, "groups")
    pair_sizes = np.bincount(pair_codes, aggregates.sizes)
    pair_groups, pair_blocks = np.divmod(pairs, block_count)
    moved_sizes = np.where(pair_blocks == groups.mode(codes)[pair_groups], 0, pair_sizes)
    moved_counts = np.bincount(pair_groups, moved_sizes)
    occupancy = np.bincount(pair_groups, moved_sizes * pair_sizes / block_sizes[pair_blocks])
    is_dispersed = occupancy < MIN_OCCUPIED_FRACTION * moved_counts
    if moved_counts[is_dispersed].sum() < MIN_MOVED_ROWS:
        return

    locations = groups.table.locations
    if locations is not None:
        if aggregates.centers is None:
            aggregates = aggregates._replace(centers=locations.coordinates)
        exceeds_extent, exceeds_blocks = _compare_radii(aggregates, groups.of_row, codes)
        moved_total = moved_counts[is_dispersed & exceeds_blocks].sum()
        if moved_total > MAX_MOVED_FRACTION * block_sizes.sum():
            is_dispersed &= exceeds_extent | exceeds_blocks
        else:
            is_dispersed &= exceeds_extent
    else:
        effective_counts = groups.sizes**2 / np.bincount(pair_groups, pair_sizes**2)
        effective_total = block_sizes.sum() ** 2 / np.square(block_sizes).sum()
        max_count = np.clip(MAX_EXTENT_FRACTION * effective_total, 1.5, MAX_EFFECTIVE_BLOCKS)
        is_dispersed &= effective_counts > max_count
    moved_count = int(moved_counts[is_dispersed].sum())
    if moved_count < MIN_MOVED_ROWS:
        return

    assert groups.table.groups is not None
    dispersed = np.flatnonzero(is_dispersed)[np.argsort(-moved_counts[is_dispersed], kind="stable")]
    names = encode_values(groups.table.groups, "groups")[1][dispersed]
    verb = "spans" if len(names) == 1 else "span"
    max_block_count = np.bincount(pair_groups)[dispersed].max()
    raise InputError(
        f"{format_count(len(names), 'group')} ({format_values(names)}) {verb} the map, over as "
        f"many as {max_block_count:,} of the {blocking}. Keeping groups intact would leave "
        f"{format_count(moved_count, 'row')} among those of other blocks, defeating the blocks.",
        Message(
            t"To test on new locations, omit {Option('groups')}. To test on new groups, omit the "
            t"blocks, and separate locations with {Option('buffer')} if needed."
        ),
    )


def _compare_radii(
    aggregates: RowAggregates, group_codes: Ints, block_codes: Ints
) -> tuple[Bools, Bools]:
    """Return whether each group's radius is large relative to all the data, and to a block."""
    from scipy.spatial import cKDTree

    block_centers, block_sq_radii = _compute_moments(aggregates, block_codes)
    mean_radius = np.sqrt(np.average(block_sq_radii[block_codes], weights=aggregates.sizes))
    # If each block contains one tight cluster, the spacing of the blocks gives their size.
    neighbor_distances, _ = cKDTree(block_centers).query(block_centers, 2)
    spacing = np.median(neighbor_distances[:, 1])
    block_radius = max(mean_radius, spacing / np.sqrt(6))
    _, total_sq_radius = _compute_moments(aggregates, np.zeros_like(block_codes))
    _, group_sq_radii = _compute_moments(aggregates, group_codes)
    group_radii = np.sqrt(group_sq_radii)
    exceeds_extent = group_radii > MAX_EXTENT_FRACTION * np.sqrt(total_sq_radius[0])
    return exceeds_extent, group_radii > MAX_BLOCK_RADII * block_radius


def _compute_moments(aggregates: RowAggregates, codes: Ints) -> tuple[Floats, Floats]:
    """Return the center of each code's points, and their mean squared distance from it."""
    weights, points, inner_sq_radii = aggregates
    assert points is not None
    sizes = np.bincount(codes, weights)
    centers = np.array([np.bincount(codes, axis * weights) for axis in points]) / sizes
    sq_distances = np.square(points - centers[:, codes]).sum(axis=0) + inner_sq_radii
    return centers.T, np.bincount(codes, sq_distances * weights) / sizes
