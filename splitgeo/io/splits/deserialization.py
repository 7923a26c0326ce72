"""Conversion of a split file's columns and metadata to a `SplitState`. See `serialization`."""

import base64
import zlib
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import shapely

from splitgeo.base.arrays import Ints
from splitgeo.base.arrow import to_pandas
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.base.tags import Facts
from splitgeo.base.values import to_floats
from splitgeo.core.blocking import Blocking, Outlines
from splitgeo.core.draws import BootstrapDraws
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.plan import Plan
from splitgeo.core.units import RowUnits, Units
from splitgeo.data.containers import Container
from splitgeo.data.locate import find_locations
from splitgeo.data.strata import Strata
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations
from splitgeo.io import wkb
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.formats import Column
from splitgeo.io.splits import forms
from splitgeo.io.splits.file_formats import SplitMetadata
from splitgeo.split_state import SplitState


def deserialize_state(
    saved: ArrowTable,
    metadata: SplitMetadata,
    data: object,
    saved_rows: Ints | None = None,
    locations: Locations | None = None,
) -> SplitState:
    """Restore the splits of a file on `data`.

    Args:
        saved: The file's table.
        metadata: The file's metadata.
        data: The table to split.
        saved_rows: The row of `saved` for each row of `data`, or None if they are aligned.
        locations: Locations to use in place of the file's geometry, if it has one.
    """
    columns = {key: saved.table[name] for key, name in metadata["columns"].items()}
    if saved_rows is not None:
        columns = {key: column.take(saved_rows) for key, column in columns.items()}
    container = Table.from_data(data).data
    if "geometry" in columns:
        if not locations:
            crs = saved.geometry_crs[metadata["columns"]["geometry"]]
            source = wkb.decode_locations(columns["geometry"])
            locations = Locations(source, crs, index=container.index)
        locations = replace(locations, distance=metadata["distance"])
    else:
        locations = find_locations(data)
    variables = {
        key: _restore_variable(key, columns[key], metadata, container) for key in metadata["names"]
    }
    has_extra_rows = saved_rows is not None and len(saved_rows) > len(saved.table)
    if has_extra_rows and _find_data_column("y", metadata, container) is None:
        variables.pop("y", None)  # The saved target does not apply to the extra rows.

    source_table = Table(container, variables.get("y"), variables.get("groups"), locations)
    table = source_table
    times = variables.get("time")
    source_rows = None
    if "unit" in columns and columns["unit"].null_count:  # The splits come from `resplit`.
        source_rows = np.flatnonzero(columns["unit"].is_valid())
        table = source_table.take(source_rows)
        if times is not None:
            times = times.iloc[source_rows]
        if "geometry" in columns and columns["geometry"].null_count:
            # Only the inner scheme had locations.
            source_table = replace(source_table, locations=None)
        columns = {key: column.take(source_rows) for key, column in columns.items()}

    plan = _restore_plan(columns, metadata, table, is_aligned=saved_rows is None)
    plan.times = None if times is None else pd.Index(times)
    facts = Facts(
        follows_time=metadata.get("follows_time", times is not None),
        separates_times=metadata.get("separates_times", False),
        matches_domain=metadata.get("matches_domain", False),
        focus=metadata.get("focus"),
        seed=metadata["seed"],
    )
    return SplitState(
        plan,
        metadata["scheme"],
        range(*metadata["splits"]),
        source_table,
        source_rows,
        blinded_columns=tuple(metadata["blind"]),
        facts=facts.reading("features", metadata.get("features", [])),
    )


def _restore_plan(
    columns: forms.Columns, metadata: SplitMetadata, table: Table, is_aligned: bool
) -> Plan:
    """Build the plan on `table`. `is_aligned` says that its rows are the file's, in order."""
    unit_codes = _to_codes(columns["unit"]) if "unit" in columns else np.arange(table.n_rows)
    units = Units(table, int(unit_codes.max()) + 1, unit_codes, metadata["unit"])
    draws = _restore_draws(columns, metadata, units) if "draws" in metadata else None
    if metadata["form"] == "wide":
        build = forms.decode_wide_form(columns, range(*metadata["splits"]))
    else:
        build = forms.decode_long_form(columns, units, draws)
    if metadata["unit"] == "row":
        if units.count < table.n_rows:  # An id repeats in the data, so the units are groups.
            units = Units(table, units.count, unit_codes)
        else:
            units = RowUnits(table)
            draws = draws if is_aligned else None

    plan = Plan(metadata["splits_in_scheme"], build, units, metadata["kind"], metadata["repeats"])
    plan.draws = draws
    plan.notes = tuple(metadata["notes"])
    if "strata" in metadata and table.y is not None:
        target = to_floats(table.y) if metadata["strata"]["binned"] else None
        plan.strata = Strata(_to_codes(columns["stratum"]), metadata["strata"]["names"], target)
    if "pick" in columns:
        ranks, first_rows = np.unique(_to_codes(columns["pick"]), return_index=True)
        picked_rows = first_rows[ranks >= 0]
        plan.picks = picked_rows if units.are_rows else units.of_row[picked_rows]
    if metadata["spatial"]:
        blocking = None
        if "blocks" in metadata:
            blocking = deserialize_blocking(metadata["blocks"], _to_codes(columns["block_number"]))
        plan.layout = SpatialLayout(
            table.locations,
            blocking,
            metadata["buffer"],
            metadata["test_radius"],
            metadata["trim"],
            metadata.get("overlap", False),
        )
    return plan


def _to_codes(column: Column) -> Ints:
    codes = column.cast(pa.int64())
    if codes.null_count:
        raise ValueError("a unit, block or stratum value is missing")
    return np.array(codes)


def _find_data_column(key: str, metadata: SplitMetadata, container: Container) -> object:
    """Return the label in `container` of the column saved for `key`, or None."""
    labels = {str(label): label for label in container.names or ()}
    return labels.get(metadata["columns"].get(key))


def _restore_variable(
    key: str, column: Column, metadata: SplitMetadata, container: Container
) -> pd.Series:
    """Return the target, groups or times. The data has priority, since `column` may be blinded."""
    label = _find_data_column(key, metadata, container)
    if label is not None:
        return container.column(label, key)
    values = to_pandas(column).rename(metadata["names"][key])
    return values if container.index is None else values.set_axis(container.index)


def _restore_draws(columns: forms.Columns, metadata: SplitMetadata, units: Units) -> BootstrapDraws:
    split_indices = range(*metadata["splits"])
    strata = np.zeros(units.count, np.intp)
    if "unit_stratum" in columns:
        strata[units.of_row] = _to_codes(columns["unit_stratum"])
    seeds = np.zeros(metadata["splits_in_scheme"], np.int64)
    seeds[list(split_indices)] = metadata["draws"]["seeds"]
    draws = BootstrapDraws(strata, seeds)
    if forms.compute_draw_checksum(draws, split_indices[0]) != metadata["draws"]["check"]:
        raise InputError(
            "The seeds in the file do not reproduce the saved resamples.",
            Message(
                t"If its columns were not edited, save it again in the original environment, with "
                t"{Option('form', 'wide')}."
            ),
        )
    return draws


def deserialize_blocking(metadata: SplitMetadata, codes: Ints) -> Blocking:
    """Invert `serialize_blocking`. `codes` is each row's block number."""
    has_text_names = isinstance(metadata["names"][0], str)
    names = np.array(metadata["names"], dtype=object if has_text_names else None)
    load_outlines = None
    if "outlines" in metadata:
        load_outlines = partial(_decode_outlines, metadata["outlines"], metadata["crs"])
    # Files of release 0.1 have no "made_from". Blocks with outlines depend on location only.
    made_from = metadata.get("made_from", None if load_outlines is None else ())
    if made_from is not None:
        made_from = tuple(made_from)
    return Blocking(codes, names, metadata["noun"], load_outlines, metadata["strays"], made_from)


def _decode_outlines(encoded: str, crs: str | None) -> Outlines:
    collection = shapely.from_wkb(zlib.decompress(base64.b64decode(encoded)))
    return shapely.get_parts(collection), pyproj.CRS(crs) if crs else None
