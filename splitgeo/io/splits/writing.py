"""The implementation of `Splits.to_file` for a single file, including blinding."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splitgeo.base.arrays import Bools
from splitgeo.base.atomic import validate_output_path
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.io.arrow_table import INDEX_PREFIX, ArrowTable, to_portable, try_cast
from splitgeo.io.formats import INTERNAL_PREFIX, Column, is_internal_column
from splitgeo.io.splits.file_formats import FORMATS_BY_SUFFIX, write_split_file
from splitgeo.io.splits.fingerprint import compute_fingerprint
from splitgeo.io.splits.forms import resolve_form
from splitgeo.io.splits.location_validation import find_coordinate_columns
from splitgeo.io.splits.row_matching import index_ids
from splitgeo.io.splits.serialization import SplitTableBuilder, serialize_state
from splitgeo.split_state import SplitState, build_block_table


def save_split_state(
    state: SplitState,
    path: str | PathLike[str],
    *,
    id: str | None = None,
    blind: str | Sequence[str] | None = None,
    form: str = "auto",
    overwrite: bool = False,
    prefix: str = "",
    arrow_table: ArrowTable | None = None,
) -> None:
    """Write `state` and its data to `path`. The options are those of `Splits.to_file`.

    `arrow_table` is the data in Arrow, if the caller already has it.
    """
    path = validate_output_path(path, FORMATS_BY_SUFFIX, overwrite)
    form = resolve_form(state, form)
    data = state.source_table.data
    # `column` raises InputError for an unknown name.
    if id is not None:
        data.column(id, "id")
        id = str(id)
    blinded_names = []
    if blind is not None:
        for name in [blind] if np.isscalar(blind) else blind:
            data.column(name, "blind")
            blinded_names.append(str(name))

    builder = SplitTableBuilder(state, arrow_table or ArrowTable.from_data(data), prefix)
    data_names = builder.source.table.column_names
    metadata = serialize_state(builder, form, is_blinded=bool(blinded_names))
    if blinded_names:
        blinded_names = _blind_columns(builder, blinded_names, id)
    metadata["id"] = id
    metadata["blind"] = list(dict.fromkeys([*blinded_names, *state.blinded_columns]))
    metadata["added"] = [name for name in builder.columns if name not in data_names]
    rows = builder.build_table()
    if id is not None:
        index_ids(rows, metadata, id)  # Raises if the ids do not determine the roles.
    # An unnamed index is not hashed, since few formats preserve it.
    hashed_names = [name for name in data_names if not name.startswith(INDEX_PREFIX)]
    fingerprint = compute_fingerprint(rows, hashed_names)
    metadata["fingerprint"] = {"columns": hashed_names, "sha256": fingerprint}
    blocks = None
    if state.layout.blocking is not None and path.suffix.lower() == ".gpkg":
        block_table = build_block_table(state, by_role=len(state) == 1).reset_index(drop=True)
        if not state.locations:
            block_table = block_table.drop(columns="geometry")
        blocks = ArrowTable.from_data(block_table)
    write_split_file(path, rows, metadata, blocks, overwrite)


def _blind_columns(builder: SplitTableBuilder, names: list[str], id: str | None) -> list[str]:
    """Set the columns `names` and their copies to null in the test rows.

    Returns:
        The names of the blinded data columns.
    """
    source = builder.source
    columns = builder.columns
    required_names = _list_required_columns(builder, id)
    # Internal columns of an earlier split file, such as strata, can reveal the target.
    leaking_names = [
        name
        for name in source.table.column_names
        if is_internal_column(name)
        if name not in source.geometry_crs and name not in source.index_columns
    ]
    for name in names:
        copy_names = [
            other
            for other, column in columns.items()
            if other == name
            or (other not in source.geometry_crs and _is_copy(column, columns[name]))
        ]
        if not required_names.isdisjoint(copy_names):
            raise InputError(
                Message(
                    t"{Option('blind', name)} would withhold the ids, locations, blocks, groups "
                    t"or times that the splits depend on."
                ),
                "Pass the target, or other measurements.",
            )
        leaking_names += copy_names
        leaking_names += [other for other, level in source.index_columns.items() if level == name]

    masked_names = set(leaking_names)
    target_name = builder.names_by_key.get("y", "")
    if target_name.startswith(INTERNAL_PREFIX):  # The target was passed as an array.
        masked_names.add(target_name)
    is_blinded = _get_blinded_row_mask(builder.state)
    indices = pa.array(np.arange(len(is_blinded)), mask=is_blinded)
    for name in masked_names:
        column = columns[name]
        if pa.types.is_dictionary(column.type):  # The dictionary would reveal test-only classes.
            column = column.cast(column.type.value_type)
        columns[name] = column.take(indices)
    blinded_names = dict.fromkeys([*names, *leaking_names])
    return [name for name in blinded_names if name in source.table.column_names]


def _list_required_columns(builder: SplitTableBuilder, id: str | None) -> set[str | None]:
    """Return the columns that define the splits, or from which such columns were derived."""
    blocking = builder.state.layout.blocking
    block_sources = () if blocking is None else blocking.made_from
    if block_sources is None:
        raise InputError(
            "These splits come from a file that does not record which columns defined their "
            "blocks, so the blocks could reveal blinded values.",
            "Make the splits again from the data, and save those.",
        )
    rows = builder.build_table()
    coordinate_names = find_coordinate_columns(rows, next(iter(rows.geometry_crs), None)) or ()
    split_names = [name for key, name in builder.names_by_key.items() if key != "y"]
    return {id, *rows.geometry_crs, *coordinate_names, *split_names, *block_sources}


def _is_copy(candidate: Column, original: Column) -> bool:
    """Whether the columns are equal wherever both are non-null, and not constant there."""
    for rows in slice(100), slice(None):  # Nearly every column differs in its first rows.
        values = to_portable(original[rows])
        candidate_values = try_cast(to_portable(candidate[rows]), values.type)
        if candidate_values.type != values.type:
            return False
        if not pc.all(pc.equal(values, candidate_values), min_count=0).as_py():
            return False
    return bool(pc.count_distinct(values.filter(candidate_values.is_valid())).as_py() > 1)


def _get_blinded_row_mask(state: SplitState) -> Bools:
    """Select the test rows and, after `resplit`, all rows outside it, such as outer test rows."""
    is_blinded = np.ones(state.source_table.n_rows, dtype=bool)
    is_blinded[slice(None) if state.source_rows is None else state.source_rows] = False
    for split_index in state.split_indices:
        is_blinded[state.get_source_partition(split_index).test] = True
    for split_index in state.split_indices:
        if is_blinded[state.get_source_partition(split_index).train].any():
            raise InputError(
                Message(
                    t"{Option('blind')} withholds the values of test rows, but these test rows are "
                    t"also training rows."
                ),
                "Use it on one holdout, and make folds of its training rows afterwards.",
            )
    return is_blinded
