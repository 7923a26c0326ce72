import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import splitgeo as sg
from tests.brute_force import compute_geodesic_distances


def assert_thinned(rows, distances, limit, groups=None):
    is_near = distances <= limit
    if groups is not None:
        is_near &= groups[:, None] == groups
    assert np.array_equal(rows, np.unique(rows))
    assert is_near[np.ix_(rows, rows)].sum() == len(rows)
    assert is_near[:, rows].any(axis=1).all()


@given(st.integers(0, 999), st.integers(1, 300), st.sampled_from([0, 1, 2.5, 5, 99]), st.booleans())
def test_lattice_with_duplicates_is_thinned_exactly(seed, count, distance, by_group):
    rng = np.random.default_rng(seed)
    xy = rng.integers(20, size=(count, 2)).astype(float)
    groups = rng.integers(3, size=count) if by_group else None
    assert_thinned(sg.thin(xy, distance, groups=groups), cdist(xy, xy), distance, groups)


@pytest.mark.parametrize(
    ("crs", "lon", "lat"), [(4326, 180, 10), (4326, 0, 89.7), (5070, -121, 47), (3857, 180, 0)]
)
def test_kept_rows_are_separated_in_geodesic_and_planar_distance(crs, lon, lat):
    lonlat = np.random.default_rng(0).uniform(-0.3, 0.3, (500, 2)) + np.array([lon, lat])
    lonlat[:, 0] = (lonlat[:, 0] + 180) % 360 - 180
    records = gpd.GeoSeries(shapely.points(lonlat), crs=4326).to_crs(crs)
    distances = compute_geodesic_distances(lonlat)
    if crs != 4326:
        xy = shapely.get_coordinates(records.array)
        distances = np.minimum(distances, cdist(xy, xy))
    assert_thinned(sg.thin(records, "4 km"), distances, 4000)


def test_non_point_geometries_raise():
    with pytest.raises(sg.InputError, match="representative_point"):
        sg.thin(gpd.GeoSeries([shapely.box(0, 0, 1, 1)]), 1)
