"""Fit the error model's constants: `python -m benchmarks.study.fit_error_model SEED...`.

Each constant is varied alone on the surfaces DEVELOPED_ON. It is fitted when no other candidate
lowers the interval score by two standard errors. Seeds from 1000 check the current values on the
surfaces HELD_BACK instead.
"""

import sys
import warnings
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import spearmanr

import splitgeo as sg
from benchmarks.study.designs import DESIGNS, get_coordinates
from benchmarks.study.mapping import REGRESSORS, get_features, make_geodataframe
from benchmarks.study.surfaces import DEVELOPED_ON, HELD_BACK, load_surface
from splitgeo.prediction import residual_scale
from splitgeo.prediction.predict import _ERROR_MODEL_CACHE

FIRST_CHECK_SEED = 1000
CELL_COUNT = 1000
LEVEL = 0.9
CANDIDATES = {
    "TWEEDIE_POWER": [1.2, 1.5, 1.8],
    "RIDGE_PENALTY": [20, 60, 180],
    "LOG_OFFSET_FRACTION": [0.05, 0.2, 0.8],
    # Policy limits these three, for speed and smoothness. The differences are the cost.
    "NEIGHBOR_COUNT": [16],
    "GRID_SPACING_FRACTION": [0.25],
    "GLOBAL_MEAN_DISTANCE": [12],
}


def generate_trials(seed, surfaces):
    """Yield the design's name, an evaluation, unsampled cells and their distances to the plots."""
    for (row, name), (column, design) in product(enumerate(surfaces), enumerate(DESIGNS)):
        cells = load_surface(name)
        rng = np.random.default_rng([seed, row, column])
        plots = make_geodataframe(cells.loc[DESIGNS[design](cells, rng)])
        domain = make_geodataframe(cells.drop(plots.index).sample(CELL_COUNT, random_state=rng))
        result = sg.evaluate(
            list(REGRESSORS.values())[(seed + row + column) % len(REGRESSORS)],
            get_features(plots),
            plots["response"],
            cv=sg.make_splits(plots, sg.KNNDM(domain.geometry)),
            domain=domain.drop(columns="response"),
        )
        distances = KDTree(get_coordinates(plots)).query(get_coordinates(domain))[0]
        yield design, result, domain, distances


def score_intervals(result, domain, distances):
    """Refit the error model. Return its coverage, rank correlation and log interval score."""
    _ERROR_MODEL_CACHE.clear()
    layers = result.predict(domain.drop(columns="response"), level=LEVEL)
    observed = domain["response"]
    excess = (observed - observed.clip(layers["lower"], layers["upper"])).abs()
    interval_scores = layers["upper"] - layers["lower"] + 2 / (1 - LEVEL) * excess
    errors = (observed - layers["prediction"]).abs()
    return {
        "coverage": (excess == 0).mean(),
        "farthest_fifth": (excess == 0)[distances >= np.quantile(distances, 0.8)].mean(),
        "rank_correlation": spearmanr(layers["expected_error"], errors)[0],
        "log_interval_score": np.log(interval_scores.mean()),
    }


def run_trials(seeds):
    """Print the scores by design, and each candidate's paired difference from them."""
    scores = []
    differences = []
    for seed in seeds:
        is_check = seed >= FIRST_CHECK_SEED
        for design, *trial in generate_trials(seed, HELD_BACK if is_check else DEVELOPED_ON):
            current = pd.Series(score_intervals(*trial))
            scores.append(current.rename(design))
            for name, values in ({} if is_check else CANDIDATES).items():
                for value in set(values) - {getattr(residual_scale, name)}:
                    with patch.object(residual_scale, name, value):
                        difference = pd.Series(score_intervals(*trial)) - current
                    differences.append(difference.rename(f"{name}={value}"))
    for rows in filter(None, [scores, differences]):
        print(pd.DataFrame(rows).groupby(level=0).agg(["mean", "sem"]).round(4).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_trials(map(int, sys.argv[1:]))
