"""The audit and recommend commands."""

import shlex
import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import splitgeo as sg
from splitgeo.base.errors import InputError, format_values
from splitgeo.base.values import encode_values
from splitgeo.cli import inputs, reports
from splitgeo.cli.options import SourceOptions
from splitgeo.cli.shell import format_flag, format_message, print_message
from splitgeo.core.partition import BUFFERED, ROLES, TEST, TRAIN, UNUSED, VALIDATION, Partition
from splitgeo.core.plan import Plan, infer_plan_kind
from splitgeo.core.splitter import Splitter
from splitgeo.core.units import RowUnits, Units
from splitgeo.data.containers import to_container
from splitgeo.data.table import Table
from splitgeo.split_state import SplitState
from splitgeo.splits.results import Splits

if TYPE_CHECKING:
    from splitgeo.diagnostics.audit import Audit

#: The role codes for splitgeo's labels and for those of other tools.
ROLES_BY_LABEL = {role: code for code, role in enumerate(ROLES)} | {
    "training": TRAIN,
    "analysis": TRAIN,
    "testing": TEST,
    "assessment": TEST,
    "val": VALIDATION,
    "valid": VALIDATION,
    "buffer": BUFFERED,
    "": UNUSED,
}


def audit_file(
    source: SourceOptions,
    *,
    min_distance: str | None,
    fold_column: str | None,
    groups: str | None,
    outcome: str | None,
    domain: list[str] | None,
    focus: str | None,
    features: str | None,
    scheduler: str | None,
) -> Audit:
    """Audit the splits saved in the input file, or those defined by its `fold_column`."""
    if inputs.is_partitioned(source.file):
        inputs.validate_dask_options(
            fold_column=fold_column, groups=groups, outcome=outcome, domain=domain, focus=focus
        )
    elif scheduler is not None:
        raise InputError("--scheduler has no effect on a single file.", "Omit it.")
    with inputs.connect_to_cluster(scheduler):
        if fold_column is None:
            splits = inputs.replace_columns(inputs.read_saved_splits(source), outcome, groups)
        else:
            splits = _read_external_splits(source, inputs.parse_names(fold_column), outcome, groups)
        return sg.audit(
            splits,
            domain=inputs.read_domain(domain, splits._state.locations) if domain else None,
            min_distance=min_distance,
            focus=inputs.parse_class(focus, splits._state.table.y) if focus else None,
            features=None if features is None else inputs.parse_names(features),
        )


def _read_external_splits(
    source: SourceOptions, column_names: list[str], y: str | None, groups: str | None
) -> Splits:
    table = Table.from_data(inputs.read_source(source), y, groups)
    columns = [table.data.column(name, "fold_column") for name in column_names]
    partitions = [partition for column in columns for partition in _parse_partitions(column, table)]
    plan = Plan.of(partitions, RowUnits(table), kind=infer_plan_kind(partitions))
    return Splits(SplitState.from_plan(plan, f"made elsewhere, in {format_values(column_names)}"))


def _parse_partitions(column: pd.Series, table: Table) -> list[Partition]:
    """Return one partition for a column of roles, or one per value for a column of folds."""
    codes, unique_values = pd.factorize(column)
    roles = [ROLES_BY_LABEL.get(str(value).strip().lower()) for value in unique_values]
    if TRAIN not in roles:
        return _parse_folds(column, table)
    roles.append(UNUSED)  # For code -1, a missing value.
    if TEST not in roles:  # Without test rows, the validation rows are the held-out set.
        roles = [TEST if role == VALIDATION else role for role in roles]
    if None in roles or TEST not in roles:
        raise InputError(
            f"The column {column.name!r} contains {format_values(unique_values, 8)}.",
            f"A column of roles needs train and test, and may have {format_values(ROLES[2:])}.",
        )
    return [Partition.from_roles(np.array(roles)[codes])]


def _parse_folds(column: pd.Series, table: Table) -> list[Partition]:
    codes, unique_values = encode_values(column, format_flag("fold_column", column.name))
    if len(unique_values) < 2:
        raise InputError(
            f"The column {column.name!r} has only one value, {format_values(unique_values)}.",
            "Pass a column of fold labels, or of train and test labels.",
        )
    folds = Units(table, len(unique_values), codes)
    return [Partition(len(codes), folds.get_rows(np.array([fold]))) for fold in range(folds.count)]


def print_recommendation(
    source: SourceOptions,
    goal: str,
    y: str | None,
    domain: list[str] | None,
    focus: str | None,
    groups: str | None,
) -> None:
    """Print the recommended scheme for `goal`, its reason, and the command that creates it."""
    scheme = recommend_scheme(inputs.read_source(source), goal, y, domain, focus, groups)
    print_message(repr(scheme))
    arguments = vars(source) | {"goal": goal, "y": y, "focus": focus, "groups": groups}
    tokens = ["splitgeo folds", shlex.quote(str(arguments.pop("file")))]
    tokens += [format_flag(name, value) for name, value in arguments.items() if value is not None]
    tokens += [format_flag("domain", text) for text in domain or ()]
    print_message(f"\nTo make these folds:\n  {' '.join(tokens)} -o folds.gpkg")


def recommend_scheme(
    data: pd.DataFrame,
    goal: str,
    y: str | None,
    domain: list[str] | None,
    focus: str | None,
    groups: str | None,
) -> Splitter:
    """Return the recommended scheme for `goal`, and print its reason."""
    scheme = sg.recommend(
        data,
        goal=goal,
        domain=inputs.read_domain(domain, data),
        y=y,
        focus=inputs.parse_class(focus, None if y is None else to_container(data).column(y, "y")),
        groups=groups,
    )
    print_message(textwrap.fill(format_message(scheme.reason), reports.LINE_WIDTH) + "\n")
    return scheme
