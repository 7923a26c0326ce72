"""Extra folds whose test distances match a domain's, under the constraints of the user's folds."""

from collections.abc import Iterator
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Bools, Floats, Ints, merge_indices
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.units import RowUnits
from splitgeo.cross_validation.constraints import CVConstraints, merge_labels
from splitgeo.cross_validation.outputs import TargetData
from splitgeo.data.table import Table
from splitgeo.domains.domain import resolve_domain
from splitgeo.geo.locations import Locations
from splitgeo.map_accuracy.focus import compute_focus_distances, find_focus_mask
from splitgeo.map_accuracy.validation_runs import (
    ValidationRun,
    compute_nearest_distances,
    group_revisits,
    is_tested_too_near,
    separates_times,
    to_standard_points,
)
from splitgeo.matching.knndm import KNNDM
from splitgeo.matching.knndm_search import FoldSizeConstraints, KNNDMSearch, SearchBudget
from splitgeo.matching.mismatch import TargetDistribution
from splitgeo.matching.prediction_task import PredictionTask
from splitgeo.split_state import SplitState

# Policy: how many extra fits are spent, and when.
EXTRA_FOLD_COUNT = 10
#: With fewer folds, each would train on half of the rows or less.
MIN_FOLD_COUNT = 3
#: A focus class may have fewer clusters than EXTRA_FOLD_COUNT, which would then have to cut them.
FOCUS_FOLD_COUNTS = (EXTRA_FOLD_COUNT, EXTRA_FOLD_COUNT // 2, MIN_FOLD_COUNT)
#: Extra folds are fitted only if they reduce the mismatch by at least this much.
MIN_MISMATCH_REDUCTION = 0.1
#: The mismatch per unit of training fraction below that of the extra folds. On training size alone,
#: any value from 0.38 to 0.66 gives extra folds to a bootstrap (63%) and none to 4 folds (75%).
TRAIN_SIZE_PENALTY = 0.6

# Computational limits.
#: Distances need to match only to within MIN_MISMATCH_REDUCTION, so the search is short.
SEARCH_BUDGET = SearchBudget(candidate_count=50, probe_count=1024, leaf_count=10_000)
#: The mean training size is taken over this many splits at most.
MAX_SIZED_SPLITS = 20


class _RootDistanceTask(PredictionTask):
    """Matches the square roots of distances, on which `_compute_mismatch` judges the folds."""

    def to_distances(self, sq_chords: Floats) -> Floats:
        return np.sqrt(super().to_distances(sq_chords))


#: Policy: the number of test rows that a 99% prediction interval needs.
MIN_RESTRICTED_TEST_ROWS = 99


def get_extra_fold_constraints(state: SplitState, rows: Ints) -> CVConstraints | None:
    """Return the constraints on new folds of `rows`, or None if `state` allows no new folds."""
    return None if separates_times(state) else CVConstraints.from_state(state, rows)


def build_extra_run(user_run: ValidationRun, rows: Ints, cells: Locations) -> ValidationRun | None:
    """Build unfitted kNNDM folds of `rows` that keep the constraints of `user_run`.

    Return None unless they match the distances of `cells` clearly better than `user_run` does.
    """
    state = user_run.state
    target = user_run.target
    constraints = get_extra_fold_constraints(state, rows)
    if constraints is None:
        return None
    focus_mask = find_focus_mask(state, target, rows, cells)
    matched_rows = rows if focus_mask is None else rows[focus_mask[rows]]
    domain_distances = compute_nearest_distances(user_run.locations, matched_rows, cells)
    best_mismatch = _compute_mismatch(user_run, domain_distances, len(rows), focus_mask)
    if best_mismatch < MIN_MISMATCH_REDUCTION:
        return None

    row_mask = None if focus_mask is None else focus_mask[rows]
    problem = _MatchingProblem.from_locations(user_run.locations[rows], cells, row_mask)
    best_run = None
    for plan in _generate_plans(constraints, problem):
        candidate = SplitState(
            plan, "extra kNNDM folds", range(len(plan)), state.source_table, rows
        )
        split_indices = [
            index
            for index in candidate.split_indices
            if _is_fittable(*candidate.get_source_partition(index).to_pair(), target)
        ]
        if not split_indices:
            continue
        run = ValidationRun(candidate, split_indices, target, [])
        mismatch = _compute_mismatch(run, domain_distances, len(rows), focus_mask)
        if mismatch <= best_mismatch - MIN_MISMATCH_REDUCTION:
            best_run = run
            best_mismatch = mismatch
        if best_mismatch < MIN_MISMATCH_REDUCTION:
            break
    return best_run


def build_restricted_run(
    user_run: ValidationRun, rows: Ints, cells: Locations
) -> ValidationRun | None:
    """Intersect the splits of `user_run` with kNNDM folds of `rows` that match `cells`.

    The unfitted result keeps every separation of `user_run`, such as past from future. Return None
    unless `user_run` tests too near to its training rows.
    """
    state = user_run.state
    locations = user_run.locations
    if state.facts.focus is not None:
        return None
    domain_distances = compute_nearest_distances(locations, rows, cells)
    if not is_tested_too_near(user_run.distances, domain_distances):
        return None
    problem = _MatchingProblem.from_locations(locations[rows], cells, None)
    folds = _assign_folds(problem, problem.plot_codes, EXTRA_FOLD_COUNT)
    if folds is None:
        return None

    partitions: list[Partition] = []
    latest_first = user_run.split_indices[::-1]
    # Each round pairs every fold with another split. A pair may share few test rows, or none.
    for offset in range(min(len(latest_first), EXTRA_FOLD_COUNT)):
        if sum(len(partition.test) for partition in partitions) >= MIN_RESTRICTED_TEST_ROWS:
            break
        for fold, split_index in zip(np.unique(folds), cycle(np.roll(latest_first, -offset))):
            train, test = state.get_source_partition(int(split_index)).to_pair()
            train = train[np.isin(train, rows[folds != fold])]
            test = test[np.isin(test, rows[folds == fold])]
            if _is_fittable(train, test, user_run.target):
                partitions.append(Partition.from_pair(len(locations), train, test))
    if not partitions:
        return None
    plan = Plan.of(partitions, RowUnits(state.source_table))
    restricted = SplitState.from_plan(plan, "restricted to kNNDM folds")
    return ValidationRun(restricted, list(restricted.split_indices), user_run.target, [])


def build_random_run(user_run: ValidationRun, rows: Ints) -> ValidationRun | None:
    """Build unfitted random folds of `rows` that keep the constraints of `user_run`, if known."""
    state = user_run.state
    constraints = get_extra_fold_constraints(state, rows)
    if constraints is None or constraints.groups.max() == 0:
        return None
    _, groups = _sort_by_location(constraints.locations, constraints.groups)
    folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % EXTRA_FOLD_COUNT
    plan = _build_plan(constraints, [folds])
    random_state = SplitState(plan, "random folds", range(len(plan)), state.source_table, rows)
    return ValidationRun(random_state, list(random_state.split_indices), user_run.target, [])


class _MatchingProblem(NamedTuple):
    """The input of the search. It is the same in any CRS, as the search amplifies small changes.

    Attributes:
        plot_codes: A code for each row, equal for rows at one location.
        mask: The rows whose distances are matched.
    """

    points: Locations
    cells: Locations
    plot_codes: Ints
    mask: Bools

    @classmethod
    def from_locations(
        cls, locations: Locations, cells: Locations, focus_mask: Bools | None
    ) -> _MatchingProblem:
        points = to_standard_points(locations)
        cells = to_standard_points(cells)
        mask = np.full(len(points), True) if focus_mask is None else focus_mask
        distances = compute_nearest_distances(points, np.flatnonzero(mask), cells)
        return cls(points, cells, group_revisits(points, distances).of_row, mask)


def _generate_plans(constraints: CVConstraints, problem: _MatchingProblem) -> Iterator[Plan]:
    """Yield plans that split neither a group nor a plot, in order of preference."""
    points, _, plot_codes, mask = problem
    fold_counts = (EXTRA_FOLD_COUNT,) if mask.all() else FOCUS_FOLD_COUNTS
    unit_codes = merge_labels(constraints.groups, plot_codes)
    for fold_count in fold_counts:
        folds = _assign_folds(problem, unit_codes, fold_count)
        if folds is not None:
            yield _build_plan(constraints, [folds])
    if unit_codes.max() == plot_codes.max() or constraints.groups.max() == 0:
        return
    # Years or observers span the map, so only holding out both gives distant test rows.
    group_folds = _sort_by_location(points, constraints.groups)[1] % MIN_FOLD_COUNT
    for fold_count in fold_counts:
        folds = _assign_folds(problem, plot_codes, fold_count)
        if folds is not None:
            yield _build_plan(constraints, [folds, group_folds])


def _assign_folds(problem: _MatchingProblem, unit_codes: Ints, fold_count: int) -> Ints | None:
    """Return each row's fold: by kNNDM for units with a row in `mask`, and random for the rest.

    Rows outside `mask` are background, which is near to the cells in any case.
    """
    points, cells, _, mask = problem
    order, unit_codes = _sort_by_location(points, unit_codes)
    matched_rows = order[mask[order]]
    matched_units = unit_codes[matched_rows]
    fold_count = min(fold_count, len(merge_indices(matched_units)))
    if fold_count < MIN_FOLD_COUNT:
        return None
    matched_points = points[matched_rows]
    table = Table.from_row_count(len(matched_rows), groups=matched_units, locations=matched_points)
    domain = resolve_domain(cells, matched_points)
    task = _RootDistanceTask.from_locations(table, domain, focus=None)
    sizes = FoldSizeConstraints(fold_count, KNNDM.max_fold_share)
    search = KNNDMSearch(task, sizes, strata=None, seed=0, budget=SEARCH_BUDGET)
    unit_folds = np.random.default_rng(0).permutation(unit_codes.max() + 1) % fold_count
    unit_folds[matched_units] = search.units.spread(search.find_best_folds())
    return unit_folds[unit_codes]


def _sort_by_location(points: Locations, codes: Ints) -> tuple[Ints, Ints]:
    """Return the row indices sorted by location, and `codes` renumbered in that order.

    Seeded draws then select the same locations for any order of the rows.
    """
    order = np.lexsort(points.xy.T)
    renumbered = np.empty_like(codes)
    renumbered[order] = pd.factorize(codes[order])[0]
    return order, renumbered


def _build_plan(constraints: CVConstraints, assignments: list[Ints]) -> Plan:
    """Build a split for each combination of folds. It trains on the rows in none of them."""
    folds = np.column_stack(assignments)
    row_count = len(folds)
    partitions = []
    for combination in product(*map(np.unique, assignments)):
        is_held_out = folds == combination
        train = np.flatnonzero(~is_held_out.any(axis=1))
        test = np.flatnonzero(is_held_out.all(axis=1))
        partitions.append(Partition.from_pair(row_count, train, test))
    table = Table.from_row_count(
        row_count, groups=constraints.groups, locations=constraints.locations
    )
    return constraints.apply_buffer(Plan.of(partitions, RowUnits(table)))


def _is_fittable(train: Ints, test: Ints, target: TargetData) -> bool:
    """Whether both subsets have positive weight, and a classifier has two training classes."""
    if target.classes is not None and len(np.unique(target.y[train])) < 2:
        return False
    return bool(target.get_weights(train).any() and target.get_weights(test).any())


def _compute_mismatch(
    run: ValidationRun, domain_distances: Floats, row_count: int, focus_mask: Bools | None
) -> float:
    """Return how far `run` differs from the final map, in its distances and its training size.

    The first term is the Wasserstein distance between the square roots of the distances, relative
    to the larger of their means.
    """
    distances = run.distances if focus_mask is None else compute_focus_distances(run, focus_mask)
    if len(distances) == 0:
        return np.inf
    test_roots = np.sqrt(distances)
    domain_roots = np.sqrt(domain_distances)
    scale = max(test_roots.mean(), domain_roots.mean()) or 1.0
    distance_mismatch = TargetDistribution(domain_roots).compute_mismatch(test_roots) / scale

    train_sizes = [
        len(merge_indices(run.state.get_source_partition(index).train))
        for index in run.split_indices[:MAX_SIZED_SPLITS]
    ]
    train_deficit = max(1 - 1 / EXTRA_FOLD_COUNT - np.mean(train_sizes) / row_count, 0)
    return float(distance_mismatch + TRAIN_SIZE_PENALTY * train_deficit)
