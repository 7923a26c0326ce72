"""Buffers and nearest distances against brute force."""

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from splitgeo.data.locate import locate_points, require_locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import get_set_mask
from tests.brute_force import (
    compute_geodesic_distances,
    compute_planar_distances,
    make_points,
    make_random_shapes,
)

seeds = st.integers(0, 2**32 - 1)
N_SETS = 5


def make_random_masks(rng, n):
    return get_set_mask(rng.integers(N_SETS, size=n)) * (rng.random(n) < 0.7)


def compute_set_distances(distances, masks, index):
    return distances[:, masks & get_set_mask(index) != 0].min(axis=1, initial=np.inf)


def assert_matches_distances(
    data, distances, rng, *, lower_tolerance=0.0, upper_tolerance=1e-6, relative_tolerance=1e-11
):
    """Compare searches with `distances`, at the hardest radii: those equal to a distance."""
    masks = make_random_masks(rng, len(data))
    search = NeighborSearch(locate_points(data), masks)
    nearest = [compute_set_distances(distances, masks, index) for index in range(N_SETS)]
    all_distances = np.concatenate(nearest)
    for radius in [0.0, *rng.choice(np.append(all_distances[np.isfinite(all_distances)], 1.0), 3)]:
        for scale in (1, 1 - 1e-7):
            within = search.find_sets_within(radius * scale)
            for index, expected in enumerate(nearest):
                actual = (within | masks) & get_set_mask(index) != 0
                assert actual[expected <= radius * scale - lower_tolerance].all()
                assert not actual[
                    expected > radius * scale * (1 + relative_tolerance) + upper_tolerance
                ].any()
    for index, expected in enumerate(nearest):
        actual = search.compute_distances(np.arange(len(data)), index)
        np.testing.assert_allclose(actual, expected, rtol=relative_tolerance, atol=upper_tolerance)


@given(
    seeds,
    st.sampled_from(["uniform", "lattice", "duplicates", "line", "outlier"]),
    st.integers(2, 400),
)
def test_points_in_a_plane(seed, shape, n):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 1000, (n, 2))
    xy = {
        "lattice": xy.round(-2) * 0.3 + 0.1,
        "duplicates": xy[rng.integers(min(n, 4), size=n)],
        "line": xy * (1, 0),
        "outlier": np.vstack([xy[1:], [1e7, -1e7]]),
    }.get(shape, xy)
    data = make_points(xy)
    assert_matches_distances(data, compute_planar_distances(data.geometry), rng)


@given(
    seeds,
    st.sampled_from([(0, 0), (180, -17), (-180, 60), (20, 90), (0, -90), (359, 45), (-121, 47)]),
    st.sampled_from([1e-4, 0.1, 5, 180]),
    st.sampled_from([(4326, "WGS84"), (4267, "clrk66")]),
)
def test_points_on_the_ellipsoid(seed, center, spread, datum):
    rng = np.random.default_rng(seed)
    lonlat = center + rng.uniform(-spread, spread, (150, 2)) * (1, 0.5)
    if abs(center[1]) == 90:
        lonlat[:, 0] = rng.uniform(-180, 180, 150)
    lonlat = np.clip(lonlat[rng.integers(150, size=150)], (-360, -90), (360, 90))
    assert_matches_distances(
        make_points(lonlat, datum[0]),
        compute_geodesic_distances(lonlat, ellipsoid=datum[1]),
        rng,
    )


@given(seeds, st.sampled_from([3857, 4087, 6933]))
def test_distorted_projections_use_geodesics(seed, crs):
    rng = np.random.default_rng(seed)
    lonlat = rng.uniform((7, 57), (13, 63), (80, 2))
    data = make_points(lonlat, 4326).to_crs(crs)
    exact = shapely.get_coordinates(data.to_crs(4326).geometry)
    assert_matches_distances(data, compute_geodesic_distances(exact), rng)


def test_a_crs_in_grads_from_paris():
    rng = np.random.default_rng(0)
    grads = rng.uniform((-3, 49), (3, 55), (80, 2))
    assert_matches_distances(
        make_points(grads, 4807),
        compute_geodesic_distances(grads * 0.9, ellipsoid="clrk80ign"),
        rng,
    )


@given(seeds, st.sampled_from([(None, 1), (2285, 1200 / 3937)]))
def test_shapes_in_a_plane(seed, crs_and_unit):
    rng = np.random.default_rng(seed)
    shapes = make_random_shapes(rng, 70, (1.6e6, 3e5), 5000, 1500)
    # Duplicates, a long line, and polygons that contain other geometries.
    bends = np.cumsum(rng.uniform(-99, 150, (200, 2)), axis=0)
    river = shapely.LineString(bends + np.array([1597e3, 297e3]))
    shapes = np.concatenate([shapes, shapes[:9], [river], shapely.buffer(shapes[:5], 900)])
    data = gpd.GeoSeries(shapes, crs=crs_and_unit[0])
    assert_matches_distances(
        require_locations(data, distance="planar"),
        compute_planar_distances(shapes) * crs_and_unit[1],
        rng,
    )


@given(seeds, st.sampled_from([(0, 0), (180, -17), (-121, 47), (30, 89.5)]))
def test_shapes_on_the_ellipsoid_are_buffered_conservatively(seed, center):
    rng = np.random.default_rng(seed)
    shapes = make_random_shapes(rng, 25, center, 0.05, 0.03)
    # Within 13 km of its center, this projection's scale is true to 1 ppm.
    local = pyproj.CRS(f"+proj=aeqd +lon_0={center[0]} +lat_0={center[1]} +ellps=WGS84")
    dense = gpd.GeoSeries(shapely.segmentize(shapes, 0.0005), crs=4326)
    expected = compute_planar_distances(dense.to_crs(local))
    if seed % 2:  # As written by tools that keep longitudes within ±180.
        shapes = shapely.transform(shapes, lambda xy: xy - (xy[:, :1] > 180) * (360, 0))
    assert_matches_distances(
        gpd.GeoSeries(shapes, crs=4326), expected, rng, lower_tolerance=0.02, upper_tolerance=0.2
    )


@pytest.mark.parametrize("crs", [4326, 32631])
def test_distance_is_zero_inside_a_polygon_but_not_inside_its_hole(crs):
    ring = shapely.box(2, 1, 4, 3) - shapely.box(2.9, 1.9, 3.1, 2.1)
    data = gpd.GeoSeries([ring, shapely.Point(2.5, 1.5), shapely.Point(3, 2)], crs=4326).to_crs(crs)
    search = NeighborSearch(require_locations(data), np.array([1, 0, 0], dtype=np.uint64))
    assert search.find_sets_within(0).tolist() == [0, 1, 0]
    assert search.compute_distances(np.array([2]))[0] == pytest.approx(11_057, rel=0.002)
