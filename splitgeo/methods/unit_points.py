"""Conversion from rows to units, for the methods that split by feature distance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_count
from splitgeo.core.units import Units
from splitgeo.data.features import convert_feature, select_features

type StartRows = int | Sequence[int] | None


def parse_start_rows(start: StartRows, n_rows: int | None = None) -> list[int]:
    """Validate a `start` option, and return it as a list of distinct row positions."""
    if start is None:
        return []
    rows = list(np.atleast_1d(np.array(start, dtype=object)))
    for row in rows:
        check_count("start", row, minimum=0, maximum=None if n_rows is None else n_rows - 1)
    if not rows or len(set(rows)) < len(rows):
        option = Option("start", rows, python=f"start=[{format_values(rows)}]")
        count = format_count(len(rows), "position")
        raise InputError(
            Message(t"{option} has {count}, {len(set(rows))} of them distinct."),
            "Pass one or more row positions, each once, or omit start.",
        )
    return [int(row) for row in rows]


def order_units(units: Units, start: StartRows = None) -> tuple[Ints, list[int]]:
    """Return the units sorted by first row, which breaks ties, and `start` as indices into them."""
    rows = parse_start_rows(start, units.table.n_rows)
    if units.are_rows:
        return np.arange(units.count), rows
    order = np.argsort(units.first_rows)
    start_indices = np.argsort(order)[units.of_row[rows]]
    return order, list(dict.fromkeys(start_indices.tolist()))


def aggregate_features(units: Units, features: object) -> pd.DataFrame:
    """Return a row for each unit, with the means of numeric features and the modes of others."""
    frame = select_features(units.table, features)
    if units.are_rows:
        return frame
    columns = []
    for _, values in frame.items():
        numbers = convert_feature(values)
        if numbers is not None:
            columns.append(units.mean(numbers))
        else:
            codes, names = pd.factorize(values)
            columns.append(pd.Categorical.from_codes(units.mode(codes), list(names)))
    # Label units by their first rows, so that error messages name rows of the user's data.
    labels = frame.index[units.first_rows]
    return pd.DataFrame(dict(enumerate(columns)), labels).set_axis(frame.columns, axis=1)
