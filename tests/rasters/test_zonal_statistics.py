import geopandas as gpd
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from rasterio import Affine
from typer.testing import CliRunner

import splitgeo as sg
from splitgeo.cli.app import app
from splitgeo.rasters import coverage
from tests.rasters.examples import make_cell_points, write_raster

pytestmark = pytest.mark.filterwarnings("ignore:No value was found")
DEGREES = Affine(1, 0, 0, 0, -1, 80)
LATITUDES = np.repeat(np.arange(79.5, 0, -1)[:, None], 10, axis=1)


def compute_area(west, south, east, north):
    outline = shapely.box(west, south, east, north).segmentize(0.05)
    return abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(outline)[0])


def make_boxes(*bounds, crs=4326):
    return gpd.GeoSeries([shapely.box(*box) for box in bounds], crs=crs)


@pytest.mark.parametrize("crs", [4326, 3857])
def test_means_are_weighted_by_ground_area(tmp_path, crs):
    polygon = make_boxes((0, 0, 10, 80)).to_crs(crs)
    _, _, east, north = polygon.total_bounds
    y = np.linspace(north, 0, 161)
    transformer = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    latitudes = transformer.transform(0 * y, y)[1]
    edges = latitudes[::2]
    centers = latitudes[1::2]
    areas = [compute_area(0, edges[row + 1], 10, edges[row]) for row in range(80)]
    path = write_raster(
        tmp_path / "a.tif", centers[:, None], Affine(east, 0, 0, 0, -north / 80, north), crs
    )
    expected = np.average(centers, weights=areas)
    assert sg.extract(path, polygon)["a"].item() == pytest.approx(expected, rel=1e-5)


def test_meridian_is_weighted_by_length(tmp_path):
    line = gpd.GeoSeries([shapely.LineString([(0.5, 0), (0.5, 80)])], crs=4326)
    path = write_raster(tmp_path / "a.tif", LATITUDES, DEGREES, 4326)
    assert sg.extract(path, line)["a"].item() == pytest.approx(40, abs=1e-3)


def test_modes_and_fractions_follow_ground_area(tmp_path, monkeypatch):
    monkeypatch.setattr(coverage, "CELLS_PER_BATCH", 100)
    codes = np.select([LATITUDES < 30, LATITUDES < 70], [1, 2], -32767).astype("int16")
    path = write_raster(tmp_path / "a.tif", codes, DEGREES, 4326)
    boxes = make_boxes(
        (0, 0, 10, 80), (5, -40, 15, 30), (1, 1, 2, 2), (50, 0, 51, 1), (1, 71, 2, 72)
    )
    table = sg.extract(path, boxes, categorical="a", fractions=True, nodata=-32767)
    valid_area = compute_area(0, 0, 10, 70)
    first_class = compute_area(0, 0, 10, 30) / valid_area
    valid = valid_area / compute_area(0, 0, 10, 80)
    overlap = compute_area(5, 0, 10, 30) / compute_area(5, -40, 15, 30)
    assert table["a"][:3].tolist() == [1, 1, 1]
    expected = np.array([first_class, 1, 1, np.nan, np.nan])
    np.testing.assert_allclose(table["a_fraction_1"], expected, rtol=1e-5)
    np.testing.assert_allclose(table["a_fraction_2"], 1 - expected, rtol=1e-5)
    np.testing.assert_allclose(table["a_valid_fraction"], [valid, overlap, 1, 0, 0], rtol=1e-5)
    assert table["a_valid_fraction"][2] == 1


def test_fractions_of_chips_equal_cell_counts(tmp_path):
    codes = np.random.default_rng(0).integers(0, 3, (8, 8), dtype="uint8")
    path = write_raster(tmp_path / "a.tif", codes)
    table = sg.extract(path, sg.chips(path, 4, nodata=0), categorical="a", fractions=True, nodata=0)
    blocks = codes.reshape(2, 4, 2, 4).swapaxes(1, 2).reshape(4, 16)
    np.testing.assert_allclose(table["valid"], (blocks > 0).mean(axis=1))
    np.testing.assert_allclose(table["a_valid_fraction"], table["valid"], rtol=1e-6)
    expected = (blocks == 2).sum(axis=1) / (blocks > 0).sum(axis=1)
    np.testing.assert_allclose(table["a_fraction_2"], expected, rtol=1e-6)


def test_parts_outside_a_projected_raster_are_not_valid(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.ones((10, 10)))
    shapes = [
        shapely.box(500_000, 4_990_000, 510_000, 5_000_000),
        shapely.LineString([(500_000, 4_999_900), (530_000, 4_999_900)]),
        shapely.MultiPoint([(500_010, 4_999_900), (600_000, 4_999_900)]),
        shapely.Point(500_010, 4_999_900),
    ]
    table = sg.extract(path, gpd.GeoSeries(shapes, crs=32610).to_crs(4326), fractions=True)
    np.testing.assert_allclose(table["a_valid_fraction"], [9e-4, 0.01, 0.5, 1], rtol=2e-3)


def test_circle_across_the_antimeridian_is_wholly_valid(tmp_path):
    path = write_raster(
        tmp_path / "a.tif", np.ones((18, 36)), Affine(10, 0, -180, 0, -10, 90), 4326
    )
    points = gpd.GeoSeries.from_xy([180, 0], [45, 89], crs=4326)
    table = sg.extract(path, points, radius="300 km", fractions=True)
    np.testing.assert_allclose(table["a_valid_fraction"], 1, rtol=1e-3)


def test_raster_on_a_sphere_covers_a_polygon_on_the_ellipsoid(tmp_path):
    transform = Affine(1e5, 0, 0, 0, -1e5, 1e6)
    path = write_raster(
        tmp_path / "a.tif", np.ones((10, 10)), transform, "+proj=sinu +R=6371007.181"
    )
    table = sg.extract(path, make_boxes((1, 1, 2, 2), (-1, 1, 1, 2)), fractions=True)
    np.testing.assert_allclose(table["a_valid_fraction"], [1, 0.5], rtol=1e-4)


def test_invalid_fraction_requests_are_rejected(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.ones((2, 2)))
    points = make_cell_points([0], [0])
    with pytest.raises(sg.InputError, match="per_cell=True"):
        sg.extract(path, points, fractions=True, per_cell=True)
    with pytest.raises(sg.InputError, match="a_valid_fraction"):
        sg.extract(path, points.assign(a_valid_fraction=1), fractions=True)


def test_cli_accepts_nodata_fractions_and_no_categorical_band(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[1, 2, 2, -32767]], "int16"))
    with rasterio.open(path, "r+") as raster:
        raster.update_tags(1, LAYER_TYPE="thematic")
    boxes = make_boxes((500_000, 4_999_970, 500_120, 5_000_000), crs=32610)
    boxes.to_file(source := tmp_path / "boxes.gpkg")
    output = tmp_path / "output.parquet"
    command = ["extract", str(source), str(path), "-o", str(output), "--overwrite", "--fractions"]
    for options, expected in [
        (["--nodata", "-32767"], 2),
        (["--nodata", "a=-32767", "--categorical", "none"], 5 / 3),
    ]:
        result = CliRunner().invoke(app, [*command, *options])
        assert result.exit_code == 0, result.output
        table = sg.read_points(output)
        assert table["a"].item() == pytest.approx(expected)
        assert table["a_valid_fraction"].item() == pytest.approx(0.75)
    assert "BAND=VALUE" in CliRunner().invoke(app, [*command, "--nodata", "x"]).output
