"""Adapters that give pandas, array, Arrow and Polars data one interface."""

import difflib
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import shapely
from pandas.api.extensions import ExtensionArray

from splitgeo.base.arrays import Bools, Ints
from splitgeo.base.errors import (
    InputError,
    InputTypeError,
    check_limit,
    format_count,
    format_values,
)
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import Values, is_geometry_dtype

#: The maximum number of cells of a sparse matrix that is converted to a dense array.
MAX_DENSE_CELLS = 1_000_000_000
MAX_LEADING_SPARSE_COLUMNS = 10
#: The number of rows of an array that a snapshot copies, to detect in-place reordering.
SNAPSHOT_ROW_COUNT = 32


class Container(ABC):
    """The rows of a user's table or array.

    Attributes:
        original: The user's object.
        index: The row labels, or None if the type has none.
        names: The column names, or None if the type has none.
    """

    index: pd.Index | None = None
    names: tuple[Hashable, ...] | None = None

    def __init__(self, original: Any) -> None:
        self.original = original

    def __len__(self) -> int:
        return len(self.original)

    def __contains__(self, name: object) -> bool:
        """Whether `name` is a column name."""
        return np.isscalar(name) and name in (self.names or ())

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (self.original,)

    @abstractmethod
    def take(self, rows: Ints) -> Self:
        """Return the rows at the positions `rows`, in the same container type."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return every column, including geometry. An array's columns are named by position."""

    @abstractmethod
    def to_values(self) -> Values:
        """Return the contents of a container that was passed as `y`, `groups` or similar."""

    def get_features(self) -> pd.DataFrame:
        """Return every non-geometry column, as a plain DataFrame."""
        frame = self.to_frame()
        is_feature = [not is_geometry_dtype(dtype) for dtype in frame.dtypes]
        return pd.DataFrame(frame if all(is_feature) else frame.loc[:, is_feature])

    def get_leading_features(self, count: int) -> pd.DataFrame:
        """Return the first `count` features, or fewer of a sparse matrix, as they become dense."""
        return self.get_features().iloc[:, :count]

    def get_shapes(self) -> np.ndarray | ExtensionArray | None:
        """Return the rows' shapely geometries, if any. With a CRS they are a GeometryArray."""
        return None

    def drop_columns(self, names: list[Hashable]) -> Self:
        """Return the container without the columns in `names`. Absent names are ignored."""
        return self

    def take_snapshot(self) -> Self:
        """Return a container that is immune to, or detects, in-place sorting of `original`."""
        return self

    def column(self, name: Hashable, argument: str) -> pd.Series:
        """Return the column or index level `name`. Errors attribute it to parameter `argument`."""
        option = Option(argument, name)
        if self.names is None:
            type_name = type(self.original).__name__
            raise InputTypeError(
                Message(t"{option} names a column, but the data is a {type_name}, with no names."),
                "Pass a DataFrame. If scikit-learn has converted it to an array, pass "
                "make_splits(...) as cv.",
            )
        match_count = self.names.count(name)
        if match_count > 1:
            raise InputError(
                Message(t"{option} matches {match_count} columns."), "Rename all but one."
            )
        if match_count == 1:
            return self._read_column(name)
        if name is not None and self.index is not None and name in self.index.names:
            return pd.Series(self.index.get_level_values(name), index=self.index)
        names_by_lowercase = {str(column).lower(): column for column in self.names}
        close_matches = difflib.get_close_matches(str(name).lower(), names_by_lowercase, n=1)
        if close_matches:
            hint = f"Did you mean {names_by_lowercase[close_matches[0]]!r}?"
        else:
            hint = f"Its columns are: {format_values(self.names, 25) or 'none'}."
        raise InputError(Message(t"{option} is not a column of the data."), hint)

    def resolve_values(self, source: object, argument: str, *, by_position: bool = False) -> Values:
        """Return a value for each row. `source` is a column name or the values themselves.

        Unless `by_position`, a Series with the data's index labels in another order is an error.
        """
        if np.isscalar(source):
            return self.column(source, argument)
        values = to_container(source)
        self.check_matches(values, argument, by_position=by_position)
        return values.to_values()

    def check_matches(self, other: Container, argument: str, *, by_position: bool) -> None:
        """Raise InputError if `other` differs in length or, unless `by_position`, index order."""
        if len(other) != len(self):
            raise InputError(
                f"{argument} has {format_count(len(other), 'value')}, "
                f"but the data has {format_count(len(self), 'row')}.",
                "Pass one value for each row, or the name of a column.",
            )
        if by_position or self.index is None or other.index is None:
            return
        if not self.index.equals(other.index) and other.index.isin(self.index).all():
            raise InputError(
                f"{argument} has the data's index labels in another order, and rows are matched "
                "by position.",
                f"Pass {argument}.loc[data.index] to match by label, or an array to match by "
                "position.",
            )

    def _read_column(self, name: Hashable) -> pd.Series:
        return self.to_frame()[name]


class PandasContainer(Container):
    """A DataFrame or Series, with or without geometry."""

    def __init__(self, original: pd.DataFrame | pd.Series) -> None:
        super().__init__(original)
        self.index = original.index
        self.names = tuple(original.columns) if original.ndim == 2 else ()

    def take(self, rows: Ints) -> Self:
        return type(self)(self.original.iloc[rows])

    def to_frame(self) -> pd.DataFrame:
        if self.original.ndim == 2:
            return self.original
        if is_geometry_dtype(self.original.dtype):
            return self.original.to_frame("geometry")
        return self.original.to_frame()

    def to_values(self) -> Values:
        return self.original

    def get_shapes(self) -> np.ndarray | ExtensionArray | None:
        if self.original.ndim == 1:
            return _to_shapes(self.original.array)
        active_name = getattr(self.original, "active_geometry_name", None)
        names = [name for name, dtype in self.original.dtypes.items() if is_geometry_dtype(dtype)]
        if active_name in names:
            return self.original[active_name].array
        return self.original[names[0]].array if len(names) == 1 else None

    def drop_columns(self, names: list[Hashable]) -> Self:
        names = [name for name in names if name in self]
        return type(self)(self.original.drop(columns=names)) if names else self

    def take_snapshot(self) -> Self:
        return type(self)(self.original.copy(deep=False))


class ArrayContainer(Container):
    """An array, a sparse matrix, a list or a range."""

    #: Some row indices, and a copy of those rows from when the snapshot was taken.
    _sample: tuple[Ints, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.original) if self._is_list else int(self.original.shape[0])

    def take_snapshot(self) -> Self:
        data = list(self.original) if isinstance(self.original, list) else self.original
        snapshot = type(self)(data)
        if isinstance(data, np.ndarray) and data.dtype.kind in "biuf":
            rows = np.arange(0, len(self), len(self) // SNAPSHOT_ROW_COUNT + 1)
            snapshot._sample = rows, np.asarray(data[rows])
        return snapshot

    def _check_row_order(self) -> None:
        """Raise InputError if sampled rows have moved. The full array is too large to copy."""
        if self._sample is None:
            return
        rows, sampled_values = self._sample
        array = np.asarray(self.original)
        changed_rows = sampled_values[~_compare_rows(array[rows], sampled_values)][:3]
        if len(changed_rows) and all(_compare_rows(array, row).any() for row in changed_rows):
            raise InputError(
                "The array that was split has since been reordered in place.",
                "Make the splits again, after shuffling or sorting.",
            )

    def take(self, rows: Ints) -> Self:
        self._check_row_order()
        if self._is_list:
            return type(self)([self.original[row] for row in rows])
        array = self.original.tocsr() if self._is_sparse else self.original
        return type(self)(array[rows])

    def to_frame(self) -> pd.DataFrame:
        self._check_row_order()
        shapes = self.get_shapes()
        if shapes is not None:
            import geopandas

            return geopandas.GeoSeries(shapes).to_frame("geometry")
        array = self.original
        if self._is_sparse:
            hint = "Select fewer columns, or reduce the dimensionality first."
            check_limit(int(np.prod(array.shape)), MAX_DENSE_CELLS, "sparse cells", hint)
            array = array.toarray()
        if not self._is_list and array.ndim > 2:
            array = array.reshape(len(array), -1)
        return pd.DataFrame(array, copy=False)

    def get_leading_features(self, count: int) -> pd.DataFrame:
        if self._is_sparse:
            count = min(count, MAX_LEADING_SPARSE_COLUMNS)
            return pd.DataFrame(self.original.tocsr()[:, :count].toarray())
        return super().get_leading_features(count)

    def to_values(self) -> Values:
        if not self._is_list:
            return self.original
        if len(self) and np.ndim(self.original[0]):
            return np.asarray(self.original)
        # A Series preserves None, NaN and mixed types, which numpy would convert to strings.
        return pd.Series(self.original).to_numpy()

    def get_shapes(self) -> np.ndarray | ExtensionArray | None:
        if not self._is_list:
            return _to_shapes(self.original) if self.original.ndim == 1 else None
        first = next((item for item in self.original if item is not None), None)
        return _to_shapes(self.to_values()) if isinstance(first, shapely.Geometry) else None

    @property
    def _is_list(self) -> bool:
        return isinstance(self.original, list | tuple | range)

    @property
    def _is_sparse(self) -> bool:
        return hasattr(self.original, "tocsr")


class ArrowContainer(Container):
    """A pyarrow or Polars table or column. Columns are converted to pandas only when read."""

    def __init__(self, original: object) -> None:
        import narwhals.stable.v1 as narwhals

        super().__init__(original)
        self._wrapped: Any = narwhals.from_native(self.original, eager_only=True, allow_series=True)
        self.names = tuple(getattr(self._wrapped, "columns", ()))

    def take(self, rows: Ints) -> Self:
        return type(self)(self._wrapped[rows].to_native())

    def to_frame(self) -> pd.DataFrame:
        if self._geometry_names:
            import geopandas

            frame = geopandas.GeoDataFrame.from_arrow(self.original)
        else:
            frame = pd.DataFrame(self._wrapped.to_pandas())
        for name in self.names or ():
            is_attribute = name in frame and name not in self._geometry_names
            if is_attribute and self._may_round_integers(name):
                frame[name] = self._read_column(name).array
        return frame

    def to_values(self) -> Values:
        return self._wrapped.to_pandas().to_numpy()

    def get_shapes(self) -> np.ndarray | ExtensionArray | None:
        if not self._geometry_names:
            return None
        geometry_table = self.original.select(self._geometry_names[:1])
        return type(self)(geometry_table).to_frame().geometry.array

    def drop_columns(self, names: list[Hashable]) -> Self:
        names = [name for name in names if name in self]
        return type(self)(self._wrapped.drop(names).to_native()) if names else self

    def _read_column(self, name: Hashable) -> pd.Series:
        if self._may_round_integers(name):
            from splitgeo.base.arrow import to_pandas

            return to_pandas(self._wrapped[name].to_arrow()).rename(name)
        return self._wrapped[name].to_pandas()

    def _may_round_integers(self, name: Hashable) -> bool:
        """Whether the default conversion to pandas could round integers in this column."""
        column = self._wrapped[name]
        is_nullable_integer = column.dtype.is_integer() and column.null_count() > 0
        return bool(is_nullable_integer or column.dtype.is_nested())

    @cached_property
    def _geometry_names(self) -> list[str]:
        """The GeoArrow columns of a pyarrow table."""
        import pyarrow as pa

        def is_geoarrow(field: pa.Field) -> bool:
            metadata_name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
            return getattr(field.type, "extension_name", metadata_name).startswith("geoarrow.")

        fields = self.original.schema if isinstance(self.original, pa.Table) else []
        return [field.name for field in fields if is_geoarrow(field)]


def to_container(data: Any) -> Container:
    """Wrap a user's table or array in the adapter for its type.

    >>> to_container([10, 20, 30]).take(np.array([2, 0])).original
    [30, 10]
    """
    if isinstance(data, Container):
        return data
    if isinstance(data, pd.DataFrame | pd.Series):
        return PandasContainer(data)
    if _is_instance(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    if _is_instance(data, "pyarrow", "Table", "ChunkedArray"):
        return ArrowContainer(data)
    if _is_instance(data, "polars", "DataFrame", "Series"):
        return ArrowContainer(data)
    type_name = type(data).__name__
    if _is_instance(data, "xarray", "DataArray", "Dataset") and len(data.dims) > 1:
        raise InputTypeError(
            f"The data is a {type_name} with the dimensions {format_values(data.dims)}, "
            "which has no rows.",
            "Make rows from a raster with extract or chips. If the first axis does index the "
            "rows, pass .values.",
        )
    if _is_instance(data, "polars", "LazyFrame") or is_dask_frame(data):
        raise InputTypeError(
            f"The data is a lazy {type_name}, but this step needs its rows in memory.",
            "Compute it, or a sample of it, first. Only make_splits and initial_split take a Dask "
            "frame.",
        )
    if isinstance(data, list | tuple | range) or getattr(data, "shape", None):
        return ArrayContainer(data)
    raise InputTypeError(
        f"The data is a {type_name}, which has no rows.",
        "Pass a GeoDataFrame, GeoSeries, DataFrame or array; read_points opens a file.",
    )


def take_rows[Data](values: Data, rows: Ints) -> Data:
    """Return `values` at the positions `rows`, in its original type. None stays None."""
    return values if values is None else to_container(values).take(rows).original


def is_dask_frame(data: object) -> bool:
    """Whether `data` is a Dask or dask-geopandas DataFrame or Series."""
    return _is_instance(data, "dask.dataframe", "DataFrame", "Series")


def _is_instance(data: object, module_name: str, *class_names: str) -> bool:
    """`isinstance`, without importing a module that the user has not imported."""
    module = sys.modules.get(module_name)
    if module is None:
        return False
    return isinstance(data, tuple(getattr(module, name) for name in class_names))


def _compare_rows(first: np.ndarray, second: np.ndarray) -> Bools:
    """Return whether each row of `first` equals `second`, with broadcasting. NaN equals NaN."""
    is_equal = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.asarray(is_equal.reshape(len(first), -1).all(axis=1))


def _to_shapes(values: Any) -> np.ndarray | ExtensionArray | None:
    if is_geometry_dtype(values.dtype):
        return values
    if values.dtype.kind != "O":
        return None
    objects = np.asarray(values, dtype=object)
    return objects if shapely.is_valid_input(objects).all() else None
