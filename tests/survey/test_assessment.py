"""`assess_map` against published examples, brute force, and edited copies of a sample."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import splitgeo as sg
from splitgeo.base.errors import InputError
from splitgeo.rasters.classes import build_class_tags
from splitgeo.survey.estimator import SurveyEstimator
from splitgeo.survey.intervals import Indicator, IntervalEstimator

TABLES = ("scores", "areas", "users_accuracy", "producers_accuracy", "error_matrix")
NAMES = {1: "Old forest", 2: "Water", 3: "Crops"}
VALUES = ["estimate", "standard_error"]


def read_example(shared, name):
    directory = shared / "reference" / "surveys"
    counts = pd.read_csv(directory / f"{name}_strata.csv", index_col=0).cell_count
    return directory / f"{name}_sample.csv", counts


def assert_same_estimates(actual, expected):
    for name in TABLES:
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def make_sample():
    """Return a simulated sample on a grid, where many neighbors are tied."""
    generator = np.random.default_rng(0)
    rows, columns = np.indices((9, 10)).reshape(2, -1)
    mapped = rows // 3 + 1
    table = {
        "sample_id": generator.permutation(90) + 1,
        "stratum": mapped,
        "stratum_area": mapped * 300.0,
        "stratum_sample_size": 30,
        "total_sample_size": 90,
        "inclusion_probability": 0.1 / mapped,
        "design_weight": mapped * 10.0,
        "sampling_method": "systematic",
        "area_unit": "ha",
        "map": mapped,
        "truth": np.where(generator.random(90) < 0.7, mapped, generator.integers(1, 4, 90)),
    }
    points = gpd.points_from_xy(500015 + 30 * columns, 4999985 - 30 * rows, crs=32633)
    return gpd.GeoDataFrame(table, geometry=points)


def test_olofsson_example(shared):
    path, counts = read_example(shared, "olofsson2014")
    result = sg.assess_map(
        path, "reference", "map", strata="map", stratum_areas=counts * 0.09, interval="wald"
    )
    area = result.areas.loc["deforestation"]
    assert list(area[VALUES].round(2)) == [21157.76, 3141.65]
    assert round(area.high - area.estimate) == 6158
    assert list(result.users_accuracy.loc["deforestation", VALUES].round(6)) == [0.88, 0.037776]
    producers = result.producers_accuracy.loc["deforestation", VALUES]
    assert list(producers.round(6)) == [0.748661, 0.108832]
    assert list(result.scores.loc["accuracy", VALUES].round(6)) == [0.946512, 0.009430]
    np.testing.assert_allclose(result.mapped_areas, counts * 0.09)


def test_stehman_example(shared):
    path, counts = read_example(shared, "stehman2014")
    result = sg.assess_map(
        path, "reference", "map", strata="stratum", stratum_areas=counts, finite_population=True
    )
    assert list(result.scores.loc["accuracy", VALUES].round(6)) == [0.63, 0.084642]
    assert list((result.areas.loc["A", VALUES] / counts.sum()).round(6)) == [0.35, 0.082248]
    assert list(result.users_accuracy.loc["B", VALUES].round(6)) == [0.574468, 0.124782]
    assert list(result.producers_accuracy.loc["B", VALUES].round(6)) == [0.794118, 0.116548]


def test_idaho_mean(shared):
    bias = sg.assess_map(
        shared / "reference" / "surveys" / "idaho_sample.csv",
        np.zeros(100),
        "basal_area",
        stratum_areas=418623,
        finite_population=True,
    ).scores.loc["bias"]
    assert round(bias.estimate, 4) == 107.2231
    assert round(bias.standard_error**2, 5) == 46.63093


def test_local_variance_matches_definition():
    generator = np.random.default_rng(1)
    points = generator.random((40, 2))
    values = generator.normal(size=40)
    strata = np.arange(40) % 2
    estimator = SurveyEstimator(strata, np.full(40, 5.0), np.full(40, 0.8), points)
    expected = 0
    for index in range(40):
        distances = np.linalg.norm(points - points[index], axis=1) + 9 * (strata != strata[index])
        neighbors = distances.argsort()[:3]
        expected += 0.8 * 1.5 * (5 * values[index] - 5 * values[neighbors].mean()) ** 2
    assert estimator.compute_stratum_variances(values).sum() == pytest.approx(expected)


@settings(max_examples=10, deadline=None)
@given(st.permutations(range(90)), st.sampled_from(["{}.0", " {} ", "0{}"]), st.booleans())
def test_order_and_spelling_have_no_effect(order, template, use_names):
    sample = make_sample()
    edited = sample.iloc[order].reset_index(drop=True)
    edited["stratum"] = edited.stratum.map(template.format)
    names = {code: f" {name.upper()}\N{NO-BREAK SPACE}" for code, name in NAMES.items()}
    edited["truth"] = edited.truth.map(names if use_names else template.format)
    result = sg.assess_map(edited, "truth", "map", classes=NAMES)
    assert_same_estimates(result, sg.assess_map(sample, "truth", "map"))


@pytest.mark.parametrize("suffix", [".gpkg", ".csv"])
def test_reprojected_file_gives_same_estimates(tmp_path, suffix):
    sample = make_sample()
    edited = sample.sort_values("truth").to_crs(4326)
    path = tmp_path / f"sample{suffix}"
    if suffix == ".csv":
        edited = edited.assign(longitude=edited.geometry.x, latitude=edited.geometry.y)
        edited.drop(columns="geometry").round({"longitude": 8, "latitude": 8}).to_csv(path)
    else:
        edited.to_file(path)
    assert_same_estimates(
        sg.assess_map(path, "truth", "map"), sg.assess_map(sample, "truth", "map")
    )


def test_raster_with_class_names(tmp_path):
    sample = make_sample()
    path = tmp_path / "map.tif"
    transform = rasterio.Affine(30, 0, 500000, 0, -30, 5000000)
    with rasterio.open(path, "w", "GTiff", 10, 9, 1, 32633, transform, "uint8") as raster:
        raster.write(sample["map"].to_numpy("uint8").reshape(9, 10), 1)
        raster.update_tags(1, **build_class_tags(NAMES))
    for source in (path, str(path)):
        result = sg.assess_map(sample, sample.truth.map(NAMES).str.lower()[::-1], source)
        assert_same_estimates(result, sg.assess_map(sample, "truth", "map"))
        assert list(result.areas.index) == list(NAMES.values())


def test_continuous_scores_and_paired_differences():
    sample = make_sample().assign(sampling_method="random")
    reference, *noise = np.random.default_rng(2).normal(size=(3, 90))
    maps = {"a": reference + noise[0], "b": reference + 2 * noise[1]}
    result = sg.assess_map(sample, reference, maps)
    weights = {"sample_weight": sample.design_weight}
    expected = [
        np.average(noise[0], weights=sample.design_weight),
        metrics.mean_absolute_error(reference, maps["a"], **weights),
        metrics.root_mean_squared_error(reference, maps["a"], **weights),
        metrics.r2_score(reference, maps["a"], **weights),
    ]
    np.testing.assert_allclose(result.scores.loc["a"].estimate, expected)
    result = sg.assess_map(sample, reference, maps, stratum_areas=1)
    paired = stats.ttest_rel(maps["a"], maps["b"]).confidence_interval()
    np.testing.assert_allclose(result.differences.loc["a", "b", "bias"][["low", "high"]], paired)


def test_identical_class_maps_have_uncertain_difference():
    sample = make_sample()
    result = sg.assess_map(sample, "truth", {"a": "map", "b": list(sample["map"])})
    difference = result.differences.loc["a", "b", "accuracy"]
    assert difference.low < difference.estimate == 0 < difference.high


@pytest.mark.parametrize("sample_size", [30, 100])
def test_exact_binomial_coverage(sample_size):
    ones = np.ones(sample_size)
    estimator = SurveyEstimator(np.zeros(sample_size, int), ones / sample_size, ones)
    intervals = IntervalEstimator(estimator, 0.95, "score")
    counts = np.arange(sample_size + 1)
    rows = [intervals.compute_area(Indicator(counts[:-1] < count)) for count in counts]
    _, _, low, high = np.transpose(rows)
    truth = np.linspace(0.0005, 0.9995, 2000)[:, None]
    probabilities = stats.binom.pmf(counts, sample_size, truth)
    assert (probabilities * ((low <= truth) & (truth <= high))).sum(axis=1).min() > 0.92
    wilson = stats.binomtest(0, sample_size).proportion_ci(method="wilson")
    assert high[0] == pytest.approx(wilson.high)


def test_census_has_no_uncertainty():
    result = sg.assess_map(make_sample().assign(inclusion_probability=1), "truth", "map")
    for name in TABLES[:4]:
        table = getattr(result, name)
        np.testing.assert_allclose(table.low, table.estimate)
        np.testing.assert_allclose(table.high, table.estimate)


def test_declared_class_and_nonresponse():
    sample = make_sample()
    sample["truth"] = [4, None, *sample.truth[2:]]
    result = sg.assess_map(sample, "truth", "map", classes=[4], nonresponse="drop")
    assert result.areas.estimate[4] == pytest.approx(300 / 29)
    assert result.producers_accuracy.estimate[4] == 0
    assert np.isnan(result.users_accuracy.estimate[4])
    deleted = sg.assess_map(sample.drop(index=1), "truth", "map", classes=[4], nonresponse="drop")
    assert_same_estimates(deleted, result)


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda s: s[["map", "truth"]], {}, "not a probability sample"),
        (lambda s: s[1:], {}, "rows were deleted"),
        (lambda s: s[30:], {"nonresponse": "drop"}, "stratum has no units"),
        (lambda s: s[29:], {"nonresponse": "drop"}, "only one labelled unit"),
        (lambda s: pd.concat([s, s[:1]]), {}, "is repeated"),
        (lambda s: s.assign(truth=[" ", *s.truth[1:]]), {}, "has no value"),
        (lambda s: s.assign(truth=["forrest", *s.truth[1:]]), {}, "not among the classes"),
        (lambda s: s.assign(truth="tall"), {"kind": "continuous"}, "finite numbers"),
        (lambda s: s.assign(map=s.truth), {}, "class codes or measurements"),
        (lambda s: s, {"strata": "map", "stratum_areas": {1: 5, 2: 5}}, "has no area"),
        (lambda s: s[30:], {"strata": "map", "stratum_areas": {1: 5, 2: 5, 3: 5}}, "have no units"),
        (lambda s: s, {"stratum_areas": 10, "finite_population": True}, "count of units"),
        (lambda s: s, {"stratum_areas": -1}, "positive"),
        (lambda s: s, {"level": 95}, "between 0 and 1"),
    ],
)
def test_invalid_input(edit, options, message):
    with pytest.raises(InputError, match=message):
        sg.assess_map(edit(make_sample()), "truth", "map", **options)


@pytest.mark.parametrize("suffix", [".gpkg", ".csv", ".gpx"])
def test_drawn_sample_round_trip(shared, tmp_path, suffix):
    directory = shared / "data" / "land_cover"
    sample = sg.draw_sample({"cover": directory / "1971.tif"}, 150, strata="cover")
    sample = sg.extract({"truth": directory / "1999.tif"}, sample)
    path = tmp_path / f"sample{suffix}"
    sg.write_sample(sample.sort_values("truth"), path)
    result = sg.assess_map(path, "truth", directory / "1971.tif")
    assert "local variance" in result.design
    assert_same_estimates(result, sg.assess_map(sample, "truth", "cover"))


def test_homogeneous_patches_have_uncertain_area():
    points = np.c_[np.r_[0:10, 100:110], np.zeros(20)]
    estimator = SurveyEstimator(np.zeros(20, int), np.full(20, 0.1), np.ones(20), points)
    area = IntervalEstimator(estimator, 0.95, "score").compute_area(Indicator(points[:, 0] < 50))
    assert area.low < 0.9 < 1.1 < area.high
