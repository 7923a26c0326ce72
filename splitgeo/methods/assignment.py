"""Assigning units to subsets: folds of equal size, or the unequal subsets of a holdout."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splitgeo.base.arrays import Ints
from splitgeo.base.values import encode_values
from splitgeo.core.units import Units, argsort_codes
from splitgeo.data.strata import Strata

ASSIGN_MODES = ("balanced", "random", "systematic")
#: With at most this many units, a repeat that duplicates an earlier one is drawn again.
MAX_UNITS_DEDUPLICATED = 200
MAX_ATTEMPTS = 30
#: Later attempts skip balancing, because it may have only one optimum.
MAX_BALANCED_ATTEMPTS = 20
RESTART_COUNT = 20
MAX_UNITS_RESTARTED = 30


@dataclass(eq=False)
class FoldAssigner:
    """Assigns each unit to a subset, independently in each repeat.

    Attributes:
        strata: The strata of each variable to balance across the subsets.
        target_sizes: The target row count of each subset. Subset 0 of a holdout is for training.
        is_kfold: Whether the subsets are interchangeable folds, which are assigned round-robin.
        assign: One of ASSIGN_MODES.
    """

    units: Units
    strata: Sequence[Strata]
    target_sizes: np.ndarray
    is_kfold: bool
    assign: str
    seed: int
    n_repeats: int
    _cached_repeat: tuple[int, Ints] | None = None

    def get_assignment(self, repeat: int) -> Ints:
        """Return each unit's subset index in `repeat`."""
        if self.n_repeats > 1 and self.units.count <= MAX_UNITS_DEDUPLICATED:
            return self._distinct_assignments[repeat]
        cached = self._cached_repeat
        if cached is None or cached[0] != repeat:
            cached = repeat, self._compute_assignment(repeat, attempt=0)
            self._cached_repeat = cached
        return cached[1]

    @cached_property
    def _distinct_assignments(self) -> list[Ints]:
        """An assignment for each repeat, with duplicates drawn again while that is possible."""
        assignments = []
        seen_keys = set()
        first_attempt = 0
        for repeat in range(self.n_repeats):
            for attempt in range(first_attempt, MAX_ATTEMPTS):
                assignment = self._compute_assignment(repeat, attempt)
                _, first_units = np.unique(assignment, return_index=True)
                key = (first_units[assignment] if self.is_kfold else assignment).tobytes()
                if key not in seen_keys:
                    break
            else:
                # The distinct assignments are exhausted, so later repeats are one random draw.
                first_attempt = MAX_ATTEMPTS - 1
            seen_keys.add(key)
            assignments.append(assignment)
        return assignments

    def _compute_assignment(self, repeat: int, attempt: int) -> Ints:
        units = self.units
        rng = np.random.default_rng([self.seed, repeat, attempt])
        assignment = self._draw_assignment(rng)
        # Assigning rows in stratum order balances one variable, but not several.
        needs_balancing = not units.are_rows or len(self.strata) > 1
        if self.assign == "balanced" and needs_balancing and attempt < MAX_BALANCED_ATTEMPTS:
            from splitgeo.methods.balance import balance_assignment

            starts = [assignment]
            # With few units, local search often ends in a local optimum, and restarts are cheap.
            if attempt == 0 and units.count <= MAX_UNITS_RESTARTED:
                starts += [rng.permutation(assignment) for _ in range(RESTART_COUNT)]
            balanced = balance_assignment(starts, self._unit_counts, self.target_sizes, rng)
            return balanced.astype(assignment.dtype)
        if not self.is_kfold and self.strata and self.assign != "systematic":
            for _ in range(RESTART_COUNT):
                if self._has_all_strata_in_training(assignment):
                    break
                assignment = self._draw_assignment(rng)
        return assignment

    def _draw_assignment(self, rng: np.random.Generator) -> Ints:
        """Order the units by stratum, then assign them round-robin or by systematic sampling."""
        unit_count = self.units.count
        subset_count = len(self.target_sizes)
        is_shuffled = self.assign != "systematic"
        order = rng.permutation(unit_count) if is_shuffled else np.arange(unit_count)
        if self.strata:
            order = order[argsort_codes(self._stratum_keys[order])]
        assignment = np.zeros(unit_count, dtype=np.min_scalar_type(subset_count))
        if self.is_kfold:
            folds = np.arange(subset_count, dtype=assignment.dtype)
            assignment[order] = np.tile(folds, unit_count // subset_count + 1)[:unit_count]
            return assignment
        for subset in range(1, subset_count):
            # A random phase lets any stratum's count round up or down.
            phase = int(rng.integers(len(order))) if is_shuffled else len(order) // 2
            max_units = len(order) - (subset_count - subset)
            indices = self._sample_evenly(order, self.target_sizes[subset], phase, max_units)
            assignment[order[indices]] = subset
            order = np.delete(order, indices)
        return assignment

    def _has_all_strata_in_training(self, assignment: Ints) -> bool:
        is_train = self.units.spread(assignment) == 0
        return all(
            np.bincount(strata.codes[is_train], minlength=len(strata.names)).all()
            for strata in self.strata
        )

    def _sample_evenly(self, order: Ints, row_count: int, phase: int, max_units: int) -> Ints:
        """Return evenly spaced indices into `order` whose units total nearest to `row_count`."""

        def compute_indices(count: int) -> Ints:
            return (np.arange(count) * len(order) + phase) // count

        if self.units.are_rows:
            return compute_indices(row_count)
        sizes = self.units.sizes[order]
        estimate = min(max(round(row_count / sizes.mean()), 1), max_units)
        radius = min(estimate // 4 + 2, 1_000_000 // len(order))

        def compute_error(count: int) -> tuple[int, int]:
            total = int(sizes[compute_indices(count)].sum())
            return abs(total - row_count), abs(count - estimate)

        counts = range(max(estimate - radius, 1), min(estimate + radius, max_units) + 1)
        return compute_indices(min(counts, key=compute_error))

    @cached_property
    def _unit_counts(self) -> Ints:
        """(units, 1 + strata): each unit's total row count, then its count in each stratum."""
        return np.hstack([self.units.sizes[:, None], *map(self.units.count_strata, self.strata)])

    @cached_property
    def _stratum_keys(self) -> Ints:
        """A sort key that makes similar units adjacent, so that they go to different subsets."""
        if self.units.are_rows:
            keys = self.strata[0].codes
            for strata in self.strata[1:]:
                keys = encode_values(keys * len(strata.names) + strata.codes, "strata")[0]
            return keys
        counts = self._unit_counts[:, 1:]
        stratum_count = counts.shape[1]
        # Sort by the majority stratum, then by its fraction of the unit in quarters (0 to 4).
        keys = 5 * counts.argmax(axis=1) + 4 * counts.max(axis=1) // self.units.sizes
        # A unit that contains rare strata is keyed by the rarest of them instead.
        units_per_stratum = np.count_nonzero(counts, axis=0)
        rare_threshold = max(len(self.target_sizes), self.units.count // 10)
        for stratum in np.argsort(-units_per_stratum, kind="stable"):
            if units_per_stratum[stratum] <= rare_threshold:
                keys[counts[:, stratum] > 0] = 5 * stratum_count + stratum
        return keys
