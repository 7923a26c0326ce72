"""The `layers`, `clip` and `weights` arguments of `predict`, and its integer class band."""

from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.mask
import rasterio.shutil
import rioxarray
import shapely
import xarray as xr
from matplotlib.colors import to_hex
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, ExtraTreeRegressor

import splitgeo as sg
from splitgeo.diagnostics.dissimilarity import DissimilarityModel
from splitgeo.plotting.style import CLASS_COLORS
from splitgeo.prediction.intervals import ErrorModel
from splitgeo.rasters import cellwise
from tests.io.test_writer_integrity import ROTATED_POLE
from tests.prediction.test_disclosure import compute_max_plot_fraction, sample_plots
from tests.prediction.test_predict import BANDS, LAYERS, make_encoded_model, make_soil_data
from tests.rasters.examples import NORTH_UP, ROTATED, SOUTH_UP, make_cell_points, write_raster


@pytest.fixture(scope="module")
def plots():
    return sg.datasets.make_forest(120)


@pytest.fixture(scope="module")
def rasters():
    return sg.datasets.make_forest_rasters(n_across=30)[BANDS]


@pytest.fixture(scope="module")
def cells(rasters):
    frame = rasters.to_dataframe(["y", "x"]).reset_index().dropna()
    return gpd.GeoDataFrame(frame, geometry=gpd.points_from_xy(frame["x"], frame["y"]), crs=32610)


@pytest.fixture(scope="module")
def folds(plots):
    return sg.make_splits(plots, sg.KFold(3))


@pytest.fixture(scope="module")
def result(plots, folds):
    return sg.evaluate(LinearRegression(), plots[BANDS], plots["biomass"], cv=folds)


@pytest.fixture(scope="module")
def region(rasters):
    """A polygon with a hole, and a second one that extends beyond the rasters."""
    west, south, east, north = rasters.rio.bounds()
    width = east - west
    center = shapely.Point(west + 0.4 * width, (south + north) / 2)
    ring = center.buffer(0.21 * width) - center.buffer(0.07 * width)
    return gpd.GeoSeries([ring, shapely.Point(east, center.y).buffer(0.12 * width)], crs=32610)


def raise_error(*args, **kwargs):
    raise AssertionError("No requested layer needs this call.")


@pytest.mark.parametrize("names", [*([name] for name in LAYERS), ["applicable", "upper"]])
def test_selected_layers_equal_those_of_the_full_map(result, rasters, cells, tmp_path, names):
    expected = result.predict(rasters)[names]
    assert all(expected[name].attrs["target_name"] == "biomass" for name in names)
    xr.testing.assert_identical(result.predict(rasters, layers=names), expected)
    xr.testing.assert_identical(result.predict(rasters.chunk(20), layers=names).compute(), expected)
    written = result.predict(rasters, layers=names, path=tmp_path / "map.tif")
    xr.testing.assert_identical(written, expected)
    assert list(sg.open_rasters(written).bands) == names
    table = result.predict(cells, layers=names)
    pd.testing.assert_frame_equal(table, result.predict(cells)[[*names, "geometry"]])


@pytest.mark.parametrize("layers", ["prediction", "applicable", ["applicable", "upper"]])
def test_any_subset_can_be_plotted(result, rasters, layers):
    assert sg.plot_raster(result.predict(rasters, layers=layers)).images


def test_unrequested_models_are_neither_built_nor_called(plots, folds, rasters, monkeypatch):
    model = DecisionTreeClassifier(max_depth=3, random_state=0)
    result = sg.evaluate(model, plots[BANDS], plots["forested"], cv=folds)
    monkeypatch.setattr(ErrorModel, "fit", raise_error)
    with monkeypatch.context() as patch:
        patch.setattr(DissimilarityModel, "fit", raise_error)
        name = f"probability: {result.model.classes_[1]}"
        probabilities = result.predict(plots, layers=name)[name]
        np.testing.assert_array_equal(probabilities, result.model.predict_proba(plots[BANDS])[:, 1])
        patch.setattr(DecisionTreeClassifier, "predict_proba", raise_error)
        assert list(result.predict(rasters, layers="prediction")) == ["prediction"]
    monkeypatch.setattr(DecisionTreeClassifier, "predict", raise_error)
    assert list(result.predict(rasters, layers="applicable")) == ["applicable"]


def test_a_prediction_needs_no_training_locations(plots):
    X = plots[BANDS].to_numpy()
    result = sg.evaluate(LinearRegression(), X, plots["biomass"], cv=3)
    predicted = result.predict(X, layers="prediction")["prediction"]
    np.testing.assert_allclose(predicted, result.model.predict(X))


@pytest.mark.parametrize("form", ["memory", "dask", "files", "mixed"])
def test_a_clipped_map_equals_the_full_map_masked_by_rasterio(
    result, rasters, region, tmp_path, form
):
    result.predict(rasters, path=tmp_path / "full.tiff")
    with rasterio.open(tmp_path / "full.tiff") as file:
        expected, transform = rasterio.mask.mask(file, region, crop=True)
    for name in rasters:
        rasters[name].rio.to_raster(tmp_path / f"{name}.tif")
    source = {
        "memory": rasters,
        "dask": rasters.chunk(12),
        "files": str(tmp_path / "*.tif"),
        "mixed": [tmp_path / "slope.tif", rasters["elevation"].chunk(16), rasters["greenness"]],
    }[form]
    full_x = result.predict(source, layers="prediction")["x"]
    for path in (None, tmp_path / "clipped.tiff"):
        layers = result.predict(source, clip=region, path=path)
        assert bool(layers.chunks) == (form in ("dask", "mixed"))
        assert layers.rio.transform().almost_equals(transform)
        assert np.isin(layers["x"], full_x).all()
        np.testing.assert_allclose(layers.to_dataarray(), expected, rtol=1e-5)


def test_every_form_of_clip_selects_the_same_cells_and_rows(
    result, rasters, cells, region, tmp_path
):
    geographic = gpd.GeoDataFrame(geometry=region.segmentize(100).to_crs(4326))
    geographic.to_file(tmp_path / "region.gpkg")
    overlapping = pd.concat([region, region])
    new = cells.sample(frac=1, random_state=0)
    is_inside = new.within(region.union_all())
    expected = result.predict(new)["prediction"].where(is_inside)
    new.loc[~is_inside, "slope"] = np.nan  # No warning counts the rows outside.
    for clip in (region.union_all(), overlapping, geographic, tmp_path / "region.gpkg"):
        table = result.predict(new, clip=clip)
        pd.testing.assert_series_equal(table["prediction"], expected)
        assert not table["applicable"][~is_inside].any()
        mapped = result.predict(rasters, clip=clip, layers="prediction")
        values = sg.open_rasters(mapped).sample(new[["x", "y"]].to_numpy(), None)["prediction"]
        np.testing.assert_allclose(values, expected, rtol=1e-5)


@pytest.mark.parametrize("transform", [NORTH_UP, SOUTH_UP, ROTATED])
def test_only_cells_inside_reach_the_model_on_any_grid(tmp_path, monkeypatch, transform):
    monkeypatch.setattr(cellwise, "VALUES_PER_WINDOW", 1)
    values = np.random.default_rng(0).random((300, 310))
    path = write_raster(tmp_path / "a.tif", values, transform)
    plots = sg.extract(path, make_cell_points(range(14), range(0, 280, 20), transform))
    result = sg.evaluate(LinearRegression(), plots[["a", "geometry"]], np.arange(14), cv=2)
    row_counts = []

    def record_predict(self, X):
        row_counts.append(len(X))
        return X["a"]

    monkeypatch.setattr(LinearRegression, "predict", record_predict)
    triangle = [(20.2, 9.1), (305.3, 30.4), (25.1, 290.7)]
    one_cell = [(7.1, 5.1), (7.9, 5.2), (7.5, 5.9)]
    for index, corners in enumerate([triangle, one_cell]):
        polygon = shapely.Polygon([transform * corner for corner in corners])
        with rasterio.open(path) as file:
            expected, expected_transform = rasterio.mask.mask(file, [polygon], nodata=np.nan)
        row_counts.clear()
        output_path = tmp_path / f"{index}.tif"
        result.predict(path, layers="prediction", clip=polygon, path=output_path)
        assert sum(row_counts) == np.isfinite(expected).sum()
        with rasterio.open(output_path) as file:
            left, top = np.rint(~expected_transform * (file.transform * (0, 0))).astype(int)
            assert (left, top) == tuple(np.floor(np.min(corners, axis=0)))
            window = expected[:, top : top + file.height, left : left + file.width]
            np.testing.assert_allclose(file.read(), window, rtol=1e-6)


@pytest.mark.parametrize("form", ["list", "dict", "table", "evaluation", "model"])
def test_weighted_layers_equal_applicability(result, plots, folds, rasters, cells, form):
    weights = {
        "list": [3, 0, 1],
        "dict": {"greenness": 1, "slope": 0, "elevation": 3},
        "table": result.importance(),
        "evaluation": result,
        "model": result.model,
    }[form]
    for new in (cells, rasters.chunk(20)):
        layers = result.predict(new, weights=weights)
        area = sg.applicability(plots[BANDS], new, cv=folds, weights=weights)
        np.testing.assert_array_equal(layers["dissimilarity"], area.index)
        np.testing.assert_array_equal(layers["applicable"] == 1, area.inside)
        unweighted = result.predict(new)
        assert not layers["dissimilarity"].equals(unweighted["dissimilarity"])
        np.testing.assert_array_equal(layers["upper"], unweighted["upper"])


def test_an_importance_table_is_clipped_at_zero(plots, folds, cells):
    X = plots[BANDS].rename(columns={"slope": "importance"})
    new = cells.rename(columns={"slope": "importance"})
    table = pd.DataFrame({"importance": [1, -0.2, 3], "low": 0}, X.columns[::-1])
    expected = sg.applicability(X, new, cv=folds, weights=[3, 0, 1]).index
    for weights in (table, table["importance"].clip(0)):
        index = sg.applicability(X, new, cv=folds, weights=weights).index
        np.testing.assert_array_equal(index, expected)


def test_weights_may_include_columns_that_the_model_drops(plots, folds, cells):
    used = ["elevation", "greenness"]
    model = make_pipeline(make_column_transformer(("passthrough", used)), LinearRegression())
    result = sg.evaluate(model, plots[BANDS], plots["biomass"], cv=folds)
    importance = result.importance()
    for weights, used_weights in [
        ([3, 5, 1], [3, 1]),
        ([3, 1], [3, 1]),
        (importance, importance.loc[used]),
    ]:
        layers = result.predict(cells[used], layers="dissimilarity", weights=weights)
        area = sg.applicability(plots[used], cells, cv=folds, weights=used_weights)
        np.testing.assert_array_equal(layers["dissimilarity"], area.index)


def test_a_weight_of_zero_does_not_pass_an_unseen_class_to_the_model(tmp_path):
    _, X, y, new = make_soil_data(tmp_path, "category", [30])
    result = sg.evaluate(make_encoded_model(LinearRegression()), X, y, cv=2)
    with pytest.warns(sg.SplitWarning, match="cannot predict 12 of"):
        layers = result.predict(new, layers=["prediction", "applicable"], weights=[0, 1])
    assert layers["prediction"].isna().tolist() == (new["soil"] == 30).tolist()
    assert layers["applicable"][new["soil"] == 30].any()


@pytest.mark.parametrize("weights", [[1, 0, 0], [10, 1, 3]])
def test_a_weighted_and_clipped_index_selects_no_plots(weights):
    rasters = sg.datasets.make_forest_rasters(n_across=100)[BANDS]
    plots, has_plot = sample_plots(rasters, 60, "clustered")
    model = ExtraTreeRegressor(random_state=0)
    result = sg.evaluate(model, plots[[*BANDS, "geometry"]], plots["biomass"], cv=3)
    clip = shapely.box(*rasters.rio.bounds())
    index = result.predict(rasters, layers="dissimilarity", weights=weights, clip=clip)
    assert compute_max_plot_fraction(index["dissimilarity"].to_numpy(), has_plot) <= 0.2


@pytest.mark.parametrize(
    ("labels", "codes", "dtype"),
    [
        (["<bog> & fen", "dry wood", "épicéa"], [0, 1, 2], "uint8"),
        ([0, 20, 254], [0, 20, 254], "uint8"),
        ([1, 2, 255], [1, 2, 255], "uint16"),
        ([-1, 0, 1], [0, 1, 2], "uint8"),
        ([1, 2, 70_000], [0, 1, 2], "uint8"),
        ([False, True], [0, 1], "uint8"),
    ],
)
def test_classes_are_written_as_a_paletted_band(
    plots, folds, rasters, cells, tmp_path, labels, codes, dtype
):
    y = np.array(labels)[pd.qcut(plots["elevation"], len(labels), labels=False)]
    result = sg.evaluate(DecisionTreeClassifier(random_state=0), plots[BANDS], y, cv=folds)
    expected = np.full(rasters.rio.shape, np.nan)
    predicted = result.model.predict(cells[BANDS])
    expected.flat[cells.index] = np.array(codes)[np.searchsorted(labels, predicted)]
    names = dict(zip(codes, map(str, labels), strict=True))
    path = tmp_path / "classes.tif"
    for source in (rasters, rasters.chunk(20)):
        with result.predict(source, layers="prediction", path=path, overwrite=True) as layers:
            np.testing.assert_array_equal(layers["prediction"], expected)
            assert layers["prediction"].dtype == "float32"
            assert sg.open_rasters(layers).bands["prediction"].classes == names
    with rasterio.open(path) as file:
        assert file.dtypes == (dtype,)
        assert file.colorinterp == (rasterio.enums.ColorInterp.palette,)
        np.testing.assert_array_equal(
            file.read(1, masked=True).astype(float).filled(np.nan), expected
        )
        colors = [to_hex(np.divide(file.colormap(1)[code], 255)).upper() for code in codes]
        assert colors == list(CLASS_COLORS[: len(codes)])
    assert read_category_names(path) == names
    with rioxarray.open_rasterio(path) as array:
        for source in (path, array):
            assert sg.open_rasters(source).bands["prediction"].classes == names


def read_category_names(path):
    """The category names that GDAL reports."""
    rasterio.shutil.copy(path, path.with_suffix(".vrt"), driver="VRT")
    categories = ElementTree.parse(path.with_suffix(".vrt")).iter("Category")
    return {code: item.text for code, item in enumerate(categories) if item.text}


def test_category_names_share_the_sidecar_with_a_crs_and_are_replaced(tmp_path):
    transform = rasterio.Affine(0.1, 0, 0, 0, -0.1, 0)
    path = write_raster(tmp_path / "a.tif", np.eye(6), transform, ROTATED_POLE)
    X = pd.DataFrame({"a": np.arange(10.0)})
    result = sg.evaluate(DecisionTreeClassifier(), X, ["fir", "oak"] * 5, cv=2)
    output_path = tmp_path / "map.tif"
    result.predict(path, layers="prediction", path=output_path)
    assert read_category_names(output_path) == {0: "fir", 1: "oak"}
    assert list(sg.open_rasters(output_path).bands) == ["prediction"]
    assert sg.open_rasters(output_path).grid.matches(sg.open_rasters(path).grid)
    result.predict(path, layers="probability: oak", path=output_path, overwrite=True)
    assert read_category_names(output_path) == {}


def test_invalid_options_raise_and_write_nothing(result, rasters, cells, region, tmp_path):
    west, south, east, north = rasters.rio.bounds()
    for options, message in [
        ({"layers": "predictions"}, "'predictions'.*\n?.*" + ", ".join(map(repr, LAYERS))),
        ({"layers": []}, "is empty"),
        ({"layers": 3}, "unknown 3"),
        ({"clip": region.translate(1e6)}, "contains no"),
        ({"clip": gpd.GeoSeries([shapely.box(100, -40, 110, -30)], crs=4326)}, "contains no"),
        ({"clip": shapely.box(east, south, east + 1000, north)}, "contains no"),
        ({"clip": shapely.box(west, south, west + 1, south + 1)}, "contains no"),
        ({"clip": region.boundary}, "no area"),
        ({"clip": region[:0]}, "no polygons"),
        ({"clip": shapely.Polygon()}, "In clip"),
        ({"clip": pd.concat([region, gpd.GeoSeries([None], crs=32610)])}, "In clip"),
        ({"clip": tmp_path / "missing.gpkg"}, "In clip.*does not exist"),
        ({"clip": (west, south, east, north)}, "clip is a tuple"),
        ({"weights": [0, 0, 0]}, "weight above 0"),
        ({"weights": {"slope": 1}}, "differ in"),
        ({"weights": cells}, "none is 'importance'"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            result.predict(rasters, path=tmp_path / "map.tif", **options)
        with pytest.raises(sg.InputError, match=message):
            result.predict(cells, **options)
    assert not list(tmp_path.iterdir())
    with pytest.raises(sg.InputError, match="has no geometry"):
        result.predict(cells[BANDS], clip=region)
    with pytest.raises(sg.InputError, match="new data has no CRS"):
        result.predict(cells.set_crs(None, allow_override=True), clip=region)
