"""Permuting feature columns in any supported container."""

from collections.abc import Iterable, Iterator
from typing import Any

import narwhals.stable.v1 as narwhals
import numpy as np
import pandas as pd
from scipy import sparse

from splitgeo.base.arrays import Ints
from splitgeo.data.containers import Container


def permute_columns(X: Container, rows: Ints, donors: Ints, columns: list[int]) -> object:
    """Return `rows` of X in its original type, with `columns` taken from the rows in `donors`."""
    return next(iterate_permutations(X, rows, donors, [columns]))


def iterate_permutations(
    X: Container, rows: Ints, donors: Ints, column_groups: Iterable[list[int]]
) -> Iterator[object]:
    """Yield `permute_columns` for each group. Each is a copy, since a model may modify its X."""
    subset = X.take(rows).original
    donor_subset = X.take(donors).original
    for columns in column_groups:
        yield _replace_columns(X, subset, donor_subset, columns)


def _replace_columns(X: Container, subset: Any, donor_subset: Any, columns: list[int]) -> object:
    if isinstance(subset, pd.DataFrame):
        frame = subset.copy()
        for column in columns:
            values = donor_subset.iloc[:, column]
            if values.dtype in (np.float32, np.float64):
                # Unlike isetitem, this keeps the frame's blocks, so converting it needs no copy.
                frame.iloc[:, column] = values.to_numpy()
            else:
                frame.isetitem(column, values.array.copy())
        return frame
    if X.names:
        table = narwhals.from_native(subset, eager_only=True)
        donor_table = narwhals.from_native(donor_subset, eager_only=True)
        return table.with_columns(*(donor_table[X.names[index]] for index in columns)).to_native()
    if sparse.issparse(subset):
        is_permuted = np.isin(np.arange(subset.shape[1]), columns)
        return (subset.multiply(~is_permuted) + donor_subset.multiply(is_permuted)).tocsr()
    matrix = subset.copy().reshape(len(subset), -1)
    matrix[:, columns] = donor_subset.reshape(len(subset), -1)[:, columns]
    return matrix.reshape(subset.shape)
