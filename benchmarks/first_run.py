"""The cost of compiling kernels after installing: python -m benchmarks.first_run"""

import os
import subprocess
import sys
import tempfile
import time

import splitgeo as sg
from benchmarks.timing import format_duration, print_heading

MAPPING_JOB = """
import splitgeo as sg
from sklearn.ensemble import RandomForestRegressor
rasters = "predictors/*.tif"
plots = sg.extract(rasters, sg.read_points("plots.csv"))
folds = sg.make_splits(plots, sg.recommend(plots, goal="map", domain=rasters))
X = plots[["elevation", "temperature", "precipitation", "greenness"]]
model = RandomForestRegressor(30, random_state=0)
sg.evaluate(model, X, plots["biomass"], cv=folds, domain=rasters)
"""


def benchmark_first_run():
    """Time one process with an empty kernel cache, and one with the cache that it filled."""
    print_heading("The README's `recommend` and `evaluate`, as a whole process")
    with tempfile.TemporaryDirectory() as directory:
        sg.datasets.write_forest(directory, n_across=100)
        environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        command = [sys.executable, "-c", MAPPING_JOB]
        for name in ("First after installing", "With compiled kernels"):
            start_time = time.perf_counter()
            subprocess.run(command, cwd=directory, env=environment, check=True)
            print(f"| {name} | {format_duration(time.perf_counter() - start_time)} | | | | | |")


if __name__ == "__main__":
    benchmark_first_run()
