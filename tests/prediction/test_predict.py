import json
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_selection import RFE, SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, StandardScaler

import splitgeo as sg
from splitgeo.rasters import cellwise
from tests.rasters.examples import ROTATED, SOUTH_UP, make_cell_points, write_raster

BANDS = ["elevation", "slope", "greenness"]
LAYERS = ["prediction", "lower", "upper", "expected_error", "dissimilarity", "applicable"]


@pytest.fixture(scope="module")
def plots():
    return sg.datasets.make_forest(150, sampling="clustered")


@pytest.fixture(scope="module")
def rasters():
    return sg.datasets.make_forest_rasters(n_across=40)


@pytest.fixture(scope="module")
def cells(rasters):
    frame = rasters.to_dataframe(["y", "x"]).reset_index()
    return gpd.GeoDataFrame(frame, geometry=gpd.points_from_xy(frame["x"], frame["y"]), crs=32610)


@pytest.fixture(scope="module")
def folds(plots):
    return sg.make_splits(plots, sg.Spatial(sg.KFold(3), blocks=sg.HexGrid("20 km")))


@pytest.fixture(scope="module")
def result(plots, folds):
    model = RandomForestRegressor(5, random_state=0)
    return sg.evaluate(model, plots[BANDS], plots["biomass"], cv=folds)


def test_table_predictions_keep_the_input_index(result, plots, folds, cells):
    new = cells.dropna()[::-7].to_crs(4326)
    layers = result.predict(new)
    assert list(layers) == [*LAYERS, "geometry"]
    assert layers.index.equals(new.index)
    np.testing.assert_allclose(layers["prediction"], result.model.predict(new[BANDS]))
    area = sg.applicability(plots[BANDS], new, cv=folds)
    np.testing.assert_allclose(layers["dissimilarity"], area.index)
    assert layers["applicable"].tolist() == area.inside.tolist()
    narrow = result.predict(new, level=0.5)
    assert (layers["lower"] <= narrow["lower"]).all()
    assert (narrow["upper"] < layers["upper"]).all()
    assert narrow["prediction"].between(narrow["lower"], narrow["upper"]).all()
    pd.testing.assert_frame_equal(layers[LAYERS], result.predict(new.to_crs(32610))[LAYERS])
    assert result.predict(new[BANDS].to_numpy())["prediction"].tolist() == [*layers["prediction"]]


@pytest.mark.parametrize("form", ["memory", "dask", "files", "mixed"])
@pytest.mark.parametrize("to_file", [False, True])
def test_raster_predictions_equal_those_of_a_table_of_the_cells(
    result, rasters, cells, tmp_path, form, to_file
):
    for name in rasters:
        rasters[name].rio.to_raster(tmp_path / f"{name}.tif")
    source = {
        "memory": rasters,
        "dask": rasters.chunk(x=20, y=30),
        "files": str(tmp_path / "*.tif"),
        "mixed": [tmp_path / "slope.tif", rasters["elevation"].chunk(16), rasters["greenness"]],
    }[form]
    layers = result.predict(source, path=tmp_path / "map.tiff" if to_file else None)
    assert bool(layers.chunks) == (form in ("dask", "mixed"))
    assert list(layers) == LAYERS
    assert layers.rio.crs == rasters.rio.crs
    assert layers.rio.transform() == rasters.rio.transform()
    xr.align(layers, rasters, join="exact")
    with pytest.warns(sg.SplitWarning, match="no prediction"):
        expected = result.predict(cells)[LAYERS].astype(float)
    expected[cells["slope"].isna()] = np.nan
    np.testing.assert_allclose(layers.to_dataframe(["y", "x"])[LAYERS], expected, rtol=1e-5)
    if to_file:
        with rasterio.open(tmp_path / "map.tiff") as file:
            assert list(file.descriptions) == LAYERS
            assert np.isnan(file.nodata)
            assert file.profile["tiled"]
            assert file.compression
            np.testing.assert_array_equal(file.read(), layers.to_dataarray())


@pytest.mark.parametrize("transform", [SOUTH_UP, ROTATED])
def test_windows_are_aligned_on_any_grid(tmp_path, monkeypatch, transform):
    monkeypatch.setattr(cellwise, "VALUES_PER_WINDOW", 1)
    values = np.random.default_rng(0).random((270, 290))
    values[:256, :256] = np.nan
    path = write_raster(tmp_path / "a.tif", values, transform)
    plots = sg.extract(path, make_cell_points(range(256, 270), range(0, 280, 20), transform))
    y = plots["a"] + np.arange(14) % 2
    result = sg.evaluate(LinearRegression(), plots[["a", "geometry"]], y, cv=2)
    line = np.poly1d([*result.model.coef_, result.model.intercept_])
    for layers in (result.predict(path), result.predict(path, path=tmp_path / "b.tif")):
        np.testing.assert_allclose(layers["prediction"], line(values), atol=1e-6)
        assert layers.rio.transform() == transform
        extracted = sg.extract(layers, plots)
        np.testing.assert_allclose(extracted["prediction"], line(plots["a"]), atol=1e-6)


@pytest.mark.parametrize("labels", [["bog", "dry wood", "fir"], [30, 10, 20]])
@pytest.mark.parametrize("model", [RandomForestClassifier(5, random_state=0), RidgeClassifier()])
def test_a_classifier_maps_codes_with_their_names(plots, folds, rasters, tmp_path, labels, model):
    y = np.array(labels)[pd.qcut(plots["elevation"], 3, labels=False)]
    result = sg.evaluate(model, plots[BANDS], y, cv=folds)
    layers = (
        result.predict(rasters, path=tmp_path / "a.tif").to_dataframe().dropna(subset="prediction")
    )
    X = rasters.to_dataframe().dropna()[BANDS].astype(float)
    with rasterio.open(tmp_path / "a.tif") as file:
        codes, names = (json.loads(file.tags(1)[key]) for key in ("flag_values", "class_names"))
    assert codes == (sorted(labels) if 10 in labels else [0, 1, 2])
    named = layers["prediction"].map(dict(zip(codes, names, strict=True)))
    assert named.tolist() == result.model.predict(X).astype(str).tolist()
    assert result.predict(X)["prediction"].tolist() == result.model.predict(X).tolist()
    if hasattr(model, "predict_proba"):
        probabilities = layers[[f"probability: {label}" for label in sorted(labels)]]
        np.testing.assert_allclose(probabilities, result.model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("as_names", [False, True])
def test_a_categorical_band_reaches_the_model_as_it_was_trained(tmp_path, as_names):
    codes = np.random.default_rng(0).choice([1, 5], (8, 8)).astype("uint8")
    path = write_raster(tmp_path / "soil.tif", codes)
    with rasterio.open(path, "r+") as file:
        file.update_tags(1, flag_values="1 5", flag_meanings="clay sand")
    plots = sg.extract(path, make_cell_points(*np.indices((4, 8)).reshape(2, -1)))
    y = (plots["soil"] == 5) * 3.0 + np.arange(32) % 3
    if as_names:
        plots["soil"] = plots["soil"].map({1: "clay", 5: "sand"}).astype(str)
    result = sg.evaluate(
        make_pipeline(OneHotEncoder(), LinearRegression()), plots[["soil", "geometry"]], y, cv=2
    )
    means = y.groupby(codes[:4].ravel()).mean()
    expected = np.where(codes == 5, means[5], means[1])
    np.testing.assert_allclose(result.predict(path)["prediction"], expected, atol=1e-5)


def make_soil_data(tmp_path, dtype, unseen_codes=()):
    """A 12 x 12 raster whose last rows hold `unseen_codes`, and plots in its first 8 rows."""
    rng = np.random.default_rng(0)
    codes = rng.choice([10, 20, 40, 50], (12, 12))
    for row, code in enumerate(unseen_codes, start=10):
        codes[row] = code
    depth = rng.random((12, 12))
    paths = [
        write_raster(tmp_path / "soil.tif", codes.astype("uint8")),
        write_raster(tmp_path / "depth.tif", depth),
    ]
    plots = sg.extract(paths, make_cell_points(*np.indices((8, 12)).reshape(2, -1)))
    X = plots[["soil", "depth", "geometry"]].astype({"soil": int}).astype({"soil": dtype})
    y = plots["soil"].map({10: 100, 20: 0, 40: 70, 50: 20}) + plots["depth"]
    return paths, X, y, pd.DataFrame({"soil": codes.ravel(), "depth": depth.ravel()})


def make_encoded_model(final_model, **options):
    columns = (OneHotEncoder(**options), ["soil"]), ("passthrough", ["depth"])
    return make_pipeline(make_column_transformer(*columns), final_model)


# scikit-learn 1.10 issues this warning from the forest's own predict.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("dtype", [int, "category"])
def test_predictions_equal_those_of_a_forest_with_categorical_features(tmp_path, dtype):
    paths, X, y, new = make_soil_data(tmp_path, dtype)
    model = RandomForestRegressor(5, categorical_features=["soil"], random_state=0)
    result = sg.evaluate(model, X[["soil", "depth"]], y, cv=2, geometry=X.geometry)
    expected = result.model.predict(new.astype({"soil": dtype}))
    np.testing.assert_allclose(result.predict(new)["prediction"], expected)
    np.testing.assert_allclose(result.predict(paths)["prediction"].values.ravel(), expected, 1e-6)


@pytest.mark.parametrize(
    ("model_name", "dtype", "rejected_codes"),
    [
        ("encoder", int, [30, 60]),
        ("encoder", "category", [30, 60]),
        ("declared", int, [60]),
        ("ignore", "category", []),
        ("xgboost", "category", [30, 60]),
    ],
)
def test_unseen_classes_are_inapplicable_and_counted(tmp_path, model_name, dtype, rejected_codes):
    paths, X, y, new = make_soil_data(tmp_path, dtype, [30, 60])
    if model_name == "xgboost":
        xgboost = pytest.importorskip("xgboost")
        model = xgboost.XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1)
    else:
        options = {
            "encoder": {},
            "declared": {"categories": [[10, 20, 30, 40, 50]]},
            "ignore": {"handle_unknown": "ignore"},
        }
        model = make_encoded_model(LinearRegression(), **options[model_name])
    result = sg.evaluate(model, X[["soil", "depth"]], y, cv=2, geometry=X.geometry)
    is_rejected = new["soil"].isin(rejected_codes).to_numpy()
    expected = np.full(len(new), np.nan)
    expected[~is_rejected] = result.model.predict(new[~is_rejected].astype({"soil": dtype}))
    message = f"cannot predict {is_rejected.sum()} of" if rejected_codes else "$"
    with pytest.warns(sg.SplitWarning, match=f"24 rows with a class.*'soil'.*{message}"):
        table = result.predict(new)
    with pytest.warns(sg.SplitWarning, match=f"24 cells with a class.*{message}"):
        written = result.predict(paths, path=tmp_path / "map.tif")
    for layers in (table, written.to_dataframe(["y", "x"])):
        np.testing.assert_allclose(layers["prediction"], expected, rtol=1e-5)
        assert layers["upper"].isna().tolist() == is_rejected.tolist()
        assert (layers["applicable"].iloc[120:] == 0).all()
        assert (layers["applicable"].iloc[:96] == 1).all()


def test_a_classifier_has_no_class_where_it_rejects_the_input(tmp_path):
    paths, X, y, new = make_soil_data(tmp_path, "category", [30])
    labels = np.where(y > 50, "high", "low")
    result = sg.evaluate(make_encoded_model(RidgeClassifier()), X, labels, cv=2)
    with pytest.warns(sg.SplitWarning, match="cannot predict 12 of"):
        codes = result.predict(paths)["prediction"].values.ravel()
    np.testing.assert_array_equal(codes, new["soil"].map({10: 0, 20: 1, 40: 0, 50: 1}))
    with pytest.warns(sg.SplitWarning, match="cannot predict 12 of"):
        assert result.predict(new[120:132])["prediction"].isna().all()


def test_applicability_excludes_unseen_classes(tmp_path):
    paths, X, _, new = make_soil_data(tmp_path, "category", [30])
    scheme = sg.Spatial(sg.KFold(4), blocks="soil")  # Its threshold spans a change of class.
    splits = sg.make_splits(X, scheme)
    for new_data in (paths, new):
        area = sg.applicability(X, new_data, cv=splits)
        with pytest.warns(sg.SplitWarning, match="12 (cells|rows) with a class"):
            assert np.ravel(area.inside).tolist() == (new["soil"] != 30).tolist()
        assert (np.asarray(area.index) <= area.threshold).all()
        assert np.ravel(area.density > 0).tolist() == (new["soil"] != 30).tolist()


@pytest.mark.filterwarnings("ignore::splitgeo.SplitWarning")
def test_a_domain_omits_the_cells_that_the_model_rejects(tmp_path):
    paths, X, y, _ = make_soil_data(tmp_path, "category", [30, 60])
    models = {
        "strict": make_encoded_model(LinearRegression()),
        "lenient": make_encoded_model(LinearRegression(), handle_unknown="ignore"),
    }
    with pytest.warns(sg.SplitWarning, match="sampled domain cells with a class.*cannot predict"):
        result = sg.evaluate(models["strict"], X, y, cv=2, domain=paths)
    assert result.estimate == pytest.approx(1)  # y is linear in the encoded features.
    assert set(result._map_accuracy.cells.features["soil"]) == {10, 20, 40, 50}
    assert np.isnan(result.predict(paths)["prediction"]).sum() == 24
    assert "lenient" in repr(sg.compare(models, X, y, cv=2, domain=paths))


@pytest.mark.filterwarnings("ignore::splitgeo.SplitWarning")
@pytest.mark.parametrize("scheme", [sg.KFold(3), sg.Holdout()])
def test_a_domain_has_the_features_of_the_map(plots, rasters, scheme):
    X = plots[BANDS].assign(x=plots.geometry.x, depth=5, year=2018 + np.arange(len(plots)) % 4)
    y = np.random.default_rng(0).normal(size=len(X)) + X["year"]  # Each fit selects other bands.
    columns = make_column_transformer(
        (SelectKBest(f_regression, k=1), BANDS), remainder="passthrough"
    )
    domain = [rasters, {"year": 2020}]
    model = make_pipeline(columns, LinearRegression())
    result = sg.evaluate(model, X, y, cv=scheme, geometry=plots.geometry, domain=domain)
    cells = result._map_accuracy.cells
    points = gpd.GeoDataFrame(geometry=cells.locations.geometries, crs=plots.crs)
    new = sg.extract(domain, points).assign(x=points.geometry.x, depth=5)
    fitted = result.model if scheme.get_n_splits() > 1 else result._out_of_fold.folds[0].model
    np.testing.assert_allclose(cells.outputs.predicted, fitted.predict(new[list(X)]))
    assert abs(float(result.predict(domain)["prediction"].mean()) - 2020) < 0.5


def test_coordinates_and_constants_need_no_band(plots, folds, rasters, cells):
    X = plots[["slope"]].assign(x=plots.geometry.x, y=plots.geometry.y, depth=5)
    X["year"] = 2018 + np.arange(len(X)) % 4
    result = sg.evaluate(LinearRegression(), X, plots["biomass"] + 9 * X["year"], cv=folds)
    new = cells.dropna().assign(depth=5, year=2020)
    expected = result.model.predict(new[list(X)])
    for new_rasters in (
        [{"year": 2020}, rasters],
        {"slope": rasters["slope"].chunk(24), "year": 2020},
    ):
        layers = result.predict(new_rasters).to_dataframe(["y", "x"]).dropna(subset="prediction")
        np.testing.assert_allclose(layers["prediction"], expected, rtol=1e-6)
    table = result.predict(new[["slope", "year", "geometry"]].to_crs(4326))
    np.testing.assert_allclose(table["prediction"], expected)
    with pytest.raises(sg.InputError, match=r"(?s)no band named 'year'.*constant"):
        result.predict(rasters)
    with pytest.raises(sg.InputError, match="'year' is nan"):
        result.predict([rasters, {"year": np.nan}])


def test_a_model_of_only_coordinates_maps_the_valid_cells(plots, folds, rasters, cells):
    result = sg.evaluate(LinearRegression(), plots.get_coordinates(), plots["biomass"], cv=folds)
    layers = result.predict(rasters).to_dataframe(["y", "x"]).dropna(subset="prediction")
    expected = result.model.predict(cells.dropna()[["x", "y"]])
    np.testing.assert_allclose(layers["prediction"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "steps",
    [
        [SelectKBest(f_regression, k=1)],
        [SimpleImputer(), StandardScaler(), RFE(LinearRegression(), n_features_to_select=1)],
        [
            make_column_transformer((StandardScaler(), ["slope"]), remainder="passthrough"),
            SelectKBest(f_regression, k=1),
        ],
    ],
)
def test_bands_that_a_selector_dropped_are_not_required(plots, folds, rasters, cells, steps):
    y = plots["elevation"] + np.arange(len(plots)) % 7
    result = sg.evaluate(make_pipeline(*steps, LinearRegression()), plots[BANDS], y, cv=folds)
    layers = result.predict(rasters[["elevation"]]).to_dataframe(["y", "x"])
    new = cells.dropna()[BANDS]
    expected = result.model.predict(new)
    np.testing.assert_allclose(layers["prediction"].dropna(), expected, rtol=1e-5)
    np.testing.assert_allclose(result.predict(new.to_numpy())["prediction"], expected, rtol=1e-5)


def test_bands_that_are_combined_before_a_selector_are_required(plots, folds, rasters):
    model = make_pipeline(Normalizer(), SelectKBest(f_regression, k=1), LinearRegression())
    result = sg.evaluate(model, plots[BANDS], plots["biomass"], cv=folds)
    with pytest.raises(sg.InputError, match="no band named 'slope', 'greenness'"):
        result.predict(rasters[["elevation"]])


def test_worker_threads_use_the_callers_sklearn_config(plots, folds, rasters, cells):
    by_name = make_column_transformer(("passthrough", ["slope"]))
    with config_context(transform_output="pandas"):
        model = make_pipeline(StandardScaler(), by_name, LinearRegression())
        result = sg.evaluate(model, plots[BANDS], plots["biomass"], cv=folds)
        expected = result.model.predict(cells.dropna()[BANDS])
        maps = [result.predict(rasters), result.predict(rasters.chunk(24))]
    for layers in maps:
        predictions = layers.to_dataframe(["y", "x"])["prediction"].dropna()
        np.testing.assert_allclose(predictions, expected, rtol=1e-5)


FORK_SCRIPT = """
import os, signal, sys
from sklearn.linear_model import LinearRegression
import splitgeo as sg

plots = sg.datasets.make_forest(60)
rasters = sg.datasets.make_forest_rasters(n_across=260)  # More than one tile.
result = sg.evaluate(LinearRegression(), plots[["slope", "geometry"]], plots["biomass"], cv=2)

def write_map(name):
    result.predict(rasters, path=f"{sys.argv[1]}/{name}")
    result.predict(rasters.chunk(256), path=f"{sys.argv[1]}/dask_{name}")

write_map("parent.tif")
if os.fork() == 0:
    signal.alarm(20)
    write_map("child.tif")
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
def test_a_forked_child_writes_a_map_after_its_parent(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    monkeypatch.setenv("GDAL_NUM_THREADS", "2")
    subprocess.run([sys.executable, "-c", FORK_SCRIPT, tmp_path], check=True, timeout=90)
    for prefix in ("", "dask_"):
        expected = (tmp_path / f"{prefix}parent.tif").read_bytes()
        assert (tmp_path / f"{prefix}child.tif").read_bytes() == expected


def test_target_range_limits_the_bounds(result, plots):
    minimum = plots["biomass"].min()
    maximum = plots["biomass"].max()
    layers = result.predict(plots, level=0.95, target_range=(minimum, maximum))
    assert layers["lower"].min() >= minimum
    assert layers["upper"].max() == maximum


def test_a_model_trained_with_missing_values_predicts_rows_that_have_them(plots, folds):
    X = plots[BANDS].assign(slope=plots["slope"].mask(plots.index % 9 == 0))
    result = sg.evaluate(RandomForestRegressor(3), X, plots["biomass"], cv=folds)
    layers = result.predict(X)
    np.testing.assert_allclose(layers["prediction"], result.model.predict(X))
    assert layers.notna().all(axis=None)


def get_eastings(frame):
    return frame.geometry.x.to_frame()


def test_only_the_columns_that_the_model_reads_are_needed(plots, folds, rasters, cells):
    columns = (StandardScaler(), ["slope"]), (FunctionTransformer(get_eastings), ["geometry"])
    model = make_pipeline(make_column_transformer(*columns), LinearRegression())
    result = sg.evaluate(model, plots, plots["biomass"], cv=folds)
    layers = result.predict(rasters[["slope"]]).to_dataframe(["y", "x"]).dropna(subset="prediction")
    new = cells.dropna()[["slope", "geometry"]]
    np.testing.assert_allclose(layers["prediction"], result.model.predict(new), rtol=1e-5)
    area = sg.applicability(plots[["slope"]], new, cv=folds)
    np.testing.assert_allclose(layers["dissimilarity"], area.index, rtol=1e-5)


class Interrupted(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        if len(X) > 1000:
            raise KeyboardInterrupt
        return np.full(len(X), self.mean_)


def test_an_interrupted_write_preserves_the_existing_file(plots, folds, rasters, tmp_path):
    result = sg.evaluate(Interrupted(), plots[BANDS], plots["biomass"], cv=folds)
    path = tmp_path / "a.tif"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        result.predict(rasters, path=path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("fraction", [0.3, 0.99])
def test_a_full_disk_leaves_no_file(result, rasters, tmp_path, fraction):
    resource = pytest.importorskip("resource")
    path = tmp_path / "a.tif"
    result.predict(rasters, path=path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = path.stat().st_size
    path.unlink()
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(size * fraction), limits[1]))
        with pytest.raises(OSError, match="could not be written"):
            result.predict(rasters, path=path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_lazy_map_runs_on_a_cluster(result, rasters, tmp_path):
    from distributed import Client

    layers = result.predict(rasters.chunk(24))
    options = {
        "dashboard_address": None,
        "processes": False,
        "protocol": "tcp",
        "host": "127.0.0.1",
    }
    with Client(n_workers=2, threads_per_worker=1, **options):
        xr.testing.assert_identical(layers.compute(), result.predict(rasters))
        written = result.predict(rasters.chunk(24), path=tmp_path / "map.tif")
        xr.testing.assert_equal(written.compute(), result.predict(rasters))


def test_invalid_input_raises(result, rasters, cells, tmp_path):
    existing_path = tmp_path / "a.tif"
    existing_path.touch()
    shifted = rasters["slope"].assign_coords(x=rasters["x"] + 500)
    for new, options, message in [
        (
            rasters[["slope"]],
            {},
            "no band named 'elevation', 'greenness'. Their bands are: 'slope'",
        ),
        (cells[["slope"]], {}, "lacks 'elevation', 'greenness'"),
        ([rasters.drop_vars("slope"), shifted], {}, "grids differ"),
        (rasters.drop_vars("spatial_ref"), {}, "no CRS"),
        (rasters, {"level": 90}, "level=90 is not between 0 and 1"),
        (rasters.chunk(), {"target_range": (1, 0)}, "target_range"),
        (rasters, {"path": existing_path}, "exists"),
        (rasters, {"path": tmp_path / "a.png"}, "suffix of a.png"),
        (cells, {"path": tmp_path / "b.tif"}, "is a table"),
        (cells.assign(slope=np.nan), {}, "all of them"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            result.predict(new, **options)
