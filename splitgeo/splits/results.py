"""`Split` and `Splits`: in-memory results, with row indices and scikit-learn's `cv` protocol."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, format_count
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan, infer_plan_kind
from splitgeo.core.splitter import SplitterLike, build_metadata_request
from splitgeo.core.units import RowUnits
from splitgeo.data.containers import to_container
from splitgeo.data.table import Table
from splitgeo.split_state import SplitState
from splitgeo.splits.base import SingleSplit, SplitResult, SplitSequence
from splitgeo.splits.in_memory import InMemoryBackend
from splitgeo.splits.row_validation import match_rows, validate_groups

if TYPE_CHECKING:
    import xarray as xr

    from splitgeo.rasters.stack import Rasters


class InMemorySplitResult(SplitResult):
    """The base of `Split` and `Splits`. Either can be a scikit-learn `cv`."""

    def __init__(self, state: SplitState) -> None:
        self._state = state

    @property
    def _backend(self) -> InMemoryBackend:
        return InMemoryBackend(self._state)

    @property
    def fit_rows(self) -> Ints:
        """The indices of the rows that a search may use: all except any locked test set.

        `resplit` locks the rows outside the outer training set. A three-way split locks all rows
        except its training and validation rows.
        """
        return self._state.fit_rows.copy()

    @property
    def fit_data(self) -> Any:
        """The rows at `fit_rows`. Fit a search on them when these splits are its `cv`."""
        if not self._state.has_locked_rows:
            return self.data
        return self._state.source_table.data.take(self._state.fit_rows).original

    def split(
        self, X: object = None, y: object = None, groups: object = None, geometry: object = None
    ) -> Iterator[tuple[Ints, Ints]]:
        """Iterate over the training and test indices of each split.

        Args:
            X: The rows of `fit_data`, in the same order. The indices refer to `X`, or to `data`
                if `X` is None.
            y: The target. It is only checked for row order.
            groups: InputError is raised if a group is in two subsets of a non-temporal split.
            geometry: Ignored.
        """
        state = self._state
        rows = None if X is None else match_rows(state, X, y, permutes_y=True)
        if X is not None and rows is None and state.has_locked_rows:
            row_count = state.source_table.n_rows
            raise InputError(
                f"X has all {row_count:,} rows, but these splits reserve "
                f"{row_count - len(state.fit_rows):,} for a final test, and a search would refit "
                "on those too.",
                "Pass only the splits' fit_data, whose row indices are fit_rows.",
            )
        if groups is not None:
            data = state.source_table.data if X is None else to_container(X)
            validate_groups(state, data.resolve_values(groups, "groups", by_position=True), rows)
        pairs = (state.get_source_partition(index).to_pair() for index in state.split_indices)
        if rows is None:
            return pairs
        indices_in_X = np.cumsum(np.bincount(rows)) - 1
        return ((indices_in_X[train], indices_in_X[test]) for train, test in pairs)

    def get_n_splits(
        self, X: object = None, y: object = None, groups: object = None, geometry: object = None
    ) -> int:
        """Return the number of splits. The arguments are ignored."""
        return len(self._state)

    def get_metadata_routing(self) -> object:
        """Request the same metadata from scikit-learn as a splitter does."""
        return build_metadata_request(self)

    def __sklearn_clone__(self) -> Self:
        return self  # It is immutable, and a copy would duplicate the data.

    def __reduce__(self) -> tuple[type, tuple[SplitState]]:
        return type(self), (self._state,)


class Split(InMemorySplitResult, SingleSplit):
    """One split of the rows. It unpacks as scikit-learn's (train, test) pair.

    See also:
        `initial_split`, `Splits`.

    Examples:
        >>> import splitgeo as sg
        >>> train, test = sg.initial_split(range(8), sg.Holdout(2, assign="systematic"))
        >>> test
        array([2, 6])
    """

    def __init__(self, state: SplitState, position: int = 0) -> None:
        self._parent_state = state
        self._position = position

    @cached_property
    def _state(self) -> SplitState:  # type: ignore[override]
        """The state of this split alone. It is lazy, as a loop over indices never needs it."""
        return self._parent_state.select_splits(slice(self._position, self._position + 1))

    @cached_property
    def _partition(self) -> Partition:
        split_index = self._parent_state.split_indices[self._position]
        return self._parent_state.get_source_partition(split_index)

    @property
    def train(self) -> Ints:
        """The sorted indices of the training rows. A bootstrap repeats some."""
        return self._partition.train

    @property
    def test(self) -> Ints:
        """The sorted indices of the test rows."""
        return self._partition.test.copy()

    @property
    def validation(self) -> Ints:
        """The sorted indices of the validation rows, if there are any."""
        return self._partition.validation.copy()

    @property
    def buffered(self) -> Ints:
        """The sorted indices of the rows that the buffer dropped."""
        return self._partition.buffered.copy()

    def resplit(self, method: SplitterLike) -> Splits:
        """Split the training rows, with the same target, groups and locations.

        The result's indices refer to the original data, in which all other rows are unused. As a
        scikit-learn `cv`, it accepts only the training rows, so that no refit sees the others.

        Args:
            method: A splitgeo or scikit-learn splitter.
        """
        return Splits(self._backend.resplit(method).state)

    def to_raster(self, like: Rasters) -> xr.DataArray:
        """Rasterize the roles, as a mask for a segmentation model.

        Args:
            like: The rasters that define the grid.

        Returns:
            0 for train, 1 test, 2 validation, 3 buffered, 4 unused, and -1 where there is no row.
        """
        from splitgeo.splits.masks import rasterize_roles

        return rasterize_roles(self._state, like)

    def __eq__(self, other: object) -> bool:
        """Return whether both splits assign the same roles to the same indices."""
        subsets = ("train", "test", "validation", "buffered")
        return isinstance(other, Split) and all(
            np.array_equal(getattr(self, subset), getattr(other, subset)) for subset in subsets
        )

    def __hash__(self) -> int:
        return hash(self.test.tobytes())

    def __iter__(self) -> Iterator[Ints]:
        return iter(self._partition.to_pair())

    def _format_title(self) -> str:
        state = self._state
        rows = format_count(state.table.n_rows, "row")
        if len(state.plan) == 1:
            return f"A split of {rows}"
        return f"Split {state.split_indices[0]} (of {len(state.plan):,}) of {rows}"


class Splits(InMemorySplitResult, SplitSequence[Split]):
    """A sequence of `Split`, each built on demand.

    See also:
        `make_splits`, `read_splits`, and `audit` to check them.
    """

    @classmethod
    def from_indices(
        cls,
        data: object,
        pairs: Iterable[tuple[ArrayLike, ArrayLike]],
        *,
        y: object = None,
        groups: object = None,
        geometry: object = None,
    ) -> Splits:
        """Import folds from another tool, including any leakage, to plot, audit or save them.

        Args:
            data: The rows.
            pairs: The training and test indices of each split.
            y: As for `make_splits`.
            groups: As for `make_splits`. They do not change the splits, but `audit` checks them.
            geometry: As for `make_splits`.
        """
        table = Table.from_data(data, y, groups, geometry)
        partitions = []
        for index, pair in enumerate(pairs):
            subsets = tuple(pair) if isinstance(pair, Iterable) else (pair,)
            if len(subsets) != 2:
                raise InputError(
                    f"Split {index} has {format_count(len(subsets), 'part')}, but expected two: "
                    "training and test indices.",
                    "Pass a list of (train, test) pairs, as a splitter's split method yields.",
                )
            partition = Partition.from_user_pair(table.n_rows, *subsets, name=f"Split {index}")
            partitions.append(partition)
        if not partitions:
            raise InputError("No splits were given.", "Pass a list of (train, test) pairs.")
        plan = Plan.of(partitions, RowUnits(table), kind=infer_plan_kind(partitions))
        return cls(SplitState.from_plan(plan, "made elsewhere"))

    def to_raster(self, like: Rasters) -> xr.DataArray:
        """Rasterize the folds.

        Args:
            like: The rasters that define the grid.

        Returns:
            The index of the first split that tests each cell, or -1 if none does.
        """
        from splitgeo.splits.masks import rasterize_folds

        return rasterize_folds(self._state, like)

    def __len__(self) -> int:
        return len(self._state)

    def _get_split(self, position: int) -> Split:
        return Split(self._state, position)

    def _select_splits(self, selection: slice) -> Splits:
        return Splits(self._state.select_splits(selection))
