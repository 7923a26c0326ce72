"""The estimates and confidence intervals of one score, from out-of-fold predictions."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints, merge_indices
from splitgeo.base.errors import InputError
from splitgeo.cross_validation import point632
from splitgeo.cross_validation.fitting import FoldResult
from splitgeo.cross_validation.jackknife import compute_jackknife_margin
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.score_intervals import ScoreTransform
from splitgeo.cross_validation.score_validation import UNDEFINED_SCORE_HINT
from splitgeo.cross_validation.scorers import Score
from splitgeo.map_accuracy.domain_score import DomainScore
from splitgeo.map_accuracy.estimate import MapAccuracy


class IntervalEstimate(NamedTuple):
    """An estimate and the bounds of its confidence interval."""

    estimate: float
    low: float
    high: float

    def scale(self, factor: float) -> IntervalEstimate:
        """Multiply by `factor`. A negative one swaps the bounds."""
        estimate, low, high = (factor * value for value in self)
        if factor < 0:
            low, high = high, low
        return IntervalEstimate(estimate, low, high)


@dataclass(frozen=True, eq=False)
class ScoreEstimates:
    """One score of one model under one scheme. Only `reported` has `score.sign` applied.

    `cv_estimate`, `cv_interval` and `cv_method` describe the folds. `estimate`, `interval` and
    `method` describe the domain if `map_accuracy` has this score, and otherwise equal those.

    Attributes:
        score: One of the scores in `scoring`, or any other that needs only the stored predictions.
        transform: The scale of the interval, if it is not `ScoreTransform.from_score`.
    """

    out_of_fold: OutOfFoldResult
    score: Score
    map_accuracy: MapAccuracy | None = None
    transform: ScoreTransform | None = None

    @cached_property
    def domain_score(self) -> DomainScore | None:
        if self.map_accuracy is None:
            return None
        if self.score in self.out_of_fold.spec.scores:
            return self.map_accuracy.scores.get(self.score.label)
        return self.map_accuracy.estimate_score(self.score, self._get_transform())

    @property
    def reported(self) -> IntervalEstimate:
        return IntervalEstimate(self.estimate, *self.interval).scale(self.score.sign)

    @property
    def estimate(self) -> float:
        return self.cv_estimate if self.domain_score is None else self.domain_score.estimate

    @property
    def interval(self) -> tuple[float, float]:
        if self.domain_score is None:
            return self.cv_interval
        return self.domain_score.low, self.domain_score.high

    @property
    def method(self) -> str:
        if self.map_accuracy is None or self.domain_score is None:
            return self.cv_method
        return self.map_accuracy.method

    @property
    def warnings(self) -> list[str]:
        """The reasons why `estimate` may be inaccurate."""
        return [] if self.map_accuracy is None else self.map_accuracy.warnings

    @property
    def cv_method(self) -> str:
        plan = self.out_of_fold.state.plan
        if not plan.is_bootstrap:
            return "pooled" if self.score.is_pooled else "mean over folds"
        if self.score.is_signed:  # .632+ measures overfitting as a loss, and a mean is not one.
            return "out-of-bag"
        # The apparent score in .632+ would restore the leakage that blocks or a buffer remove.
        return ".632+" if plan.units.are_rows and not self._is_buffered else "out-of-bag"

    @cached_property
    def cv_estimate(self) -> float:
        return self.point632_plus if self.cv_method == ".632+" else self.test_score

    @cached_property
    def cv_interval(self) -> tuple[float, float]:
        """A 95% confidence interval for the score on new rows that resemble the test rows."""
        transform = self._get_transform()
        replicates = [transform.transform(values) for values in self._compute_replicates()]
        margin = compute_jackknife_margin(replicates)
        return transform.compute_interval(self.cv_estimate, float(margin))

    @cached_property
    def test_score(self) -> float:
        """The pooled score if it can be pooled, or else the mean of the defined fold scores."""
        if self.score.is_pooled:
            return self.pooled
        if np.isnan(self.fold_scores).all():
            raise InputError(
                f"{self.score.label} is undefined in every split.", UNDEFINED_SCORE_HINT
            )
        return float(np.nanmean(self.fold_scores))

    @property
    def split_count(self) -> int:
        """The number of splits that contribute to `test_score`."""
        if self.score.is_pooled:
            return len(self.out_of_fold.folds)
        return int(np.count_nonzero(~np.isnan(self.fold_scores)))

    @cached_property
    def pooled(self) -> float:
        if self.score.needs_model:
            return np.nan
        result = self.out_of_fold
        return self.score.compute(result.outputs, result.target, result.weights)

    @cached_property
    def fold_scores(self) -> Floats:
        with warnings.catch_warnings():
            if self.score.is_pooled:  # A class missing from one fold does not affect the estimate.
                warnings.simplefilter("ignore", UserWarning)
            return np.array([self._score_fold(fold) for fold in self.out_of_fold.folds])

    @property
    def apparent(self) -> float:
        return self._score_fold(self._apparent_fold)

    @property
    def point632(self) -> float:
        return self._convert_loss(point632.compute_point632(*self._compute_bootstrap_losses()))

    @cached_property
    def point632_plus(self) -> float:
        if self.score.is_signed:  # Permutation does not change a mean, so there is no correction.
            return self.point632
        apparent, out_of_bag = self._compute_bootstrap_losses()
        result = self.out_of_fold
        outputs = self._apparent_fold.outputs

        def compute_permuted_loss(rows: Ints) -> float:
            if not self.score.needs_model:
                return self.score.compute_loss(replace(outputs, rows=rows), result.target)
            X = result.spec.get_features(outputs.rows, outputs.rows)
            return -self.score.score_rows(result.model, X, result.target, rows)

        no_information = point632.compute_no_information_loss(
            self.score, outputs, result.target, compute_permuted_loss
        )
        loss = point632.compute_point632_plus(apparent, out_of_bag, no_information)
        return self._convert_loss(loss)

    def score_subset(self, is_kept: Bools) -> float:
        """Compute `test_score` from the stored predictions of the rows in the mask `is_kept`.

        A score that needs the model is averaged over only the folds that lose no rows.
        """
        result = self.out_of_fold
        if self.score.is_pooled:
            weights = np.where(is_kept[result.outputs.rows], result.weights, 0)
            if not (self.score.is_per_row and weights.any()):
                return self.score.compute(result.outputs, result.target, weights)
            loss = float(self._row_losses @ weights / weights.sum())
            return self.score.convert_loss(loss, result.target, result.outputs.rows, weights)
        scores = self.fold_scores.copy()
        for index, fold in enumerate(result.folds):
            rows = fold.outputs.rows
            if np.isnan(scores[index]) or is_kept[rows].all():
                continue
            weights = np.where(is_kept[rows], result.target.get_weights(rows), 0)
            if self.score.needs_model or not weights.any():
                scores[index] = np.nan
            else:
                scores[index] = self.score.compute(fold.outputs, result.target, weights)
        return _average_defined(scores)

    def _score_subset_with_models(self, is_kept: Bools) -> float:
        """Like `score_subset`, but call the scorer again on each fold's retained model."""
        result = self.out_of_fold
        scores = self.fold_scores.copy()
        for index, fold in enumerate(result.folds):
            rows = fold.outputs.rows[is_kept[fold.outputs.rows]]
            if len(rows) == len(fold.outputs.rows):
                continue
            train = result.state.get_source_partition(result.state.split_indices[index]).train
            X = result.spec.get_features(rows, train)
            scores[index] = np.nan
            with suppress(ValueError):  # Too few rows or classes remain for the scorer.
                scores[index] = self.score.score_rows(fold.model, X, result.target, rows)
        return _average_defined(scores)

    def _compute_replicates(self) -> list[Floats]:
        """Compute the jackknife replicates of `test_score`."""
        result = self.out_of_fold
        rows = result.outputs.rows
        jackknife = result.jackknife
        if not self.score.needs_model:
            return jackknife.compute_replicates(self.score_subset)
        if all(fold.model is not None for fold in result.folds):
            return jackknife.compute_replicates(self._score_subset_with_models)
        # Without the models, delete one split at a time. Splits that share rows vary too little.
        scores = self.fold_scores[~np.isnan(self.fold_scores)]
        inflation = np.sqrt(len(rows) / len(merge_indices(rows)))
        return [scores.mean() - inflation * (scores - scores.mean()) / max(len(scores) - 1, 1)]

    def _get_transform(self) -> ScoreTransform:
        return self.transform or ScoreTransform.from_score(self.score, self.out_of_fold)

    def _score_fold(self, fold: FoldResult) -> float:
        if self.score.label in fold.model_scores:
            return fold.model_scores[self.score.label]
        target = self.out_of_fold.target
        return self.score.compute(fold.outputs, target, target.get_weights(fold.outputs.rows))

    @property
    def _is_buffered(self) -> bool:
        layout = self.out_of_fold.state.layout
        return layout.buffer is not None or layout.overlap

    @cached_property
    def _row_losses(self) -> Floats:
        outputs = self.out_of_fold.outputs
        target = self.out_of_fold.target
        return self.score.compute_row_losses(target.y[outputs.rows], outputs, target)

    @cached_property
    def _apparent_fold(self) -> FoldResult:
        """The final model's predictions of its own training rows."""
        spec = self.out_of_fold.spec
        rows = self.out_of_fold.unlocked_rows
        return spec.predict_fold(self.out_of_fold.model, rows, spec.get_features(rows, rows))

    def _compute_bootstrap_losses(self) -> tuple[float, float]:
        """Return the apparent and out-of-bag losses."""
        result = self.out_of_fold
        if not result.state.plan.is_bootstrap:
            raise InputError(
                f".632 and .632+ are defined for a bootstrap, not for {result.state.scheme}.",
                "Use cv=Bootstrap(200), or read .estimate.",
            )
        if self._is_buffered:
            raise InputError(
                ".632 and .632+ assume that 63.2% of the rows are in each training set, which does "
                "not hold with a buffer.",
                "Read .estimate, which is the out-of-bag score.",
            )
        if not self.score.is_per_row:
            return -self.apparent, -self.test_score
        apparent = self.score.compute_loss(self._apparent_fold.outputs, result.target)
        return apparent, self.score.compute_loss(result.outputs, result.target)

    def _convert_loss(self, loss: float) -> float:
        result = self.out_of_fold
        return self.score.convert_loss(loss, result.target, result.unlocked_rows)


def _average_defined(scores: Floats) -> float:
    return np.nan if np.isnan(scores).all() else float(np.nanmean(scores))
