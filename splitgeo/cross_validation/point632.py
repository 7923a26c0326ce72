"""Efron's .632 and Efron and Tibshirani's .632+ estimators, on the scale of a loss."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import roc_auc_score

from splitgeo.base.arrays import Floats, Ints
from splitgeo.cross_validation.outputs import ModelOutputs, TargetData
from splitgeo.cross_validation.scorers import Score

PERMUTATION_COUNT = 20
SQUARED_ERROR_SCORES = ("neg_mean_squared_error", "neg_root_mean_squared_error", "r2")


def compute_point632(apparent: float, out_of_bag: float) -> float:
    """Compute the weighted mean of the apparent and out-of-bag losses."""
    return 0.368 * apparent + 0.632 * out_of_bag


def compute_point632_plus(apparent: float, out_of_bag: float, no_information: float) -> float:
    """Move the .632 estimate toward the out-of-bag loss by the relative overfitting rate.

    >>> round(compute_point632_plus(0, 0.5, 0.5), 6)
    0.5
    """
    excess = min(out_of_bag, no_information) - apparent
    overfitting_rate = excess / (no_information - apparent) if excess > 0 else 0
    correction = excess * 0.368 * 0.632 * overfitting_rate / (1 - 0.368 * overfitting_rate)
    return compute_point632(apparent, out_of_bag) + correction


def compute_no_information_loss(
    score: Score,
    outputs: ModelOutputs,
    target: TargetData,
    compute_permuted_loss: Callable[[Ints], float],
) -> float:
    """Compute the loss when predictions are paired with target values at random.

    It is exact if the mean over all pairs has a closed form. Otherwise it is the mean of
    `compute_permuted_loss(rows)` over seeded permutations of the rows.
    """
    y = target.y[outputs.rows]
    weights = target.get_weights(outputs.rows)
    weights = weights / weights.sum()
    if score.metric is roc_auc_score:
        return -0.5
    if score.is_per_row and target.classes is not None:
        loss = 0.0
        for label in target.classes:
            losses = score.compute_row_losses(np.full_like(y, label), outputs, target)
            loss += weights[y == label].sum() * (weights @ losses)
        return loss
    if score.name in SQUARED_ERROR_SCORES:
        mean = weights @ y
        return float(weights @ (np.square(y - mean) + np.square(outputs.predicted - mean)))
    if score.name == "neg_mean_absolute_error":
        return _compute_mean_pairwise_distance(y, outputs.predicted, weights)
    rng = np.random.default_rng(0)
    permutations = (rng.permutation(outputs.rows) for _ in range(PERMUTATION_COUNT))
    return float(np.mean([compute_permuted_loss(rows) for rows in permutations]))


def _compute_mean_pairwise_distance(y: Floats, predicted: Floats, weights: Floats) -> float:
    """Compute the weighted mean of |y[i] - predicted[j]| over all pairs, in O(n log n)."""
    values = np.concatenate([y, predicted])
    order = np.argsort(values)
    zeros = np.zeros_like(weights)
    y_cdf = np.cumsum(np.concatenate([weights, zeros])[order])[:-1]
    predicted_cdf = np.cumsum(np.concatenate([zeros, weights])[order])[:-1]
    # A pair spans an interval between sorted values if it has one value on each side.
    spanning_fraction = y_cdf * (1 - predicted_cdf) + predicted_cdf * (1 - y_cdf)
    return float(np.diff(values[order]) @ spanning_fraction)
