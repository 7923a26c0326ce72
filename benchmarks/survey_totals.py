"""Coverage of `estimate_totals` on real populations, by design and by a region's plot count.

Usage: python -m benchmarks.survey_totals REPLICATE_COUNT
"""

import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio

import splitgeo as sg
from benchmarks.survey_intervals import SHARED

SAMPLE_SIZE = 300
FIRST_SEED = 4000
COUNT_BINS = [0, 6, 12, 30, np.inf]


def build_population(x, y, truth, mapped, strata) -> gpd.GeoDataFrame:
    """Return points in 16 regions of unequal size."""
    column, row = (pd.qcut(values, [0, 0.1, 0.25, 0.55, 1], labels=False) for values in (x, y))
    frame = {"truth": truth, "map": mapped, "zone": strata, "region": 4 * row + column}
    return gpd.GeoDataFrame(frame, geometry=gpd.points_from_xy(x, y), crs=32610)


def read_populations() -> dict[str, gpd.GeoDataFrame]:
    layers = []
    for year in (1999, 1971):
        with rasterio.open(SHARED / "data" / "land_cover" / f"{year}.tif") as source:
            layers.append(source.read(1)[::2, ::2])
    y, x = 60.0 * np.indices(layers[0].shape).reshape(2, -1)
    truth, mapped = (layer.ravel() for layer in layers)
    populations = {"land cover": build_population(x, y, truth, mapped, mapped)}
    for name in ("bcef", "washington"):
        table = pd.read_parquet(SHARED / "populations" / f"{name}.parquet")
        predictors = table.iloc[:, 3:].select_dtypes("number").assign(intercept=1).to_numpy(float)
        response = table["response"].to_numpy(float)
        fitted = predictors @ np.linalg.lstsq(predictors, response)[0]
        zones = np.digitize(fitted, np.quantile(fitted, [0.15, 0.4]))
        x, y = (table[["x", "y"]] - table[["x", "y"]].min()).to_numpy().T
        populations[name] = build_population(x, y, response, fitted, zones)
    return populations


def measure_coverage(population: gpd.GeoDataFrame, kind: str, count: int) -> pd.DataFrame:
    if kind == "classes":
        truth = pd.crosstab(population["region"], population["truth"]).stack()
        parts = population.groupby(["region", "map"]).size().reset_index(name="size")
    else:
        truth = population.groupby("region")["truth"].sum()
        parts = population.groupby("region")["map"].agg(map="mean", size="size").reset_index()
    designs = {
        "random": {"sample_size": SAMPLE_SIZE, "method": "random"},
        "pivotal": {"sample_size": SAMPLE_SIZE},
        "stratified": {
            "sample_size": dict.fromkeys(population["zone"].unique(), SAMPLE_SIZE // 3),
            "strata": "zone",
            "method": "random",
        },
    }
    maps = {"no map": {}, "map": {"mapped": parts, "mapped_column": "map", "area_column": "size"}}
    results = []
    for design, design_options in designs.items():
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            sample = sg.draw_sample(population, random_state=seed, **design_options)
            for name, options in maps.items():
                totals = sg.estimate_totals(sample, "truth", regions="region", kind=kind, **options)
                expected = truth.reindex(totals.index).to_numpy()
                is_covered = totals["total_low"].le(expected) & totals["total_high"].ge(expected)
                results.append(totals.assign(design=design, map=name, coverage=is_covered))
    table = pd.concat(results, ignore_index=True)
    bins = pd.cut(table["plot_count"], COUNT_BINS, right=False)
    return table.groupby(["map", "design", bins])["coverage"].mean().unstack()


if __name__ == "__main__":
    for name, population in read_populations().items():
        kind = "classes" if name == "land cover" else "continuous"
        print(name, measure_coverage(population, kind, int(sys.argv[1])).round(3), sep="\n")
