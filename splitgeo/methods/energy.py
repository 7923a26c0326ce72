"""The energy distance between the distributions of a subset and the data."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.threads import map_chunks
from splitgeo.data.features import select_features
from splitgeo.data.table import Table
from splitgeo.index.wide_search import add_distances, allocate_scores
from splitgeo.index.wide_tree import LANES, allocate_aligned, to_leaves
from splitgeo.methods.metrics import build_numeric_points, encode_contrasts
from splitgeo.methods.pairs import check_pair_count


def energy_distance(
    data: ArrayLike, subset: ArrayLike, *, features: object = None, scale: bool = True
) -> float:
    """Return the energy distance between `data` and `subset`, which is 0 for equal distributions.

    It is 2·E|X − Y| − E|X − X′| − E|Y − Y′| over all pairs (Székely and Rizzo 2013). Categories
    are encoded as contrasts, as in `Twinning`. Time is quadratic in the rows, and memory linear.

    Args:
        data: A table or array. A geometry column is ignored.
        subset: Rows with the same features, which need not come from `data`. A one-dimensional
            integer array is interpreted as row positions.
        features: The columns to compare. Defaults to all of them.
        scale: Whether to standardize both by the columns of `data`, ignoring those constant there.

    Returns:
        The distance, in standard deviations or, with `scale=False`, in the features' units.

    See also:
        `Twinning`, which makes this distance small.

    Examples:
        >>> x = np.arange(4.0)
        >>> energy_distance(x, x[[0, 1]], scale=False), energy_distance(x, x[[0, 3]], scale=False)
        (0.75, 0.25)
    """
    frame = select_features(Table.from_data(data, only_features=True), features)
    n_rows = len(frame)
    subset_table = Table.from_data(subset, only_features=True)
    # Each point's mass is its probability in the subset minus its probability in the data.
    if _is_integer_vector(subset):
        if _is_integer_vector(data):
            raise InputError(
                "data and subset are both one-dimensional integer arrays, so subset could hold "
                "values or row positions.",
                "For values, pass subset as floats. For positions, pass data as floats.",
            )
        rows = np.asarray(subset)
        out_of_range = rows[(rows < 0) | (rows >= n_rows)]
        if len(out_of_range):
            raise InputError(
                f"subset holds positions outside the {format_count(n_rows, 'row')}: "
                f"{format_values(out_of_range)}.",
                f"Pass row positions from 0 to {n_rows - 1}, or the rows themselves.",
            )
        masses = np.bincount(rows, minlength=n_rows) / len(rows) - 1 / n_rows
    else:
        subset_frame = _align_columns(select_features(subset_table, features), frame)
        masses = np.repeat([-1 / n_rows, 1 / len(subset_frame)], [n_rows, len(subset_frame)])
        frame = pd.concat([frame, subset_frame])
    check_pair_count(len(masses) ** 2 // 2, "Compare random samples of data and subset.")
    points = build_numeric_points(encode_contrasts(frame), scale, n_reference=n_rows)
    leaves = to_leaves(points.columns)
    masses = np.pad(masses, (0, len(leaves) * LANES - len(masses)))

    def sum_leaf_distances(leaf: int, _: int) -> float:
        """Sum the weighted distances within `leaf`, and in both directions to later leaves."""
        later_masses = masses[leaf * LANES :]
        totals = allocate_aligned((len(later_masses),))
        queries = leaves[leaf].T.copy()
        query_masses = later_masses[:LANES]
        buffer = allocate_scores()
        add_distances(
            leaves[leaf:], queries, query_masses, points.weights, points.form, totals, buffer
        )
        totals[:LANES] /= 2
        return 2 * float(np.einsum("i,i", totals, later_masses))

    total = sum(map_chunks(sum_leaf_distances, len(leaves), 1, "Measuring"))
    return max(0.0, -total * points.distance_unit)


def _is_integer_vector(values: ArrayLike) -> bool:
    return np.ndim(values) == 1 and np.asarray(values).dtype.kind in "iu"


def _align_columns(subset: pd.DataFrame, data: pd.DataFrame) -> pd.DataFrame:
    """Match the columns of `subset` to `data` by name, or by position if either is unnamed."""
    is_unnamed = any(isinstance(frame.columns, pd.RangeIndex) for frame in (subset, data))
    if subset.columns.equals(data.columns) or (is_unnamed and subset.shape[1] == data.shape[1]):
        return subset.set_axis(data.columns, axis=1)
    if is_unnamed or not data.columns.isin(subset.columns).all():
        raise InputError(
            f"data has the columns {format_values(data.columns)}, "
            f"but subset has {format_values(subset.columns)}.",
            "Pass the same columns in both, or list the common columns in features.",
        )
    return subset[data.columns]
