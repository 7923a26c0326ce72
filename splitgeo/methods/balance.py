"""Balancing subsets of unequal units by local search over moves and swaps."""

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.base.progress import track_progress

STEPS_PER_CALL = 2_000_000
MAX_CALLS = 200


def balance_assignment(
    starts: list[Ints], counts: Ints, target_sizes: np.ndarray, rng: np.random.Generator
) -> Ints:
    """Return an assignment with subsets near `target_sizes` and equal stratum proportions.

    The cost is Pearson's chi-squared between the subsets' observed and expected counts, which
    weights the rows of rare strata most, plus a much larger penalty for each stratum that a subset
    lacks.

    Args:
        starts: Initial assignments. Each is improved, and the best result is returned.
        counts: A row for each unit, with its size and then any stratum counts.
        target_sizes: The target row count of each subset.
        rng: Seeds the search from each start.
    """
    unit_count, column_count = counts.shape
    totals = counts.sum(axis=0)
    counts = np.ascontiguousarray(counts, dtype=np.float64)
    expected = np.outer(target_sizes / totals[0], totals)
    # Enough to try most swaps of a few units, or a few swaps for each of many units.
    max_rejections = min(2 * unit_count * (unit_count + 10), 30_000 * column_count) + 2 * unit_count
    steps = max(STEPS_PER_CALL // column_count, 1)
    weights = 1 / totals
    results = []
    for start in starts:
        assignment = start.astype(np.int64)
        observed = np.column_stack(
            [np.bincount(assignment, column, len(target_sizes)) for column in counts.T]
        )
        state = np.array([rng.integers(1, 2**63), 0, 0], dtype=np.int64)
        for _ in track_progress(iter(range(MAX_CALLS)), "Balancing"):
            if _run_local_search(
                assignment, counts, observed, expected, weights, max_rejections, steps, state
            ):
                break
        if (np.abs(observed - expected) < 1).all() and observed.all():
            return assignment
        empty_count = np.count_nonzero(observed == 0)
        chi_squared = round((np.square(observed - expected) / totals).sum(), 12)
        results.append(((empty_count, chi_squared), assignment))
    return min(results, key=lambda result: result[0])[1]


@kernel(max_interpreted_size=300, max_interpreted_calls=20)
def _run_local_search(
    assignment: Ints,
    counts: Floats,
    observed: Floats,
    expected: Floats,
    weights: Floats,
    max_rejections: int,
    steps: int,
    state: Ints,
) -> bool:
    """Propose a random move or swap for each unit in turn, and accept it if it lowers the cost.

    `assignment`, `observed` and `state` are updated in place. `state` holds the xorshift state,
    the current unit and the number of consecutive rejections between calls.

    Returns:
        Whether the search has finished: every count is within one row of `expected`, or more than
        `max_rejections` consecutive proposals were rejected.
    """
    unit_count = len(assignment)
    subset_count, column_count = observed.shape
    empty_penalty = 1e3 * column_count / weights[0]
    bits = np.uint64(state[0])
    unit = state[1]
    rejections = state[2]
    violations = 0
    for subset in range(subset_count):
        for column in range(column_count):
            violations += _count_violation(observed[subset, column], expected[subset, column])
    for _ in range(steps):
        if violations == 0 or rejections > max_rejections:
            return True
        unit = unit + 1 if unit + 1 < unit_count else 0
        rejections += 1
        bits ^= bits << np.uint64(13)
        bits ^= bits >> np.uint64(7)
        bits ^= bits << np.uint64(17)
        other = np.int64((bits >> np.uint64(32)) * np.uint64(unit_count) >> np.uint64(32))
        source = assignment[unit]
        target = assignment[other]
        swap = 1.0
        if bits & np.uint64(3) == 0:  # One proposal in four is a move instead of a swap.
            target = np.int64(bits >> np.uint64(8)) % subset_count
            swap = 0.0
        if source == target or (swap == 0 and observed[source, 0] == counts[unit, 0]):
            continue
        cost_change = 0.0
        empty_change = 0
        for column in range(column_count):
            moved = counts[unit, column] - swap * counts[other, column]
            in_source = observed[source, column]
            in_target = observed[target, column]
            excess = in_target - expected[target, column] - in_source + expected[source, column]
            cost_change += weights[column] * moved * (moved + excess)
            empty_after = int(in_source == moved) + int(in_target == -moved)
            empty_before = int(in_source == 0) + int(in_target == 0)
            empty_change += empty_after - empty_before
        if cost_change + empty_penalty * empty_change < -1e-9 * weights[0]:
            for column in range(column_count):
                moved = counts[unit, column] - swap * counts[other, column]
                for subset, change in ((source, -moved), (target, moved)):
                    expected_count = expected[subset, column]
                    violations -= _count_violation(observed[subset, column], expected_count)
                    observed[subset, column] += change
                    violations += _count_violation(observed[subset, column], expected_count)
            assignment[unit] = target
            rejections = 0
            if swap:
                assignment[other] = source
    state[0] = np.int64(bits)
    state[1] = unit
    state[2] = rejections
    return False


@kernel
def _count_violation(observed: float, expected: float) -> int:
    """Return 0 if `observed` is `expected` rounded up or down, and 1 otherwise."""
    return 1 if observed - expected >= 1 or expected - observed >= 1 else 0
