"""Twinning (Vakayil and Joseph 2022): subsets with nearly the same distribution."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from splitgeo.base.arrays import Bools, Ints
from splitgeo.base.options import check_count, check_size, count_held_out_rows, is_count
from splitgeo.base.progress import track_progress
from splitgeo.base.tags import Facts
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Method
from splitgeo.core.units import Units
from splitgeo.data.features import is_geometry
from splitgeo.index.wide_search import allocate_scores, run_twinning_steps
from splitgeo.index.wide_tree import NO_ROW, build_wide_tree
from splitgeo.methods.farthest import list_checkpoints
from splitgeo.methods.metrics import FeaturePoints, build_numeric_points, encode_contrasts
from splitgeo.methods.pairs import compute_center_scores
from splitgeo.methods.unit_points import aggregate_features, order_units

NEIGHBORS_PER_QUERY = 32
#: The tree is rebuilt when the search cost exceeds this multiple of its number of coordinates.
REBUILD_COST_FACTOR = 8


@dataclass(repr=False, eq=False)
class Twinning(Method):
    """A holdout whose subsets have nearly the same distribution (Vakayil and Joseph 2022).

    For a fraction 1/r, a unit goes to the smaller subset and its r − 1 nearest remaining neighbors
    to the larger. The next unit is the one nearest the farthest of those. For other fractions, and
    for groups and blocks, r adapts to the cumulative row counts.

    Args:
        test_size: The fraction or number of test rows.
        features: Column names, "geometry" for the locations, or "all". Optional for an array.
            Numbers are standardized, and categories are encoded as contrasts.
        start: The position of the smaller subset's first row. Defaults to the unit farthest from
            the center.

    See also:
        `TwinningKFold`, and `energy_distance` to assess the result.

    Examples:
        >>> next(Twinning(1 / 3).split(np.arange(9.0)))
        (array([1, 2, 4, 5, 7, 8]), array([0, 3, 6]))
    """

    test_size: float = 0.25
    _: KW_ONLY
    features: object = None
    start: int | None = None

    def check_options(self) -> None:
        check_size("test_size", self.test_size)
        if self.start is not None:
            check_count("start", self.start, minimum=0)

    def facts(self) -> Facts:
        return Facts().reading("features", self.features)

    def known_n_splits(self) -> int:
        return 1

    def divide(self, units: Units) -> Plan:
        units.require(2, "A holdout needs")
        n_rows = units.table.n_rows
        (n_test,) = count_held_out_rows(n_rows, test_size=self.test_size)
        fraction = n_test / n_rows if is_count(self.test_size) else float(self.test_size)
        order, starts = order_units(units, self.start)
        points = _build_unit_points(units, self.features, order)
        sizes = units.sizes[order]
        if fraction <= 0.5:
            is_test = select_twin(points, sizes, n_test, 1 / fraction, *starts)
        else:
            is_test = ~select_twin(points, sizes, n_rows - n_test, 1 / (1 - fraction), *starts)
        return Plan.of([Partition(units.count, np.sort(order[is_test]))], units, kind="holdout")


@dataclass(repr=False, eq=False)
class TwinningKFold(Method):
    """Folds that all have nearly the same distribution (Vakayil and Joseph 2022).

    The data is bisected recursively by twinning, with about half of the folds in each part.

    Args:
        n_splits: The number of folds.
        features: Column names, "geometry" for the locations, or "all". Optional for an array.

    See also:
        `Twinning` for a holdout, and `energy_distance` to assess the result.

    Examples:
        >>> [test.tolist() for _, test in TwinningKFold(2).split(np.arange(6.0))]
        [[0, 2, 4], [1, 3, 5]]
    """

    n_splits: int
    _: KW_ONLY
    features: object = None

    def check_options(self) -> None:
        check_count("n_splits", self.n_splits, minimum=2)

    def facts(self) -> Facts:
        return Facts().reading("features", self.features)

    def known_n_splits(self) -> int:
        return self.n_splits

    def divide(self, units: Units) -> Plan:
        units.require_folds(self.n_splits)
        order, _ = order_units(units)
        points = _build_unit_points(units, self.features, order)
        sizes = units.sizes[order]
        partitions = []
        pending = [(np.arange(units.count), self.n_splits)]
        for _fold in track_progress(range(self.n_splits), "Twinning folds"):
            members, fold_count = pending.pop()
            while fold_count > 1:
                is_small, small_count = _bisect(points.take(members), sizes[members], fold_count)
                pending.append((members[~is_small], fold_count - small_count))
                members = members[is_small]
                fold_count = small_count
            partitions.append(Partition(units.count, np.sort(order[members])))
        return Plan.of(partitions, units, kind="folds")


def select_twin(
    points: FeaturePoints, sizes: Ints, target_size: int, ratio: float, start: int | None = None
) -> Bools:
    """Return a mask of the smaller twin: one row in `ratio`, and about `target_size` rows in all.

    `sizes` is each point's row count. Neither twin is empty.
    """
    if start is None:
        # Do not start from a unit that alone exceeds `target_size`, unless every unit does.
        is_eligible = sizes <= max(target_size, int(sizes.min()))
        start = int(np.where(is_eligible, compute_center_scores(points), -1).argmax())
    axis_count = len(points.columns)
    # The kernel keeps the current point in state[0], and the smaller twin's row count in state[1].
    state = np.array([start, 0, 0])
    is_small = np.zeros(len(points), dtype=bool)
    remaining = np.arange(len(points))
    tree = build_wide_tree(points.columns)
    cost = 0
    scratch = (
        np.empty((2, axis_count)),
        np.empty((NEIGHBORS_PER_QUERY, 2)),
        np.empty((len(points) + 2, 3)),
        allocate_scores(),
    )
    for checkpoint in track_progress(list_checkpoints(target_size), "Twinning"):
        while state[0] != NO_ROW and state[1] < checkpoint:
            # Removed points still occupy SIMD lanes, so the tree is rebuilt without them.
            if cost > REBUILD_COST_FACTOR * len(remaining) * axis_count:
                is_remaining = tree.rows[tree.slots] != NO_ROW
                state[0] = np.count_nonzero(is_remaining[: state[0]])
                remaining = remaining[is_remaining]
                tree = build_wide_tree(points.take(remaining).columns)
                cost = 0
            targets = ratio, target_size, checkpoint
            cost += run_twinning_steps(
                tree, points.weights, remaining, sizes, *targets, state, is_small, *scratch
            )
    return is_small


def _build_unit_points(units: Units, features: object, order: Ints) -> FeaturePoints:
    matrix = encode_contrasts(aggregate_features(units, features))
    points = build_numeric_points(matrix, scale=not is_geometry(features))
    return points if units.are_rows else points.take(order)


def _bisect(points: FeaturePoints, sizes: Ints, fold_count: int) -> tuple[Bools, int]:
    """Return the smaller part's mask and fold count. Each part has at least one unit per fold."""
    row_count = int(sizes.sum())
    if sizes.max() * fold_count >= row_count:  # The largest unit is a fold by itself.
        return np.arange(len(sizes)) == sizes.argmax(), 1
    small_count = fold_count // 2
    target_size = row_count * small_count // fold_count
    is_small = select_twin(points, sizes, target_size, row_count / target_size)
    for flag, min_units in ((True, small_count), (False, fold_count - small_count)):
        other_units = np.flatnonzero(is_small != flag)
        deficit = min_units - (len(sizes) - len(other_units))
        if deficit > 0:
            smallest = np.argsort(sizes[other_units], kind="stable")[:deficit]
            is_small[other_units[smallest]] = flag
    return is_small, small_count
