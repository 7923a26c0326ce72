"""A spatial block jackknife for the uncertainty of a score.

Nearby rows have correlated errors, so they are deleted together. Unlike a bootstrap of a few parts,
a jackknife does not underestimate the variance when the parts differ in size.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from splitgeo.base.arrays import Bools, Floats, Ints, merge_indices
from splitgeo.base.values import encode_values
from splitgeo.blocks.ward import build_ward_dendrogram
from splitgeo.cross_validation.fitting import FoldResult
from splitgeo.split_state import SplitState

CONFIDENCE = 0.95
#: Fewer parts allow for longer-range autocorrelation, and more parts stabilize the variance.
PART_COUNT = 16
NON_SPATIAL_PART_COUNT = 30
WARD_LEAF_COUNT = 1000

#: A function of a boolean mask of the rows to keep, over the source table.
type Statistic = Callable[[Bools], float | Floats]


@dataclass(frozen=True, eq=False)
class Jackknife:
    """Alternative divisions of the tested rows into parts. The largest margin among them is used.

    Attributes:
        labelings: For each division, the part of every row of the source table, or -1 for none.
    """

    labelings: list[Ints]

    @classmethod
    def from_state(
        cls, state: SplitState, tested: Ints, part_counts: Sequence[int] = (PART_COUNT,)
    ) -> Jackknife:
        """Divide the rows into spatial parts of whole groups and, for a time scheme, into periods.

        Args:
            state: The splits.
            tested: Indices into `state.source_table`, in split order. They may repeat.
            part_counts: The number of parts in each spatial division.
        """
        rows = encode_values(tested, "rows")[1] if state.is_temporal else merge_indices(tested)
        divisions = _assign_parts(state, rows, part_counts)
        if state.is_temporal:
            divisions.append(np.arange(len(rows)) * min(PART_COUNT, len(rows)) // len(rows))
        labelings = np.full((len(divisions), state.source_table.n_rows), -1)
        labelings[:, rows] = divisions
        return cls(list(labelings))

    def compute_replicates(self, statistic: Statistic) -> list[Floats]:
        """For each labeling, compute `statistic` with each part deleted in turn."""
        # A part may contain every row of a rare class, which metrics warn about.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return [
                np.array([statistic(mask) for mask in _iterate_masks(labels)])
                for labels in self.labelings
            ]

    def compute_margin(self, statistic: Statistic) -> Floats:
        """Compute the half-width of a 95% confidence interval for `statistic`."""
        return compute_jackknife_margin(self.compute_replicates(statistic))


def compute_jackknife_margin(replicates: list[Floats]) -> Floats:
    """Compute the largest 95% half-width. NaN is ignored, and fewer than two parts give inf."""
    return np.maximum.reduce([_compute_half_width(values) for values in replicates])


def label_rows_by_fold(folds: Sequence[FoldResult], row_count: int) -> Ints:
    """Return a labeling whose parts are the folds. A row belongs to the last fold that tests it."""
    labels = np.full(row_count, -1)
    for index, fold in enumerate(folds):
        labels[fold.outputs.rows] = index
    return labels


def _assign_parts(state: SplitState, rows: Ints, part_counts: Sequence[int]) -> list[Ints]:
    groups = _encode_groups(state, rows)
    locations = state.source_table.locations
    if groups is None and locations is None and not state.is_temporal:
        blocks = state.plan.units.of_row[_to_table_indices(state, rows)]
        groups, _ = encode_values(blocks, "blocks")
    if groups is None or not groups.any():
        groups = np.arange(len(rows))
    if locations is not None:
        sizes = np.bincount(groups)
        centers = [np.bincount(groups, axis) / sizes for axis in locations.coordinates[:, rows]]
        dendrogram = build_ward_dendrogram(np.array(centers), WARD_LEAF_COUNT)
        if dendrogram.cut(2).any():
            return [dendrogram.cut(count)[groups] for count in part_counts]
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    return [order[groups] % NON_SPATIAL_PART_COUNT]


def _encode_groups(state: SplitState, rows: Ints) -> Ints | None:
    """Return group codes from 0 for `rows` of the source table, or None without groups."""
    if state.table.groups is not None:
        groups = np.asarray(state.table.groups)[_to_table_indices(state, rows)]
    elif state.source_table.groups is not None:
        groups = np.asarray(state.source_table.groups)[rows]
    else:
        return None
    return encode_values(groups, "groups")[0]


def _to_table_indices(state: SplitState, rows: Ints) -> Ints:
    """Convert indices into `state.source_table` to indices into `state.table`."""
    return rows if state.source_rows is None else np.searchsorted(state.source_rows, rows)


def _iterate_masks(labels: Ints) -> Iterator[Bools]:
    is_labeled = labels >= 0
    part_count = labels.max() + 1
    if part_count <= 1:  # Deleting the only part would leave nothing to score.
        yield is_labeled
        return
    for part in range(part_count):
        yield is_labeled & (labels != part)


def _compute_half_width(replicates: Floats) -> Floats:
    replicates = np.ma.masked_invalid(replicates)
    degrees_of_freedom = np.maximum(replicates.count(axis=0) - 1, 0)
    standard_error = np.sqrt(degrees_of_freedom * np.ma.filled(replicates.var(axis=0), 0))
    quantile = stdtrit(np.maximum(degrees_of_freedom, 1), (1 + CONFIDENCE) / 2)
    return np.where(degrees_of_freedom > 0, quantile * standard_error, np.inf)
