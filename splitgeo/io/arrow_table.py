"""The Arrow table that readers and writers exchange, and its portable column types.

A portable type is one that every output format stores: an integer, float, boolean, date,
timestamp, duration or text.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyproj

from splitgeo.base.arrow import to_pandas
from splitgeo.base.errors import InputError, check_limit, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import is_geometry_dtype
from splitgeo.data.containers import to_container
from splitgeo.io import wkb
from splitgeo.io.formats import INTERNAL_PREFIX, Column

MAX_COLUMNS = 100_000
TEXT = pa.large_string()
INDEX_PREFIX = f"{INTERNAL_PREFIX}index_"
#: Names in saved metadata that differ from Arrow's own.
TYPE_NAMES = {TEXT: "text", pa.float32(): "float32", pa.float64(): "float64", pa.date32(): "date32"}
PORTABLE_TYPE_PREDICATES = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_timestamp,
    pa.types.is_date32,
    pa.types.is_duration,
)
#: Types that Arrow cannot cast to text.
UNCASTABLE_TYPE_PREDICATES = (
    pa.types.is_nested,
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_fixed_size_binary,
    pa.types.is_binary_view,
)


@dataclass(frozen=True, eq=False)
class ArrowTable:
    """An Arrow table whose geometry columns are WKB.

    Attributes:
        geometry_crs: The CRS of each geometry column. The first is the active geometry.
        index_columns: The level name of each column that was an index level.
    """

    table: pa.Table
    geometry_crs: dict[str, pyproj.CRS | None] = field(default_factory=dict)
    index_columns: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def from_data(cls, data: object) -> ArrowTable:
        """Convert any table or array. A non-default index becomes the first columns."""
        container = to_container(data)
        if container.names is None:
            column_count = int(np.prod(getattr(container.original, "shape", ())[1:]))
            check_limit(column_count, MAX_COLUMNS, "columns", "Split and save the ids only.")
        frame = container.to_frame()
        names = [str(name) for name in frame.columns]
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"The data has duplicate column names: {format_values(duplicates)}.",
                "Give each column a unique name.",
            )

        columns: dict[str, pd.Series] = {}
        index_columns: dict[str, str | None] = {}
        for level, level_name in enumerate(frame.index.names):
            if level_name is None and frame.index.equals(pd.RangeIndex(len(frame))):
                continue
            name = str(level_name)
            if level_name is None or name in names or name in index_columns:
                name = f"{INDEX_PREFIX}{level}"
            index_columns[name] = None if level_name is None else str(level_name)
            columns[name] = pd.Series(frame.index.get_level_values(level))
        columns |= {str(name): values for name, values in frame.items()}

        geometry_crs = {
            name: values.array.crs
            for name, values in columns.items()
            if is_geometry_dtype(values.dtype)
        }
        active_name = str(getattr(frame, "active_geometry_name", None))
        if active_name in geometry_crs:
            geometry_crs = {active_name: geometry_crs[active_name]} | geometry_crs
        table = pa.table({name: to_arrow(values) for name, values in columns.items()})
        return cls(table, geometry_crs, index_columns)

    def to_frame(self) -> pd.DataFrame:
        """Convert to a DataFrame, or to a GeoDataFrame if there is a geometry column."""
        import geopandas as gpd

        columns = {
            name: gpd.array.GeometryArray(wkb.decode(column), self.geometry_crs[name])
            if name in self.geometry_crs
            else to_pandas(column)
            for name, column in get_columns(self.table).items()
        }
        frame = pd.DataFrame(columns, pd.RangeIndex(len(self.table)))
        if self.index_columns:
            frame = frame.set_index(list(self.index_columns))
            frame.index.names = list(self.index_columns.values())
        active_name = next((name for name in self.geometry_crs if name in frame), None)
        return frame if active_name is None else gpd.GeoDataFrame(frame, geometry=active_name)


def get_columns(table: pa.Table) -> dict[str, Column]:
    """Return the columns of `table` by name."""
    return dict(zip(table.column_names, table.columns, strict=True))


def make_column_conflict_error(name: str) -> InputError:
    """Build the error for a data column whose `name` the split file needs."""
    return InputError(
        f"The data already has a column {name!r}, which conflicts with a column of the splits.",
        Message(t"Rename that column, or prefix the added columns with {Option('prefix', 'cv_')}."),
    )


def make_read_error(file_name: str, error: Exception, hint: str = "") -> InputError:
    """Wrap the `error` that a format's library raised for a file."""
    return InputError(
        f"{file_name} cannot be read: {str(error).split(';')[0].rstrip('.')}.",
        hint or "Check that the file is complete and that its suffix matches its format.",
    )


def to_arrow(values: pd.Series) -> Column:
    """Convert to Arrow. Values with no built-in Arrow type, such as mixed objects, become text."""
    if is_geometry_dtype(values.dtype):
        return wkb.encode(np.asarray(values))
    with suppress(pa.ArrowException, OverflowError, TypeError):
        column = pa.array(values, from_pandas=True)
        value_type = getattr(column.type, "value_type", column.type)
        if not isinstance(value_type, pa.BaseExtensionType):
            return column
    return pa.array([str(value) for value in values], TEXT, mask=values.isna().to_numpy())


def to_portable(column: Column) -> Column:
    """Convert to a portable type. Bytes become hexadecimal text, and nested values JSON."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    if any(predicate(column.type) for predicate in PORTABLE_TYPE_PREDICATES):
        return column
    if any(predicate(column.type) for predicate in UNCASTABLE_TYPE_PREDICATES):
        return pa.array([_serialize_value(value) for value in column.to_pylist()], TEXT)
    return column.cast(TEXT)


def _serialize_value(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.hex()
    return None if value is None else json.dumps(value, default=str, ensure_ascii=False)


def to_text(column: Column) -> Column:
    """Convert to text that `try_cast` restores exactly. Time zones are converted to UTC."""
    column = to_portable(column)
    if pa.types.is_duration(column.type):
        column = column.cast(pa.int64())
    elif getattr(column.type, "tz", None):
        naive_text = column.cast(pa.timestamp(column.type.unit)).cast(TEXT)
        return pc.replace_substring_regex(naive_text, "^(.+)$", r"\1Z")
    return column.cast(TEXT)


def try_cast(column: Column, data_type: pa.DataType) -> Column:
    """Cast to `data_type` if every value fits. Otherwise return `column` unchanged."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        values = column
        if column.type in (TEXT, pa.string()) and data_type != TEXT:
            is_empty = pc.equal(pc.binary_length(column), 0)
            if pc.any(is_empty).as_py():
                values = pc.if_else(is_empty, None, column)
            is_integral = pa.types.is_integer(data_type) or pa.types.is_duration(data_type)
            if is_integral and pc.any(pc.ends_with(values, ".0")).as_py():
                # pandas writes integers as 3.0 if their column has a missing value.
                values = pc.replace_substring_regex(values, r"\.0$", "")
            if pa.types.is_duration(data_type):
                values = values.cast(pa.int64())
        return values.cast(data_type)
    return column


def get_type_name(column: Column) -> str:
    """Return the name that saved metadata uses for the portable type of `column`."""
    data_type = to_portable(column[:0]).type
    return TYPE_NAMES.get(data_type, str(data_type))


def parse_type_name(name: str) -> pa.DataType:
    """Invert `get_type_name`.

    >>> parse_type_name("timestamp[us, tz=UTC]")
    TimestampType(timestamp[us, tz=UTC])
    """
    if match := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(*match.groups())
    return TEXT if name == "text" else pa.type_for_alias(name)
