"""Transforms that keep the confidence interval of a score within the score's range."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from splitgeo.base.arrays import Floats, merge_indices
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.outputs import ModelOutputs, encode_target
from splitgeo.cross_validation.scorers import Score

#: A sample that misses rare large errors underestimates both the loss and its variance. So for an
#: unbounded loss, the margin is multiplied by these factors below and above the score.
LOWER_MARGIN_FACTOR = 1.25
UPPER_MARGIN_FACTOR = 0.85
#: Replaces a loss of zero before the logarithm.
MIN_LOSS = 1e-300


@dataclass(frozen=True)
class ScoreTransform:
    """A logit, log or identity transform that makes a score unbounded and approximately normal.

    Attributes:
        worst: The lower bound of the score, or -inf.
        best: The upper bound of the score, or inf.
        n_rows: The number of scored rows. The logit clips the score half a row from its bounds.
    """

    worst: float
    best: float
    n_rows: int

    @classmethod
    def from_score(cls, score: Score, out_of_fold: OutOfFoldResult) -> ScoreTransform:
        """Find the bounds of `score` by computing it for correct and incorrect predictions."""
        target = out_of_fold.target
        classes = target.classes
        rows = merge_indices(out_of_fold.outputs.rows)
        if score.needs_model or score.is_signed:
            return cls(-np.inf, np.inf, len(rows))
        if score.is_per_row:
            worst = 0 if score.name == "accuracy" else -np.inf
            best = 1.0 if score.name in ("r2", "accuracy") else 0.0
            return cls(worst, best, len(rows))

        def compute_score(predicted: np.ndarray) -> float:
            one_hot = None if classes is None else encode_target(predicted, classes)
            with warnings.catch_warnings(action="ignore"):
                return score.compute(ModelOutputs(rows, predicted, one_hot, one_hot), target)

        y = target.y[rows]
        best = compute_score(y)
        if classes is None:
            incorrect = np.max([compute_score(0.9 * y), compute_score(1.1 * y)])
        else:
            incorrect = compute_score(np.roll(classes, 1)[target.codes[rows]])
        if not (np.isfinite(best) and best > incorrect):
            return cls(-np.inf, np.inf, len(rows))
        if classes is None or not np.isclose(best, 1) or incorrect < -1 - 1e-9:
            return cls(-np.inf, best, len(rows))
        return cls(0 if incorrect >= 0 else -1, 1, len(rows))

    def transform(self, score: float | Floats) -> Floats:
        if np.isinf(self.best):
            return np.asarray(score)
        if np.isinf(self.worst):
            return -np.log(np.maximum(self.best - score, MIN_LOSS))
        fraction = (score - self.worst) / (self.best - self.worst)
        min_fraction = 0.5 / (self.n_rows + 1)
        return logit(np.clip(fraction, min_fraction, 1 - min_fraction))

    def inverse_transform(self, value: float | Floats) -> Floats:
        if np.isinf(self.best):
            return np.asarray(value)
        if np.isinf(self.worst):
            with np.errstate(over="ignore"):
                return self.best - np.where(value >= -np.log(MIN_LOSS), 0, np.exp(-value))
        return self.worst + (self.best - self.worst) * expit(value)

    def compute_interval(self, score: float, margin: float) -> tuple[float, float]:
        """Return the interval around `score` for a `margin` on the transformed scale."""
        is_log = np.isinf(self.worst) and np.isfinite(self.best)
        factors = np.array([-LOWER_MARGIN_FACTOR, UPPER_MARGIN_FACTOR] if is_log else [-1, 1])
        low, high = self.inverse_transform(self.transform(score) + margin * factors)
        if np.isfinite(self.worst):
            # With no observed error the jackknife variance is 0, so apply the rule of three.
            min_width = (self.best - self.worst) * min(3 / self.n_rows, 1)
            low = min(low, self.best - min_width)
            high = max(high, self.worst + min_width)
        return min(float(low), score), max(float(high), score)
