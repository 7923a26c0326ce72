"""Neighbor searches over up to 64 sets of rows: point to point, or edge to edge for geometries.

Searches use the locations' `metric`. If that is planar and the geodesic distance applies too, the
few rows that `max_scale_factor` leaves undecided are measured again by geodesics.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from splitgeo.base.arrays import Floats, Ints, Masks, merge_indices
from splitgeo.geo.curves import OUTLINE_TOLERANCE
from splitgeo.geo.distance import GEODESIC_TOLERANCE
from splitgeo.geo.locations import Locations
from splitgeo.geo.shape_search import ShapeIndex, ShapeSets
from splitgeo.index.radius_search import query_radius
from splitgeo.index.search import ALL_SETS, PointSets, get_set_mask


class NeighborSearch:
    """Searches among sets of rows.

    Args:
        locations: The rows' locations.
        masks: For each row, a bitmask of the sets that contain it. By default, set 0 has all rows.
    """

    def __init__(self, locations: Locations, masks: Masks | None = None) -> None:
        self.locations = locations
        self.masks = np.ones(len(locations), dtype=np.uint64) if masks is None else masks

    def find_sets_within(self, radius: float) -> Masks:
        """For each row, find the sets within `radius` (inclusive) that do not contain it."""
        scale_factor = self.locations.max_scale_factor
        radius = self.locations.add_tolerance(radius)
        if scale_factor == np.inf:
            planar_sets = self._find_nearby_sets(radius, radius)[0]
            return planar_sets | self._geodesic_search.find_sets_within(radius)
        within, undecided = self._find_nearby_sets(radius, radius * scale_factor)
        rows = np.flatnonzero(undecided != 0)
        if len(rows) == 0:
            return within
        if scale_factor > 1:
            search, local_rows = self._build_local_search(
                rows, undecided[rows], radius * scale_factor
            )
            within[rows] |= search.find_sets_within(radius)[local_rows] & undecided[rows]
            return within
        for set_index in _list_set_indices(np.bitwise_or.reduce(undecided[rows])):
            mask = get_set_mask(set_index)
            candidates = rows[undecided[rows] & mask != 0]
            distances = self.find_nearest(candidates, mask)[1]
            within[candidates[distances <= radius]] |= mask
        return within

    def find_nearest(
        self, queries: Locations | Ints, query_masks: Masks | None = None
    ) -> tuple[Ints, Floats]:
        """Find the nearest row to each query, measured from point to point.

        Args:
            queries: Row indices, or other locations in the same CRS.
            query_masks: The sets to search for each query. By default, all.

        Returns:
            The rows and their distances: -1 and infinity where the queried sets are empty.
        """
        locations = self.locations
        metric = locations.metric
        if isinstance(queries, Locations):
            positions = locations.replace_source(queries.xy).positions
        else:
            positions = locations.positions[queries]
        points = metric.embed(positions)
        masks = np.broadcast_to(ALL_SETS if query_masks is None else query_masks, len(positions))
        rows, sq_chords = self.point_sets.find_nearest(points, masks)
        if not locations.is_geodesic:
            return rows, np.sqrt(sq_chords)
        distances = metric.compute_distances(positions, locations.positions[rows])
        distances = np.where(rows < 0, np.inf, distances)
        # A slightly longer chord may have a shorter geodesic, so continue until none can.
        active = np.flatnonzero(rows >= 0)
        while True:
            max_chords = metric.get_chord_bounds(distances[active])[1]
            sq_limits = (max_chords - GEODESIC_TOLERANCE).clip(0) ** 2
            can_improve = sq_limits > sq_chords[active]
            active = active[can_improve]
            if len(active) == 0:
                return rows, distances
            next_rows, sq_chords[active] = self.point_sets.find_nearest(
                points[:, active], masks[active], sq_chords[active], sq_limits[can_improve]
            )
            active = active[next_rows >= 0]
            next_rows = next_rows[next_rows >= 0]
            geodesics = metric.compute_distances(positions[active], locations.positions[next_rows])
            is_nearer = geodesics < distances[active]
            rows[active[is_nearer]] = next_rows[is_nearer]
            distances[active[is_nearer]] = geodesics[is_nearer]

    def compute_distances(self, queries: Locations | Ints, index: int | Ints = 0) -> Floats:
        """Return the edge-to-edge distance from each query to the nearest row of set `index`."""
        locations = self.locations
        if locations.shapes is None:
            return self.find_nearest(queries, get_set_mask(index))[1]
        if isinstance(queries, Locations):
            merged = locations.replace_source(
                np.concatenate([locations.shapes, queries.geometries])
            )
            search = NeighborSearch(merged, np.pad(self.masks, (0, len(queries))))
            return search.compute_distances(np.arange(len(locations), len(merged)), index)
        chords = self._shape_sets.find_nearest(queries, np.full(len(queries), get_set_mask(index)))
        return locations.metric.to_distance(chords)

    def clip_to_geodesic(self, rows: Ints, index: Ints, distances: Floats) -> Floats:
        """Replace the `distances` from `rows` to set `index` by geodesics that are shorter."""
        scale_factor = self.locations.max_scale_factor
        if scale_factor == 1 or len(rows) == 0:
            return distances
        if scale_factor == np.inf:
            return np.minimum(distances, self._geodesic_search.compute_distances(rows, index))
        search, local_rows = self._build_local_search(
            rows, get_set_mask(index), distances * scale_factor
        )
        return search.compute_distances(local_rows, index).clip(distances / scale_factor, distances)

    @cached_property
    def point_sets(self) -> PointSets:
        """The sets of the rows' representative points."""
        return PointSets(self.locations.tree, self.masks)

    @cached_property
    def _shape_sets(self) -> ShapeSets:
        return ShapeSets(self.locations.get_cached(ShapeIndex), self.masks)

    @cached_property
    def _geodesic_search(self) -> NeighborSearch:
        return NeighborSearch(self.locations.geodesic_locations, self.masks)

    def _find_nearby_sets(self, inner: float, outer: float) -> tuple[Masks, Masks]:
        """Find each row's other sets that are certainly within `inner`, and possibly `outer`."""
        locations = self.locations
        min_inner, max_inner = locations.metric.get_chord_bounds(inner)
        max_outer = locations.metric.get_chord_bounds(outer)[1]
        if locations.shapes is None:
            return self.point_sets.find_nearby_sets(min_inner, max_outer)
        # Outlines on the ellipsoid are approximate, so borderline rows count as near.
        tolerance = OUTLINE_TOLERANCE if locations.is_geodesic else 0
        return self._shape_sets.find_nearby_sets(max_inner + tolerance, max_outer + tolerance)

    def _build_local_search(
        self, rows: Ints, query_masks: Masks, radii: Floats | float
    ) -> tuple[NeighborSearch, Ints]:
        """Return a geodesic search of `rows` and their neighbors, and its indices of `rows`."""
        locations = self.locations
        if locations.shapes is None:
            points = locations.coordinates[:, rows]
            neighbors = self.point_sets.find_within(points, query_masks, np.square(radii))
        else:
            neighbors = self._shape_sets.find_within(rows, query_masks, radii)
        subset = merge_indices(rows, neighbors)
        search = NeighborSearch(locations.geodesic_locations[subset], self.masks[subset])
        return search, subset.searchsorted(rows)


def find_radius_neighbors(locations: Locations, rows: Ints, radius: float) -> list[Ints]:
    """For each of `rows`, list the other points within `radius`, sorted.

    `locations.max_scale_factor` must be finite.
    """
    radius = locations.add_tolerance(radius)
    inner = locations.metric.get_chord_bounds(radius)[0]
    outer = locations.metric.get_chord_bounds(radius * locations.max_scale_factor)[1]
    centers = locations.coordinates[:, rows]
    neighbors, offsets, sq_chords = query_radius(locations.tree, centers, outer * outer)
    queries = np.repeat(np.arange(len(rows)), np.diff(offsets))
    is_kept = neighbors != rows[queries]
    undecided = np.flatnonzero(is_kept & (sq_chords > inner * inner))
    distances = locations.compute_distances(rows[queries[undecided]], neighbors[undecided])
    is_kept[undecided] = distances <= radius
    # Sorting one combined key orders the pairs by query, and then by neighbor.
    keys = np.sort((queries * len(locations) + neighbors)[is_kept])
    queries, neighbors = np.divmod(keys, len(locations))
    offsets = queries.searchsorted(np.arange(len(rows) + 1))
    return [neighbors[start:stop] for start, stop in pairwise(offsets.tolist())]


def _list_set_indices(mask: np.uint64) -> list[int]:
    return [index for index in range(int(mask).bit_length()) if int(mask) >> index & 1]
