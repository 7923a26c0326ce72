"""Spatiotemporal cross-validation: testing at new locations and new times."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Ints, build_membership_matrix
from splitgeo.base.errors import InputError
from splitgeo.base.tags import Facts
from splitgeo.base.values import is_one_column, to_column
from splitgeo.core.partition import TEST, TRAIN, VALIDATION, Partition
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Splitter, SplitterLike
from splitgeo.data.table import Table
from splitgeo.methods.sklearn_adapter import as_splitter
from splitgeo.spatial.feasibility import SUBSET_NAMES


@dataclass(repr=False, eq=False)
class SpaceTime(Splitter):
    """The Cartesian product of a spatial scheme's splits and a temporal scheme's splits.

    A row is a training row only if it is one in both, and likewise a test row, so the model is
    scored at locations and times that it was not trained on. `groups` is passed to `space`.

    Args:
        space: A splitter of locations, such as `Spatial(KFold(5), blocks=...)` or a `Grouped`.
        time: For forecasting, `TimeHoldout`, `TimeSlices` or scikit-learn's `TimeSeriesSplit`. For
            filling gaps in the past, any other splitter, such as `Grouped(KFold(3), by="season")`;
            pairs of splits with no test rows in common are then skipped.

    See also:
        `Spatial`, `Grouped`. Meyer et al. (2018) describe leave-location-and-time-out validation.

    Examples:
        >>> import splitgeo as sg
        >>> scheme = SpaceTime(sg.LeaveOneOut(), sg.TimeHoldout(2))
        >>> list(scheme.split(range(4), groups=["a", "b", "a", "b"]))
        [(array([1]), array([2])), (array([0]), array([3]))]
    """

    space: SplitterLike
    time: SplitterLike

    def check_options(self) -> None:
        space_facts = as_splitter(self.space).facts()
        as_splitter(self.time).facts()  # Raises if `time` is not a splitter.
        if space_facts.follows_time:
            raise InputError(
                f"SpaceTime takes a spatial splitter and then a temporal one, but got "
                f"{self.space!r} and {self.time!r}.",
                "Use, for example, "
                'SpaceTime(Spatial(KFold(5), blocks=...), TimeHoldout(time="year")).',
            )

    def facts(self) -> Facts:
        space = as_splitter(self.space).facts()
        time = as_splitter(self.time).facts()
        facts = replace(
            space, follows_time=time.follows_time, separates_times=True, takes_test_radius=False
        )
        return facts.merge_columns(time)

    def known_n_splits(self) -> int | None:
        if not self.facts().follows_time:
            return None  # Pairs with no test rows are skipped, so the count depends on the data.
        n_space_splits = as_splitter(self.space).known_n_splits()
        n_time_splits = as_splitter(self.time).known_n_splits()
        if n_space_splits is None or n_time_splits is None:
            return None
        return n_space_splits * n_time_splits

    def plan(self, table: Table) -> Plan:
        space = as_splitter(self.space).plan(table)
        time = as_splitter(self.time).plan(replace(table, groups=None))
        plan = combine_plans(space, time)
        periods = time.units.table.groups
        if plan.times is None and is_one_column(periods):
            plan.times = pd.Index(to_column(periods, "groups"))
        return plan


def combine_plans(space: Plan, time: Plan) -> Plan:
    """Return the plan whose splits are the intersections of those of `space` and `time`."""
    if bool(len(space[0].validation)) != bool(len(time[0].validation)):
        raise InputError(
            "Only one of SpaceTime's space and time has a validation set, and a row needs the same "
            "role in both.",
            "Pass validation_size to both, or to neither.",
        )
    pairs = list_split_pairs(space, time)
    plan = replace(
        space,
        n_splits=len(pairs),
        build=partial(_build_intersection, space, time, pairs),
        kind="other",
        n_repeats=1,
        times=time.times,
        draws=None,
    )
    for index in range(plan.eager_check_count):
        plan[index]  # Building a split validates it.
    return plan


def list_split_pairs(space: Plan, time: Plan) -> range | Ints:
    """List the pairs of splits to build, encoded as `space_index * len(time) + time_index`.

    Forecasting uses all pairs. Otherwise, only pairs with a common test row are listed.
    """
    if time.is_temporal:
        return range(len(space) * len(time))
    space_tests, time_tests = (
        build_membership_matrix([partition.test for partition in plan], plan.units.table.n_rows)
        for plan in (space, time)
    )
    space_indices, time_indices = (space_tests @ time_tests.T).nonzero()
    pairs = np.sort(space_indices.astype(np.intp) * len(time) + time_indices)
    return pairs if len(pairs) else np.zeros(1, np.intp)  # Building pair 0 raises the error.


def intersect_partitions(space: Partition, time: Partition, trim: str) -> Partition:
    """Return the partition of the rows that have the same role in `space` and in `time`."""
    roles = time.to_role_codes()
    subsets = {TRAIN: space.train, TEST: space.test, VALIDATION: space.validation}
    train, test, validation = (rows[roles[rows] == role] for role, rows in subsets.items())
    # A row counts as buffered only if it would have had a role without the buffer.
    trimmed_role = TEST if trim == "test" else TRAIN
    buffered = space.buffered[np.isin(roles[space.buffered], (trimmed_role, VALIDATION))]
    return Partition(space.size, test, validation, buffered, train)


def _build_intersection(space: Plan, time: Plan, pairs: range | Ints, index: int) -> Partition:
    space_index, time_index = divmod(int(pairs[index]), len(time))
    space_partition = space[space_index]
    trim = space.layout.trim if space.layout else "train"
    partition = intersect_partitions(space_partition, time[time_index], trim)
    for subset, name in SUBSET_NAMES.items():
        if space_partition.count_rows(subset) and not partition.count_rows(subset):
            raise InputError(
                f"Space split {space_index} and time split {time_index} have no {name} rows in "
                "common.",
                "Use fewer folds, smaller blocks or longer windows, so that each spatial fold has "
                "rows in each period.",
            )
    return partition
