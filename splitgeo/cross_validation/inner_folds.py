"""Inner folds with the blocks, groups, buffer and time order of the outer splits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
from sklearn import model_selection

from splitgeo.base.arrays import Ints, merge_indices
from splitgeo.base.values import Values
from splitgeo.blocks.ward import build_ward_dendrogram
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Method, SplitterLike
from splitgeo.core.trimming import OVERLAP_TOLERANCE
from splitgeo.core.units import RowUnits, Units
from splitgeo.cross_validation.constraints import keeps_labels, merge_labels
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations
from splitgeo.methods.folds import KFold
from splitgeo.methods.grouped import unwrap_grouped
from splitgeo.methods.sklearn_adapter import SklearnAdapter
from splitgeo.methods.timeline import Timeline
from splitgeo.spatial.buffer import apply_buffer
from splitgeo.spatial.spacing import compute_median_spacing, group_by_location
from splitgeo.spatial.split_distances import iter_training_distances
from splitgeo.split_state import SplitState

type IndexPair = tuple[Ints, Ints]

#: The maximum number of outer splits that are inspected, or reused as inner folds.
MAX_OUTER_SPLITS = 100
WARD_LEAF_COUNT = 500
#: Folds that train on at most this fraction of the rows are replaced by an alternative.
MIN_TRAIN_FRACTION = 1 / 4
#: The minimum row counts, overall and per class, before the first test period with full coverage.
MIN_PAST_ROWS = 30
MIN_PAST_ROWS_PER_CLASS = 4
#: scikit-learn's splitters that assign rows to folds by row order, class and group only.
NON_SPATIAL_SPLITTER_TYPES = (
    model_selection.BaseShuffleSplit,
    model_selection.GroupKFold,
    model_selection.KFold,
    model_selection.RepeatedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.StratifiedGroupKFold,
    model_selection.StratifiedKFold,
)


@dataclass(frozen=True, eq=False)
class InnerFoldBuilder:
    """The constraints of the outer splits. They are read from the splits, so saved splits work.

    Attributes:
        table: The locations and classes of the rows that were split. Its groups are the units that
            the outer splits keep together.
        source_rows: The indices of those rows in the source table, if they are a subset.
        groups: Their groups without the blocks, for a training set that is a single block.
        is_clustered: Whether test rows are far from training rows, although there are no blocks.
        time_ranks: The rank of each row's time, if the test rows are later than the training rows.
        time_gap: The number of distinct times between the training and test rows.
        outer_folds: The outer folds themselves, if no other attribute describes them.
        is_external: Whether the splits were made elsewhere, and may have undeclared constraints.
    """

    table: Table
    source_rows: Ints | None = None
    buffer: float | None = None
    groups: Ints | None = None
    is_clustered: bool = False
    time_ranks: Ints | None = None
    time_gap: int = 0
    outer_folds: tuple[Partition, ...] = ()
    is_external: bool = False

    @classmethod
    def from_state(cls, state: SplitState, labels: np.ndarray | None) -> InnerFoldBuilder:
        """Read the constraints. `labels` is a classifier's target for the whole source table."""
        plan = state.plan
        builder = cls._from_layout(state, labels)
        first = next(state.iter_partitions())
        is_non_spatial = _is_non_spatial(state.method)
        is_opaque = not (is_non_spatial or state.layout.blocking)
        has_buffered_rows = len(first.buffered) > 0

        is_opaque_holdout = is_opaque and len(plan) == 1 and not plan.layout
        if state.is_temporal or (is_opaque_holdout and first.train[-1] < first.scored[0]):
            if is_opaque and plan.layout:
                builder = builder._measure_distances(state, has_buffered_rows)
            timeline = Timeline.from_table(Table.from_row_count(builder.table.n_rows), plan.times)
            ranks = timeline.ranks
            gap = ranks[first.scored].min() - ranks[first.train].max() - 1
            return replace(builder, time_ranks=ranks, time_gap=max(int(gap), 0))

        omits_rows = first.n_train + len(first.non_training) < first.size and not is_non_spatial
        if (is_opaque and builder.buffer is None) or omits_rows:
            outer_folds = _find_complete_folds(state)
            if outer_folds:
                return replace(builder, outer_folds=outer_folds)
        if not is_opaque or plan.is_bootstrap:
            return builder
        builder = builder._measure_distances(state, has_buffered_rows or omits_rows)
        return replace(builder, is_external=not plan.layout)

    @property
    def has_constraints(self) -> bool:
        """False if any folds of the rows are valid."""
        return self._has_spatial_constraints or self.time_ranks is not None

    def build_folds(self, rows: Ints, fold_count: int, full_coverage: bool) -> list[IndexPair]:
        """Build about `fold_count` folds as indices into the unique `rows`, or [] if none exist.

        With `full_coverage`, each row is tested exactly once, as out-of-fold predictions require.
        """
        if self.source_rows is not None:
            rows = np.searchsorted(self.source_rows, rows)
        table = self.table.take(rows)
        min_fold_count = 2 if self.time_ranks is None else 1
        for pairs in self._iterate_candidates(table, rows, fold_count):
            if self.time_ranks is not None:
                pairs = _build_temporal_folds(
                    pairs, self.time_ranks[rows], table.y, fold_count, self.time_gap, full_coverage
                )
            pairs = [(train, test) for train, test in pairs if len(test)]
            if not full_coverage:
                pairs = [(train, test) for train, test in pairs if _is_trainable(table, train)]
            if len(pairs) >= min_fold_count and all(len(train) for train, _ in pairs):
                return pairs
        return []

    @classmethod
    def _from_layout(cls, state: SplitState, labels: np.ndarray | None) -> InnerFoldBuilder:
        """Read the blocks, groups and buffer that the splits declare."""
        table = Table.from_row_count(state.source_table.n_rows)
        table = replace(table, y=labels, groups=state.source_table.groups)
        if state.source_rows is not None:
            table = table.take(state.source_rows)
        table = replace(table, locations=_get_locations(state))
        buffer = state.layout.buffer
        if state.layout.overlap:
            table = replace(table, locations=table.required_locations.erode(OVERLAP_TOLERANCE))
            buffer = 0.0
        # A forecast trains on earlier rows of its test groups, unless its plan separates them.
        groups = RowUnits(table) if state.is_temporal else Units.from_table(table)
        builder = cls(replace(table, groups=_merge_units(state, groups)), state.source_rows, buffer)
        if state.layout.blocking is None:
            return builder
        if state.table.groups is not None:
            groups = Units.from_table(state.table)
        return replace(builder, groups=groups.of_row)

    def _measure_distances(self, state: SplitState, drops_rows: bool) -> InnerFoldBuilder:
        """Infer `buffer` and `is_clustered` from the outer test-to-training distances."""
        locations = self.table.locations
        if locations is None:
            return self
        step = len(state) // MAX_OUTER_SPLITS + 1
        partitions = (state.plan[index] for index in state.split_indices[::step])
        distances = list(iter_training_distances(locations, partitions))
        buffer = self.buffer
        if buffer is None and drops_rows:
            buffer = float(np.median([split_distances.min() for split_distances in distances]))
        median_distance = np.median(np.concatenate(distances))
        is_clustered = bool(median_distance > 2 * compute_median_spacing(locations))
        return replace(self, buffer=buffer, is_clustered=is_clustered)

    @property
    def _has_spatial_constraints(self) -> bool:
        is_declared = self.table.groups is not None or self.buffer is not None
        return is_declared or self.is_clustered or bool(self.outer_folds)

    def _iterate_candidates(
        self, table: Table, rows: Ints, fold_count: int
    ) -> Iterator[list[IndexPair]]:
        """Yield alternative spatial folds in order of preference, or [] if none are needed."""
        if not self._has_spatial_constraints:
            yield []
            return
        if self.outer_folds:
            yield _restrict_outer_folds(self.outer_folds, rows, fold_count)
            return
        units = Units.from_table(table)
        is_clustered = self.is_clustered
        if units.count == 1 and self.groups is not None:
            units = Units.from_table(replace(table, groups=self.groups[rows]))
            is_clustered = True
        fold_count = min(fold_count, units.count)
        if fold_count < 2:
            return
        if not is_clustered:
            has_classes = table.y is not None and len(np.unique(table.y)) > 1
            splitter = KFold(fold_count, stratify="classes" if has_classes else False)
            pairs = self._to_buffered_pairs(splitter.plan_units(units))
            min_train_count = min(len(train) for train, _ in pairs)
            if self.buffer is None or min_train_count > MIN_TRAIN_FRACTION * len(rows):
                yield pairs
        if table.locations is not None:
            centers = np.array([units.mean(axis) for axis in table.locations.coordinates])
            clusters = units.spread(build_ward_dendrogram(centers, WARD_LEAF_COUNT).cut(fold_count))
            partitions = [
                Partition(len(rows), np.flatnonzero(clusters == cluster))
                for cluster in np.unique(clusters)
            ]
            yield self._to_buffered_pairs(Plan.of(partitions, units))

    def _to_buffered_pairs(self, plan: Plan) -> list[IndexPair]:
        if self.buffer is not None:
            plan = apply_buffer(plan, plan.units.table.required_locations, self.buffer, "train")
        return [partition.to_pair() for partition in plan]


def _is_non_spatial(method: SplitterLike | None) -> bool:
    """Whether the splitter is known to assign rows or groups regardless of their locations."""
    splitter = None if method is None else unwrap_grouped(method)
    if isinstance(splitter, SklearnAdapter):
        return isinstance(splitter.splitter, NON_SPATIAL_SPLITTER_TYPES)
    return isinstance(splitter, Method)


def _get_locations(state: SplitState) -> Locations | None:
    """Return the locations of `state.table`, or else those of its rows in the source table."""
    source_locations = state.source_table.locations
    if state.locations is not None or source_locations is None:
        return state.locations
    return source_locations if state.source_rows is None else source_locations[state.source_rows]


def _merge_units(state: SplitState, groups: Units) -> Ints | None:
    """Return row codes that divide no block, group or location that the splits keep together."""
    labels = [] if state.plan.units.are_rows else [state.plan.units.of_row]
    candidates = [groups]
    locations = _get_locations(state)
    if locations is not None:
        candidates.append(group_by_location(locations))
    for units in candidates:
        partitions = islice(state.iter_partitions(), MAX_OUTER_SPLITS)
        if not units.are_rows and keeps_labels(partitions, units.of_row):
            labels.append(units.of_row)
    if not labels:
        return None if groups.are_rows else groups.of_row
    return labels[0] if len(labels) == 1 else merge_labels(*labels)


def _find_complete_folds(state: SplitState) -> tuple[Partition, ...]:
    """Return the first splits if three or more of them test each row exactly once, or else ()."""
    split_indices = state.split_indices if state.method is None else range(len(state.plan))
    is_tested = np.zeros(state.table.n_rows, dtype=bool)
    folds = []
    for split_index in split_indices[:MAX_OUTER_SPLITS]:
        fold = state.plan[split_index]
        if is_tested[fold.scored].any():
            break
        is_tested[fold.scored] = True
        folds.append(fold)
        if is_tested.all() and len(folds) > 2:
            return tuple(folds)
    return ()


def _restrict_outer_folds(
    outer_folds: tuple[Partition, ...], rows: Ints, fold_count: int
) -> list[IndexPair]:
    """Restrict folds to `rows`, and merge them into `fold_count` if enough training rows remain."""
    train_masks = np.array([np.isin(rows, fold.train) for fold in outer_folds])
    test_masks = np.array([np.isin(rows, fold.scored) for fold in outer_folds])
    has_test_rows = test_masks.any(axis=1)
    train_masks = train_masks[has_test_rows]
    test_masks = test_masks[has_test_rows]
    masks = [
        (train_masks[offset::fold_count].all(axis=0), test_masks[offset::fold_count].any(axis=0))
        for offset in range(min(fold_count, len(test_masks)))
    ]
    if min(train.mean() for train, _ in masks) <= MIN_TRAIN_FRACTION:
        masks = list(zip(train_masks, test_masks, strict=True))
    return [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks]


def _build_temporal_folds(
    spatial_folds: list[IndexPair],
    times: Ints,
    y: Values | None,
    fold_count: int,
    gap: int,
    full_coverage: bool,
) -> list[IndexPair]:
    """Cross test periods, each trained on earlier times, with any `spatial_folds`.

    With `full_coverage`, the earliest rows, which have no past, are predicted from each other.
    """
    period_count = min(fold_count, len(times) // 10 + 1)
    if spatial_folds and not full_coverage:
        period_count = 1
    steps = np.arange(1.0, period_count + 1)
    labels = np.zeros(len(times)) if y is None else np.asarray(y)
    min_train_end = times.min()
    if full_coverage:
        steps = np.append([1 / 4, 1 / 2], steps)
        min_train_end = np.sort(times)[: min(MIN_PAST_ROWS, len(times) // 2)][-1]
        for label in np.unique(labels):
            class_end = np.sort(times[labels == label])[:MIN_PAST_ROWS_PER_CLASS][-1]
            min_train_end = max(min_train_end, class_end)
    testable_times = times[times > min_train_end + gap]
    if len(testable_times) == 0:
        return []
    quantiles = np.quantile(times, steps / (period_count + 1), method="higher")
    starts = merge_indices(np.maximum(quantiles, testable_times.min()))

    all_rows = np.arange(len(times))
    pairs = []
    for start, end in pairwise([*starts, np.inf]):
        for train, test in spatial_folds or [(all_rows, all_rows)]:
            is_past = times[train] < start - gap
            is_in_period = (times[test] >= start) & (times[test] < end)
            pairs.append((train[is_past], test[is_in_period]))
    if full_coverage:
        order = np.argsort(labels, kind="stable")
        earliest = order[times[order] < starts[0]]
        halves = [(earliest[::2], earliest[1::2]), (earliest[1::2], earliest[::2])]
        for train, test in spatial_folds or halves:
            pairs.append((np.intersect1d(train, earliest), np.intersect1d(test, earliest)))
    return pairs


def _is_trainable(table: Table, train: Ints) -> bool:
    """Whether `train` is not empty and, for a classifier, has at least two classes."""
    return len(train) > 0 and (table.y is None or len(np.unique(table.y[train])) > 1)
