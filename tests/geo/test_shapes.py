"""Geometries that cross the antimeridian, enclose a pole, or are long, nested or overlapping."""

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from shapely import LineString, MultiPolygon, Point, Polygon, box

import splitgeo as sg
from splitgeo.data.locate import require_locations
from splitgeo.geo.antimeridian import repair_antimeridian
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import make_single_set_masks
from tests.brute_force import make_points

WGS84 = pyproj.Geod(ellps="WGS84")
COAST = [(lon, -70 + 4 * np.sin(lon / 20)) for lon in range(-180, 181, 5)]


def compute_distances_from(shape, others, crs=4326):
    data = gpd.GeoSeries([shape, *others], crs=crs)
    search = NeighborSearch(require_locations(data), make_single_set_masks([0], len(data)))
    distances = search.compute_distances(np.arange(1, len(data)))
    assert (search.find_sets_within(10_000)[1:] != 0).tolist() == (distances <= 10_000).tolist()
    return distances


def from_polar(shape, crs=3031):
    return gpd.GeoSeries([shape], crs=crs).to_crs(4326)[0]


@pytest.mark.parametrize(
    ("shape", "inside_points", "outside_points"),
    [
        (
            Polygon([*COAST, (180, -90), (-180, -90)]),
            [(0, -80), (-100, -85), (180, -80), (9, -90)],
            [(0, -60)],
        ),
        (
            Polygon([*COAST, (180.00000000000006, -89.9989), (-179.99999999999994, -89.9989)]),
            [(0, -80), (270, -85)],
            [(0, -60)],
        ),
        (
            shapely.segmentize(box(-120, -30, 120, 30) - box(-20, -9, 20, 9), 1),
            [(-100, 0), (0, 20), (260, 0)],
            [(0, 0), (180, 0)],
        ),
        (box(-130, -40, 150, 60), [(0, 0), (-129, 59)], [(180, 0)]),
        (box(-179.5, -60, 179.5, 80), [(0, 0)], [(180, 0)]),
        (box(-179.5, -60, 179.5, 80).reverse(), [(0, 0)], [(180, 0)]),
        (box(-180.5, 0, 180.5, 9).reverse(), [(0, 0), (180, 5)], [(0, 10)]),
        (Polygon([(-170, 0), (170, 0), (0, 60)]), [(0, 30)], [(180, 30), (0, 80)]),
        (Polygon([*COAST[2:-2], (170, -80), (-170, -80)]), [(0, -76)], [(0, -85), (180, -82)]),
        (box(-180, -10, 180, 10), [(0, 0), (180, 0)], [(0, 11)]),
        (box(177, -20, -178, -15), [(178, -17), (-179, -17), (181, -17)], [(135, -17), (0, -17)]),
        (box(170, -60, -170, 60), [(180, 0)], [(0, 0)]),
        (box(355, 50, 5, 55), [(0, 52), (359, 52), (-2, 52), (3, 52)], [(180, 52)]),
        (
            LineString([(-30, 0), (30, 0), (100, 0), (170, 0), (-170, 0)]),
            [(0, 0), (180, 0), (-175, 0)],
            [(-100, 0)],
        ),
        (LineString([(179, 0), (180, 1), (-180, 1), (-179, 2)]), [(179.5, 0.5)], [(0, 1)]),
        (LineString([(-180, 9), (180, 9)]), [(0, 9)], [(0, 8)]),
        (
            MultiPolygon([box(-5, 0, 5, 5), box(175, 0, -175, 5)]),
            [(0, 2), (180, 2), (-176, 2)],
            [(90, 2), (-90, 2)],
        ),
        (
            Polygon(box(170, 0, -170, 20).exterior, [box(-178, 5, -175, 9).exterior]),
            [(180, 7)],
            [(-176, 7)],
        ),
        (from_polar(Point(0, 0).buffer(5e5)), [(0, -90), (100, -88), (-180, -87)], [(0, -80)]),
        (from_polar(Point(3e5, 1e5).buffer(9e5), 3413), [(0, 90), (-100, 88)], [(0, 70)]),
        (
            from_polar(Point(0, 0).buffer(9e5) - Point(0, 0).buffer(3e5)),
            [(0, -85), (180, -85)],
            [(0, -89)],
        ),
        (from_polar(box(-1e5, -1e5, 1e5, 1e5)), [(0, -90), (180, -89.5)], [(0, -88)]),
        (LineString([(5, 5), (5, 5)]), [(5, 5)], [(5, 6)]),
    ],
)
def test_geometry_covers_the_expected_points(shape, inside_points, outside_points):
    distances = compute_distances_from(shape, shapely.points(inside_points + outside_points))
    assert distances[: len(inside_points)].tolist() == [0] * len(inside_points)
    assert distances[len(inside_points) :].min() > 50_000


@given(st.integers(0, 2**32 - 1), st.sampled_from([-180, 0]))
def test_star_polygon_at_any_location(seed, west):
    rng = np.random.default_rng(seed)
    lon = rng.uniform(-180, 180)
    lat = rng.choice([-89, rng.uniform(-90, 90), 87])
    local = f"+proj=laea +lon_0={lon} +lat_0={lat} +datum=WGS84"
    size = rng.choice([1e5, 1e6, 4e6])
    directions = np.exp(2j * np.pi * np.arange(9) / 9)
    corners = directions * size * rng.uniform(0.4, 1, 9)
    star = Polygon(np.column_stack([corners.real, corners.imag])) - Point(0, 0).buffer(size / 5)
    probes = shapely.points(rng.uniform(-size, size, (40, 2)))
    degrees = gpd.GeoSeries([shapely.segmentize(star, size / 100), *probes], crs=local).to_crs(4326)
    shapes = shapely.transform(degrees, lambda xy: xy + (xy[:, :1] < west) * (360, 0))
    assert repair_antimeridian(np.asarray(shapes), degrees.crs)[0].is_valid
    is_unambiguous = shapely.distance(star.boundary, probes) > size / 50
    is_inside = compute_distances_from(shapes[0], shapes[1:]) == 0
    assert (
        is_inside[is_unambiguous].tolist()
        == shapely.contains(star, probes)[is_unambiguous].tolist()
    )


@given(st.integers(0, 2**32 - 1), st.sampled_from([4326, 3857, 6933]))
def test_distance_to_a_long_edge_is_accurate_to_10_cm(seed, crs):
    rng = np.random.default_rng(seed)
    ends = rng.uniform((-140, -80), (140, 80), (2, 2))
    a, b = shapely.get_coordinates(make_points(ends, 4326).to_crs(crs).geometry)
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform

    def interpolate_edge(fraction):
        return to_degrees(*(a + fraction * (b - a)))

    fraction = rng.uniform(0.1, 0.9)
    probe = make_points(
        [WGS84.fwd(*interpolate_edge(fraction), rng.uniform(0, 360), 3000)[:2]], 4326
    ).to_crs(crs)
    lonlat = to_degrees(*shapely.get_coordinates(probe.geometry)[0])
    expected = minimize(
        lambda step: WGS84.inv(*interpolate_edge(fraction + step[0] * 1e-3), *lonlat)[2],
        [0.01],
        method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-4},
    ).fun
    search = NeighborSearch(
        require_locations(
            gpd.GeoSeries([LineString([a, b]), probe.geometry[0]], crs=crs), distance="geodesic"
        ),
        make_single_set_masks([0], 2),
    )
    assert search.compute_distances(np.array([1]))[0] == pytest.approx(expected, abs=0.1)
    assert search.find_sets_within(expected)[1]


@pytest.mark.parametrize("crs", [4326, 3857, 32631])
def test_zero_length_line_is_a_point(crs):
    degenerate = [(5, 5), (5, 5)]
    segment = [(5.2, 5), (5.3, 5)]
    lines = [
        LineString(degenerate),
        shapely.MultiLineString([degenerate, segment]),
        LineString(segment),
    ]
    data = gpd.GeoSeries([*lines, Point(6, 5), Point(7, 5)], crs=4326).to_crs(crs)
    split = sg.make_splits(data, sg.Spatial(sg.LeaveOneOut(), buffer="10 km"))[0]
    assert split.buffered.tolist() == [1]
    assert split.plot().collections


def test_regions_across_the_antimeridian():
    regions = gpd.GeoSeries([box(177, -20, -178, -15), box(-130, -40, 150, 60)], crs=4326)
    data = make_points([(178, -17), (-179, -17), (181, -17), (135, -17), (300, 0)], 4326)
    assert sg.Regions(regions).label(data).tolist() == [0, 0, 0, 1, 1]
    assert sg.Regions(regions).polygons(data[:2]).geometry[0].area == 25
    assert sg.Regions(list(regions)).label(data).tolist() == [0, 0, 0, 1, 1]


def make_chips(stride, crs):
    x, y = np.mgrid[:12, :12].reshape(2, -1) * stride + np.array([[5e5], [5e6]])
    return gpd.GeoDataFrame(geometry=box(x, y, x + 2560, y + 2560), crs=32610).to_crs(crs)


@pytest.mark.parametrize("crs", [32610, 4326])
@pytest.mark.parametrize("stride", [2560, 2550, 1280])
@pytest.mark.parametrize("trim", ["train", "test"])
@pytest.mark.filterwarnings("ignore::splitgeo.base.errors.SplitWarning")
def test_chips_that_only_touch_are_kept(crs, stride, trim, tmp_path):
    data = make_chips(stride, crs)
    shapes = make_chips(stride, 32610).geometry.to_numpy()
    overlap = shapely.area(shapely.intersection(shapes[:, None].copy(), shapes)) > 0
    blocks = sg.SquareGrid(n_across=2)
    folds = sg.make_splits(
        data, sg.Spatial(sg.KFold(4), blocks=blocks, buffer="overlap", trim=trim)
    )
    for split in folds:
        assert not overlap[np.ix_(split.train, split.test)].any()
        untrimmed = split.test if trim == "train" else split.train
        assert overlap[np.ix_(split.buffered, untrimmed)].any(axis=1).all()
    assert (folds.summary()["min_distance"] < 1).all() == (stride != 2550)
    folds.to_file(tmp_path / "chips.parquet")
    saved = sg.read_splits(tmp_path / "chips.parquet")
    assert [split.buffered.tolist() for split in saved] == [s.buffered.tolist() for s in folds]
    assert sg.audit(folds).ok
    assert sg.audit(saved).ok
    assert "only touch" in repr(saved)
    if trim == "train":
        assert list(sg.make_splits(data, sg.Spatial(sg.KFold(4), blocks=blocks))) == list(folds)
    if stride != 2550:  # audit treats an overlap of 1 pixel in 256 as a sliver.
        pairs = sg.KFold(4).split(data, groups=blocks.label(data))
        assert sg.audit(sg.Splits.from_indices(data, pairs)).ok == (stride == 2560)


def test_points_overlap_only_at_the_same_location():
    data = make_points([(0, 0), (0, 0), (1, 0), (2, 0)])
    scheme = sg.Spatial(sg.LeaveOneOut(), buffer="overlap")
    assert [split.test.tolist() for split in sg.make_splits(data, scheme)] == [[0, 1], [2], [3]]
    folds = sg.make_splits(data, scheme, groups=range(4))
    assert [split.buffered.tolist() for split in folds] == [[1], [0], [], []]
    with pytest.raises(ValueError, match='buffer="overlap" leaves split 0 with no training'):
        sg.make_splits(data[:2], scheme, groups=range(2))
