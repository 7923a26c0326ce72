"""Traversing the estimators that are nested in a model."""

from collections.abc import Iterator

from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def iterate_child_estimators(value: object) -> Iterator[BaseEstimator]:
    """Yield the unfrozen estimators in a parameter value, searching lists, tuples and dicts."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iterate_child_estimators(item)
    elif _is_trainable(value):
        yield value


def iterate_estimators(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield `model` and every estimator nested in it."""
    yield model
    for child in iterate_child_estimators(model.get_params(deep=False)):
        yield from iterate_estimators(child)


def get_best_params(model: object) -> dict[str, object]:
    """Collect the `best_params_` of all searches in a fitted model, named as for `set_params`."""
    if isinstance(model, Pipeline):
        children = dict(model.steps)
    elif isinstance(model, TransformedTargetRegressor):
        children = {"regressor": model.regressor_}
    else:
        children = getattr(model, "named_estimators_", {})
    best_params = dict(getattr(model, "best_params_", {}))
    for prefix, child in children.items():
        for name, value in get_best_params(child).items():
            best_params[f"{prefix}__{name}"] = value
    return best_params


def _is_trainable(value: object) -> bool:
    is_estimator = hasattr(value, "get_params") and hasattr(value, "fit")
    return is_estimator and not isinstance(value, type | FrozenEstimator)
