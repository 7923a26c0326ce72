"""Geometries in a grid's cell coordinates, independent of its CRS and orientation."""

from dataclasses import dataclass

import numpy as np
import pyproj
import shapely

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.geo.antimeridian import wrap_longitudes
from splitgeo.geo.locations import Locations
from splitgeo.geo.reproject import reproject
from splitgeo.geo.shapes import explode_parts
from splitgeo.rasters.grid import RasterGrid, RasterShape, RasterWindow

#: A line is buffered to this width, in cells, so that its area in a cell measures its length.
LINE_WIDTH = 1e-3
#: A vertex within this many cells of a cell edge is snapped to it, to avoid slivers.
SNAP_TOLERANCE = 1e-6
#: Polygons are shifted by this many cells, so a center on a shared edge is in only one of them.
EDGE_OFFSET = 1e-7, 3e-7
#: A raster with a longer perimeter is in a world projection, which is defined everywhere.
MAX_REGIONAL_PERIMETER_METERS = 40e6
#: The relative change in a continent-sized polygon's area from piecewise linear reprojection.
REPROJECTION_TOLERANCE = 1e-3
#: Polygons with more vertices are subdivided, since each block traverses all of them.
MAX_VERTEX_COUNT = 1000


@dataclass(frozen=True, eq=False)
class Footprints:
    """The polygons that intersect a grid, in grid positions, with the data row of each."""

    grid: RasterGrid
    polygons: np.ndarray
    row_indices: Ints

    @classmethod
    def from_locations(cls, locations: Locations, grid: RasterGrid) -> Footprints:
        """Convert geometries of any type. A point becomes its cell, and a line a thin strip."""
        parts, row_indices = _transform_to_grid(locations, grid)
        polygons = _convert_to_polygons(parts)
        is_on_grid = shapely.intersects(polygons, shapely.box(0, 0, *grid.shape[::-1]))
        return cls(grid, polygons[is_on_grid], row_indices[is_on_grid])

    def group_by_window(self, shape: RasterShape) -> list[tuple[RasterWindow, Ints]]:
        """Return each window of `shape`, cropped to its polygons, with those polygons' indices."""
        windows = self.grid.list_windows(shape)
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in windows])
        pairs = shapely.STRtree(self.polygons).query(shapely.box(*boxes.T), "intersects")
        window_indices, starts = np.unique(pairs[0], return_index=True)
        members_by_window = np.split(pairs[1], starts[1:])
        bounds = shapely.bounds(self.polygons)
        groups = []
        for box, members in zip(boxes[window_indices], members_by_window, strict=False):
            lower = np.floor(bounds[members, :2].min(axis=0))
            upper = np.ceil(bounds[members, 2:].max(axis=0))
            left, top = np.maximum(lower, box[:2]).astype(int)
            right, bottom = np.minimum(upper, box[2:]).astype(int)
            if left < right and top < bottom:
                groups.append(((slice(top, bottom), slice(left, right)), members))
        return groups

    def subdivide(self, block_size: int) -> Footprints:
        """Bisect polygons along block edges, until each has few vertices or is in one block."""
        polygons = self.polygons
        row_indices = self.row_indices
        while True:
            bounds = shapely.bounds(polygons) / block_size
            boxes = np.hstack([np.floor(bounds[:, :2]), np.ceil(bounds[:, 2:])])
            spans = boxes[:, 2:] - boxes[:, :2]
            is_split = shapely.get_num_coordinates(polygons) > MAX_VERTEX_COUNT
            is_split &= spans.max(axis=1) > 1
            if not is_split.any():
                return Footprints(self.grid, polygons, row_indices)
            indices = np.flatnonzero(is_split)
            axes = spans[indices].argmax(axis=1)
            middles = boxes[indices, axes] + spans[indices, axes] // 2
            upper_boxes = boxes.copy()
            upper_boxes[indices, axes] = middles
            boxes[indices, axes + 2] = middles
            halves = np.vstack([boxes[indices], upper_boxes[indices]]) * block_size
            indices = np.tile(indices, 2)
            parts, parents = _intersect_polygons(polygons[indices], shapely.box(*halves.T))
            polygons = np.concatenate([polygons[~is_split], parts])
            row_indices = np.concatenate([row_indices[~is_split], row_indices[indices[parents]]])

    def compute_mask(self, window: RasterWindow) -> Bools:
        """Return whether each cell of `window` is centered in a polygon."""
        from rasterio import Affine
        from rasterio.features import geometry_mask

        rows, columns = window
        shape = rows.stop - rows.start, columns.stop - columns.start
        bounds = columns.start, rows.start, columns.stop, rows.stop
        clipped = shapely.clip_by_rect(self.polygons, *bounds)
        clipped = clipped[~shapely.is_empty(clipped)]
        if len(clipped) == 0:
            return np.zeros(shape, dtype=bool)
        transform = Affine.translation(*np.add(bounds[:2], EDGE_OFFSET))
        return geometry_mask(clipped, shape, transform, invert=True)

    def find_cells(self) -> Ints:
        """Return the (3, n) data row, grid row and grid column of cells centered in a polygon."""
        cells = [np.empty((3, 0), dtype=np.intp)]
        shapely.prepare(self.polygons)
        for (rows, columns), members in self.group_by_window((1024, 1024)):
            for member in members:
                polygon = self.polygons[member]
                left, top, right, bottom = map(int, polygon.bounds)
                y = np.arange(max(top, rows.start), min(bottom + 1, rows.stop))
                x = np.arange(max(left, columns.start), min(right + 1, columns.stop))
                # The offsets assign a center on a shared edge to exactly one polygon.
                is_inside = shapely.contains_xy(polygon, x + 0.5 + 1e-10, y[:, None] + 0.5 + 3e-10)
                y_indices, x_indices = is_inside.nonzero()
                row_indices = np.full(len(y_indices), self.row_indices[member])
                cells.append(np.array([row_indices, y[y_indices], x[x_indices]]))
        return np.concatenate(cells, axis=1)


def compute_overlap_fractions(locations: Locations, grid: RasterGrid) -> Floats:
    """Return the fraction of each row's ground area, length or points that lies on the grid."""
    parts, part_rows = _transform_to_grid(locations, grid)
    extent = shapely.box(0, 0, *grid.shape[::-1])
    dimensions = shapely.get_dimensions(locations.geometries)
    clipped = shapely.transform(shapely.intersection(parts, extent), grid.to_xy)
    # Both measures use one ellipsoid, because a raster's may be a sphere, as in MODIS.
    ellipsoid = None if grid.crs is None else grid.crs.get_geod()
    overlaps = _measure_rows(clipped, part_rows, dimensions, grid.crs, ellipsoid)
    shapes = _make_valid(locations.geometries if locations.shapes is None else locations.shapes)
    row_indices = np.arange(len(shapes))
    totals = _measure_rows(shapes, row_indices, dimensions, locations.crs, ellipsoid)
    # A degenerate geometry has no measure. It counts as on the grid if its cells do.
    fractions = np.divide(overlaps, totals, out=np.ones(len(totals)), where=totals > 0)
    is_clipped = np.isin(row_indices, part_rows[~shapely.covers(extent, parts)])
    fractions[~is_clipped & (fractions > 1 - REPROJECTION_TOLERANCE)] = 1
    return np.minimum(fractions, 1)


def clip_to_grid(locations: Locations, grid: RasterGrid) -> tuple[Footprints, Floats]:
    """Return the parts of polygons that are on the grid, and each row's square meters off it."""
    parts, part_rows = _transform_to_grid(locations, grid)
    parts, parents = _intersect_polygons(parts, shapely.box(0, 0, *grid.shape[::-1]))
    part_rows = part_rows[parents]
    shapes = _make_valid(locations.geometries if locations.shapes is None else locations.shapes)
    projected = shapes
    if locations.crs is not None and grid.crs is not None:
        projected = _make_valid(reproject(shapes, locations.crs, grid.crs))
    # Planar areas identify the rows that are wholly on the grid, free of geodetic approximations.
    cell_counts = np.bincount(part_rows, shapely.area(parts), len(shapes))
    differences = shapely.area(projected) / abs(grid.transform.determinant) - cell_counts
    tolerances = SNAP_TOLERANCE * np.bincount(part_rows, shapely.length(parts), len(shapes))
    is_clipped = ~(np.abs(differences) < tolerances)

    ellipsoid = None if grid.crs is None else grid.crs.get_geod()
    dimensions = np.full(len(shapes), 2)
    rows = np.flatnonzero(is_clipped)
    inner_parts = shapely.transform(parts[is_clipped[part_rows]], grid.to_xy)
    inner_rows = part_rows[is_clipped[part_rows]]
    totals = _measure_rows(shapes[rows], rows, dimensions, locations.crs, ellipsoid)
    overlaps = _measure_rows(inner_parts, inner_rows, dimensions, grid.crs, ellipsoid)
    scale = grid.cell_area / abs(grid.transform.determinant) if ellipsoid is None else 1
    return Footprints(grid, parts, part_rows), np.maximum(totals - overlaps, 0.0) * scale


def _intersect_polygons(
    shapes: np.ndarray, boxes: np.ndarray | shapely.Polygon
) -> tuple[np.ndarray, Ints]:
    """Return the polygons of the intersections, and the index in `shapes` of each."""
    parts, parents = explode_parts(shapely.intersection(shapes, boxes))
    has_area = shapely.area(parts) > 0
    return parts[has_area], parents[has_area]


def _measure_rows(
    shapes: np.ndarray,
    row_indices: Ints,
    dimensions: Ints,
    crs: pyproj.CRS | None,
    ellipsoid: pyproj.Geod | None,
) -> Floats:
    """Return each row's point count, ground length or ground area, for `dimensions` 0, 1 or 2."""
    parts, shape_indices = explode_parts(shapes)
    part_rows = row_indices[shape_indices]
    part_dimensions = shapely.get_dimensions(parts)
    lines = parts[part_dimensions == 1]
    polygons = parts[part_dimensions == 2]
    lengths = shapely.length(lines)
    if crs is not None and ellipsoid is not None:
        geographic = pyproj.CRS(proj="longlat", a=ellipsoid.a, b=ellipsoid.b)
        lengths = [ellipsoid.geometry_length(line) for line in reproject(lines, crs, geographic)]
        polygons = reproject(polygons, crs, pyproj.CRS(proj="cea", a=ellipsoid.a, b=ellipsoid.b))
    measures = np.ones(len(parts))
    measures[part_dimensions == 1] = lengths
    measures[part_dimensions == 2] = shapely.area(polygons)
    measures[part_dimensions != dimensions[part_rows]] = 0
    return np.bincount(part_rows, measures, len(dimensions))


def _transform_to_grid(locations: Locations, grid: RasterGrid) -> tuple[np.ndarray, Ints]:
    """Return the single-part geometries near the grid, in grid positions, and their data rows."""
    shapes = locations.geometries if locations.shapes is None else locations.shapes
    if locations.crs is not None and grid.crs is not None and locations.crs != grid.crs:
        shapes = _clip_and_reproject(shapes, locations.crs, grid.crs, grid.footprint)
    parts, part_rows = explode_parts(_make_valid(shapes))
    left, _, right, _ = shapely.bounds(parts).T
    west = grid.corners[:, 0].min()
    east = grid.corners[:, 0].max()
    transformed = []
    row_indices = []
    for x_shift in np.unique([-grid.longitude_period, 0, grid.longitude_period]):
        is_near = (right + x_shift >= west) & (left + x_shift <= east)
        transformed.append(_to_positions(parts[is_near], x_shift, grid))
        row_indices.append(part_rows[is_near])
    return np.concatenate(transformed), np.concatenate(row_indices)


def _clip_and_reproject(
    shapes: np.ndarray, source: pyproj.CRS, target: pyproj.CRS, footprint: shapely.Polygon
) -> np.ndarray:
    """Reproject to a raster's CRS, first clipping geometries that extend far beyond `footprint`.

    A local projection is undefined or discontinuous far from its region.
    """
    projected = reproject(shapes, source, target)
    geographic = target.geodetic_crs
    region = footprint.buffer(footprint.length / 50, join_style="mitre")
    perimeter = region.length * target.axis_info[0].unit_conversion_factor
    is_regional = perimeter < MAX_REGIONAL_PERIMETER_METERS
    if not (target.is_projected and is_regional and geographic is not None):
        return projected
    bounds = shapely.bounds(projected)
    west, south, east, north = region.bounds
    is_far = ~((bounds[:, :2] > (west, south)) & (bounds[:, 2:] < (east, north))).all(axis=1)
    if not is_far.any():
        return projected
    geographic_region = reproject(np.array([region]), target, geographic)[0]
    if np.isfinite(geographic_region.area):
        far_shapes = _make_valid(wrap_longitudes(reproject(shapes[is_far], source, geographic)))
        clipped = shapely.intersection(far_shapes, geographic_region)
        projected[is_far] = reproject(clipped, geographic, target)
    return projected


def _make_valid(shapes: np.ndarray) -> np.ndarray:
    """Repair invalid geometries. Those with non-finite projected coordinates become None."""
    shapes = shapes.copy()
    shapes[~np.isfinite(shapely.bounds(shapes)).all(axis=1)] = None
    is_invalid = ~shapely.is_valid(shapes)
    shapes[is_invalid] = shapely.make_valid(shapes[is_invalid], method="structure")
    return shapes


def _to_positions(parts: np.ndarray, x_shift: float, grid: RasterGrid) -> np.ndarray:
    def transform_vertices(xy: Floats) -> Floats:
        positions = grid.to_positions(np.add(xy, (x_shift, 0)))
        rounded = positions.round()
        return np.where(np.abs(positions - rounded) < SNAP_TOLERANCE, rounded, positions)

    return shapely.transform(parts, transform_vertices)


def _convert_to_polygons(parts: np.ndarray) -> np.ndarray:
    """Replace each point by its cell, and each line by a strip."""
    parts = parts.copy()
    dimensions = shapely.get_dimensions(parts)
    corners = np.floor(shapely.bounds(parts[dimensions == 0])[:, :2])
    parts[dimensions == 0] = shapely.box(*corners.T, *corners.T + 1)
    parts[dimensions == 1] = shapely.buffer(parts[dimensions == 1], LINE_WIDTH / 2, quad_segs=1)
    return parts
