"""One seed's trials of a map: a sample of each surface by each design, beside the true score."""

from itertools import product

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import spearmanr
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, GradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import check_scoring, cohen_kappa_score, get_scorer, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import splitgeo as sg
from benchmarks.study.designs import DESIGNS, get_coordinates
from benchmarks.study.surfaces import INDEPENDENT, get_surface_kind, load_surface
from splitgeo.cross_validation.scorers import EXTRA_SCORERS

RMSE = "neg_root_mean_squared_error"
REGRESSORS = {
    "extra trees": ExtraTreesRegressor(30, random_state=0),
    "boosting": GradientBoostingRegressor(n_estimators=40, learning_rate=0.2, random_state=0),
    "ridge": make_pipeline(StandardScaler(), Ridge()),
}
CLASSIFIERS = {
    "extra trees": ExtraTreesClassifier(30, random_state=0),
    "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
}
CLASS_SCORES = {
    "AUC": get_scorer("roc_auc"),
    "average precision": get_scorer("average_precision"),
    "F1": get_scorer("f1"),
    "kappa": make_scorer(cohen_kappa_score),
    "TSS": EXTRA_SCORERS["tss"],
    "accuracy": get_scorer("accuracy"),
}
N_DOMAIN_CELLS, MIN_CLASS_COUNT = 4000, 20
#: The current run's fitted regressors, by model name and training data.
FITTED_MODELS = {}


class CachedRegressor(RegressorMixin, BaseEstimator):
    """`REGRESSORS[name]`, fitted once per training set, since a run's evaluations share folds."""

    def __init__(self, name):
        self.name = name

    def fit(self, X, y):
        self.feature_names_in_ = X.columns.to_numpy(object)
        self.n_features_in_ = X.shape[1]
        # scikit-learn validates arrays faster than DataFrames.
        features, target = np.asarray(X), np.asarray(y)
        key = (self.name, features.tobytes(), target.tobytes())
        if key not in FITTED_MODELS:
            FITTED_MODELS[key] = clone(REGRESSORS[self.name]).fit(features, target)
        self.model_ = FITTED_MODELS[key]
        return self

    def predict(self, X):
        return self.model_.predict(np.asarray(X))


def draw_samples(seed, models, surfaces):
    """Each surface under each design. The models take turns, as the cells of a Latin square."""
    for name, (column, (design, draw)) in product(surfaces, enumerate(DESIGNS.items())):
        cells, row = load_surface(name), sum(name.encode())
        rng = np.random.default_rng([seed, row, column])
        chosen = draw(cells, rng)
        others = cells.drop(chosen)
        model = list(models)[(seed + row + column) % len(models)]
        labels = {
            "surface": name,
            "kind": get_surface_kind(name),
            "pattern": design,
            "model": model,
        }
        domain = others.sample(min(N_DOMAIN_CELLS, len(others)), random_state=rng)
        yield labels, make_geodataframe(cells.loc[chosen]), make_geodataframe(domain), others


def make_geodataframe(cells):
    return gpd.GeoDataFrame(cells, geometry=gpd.points_from_xy(cells["x"], cells["y"]))


def get_features(cells):
    """The predictors and the coordinates."""
    return pd.DataFrame(cells).drop(columns=["response", "geometry"], errors="ignore")


def run_error_trials(seed, surfaces=INDEPENDENT):
    """Each way to estimate the map's RMSE, and each kind of prediction interval."""
    for labels, plots, domain, others in draw_samples(seed, REGRESSORS, surfaces):
        model = CachedRegressor(labels["model"])
        X, y = get_features(plots), plots["response"]
        FITTED_MODELS.clear()
        width = np.sqrt(np.ptp(get_coordinates(others), axis=0).prod())
        schemes = {
            "random folds": sg.KFold(10),
            "blocks": build_block_scheme(plots, sg.SquareGrid(width / 5)),
            "kNNDM": sg.KNNDM(domain.geometry),
        }
        splits = {name: sg.make_splits(plots, scheme) for name, scheme in schemes.items()}
        plain = {
            name: sg.evaluate(model, X, y, cv=splits[name], scoring=RMSE)
            for name in ("random folds", "blocks")
        }
        ours, bare = (
            sg.evaluate(model, X, y, cv=splits["kNNDM"], scoring=RMSE, domain=domain_argument)
            for domain_argument in (domain.drop(columns="response"), domain.geometry)
        )
        labels["truth"] = -get_scorer(RMSE)(ours.model, get_features(others), others["response"])
        tested = zip(splits.values(), [*plain.values(), ours], strict=True)
        estimates = {name: -result.estimate for name, result in plain.items()}
        estimates |= {
            "kNNDM": -ours.pooled,
            "target-weighted": estimate_target_weighted_rmse(plots, domain, tested),
        }
        for scheme, estimate in estimates.items():
            yield labels | {"scheme": scheme, "estimate": estimate}
        for scheme, result in {"ours, locations only": bare, "ours": ours}.items():
            high, low = np.negative(result.interval)
            yield labels | {
                "scheme": scheme,
                "estimate": -result.estimate,
                "low": low,
                "high": high,
            }

        distances = KDTree(get_coordinates(plots)).query(get_coordinates(domain))[0]
        layers = ours.predict(domain.drop(columns="response"))
        errors = (domain["response"] - layers["prediction"]).abs()
        rankings = {"distance": distances, **layers[["dissimilarity", "expected_error"]]}
        ranks = {name: spearmanr(values, errors)[0] for name, values in rankings.items()}
        yield (
            labels
            | {"scheme": "our intervals"}
            | compute_coverage(layers, domain, distances)
            | ranks
        )
        layers["lower"], layers["upper"] = compute_conformal_intervals(
            REGRESSORS[labels["model"]], X.to_numpy(), y, get_features(domain).to_numpy()
        )
        yield labels | {"scheme": "MAPIE"} | compute_coverage(layers, domain, distances)


def build_block_scheme(plots, grid):
    return sg.Spatial(sg.KFold(min(10, len(set(grid.label(plots))))), blocks=grid)


def estimate_target_weighted_rmse(plots, domain, tested):
    """Target-weighted cross-validation (Brenning and Suesse 2026), as we have built it.

    Losses are raked to the domain's quintiles of distance and of each predictor. They come from
    random, block and kNNDM folds together, where the authors use a buffered leave-one-out.
    """
    xy, predictors, tasks = (
        get_coordinates(plots),
        list(get_features(plots).columns.drop(["x", "y"])),
        [],
    )
    for splits, result in tested:
        distances = np.empty(len(xy))
        for split in splits:
            distances[split.test] = KDTree(xy[split.train]).query(xy[split.test])[0]
        losses = result.predictions["residual"].to_numpy() ** 2
        tasks.append(plots[predictors].assign(distance=distances, loss=losses))
    tasks = pd.concat(tasks)
    target = domain[predictors].assign(distance=KDTree(xy).query(get_coordinates(domain))[0])
    margins, weights = [], np.ones(len(tasks))
    for name, values in target.items():
        edges = np.unique(values.quantile([0.2, 0.4, 0.6, 0.8]))
        fractions = np.bincount(np.searchsorted(edges, values), minlength=5) / len(values)
        margins.append((np.searchsorted(edges, tasks[name]), fractions))
    for classes, fractions in margins * 20:
        weights *= fractions[classes] / np.bincount(classes, weights)[classes]
        weights = np.clip(weights / weights.mean(), 1e-3, 20)
    return np.sqrt(np.average(tasks["loss"], weights=weights))


def compute_conformal_intervals(model, X, y, new):
    """MAPIE's 90% CV+ intervals, with its default five folds shuffled."""
    from mapie.regression import CrossConformalRegressor
    from sklearn.model_selection import KFold

    peer = CrossConformalRegressor(model, 0.9, cv=KFold(5, shuffle=True, random_state=0))
    return peer.fit_conformalize(X, y).predict_interval(new)[1][:, :, 0].T


def compute_coverage(layers, domain, distances):
    """Coverage of the prediction intervals, overall and in two hard fifths, and the width."""
    inside = domain["response"].between(layers["lower"], layers["upper"])
    return {
        "all": inside.mean(),
        "farthest": inside[distances >= np.quantile(distances, 0.8)].mean(),
        "highest": inside[layers["prediction"] >= layers["prediction"].quantile(0.8)].mean(),
        "width": (layers["upper"] - layers["lower"]).mean(),
    }


def run_class_trials(seed, surfaces=INDEPENDENT):
    """Scores of a map of where the response is above its median or its 70th percentile."""
    for labels, plots, domain, others in draw_samples(seed, CLASSIFIERS, surfaces):
        cut = others["response"].quantile([0.5, 0.7][seed // 2 % 2])
        y = (plots["response"] > cut).astype(int)
        if min(y.sum(), len(y) - y.sum()) < MIN_CLASS_COUNT:
            continue
        result = sg.evaluate(
            CLASSIFIERS[labels["model"]],
            get_features(plots),
            y,
            cv=sg.make_splits(plots, sg.KNNDM(domain.geometry)),
            scoring=CLASS_SCORES,
            domain=domain.drop(columns="response"),
        )
        methods = {"pooled": result.pooled, "fold mean": result.fold_scores.mean()}
        # A multimetric scorer predicts once for all the scores.
        score_all = check_scoring(result.model, CLASS_SCORES)
        truths = score_all(
            result.model, get_features(others), (others["response"] > cut).astype(int)
        )
        for measure, truth in truths.items():
            row = labels | {"measure": measure, "truth": truth}
            yield from (
                row | {"scheme": method, "estimate": methods[method][measure]} for method in methods
            )
            ends = result.interval.loc[measure].to_dict()
            yield row | {"scheme": "ours", "estimate": result.estimate[measure]} | ends
