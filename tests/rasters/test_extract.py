import pickle
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import shapely
import xarray as xr
from exactextract import exact_extract
from rasterio import Affine
from rasterio.features import rasterize
from rasterio.vrt import WarpedVRT

import splitgeo as sg
from splitgeo.rasters import gdal_source, source
from splitgeo.rasters.stack import open_rasters
from tests.rasters.examples import NORTH_UP, ROTATED, SOUTH_UP, make_cell_points, write_raster

pytestmark = [
    pytest.mark.filterwarnings("ignore:No value was found"),
    pytest.mark.usefixtures("small_tiles"),
]
VALUES = np.random.default_rng(0).random((2, 40, 50)).astype("float32")
ROWS, COLUMNS = np.random.default_rng(1).integers(0, [[40], [50]], (2, 200))

SIDECARS = {
    "categories": "<CategoryNames><Category/><Category/><Category>wood</Category></CategoryNames>",
    "table": """<GDALRasterAttributeTable tableType="thematic">
        <FieldDefn index="0"><Name>value</Name><Type>0</Type><Usage>5</Usage></FieldDefn>
        <FieldDefn index="1"><Name>cover</Name><Type>2</Type><Usage>0</Usage></FieldDefn>
        <Row index="0"><F>2</F><F>wood</F></Row></GDALRasterAttributeTable>""",
}


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(source, "MIN_TILE_CELLS", 16**2)


def make_polygons(count=30, seed=0):
    rng = np.random.default_rng(seed)
    xy = rng.uniform((500_000, 4_998_800), (501_500, 5_000_000), (count, 2))
    discs = shapely.buffer(shapely.points(xy), rng.uniform(5, 400, count))
    return gpd.GeoDataFrame(geometry=discs, crs=32610)


@pytest.mark.parametrize("transform", [NORTH_UP, SOUTH_UP, ROTATED])
def test_every_input_type_returns_the_cell_values(tmp_path, transform):
    path = write_raster(tmp_path / "a.tif", VALUES, transform, names=["red", "nir"])
    points = make_cell_points(ROWS, COLUMNS, transform).to_crs(4326)
    for driver, name in [("VRT", "b.vrt"), ("COG", "c.tiff")]:
        rasterio.shutil.copy(path, tmp_path / name, driver=driver)
    array = rioxarray.open_rasterio(path)
    variants = [path, str(tmp_path / "*.tif"), [path], tmp_path / "b.vrt", tmp_path / "c.tiff"]
    variants += [array, array.chunk(16), array.transpose("x", "band", "y"), array.sel(band=[2, 1])]
    variants += [array.assign_coords(band=["red", "nir"]).to_dataset("band")]
    with rasterio.open(path) as opened, rasterio.MemoryFile(path.read_bytes()) as memory:
        variants += [open_rasters(opened), open_rasters(memory.open())]
    for variant in variants:
        result = sg.extract(pickle.loads(pickle.dumps(variant)), points)
        np.testing.assert_array_equal(result[["red", "nir"]].T, VALUES[:, ROWS, COLUMNS])
        assert result.crs == points.crs


@pytest.mark.parametrize("transform", [NORTH_UP, ROTATED])
def test_sliced_array_is_located_by_its_coordinates(tmp_path, transform):
    array = rioxarray.open_rasterio(write_raster(tmp_path / "a.tif", VALUES[0], transform))
    rows = np.array([37, 5])
    columns = np.array([3, 45])
    result = sg.extract(array[:, ::-2, 3::3], make_cell_points(rows, columns, transform))
    np.testing.assert_array_equal(result["a"], VALUES[0, rows, columns])


def test_warped_vrt_equals_rasterio_sample(tmp_path):
    points = make_cell_points(ROWS, COLUMNS).to_crs(4326)
    path = write_raster(tmp_path / "a.tif", VALUES[0])
    with rasterio.open(path) as opened, WarpedVRT(opened, crs=4326) as view:
        expected = np.ravel(list(view.sample(points.get_coordinates().to_numpy())))
        np.testing.assert_array_equal(sg.extract(view, points)["a"], expected)


def test_bands_are_named_by_key_then_description_then_file(tmp_path):
    one = write_raster(tmp_path / "one.tif", VALUES[0])
    two = write_raster(tmp_path / "two.tif", VALUES)
    named = write_raster(tmp_path / "c.tif", VALUES[0], names=["slope"])
    both = write_raster(tmp_path / "d.tif", VALUES, names=["red", "nir"])
    for open_raster in (Path, rioxarray.open_rasterio):
        rasters = [open_raster(path) for path in (one, two, named, both)]
        assert list(open_rasters(rasters).bands) == ["one", "two_1", "two_2", "slope", "red", "nir"]
        keyed = open_rasters(dict(zip("abcd", rasters, strict=True)))
        assert list(keyed.bands) == ["a", "b_1", "b_2", "c", "d_red", "d_nir"]


def test_nodata_masks_scale_and_offset_are_applied(tmp_path):
    stored = np.array([[[10, -99, 30, 40]], [[1, 2, -99, 4]]], "int16").repeat(2, axis=1)
    path = write_raster(tmp_path / "a.tif", stored, nodata=-99)
    with rasterio.open(path, "r+") as raster:
        raster.scales = (0.5, 2)
        raster.offsets = (1, 0)
    points = make_cell_points([0] * 5, range(5))
    expected = np.array([[6, np.nan, 16, 21, np.nan], [2, 4, np.nan, 8, np.nan]])
    with pytest.warns(UserWarning, match="differ across bands"):
        arrays = [rioxarray.open_rasterio(path, mask_and_scale=flag) for flag in (False, True)]
    for variant in [path, *arrays]:
        with pytest.warns(sg.SplitWarning, match=r"3 rows \(index 1, 2, 4\) of 5"):
            np.testing.assert_array_equal(sg.extract(variant, points)[["a_1", "a_2"]].T, expected)
    with rasterio.open(path, "r+") as raster:
        raster.write_mask(np.array([[False, True, True, True]] * 2))
    expected[:, 0] = np.nan
    np.testing.assert_array_equal(sg.extract(path, points)[["a_1", "a_2"]].T, expected)


@pytest.mark.filterwarnings("ignore:Scales differ")
def test_band_scales_and_names_survive_xarray_selection(tmp_path):
    path = write_raster(
        tmp_path / "a.tif", np.array([[[3, 9]]] * 2, "int16"), names=["u", "w"], nodata=9
    )
    points = make_cell_points([0, 0], [0, 1])

    def extract_values(rasters):
        result = sg.extract(rasters, points).drop(columns="geometry")
        assert result.iloc[1].isna().all()
        return result.iloc[0].to_dict()

    array = rioxarray.open_rasterio(path)
    assert extract_values(array.sel(band=2, drop=True)) == {"a": 3}
    for masked in (False, True):
        array = rioxarray.open_rasterio(path, masked=masked).assign_attrs(scale_factor=2)
        assert extract_values(array.to_dataset("band").rename({1: "p", 2: "q"})) == {"p": 6, "q": 6}
    with rasterio.open(path, "r+") as file:
        file.scales = 2, 10
    array = rioxarray.open_rasterio(path)
    assert extract_values(array.assign_coords(band=["u", "w"]).sel(band=["w"])) == {"w": 30}
    assert extract_values(array.assign_coords(band=[2020, 2021])) == {"u": 6, "w": 30}
    assert extract_values(array.sel(band=2).expand_dims(year=[1, 2])) == {"a_1": 30, "a_2": 30}
    for unlabeled in (array.sel(band=2, drop=True), array.to_dataset("band")):
        with pytest.raises(sg.InputError, match="mask_and_scale=True"):
            sg.extract(unlabeled, points)


@pytest.mark.parametrize(("west", "east"), [(170, -170), (170, 190), (-10, 10)])
def test_per_cell_longitudes_use_the_range_of_the_data(tmp_path, west, east):
    path = write_raster(tmp_path / "a.tif", VALUES[0, :9, :36], Affine(10, 0, 0, 0, -10, 50), 4326)
    polygon = gpd.GeoDataFrame(geometry=[shapely.box(west, 0, east, 10)], crs=4326)
    assert set(sg.extract(path, polygon, per_cell=True).geometry.x) == {west + 5, east - 5}


def test_band_order_that_contradicts_unnamed_columns_raises(tmp_path):
    low = write_raster(tmp_path / "b.tif", VALUES[0])
    high = write_raster(tmp_path / "a.tif", VALUES[1] + 100)
    train = sg.extract([low, high], make_cell_points(ROWS, COLUMNS))[["b", "a"]].to_numpy()
    with pytest.raises(sg.InputError, match="'a' lie outside those of column 0, which 'b' fits"):
        sg.applicability(train, tmp_path / "*.tif", cv=sg.KFold(3))
    by_position = sg.applicability(train, [low, high], cv=sg.KFold(3))
    assert by_position.inside.mean() > 0.9
    by_number = sg.applicability(pd.DataFrame(train), {1: high, 0: low}, cv=sg.KFold(3))
    assert by_number.index.equals(by_position.index)


def test_described_fourth_band_is_not_alpha(tmp_path):
    stored = np.array([5, 6, 7, 0], "uint8")[:, None, None] * np.ones((2, 2), "uint8")
    for names, expected in [(["r", "g", "b", "nir"], 5), (["r", "g", "b", "alpha"], np.nan)]:
        path = write_raster(tmp_path / "a.tif", stored, names=names)
        np.testing.assert_array_equal(sg.extract(path, make_cell_points([0], [0]))["r"], [expected])


def test_netcdf_with_longitudes_from_0_to_360(tmp_path):
    lon = np.arange(0, 360, 2.0)
    lat = np.arange(-89, 90, 2.0)
    field = xr.Dataset(
        {"east": (("lat", "lon"), lon + 0 * lat[:, None]), "note": ("lat", lat)},
        {"lon": lon, "lat": lat},
    )
    packing = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    field.to_netcdf(path := tmp_path / "a.nc", encoding={"east": packing})
    points = gpd.GeoSeries.from_xy([-120.2, -0.5, 359.5, 180, 10], [45] * 5, crs=4326)
    boxes = gpd.GeoSeries([shapely.box(-3, 0, 3, 2), shapely.box(-123, 0, -119, 2)], crs=4326)
    for variant in (path, field):
        assert sg.extract(variant, points)["east"].tolist() == [240, 0, 0, 180, 10]
        np.testing.assert_allclose(sg.extract(variant, boxes)["east"], [(358 + 0 + 2) / 3, 239])
    assert sg.extract(path, boxes, per_cell=True).geometry.x.tolist() == [0, 2, -2, -122, -120]
    disc = sg.extract(path, points[3:4], radius="300 km")
    assert disc["east"].item() == pytest.approx(180)


def test_projected_netcdf_keeps_its_crs_as_path_or_dataset(tmp_path):
    array = rioxarray.open_rasterio(write_raster(tmp_path / "a.tif", VALUES[0]))
    array.rename("a").to_netcdf(path := tmp_path / "a.nc")
    for variant in (path, xr.load_dataset(path)):
        result = sg.extract(variant, make_cell_points(ROWS, COLUMNS).to_crs(4326))
        np.testing.assert_array_equal(result["a"], VALUES[0, ROWS, COLUMNS])


def test_rasters_may_have_different_grids(tmp_path):
    coarse = Affine(1, 0, -124, 0, -1, 46)
    rasters = [
        write_raster(tmp_path / "a.tif", np.arange(4.0).reshape(2, 2), coarse, crs=4326),
        write_raster(tmp_path / "b.tif", VALUES[0]),
    ]
    result = sg.extract(rasters, make_cell_points(ROWS, COLUMNS))
    assert (result["a"] == 1).all()
    np.testing.assert_array_equal(result["b"], VALUES[0, ROWS, COLUMNS])
    stand = gpd.GeoSeries([shapely.box(500_030, 4_999_910, 500_120, 4_999_970)], crs=32610)
    assert sg.extract(rasters, stand, per_cell=True)["b"].tolist() == [*VALUES[0, 1:3, 1:4].flat]


def test_few_points_read_only_their_tiles(tmp_path, monkeypatch):
    windows = []
    read = gdal_source.GdalSource._read_window

    def record_read(self, raster, window):
        windows.append(window)
        return read(self, raster, window)

    monkeypatch.setattr(gdal_source.GdalSource, "_read_window", record_read)
    sg.extract(write_raster(tmp_path / "a.tif", VALUES), make_cell_points([1, 2, 39], [1, 5, 49]))
    assert windows == [(slice(1, 3), slice(1, 6)), (slice(39, 40), slice(49, 50))]


def test_polygon_means_equal_exactextract(tmp_path):
    values = np.where(VALUES < 0.2, -1, VALUES)
    path = write_raster(tmp_path / "a.tif", values, nodata=-1)
    stands = make_polygons()
    stands.loc[0, "geometry"] = stands.geometry[1] | stands.geometry[2]
    expected = exact_extract(str(path), stands, "mean", output="pandas")
    flipped = write_raster(tmp_path / "b.tif", values[:, ::-1], SOUTH_UP, nodata=-1)
    for raster, data in [(path, stands), (flipped, stands), (path, stands.to_crs(4326))]:
        np.testing.assert_allclose(sg.extract(raster, data).iloc[:, 1:], expected, atol=1e-4)


def test_means_on_a_rotated_grid_equal_brute_force(tmp_path):
    rows, columns = np.indices(VALUES.shape[1:]).reshape(2, -1)
    cells = gpd.GeoSeries(shapely.box(columns, rows, columns + 1, rows + 1))
    cells = cells.affine_transform(ROTATED.to_shapely()).to_numpy()
    discs = make_cell_points(ROWS[:5], COLUMNS[:5], ROTATED).buffer(70)
    areas = shapely.area(shapely.intersection(discs.to_numpy()[:, None], cells))
    result = sg.extract(write_raster(tmp_path / "a.tif", VALUES[0], ROTATED), discs)
    np.testing.assert_allclose(result["a"], areas @ VALUES[0].ravel() / areas.sum(1), atol=1e-6)


def test_shapes_far_beyond_a_local_projection(tmp_path):
    boxes = [(-170, -60, 170, 80), (50, -10, 60, 10), (-34, 0, -32, 1), (-179, 45.1, 0, 46)]
    shapes = gpd.GeoSeries([shapely.box(*box) for box in boxes], crs=4326)
    result = sg.extract(write_raster(tmp_path / "a.tif", VALUES[0]), shapes)
    mean = VALUES[0].mean()
    np.testing.assert_allclose(result["a"], [mean, np.nan, np.nan, mean], rtol=1e-6)


def test_points_and_lines_may_be_mixed_with_polygons(tmp_path):
    path = write_raster(
        tmp_path / "a.tif", np.array([[1.0, 3.0, np.nan]] * 2), Affine(1, 0, 0, 0, -1, 2)
    )
    shapes = [shapely.Point(1.5, 0.5), shapely.LineString([(0, 0.5), (1.5, 0.5)])]
    shapes += [shapely.MultiPoint([(0.5, 0.5), (1.5, 0.5)]), shapely.box(2, 0, 3, 1)]
    shapes += [shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)]), shapely.box(8, 8, 9, 9)]
    result = sg.extract(path, gpd.GeoSeries(shapes, crs=32610))
    np.testing.assert_allclose(result["a"], [3, 5 / 3, 2, np.nan, 2, np.nan], atol=1e-3)


@pytest.mark.parametrize("crs", [32610, 4326, 3857, 2926])
def test_radius_is_a_ground_distance(tmp_path, crs):
    path = write_raster(tmp_path / "a.tif", VALUES[0])
    points = make_cell_points(ROWS[:20], COLUMNS[:20])
    expected = exact_extract(str(path), points.buffer(50).to_frame(), "mean", output="pandas")
    result = sg.extract(path, points.to_crs(crs), radius="50 m")
    np.testing.assert_allclose(result["a"], expected["mean"], atol=2e-3)
    assert (result.geom_type == "Point").all()


@pytest.mark.parametrize("declaration", ["colors", "flags", "categories", "table", "argument"])
def test_categorical_band_returns_its_mode(tmp_path, declaration):
    path = write_raster(tmp_path / "a.tif", (VALUES[0] * 4).astype("uint8") * 2, nodata=0)
    with rasterio.open(path, "r+") as raster:
        if declaration == "colors":
            raster.write_colormap(1, {2: (0, 99, 0), 4: (0, 0, 99)})
        if declaration == "flags":
            raster.update_tags(1, flag_values="2 4 6", flag_meanings="wood water town")
    if declaration in SIDECARS:
        band = f'<PAMRasterBand band="1">{SIDECARS[declaration]}</PAMRasterBand>'
        Path(f"{path}.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    if declaration in ("flags", *SIDECARS):
        assert open_rasters(path).bands["a"].classes[2] == "wood"
    stands = make_polygons()
    expected = exact_extract(str(path), stands, "majority", output="pandas")["majority"]
    result = sg.extract(path, stands, categorical=["a"] if declaration == "argument" else None)["a"]
    assert result.dtype == "category"
    np.testing.assert_array_equal(result.astype(float), expected.astype(float))
    assert sg.extract(path, stands, categorical=[])["a"].dtype == float


def test_per_cell_keeps_every_polygon_and_its_columns(tmp_path):
    boxes = [(15, 15, 75, 45), (75, 15, 135, 45), (200, 200, 201, 201), (-900, 0, -800, 9)]
    shapes = gpd.GeoSeries([shapely.box(*box) for box in boxes], list("wxyz"), crs=32610)
    stands = gpd.GeoDataFrame(
        {"age": range(4)}, shapes.index, geometry=shapes.translate(5e5, 4_998_800)
    )
    cells = sg.extract(write_raster(tmp_path / "a.tif", VALUES[0]), stands, per_cell=True)
    assert cells["polygon"].tolist() == list("wwxxyz")
    assert cells["age"].tolist() == [0, 0, 1, 1, 2, 3]
    assert cells["a"].isna().tolist() == [False] * 5 + [True]
    assert cells.geometry.is_unique


def test_australia_equals_rasterio_sample(shared):
    records = pd.read_csv(shared / "data/australia/species_pb.csv")[::5]
    points = gpd.GeoSeries.from_xy(records["x"], records["y"], crs=7845)
    result = sg.extract(str(shared / "data/australia/*.tif"), points)
    assert result.index.equals(records.index)
    for name in ["bio_4", "bio_5", "bio_12", "bio_15"]:
        with rasterio.open(shared / f"data/australia/{name}.tif") as raster:
            expected = np.ravel(list(raster.sample(records[["x", "y"]].to_numpy())))
        np.testing.assert_array_equal(result[name], expected)


def test_landsat_equals_exactextract_and_gdal(shared):
    directory = shared / "data/landsat"
    stands = gpd.read_file(directory / "polygons.gpkg")
    means = exact_extract(str(directory / "B4.tif"), stands, "mean", output="pandas")["mean"]
    np.testing.assert_allclose(sg.extract(directory / "B?.tif", stands)["B4"], means, rtol=1e-6)
    cells = sg.extract(directory / "B?.tif", stands, per_cell=True)
    with rasterio.open(directory / "B4.tif") as raster:
        pairs = zip(stands.geometry, stands.index, strict=True)
        polygon_ids = rasterize(
            pairs, raster.shape, fill=-1, transform=raster.transform, dtype="int16"
        )
        expected = pd.Series(raster.read(1)[polygon_ids >= 0].astype(int)).groupby(
            polygon_ids[polygon_ids >= 0]
        )
    assert len(cells) == 4410
    assert cells.groupby("polygon")["B4"].sum().tolist() == expected.sum().tolist()


def test_invalid_input_raises(tmp_path):
    path = write_raster(tmp_path / "a.tif", VALUES[0])
    points = make_cell_points(ROWS, COLUMNS)
    array = rioxarray.open_rasterio(path)
    truncated = tmp_path / "truncated.tif"
    truncated.write_bytes(path.read_bytes()[:2000])
    for rasters, data, options, message in [
        (write_raster(tmp_path / "b.tif", VALUES, crs=None), points, {}, "b.tif has no CRS"),
        (path, points.get_coordinates().to_numpy(), {}, "data has no CRS"),
        (path, points.translate(9000), {}, "None of the data's 200 rows"),
        (path, points.translate(9000).buffer(1), {}, "None of the data's 200 rows"),
        ([path, array], points, {}, "2 bands are named 'a'"),
        (path, points.assign(a=1), {}, "already has a column"),
        (path, points.get_coordinates(), {}, "no geometry"),
        (tmp_path, points, {}, "pass a pattern"),
        (path, points[:0], {}, "no rows"),
        (tmp_path / "*.jp2", points, {}, "No raster matches"),
        (tmp_path / "absent.tif", points, {}, "cannot be opened"),
        (tmp_path / "absent.nc", points, {}, "cannot be opened"),
        (truncated, points, {}, "truncated"),
        (VALUES, points, {}, "not a raster"),
        ([], points, {}, "No rasters"),
        (array.isel(x=[0, 1, 5]), points, {}, "not evenly spaced"),
        (xr.concat([array.isel(band=[0, 0])] * 2, "time"), points, {}, "at most one dimension"),
        (xr.DataArray(VALUES), points, {}, "none is x or y"),
        (path, points, {"radius": 0}, "radius=0 must be finite and positive"),
        (path, points.buffer(1), {"radius": 5}, "is for points"),
        (path, points, {"categorical": ["b"]}, "Their bands are: 'a'"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.extract(rasters, data, **options)
