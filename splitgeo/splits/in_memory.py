"""The `SplitBackend` of an in-memory table."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats
from splitgeo.base.progress import track_progress
from splitgeo.base.values import is_one_column, to_column
from splitgeo.core.partition import ROLES, Partition
from splitgeo.core.splitter import SplitterLike
from splitgeo.data.strata import to_measurements
from splitgeo.spatial.split_distances import iter_min_distances
from splitgeo.split_state import SplitDescription, SplitState, build_block_table
from splitgeo.splits.audit_statistics import measure_leakage
from splitgeo.splits.backend import ClassTarget, LeakageStatistics, NumericTarget, SubsetName

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


@dataclass(frozen=True, eq=False)
class InMemoryBackend:
    """A `SplitBackend` whose only chunk is `state`. The protocol documents its members."""

    state: SplitState

    @property
    def description(self) -> SplitDescription:
        return self.state.description

    @property
    def data(self) -> Any:
        return self.state.source_table.data.original

    @property
    def row_count(self) -> int:
        return self.state.table.n_rows

    @property
    def source_row_count(self) -> int:
        return self.state.source_table.n_rows

    @property
    def has_groups(self) -> bool:
        return self.state.table.groups is not None

    @property
    def sample(self) -> SplitState:
        return self.state

    def require_in_memory(self, operation: str, hint: str) -> SplitState:
        return self.state

    def select_splits(self, selection: slice) -> InMemoryBackend:
        return InMemoryBackend(self.state.select_splits(selection))

    def resplit(self, method: SplitterLike) -> InMemoryBackend:
        return InMemoryBackend(self.state.resplit(self.state.split_indices[0], method))

    def get_subset(self, subset: SubsetName) -> Any:
        rows = getattr(self._get_first_partition(), subset)
        return self.state.source_table.data.take(rows).original

    def get_roles(self) -> pd.Series:
        roles = pd.Categorical.from_codes(self._get_first_partition().to_role_codes(), list(ROLES))
        return pd.Series(roles, self.state.source_table.data.index, name="role")

    def map_reduce[Value](
        self,
        function: Callable[[SplitState], Value],
        merge: Callable[[list[Value]], Value],
        *,
        reads_target: bool = False,
    ) -> Value:
        return function(self.state)

    def inspect_target(self) -> NumericTarget | ClassTarget | None:
        if not is_one_column(self.state.table.y):
            return None
        y = to_column(self.state.table.y, "y")
        strata = self.state.plan.strata
        values = to_measurements(y) if strata is None else strata.numbers
        if values is not None:
            return NumericTarget(lambda _: values, values[np.isfinite(values)].mean())
        codes, classes = pd.factorize(y, sort=True)
        return ClassTarget(lambda _: codes, classes, np.bincount(codes + 1)[1:])

    def count_test_units(self) -> list[int]:
        unit_codes = self.state.plan.units.of_row
        partitions = self.state.iter_partitions()
        return [len(pd.unique(unit_codes[partition.test])) for partition in partitions]

    def compute_min_distances(self) -> Floats | None:
        if self.state.locations is None:
            return None
        distances = iter_min_distances(self.state.locations, self.state.iter_partitions())
        return np.array(list(track_progress(distances, "Measuring", len(self.state))))

    def measure_leakage(self, min_distance: float | None) -> LeakageStatistics:
        return measure_leakage(self.state, min_distance)

    def build_block_table(self, *, by_role: bool) -> GeoDataFrame:
        return build_block_table(self.state, by_role=by_role)

    def save(self, path: str | PathLike[str], **options: Any) -> None:
        from splitgeo.io.splits.writing import save_split_state

        save_split_state(self.state, path, **options)

    def _get_first_partition(self) -> Partition:
        return self.state.get_source_partition(self.state.split_indices[0])
