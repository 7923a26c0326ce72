"""Brute-force reference implementations and small tables that many tests share."""

import geopandas as gpd
import numpy as np
import pyproj
import shapely


def make_points(xy, crs=None, **columns):
    return gpd.GeoDataFrame(columns, geometry=shapely.points(np.asarray(xy, dtype=float)), crs=crs)


def make_plots(n=240, seed=0):
    """Simulate plots in a 100 km square, each measured in three of ten years."""
    rng = np.random.default_rng(seed)
    plot = np.arange(n) // 3
    xy = rng.uniform(0, 1e5, (n // 3, 2))[plot] + (5e5, 5e6)
    return make_points(
        xy,
        32610,
        plot=plot,
        year=2000 + rng.integers(10, size=n),
        a=rng.normal(size=n),
        b=rng.normal(size=n),
        kind=rng.choice(["fir", "oak"], n),
    )


def make_random_shapes(rng, n, center, spread, size):
    xy = center + rng.uniform(-spread, spread, (n, 1, 2))
    vertices = xy + rng.uniform(-size, size, (n, 4, 2)) * rng.choice([0.1, 1], (n, 1, 1))
    constructors = [
        lambda xy: shapely.Point(xy[0]),
        shapely.MultiPoint,
        shapely.LineString,
        lambda xy: shapely.MultiPoint(xy).convex_hull,
        lambda xy: shapely.GeometryCollection([shapely.Point(xy[0]), shapely.Polygon(xy[1:])]),
    ]
    types = rng.integers(5, size=n)
    return np.array([constructors[types[index]](vertices[index]) for index in range(n)])


def compute_planar_distances(geometry):
    shapes = np.asarray(geometry)
    return shapely.distance(shapes[:, None].copy(), shapes)


def compute_geodesic_distances(a, b=None, ellipsoid="WGS84"):
    b = a if b is None else b
    coordinates = np.broadcast_arrays(a[:, None, 0], a[:, None, 1], b[:, 0], b[:, 1])
    return pyproj.Geod(ellps=ellipsoid).inv(*map(np.array, coordinates))[2]


def assert_no_leak(split, distances=None, buffer=None, labels=()):
    """Assert that no row or label is in two subsets, and that subsets are over `buffer` apart."""
    subsets = [rows for rows in (split.train, split.test, split.validation) if len(rows)]
    assert len(subsets) >= 2
    for index, first in enumerate(subsets):
        assert (np.diff(first) >= 0).all()
        for second in subsets[:index]:
            assert not np.isin(first, second).any()
            for values in map(np.asarray, labels):
                assert not np.isin(values[first], values[second]).any()
            if buffer is not None:
                assert distances[np.ix_(first, second)].min() > buffer


def to_lists(pairs):
    return [(train.tolist(), test.tolist()) for train, test in pairs]
