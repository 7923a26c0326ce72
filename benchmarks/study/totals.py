"""One seed's trials of regional means: the whole map, 12 districts and 120 parcels."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.cluster import KMeans

import splitgeo as sg
from benchmarks.study import mapping
from benchmarks.study.designs import get_coordinates
from benchmarks.study.surfaces import INDEPENDENT, load_surface

REGION_COUNTS = {"whole map": 1, "district": 12, "parcel": 120}
ALPHA = 0.05


@cache
def load_population(name):
    cells = mapping.make_geodataframe(load_surface(name))
    for scale, count in REGION_COUNTS.items():
        cells[scale] = KMeans(count, random_state=0).fit_predict(get_coordinates(cells))
    return cells


def run_total_trials(seed, surfaces=INDEPENDENT):
    """Our estimate after random folds, beside the map's mean and GREG with the same folds."""
    for labels, plots, _, _ in mapping.draw_samples(seed, mapping.REGRESSORS, surfaces):
        mapping.FITTED_MODELS.clear()
        cells = load_population(labels["surface"])
        result = sg.evaluate(
            mapping.CachedRegressor(labels["model"]),
            mapping.get_features(plots),
            plots["response"],
            cv=sg.make_splits(plots, sg.KFold(5)),
        )
        for scale in REGION_COUNTS:
            totals = result.estimate_totals(cells, scale)
            residuals = result.predictions["residual"].groupby(cells.loc[plots.index, scale])
            greg = totals["mapped_mean"] + residuals.mean()
            greg_margin = norm.ppf(1 - ALPHA / 2) * residuals.sem()
            truth = cells.groupby(scale)["response"].mean()
            columns = {
                "estimate": totals["mean"],
                "low": totals["mean_low"],
                "high": totals["mean_high"],
                "mapped": totals["mapped_mean"],
                "greg_low": greg - greg_margin,
                "greg_high": greg + greg_margin,
                "truth": truth,
            }
            table = pd.DataFrame(columns) / cells["response"].std()
            yield from table.assign(scale=scale, **labels).to_dict("records")


def compute_interval_scores(truth, low, high):
    return high - low + 2 / ALPHA * np.abs(truth - truth.clip(low, high))


def summarize_totals(rows):
    truth = rows["truth"]
    has_greg = rows["greg_low"].notna()
    scores = compute_interval_scores(truth, rows["low"], rows["high"])
    greg_scores = compute_interval_scores(truth, rows["greg_low"], rows["greg_high"])
    error = (rows["estimate"] - truth).abs().mean()
    return pd.Series(
        {
            "error over the map's": error / (rows["mapped"] - truth).abs().mean(),
            "coverage": truth.between(rows["low"], rows["high"]).mean(),
            "GREG's coverage": truth.between(rows["greg_low"], rows["greg_high"])[has_greg].mean(),
            "interval score over GREG's": scores.mean() / greg_scores[has_greg].mean(),
            "the same, where GREG exists": scores[has_greg].mean() / greg_scores[has_greg].mean(),
        }
    )


def tabulate_totals(rows):
    rows = pd.concat([rows, rows.assign(pattern="all")], ignore_index=True)
    table = rows.groupby(["scale", "pattern"], sort=False).apply(summarize_totals)
    for scale in REGION_COUNTS:
        yield f"The mean of a {scale}"
        yield table.loc[scale].T.round(2).to_string()
