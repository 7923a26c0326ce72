"""The columns that a fitted model reads, and building its X for new locations."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.base.values import is_geometry_dtype
from splitgeo.cross_validation.column_usage import ColumnUsage
from splitgeo.cross_validation.outputs import ModelOutputs
from splitgeo.data.containers import to_container
from splitgeo.geo.locations import Locations

#: What encoders, XGBoost and lookups in a dict raise for a class that they were not fitted on.
UNSEEN_CLASS_ERRORS = (ValueError, LookupError)


@dataclass(frozen=True, eq=False)
class ModelInput:
    """The layout of a model's X.

    Attributes:
        example_row: One row of X. Columns that the model receives but drops keep these values.
        features: The columns that it reads, other than geometry.
        geometry: Any columns of geometry that it reads.
        categorical: The features that it treats as classes, whatever their dtype.
    """

    example_row: pd.DataFrame
    features: list[Hashable]
    geometry: list[Hashable]
    categorical: list[Hashable]
    is_named: bool

    @classmethod
    def from_models(
        cls, model: BaseEstimator, X: object, *other_models: BaseEstimator
    ) -> ModelInput:
        """The columns of X that any of the fitted models reads. An array keeps all its columns."""
        data = to_container(X)
        example = data.take(np.array([0])).to_frame()
        read = []
        categorical = []
        usages = [ColumnUsage.from_model(fit, example.shape[1]) for fit in (model, *other_models)]
        for index, name in enumerate(example.columns):
            if not data.names or any(index in usage.read for usage in usages):
                read.append(name)
            if any(index in usage.categorical for usage in usages):
                categorical.append(name)
        geometry = [name for name in read if is_geometry_dtype(example[name].dtype)]
        features = [name for name in read if name not in geometry]
        return cls(example, features, geometry, categorical, bool(data.names))

    def select_features(self, X: object) -> pd.DataFrame | np.ndarray:
        """Select `features` from rows that have the layout of the model's X."""
        frame = to_container(X).get_features()
        return frame[self.features] if self.is_named else frame.to_numpy()

    def build_input(self, features: pd.DataFrame, locations: Locations | None) -> object:
        """Build X from `features`, in their order, and `locations` in the training CRS."""
        if not self.is_named:
            return features.to_numpy()
        features = features.set_axis(self.features, axis=1)
        for name, dtype in self.example_row.dtypes[self.features].items():
            if isinstance(dtype, pd.CategoricalDtype):
                features[name] = _encode_categories(features[name], dtype)
        if len(self.features) == self.example_row.shape[1]:
            return features
        X = self.example_row.iloc[np.zeros(len(features), dtype=int)].reset_index(drop=True)
        for name, (_, values) in zip(self.features, features.items(), strict=True):
            X[name] = values.array
        for name in self.geometry:
            if locations is None:
                raise InputError(
                    f"The model was given the geometry column {name!r}, but the new data has none.",
                    "Pass a GeoDataFrame, or leave the geometry out of X in evaluate.",
                )
            X[name] = pd.array(locations.geometries, dtype=X[name].dtype)
            X[name].array.crs = self.example_row[name].array.crs
        return X


@dataclass(frozen=True, eq=False)
class ImplicitFeatures:
    """The features that new data may omit, because the training rows show how to derive them.

    Attributes:
        axes: For each feature that repeats a coordinate, 0 for x or 1 for y.
        constants: One row, with each feature that has a single value in training.
    """

    axes: dict[Hashable, int]
    constants: pd.DataFrame

    @classmethod
    def from_table(cls, train: pd.DataFrame, xy: Floats | None) -> ImplicitFeatures:
        """From the training features and their (n, 2) coordinates, if those are known."""
        axes = {} if xy is None else _find_coordinate_columns(train, xy)
        is_constant = [values.nunique(dropna=False) == 1 for _, values in train.items()]
        return cls(axes, train.iloc[:1, np.flatnonzero(is_constant)])

    def __contains__(self, name: Hashable) -> bool:
        return name in self.axes or name in self.constants

    def add_missing(self, features: pd.DataFrame, locations: Locations | None) -> pd.DataFrame:
        """Add the implicit features that `features` lacks. `locations` are in the training CRS."""
        features = features.copy(deep=False)
        for name, axis in self.axes.items():
            if name not in features and locations is not None:
                features[name] = locations.xy[:, axis]
        for name, values in self.constants.items():
            if name not in features:
                features[name] = values.array.repeat(len(features))
        return features


def predict_supported_rows(
    predict_rows: Callable[[Ints], ModelOutputs], unseen_labels: Ints
) -> ModelOutputs | None:
    """Predict every row but those with an unseen class that the model rejects.

    Args:
        predict_rows: Returns the model's outputs for the rows with these indices.
        unseen_labels: From `TrainingClasses.label_unseen`. An error for label 0 propagates.

    Returns:
        The outputs in row order, or None if the model rejects every row.
    """
    seen_rows = np.flatnonzero(unseen_labels == 0)
    parts = [predict_rows(seen_rows)] if len(seen_rows) else []
    if len(seen_rows) == len(unseen_labels):
        return parts[0]
    unseen_rows = np.flatnonzero(unseen_labels)
    try:
        parts.append(predict_rows(unseen_rows))
    except UNSEEN_CLASS_ERRORS:
        # The model may accept some, such as a category that its encoder was told to expect.
        for label in np.unique(unseen_labels[unseen_rows]):
            with suppress(*UNSEEN_CLASS_ERRORS):
                parts.append(predict_rows(np.flatnonzero(unseen_labels == label)))
    if not parts:
        return None
    outputs = ModelOutputs.concatenate(parts)
    return outputs.take(np.argsort(outputs.rows))


def _encode_categories(values: pd.Series, dtype: pd.CategoricalDtype) -> pd.Categorical:
    """Use the training categories, followed by only those others that occur in `values`."""
    codes, classes = pd.factorize(values)
    classes = pd.Index(np.asarray(classes))
    categories = dtype.categories
    extra_classes = classes[~classes.isin(categories)]
    if len(extra_classes):
        categories = categories.append(extra_classes)
    category_codes = np.append(categories.get_indexer(classes), -1)[codes]
    return pd.Categorical.from_codes(category_codes, categories, ordered=dtype.ordered)


def _find_coordinate_columns(features: pd.DataFrame, xy: Floats) -> dict[Hashable, int]:
    """Map each column that repeats a coordinate to its axis: 0 for x or 1 for y."""
    axes = {}
    for name, column in features.select_dtypes("number").items():
        values = column.to_numpy(float, na_value=np.nan)
        for axis, coordinates in enumerate(xy.T):
            extent = np.ptp(coordinates)
            if extent > 0 and np.allclose(values, coordinates, rtol=0, atol=1e-4 * extent):
                axes[name] = axis
    return axes
