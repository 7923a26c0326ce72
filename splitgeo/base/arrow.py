"""Converting Arrow columns to pandas without changing a value."""

import pandas as pd
import pyarrow as pa

# For columns with nulls. pandas would cast integers to float64, which rounds an 18-digit key.
NULLABLE_DTYPES = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int8(): pd.Int8Dtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint8(): pd.UInt8Dtype(),
    pa.uint16(): pd.UInt16Dtype(),
    pa.uint32(): pd.UInt32Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}


def to_pandas(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Convert `column` to a Series. Integers with nulls stay integers."""
    types_mapper = NULLABLE_DTYPES.get if column.null_count else None
    # integer_object_nulls covers integers inside lists and structs.
    return column.to_pandas(types_mapper=types_mapper, integer_object_nulls=True)
