"""Measure leakage and target balance in one pass over in-memory splits."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Bools, Floats, Ints, build_membership_matrix
from splitgeo.base.errors import format_values
from splitgeo.base.progress import track_progress
from splitgeo.base.values import Column, encode_values, is_one_column, to_column
from splitgeo.core.partition import Partition, restrict_partition
from splitgeo.data.dependence import (
    CHIP_MARKER,
    POLYGON_MARKER,
    get_chip_footprints,
    get_polygon_codes,
    has_polygon_groups,
)
from splitgeo.data.strata import to_measurements
from splitgeo.geo.locations import Locations, encode_locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.spatial.split_distances import (
    batch_partitions,
    iter_training_distances,
    iter_training_searches,
    to_buffer_distances,
)
from splitgeo.split_state import SplitState
from splitgeo.splits.backend import LeakageStatistics

MAX_RETAINED_DISTANCES = 2_000_000
MAX_CLASSES = 1000
MAX_COMPARED_SPLITS = 1000
#: The Jaccard index from which two test sets count as near-duplicates.
NEAR_DUPLICATE_OVERLAP = 0.9
#: A smaller test set is uninformative about the target's balance.
MIN_TEST_ROWS_FOR_BALANCE = 10
#: An overlap no deeper than this fraction of each polygon's width is a digitizing error.
SLIVER_FRACTION = 0.005


def measure_leakage(state: SplitState, min_distance: float | None) -> LeakageStatistics:
    """Implement `SplitBackend.measure_leakage` for in-memory splits."""
    counter = LeakageCounter(state, min_distance)
    sample = DistanceSample(state)
    statistics = []
    for batch in batch_partitions(track_progress(state.iter_partitions(), "Auditing", len(state))):
        pairs_by_split = [_list_subset_pairs(partition) for partition in batch]
        all_proximities = counter.iter_proximities([p for pairs in pairs_by_split for p in pairs])
        for pairs in pairs_by_split:
            proximities = list(islice(all_proximities, len(pairs)))
            statistics.append(counter.measure_split(pairs, proximities))
            if proximities:
                sample.add(proximities[0].distances)

    table = pd.DataFrame(statistics, pd.Index(list(state.split_indices), name="split"))
    plan = state.plan
    if plan.times is None and not plan.is_temporal and state.layout.test_radius is None:
        table["repeats_split"] = _find_duplicate_splits(state)
    return LeakageStatistics(table, sample.to_array())


def sample_focus_distances(state: SplitState, focus_rows: Ints) -> Floats:
    """Sample the test-to-training distances when only `focus_rows` count."""
    locations = state.table.required_locations
    focus_locations = locations.replace_source(locations.source[focus_rows])
    sample = DistanceSample(state)
    for batch in batch_partitions(state.iter_partitions()):
        partitions = (restrict_partition(partition, focus_rows) for partition in batch)
        for distances in iter_training_distances(focus_locations, partitions):
            sample.add(distances)
    return sample.to_array()


class DistanceSample:
    """A systematic sample of at most about `MAX_RETAINED_DISTANCES` test-to-training distances."""

    def __init__(self, state: SplitState) -> None:
        self._step = ceil(_estimate_scored_count(state) / MAX_RETAINED_DISTANCES)
        self._seen_count = 0
        self._parts = [np.empty(0)]

    def add(self, distances: Floats) -> None:
        start = -self._seen_count % self._step
        self._parts.append(distances[start :: self._step].copy())
        self._seen_count += len(distances)

    def to_array(self) -> Floats:
        distances = np.concatenate(self._parts)
        return distances[np.isfinite(distances)]


class RowLabels:
    """An integer code for each row's location, group or class."""

    def __init__(self, codes: Ints) -> None:
        self.codes = codes
        self.counts = np.bincount(codes)

    def is_in_training(self, partition: Partition) -> Bools:
        """Flag the scored rows whose label also occurs in a training row."""
        scored_codes = self.codes[partition.scored]
        if partition.listed_train is not None:
            return np.isin(scored_codes, self.codes[partition.listed_train])
        # Counting the non-training rows avoids O(n) work for each leave-one-out split.
        excluded = np.sort(self.codes[partition.non_training])
        counts = excluded.searchsorted(scored_codes, "right") - excluded.searchsorted(scored_codes)
        return counts < self.counts[scored_codes]


class TargetBalance:
    """Compares the distribution of `y` in a split's scored rows with that in all rows."""

    def __init__(self, y: Column) -> None:
        self.z_scores: Floats | None = None
        self.classes: RowLabels | None = None
        values = to_measurements(y)
        if values is not None:
            finite = values[np.isfinite(values)]
            self.z_scores = (values - finite.mean()) / (finite.std() or 1)
            return
        codes, names = pd.factorize(y, sort=True)
        self.is_labeled = codes >= 0
        self.names = np.asarray(names, dtype=object)
        if 0 < len(names) <= MAX_CLASSES:
            # Missing values take an extra code, which is not a class.
            self.classes = RowLabels(np.where(self.is_labeled, codes, len(names)))

    def measure_split(self, partition: Partition) -> dict[str, object]:
        if self.z_scores is not None:
            z_scores = self.z_scores[partition.scored]
            z_scores = z_scores[np.isfinite(z_scores)]
            if len(z_scores) < MIN_TEST_ROWS_FOR_BALANCE:
                return {"mean_shift": np.nan}
            return {"mean_shift": abs(z_scores.mean())}
        if self.classes is None:
            return {}
        return self._measure_classes(self.classes, partition)

    def _measure_classes(self, classes: RowLabels, partition: Partition) -> dict[str, object]:
        is_labeled = self.is_labeled[partition.scored]
        codes = classes.codes[partition.scored]
        untrained_codes = np.unique(codes[is_labeled & ~classes.is_in_training(partition)])
        statistics: dict[str, object] = {
            "share_shift": np.nan,
            "absent_from_train": format_values(self.names[untrained_codes]),
            "absent_from_test": "",
        }
        codes = codes[is_labeled]
        if len(codes) >= MIN_TEST_ROWS_FOR_BALANCE:
            counts = np.bincount(codes, minlength=len(self.names))
            totals = classes.counts[: len(self.names)]
            statistics["share_shift"] = np.abs(counts / len(codes) - totals / totals.sum()).max()
            statistics["absent_from_test"] = format_values(self.names[counts == 0])
        return statistics


class TrainingProximity(NamedTuple):
    """The distance from each scored row of a partition to its nearest training row.

    Attributes:
        distances: In the locations' `metric`, as a domain's distances are.
        buffer_distances: By the buffer's rule, wherever that affects the minimum or `too_close`.
        overlaps: Whether the row overlaps a training row, not counting edges and slivers.
    """

    distances: Floats
    buffer_distances: Floats
    overlaps: Bools


class LeakageCounter:
    """Computes one row of the audit table for each split of `state`."""

    def __init__(self, state: SplitState, min_distance: float | None) -> None:
        table = state.table
        locations = state.locations
        self.locations = locations
        self.min_distance = min_distance
        self.labels: dict[str, RowLabels] = {}
        self.has_areas = False
        if locations is not None:
            self.labels["shared_places"] = RowLabels(encode_locations(locations))
            self.has_areas = locations.shapes is not None and shapely.area(locations.shapes).any()
            if min_distance is not None:
                self.min_distance = locations.add_tolerance(min_distance)
        if table.groups is not None:
            self.labels["shared_groups"] = RowLabels(encode_values(table.groups, "groups")[0])
        if POLYGON_MARKER in table.data and not has_polygon_groups(table):
            self.labels["shared_polygons"] = RowLabels(get_polygon_codes(table.data))
        self.chip_footprints = None
        if CHIP_MARKER in table.data and not self.has_areas:
            self.chip_footprints = _erode_slivers(get_chip_footprints(table))
        self.target_balance = None
        if is_one_column(table.y):
            self.target_balance = TargetBalance(to_column(table.y, "y"))

    def iter_proximities(self, partitions: list[Partition]) -> Iterator[TrainingProximity]:
        """Yield the proximity of each partition, or nothing if there are no locations."""
        if self.locations is None:
            return
        for masks, queries in iter_training_searches(partitions):
            search = NeighborSearch(self.locations, masks)
            distances = search.compute_distances(queries.rows, queries.partition)
            buffer_distances = to_buffer_distances(search, queries, distances, self.min_distance)
            overlaps = self.has_areas & (distances == 0)
            if overlaps.any():
                eroded = self.locations.get_cached(_erode_slivers)
                overlapping_sets = NeighborSearch(eroded, masks).find_sets_within(0)
                overlaps &= (overlapping_sets[queries.rows] & queries.query_masks) != 0
            fields = map(queries.split, (distances, buffer_distances, overlaps))
            yield from map(TrainingProximity, *fields, strict=False)

    def measure_split(
        self, pairs: list[Partition], proximities: list[TrainingProximity]
    ) -> dict[str, object]:
        """Measure one split. A row in two subsets counts as `shared_rows` and as no other leak."""
        is_shared_row = _merge_pair_flags([_is_scored_and_trained(pair) for pair in pairs])
        leak_flags = dict.fromkeys(self.labels, np.zeros_like(is_shared_row))
        for name, labels in self.labels.items():
            if len(labels.counts) < len(labels.codes):  # Unique labels cannot be shared.
                leak_flags[name] = _merge_pair_flags(list(map(labels.is_in_training, pairs)))
        if self.has_areas:
            overlaps = _merge_pair_flags([proximity.overlaps for proximity in proximities])
            leak_flags["shared_areas"] = overlaps & ~leak_flags["shared_places"]
        elif self.chip_footprints is not None:
            chip_distances = iter_training_distances(self.chip_footprints, pairs)
            leak_flags["shared_areas"] = _merge_pair_flags([gap == 0 for gap in chip_distances])
        buffer_distances = [proximity.buffer_distances for proximity in proximities]
        if proximities and self.min_distance is not None:
            is_close = [distances <= self.min_distance for distances in buffer_distances]
            leak_flags["too_close"] = _merge_pair_flags(is_close)

        statistics: dict[str, object] = {"shared_rows": np.count_nonzero(is_shared_row)}
        for name, flags in leak_flags.items():
            statistics[name] = np.count_nonzero(flags & ~is_shared_row)
        if proximities:
            statistics["min_distance"] = min(distances.min() for distances in buffer_distances)
            scored = proximities[0].distances
            # The overhead of np.median would dominate leave-one-out.
            statistics["median_distance"] = np.median(scored) if len(scored) > 1 else scored[0]
        if self.target_balance is not None:
            statistics |= self.target_balance.measure_split(pairs[0])
        return statistics


def _estimate_scored_count(state: SplitState) -> int:
    """Estimate the total number of scored rows in all splits from the first split."""
    return len(next(state.iter_partitions()).scored) * len(state)


def _find_duplicate_splits(state: SplitState) -> pd.Series:
    """Find, for each split, the first earlier split with a near-duplicate test set, if any.

    The cost is quadratic in the number of tests per row, so rows are subsampled if that is large.
    """
    state = state.select_splits(slice(MAX_COMPARED_SPLITS))
    row_count = state.table.n_rows
    tests_per_row = _estimate_scored_count(state) / row_count
    sample_fraction = min(5e6 / tests_per_row, 1e8 / tests_per_row**2) / row_count
    is_sampled = np.random.default_rng(0).random(row_count) < sample_fraction
    test_sets = [
        partition.scored[is_sampled[partition.scored]] for partition in state.iter_partitions()
    ]
    sizes = np.array([len(test) for test in test_sets])
    membership = build_membership_matrix(test_sets, row_count)
    intersections = np.tril((membership @ membership.T).toarray(), -1)
    unions = sizes + sizes[:, None] - intersections
    is_duplicate = (intersections > 0) & (intersections >= NEAR_DUPLICATE_OVERLAP * unions)
    split_indices = np.array(state.split_indices)
    earlier_splits = pd.Series(split_indices[is_duplicate.argmax(axis=1)], split_indices, "Int64")
    return earlier_splits.where(is_duplicate.any(axis=1))


def _erode_slivers(locations: Locations) -> Locations:
    return locations.erode(SLIVER_FRACTION)


def _list_subset_pairs(partition: Partition) -> list[Partition]:
    """List each pair of subsets that must be separate, as scored and training rows."""
    if len(partition.validation) == 0:
        return [partition]
    return [
        partition,
        replace(partition, test=partition.validation, validation=partition.test),
        Partition(partition.size, partition.test, listed_train=partition.validation),
    ]


def _merge_pair_flags(flags: list[Bools]) -> Bools:
    """Merge the flags of `_list_subset_pairs` into one for each validation and test row."""
    if len(flags) == 1:
        return flags[0]
    validation_to_train, test_to_train, test_to_validation = flags
    return np.concatenate([validation_to_train, test_to_train | test_to_validation])


def _is_scored_and_trained(partition: Partition) -> Bools:
    if partition.listed_train is None:
        return np.zeros(len(partition.scored), dtype=bool)
    return np.isin(partition.scored, partition.listed_train)
