"""Checks, before any fit, that each score can be computed for the model, target and splits."""

import numpy as np
from sklearn.base import BaseEstimator

from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.cross_validation.estimators import iterate_estimators
from splitgeo.cross_validation.losses import PROBABILITY_LOSSES
from splitgeo.cross_validation.outputs import Classes, ModelOutputs, TargetData, has_class_decisions
from splitgeo.cross_validation.scorers import ERROR_ALIASES, Score, is_sklearn_metric
from splitgeo.split_state import SplitState

CLASSIFIER_SCORES = ("accuracy", "tss", "kappa", *PROBABILITY_LOSSES)
REGRESSOR_SCORES = ("bias", *ERROR_ALIASES.values())
UNDEFINED_SCORE_HINT = (
    'Use larger or stratified folds, or a per-row score such as "neg_brier_score".'
)


def validate_scores(
    scores: list[Score], model: BaseEstimator, target: TargetData, state: SplitState
) -> None:
    """Raise InputError if a training set has one class, or if a score cannot be computed."""
    if target.classes is not None:
        _validate_training_classes(target, state)
    for score in scores:
        if target.classes is None and (score.is_ranking or score.name in CLASSIFIER_SCORES):
            raise _build_incompatible_score_error(score, None)
        if score.name in REGRESSOR_SCORES and target.y.dtype.kind not in "biuf":
            raise InputError(
                f"The score {score.label!r} needs a numeric target, and y has labels such as "
                f"{format_values(target.y[:1])}.",
                'Use "accuracy" or "kappa".',
            )
        if is_sklearn_metric(score.metric):
            _validate_metric(score, model, target)
        partitions = map(state.get_source_partition, state.split_indices)
        if not any(score.is_defined_on(partition.scored, target) for partition in partitions):
            raise InputError(
                f"{score.label} is undefined in every split: no test set contains every class.",
                UNDEFINED_SCORE_HINT,
            )


def _validate_training_classes(target: TargetData, state: SplitState) -> None:
    _, class_counts = np.unique(target.y, return_counts=True)
    max_class_count = class_counts.max()
    for split_index in state.split_indices:
        if state.plan[split_index].n_train > max_class_count and not state.plan.is_bootstrap:
            continue
        y = target.y[state.get_source_partition(split_index).train]
        if (y == y[0]).all():
            raise InputError(
                f"Split {split_index} trains on one class: its "
                f"{format_count(len(y), 'training row')} are all {format_values(y[:1])}.",
                "Use stratify=True, more folds or smaller blocks, so that every training set "
                "contains at least two classes.",
            )


def _validate_metric(score: Score, model: BaseEstimator, target: TargetData) -> None:
    """Score a few perfect predictions, with only the outputs that `model` provides."""
    if target.classes is None:
        outputs = ModelOutputs(np.arange(2), np.array([1.5, 2.5]))
    else:
        codes = np.tile(np.arange(len(target.classes)), 2)
        one_hot = np.eye(len(target.classes))[codes]
        # A stack or a search may expose `predict_proba` only after it is fitted.
        is_deferred = any(hasattr(estimator, "cv") for estimator in iterate_estimators(model))
        outputs = ModelOutputs(
            np.arange(len(codes)),
            target.classes[codes],
            one_hot if is_deferred or hasattr(model, "predict_proba") else None,
            one_hot if has_class_decisions(model, target.classes) else None,
        )
    weights = None if target.weights is None else np.ones(len(outputs.rows))
    try:
        score.compute(outputs, TargetData(outputs.predicted, weights, target.classes))
    except InputError:
        raise
    except ValueError as error:
        raise _build_incompatible_score_error(score, target.classes) from error


def _build_incompatible_score_error(score: Score, classes: Classes) -> InputError:
    if classes is None:
        return InputError(
            f"The score {score.label!r} is for classifiers, and the model is not a classifier.",
            'Use "rmse" or "r2".',
        )
    if len(classes) == 2:
        positive = format_values(classes[-1:])
        response = "" if score.is_pooled else ', response_method="predict_proba"'
        hint = (
            f"If it needs a positive class, pass make_scorer({score.metric.__name__}, "
            f"pos_label={positive}{response}), or use y == {positive} as the target."
        )
    else:
        hint = 'Use a multiclass score, such as "f1_macro", "tss" or "roc_auc_ovr".'
    return InputError(
        f"The score {score.label!r} cannot be computed for the classes {format_values(classes)}.",
        hint,
    )
