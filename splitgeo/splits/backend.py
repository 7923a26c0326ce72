"""The interface between the public result classes and the storage of their rows.

`Split`, `Splits`, their Dask counterparts, the summary and `audit` use a `SplitBackend`. It has
two implementations: `splits.in_memory.InMemoryBackend` and `distributed.backend.DaskBackend`.

A backend stores its rows in one or more chunks, and presents each chunk as an ordinary
`SplitState`. A statistic that adds up over chunks is written once, with `map_reduce`. Only
operations that relate rows of different chunks have an implementation for each backend.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.core.splitter import SplitterLike
from splitgeo.split_state import SplitDescription, SplitState

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

type SubsetName = Literal["train", "test", "validation"]


class NumericTarget(NamedTuple):
    """A continuous target.

    Attributes:
        read_values: Returns the target of a chunk's rows, with NaN for missing values.
        center: A typical value. Moments are accumulated about it, to limit rounding error.
    """

    read_values: Callable[[SplitState], Floats]
    center: float


class ClassTarget(NamedTuple):
    """A categorical target.

    Attributes:
        read_codes: Returns the index in `classes` of a chunk's rows, with -1 for missing values.
        classes: The sorted classes of all chunks.
        class_counts: The number of rows in each class.
    """

    read_codes: Callable[[SplitState], Ints]
    classes: np.ndarray | pd.Index
    class_counts: Ints


class LeakageStatistics(NamedTuple):
    """The measurements behind an `Audit`.

    Attributes:
        table: One row for each split: `Audit.table` without the role counts.
        test_distances: From scored rows to their nearest training row, possibly subsampled.
    """

    table: pd.DataFrame
    test_distances: Floats


class SplitBackend(Protocol):
    """A selection of a scheme's splits, and the rows that they apply to."""

    @property
    def description(self) -> SplitDescription:
        """The properties of the splits that are known without reading rows."""

    @property
    def data(self) -> Any:
        """All rows, in the user's container type, including those that `resplit` excluded."""

    @property
    def row_count(self) -> int:
        """The number of rows that were split."""

    @property
    def source_row_count(self) -> int:
        """The number of rows in `data`."""

    @property
    def has_groups(self) -> bool:
        """Whether the splits were made with `groups`."""

    @property
    def sample(self) -> SplitState:
        """In-memory splits for plots and messages: the full state if it fits, else a sample."""

    def require_in_memory(self, operation: str, hint: str) -> SplitState:
        """Return the full in-memory state, or raise InputError with `operation` and `hint`."""

    def select_splits(self, selection: slice) -> Self:
        """Return the backend of a slice of the selected splits."""

    def resplit(self, method: SplitterLike) -> Self:
        """Apply `method` to the training rows of the first selected split."""

    def get_subset(self, subset: SubsetName) -> Any:
        """Return the rows of `data` in one subset of the first selected split."""

    def get_roles(self) -> Any:
        """Return a series with each row's role in the first selected split."""

    def map_reduce[Value](
        self,
        function: Callable[[SplitState], Value],
        merge: Callable[[list[Value]], Value],
        *,
        reads_target: bool = False,
    ) -> Value:
        """Apply `function` to each chunk, and combine the results with the associative `merge`.

        With `reads_target`, `function` may call the reader that `inspect_target` returned.
        """

    def inspect_target(self) -> NumericTarget | ClassTarget | None:
        """Determine the type of `y`. Return None if there is no one-dimensional `y`."""

    def count_test_units(self) -> list[int]:
        """Count the blocks or groups in the test set of each split."""

    def compute_min_distances(self) -> Floats | None:
        """Compute each split's minimum training-to-held-out distance, given locations."""

    def measure_leakage(self, min_distance: float | None) -> LeakageStatistics:
        """Count the held-out rows that leak, including those within `min_distance`."""

    def build_block_table(self, *, by_role: bool) -> GeoDataFrame:
        """Tabulate the blocks, with their `role` in the first split or their `fold`."""

    def save(
        self,
        path: str | PathLike[str],
        *,
        id: str | None,
        blind: str | Sequence[str] | None,
        form: str,
        prefix: str,
        overwrite: bool,
    ) -> None:
        """Write the rows and their roles. See `SplitResult.to_file`."""
