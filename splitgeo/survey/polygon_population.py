"""Points drawn from polygons, uniformly by area on the ellipsoid.

The polygons are triangulated in their own CRS. Ground area per unit of that CRS is linear on a
small triangle, so a uniform point is a mixture of three Dirichlet distributions, one per vertex.
"""

from collections.abc import Hashable, Mapping

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError
from splitgeo.data.containers import Container
from splitgeo.domains.areas import compute_area_scales
from splitgeo.geo.crs import get_ellipsoid
from splitgeo.geo.locations import Locations
from splitgeo.geo.shapes import explode_parts
from splitgeo.survey import columns
from splitgeo.survey.raster_population import SQUARE_METERS_PER_HECTARE

#: Meters. Linear interpolation has a relative error near (this / Earth's radius)² / 8 = 3e-5.
MAX_EDGE_LENGTH = 100_000


class PolygonPopulation:
    """A continuous area, with infinitely many units.

    Args:
        table: The polygons' rows, whose columns are copied to the points.
        locations: Their geometries.
        regions: Each stratum's geometry, by label. They must not overlap.
    """

    def __init__(self, table: Container, locations: Locations, regions: pd.Series) -> None:
        if locations.crs is None or not locations.is_georeferenced:
            raise InputError(
                "The population's polygons have no georeferenced CRS, so their area is unknown.",
                "Pass a GeoSeries or GeoDataFrame, and set its CRS with set_crs.",
            )
        self.table = table
        self.locations = locations
        self._meshes = {}
        for label, region in regions[shapely.area(regions.to_numpy()) > 0].items():
            triangles = _triangulate_region(region, locations.crs)
            self._meshes[label] = triangles, _compute_vertex_areas(triangles, locations.crs)
        areas = [vertex_areas.sum() for _, vertex_areas in self._meshes.values()]
        index = pd.Index(list(self._meshes), name=columns.STRATUM)
        self.strata = pd.DataFrame({"area": areas, "unit_count": np.inf}, index)
        if 0 in areas:
            raise InputError(
                f"The population lies outside the valid range of the CRS {locations.crs.name!r}.",
                "Correct the CRS with set_crs(allow_override=True).",
            )

    def draw_candidates(self, counts: Mapping[Hashable, int], seed: int) -> gpd.GeoDataFrame:
        """Draw independent points. Each has the columns of the first polygon that contains it."""
        rng = np.random.default_rng(seed)
        sizes = np.array([counts[label] for label in self.strata.index])
        meshes = zip(self._meshes.values(), sizes, strict=True)
        xy = np.vstack([_draw_points(*mesh, size, rng) for mesh, size in meshes])
        points = shapely.points(xy)
        # Rounding error can leave a point outside every polygon, so the nearest one is the default.
        shapes = shapely.make_valid(self.locations.wrapped_shapes, method="structure")
        shape_indices, point_indices = shapely.STRtree(points).query(shapes, "intersects")
        rows = np.full(len(points), len(shapes))
        np.minimum.at(rows, point_indices, shape_indices)
        is_outside = rows == len(shapes)
        rows[is_outside] = shapely.STRtree(shapes).nearest(points[is_outside])
        sample = self.table.take(rows).get_features().reset_index(drop=True)
        sample[columns.STRATUM] = self.strata.index.repeat(sizes)
        sample[columns.INCLUSION_PROBABILITY] = 0.0
        sample[columns.DESIGN_WEIGHT] = np.repeat(self.strata["area"].to_numpy() / sizes, sizes)
        return gpd.GeoDataFrame(sample, geometry=points, crs=self.locations.crs)


def _triangulate_region(region: shapely.Geometry, crs: pyproj.CRS) -> Floats:
    """Return (n, 3, 2) vertices of triangles with no edge over `MAX_EDGE_LENGTH`."""
    parts, _ = explode_parts(np.array([region]))
    meshes = shapely.constrained_delaunay_triangles(parts[shapely.area(parts) > 0])
    triangles = shapely.get_coordinates(meshes).reshape(-1, 4, 2)[:, :3]
    meters_per_unit = crs.axis_info[0].unit_conversion_factor
    if crs.is_geographic:
        meters_per_unit *= get_ellipsoid(crs).a
    finished = []
    while len(triangles):
        lengths = np.linalg.norm(np.roll(triangles, -1, axis=1) - triangles, axis=2)
        is_large = lengths.max(axis=1) * meters_per_unit > MAX_EDGE_LENGTH
        finished.append(triangles[~is_large])
        # Rotate the vertices so that the longest edge is first, and bisect it.
        order = (lengths[is_large].argmax(axis=1) + np.arange(3)[:, None]) % 3
        start, end, apex = triangles[np.flatnonzero(is_large), order]
        middle = (start + end) / 2
        halves = np.stack([start, middle, apex], axis=1), np.stack([middle, end, apex], axis=1)
        triangles = np.concatenate(halves)
    return np.concatenate(finished)


def _compute_vertex_areas(triangles: Floats, crs: pyproj.CRS) -> Floats:
    """Return the (n, 3) hectares of each vertex's mixture component."""
    # These quadrature nodes are exact for quadratics, and avoid the edges of the CRS's range.
    nodes = (triangles + triangles.mean(axis=1, keepdims=True)) / 2
    node_scales = compute_area_scales(nodes.reshape(-1, 2), crs).reshape(-1, 3)
    vertex_scales = np.maximum(2 * node_scales - node_scales.mean(axis=1, keepdims=True), 0)
    planar_areas = np.abs(np.linalg.det(triangles[:, 1:] - triangles[:, :1])) / 2
    return planar_areas[:, None] * vertex_scales / 3 / SQUARE_METERS_PER_HECTARE


def _draw_points(
    triangles: Floats, vertex_areas: Floats, count: int, rng: np.random.Generator
) -> Floats:
    probabilities = vertex_areas.ravel() / vertex_areas.sum()
    components = rng.choice(len(probabilities), count, p=probabilities)
    triangle_indices, vertex_indices = np.divmod(components, 3)
    weights = rng.standard_gamma(1 + np.eye(3)[vertex_indices])
    weights /= weights.sum(axis=1, keepdims=True)
    return np.einsum("ij,ijk->ik", weights, triangles[triangle_indices])
