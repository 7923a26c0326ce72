"""Buffers, summaries and audits in random CRSs anywhere on Earth, against brute force."""

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import splitgeo as sg
from splitgeo.data.locate import require_locations
from tests.brute_force import (
    compute_geodesic_distances,
    compute_planar_distances,
    make_points,
    make_random_shapes,
)

pytestmark = pytest.mark.filterwarnings("ignore::splitgeo.base.errors.SplitWarning")

WGS84 = pyproj.Geod(ellps="WGS84")
PROJECTIONS = [
    "longlat",
    "tmerc +k={k}",
    "stere +k={k} +units=us-ft",
    "laea",
    "aea +lat_1={south} +lat_2={north}",
    "lcc +lat_1={south} +lat_2={north}",
    "merc +lat_ts={south}",
    "cea +lat_ts={north}",
    "sinu",
]


def draw_location_and_crs(rng, projection):
    """Return a longitude and latitude, often on 180°, and a CRS nearly true to scale there."""
    lon = rng.choice([180, rng.uniform(-180, 180)])
    lat = rng.uniform(-80, 80)
    parameters = {"k": rng.uniform(0.975, 1.025), "south": lat - 2, "north": lat + 3}
    origin = f"+lon_0={lon + rng.uniform(-9, 9)} +lat_0={lat + rng.uniform(-9, 9)}"
    origin = "" if projection == "longlat" else origin
    return lon, lat, pyproj.CRS(f"+proj={projection.format(**parameters)} {origin} +datum=WGS84")


def compute_effective_distances(data, geodesics):
    locations = require_locations(data)
    if not locations.has_true_plane:
        return geodesics
    return np.minimum(
        geodesics, compute_planar_distances(data.geometry) * locations.meters_per_unit
    )


def assert_matches_distances(data, true_distances, buffer, method, tolerance):
    """Check the buffered rows, the summary and the audit against `true_distances`."""
    length = f"{buffer} m"
    folds = sg.make_splits(data, sg.Spatial(method, buffer=length))
    unbuffered = sg.make_splits(data, method)
    audits = [sg.audit(splits, min_distance=length).table for splits in (folds, unbuffered)]
    min_distances = folds.summary()["min_distance"]
    assert not audits[0]["too_close"].any()
    for index, (split, unbuffered_split) in enumerate(zip(folds, unbuffered, strict=True)):
        distances = true_distances[:, split.test].min(axis=1)
        assert distances[split.train].min() > buffer
        assert (distances[split.buffered] <= buffer + tolerance).all()
        expected = pytest.approx(distances[split.train].min(), abs=tolerance)
        assert min_distances[index] == expected
        assert audits[0]["min_distance"][index] == expected
        distances = true_distances[np.ix_(split.test, unbuffered_split.train)].min(axis=1)
        n_too_close = audits[1]["too_close"][index]
        assert (
            (distances <= buffer - tolerance).sum()
            <= n_too_close
            <= (distances <= buffer + tolerance).sum()
        )


@given(st.integers(0, 2**32 - 1), st.sampled_from(PROJECTIONS), st.booleans())
def test_points(seed, projection, is_leave_one_out):
    rng = np.random.default_rng(seed)
    lon, lat, crs = draw_location_and_crs(rng, projection)
    # Pairs within 3% of the buffer, which is where the two distances disagree.
    centers = np.repeat(rng.uniform(-1.5, 1.5, (2, 24)) + np.array([[lon], [lat]]), 3, axis=1)
    lengths = 5000 * rng.uniform(0.97, 1.03, 72) * (np.arange(72) % 3 > 0)
    lonlat = np.transpose(WGS84.fwd(*centers, rng.uniform(0, 360, 72), lengths)[:2])
    data = make_points(lonlat, 4326).to_crs(crs)
    geodesics = compute_geodesic_distances(shapely.get_coordinates(data.to_crs(4326).geometry))
    method = sg.LeaveOneOut() if is_leave_one_out else sg.KFold(4, random_state=seed)
    assert_matches_distances(data, compute_effective_distances(data, geodesics), 5000, method, 1e-6)


@given(st.integers(0, 2**32 - 1), st.sampled_from(PROJECTIONS))
def test_shapes(seed, projection):
    rng = np.random.default_rng(seed)
    lon, lat, crs = draw_location_and_crs(rng, projection)
    # Within 15 km of its center, this projection's scale is true to 1 ppm.
    local = pyproj.CRS(f"+proj=aeqd +lon_0={lon} +lat_0={lat} +datum=WGS84")
    data = gpd.GeoSeries(make_random_shapes(rng, 24, (0, 0), 9000, 2000), crs=local).to_crs(crs)
    unwrapped = data.to_numpy()
    if crs.is_geographic:
        unwrapped = shapely.transform(
            unwrapped, lambda xy: xy - np.round((xy - lon) / 360) * (360, 0)
        )
    dense = gpd.GeoSeries(
        shapely.segmentize(unwrapped, 0.001 if crs.is_geographic else 100), crs=crs
    )
    true_distances = compute_effective_distances(
        data, compute_planar_distances(dense.to_crs(local))
    )
    # Just above some pair's distance, where the other of the two distances would keep it.
    buffer = rng.choice(np.sort(true_distances[true_distances > 0])[:40]) + 0.06
    assert_matches_distances(data, true_distances, buffer, sg.KFold(8, random_state=seed), 0.25)


def test_washington_in_albers(washington):
    scheme = sg.Spatial(sg.KFold(5), blocks=sg.HexGrid("25 km"), buffer="6.4 km")
    folds = sg.make_splits(washington.to_crs(5070), scheme)
    assert "the shorter of planar" in repr(folds)
    for data in (washington, washington.to_crs(5070)):
        assert sg.audit(sg.Splits.from_indices(data, list(folds)), min_distance="6.4 km").ok
    scheme.distance = "planar"
    pairs = list(sg.make_splits(washington.to_crs(5070), scheme))
    for data in (washington, washington.to_crs(5070)):
        assert not sg.audit(sg.Splits.from_indices(data, pairs), min_distance="6.4 km").ok


@pytest.mark.parametrize("crs", [5070, 3031])
def test_pixels_with_tied_planar_but_distinct_geodesic_distances(crs):
    corner = {5070: (-2e6, 3.1e6), 3031: (2.9e6, 1e6)}[crs]
    data = make_points(np.mgrid[:24, :24].reshape(2, -1).T * 30 + corner, crs)
    geodesics = compute_geodesic_distances(
        shapely.get_coordinates(data.to_crs(data.crs.geodetic_crs).geometry)
    )
    true_distances = compute_effective_distances(data, geodesics)
    assert (true_distances < compute_planar_distances(data.geometry)).any()
    assert_matches_distances(data, true_distances, 59.8, sg.Holdout(20), 1e-6)
    assert_matches_distances(data, true_distances, 29.9, sg.Holdout(300), 1e-6)


@pytest.mark.parametrize("method", [sg.LeaveOneOut(), sg.KFold(4)], ids=repr)
def test_true_scale_projection_with_a_discontinuity(method):
    lonlat = np.column_stack([np.linspace(-179.99, 179.99, 30), np.zeros(30)])
    data = make_points(lonlat, 4326).to_crs(3857)
    assert require_locations(data).has_true_plane
    assert_matches_distances(
        data,
        compute_effective_distances(data, compute_geodesic_distances(lonlat)),
        5000,
        method,
        1e-6,
    )


ROTATED = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=18 +datum=WGS84"


@pytest.mark.parametrize(
    ("degrees", "crs"),
    [
        (4326, ROTATED),
        ("IAU_2015:49900", "IAU_2015:49900"),
        ("IAU_2015:49900", "IAU_2015:49910"),
        ("IAU_2015:30100", "IAU_2015:30110"),
        ("ESRI:104905", "IAU_2015:49911"),
        ("ESRI:104905", "IAU_2015:49912"),
    ],
)
def test_rotated_poles_and_other_planets(degrees, crs):
    lonlat = np.random.default_rng(0).uniform((8, 48), (12, 52), (60, 2))
    data = make_points(lonlat, degrees).to_crs(crs)
    geod = pyproj.CRS(degrees).get_geod()
    geodesics = np.reshape(
        geod.inv(*np.repeat(lonlat, 60, 0).T, *np.tile(lonlat, (60, 1)).T)[2], (60, 60)
    )
    assert_matches_distances(data, geodesics, 12_000, sg.KFold(5), 1e-3)
    for blocks in (sg.HexGrid("30 km"), sg.Clusters(4)):
        outlines = blocks.polygons(data).geometry[blocks.label(data)].to_numpy()
        width = np.ptp(data.total_bounds[::2])
        assert shapely.distance(outlines, data.geometry.to_numpy()).max() < 1e-4 * width


def test_earth_only_operations_raise_on_other_bodies():
    lonlat = [(10, 50), (11, 51)]
    with pytest.raises(ValueError, match="another planet"):
        sg.H3Grid(resolution=3).label(make_points(lonlat, "IAU_2015:49900"))
    with pytest.raises(ValueError, match="another planet"):
        sg.Regions(gpd.GeoSeries([shapely.box(0, 0, 20, 60)], crs=4326)).label(
            make_points(lonlat, "IAU_2015:30100")
        )
    with pytest.raises(ValueError, match="westward"):
        sg.HexGrid("9 km").label(make_points(lonlat, "IAU_2015:49901"))
