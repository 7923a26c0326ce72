"""The implementation of `read_splits` for a single file."""

from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa

from splitgeo.base.atomic import validate_input_path
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.data.locate import find_locations
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.splits.deserialization import deserialize_state
from splitgeo.io.splits.file_formats import SplitMetadata, make_corrupt_file_error, read_split_file
from splitgeo.io.splits.fingerprint import compute_fingerprint
from splitgeo.io.splits.location_validation import (
    find_moved_rows,
    read_saved_location_columns,
    validate_buffer,
)
from splitgeo.io.splits.row_matching import match_rows_by_id, validate_same_values
from splitgeo.split_state import SplitState


def load_split_state(path: str | PathLike[str], data: object, id: str | None) -> SplitState:
    """Read a split file and match its rows to `data`. The parameters are as in `read_splits`."""
    path = validate_input_path(path)
    split_file = read_split_file(path)
    if split_file is None:
        raise InputError(
            f"{path.name} contains no splits saved by splitgeo.",
            Message(
                t"Saving a split file from another program can drop its metadata. For folds made "
                t"elsewhere, use {Option('fold_column', python='Splits.from_indices')}."
            ),
        )
    saved, metadata = split_file
    try:
        id = metadata["id"] if id is None else str(id)
        _validate_integrity(path, saved, metadata, id)
        if data is None:
            data = _extract_data(saved, metadata)
        elif id is None:
            validate_same_values(saved, metadata, data)
        else:
            return _restore_by_id(saved, metadata, data, id)
        return deserialize_state(saved, metadata, data)
    except InputError:
        raise
    except (pa.ArrowException, ValueError, LookupError) as error:
        cause = f"its columns do not match its metadata ({error})"
        raise make_corrupt_file_error(path, cause) from error


def _restore_by_id(saved: ArrowTable, metadata: SplitMetadata, data: object, id: str) -> SplitState:
    """Restore the splits on `data`, whose rows may be reordered, repeated or slightly moved."""
    geometry_name = metadata["columns"].get("geometry")
    # If the scheme used other locations than the data's geometry, that geometry is not compared.
    has_separate_geometry = geometry_name in metadata["added"] and len(saved.geometry_crs) > 1
    locations = None if has_separate_geometry else find_locations(data)
    locations = locations or read_saved_location_columns(saved, geometry_name, data)
    saved_rows = match_rows_by_id(saved, metadata, data, id, locations)
    if locations is None or metadata["buffer"] is None:
        return deserialize_state(saved, metadata, data, saved_rows, locations)

    column = saved.table[geometry_name]
    if saved_rows is not None:
        column = column.take(saved_rows)
    if not find_moved_rows(column, saved.geometry_crs[geometry_name], locations).any():
        # Use the saved geometry: in another CRS, distances could fall just below the buffer.
        return deserialize_state(saved, metadata, data, saved_rows)
    state = deserialize_state(saved, metadata, data, saved_rows, locations)
    validate_buffer(state)
    return state


def _validate_integrity(
    path: Path, saved: ArrowTable, metadata: SplitMetadata, id: str | None
) -> None:
    """Check the row count and the required columns and, if `id` is None, the fingerprint."""
    if len(saved.table) != metadata["rows"]:
        cause = f"it has {len(saved.table):,} of the {metadata['rows']:,} rows saved"
        raise make_corrupt_file_error(path, cause)
    hashed_names = metadata["fingerprint"]["columns"] if id is None else []
    saved_names = set(saved.table.column_names)
    for name in [*metadata["columns"].values(), *hashed_names]:
        if name not in saved_names:
            raise make_corrupt_file_error(path, f"column {name!r} is missing")
    if id is None and compute_fingerprint(saved, hashed_names) != metadata["fingerprint"]["sha256"]:
        id_hint = Option("", python=', or match its rows by id="..."')
        raise InputError(
            f"The rows of {path.name} have been changed or sorted since it was saved.",
            Message(t"Use the unedited file{id_hint}."),
        )


def _extract_data(saved: ArrowTable, metadata: SplitMetadata) -> pd.DataFrame:
    """Return the file's table without the added columns, except an added geometry."""
    added_names = set(metadata["added"]) - {metadata["columns"].get("geometry")}
    table = saved.table.drop_columns(list(added_names.intersection(saved.table.column_names)))
    return ArrowTable(table, saved.geometry_crs, saved.index_columns).to_frame()
