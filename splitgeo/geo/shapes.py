"""Decomposition, erosion and containment tests of lines and polygons."""

import numpy as np
import shapely
from shapely import GeometryType

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.threads import map_chunks

#: Containment is searched by size class. This is the ratio between consecutive classes.
SIZE_CLASS_RATIO = 4.0


def explode_parts(shapes: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return the non-empty single-part geometries, and the index in `shapes` of each."""
    shape_of_part = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= GeometryType.MULTIPOINT).any():
        shapes, parents = shapely.get_parts(shapes, return_index=True)
        shape_of_part = shape_of_part[parents]
    is_present = ~(shapely.is_empty(shapes) | shapely.is_missing(shapes))
    return shapes[is_present], shape_of_part[is_present]


def explode_paths(shapes: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Like `explode_parts`, but split polygons with holes into rings, so each part is one path."""
    parts, shape_of_part = explode_parts(shapes)
    has_holes = shapely.get_num_interior_rings(parts) > 0
    rings, parents = shapely.get_rings(parts[has_holes], return_index=True)
    paths = np.concatenate([parts[~has_holes], rings])
    shape_of_path = np.concatenate([shape_of_part[~has_holes], shape_of_part[has_holes][parents]])
    order = np.argsort(shape_of_path, kind="stable")
    return paths[order], shape_of_path[order]


def repair_degenerate(shapes: np.ndarray) -> np.ndarray:
    """Convert zero-length lines to points, and zero-area polygons to lines, in a copy."""
    rows = np.flatnonzero(shapely.area(shapes) == 0)
    rows = rows[~shapely.is_valid(shapes[rows])]
    shapes = shapes.copy()
    shapes[rows] = shapely.make_valid(shapes[rows])
    return shapes


def erode_shapes(shapes: np.ndarray, fraction: float) -> np.ndarray:
    """Buffer each polygon inward by `fraction` of its width. Other geometries are unchanged."""
    result = shapes.copy()
    areas = shapely.area(shapes)
    polygon_rows = np.flatnonzero(areas > 0)
    # The width is 4 * area / perimeter, which is the side length for a square.
    depths = fraction * 4 * areas[polygon_rows] / shapely.length(shapes[polygon_rows])

    def erode_chunk(start: int, stop: int) -> None:
        rows = polygon_rows[start:stop]
        polygons = shapes[rows]
        is_invalid = ~shapely.is_valid(polygons)
        polygons[is_invalid] = shapely.make_valid(polygons[is_invalid], method="structure")
        eroded = shapely.buffer(polygons, -depths[start:stop], join_style="mitre")
        result[rows] = np.where(shapely.is_empty(eroded), polygons, eroded)

    map_chunks(erode_chunk, len(polygon_rows), 5000, "Reading shapes")
    return result


def find_nested_pairs(shapes: np.ndarray, containers: Ints) -> tuple[Ints, Ints]:
    """Find the geometries with a part inside a polygon of `shapes[containers]`.

    Returns:
        The indices of the inner and of the outer geometries. All pairs with disjoint outlines are
        included, and some pairs whose outlines intersect.
    """
    container_parts, parents = explode_parts(shapes[containers])
    is_polygon = shapely.get_type_id(container_parts) == GeometryType.POLYGON
    polygons = container_parts[is_polygon]
    shape_of_polygon = containers[parents[is_polygon]]
    if len(polygons) == 0:
        return shape_of_polygon, shape_of_polygon
    parts, shape_of_part = explode_parts(shapes)
    inner, outer = _find_nested_boxes(shapely.bounds(parts), shapely.bounds(polygons))
    unique_outer = np.unique(outer)
    # force_2d makes copies. GEOS prepares a polygon in place, which would modify the user's.
    polygons[unique_outer] = shapely.force_2d(polygons[unique_outer])
    shapely.prepare(polygons[unique_outer])
    unique_inner, inverse = np.unique(inner, return_inverse=True)
    points = shapely.get_coordinates(shapely.point_on_surface(parts[unique_inner]))
    is_inside = shapely.intersects_xy(polygons[outer], points[inverse])
    return shape_of_part[inner[is_inside]], shape_of_polygon[outer[is_inside]]


def _find_nested_boxes(inner: Floats, outer: Floats) -> tuple[Ints, Ints]:
    """Find the pairs in which a box of `inner` lies strictly within a box of `outer`.

    The inner box's center then lies in the outer box inset by the inner box's half size. Insetting
    by a size class's minimum leaves few candidates among equal boxes, however much they overlap.
    """
    half_sizes = (inner[:, 2:] - inner[:, :2]) / 2
    with np.errstate(divide="ignore"):
        size_classes = np.floor(np.log(half_sizes.min(axis=1)) / np.log(SIZE_CLASS_RATIO))
    pairs = [np.empty((2, 0), dtype=np.intp)]
    for size_class in np.unique(size_classes):
        members = np.flatnonzero(size_classes == size_class)
        inset = half_sizes[members].min(axis=0)
        inset_boxes = outer + np.append(inset, -inset)
        nonempty = np.flatnonzero((inset_boxes[:, :2] < inset_boxes[:, 2:]).all(axis=1))
        if len(nonempty) == 0:
            continue
        centers = shapely.STRtree(shapely.points(inner[members, :2] + half_sizes[members]))
        for chunk in np.array_split(nonempty, len(nonempty) // 2000 + 1):  # Limits memory use.
            outer_hits, inner_hits = centers.query(shapely.box(*inset_boxes[chunk].T))
            candidates = np.array([members[inner_hits], chunk[outer_hits]])
            margins = (inner[candidates[0]] - outer[candidates[1]]) * (1, 1, -1, -1)
            pairs.append(candidates[:, (margins > 0).all(axis=1)])
    inner_indices, outer_indices = np.concatenate(pairs, axis=1)
    return inner_indices, outer_indices
