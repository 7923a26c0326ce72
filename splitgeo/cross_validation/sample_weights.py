"""Passing `sample_weight` to the predictors in a model."""

import inspect
from collections.abc import Collection, Iterator

from sklearn import config_context, get_config
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from splitgeo.base.errors import warn
from splitgeo.cross_validation.estimators import iterate_child_estimators, iterate_estimators

#: These pass their `fit` arguments on to the wrapped estimator without metadata routing.
FORWARDING_ESTIMATORS = (GridSearchCV, RandomizedSearchCV, TransformedTargetRegressor)


def get_weight_parameter(model: BaseEstimator) -> str | None:
    """Return the name by which `fit` takes sample weights, or None if it does not."""
    parameters = inspect.signature(model.fit).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if "sample_weight" in parameters or (has_kwargs and get_config()["enable_metadata_routing"]):
        return "sample_weight"
    if isinstance(model, Pipeline):
        step_name, final_step = model.steps[-1]
        name = get_weight_parameter(final_step)
        return None if name is None else f"{step_name}__{name}"
    wrapped = _get_wrapped_estimator(model)
    if has_kwargs and wrapped is not None:
        return get_weight_parameter(wrapped)
    return "sample_weight" if has_kwargs else None


def requires_routing(model: BaseEstimator) -> bool:
    """Whether weights reach its predictors only through scikit-learn's metadata routing.

    Routing is not used throughout, because AdaBoost and other libraries' models may lack it.
    """
    if isinstance(model, Pipeline):
        return requires_routing(model.steps[-1][1])
    if not type(model).__module__.startswith("sklearn."):
        return False
    children = list(iterate_child_estimators(model.get_params(deep=False)))
    if has_fit_parameter(model, "sample_weight"):
        return any(
            isinstance(estimator, Pipeline)
            for child in children
            for estimator in iterate_estimators(child)
        )
    if isinstance(model, FORWARDING_ESTIMATORS):
        return requires_routing(_get_wrapped_estimator(model))
    return bool(children)


def request_weights(model: BaseEstimator, fit_parameter_names: Collection[str]) -> bool:
    """Set metadata requests in place, and return whether any nested estimator takes the weights.

    Predictors request them, and the earlier steps of a pipeline do not.
    """
    preprocessors = {id(estimator) for estimator in _iterate_preprocessors(model)}
    with config_context(enable_metadata_routing=True):
        for estimator in iterate_estimators(model):
            is_weighted = id(estimator) not in preprocessors
            requests = {
                name: True for name in fit_parameter_names if has_fit_parameter(estimator, name)
            }
            if has_fit_parameter(estimator, "sample_weight"):
                requests["sample_weight"] = is_weighted
            elif is_weighted and not any(
                True for _ in iterate_child_estimators(estimator.get_params(deep=False))
            ):
                warn_unweighted(estimator)
            if requests:
                estimator.set_fit_request(**requests)
            if hasattr(estimator, "set_score_request"):
                estimator.set_score_request(sample_weight=is_weighted)
        return bool(get_routing_for_object(model).consumes("fit", ["sample_weight"]))


def warn_unweighted(model: BaseEstimator) -> None:
    warn(f"{type(model).__name__} takes no sample_weight, so only the scores are weighted.")


def _get_wrapped_estimator(model: BaseEstimator) -> BaseEstimator | None:
    name = "regressor" if isinstance(model, TransformedTargetRegressor) else "estimator"
    return getattr(model, name, None)


def _iterate_preprocessors(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """Every estimator in a step of a pipeline other than the last."""
    for estimator in iterate_estimators(model):
        if isinstance(estimator, Pipeline):
            for step in iterate_child_estimators(estimator.steps[:-1]):
                yield from iterate_estimators(step)
