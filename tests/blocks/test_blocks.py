import sys
from dataclasses import dataclass

import geopandas as gpd
import h3
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import splitgeo as sg
from splitgeo.blocks.ward import build_ward_dendrogram
from splitgeo.data.locate import require_locations
from splitgeo.geo.locations import get_plane
from tests.brute_force import make_plots, make_points


def make_region_points(name, n=400):
    u, v = np.random.default_rng(0).uniform(-1, 1, (2, n))
    lonlat = {
        "midlatitude": (-120 + 4 * u, 47 + 2 * v),
        "antimeridian": ((3 * u) % 360 - 180, -17 + 2 * v),
        "0 to 360": (180 + 3 * u, -17 + 2 * v),
        "north pole": (180 * u, np.minimum(88 + 2.1 * v, 90)),
        "south pole": (180 * u, np.maximum(-88 + 2.1 * v, -90)),
        "globe": (180 * u, np.degrees(np.arcsin(v))),
    }[name]
    return make_points(np.column_stack(lonlat), 4326)


REGIONS = ["midlatitude", "antimeridian", "0 to 360", "north pole", "south pole", "globe"]
BLOCK_TYPES = [
    sg.HexGrid("150 km"),
    sg.SquareGrid("150 km", order="snake"),
    sg.HexGrid(n_across=4),
    sg.Checkerboard("150 km"),
    sg.H3Grid("150 km"),
    sg.Clusters(30),
    sg.Clusters(30, algorithm="ward"),
]


@pytest.mark.parametrize("name", REGIONS)
@pytest.mark.parametrize("blocks", BLOCK_TYPES, ids=repr)
def test_every_row_lies_in_its_blocks_outline(blocks, name):
    data = make_region_points(name)
    labels = blocks.label(data)
    outlines = blocks.polygons(data)
    assert outlines.crs == data.crs
    assert outlines["rows"].to_dict() == pd.Series(labels).value_counts().to_dict()
    assert outlines.is_valid.all()
    distances = shapely.distance(outlines.geometry[labels].to_numpy(), data.geometry.to_numpy())
    assert (distances * np.cos(np.radians(data.geometry.y))).max() < 0.02
    if name in ("antimeridian", "0 to 360"):
        assert outlines.explode().bounds.eval("maxx - minx").max() < 7


@pytest.mark.parametrize("name", REGIONS)
def test_custom_blocks_get_meters_in_an_equal_area_plane(name):
    @dataclass(repr=False, eq=False)
    class Bands(sg.Blocks):
        width: str

        def assign(self, table, locations):
            north = locations.planar[:, 1]
            return sg.Blocking.from_labels(north // locations.length("width", self.width))

    locations = require_locations(make_region_points(name))
    expected = make_region_points(name).to_crs(get_plane(locations).crs).geometry.y
    assert (Bands("50 km").label(make_region_points(name)) == expected // 50_000).all()
    assert (get_plane(locations).standard_parallel is None) == (name != "globe")
    feet = make_plots().to_crs(2285)
    assert (Bands("5 km").label(feet) == feet.geometry.y * 1200 / 3937 // 5000).all()


@pytest.mark.parametrize("crs", [4326, 3857, 32610, 2285])
@pytest.mark.parametrize(("grid", "area"), [(sg.HexGrid, 3**0.5 / 2), (sg.SquareGrid, 1)])
def test_cells_have_the_requested_area(grid, area, crs):
    outlines = grid("25 km").polygons(make_plots().to_crs(crs)).to_crs(4326)
    geod = pyproj.Geod(ellps="WGS84")
    areas = [abs(geod.geometry_area_perimeter(cell)[0]) for cell in outlines.geometry]
    np.testing.assert_allclose(areas, area * 25e3**2, rtol=1e-4 if crs in (4326, 3857) else 5e-3)


@given(st.integers(0, 999), st.floats(0.5, 30))
def test_a_hexagon_is_the_voronoi_cell_of_its_center(seed, size):
    xy = np.random.default_rng(seed).uniform(-20, 20, (200, 2))
    grid = sg.HexGrid(size, origin=(1, 2))
    centers = shapely.get_coordinates(grid.polygons(xy).centroid)
    nearest = np.linalg.norm(xy[:, None] - centers, axis=2).argmin(axis=1)
    assert (grid.label(xy) == nearest).all()


def test_pixel_centers_on_cell_edges_fill_cells_evenly():
    pixels = np.mgrid[:30, :30].reshape(2, -1).T * 0.1 + 1000
    assert set(np.bincount(sg.SquareGrid(0.3, origin=(1000, 1000)).label(pixels))) == {9}
    assert set(np.bincount(sg.SquareGrid(n_across=5).label(pixels))) == {36}
    assert sg.HexGrid(0.2, origin=(1000, 1000)).polygons(pixels)["rows"].sum() == 900


def test_row_and_snake_order():
    square = [(x, y) for y in range(2) for x in range(3)]
    assert sg.SquareGrid(1).label(square).tolist() == [0, 1, 2, 3, 4, 5]
    assert sg.SquareGrid(1, order="snake").label(square).tolist() == [0, 1, 2, 5, 4, 3]


def test_cost_is_independent_of_empty_cells():
    data = make_plots()
    data.loc[0, "geometry"] = shapely.Point(0, 0)
    assert len(sg.HexGrid("1 cm").polygons(data)) == 81
    assert len(sg.HexGrid("20000 km").polygons(data)) == 1
    assert len(sg.SquareGrid("90000 km").polygons(data.to_crs(4326))) == 1
    with pytest.raises(ValueError, match="cells across"):
        sg.HexGrid(1e-9).label(data)


@pytest.mark.parametrize("blocks", BLOCK_TYPES[:5], ids=repr)
def test_single_coincident_and_collinear_points(blocks):
    assert len(blocks.polygons(make_points([(10, 50)], 4326))) == 1
    assert len(blocks.polygons(make_points([(10, 50)] * 5000, 4326))) == 1
    assert len(blocks.polygons(make_points([(10, 40 + y) for y in range(20)], 4326))) > 1


@pytest.mark.parametrize("crs", [4326, 32610])
@pytest.mark.parametrize("has_h3ronpy", [True, False])
def test_h3_indexes_at_the_requested_resolution(crs, has_h3ronpy, monkeypatch):
    if not has_h3ronpy:
        monkeypatch.setitem(sys.modules, "h3ronpy.vector", None)
    lonlat = shapely.get_coordinates(make_plots(3000).to_crs(4326).geometry)
    expected = [h3.latlng_to_cell(lat, lon, 5) for lon, lat in lonlat]
    assert sg.H3Grid(resolution=5).label(make_plots(3000).to_crs(crs)).tolist() == expected
    assert sg.H3Grid("20 km").label(make_plots(3000)).tolist() == expected


@given(st.integers(0, 999), st.integers(2, 20), st.integers(1, 4))
def test_ward_matches_scipy(seed, n_clusters, dimensions):
    xy = np.random.default_rng(seed).normal(size=(90, dimensions))
    xy = np.vstack([xy, xy[:20]])
    expected = hierarchy.fcluster(hierarchy.ward(xy), n_clusters, "maxclust")
    assert adjusted_rand_score(build_ward_dendrogram(xy.T).cut(n_clusters), expected) == 1


def compute_inertia(xy, labels):
    return (pd.DataFrame(xy).groupby(labels).transform(lambda v: v - v.mean()) ** 2).sum().sum()


def test_inertia_on_large_data_is_close_to_scikit_learn():
    xy = np.random.default_rng(0).uniform(size=(60_000, 2))
    xy[0] = (500, 500)
    xy[1:5000] = xy[1]
    best = KMeans(12, random_state=0).fit(xy).inertia_
    assert compute_inertia(xy, sg.Clusters(12).label(xy)) < 1.02 * best
    labels = sg.Clusters(12, algorithm="ward").label(xy)
    assert compute_inertia(xy, labels) < 1.25 * best
    assert len(set(labels[1:5000])) == 1


@pytest.mark.parametrize("algorithm", ["kmeans", "ward"])
def test_environmental_clusters_need_no_locations(algorithm):
    table = pd.DataFrame({"wet": np.arange(40) % 2 * 0.001, "noise": np.linspace(0, 1e-9, 40) ** 0})
    blocks = sg.Clusters(2, algorithm=algorithm, features=["wet", "noise"])
    folds = sg.make_splits(table, sg.Spatial(sg.LeaveOneOut(), blocks=blocks))
    assert folds[0].test.tolist() == list(range(0, 40, 2))
    with pytest.raises(ValueError, match="n_clusters=2 or fewer"):
        sg.Clusters(3, algorithm=algorithm, features=["wet"]).label(table)


def test_regions_assign_the_first_containing_polygon():
    boxes = [shapely.box(0, 0, 2, 1), shapely.box(1, 0, 3, 1), shapely.box(-5, 0, -4, 1)]
    regions = gpd.GeoSeries(boxes, index=["first", "second", "west"], crs=4326)
    data = make_points([(0.5, 0.5), (1.5, 0.5), (2.5, 0.5), (355.5, 0.5)], 4326)
    expected = ["first", "first", "second", "west"]
    assert sg.Regions(regions).label(data).tolist() == expected
    assert sg.Regions(regions.to_crs(3857)).label(data).tolist() == expected
    assert sg.Regions(regions).polygons(data.to_crs(3857)).crs == 3857
    with pytest.raises(ValueError, match=r"No region contains 1 row \(index 3\)"):
        sg.Regions(regions[:2]).label(data)
    with pytest.raises(TypeError, match="polygon in every row"):
        sg.Regions(data)


@given(st.integers(0, 999))
def test_regions_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(-9, 9, (30, 3, 2)) * rng.choice([1, 30], (30, 1, 1))
    polygons = [*shapely.polygons(corners), shapely.Polygon(), shapely.box(-300, -300, 300, 300)]
    xy = rng.integers(-12, 12, (300, 2)) * rng.choice([0.5, 20], (300, 1))
    contains = shapely.intersects_xy(np.array(polygons)[:, None], xy)
    assert sg.Regions(polygons).label(xy).tolist() == contains.argmax(axis=0).tolist()


def test_a_polygon_takes_the_block_of_a_point_inside_it():
    horseshoe = shapely.box(0, 0, 30, 30) - shapely.box(1, 1, 30, 29)
    regions = sg.Regions([shapely.box(2, 2, 29, 28), shapely.box(0, 0, 30, 30)])
    assert regions.label(gpd.GeoSeries([horseshoe])).tolist() == [1]
