"""Tracing the columns of X through a fitted model, to find which it reads and how."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from splitgeo.base.arrays import Ints

ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
#: Output column i depends on input column i alone. OneToOneFeatureMixin does not imply that:
#: Normalizer has it too.
COLUMNWISE_TRANSFORMERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
#: The source index of an intermediate column that is not a function of one column of X.
DERIVED = -1


@dataclass
class ColumnUsage:
    """Indices of the columns of X. A step of an unknown type reads all its input columns.

    Attributes:
        read: The columns on which predictions may depend.
        categorical: The columns that the model treats as classes, whatever their dtype.
    """

    read: set[int] = field(default_factory=set)
    categorical: set[int] = field(default_factory=set)

    @classmethod
    def from_model(cls, model: BaseEstimator, column_count: int) -> ColumnUsage:
        usage = cls()
        output_sources = usage._trace_step(model, np.arange(column_count))
        if output_sources is not None:
            usage.read.update(output_sources.tolist())
        return usage

    def _trace_step(self, step: BaseEstimator | str | None, sources: Ints) -> Ints | None:
        """Map the source index of each input column to those of the output, or None if unknown."""
        for attribute in ("best_estimator_", "regressor_"):
            if hasattr(step, attribute):
                return self._trace_step(getattr(step, attribute), sources)
        if isinstance(step, Pipeline):
            return self._trace_pipeline(step, sources)
        if isinstance(step, ColumnTransformer):
            return self._trace_column_transformer(step, sources)
        if isinstance(step, SelectorMixin):
            return sources[step.get_support()]
        if isinstance(step, ENCODERS):
            self.categorical.update(sources.tolist())
        elif (is_categorical := getattr(step, "is_categorical_", None)) is not None:
            self.categorical.update(sources[is_categorical].tolist())
        if _is_columnwise(step):
            return sources
        self.read.update(sources.tolist())
        return None

    def _trace_pipeline(self, pipeline: Pipeline, sources: Ints) -> Ints | None:
        for _, step in pipeline.steps:
            output_sources = self._trace_step(step, sources)
            if output_sources is None:
                return None
            sources = output_sources
        return sources

    def _trace_column_transformer(self, transformer: ColumnTransformer, sources: Ints) -> Ints:
        inputs = pd.Series(sources, getattr(transformer, "feature_names_in_", None))
        output_count = max(indices.stop for indices in transformer.output_indices_.values())
        output_sources = np.full(output_count, DERIVED)
        for name, step, columns in transformer.transformers_:
            keys = (
                [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
            )
            is_by_name = any(isinstance(key, str) for key in keys)
            step_sources = np.ravel(inputs.loc[columns] if is_by_name else inputs.iloc[columns])
            if step == "drop" or len(step_sources) == 0:
                continue
            if (traced := self._trace_step(step, step_sources)) is not None:
                output_sources[transformer.output_indices_[name]] = traced
        return output_sources


def _is_columnwise(step: BaseEstimator | str | None) -> bool:
    """Exact types only, since a subclass may combine columns."""
    if step is None or isinstance(step, str):
        return True  # "passthrough"
    if type(step) is SimpleImputer:
        keeps_columns = len(step.get_feature_names_out()) == step.n_features_in_
        return keeps_columns and not step.add_indicator
    if type(step) is preprocessing.FunctionTransformer:
        return step.func is None
    return type(step) in COLUMNWISE_TRANSFORMERS
