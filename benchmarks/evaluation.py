"""Distance matching, evaluation and diagnostics."""

from functools import partial

import gstools
import numpy as np
import pandas as pd
from mlxtend.evaluate import bootstrap_point632_score
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier

import splitgeo as sg
from benchmarks.timing import compare_timings, consume_splits, print_heading

FEATURES = ["elevation", "temperature", "precipitation", "slope", "greenness"]


def compare_model_selection(plots):
    folds = sg.make_splits(plots, sg.Spatial(sg.KFold(5), blocks=sg.HexGrid("10 km")))
    X, y, ridges = plots[FEATURES], plots["biomass"], {alpha: Ridge(alpha) for alpha in range(1, 6)}
    compare_timings(
        "`compare` five ridges, 5,000 rows",
        lambda: sg.compare(ridges, X, y, cv=folds).table,
        "five of `evaluate`",
        lambda: [sg.evaluate(item, X, y, cv=folds).interval for item in ridges.values()],
    )
    trees = partial(ExtraTreesRegressor, 20, min_samples_leaf=5, random_state=0)
    fitted = [(trees().fit(X.iloc[a], y.iloc[a]), X.iloc[b], y.iloc[b]) for a, b in folds]
    compare_timings(
        "`importance`, 5 shuffles of 5,000 rows",
        partial(sg.evaluate(trees(), X, y, cv=folds).importance, n_repeats=5),
        "permutation_importance",
        lambda: [permutation_importance(*item, n_repeats=5) for item in fitted],
        2,
    )


def benchmark_first_prediction():
    print_heading("`evaluate` a ridge and `predict` 10 rows with no domain, on simulated forests")
    for row_count in (30_000, 100_000):
        plots = sg.datasets.make_forest(row_count, sampling="clustered")
        folds = sg.make_splits(plots, sg.Spatial(sg.KFold(5), blocks=sg.HexGrid("10 km")))
        X = plots[FEATURES]
        evaluate = partial(sg.evaluate, Ridge(), X, plots["biomass"], cv=folds)
        compare_timings(
            f"{row_count:,} rows",
            lambda evaluate=evaluate, X=X: evaluate().predict(X[:10]),
            "`evaluate` alone",
            evaluate,
        )


def build_importance_job(feature_count):
    values = np.random.default_rng(0).normal(size=(2000, feature_count))
    X = pd.DataFrame(values).add_prefix("x")
    return sg.evaluate(Ridge(), X, np.sin(values[:, 0]), cv=sg.KFold(5)).importance


def build_applicability_job(row_count, feature_count):
    X = np.random.default_rng(0).normal(size=(row_count, feature_count))
    folds = sg.make_splits(X, sg.KFold(5))
    return lambda: sg.applicability(X, X[:1000] + 0.1, cv=folds).index


def benchmark_feature_scaling():
    print_heading("Growth with size, on simulated independent normal features")
    jobs = {"`importance` of a ridge, 200 features": map(build_importance_job, (200, 20))}
    for feature_count in (5, 10):
        jobs[f"`applicability`, 30,000 training rows, {feature_count} features"] = [
            build_applicability_job(row_count, feature_count) for row_count in (30_000, 3000)
        ]
    for name, (large_job, small_job) in jobs.items():
        compare_timings(name, large_job, "A tenth of the size", small_job, 1 / 12)


def benchmark_diagnostics():
    print_heading("Matching, evaluation and diagnostics, on simulated forests")
    forests = {
        n: sg.datasets.make_forest(n, sampling="clustered") for n in (500, 5000, 10**5, 10**6)
    }
    domain = forests[10**6].total_bounds
    for n in (5000, 10**5):
        for scheme in (sg.NNDM(domain), sg.KNNDM(domain, 5)):
            name = f"{type(scheme).__name__}, {n:,} rows, to the fifth split"
            compare_timings(
                name,
                lambda n=n, scheme=scheme: consume_splits(sg.make_splits(forests[n], scheme)[:5]),
            )

    X, y = forests[500][FEATURES].to_numpy(), forests[500]["forested"].to_numpy().astype(int)
    tree = DecisionTreeClassifier(max_depth=4, random_state=0)
    ours = partial(sg.evaluate, tree, X, y, cv=sg.Bootstrap(200))
    peer = partial(bootstrap_point632_score, tree, X, y, 200, ".632+", random_seed=0)
    compare_timings(".632+, 200 resamples of 500 rows", ours, "mlxtend", peer, 2)

    compare_model_selection(forests[5000])

    biomass = forests[5000]["biomass"].to_numpy()
    ours = partial(sg.bootstrap_interval, biomass, np.mean, method="bca")
    peer = partial(stats.bootstrap, (biomass,), np.mean, n_resamples=2000, batch=100)
    compare_timings("BCa interval for a mean, 5,000 rows", ours, "scipy", peer, 2)

    def fit_variogram():
        xy = forests[5000].get_coordinates().to_numpy().T
        gstools.Exponential(dim=2).fit_variogram(*gstools.vario_estimate(xy, biomass))

    compare_timings(
        "Range, 5,000 rows",
        partial(sg.autocorrelation_range, forests[5000], "biomass"),
        "gstools",
        fit_variogram,
        2,
    )
    large = forests[10**6]
    folds = sg.make_splits(large, sg.Spatial(sg.KFold(10), blocks=sg.HexGrid("10 km")), y="biomass")
    X, y = large[FEATURES], large["biomass"]
    ours, peer = (
        partial(item, Ridge(), X, y, cv=folds) for item in (sg.evaluate, cross_val_predict)
    )
    compare_timings("`evaluate` a ridge, 1,000,000 rows", ours, "cross_val_predict", peer)
    compare_timings("The same with a domain", partial(ours, domain=domain))
    compare_timings("Range, 1,000,000 rows", partial(sg.autocorrelation_range, large, "biomass"))
    compare_timings(
        "`audit`, 1,000,000 rows", partial(sg.audit, folds, domain=domain, min_distance="1 km")
    )
    for goal in ("map", "transfer"):
        compare_timings(
            f"`recommend` for {goal}, 1,000,000 rows",
            partial(sg.recommend, large, goal=goal, y="biomass"),
        )
    train = forests[10**5]
    folds = sg.make_splits(train, sg.KFold(10))
    compare_timings(
        "`applicability`, 100,000 rows to 1,000,000",
        partial(sg.applicability, train[FEATURES], X, cv=folds),
    )
