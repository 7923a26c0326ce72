"""Feature importances of a model, as weights for the dissimilarity index."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from splitgeo.base.errors import InputError, format_values
from splitgeo.cross_validation.permutation import permute_columns
from splitgeo.data.containers import to_container
from splitgeo.data.feature_space import FeatureWeights

PERMUTATION_SAMPLE_SIZE = 2000


def resolve_feature_weights(weights: Any, train: object) -> FeatureWeights | None:
    """Return `weights`, or the importances of an `Evaluation`, of its table or of a model."""
    if isinstance(weights, pd.DataFrame):
        if "importance" not in weights:
            raise InputError(
                f"weights is a table with the columns {format_values(weights.columns)}, and none "
                "is 'importance'.",
                "Pass the table from Evaluation.importance(), or one column of this table.",
            )
        return weights["importance"].clip(lower=0)
    # A Series has its labels as attributes, and a feature may be named "importance" or "predict".
    if isinstance(weights, pd.Series) or not hasattr(weights, "predict"):
        return weights
    if hasattr(weights, "importance"):
        return resolve_feature_weights(weights.importance(), train)
    from sklearn.exceptions import NotFittedError

    model = weights
    container = to_container(train)
    try:
        names = getattr(model, "feature_names_in_", None) if container.names else None
        if hasattr(model, "feature_importances_"):
            return pd.Series(model.feature_importances_, names)
        return _compute_sensitivities(model, container.get_features(), names)
    except NotFittedError as error:
        raise InputError(
            "The model passed as weights is not fitted.",
            "Fit it first, or pass the result of evaluate.",
        ) from error


def select_feature_weights(
    weights: Any, train: object, features: list[Hashable]
) -> FeatureWeights | None:
    """Resolve `weights`, and omit those of the columns of `train` that are not in `features`."""
    weights = resolve_feature_weights(weights, train)
    columns = to_container(train).get_features().columns
    unread_columns = columns.difference(features)
    if unread_columns.empty:
        return weights
    series = pd.Series(weights)
    if series.index.equals(pd.RangeIndex(len(columns))):
        series = series.set_axis(columns)
    return series.drop(unread_columns, errors="ignore")


def _compute_sensitivities(model: Any, train: pd.DataFrame, names: np.ndarray | None) -> pd.Series:
    """Return the mean absolute change in the model's output when each feature is permuted."""
    predict = getattr(model, "predict_proba", model.predict)

    def predict_table(table: Any) -> np.ndarray:
        return np.asarray(predict(table.to_numpy() if names is None else table[names]))

    rng = np.random.default_rng(0)
    rows = rng.integers(len(train), size=PERMUTATION_SAMPLE_SIZE)
    donors = rng.integers(len(train), size=PERMUTATION_SAMPLE_SIZE)
    container = to_container(train)
    baseline = predict_table(train.iloc[rows])
    sensitivities = {}
    for index, name in enumerate(train.columns):
        permuted = predict_table(permute_columns(container, rows, donors, [index]))
        is_numeric = baseline.dtype.kind == "f"
        changes = np.abs(permuted - baseline) if is_numeric else permuted != baseline
        sensitivities[name] = changes.mean()
    return pd.Series(sensitivities)
