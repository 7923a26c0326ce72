"""Regional sums, compared with brute force in shapely and pyproj."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import rioxarray
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from splitgeo.base.errors import InputError, InputTypeError, SplitWarning
from splitgeo.data.table import Table
from splitgeo.rasters.classes import build_class_tags
from splitgeo.rasters.stack import open_rasters
from splitgeo.survey import region_sums
from splitgeo.survey.region_sums import sum_rasters, sum_table
from splitgeo.survey.regions import RegionSource

pytest.importorskip("exactextract")

GEOD = pyproj.Geod(ellps="WGS84")
TRANSFORMS = {
    32633: rasterio.Affine(30, 0, 700_000, 0, -30, 6_000_000),
    3857: rasterio.Affine(100, 0, 1_000_000, 0, -100, 9_000_000),
    4326: rasterio.Affine(0.001, 0, 179.9, 0, -0.001, 60),
}
SHAPE = 270, 300


def write_raster(path, crs, classes=None, **bands):
    height, width = next(iter(bands.values())).shape
    profile = {"crs": crs, "transform": TRANSFORMS[crs], "dtype": "float32", "nodata": np.nan}
    with rasterio.open(path, "w", "GTiff", width, height, len(bands), **profile) as dataset:
        dataset.write(np.array(list(bands.values()), "float32"))
        dataset.descriptions = tuple(bands)
        if classes:
            dataset.update_tags(len(bands), **build_class_tags(classes))
    return path


def make_values(shape=SHAPE):
    values = np.random.default_rng(0).uniform(1, 10, shape).astype("float32")
    values[3:6, 4:9] = np.nan
    return values


def compute_cells(bands, xy):
    values = bands["value"].astype(float)
    assert not np.isnan(values).any()
    return np.where(values > 9.5, np.nan, values)[:, None], (values > 5).astype(int)


def compute_sums(rasters, regions, function=compute_cells):
    stack = open_rasters(rasters)
    source = RegionSource.from_argument(regions, stack)
    return source, sum_rasters(stack.select(["value"]), source, function, 1, 2)


def to_series(shapes, crs):
    """Convert geometries from cell coordinates to the CRS."""
    return gpd.GeoSeries(shapes, crs=crs).affine_transform(TRANSFORMS[crs].to_shapely())


def measure_hectares(shapes, crs):
    dense = to_series(shapely.segmentize(shapes, 1), crs).to_crs(4326).orient_polygons()
    return np.array([GEOD.geometry_area_perimeter(shape)[0] for shape in dense]) / 1e4


def stack_sums(sums):
    columns = sums.areas, sums.unmapped_areas, sums.cell_counts, sums.value_sums
    return np.column_stack([*columns, sums.node_areas.toarray()])


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rasters")
    zones = np.tile(np.arange(SHAPE[1]) // 100 * 7.0 - 7, (SHAPE[0], 1))
    zones[-20:] = np.nan
    classes = {-7: "west", 0: "center", 7: "east"}
    return {
        crs: write_raster(directory / f"{crs}.tif", crs, classes, value=make_values(), zone=zones)
        for crs in TRANSFORMS
    }


@pytest.mark.parametrize("crs", TRANSFORMS)
@pytest.mark.parametrize("polygon_crs", ["same", None, 3995])
def test_polygons_match_brute_force(paths, crs, polygon_crs):
    shapes = [
        shapely.Point(8, 8).buffer(6.3) - shapely.box(7.2, 7.1, 9.5, 9.9),
        shapely.box(5.5, 2.5, 11.2, 7.7),
        shapely.box(20.2, 20.2, 20.3, 20.4),
        shapely.box(95.5, 3.5, 104.5, 6) | shapely.Point(256, 256).buffer(5, quad_segs=400),
        shapely.box(-4.5, 10, 3.5, 14.5),
        shapely.box(-40, 10, -30, 20),
        shapely.box(297, 265, 300, 270),
    ]
    regions = to_series(shapes, crs)
    if polygon_crs is None:
        regions = regions.set_crs(None, allow_override=True)
    elif polygon_crs != "same":
        regions = regions.to_crs(polygon_crs)
    _, sums = compute_sums(paths[crs], regions)

    values = make_values().ravel()
    rows, columns = np.indices(SHAPE).reshape(2, -1)
    for shape, actual in zip(shapes, stack_sums(sums), strict=True):
        cells = np.flatnonzero(shapely.contains_xy(shape.buffer(2), columns, rows) & (values < 9.5))
        boxes = shapely.box(columns[cells], rows[cells], columns[cells] + 1, rows[cells] + 1)
        fractions = shapely.area(shapely.intersection(boxes, shape))
        areas = fractions * measure_hectares(boxes, crs)
        [total] = measure_hectares([shape], crs)
        node_areas = np.bincount(values[cells] > 5, areas, 2)
        expected = areas.sum(), total - areas.sum(), fractions.sum(), areas @ values[cells]
        assert_allclose(actual, [*expected, *node_areas], rtol=2e-4, atol=2e-4 * total)


@pytest.mark.parametrize("crs", TRANSFORMS)
@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), region_count=st.integers(2, 40))
def test_tiles_add_up_to_the_whole(paths, crs, seed, region_count):
    extent = shapely.box(0, 0, *SHAPE[::-1])
    sites = np.random.default_rng(seed).uniform(0, 270, (region_count, 2))
    tiles = shapely.voronoi_polygons(shapely.multipoints(sites), extend_to=extent).geoms
    _, sums = compute_sums(paths[crs], to_series(shapely.intersection(list(tiles), extent), crs))
    _, whole = compute_sums(paths[crs], None)
    assert_allclose(stack_sums(sums).sum(axis=0), stack_sums(whole)[0], rtol=1e-6)
    assert_allclose(whole.areas + whole.unmapped_areas, measure_hectares([extent], crs), rtol=1e-6)


def test_antimeridian_polygon_has_no_unmapped_area(tmp_path):
    path = write_raster(tmp_path / "a.tif", 4326, value=np.ones(SHAPE))
    regions = gpd.GeoSeries([shapely.box(179.95, 59.9, -179.95, 59.95)], crs=4326)
    source, sums = compute_sums(path, regions)
    assert sums.unmapped_areas.tolist() == [0]
    assert_allclose(sums.cell_counts, 5000)
    points = gpd.GeoSeries.from_xy([179.99, -179.99, 180.01, 180, 0], [59.92] * 5, crs=4326)
    membership = source.locate_plots(sums, Table.from_data(points))
    assert_array_equal(membership.toarray(), [[1, 1, 1, 1, 0]])


def test_function_receives_each_covered_cell_once(paths, monkeypatch):
    monkeypatch.setattr("splitgeo.rasters.coverage.CELLS_PER_BATCH", 50)
    monkeypatch.setattr(region_sums, "PARTS_PER_MERGE", 1)
    centers = []

    def record_cells(bands, xy):
        centers.extend(map(tuple, xy))
        return xy[:, :1], np.zeros(len(xy), int)

    regions = to_series([shapely.box(10, 10, 20, 20), shapely.box(15, 10, 25, 20)], 32633)
    _, sums = compute_sums(paths[32633], regions, record_cells)
    assert len(centers) == len(set(centers)) == 150
    assert_allclose(sums.value_sums[:, 0] / sums.areas, regions.centroid.x)


def test_duplicate_labels_are_one_region(paths):
    shapes = [shapely.box(10, 10, 20, 20), shapely.box(0, 0, 1, 1), shapely.box(15, 10, 25, 20)]
    columns = {"owner": ["x", "y", "x"], "parcel": [1, 2, 3]}
    frame = gpd.GeoDataFrame(columns, geometry=to_series(shapes, 32633)).set_axis(["b", "a", "b"])
    _, sums = compute_sums(paths[32633], frame)
    _, expected = compute_sums(paths[32633], frame.geometry["b"].union_all())
    assert sums.frame["owner"].to_dict() == {"b": "x", "a": "y"}
    assert sums.frame["parcel"].isna().tolist() == [True, False]
    assert_allclose(stack_sums(sums)[:1], stack_sums(expected))


def test_polygon_file_wholly_outside_the_rasters(paths, tmp_path):
    shapes = [shapely.box(-40, 10, -30, 20)]
    to_series(shapes, 32633).to_file(tmp_path / "regions.gpkg")
    _, sums = compute_sums(paths[32633], str(tmp_path / "regions.gpkg"))
    assert sums.areas.tolist() == [0]
    assert_allclose(sums.unmapped_areas, measure_hectares(shapes, 32633), rtol=1e-6)


def test_band_regions_match_polygons(paths, tmp_path):
    path = paths[32633]
    boxes = [shapely.box(left, 0, left + 100, 250) for left in (0, 100, 200)]
    _, expected = compute_sums(path, to_series(boxes, 32633))
    source, sums = compute_sums(path, "zone")
    assert sums.frame.index.tolist() == ["west", "center", "east"]
    assert_allclose(stack_sums(sums), stack_sums(expected))
    plots = to_series(shapely.points([250, 5, 5, -5], [5, 5, 260, 5]), 32633).to_crs(4326)
    membership = source.locate_plots(sums, Table.from_data(plots))
    assert_array_equal(membership.toarray(), [[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]])

    zones = open_rasters(path).read((slice(0, 270), slice(0, 300)))["zone"]
    _, sums = compute_sums(path, write_raster(tmp_path / "zones.tif", 32633, value=zones))
    assert sums.frame.index.tolist() == [-7, 0, 7]
    assert_allclose(stack_sums(sums), stack_sums(expected))


def test_regions_band_may_be_a_feature(tmp_path):
    path = write_raster(tmp_path / "a.tif", 32633, value=np.array([[1, 2, 2, np.nan]]))
    _, sums = compute_sums(path, "value")
    assert_allclose(sums.value_sums[:, 0] / sums.areas, [1, 2])
    assert_allclose(sums.cell_counts, [1, 2])


def test_dask_cluster_matches_memory(paths):
    distributed = pytest.importorskip("distributed")
    polygons = to_series([shapely.Point(200, 200).buffer(90), shapely.box(0, 0, 300, 270)], 32633)
    with (
        rioxarray.open_rasterio(paths[32633], chunks={"x": 110, "y": 90}, lock=False) as lazy,
        distributed.Client(
            processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
        ),
    ):
        assert open_rasters(lazy).is_lazy
        for regions in None, "zone", polygons:
            _, expected = compute_sums(paths[32633], regions)
            assert_allclose(stack_sums(compute_sums(lazy, regions)[1]), stack_sums(expected), 1e-12)


def test_rows_on_edges_are_in_exactly_one_tile():
    x, y = np.indices((5, 5)).reshape(2, -1)
    table = Table.from_data(gpd.GeoSeries.from_xy(x, y, crs=32633))
    triangles = shapely.polygons([[(0, 0), (2, 0), (0, 4)], [(2, 0), (2, 4), (0, 4)]])
    regions = gpd.GeoSeries([*triangles, shapely.box(2, 0, 4, 4), shapely.box(0, 0, 4, 4)])
    source = RegionSource.from_argument(regions, table)
    sums = sum_table(table, source, x[:, None] * 1.0, y, 5)
    membership = source.locate_plots(sums, table).toarray()
    assert_array_equal(membership[:3].sum(axis=0), 1)
    assert_array_equal(membership[3], 1)
    assert_array_equal(sums.value_sums[:, 0], membership @ x)
    assert_array_equal(sums.node_areas.toarray()[3], 5)


def test_column_regions_keep_missing_labels():
    frame = pd.DataFrame({"county": [7, 3, None, 7]})
    table = Table.from_data(gpd.GeoDataFrame(frame, geometry=shapely.points(range(4), 0)))
    source = RegionSource.from_argument("county", table)
    sums = sum_table(table, source, np.array([[1], [2], [4], [np.nan]]), np.zeros(4, int), 1)
    assert_array_equal(sums.frame.index, [3, 7, np.nan])
    assert_array_equal(stack_sums(sums), [[1, 0, 1, 2, 1], [1, 1, 1, 1, 1], [1, 0, 1, 4, 1]])
    plots = Table.from_data(pd.DataFrame({"county": ["07", None, "9"]}))
    with pytest.warns(SplitWarning, match="No region contains 1 plot"):
        membership = source.locate_plots(sums, plots)
    assert_array_equal(membership.toarray(), [[0, 0, 0], [1, 0, 0], [0, 1, 0]])
    with pytest.warns(SplitWarning, match="nearest row"):
        membership = source.locate_plots(sums, Table.from_data(gpd.GeoSeries.from_xy([1.2], [0])))
    assert_array_equal(membership.toarray(), [[1], [0], [0]])
    with pytest.raises(InputError, match="county"):
        RegionSource.from_argument("state", table)


def test_invalid_regions_raise(paths, tmp_path):
    path = paths[32633]
    other_grid = write_raster(tmp_path / "a.tif", 32633, zone=np.ones((2, 2)))
    cases = [
        ("zones", "'value', 'zone'"),
        ("value", "non-integer"),
        (path, "2 bands"),
        (other_grid, "grids differ"),
        (shapely.Point(0, 0), "no area"),
    ]
    for regions, message in cases:
        with pytest.raises(InputError, match=message):
            compute_sums(path, regions)
    with pytest.raises(InputTypeError, match="regions is a int"):
        compute_sums(path, 3)
