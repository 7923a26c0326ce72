import numpy as np
import shapely

from splitgeo.geo.locations import _extract_single_points


def test_points_are_extracted_only_if_no_chunk_has_another_geometry():
    xy = np.random.default_rng(0).random((140_000, 2))
    shapes = shapely.points(xy)
    assert np.array_equal(_extract_single_points(shapes), xy)
    shapes[-1] = shapely.LineString([(0, 0), (1, 1)])
    assert _extract_single_points(shapes) is None
