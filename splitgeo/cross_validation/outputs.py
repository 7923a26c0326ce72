"""The target and a fitted model's outputs, stored so that any score can be computed later."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.metaestimators import available_if

from splitgeo.base.arrays import Floats, Ints

#: A classifier's sorted classes, or None for a regressor.
type Classes = np.ndarray | None

#: The decision value of a class that is absent from the training set. Metrics reject -inf.
UNSEEN_CLASS_DECISION = -1e300


@dataclass(frozen=True, eq=False)
class TargetData:
    """The target and sample weight of every row, and a classifier's sorted classes."""

    y: np.ndarray
    weights: Floats | None
    classes: Classes
    name: str | None = None

    def get_weights(self, rows: Ints) -> Floats:
        """Return the sample weights of `rows`, which default to 1."""
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    @cached_property
    def codes(self) -> Ints:
        """The index of each row's class in `classes`."""
        assert self.classes is not None
        return np.searchsorted(self.classes, self.y)


@dataclass(frozen=True, eq=False)
class ModelOutputs:
    """Predictions for `rows`. `probabilities` and `decisions` have a column for each class in y."""

    rows: Ints
    predicted: np.ndarray
    probabilities: Floats | None = None
    decisions: Floats | None = None

    @classmethod
    def from_model(
        cls, model: BaseEstimator, X: object, rows: Ints, classes: Classes, with_decisions: bool
    ) -> ModelOutputs:
        """Predict with a fitted model. A class absent from its training set has probability 0."""
        predicted = np.asarray(model.predict(X)).reshape(len(rows))
        if classes is None:
            return cls(rows, predicted)
        class_indices = np.searchsorted(classes, model.classes_)
        probabilities = None
        if hasattr(model, "predict_proba"):
            probabilities = np.zeros((len(rows), len(classes)))
            probabilities[:, class_indices] = model.predict_proba(X)
        decisions = None
        if with_decisions and has_class_decisions(model, classes):
            values = model.decision_function(X)
            if values.ndim == 1:
                values = np.column_stack([-values, values])
            decisions = np.full((len(rows), len(classes)), UNSEEN_CLASS_DECISION)
            decisions[:, class_indices] = values
        return cls(rows, predicted, probabilities, decisions)

    @classmethod
    def concatenate(cls, parts: list[ModelOutputs]) -> ModelOutputs:
        """Concatenate `parts`. An optional output is kept only if every part has it."""
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.predicted for part in parts]),
            _concatenate_optional([part.probabilities for part in parts]),
            _concatenate_optional([part.decisions for part in parts]),
        )

    def take(self, indices: Ints) -> ModelOutputs:
        """Select the predictions at `indices`."""
        return ModelOutputs(
            self.rows[indices],
            self.predicted[indices],
            None if self.probabilities is None else self.probabilities[indices],
            None if self.decisions is None else self.decisions[indices],
        )

    def compute_weights(self, target: TargetData) -> Floats:
        """Weight the predictions so that a row counts once, however often it is tested."""
        return target.get_weights(self.rows) / np.bincount(self.rows)[self.rows]

    def get_confusion_cells(self, target: TargetData) -> Ints:
        """Return each prediction's row-major index in the confusion matrix."""
        assert target.classes is not None
        predicted_codes = np.searchsorted(target.classes, self.predicted)
        return target.codes[self.rows] * len(target.classes) + predicted_codes


class CachedPredictor(BaseEstimator):
    """An estimator that returns stored outputs, so that a scorer can run without the model."""

    was_called = False

    def __init__(self, outputs: ModelOutputs, classes: Classes) -> None:
        self.outputs = outputs
        self.classes = classes

    @property
    def classes_(self) -> Classes:
        return self.classes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes is None else "classifier"
        tags.classifier_tags = None if self.classes is None else ClassifierTags()
        return tags

    def predict(self, X: object) -> np.ndarray:
        self.was_called = True
        return self.outputs.predicted

    def score(self, X: object, y: np.ndarray, sample_weight: Floats | None = None) -> float:
        mixin = RegressorMixin if self.classes is None else ClassifierMixin
        return mixin.score(self, X, y, sample_weight)

    @available_if(lambda self: self.outputs.probabilities is not None)
    def predict_proba(self, X: object) -> Floats | None:
        return self.outputs.probabilities

    @available_if(lambda self: self.outputs.decisions is not None)
    def decision_function(self, X: object) -> Floats:
        decisions = self.outputs.decisions
        assert decisions is not None
        return decisions[:, 1] if decisions.shape[1] == 2 else decisions


def has_class_decisions(model: BaseEstimator, classes: np.ndarray) -> bool:
    """Whether `decision_function` returns a value per class. One-vs-one returns one per pair."""
    if not hasattr(model, "decision_function"):
        return False
    return len(classes) <= 2 or not any(
        name.endswith("decision_function_shape") and value == "ovo"
        for name, value in model.get_params().items()
    )


def encode_target(labels: np.ndarray, classes: Classes) -> Floats:
    """Convert target values to an (n, 1) array, or one-hot encode class labels."""
    if classes is None:
        return labels[:, None].astype(float)
    return (labels[:, None] == classes).astype(float)


def encode_predictions(outputs: ModelOutputs, classes: Classes) -> Floats:
    """Return predictions on the scale of `encode_target`: the probabilities, if there are any."""
    if outputs.probabilities is None:
        return encode_target(outputs.predicted, classes)
    return outputs.probabilities


def _concatenate_optional(arrays: list[Floats | None]) -> Floats | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if len(present) == len(arrays) else None
