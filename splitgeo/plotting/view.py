"""The projection and extent of a map."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pyproj
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.domains.kinds import Domain
from splitgeo.geo.crs import get_ellipsoid, to_lonlat, transform
from splitgeo.geo.locations import Locations, get_plane
from splitgeo.geo.reproject import reproject

#: The margin around the data, as a fraction of the map's longer side.
MARGIN_FRACTION = 0.03
#: The minimum ratio of the map's shorter side to its longer side.
MIN_ASPECT_RATIO = 0.3
MAX_DOMAIN_POINTS = 20_000

type ShapesWithCRS = tuple[np.ndarray, pyproj.CRS | None]


@dataclass(frozen=True, eq=False)
class MapView:
    """Locations in the projection used for their grids, which has no seam inside regional data.

    Attributes:
        locations: The locations of the rows.
        blocks: The block outlines in their source CRS, if any.
        padding: The distance around the rows that the bounds must include.
        domain: The outline of the prediction domain in its source CRS, if any.
    """

    locations: Locations
    blocks: ShapesWithCRS | None = None
    padding: float = 0
    domain: ShapesWithCRS | None = None

    @cached_property
    def xy(self) -> Floats:
        return get_plane(self.locations).xy

    @property
    def crs(self) -> pyproj.CRS | None:
        return get_plane(self.locations).crs

    @property
    def geod(self) -> pyproj.Geod:
        """The ellipsoid of a georeferenced view."""
        return get_ellipsoid(cast(pyproj.CRS, self.crs))

    @property
    def world_outline(self) -> shapely.Geometry | None:
        """The outline of the Earth, if the projection was fitted to the data."""
        return get_plane(self.locations).world

    @cached_property
    def shapes(self) -> np.ndarray | None:
        """The projected geometries of the rows, or None if all are points."""
        shapes = self.locations.shapes
        return None if shapes is None else self.project(shapes, self.locations.crs)

    @cached_property
    def block_outlines(self) -> np.ndarray | None:
        """The projected outlines, or None if they overlap heavily, like feature clusters."""
        if self.blocks is None:
            return None
        outlines = self.project(*self.blocks)
        west, south, east, north = shapely.total_bounds(outlines)
        if shapely.area(outlines).sum() > 1.2 * (east - west) * (north - south):
            return None
        return outlines

    @cached_property
    def domain_outline(self) -> np.ndarray | None:
        return None if self.domain is None else self.project(*self.domain)

    @cached_property
    def bounds(self) -> Floats:
        """The west, south, east and north edges of the map."""
        plane = get_plane(self.locations)
        data_bounds = plane.bounds if self.shapes is None else shapely.total_bounds(self.shapes)
        padding = self.padding / plane.meters_per_unit
        low = data_bounds[:2] - padding
        high = data_bounds[2:] + padding
        if self.block_outlines is not None:
            # Limit the expansion, so that the data stays legible inside much larger blocks.
            block_bounds = shapely.total_bounds(self.block_outlines)
            max_expansion = (high - low).max() / 2 or np.inf
            low = np.fmin(low, np.maximum(block_bounds[:2], low - max_expansion))
            high = np.fmax(high, np.minimum(block_bounds[2:], high + max_expansion))
        if self.domain_outline is not None:
            vertices = shapely.get_coordinates(self.domain_outline)
            vertices = np.vstack([low, high, vertices[np.isfinite(vertices).all(axis=1)]])
            low = vertices.min(axis=0)
            high = vertices.max(axis=0)
        center = (low + high) / 2
        extent = (high - low).max()
        half_size = np.maximum(high - low, MIN_ASPECT_RATIO * extent) / 2 + MARGIN_FRACTION * extent
        if extent <= (0.01 if self.crs else 1e-12 * np.abs(center).max()):  # All rows coincide.
            half_size[:] = 500 if self.crs else max(1, 1e-9 * np.abs(center).max())
        return self._clip_to_world(np.concatenate([center - half_size, center + half_size]))

    @property
    def size(self) -> Floats:
        """The width and height of `bounds`."""
        return self.bounds[2:] - self.bounds[:2]

    def extend_south(self, height: float) -> MapView:
        """Return a copy with the south edge lowered by `height`. It shares the cached shapes."""
        bounds = self.bounds - (0, height, 0, 0)
        extended = copy.copy(self)
        vars(extended)["bounds"] = bounds
        return extended

    def crop(self, center: Floats, half_size: float) -> tuple[MapView, Ints]:
        """Return a square view around `center`, and the rows that it keeps, with a margin."""
        margin_size = 1.5 * half_size
        if self.shapes is None:
            is_kept = (np.abs(self.xy - center) <= margin_size).all(axis=1)
        else:
            box = shapely.box(*(center - margin_size), *(center + margin_size))
            is_kept = shapely.intersects(shapely.envelope(self.shapes), box)
        cropped = copy.copy(self)
        vars(cropped).update(
            bounds=np.append(center - half_size, center + half_size),
            xy=self.xy[is_kept],
            shapes=None if self.shapes is None else self.shapes[is_kept],
        )
        return cropped, np.flatnonzero(is_kept)

    def add_domain(self, domain: Domain) -> MapView:
        """Return a copy with the dissolved polygons of `domain`, or its points' concave hull."""
        polygons = self.project(domain.build_outline(), self.locations.crs)
        if len(polygons):
            outline = shapely.union_all(shapely.make_valid(polygons, method="structure"))
        else:
            xy = domain.prediction_locations.xy
            xy = np.random.default_rng(0).permutation(xy)[:MAX_DOMAIN_POINTS]
            points = self.project(shapely.points(xy), self.locations.crs)
            triangles = shapely.get_parts(shapely.delaunay_triangles(shapely.multipoints(points)))
            if len(triangles) == 0:
                return self
            perimeters = shapely.length(triangles)
            outline = shapely.coverage_union_all(triangles[perimeters <= 4 * np.median(perimeters)])
        return replace(self, domain=(np.array([outline]), self.crs))

    def project(self, shapes: np.ndarray, crs: pyproj.CRS | None) -> np.ndarray:
        """Project `shapes` from `crs`, densifying long edges and cutting them at the seam."""
        if crs is None or self.crs is None or crs == self.crs:
            return shapes
        extent = np.ptp(get_plane(self.locations).bounds.reshape(2, 2), axis=0).max()
        projected = transform_shapes(shapes, crs, self.crs, extent / 50)
        if crs.is_geographic:
            # A tiny buffer rejoins the parts of a polygon that was cut at the antimeridian.
            is_cut = (np.abs(shapely.bounds(shapes)[:, ::2]) == 180).any(axis=1)
            is_cut &= shapely.get_dimensions(shapes) == 2
            projected[is_cut] = shapely.buffer(projected[is_cut], extent * 1e-6, join_style="mitre")
        return projected

    def build_lattice(self, step: float) -> tuple[Floats, Floats, Floats]:
        """Cover the bounds with nodes about `step` apart. Return x, y and the row-major nodes."""
        west, south, east, north = self._clip_to_world(self.bounds)
        x = np.linspace(west, east, int((east - west) / step) + 2)
        y = np.linspace(south, north, int((north - south) / step) + 2)
        return x, y, np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)

    def to_lonlat(self, xy: Floats) -> Floats:
        """Convert map coordinates to degrees, with NaN outside the projection's valid area."""
        lonlat = to_lonlat(xy, cast(pyproj.CRS, self.crs))
        return np.where(np.isfinite(lonlat), lonlat, np.nan)

    def compute_ground_scale(self, xy: Floats) -> Floats:
        """Return the ground meters per map unit along the x axis at each point of `xy`."""
        step = self.size[0] * 1e-4
        offset = np.array([step, 0])
        starts = self.to_lonlat(xy - offset).T.tolist()
        ends = self.to_lonlat(xy + offset).T.tolist()
        return np.array(self.geod.inv(*starts, *ends)[2]) / (2 * step)

    def _clip_to_world(self, bounds: Floats) -> Floats:
        if self.world_outline is None:
            return bounds
        low, high = shapely.bounds(self.world_outline).reshape(2, 2)
        return bounds.reshape(2, 2).clip(low, high).ravel()


def transform_shapes(
    shapes: np.ndarray, source_crs: pyproj.CRS, target_crs: pyproj.CRS, max_extent: float
) -> np.ndarray:
    """Transform `shapes`, densifying and cutting only those whose result exceeds `max_extent`."""
    transformed = shapely.transform(shapes, lambda xy: transform(xy, source_crs, target_crs))
    is_large = ~(compute_extents(transformed) <= max_extent)  # True for NaN.
    transformed[is_large] = reproject(shapes[is_large], source_crs, target_crs)
    return transformed


def compute_extents(shapes: np.ndarray) -> Floats:
    """Return the longer side of each shape's bounding box."""
    west, south, east, north = shapely.bounds(shapes).T
    return np.maximum(east - west, north - south)
