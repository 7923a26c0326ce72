"""`estimate_totals`, against published values, the dense estimator and known populations."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from scipy import sparse

import splitgeo as sg
from splitgeo.base.errors import InputError
from splitgeo.survey.estimator import SurveyEstimator

TABLE_COLUMNS = {"mapped_column": "map", "area_column": "cell_count"}


def read_inventory(shared, names, target, predictors):
    """Return the sample and the population's means, with least-squares predictions in "map"."""
    frames = [pd.read_csv(shared / "reference" / "surveys" / f"{name}.csv") for name in names]
    matrices = [frame[predictors].assign(intercept=1).to_numpy() for frame in frames]
    coefficients = np.linalg.lstsq(matrices[0], frames[0][target])[0]
    return [f.assign(map=m @ coefficients) for f, m in zip(frames, matrices, strict=True)]


@pytest.fixture
def norway(shared):
    return read_inventory(shared, ["norway_sample", "norway_regions"], "biomass", ["canopy_height"])


@pytest.fixture
def land_cover(shared):
    """Return a labelled sample, the 1971 map's path, the 1999 cells, and two halves."""
    directory = shared / "data" / "land_cover"
    sample = sg.draw_sample(directory / "1971.tif", 300, method="random", random_state=1)
    with rasterio.open(directory / "1999.tif") as source:
        points = shapely.get_coordinates(sample.to_crs(source.crs).geometry)
        sample["truth"] = [value for (value,) in source.sample(points)]
        west, south, east, north = source.bounds
        edges = np.linspace(west, east, 3)
        boxes = shapely.box(edges[:-1], south, edges[1:], north)
        halves = gpd.GeoSeries(boxes, ["west", "east"], crs=source.crs)
        return sample, directory / "1971.tif", source.read(1), halves


def test_idaho_example(shared):
    names = ["idaho_sample", "idaho_population"]
    sample, county = read_inventory(shared, names, "basal_area", ["tcc", "elev", "ppt", "tmean"])
    design = {"stratum_areas": 418623, "finite_population": True}
    direct = sg.estimate_totals(sample, "basal_area", **design).loc["all"]
    assert direct["method"] == "design-based"
    assert direct["mean"] == pytest.approx(107.2231, abs=1e-4)
    assert direct["standard_error"] ** 2 == pytest.approx(46.63093, abs=1e-5)
    assert direct["total_high"] == pytest.approx(direct["mean_high"] * 418623)
    totals = sg.estimate_totals(sample, "basal_area", mapped=county, **TABLE_COLUMNS, **design)
    assert totals.loc["all", "method"] == "model-assisted"
    assert totals.loc["all", "mean"] == pytest.approx(93.41733, abs=1e-5)
    assert totals.loc["all", "standard_error"] ** 2 == pytest.approx(36.11314, abs=1e-5)


def test_norway_example(norway):
    sample, regions = norway
    options = {"regions": "region", "stratum_areas": regions["cell_count"].sum(), **TABLE_COLUMNS}
    totals = sg.estimate_totals(sample, "biomass", mapped=regions, **options)
    published = totals.loc[[5, 14], ["mean", "standard_error"]]
    np.testing.assert_allclose(published, [[115.20, 8.64], [106.32, 8.30]], atol=0.005)
    expected = np.where(totals["plot_count"] < 6, "model-based", "model-assisted")
    assert totals["method"].tolist() == expected.tolist()
    assert totals.loc[4, "standard_error"] > totals.loc[5, "standard_error"]
    np.testing.assert_allclose(totals["total"], totals["mean"] * regions["cell_count"].to_numpy())


def test_estimated_areas_widen_the_totals(norway):
    sample, _ = norway
    totals = sg.estimate_totals(sample, "biomass", regions="region", stratum_areas=1000)
    region_values = 1000 * sample["biomass"] * (sample["region"] == 5)
    assert totals.loc[5, "total"] == pytest.approx(region_values.mean())
    margin = totals.loc[5, "relative_margin"] * totals.loc[5, "total"]
    assert margin == pytest.approx(1.98 * region_values.sem(), rel=0.05)


@pytest.mark.parametrize("is_local", [False, True])
def test_sparse_variances_equal_the_dense_ones(is_local):
    rng = np.random.default_rng(0)
    coordinates = rng.random((60, 2)) if is_local else None
    estimator = SurveyEstimator(np.arange(60) % 3, 1 + rng.random(60), rng.random(60), coordinates)
    values = rng.normal(size=(5, 60)) * (rng.random((5, 60)) < 0.3)
    expected = [estimator.compute_stratum_variances(row).sum() for row in values]
    variances = estimator.compute_variances(sparse.csr_array(values * estimator.weights))
    np.testing.assert_allclose(variances, expected)


def test_class_areas_agree_with_assess_map(shared):
    directory = shared / "reference" / "surveys"
    sample = pd.read_csv(directory / "olofsson2014_sample.csv")
    strata = pd.read_csv(directory / "olofsson2014_strata.csv")
    label, count = strata.columns[:2]
    mapped, reference = sample.columns[-2:]
    design = {"strata": mapped, "stratum_areas": strata.set_index(label)[count]}
    expected = sg.assess_map(sample, reference, mapped, **design).areas
    table = strata.rename(columns={label: mapped})
    totals = sg.estimate_totals(
        sample, reference, mapped=table, mapped_column=mapped, area_column=count, **design
    ).loc["all"]
    np.testing.assert_allclose(totals["total"], expected["estimate"])
    np.testing.assert_allclose(
        totals["standard_error"] * totals["area"], expected["standard_error"]
    )
    np.testing.assert_allclose(totals["total_high"], expected["high"], rtol=0.06)


@pytest.mark.parametrize("has_map", [False, True])
def test_class_areas_of_polygons(land_cover, has_map):
    sample, path, truth, halves = land_cover
    west, south, _, _ = halves.total_bounds
    corner = gpd.GeoSeries([shapely.box(west, south, west + 300, south + 300)], ["corner"])
    regions = pd.concat([halves, corner.set_crs(halves.crs)])
    mapped = path if has_map else None
    totals = sg.estimate_totals(sample, "truth", mapped=mapped, regions=regions, kind="classes")
    cells = [truth[:, :128], truth[:, 128:], truth[-10:, :10]]
    expected = np.array([np.mean(part == code) for part in cells for code in (1, 2, 3)])
    assert np.mean((totals["mean_low"] <= expected) & (expected <= totals["mean_high"])) > 0.75
    assert (totals["mean_low"] < totals["mean_high"]).all()
    assert totals[["mean_low", "mean_high"]].stack().between(0, 1).all()
    np.testing.assert_allclose(totals["mean"].groupby(level=0).sum(), 1)
    np.testing.assert_allclose(totals["area"][::3], [0.09 * part.size for part in cells], rtol=0.01)
    assert totals["method"].iloc[-1] == "model-based"
    assert totals.crs == halves.crs


def test_a_polygon_of_unknown_area_without_plots_has_a_mean_only(land_cover):
    sample, _, _, halves = land_cover
    polygon = halves.centroid.buffer(10)[:1]
    totals = sg.estimate_totals(sample, sample["truth"] == 1, regions=polygon)
    assert totals["plot_count"].eq(0).all()
    assert (totals["mean_high"] - totals["mean_low"] > 0.5).all()
    assert totals["total"].isna().all()


@pytest.mark.parametrize("kind", ["classes", "continuous"])
def test_one_unsampled_cell_of_a_raster_counts(tmp_path, kind):
    cells = np.ones((1, 600, 600), "float32")
    cells[0, 301, 7] = 9
    transform = rasterio.Affine(100, 0, 0, 0, -100, 0)
    path = tmp_path / "map.tif"
    with rasterio.open(path, "w", "GTiff", 600, 600, 1, "EPSG:6933", transform, "float32") as file:
        file.write(cells)
    sample = sg.draw_sample(path, 20).assign(truth=1)
    totals = sg.estimate_totals(sample, "truth", mapped=path, kind=kind)
    expected = [359_999, 1] if kind == "classes" else [360_008]
    np.testing.assert_allclose(totals["total"], expected, rtol=1e-6)


def test_a_point_population_has_model_based_small_regions():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 2000)) * 1000
    frame = pd.DataFrame({"map": 5 + np.sin(x / 200), "district": np.where(x < 10, "a", "b")})
    frame["truth"] = frame["map"] + y / 1000 + rng.normal(0, 0.1, 2000)
    population = gpd.GeoDataFrame(frame, geometry=gpd.points_from_xy(x, y), crs=32610)
    sample = sg.draw_sample(population, 60)
    options = {"mapped": population, "mapped_column": "map", "regions": "district"}
    totals = sg.estimate_totals(sample, "truth", **options)
    assert totals["method"].tolist() == ["model-based", "model-assisted"]
    np.testing.assert_allclose(totals["total"], frame.groupby("district")["truth"].sum(), rtol=0.02)


def test_equal_values_have_an_interval_that_is_not_negative():
    sample = pd.DataFrame({"volume": [0] * 6 + [1.5, 9.5] * 6, "region": ["a"] * 6 + ["b"] * 12})
    row = sg.estimate_totals(sample, "volume", regions="region", stratum_areas=100).loc["a"]
    assert row["mean_low"] == row["total_low"] == 0 < row["mean_high"]


def test_another_population_causes_a_warning(norway):
    sample, regions = norway
    with pytest.warns(UserWarning, match="another population"):
        sg.estimate_totals(sample, "biomass", mapped=regions, stratum_areas=1e6, **TABLE_COLUMNS)


def test_unmapped_area_is_reported(norway):
    sample, regions = norway
    unmapped = pd.DataFrame({"region": [5], "cell_count": [200_000]})
    options = {"regions": "region", "stratum_areas": regions["cell_count"].sum(), **TABLE_COLUMNS}
    with pytest.warns(UserWarning, match="no prediction in the regions"):
        totals = sg.estimate_totals(
            sample, "biomass", mapped=pd.concat([regions, unmapped]), **options
        )
    assert totals.loc[5, ["area", "unmapped_area"]].tolist() == [1379945, 200_000]


def test_invalid_arguments(norway):
    sample, regions = norway
    with pytest.raises(InputError, match=r"evaluate\(...\).estimate_totals"):
        sg.estimate_totals(sample, "biomass")
    with pytest.raises(InputError, match="mapped_column"):
        sg.estimate_totals(sample, "biomass", mapped=regions, stratum_areas=1e6)
    with pytest.raises(InputError, match="'observed' has no value"):
        sg.estimate_totals(sample, sample["biomass"].shift(), stratum_areas=1e6)
