"""A standardized, weighted feature space, fitted on training rows and applied to new rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from splitgeo.base.arrays import Bools, Floats
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.threads import map_chunks
from splitgeo.data.containers import to_container
from splitgeo.data.features import convert_feature, has_numpy_dtypes

type FeatureWeights = ArrayLike | Mapping[Hashable, float] | pd.Series

MAX_CATEGORIES = 200
#: The mean pairwise distance is exact up to this many rows, and otherwise from sampled pairs.
MAX_EXACT_ROWS = 3000
SAMPLED_PAIR_COUNT = 1_000_000
ROWS_PER_BATCH = 128
VALUES_PER_CHUNK = 200_000


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """Encodes one column as one numeric axis, or as an indicator axis for each class.

    Attributes:
        classes: The training classes, or None for a numeric feature.
        origin: The zero point for dates and durations.
        has_missing: Whether any training value was missing.
        mean: Each axis's training mean.
        scale: Each axis's multiplier after centering, or 0 if the feature is ignored.
    """

    name: Hashable
    classes: pd.Index | None
    origin: object
    has_missing: bool
    weight: float
    mean: Floats | float = 0.0
    scale: Floats | float = 1.0

    @classmethod
    def fit(cls, values: pd.Series, weight: float) -> FeatureEncoder:
        """Fit to `values`. If they are constant or have too many classes, `scale` is 0."""
        classes = None
        if convert_feature(values) is None:
            classes = pd.Index(values.dropna().astype(object).unique(), dtype=object)
        origin = values.min() if values.dtype.kind in "mM" else None
        encoder = cls(values.name, classes, origin, bool(values.isna().any()), weight, scale=0.0)
        if classes is not None and not 1 < len(classes) <= MAX_CATEGORIES:
            return encoder
        axes = encoder.encode(values)
        valid_axes = axes[:, np.isfinite(axes[0])]
        if not (valid_axes.size and np.ptp(valid_axes, axis=1).all()):
            return encoder
        return replace(encoder, mean=valid_axes.mean(axis=1), scale=weight / valid_axes.std(axis=1))

    def encode(self, values: pd.Series) -> Floats:
        """Return unscaled values of shape (axes, n), with NaN where the feature is missing."""
        if self.classes is not None:
            indicators = np.arange(len(self.classes))[:, None] == self.get_class_codes(values)
            return np.where(values.isna().to_numpy(), np.nan, indicators)
        if self.origin is not None and values.dtype.kind in "mM":
            values = (values - self.origin).dt.total_seconds()
        elif isinstance(values.dtype, pd.CategoricalDtype):
            values = pd.Series(values.to_numpy())
        numbers = convert_feature(values)
        if numbers is not None:
            return numbers[None]
        if values.notna().any():
            raise InputError(
                f"The feature {self.name!r} contains values such as {values.dropna().iloc[0]!r}, "
                "but it was numeric in training.",
                "Convert it with pandas.to_numeric.",
            )
        return np.full((1, len(values)), np.nan)

    def get_class_codes(self, values: pd.Series) -> np.ndarray:
        """Return each value's index into `classes`, or -1 if it is missing or unseen."""
        assert self.classes is not None
        codes, unique_values = pd.factorize(values)
        class_indices = self.classes.get_indexer(unique_values.astype(object))
        return np.append(class_indices, -1)[codes]


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """Features standardized by the training rows' statistics, and weighted.

    Text and categories are one-hot encoded. Constant columns, geometry and ids are dropped, and a
    missing value is imputed with the training mean.

    >>> space = FeatureSpace.fit(pd.DataFrame({"a": [1, 3], "b": [7, 7]}))
    >>> space.transform(pd.DataFrame({"b": [0], "a": [4]}))
    array([[2.]])
    """

    features: tuple[FeatureEncoder, ...]
    is_named: bool

    @classmethod
    def fit(
        cls, train: object, weights: FeatureWeights | None = None, *, relative: bool = False
    ) -> FeatureSpace:
        """Fit to the table `train`. If `relative`, scale its mean pairwise distance to 1."""
        container = to_container(train)
        frame = container.get_features()
        columns = zip(frame.items(), _resolve_weights(weights, frame.columns), strict=True)
        encoders = tuple(FeatureEncoder.fit(values, weight) for (_, values), weight in columns)
        space = cls(encoders, bool(container.names))
        if not (relative and space.used_features):
            return space
        mean_distance = _compute_mean_distance(space.transform(frame))
        rescaled = [replace(encoder, scale=encoder.scale / mean_distance) for encoder in encoders]
        return cls(tuple(rescaled), space.is_named)

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index([encoder.name for encoder in self.features])

    @cached_property
    def used_features(self) -> dict[int, FeatureEncoder]:
        """The encoders with a nonzero scale, by column index."""
        encoders = enumerate(self.features)
        return {index: encoder for index, encoder in encoders if np.any(encoder.scale)}

    def align_features(self, new: object) -> pd.DataFrame:
        """Return the features of `new`: by name if both tables have names, else by position."""
        container = to_container(new)
        frame = container.get_features()
        if frame.columns.equals(self.names):
            return frame
        if self.is_named and container.names:
            missing_names = [name for name in self.names if name not in frame.columns]
            if missing_names:
                raise InputError(
                    f"The new data lacks {format_values(missing_names, 25)}, which the training "
                    f"data has. Its columns are: {format_values(frame.columns, 50)}.",
                    "Train on only the model's features, and include all of them in the new data.",
                )
            frame = frame[self.names]
        if frame.shape[1] != len(self.features):
            raise InputError(
                f"The new data has {format_count(frame.shape[1], 'column')}, but the training "
                f"data has {len(self.features):,}.",
                "Pass the model's features in both, in the same order.",
            )
        return frame.set_axis(self.names, axis=1)

    def transform(self, new: object) -> Floats:
        """Return the finite coordinates of the rows of `new`, with shape (n, axes)."""
        frame = self.align_features(new)
        encoders = self.used_features
        if not encoders:
            return np.empty((len(frame), 0))
        is_numeric = all(encoder.classes is None for encoder in encoders.values())
        if is_numeric and has_numpy_dtypes(frame):
            axes = frame.to_numpy(float).T[list(encoders)]
        else:
            axes = np.vstack(
                [encoder.encode(frame.iloc[:, index]) for index, encoder in encoders.items()]
            )
        axes -= np.concatenate([encoder.mean for encoder in encoders.values()])[:, None]
        axes *= np.concatenate([encoder.scale for encoder in encoders.values()])[:, None]
        axes[~np.isfinite(axes)] = 0
        return axes.T

    def find_complete_rows(self, new: object) -> Bools:
        """Return whether each row is finite and has every feature that all training rows had."""
        frame = self.align_features(new)
        allows_missing = np.array([encoder.has_missing for encoder in self.features], dtype=bool)
        is_complete = (frame.notna().to_numpy(bool) | allows_missing).all(axis=1)
        is_infinite = np.isinf(frame.select_dtypes("floating").to_numpy(float, na_value=np.nan))
        return is_complete & ~is_infinite.any(axis=1)


def _resolve_weights(weights: FeatureWeights | None, names: pd.Index) -> Floats:
    """Return a non-negative weight for each of `names`, in that order."""
    if weights is None:
        return np.ones(len(names))
    if isinstance(weights, Mapping | pd.Series):
        series = pd.Series(weights)
        is_positional = isinstance(series.index, pd.RangeIndex) and len(series) == len(names)
        if not is_positional:
            unmatched = [*names.difference(series.index), *series.index.difference(names)]
            if unmatched:
                raise InputError(
                    f"The weights and the training features differ in {format_values(unmatched)}.",
                    "Pass one weight for each feature, with 0 for any to ignore.",
                )
            weights = series[names]
    values = pd.to_numeric(pd.Series(weights), errors="coerce").to_numpy(dtype=float)
    if len(values) != len(names) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            f"weights contains {format_values(values)}, but must be "
            f"{format_count(len(names), 'number')} of zero or more.",
            "Pass one for each feature, and raise negative importances to 0 with clip(0).",
        )
    return values


def _compute_mean_distance(points: Floats) -> float:
    """Return the mean Euclidean distance between distinct rows of `points`."""
    points = np.ascontiguousarray(points)
    row_count, axis_count = points.shape
    if row_count <= MAX_EXACT_ROWS:
        sq_norms = np.square(points).sum(axis=1)
        total = 0.0
        for start in range(0, row_count, ROWS_PER_BATCH):  # Each pair once, by a matrix product.
            batch = slice(start, start + ROWS_PER_BATCH)
            later = slice(start, None)
            products = 2 * points[batch] @ points[later].T
            sq_distances = sq_norms[batch, None] + sq_norms[later] - products
            total += np.sqrt(np.triu(sq_distances.clip(0), 1)).sum()
        return 2 * total / (row_count * (row_count - 1))
    rng = np.random.default_rng(0)
    first = rng.integers(row_count, size=SAMPLED_PAIR_COUNT)
    second = (first + rng.integers(1, row_count, size=SAMPLED_PAIR_COUNT)) % row_count

    def sum_distances(start: int, stop: int) -> float:
        differences = points.take(first[start:stop], axis=0)
        differences -= points.take(second[start:stop], axis=0)
        return np.sqrt(np.einsum("pa,pa->p", differences, differences)).sum()

    chunk_totals = map_chunks(sum_distances, SAMPLED_PAIR_COUNT, VALUES_PER_CHUNK // axis_count + 1)
    return float(sum(chunk_totals)) / SAMPLED_PAIR_COUNT
