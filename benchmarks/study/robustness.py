"""The map-accuracy estimate's invariance, its bias in two special designs, and its run time.

This module uses only splitgeo's public API and simulated data. To test another version, run it
as a script: PYTHONPATH=OTHER_CHECKOUT python -P benchmarks/study/robustness.py
"""

import argparse
import time
import warnings

import geopandas as gpd
import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, PredefinedSplit
from threadpoolctl import threadpool_limits

import splitgeo as sg

SEED_COUNT = 24
EXTENT = 100_000
CRS = "EPSG:32610"
ORIGIN = (450_000, 5_000_000)
#: Equal-area, with a scale error under 0.5% and a rotation of about 16 degrees at ORIGIN.
OTHER_CRS = "EPSG:5070"
CORRELATION_RANGES = (15_000, 30_000, 50_000)
PREDICTORS = [f"p{number}" for number in range(6)]
WAVE_COUNT = 300
DOMAIN_SIZE = 2000
TIMED_ROW_COUNTS = (300, 3000, 100_000)
#: Timing is the costliest trial and varies least, so only every such seed runs it.
TIMING_SEED_STEP = 8
EXTRA_TREES = ExtraTreesRegressor(30, random_state=0)


class SimulatedSurface:
    """A response that depends on four of six predictors, on an unmeasured field, and on noise."""

    def __init__(self, correlation_range, rng):
        self.rng = rng
        # Random Fourier features: the exponential covariance has a multivariate Cauchy spectrum.
        shape = (len(PREDICTORS) + 1, WAVE_COUNT)
        cauchy = rng.normal(size=(2, *shape)) / np.abs(rng.normal(size=shape))
        self.frequencies = np.moveaxis(cauchy, 0, 1) * 3 / correlation_range
        self.phases = rng.uniform(0, 2 * np.pi, shape)

    def sample(self, xy):
        *p, hidden = (
            np.cos(xy @ frequencies + phases).sum(axis=1) * np.sqrt(2 / WAVE_COUNT)
            for frequencies, phases in zip(self.frequencies, self.phases, strict=True)
        )
        signal = p[0] + np.sin(1.5 * p[1]) + 0.5 * p[2] * p[3] + 0.8 * hidden
        columns = dict(zip(PREDICTORS, p, strict=True)) | {"response": self.rng.normal(signal, 0.3)}
        return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(*(xy + ORIGIN).T, crs=CRS))

    def sample_random(self, row_count):
        return self.sample(self.rng.uniform(0, EXTENT, (row_count, 2)))

    def sample_clusters(self, row_count):
        centers = self.rng.uniform(0.05 * EXTENT, 0.95 * EXTENT, (20, 2))
        offsets = self.rng.normal(0, 0.02 * EXTENT, (row_count, 2))
        return self.sample(self.rng.choice(centers, row_count) + offsets)


def evaluate_rmse(model, plots, splits, domain):
    X, y = plots[PREDICTORS], plots["response"]
    return sg.evaluate(model, X, y, cv=splits, scoring="neg_root_mean_squared_error", domain=domain)


def compare_with_truth(result, domain):
    """Rows of the corrected and the pooled RMSE, beside the true RMSE over `domain`."""
    truth = root_mean_squared_error(domain["response"], result.model.predict(domain[PREDICTORS]))
    yield {"scheme": "ours", "estimate": -result.estimate, "truth": truth}
    yield {"scheme": "pooled", "estimate": -result.pooled, "truth": truth}


def run_invariance_trials(surface):
    """A ridge's estimate after each change of the input. `truth` is the estimate before it."""
    plots = surface.sample_clusters(1200)
    domain = surface.sample_random(DOMAIN_SIZE).drop(columns="response")
    plots["fold"] = -1
    for fold, split in enumerate(sg.make_splits(plots, sg.KNNDM(domain.geometry))):
        plots.loc[split.test, "fold"] = fold
    # The plots are in random order, so KFold's ten contiguous ranges are random folds. Shuffling
    # within and between the ranges keeps them. PredefinedSplit would disable any extra folds.
    ranges = surface.rng.permutation(np.arange(len(plots)).reshape(10, -1))
    order = surface.rng.permuted(ranges, axis=1).ravel()
    variants = {
        "shuffled rows": (plots.iloc[order].reset_index(drop=True), domain),
        "reprojected": (plots.to_crs(OTHER_CRS), domain.to_crs(OTHER_CRS)),
        "y + 0.001": (plots.assign(response=plots["response"] + 0.001), domain),
    }
    for scheme in ("kNNDM", "random"):
        baseline = estimate_with_fixed_folds(plots, domain, scheme)
        for case, inputs in variants.items():
            estimate = estimate_with_fixed_folds(*inputs, scheme)
            yield {"case": case, "scheme": scheme, "estimate": estimate, "truth": baseline}


def estimate_with_fixed_folds(plots, domain, scheme):
    splitter = PredefinedSplit(plots["fold"]) if scheme == "kNNDM" else KFold(10)
    return -evaluate_rmse(Ridge(), plots, sg.make_splits(plots, splitter), domain).estimate


def run_grid_trial(surface):
    """196 plots, each within a tenth of the spacing of a grid node, and a locations-only domain."""
    nodes = np.indices((14, 14)).reshape(2, -1).T + 0.5
    plots = surface.sample((nodes + surface.rng.uniform(-0.1, 0.1, nodes.shape)) * EXTENT / 14)
    domain = surface.sample_random(DOMAIN_SIZE)
    splits = sg.make_splits(plots, sg.KNNDM(domain.geometry))
    return compare_with_truth(evaluate_rmse(EXTRA_TREES, plots, splits, domain.geometry), domain)


def simulate_visits(surface, site_count, visit_count):
    """Visits to random sites. p0 varies between visits, and each site has a random intercept."""
    sites = surface.rng.uniform(0, EXTENT, (site_count, 2))
    site_ids = np.repeat(np.arange(site_count), visit_count)
    visits = surface.sample(sites[site_ids]).assign(site=site_ids)
    anomalies = surface.rng.normal(size=len(visits))
    visits["p0"] += anomalies
    visits["response"] += anomalies + surface.rng.normal(0, 0.5, site_count)[site_ids]
    return visits


def run_repeated_measures_trials(surface):
    """Folds grouped by site, with unseen sites as the domain."""
    domain = simulate_visits(surface, DOMAIN_SIZE // 4, 4)
    for site_count, visit_count in [(8, 30), (12, 20), (20, 10)]:
        visits = simulate_visits(surface, site_count, visit_count)
        splits = sg.make_splits(visits, sg.KFold(min(10, site_count)), groups="site")
        for model_name, model in {"ridge": Ridge(), "extra trees": EXTRA_TREES}.items():
            result = evaluate_rmse(model, visits, splits, domain.drop(columns=["response", "site"]))
            case = f"{site_count} sites of {visit_count} visits, {model_name}"
            yield from (row | {"case": case} for row in compare_with_truth(result, domain))


def run_timing_trials(surface):
    """CPU seconds for a ridge on clustered plots in random folds, with and without `domain=`."""
    domain = surface.sample_random(DOMAIN_SIZE).drop(columns="response")
    for row_count in TIMED_ROW_COUNTS:
        plots = surface.sample_clusters(row_count)
        row = {"case": f"{row_count:,} rows"}
        for column, domain_argument in {"without domain": None, "with domain": domain}.items():
            splits = sg.make_splits(plots, sg.KFold(10))
            start = time.process_time()
            result = evaluate_rmse(Ridge(), plots, splits, domain_argument)
            # Reading these triggers any lazy computation.
            _ = result.estimate, result.interval
            row[column] = time.process_time() - start
        yield row | {"added": row["with domain"] - row["without domain"]}


def run_trials(seed):
    """One seed's rows, all from one simulated surface."""
    correlation_range = CORRELATION_RANGES[seed % len(CORRELATION_RANGES)]
    surface = SimulatedSurface(correlation_range, np.random.default_rng([seed, 5]))
    yield from (row | {"trial": "invariance"} for row in run_invariance_trials(surface))
    labels = {"trial": "grid", "case": f"range {correlation_range // 1000} km"}
    yield from (row | labels for row in run_grid_trial(surface))
    yield from (row | {"trial": "repeated"} for row in run_repeated_measures_trials(surface))
    # Last, so that the other trials have already loaded the compiled kernels.
    if seed % TIMING_SEED_STEP == 0:
        yield from (row | {"trial": "timing"} for row in run_timing_trials(surface))


def format_median(rows, column):
    """The median of `column`, and its standard error from resampling seeds."""
    by_seed = np.array([values for _, values in rows.groupby("seed")[column]])
    resamples = np.random.default_rng(0).choice(by_seed, (200, len(by_seed)))
    return f"{np.median(by_seed):.1f} ± {np.median(resamples, axis=(1, 2)).std():.1f}"


def tabulate_accuracy(rows):
    rows = pd.concat([rows, rows.assign(case="all")])
    table = {
        key: {
            "median bias": format_median(group, "bias"),
            "median absolute error": format_median(group, "error"),
        }
        for key, group in rows.groupby(["case", "scheme"], sort=False)
    }
    return pd.DataFrame(table).T.to_string()


def tabulate_trials(rows):
    bias = 100 * (rows["estimate"] / rows["truth"] - 1)
    trials = dict(list(rows.assign(bias=bias, error=bias.abs()).groupby("trial")))
    changes = trials["invariance"].groupby(["scheme", "case"])["error"].agg(["max", "median"])
    yield "Absolute change in the estimate with the same folds, %"
    yield changes.to_string(float_format="{:.4f}".format)
    yield "RMSE from a jittered grid of 196 plots, locations only, %"
    yield tabulate_accuracy(trials["grid"])
    yield "RMSE at unseen sites from repeated measures, %"
    yield tabulate_accuracy(trials["repeated"])
    if "timing" in trials:
        seconds = trials["timing"].groupby("case", sort=False)
        yield "Median CPU seconds to evaluate a ridge"
        yield seconds[["without domain", "with domain", "added"]].median().round(2).to_string()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=SEED_COUNT)
    parser.add_argument("--first-seed", type=int, default=3000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    warnings.simplefilter("ignore", sg.SplitWarning)
    with threadpool_limits(1):
        rows = pd.DataFrame(row | {"seed": seed} for seed in seeds for row in run_trials(seed))
    print(f"## robustness of {sg.__file__}", *tabulate_trials(rows), sep="\n\n")


if __name__ == "__main__":
    main()
