"""Dissimilarity of new rows from the training rows: the index, point density and MESS."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.core.partition import Partition, restrict_partition
from splitgeo.data.feature_space import FeatureSpace, FeatureWeights
from splitgeo.data.training_classes import TrainingClasses
from splitgeo.index.feature_index import FeatureIndex
from splitgeo.index.kdtree import KDTree
from splitgeo.index.search import PointSets, make_single_set_masks
from splitgeo.spatial.spacing import group_by_location
from splitgeo.spatial.split_distances import iter_training_searches
from splitgeo.split_state import SplitState

#: Measures that are computed together.
INDEX_MEASURES = ("dissimilarity", "applicable")
MESS_MEASURES = ("mess", "limiting")

#: Up to this many splits get a search index each. More share one tree, which is slower to search.
MAX_INDEXED_SPLITS = 20
#: With at most this many axes, and at least this many training rows per query, the queries are too
#: sparse to repay an index of their split. The shared tree is about 3 times as fast at 5 to 8 axes.
MAX_SHARED_TREE_AXES = 10
MIN_ROWS_PER_SPARSE_QUERY = 10
#: The sample size for medians over the training rows.
MAX_SAMPLED_ROWS = 2000
#: The number of test rows from which `estimate_applicable_fractions` estimates a threshold.
MAX_THRESHOLD_ROWS = 1000
#: Tukey's upper fence is this many interquartile ranges above the upper quartile.
FENCE_IQR_FACTOR = 1.5
#: The dissimilarity index is clipped from below at this quantile of the test rows' index, or more.
MIN_INDEX_QUANTILE = 0.25


@dataclass(frozen=True, eq=False)
class DissimilarityModel:
    """The training features, and their cross-validated dissimilarity. It is picklable.

    Attributes:
        train: The training features.
        space: Their scaling, under which the mean distance between training rows is 1.
        search_index: A nearest-neighbor index of the scaled training rows.
        tested_rows: The positions, in the split data, of the rows that some split scores.
        tested_index: The dissimilarity of each from its split's training rows, averaged over the
            splits that score it.
        min_index: The lower limit of the dissimilarity and of `threshold`. Without it, the cells
            with a dissimilarity of 0 would be exactly those of the training plots. If it is 0, no
            measure is clipped.
    """

    train: pd.DataFrame
    space: FeatureSpace
    search_index: FeatureIndex
    tested_rows: Ints
    tested_index: Floats
    min_index: float

    @classmethod
    def fit(
        cls,
        train: object,
        state: SplitState,
        rows: Ints,
        weights: FeatureWeights | None = None,
        sample_size: int | None = None,
    ) -> DissimilarityModel:
        """Fit to `train`, the features of the `rows` of the source table that `state` uses.

        With `sample_size`, `tested_rows` is a sample of at most that many of the scored rows.
        """
        space = FeatureSpace.fit(train, weights, relative=True)
        features = space.align_features(train)
        points = _transform(space, features)
        is_sampled = _sample_scored_rows(state, rows, points, sample_size or len(rows))
        search_index = FeatureIndex(points)
        batches = _iterate_test_distances(state, rows, search_index.tree, points, is_sampled)
        tested, tested_index = _average_by_row(batches, len(rows))
        min_index = 0.0
        if _has_numeric_feature(space):  # Classes alone identify no cell.
            # Few cells lie within the spacing of clustered plots, but under spatial folds about a
            # quarter of the map lies within this quantile.
            tested_quantile = float(np.nanquantile(tested_index, MIN_INDEX_QUANTILE))
            min_index = max(_compute_plot_spacing(points, state, rows), tested_quantile)
        return cls(features, space, search_index, rows[tested], tested_index, min_index)

    @cached_property
    def threshold(self) -> float:
        """The largest dissimilarity that is applicable."""
        return _compute_threshold(self.tested_index, self.min_index)

    def transform(self, features: pd.DataFrame) -> Floats:
        """Return `features` as points in the scaled feature space."""
        return _transform(self.space, features)

    def get_training_classes(self, categorical: Collection[Hashable] = ()) -> TrainingClasses:
        """Return the training classes. `categorical` names numeric features that hold codes."""
        return TrainingClasses.from_table(self.train, self.space, categorical)

    def compute_index(self, features: pd.DataFrame) -> Floats:
        """Return the dissimilarity index of each row of `features`."""
        nearest = self.search_index.query(self.transform(features))
        return np.maximum(nearest.distances[:, 0], self.min_index)

    def compute_measures(
        self, features: pd.DataFrame, names: Collection[str], has_unseen_class: Bools
    ) -> dict[str, np.ndarray]:
        """Return at least the measures in `names`: INDEX_MEASURES, "density" or MESS_MEASURES.

        No training row is comparable to a row that `has_unseen_class`, so that row is not
        applicable and has a density of 0.
        """
        measures: dict[str, np.ndarray] = {}
        if not set(names).isdisjoint([*INDEX_MEASURES, "density"]):
            radius = self.threshold if "density" in names else None
            nearest = self.search_index.query(self.transform(features), radius=radius)
            index = np.maximum(nearest.distances[:, 0], self.min_index)
            measures["dissimilarity"] = index
            measures["applicable"] = (index <= self.threshold) & ~has_unseen_class
            if "density" in names:
                density = np.minimum(nearest.n_within, self._max_density)
                measures["density"] = np.where(has_unseen_class, 0, density)
        if not set(names).isdisjoint(MESS_MEASURES):
            mess, limiting = self._compute_mess(features)
            measures["mess"] = np.minimum(mess, self._max_mess)
            measures["limiting"] = limiting
        return measures

    def _compute_mess(self, features: pd.DataFrame) -> tuple[Floats, Floats]:
        """Return the minimum similarity over the numeric features, and that feature's index."""
        mess = np.full(len(features), np.inf)
        limiting = np.full(len(features), np.nan)
        for column, train_values in self._sorted_values.items():
            values = self.space.features[column].encode(features.iloc[:, column])[0]
            minimum = train_values[0]
            maximum = train_values[-1]
            ranks = np.searchsorted(train_values, values)
            if self.min_index > 0:
                ranks[values == minimum] = 1  # Otherwise only that plot's cell has a MESS of 0.
            fraction_below = ranks / len(train_values)
            in_range = 2 * np.minimum(fraction_below, 1 - fraction_below)
            out_of_range = np.minimum(values - minimum, maximum - values) / (maximum - minimum)
            similarity = 100 * np.where(in_range > 0, in_range, out_of_range)
            is_lower = similarity < mess
            mess[is_lower] = similarity[is_lower]
            limiting[is_lower] = column
        return np.where(np.isnan(limiting), np.nan, mess), limiting

    @cached_property
    def _max_density(self) -> int:
        """The training rows' median density. A plot counts itself, so peaks would reveal plots."""
        if self.min_index == 0:
            return len(self.train)
        queries = self.transform(self._sampled_rows)
        return int(np.median(self.search_index.query(queries, radius=self.threshold).n_within))

    @cached_property
    def _max_mess(self) -> float:
        """The training rows' median MESS. Its peak would reveal the most central plots."""
        if self.min_index == 0:
            return np.inf
        return float(np.nanmedian(self._compute_mess(self._sampled_rows)[0]))

    @property
    def _sampled_rows(self) -> pd.DataFrame:
        return self.train.iloc[:: len(self.train) // MAX_SAMPLED_ROWS + 1]

    @cached_property
    def _sorted_values(self) -> dict[int, Floats]:
        """The finite training values of each numeric feature, by its column index."""
        sorted_values = {}
        for column, feature in self.space.used_features.items():
            if feature.classes is None:
                values = feature.encode(self.train.iloc[:, column])[0]
                sorted_values[column] = np.sort(values[np.isfinite(values)])
        return sorted_values


def estimate_applicable_fractions(
    train: pd.DataFrame,
    states: Sequence[SplitState],
    rows: Ints,
    new: pd.DataFrame,
    has_unseen_class: Bools,
) -> list[float]:
    """Estimate the fraction of `new` that is applicable under each of `states`.

    The result is that of `DissimilarityModel` for up to MAX_THRESHOLD_ROWS test rows. Of more, a
    systematic sample sets the threshold. `train` holds the features of the source table's `rows`.
    """
    space = FeatureSpace.fit(train)  # The relative scale would cancel.
    points = _transform(space, train)
    search_index = FeatureIndex(points)
    index = search_index.query(_transform(space, new)).distances[:, 0]
    spacing = _compute_plot_spacing(points, states[0], rows) if _has_numeric_feature(space) else 0.0
    fractions = []
    for state in states:
        is_sampled = _sample_scored_rows(state, rows, points, MAX_THRESHOLD_ROWS)
        partitions = _iterate_partitions(state, rows)
        batches = _search_shared_tree(search_index.tree, partitions, points, is_sampled)
        _, tested_index = _average_by_row(batches, len(rows))
        is_applicable = (index <= _compute_threshold(tested_index, spacing)) & ~has_unseen_class
        fractions.append(float(is_applicable.mean()))
    return fractions


def compute_point_spacing(points: Floats) -> float:
    """Return the median distance from a distinct point to the nearest other, or 0 if there is none.

    About half of any new points that are distributed like `points` lie this near to one of them.
    """
    points = pd.DataFrame(points).drop_duplicates().to_numpy()
    if len(points) < 2:
        return 0.0
    queries = points[:: len(points) // MAX_SAMPLED_ROWS + 1]
    return float(np.median(FeatureIndex(points).query(queries, k=2).distances[:, 1]))


def compute_split_distances(tree: KDTree, points: Floats, train: Ints, test: Ints) -> Floats:
    """Return the distance from each `test` row to the nearest `train` row. `tree` has all rows."""
    is_sparse = len(train) >= MIN_ROWS_PER_SPARSE_QUERY * len(test)
    if is_sparse and points.shape[1] <= MAX_SHARED_TREE_AXES:
        search = PointSets(tree, make_single_set_masks(train, len(points)))
        return np.sqrt(search.find_nearest(points[test].T)[1])
    return FeatureIndex(points[train]).query(points[test]).distances[:, 0]


def _compute_threshold(tested_index: Floats, min_index: float) -> float:
    """Return the largest of `tested_index`, capped at Tukey's upper fence to exclude outliers."""
    lower, upper = np.nanquantile(tested_index, [0.25, 0.75])
    fence = upper + FENCE_IQR_FACTOR * (upper - lower)
    return max(float(min(fence, np.nanmax(tested_index))), min_index)


def _has_numeric_feature(space: FeatureSpace) -> bool:
    return any(feature.classes is None for feature in space.used_features.values())


def _compute_plot_spacing(points: Floats, state: SplitState, rows: Ints) -> float:
    """Return the median spacing of the plots in feature space, with one row for each location."""
    locations = state.source_table.locations
    if locations is not None:
        points = points[group_by_location(locations[rows]).first_rows]
    return compute_point_spacing(points)


def _transform(space: FeatureSpace, features: pd.DataFrame) -> Floats:
    """Scale `features`. If no feature varies, all rows are at the origin."""
    return space.transform(features) if space.used_features else np.zeros((len(features), 1))


def _sample_scored_rows(state: SplitState, rows: Ints, points: Floats, sample_size: int) -> Bools:
    """Return a mask of `rows` that selects all the scored ones, or a systematic sample of them."""
    if len(rows) <= sample_size:
        return np.full(len(rows), True)
    is_scored = np.zeros(len(rows), dtype=bool)
    for partition in _iterate_partitions(state, rows):
        is_scored[partition.scored] = True
    # Sorting stratifies the sample by distance from the mean, whatever the order of the rows.
    order = np.argsort(np.linalg.norm(points, axis=1))
    scored = order[is_scored[order]]
    is_sampled = np.zeros(len(rows), dtype=bool)
    is_sampled[scored[:: math.ceil(len(scored) / sample_size)]] = True
    return is_sampled


def _iterate_test_distances(
    state: SplitState, rows: Ints, tree: KDTree, points: Floats, is_sampled: Bools
) -> Iterator[tuple[Ints, Floats]]:
    """Yield the sampled scored rows and their distances to the training rows, in batches."""
    partitions = _iterate_partitions(state, rows)
    if len(state) <= MAX_INDEXED_SPLITS:
        for partition in partitions:
            scored = partition.scored[is_sampled[partition.scored]]
            yield scored, compute_split_distances(tree, points, partition.train, scored)
        return
    yield from _search_shared_tree(tree, partitions, points, is_sampled)


def _search_shared_tree(
    tree: KDTree, partitions: Iterable[Partition], points: Floats, is_sampled: Bools
) -> Iterator[tuple[Ints, Floats]]:
    """Yield the sampled scored rows and their distances to the training rows, in batches."""
    for masks, queries in iter_training_searches(partitions):
        is_queried = is_sampled[queries.rows]
        scored = queries.rows[is_queried]
        search = PointSets(tree, masks)
        _, sq_distances = search.find_nearest(points[scored].T, queries.query_masks[is_queried])
        yield scored, np.sqrt(sq_distances)


def _iterate_partitions(state: SplitState, rows: Ints) -> Iterator[Partition]:
    """Return the partitions of `state`, with indices into `rows`."""
    partitions = map(state.get_source_partition, state.split_indices)
    if len(rows) == state.source_table.n_rows:
        return partitions
    return (restrict_partition(partition, rows) for partition in partitions)


def _average_by_row(batches: Iterable[tuple[Ints, Floats]], row_count: int) -> tuple[Ints, Floats]:
    """Return the rows that occur in `batches` of rows and distances, and their mean distances."""
    totals = np.zeros(row_count)
    counts = np.zeros(row_count)
    for scored, distances in batches:
        totals += np.bincount(scored, distances, row_count)
        counts += np.bincount(scored, minlength=row_count)
    tested = np.flatnonzero(counts)
    return tested, totals[tested] / counts[tested]
