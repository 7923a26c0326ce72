"""The splits of one table under one scheme, built lazily."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Ints
from splitgeo.core.draws import BootstrapDraws
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.partition import Partition
from splitgeo.core.units import Units
from splitgeo.data.strata import Strata

type PlanKind = Literal["holdout", "folds", "leave-one-out", "bootstrap", "time", "other"]

MAX_CACHED_INDICES = 16_000_000
MAX_CACHED_PARTITIONS = 16_384
#: All splits are validated eagerly if rows × splits is at most this. Otherwise the first few are.
MAX_EAGER_CELLS = 100_000_000
MIN_EAGER_SPLITS = 64


@dataclass(eq=False)
class Plan:
    """A lazy sequence of partitions, with the metadata for summaries, maps and saved files.

    Attributes:
        n_splits: The number of partitions.
        build: Returns the partition at an index. It must be picklable, so not a closure.
        units: The units that were assigned. Their table has the groups and locations used.
        kind: "holdout", "folds", "leave-one-out", "bootstrap", "time" or "other".
        n_repeats: The splits form this many consecutive repeats of equal length.
        strata: The strata that were balanced, if any.
        picks: Unit indices in the order that the method selected them, if it has one.
        features: The features that such a method used, one row for each unit.
        times: Each row's time, if the method split by time.
        draws: A bootstrap's `BootstrapDraws`, from which any resample can be rebuilt.
        layout: A spatial scheme's `SpatialLayout`: its locations, blocks and buffer.
        notes: Sentences for the user about what the scheme did.

    See also:
        `Partition`, which is one split, and `Method`.
    """

    n_splits: int
    build: Callable[[int], Partition]
    units: Units
    kind: PlanKind = "other"
    n_repeats: int = 1
    strata: Strata | None = None
    picks: Ints | None = None
    features: pd.DataFrame | None = None
    times: pd.Index | None = None
    draws: BootstrapDraws | None = None
    layout: SpatialLayout | None = None
    notes: tuple[str, ...] = ()
    _cache: dict[int, Partition] = field(default_factory=dict, init=False)
    _cached_index_count: int = field(default=0, init=False)

    @classmethod
    def of(cls, partitions: list[Partition], units: Units, **attributes: Any) -> Plan:
        """Create a plan from partitions that are already built.

        Args:
            partitions: One partition for each split.
            units: The units that were assigned.
            attributes: Any other attributes of `Plan`, such as `kind`.
        """
        return cls(len(partitions), partitions.__getitem__, units, **attributes)

    @property
    def is_temporal(self) -> bool:
        """Whether every split tests on later rows than it trains on."""
        return self.kind == "time"

    @property
    def is_bootstrap(self) -> bool:
        """Whether training rows are drawn with replacement."""
        return self.kind == "bootstrap"

    @property
    def is_k_fold(self) -> bool:
        """Whether each repeat divides the units into folds."""
        return self.kind == "folds"

    @property
    def is_leave_one_out(self) -> bool:
        """Whether each split tests one unit."""
        return self.kind == "leave-one-out"

    @property
    def tests_rows_once(self) -> bool:
        """Whether the test sets of a repeat are disjoint."""
        return self.is_k_fold or self.is_leave_one_out

    def __len__(self) -> int:
        return self.n_splits

    def __getitem__(self, index: int) -> Partition:
        partition = self._cache.get(index)
        if partition is None:
            partition = self.build(index)
            index_count = self._cached_index_count + partition.n_stored
            if index_count <= MAX_CACHED_INDICES and len(self._cache) < MAX_CACHED_PARTITIONS:
                self._cache[index] = partition
                self._cached_index_count = index_count
        return partition

    def __iter__(self) -> Iterator[Partition]:
        return map(self.__getitem__, range(self.n_splits))

    def iterate_uncached(self) -> Iterator[Partition]:
        """Iterate over the partitions without adding any to the cache."""
        return (self._cache.get(index) or self.build(index) for index in range(self.n_splits))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cache": {}, "_cached_index_count": 0}

    @property
    def eager_check_count(self) -> int:
        """The number of splits to build eagerly, so that errors are raised before any fit."""
        max_count = min(MAX_EAGER_CELLS // self.units.table.n_rows, MAX_CACHED_PARTITIONS)
        return self.n_splits if self.n_splits <= max_count else min(self.n_splits, MIN_EAGER_SPLITS)

    def map(self, transform: Callable[[Partition], Partition], **attributes: Any) -> Plan:
        """Return a plan that applies `transform` to each partition, with `attributes` replaced."""
        return replace(self, build=partial(_build_transformed, transform, self.build), **attributes)


def infer_plan_kind(partitions: list[Partition]) -> PlanKind:
    """Classify external splits by their test sets."""
    if len(partitions) == 1:
        return "holdout"
    size = partitions[0].size
    if sum(len(partition.test) for partition in partitions) != size:
        return "other"
    test_indices = np.concatenate([partition.test for partition in partitions])
    return "folds" if np.bincount(test_indices, minlength=size).all() else "other"


def trains_on_earlier_rows(partitions: Iterable[Partition]) -> bool:
    """Whether there are several splits, and each tests only rows that follow its training rows."""
    split_count = 0
    for partition in partitions:
        if partition.train[-1] > partition.scored[0]:
            return False
        split_count += 1
    return split_count > 1


def _build_transformed(
    transform: Callable[[Partition], Partition], build: Callable[[int], Partition], index: int
) -> Partition:
    return transform(build(index))
