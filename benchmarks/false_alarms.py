"""The false positive rate of `compare` for two equally good models, on simulated landscapes.

python -m benchmarks.false_alarms [landscapes] [first seed]
"""

import sys

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import splitgeo as sg

N_PLOTS, SIDE = 300, 100
BLOCKS = sg.Spatial(sg.KFold(5), blocks=sg.SquareGrid(20))


def simulate_landscape(seed, correlation_range, clustered, second):
    """Two predictors and an unseen field, each exponential with this practical range."""
    random = np.random.default_rng(seed)
    xy = random.uniform(0, SIDE, (N_PLOTS, 2))
    if clustered:
        xy = xy[np.arange(N_PLOTS) % 20] + random.normal(0, 2, xy.shape)
    root = np.linalg.cholesky(
        np.exp(-3 * cdist(xy, xy) / correlation_range) + 1e-9 * np.eye(N_PLOTS)
    )
    a, b, unseen = (root @ random.normal(size=(N_PLOTS, 3))).T
    return xy, np.c_[a, b], a + second * b + 0.7 * unseen + random.normal(0, 0.3, N_PLOTS)


def restrict_to_column(column, model):
    return make_pipeline(FunctionTransformer(lambda X: X[:, [column]]), model)


RIDGES = {"a": restrict_to_column(0, Ridge()), "b": restrict_to_column(1, Ridge())}
FORESTS = {seed: ExtraTreesRegressor(5, random_state=seed) for seed in (0, 1)}
#: The models, the scheme, the range, whether plots cluster, and the second predictor's effect.
CASES = {
    "a predictor each, range 10": (RIDGES, BLOCKS, 10, False, 1),
    "a predictor each, range 30": (RIDGES, BLOCKS, 30, False, 1),
    "a predictor each, range 60": (RIDGES, BLOCKS, 60, False, 1),
    "the same, range 30, clustered plots": (RIDGES, BLOCKS, 30, True, 1),
    "the same, range 30, random folds": (RIDGES, sg.KFold(5), 30, False, 1),
    "one forest with two seeds, range 30": (FORESTS, BLOCKS, 30, False, 1),
    "unequal: one predictor half as strong": (RIDGES, BLOCKS, 30, False, 0.5),
}


def is_difference_significant(seed, models, cv, *design):
    xy, X, y = simulate_landscape(seed, *design)
    table = sg.compare(
        models, X, y, cv=cv, geometry=xy, scoring="neg_root_mean_squared_error"
    ).table
    return (table["difference_high"] < 0).any()


def main(count=400, first=0):
    seeds = range(first, first + count)
    fractions = {
        name: np.mean([is_difference_significant(s, *case) for s in seeds])
        for name, case in CASES.items()
    }
    print(pd.Series(fractions, name="significant").map("{:.1%}".format).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
