"""Results on simulated data that must not change by accident.

After an intended change, record them again with `python -m tests.test_golden` and give the upgrade
step in the changelog.
"""

import hashlib
import json
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import splitgeo as sg
from tests.test_invariants import DATA, METHODS, SPLITTERS

GOLDEN_PATH = Path(__file__).with_name("golden.json")
BANDS = ["elevation", "temperature", "precipitation", "greenness"]
RMSE = "neg_root_mean_squared_error"
RIDGE = make_pipeline(StandardScaler(), Ridge())
NEIGHBORS = make_pipeline(StandardScaler(), KNeighborsRegressor())
LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression())
BLOCKED = sg.Spatial(sg.KFold(4), blocks=sg.HexGrid("30 km"), buffer="1 km")


@cache
def get_rasters():
    return sg.datasets.make_forest_rasters(BANDS, n_across=30)


@cache
def get_plots():
    return sg.datasets.make_forest(200, sampling="clustered")


@cache
def get_domain(name):
    west, south, east, north = get_rasters().rio.bounds()
    distant_cells = get_rasters().isel(x=slice(0, 8), y=slice(0, 8))
    domains = {"rasters": get_rasters(), "bounds": (west, south, east, north)}
    return (domains | {"corner": distant_cells, "none": None})[name]


def hash_splits(splitter):
    digest = hashlib.sha256()
    for split in sg.make_splits(DATA, splitter, y="kind"):
        subsets = [split.train, split.test, split.validation, split.buffered]
        digest.update(json.dumps([subset.tolist() for subset in subsets]).encode())
    return list(digest.digest()[:8])


def evaluate_model(model, cv, domain, target="biomass", scoring=(RMSE, "r2")):
    plots = get_plots()
    X = plots[[*BANDS, "geometry"]]
    domain = get_domain(domain)
    return sg.evaluate(model, X, plots[target], cv=cv, scoring=list(scoring), domain=domain)


def list_scores(*arguments, **options):
    result = evaluate_model(*arguments, **options)
    return np.hstack([result.estimate, result.pooled, np.ravel(result.interval)]).tolist()


def summarize_map(*arguments, **options):
    layers = evaluate_model(*arguments, **options).predict(get_rasters())
    values = layers.to_dataarray().to_numpy().astype(float)
    return np.hstack([np.nanmean(values, (1, 2)), np.nanstd(values, (1, 2))]).tolist()


def list_comparison(models, cv, domain):
    plots = get_plots()
    X = plots[[*BANDS, "geometry"]]
    table = sg.compare(models, X, plots["biomass"], cv=cv, domain=get_domain(domain)).table
    return table.select_dtypes("number").to_numpy(float).ravel().tolist()


def list_importance():
    result = evaluate_model(RIDGE, BLOCKED, "none", scoring=["r2"])
    return result.importance().select_dtypes("number").to_numpy(float).ravel().tolist()


def list_species_scores():
    records = sg.datasets.make_species(100, 300, sampling="clustered")
    X = records[[*BANDS, "geometry"]]
    options = {"cv": 4, "scoring": "roc_auc", "domain": get_rasters()}
    result = sg.evaluate(LOGISTIC, X, records["present"], **options)
    return [result.estimate, *result.interval]


CLASSES = {"target": "forested", "scoring": ("accuracy", "roc_auc", "f1_macro")}
SEARCH = GridSearchCV(NEIGHBORS, {"kneighborsregressor__n_neighbors": [1, 5, 25]})
MODELS = {"ridge": RIDGE, "neighbors": NEIGHBORS}
SCHEMES = [*SPLITTERS, METHODS["KennardStone"], METHODS["a scikit-learn splitter"]]
CASES = {
    **{
        f"splits {index}: {type(scheme).__name__}": partial(hash_splits, scheme)
        for index, scheme in enumerate(SCHEMES)
    },
    **{
        f"evaluate {name}, domain {domain}": partial(list_scores, model, 5, domain)
        for name, model in MODELS.items()
        for domain in ("none", "bounds", "rasters", "corner")
    },
    "evaluate holdout": partial(list_scores, NEIGHBORS, sg.Holdout(0.3), "rasters"),
    "evaluate bootstrap": partial(list_scores, NEIGHBORS, sg.Bootstrap(5), "none"),
    "evaluate search": partial(list_scores, SEARCH, BLOCKED, "none"),
    "evaluate classes": partial(list_scores, LOGISTIC, BLOCKED, "rasters", **CLASSES),
    "evaluate classes, bounds": partial(list_scores, LOGISTIC, 5, "bounds", **CLASSES),
    "evaluate species": list_species_scores,
    "importance": list_importance,
    "compare models": partial(list_comparison, MODELS, BLOCKED, "none"),
    "compare models, domain": partial(list_comparison, MODELS, BLOCKED, "rasters"),
    "compare schemes": partial(list_comparison, RIDGE, {"rows": 4, "blocks": BLOCKED}, "none"),
    "predict": partial(summarize_map, NEIGHBORS, 5, "none"),
    "predict, domain": partial(summarize_map, RIDGE, BLOCKED, "rasters"),
    "predict classes": partial(summarize_map, LOGISTIC, BLOCKED, "rasters", **CLASSES),
}


def compute_case(name):
    with warnings.catch_warnings(action="ignore", category=sg.SplitWarning):
        return CASES[name]()


@pytest.mark.parametrize("name", CASES)
def test_result_equals_the_recorded_one(name):
    expected = json.loads(GOLDEN_PATH.read_text())[name]
    assert compute_case(name) == pytest.approx(expected, rel=1e-4, nan_ok=True)


if __name__ == "__main__":
    lines = [f"  {json.dumps(name)}: {json.dumps(compute_case(name))}" for name in CASES]
    GOLDEN_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
