"""Messages for an audit's statistics: the leaks and the advice, each with its remedy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from splitgeo.base.errors import format_count, format_values
from splitgeo.base.messages import Message, Option, join_messages
from splitgeo.data.dependence import POLYGON_MARKER
from splitgeo.geo.lengths import format_length
from splitgeo.split_state import SplitState

MAX_BUFFERED_FRACTION = 1 / 3
MAX_FOLD_SIZE_RATIO = 2
#: A shift in the target is reported only if it exceeds this many standard errors.
MIN_SHIFT_Z_SCORE = 4


class ShiftRule(NamedTuple):
    """When to report a column of the audit table that measures a shift in the target.

    Attributes:
        min_shift: The smallest shift that matters in practice.
        row_std: The standard error of the shift for a test set of one row.
    """

    column: str
    min_shift: float
    row_std: float
    template: str


SHIFT_RULES = (
    ShiftRule(
        column="share_shift",
        min_shift=0.15,
        row_std=0.5,
        template="a class's test fraction is up to {:.2f} off its fraction of all rows",
    ),
    ShiftRule(
        column="mean_shift",
        min_shift=0.5,
        row_std=1.0,
        template="the test mean is up to {:.1f} standard deviations off the mean of all rows",
    ),
)


def describe_leaks(
    state: SplitState, table: pd.DataFrame, min_distance: float | None
) -> Iterator[str]:
    """Yield a message for each kind of data leakage that `table` counts."""
    descriptions = {"shared_rows": "in another subset too. Assign each row to one subset only."}
    if not state.plan.is_temporal:
        descriptions["shared_places"] = Message(
            t"at the same location as a row in another subset. Group the rows by location, or use "
            t"{_make_buffer_option(0)}."
        )
        descriptions["shared_areas"] = Message(
            t"overlapping a row in another subset. Use {_make_buffer_option('overlap')}."
        )
        descriptions["shared_groups"] = Message(
            t"in a group that is in another subset too. Pass {Option('groups')} when making the "
            t"splits."
        )
        descriptions["shared_polygons"] = (
            f"from a polygon (column {POLYGON_MARKER!r}) that is in another subset too. Make the "
            "splits with splitgeo from a table that has this column."
        )
    locations = state.locations
    if min_distance is not None and locations is not None:
        exact_length = format_length(min_distance, locations.crs is not None, digits=12)
        buffer = min_distance if locations.crs is None else exact_length
        descriptions["too_close"] = Message(
            t"within {exact_length} of a row in another subset, the nearest at "
            t"{locations.format(table['min_distance'].min())}. Use blocks and "
            t"{_make_buffer_option(buffer)}."
        )
    for column, description in descriptions.items():
        if column in table and table[column].any():
            yield join_messages([_format_row_counts(table[column]), description])


def generate_advice(state: SplitState, table: pd.DataFrame) -> Iterator[str]:
    """Yield a message for each weakness that may bias a score, but is not a leak."""
    for column, phrase in (("shared_places", "at a location"), ("shared_groups", "in a group")):
        if state.plan.is_temporal and column in table and table[column].any():
            yield Message(
                t"{_format_row_counts(table[column])} {phrase} that was seen earlier. That suits "
                t"forecasts for known locations; for new ones, split the locations too"
                t"{Option('', python=', with SpaceTime')}."
            )

    trimmed_subset = "test" if state.layout.trim == "test" else "train"
    buffered_fraction = (table["buffered"] / (table["buffered"] + table[trimmed_subset])).mean()
    if buffered_fraction > MAX_BUFFERED_FRACTION:
        subset_name = "training" if trimmed_subset == "train" else "test"
        yield (
            f"The buffer removes {buffered_fraction:.0%} of the {subset_name} rows, on average. "
            "Use larger blocks, more folds or a smaller buffer."
        )

    min_size = table["test"].min()
    max_size = table["test"].max()
    is_uneven = max_size > MAX_FOLD_SIZE_RATIO * min_size and state.plan.is_k_fold
    if is_uneven and not state.facts.matches_domain:
        yield Message(
            t"The folds test from {min_size:,} to {max_size:,} rows. Use smaller blocks or groups "
            t"with {Option('assign', 'balanced')}, or score the pooled predictions rather "
            t"than the mean of folds."
        )

    yield from _generate_target_advice(state, table)

    if "repeats_split" in table and table["repeats_split"].notna().any():
        split_indices = table["repeats_split"].dropna().index
        yield (
            f"In {_format_splits(split_indices)}, the test rows are nearly those of an earlier "
            "split, which adds no information. Use fewer repeats, a different seed for each, or "
            "smaller blocks."
        )


def _generate_target_advice(state: SplitState, table: pd.DataFrame) -> Iterator[str]:
    """Yield a message for each absent class and each shift in the target's distribution."""
    blocks_hint = "" if state.facts.matches_domain else ", smaller blocks"
    remedy: str = Message(t"Use {Option('stratify', True)}{blocks_hint} or fewer folds")
    if state.plan.strata is not None or state.is_temporal:
        remedy = "Use larger test sets, or score the pooled predictions"

    absent = _get_absent_classes(table, "absent_from_train")
    if len(absent):
        yield Message(
            t"In {_format_splits(absent.index)}, a class is tested but never trained on, such as "
            t"{absent.iloc[0]}. {remedy}, or merge rare classes."
        )
    if state.plan.is_leave_one_out:
        return
    absent = _get_absent_classes(table, "absent_from_test")
    if len(absent):
        yield Message(
            t"In {_format_splits(absent.index)}, a class is missing from the test rows, such as "
            t"{absent.iloc[0]}, so scores like AUC may be undefined. {remedy}."
        )

    if state.facts.matches_domain:  # Its stratification does not balance the class fractions.
        remedy = "Use fewer folds, or score the pooled predictions"
    scored_counts = table["validation"].where(table["validation"] > 0, table["test"])
    for rule in SHIFT_RULES:
        if rule.column not in table:
            continue
        significant_shift = MIN_SHIFT_Z_SCORE * rule.row_std / np.sqrt(scored_counts)
        shifts = table[rule.column]
        shifts = shifts[shifts > np.maximum(rule.min_shift, significant_shift)]
        if len(shifts):
            finding = rule.template.format(shifts.max())
            yield Message(t"In {_format_splits(shifts.index)}, {finding}. {remedy}.")


def _make_buffer_option(buffer: object) -> Option:
    return Option("buffer", buffer, python=f"Spatial(..., buffer={buffer!r})")


def _get_absent_classes(table: pd.DataFrame, column: str) -> pd.Series:
    """Return the non-empty entries of `column`, indexed by split. The column may not exist."""
    classes = table.get(column, pd.Series(dtype=object))
    return classes[classes != ""]


def _format_splits(split_indices: pd.Index) -> str:
    if len(split_indices) == 1:
        return f"split {split_indices[0]}"
    return f"{format_count(len(split_indices), 'split')} ({format_values(split_indices)})"


def _format_row_counts(counts: pd.Series) -> str:
    """Return the start of a message, such as "In split 0, 3 held-out rows are"."""
    total = int(counts.sum())
    verb = "is" if total == 1 else "are"
    splits = _format_splits(counts.index[counts > 0])
    return f"In {splits}, {format_count(total, 'held-out row')} {verb}"
