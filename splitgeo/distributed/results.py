"""`DaskSplit` and `DaskSplits`: results whose rows stay in a Dask frame."""

from typing import NoReturn

from splitgeo.base.errors import InputError
from splitgeo.core.splitter import SplitterLike
from splitgeo.distributed.backend import DaskBackend
from splitgeo.distributed.state import DaskSplitState
from splitgeo.splits.base import SingleSplit, SplitResult, SplitSequence


class DaskSplitResult(SplitResult):
    """The base of `DaskSplit` and `DaskSplits`."""

    def __init__(self, state: DaskSplitState) -> None:
        self._dask_state = state

    @property
    def _backend(self) -> DaskBackend:
        return DaskBackend(self._dask_state)

    def split(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise InputError: a scikit-learn `cv` needs row indices."""
        raise _make_no_indices_error()

    get_n_splits = split

    def _format_title(self) -> str:
        return f"{super()._format_title()} in a Dask frame"


class DaskSplit(DaskSplitResult, SingleSplit):
    """One split of a Dask frame. Its subsets are Dask frames, computed when they are used.

    See also:
        `Split`, for an in-memory table.
    """

    @property
    def train(self) -> NoReturn:
        """Raises InputError, as do `test`, `validation` and `buffered`: there are no indices."""
        raise _make_no_indices_error()

    test = validation = buffered = train
    __iter__ = DaskSplitResult.split

    def resplit(self, method: SplitterLike) -> DaskSplits:
        """Split the training rows, with the same target and groups. Other rows are unused.

        Args:
            method: A splitter that supports Dask frames.
        """
        return DaskSplits(self._backend.resplit(method).state)


class DaskSplits(DaskSplitResult, SplitSequence[DaskSplit]):
    """A sequence of `DaskSplit`: `make_splits` of a Dask frame, or `read_splits` of a directory.

    See also:
        `Splits`, for an in-memory table.
    """

    def __len__(self) -> int:
        return len(self._dask_state)

    def _get_split(self, position: int) -> DaskSplit:
        return DaskSplit(self._dask_state.select_splits(slice(position, position + 1)))

    def _select_splits(self, selection: slice) -> DaskSplits:
        return DaskSplits(self._dask_state.select_splits(selection))


def _make_no_indices_error() -> InputError:
    return InputError(
        "Splits of a Dask frame have no row indices, so they cannot be used as cv either.",
        "Use each split's train_data, test_data and roles. For scikit-learn's searches or "
        "evaluate, split a sample in memory.",
    )
