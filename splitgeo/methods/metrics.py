"""Features as points in a metric space."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, InputTypeError, check_limit, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice
from splitgeo.base.values import describe_rows, encode_values
from splitgeo.data.features import convert_feature, standardize_columns, to_numeric_matrix
from splitgeo.index.wide_search import ABSOLUTE, GOWER, SQUARED

type DistanceMetric = str | Callable[[Floats, Floats], float]

#: The metrics that the compiled kernels implement. scipy computes the others.
COMPILED_METRICS = ("euclidean", "manhattan", "cityblock", "mahalanobis", "seuclidean", "gower")
SCALABLE_METRICS = ("chebyshev", "correlation", "cosine", "minkowski", "sqeuclidean")
#: These need a true zero or compare for equality, so their features are never standardized.
UNSCALED_METRICS = ("braycurtis", "canberra", "jensenshannon", "hamming", "matching")
BOOLEAN_METRICS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
METRICS = COMPILED_METRICS + SCALABLE_METRICS + UNSCALED_METRICS + BOOLEAN_METRICS
MAX_CATEGORIES = 1_000
MAX_CONTRAST_CELLS = 250_000_000


@dataclass(frozen=True, eq=False)
class FeaturePoints:
    """Points whose per-axis differences are multiplied by `weights`, then combined by `form`.

    Weighting differences instead of scaling values keeps equal differences exactly equal, so ties
    on a grid are preserved. The combined value is a *score*, which increases with the distance.

    Attributes:
        columns: The (axes, n) coordinates. They may contain NaN if `form` is GOWER.
        form: SQUARED, ABSOLUTE or GOWER.
        distance_unit: The distance that corresponds to a score of 1.
        categorical_axes: The axes that hold category codes.
        scipy_metric: A name or function for `cdist` to use instead. Its scores are distances.
    """

    columns: Floats
    weights: Floats
    form: int
    distance_unit: float = 1.0
    categorical_axes: tuple[int, ...] = ()
    scipy_metric: DistanceMetric | None = None

    def __len__(self) -> int:
        return self.columns.shape[1]

    def take(self, rows: Ints) -> FeaturePoints:
        """Return the points at `rows`, with the same scaling."""
        return replace(self, columns=self.columns.take(rows, axis=1))

    def to_distances(self, scores: Floats) -> Floats:
        """Convert scores to distances, in multiples of `distance_unit`."""
        return np.sqrt(scores) if self.form == SQUARED else scores

    def to_score(self, distance: float) -> float:
        return (distance / self.distance_unit) ** (2 if self.form == SQUARED else 1)

    @cached_property
    def rows(self) -> Floats:
        """The (n, axes) coordinates, read-only so that a user's metric cannot modify them."""
        rows = np.array(self.columns.T, order="C")
        rows.flags.writeable = False
        return rows

    def compute_scipy_distances(self, queries: Floats, subset: slice = slice(None)) -> Floats:
        """Return the (queries, points) distances by `scipy_metric` to the points in `subset`."""
        from scipy.spatial.distance import cdist

        rows = self.rows[subset]
        with np.errstate(invalid="ignore", divide="ignore"):
            distances = cdist(queries, rows, self.scipy_metric)
        # For proportional rows, rounding can give the square root of a negative number.
        if self.scipy_metric == "jensenshannon":
            distances[np.isnan(distances)] = 0
        query_indices, row_indices = np.nonzero(~((distances > -1e-9) & (distances < np.inf)))
        invalid_pairs = np.flatnonzero((queries[query_indices] != rows[row_indices]).any(axis=1))
        if len(invalid_pairs):
            query = query_indices[invalid_pairs[0]]
            row = row_indices[invalid_pairs[0]]
            raise InputError(
                Message(
                    t"{describe_metric(self.scipy_metric)} gives {distances[query, row]} between "
                    t"the features [{format_values(queries[query].round(4))}] and "
                    t"[{format_values(rows[row].round(4))}], which is not a non-negative distance."
                ),
                Message(
                    t"Drop such rows, or use another metric. To keep the values unscaled, use "
                    t"{Option('scale', False)}."
                ),
            )
        # Equal rows have distance 0, even all-zero rows for which the metric is 0/0.
        distances[query_indices, row_indices] = 0
        return np.maximum(distances, 0, out=distances)

    def compute_center(self) -> Floats:
        """Return the mean of each numeric axis and the mode of each categorical axis."""
        center = self.columns.mean(axis=1)
        for axis in {*self.categorical_axes, *np.flatnonzero(np.isnan(center))}:
            values = self.columns[axis][~np.isnan(self.columns[axis])]
            if len(values) == 0:
                continue
            if axis in self.categorical_axes:
                center[axis] = np.bincount(values.astype(int)).argmax()
            else:
                center[axis] = values.mean()
        return center


def describe_metric(metric: DistanceMetric | None) -> Option:
    """Return the `metric` option for a message, showing a function by its name."""
    return Option("metric", getattr(metric, "__name__", metric))


def check_metric(metric: DistanceMetric, scale: bool) -> None:
    """Raise InputError if `metric` is unknown or incompatible with `scale`."""
    if not callable(metric):
        check_choice("metric", metric, METRICS)
    if not isinstance(scale, bool | np.bool_):
        problem = Message(t"{Option('scale', scale)} is not a boolean.")
        raise InputTypeError(problem, "Pass True or False.")
    if not scale and metric in ("mahalanobis", "gower"):
        raise InputError(
            Message(
                t"{Option('scale', False)} cannot take effect: {Option('metric', metric)} always "
                t"rescales the features."
            ),
            Message(t"Omit it, or use {Option('metric', 'euclidean')}."),
        )


def build_points(frame: pd.DataFrame, metric: DistanceMetric, scale: bool) -> FeaturePoints:
    """Convert the rows of a feature table to points under `metric`."""
    if metric == "gower":
        return _build_gower_points(frame)
    gower = Option("metric", "gower")
    hint = Message(t"Use {gower} for categories and missing values, or omit that feature.")
    matrix = to_numeric_matrix(frame, hint)
    if metric == "mahalanobis":
        return build_numeric_points(_whiten_matrix(matrix), scale=False)
    if metric in COMPILED_METRICS:
        form = ABSOLUTE if metric in ("manhattan", "cityblock") else SQUARED
        return build_numeric_points(matrix, scale or metric == "seuclidean", form)
    return _build_scipy_points(matrix, metric, scale)


def build_numeric_points(
    matrix: Floats, scale: bool, form: int = SQUARED, n_reference: int | None = None
) -> FeaturePoints:
    """Convert finite rows to points. The first `n_reference` rows (default: all) set the scale."""
    columns = np.array(matrix.T, order="C")
    ranges = np.ptp(columns[:, :n_reference] if scale else columns, axis=1)
    if not ranges.any():
        return FeaturePoints(np.zeros((1, len(matrix))), np.ones(1), form)
    if not ranges.all():
        columns = columns[ranges > 0]
        ranges = ranges[ranges > 0]
    # Division by a power of two is exact, and keeps squares from overflowing or underflowing.
    if not scale:
        distance_unit = _round_to_power_of_two(ranges.max())
        columns /= distance_unit
        return FeaturePoints(columns, np.ones(len(columns)), form, float(distance_unit))
    columns /= _round_to_power_of_two(ranges)[:, None]
    weights = 1 / columns[:, :n_reference].std(axis=1)
    distance_unit = weights[0]
    weights /= distance_unit
    # The k-d tree ignores weights when it is built, so they are normalized to near 1.
    factors = _round_to_power_of_two(weights)
    columns *= factors[:, None]
    return FeaturePoints(columns, weights / factors, form, float(distance_unit))


def encode_contrasts(frame: pd.DataFrame) -> Floats:
    """Return a matrix with each categorical column as Helmert contrasts of its sorted levels.

    >>> encode_contrasts(pd.DataFrame({"soil": ["clay", "loam", "sand"]}))
    array([[-1., -1.],
           [ 1., -1.],
           [ 0.,  2.]])
    """
    is_numeric = np.array([dtype.kind in "biufmM" for dtype in frame.dtypes])
    contrasts = []
    for position in np.flatnonzero(~is_numeric):
        name = frame.columns[position]
        values = frame.iloc[:, position]
        is_numeric[position] = convert_feature(values) is not None
        if is_numeric[position]:
            continue
        codes, levels = encode_values(values, f"The feature {name!r}")
        hint = "Omit that feature, or merge its rare categories."
        check_limit(len(levels), MAX_CATEGORIES, f"categories of {name!r}", hint)
        cell_count = len(levels) * len(codes)
        check_limit(cell_count, MAX_CONTRAST_CELLS, f"pairs of row and category of {name!r}", hint)
        level, contrast = np.ogrid[: len(levels), 1 : len(levels)]
        helmert = np.select([level < contrast, level == contrast], [-1.0, contrast], 0.0)
        contrasts.append(helmert[codes])
    numbers = to_numeric_matrix(
        frame.loc[:, is_numeric] if contrasts else frame,
        "Impute those values, drop those rows, or omit that feature.",
    )
    return np.hstack([numbers, *contrasts]) if contrasts else numbers


def _build_scipy_points(matrix: Floats, metric: DistanceMetric, scale: bool) -> FeaturePoints:
    """Constant columns are kept, because a user's function may index features by position."""
    columns = np.array(matrix.T, order="C")
    weights = np.ones(len(columns))
    if metric in BOOLEAN_METRICS:
        presences = (columns != 0).astype(float)
        axes = tuple(range(len(columns)))
        return FeaturePoints(
            presences, weights, ABSOLUTE, categorical_axes=axes, scipy_metric=metric
        )
    if scale and metric not in UNSCALED_METRICS:
        is_varying = np.ptp(columns, axis=1) > 0
        columns[is_varying] = standardize_columns(matrix).T
        columns[~is_varying] = 0
    points = FeaturePoints(columns, weights, ABSOLUTE, scipy_metric=metric)
    if callable(metric):
        with np.errstate(invalid="ignore", divide="ignore"):
            shape = np.shape(metric(points.rows[0], points.rows[-1]))
        if shape:
            raise InputTypeError(
                f"The metric returns an array of shape {shape}, not a number.",
                "Pass a function of two rows that returns their distance.",
            )
    return points


def _build_gower_points(frame: pd.DataFrame) -> FeaturePoints:
    """Weight numbers by their inverse range. Differences of category codes are capped at 1."""
    columns: list[Floats] = []
    weights = []
    categorical_axes = []
    for name, values in frame.items():
        numbers = convert_feature(values)
        is_categorical = numbers is None
        if numbers is None:
            codes = pd.factorize(values)[0]
            numbers = np.where(codes < 0, np.nan, codes)
        if np.isinf(numbers).any():
            raise InputError(
                f"The feature {name!r} is infinite in {describe_rows(frame, np.isinf(numbers))}.",
                "Mark those values as missing (NaN), or omit that feature.",
            )
        value_range = np.fmax.reduce(numbers) - np.fmin.reduce(numbers)
        if not value_range > 0:
            continue
        if is_categorical:
            value_range = 1.0
            categorical_axes.append(len(columns))
        divisor = _round_to_power_of_two(value_range)
        columns.append(numbers / divisor)
        weights.append(divisor / value_range)
    if not columns:
        return FeaturePoints(np.zeros((1, len(frame))), np.ones(1), GOWER)
    matrix = np.array(columns)
    is_all_missing = np.isnan(matrix).all(axis=0)
    if is_all_missing.any():
        raise InputError(
            f"Every feature that varies is missing in {describe_rows(frame, is_all_missing)}.",
            "Drop those rows, or add a feature that they have.",
        )
    return FeaturePoints(matrix, np.array(weights), GOWER, categorical_axes=tuple(categorical_axes))


def _round_to_power_of_two(values: Floats | float) -> Floats:
    return np.ldexp(1.0, np.round(np.log2(values)).astype(int))


def _whiten_matrix(matrix: Floats) -> Floats:
    """Return unit-variance scores on the principal components that exceed rounding error."""
    scaled = standardize_columns(matrix)
    if scaled.shape[1] == 0:
        return matrix
    _, singular_values, axes = np.linalg.svd(np.linalg.qr(scaled, mode="r"), full_matrices=False)
    is_kept = singular_values > 1e-7 * singular_values[0]
    projection = axes[is_kept].T * np.sqrt(len(scaled) - 1) / singular_values[is_kept]
    # A matrix product may round equal rows differently, so each distinct row is projected once.
    row_bytes = np.ascontiguousarray(scaled).view(f"V{scaled.itemsize * scaled.shape[1]}").ravel()
    _, distinct_rows, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return (scaled[distinct_rows] @ projection)[inverse]
