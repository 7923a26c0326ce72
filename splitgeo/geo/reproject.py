"""Reprojection of outlines that is correct at the antimeridian and the poles."""

import numpy as np
import pyproj
import shapely

from splitgeo.geo.antimeridian import wrap_longitudes
from splitgeo.geo.crs import transform

SEGMENTS_PER_OUTLINE = 96


def reproject(
    outlines: np.ndarray, source: pyproj.CRS, target: pyproj.CRS, west: float = -180
) -> np.ndarray:
    """Densify `outlines` and transform them from `source` to `target`.

    In a geographic CRS, the result lies between `west` and `west + 360`, split where necessary.
    """
    if source == target:
        return outlines
    lengths = shapely.length(outlines)
    has_length = lengths > 0
    dense = outlines.copy()
    max_segment_lengths = lengths[has_length] / SEGMENTS_PER_OUTLINE
    dense[has_length] = shapely.segmentize(outlines[has_length], max_segment_lengths)
    if target.is_geographic:
        return wrap_longitudes(_transform_shapes(dense, source, target), west, dense=True)
    geographic = target.geodetic_crs
    if geographic is not None and _is_discontinuous_at_180(geographic, target):
        dense = wrap_longitudes(_transform_shapes(dense, source, geographic), dense=True)
        source = geographic
    return _transform_shapes(dense, source, target)


def _is_discontinuous_at_180(geographic: pyproj.CRS, target: pyproj.CRS) -> bool:
    east, west = transform(np.array([[179.999, 0], [-179.999, 0]]), geographic, target)
    return bool(np.isfinite([east, west]).all() and abs(east[0] - west[0]) > 1e6)


def _transform_shapes(shapes: np.ndarray, source: pyproj.CRS, target: pyproj.CRS) -> np.ndarray:
    return shapely.transform(shapes, lambda xy: transform(xy, source, target))
