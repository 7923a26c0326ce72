"""Print the tables: python -m benchmarks.study [PART ...].

The parts are map, classes, robustness, transfer, mahoney and range.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
import sklearn
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.study import mapping, robustness, tables, totals, trials
from benchmarks.study.surfaces import INDEPENDENT, list_surfaces
from splitgeo import SplitWarning

#: The methods were developed on seeds below this, and are reported on seeds from it up.
FIRST_REPORTED_SEED = 3000


def save_seed(run, seed, path):
    """Write the rows of `run(seed)` to `path`, unless it exists."""
    if path.exists():
        return
    # Estimates that come with a warning are counted like the rest.
    with (
        warnings.catch_warnings(action="ignore", category=SplitWarning),
        sklearn.config_context(skip_parameter_validation=True, assume_finite=True),
        threadpool_limits(1),
    ):
        pd.DataFrame(run(seed)).assign(seed=seed).to_csv(path, index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        default=["map", "classes", "totals", "robustness", "transfer", "mahoney", "range"],
    )
    parser.add_argument("--seeds", type=int, help="how many, instead of each part's own number")
    parser.add_argument("--first-seed", type=int, default=FIRST_REPORTED_SEED)
    parser.add_argument(
        "--keep", type=Path, help="a directory for each seed's rows, to resume from"
    )
    parser.add_argument(
        "--development",
        action="store_true",
        help="use the development surfaces for map, classes and totals",
    )
    parser.add_argument("--jobs", type=int, default=1, help="the number of seeds run in parallel")
    options = parser.parse_args()
    surfaces = list_surfaces() if options.development else list(INDEPENDENT)
    surface_set = "development" if options.development else "independent"

    run_map_seed = partial(mapping.run_error_trials, surfaces=surfaces)
    run_class_seed = partial(mapping.run_class_trials, surfaces=surfaces)
    run_mahoney_seed = partial(trials.run_mahoney_trials, first_seed=options.first_seed)
    parts = {
        "map": (run_map_seed, tables.tabulate_map_errors, 9),
        "classes": (run_class_seed, tables.tabulate_class_scores, 4),
        "totals": (partial(totals.run_total_trials, surfaces=surfaces), totals.tabulate_totals, 4),
        "robustness": (robustness.run_trials, robustness.tabulate_trials, robustness.SEED_COUNT),
        "transfer": (trials.run_transfer_trials, tables.tabulate_transfer, 20),
        "mahoney": (run_mahoney_seed, tables.tabulate_mahoney, 100),
        "range": (trials.run_range_trials, tables.tabulate_ranges, 60),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as scratch:
        directory = options.keep or Path(scratch)
        directory.mkdir(parents=True, exist_ok=True)
        for part in options.parts:
            run, tabulate, count = parts[part]
            seeds = range(options.first_seed, options.first_seed + (options.seeds or count))
            label = f"{part}-{surface_set}" if part in ("map", "classes", "totals") else part
            paths = {seed: directory / f"{label}-{seed}.csv" for seed in seeds}
            tasks = (delayed(save_seed)(run, seed, path) for seed, path in paths.items())
            results = Parallel(options.jobs, return_as="generator")(tasks)
            list(tqdm(results, label, len(seeds), disable=None))
            rows = pd.concat(map(pd.read_csv, paths.values()), ignore_index=True)
            rows["bias"] = 100 * (rows["estimate"] / rows["truth"] - 1)
            print(f"## {label}, seeds {seeds[0]} to {seeds[-1]}", *tabulate(rows), "", sep="\n\n")


if __name__ == "__main__":
    main()
