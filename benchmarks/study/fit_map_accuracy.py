"""Fit the constants of the estimate for a domain, on the development surfaces and seeds.

    python -m benchmarks.study.fit_map_accuracy priors      # geostatistics/covariance.py
    python -m benchmarks.study.fit_map_accuracy parameters  # map_accuracy/parameters.py

The parameters depend on the priors, so update those first. They take about ten minutes of CPU time.
"""

import sys
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import minimize, minimize_scalar
from sklearn.metrics import root_mean_squared_error

import splitgeo as sg
from benchmarks.study import mapping
from benchmarks.study.designs import get_coordinates
from benchmarks.study.surfaces import DEVELOPED_ON, HELD_BACK
from splitgeo.cross_validation.score_intervals import (
    LOWER_MARGIN_FACTOR,
    UPPER_MARGIN_FACTOR,
    ScoreTransform,
)
from splitgeo.cross_validation.scorers import Score
from splitgeo.geostatistics import covariance
from splitgeo.map_accuracy.parameters import Parameters, ScoreTerms

SURFACES = [*DEVELOPED_ON, *HELD_BACK]
SEEDS = range(6)
#: The priors are the moments of the posterior modes under this fixed, wide prior.
INITIAL_PRIOR = {"PRIOR_MEANS": np.array([1.0, -1, 0, -2, -4]), "PRIOR_STDS": np.full(5, 2.0)}
MSE = Score("", "neg_mean_squared_error")
ALPHA = 0.05
#: Margins are scaled to give each design this coverage, so that fresh runs reach 90%.
MIN_COVERAGE = 0.92


def fit_priors():
    modes = []
    for seed in SEEDS:
        for _, plots, _, _ in mapping.draw_samples(seed, mapping.REGRESSORS, SURFACES):
            features = mapping.get_features(plots).drop(columns=["x", "y"])
            standardized = ((features - features.mean()) / features.std()).fillna(0)
            sites = covariance.Sites(get_coordinates(plots), standardized.to_numpy())
            values = plots[["response"]].to_numpy()
            rows = covariance.shuffle_rows(np.arange(len(plots)), sites, values)
            with patch.multiple(covariance, **INITIAL_PRIOR):
                posterior = covariance.CovariancePosterior.from_data(
                    sites.take(rows), values[rows], np.ones((len(rows), 1))
                )
                modes.append(np.log(posterior.mode.parameters))
    print("PRIOR_MEANS", np.mean(modes, axis=0).round(1))
    print("PRIOR_STDS", np.std(modes, axis=0).round(1))


def collect_terms(seed):
    """Return the terms of the estimate and the truth, both as -log MSE."""
    warnings.simplefilter("ignore", sg.SplitWarning)
    records = []
    samples = mapping.draw_samples(seed, mapping.REGRESSORS, SURFACES)
    for labels, plots, domain, others in samples:
        mapping.FITTED_MODELS.clear()
        model = mapping.CachedRegressor(labels["model"])
        splits = sg.make_splits(plots, sg.KNNDM(domain.geometry))
        X = mapping.get_features(plots)
        for argument in (domain.drop(columns="response"), domain.geometry):
            result = sg.evaluate(model, X, plots["response"], cv=splits, domain=argument)
            transform = ScoreTransform.from_score(MSE, result._out_of_fold)
            terms, _ = result._map_accuracy.score_estimator.compute_terms(MSE, transform)
            predicted = result.model.predict(mapping.get_features(others))
            truth = -2 * np.log(root_mean_squared_error(others["response"], predicted))
            values = {name: float(value) for name, value in terms._asdict().items()}
            records.append(labels | values | {"truth": truth})
    return pd.DataFrame(records)


def fit_parameters(table):
    """Minimize the mean absolute error, then the interval score (Gneiting and Raftery 2007)."""
    terms = ScoreTerms(*table[list(ScoreTerms._fields)].to_numpy().T)
    truth = table["truth"].to_numpy()

    def compute_mean_error(shrinkage):
        return np.abs(terms.compute_estimate(Parameters(shrinkage)) - truth).mean()

    shrinkage = minimize_scalar(compute_mean_error, bounds=(0, 1)).x
    errors = truth - terms.compute_estimate(Parameters(shrinkage))

    def compute_interval_score(mask, *weights):
        margins = terms.compute_margin(Parameters(shrinkage, *weights))
        low = -LOWER_MARGIN_FACTOR * margins
        high = UPPER_MARGIN_FACTOR * margins
        return np.mean(high - low + 2 / ALPHA * np.abs(errors - errors.clip(low, high)), where=mask)

    def find_coverage_factor(mask, *weights):
        """The least factor on the margins that gives each design MIN_COVERAGE."""
        margins = terms.compute_margin(Parameters(shrinkage, *weights, 1))
        required = np.maximum(-errors / LOWER_MARGIN_FACTOR, errors / UPPER_MARGIN_FACTOR) / margins
        by_design = table.assign(required=required)[mask].groupby("pattern")["required"]
        return by_design.quantile(MIN_COVERAGE, interpolation="higher").max()

    has_features = terms.has_cell_predictions == 1
    weights = minimize(
        lambda x: compute_interval_score(has_features, *x), np.ones(3), method="Powell"
    ).x
    weights *= find_coverage_factor(has_features, *weights)
    values = np.abs([shrinkage, *weights, find_coverage_factor(~has_features, *weights)])
    return Parameters(*values.round(2).tolist())


if __name__ == "__main__":
    if sys.argv[1:] == ["priors"]:
        fit_priors()
    else:
        tables = Parallel(n_jobs=-1)(delayed(collect_terms)(seed) for seed in SEEDS)
        print(fit_parameters(pd.concat(tables)))
