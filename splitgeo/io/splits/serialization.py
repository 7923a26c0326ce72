"""Conversion of a `SplitState` to the columns and metadata of a split file.

A column's key, such as "role_0", "block" or "y", identifies what it stores. Its name in the file
may have a prefix, or be that of an equal data column. The metadata maps keys to names.
"""

import base64
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from splitgeo import __version__
from splitgeo.base.values import Values, is_one_column, to_column
from splitgeo.core.blocking import Blocking
from splitgeo.io import wkb
from splitgeo.io.arrow_table import (
    ArrowTable,
    get_columns,
    make_column_conflict_error,
    to_arrow,
    to_portable,
)
from splitgeo.io.formats import INTERNAL_PREFIX, Column
from splitgeo.io.splits import forms
from splitgeo.io.splits.file_formats import SplitMetadata
from splitgeo.split_state import SplitDescription, SplitState


class SplitTableBuilder:
    """Appends the columns of a split file to the data.

    Attributes:
        source: The data, `state.source_table`, in Arrow.
        prefix: The prefix of each added column.
        columns: Every column to write, by name.
        names_by_key: The name of the column that stores each key.
    """

    def __init__(self, state: SplitState, source: ArrowTable, prefix: str) -> None:
        self.state = state
        self.source = source
        self.prefix = prefix
        self.columns = get_columns(source.table)
        self.names_by_key: dict[str, str] = {}

    def add_column(self, key: str, column: Column, *, is_internal: bool = False) -> None:
        """Add a column with a value for each source row."""
        name = self.prefix + key
        if is_internal:
            name = INTERNAL_PREFIX + name
        if name in self.columns:
            raise make_column_conflict_error(name)
        self.columns[name] = column
        self.names_by_key[key] = name

    def add_values(
        self, key: str, values: Values, existing_name: object = None, *, is_internal: bool = True
    ) -> None:
        """Add a value for each row of `state.table`. Reuse column `existing_name` if equal."""
        column = to_arrow(pd.Series(values, copy=False))
        if existing_name is not None and self._has_equal_column(str(existing_name), column):
            self.names_by_key[key] = str(existing_name)
        else:
            column = forms.expand_to_source_rows(self.state, column)
            self.add_column(key, column, is_internal=is_internal)

    def build_table(self) -> ArrowTable:
        """Return all columns, with the splits' locations as the active geometry."""
        geometry_crs = self.source.geometry_crs
        locations = self.state.locations
        if locations is not None:
            name = self.names_by_key["geometry"]
            other_crs = {other: crs for other, crs in geometry_crs.items() if other != name}
            geometry_crs = {name: locations.crs} | other_crs
        return ArrowTable(pa.table(self.columns), geometry_crs, self.source.index_columns)

    def _has_equal_column(self, name: str, column: Column) -> bool:
        if name not in self.columns:
            return False
        existing = self.columns[name]
        if self.state.source_rows is not None:
            existing = existing.take(self.state.source_rows)
        existing = pa.chunked_array(to_portable(existing))
        column = pa.chunked_array(to_portable(column))
        if pa.types.is_integer(existing.type) and pa.types.is_integer(column.type):
            return np.array_equal(existing, column)  # Ignores the integer width.
        return bool(existing.equals(column))


def serialize_common_metadata(description: SplitDescription) -> SplitMetadata:
    """Return the metadata that a split file and a Dask output directory share."""
    split_indices = description.split_indices
    return {
        "written_by": f"splitgeo {__version__}",
        "scheme": description.scheme,
        "follows_time": description.facts.follows_time,
        "kind": description.kind,
        "splits": [split_indices.start, split_indices.stop, split_indices.step],
        "splits_in_scheme": description.scheme_split_count,
        "repeats": int(description.n_repeats),
        "notes": list(description.notes),
        "unit": description.unit_noun,
        "spatial": description.is_spatial,
        "buffer": description.layout.buffer,
        "trim": description.layout.trim,
    }


def serialize_state(builder: SplitTableBuilder, form: str, is_blinded: bool) -> SplitMetadata:
    """Add the splits' columns to `builder`, and return the metadata.

    With `is_blinded`, strata, draws and picks are omitted, since they may depend on the target.
    """
    state = builder.state
    plan = state.plan
    facts = state.facts
    metadata = serialize_common_metadata(state.description) | {
        "seed": None if facts.seed is None else int(facts.seed),
        "separates_times": facts.separates_times,
        "matches_domain": facts.matches_domain,
        "focus": _to_json_scalar(facts.focus),
        "features": [str(name) for name in facts.get_column_names("features")],
        "form": form,
        "rows": state.source_table.n_rows,
        "test_radius": state.layout.test_radius,
        "overlap": state.layout.overlap,
        "distance": None if state.locations is None else state.locations.distance,
    }
    _add_geometry(builder)
    if state.layout.blocking is not None:
        _add_blocks(builder, state.layout.blocking)
        metadata["blocks"] = serialize_blocking(state.layout.blocking)
    has_draws = plan.draws is not None and not is_blinded
    _add_roles(builder, form, has_draws)
    if has_draws or state.source_rows is not None or not plan.units.are_rows:
        builder.add_values("unit", plan.units.of_row, builder.names_by_key.get("block_number"))
    if not is_blinded:
        metadata |= _add_sampling_columns(builder)
    metadata["names"] = _add_variables(builder)
    metadata["columns"] = builder.names_by_key
    return metadata


def _to_json_scalar(value: object) -> object:
    """Convert a class label, or return None if JSON has no type for it."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, str | int | float) else None


def _add_geometry(builder: SplitTableBuilder) -> None:
    """Register the geometry column that has the splits' locations, or add one."""
    state = builder.state
    source = builder.source
    locations = state.locations
    if locations is None:
        return
    source_locations = state.source_table.locations
    if source_locations is not None and source_locations.source.ndim == locations.source.ndim:
        shapes = state.source_table.data.get_shapes() if source.geometry_crs else None
        if shapes is not None and np.may_share_memory(np.asarray(shapes), source_locations.source):
            builder.names_by_key["geometry"] = next(iter(source.geometry_crs))
            return
        column = wkb.encode(source_locations.source)
    else:
        column = forms.expand_to_source_rows(state, wkb.encode(locations.source))
    for name, crs in source.geometry_crs.items():
        if crs == locations.crs and source.table[name].equals(pa.chunked_array(column)):
            builder.names_by_key["geometry"] = name
            return
    if any(name.lower() == "geometry" for name in builder.columns):
        builder.add_column("geometry", column, is_internal=True)
    else:  # This column has no prefix.
        builder.columns["geometry"] = column
        builder.names_by_key["geometry"] = "geometry"


def _add_blocks(builder: SplitTableBuilder, blocking: Blocking) -> None:
    """Add each row's block name and block number."""
    lowercase_name = f"{builder.prefix}block".lower()
    matching_names = [name for name in builder.columns if name.lower() == lowercase_name]
    block_names = normalize_block_names(blocking.names)[blocking.codes]
    builder.add_values("block", block_names, max(matching_names, default=None), is_internal=False)
    builder.add_values("block_number", blocking.codes, builder.names_by_key["block"])


def _add_roles(builder: SplitTableBuilder, form: str, has_draws: bool) -> None:
    """Add the fold column and the columns of `form`."""
    state = builder.state
    if len(state) > 1 and not state.plan.is_bootstrap:
        folds = state.get_first_test_splits()
        column = pa.array(folds.astype(np.int32), mask=folds < 0)
        builder.add_column("fold", forms.expand_to_source_rows(state, column))
    if form == "wide":
        columns = forms.encode_wide_form(state)
    else:
        columns = forms.encode_long_form(state, has_draws)
    for key, column in columns.items():
        builder.add_column(key, column)


def _add_sampling_columns(builder: SplitTableBuilder) -> SplitMetadata:
    """Add the strata, bootstrap strata and pick order, and return their metadata."""
    plan = builder.state.plan
    split_indices = builder.state.split_indices
    metadata: SplitMetadata = {}
    if plan.strata is not None:
        metadata["strata"] = {"names": plan.strata.names, "binned": plan.strata.numbers is not None}
        builder.add_values("stratum", plan.strata.codes.astype(np.int16))
    if plan.draws is not None:
        unit_strata = plan.draws.strata[plan.units.of_row]
        if unit_strata.any():
            builder.add_values("unit_stratum", unit_strata, builder.names_by_key.get("stratum"))
        metadata["draws"] = {
            "seeds": plan.draws.seeds[list(split_indices)].tolist(),
            "check": forms.compute_draw_checksum(plan.draws, split_indices[0]),
        }
    if plan.picks is not None:
        ranks = np.full(plan.units.count, -1)
        ranks[plan.picks] = np.arange(len(plan.picks))
        builder.add_values("pick", ranks[plan.units.of_row])
    return metadata


def _add_variables(builder: SplitTableBuilder) -> dict[str, str | None]:
    """Add the target, groups and times, and return their original names by key."""
    state = builder.state
    variables = {"y": state.table.y, "groups": state.table.groups, "time": state.plan.times}
    original_names = {}
    for key, values in variables.items():
        if is_one_column(values):
            values = to_column(values, key)
            name = getattr(values, "name", None)
            original_names[key] = None if name is None else str(name)
            builder.add_values(key, values, name)
    return original_names


def normalize_block_names(names: np.ndarray) -> np.ndarray:
    """Convert block names to text, unless they are numbers or booleans."""
    if names.dtype.kind in "iufb":
        return names
    return np.array([str(name) for name in names], dtype=object)


def serialize_blocking(blocking: Blocking) -> SplitMetadata:
    """Return the "blocks" entry of the metadata."""
    metadata: SplitMetadata = {
        "noun": blocking.noun,
        "names": normalize_block_names(blocking.names).tolist(),
        "strays": blocking.n_strays,
        "made_from": blocking.made_from,
    }
    if blocking.draw is not None:
        outlines, crs = blocking.draw()
        compressed = zlib.compress(shapely.to_wkb(shapely.geometrycollections(outlines)), 1)
        metadata["outlines"] = base64.b64encode(compressed).decode()
        metadata["crs"] = crs and crs.to_wkt()
    return metadata
