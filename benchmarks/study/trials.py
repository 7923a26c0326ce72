"""One seed's trials of a transfer or a fitted range: rows of an estimate beside the truth."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge

import splitgeo as sg
from benchmarks.study import landscapes
from benchmarks.study.landscapes import EXTENT, PATTERNS, PREDICTORS, RANGES, Landscape
from splitgeo.datasets.fields import GaussianField

RMSE = "neg_root_mean_squared_error"
MODELS = {
    "extra trees": ExtraTreesRegressor(20, max_features=0.5, random_state=0),
    "linear": Ridge(),
    "classifier": ExtraTreesClassifier(20, max_features=0.5, random_state=0),
}
N_TRUE = 4000
#: Mahoney et al.'s forest and grid, with fewer trees than their 500.
FOREST = RandomForestRegressor(16, max_features=2, min_samples_split=6, random_state=0)
CELLS_ACROSS, N_OTHER_LANDSCAPES = 50, 99


def build_baseline_schemes(plots):
    """Random folds, 25 km blocks, and those blocks with a buffer."""
    blocks = sg.SquareGrid("25 km")
    folds = sg.KFold(min(10, len(set(blocks.label(plots)))))
    return {
        "random folds": sg.KFold(10),
        "blocks": sg.Spatial(folds, blocks=blocks),
        "buffered blocks": sg.Spatial(folds, blocks=blocks, buffer="10 km"),
    }


def convert_to_errors(model, scores):
    """RMSE or, for a classifier, the root of the Brier score and the error rate."""
    if is_classifier(model):
        return {
            "root Brier": np.sqrt(-scores["neg_brier_score"]),
            "error rate": 1 - scores["accuracy"],
        }
    return {"RMSE": -scores[RMSE]}


def compute_true_errors(model, plots, test_points, features, outcome):
    """The errors at `test_points` of the model fitted on all the plots."""
    fitted = clone(model).fit(plots[features].to_numpy(), plots[outcome])
    X, y = test_points[features].to_numpy(), test_points[outcome]
    if not is_classifier(model):
        return {"RMSE": np.sqrt(np.mean((fitted.predict(X) - y) ** 2))}
    brier = np.mean((fitted.predict_proba(X)[:, -1] - y) ** 2)
    return {"root Brier": np.sqrt(brier), "error rate": np.mean(fitted.predict(X) != y)}


def compare_schemes(plots, test_points, schemes):
    """Each model's estimate under each scheme."""
    for name, model in MODELS.items():
        outcome = "present" if is_classifier(model) else "amount"
        scoring = ["neg_brier_score", "accuracy"] if is_classifier(model) else [RMSE]
        truth = compute_true_errors(model, plots, test_points, PREDICTORS, outcome)
        X, y = plots[PREDICTORS].to_numpy(), plots[outcome].to_numpy()
        for scheme, splits in schemes.items():
            errors = convert_to_errors(
                model, sg.evaluate(model, X, y, cv=splits, scoring=scoring).pooled
            )
            for measure, true in truth.items():
                row = {"model": name, "measure": measure, "truth": true}
                yield row | {"scheme": scheme, "estimate": errors[measure]}


def split_all(plots, schemes):
    """The splits of each scheme."""
    return {name: sg.make_splits(plots, scheme) for name, scheme in schemes.items()}


def run_transfer_trials(seed):
    """Predicting another landscape with the same laws, from the predictors alone."""
    for number, (reach_name, correlation_range) in enumerate(RANGES.items()):
        rng = np.random.default_rng([seed, number, 1])
        landscape, new = Landscape(correlation_range, rng), Landscape(correlation_range, rng)
        test_points = new.at(*landscapes.sample_random(rng, N_TRUE))
        for pattern, sample in PATTERNS.items():
            plots = landscape.at(*sample(rng))
            ours = {"recommended": sg.recommend(plots, goal="transfer", y="amount")}
            schemes = split_all(plots, build_baseline_schemes(plots) | ours)
            for row in compare_schemes(plots, test_points, schemes):
                yield row | {"range": reach_name, "pattern": pattern}


def run_range_trials(seed):
    """The fitted range of fields with a nugget, from 500 plots at random."""
    rng = np.random.default_rng([seed, 4])
    # A spherical model makes 95% of its rise in 81.1% of its range.
    for model, fraction in {"exponential": 1, "spherical": 0.811, "gaussian": 1}.items():
        for correlation_range in (10_000, 25_000):
            xy = landscapes.sample_random(rng, 500)
            field = GaussianField(correlation_range, EXTENT, model=model, random_state=rng)
            result = sg.autocorrelation_range(xy.T, field(*xy) + rng.normal(0, 0.4, 500))
            row = {
                "pattern": model,
                "range": f"{correlation_range // 1000} km",
                "reliable": result.reliable,
            }
            yield row | {"truth": fraction * correlation_range, "estimate": result.range}


@cache
def simulate_test_landscapes(first_seed):
    rng = np.random.default_rng([first_seed, 3])
    return pd.concat(
        landscapes.simulate_transfer_landscape(rng, CELLS_ACROSS) for _ in range(N_OTHER_LANDSCAPES)
    )


def run_mahoney_trials(seed, first_seed):
    """One gridded landscape. The truth is the forest's RMSE over all the test landscapes."""
    others = simulate_test_landscapes(first_seed)
    cells = landscapes.simulate_transfer_landscape(np.random.default_rng([seed, 2]), CELLS_ACROSS)
    features = [name for name in cells if name.startswith("p")]
    X, y = cells[features].to_numpy(), cells["amount"].to_numpy()
    squares = (clone(FOREST).fit(X, y).predict(others[features].to_numpy()) - others["amount"]) ** 2
    truth = {"truth": np.sqrt(squares.mean())}
    schemes = {
        "random folds": sg.KFold(10),
        "10 clusters, 15 km buffer": sg.Spatial(
            sg.KFold(10), blocks=sg.Clusters(10), buffer="15 km"
        ),
        "recommended": sg.recommend(cells, goal="transfer", y="amount"),
    }
    for scheme, splits in split_all(cells, schemes).items():
        result = sg.evaluate(FOREST, X, y, cv=splits, scoring=RMSE)
        yield truth | {"scheme": scheme, "summary": "pooled", "estimate": -result.estimate}
        yield truth | {
            "scheme": scheme,
            "summary": "fold mean",
            "estimate": -result.fold_scores.mean(),
        }
    # What a survey of one whole new landscape would say: how much landscapes differ by chance.
    one = squares.to_numpy().reshape(N_OTHER_LANDSCAPES, -1)[seed % N_OTHER_LANDSCAPES]
    yield truth | {
        "scheme": "one new landscape",
        "summary": "pooled",
        "estimate": np.sqrt(one.mean()),
    }
