"""Nearest-neighbor distance matching (Milà et al. 2022): leave-one-out with fitted buffers."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.base.tags import Facts
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Splitter
from splitgeo.core.units import Units
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations
from splitgeo.index.kdtree import build_tree
from splitgeo.index.radius_search import query_radius
from splitgeo.index.search import PointSets
from splitgeo.matching.nndm_radii import compute_sq_radii
from splitgeo.matching.prediction_task import (
    FeatureLocations,
    build_task,
    check_task_options,
    get_task_facts,
)


@dataclass(repr=False, eq=False)
class NNDM(Splitter):
    """Leave-one-out whose test-to-training distances match those from the domain to the samples.

    Each location, or each group, gets its own buffer, chosen so that the distances from test rows
    to their nearest training rows are distributed like those from the domain to the nearest
    samples. The dropped neighbors are the split's `buffered` rows.

    Args:
        domain: Where predictions will be made: points, polygons, a raster, or
            (west, south, east, north) bounds in the data's CRS.
        min_train: Neighbors are dropped only while the training set has more than this fraction of
            the rows.
        features: Match distances in the space of these columns, standardized, instead of
            geographic distances. The domain must have them too, as columns or bands.
        focus: The one class of `y` whose distances are matched, such as the presences. Other rows
            are tested too, with the buffer of the nearest row of that class.
        coords: The x and y columns, for data that is not a GeoDataFrame.
        crs: The CRS of `coords`, or of an array passed as `geometry`.

    See also:
        `KNNDM` matches the same distances with a few folds, and so needs only a few model fits.

    Examples:
        >>> pairs = [(0, 0), (1, 0), (10, 0), (11, 0), (20, 0), (21, 0)]
        >>> next(NNDM([(5, 0), (15, 0)], coords=(0, 1)).split(pairs))
        (array([2, 3, 4, 5]), array([0]))
    """

    domain: object
    _: KW_ONLY
    min_train: float = 0.5
    features: Sequence[str] | None = None
    focus: object = None
    coords: Sequence[Hashable] | None = None
    crs: object = None

    def check_options(self) -> None:
        check_task_options(self)
        if not isinstance(self.min_train, Real) or not 0 <= float(self.min_train) < 1:
            raise InputError(
                Message(t"{Option('min_train', self.min_train)} is not a fraction of the rows."),
                "Pass a fraction of at least 0 and below 1, such as 0.5.",
            )

    def facts(self) -> Facts:
        return get_task_facts(self)

    def plan(self, table: Table) -> Plan:
        task = build_task(self, table)
        if isinstance(task.all_points, Locations):
            # Fix the metric, so that the summary reports exactly the distances that were matched.
            distance = "geodesic" if task.all_points.is_geodesic else "planar"
            locations = replace(task.all_points, distance=distance)
            task = replace(task, table=replace(task.table, locations=locations))
        units = Units.from_groups_or_locations(task.table)
        units.require(2, "Leaving one out needs")
        leader_of_point, leader_of_unit = task.find_leaders(units, 2, "Leaving one out needs")
        max_focus_removed = _count_removable_rows(len(task.rows), self.min_train)
        sq_radii = compute_sq_radii(
            task.points.coordinates, leader_of_point, task.target_sq_chords, max_focus_removed
        )
        is_focus = np.bincount(task.rows, minlength=table.n_rows) > 0 if task.has_focus else None
        builder = NNDMSplitBuilder(
            units=units,
            points=task.all_points,
            sq_radii=sq_radii[leader_of_unit],
            is_focus=is_focus,
            max_removed=_count_removable_rows(table.n_rows, self.min_train),
            max_focus_removed=max_focus_removed,
            n_focus=len(task.rows),
        )
        plan = Plan(units.count, builder.build, units, "leave-one-out", notes=task.notes)
        return task.attach_layout(plan)


@dataclass(frozen=True, eq=False)
class NNDMSplitBuilder:
    """Builds NNDM's splits on demand, from one squared radius per unit."""

    units: Units
    points: Locations | FeatureLocations
    sq_radii: Floats
    is_focus: Bools | None
    max_removed: int
    max_focus_removed: int
    n_focus: int

    def build(self, unit: int) -> Partition:
        """Build the split that tests `unit`."""
        n_rows = self.units.table.n_rows
        test = self.units.get_rows(np.array([unit]))
        neighbors, sq_distances = self._find_neighbors(test, self.sq_radii[unit])
        # The radii enforce min_train only for single focus rows, not for groups or other rows.
        sq_limit = _find_removal_limit(
            sq_distances, self.max_removed - len(test), n_rows - len(test)
        )
        if self.is_focus is not None:
            n_test_focus = int(self.is_focus[test].sum())
            focus_limit = _find_removal_limit(
                sq_distances[self.is_focus[neighbors]],
                self.max_focus_removed - n_test_focus,
                self.n_focus - n_test_focus,
            )
            sq_limit = min(sq_limit, focus_limit)
        buffered = np.sort(neighbors[sq_distances < sq_limit]).astype(np.intp)
        return Partition(n_rows, test, buffered=buffered)

    def _find_neighbors(self, test: Ints, sq_radius: float) -> tuple[Ints, Floats]:
        """Find other rows strictly within the radius of a test row, with squared distances."""
        points = self.points.coordinates
        center = points[:, test[:1]]
        sq_extent = np.square(points[:, test] - center).sum(axis=0).max()
        sq_search_radius = (math.sqrt(sq_radius) + math.sqrt(sq_extent)) ** 2 * (1 + 1e-9)
        rows, _, sq_distances = query_radius(self.points.tree, center, sq_search_radius)
        is_other = rows != test[0] if len(test) == 1 else ~np.isin(rows, test)
        if not sq_extent:
            is_neighbor = is_other & (sq_distances < sq_radius)
            return rows[is_neighbor], sq_distances[is_neighbor]
        rows = rows[is_other]
        test_points = PointSets(build_tree(points[:, test], 8))
        nearest, sq_distances = test_points.find_nearest(points[:, rows], max_sq_distance=sq_radius)
        return rows[nearest >= 0], sq_distances[nearest >= 0]


def _count_removable_rows(n_rows: int, min_train: float) -> int:
    """Return the count of rows that a training set lacks once it no longer exceeds `min_train`."""
    return n_rows - math.floor(min_train * n_rows * (1 + 1e-12))


def _find_removal_limit(sq_distances: Floats, max_count: int, n_train: int) -> float:
    """Return the squared distance from which neighbors are kept.

    The nearest `max_count` and their ties may be removed, but never all `n_train` rows.
    """
    if max_count <= 0:
        return 0.0
    limit = np.inf if len(sq_distances) < n_train else sq_distances.max()
    if len(sq_distances) > max_count:
        last_removed = np.partition(sq_distances, max_count - 1)[max_count - 1]
        limit = min(limit, np.nextafter(last_removed, np.inf))
    return float(limit)
