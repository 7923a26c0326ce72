"""Maximum dissimilarity, Kennard–Stone and OptiSim: selections that span the feature space."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np

from splitgeo.base.arrays import EMPTY_INDICES, Ints
from splitgeo.base.errors import InputError, format_count
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice, check_count, check_size, count_held_out_rows
from splitgeo.base.progress import track_progress
from splitgeo.base.tags import Facts
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Method
from splitgeo.core.units import Units, argsort_codes
from splitgeo.data.features import is_geometry, select_features
from splitgeo.data.strata import Strata, check_stratify, read_strata
from splitgeo.data.table import Table
from splitgeo.methods.farthest import OBJECTIVES, select_dissimilar, select_optisim
from splitgeo.methods.metrics import (
    DistanceMetric,
    FeaturePoints,
    build_points,
    check_metric,
    describe_metric,
)
from splitgeo.methods.pairs import find_farthest_pair
from splitgeo.methods.unit_points import (
    StartRows,
    aggregate_features,
    order_units,
    parse_start_rows,
)

GEOMETRY_OPTION = Option("features", "geometry")


def max_dissimilarity(
    X: object,
    n: int,
    *,
    start: int | Sequence[int] | None = None,
    metric: DistanceMetric = "euclidean",
    objective: str = "min",
    scale: bool = True,
) -> Ints:
    """Select rows greedily, each the most dissimilar to those already selected (Willett 1999).

    Args:
        X: A table or array, all of whose columns are features. A geometry column is ignored.
        n: The number of rows to select, including `start`.
        start: The first row position, or several. Defaults to the row nearest the center.
        metric: "euclidean", "manhattan", "mahalanobis", "gower" for categories and missing values,
            any name that scipy's `cdist` accepts, or a function that returns two rows' distance.
        objective: The statistic of the distances to the selected rows to maximize: "min", "mean",
            "sum" or "max".
        scale: Whether to standardize the features.

    Returns:
        The row positions, in selection order. Ties go to the lowest position.

    See also:
        `MaxDissimilarity` makes a split from the selection.

    Examples:
        >>> max_dissimilarity(np.arange(10.0), 4)
        array([4, 9, 0, 2])
    """
    check_metric(metric, scale)
    check_choice("objective", objective, OBJECTIVES)
    check_count("n", n)
    table = Table.from_data(X, only_features=True)
    starts = parse_start_rows(start, table.n_rows)
    if n > table.n_rows:
        raise InputError(
            f"n={n} is greater than the data's {format_count(table.n_rows, 'row')}.",
            f"Use n={table.n_rows} or fewer.",
        )
    _check_start_count(len(starts), n, "Increase n, which includes start, or pass fewer starts.")
    points = build_points(select_features(table, None), metric, scale)
    return select_dissimilar(points, int(n), starts, objective)


@dataclass(repr=False, eq=False)
class _SelectionHoldout(Method):
    """A holdout in which units are selected for one subset until it reaches its row count."""

    test_size: float = 0.25
    _: KW_ONLY
    features: object = None
    metric: DistanceMetric = "euclidean"
    scale: bool = True

    def check_options(self) -> None:
        check_size("test_size", self.test_size)
        check_metric(self.metric, self.scale)
        if is_geometry(self.features) and self.metric != "euclidean":
            raise InputError(
                Message(
                    t"{describe_metric(self.metric)} would distort the distances of "
                    t"{GEOMETRY_OPTION}."
                ),
                "Omit metric, or name coordinate columns as the features.",
            )

    def facts(self) -> Facts:
        return super().facts().reading("features", self.features)

    def known_n_splits(self) -> int:
        return 1

    def divide(self, units: Units) -> Plan:
        return self._build_plan(units)

    @abstractmethod
    def _select_points(
        self, points: FeaturePoints, count: int, starts: list[int], units: Units
    ) -> Ints:
        """Return up to `count` point indices, in selection order."""

    def _build_plan(
        self,
        units: Units,
        start: StartRows = None,
        select: str = "train",
        strata: Strata | None = None,
    ) -> Plan:
        units.require(2, "A holdout needs")
        n_rows = units.table.n_rows
        (n_test,) = count_held_out_rows(n_rows, test_size=self.test_size)
        target_size = n_test if select == "test" else n_rows - n_test
        order, starts = order_units(units, start)
        hint = Message(t"Pass fewer starts, or change {Option('test_size', python='test_size')}.")
        _check_start_count(len(starts), min(target_size, units.count - 1), hint)
        frame = aggregate_features(units, self.features)
        points = build_points(frame, self.metric, self.scale and not is_geometry(self.features))
        if not units.are_rows:
            points = points.take(order)
        sizes = units.sizes[order]
        if strata is None:
            selection = self._select_quota(points, sizes, starts, units, target_size)
        else:
            codes = units.assign_strata(strata)[order]
            selection = self._select_stratified(points, sizes, starts, units, target_size, codes)
        if len(selection) == 0:
            selection = self._select_points(points, 1, [], units)
        selection = order[selection[: units.count - 1]]
        is_selected = np.zeros(units.count, dtype=bool)
        is_selected[selection] = True
        is_test = is_selected if select == "test" else ~is_selected
        partition = Partition(units.count, np.flatnonzero(is_test))
        return Plan.of(
            [partition], units, kind="holdout", strata=strata, picks=selection, features=frame
        )

    def _select_quota(
        self,
        points: FeaturePoints,
        sizes: Ints,
        starts: list[int],
        units: Units,
        quota: float,
        deficit: float = 0,
    ) -> Ints:
        """Select just under or just over `quota` rows, whichever is nearer `quota + deficit`."""
        max_count = min(len(sizes), int(np.searchsorted(np.cumsum(np.sort(sizes)), quota)) + 1)
        selection = self._select_points(points, max(max_count, len(starts)), starts, units)
        totals = np.append(0, np.cumsum(sizes[selection]))
        if totals[-1] < quota and len(selection) < max_count:
            raise InputError(
                f"{self!r} has no candidates left after {format_count(int(totals[-1]), 'row')}, "
                f"but needs {quota:,} training rows.",
                Message(
                    t"Lower {Option('min_distance', python='min_distance')}, or use "
                    t"{Option('test_size', int(sizes.sum() - totals[-1]))}."
                ),
            )
        count = int(np.searchsorted(totals, quota))
        if totals[count] > quota and totals[count - 1 : count + 1].mean() > quota + deficit:
            count -= 1
        return selection[: max(count, len(starts))]

    def _select_stratified(
        self,
        points: FeaturePoints,
        sizes: Ints,
        starts: list[int],
        units: Units,
        target_size: int,
        codes: Ints,
    ) -> Ints:
        """Select within each stratum, and interleave so that the order is stratified throughout."""
        n_rows = int(sizes.sum())
        groups = np.split(argsort_codes(codes), np.cumsum(np.bincount(codes)))
        groups = [members for members in groups if len(members)]
        selections = []
        relative_ranks = []
        deficit = 0.0
        for members in track_progress(groups, "Selecting in strata"):
            stratum_starts = [start for start in starts if codes[start] == codes[members[0]]]
            local_starts = np.searchsorted(members, stratum_starts).tolist()
            quota = int(sizes[members].sum()) * target_size / n_rows
            selection = self._select_quota(
                points.take(members), sizes[members], local_starts, units, quota, deficit
            )
            deficit += quota - sizes[members[selection]].sum()
            selections.append(members[selection[len(local_starts) :]])
            relative_ranks.append(np.arange(len(local_starts), len(selection)) / len(members))
        order = np.argsort(np.concatenate(relative_ranks), kind="stable")
        return np.concatenate([starts or EMPTY_INDICES, np.concatenate(selections)[order]])


@dataclass(repr=False, eq=False, kw_only=True)
class MaxDissimilarity(_SelectionHoldout):
    """A holdout in which one subset is selected to span the feature space (Willett 1999).

    Args:
        test_size: The fraction or number of test rows.
        features: Column names, "geometry" for the locations, or "all". Optional for an array.
        metric: "euclidean", "manhattan", "mahalanobis", "gower" for categories and missing values,
            any name that scipy's `cdist` accepts, or a function that returns two rows' distance.
        scale: Whether to standardize the features. Locations are never standardized.
        objective: The statistic of the distances to the selected units to maximize: "min", "mean",
            "sum" or "max".
        start: The first row position, or several. Defaults to the unit nearest the center.
        select: The subset that the selected units form, "train" or "test".
        stratify: Select within each stratum of `y`: True, "classes" or a number of bins.

    See also:
        `max_dissimilarity` for the selection alone, `KennardStone`, `OptiSim` and `Twinning`.

    Examples:
        >>> next(MaxDissimilarity(3, select="test").split(np.arange(10.0)))
        (array([1, 2, 3, 5, 6, 7, 8]), array([0, 4, 9]))
    """

    objective: str = "min"
    start: int | Sequence[int] | None = None
    select: str = "train"
    stratify: bool | str | int = False

    def check_options(self) -> None:
        super().check_options()
        check_choice("objective", self.objective, OBJECTIVES)
        check_choice("select", self.select, ("train", "test"))
        check_stratify(self.stratify)
        parse_start_rows(self.start)

    def divide(self, units: Units) -> Plan:
        strata = read_strata(units.table.y, self.stratify)
        return self._build_plan(units, self.start, self.select, strata)

    def _select_points(
        self, points: FeaturePoints, count: int, starts: list[int], units: Units
    ) -> Ints:
        return select_dissimilar(points, count, starts, self.objective)


@dataclass(repr=False, eq=False)
class KennardStone(_SelectionHoldout):
    """A training set that spans the feature space (Kennard and Stone 1969).

    It starts from the two units farthest apart, and repeatedly adds the unit farthest from its
    nearest selected unit.

    Args:
        test_size: The fraction or number of test rows.
        features: Column names, "geometry" for the locations, or "all". Optional for an array.
        metric: "euclidean", "manhattan", "mahalanobis", "gower" for categories and missing values,
            any name that scipy's `cdist` accepts, or a function that returns two rows' distance.
        scale: Whether to standardize the features. Use False for spectra.

    See also:
        `MaxDissimilarity` for other starts, objectives and strata.

    Examples:
        >>> next(KennardStone(0.4).split(np.arange(5.0)))
        (array([0, 2, 4]), array([1, 3]))
    """

    def _select_points(
        self, points: FeaturePoints, count: int, starts: list[int], units: Units
    ) -> Ints:
        return select_dissimilar(points, count, find_farthest_pair(points), "min")[:count]


@dataclass(repr=False, eq=False, kw_only=True)
class OptiSim(_SelectionHoldout):
    """A training set between random and maximally diverse (Clark 1997).

    Each step draws `subsample` candidates and selects the one farthest from its nearest selected
    unit. The first step selects the one nearest the center.

    Args:
        test_size: The fraction or number of test rows.
        features: Column names, "geometry" for the locations, or "all". Optional for an array.
        metric: "euclidean", "manhattan", "mahalanobis", "gower" for categories and missing values,
            any name that scipy's `cdist` accepts, or a function that returns two rows' distance.
        scale: Whether to standardize the features. Locations are never standardized.
        subsample: The number of candidates in each step. 1 gives random selection, and the number
            of units gives maximum dissimilarity.
        min_distance: The minimum distance from a candidate to every selected unit, in the metric's
            units after scaling. With `features="geometry"` it is a length, such as "2 km".
        random_state: The random seed.

    See also:
        `MaxDissimilarity`, and `Twinning` for two subsets with the same distribution.

    Examples:
        >>> next(OptiSim(7, subsample=10).split(np.arange(10.0)))[0]
        array([0, 4, 9])
    """

    subsample: int = 5
    min_distance: float | str = 0
    random_state: int = 0

    def check_options(self) -> None:
        super().check_options()
        check_count("subsample", self.subsample)
        distance = self.min_distance
        is_number = isinstance(distance, Real) and 0 <= float(distance) < np.inf
        is_length = isinstance(distance, str) and is_geometry(self.features)
        if not (is_number or is_length):
            raise InputError(
                Message(t"{Option('min_distance', distance)} is not a distance between features."),
                Message(
                    t"Pass a non-negative number, or with {GEOMETRY_OPTION} a length such as "
                    t'"2 km".'
                ),
            )

    def _select_points(
        self, points: FeaturePoints, count: int, starts: list[int], units: Units
    ) -> Ints:
        min_distance = self.min_distance
        if is_geometry(self.features):
            min_distance = units.table.required_locations.length("min_distance", min_distance)
        rng = np.random.default_rng(self.random_state)
        return select_optisim(points, count, int(self.subsample), float(min_distance), rng)


def _check_start_count(start_count: int, max_count: int, hint: str) -> None:
    if start_count > max_count:
        raise InputError(
            f"start has {start_count:,} positions, but at most {max_count:,} can be selected.", hint
        )
