"""Preventing leakage between dependent rows: the cells of one polygon, and overlapping chips."""

from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, TooFewUnitsError, warn
from splitgeo.base.tags import Facts
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.trimming import (
    OVERLAP_TOLERANCE,
    list_subsets_by_precedence,
    trim_partition,
    trim_subsets,
)
from splitgeo.data.dependence import (
    CHIP_MARKER,
    POLYGON_MARKER,
    get_chip_footprints,
    get_polygon_codes,
    get_polygon_ids,
    has_polygon_groups,
)
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations, encode_locations

POLYGON_NOTE = f"The cells of each polygon (column {POLYGON_MARKER!r}) stay on one side."
CHIP_NOTE = f"Chips (column {CHIP_MARKER!r}) that overlap another side are dropped."
CHIP_HINT = "Use blocks several chips wide to group the test rows, or a larger stride."


class Planner(Protocol):
    """The part of `Splitter` that is used here."""

    def facts(self) -> Facts: ...

    def plan(self, table: Table) -> Plan: ...


def plan_dependent_rows(splitter: Planner, table: Table) -> Plan:
    """Return `splitter.plan(table)`, constrained by the table's marker columns."""
    table = _set_polygon_groups(splitter.facts(), table)
    try:
        plan = splitter.plan(table)
    except TooFewUnitsError as error:
        if not has_polygon_groups(table):
            raise
        raise TooFewUnitsError(*error.args, POLYGON_NOTE) from None
    if plan.is_temporal:
        return plan
    if POLYGON_MARKER in table.data:
        plan = separate_polygons(plan, plan.units.table.locations)
    if CHIP_MARKER in table.data:
        plan = _separate_chips(plan)
    return plan


def _set_polygon_groups(facts: Facts, table: Table) -> Table:
    """Use the polygon ids as `groups`, if none were given and the splitter can take groups."""
    if POLYGON_MARKER not in table.data or facts.requires_groups:
        return table
    if table.groups is not None and not has_polygon_groups(table):
        return table
    return replace(table, groups=get_polygon_ids(table.data) if facts.accepts_units else None)


def separate_polygons(plan: Plan, locations: Locations | None) -> Plan:
    """Drop the training cells whose polygon or location is also held out."""
    keys = [get_polygon_codes(plan.units.table.data)]
    if locations is not None:
        keys.append(encode_locations(locations))  # Polygons that overlap share cells.
    trim = plan.layout.trim if plan.layout else "train"
    has_test_radius = plan.layout is not None and plan.layout.test_radius is not None
    result = plan
    for codes in keys:
        if plan.units.separates(codes) or has_test_radius:
            result = result.map(partial(_drop_shared_codes, codes, trim))
    if result is not plan:
        error = InputError(
            "A split has an empty subset once the rows that share a polygon "
            f"(column {POLYGON_MARKER!r}) or a location with another subset are dropped.",
            "Use groups that keep each polygon intact. To test on new periods of known "
            f"polygons, use a time scheme or drop the column {POLYGON_MARKER!r}.",
        )
        result = _require_subsets(result, plan, error)
    result.notes += (POLYGON_NOTE,)
    return result


def _drop_shared_codes(codes: Ints, trim: str, partition: Partition) -> Partition:
    """Move to `buffered` each row whose code occurs in a subset of higher precedence."""
    subsets = list_subsets_by_precedence(len(partition.validation) > 0, trim)
    is_used = np.zeros(codes.max() + 1, dtype=bool)
    for subset in subsets:
        rows = getattr(partition, subset)
        partition = trim_partition(partition, subset, rows[is_used[codes[rows]]])
        is_used[codes[getattr(partition, subset)]] = True
    return partition


def _separate_chips(plan: Plan) -> Plan:
    """Drop the training chips that overlap a held-out chip, unless the scheme already has."""
    table = plan.units.table
    layout = plan.layout
    footprints = get_chip_footprints(table)
    if footprints is table.locations and layout and (layout.overlap or layout.buffer is not None):
        return plan
    interiors = footprints.erode(OVERLAP_TOLERANCE)
    result = trim_subsets(plan, interiors, 0.0, layout.trim if layout else "train")
    error = InputError(
        "A split has an empty subset once the chips that overlap another subset are dropped.",
        CHIP_HINT,
    )
    result = _require_subsets(result, plan, error)
    dropped_fraction = 1 - result[0].n_train / plan[0].n_train
    if dropped_fraction > 0.5:
        warn(
            f"Dropping the rows that overlap a held-out chip takes {dropped_fraction:.0%} of a "
            f"split's training rows.\n{CHIP_HINT}"
        )
    result.notes += (CHIP_NOTE,)
    return result


def _require_subsets(result: Plan, original: Plan, error: InputError) -> Plan:
    """Make `result` raise `error` for a split that lacks a subset. Cheap checks run now."""
    subsets = list_subsets_by_precedence(len(original[0].validation) > 0, "train")
    result = result.map(partial(_validate_subsets, subsets, error))
    for index in range(result.eager_check_count):
        result[index]
    return result


def _validate_subsets(subsets: list[str], error: InputError, partition: Partition) -> Partition:
    if not all(map(partition.count_rows, subsets)):
        raise error
    return partition
