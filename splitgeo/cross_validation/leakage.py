"""Checks that no test row reaches a fit: through its location, or through an evaluation set."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, format_count, warn
from splitgeo.base.values import Values
from splitgeo.cross_validation.constraints import ROW_SPLITTERS
from splitgeo.cross_validation.fitting import FitSpec, is_per_row
from splitgeo.data.containers import Container, to_container
from splitgeo.geo.locations import encode_locations
from splitgeo.split_state import SplitState

#: The fraction of test rows that may share a location with a training row.
MAX_SHARED_FRACTION = 0.1
#: The minimum number of distinct fractional values in a column that identifies rows.
MIN_KEY_VALUES = 12
#: With discrete features, an independent evaluation set of n rows passes the subset test with
#: probability at most 0.81**n for Poisson cell counts. That is under 1e-9 from this size.
MIN_CONCLUSIVE_SUBSET_ROWS = 100
#: The `fit` parameters that hold validation features, each with that of the matching targets.
TARGET_PARAMETERS = {"X_val": "y_val", "eval_X": "eval_y"}
#: The `fit` parameters that hold one or more (X, y) pairs.
PAIR_PARAMETERS = ("eval_set", "validation_data")
#: The results of matching a row of X against an evaluation set, in order of certainty.
NO_MATCH, POSSIBLE_COPY, COPY = range(3)


def measure_location_leakage(state: SplitState) -> float | None:
    """The fraction of a plain splitter's test rows at a training location, if over the limit."""
    is_plain = state.scheme.partition("(")[0] in ROW_SPLITTERS and state.plan.units.are_rows
    if (
        not is_plain
        or state.source_table.groups is not None
        or state.source_table.locations is None
    ):
        return None
    codes = encode_locations(state.source_table.locations)
    location_count = codes.max() + 1
    if location_count == len(codes) or state.is_temporal:
        return None
    shared_count = 0
    test_count = 0
    for split in map(state.get_source_partition, state.split_indices):
        is_trained = np.zeros(location_count, dtype=bool)
        is_trained[codes[split.train]] = True
        shared_count += int(is_trained[codes[split.scored]].sum())
        test_count += len(split.scored)
    fraction = shared_count / test_count
    return fraction if fraction > MAX_SHARED_FRACTION else None


def validate_locations(state: SplitState) -> None:
    """Raise InputError if a plain splitter trains on too many of its test rows' locations."""
    fraction = measure_location_leakage(state)
    if fraction is not None:
        raise InputError(
            f"Under {state.scheme}, {fraction:.0%} of the test rows share a location with a "
            f"training row. Above {MAX_SHARED_FRACTION:.0%}, the score does not apply to new "
            "locations.",
            "Pass groups= with each row's plot, or an integer cv, to keep each location in one "
            "fold. To score these splits as they are, pass allow_leakage=True.",
        )


def validate_evaluation_sets(
    spec: FitSpec, state: SplitState, y: Values, *, has_locked_rows: bool
) -> None:
    """Raise InputError if an evaluation set in `spec.params` contains a held-out row.

    If the match could be a coincidence, only warn.

    Args:
        spec: The model's X and arguments to `fit`.
        state: The splits.
        y: The target as given, since `spec.target` masks that of locked rows.
        has_locked_rows: Whether X and y have the locked rows, rather than placeholders.
    """
    row_count = state.source_table.n_rows
    for name, features, targets in _iterate_evaluation_sets(spec):
        is_locked = ~np.isin(np.arange(row_count), state.fit_rows)
        is_held_out = is_locked.copy()
        for split in map(state.get_source_partition, state.split_indices):
            is_held_out[split.scored] = True
        rows = np.flatnonzero(~is_locked | has_locked_rows)
        evaluation_set = to_container(features)
        target_pair = pd.Series(np.ravel(y)[rows]), pd.Series(np.ravel(targets))
        matches = np.full(row_count, NO_MATCH)
        matches[rows] = _match_rows(to_container(spec.X).take(rows), evaluation_set, target_pair)
        if not has_locked_rows:
            source_matches = _match_rows(state.source_table.data, evaluation_set, None)
            matches[is_locked] = source_matches[is_locked]
        hint = (
            "Take the evaluation set from rows that are not in X, or use the model's own "
            "validation_fraction."
        )
        copy_count = int(np.count_nonzero(matches[is_held_out] == COPY))
        if copy_count:
            raise InputError(
                f"params[{name!r}] contains {format_count(copy_count, 'test row')}, which would "
                "control early stopping and then be scored.",
                hint,
            )
        possible_count = int(np.count_nonzero(matches[is_held_out] == POSSIBLE_COPY))
        if possible_count:
            warn(
                f"params[{name!r}] has the values of {format_count(possible_count, 'test row')}. "
                f"If they are copies rather than coincidences, the score is optimistic. {hint}"
            )


def _iterate_evaluation_sets(spec: FitSpec) -> Iterator[tuple[str, Any, Any]]:
    """The parameter name, features and targets of each set that is passed whole to every fit."""
    for name, value in spec.params.items():
        parameter = name.rpartition("__")[2]
        if value is None or is_per_row(value, len(spec.target.y)):
            continue
        if parameter in PAIR_PARAMETERS:
            pairs = value if isinstance(value[0], list | tuple) and len(value[0]) <= 3 else [value]  # type: ignore[index]
            yield from ((name, pair[0], pair[1]) for pair in pairs)  # type: ignore[attr-defined]
        elif parameter in TARGET_PARAMETERS:
            targets = spec.params.get(name.removesuffix(parameter) + TARGET_PARAMETERS[parameter])
            if isinstance(value, tuple) and isinstance(targets, tuple):
                yield from ((name, *pair) for pair in zip(value, targets, strict=True))
            elif targets is not None:
                yield name, value, targets


def _match_rows(
    data: Container, evaluation_set: Container, targets: tuple[pd.Series, pd.Series] | None
) -> Ints:
    """Classify each row of `data` as NO_MATCH, POSSIBLE_COPY or COPY, using `targets` if given."""
    data_table = data.get_features()
    set_table = evaluation_set.get_features()
    if data.names and evaluation_set.names and set(set_table) <= set(data_table):
        data_table = data_table[set_table.columns]
    matches = np.full(len(data), NO_MATCH)
    data_columns = [column for _, column in data_table.items()]
    set_columns = [column for _, column in set_table.items()]
    if targets is not None:
        data_targets, set_targets = targets
        data_columns.append(data_targets)
        set_columns.append(set_targets)
        # A pipeline's last step takes transformed features, but distinct targets identify rows.
        if _is_key(data_targets) and set_targets.isin(data_targets).all():
            is_conclusive = _is_key(set_targets.drop_duplicates())
            is_match = data_targets.isin(set_targets).to_numpy()
            matches[is_match] = COPY if is_conclusive else POSSIBLE_COPY
    if len(data_columns) != len(set_columns):
        return matches
    data_keys = _hash_rows(data_columns)
    set_keys = _hash_rows(set_columns)
    is_match = data_keys.isin(set_keys).to_numpy()
    is_first = ~data_keys.duplicated().to_numpy()
    if any(_is_key(column[is_first]) for column in data_columns):
        matches[is_match] = COPY
        return matches
    # With discrete features, an independent row can equal a row of X. It equals a row that occurs
    # once in X with probability at most 1/e, so a majority of those suggests a subset of X.
    singletons = data_keys.drop_duplicates(keep=False)
    if set_keys.isin(data_keys).all() and set_keys.isin(singletons).mean() > 1 / 2:
        is_conclusive = len(set_keys) >= MIN_CONCLUSIVE_SUBSET_ROWS or set_keys.equals(data_keys)
        match = COPY if is_conclusive else POSSIBLE_COPY
        matches[is_match] = np.maximum(matches[is_match], match)
    return matches


def _is_key(column: pd.Series) -> bool:
    """Whether it holds many distinct fractional values and no duplicate, so identifies rows."""
    is_fractional = column.dtype.kind == "f" and (column % 1 > 0).any()
    return bool(is_fractional and len(column) >= MIN_KEY_VALUES and column.is_unique)


def _hash_rows(columns: list[pd.Series]) -> pd.Series:
    """A hash of each row, which a cast to float32 does not change."""
    arrays = [
        column.to_numpy(np.float32, na_value=np.nan)
        if column.dtype.kind in "biuf"
        else column.astype(str).to_numpy()
        for column in columns
    ]
    return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(arrays))), index=False)
