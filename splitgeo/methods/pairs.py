"""Blockwise pairwise scores, and the search for the farthest pair of points."""

from functools import cached_property

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, check_limit
from splitgeo.base.progress import track_progress
from splitgeo.base.threads import map_chunks
from splitgeo.index.wide_search import (
    GOWER,
    SQUARED,
    add_distances,
    allocate_scores,
    find_max_score,
    score_all,
)
from splitgeo.index.wide_tree import LANES, build_wide_tree, to_leaves
from splitgeo.methods.metrics import DistanceMetric, FeaturePoints

#: With more axes, bounding boxes prune too little for a tree search to be faster.
MAX_PRUNABLE_AXES = 32
SCORES_PER_BLOCK = 2_000_000
MAX_PAIRS = 10**12
MAX_METRIC_CALLS = 10**9


def check_pair_count(count: int, hint: str, metric: DistanceMetric | None = None) -> None:
    """Raise InputError if `count` distances exceed the limit for `metric`."""
    if callable(metric):
        metric_hint = "Use a named metric, or fewer rows."
        check_limit(count, MAX_METRIC_CALLS, "calls of the metric", metric_hint)
    check_limit(count, MAX_PAIRS, "distances to compute", hint)


class PairwiseScorer:
    """Computes the scores from queries to all of `points`."""

    def __init__(self, points: FeaturePoints) -> None:
        self.points = points
        self.leaves = to_leaves(points.columns)
        self.block_size = int(np.clip(SCORES_PER_BLOCK // len(points), 1, 256))
        self.is_high_dimensional = (
            len(points.columns) > MAX_PRUNABLE_AXES and not points.scipy_metric
        )

    def score_queries(self, queries: Floats) -> Floats:
        """Return the exact (queries, points) scores of (queries, axes) coordinates."""
        points = self.points
        if points.scipy_metric:
            return points.compute_scipy_distances(queries)
        queries = np.ascontiguousarray(queries)
        scores = np.empty((len(queries), len(self.leaves) * LANES))

        def score_leaves(start: int, stop: int) -> None:
            buffer = allocate_scores()
            score_all(
                self.leaves, start, stop, queries, points.weights, points.form, scores, buffer
            )

        map_chunks(score_leaves, len(self.leaves), max(1, 400_000 // queries.size))
        return scores[:, : len(points)]

    def score_rows(self, rows: Ints | slice | list[int]) -> Floats:
        """Return the exact scores from the points at `rows` to all points."""
        return self.score_queries(self.points.columns[:, rows].T)

    def add_distances(self, row: int, totals: Floats) -> None:
        """Add each point's distance from `row` to `totals`, which is padded by LANES elements."""
        points = self.points
        query = points.columns.T[[row]]
        buffer = allocate_scores()
        add_distances(self.leaves, query, np.ones(1), points.weights, points.form, totals, buffer)

    def compute_lower_bounds(self, rows: Ints | slice, others: slice = slice(None)) -> Floats:
        """Bound SQUARED scores from below by one matrix product, within `2 * rounding_bound`."""
        scaled, norms = self._centered
        row_terms = norms[rows, None] - self.rounding_bound
        return row_terms + norms[others] - 2 * scaled[rows] @ scaled[others].T

    @cached_property
    def rounding_bound(self) -> float:
        """An upper bound on the rounding error of the product in `compute_lower_bounds`."""
        scaled, norms = self._centered
        return 8 * (scaled.shape[1] + 8) * np.finfo(float).eps * norms.max()

    @cached_property
    def _centered(self) -> tuple[Floats, Floats]:
        """The centered and weighted coordinates, and their squared norms."""
        scaled = np.subtract(self.points.columns.T, self.points.compute_center(), order="C")
        scaled *= self.points.weights
        return scaled, np.einsum("ij,ij->i", scaled, scaled)


def compute_center_scores(points: FeaturePoints) -> Floats:
    """Return each point's score from the center. It is Euclidean if the metric is undefined."""
    center = points.compute_center()
    if not points.scipy_metric:
        return PairwiseScorer(points).score_queries(center[None])[0]
    # Otherwise an angular metric would measure the direction of the rounding error.
    center[np.abs(center) < 1e-12 * np.ptp(points.columns, axis=1)] = 0
    try:
        return points.compute_scipy_distances(center[None])[0]
    except InputError:
        return np.square(points.columns.T - center).sum(axis=1)


def find_farthest_pair(points: FeaturePoints) -> list[int]:
    """Return the two points farthest apart. Of tied pairs, return the one with the lowest rows.

    Two farthest-point steps from the center give a lower bound on the pair's score. The triangle
    inequality then excludes points too near the center, and the rest are searched in row order.
    """
    if points.scipy_metric:
        return _search_all_pairs(points)
    scorer = PairwiseScorer(points)
    center = points.compute_center()
    radii = points.to_distances(scorer.score_queries(center[None])[0])
    max_radius = radii.max()
    opposite_row = int(scorer.score_rows([int(radii.argmax())]).argmax())
    lower_bound = scorer.score_rows([opposite_row]).max()
    rows = np.arange(len(points))
    if points.form != GOWER:  # With missing values, Gower violates the triangle inequality.
        min_distance = points.to_distances(np.asarray(lower_bound))
        rows = np.flatnonzero((radii + max_radius) * (1 + 1e-9) >= min_distance)
    if scorer.is_high_dimensional:
        rows = rows[_find_pair_candidates(PairwiseScorer(points.take(rows)))]
    bounds = np.full(len(rows), np.inf)
    if points.form == SQUARED:
        # The margin covers the rounding of a reflection, which grows with the center's norm.
        margin = 1e-9 * max_radius**2 + 1e-13 * np.linalg.norm(center) * max_radius
        bounds = 2 * (radii[rows] ** 2 + max_radius**2) + margin
    tree = build_wide_tree(points.take(rows).columns)
    query = np.empty(len(center))
    visits = np.empty(len(tree.low) + 1, dtype=np.intp)
    scratch = query, visits, allocate_scores(), np.array([center, center])
    best_score = np.nextafter(lower_bound, -1)
    best_index = 0
    batch_size = max(1, 500_000_000 // tree.low.size)
    for start in track_progress(range(0, len(rows), batch_size), "Finding the farthest pair"):
        stop = min(start + batch_size, len(rows))
        best_score, index = find_max_score(
            tree, points.weights, points.form, bounds, start, stop, best_score, *scratch
        )
        best_index = max(best_index, index)
    row = int(rows[best_index])
    later_scores = scorer.score_rows([row])[0, row + 1 :]
    return [row, row + 1 + int(later_scores.argmax())]


def _search_all_pairs(points: FeaturePoints) -> list[int]:
    check_pair_count(len(points) ** 2, "Use fewer rows.", points.scipy_metric)
    max_distance = -1.0
    pair = [0, 1]
    for row in track_progress(range(len(points) - 1), "Finding the farthest pair"):
        query = points.rows[row : row + 1]
        (distances,) = points.compute_scipy_distances(query, slice(row + 1, None))
        if distances.max() > max_distance:
            max_distance = distances.max()
            pair = [row, row + 1 + int(distances.argmax())]
    return pair


def _find_pair_candidates(scorer: PairwiseScorer) -> Ints:
    """Return the points whose maximum score equals the overall maximum, within rounding error."""
    count = len(scorer.points)
    check_pair_count(count**2, "Reduce the features to a few principal components first.")
    max_scores = np.full(count, -np.inf)
    is_squared = scorer.points.form == SQUARED
    for start in track_progress(range(0, count, scorer.block_size), "Finding the farthest pair"):
        rows = slice(start, start + scorer.block_size)
        later = slice(start, None)
        if is_squared:
            scores = scorer.compute_lower_bounds(rows, later)
        else:
            scores = scorer.score_rows(rows)[:, later]
        max_scores[rows] = np.maximum(max_scores[rows], scores.max(axis=1))
        max_scores[later] = np.maximum(max_scores[later], scores.max(axis=0))
    tolerance = 2 * scorer.rounding_bound if is_squared else 0
    return np.flatnonzero(max_scores >= max_scores.max() - tolerance)
