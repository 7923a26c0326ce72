"""The global properties of a frame's locations: the distance rule, the plane and the grids.

Nearly all of them follow from a few extreme points, the anchors. The in-memory code therefore
assigns a chunk the blocks that it has in the full frame, once the anchors are appended to it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from splitgeo.base.arrays import Bools, Floats
from splitgeo.data.table import build_empty_data_error
from splitgeo.geo.crs import select_scale_samples
from splitgeo.geo.locations import Locations, get_plane

#: One row in this many is sampled, to choose the tile boundaries of the distance join.
ROWS_PER_SAMPLE = 2048

#: Cells along each axis of the lattice that exempts most rows from being projected.
LATTICE_SIZE = 128

#: Applies a function to each chunk's locations, read with the settings of the given locations.
#: Returns a list of results for each partition.
type LocationScanner = Callable[[Locations, Callable[[Locations], Any]], list[list[Any]]]


@dataclass(frozen=True, eq=False)
class Extent:
    """What the client retains of a frame's locations.

    Attributes:
        extremes: The extreme points, with the distance rule and center of the full frame.
        sample: About one in `ROWS_PER_SAMPLE` points.
        checksums: An order-independent checksum of each partition's coordinates.
    """

    extremes: Locations
    sample: Floats
    checksums: list[int]


class _ChunkExtent(NamedTuple):
    row_count: int
    extremes: Floats
    sample: Floats
    checksum: int
    coordinate_sum: Floats | None


def measure_extent(template: Locations, scan: LocationScanner) -> Extent:
    """Scan the rows once, and up to twice more to test the scale of a projected CRS."""
    true_plane = template.crs is None or not template.crs.is_geographic
    partitions = scan(replace(template, true_plane=true_plane), _measure_chunk)
    chunks = list(chain(*partitions))
    if not chunks:
        raise build_empty_data_error()
    candidates = replace_points(template, np.concatenate([chunk.extremes for chunk in chunks]))
    extremes = replace_points(template, _select_extremes(candidates.xy, candidates.xy))
    if true_plane and template.is_georeferenced and template.distance != "planar":
        scale_samples = scan(template, partial(_select_scale_points, extremes.bounds))
        scale_points = np.concatenate(list(chain(*scale_samples)))
        true_plane = replace_points(template, scale_points).has_true_plane
        if not true_plane:
            chunks = list(chain(*scan(replace(template, true_plane=False), _measure_chunk)))

    center = None
    if not true_plane:
        row_count = sum(chunk.row_count for chunk in chunks)
        center = np.sum([chunk.coordinate_sum for chunk in chunks], axis=0) / row_count
    return Extent(
        replace(extremes, true_plane=true_plane, centre=center),
        np.concatenate([chunk.sample for chunk in chunks]),
        [sum(chunk.checksum for chunk in partition) % 2**64 for partition in partitions],
    )


def find_anchors(extent: Extent, scan: LocationScanner) -> Floats:
    """Find the points that are extreme in any measure that a plane or a grid depends on."""
    extremes = extent.extremes
    if extremes.has_true_plane:
        return extremes.xy
    known_points = np.concatenate([extremes.xy, extent.sample])
    known_anchors = _select_anchors(replace_points(extremes, known_points))
    candidate_cells = _find_candidate_cells(extremes, known_anchors)
    select = partial(_select_chunk_anchors, extremes.bounds, candidate_cells, known_anchors)
    candidates = np.concatenate(list(chain(*scan(extremes, select))))
    return np.concatenate([extremes.xy, _select_anchors(replace_points(extremes, candidates))])


def replace_points(template: Locations, xy: Floats) -> Locations:
    """Return the points `xy` with the CRS, distance rule and center of `template`."""
    return replace(template, source=np.ascontiguousarray(xy), index=None)


def compute_checksum(xy: Floats) -> int:
    """Compute a checksum of coordinates that does not depend on their order."""
    return int(xy.view(np.uint64).sum())


def _measure_chunk(locations: Locations) -> _ChunkExtent:
    xy = locations.xy
    checksum = compute_checksum(xy)
    rng = np.random.default_rng(checksum)
    sample_size = rng.binomial(len(xy), 1 / ROWS_PER_SAMPLE)
    sample = xy[rng.integers(len(xy), size=sample_size)]
    coordinate_sum = None if locations.has_true_plane else locations.coordinates.sum(axis=1)
    return _ChunkExtent(len(xy), _select_extremes(xy, xy), sample, checksum, coordinate_sum)


def _select_scale_points(bounds: Floats, locations: Locations) -> Floats:
    return locations.xy[select_scale_samples(locations.xy, bounds)]


def _compute_measures(locations: Locations) -> Floats:
    """Return (n, 5): planar x, y, longitude, latitude, and the proximity to the center.

    The first four bound the two equal-area planes, and the last selects between them.
    """
    assert locations.centre is not None
    proximity = locations.centre @ locations.coordinates
    return np.column_stack([get_plane(locations).xy, locations.lonlat, proximity])


def _select_anchors(locations: Locations) -> Floats:
    return _select_extremes(locations.xy, _compute_measures(locations))


def _find_candidate_cells(extremes: Locations, known_anchors: Floats) -> Bools:
    """Flag the lattice cells that could contain a point more extreme than `known_anchors`."""
    all_cells = np.ones((LATTICE_SIZE, LATTICE_SIZE), dtype=bool)
    if not extremes.crs.is_geographic:  # type: ignore[union-attr]
        return all_cells  # Lattice nodes may be outside the projection's valid area.
    axes = np.linspace(extremes.bounds[:2], extremes.bounds[2:], LATTICE_SIZE + 1).T
    nodes = np.reshape(np.meshgrid(*axes, indexing="ij"), (2, -1)).T
    lattice = replace_points(extremes, np.concatenate([nodes, known_anchors]))
    anchors = replace_points(extremes, known_anchors)
    if get_plane(lattice).crs != get_plane(anchors).crs:
        return all_cells
    values = _compute_measures(lattice)[: len(nodes)].reshape(LATTICE_SIZE + 1, -1, 5)
    corners = np.array([values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]])
    # Within a cell, a measure exceeds its corner values by less than their range.
    low = corners.min(axis=0)
    high = corners.max(axis=0)
    anchor_values = _compute_measures(anchors)
    may_be_lower = 2 * low - high <= anchor_values.min(axis=0)
    may_be_higher = 2 * high - low >= anchor_values.max(axis=0)
    return (may_be_lower | may_be_higher).any(axis=2)


def _select_chunk_anchors(
    bounds: Floats, candidate_cells: Bools, known_anchors: Floats, locations: Locations
) -> Floats:
    xy = locations.xy
    scale = (LATTICE_SIZE - 1e-6) / np.maximum(bounds[2:] - bounds[:2], 1e-12)
    column = ((xy[:, 0] - bounds[0]) * scale[0]).astype(np.int32)
    row = ((xy[:, 1] - bounds[1]) * scale[1]).astype(np.int32)
    candidates = xy.compress(candidate_cells.take(column * LATTICE_SIZE + row), axis=0)
    return _select_anchors(replace_points(locations, np.concatenate([candidates, known_anchors])))


def _select_extremes(xy: Floats, values: Floats) -> Floats:
    """Select the points with the minimum and the maximum of each column of `values`."""
    return xy[[find(column) for column in values.T.copy() for find in (np.argmin, np.argmax)]]
