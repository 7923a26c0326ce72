"""Transferring a score from the test rows to the domain.

Kriging gives a predictive distribution of the target at each test row and at each cell, and so an
expected score for the model's predictions on both. The estimate is the observed test score plus the
expected shift from the test rows to the cells. Equivalently, it is the expected score on the cells
plus the reference bias, which is the observed minus the expected score on the test rows.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from splitgeo.base.arrays import Bools, Floats
from splitgeo.cross_validation.jackknife import (
    PART_COUNT,
    Jackknife,
    compute_jackknife_margin,
    label_rows_by_fold,
)
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.outputs import (
    ModelOutputs,
    TargetData,
    encode_predictions,
    encode_target,
)
from splitgeo.cross_validation.score_intervals import ScoreTransform
from splitgeo.cross_validation.scorers import Score
from splitgeo.geostatistics.covariance import PARAMETER_COUNT
from splitgeo.map_accuracy.domain_sample import (
    MAX_SAMPLED_CELLS,
    DomainSample,
    predict_training_rows,
)
from splitgeo.map_accuracy.importance_weights import ImportanceWeights, compute_effective_count
from splitgeo.map_accuracy.parameters import Parameters, ScoreTerms
from splitgeo.map_accuracy.predictive_distribution import (
    PredictiveDistribution,
    build_distributions,
)
from splitgeo.map_accuracy.validation_runs import (
    ValidationRun,
    get_fitting_rows,
    select_weighted_rows,
    separates_times,
)

#: A computational limit: the number of simulated targets that estimate `ScoreTerms.row_std`.
SIMULATION_COUNT = 32


@dataclass(frozen=True, eq=False)
class DomainScore:
    """A score over the domain, with its 95% confidence interval.

    Attributes:
        replicates: The jackknife replicates of `estimate`, from `Jackknife.compute_replicates`.
    """

    estimate: float
    low: float
    high: float
    replicates: list[Floats]

    def compute_paired_margin(self, other: DomainScore) -> float:
        """Return the half-width of a 95% interval for `self.estimate - other.estimate`."""
        shapes = [values.shape for values in self.replicates]
        other_shapes = [values.shape for values in other.replicates]
        if shapes != other_shapes:
            margin = compute_jackknife_margin(self.replicates)
            other_margin = compute_jackknife_margin(other.replicates)
            return float(np.hypot(margin, other_margin))
        pairs = zip(self.replicates, other.replicates, strict=True)
        return float(compute_jackknife_margin([first - second for first, second in pairs]))


@dataclass(frozen=True, eq=False)
class DomainScoreEstimator:
    """One model's test predictions, with the target's distribution at the test rows and the cells.

    Attributes:
        shift_factor: The fraction of the expected shift that applies to the model. It is 1 unless
            kriging's predictions substitute for the model's.
        untested_fraction: The fraction of the domain that the test rows do not represent.
        has_cell_predictions: Whether the model itself has predicted the cells.
        shrinks_bias: Whether the reference bias is shrunk.
    """

    run: ValidationRun
    importance: ImportanceWeights
    test_distribution: PredictiveDistribution
    cell_distribution: PredictiveDistribution
    shift_factor: float
    untested_fraction: float
    has_cell_predictions: bool
    shrinks_bias: bool

    @classmethod
    def from_run(
        cls,
        result: OutOfFoldResult,
        run: ValidationRun,
        importance: ImportanceWeights,
        cells: DomainSample,
        untested_fraction: float,
    ) -> DomainScoreEstimator:
        """Build the estimator for `run`, which is of the splits of `result` or of extra folds."""
        has_cell_predictions = cells.outputs is not None
        shift_factor = (
            1.0 if has_cell_predictions else _compute_shift_factor(result, run, importance)
        )
        test_distribution, cell_distribution = build_distributions(importance, run, cells.outputs)
        # Only a single split's test rows are unseen by tuning, and only a temporal split's test
        # rows show another time. The Gaussian process knows of neither.
        trusts_test_score = len(result.state) == 1 or separates_times(result.state)
        return cls(
            run=run,
            importance=importance,
            test_distribution=test_distribution,
            cell_distribution=cell_distribution,
            shift_factor=shift_factor,
            untested_fraction=untested_fraction,
            has_cell_predictions=has_cell_predictions,
            shrinks_bias=has_cell_predictions and not trusts_test_score,
        )

    def estimate(self, score: Score, transform: ScoreTransform) -> DomainScore | None:
        """Estimate `score` over the domain, or return None if it is undefined on the test rows."""
        terms, replicates = self.compute_terms(score, transform)
        if transform.inverse_transform(terms.observed) == transform.best:
            # A loss of 0 has no logarithm, so it cannot be corrected by a ratio.
            return compute_pooled_score(self.run, score, transform)
        value = terms.compute_estimate(Parameters())
        if not np.isfinite(value):
            return None
        pooled = transform.transform(score.compute(self.run.outputs, self.run.target))
        # Each parameter of the process uses up one plot, so a few plots correct the folds little.
        value += min(PARAMETER_COUNT / self.importance.fitted_plot_count, 1) * (pooled - value)
        # Where no test row is similar, kriging extrapolates just as the model does. That part of
        # the domain is not assumed to score better than the folds, and may have the worst score.
        if not score.is_signed:
            value -= self.untested_fraction * np.maximum(value - pooled, 0)
        estimate = float(transform.inverse_transform(value))
        low, high = transform.compute_interval(estimate, float(terms.compute_margin(Parameters())))
        if np.isfinite(transform.worst):
            low -= self.untested_fraction * (low - transform.worst)
        replicates = [transform.inverse_transform(values) for values in replicates]
        return DomainScore(estimate, low, high, replicates)

    def compute_terms(
        self, score: Score, transform: ScoreTransform
    ) -> tuple[ScoreTerms, list[Floats]]:
        """Return the statistics of `score`, and the jackknife replicates of `observed + shift`."""
        outputs = self.run.outputs
        weights = self.importance.weights
        cell_weights = np.ones(len(self.importance.distances))

        def score_test_rows(is_kept: Bools | bool) -> Floats:
            observed = score.compute(outputs, self.run.target, weights * is_kept)
            expected = self.test_distribution.score(score, weights * is_kept)
            return transform.transform(np.array([observed, expected]))

        with warnings.catch_warnings(action="ignore"):  # A subsample may lack a rare class.
            observed, expected = score_test_rows(True)
            on_cells = transform.transform(self.cell_distribution.score(score, cell_weights))
            pairs = self.importance.jackknife.compute_replicates(
                lambda mask: score_test_rows(mask[outputs.rows])
            )
            replicates = [
                pair[:, 0] + self.shift_factor * (on_cells - pair[:, 1]) for pair in pairs
            ]
            terms = ScoreTerms(
                observed=observed,
                shift=self.shift_factor * (on_cells - expected),
                reference_bias=observed - expected if self.shrinks_bias else 0.0,
                jackknife_margin=compute_jackknife_margin(replicates),
                row_std=self._simulate_row_std(score, transform),
                plot_count=self.importance.effective_plot_count,
                has_cell_predictions=self.has_cell_predictions,
            )
        return terms, replicates

    def _simulate_row_std(self, score: Score, transform: ScoreTransform) -> float:
        """Return the test score's standard deviation over simulated targets, scaled to one row."""
        weights = self.importance.weights
        values = []
        for offsets in self.importance.draw_uniforms(SIMULATION_COUNT):
            simulation = self.test_distribution.sample(offsets)
            values.append(transform.transform(simulation.score(score, weights)))
        std = np.ma.filled(np.ma.masked_invalid(values).std(), 0)
        return float(std * np.sqrt(compute_effective_count(weights)))


def compute_pooled_score(
    run: ValidationRun, score: Score, transform: ScoreTransform
) -> DomainScore | None:
    """Return the pooled score of `run` with a jackknife interval, or None if it is not finite."""
    outputs = run.outputs
    weights = outputs.compute_weights(run.target)
    labelings = Jackknife.from_state(run.state, outputs.rows).labelings
    if 1 < len(run.folds) <= PART_COUNT:
        # Compact parts of all rows can cut a cluster of the focus class, which a fold does not.
        labelings.append(label_rows_by_fold(run.folds, run.state.source_table.n_rows))
    with warnings.catch_warnings(action="ignore"):  # A part may hold all rows of a rare class.
        estimate = score.compute(outputs, run.target, weights)
        replicates = Jackknife(labelings).compute_replicates(
            lambda mask: score.compute(outputs, run.target, weights * mask[outputs.rows])
        )
    if not np.isfinite(estimate):
        return None
    margin = compute_jackknife_margin([transform.transform(values) for values in replicates])
    low, high = transform.compute_interval(estimate, float(margin))
    return DomainScore(estimate, low, high, replicates)


def _compute_shift_factor(
    result: OutOfFoldResult, run: ValidationRun, importance: ImportanceWeights
) -> float:
    """Return the degree, from 0 to 1, to which the model's error changes with kriging's.

    It is the fraction of the model's test loss that vanishes on its own training rows, times the
    fraction that kriging's residuals explain. So it is near 0 for a linear model.
    """
    residuals = _compute_residuals(run.outputs, run.target)
    observed = encode_target(run.target.y[run.outputs.rows], run.target.classes)
    kriging_residuals = observed - importance.kriged[: len(observed), :-1]
    norm_product = np.linalg.norm(residuals) * np.linalg.norm(kriging_residuals)
    if norm_product == 0:
        return 0.0
    cosine = np.vdot(residuals, kriging_residuals) / norm_product

    rows = select_weighted_rows(get_fitting_rows(result), run.target)
    sampled_rows = importance.plots.select_visits(rows)[:MAX_SAMPLED_CELLS]
    training_residuals = _compute_residuals(predict_training_rows(result, sampled_rows), run.target)
    loss_ratio = np.square(training_residuals).mean() / np.square(residuals).mean()
    return float(max(1 - loss_ratio, 0) * max(cosine, 0) ** 2)


def _compute_residuals(outputs: ModelOutputs, target: TargetData) -> Floats:
    observed = encode_target(target.y[outputs.rows], target.classes)
    return observed - encode_predictions(outputs, target.classes)
