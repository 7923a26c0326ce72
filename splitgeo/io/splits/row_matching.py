"""Matching of the data's rows to a split file's rows: in order and by value, or by id."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from splitgeo.base.arrays import Bools, Ints
from splitgeo.base.column_names import list_location_candidates
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import describe_rows, validate_no_missing
from splitgeo.data.containers import to_container
from splitgeo.geo.locations import Locations
from splitgeo.io import wkb
from splitgeo.io.arrow_table import ArrowTable, to_arrow, to_portable, to_text, try_cast
from splitgeo.io.formats import Column
from splitgeo.io.splits.file_formats import SplitMetadata
from splitgeo.io.splits.fingerprint import find_differing_rows
from splitgeo.io.splits.location_validation import (
    find_coordinate_columns,
    find_moved_rows,
    validate_same_locations,
)

MATCH_BY_ID_HINT = Message(
    t"Pass the data that was split, or match its rows by a column with {Option('id', '...')}."
)
#: The keys of the columns that determine a row's roles.
ROLE_KEY_PATTERN = re.compile(r"(role|count)(_\d+)?|\w+_in")


def validate_same_values(saved: ArrowTable, metadata: SplitMetadata, data: object) -> None:
    """Require every saved column in `data`, with equal values. Extra columns are ignored."""
    row_count = len(to_container(data))
    if row_count != len(saved.table):
        raise InputError(
            f"The splits were saved for {format_count(len(saved.table), 'row')}, "
            f"but the data has {row_count:,}.",
            MATCH_BY_ID_HINT,
        )
    input_rows = ArrowTable.from_data(data)
    input_names = set(input_rows.table.column_names)
    saved_names = metadata["fingerprint"]["columns"]
    for name in saved_names:
        input_name = name
        if name not in input_names and name == next(iter(saved.geometry_crs), None):
            # GIS formats do not preserve the name of the geometry column.
            input_name = next(iter(input_rows.geometry_crs), name)
        if input_name not in input_names:
            if name in metadata["blind"]:
                continue
            if name in saved.geometry_crs and _has_coordinate_columns(saved, name, saved_names):
                continue
            raise InputError(f"The data lacks the saved column {name!r}.", MATCH_BY_ID_HINT)
        is_different = _compare_columns(saved, input_rows, name, input_name)
        if name in metadata["blind"]:
            is_different &= np.asarray(saved.table[name].is_valid())
        if is_different.any():
            raise InputError(
                f"This is not the data that was split, or its rows are in another order: {name!r} "
                f"differs from the file in {describe_rows(data, is_different)}.",
                MATCH_BY_ID_HINT,
            )


def _compare_columns(
    saved: ArrowTable, input_rows: ArrowTable, saved_name: str, input_name: str
) -> Bools:
    """Return the mask of differing rows. A reprojected geometry counts as equal."""
    is_different = find_differing_rows(saved, input_rows, saved_name, input_name)
    saved_crs = saved.geometry_crs.get(saved_name)
    input_crs = input_rows.geometry_crs.get(input_name)
    if saved_crs is None or input_crs is None:
        return is_different
    saved_code = saved_crs.to_epsg()
    input_code = input_crs.to_epsg()
    if (saved_code or saved_crs.name) == (input_code or input_crs.name):
        return is_different
    locations = Locations(wkb.decode_locations(input_rows.table[input_name]), input_crs)
    has_moved = find_moved_rows(saved.table[saved_name], saved_crs, locations)
    if is_different.any():
        return has_moved
    # Equal coordinates are valid only for an identity transform, such as NAD83 to WGS 84.
    if has_moved.any() and saved_code and input_code:
        raise InputError(
            f"The splits were made in {saved_crs.name}, but the data is in {input_crs.name}.",
            "Correct its CRS with set_crs(..., allow_override=True).",
        )
    return is_different


def _has_coordinate_columns(saved: ArrowTable, geometry_name: str, names: list[str]) -> bool:
    """Whether a pair of coordinate columns, which are compared too, determines the geometry."""
    if any(len(candidate) == 2 for candidate in list_location_candidates(names)):
        return True
    return find_coordinate_columns(saved, geometry_name) is not None


def _normalize_ids(column: Column, id: str) -> pd.Series:
    """Convert ids to text, so that 7, 7.0 and "7" are equal and "007" is distinct."""
    column = to_portable(column)
    if pa.types.is_floating(column.type):
        column = try_cast(pc.if_else(pc.is_nan(column), None, column), pa.int64())
    validate_no_missing(None, np.asarray(column.is_null()), Message(t"{Option('id', id)}"))
    return to_text(column).to_pandas()


def index_ids(saved: ArrowTable, metadata: SplitMetadata, id: str) -> tuple[pd.Series, Ints]:
    """Return the saved ids, and for each row the first row with its id.

    Raises:
        InputError: If an id is missing, or if rows with one id have different roles.
    """
    ids = _normalize_ids(saved.table[id], id)
    codes, unique_ids = pd.factorize(ids)
    first_rows = np.unique(codes, return_index=True)[1][codes]
    if len(unique_ids) == len(ids):
        return ids, first_rows
    for key, name in metadata["columns"].items():
        if not (ROLE_KEY_PATTERN.fullmatch(key) or (key == "unit" and "draws" in metadata)):
            continue
        values = to_text(saved.table[name]).fill_null("")
        is_different = np.asarray(pc.not_equal(values, values.take(first_rows)))
        if is_different.any():
            raise InputError(
                f"Rows with the id {ids[is_different].iloc[0]!r} in {id!r} have different roles, "
                "so that column does not determine a row's role.",
                Message(t"Use a unique id, or split with {Option('groups', id)}."),
            )
    return ids, first_rows


def match_rows_by_id(
    saved: ArrowTable, metadata: SplitMetadata, data: object, id: str, locations: Locations | None
) -> Ints | None:
    """Return a row of `saved` with the same id for each row of `data`, or None if aligned."""
    if id not in saved.table.column_names:
        raise InputError(
            Message(t"{Option('id', id)} is not a column of the file."),
            f"Its columns are: {format_values(saved.table.column_names, 25)}.",
        )
    saved_ids, first_rows = index_ids(saved, metadata, id)
    container = to_container(data)
    label = next((name for name in container.names or () if str(name) == id), id)
    input_ids = _normalize_ids(to_arrow(container.column(label, "id")), id)
    unique_rows = np.unique(first_rows)
    matches = pd.Index(saved_ids.iloc[unique_rows]).get_indexer(input_ids)
    if (matches < 0).any():
        unknown_ids = input_ids[matches < 0].unique()
        raise InputError(
            f"The file has no role for {format_count(len(unknown_ids), 'id')} in {id!r}: "
            f"{format_values(unknown_ids)}.",
            f"Drop those rows, or check their format: the file has {format_values(saved_ids, 3)}.",
        )
    unmatched_rows = unique_rows[np.bincount(matches, minlength=len(unique_rows)) == 0]
    if len(unmatched_rows):
        raise InputError(
            f"The data lacks {format_count(len(unmatched_rows), 'id')} that the file has in "
            f"{id!r}: {format_values(saved_ids.iloc[unmatched_rows])}.",
            "Pass all the rows that were split, and drop rows from each subset afterwards.",
        )

    saved_rows = unique_rows[matches]
    geometry_name = metadata["columns"].get("geometry")
    validate_same_locations(saved, geometry_name, first_rows, saved_rows, locations, data)
    if metadata["kind"] == "time" or "time" in metadata["names"]:
        _validate_same_times(saved, metadata["names"].get("time"), first_rows, saved_rows, data)
    if len(saved_ids) != len(input_ids):
        return saved_rows
    # If each id occurs equally often in both, pair its occurrences in order.
    saved_order = np.argsort(first_rows, kind="stable")
    input_order = np.argsort(saved_rows, kind="stable")
    if np.array_equal(first_rows[saved_order], saved_rows[input_order]):
        saved_rows[input_order] = saved_order
    return None if np.array_equal(saved_rows, np.arange(len(saved_rows))) else saved_rows


def _validate_same_times(
    saved: ArrowTable, time_name: str | None, first_rows: Ints, saved_rows: Ints, data: object
) -> None:
    """Reject new measurements of an id: they would inherit its role and leak future data."""
    input_table = ArrowTable.from_data(data).table
    if time_name in saved.table.column_names and time_name in input_table.column_names:
        saved_times = to_portable(saved.table[time_name])
        input_times = try_cast(to_portable(input_table[time_name]), saved_times.type)
        saved_pairs = pd.MultiIndex.from_arrays([first_rows, to_text(saved_times).to_pandas()])
        input_pairs = pd.MultiIndex.from_arrays([saved_rows, to_text(input_times).to_pandas()])
        is_new = ~input_pairs.isin(saved_pairs)
        violation = f"a {time_name!r} value that their id does not have in the file"
    else:
        saved_counts = np.bincount(first_rows, minlength=len(first_rows))
        input_counts = np.bincount(saved_rows, minlength=len(first_rows))
        is_new = (input_counts > saved_counts)[saved_rows]
        violation = "an id that occurs more often than in the file"
    if is_new.any():
        raise InputError(
            f"These splits are temporal, but {describe_rows(data, is_new)} have {violation}.",
            "Drop the new measurements, or make the splits again from all the rows.",
        )
