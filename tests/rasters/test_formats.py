"""The readers against GDAL's and netCDF4's masks, and against the conventions of each format."""

import pickle
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import geopandas as gpd
import netCDF4
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import shapely
import xarray as xr
from sklearn.linear_model import LinearRegression

import splitgeo as sg
from splitgeo.domains.domain import resolve_domain
from splitgeo.geo.locations import Locations
from tests.rasters.examples import NORTH_UP, make_cell_points, write_raster

pytestmark = pytest.mark.filterwarnings("ignore:No value was found")
CODES = np.arange(1, 65).reshape(8, 8)
POINTS = make_cell_points(*np.indices((8, 8)).reshape(2, -1))
X = 500_015 + 30.0 * np.arange(8)
Y = 4_999_985 - 30.0 * np.arange(8)
IS_HIDDEN = np.indices((8, 8))[1] >= 6


def read_first_band(rasters):
    stack = pickle.loads(pickle.dumps(sg.open_rasters(rasters)))
    return next(iter(stack.read(tuple(slice(0, size) for size in stack.grid.shape)).values()))


def open_variants(path):
    if path.suffix == ".nc":
        options = [{}, {"mask_and_scale": False}, {"chunks": 4}]
        return [path, *(xr.open_dataset(path, **option) for option in options)]
    options = [{}, {"masked": True}, {"mask_and_scale": True}, {"chunks": 4}]
    return [path, *(rioxarray.open_rasterio(path, **option) for option in options)]


def write_netcdf(path, values, group=None, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        for name, coordinates in [("y", Y), ("x", X)]:
            file.createDimension(name, 8)
            file.createVariable(name, "f8", name)[:] = coordinates
        file.createVariable("crs", "i4").crs_wkt = POINTS.crs.to_wkt()
        parent = file.createGroup(group) if group else file
        variable = parent.createVariable("value", values.dtype, ("y", "x"))
        variable[:] = values
        variable.setncatts(attributes | {"grid_mapping": "crs"})
    return path


@pytest.fixture(scope="module")
def evaluation():
    table = POINTS.assign(value=CODES.ravel() * 1.0)
    target = table["value"] + np.random.default_rng(0).normal(size=64)
    return sg.evaluate(LinearRegression(), table, target, cv=sg.KFold(3))


def assert_consumers_agree(rasters, expected, evaluation):
    name = next(iter(sg.open_rasters(rasters).bands))
    is_valid = ~np.isnan(expected)
    np.testing.assert_allclose(sg.extract(rasters, POINTS)[name], expected.ravel(), rtol=1e-6)
    assert len(sg.chips(rasters, 1)) == is_valid.sum()
    samples = Locations(POINTS.get_coordinates().to_numpy(), POINTS.crs)
    np.testing.assert_array_equal(
        resolve_domain(rasters, samples).covers(samples), is_valid.ravel()
    )
    prediction = evaluation.predict(rasters)["prediction"]
    np.testing.assert_array_equal(prediction.notnull(), is_valid)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nodata-rounded.tif", 40),
        ("nodata-undeclared.tif", 40),
        ("alpha-band.tif", 40),
        ("colour-ramp.tif", 49.5),
        ("attribute-table.tif", 311),
        ("valid-range.nc", 4),
        ("default-fill.nc", 40),
        ("quality-flags.nc", 0.4),
        ("kilometre-axes.nc", 40),
    ],
)
def test_reference_files(shared, name, expected):
    box = gpd.GeoSeries([shapely.box(500_000, 5_000_000, 500_300, 5_000_300)], crs=32633)
    for rasters in open_variants(shared / "files/rasters" / name):
        value = sg.extract(rasters, box).drop(columns="geometry").iloc[0, 0]
        assert value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes"),
    [
        ("i2", 250, {"valid_range": np.int16([0, 100]), "scale_factor": np.float32(0.1)}),
        ("i2", -5, {"valid_min": np.int16(1), "scale_factor": -0.5, "add_offset": 273.15}),
        ("i2", -32767, {"scale_factor": 0.01}),
        ("f4", netCDF4.default_fillvals["f4"], {}),
        ("i2", -9535, {"valid_range": np.int16([2, -9536]), "_Unsigned": "true"}),
    ],
)
def test_masks_equal_netcdf4(tmp_path, evaluation, dtype, fill, attributes):
    values = np.where(IS_HIDDEN, fill, CODES).astype(dtype)
    if "_Unsigned" in attributes:
        values[3, 3] = -9536
    path = write_netcdf(tmp_path / "a.nc", values, **attributes)
    with netCDF4.Dataset(path) as file:
        expected = file["value"][:].astype(float).filled(np.nan)
    assert np.isnan(expected[IS_HIDDEN]).all()
    for rasters in open_variants(path):
        assert_consumers_agree(rasters, expected, evaluation)


@pytest.mark.parametrize("kind", ["rounded", "mask", "rgba"])
def test_masks_equal_gdal(tmp_path, evaluation, kind):
    path = tmp_path / "a.tif"
    if kind == "rounded":
        values = np.where(IS_HIDDEN, -9999.001, CODES).astype("f4")
        write_raster(path, values, names=["value"], nodata=-9999)
    elif kind == "mask":
        with rasterio.open(write_raster(path, CODES.astype("i2"), names=["value"]), "r+") as file:
            file.write_mask(~IS_HIDDEN)
    else:
        values = np.array([CODES, CODES, CODES, 255 * ~IS_HIDDEN], "u1")
        write_raster(path, values, names=["value", "g", "b", "alpha"])
    with rasterio.open(path) as file:
        expected = file.read(1, masked=True).astype(float).filled(np.nan)
    np.testing.assert_array_equal(np.isnan(expected), IS_HIDDEN)
    for rasters in open_variants(path):
        assert_consumers_agree(rasters, expected, evaluation)


def test_undeclared_nodata_is_a_stored_value(tmp_path, evaluation):
    values = np.where(IS_HIDDEN, -999, CODES).astype("i2")
    path = write_netcdf(tmp_path / "a.nc", values, scale_factor=0.1)
    for rasters in open_variants(path):
        stack = sg.open_rasters(rasters, nodata={"value": -999})
        assert_consumers_agree(stack, np.where(IS_HIDDEN, np.nan, CODES / 10), evaluation)
    prediction = evaluation.predict(path, nodata=-999)["prediction"]
    np.testing.assert_array_equal(prediction.isnull(), IS_HIDDEN)
    result = sg.applicability(POINTS.assign(value=range(64)), path, cv=sg.KFold(3), nodata=-999)
    np.testing.assert_array_equal(result.index.isnull(), IS_HIDDEN)
    with pytest.raises(sg.InputError, match="nodata names 'other'"):
        sg.open_rasters(path, nodata={"other": 0})
    with pytest.raises(sg.InputError, match="applies to rasters"):
        evaluation.predict(POINTS.assign(value=1), nodata=0)


def test_flags_are_classes_only_if_they_cover_the_values(tmp_path):
    flags = {"flag_values": np.int16([253, 254]), "flag_meanings": "cloud sea"}
    cover = write_netcdf(tmp_path / "a.nc", np.where(IS_HIDDEN, 253, CODES).astype("i2"), **flags)
    np.testing.assert_array_equal(read_first_band(cover), np.where(IS_HIDDEN, np.nan, CODES))
    mask = write_netcdf(tmp_path / "b.nc", np.where(IS_HIDDEN, 253, 0).astype("i2"), **flags)
    assert sg.open_rasters(mask).bands["value"].classes == {253: "cloud", 254: "sea"}


def test_inherited_attributes_are_not_applied(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([CODES, 4 * CODES], "i2"), nodata=0)
    with rasterio.open(path, "r+") as file:
        file.scales = 1e-4, 1e-4
    red, nir = rioxarray.open_rasterio(path, masked=True)
    ndvi = (nir - red) / (nir + red)
    with pytest.raises(sg.InputError, match=r"scale_factor=0\.0001"):
        sg.open_rasters(ndvi)
    np.testing.assert_allclose(read_first_band(ndvi.drop_attrs(deep=False)), 0.6)
    cover = rioxarray.open_rasterio(write_raster(tmp_path / "b.tif", CODES.astype("u1"), nodata=0))
    np.testing.assert_array_equal(read_first_band(cover == 10), CODES == 10)
    with pytest.raises(sg.InputError, match="_FillValue=0"):
        sg.open_rasters((cover == 10).astype("u1"))


def test_corner_coordinates():
    attributes = {"transform": NORTH_UP, "crs": "epsg:32610"}
    for shift in (0, 15):
        array = xr.DataArray(CODES, {"y": Y + shift, "x": X - shift}, attrs=attributes)
        assert sg.open_rasters(array).grid.transform == NORTH_UP
        assert sg.open_rasters(array[2:, 1:]).grid.corners[0].tolist() == [500_030, 4_999_940]


@pytest.mark.parametrize("dims", [("y", "x"), ("row", "column")])
@pytest.mark.parametrize("longitudes", [(358.5, 359.5, 0.5, 1.5), (178.5, 179.5, -179.5, -178.5)])
def test_named_coordinates_across_a_longitude_discontinuity(dims, longitudes):
    coordinates = {"lat": (dims[0], [45.5, 44.5]), "lon": (dims[1], list(longitudes))}
    dataset = xr.Dataset({"value": (dims, CODES[:2, :4])}, coordinates)
    points = gpd.GeoSeries.from_xy(longitudes, [45.5] * 4, crs=4326)
    assert sg.extract(dataset, points)["value"].tolist() == [1, 2, 3, 4]


def test_time_units_of_months_label_bands_by_number(tmp_path):
    time = ("time", [0, 1], {"units": "months since 2000-01-01"})
    coordinates = {"time": time, "lat": range(8), "lon": range(8)}
    xr.DataArray([CODES, CODES], coordinates, name="rain").to_netcdf(tmp_path / "a.nc")
    assert list(sg.open_rasters(tmp_path / "a.nc").bands) == ["rain_0", "rain_1"]


def test_netcdf_in_a_group_or_a_zip(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", CODES, group="science/grids")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "a.nc")
    for address in (path, f"zip://{tmp_path}/a.zip!a.nc", f"/vsizip/{tmp_path}/a.zip/a.nc"):
        np.testing.assert_array_equal(sg.extract(address, POINTS)["value"], CODES.ravel())
        np.testing.assert_array_equal(read_first_band(address), CODES)


def test_signed_urls(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_netcdf(tmp_path / "a.nc", CODES)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            table = sg.extract(f"http://127.0.0.1:{server.server_port}/a.nc?sig=a/b.c", POINTS)
        finally:
            server.shutdown()
    np.testing.assert_array_equal(table["value"], CODES.ravel())
    array = rioxarray.open_rasterio(
        write_raster(tmp_path / "b.tif", CODES.astype("i2"))
    ).drop_encoding()
    array.encoding["source"] = "http://127.0.0.1/slope.tif?sig=a/b.c"
    assert list(sg.open_rasters(array).bands) == ["slope"]


def test_repeated_descriptions_are_numbered(tmp_path):
    for names in (["ndvi"] * 3, ["ndvi", "qa", "ndvi"]):
        path = write_raster(tmp_path / "a.tif", np.ones((3, 2, 2)), names=names)
        for rasters in (path, rioxarray.open_rasterio(path)):
            assert list(sg.open_rasters(rasters).bands) == ["a_1", "a_2", "a_3"]


def test_unsupported_formats_name_the_cause(tmp_path):
    for dims in [("y", "x"), ("south_north", "west_east")]:
        coordinates = {"lon": (dims, CODES / 9), "lat": (dims, CODES.T / 9)}
        with pytest.raises(sg.InputError, match="curvilinear"):
            sg.open_rasters(xr.Dataset({"value": (dims, CODES)}, coordinates))
    (tmp_path / "a.hdf").write_bytes(b"\x0e\x03\x13\x01" + bytes(99))
    with pytest.raises(sg.InputError, match="HDF4"):
        sg.open_rasters(tmp_path / "a.hdf")


def test_r_grid_with_categories(tmp_path):
    path = tmp_path / "a.grd"
    rasterio.shutil.copy(
        write_raster(tmp_path / "a.tif", np.ones((2, 2), "u1")), path, driver="RRASTER"
    )
    table = "ratnames=ID:cover\nrattypes=integer:character\nratvalues=1:5:wood:bog"
    path.write_text(path.read_text().replace("[data]", f"[data]\ncategorical=TRUE\n{table}"))
    (band,) = sg.open_rasters(path).bands.values()
    assert band.classes == {1: "wood", 5: "bog"}


def test_overview_level_and_opener(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.full((8, 8), 40, "i2"))
    with rasterio.open(path, "r+") as file:
        file.scales = (0.5,)
        file.build_overviews([2])
    for options, size in [({"overview_level": 0}, 4), ({"opener": open}, 8)]:
        with rasterio.open(path, **options) as file:
            stack = sg.open_rasters(file)
        assert sg.extract(stack, POINTS)["a"].eq(20).all()
        assert stack.grid.shape == (size, size)
    assert (read_first_band(rioxarray.open_rasterio(path, overview_level=0)) == 20).all()
