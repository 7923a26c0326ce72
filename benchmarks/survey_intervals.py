"""Coverage and width of `assess_map`'s intervals, on maps whose true error matrix is known.

Run as `python -m benchmarks.survey_intervals [development|test] [REPLICATES] [METHOD]`. The
interval was chosen on the development populations. The test populations have other seeds too.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
from sklearn.ensemble import ExtraTreesRegressor

import splitgeo as sg
from splitgeo.survey import metrics
from splitgeo.survey.design import read_design
from splitgeo.survey.estimator import SurveyEstimator
from splitgeo.survey.intervals import INTERVALS, IntervalEstimator

SHARED = Path(__file__).resolve().parents[2] / "shared"
#: The cumulative proportions of four classes of 60%, 34.5%, 5% and 0.5%.
CLASS_QUANTILES = (0.6, 0.945, 0.995)
COMMON_PROPORTION = 0.1
SAMPLE_SIZE = 600
MIN_STRATUM_SIZE = 50
SEEDS = {"development": 0, "test": 1_000_000}
POPULATIONS = {"development": ("walker", "washington"), "test": ("bcef", "australia")}


def load_land_cover(map_year: int, reference_year: int) -> pd.DataFrame:
    table = {}
    for name, year in {"mapped": map_year, "reference": reference_year}.items():
        with rasterio.open(SHARED / "data" / "land_cover" / f"{year}.tif") as raster:
            table[name] = raster.read(1).ravel().astype(int) - 1
            table["y"], table["x"] = np.indices(raster.shape).reshape(2, -1) * 30.0
    return pd.DataFrame(table)


def classify_population(name: str) -> pd.DataFrame:
    """Classify the response, and a model's prediction of it, by their quantiles."""
    table = pd.read_parquet(SHARED / "populations" / f"{name}.parquet")
    features = table.drop(columns="response")
    training = features.sample(1000, random_state=0)
    model = ExtraTreesRegressor(30, min_samples_leaf=3, random_state=0)
    model.fit(training, table.response[training.index])
    surfaces = {"reference": table.response, "mapped": pd.Series(model.predict(features))}
    classes = {
        column: np.digitize(values.rank(method="first", pct=True), CLASS_QUANTILES)
        for column, values in surfaces.items()
    }
    return table[["x", "y"]].assign(**classes)


def iterate_populations(subset: str) -> Iterator[tuple[str, pd.DataFrame]]:
    years = (1971, 1999) if subset == "development" else (1999, 1971)
    yield f"land cover {years[0]}", load_land_cover(*years)
    for name in POPULATIONS[subset]:
        yield name, classify_population(name)


def iterate_samples(
    population: pd.DataFrame, strata: np.ndarray, method: str, seeds: range
) -> Iterator[tuple[SurveyEstimator, pd.DataFrame]]:
    counts = np.bincount(strata)
    sizes = np.maximum(SAMPLE_SIZE * counts // counts.sum(), MIN_STRATUM_SIZE)
    sizes = np.minimum(sizes, counts // 2)
    members = [np.flatnonzero(strata == stratum) for stratum in range(len(counts))]
    geometry = gpd.points_from_xy(population.x, population.y)
    points = gpd.GeoDataFrame(population.assign(zone=strata), geometry=geometry)
    for seed in seeds:
        if method == "random":
            generator = np.random.default_rng(seed)
            pairs = zip(members, sizes, strict=True)
            rows = np.concatenate([generator.choice(*pair, replace=False) for pair in pairs])
            weights = (counts / sizes)[strata[rows]]
            yield SurveyEstimator(strata[rows], weights, 1 - 1 / weights), population.iloc[rows]
        else:
            sample = sg.draw_sample(
                points, dict(enumerate(sizes)), strata="zone", method=method, random_state=seed
            )
            design = read_design(sample, None, None, finite_population=False)
            yield design.build_estimator(np.arange(len(sample))), sample


def measure_intervals(
    population: pd.DataFrame, is_stratified_by_map: bool, method: str, seeds: range
) -> pd.DataFrame:
    """Return the coverage of both intervals, and the ratio of mean widths, for each quantity."""
    matrix = pd.crosstab(population.mapped, population.reference).to_numpy()
    classes = list(range(len(matrix)))
    areas = matrix.sum(axis=0)
    correct = np.diag(matrix)
    truth = np.r_[areas, correct / matrix.sum(axis=1), correct / areas, correct.sum() / areas.sum()]
    strata = population.mapped.to_numpy()
    stratum_classes = np.array(classes)
    if not is_stratified_by_map:
        # The rarest map class, and the west and east halves of the rest.
        is_rarest = strata == matrix.sum(axis=1).argmin()
        strata = np.where(is_rarest, 2, population.x > population.x.median())
        stratum_classes = np.full(3, -1)
    limits: dict[str, list[np.ndarray]] = {interval: [] for interval in INTERVALS}
    for estimator, sample in iterate_samples(population, strata, method, seeds):
        reference = sample.reference.to_numpy(int)
        mapped = sample.mapped.to_numpy(int)
        for interval in INTERVALS:
            intervals = IntervalEstimator(estimator, 0.95, interval)
            tables = metrics.assess_classes(intervals, reference, mapped, classes, stratum_classes)
            parts = [metrics.estimate_areas(intervals, reference, classes)]
            parts += [tables[name] for name in ("users_accuracy", "producers_accuracy", "scores")]
            limits[interval].append(np.vstack(parts)[:, 2:])
    result = pd.DataFrame(
        {
            "quantity": [*np.repeat(["area", "users", "producers"], len(classes)), "overall"],
            "proportion": np.r_[np.tile(areas / areas.sum(), 3), 1],
        }
    )
    widths = {}
    for interval in INTERVALS:
        low, high = np.transpose(limits[interval], (2, 0, 1))
        result[interval] = ((low <= truth + 1e-9) & (truth - 1e-9 <= high)).mean(axis=0)
        widths[interval] = np.nanmean(high - low, axis=0)
    return result.assign(width_ratio=widths["score"] / widths["wald"])


def main(subset: str = "test", replicate_count: str = "1000", method: str = "random") -> None:
    seeds = range(SEEDS[subset], SEEDS[subset] + int(replicate_count))
    tables = {}
    for name, population in iterate_populations(subset):
        for strata in ("map", "other"):
            table = measure_intervals(population, strata == "map", method, seeds)
            print(f"{name}, {strata} strata", table.round(3), sep="\n", flush=True)
            tables[name, strata] = table
    results = pd.concat(tables, names=["population", "strata"])
    groups = ["strata", "quantity"]
    print(results.groupby(groups)[list(INTERVALS)].agg(["min", "median"]).round(3))
    common = results[results.proportion >= COMMON_PROPORTION]
    print(common.groupby(groups).width_ratio.agg(["median", "max"]).round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
