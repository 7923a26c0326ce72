"""The entry point for `evaluate(domain=)`: estimate a model's scores over a prediction domain.

`MapAccuracyEstimator.estimate` has these steps, each in its own module:

1. `domain_sample`: sample the domain's cells, and predict them with the model.
2. `extra_folds`: fit extra folds if the user's test distances do not match the domain's.
3. `importance_weights`: weight the test predictions, and krige the target at them and the cells.
4. `coverage`: measure the fraction of the domain that no fold's test rows resemble.
5. `domain_score`: transfer each score from the test rows to the cells.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import warn
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult, require_state_locations
from splitgeo.cross_validation.score_intervals import ScoreTransform
from splitgeo.cross_validation.scorers import Score
from splitgeo.domains.domain import normalize_domain, resolve_domain, validate_domain
from splitgeo.domains.kinds import Domain
from splitgeo.map_accuracy.coverage import (
    MIN_APPLICABLE_FRACTION,
    DomainCoverage,
    build_coverage_warnings,
)
from splitgeo.map_accuracy.domain_sample import DomainSample, get_model_input
from splitgeo.map_accuracy.domain_score import (
    DomainScore,
    DomainScoreEstimator,
    compute_pooled_score,
)
from splitgeo.map_accuracy.extra_folds import (
    build_extra_run,
    build_restricted_run,
    get_extra_fold_constraints,
)
from splitgeo.map_accuracy.focus import find_focus_mask, validate_focus_distances
from splitgeo.map_accuracy.importance_weights import ImportanceWeights
from splitgeo.map_accuracy.notes import build_notes, has_class_polygons
from splitgeo.map_accuracy.validation_runs import ValidationRun, get_fitting_rows, separates_times
from splitgeo.split_state import SplitState


@dataclass(frozen=True, eq=False)
class MapAccuracy:
    """One model's scores over the domain.

    Attributes:
        scores: The scores by label. One that cannot be estimated for the domain is omitted.
        mean_loss: The mean squared error or the error rate, regardless of `scoring`.
        validation_runs: The run of the user's folds, followed by that of any extra folds.
        warnings: Reasons why the estimate may be unreliable, to be shown before it.
        notes: Assumptions behind the estimate.
        method: The value of `Evaluation.estimate_method`.
        has_focus: Whether distances are measured to one class.
    """

    scores: dict[str, DomainScore]
    mean_loss: float
    validation_runs: list[ValidationRun]
    score_estimator: DomainScoreEstimator
    cells: DomainSample
    warnings: list[str]
    notes: list[str]
    method: str
    has_focus: bool

    def estimate_score(self, score: Score, transform: ScoreTransform) -> DomainScore | None:
        """Estimate any `score` of the stored predictions, or return None if it is undefined."""
        if self.has_focus:
            # Kriging a focus class would map where it was sampled, not where it occurs.
            return compute_pooled_score(self.validation_runs[-1], score, transform)
        return self.score_estimator.estimate(score, transform)

    @property
    def domain_distances(self) -> Floats:
        """The distance from each sampled cell to the nearest training row."""
        return self.score_estimator.importance.distances


class MapAccuracyEstimator:
    """Estimates `MapAccuracy` for any number of models, under one set of splits and one domain.

    The constructor validates `domain`, so an invalid one raises before any fit. Steps that do not
    depend on the model are cached, and shared by models that have the same features.
    """

    def __init__(self, state: SplitState, domain: object) -> None:
        self._samples = require_state_locations(state, "domain=")
        self._domain_source = normalize_domain(domain)
        validate_domain(self._domain_source, self._samples)
        self._domains: dict[tuple[Hashable, ...], Domain] = {}
        self._cache: dict[Hashable, Any] = {}

    def estimate(self, result: OutOfFoldResult, n_jobs: int | None) -> MapAccuracy:
        """Estimate each score of `result` over the domain."""
        state = result.state
        rows = get_fitting_rows(result)
        domain = self._read_domain(result)
        cells = DomainSample.from_domain(domain, result, rows)
        focus_mask = find_focus_mask(state, result.target, rows, cells.locations)

        runs = self._fit_validation_runs(result, rows, cells, n_jobs)
        run = runs[-1]
        if focus_mask is not None and state.facts.focus is None:
            has_fixed_folds = len(state) == 1 or get_extra_fold_constraints(state, rows) is None
            if has_fixed_folds:
                validate_focus_distances(run, focus_mask, rows, cells.locations)

        key = (cells.cache_key, len(runs))
        importance = self._call_cached(key, ImportanceWeights.from_run, run, cells, rows)
        coverage = self._call_cached(
            key, DomainCoverage.from_runs, result, runs, cells, importance.distances
        )
        # Outliers are always untested, so only the excess over the warning's threshold counts.
        covered_fraction = 1 - coverage.extrapolation_fraction
        untested_fraction = max(1 - covered_fraction / MIN_APPLICABLE_FRACTION, 0)
        estimator = DomainScoreEstimator.from_run(result, run, importance, cells, untested_fraction)

        warnings = build_coverage_warnings(domain, result, importance, coverage)
        for message in warnings:
            warn(message)
        accuracy = MapAccuracy(
            scores={},
            mean_loss=float("nan"),
            validation_runs=runs,
            score_estimator=estimator,
            cells=cells,
            warnings=warnings,
            notes=[],
            method="within polygons" if has_class_polygons(result) else "calibrated",
            has_focus=focus_mask is not None,
        )

        loss_score = get_loss_score(result)
        scores = {}
        for score in (loss_score, *result.spec.scores):
            if score.needs_model:
                continue
            domain_score = accuracy.estimate_score(score, ScoreTransform.from_score(score, result))
            if domain_score is not None:
                scores[score.label] = domain_score
        loss_estimate = scores.pop(loss_score.label).estimate
        mean_loss = -loss_estimate if result.target.classes is None else 1 - loss_estimate

        notes = build_notes(result, runs, cells, importance.distances, scores, focus_mask)
        return replace(accuracy, scores=scores, mean_loss=mean_loss, notes=notes)

    def _read_domain(self, result: OutOfFoldResult) -> Domain:
        """Return the domain in which the features that the model reads are valid."""
        model_input = get_model_input(result)
        features = () if model_input is None else tuple(model_input.features)
        if features not in self._domains:
            self._domains[features] = resolve_domain(self._domain_source, self._samples, features)
        return self._domains[features]

    def _fit_validation_runs(
        self, result: OutOfFoldResult, rows: Ints, cells: DomainSample, n_jobs: int | None
    ) -> list[ValidationRun]:
        """Return the run of the user's folds, followed by a run of extra folds if one is needed."""
        user_run = ValidationRun.from_out_of_fold(result)
        key = cells.cache_key
        extra_run = None
        if separates_times(result.state):
            extra_run = self._call_cached(
                key, build_restricted_run, user_run, result.unlocked_rows, cells.locations
            )
        elif len(result.state) > 1:
            extra_run = self._call_cached(key, build_extra_run, user_run, rows, cells.locations)
        fitted_run = None if extra_run is None else extra_run.fit(result.spec, n_jobs)
        return [user_run] if fitted_run is None else [user_run, fitted_run]

    def _call_cached[**P, T](
        self, key: Hashable, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `function`, unless it has already been called with the same `key`."""
        if (function, key) not in self._cache:
            self._cache[function, key] = function(*args, **kwargs)
        return self._cache[function, key]


def get_loss_score(result: OutOfFoldResult) -> Score:
    """Return the negated mean squared error or the accuracy, under a label no user score has."""
    name = "neg_mean_squared_error" if result.target.classes is None else "accuracy"
    return Score("", name)
