"""Parsing the `scoring` argument, and computing each score from stored predictions."""

import difflib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, metrics

from splitgeo.base.arrays import Floats, Ints, merge_indices
from splitgeo.base.errors import InputError, InputTypeError, format_values
from splitgeo.cross_validation.losses import LOSSES, PROBABILITY_LOSSES
from splitgeo.cross_validation.outputs import CachedPredictor, ModelOutputs, TargetData
from splitgeo.data.containers import take_rows

type Scorer = Callable[..., float]
type Scoring = (
    str | Scorer | list[str | Scorer] | tuple[str | Scorer, ...] | dict[str, str | Scorer]
)

#: The number of resamples that approximate unequal weights for a scorer without `sample_weight`.
RESAMPLE_COUNT = 24
#: Above this many predictions, a score of class labels is computed from the confusion matrix.
MAX_UNAGGREGATED_ROWS = 2000
#: Names under which an error is reported as positive, and the scorers that compute them.
ERROR_ALIASES = {"rmse": "neg_root_mean_squared_error", "mae": "neg_mean_absolute_error"}


def true_skill_score(
    y: np.ndarray, predicted: np.ndarray, sample_weight: Floats | None = None
) -> float:
    """The true skill statistic: sensitivity + specificity − 1, or Peirce's score for more classes.

    >>> true_skill_score([1, 1, 0, 0], [1, 0, 0, 0])
    0.5
    """
    if len(np.unique(y)) < 2:
        return np.nan
    matrix = metrics.confusion_matrix(y, predicted, sample_weight=sample_weight, normalize="all")
    observed_fractions = matrix.sum(axis=1)
    chance_agreement = observed_fractions @ matrix.sum(axis=0)
    max_excess = 1 - observed_fractions @ observed_fractions
    return float((np.trace(matrix) - chance_agreement) / max_excess)


def compute_bias(y: Floats, predicted: Floats, sample_weight: Floats | None = None) -> float:
    """Compute the mean of `predicted` minus `y`."""
    return float(np.average(predicted.astype(float) - y, weights=sample_weight))


def compute_observed_mean(
    y: Floats, predicted: Floats, sample_weight: Floats | None = None
) -> float:
    """Compute the mean of `y`. As a metric, it can be estimated for a domain."""
    return float(np.average(y, weights=sample_weight))


EXTRA_SCORERS = {
    "tss": metrics.make_scorer(true_skill_score),
    "kappa": metrics.make_scorer(metrics.cohen_kappa_score),
    "bias": metrics.make_scorer(compute_bias),
}
SCORER_TYPE = type(EXTRA_SCORERS["tss"])


class ScorerDefinition(NamedTuple):
    """The arguments that `make_scorer` received."""

    metric: Scorer
    sign: int
    response_method: str | tuple[str, ...] | list[str]
    kwargs: dict[str, Any]


def get_scorer_definition(scorer: Any) -> ScorerDefinition | None:
    """Return the definition of a `make_scorer` object, or None for any other callable.

    scikit-learn has no public accessor, and the repr shows only the metric's name. This is the only
    use of the private attributes, and a test pins them.
    """
    if not isinstance(scorer, SCORER_TYPE):
        return None
    return ScorerDefinition(
        scorer._score_func, scorer._sign, scorer._response_method, scorer._kwargs
    )


@dataclass(frozen=True, eq=False)
class Score:
    """One entry of the `scoring` argument.

    Its methods return values for which greater is better, unless `is_signed`. They are multiplied
    by `sign` only where they reach the user.

    Attributes:
        label: The name under which it is reported.
        scoring: A scorer name, a scorer object or a callable of (model, X, y).
        X: The features for such a callable, once it is known to call only `predict`.
    """

    label: str
    scoring: str | Scorer
    X: object = None

    @cached_property
    def scorer(self) -> Scorer:
        if isinstance(self.scoring, str):
            return EXTRA_SCORERS.get(self.name) or metrics.get_scorer(self.name)
        return self.scoring

    @cached_property
    def name(self) -> str:
        """The scorer name, or the key in LOSSES of an equal scorer, or ""."""
        if isinstance(self.scoring, str):
            return ERROR_ALIASES.get(self.scoring, self.scoring)
        for name in LOSSES:
            if get_scorer_definition(metrics.get_scorer(name)) == self._definition:
                return name
        return ""

    @property
    def metric(self) -> Scorer:
        """The metric function of a scorer object, or else the callable itself."""
        return self.scorer if self._definition is None else self._definition.metric

    @property
    def sign(self) -> int:
        """The factor from a computed value to the value in a public attribute."""
        return -1 if isinstance(self.scoring, str) and self.scoring in ERROR_ALIASES else 1

    @property
    def metric_sign(self) -> int:
        """The factor from a computed value to that of `metric`: -1 for an error under any name."""
        return 1 if self._definition is None else self._definition.sign

    @property
    def is_signed(self) -> bool:
        """Whether it is an unbounded mean, such as the bias, for which greater is not better."""
        return self.metric in (compute_bias, compute_observed_mean)

    def compute_rank_key(self, value: float) -> float:
        """Convert a computed value so that greater is better. The best bias is the nearest to 0."""
        return -abs(value) if self.is_signed else value

    @property
    def is_per_row(self) -> bool:
        """Whether it is a function of a mean per-row loss."""
        return self.name in LOSSES

    @property
    def is_ranking(self) -> bool:
        return self.metric in (metrics.roc_auc_score, metrics.average_precision_score)

    @cached_property
    def is_pooled(self) -> bool:
        """Whether the outputs of different folds' models can be scored together. Ranks cannot."""
        return self.reads_predictions or (is_sklearn_metric(self.metric) and not self.is_ranking)

    @property
    def reads_predictions(self) -> bool:
        """Whether it reads `predict`, rather than probabilities or decision values."""
        if self._definition is None:
            return self.X is not None
        return self._definition.response_method == "predict"

    @property
    def needs_model(self) -> bool:
        """Whether it is a callable of (model, X, y) that cannot run on stored outputs."""
        return self._definition is None and self.X is None

    def compute(
        self, outputs: ModelOutputs, target: TargetData, weights: Floats | None = None
    ) -> float:
        """Compute the score of `outputs`, or NaN if it is undefined.

        `weights` has one value per prediction. By default, each row counts as its sample weight.
        """
        if weights is None:
            weights = outputs.compute_weights(target)
        loss = self.compute_loss(outputs, target, weights)
        return self.convert_loss(loss, target, outputs.rows, weights)

    def compute_loss(
        self, outputs: ModelOutputs, target: TargetData, weights: Floats | None = None
    ) -> float:
        """Compute the mean per-row loss, or negate any other score. See `compute` for `weights`."""
        if weights is None:
            weights = outputs.compute_weights(target)
        if self.is_per_row:
            losses = self.compute_row_losses(target.y[outputs.rows], outputs, target)
            return _compute_weighted_mean(losses, weights)
        return -self._compute_with_scorer(outputs, target, weights)

    def compute_row_losses(
        self, y: np.ndarray, outputs: ModelOutputs, target: TargetData
    ) -> Floats:
        """Compute the loss of each prediction against `y`. Requires `is_per_row`."""
        if self.name in PROBABILITY_LOSSES and outputs.probabilities is None:
            raise self._build_probability_error()
        with np.errstate(all="ignore"):
            losses = LOSSES[self.name].function(y, outputs, target.classes)
        if not np.isfinite(losses).all():
            index = int(np.argmin(np.isfinite(losses)))
            raise InputError(
                f"scoring={self.name!r} is undefined for y={y[index]} with the prediction "
                f"{outputs.predicted[index]}.",
                "Choose a score that is defined on the range of these values.",
            )
        return losses

    def convert_loss(
        self, loss: float, target: TargetData, rows: Ints, weights: Floats | None = None
    ) -> float:
        """Convert a value of `compute_loss` on `rows` to the score."""
        conversion = LOSSES[self.name].conversion if self.is_per_row else "negate"
        if conversion == "negate":
            return float(-loss)
        if conversion == "root":
            return float(-np.sqrt(abs(loss)))
        if conversion == "complement":
            return float(1 - loss)
        if weights is None:
            weights = target.get_weights(rows)
        deviations = target.y[rows] - _compute_weighted_mean(target.y[rows], weights)
        variance = _compute_weighted_mean(np.square(deviations), weights)
        return 1 - loss / variance if variance > 0 else np.nan

    def is_defined_on(self, rows: Ints, target: TargetData) -> bool:
        """False for a ranking score if a class is absent from `rows`."""
        if not self.is_ranking or target.classes is None:
            return True
        return bool(np.bincount(target.codes[rows], minlength=len(target.classes)).all())

    def score_rows(self, model: object, X: object, target: TargetData, rows: Ints) -> float:
        """Call the scorer with the features X, and the target and sample weights of `rows`."""
        weights = None if target.weights is None else target.weights[rows]
        return self.score_model(model, X, target.y[rows], weights)

    def score_model(self, model: object, X: object, y: np.ndarray, weights: Floats | None) -> float:
        """Call the scorer as scikit-learn does, and validate its result."""
        options = {} if weights is None else {"sample_weight": weights}
        # A user's model may rely on metadata routing, so None keeps the current setting for it.
        routing = False if isinstance(model, CachedPredictor) else None
        try:
            with config_context(enable_metadata_routing=routing):
                result = self.scorer(model, X, y, **options)
        except TypeError as error:
            if "sample_weight" not in str(error):
                raise
            raise InputTypeError(
                f"The score {self.label!r} takes no sample_weight.",
                "Use a scorer that accepts it, or weight only the fit with params=.",
            ) from error
        if np.ndim(result) or isinstance(result, dict):
            raise InputTypeError(
                f"The score {self.label!r} returned a {type(result).__name__}, not one number.",
                "Pass a dict of scorers that each return a scalar.",
            )
        return float(result)

    def _compute_with_scorer(
        self, outputs: ModelOutputs, target: TargetData, weights: Floats
    ) -> float:
        """Compute a score that is not in LOSSES."""
        if self.is_signed:  # Unlike the scorers below, it is defined for a single row.
            y = target.y[outputs.rows]
            return self.metric(y, outputs.predicted, weights) if weights.any() else np.nan
        if not weights.all():
            outputs = outputs.take(np.flatnonzero(weights))
            weights = weights[weights != 0]
        if len(weights) < 2 or not self.is_defined_on(outputs.rows, target):
            return np.nan
        if self.name == "roc_auc":
            area = _compute_binary_auc(outputs, target, weights)
            if area is not None:
                return area
        is_large = len(weights) > MAX_UNAGGREGATED_ROWS
        if is_large and target.classes is not None and self._depends_only_on_confusion:
            outputs, weights = _aggregate_confusion_cells(outputs, target, weights)
            return self._score_cached(outputs, target, weights)
        if target.weights is None and weights.min() == weights.max():
            return self._score_cached(outputs, target)
        if target.weights is not None or self._accepts_weights:
            return self._score_cached(outputs, target, weights)
        resamples = _iterate_resamples(outputs.rows, weights)
        values = [self._score_cached(outputs.take(indices), target) for indices in resamples]
        return float(np.mean(values))

    def _score_cached(
        self, outputs: ModelOutputs, target: TargetData, weights: Floats | None = None
    ) -> float:
        X = outputs.rows if self.X is None else take_rows(self.X, outputs.rows)
        y = target.y[outputs.rows]
        try:
            return self.score_model(CachedPredictor(outputs, target.classes), X, y, weights)
        except AttributeError as error:
            if self.reads_predictions or outputs.probabilities is not None:
                raise
            raise self._build_probability_error() from error
        except ValueError:
            # A metric of probabilities requires y to contain the class of every column.
            if self.reads_predictions or target.classes is None or np.isin(target.classes, y).all():
                raise
            return np.nan

    def _build_probability_error(self) -> InputError:
        return InputError(
            f"The score {self.label!r} needs probabilities, and the model has no predict_proba.",
            'Use a score such as "accuracy", or wrap the model in CalibratedClassifierCV.',
        )

    @cached_property
    def _definition(self) -> ScorerDefinition | None:
        return get_scorer_definition(self.scorer)

    @cached_property
    def _depends_only_on_confusion(self) -> bool:
        """Whether one weighted row per cell of the confusion matrix gives the same score."""
        is_known = self.metric is true_skill_score or is_sklearn_metric(self.metric)
        return is_known and self.reads_predictions and self._accepts_weights

    @cached_property
    def _accepts_weights(self) -> bool:
        return "sample_weight" in inspect.signature(self.metric).parameters


def parse_scoring(scoring: Scoring | None, is_classifier: bool) -> list[Score]:
    """Convert the `scoring` argument to scores with unique labels."""
    if scoring is None:
        scoring = "accuracy" if is_classifier else "r2"
    if isinstance(scoring, list | tuple | set):
        scoring = _label_scorers(list(scoring))
    elif not isinstance(scoring, dict):
        scoring = _label_scorers([scoring])
    if not scoring or not all(isinstance(item, str) or callable(item) for item in scoring.values()):
        raise InputTypeError(
            f"scoring contains {format_values(scoring.values()) or 'nothing'}, not scorers.",
            'Pass a name such as "r2", a scorer, or a list or dict of them.',
        )
    scores = [Score(label, scorer) for label, scorer in scoring.items()]
    for score in scores:
        if isinstance(score.scoring, str):
            _validate_scorer_name(score.scoring)
        elif score.needs_model and is_sklearn_metric(score.scoring):
            raise InputTypeError(
                f"{score.label} is a metric of (y, predictions), not a scorer.",
                'Pass its scorer name, such as "r2", or wrap it with make_scorer.',
            )
    return scores


def is_sklearn_metric(function: object) -> bool:
    """Whether `function` is a member of `sklearn.metrics`."""
    return getattr(metrics, getattr(function, "__name__", ""), None) is function


def _label_scorers(scorers: list[str | Scorer]) -> dict[str, str | Scorer]:
    """Key scorers by name. A duplicate name gets the scorer's index as a suffix."""
    names = [
        scorer if isinstance(scorer, str) else getattr(scorer, "__name__", repr(scorer))
        for scorer in scorers
    ]
    labels = [
        name if names.count(name) == 1 else f"{name} {index}" for index, name in enumerate(names)
    ]
    return dict(zip(labels, scorers, strict=True))


def _validate_scorer_name(name: str) -> None:
    names = [*metrics.get_scorer_names(), *EXTRA_SCORERS, *ERROR_ALIASES]
    if name in names:
        return
    matches = difflib.get_close_matches(name.lower(), names, 1, 0.4)
    raise InputError(
        f"scoring={name!r} is not one of scikit-learn's scorers.",
        f"Did you mean {matches[0]!r}?" if matches else "See sklearn.metrics.get_scorer_names().",
    )


def _compute_binary_auc(outputs: ModelOutputs, target: TargetData, weights: Floats) -> float | None:
    """`roc_auc_score` without input validation, since intervals call it thousands of times."""
    values = outputs.probabilities if outputs.decisions is None else outputs.decisions
    if values is None or values.shape[1] != 2 or np.isnan(values).any():
        return None
    _, ranks = np.unique(values[:, 1], return_inverse=True)
    is_positive = target.codes[outputs.rows] == 1
    positive = np.bincount(ranks, np.where(is_positive, weights, 0))
    negative = np.bincount(ranks, np.where(is_positive, 0, weights))
    return float(positive @ (negative.cumsum() - negative / 2) / positive.sum() / negative.sum())


def _aggregate_confusion_cells(
    outputs: ModelOutputs, target: TargetData, weights: Floats
) -> tuple[ModelOutputs, Floats]:
    """Return one prediction per non-empty cell of the confusion matrix, and the cell's weight."""
    cells = outputs.get_confusion_cells(target)
    totals = np.bincount(cells, weights).astype(float)
    representatives = np.zeros(len(totals), dtype=np.intp)
    representatives[cells] = np.arange(len(cells))
    return outputs.take(representatives[totals > 0]), totals[totals > 0]


def _compute_weighted_mean(values: Floats, weights: Floats) -> float:
    total = weights.sum()
    return float((values * weights).sum() / total) if total > 0 else np.nan


def _iterate_resamples(rows: Ints, weights: Floats) -> Iterator[Ints]:
    """Yield systematic resamples by weight. With equal row weights, each has every row once."""
    order = np.argsort(rows, kind="stable")
    cumulative_weights = np.cumsum(weights[order])
    row_count = len(merge_indices(rows))
    for offset in (np.arange(RESAMPLE_COUNT) + 0.5) / RESAMPLE_COUNT:
        thresholds = (np.arange(row_count) + offset) * cumulative_weights[-1] / row_count
        yield order[np.searchsorted(cumulative_weights, thresholds)]
