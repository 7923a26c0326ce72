"""Selecting feature columns, converting them to floats and standardizing them."""

from typing import Any

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import is_count
from splitgeo.base.values import describe_rows, is_geometry_dtype, to_floats
from splitgeo.data.containers import Container, to_container
from splitgeo.data.dependence import list_marker_columns
from splitgeo.data.table import LOCATIONS_HINT, Table

GEOMETRY_OPTION = Option("features", "geometry")


def is_geometry(features: object) -> bool:
    """Whether `features` selects the locations, whose axes must keep a common scale."""
    return isinstance(features, str) and features == "geometry"


def select_features(table: Table, features: Any) -> pd.DataFrame:
    """Return the columns of `table` that the option `features` selects."""
    if is_geometry(features):
        if table.locations is None:
            raise InputError(
                Message(t"{GEOMETRY_OPTION} needs locations, and none were found."), LOCATIONS_HINT
            )
        return pd.DataFrame(table.locations.coordinates.T, copy=False)
    if features is None and table.data.names and not table.only_features:
        raise InputError(
            Message(
                t"{Option('features', python='features')} was not given, and a table may also "
                t"contain ids and targets."
            ),
            Message(
                t"Name its columns, as in {Option('features', ['a', 'b'])}, or pass "
                t'"geometry" for the locations, or "all".'
            ),
        )
    if features is None or (isinstance(features, str) and features == "all"):
        frame = table.data.drop_columns(list_marker_columns(table.data)).get_features()
    else:
        names = [features] if np.isscalar(features) else list(features)
        frame = _select_columns(table.data, names)
    if frame.shape[1] == 0:
        raise InputError(
            Message(t"{Option('features', features)} selects no columns."),
            Message(t"Name some columns, or use {GEOMETRY_OPTION} for the locations."),
        )
    return frame


def _select_columns(data: Container, names: list[Any]) -> pd.DataFrame:
    """Return the columns `names`, which are positions if `data` has no column names."""
    by_position = not data.names and all(map(is_count, names))
    source = to_container(data.get_features()) if by_position else data
    columns = {name: source.column(name, "features").array for name in names}
    for name, values in columns.items():
        if is_geometry_dtype(values.dtype):
            raise InputError(
                f"features lists the geometry column {name!r}, which is not numeric.",
                Message(t"Use {GEOMETRY_OPTION} alone, or add coordinate columns and name those."),
            )
    return pd.DataFrame(columns, data.index)


def convert_feature(values: pd.Series) -> Floats | None:
    """Convert a feature to floats with NaN where missing. Return None if it is categorical.

    Booleans become 0 and 1, and dates and durations become seconds.
    """
    if values.dtype.kind == "b":
        return values.to_numpy(dtype=float, na_value=np.nan)
    if values.dtype.kind in "mM":
        seconds = (values - values.min()).dt.total_seconds()
        return seconds.to_numpy(dtype=float, na_value=np.nan)
    return to_floats(values)


def has_numpy_dtypes(frame: pd.DataFrame) -> bool:
    """Whether every column has a numeric or boolean numpy dtype, so one call converts them all."""
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes))


def to_numeric_matrix(frame: pd.DataFrame, hint: str) -> Floats:
    """Convert `frame` to floats. Raise InputError with `hint` for text or non-finite values."""
    if has_numpy_dtypes(frame):
        matrix = frame.to_numpy(dtype=float)
    else:
        matrix = np.empty(frame.shape, order="F")
        for index, (name, values) in enumerate(frame.items()):
            numbers = convert_feature(values)
            if numbers is None:
                raise InputError(
                    f"The feature {name!r} contains text or categories, not numbers.", hint
                )
            matrix[:, index] = numbers
    is_finite = np.isfinite(matrix)
    if not is_finite.all():
        index = int(np.argmin(is_finite.all(axis=0)))
        rows = describe_rows(frame, ~is_finite[:, index])
        raise InputError(
            f"The feature {frame.columns[index]!r} is missing or infinite in {rows}.", hint
        )
    return matrix


def standardize_columns(matrix: Floats, reference: Floats | None = None) -> Floats:
    """Standardize by the column means and deviations of `reference`, which defaults to `matrix`.

    Columns that are constant in `reference` are dropped.

    >>> standardize_columns(np.array([[1.0, 7.0], [3.0, 7.0]]))
    array([[-1.],
           [ 1.]])
    """
    reference = matrix if reference is None else reference
    is_varying = reference.min(axis=0) < reference.max(axis=0)
    if not is_varying.all():
        matrix = matrix[:, is_varying]
        reference = reference[:, is_varying]
    return (matrix - reference.mean(axis=0)) / reference.std(axis=0)
