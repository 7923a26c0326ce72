"""An out-of-core distance join, computed one tile at a time.

Tiles hold about equal numbers of points, however clustered those are. Each tile is searched on
its own, and then its halo (the points near its boundary) against the halo of each tile in range,
one after another. No point is copied into another tile, so a task's memory is bounded even if the
radius spans many tiles.

A join serves up to 64 point sets at once, usually one for each split, with one bit for each set.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Bools, Floats, Ints, Masks
from splitgeo.base.jit import kernel
from splitgeo.core.partition import Partition
from splitgeo.distributed import extent as extent_module
from splitgeo.distributed.extent import Extent, replace_points
from splitgeo.distributed.graphs import (
    Node,
    Packet,
    collect_lists,
    compute_nodes,
    map_tasks,
    pack_records,
    shuffle_packets,
)
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import get_set_mask
from splitgeo.spatial.split_distances import iter_min_distances

TILE_ROWS = 750_000
HALOS_PER_TASK = 4
#: Tiles are cut in the data's plane if its scale factor is below this, and otherwise in 3D.
MAX_PLANE_SCALE = 1.03
#: An upper bound, with a margin, on the ratio of a distance in tile space to the true distance.
MAX_DISTANCE_RATIO = 1.05
#: One micrometer, which exceeds the rounding error of coordinates on the Earth.
JITTER = 1e-6

#: Searches some records. Returns the query bits that need no further search, and any results.
type Visitor = Callable[[np.ndarray, Locations], tuple[Masks, list]]


class SetMasks(NamedTuple):
    """For each point, the bits of the sets that it is a member of, and of those that it queries."""

    members: Masks
    queries: Masks

    def iter_partitions(self, set_indices: Iterable[int]) -> Iterator[Partition]:
        """Yield each set with its queries as test rows and its members as training rows."""
        for set_index in set_indices:
            bit = get_set_mask(set_index)
            member_rows = np.flatnonzero((self.members & bit) != 0)
            query_rows = np.flatnonzero((self.queries & bit) != 0)
            yield Partition(len(self.queries), query_rows, listed_train=member_rows)


class Hits(NamedTuple):
    """The locations in one partition that are within the radius of a set that they query.

    They are keyed by coordinates, since Dask may reorder a partition's rows between passes.

    Attributes:
        keys: A hash of each location.
        masks: The sets near each location.
        counts: The number of rows near each set.
    """

    keys: Masks
    masks: Masks
    counts: Ints

    def get_masks(self, xy: Floats) -> Masks:
        """Return the bits of the sets near each of these points."""
        indices = pd.Index(self.keys, copy=False).get_indexer(_hash_points(xy))
        return np.append(self.masks, self.masks.dtype.type(0))[indices]


def count_hits(partition_hits: Sequence[Node]) -> Ints:
    """Sum `Hits.counts` over all partitions."""
    return np.sum(compute_nodes(map_tasks(lambda hits: hits.counts, partition_hits)), axis=0)


class _Halo(NamedTuple):
    records: np.ndarray
    coordinates: Floats

    def select_rows(self, rows: Ints) -> _Halo:
        return _Halo(self.records[rows], self.coordinates[:, rows])


class _TileState(NamedTuple):
    halo: _Halo
    results: list


@dataclass(frozen=True, eq=False)
class TiledSearch:
    """A search for pairs within `radius`, for `set_count` sets at once.

    Attributes:
        template: Locations that define the CRS and the distance rule.
        axes: The split axis of each node of a k-d tree, in heap order. The leaves are the tiles.
        thresholds: The split value of each node.
        boxes: (tiles, 2, dimensions), each tile's corners. The outermost bounds are infinite.
    """

    template: Locations
    radius: float
    set_count: int
    axes: Ints
    thresholds: Floats
    boxes: Floats

    @classmethod
    def from_extent(cls, extent: Extent, radius: float, set_count: int) -> TiledSearch:
        """Bisect `extent.sample` until each tile has at most about `TILE_ROWS` points."""
        row_count = max(len(extent.sample) * extent_module.ROWS_PER_SAMPLE, 1)
        depth = int(np.ceil(np.log2(row_count / TILE_ROWS).clip(0)))
        sample_xy = np.concatenate([extent.sample, extent.extremes.xy])
        sample = _add_jitter(_to_tile_space(extent.extremes, sample_xy))
        node_points = [sample]
        boxes = [np.array([[-np.inf], [np.inf]]).repeat(len(sample), axis=1)]
        axes = []
        thresholds = []
        for node in range(2**depth - 1):
            points = node_points[node] if node_points[node].size else sample
            axis = int(points.std(axis=1).argmax())
            threshold = np.median(points[axis]).clip(*boxes[node][:, axis])
            axes.append(axis)
            thresholds.append(threshold)
            is_upper = points[axis] > threshold
            node_points += [points[:, ~is_upper], points[:, is_upper]]
            lower_box = boxes[node].copy()
            lower_box[1, axis] = threshold
            upper_box = boxes[node].copy()
            upper_box[0, axis] = threshold
            boxes += [lower_box, upper_box]
        return cls(
            template=extent.extremes,
            radius=radius,
            set_count=set_count,
            axes=np.array(axes, np.intp),
            thresholds=np.array(thresholds),
            boxes=np.array(boxes[len(thresholds) :]),
        )

    @property
    def halo_width(self) -> float:
        """The maximum distance in tile space between two points within `radius`."""
        return MAX_DISTANCE_RATIO * self.radius + 4 * JITTER

    def to_tile_space(self, points: Floats | Locations) -> Floats:
        """Convert points to the (dimensions, n) Cartesian coordinates in which tiles are cut."""
        return _to_tile_space(self.template, points)

    def pack_chunk(
        self, locations: Locations, masks: SetMasks, partition_index: int
    ) -> list[Packet]:
        """Pack the points of a chunk that have any bit set, as one packet for each tile."""
        rows = np.flatnonzero((masks.members | masks.queries) != 0)
        records = np.empty(len(rows), self._record_dtype)
        records["xy"] = locations.xy.take(rows, axis=0)
        records["members"] = masks.members[rows]
        records["queries"] = masks.queries[rows]
        records["partition"] = partition_index
        coordinates = _add_jitter(self.to_tile_space(locations).take(rows, axis=1))
        tiles = np.empty(len(rows), dtype=np.intp)
        _assign_tiles(coordinates, self.axes, self.thresholds, tiles)
        return list(pack_records(records, tiles))

    def find_hits(self, packets: Sequence[Node]) -> list[Node]:
        """Return the lazy `Hits` of each partition, given its list of `pack_chunk` results."""
        hit_packets = self._visit_all_pairs(packets, self._find_near_sets)
        return map_tasks(self._merge_hits, shuffle_packets(hit_packets, len(packets)))

    def compute_min_distances(self, packets: Sequence[Node]) -> Floats:
        """Compute each set's minimum member-to-query distance. It is exact up to `radius`."""
        minima = collect_lists(self._visit_all_pairs(packets, self._measure_min_distances))
        return np.min([np.full(self.set_count, np.inf), *minima], axis=0)

    @property
    def _mask_dtype(self) -> np.dtype:
        return np.min_scalar_type(2**self.set_count - 1)

    @property
    def _record_dtype(self) -> np.dtype:
        masks = [("members", self._mask_dtype), ("queries", self._mask_dtype)]
        return np.dtype([("xy", float, 2), *masks, ("partition", np.int32)], align=True)

    @property
    def _hit_dtype(self) -> np.dtype:
        return np.dtype([("key", np.uint64), ("mask", self._mask_dtype)])

    def _visit_all_pairs(self, packets: Sequence[Node], visit: Visitor) -> list[Node]:
        """Return each tile's results of `visit`, whose calls cover every pair within `radius`."""
        tile_count = len(self.boxes)
        tile_packets = shuffle_packets(map_tasks(_flatten_packets, packets), tile_count)
        states = map_tasks(partial(self._visit_tile, visit), tile_packets, range(tile_count))
        halos = map_tasks(_get_halo, states)

        low, high = self.boxes.transpose(1, 0, 2)
        width = self.halo_width
        pending = {}
        for tile in range(tile_count):
            is_near = ((low <= high[tile] + width) & (high >= low[tile] - width)).all(axis=1)
            is_near[tile] = False
            pending[tile] = [halos[neighbor] for neighbor in np.flatnonzero(is_near)]
        while any(pending.values()):
            tiles = [tile for tile, neighbor_halos in pending.items() if neighbor_halos]
            next_states = map_tasks(
                partial(self._visit_halos, visit),
                [states[tile] for tile in tiles],
                [pending[tile][:HALOS_PER_TASK] for tile in tiles],
            )
            for tile, state in zip(tiles, next_states, strict=True):
                states[tile] = state
                pending[tile] = pending[tile][HALOS_PER_TASK:]
        return map_tasks(_get_results, states)

    def _visit_tile(self, visit: Visitor, packets: pd.DataFrame, tile: int) -> _TileState:
        records = np.frombuffer(bytearray().join(packets["payload"]), self._record_dtype)
        if len(records) == 0:
            return _TileState(_Halo(records, np.empty((self.boxes.shape[2], 0))), [])
        locations = replace_points(self.template, records["xy"])
        resolved, results = visit(records, locations)
        records["queries"] &= ~resolved
        coordinates = self.to_tile_space(locations)
        low, high = self.boxes[tile]
        is_interior = _is_inside(coordinates, low + self.halo_width, high - self.halo_width)
        halo = _Halo(records, coordinates).select_rows(np.flatnonzero(~is_interior))
        return _TileState(halo, results)

    def _visit_halos(self, visit: Visitor, state: _TileState, neighbors: list[_Halo]) -> _TileState:
        halo = _Halo(state.halo.records.copy(), state.halo.coordinates)
        results = list(state.results)
        for neighbor in neighbors:
            query_rows = self._select_candidates(halo, "queries", neighbor, "members")
            queries = halo.select_rows(query_rows)
            member_rows = self._select_candidates(neighbor, "members", queries, "queries")
            if len(member_rows) == 0:
                continue
            query_count = len(query_rows)
            records = np.concatenate([queries.records, neighbor.records[member_rows]])
            records["members"][:query_count] = 0
            records["queries"][query_count:] = 0
            resolved, new_results = visit(records, replace_points(self.template, records["xy"]))
            halo.records["queries"][query_rows] &= ~resolved[:query_count]
            results += new_results
        return _TileState(halo.select_rows(np.flatnonzero(halo.records["queries"])), results)

    def _select_candidates(self, halo: _Halo, field: str, other: _Halo, other_field: str) -> Ints:
        """Select the rows of `halo` that share a set with `other` and are near its bounding box."""
        other_sets = np.bitwise_or.reduce(other.records[other_field])
        rows = np.flatnonzero(halo.records[field] & other_sets)
        if len(rows) == 0:
            return rows
        low = other.coordinates.min(axis=1) - self.halo_width
        high = other.coordinates.max(axis=1) + self.halo_width
        return rows[_is_inside(halo.coordinates[:, rows], low, high)]

    def _find_near_sets(
        self, records: np.ndarray, locations: Locations
    ) -> tuple[Masks, list[Packet]]:
        search = NeighborSearch(locations, records["members"].astype(np.uint64))
        near_sets = search.find_sets_within(self.radius).astype(self._mask_dtype)
        near_sets &= records["queries"]
        rows = np.flatnonzero(near_sets)
        hits = np.empty(len(rows), self._hit_dtype)
        hits["key"] = _hash_points(locations.xy.take(rows, axis=0))
        hits["mask"] = near_sets[rows]
        return near_sets, list(pack_records(hits, records["partition"][rows]))

    def _measure_min_distances(
        self, records: np.ndarray, locations: Locations
    ) -> tuple[Masks, list[Floats]]:
        masks = SetMasks(records["members"].copy(), records["queries"].copy())
        present = np.bitwise_or.reduce(masks.members) & np.bitwise_or.reduce(masks.queries)
        set_indices = [index for index in range(self.set_count) if present & get_set_mask(index)]
        distances = iter_min_distances(locations, masks.iter_partitions(set_indices))
        minima = np.full(self.set_count, np.inf)
        minima[set_indices] = list(distances)
        return np.zeros_like(masks.queries), [minima]

    def _merge_hits(self, packets: pd.DataFrame) -> Hits:
        hits = np.frombuffer(b"".join(packets["payload"]), self._hit_dtype)
        row_masks = hits["mask"].copy()
        location_codes, keys = pd.factorize(hits["key"].copy())
        masks = np.zeros(len(keys), self._mask_dtype)
        np.bitwise_or.at(masks, location_codes, row_masks)
        counts = [np.count_nonzero(row_masks & (1 << index)) for index in range(self.set_count)]
        return Hits(keys, masks, np.array(counts))


def _to_tile_space(template: Locations, points: Floats | Locations) -> Floats:
    """Return Cartesian coordinates whose distances respect `MAX_DISTANCE_RATIO`."""
    locations = points if isinstance(points, Locations) else replace_points(template, points)
    if template.max_scale_factor < MAX_PLANE_SCALE:
        return locations.coordinates
    return locations.geodesic_locations.coordinates


def _add_jitter(coordinates: Floats) -> Floats:
    """Perturb the coordinates, so that many coincident points can be bisected."""
    return coordinates + JITTER * np.random.default_rng(0).random(coordinates.shape[1])


def _is_inside(coordinates: Floats, low: Floats, high: Floats) -> Bools:
    return np.logical_and.reduce((coordinates > low[:, None]) & (coordinates < high[:, None]))


def _hash_points(xy: Floats) -> Masks:
    x, y = xy.view(np.uint64).T
    return pd.util.hash_array(x) ^ y


def _flatten_packets(lists: list[list[Packet]]) -> list[Packet]:
    return [packet for packets in lists for packet in packets]


def _get_halo(state: _TileState) -> _Halo:
    return state.halo


def _get_results(state: _TileState) -> list:
    return state.results


@kernel
def _assign_tiles(coordinates: Floats, axes: Ints, thresholds: Floats, tiles: Ints) -> None:
    for point in range(len(tiles)):
        node = 0
        while node < len(thresholds):
            is_upper = coordinates[axes[node], point] > thresholds[node]
            node = 2 * node + (2 if is_upper else 1)
        tiles[point] = node - len(thresholds)
