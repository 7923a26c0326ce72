"""The polygons of the buffer zone around held-out rows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from contourpy import contour_generator

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.geo.locations import LEAF_SIZE, get_plane
from splitgeo.index.kdtree import build_tree
from splitgeo.index.search import PointSets
from splitgeo.plotting.marks import rasterize_points
from splitgeo.plotting.view import MapView, compute_extents

MAX_SOURCE_POINTS = 200_000
#: The number of consecutive lattice nodes that one query can exclude from the search.
NODES_PER_GROUP = 8


class NodeGroups(NamedTuple):
    """The finite lattice nodes, in consecutive groups that each have a bounding ball."""

    nodes: Floats
    is_finite: Bools
    centers: Floats
    radii: Floats

    @classmethod
    def from_nodes(cls, nodes: Floats) -> NodeGroups:
        """Group the columns of the (dimensions, n) `nodes`."""
        nodes = np.ascontiguousarray(nodes)
        is_finite = np.isfinite(nodes).all(axis=0)
        nodes = nodes.compress(is_finite, axis=1)
        padded = np.pad(nodes, [(0, 0), (0, -nodes.shape[1] % NODES_PER_GROUP)])
        members = [padded[:, offset::NODES_PER_GROUP] for offset in range(NODES_PER_GROUP)]
        centers = members[NODES_PER_GROUP // 2]
        sq_radii = np.max([np.square(member - centers).sum(axis=0) for member in members], axis=0)
        return cls(nodes, is_finite, centers, np.sqrt(sq_radii))

    def compute_distances(self, sources: Floats, max_distance: float) -> Floats:
        """Return each node's distance to the nearest of `sources`, capped at `max_distance`."""
        distances = np.full(len(self.is_finite), max_distance)
        if sources.size == 0:
            return distances
        index = PointSets(build_tree(sources, LEAF_SIZE))
        sq_limits = (max_distance + self.radii) ** 2
        is_near = index.find_nearest(self.centers, max_sq_distance=sq_limits)[0] >= 0
        candidates = np.flatnonzero(is_near.repeat(NODES_PER_GROUP)[: self.nodes.shape[1]])
        queries = self.nodes.take(candidates, axis=1)
        _, sq_distances = index.find_nearest(queries, max_sq_distance=max_distance**2)
        distances[np.flatnonzero(self.is_finite)[candidates]] = np.sqrt(sq_distances)
        return distances


def build_buffer_zone(
    view: MapView, row_folds: Ints, radius: float, units_per_point: float
) -> np.ndarray:
    """Return polygons, in map coordinates, covering the area within `radius` of held-out rows.

    `row_folds` has the fold that holds out each row, or -1. With several folds, the zone is the
    area within `radius` of at least two, where a row of one is buffered in another.

    The polygons are a contour of the scheme's distance metric, evaluated from each lattice node
    to the nearest row. This is valid in any projection, at a pole and across the antimeridian, and
    its cost depends on the figure size. The boundary error is well below one typographic point.
    """
    map_radius = radius / get_plane(view.locations).meters_per_unit
    step = float(np.clip(map_radius / 5, units_per_point / 2, units_per_point))
    x, y, nodes = view.build_lattice(step)
    chord = float(np.mean(view.locations.metric.get_chord_bounds(radius)))
    max_distance = 1.2 * chord + 4 * step * radius / map_radius
    groups = NodeGroups.from_nodes(_embed_points(view, nodes))

    def compute_distances(is_source: Bools) -> Floats:
        sources = _embed_points(view, _sample_source_points(view, is_source, step))
        return groups.compute_distances(sources[:, np.isfinite(sources).all(axis=0)], max_distance)

    is_held_out = row_folds >= 0
    bit_count = int(row_folds.max()).bit_length()
    distances = np.full(len(nodes), max_distance) if bit_count else compute_distances(is_held_out)
    # Two folds differ in some bit, so this gives the distance to the second nearest fold.
    for bit in range(bit_count):
        has_bit = (row_folds >> bit) & 1 == 1
        to_zeros = compute_distances(is_held_out & ~has_bit)
        to_ones = compute_distances(is_held_out & has_bit)
        distances = np.minimum(distances, np.maximum(to_zeros, to_ones))

    contours = contour_generator(x, y, distances.reshape(len(y), -1), fill_type="OuterOffset")
    polygons = []
    for vertices, offsets in zip(*contours.filled(-1, chord), strict=True):
        shell, *holes = (vertices[start:stop] for start, stop in pairwise(offsets))
        polygons.append(shapely.Polygon(shell, holes))
    zone = np.array(polygons, dtype=object)
    if view.shapes is None or bit_count:
        return zone
    # Distances were measured from boundaries, which leaves a hole in each large polygon.
    shapes = view.shapes[is_held_out]
    is_large = compute_extents(shapes) > max(map_radius, 2 * units_per_point)
    interiors = shapes[is_large & (shapely.area(shapes) > 0)]
    union = shapely.union_all(shapely.make_valid(np.append(zone, interiors), method="structure"))
    return shapely.get_parts(union)


def _sample_source_points(view: MapView, is_held_out: Bools, step: float) -> Floats:
    """Return the held-out points, or points along their boundaries, at the lattice resolution."""

    def thin_points(xy: Floats) -> Floats:
        if len(xy) <= MAX_SOURCE_POINTS:
            return xy
        index_image = rasterize_points(xy, view.bounds, step / 2)
        return xy[index_image[index_image >= 0]]

    if view.shapes is None:
        return thin_points(view.xy[is_held_out])
    shapes = view.shapes[is_held_out]
    chunk_count = int(shapely.length(shapes).sum() / step / 2e6) + 1
    vertices = [
        thin_points(shapely.get_coordinates(shapely.segmentize(chunk, step)))
        for chunk in np.array_split(shapes, chunk_count)
    ]
    return thin_points(np.concatenate(vertices))


def _embed_points(view: MapView, xy: Floats) -> Floats:
    """Convert map coordinates to the (dimensions, n) Euclidean embedding of the metric."""
    coordinates = view.to_lonlat(xy) if view.locations.is_geodesic else xy
    return view.locations.metric.embed(coordinates)
