"""Detecting classes of categorical features that did not occur in training."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import format_count, format_values, warn
from splitgeo.data.feature_space import FeatureSpace


@dataclass(frozen=True, eq=False)
class TrainingClasses:
    """The distinct training values of each categorical feature, by the feature's name."""

    classes: dict[Hashable, pd.Index]

    @classmethod
    def from_table(
        cls, train: pd.DataFrame, space: FeatureSpace, declared: Collection[Hashable] = ()
    ) -> TrainingClasses:
        """`declared` names numeric features that hold class codes. Weights of 0 are skipped."""
        classes = {}
        for feature, (_, values) in zip(space.features, train.items(), strict=True):
            is_categorical = feature.classes is not None or feature.name in declared
            if is_categorical and feature.weight > 0:
                classes[feature.name] = pd.Index(values.dropna().unique(), dtype=object)
        return cls(classes)

    def label_unseen(self, features: pd.DataFrame) -> Ints:
        """Label each row: 0 if all its classes are known, else a code for its unseen classes."""
        labels = np.zeros(len(features), dtype=np.intp)
        for name, training_classes in self.classes.items():
            codes, classes = pd.factorize(features[name])
            is_unseen_class = training_classes.get_indexer(classes.astype(object)) < 0
            is_unseen = np.append(is_unseen_class, False)[codes]  # A missing value has code -1.
            combinations = labels[is_unseen] * len(classes) + codes[is_unseen]
            labels[is_unseen] = labels.max(initial=0) + 1 + pd.factorize(combinations)[0]
        return labels

    def warn_unseen(self, noun: str, unseen_count: int, unpredicted_count: int = 0) -> None:
        """Report how many rows or cells (`noun`) have an unseen class, if any do."""
        if unseen_count == 0:
            return
        message = (
            f"Not applicable: {format_count(unseen_count, noun)} with a class that no training row "
            f"has (categorical features: {format_values(self.classes, 25)})."
        )
        if unpredicted_count:
            message += f" The model cannot predict {unpredicted_count:,} of them, which are NaN."
        warn(message)
