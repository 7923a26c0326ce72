"""Detecting the target among the features.

Every check is an identity that must hold in each row. Correlation only selects the columns to test.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import minmax_scale

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.data.containers import Container

#: Common transforms from a raw column to the target.
TARGET_TRANSFORMS = (np.asarray, np.log, np.log1p, np.log10, np.sqrt)
PROBE_ROW_COUNT = 32
#: The rounding error of a few float32 operations, as a fraction of the target's range.
FLOAT32_TOLERANCE = 8 * float(np.finfo(np.float32).eps)


class TargetNames(NamedTuple):
    """The name of the target that was passed to `make_splits`, and the name of the current y."""

    declared: Hashable = None
    current: Hashable = None


def find_target_columns(X: Container, y: np.ndarray, names: TargetNames, rows: Ints) -> list[int]:
    """Return the indices of the columns that, in `rows`, are y or the source of y."""
    differs_from_first = y[rows] != y[rows[0]]
    if not differs_from_first.any():
        return []
    if not X.names:
        names = TargetNames()
    numeric_y = y if y.dtype.kind in "biuf" else np.unique(y, return_inverse=True)[1]

    # A few rows exclude almost every column.
    step = len(rows) // PROBE_ROW_COUNT + 1
    probe_rows = np.append(rows[::step], rows[np.argmax(differs_from_first)])
    probe = X.take(probe_rows).to_frame()
    is_copy, is_linear = _compare_columns(probe, numeric_y[probe_rows])
    candidates = np.flatnonzero(is_copy | is_linear | _find_encodings(probe, y[probe_rows], names))
    if len(candidates) == 0:
        return []

    if sparse.issparse(X.original):
        columns = pd.DataFrame(X.original[:, candidates].toarray())
    else:
        columns = X.to_frame().iloc[:, candidates]
    is_copy, is_linear = _compare_columns(columns.iloc[rows], numeric_y[rows])
    for index in np.flatnonzero(is_linear):
        column = columns.iloc[:, index].to_numpy(dtype=float, na_value=np.nan)
        is_copy[index] |= _is_rescaled(column, numeric_y.astype(float))
    return candidates[is_copy | _find_encodings(columns.iloc[rows], y[rows], names)].tolist()


def build_target_leakage_error(X: Container, column_index: int) -> InputError:
    column = repr(X.names[column_index]) if X.names else column_index
    return InputError(
        f"Column {column} of X is the target, so the score would reflect target leakage.",
        "Drop it from X, or pass its name as y. If it is known at prediction time, pass "
        "allow_leakage=True.",
    )


def is_function_of(values: np.ndarray, key: np.ndarray, monotonic: bool) -> bool:
    """Whether equal keys have equal values and, if `monotonic`, that function is monotonic.

    >>> is_function_of(np.array([0, 1, 0]), np.array(["a", "b", "a"]), monotonic=False)
    True
    """
    if values.shape[:1] != key.shape:
        return False
    order = np.argsort(key, kind="stable")
    key = key[order]
    values = values[order].reshape(len(key), -1)
    previous = values[:-1]
    following = values[1:]
    if (previous != following)[key[:-1] == key[1:]].any():
        return False
    return not monotonic or bool((previous <= following).all() or (previous >= following).all())


def _compare_columns(frame: pd.DataFrame, y: np.ndarray) -> tuple[Bools, Bools]:
    """Return masks of the columns that equal y after a TARGET_TRANSFORM, and are linear in y."""
    is_copy = np.zeros(frame.shape[1], dtype=bool)
    is_linear = np.zeros(frame.shape[1], dtype=bool)
    is_numeric = _get_numeric_mask(frame)
    values = frame.loc[:, is_numeric].to_numpy(dtype=float, na_value=np.nan)
    with np.errstate(all="ignore"):
        for transform in TARGET_TRANSFORMS:
            is_copy[is_numeric] |= _find_equal_columns(transform(values), y)
        covariance = (y - y.mean()) @ (values - values.mean(axis=0)) / len(y)
        is_linear[is_numeric] = np.abs(covariance) / values.std(axis=0) / y.std() > 1 - 1e-9
    return is_copy, is_linear


def _find_equal_columns(columns: Floats, y: np.ndarray) -> Bools:
    """Return a mask of the columns that equal y, up to rounding error or a cast to float32."""
    is_close = np.abs(columns - y[:, None]) <= FLOAT32_TOLERANCE * np.ptp(y.astype(float))
    is_cast = columns == y.astype(np.float32)[:, None]
    return np.asarray(is_close.all(axis=0) | is_cast.all(axis=0))


def _is_rescaled(column: Floats, y: Floats) -> bool:
    """Whether `column` is y after a standard or min-max scaler, or y in another metric unit."""
    variants = [(y - y.mean()) / y.std(ddof=ddof) for ddof in (0, 1)]
    steps = np.diff(np.sort(y))
    if not np.allclose(steps, steps[0]):  # An evenly spaced y may derive from linspace(0, 1).
        variants.append(minmax_scale(y))
    exponent = np.round(np.log10(np.std(column) / np.std(y)))
    if abs(exponent) > 1:
        variants.append(y * 10**exponent)
    return any(_find_equal_columns(column[:, None], variant)[0] for variant in variants)


def _find_encodings(frame: pd.DataFrame, y: np.ndarray, names: TargetNames) -> Bools:
    """Mask the columns that are y as text, a dummy variable of y, or determine y under its name."""
    is_encoding = np.zeros(frame.shape[1], dtype=bool)
    is_numeric = _get_numeric_mask(frame)
    classes = np.array([]) if y.dtype.kind == "f" else np.unique(y)
    dummy_classes = {f"{name}_{label}": label for name in names for label in classes}
    is_dummy = np.array([name in dummy_classes for name in frame.columns], dtype=bool)
    for index in np.flatnonzero(~is_numeric | is_dummy | (frame.columns == names.declared)):
        column = frame.iloc[:, index]
        if column.isna().any() or not np.isscalar(column.iloc[0]):
            continue
        if is_dummy[index]:
            is_encoding[index] = np.array_equal(column == 1, y == dummy_classes[column.name])
        elif is_numeric[index]:
            is_encoding[index] = is_function_of(y, column.to_numpy(), monotonic=True)
        elif column.name in names:
            # A Series keeps its name through arithmetic, so a name match also needs a bijection.
            codes, _ = pd.factorize(column)
            determines_y = is_function_of(y, codes, monotonic=False)
            is_encoding[index] = determines_y and is_function_of(codes, y, monotonic=False)
        else:
            is_encoding[index] = (column.to_numpy(dtype=object) == y).all()
    return is_encoding


def _get_numeric_mask(frame: pd.DataFrame) -> Bools:
    return np.array([dtype.kind in "biuf" for dtype in frame.dtypes], dtype=bool)
