"""Array type aliases, and operations on arrays of indices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Ints = NDArray[np.integer[Any]]
type Floats = NDArray[np.float64]
type Bools = NDArray[np.bool_]
type Masks = NDArray[np.uint64]

EMPTY_INDICES: Ints = np.empty(0, dtype=np.intp)
EMPTY_INDICES.flags.writeable = False


def merge_indices(*arrays: Ints) -> Ints:
    """Return the sorted union of index arrays. `np.unique` hashes them, which is far slower."""
    indices = np.sort(np.concatenate(arrays))
    return indices[np.diff(indices, prepend=-1) > 0]


def repeat_indices(counts: Ints) -> Ints:
    """Repeat each index `i` `counts[i]` times. `np.repeat` is slower on small, random counts.

    >>> repeat_indices(np.array([0, 2, 0, 1]))
    array([1, 1, 3])
    """
    steps = np.bincount(np.cumsum(counts))[:-1]
    return np.cumsum(steps, out=steps)


def find_representatives(codes: Ints) -> Ints:
    """Return one index into `codes` for each code from 0 up, or 0 for an absent code.

    >>> find_representatives(np.array([1, 0, 1]))
    array([1, 2])
    """
    indices = np.zeros(codes.max(initial=-1) + 1, dtype=np.intp)
    indices[codes] = np.arange(len(codes))
    return indices


def build_membership_matrix(sets: Sequence[Ints], size: int) -> csr_array:
    """Return a sparse indicator row for each index set. A matrix product counts their overlaps."""
    from scipy.sparse import csr_array

    offsets = np.cumsum([0, *map(len, sets)])
    ones = np.ones(offsets[-1])
    return csr_array((ones, np.concatenate(sets), offsets), shape=(len(sets), size))
