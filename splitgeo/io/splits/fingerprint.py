"""Hashing and comparison of column values, independent of their types and file format."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splitgeo.base.arrays import Bools
from splitgeo.io import wkb
from splitgeo.io.arrow_table import TEXT, ArrowTable, to_portable, to_text, try_cast
from splitgeo.io.formats import Column

#: Text files keep 15 digits of a number, and some parsers get the last of those wrong.
RELATIVE_TOLERANCE = 1e-12
#: Small enough for the temporary arrays to stay in the CPU cache.
ROWS_PER_BATCH = 4096
MICROSECONDS_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0}


def compute_fingerprint(rows: ArrowTable, names: Iterable[str]) -> str:
    """Return the SHA-256 of the columns `names`. It is part of the file format: never change it."""
    digest = hashlib.sha256()
    for name in names:
        column = rows.table[name]
        if name in rows.geometry_crs:
            values = wkb.compute_bounds(column)
        else:
            values = _canonicalize(to_portable(column))
        if isinstance(values, np.ndarray):
            for start in range(0, len(values), ROWS_PER_BATCH):
                digest.update(_round_floats(values[start : start + ROWS_PER_BATCH]).data)
        else:
            text = pa.chunked_array(values).combine_chunks()
            _, offset_buffer, data_buffer = text.buffers()
            offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, 8 * text.offset)
            digest.update(np.diff(offsets).astype("<i8").data)
            digest.update(data_buffer[int(offsets[0]) : int(offsets[-1])] if data_buffer else b"")
    return digest.hexdigest()


def _round_floats(values: np.ndarray) -> np.ndarray:
    """Round non-integers to float32, and give zero and NaN one bit pattern each."""
    with np.errstate(over="ignore"):
        values = np.where(values == np.floor(values), values, values.astype(np.float32))
    values += 0.0  # Turns -0.0 into 0.0.
    values[np.isnan(values)] = np.nan
    return np.ascontiguousarray(values, "<f8")


def find_differing_rows(
    saved: ArrowTable, input_rows: ArrowTable, saved_name: str, input_name: str
) -> Bools:
    """Return the mask of rows in which column `saved_name` differs from column `input_name`."""
    saved_column = saved.table[saved_name]
    input_column = input_rows.table[input_name]
    if saved_column.equals(input_column):
        return np.zeros(len(saved_column), dtype=bool)
    if saved_name in saved.geometry_crs:
        if input_name not in input_rows.geometry_crs:
            input_column = wkb.from_wkt(to_text(input_column))
        is_close = _is_close(wkb.compute_bounds(saved_column), wkb.compute_bounds(input_column))
        return ~np.asarray(is_close.all(axis=1))

    saved_column = to_portable(saved_column)
    input_column = to_portable(input_column)
    if pa.float32() in (saved_column.type, input_column.type):
        saved_column = try_cast(saved_column, pa.float32())
        input_column = try_cast(input_column, pa.float32())
    elif saved_column.type == TEXT:
        saved_column = try_cast(saved_column, input_column.type)
    elif input_column.type == TEXT:
        input_column = try_cast(input_column, saved_column.type)
    saved_values = _canonicalize(saved_column)
    input_values = _canonicalize(input_column)
    if isinstance(saved_values, np.ndarray) and isinstance(input_values, np.ndarray):
        return ~_is_close(saved_values, input_values)
    saved_text = to_text(saved_column).fill_null("")
    input_text = to_text(input_column).fill_null("")
    return np.asarray(pc.not_equal(saved_text, input_text))


def _is_close(left: np.ndarray, right: np.ndarray) -> Bools:
    """Compare integers exactly, and other values within `RELATIVE_TOLERANCE`."""
    are_integers = (left == np.floor(left)) & (right == np.floor(right))
    is_close = np.isclose(left, right, rtol=RELATIVE_TOLERANCE, atol=1e-15, equal_nan=True)
    return np.where(are_integers, left == right, is_close)


def _canonicalize(column: Column) -> Column | np.ndarray:
    """Convert a portable column to floats with NaN for null, or to text with "" for null."""
    if column.type == TEXT:
        return column.fill_null("")
    if pa.types.is_integer(column.type):
        numbers = try_cast(column, pa.float64())
        if numbers.type == column.type:  # float64 would round these integers.
            return to_text(column).fill_null("")
        return numbers.to_numpy(zero_copy_only=False)
    scale = 1.0
    if pa.types.is_temporal(column.type):
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("s"))
        unit = column.type.unit
        column = column.cast(pa.int64())
        if unit == "ns":
            column = pc.divide(column, 1000)
        else:
            scale = MICROSECONDS_PER_UNIT[unit]
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) * scale
