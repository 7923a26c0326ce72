"""Importance weights and kriged targets for a validation run. Neither depends on the model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints, merge_indices
from splitgeo.cross_validation.jackknife import Jackknife
from splitgeo.cross_validation.outputs import encode_target
from splitgeo.geostatistics.covariance import CovariancePosterior, shuffle_rows
from splitgeo.geostatistics.kriging import KrigingWeights, solve_kriging
from splitgeo.map_accuracy.domain_sample import DomainSample
from splitgeo.map_accuracy.validation_runs import (
    ValidationRun,
    compute_nearest_distances,
    group_revisits,
    select_weighted_rows,
    to_points,
)


@dataclass(frozen=True, eq=False)
class Plots:
    """The plot of each row. Kriging reads one visit to a plot, since visits share their error.

    Attributes:
        codes: The plot of each row of the source table.
        ranks: Each row's position in a random order that ignores the order of the table.
    """

    codes: Ints
    ranks: Ints

    def select_visits(self, rows: Ints) -> Ints:
        """Return one of `rows` for each of their plots, in random order."""
        rows = rows[np.argsort(self.ranks[rows])]
        return rows[~pd.Index(self.codes[rows]).duplicated()]


@dataclass(frozen=True, eq=False)
class ImportanceWeights:
    """The relation between one run's test predictions and the domain's cells.

    Attributes:
        rows: The source row of each test prediction, followed by a test row near each cell.
        kriged: The output of `KrigingWeights.predict` for each test prediction, then each cell.
        weights: The importance weight of each test prediction. The mean per row is 1.
        distances: The distance from each cell to the nearest training row of the final model.
        jackknife: The parts into which the weighted test rows are grouped.
    """

    rows: Ints
    kriged: Floats
    weights: Floats
    plots: Plots
    fitted_plot_count: int
    distances: Floats
    jackknife: Jackknife

    @classmethod
    def from_run(cls, run: ValidationRun, cells: DomainSample, rows: Ints) -> ImportanceWeights:
        """Compute the weights for `run`. `rows` are the training rows of the final model."""
        sites = cells.row_sites
        values = encode_target(run.target.y, run.target.classes)
        test_rows = run.outputs.rows
        distances = compute_nearest_distances(run.locations, rows, cells.locations)
        rows = select_weighted_rows(rows, run.target)

        used_rows = shuffle_rows(merge_indices(np.concatenate([rows, test_rows])), sites, values)
        plots = Plots(np.zeros(len(values), np.intp), np.zeros(len(values), np.intp))
        plots.ranks[used_rows] = np.arange(len(used_rows))
        plots.codes[used_rows] = group_revisits(
            to_points(run.locations[used_rows]), distances
        ).of_row

        fitted = plots.select_visits(rows)
        intercept = np.ones((len(fitted), 1))
        covariance = CovariancePosterior.from_data(
            sites.take(fitted), values[fitted], intercept
        ).mode

        def predict_test_rows(train: Ints, test: Ints) -> Floats:
            visits = plots.select_visits(train)
            return solve_kriging(covariance, sites, visits, sites.take(test)).predict(values)

        kriging = solve_kriging(covariance, sites, fitted, cells.sites)
        kriged = np.vstack([run.map_splits(predict_test_rows), kriging.predict(values)])

        tested = plots.select_visits(test_rows)
        if not np.array_equal(tested, fitted):
            kriging = solve_kriging(covariance, sites, tested, cells.sites)
        weights = _compute_weights(run, plots, kriging)
        main_rows = kriging.neighbors[np.arange(len(distances)), kriging.weights.argmax(axis=1)]
        return cls(
            rows=np.concatenate([test_rows, main_rows]),
            kriged=kriged,
            weights=weights,
            plots=plots,
            fitted_plot_count=len(fitted),
            distances=distances,
            jackknife=Jackknife.from_state(run.state, test_rows[weights > 0]),
        )

    def draw_uniforms(self, count: int) -> Floats:
        """Return `count` random numbers for each test prediction, whatever the table's order."""
        uniforms = np.empty((count, len(self.weights)))
        order = np.argsort(self.plots.ranks[self.test_rows], kind="stable")
        uniforms[:, order] = np.random.default_rng(0).random(uniforms.shape)
        return uniforms

    @property
    def test_rows(self) -> Ints:
        return self.rows[: len(self.weights)]

    @property
    def row_weights(self) -> Floats:
        """The total weight of each row of the source table."""
        return np.bincount(self.test_rows, self.weights, len(self.plots.codes)).astype(float)

    @property
    def effective_row_count(self) -> float:
        return compute_effective_count(self.row_weights)

    @property
    def effective_plot_count(self) -> float:
        return compute_effective_count(np.bincount(self.plots.codes[self.test_rows], self.weights))


def compute_effective_count(weights: Floats) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _compute_weights(run: ValidationRun, plots: Plots, kriging: KrigingWeights) -> Floats:
    """Divide each cell among plots by their positive kriging weights, then among their rows."""
    test_rows = run.outputs.rows
    codes = plots.codes[test_rows]
    sample_weights = run.outputs.compute_weights(run.target)
    plot_totals = np.bincount(codes, sample_weights)
    neighbor_codes = plots.codes[kriging.neighbors]

    row_weights = run.target.get_weights(np.arange(len(plots.codes)))
    fractions = kriging.weights.clip(0) * row_weights[kriging.neighbors]
    fractions /= fractions.sum(axis=1, keepdims=True)
    plot_weights = np.bincount(neighbor_codes.ravel(), fractions.ravel(), len(plot_totals))
    weights = plot_weights[codes] * sample_weights / plot_totals[codes]
    return weights * len(merge_indices(test_rows)) / weights.sum()
