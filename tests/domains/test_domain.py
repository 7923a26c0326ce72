import pickle

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import rioxarray
import shapely
from scipy.spatial.distance import cdist

from splitgeo import InputError
from splitgeo.data.locate import locate_points
from splitgeo.domains import areas
from splitgeo.domains.domain import (
    compute_prediction_distances,
    normalize_domain,
    read_domain_features,
    resolve_domain,
)
from splitgeo.rasters import source, stack

XY = np.random.default_rng(0).uniform(0, 10, (50, 2))
PLAIN = locate_points(XY)
DEGREES = locate_points(XY, crs=4326)
UTM = locate_points(XY * 1000 + (500_000, 5_000_000), crs=32610)


def get_locations(source_domain, samples):
    return resolve_domain(source_domain, samples).prediction_locations


def describe_mismatch(source_domain, samples):
    return resolve_domain(source_domain, samples).describe_mismatch()


def write_raster(path, values, west, north, size, crs, **options):
    options |= {"crs": crs, "transform": rasterio.Affine(size, 0, west, 0, -size, north)}
    height, width = values.shape
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype=values.dtype, **options) as file:
        file.write(values, 1)
    return path


def test_points_are_used_unchanged_in_any_format_and_crs():
    points = gpd.GeoSeries(shapely.points(UTM.xy), crs=32610)
    forms = [UTM, UTM.xy, UTM.xy.tolist(), pd.DataFrame(UTM.xy), points, points.to_frame()]
    for form in [*forms, points.to_crs(4326), shapely.multipoints(UTM.xy)]:
        np.testing.assert_allclose(get_locations(form, UTM).xy, UTM.xy, atol=1e-5, rtol=0)
    for four_points in (XY[:4], points[:4], pd.DataFrame(XY[:4]), UTM[np.arange(4)]):
        assert len(get_locations(four_points, UTM)) == 4


def test_distances_equal_brute_force():
    cells = np.random.default_rng(1).uniform(-5, 15, (80, 2))
    rows = np.arange(0, 50, 7)
    np.testing.assert_allclose(
        compute_prediction_distances(cells, PLAIN), cdist(cells, XY).min(axis=1)
    )
    geod = pyproj.Geod(ellps="WGS84")
    expected = [min(geod.inv(*cell, *XY[row])[2] for row in rows) for cell in cells]
    np.testing.assert_allclose(compute_prediction_distances(cells, DEGREES, rows), expected)


def test_distances_to_polygons_are_to_their_edges():
    stands = locate_points(gpd.GeoSeries([shapely.box(0, 0, 2, 2)]))
    assert compute_prediction_distances([(1, 1), (5, 1)], stands).tolist() == [0, 3]


def test_bounds_may_cross_the_antimeridian_and_are_sampled_by_ground_area():
    lon, lat = get_locations((170, 0, -170, 90), DEGREES).lonlat.T
    assert np.abs(lon).min() >= 170
    assert np.mean(lon < 0) == pytest.approx(0.5, abs=0.01)
    assert np.mean(lat < 30) == pytest.approx(0.5, abs=0.01)


def test_mercator_polygons_are_sampled_by_ground_area():
    box = gpd.GeoSeries([shapely.box(0, 0, 40, 80)], crs=4326).to_crs(3857)
    lat = get_locations(box, DEGREES).xy[:, 1]
    assert np.mean(lat < 30) == pytest.approx(0.5 / np.sin(np.radians(80)), abs=0.015)


@pytest.mark.parametrize(
    "polygons",
    [
        [shapely.box(0, 0, 9, 9) - shapely.box(1, 1, 5, 5)],
        [shapely.box(0, 0, 6, 6), shapely.box(3, 3, 8, 8)],
        [shapely.LineString([(0, 0), (7, 9), (9, 1)]).buffer(1e-6)],
        [shapely.box(0, 0, 1e-5, 1e-5), shapely.box(9, 9, 9 + 2e-5, 9 + 1e-5)],
        [shapely.box(0, 0, 0.1, 0.1)] * 900 + [shapely.box(9, 9, 9.1, 9.1)],
    ],
    ids=["hole", "overlap", "thin", "tiny", "stacked"],
)
def test_polygons_are_covered_evenly(polygons):
    union = shapely.union_all(polygons)
    xy = get_locations(polygons, PLAIN).xy
    assert len(xy) > 5000
    assert shapely.dwithin(union, shapely.points(xy), 1e-12).all()
    np.testing.assert_allclose(xy.mean(axis=0), union.centroid.coords[0], atol=0.03)
    np.testing.assert_array_equal(xy, get_locations(polygons, PLAIN).xy)


def test_a_polygon_across_the_antimeridian_goes_the_short_way():
    fiji = shapely.Polygon([(178, -18), (-178, -18), (-178, -16), (178, -16)])
    assert np.abs(get_locations(fiji, DEGREES).lonlat[:, 0]).min() >= 178


def test_a_small_raster_gives_each_valid_center(tmp_path):
    values = np.array([[1, -9, 3], [np.nan, 0, -9]], dtype="float32")
    path = write_raster(tmp_path / "a.tif", values, 500_000, 5_000_000, 10, 32610, nodata=-9)
    with rasterio.open(path) as opened:
        for source_domain in (path, str(path), opened):
            offsets = get_locations(source_domain, UTM).xy - (500_000, 5_000_000)
            assert sorted(offsets.tolist()) == [[5, -5], [15, -15], [25, -5]]
    with pytest.raises(InputError, match="closed"):
        get_locations(opened, UTM)


def test_a_raster_in_degrees_is_sampled_by_ground_area(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.ones((900, 600), "uint8"), 0, 90, 0.1, 4326)
    assert np.mean(get_locations(path, DEGREES).xy[:, 1] < 30) == pytest.approx(0.5, abs=0.015)


def test_a_large_raster_is_read_partially_unless_few_cells_are_valid(tmp_path, monkeypatch):
    monkeypatch.setattr(areas, "MIN_VALUES_READ", 1000)
    monkeypatch.setattr(areas, "MIN_VALID_WINDOWS", 100)
    monkeypatch.setattr(stack, "VALUES_PER_READER", 0)
    monkeypatch.setattr(source, "MIN_TILE_CELLS", 16**2)
    options = {"tiled": True, "blockxsize": 16, "blockysize": 16, "nodata": 0}
    values = np.ones((640, 640), "uint8")
    xy = get_locations(
        write_raster(tmp_path / "a.tif", values, 0, 640, 1, None, **options), PLAIN
    ).xy
    assert len(np.unique(xy // 16, axis=0)) == 100
    np.testing.assert_allclose(xy.mean(axis=0), 320, atol=20)
    values[:] = 0
    values[600, 7] = 1
    path = write_raster(tmp_path / "b.tif", values, 0, 640, 1, None, **options)
    assert get_locations(path, PLAIN).xy.tolist() == [[7.5, 39.5]]


@pytest.mark.parametrize(
    ("source_domain", "samples", "message"),
    [
        (None, PLAIN, "unsupported type"),
        ([], PLAIN, "empty"),
        ((0, 0, 1), PLAIN, "no locations"),
        ((5, 0, 1, 1), UTM, "west below east"),
        ((0, 0, np.nan, 1), PLAIN, "does not bound"),
        (tuple(UTM.bounds), DEGREES, "in degrees"),
        ([(0, 0), (np.nan, 1)], PLAIN, "In the domain.*1 row"),
        (UTM.xy, DEGREES, "In the domain.*degrees"),
        (shapely.LineString([(0, 0), (1, 1)]), PLAIN, "LineString"),
        (shapely.box(0, 0, 0, 1), PLAIN, "no area"),
        (gpd.GeoSeries([shapely.Point(0, 0)], crs=4326), PLAIN, "no CRS"),
        ("absent.tif", PLAIN, "cannot be opened"),
    ],
)
def test_invalid_domains_raise(source_domain, samples, message):
    with pytest.raises(InputError, match=message):
        get_locations(source_domain, samples)


def test_too_many_points_raise(monkeypatch):
    monkeypatch.setattr("splitgeo.domains.domain.MAX_DOMAIN_POINTS", 49)
    with pytest.raises(InputError, match="50 domain points"):
        get_locations(XY, PLAIN)


def test_a_domain_without_the_samples_is_reported():
    for covering in [(0, 0, 10, 10), (0, 0, 5, 5), (-900, -900, 900, 900), XY[:20] + 0.3]:
        assert describe_mismatch(covering, PLAIN) is None
    assert "holds none" in describe_mismatch((20, 0, 30, 10), PLAIN)
    assert "holds none" in describe_mismatch((-124, 45, -120, 49), UTM)


def test_a_large_domain_just_beside_the_samples_is_reported(tmp_path):
    adjacent = (511_000, 4_850_000, 811_000, 5_150_000)
    enclosing = (499_000, 4_850_000, 8e5, 5_150_000)
    for bounds in adjacent, enclosing:
        west, _, _, north = bounds
        cells = rasterio.Affine(1000, 0, west, 0, -1000, north)
        profile = {"width": 300, "height": 300, "count": 1, "dtype": "uint8", "transform": cells}
        path = tmp_path / f"{west}.tif"
        with rasterio.open(path, "w", crs=32610, **profile) as raster:
            raster.write(np.ones((1, 300, 300), "uint8"))
        polygon = gpd.GeoSeries([shapely.box(*bounds)], crs=32610).segmentize(1000).to_crs(4326)
        for area in bounds, polygon, path, get_locations(bounds, UTM).xy:
            assert (describe_mismatch(area, UTM) is None) == (bounds is enclosing)
    assert "holds none" in describe_mismatch([(-900, -900), (900, -900), (0, 900)], PLAIN)
    assert "holds none" in describe_mismatch((10, 0, 0, 10), DEGREES)
    assert describe_mismatch((170, 0, 10, 10), DEGREES) is None


def test_a_box_wider_than_180_degrees_is_not_wrapped():
    domain = resolve_domain(shapely.box(-130, -40, 150, 60), DEGREES)
    lon, lat = domain.prediction_locations.xy.T
    assert (lon.min(), lon.max(), lat.min(), lat.max()) == pytest.approx(
        (-130, 150, -40, 60), abs=1
    )
    assert domain.covers(DEGREES).all() and domain.describe_mismatch() is None


def test_a_cell_is_valid_when_all_its_bands_are(tmp_path):
    fine = np.arange(16.0).reshape(4, 4)
    coarse = np.array([[np.nan, 1], [2, 3]])
    fine[3] = np.nan
    write_raster(tmp_path / "fine.tif", fine, 500_000, 5_000_040, 10, 32610)
    write_raster(tmp_path / "coarse.tif", coarse, 500_000, 5_000_040, 20, 32610)
    paths = [tmp_path / "fine.tif", tmp_path / "coarse.tif"]
    with rasterio.open(paths[0]) as opened:
        pickled = pickle.dumps(normalize_domain([opened, paths[1]]))
    for source_domain in (
        paths,
        pickle.loads(pickled),
        [rioxarray.open_rasterio(p, chunks=2) for p in paths],
    ):
        domain = resolve_domain(source_domain, UTM)
        features = domain.get_features(["coarse", "absent", "fine"])
        assert sorted(features["fine"]) == [2, 3, 6, 7, 8, 9, 10, 11]
        assert list(features) == ["coarse", "fine"]
        columns, rows = (
            (np.abs(domain.prediction_locations.xy - (500_000, 5_000_040)) // 10).astype(int).T
        )
        assert features["coarse"].tolist() == coarse[rows // 2, columns // 2].tolist()
        assert shapely.area(domain.build_outline()).sum() == 800


def test_points_and_polygons_give_their_columns():
    stands = gpd.GeoDataFrame({"age": [10, 20]}, geometry=shapely.box([0, 5], 0, [5, 9], 9))
    domain = resolve_domain(stands, PLAIN)
    ages = domain.get_features(["age", "soil"])
    assert (
        ages["age"].tolist() == np.where(domain.prediction_locations.xy[:, 0] < 5, 10, 20).tolist()
    )
    points = resolve_domain(stands.set_geometry(stands.centroid), PLAIN)
    assert (
        points.get_features(["age"])["age"].tolist() == [10, 20]
        and len(points.build_outline()) == 0
    )
    assert read_domain_features(stands[["age"]], ["age"], None)["age"].tolist() == [10, 20]
    for source_domain in (stands, (0, 0, 9, 9)):
        with pytest.raises(InputError, match="does not contain the features 'soil'"):
            read_domain_features(source_domain, ["soil"], PLAIN)
