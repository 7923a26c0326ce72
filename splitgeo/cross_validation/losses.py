"""The scikit-learn scores that are a function of a mean per-row loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from splitgeo.base.arrays import Floats
from splitgeo.cross_validation.outputs import Classes, ModelOutputs

EPSILON = np.finfo(float).eps


class RowLoss(NamedTuple):
    """A per-row loss, and the conversion of its mean to a score.

    Attributes:
        conversion: "negate", "root" (the negated square root), "complement" (1 - loss) or
            "explained" (1 - loss / variance).
    """

    function: Callable[[np.ndarray, ModelOutputs, Classes], Floats]
    conversion: str


def _compute_squared_error(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    return np.square(y - outputs.predicted.astype(float))


def _compute_absolute_error(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    return np.abs(y - outputs.predicted.astype(float))


def _compute_relative_error(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    return _compute_absolute_error(y, outputs, classes) / np.maximum(np.abs(y), EPSILON)


def _compute_squared_log_error(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    return np.square(np.log1p(y) - np.log1p(outputs.predicted))


def _compute_poisson_deviance(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    return 2 * (xlogy(y, y) - y * np.log(outputs.predicted) - y + outputs.predicted)


def _compute_gamma_deviance(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    return 2 * (np.log(outputs.predicted) - np.log(y) + y / outputs.predicted - 1)


def _compute_zero_one_loss(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    return (y != outputs.predicted).astype(float)


def _get_true_class_probability(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    assert outputs.probabilities is not None and classes is not None
    return outputs.probabilities[np.arange(len(y)), np.searchsorted(classes, y)]


def _compute_log_loss(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    return -np.log(_get_true_class_probability(y, outputs, classes).clip(EPSILON, 1 - EPSILON))


def _compute_brier_loss(y: np.ndarray, outputs: ModelOutputs, classes: Classes) -> Floats:
    assert outputs.probabilities is not None
    sum_of_squares = np.square(outputs.probabilities).sum(axis=1)
    losses = sum_of_squares + 1 - 2 * _get_true_class_probability(y, outputs, classes)
    return losses / 2 if outputs.probabilities.shape[1] == 2 else losses


LOSSES = {
    "neg_mean_squared_error": RowLoss(_compute_squared_error, "negate"),
    "neg_root_mean_squared_error": RowLoss(_compute_squared_error, "root"),
    "r2": RowLoss(_compute_squared_error, "explained"),
    "neg_mean_absolute_error": RowLoss(_compute_absolute_error, "negate"),
    "neg_mean_absolute_percentage_error": RowLoss(_compute_relative_error, "negate"),
    "neg_mean_squared_log_error": RowLoss(_compute_squared_log_error, "negate"),
    "neg_root_mean_squared_log_error": RowLoss(_compute_squared_log_error, "root"),
    "neg_mean_poisson_deviance": RowLoss(_compute_poisson_deviance, "negate"),
    "neg_mean_gamma_deviance": RowLoss(_compute_gamma_deviance, "negate"),
    "accuracy": RowLoss(_compute_zero_one_loss, "complement"),
    "neg_log_loss": RowLoss(_compute_log_loss, "negate"),
    "neg_brier_score": RowLoss(_compute_brier_loss, "negate"),
}
PROBABILITY_LOSSES = ("neg_log_loss", "neg_brier_score")
