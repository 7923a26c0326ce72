"""Validating per-row values, and converting them to integer codes or floats."""

import sys
from typing import TypeGuard

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.messages import Message, Option

type Column = pd.Series | np.ndarray
#: One or more values for each row.
type Values = Column | pd.DataFrame


def is_geometry_dtype(dtype: object) -> bool:
    """Whether `dtype` is geopandas' GeometryDtype."""
    # geopandas is slow to import, and no such dtype exists until it has been imported.
    geopandas = sys.modules.get("geopandas")
    return geopandas is not None and isinstance(dtype, geopandas.array.GeometryDtype)


def is_one_column(values: Values | None) -> TypeGuard[Values]:
    """Whether `values` is not None and has exactly one value for each row."""
    return values is not None and bool(np.prod(values.shape[1:]) == 1)


def to_column(values: Values, argument: str) -> Column:
    """Convert `values` to a Series or a 1-D array. Raise InputError if it has several columns."""
    if isinstance(values, pd.MultiIndex):
        values = values.to_flat_index()
    if values.ndim == 1:
        return values if isinstance(values, pd.Series | np.ndarray) else pd.Series(values)
    if values.shape[1:] != (1,):
        raise InputError(
            f"{argument} has shape {values.shape}, but one value for each row is needed.",
            "Pass a single column.",
        )
    return values.iloc[:, 0] if isinstance(values, pd.DataFrame) else np.asarray(values).ravel()


def describe_rows(values: object, mask: Bools) -> str:
    """Describe the rows in `mask`: their count, and the first few index labels or positions."""
    rows = np.flatnonzero(mask)
    count = format_count(len(rows), "row")
    index = getattr(values, "index", None)
    if isinstance(index, pd.Index):
        return f"{count} (index {format_values(index[rows[:6]])})"
    return f"{count} (position {format_values(rows)})"


def validate_no_missing(values: object, is_missing: Bools, argument: str) -> None:
    """Raise InputError if any element of `is_missing` is true."""
    if is_missing.any():
        subject = Option(argument, python=argument) if argument.isidentifier() else argument
        raise InputError(
            Message(t"{subject} is missing in {describe_rows(values, is_missing)}."),
            "Every row needs a value: impute those rows, or drop them first.",
        )


def encode_values(values: Values, argument: str) -> tuple[Ints, np.ndarray]:
    """Return each value's rank among the unique values, and the sorted unique values.

    The codes depend on the values alone, not on their dtype.

    >>> encode_values(np.array([30, 10, 30]), "groups")
    (array([1, 0, 1]), array([10, 30]))
    """
    values = to_column(values, argument)
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind == "i" and len(values):
        integers = np.asarray(values)
        minimum = int(integers.min())
        value_range = int(integers.max()) - minimum
        if value_range <= 2 * len(integers):  # A lookup table is faster than hashing.
            offsets = np.subtract(integers, minimum, dtype=np.intp) if minimum else integers
            is_present = np.zeros(value_range + 1, dtype=bool)
            is_present[offsets] = True
            ranks = np.cumsum(is_present) - 1
            return ranks[offsets], np.flatnonzero(is_present) + minimum
    codes, unique_values = pd.factorize(values, sort=True)
    validate_no_missing(values, codes < 0, argument)
    if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
        ranks, unique_values = pd.factorize(np.asarray(unique_values), sort=True)
        codes = ranks[codes]
    return codes, np.asarray(unique_values)


def to_floats(values: Column) -> Floats | None:
    """Convert `values` to floats with NaN where missing. Return None if they are not numeric."""
    if values.dtype == object:
        inferred_type = pd.api.types.infer_dtype(values, skipna=True)
        if inferred_type not in ("integer", "floating", "mixed-integer-float", "decimal"):
            return None
    elif values.dtype.kind not in "iuf":
        return None
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values.astype(float, copy=False)
    return pd.Series(values).to_numpy(dtype=float, na_value=np.nan)
