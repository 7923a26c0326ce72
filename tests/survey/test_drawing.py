"""`draw_sample` and `plan_sample`, against simulation and closed forms."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import splitgeo as sg
from splitgeo.survey import drawing
from splitgeo.survey.allocation import allocate_total
from splitgeo.survey.pivotal import select_pivotal

METHODS = ["pivotal", "random", "systematic"]


def make_points(count=400, crs=32633):
    xy = np.random.default_rng(0).random((count, 2)) * 1000 + (500_000, 5_000_000)
    data = {"zone": np.where(np.arange(count) % 10, "common", "rare"), "value": np.arange(count)}
    return gpd.GeoDataFrame(data, geometry=shapely.points(xy), crs=crs)


def compute_box_hectares(west, south, east, north):
    transformer = pyproj.Transformer.from_crs(4326, 6933, always_xy=True)
    x, y = transformer.transform([0, east - west], [south, north])
    return (x[1] - x[0]) * (y[1] - y[0]) / 10_000


def assert_frequencies_match(counts, probabilities, repeat_count):
    low, high = stats.binom.interval(1 - 1e-5, repeat_count, probabilities)
    assert ((low <= counts) & (counts <= high)).all()


def test_pivotal_has_exact_unequal_probabilities():
    rng = np.random.default_rng(0)
    coordinates = rng.integers(5, size=(2, 41)).astype(float)
    probabilities = np.append(np.linspace(0.02, 0.78, 40), 1)
    samples = np.array([select_pivotal(coordinates, probabilities, rng) for _ in range(2000)])
    assert samples.shape == (2000, 17)
    assert_frequencies_match(np.bincount(samples.ravel()), probabilities, 2000)


def test_pivotal_selects_one_unit_of_each_distant_cluster():
    rng = np.random.default_rng(0)
    clusters = rng.permutation(np.arange(800) // 8)
    coordinates = np.array([clusters // 10, clusters % 10]) + rng.random((2, 800)) / 10
    selected = select_pivotal(coordinates, np.full(800, 1 / 8), rng)
    assert sorted(clusters[selected]) == list(range(100))


@pytest.mark.parametrize("method", ["pivotal", "systematic"])
@pytest.mark.parametrize("oversampling", [2, 50])
def test_two_phase_probabilities_follow_cell_area(tmp_path, monkeypatch, method, oversampling):
    monkeypatch.setattr(drawing, "CANDIDATES_PER_UNIT", oversampling)
    path = tmp_path / "rows.tif"
    transform = rasterio.Affine(1, 0, 0, 0, -20, 80)
    with rasterio.open(path, "w", "GTiff", 30, 4, 1, "EPSG:4326", transform, "uint8") as dataset:
        dataset.write(np.arange(4, dtype="uint8").repeat(30).reshape(1, 4, 30))
    areas = np.array([compute_box_hectares(0, north - 20, 1, north) for north in (80, 60, 40, 20)])
    expected = 50 * areas / (30 * areas.sum())
    samples = pd.concat(
        sg.draw_sample({"row": path}, 50, method=method, random_state=seed) for seed in range(20)
    )
    rows = samples["row"].to_numpy(int)
    np.testing.assert_allclose(samples["inclusion_probability"], expected[rows], rtol=1e-6)
    np.testing.assert_allclose(samples["design_weight"], 30 * areas.sum() / 50, rtol=1e-6)
    assert_frequencies_match(np.bincount(rows), expected, 20 * 30)


@pytest.mark.parametrize("method", METHODS)
def test_table_sample_keeps_rows_and_carries_design(method):
    points = make_points().set_axis(np.arange(400) * 3)
    sample = sg.draw_sample(points, 40, strata="zone", method=method)
    assert sample.index.is_unique
    assert sample[points.columns].equals(points.loc[sample.index])
    assert sample["sample_id"].tolist() == list(range(1, 41))
    assert sample["stratum"].value_counts().to_dict() == {"common": 30, "rare": 10}
    assert not sample["stratum"].is_monotonic_increasing
    np.testing.assert_allclose(sample.groupby("stratum")["design_weight"].sum(), [360, 40])
    np.testing.assert_allclose(sample["inclusion_probability"] * sample["design_weight"], 1)
    assert sample.equals(sg.draw_sample(points, 40, strata="zone", method=method))
    assert len(sg.draw_sample(points, 400, strata="zone", method=method)) == 400


def test_neighbors_across_the_antimeridian_are_not_both_drawn():
    latitudes = np.repeat(np.arange(50), 2)
    points = gpd.GeoSeries.from_xy(np.tile([179.99, -179.99], 50), latitudes, crs=4326)
    assert sorted(sg.draw_sample(points, 50).geometry.y) == list(range(50))


def test_features_reduce_the_variance_of_their_mean():
    points = make_points()

    def compute_variance(features):
        samples = [sg.draw_sample(points, 60, features=features, random_state=i) for i in range(40)]
        return np.var([sample["value"].mean() for sample in samples])

    assert compute_variance(["value", "zone"]) < compute_variance(None) / 3


@pytest.mark.parametrize("crs", [4326, 3857])
@pytest.mark.parametrize("method", METHODS)
def test_polygons_are_uniform_by_true_area_and_overlaps_count_once(crs, method):
    boxes = gpd.GeoSeries([shapely.box(0, 0, 10, 60), shapely.box(0, 30, 10, 80)], crs=4326)
    polygons = gpd.GeoDataFrame({"name": ["south", "north"]}, geometry=boxes.to_crs(crs))
    sample = sg.draw_sample(polygons, 1500, method=method).to_crs(4326)
    area = compute_box_hectares(0, 0, 10, 80)
    np.testing.assert_allclose(sample["stratum_area"], area, rtol=1e-5)
    limits = np.arange(10, 80, 10)
    expected = np.array([compute_box_hectares(0, 0, 10, north) / area for north in limits])
    counts = (sample.geometry.y.to_numpy()[:, None] < limits).sum(axis=0)
    assert_frequencies_match(counts, expected, 1500)
    assert ((sample["name"] == "north") == (sample.geometry.y > 60)).all()


@pytest.mark.parametrize("crs", [4326, 3832])
def test_polygon_strata_across_the_antimeridian(crs):
    population = gpd.GeoSeries([shapely.box(177, 0, -178, 2)], crs=4326)
    boxes = [
        shapely.box(170, -5, 179, 5),
        shapely.box(179, -5, -170, 5),
        shapely.box(160, 0, 161, 1),
    ]
    strata = gpd.GeoSeries(boxes, ["west", "east", "outside"], crs=4326).to_crs(crs)
    sample = sg.draw_sample(population, 60, strata=strata)
    expected = [compute_box_hectares(0, 0, width, 2) for width in (3, 2)]
    np.testing.assert_allclose(sample.groupby("stratum")["stratum_area"].first(), expected, 1e-5)
    assert ((sample["stratum"] == "west") == sample.geometry.x.between(177, 179)).all()
    resample = sg.draw_sample(sample.geometry, 60, strata=strata)
    assert resample["stratum"].sort_index().equals(sample["stratum"])


def test_strata_outside_the_range_of_the_population_crs():
    population = gpd.GeoSeries([shapely.box(490_000, 5e6, 510_000, 5.01e6)], crs=32633)
    boxes = [shapely.box(-80, 0, 15, 80), shapely.box(15, 0, 120, 80)]
    sample = sg.draw_sample(population, 10, strata=gpd.GeoSeries(boxes, crs=4326))
    np.testing.assert_allclose(sample["stratum_area"], 10_000 / 0.9996**2, rtol=1e-5)


@settings(max_examples=50, deadline=None)
@given(st.lists(st.integers(2, 1000), min_size=1, max_size=8), st.floats(0, 1))
def test_allocation_sums_to_the_total_within_limits(unit_counts, fraction):
    min_total = 2 * len(unit_counts)
    total = min_total + round(fraction * (sum(unit_counts) - min_total))
    sizes = allocate_total(total, np.sqrt(unit_counts), pd.DataFrame({"unit_count": unit_counts}))
    assert sizes.sum() == total
    assert ((sizes >= 2) & (sizes <= unit_counts)).all()


def test_plan_matches_the_binomial_sample_size():
    population = gpd.GeoSeries([shapely.box(0, 0, 1, 1)], crs=4326)
    assert sg.plan_sample(population, margin=0.05)["sample_size"].tolist() == [385]


def test_plan_for_a_class_matches_neyman_allocation():
    boxes = [shapely.box(0, 0, 0.9, 1), shapely.box(0.9, 0, 1, 1)]
    population = gpd.GeoDataFrame({"cover": ["forest", "loss"]}, geometry=boxes, crs=4326)
    accuracies = {"forest": 0.98, "loss": 0.8}
    plan = sg.plan_sample(
        population, strata="cover", margin=0.1, expected_accuracy=accuracies, target_class="loss"
    )
    terms = np.array([0.9 * 0.14, 0.1 * 0.4])
    expected = terms * terms.sum() * (1.959964 / (0.1 * (0.9 * 0.02 + 0.1 * 0.8))) ** 2
    np.testing.assert_allclose(plan["sample_size"], expected, atol=1)
    sample = sg.draw_sample(population, plan, strata="cover", method="random")
    assert sample["cover"].value_counts().to_dict() == plan["sample_size"].to_dict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_size": 3}, "too small"),
        ({"sample_size": 401}, "exceeds"),
        ({"sample_size": 0.5}, "integer"),
        ({"sample_size": {"rare": 5}}, "omits the strata 'common'"),
        ({"sample_size": {"rare": 41, "common": 5}}, "from 2 to 40"),
        ({"sample_size": {"rare": 5, "common": 5, "water": 5}}, "no units: 'water'"),
        ({"strata": "value"}, "only one unit"),
        ({"strata": [1, 2]}, "cannot stratify"),
        ({"strata": make_points(2).buffer(5000)}, "overlap"),
        ({"strata": make_points(2).translate(1e4).buffer(1)}, "no points or area"),
        ({"features": "height"}, "height"),
        ({"features": "value", "method": "random"}, "cannot balance"),
        ({"population": make_points().assign(zone=None)}, "is missing in"),
        ({"population": make_points().assign(sample_id=1)}, "would overwrite"),
        ({"population": pd.DataFrame({"zone": [1]})}, "no geometry"),
        ({"population": shapely.box(0, 0, 1, 1), "strata": None}, "CRS"),
    ],
)
def test_invalid_arguments(arguments, message):
    defaults = {"population": make_points(), "sample_size": 20, "strata": "zone"}
    with pytest.raises(sg.InputError, match=message):
        sg.draw_sample(**defaults | arguments)


@pytest.mark.parametrize("sample_size", [10_000_001, {1: 5_000_000, 2: 5_000_001}])
def test_the_sample_size_limit_is_checked_before_the_population_is_opened(sample_size, tmp_path):
    with pytest.raises(sg.InputError, match="10,000,000"):
        sg.draw_sample(tmp_path / "missing.tif", sample_size, strata="cover")
