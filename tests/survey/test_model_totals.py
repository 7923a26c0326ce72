import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import splitgeo as sg
from splitgeo.datasets.fields import GaussianField

BANDS = ["elevation", "temperature", "precipitation", "greenness"]


def simulate_cells(seed):
    """A log-normal target with one measured and one unmeasured field, in four districts."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 100, (2, 3000))
    feature, hidden = (GaussianField(40, 100, random_state=rng)(x, y) for _ in range(2))
    columns = {
        "feature": feature,
        "target": np.exp(0.4 * feature + 0.4 * hidden + rng.normal(0, 0.6, len(x))),
        "district": (2 * (x > 50) + (y > 50)).astype(int),
    }
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(x, y))


def evaluate_plots(plots, model=None, target="target"):
    splits = sg.make_splits(plots, sg.KFold(5))
    return sg.evaluate(model or LinearRegression(), plots[["feature"]], plots[target], cv=splits)


@pytest.fixture(scope="module")
def forest():
    rasters = sg.datasets.make_forest_rasters(n_across=60)
    plots = sg.datasets.make_forest(200)
    X = plots[[*BANDS, "geometry"]]
    return rasters, sg.evaluate(LinearRegression(), X, plots["biomass"], cv=5)


def test_the_bias_of_a_log_transformed_model_is_corrected():
    model = TransformedTargetRegressor(LinearRegression(), func=np.log, inverse_func=np.exp)
    tables = []
    for seed in range(6):
        cells = simulate_cells(seed)
        totals = evaluate_plots(cells[:300], model).estimate_totals(cells, "district")
        tables.append(totals.assign(truth=cells.groupby("district")["target"].sum()))
    totals = pd.concat(tables)
    assert (totals["method"] == "model-based").all()
    assert (totals["mapped_mean"] * totals["area"] / totals["truth"]).mean() < 0.85
    assert (totals["total"] / totals["truth"]).mean() == pytest.approx(1, abs=0.05)
    assert totals["truth"].between(totals["total_low"], totals["total_high"]).sum() >= 21


def test_a_region_without_plots_gets_the_widest_interval():
    cells = simulate_cells(0)
    plots = cells[cells["district"] != 3][:300]
    totals = evaluate_plots(plots).estimate_totals(cells, "district")
    widths = totals["mean_high"] - totals["mean_low"]
    assert totals.loc[3, "plot_count"] == 0
    assert widths[3] > 2 * widths.drop(3).median()


def test_class_areas_are_corrected_and_sum_to_each_regions_area():
    cells = simulate_cells(1)
    cells["cover"] = np.where(cells["target"] > cells["target"].quantile(0.7), "forest", "open")
    result = evaluate_plots(cells[:400], DummyClassifier(), "cover")
    totals = result.estimate_totals(cells, "district")
    truth = cells.groupby(["district", "cover"]).size()
    assert totals["mapped_mean"].tolist() == [0, 1] * 4
    assert truth.between(totals["total_low"].to_numpy(), totals["total_high"].to_numpy()).sum() >= 6
    np.testing.assert_allclose(totals["total"], truth, atol=75)
    np.testing.assert_allclose(totals["total"].groupby(level=0).sum(), truth.groupby(level=0).sum())


def test_tiles_add_up_to_the_whole_map_in_memory_and_on_dask(forest):
    rasters, result = forest
    west, south, east, north = (
        rasters["x"].min(),
        rasters["y"].min(),
        rasters["x"].max(),
        rasters["y"].max(),
    )
    bounds = np.array([west, south, east, north], dtype=float) + 5000 * np.array([-1, -1, 1, 1])
    triangles = shapely.get_parts(shapely.delaunay_triangles(shapely.box(*bounds)))
    with pytest.warns(sg.SplitWarning):  # The triangles extend beyond the rasters.
        tiles = result.estimate_totals(rasters, gpd.GeoSeries(triangles))
    whole = result.estimate_totals(rasters)
    assert tiles[["area", "total"]].sum().tolist() == pytest.approx(
        whole[["area", "total"]].iloc[0].tolist()
    )
    prediction = result.predict(rasters, layers="prediction")["prediction"]
    assert whole["mapped_mean"].item() == pytest.approx(float(prediction.mean()), rel=1e-3)
    pd.testing.assert_frame_equal(result.estimate_totals(rasters.chunk(25)), whole)


@pytest.mark.parametrize("is_spatial", [False, True])
def test_a_probability_sample_gives_greg_with_random_folds(is_spatial):
    cells = simulate_cells(2)
    sample = sg.draw_sample(cells, 200, method="random")
    scheme = sg.Spatial(sg.KFold(4), blocks=sg.SquareGrid(50)) if is_spatial else sg.KFold(10)
    X = sample[["feature"]]
    result = sg.evaluate(LinearRegression(), X, sample["target"], cv=sg.make_splits(sample, scheme))
    totals = result.estimate_totals(cells, "district")

    random_result = sg.evaluate(LinearRegression(), X, sample["target"], cv=sg.KFold(10))
    residuals = random_result.predictions["residual"].groupby(sample["district"]).mean()
    mapped = pd.Series(result.model.predict(cells[["feature"]])).groupby(cells["district"]).mean()
    assert (totals["method"] == "model-assisted").all()
    np.testing.assert_allclose(
        totals["mean"], mapped + residuals, rtol=0.02 if is_spatial else 1e-9
    )


def test_a_partial_probability_sample_is_model_based():
    cells = simulate_cells(2)
    sample = sg.draw_sample(cells, 200, method="random")[:150]
    splits = sg.make_splits(sample, sg.KFold(5))
    result = sg.evaluate(LinearRegression(), sample[["feature"]], sample["target"], cv=splits)
    with pytest.warns(sg.SplitWarning, match="150 rows"):
        assert result.estimate_totals(cells)["method"].item() == "model-based"


def test_many_plots_are_merged_without_losing_the_regional_means():
    cells = simulate_cells(3)
    totals = evaluate_plots(cells[:2000]).estimate_totals(cells, "district")
    truth = cells.groupby("district")["target"].mean()
    assert truth.between(totals["mean_low"], totals["mean_high"]).all()
    np.testing.assert_allclose(totals["mean"], truth, rtol=0.08)


def test_rows_without_a_prediction_are_reported():
    cells = simulate_cells(0)
    result = evaluate_plots(cells[:100])
    with pytest.warns(sg.SplitWarning, match="missing"):
        totals = result.estimate_totals(cells.assign(feature=cells["feature"][30:]))
    assert totals[["area", "unmapped_area"]].iloc[0].tolist() == [2970, 30]


def test_presences_give_a_warning():
    cells = simulate_cells(0).assign(occurrence=lambda cells: (cells["target"] > 1).astype(int))
    plots = cells[:200]
    splits = sg.make_splits(plots, sg.KNNDM(cells, focus=1), y="occurrence")
    result = sg.evaluate(LogisticRegression(), plots[["feature"]], plots["occurrence"], cv=splits)
    with pytest.warns(sg.SplitWarning, match="chosen for their class"):
        result.estimate_totals(cells)


def test_invalid_input_raises():
    cells = simulate_cells(0)
    result = evaluate_plots(cells[:50])
    with pytest.raises(sg.InputError, match="no geometry"):
        result.estimate_totals(pd.DataFrame(cells[["feature"]]))
    with pytest.raises(sg.InputError, match="level"):
        result.estimate_totals(cells, level=95)
    with pytest.raises(sg.InputError, match="over 7 plots"):
        evaluate_plots(cells[:6]).estimate_totals(cells)


def test_the_value_of_a_constant_map_does_not_affect_the_estimate():
    cells = simulate_cells(0)
    means = []
    for constant in (0.0, 0.1, 123.456):
        model = DummyRegressor(strategy="constant", constant=constant)
        means.append(evaluate_plots(cells[:90], model).estimate_totals(cells).loc["all", "mean"])
    assert means == pytest.approx([means[0]] * 3)
