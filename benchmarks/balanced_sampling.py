"""The default sample's variance, interval coverage and scaling.

Run as `python -m benchmarks.balanced_sampling variance` or `... scaling`.
"""

import sys
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

import splitgeo as sg
from benchmarks.timing import compare_timings, print_heading

POPULATIONS = Path(__file__).resolve().parents[2] / "shared" / "populations"
SAMPLE_SIZE = 200
REPEAT_COUNT = 1000


def measure_variance() -> None:
    """Estimate each population's mean response, as the bias of a map of zeros."""
    print("| Population | Variance over a random sample's | Coverage of 95% |\n| --- | --: | --: |")
    for path in sorted(POPULATIONS.glob("*.parquet")):
        table = pd.read_parquet(path)
        geometry = gpd.points_from_xy(table["x"], table["y"])
        points = gpd.GeoDataFrame(table[["response"]].assign(zero=0.0), geometry=geometry)
        samples = (sg.draw_sample(points, SAMPLE_SIZE, random_state=i) for i in range(REPEAT_COUNT))
        biases = pd.DataFrame(
            sg.assess_map(sample, "zero", "response", kind="continuous").scores.loc["bias"]
            for sample in samples
        )
        mean = table["response"].mean()
        random_variance = table["response"].var() * (1 / SAMPLE_SIZE - 1 / len(table))
        ratio = ((biases["estimate"] - mean) ** 2).mean() / random_variance
        coverage = ((biases["low"] <= mean) & (mean <= biases["high"])).mean()
        print(f"| {path.stem} | {ratio:.2f} | {coverage:.1%} |", flush=True)


def measure_scaling() -> None:
    print_heading("A balanced sample of 10,000 simulated points")
    durations = []
    for count in (1_000_000, 10_000_000):
        xy = np.random.default_rng(0).random((2, count)) * 100_000
        points = gpd.GeoSeries.from_xy(*xy, crs=3035)
        job = partial(sg.draw_sample, points, 10_000)
        durations.append(compare_timings(f"From {count:,}", job))
    print(f"\nRatio: {durations[1] / durations[0]:.1f}")


if __name__ == "__main__":
    {"variance": measure_variance, "scaling": measure_scaling}[sys.argv[1]]()
