"""Blocks that are user-supplied polygons."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, InputTypeError
from splitgeo.base.messages import Message, Option
from splitgeo.base.threads import get_thread_count, map_chunks
from splitgeo.base.values import describe_rows, encode_values
from splitgeo.core.blocking import Blocking, Blocks, get_stored_outlines
from splitgeo.data.locate import find_locations
from splitgeo.data.table import Table
from splitgeo.geo.antimeridian import repair_antimeridian
from splitgeo.geo.crs import transform
from splitgeo.geo.lengths import SET_CRS_HINT
from splitgeo.geo.locations import Locations

MIN_POINTS_PER_CHUNK = 125_000
PAIRS_PER_BATCH = 65_536
MAX_STRIPS_PER_BOX = 8


@dataclass(repr=False, eq=False, init=False)
class Regions(Blocks):
    """Blocks that are your own polygons, such as watersheds or ecoregions.

    A row in several regions, or on a shared border, is assigned to the first. A row in none is an
    error. Blocks are labeled by the polygons' index, or by position if the index has duplicates.

    Args:
        polygons: A GeoDataFrame or GeoSeries in any CRS, or shapely polygons in the data's CRS.

    See also:
        `Spatial`, whose `blocks` may name a column that already gives each row's region.

    Examples:
        >>> from shapely import box
        >>> Regions([box(0, 0, 1, 1), box(1, 0, 2, 1)]).label([(0.5, 0.5), (1, 0.5), (2, 0)])
        array([0, 0, 1])
    """

    def __init__(self, polygons: object) -> None:
        self.source = polygons  # The name `polygons` is taken by a method of `Blocks`.
        self._read_regions()

    def __repr__(self) -> str:
        return f"Regions(<{len(self._read_regions()):,} polygons>)"

    def assign(self, table: Table, locations: Locations) -> Blocking:
        regions = self._read_regions()
        crs = regions.crs or locations.crs
        xy = locations.xy
        if crs is not None:
            if locations.crs is None:
                raise InputError(
                    f"The regions are in {crs.name!r}, but the data has no CRS to match them by.",
                    Message(t"{SET_CRS_HINT}."),
                )
            # Transforming the points is exact, whereas transforming the borders distorts them.
            xy = transform(xy, locations.crs, crs)
        polygons = repair_antimeridian(regions.source, crs)
        x_offsets = (0, -360, 360) if crs is not None and crs.is_geographic else (0,)
        matches = _match_polygons(polygons, xy, x_offsets)
        if (matches < 0).any():
            raise InputError(
                f"No region contains {describe_rows(table.data, matches < 0)}.",
                "Every row needs a block: extend the regions, add one for the rest, or drop "
                "those rows. If all are outside, check both CRSs.",
            )
        codes, occupied = encode_values(matches, "blocks")
        names = occupied
        if regions.index is not None and regions.index.is_unique:
            names = regions.index.to_numpy()[occupied]
        draw = partial(get_stored_outlines, polygons[occupied], crs)
        return Blocking(codes, names, "region{}", draw)

    def _read_regions(self) -> Locations:
        source = [self.source] if isinstance(self.source, shapely.Geometry) else self.source
        regions = find_locations(source)
        if (
            regions is None
            or not len(regions)
            or (shapely.get_dimensions(regions.source) != 2).any()
            or shapely.is_empty(regions.source).all()
        ):
            raise InputTypeError(
                "Regions needs a polygon in every row of polygons.",
                Message(t"Pass polygons. For a column of names, use {Option('blocks', 'column')}."),
            )
        return regions


def _match_polygons(polygons: np.ndarray, xy: Floats, x_offsets: tuple[int, ...]) -> Ints:
    """Return the first polygon that contains each point shifted by any of `x_offsets`, or -1."""
    box_polygons = np.repeat(np.arange(len(polygons)), len(x_offsets))
    box_offsets = np.tile(x_offsets, len(polygons))
    boxes = shapely.bounds(polygons)[box_polygons] - np.outer(box_offsets, (1, 0, 1, 0))

    def match_chunk(start: int, stop: int) -> Ints:
        matches = np.full(stop - start, len(polygons))
        x, y = xy[start:stop].T.copy()
        for box_indices, point_indices in _iterate_candidate_pairs(boxes, x, y):
            group_starts = np.flatnonzero(np.diff(box_indices, prepend=-1))
            # force_2d copies. GEOS prepares a polygon in place, which is not thread-safe.
            prepared = shapely.force_2d(polygons[box_polygons[box_indices[group_starts]]])
            shapely.prepare(prepared)
            prepared = np.repeat(prepared, np.diff(group_starts, append=len(box_indices)))
            shifted_x = x.take(point_indices) + box_offsets.take(box_indices)
            is_inside = shapely.intersects_xy(prepared, shifted_x, y.take(point_indices))
            polygon_indices = box_polygons.take(box_indices.compress(is_inside))
            np.minimum.at(matches, point_indices.compress(is_inside), polygon_indices)
        return np.where(matches < len(polygons), matches, -1)

    # Each chunk prepares the polygons again, so detailed ones get only one chunk a thread.
    vertex_count = int(shapely.get_num_coordinates(polygons).sum())
    chunk_size = min(20 * vertex_count, len(xy) // get_thread_count() + 1)
    chunk_size = max(chunk_size, MIN_POINTS_PER_CHUNK)
    return np.concatenate(map_chunks(match_chunk, len(xy), chunk_size, "Matching regions"))


def _iterate_candidate_pairs(boxes: Floats, x: Floats, y: Floats) -> Iterator[tuple[Ints, Ints]]:
    """Yield batches of (box, point) indices, for points in or near boxes, with no shapely points.

    Points are sorted by north-south strip and then by y, so a box covers one range of each strip.
    """
    finite_boxes = np.flatnonzero(np.isfinite(boxes[:, 0]))
    west, south, east, north = boxes[finite_boxes].T
    strips_per_box = np.clip(len(x) / len(boxes), 1, MAX_STRIPS_PER_BOX)
    strip_width = np.mean(east - west) / strips_per_box or 1
    min_y = south.min() - 1
    max_y = north.max() + 1

    def compute_keys(strips: np.ndarray, y: Floats) -> Floats:
        return strips * (max_y - min_y) + y.clip(min_y, max_y)

    keys = compute_keys(np.floor(x / strip_width), y)
    order = np.argsort(keys)
    keys = keys.take(order)
    first_strips = np.floor(west / strip_width).astype(np.intp)
    last_strips = np.floor(east / strip_width).astype(np.intp)
    box_indices, strips = _expand_ranges(first_strips, last_strips + 1)
    starts = keys.searchsorted(compute_keys(strips, south[box_indices]))
    stops = keys.searchsorted(compute_keys(strips, north[box_indices]), side="right")
    batch_ids = np.cumsum(stops - starts) // PAIRS_PER_BATCH
    batch_starts = np.flatnonzero(np.diff(batch_ids, prepend=-1))
    for first, last in pairwise([*batch_starts, len(box_indices)]):
        range_indices, positions = _expand_ranges(starts[first:last], stops[first:last])
        yield finite_boxes[box_indices[first:last]].take(range_indices), order.take(positions)


def _expand_ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Concatenate each `range(start, stop)`. Return each value's range index, and the values."""
    lengths = stops - starts
    range_indices = np.repeat(np.arange(len(starts)), lengths)
    offsets = np.repeat(stops - np.cumsum(lengths), lengths)
    return range_indices, np.arange(len(range_indices)) + offsets
