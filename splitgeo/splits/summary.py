"""The summary table of any backend's splits: role counts, target distribution and distances."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.progress import track_progress
from splitgeo.core.partition import Partition
from splitgeo.split_state import SplitState
from splitgeo.splits.backend import ClassTarget, NumericTarget, SplitBackend

MAX_CLASS_COLUMNS = 50


def build_summary(backend: SplitBackend) -> pd.DataFrame:
    """Build the table of `SplitResult.summary`."""
    description = backend.description
    role_table = build_role_table(backend)
    columns: dict[str, object] = {}
    if not description.units_are_rows:
        columns[f"test_{description.unit_noun}s"] = backend.count_test_units()
    blocking = description.layout.blocking
    if blocking is not None and backend.has_groups:
        columns["rows_outside_block"] = blocking.n_strays

    target = backend.inspect_target()
    if isinstance(target, NumericTarget):
        columns |= _summarize_numeric_target(backend, target, list_subsets(role_table))
    elif isinstance(target, ClassTarget):
        columns |= _summarize_class_target(backend, target, list_subsets(role_table))
    if description.strata is not None:
        columns["strata"] = description.strata.description
    min_distances = backend.compute_min_distances()
    if min_distances is not None:
        columns["min_distance"] = min_distances
    return pd.concat([role_table, pd.DataFrame(columns, role_table.index)], axis=1)


def build_role_table(backend: SplitBackend) -> pd.DataFrame:
    """Tabulate each split's row count by role, and each subset's fraction of the split rows."""
    description = backend.description
    row_count = backend.row_count
    table = pd.DataFrame(
        backend.map_reduce(count_roles, sum_arrays),
        pd.Index(list(description.split_indices), name="split"),
        ["train", "test", "validation", "buffered", "unused", "distinct_train"],
    )
    table["unused"] += backend.source_row_count - row_count
    table["train_share"] = table.pop("distinct_train") / row_count
    table["test_share"] = table["test"] / row_count
    if table["validation"].any():
        table["validation_share"] = table["validation"] / row_count
    if description.kind == "folds" and description.n_repeats > 1:
        fold_count = description.scheme_split_count // description.n_repeats
        repeat, fold = np.divmod(table.index, fold_count)
        table.insert(0, "fold", fold)
        table.insert(0, "repeat", repeat)
    return table


def drop_share_columns(role_table: pd.DataFrame) -> pd.DataFrame:
    """Return `role_table` with only its integer columns."""
    return role_table.drop(columns=[name for name in role_table if name.endswith("_share")])


def list_subsets(role_table: pd.DataFrame) -> list[str]:
    """List the subsets that the splits have: train, test and possibly validation."""
    if role_table["validation"].any():
        return ["train", "test", "validation"]
    return ["train", "test"]


def sum_arrays(arrays: list[np.ndarray]) -> np.ndarray:
    """Merge per-chunk counts by elementwise addition."""
    return np.sum(arrays, axis=0)


def count_roles(chunk: SplitState) -> Ints:
    """Count, for each split, the rows in each role and then the distinct training rows."""
    counts = []
    for partition in track_progress(chunk.iter_partitions(), "Counting", len(chunk)):
        other_counts = [len(partition.test), len(partition.validation), len(partition.buffered)]
        distinct_count = partition.n_train
        unused_count = 0
        if partition.listed_train is not None:
            distinct_count = int(np.count_nonzero(np.diff(partition.listed_train, prepend=-1)))
            unused_count = max(chunk.table.n_rows - distinct_count - sum(other_counts), 0)
        counts.append([partition.n_train, *other_counts, unused_count, distinct_count])
    return np.array(counts)


def _summarize_numeric_target(
    backend: SplitBackend, target: NumericTarget, subsets: list[str]
) -> dict[str, object]:
    """Compute the target's mean and standard deviation in each subset."""
    sum_moments = partial(_sum_moments, target, subsets)
    moments = backend.map_reduce(sum_moments, sum_arrays, reads_target=True)
    means = {}
    deviations = {}
    for subset, subset_moments in zip(subsets, moments, strict=True):
        count, total, sum_of_squares = subset_moments.T
        with np.errstate(invalid="ignore", divide="ignore"):
            variance = (sum_of_squares - total**2 / count).clip(0) / (count - 1)
            means[f"{subset}_mean"] = target.center + total / count
            deviations[f"{subset}_sd"] = np.sqrt(variance)
    return means | deviations


def _summarize_class_target(
    backend: SplitBackend, target: ClassTarget, subsets: list[str]
) -> dict[str, object]:
    """Compute each subset's fraction of the most frequent classes, and list absent classes."""
    count_classes = partial(_count_classes, target, subsets)
    subset_counts = backend.map_reduce(count_classes, sum_arrays, reads_target=True)
    labeled_counts = subset_counts.sum(axis=2)
    denominators = np.where(labeled_counts, labeled_counts, np.nan)
    names = np.array([str(name) for name in target.classes])
    frequent_codes = np.argsort(-target.class_counts, kind="stable")[:MAX_CLASS_COLUMNS]

    columns: dict[str, object] = {}
    for code in np.sort(frequent_codes):
        for index, subset in enumerate(subsets):
            fractions = subset_counts[index, :, code] / denominators[index]
            columns[f"{subset}: {names[code]}"] = fractions
    for index, subset in enumerate(subsets):
        is_absent = (subset_counts[index] == 0) & (labeled_counts[index] > 0)[:, None]
        if is_absent.any():
            columns[f"absent_from_{subset}"] = [", ".join(names[mask]) for mask in is_absent]
    return columns


def _sum_moments(target: NumericTarget, subsets: list[str], chunk: SplitState) -> Floats:
    """Compute the count, sum and sum of squares of the finite offsets from `target.center`."""
    offsets = target.read_values(chunk) - target.center
    is_finite = np.isfinite(offsets)
    offsets = np.where(is_finite, offsets, 0)

    def sum_rows(rows: Ints | slice) -> Floats:
        values = offsets[rows]
        return np.array([np.count_nonzero(is_finite[rows]), values.sum(), np.square(values).sum()])

    return _sum_by_subset(chunk, subsets, sum_rows)


def _count_classes(target: ClassTarget, subsets: list[str], chunk: SplitState) -> Ints:
    """Count the rows of each class, ignoring missing values."""
    codes = target.read_codes(chunk)

    def count_rows(rows: Ints | slice) -> Ints:
        return np.bincount(codes[rows] + 1, minlength=len(target.classes) + 1)[1:]

    return _sum_by_subset(chunk, subsets, count_rows)


def _sum_by_subset(
    chunk: SplitState, subsets: list[str], sum_rows: Callable[[Ints | slice], np.ndarray]
) -> np.ndarray:
    """Apply the additive `sum_rows` to each subset. The result's shape is (subsets, splits, k)."""
    total = sum_rows(slice(None))

    def sum_subset(partition: Partition, subset: str) -> np.ndarray:
        if subset == "train" and partition.listed_train is None:
            return total - sum_rows(partition.non_training)  # The complement has fewer rows.
        return sum_rows(getattr(partition, subset))

    sums = [
        [sum_subset(partition, subset) for subset in subsets]
        for partition in chunk.iter_partitions()
    ]
    return np.swapaxes(sums, 0, 1)
