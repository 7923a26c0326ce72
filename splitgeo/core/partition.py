"""The indices of one split, stored compactly."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from splitgeo.base.arrays import EMPTY_INDICES, Ints, merge_indices
from splitgeo.base.errors import InputError, format_values
from splitgeo.base.jit import Kernel, kernel

ROLES = ("train", "test", "validation", "buffered", "unused")
TRAIN, TEST, VALIDATION, BUFFERED, UNUSED = range(len(ROLES))


# Never mutated, but `frozen=True` would triple the construction time, paid for each split.
@dataclass(slots=True, eq=False)
class Partition:
    """The sorted indices of each subset of one split.

    Attributes:
        size: The number of rows or units that are split.
        test: The test indices.
        validation: The validation indices.
        buffered: The indices that a buffer excludes.
        listed_train: The training indices, which may repeat. Indices in no subset are then unused.
            By default all other indices are training indices, so that a leave-one-out split
            stores only a few numbers.

    See also:
        `Plan.of`, which creates a plan from a list of partitions.

    Examples:
        >>> Partition(5, test=np.array([1]), buffered=np.array([2])).train
        array([0, 3, 4])
    """

    size: int
    test: Ints
    validation: Ints = field(default_factory=lambda: EMPTY_INDICES)
    buffered: Ints = field(default_factory=lambda: EMPTY_INDICES)
    listed_train: Ints | None = None

    @classmethod
    def from_pair(cls, size: int, train: Ints, test: Ints) -> Partition:
        """Create one from unsorted indices. `train` is not stored if it complements `test`."""
        train = np.sort(train)
        test = merge_indices(test)
        compact = cls(size, test)
        if len(train) == compact.n_train and np.array_equal(train, compact.train):
            return compact
        return cls(size, test, listed_train=train)

    @classmethod
    def from_user_pair(
        cls, size: int, train: ArrayLike, test: ArrayLike, *, name: str
    ) -> Partition:
        """Validate external indices or boolean masks. `name` identifies the split in errors."""
        train_indices = _validate_indices(train, size, name, "training")
        test_indices = _validate_indices(test, size, name, "test")
        return cls.from_pair(size, train_indices, test_indices)

    @classmethod
    def from_roles(cls, roles: Ints) -> Partition:
        """Create one from each row's index into `ROLES`."""
        test = np.flatnonzero(roles == TEST)
        validation = np.flatnonzero(roles == VALIDATION)
        buffered = np.flatnonzero(roles == BUFFERED)
        train = np.flatnonzero(roles == TRAIN) if (roles == UNUSED).any() else None
        return cls(len(roles), test, validation, buffered, train)

    @property
    def train(self) -> Ints:
        """The training indices, as a new array."""
        if self.listed_train is not None:
            return self.listed_train.copy()
        if len(self.test) == 1 and not len(self.validation):  # The fast path for leave-one-out.
            if len(self.buffered) or Kernel.is_numba_loaded:  # Faster, but not worth an import.
                train = np.empty(self.size - 1 - len(self.buffered), dtype=np.intp)
                _fill_complement(train, self.test, self.buffered)
                return train
            train = np.arange(self.size - 1)
            train[self.test[0] :] += 1
            return train
        is_train = np.ones(self.size, dtype=bool)
        for indices in (self.test, self.validation, self.buffered):
            if len(indices):
                is_train[indices] = False
        return is_train.nonzero()[0]

    @property
    def n_train(self) -> int:
        """The length of `train`, without building it."""
        if self.listed_train is not None:
            return len(self.listed_train)
        return self.size - len(self.test) - len(self.validation) - len(self.buffered)

    @property
    def scored(self) -> Ints:
        """The validation indices if there are any, so that tuning never uses the test set."""
        return self.validation if len(self.validation) else self.test

    @property
    def non_training(self) -> Ints:
        """The test, validation and buffered indices, concatenated."""
        return np.concatenate([self.test, self.validation, self.buffered])

    @property
    def n_stored(self) -> int:
        """The number of indices that this object stores."""
        n_listed = 0 if self.listed_train is None else len(self.listed_train)
        return len(self.test) + len(self.validation) + len(self.buffered) + n_listed

    def count_rows(self, subset: str) -> int:
        """Return the length of the subset named `subset`."""
        return self.n_train if subset == "train" else len(getattr(self, subset))

    def to_pair(self) -> tuple[Ints, Ints]:
        """Return new (train, scored) arrays, which scikit-learn may modify."""
        return self.train, self.scored.copy()

    def to_role_codes(self) -> Ints:
        """Return each row's index into `ROLES`."""
        roles = np.full(self.size, TRAIN if self.listed_train is None else UNUSED, dtype=np.int8)
        if self.listed_train is not None:
            roles[self.listed_train] = TRAIN
        roles[self.buffered] = BUFFERED
        roles[self.validation] = VALIDATION
        roles[self.test] = TEST
        return roles


def restrict_partition(partition: Partition, rows: Ints) -> Partition:
    """Return the scored and training rows that are in sorted `rows`, as indices into `rows`."""

    def reindex(subset: Ints) -> Ints:
        indices = np.minimum(np.searchsorted(rows, subset), len(rows) - 1)
        return indices[rows[indices] == subset]

    scored = reindex(partition.scored)
    if partition.listed_train is not None:
        return Partition(len(rows), scored, listed_train=reindex(partition.listed_train))
    excluded = np.setdiff1d(reindex(partition.non_training), scored, assume_unique=True)
    return Partition(len(rows), scored, buffered=excluded)


def _validate_indices(values: ArrayLike, size: int, split_name: str, subset_name: str) -> Ints:
    """Convert a mask or indices to indices. Raise InputError if empty or out of range."""
    indices = np.asarray(values)
    if indices.dtype == bool and indices.shape == (size,):
        indices = np.flatnonzero(indices)
    if indices.size == 0:
        raise InputError(f"{split_name} has an empty {subset_name} set.", "Remove that split.")
    is_integer = indices.dtype.kind in "iu"
    if indices.ndim != 1 or not is_integer or indices.min() < 0 or indices.max() >= size:
        invalid = indices[(indices < 0) | (indices >= size)] if is_integer else indices
        raise InputError(
            f"{split_name} has {format_values(invalid.flat)} in its {subset_name} set, but "
            f"positions are integers from 0 to {size - 1:,}.",
            "Pass row positions, not index labels. Subtract 1 from row numbers made in R.",
        )
    return indices.astype(np.intp)


@kernel
def _fill_complement(output: Ints, test: Ints, buffered: Ints) -> None:
    """Fill `output`, range by range, with the indices that are not `test[0]` or in `buffered`."""
    size = len(output) + len(buffered) + 1
    start = 0
    filled_count = 0
    cursor = 0
    while start < size:
        stop = buffered[cursor] if cursor < len(buffered) else size
        if start <= test[0] < stop:
            stop = test[0]
        else:
            cursor += 1
        for offset in range(min(stop - start, len(output) - filled_count)):
            output[np.uint64(filled_count + offset)] = start + offset
        filled_count += stop - start
        start = stop + 1
