"""XGBoost classifiers that accept any class labels, rather than only 0 to k - 1.

They are subclasses and not wrappers, so that a search's parameter names, `get_booster` and
`feature_importances_` are unaffected. This module is imported only for an XGBoost model.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import LabelEncoder
from xgboost import XGBClassifier, XGBRFClassifier

from splitgeo.cross_validation.estimators import iterate_estimators


class LabelEncodedXGBClassifier(XGBClassifier):
    """An `XGBClassifier` that encodes labels in `fit` and decodes them in `predict`."""

    def fit(
        self, X: Any, y: Any, *, sample_weight: Any = None, eval_set: Any = None, **params: Any
    ) -> Self:
        encoder = LabelEncoder().fit(y)
        if eval_set is not None:
            eval_set = [(features, encoder.transform(labels)) for features, labels in eval_set]
        # XGBoost compares the codes with `classes_`, so the labels are set only afterwards.
        self.__dict__.pop("labels_", None)
        codes = encoder.transform(y)
        super().fit(X, codes, sample_weight=sample_weight, eval_set=eval_set, **params)
        self.labels_ = encoder.classes_
        return self

    @property
    def classes_(self) -> np.ndarray:
        return self.labels_ if "labels_" in vars(self) else super().classes_

    def predict(self, X: Any, *, output_margin: bool = False, **params: Any) -> Any:
        predicted = super().predict(X, output_margin=output_margin, **params)
        return predicted if output_margin else self.labels_[predicted]


class LabelEncodedXGBRFClassifier(LabelEncodedXGBClassifier, XGBRFClassifier):
    """The same for `XGBRFClassifier`."""

    __init__ = XGBRFClassifier.__init__


ENCODING_SUBCLASSES: dict[type, type] = {
    XGBClassifier: LabelEncodedXGBClassifier,
    XGBRFClassifier: LabelEncodedXGBRFClassifier,
}


def enable_label_encoding(model: BaseEstimator, y: np.ndarray) -> None:
    """Convert the XGBoost classifiers in an unfitted clone, unless y is already 0 to k - 1."""
    classes = np.unique(y)
    if np.array_equal(classes, np.arange(len(classes))):
        return
    for estimator in iterate_estimators(model):
        if type(estimator) in ENCODING_SUBCLASSES:
            estimator.__class__ = ENCODING_SUBCLASSES[type(estimator)]
