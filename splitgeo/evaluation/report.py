"""The standard accuracy metrics of a model, computed from stored predictions for any `scoring`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.metrics import make_scorer, precision_score, recall_score, root_mean_squared_error

from splitgeo.base.arrays import Floats, merge_indices
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.score_intervals import ScoreTransform
from splitgeo.cross_validation.scorers import Score, compute_observed_mean
from splitgeo.evaluation.estimates import IntervalEstimate, ScoreEstimates
from splitgeo.map_accuracy.estimate import MapAccuracy

UNDEFINED = IntervalEstimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class AccuracyMetrics:
    """Metrics over the domain if `map_accuracy` is given, or else over the folds. All are lazy."""

    out_of_fold: OutOfFoldResult
    map_accuracy: MapAccuracy | None

    @cached_property
    def bias(self) -> IntervalEstimate:
        return self._estimate(Score("bias", "bias"))

    @cached_property
    def rmse(self) -> IntervalEstimate:
        return self._estimate(Score("rmse", "rmse"))

    @cached_property
    def mean_magnitude(self) -> float:
        """The absolute mean of the target, or NaN if the mean cannot be distinguished from 0."""
        score = Score("mean", make_scorer(compute_observed_mean))
        mean = ScoreEstimates(self.out_of_fold, score, self.map_accuracy)
        observed = self.out_of_fold.target.y[self.out_of_fold.outputs.rows]
        if observed.min() < 0 < observed.max() and mean.interval[0] <= 0 <= mean.interval[1]:
            return np.nan
        return abs(mean.estimate) or np.nan

    @cached_property
    def table(self) -> pd.DataFrame:
        """The value of `Evaluation.report`."""
        if self.out_of_fold.target.classes is not None:
            return self._build_class_table()
        rows = {
            "bias": self.bias,
            "mae": self._estimate(Score("mae", "mae")),
            "rmse": self.rmse,
            "relative_rmse": self._estimate_relative_rmse(),
            "r2": self._estimate(Score("r2", "r2")),
        }
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="metric"))

    def _estimate_relative_rmse(self) -> IntervalEstimate:
        """Divide the RMSE by the mean. The interval includes the uncertainty of both."""
        if np.isnan(self.mean_magnitude):
            return UNDEFINED
        scorer = make_scorer(_compute_relative_rmse, greater_is_better=False)
        transform = ScoreTransform(-np.inf, 0, len(self.out_of_fold.outputs.rows))
        ratio = self._estimate(Score("relative_rmse", scorer), transform)
        # For a domain or .632+, the estimate of a ratio differs from the ratio of the estimates.
        expected = self.rmse.estimate / self.mean_magnitude
        return ratio.scale(expected / ratio.estimate if ratio.estimate else 1)

    def _build_class_table(self) -> pd.DataFrame:
        target = self.out_of_fold.target
        outputs = self.out_of_fold.outputs
        assert target.classes is not None
        rows = {("accuracy", "all"): self._estimate(Score("accuracy", "accuracy"))}
        for name, metric, labels in (
            ("users_accuracy", precision_score, outputs.predicted),
            ("producers_accuracy", recall_score, target.y[outputs.rows]),
        ):
            for label in target.classes.tolist():
                # The rows in the denominator limit the precision, however many others there are.
                row_count = len(merge_indices(outputs.rows[labels == label]))
                if row_count == 0:
                    rows[name, label] = UNDEFINED
                    continue
                options = {"average": "macro", "pos_label": None, "zero_division": np.nan}
                score = Score(name, make_scorer(metric, labels=[label], **options))
                # The domain's estimate is on a logit scale, which cannot represent 0.
                is_zero = metric is recall_score and self._has_zero_recall(label)
                metrics = replace(self, map_accuracy=None) if is_zero else self
                rows[name, label] = metrics._estimate(score, ScoreTransform(0, 1, row_count))
        index = pd.MultiIndex.from_tuples(rows, names=["metric", "class"])
        return pd.DataFrame(list(rows.values()), index)

    def _has_zero_recall(self, label: object) -> bool:
        """Return whether `label` is predicted for none of its test rows and for no sampled cell."""
        cell_outputs = None if self.map_accuracy is None else self.map_accuracy.cells.outputs
        if cell_outputs is not None and label in cell_outputs.predicted:
            return False
        outputs = self.out_of_fold.outputs
        return label not in outputs.predicted[self.out_of_fold.target.y[outputs.rows] == label]

    def _estimate(self, score: Score, transform: ScoreTransform | None = None) -> IntervalEstimate:
        predicted = self.out_of_fold.outputs.predicted
        if predicted.dtype.kind == "f" and not np.isfinite(predicted).all():
            return UNDEFINED  # A user's scorer may accept such predictions.
        estimates = ScoreEstimates(self.out_of_fold, score, self.map_accuracy, transform)
        if self.map_accuracy is not None and estimates.domain_score is None:
            return UNDEFINED
        return estimates.reported


def _compute_relative_rmse(
    y: Floats, predicted: Floats, sample_weight: Floats | None = None
) -> float:
    mean = np.average(y, weights=sample_weight)
    rmse = root_mean_squared_error(y, predicted, sample_weight=sample_weight)
    return float(rmse / abs(mean)) if mean else np.nan
