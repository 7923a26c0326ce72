"""The distribution of the target at each prediction, as weighted rows that any score accepts."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.preprocessing import normalize

from splitgeo.base.arrays import Floats, Ints
from splitgeo.cross_validation.outputs import (
    Classes,
    ModelOutputs,
    TargetData,
    encode_predictions,
)
from splitgeo.cross_validation.scorers import Score
from splitgeo.data.containers import take_rows
from splitgeo.map_accuracy.importance_weights import ImportanceWeights
from splitgeo.map_accuracy.validation_runs import ValidationRun

#: Computational limits. Absolute kriging residuals are binned at these quantiles, and each bin
#: gives two outcomes. More classes than MAX_OUTCOMES are sampled, or memory would be quadratic.
RESIDUAL_BIN_EDGES = np.array([0, 0.35, 0.7, 0.93, 1])
MAX_OUTCOMES = 8
#: These scores are defined for any target. Others, such as a deviance, may need a positive one.
UNRESTRICTED_SCORES = (
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
    "r2",
)


@dataclass(frozen=True, eq=False)
class PredictiveDistribution:
    """A discrete distribution of the target for each prediction.

    Attributes:
        outputs: The predictions. Their `rows` are the rows of X that represent them.
        outcomes: The possible target values, of shape (predictions, outcomes).
        probabilities: The probability of each of `outcomes`.
        minimum: The least observed value of a regression target.
    """

    outputs: ModelOutputs
    outcomes: np.ndarray
    probabilities: Floats
    classes: Classes
    minimum: float | None

    def score(self, score: Score, weights: Floats) -> float:
        """Return the expected score of the predictions, which have the given `weights`."""
        outcome_weights = (self.probabilities * weights[:, None]).ravel()
        outputs, target = self._flatten(score)
        if score.X is not None:
            rows = np.repeat(self.outputs.rows, self.probabilities.shape[1])
            score = replace(score, X=take_rows(score.X, rows))
        return score.compute(outputs, target, outcome_weights)

    def compute_losses(self, score: Score) -> Floats:
        """Return the expected loss of each prediction."""
        outputs, target = self._flatten(score)
        losses = score.compute_row_losses(target.y, outputs, target)
        return (losses.reshape(self.probabilities.shape) * self.probabilities).sum(axis=1)

    def sample(self, uniforms: Floats, count: int = 1) -> PredictiveDistribution:
        """Draw a systematic sample of `count` outcomes, from a random number per prediction."""
        levels = (uniforms[:, None] + np.arange(count)) / count
        cumulative = self.probabilities.cumsum(axis=1)[:, None, :-1]
        indices = np.count_nonzero(cumulative < levels[:, :, None], axis=2)
        outcomes = np.take_along_axis(self.outcomes, indices, axis=1)
        return replace(self, outcomes=outcomes, probabilities=np.full(outcomes.shape, 1 / count))

    def _flatten(self, score: Score) -> tuple[ModelOutputs, TargetData]:
        """Return one row for each pair of a prediction and one of its outcomes."""
        prediction_count, outcome_count = self.outcomes.shape
        outputs = self.outputs.take(np.repeat(np.arange(prediction_count), outcome_count))
        outputs = replace(outputs, rows=np.arange(self.outcomes.size))
        outcomes = self.outcomes.ravel()
        is_unrestricted = score.name in UNRESTRICTED_SCORES or score.is_signed
        if self.minimum is not None and not is_unrestricted:
            outcomes = np.maximum(outcomes, self.minimum)
        return outputs, TargetData(outcomes, None, self.classes)


def build_distributions(
    importance: ImportanceWeights, run: ValidationRun, cell_outputs: ModelOutputs | None
) -> tuple[PredictiveDistribution, PredictiveDistribution]:
    """Return the distributions at the test rows of `run` and at the cells.

    Without the model's `cell_outputs`, kriging's predictions replace the model's at both.
    """
    rows = importance.rows
    test_count = len(importance.weights)
    classes = run.target.classes
    means = importance.kriged[:, :-1]
    observed = run.target.y[importance.test_rows]
    outputs = (
        None if cell_outputs is None else ModelOutputs.concatenate([run.outputs, cell_outputs])
    )
    if classes is None:
        minimum = float(observed.min())
        outcomes, probabilities = _discretize(means[:, 0], importance.kriged[:, -1], observed)
        if outputs is None:
            outputs = ModelOutputs(rows, np.maximum(means[:, 0], run.outputs.predicted.min()))
    else:
        minimum = None
        outcomes = np.tile(classes, (len(rows), 1))
        probabilities = normalize(means.clip(0, 1), norm="l1")
        if outputs is None:
            outputs = ModelOutputs(rows, classes[probabilities.argmax(axis=1)], probabilities)
        else:
            probabilities = (probabilities + encode_predictions(outputs, classes)) / 2
    outputs = replace(outputs, rows=rows)

    def select(indices: Ints) -> PredictiveDistribution:
        distribution = PredictiveDistribution(
            outputs.take(indices), outcomes[indices], probabilities[indices], classes, minimum
        )
        if outcomes.shape[1] > MAX_OUTCOMES:
            return distribution.sample(np.random.default_rng(0).random(len(indices)), MAX_OUTCOMES)
        return distribution

    return select(np.arange(test_count)), select(np.arange(test_count, len(rows)))


def _discretize(means: Floats, variances: Floats, observed: Floats) -> tuple[Floats, Floats]:
    """Return outcomes and probabilities with kriging's variance and the tails of its residuals."""
    test_count = len(observed)
    stds = np.sqrt(variances)
    standardized_residuals = (observed - means[:test_count]) / np.where(stds > 0, stds, 1)[
        :test_count
    ]
    squares = np.sort(np.square(standardized_residuals)) + 1e-12
    cumulative_squares = np.r_[0, squares.cumsum()]
    totals = np.interp(
        RESIDUAL_BIN_EDGES * test_count, np.arange(test_count + 1), cumulative_squares
    )
    bin_fractions = np.diff(RESIDUAL_BIN_EDGES)
    magnitudes = np.sqrt(np.diff(totals) / bin_fractions / totals[-1])
    outcomes = means[:, None] + stds[:, None] * np.r_[-magnitudes, magnitudes]
    probabilities = np.tile(np.r_[bin_fractions, bin_fractions] / 2, (len(means), 1))
    return outcomes, probabilities
