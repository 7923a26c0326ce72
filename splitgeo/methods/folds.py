"""Random, stratified and systematic splits: Holdout, KFold and LeaveOneOut."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np

from splitgeo.base.arrays import Ints, merge_indices
from splitgeo.base.errors import MAX_REPEATS, InputError, format_count
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice, check_count, check_size, count_held_out_rows
from splitgeo.base.tags import Facts
from splitgeo.core.partition import TEST, VALIDATION, Partition
from splitgeo.core.plan import Plan, PlanKind
from splitgeo.core.splitter import Method
from splitgeo.core.units import Units
from splitgeo.data.strata import (
    check_focus,
    check_stratify,
    find_focus_rows,
    is_column_list,
    read_column_strata,
    read_strata,
)
from splitgeo.methods.assignment import ASSIGN_MODES, FoldAssigner


@dataclass(repr=False, eq=False)
class Holdout(Method):
    """Hold out a test set and, optionally, a validation set.

    To tune on a three-way split, create it with `initial_split`. As a scikit-learn `cv`, that split
    yields (train, validation) and accepts only its `fit_data`, so that no fit sees the test rows.

    Args:
        test_size: The fraction or number of rows in the test set.
        validation_size: The fraction or number of rows in the validation set, if any.
        n_repeats: The number of independent splits (Monte Carlo cross-validation).
        stratify: As for `KFold`.
        assign: As for `KFold`. "systematic" holds out evenly spaced units.
        random_state: The random seed.

    See also:
        `initial_split`, `TimeHoldout`, and `Spatial` for blocks and a buffer.

    Examples:
        >>> next(Holdout(0.25, assign="systematic").split(range(8)))
        (array([0, 1, 3, 4, 5, 7]), array([2, 6]))
    """

    test_size: float = 0.25
    _: KW_ONLY
    validation_size: float | None = None
    n_repeats: int = 1
    stratify: bool | str | int | Sequence[str] = False
    assign: str = "balanced"
    random_state: int = 0

    def check_options(self) -> None:
        check_size("test_size", self.test_size)
        if self.validation_size is not None:
            check_size("validation_size", self.validation_size)
        _check_assignment_options(self)

    def facts(self) -> Facts:
        return super().facts().reading("strata", self.stratify)

    def known_n_splits(self) -> int:
        return self.n_repeats

    def divide(self, units: Units) -> Plan:
        held_out_sizes = count_held_out_rows(
            units.n_rows, test_size=self.test_size, validation_size=self.validation_size
        )
        target_sizes = np.array([units.n_rows - sum(held_out_sizes), *held_out_sizes])
        ways = "three" if len(target_sizes) == 3 else "two"
        units.require(len(target_sizes), f"A {ways}-way split needs")
        return _build_plan(self, units, target_sizes)


@dataclass(repr=False, eq=False)
class KFold(Method):
    """K-fold cross-validation: test every row once, in one of `n_splits` folds.

    Args:
        n_splits: The number of folds.
        n_repeats: The number of independent fold assignments.
        stratify: Balance the distribution of the target `y` across folds. True treats text,
            categories, booleans and a few integer codes as classes, and bins other numbers by
            quintile. "classes", or a number of bins, makes that choice explicit. A list of column
            names balances each of those columns instead.
        assign: How units are assigned to folds. "balanced": at random, then optimized until the
            folds are as even as the units allow. "random": round-robin after shuffling.
            "systematic": round-robin in order.
        random_state: The random seed.

    See also:
        `KNNDM` for folds matched to a prediction domain, and `Spatial` for blocks and a buffer.

    Examples:
        >>> [test for _, test in KFold(3, assign="systematic").split(range(6))]
        [array([0, 3]), array([1, 4]), array([2, 5])]
    """

    n_splits: int
    _: KW_ONLY
    n_repeats: int = 1
    stratify: bool | str | int | Sequence[str] = False
    assign: str = "balanced"
    random_state: int = 0

    def facts(self) -> Facts:
        facts = Facts(takes_test_radius=True, seed=self.random_state)
        return facts.reading("strata", self.stratify)

    def check_options(self) -> None:
        check_count("n_splits", self.n_splits, minimum=2)
        _check_assignment_options(self)

    def known_n_splits(self) -> int:
        return self.n_splits * self.n_repeats

    def divide(self, units: Units) -> Plan:
        units.require_folds(self.n_splits)
        if self.n_repeats > 1:
            task = f"Repeats of {self.n_splits:,} folds would all be the same: they need"
            units.require(self.n_splits + 1, task, Option("n_repeats", 1))
        return _build_plan(self, units, np.full(self.n_splits, units.n_rows / self.n_splits))

    def plan_units(self, units: Units) -> Plan:
        plan = self.divide(units)
        if units.are_rows:
            return plan
        if isinstance(plan.build, _UnitFoldBuilder):
            return replace(plan, build=_RowFoldBuilder(plan.build.assigner))
        return plan.map(units.to_rows)  # A subclass has overridden `divide`.


@dataclass(repr=False, eq=False)
class LeaveOneOut(Method):
    """Test one row, group or block at a time.

    Args:
        focus: Test only the units that contain this class of `y`, such as the presences.

    See also:
        `NNDM`, and `Spatial` for a buffer around each row (Le Rest et al. 2014).

    Examples:
        >>> [test for _, test in LeaveOneOut().split(range(3), groups=["b", "a", "b"])]
        [array([1]), array([0, 2])]
    """

    _: KW_ONLY
    focus: object = None

    def check_options(self) -> None:
        check_focus(self.focus)

    def facts(self) -> Facts:
        return Facts(takes_test_radius=True, focus=self.focus)

    def divide(self, units: Units) -> Plan:
        units.require(2, "Leaving one out needs")
        rows = find_focus_rows(units.table.y, self.focus)
        test_units = range(units.count) if rows is None else merge_indices(units.of_row[rows])
        builder = LeaveOneOutBuilder(units.count, test_units)
        return Plan(len(test_units), builder, units, "leave-one-out")


@dataclass(frozen=True, eq=False)
class LeaveOneOutBuilder:
    """Builds a partition for each of `test_units`. A buffer reads them to batch its queries."""

    unit_count: int
    test_units: range | Ints

    def __call__(self, index: int) -> Partition:
        return Partition(self.unit_count, np.array([self.test_units[index]]))


def _check_assignment_options(method: Holdout | KFold) -> None:
    check_count("n_repeats", method.n_repeats, maximum=MAX_REPEATS)
    check_stratify(method.stratify, takes_columns=True)
    check_choice("assign", method.assign, ASSIGN_MODES)
    if method.assign == "systematic" and method.n_repeats > 1:
        raise InputError(
            Message(
                t"{Option('n_repeats', method.n_repeats)} with {Option('assign', 'systematic')} "
                t"would repeat the same splits, because the assignment is deterministic."
            ),
            Message(t"Use {Option('n_repeats', 1)}, or {Option('assign', 'balanced')}."),
        )


def _build_plan(method: Holdout | KFold, units: Units, target_sizes: np.ndarray) -> Plan:
    stratify = method.stratify
    target_strata = None
    notes = []
    if is_column_list(stratify):
        strata = read_column_strata(units.table.data, stratify)
        notes = [
            f"Balanced on {name!r}, as {format_count(len(column.names), column.noun)}."
            for name, column in zip(stratify, strata, strict=True)
        ]
    else:
        target_strata = read_strata(units.table.y, stratify)  # type: ignore[arg-type]
        strata = [target_strata] if target_strata else []
    is_kfold = isinstance(method, KFold)
    assigner = FoldAssigner(
        units, strata, target_sizes, is_kfold, method.assign, method.random_state, method.n_repeats
    )
    build = _UnitFoldBuilder(assigner) if is_kfold else partial(_build_holdout, assigner)
    kind: PlanKind = "folds" if is_kfold else "holdout"
    n_splits = method.known_n_splits()
    return Plan(n_splits, build, units, kind, method.n_repeats, target_strata, notes=tuple(notes))


def _build_holdout(assigner: FoldAssigner, repeat: int) -> Partition:
    assignment = assigner.get_assignment(repeat)
    test = np.flatnonzero(assignment == TEST)
    validation = np.flatnonzero(assignment == VALIDATION)
    return Partition(len(assignment), test, validation)


@dataclass(frozen=True, eq=False)
class _UnitFoldBuilder:
    """Builds the partitions of `KFold` in unit indices."""

    assigner: FoldAssigner

    def __call__(self, index: int) -> Partition:
        repeat, fold = divmod(index, len(self.assigner.target_sizes))
        assignment = self.assigner.get_assignment(repeat)
        return Partition(len(assignment), (assignment == fold).nonzero()[0])


@dataclass(eq=False)
class _RowFoldBuilder:
    """Builds the partitions of `KFold` in row indices, with one radix sort for each repeat."""

    assigner: FoldAssigner
    _cached_repeat: tuple[int, list[Ints]] | None = None

    def __call__(self, index: int) -> Partition:
        units = self.assigner.units
        repeat, fold = divmod(index, len(self.assigner.target_sizes))
        cached = self._cached_repeat
        if cached is None or cached[0] != repeat:
            fold_of_row = self.assigner.get_assignment(repeat).take(units.of_row)
            order = fold_of_row.argsort(kind="stable")
            folds = np.arange(1, len(self.assigner.target_sizes), dtype=fold_of_row.dtype)
            cached = repeat, np.split(order, fold_of_row.searchsorted(folds, sorter=order))
            self._cached_repeat = cached
        return Partition(len(units.of_row), cached[1][fold])

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cached_repeat": None}
