"""Greedy selection of points, each as dissimilar as possible to those already selected."""

from collections.abc import Sequence

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.messages import Message, Option
from splitgeo.base.progress import track_progress
from splitgeo.index.wide_search import (
    SELECTED,
    SQUARED,
    add_selection,
    allocate_scores,
    find_best_in_subsample,
    select_farthest,
    select_from_subsamples,
)
from splitgeo.index.wide_tree import LANES, NO_ROW, allocate_aligned, build_wide_tree
from splitgeo.methods.metrics import FeaturePoints
from splitgeo.methods.pairs import PairwiseScorer, check_pair_count, compute_center_scores

OBJECTIVES = ("min", "mean", "sum", "max")
#: With more axes, scoring blocks of selections against every point is faster than the tree.
MAX_TREE_AXES = 47
MAX_CACHED_SCORES = 16_000_000


def select_dissimilar(
    points: FeaturePoints, count: int, starts: Sequence[int], objective: str
) -> Ints:
    """Return `count` rows in selection order, from `starts` or else the most central point."""
    starts = list(starts) or [int(compute_center_scores(points).argmin())]
    if count <= len(starts):
        return np.array(starts)
    selector = _create_selector(points, count, starts, objective)
    for checkpoint in track_progress(list_checkpoints(count), "Selecting"):
        while selector.count < checkpoint:
            selector.add_farthest(checkpoint)
    return selector.selection


def select_optisim(
    points: FeaturePoints, count: int, subsample: int, min_distance: float, rng: np.random.Generator
) -> Ints:
    """Return up to `count` rows, each the most dissimilar of a random subsample.

    Fewer are returned if no candidate is `min_distance` from the selection. As in Clark (1997),
    rejected candidates are not drawn again until all other candidates have been.
    """
    subsample = min(subsample, len(points))
    candidates = np.sort(rng.choice(len(points), subsample, replace=False))
    start = candidates[compute_center_scores(points)[candidates].argmin()]
    selector = _create_selector(points, count, [start], "min")
    # Rounding must not exclude a point at exactly `min_distance`.
    min_score = points.to_score(min_distance) * (1 - 1e-14)
    queue = candidates[:0]
    offset = 0
    for checkpoint in track_progress(list_checkpoints(count), "Selecting"):
        while selector.count < checkpoint:
            if offset == len(queue):
                queue = rng.permutation(np.flatnonzero(selector.scores >= min_score))
                offset = 0
                if len(queue) == 0:
                    return selector.selection[: selector.count]
            offset = selector.add_from_queue(checkpoint, queue, offset, subsample, min_score)
    return selector.selection


def list_checkpoints(count: int) -> list[int]:
    """Return evenly spaced counts up to `count`, at which to update a progress bar."""
    return [*range(0, count, max(64, count // 200)), count][1:]


def _create_selector(
    points: FeaturePoints, count: int, starts: Sequence[int], objective: str
) -> _TreeSelector | _BruteForceSelector:
    selector: _TreeSelector | _BruteForceSelector
    if objective == "min" and len(points.columns) <= MAX_TREE_AXES and not points.scipy_metric:
        selector = _TreeSelector(points, count)
    else:
        selector = _BruteForceSelector(points, count, objective)
    for row in track_progress(starts, "Measuring from the starts"):
        selector.add_row(int(row))
    return selector


class _TreeSelector:
    """The selection, with each point's score to its nearest selected point kept in a tree.

    `add_farthest` and `add_from_queue` do a bounded amount of work, and stop at `count == stop`.

    Attributes:
        selection: The selected rows, of which the first `count` are filled in.
    """

    def __init__(self, points: FeaturePoints, capacity: int) -> None:
        self.selection = np.empty(capacity, dtype=np.intp)
        self.count = 0
        self.tree = build_wide_tree(points.columns)
        self.slot_scores = np.where(self.tree.rows == NO_ROW, SELECTED, np.inf)
        best_slots = np.arange(len(self.tree.low)) * LANES
        self.state = self.tree, points.weights, points.form, self.slot_scores, best_slots
        visits = np.empty(len(self.tree.low) + 1, dtype=np.intp)
        self.scratch = np.empty(len(points.columns)), visits, allocate_scores()

    @property
    def scores(self) -> Floats:
        """Each point's score, which is negative once it is selected."""
        return self.slot_scores[self.tree.slots]

    def add_row(self, row: int) -> None:
        add_selection(*self.state, row, *self.scratch)
        self.selection[self.count] = row
        self.count += 1

    def add_farthest(self, stop: int) -> None:
        if self.slot_scores[-1] > 0:
            output = self.selection[self.count : stop]
            self.count += select_farthest(*self.state, output, *self.scratch)
        else:  # Every remaining point duplicates a selected one, so all are tied.
            output = self.selection[self.count :]
            output[:] = np.flatnonzero(self.scores >= 0)[: len(output)]
            self.count = len(self.selection)

    def add_from_queue(
        self, stop: int, queue: Ints, offset: int, subsample: int, min_score: float
    ) -> int:
        """Select from consecutive subsamples of `queue[offset:]`, and return the new offset."""
        output = self.selection[self.count : stop]
        added_count, offset = select_from_subsamples(
            *self.state, output, queue, offset, subsample, min_score, *self.scratch
        )
        self.count += added_count
        return offset


class _BruteForceSelector:
    """The interface of `_TreeSelector` for any objective and metric, by scoring all pairs.

    "mean" ranks points as "sum" does. High-dimensional data is scanned once for a block of likely
    selections. Where a matrix product bounds those scores, exact scores are computed only for the
    points whose minimum may decrease.
    """

    def __init__(self, points: FeaturePoints, capacity: int, objective: str) -> None:
        hint = Message(t"Select fewer rows, or use {Option('objective', 'min')} on fewer features.")
        check_pair_count(capacity * len(points), hint, points.scipy_metric)
        self.selection = np.empty(capacity, dtype=np.intp)
        self.count = 0
        self.points = points
        self.objective = objective
        self.scorer = PairwiseScorer(points)
        self.rows = np.arange(len(points))
        self.padded_scores = allocate_aligned((len(points) + LANES,))
        self.scores = self.padded_scores[: len(points)]
        self.scores[:] = np.inf if objective == "min" else 0.0
        self.uses_bounds = objective == "min" and points.form == SQUARED
        self.score_cache: dict[int, Floats] = {}

    def add_row(self, row: int) -> None:
        points = self.points
        scores = self.scores
        self.selection[self.count] = row
        self.count += 1
        scores[row] = -np.inf
        is_additive = self.objective in ("mean", "sum")
        if is_additive and not (self.scorer.is_high_dimensional or points.scipy_metric):
            self.scorer.add_distances(row, self.padded_scores)
            return
        if row not in self.score_cache:
            self._prefetch_scores(row)
        row_scores = self.score_cache.pop(row)
        if self.uses_bounds:
            candidates = np.flatnonzero((row_scores < scores) & (scores > 0))
            differences = points.rows[candidates]
            differences -= points.rows[row]
            differences *= points.weights
            exact_scores = np.square(differences, out=differences).sum(axis=1)
            scores[candidates] = np.minimum(scores[candidates], exact_scores)
        elif self.objective == "min":
            np.minimum(scores, row_scores, out=scores)
        elif self.objective == "max":
            np.maximum(scores, row_scores, out=scores, where=scores >= 0)
        else:
            scores += points.to_distances(row_scores)

    def add_farthest(self, stop: int) -> None:
        self.add_row(int(self.scores.argmax()))

    def add_from_queue(
        self, stop: int, queue: Ints, offset: int, subsample: int, min_score: float
    ) -> int:
        row, offset = find_best_in_subsample(
            self.scores, self.rows, queue, offset, subsample, min_score
        )
        if row != NO_ROW:
            self.add_row(row)
        return offset

    def _prefetch_scores(self, row: int) -> None:
        """Cache the scores of `row` and, for high-dimensional data, of the best uncached rows."""
        rows = np.array([row])
        if self.scorer.is_high_dimensional:
            if len(self.score_cache) * len(self.scores) > MAX_CACHED_SCORES:
                self.score_cache.clear()
            unselected = np.flatnonzero(self.scores >= 0)
            uncached = np.setdiff1d(unselected, list(self.score_cache), assume_unique=True)
            remaining_count = len(self.selection) - self.count
            prefetch_count = min(self.scorer.block_size // 2, self.count, remaining_count)
            rows = np.append(row, uncached[np.argsort(-self.scores[uncached])[:prefetch_count]])
        score = self.scorer.compute_lower_bounds if self.uses_bounds else self.scorer.score_rows
        self.score_cache.update(zip(rows.tolist(), map(np.copy, score(rows)), strict=True))
