"""Cheaper calls of scikit-learn's forests, which still use their own `predict`."""

from copy import copy
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.pipeline import Pipeline


def is_forest(model: object) -> bool:
    """Whether `model` is a forest of scikit-learn's. A subclass may behave differently."""
    return type(model) in (
        ensemble.RandomForestRegressor,
        ensemble.RandomForestClassifier,
        ensemble.ExtraTreesRegressor,
        ensemble.ExtraTreesClassifier,
    )


def cache_probabilities(classifier: Any) -> Any:
    """Return an equivalent of `classifier` that is valid for only one X.

    A forest's `predict` calls its `predict_proba`, so a shallow copy that caches the result gives
    both from one traversal of the trees. `classifier` is not modified.
    """
    if type(classifier) is Pipeline:
        pipeline = copy(classifier)
        name, final_step = classifier.steps[-1]
        pipeline.steps = [*classifier.steps[:-1], (name, cache_probabilities(final_step))]
        return pipeline
    if not is_forest(classifier):
        return classifier
    probabilities = None

    def predict_proba(X: object) -> np.ndarray:
        nonlocal probabilities
        if probabilities is None:
            probabilities = classifier.predict_proba(X)
        return probabilities.copy()

    forest = copy(classifier)
    forest.predict_proba = predict_proba
    return forest
