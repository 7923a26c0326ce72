"""Geometries in degrees that cross the antimeridian (or 0° in 0-360 data) or enclose a pole."""

from functools import reduce

import numpy as np
import pyproj
import shapely

from splitgeo.base.arrays import Floats
from splitgeo.geo.shapes import explode_parts

#: Degrees of longitude. An edge crosses the antimeridian if 360 minus its span is less than this.
MAX_CROSSING_SPAN = 60.0
#: Degrees. A box written from west to east is taken literally if its height, or the longitude
#: range that it omits, exceeds this.
MAX_CROSSING_BOX_SIZE = 30.0
#: Degrees. A box that exceeds both sizes is taken literally, whatever its orientation.
MIN_GLOBAL_WIDTH = 355.0
MIN_GLOBAL_HEIGHT = 60.0
#: Beyond this latitude, a crossing edge is short on the ground whatever its span in degrees.
POLAR_LATITUDE = 85.0
DEGREE_TOLERANCE = 1e-6


def repair_antimeridian(shapes: np.ndarray, crs: pyproj.CRS | None) -> np.ndarray:
    """Split geometries that cross the antimeridian, and close rings around a pole over that pole.

    The results are correct as planar geometries. All other geometries are unchanged.

    >>> boxes = np.array([shapely.box(177, 0, -178, 1), shapely.box(-130, -40, 150, 60)])
    >>> shapely.area(repair_antimeridian(boxes, pyproj.CRS(4326)))
    array([5.0e+00, 2.8e+04])
    """
    if crs is None or not crs.is_geographic:
        return shapes
    left, _, right, _ = shapely.bounds(shapes).T
    repaired = shapes.copy()
    for row in np.flatnonzero(right - left > 180):
        parts = explode_parts(shapes[row : row + 1])[0]
        unwrapped = [_unwrap_part(part, MAX_CROSSING_SPAN) for part in parts]
        if any(new is not old for new, old in zip(unwrapped, parts, strict=True)):
            repaired[row] = _split_and_wrap(unwrapped, get_longitude_origin(left[row], right[row]))
    return repaired


def get_longitude_origin(min_longitude: float, max_longitude: float) -> float:
    """Return the western limit of the convention that these longitudes use: 0 or -180."""
    return 0 if min_longitude >= 0 and max_longitude > 180 + DEGREE_TOLERANCE else -180


def wrap_longitudes(shapes: np.ndarray, west: float = -180, *, dense: bool = False) -> np.ndarray:
    """Translate and split geometries so that they lie between `west` and `west + 360`.

    Args:
        shapes: Geometries in degrees that are correct as planar geometries, unless `dense`.
        west: The western limit of the result.
        dense: Whether all true edges are short, so that any edge over 180° is a crossing.
    """
    left, _, right, _ = shapely.bounds(shapes).T
    shifts = 360 * np.floor(((left + right) / 2 - west) / 360)
    fits = (left - shifts >= west) & (right - shifts <= west + 360)
    if dense:
        fits &= right - left <= 180
    wrapped = shapes.copy()
    for shift in np.unique(shifts[fits & (shifts != 0)]):
        has_shift = fits & (shifts == shift)
        wrapped[has_shift] = _translate_east(shapes[has_shift], -shift)
    for row in np.flatnonzero(~fits & np.isfinite(shifts)):
        parts = list(explode_parts(shapes[row : row + 1])[0])
        if dense:
            parts = [_unwrap_part(part, 180) for part in parts]
        wrapped[row] = _split_and_wrap(parts, west)
    return wrapped


def _unwrap_part(part: shapely.Geometry, max_span: float) -> shapely.Geometry:
    """Make a single-part geometry's longitudes continuous. Return `part` itself if they are."""
    is_polygon = isinstance(part, shapely.Polygon)
    paths = shapely.get_rings(part) if is_polygon else [part]
    lines = [shapely.get_coordinates(path) for path in paths]
    crossings = [_count_crossings(line, max_span, is_polygon) for line in lines]
    if not any(counts.any() for counts in crossings):
        return part
    lines = [
        line + np.outer(counts, (360, 0)) for line, counts in zip(lines, crossings, strict=True)
    ]
    if not is_polygon:
        return shapely.LineString(lines[0])
    shell, *holes = map(_polygonize_ring, lines)
    hole_copies = (_translate_east(hole, shift) for hole in holes for shift in (-360, 0, 360))
    return reduce(shapely.difference, hole_copies, shell)


def _count_crossings(line: Floats, max_span: float, is_ring: bool) -> Floats:
    """Return the net count of eastward antimeridian crossings up to each vertex of `line`."""
    lon, lat = line.T
    steps = np.diff(lon)
    crossing_spans = 360 - np.abs(steps)
    min_abs_lat = np.minimum(np.abs(lat[1:]), np.abs(lat[:-1]))
    # Near a pole, only the top or bottom edge of a larger geometry is taken literally.
    may_cross = (np.diff(lat) != 0) | (np.abs(lat).min() > POLAR_LATITUDE)
    is_polar = (min_abs_lat > POLAR_LATITUDE) & may_cross
    crosses = crossing_spans >= -DEGREE_TOLERANCE
    crosses &= crossing_spans < np.where(is_polar, 180, max_span)
    if max_span < 180:
        crosses &= min_abs_lat < 90 - DEGREE_TOLERANCE
    # An edge of 360° is a parallel, unless the line reaches the antimeridian and continues past it.
    adjacent_steps = np.array([np.roll(steps, 1), np.roll(steps, -1)])
    is_meridian = np.abs(adjacent_steps) <= DEGREE_TOLERANCE
    continues = (adjacent_steps * steps < 0) & (np.abs(adjacent_steps) < max_span) & ~is_meridian
    crosses &= (crossing_spans > DEGREE_TOLERANCE) | continues.all(axis=0)
    counts = np.append(0, np.cumsum(-np.sign(steps) * crosses))
    if not is_ring or not crosses.any():
        return counts
    if counts[-1]:
        # A ring around a pole has short edges. A wide triangle, or a band on one base, does not.
        is_long = ~is_polar & (np.abs(steps) > 2 * max_span)
        is_literal = bool(np.where(crosses, is_meridian.all(axis=0), is_long).any())
    else:
        is_literal = _is_wide_box(line)
    return np.zeros_like(counts) if is_literal else counts


def _is_wide_box(ring: Floats) -> bool:
    """Return whether a ring is like box(-170, -60, 170, 60), and not box(170, -60, -170, 60)."""
    width, height = np.ptp(ring, axis=0)
    polygon = shapely.Polygon(ring)
    if not np.isclose(polygon.area, width * height, rtol=1e-9):
        return False
    # Shapefiles store every ring clockwise, but a sliver this tall is rarely intended.
    if height > MIN_GLOBAL_HEIGHT and width > MIN_GLOBAL_WIDTH:
        return True
    return bool(polygon.exterior.is_ccw and max(height, 360 - width) > MAX_CROSSING_BOX_SIZE)


def _polygonize_ring(ring: Floats) -> shapely.Geometry:
    """Return the interior of an unwrapped ring, including the nearer pole if it spans 360°."""
    lon, lat = ring.T
    span = lon[-1] - lon[0]
    if abs(span) > 180:
        pole = np.copysign(90, np.trapezoid(lat, lon) / span)
        # Start at the vertex nearest to the pole, so that the closing edges intersect no other.
        start = np.argmax(lat[:-1] * pole)
        ring = np.vstack([ring[start:-1], ring[: start + 1] + np.array([span, 0])])
        ring = np.vstack([ring, (ring[-1, 0], pole), (ring[0, 0], pole)])
    polygon = shapely.make_valid(shapely.Polygon(ring), method="structure")
    return _translate_east(polygon, -360 * round((ring[:, 0].min() + ring[:, 0].max()) / 720))


def _split_and_wrap(parts: list[shapely.Geometry], west: float) -> shapely.Geometry:
    """Return the union of unwrapped `parts`, wrapped to lie between `west` and `west + 360`."""
    window = shapely.box(west, -91, west + 360, 91)
    wrapped = []
    for part in shapely.make_valid(parts, method="structure"):
        left, _, right, _ = (np.array(part.bounds) - west) / 360
        first_period = int(np.floor(left))
        for period in range(first_period, max(int(np.ceil(right)), first_period + 1)):
            clipped = shapely.get_parts(_translate_east(part, -360 * period) & window)
            wrapped += list(
                clipped[shapely.get_dimensions(clipped) == shapely.get_dimensions(part)]
            )
    return shapely.union_all(wrapped)


def _translate_east(shapes: np.ndarray, degrees: float) -> np.ndarray:
    return shapely.transform(shapes, lambda xy: xy + np.array([degrees, 0]))
