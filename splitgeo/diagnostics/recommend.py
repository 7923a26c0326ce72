"""Recommending a cross-validation scheme, with its parameters and an explanation."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from splitgeo.base.arrays import Bools, Ints
from splitgeo.base.errors import InputError, SplitWarning, warn
from splitgeo.base.messages import Message, Option, join_messages
from splitgeo.base.options import check_choice
from splitgeo.base.values import describe_rows
from splitgeo.blocks.clusters import Clusters
from splitgeo.core.blocking import Blocks
from splitgeo.core.dependent_rows import plan_dependent_rows
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Splitter
from splitgeo.core.units import Units
from splitgeo.data.dependence import POLYGON_MARKER, get_polygon_ids
from splitgeo.data.strata import find_focus_rows
from splitgeo.data.table import Table, read_locations
from splitgeo.diagnostics.findings import MAX_BUFFERED_FRACTION
from splitgeo.domains.domain import compute_prediction_distances, normalize_domain, resolve_domain
from splitgeo.geo.lengths import round_down
from splitgeo.geo.locations import Locations, get_plane
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.geostatistics.variogram import compute_variogram, resolve_variables
from splitgeo.index.search import get_set_mask
from splitgeo.matching.knndm import KNNDM
from splitgeo.methods.folds import KFold
from splitgeo.methods.grouped import Grouped
from splitgeo.spatial.scheme import Spatial
from splitgeo.spatial.spacing import compute_median_spacing, fit_hex_grid, group_by_location

DEFAULT_FOLD_COUNT = 10
#: kNNDM is tried with this many folds if it fails with DEFAULT_FOLD_COUNT.
FALLBACK_FOLD_COUNT = 5
#: If kNNDM fails, hexagons are this multiple of the domain's median distance to the samples. They
#: are enlarged by each of HEXAGON_GROWTH_FACTORS in turn until they give valid folds.
HEXAGON_SIZE_RATIO = 4
HEXAGON_GROWTH_FACTORS = (1, 2, 4, 8, 16, 64, 256)
#: A transfer fold holds this many clusters if there is a focus class to stratify by, else one.
FOCUS_CLUSTERS_PER_FOLD = 2

#: The fraction of all rows that a buffer may remove from the average fold's training set.
BUFFER_BUDGET = 0.05
#: A buffer is this fraction of the distance that limits it, so that row is outside the buffer.
BUFFER_MARGIN = 0.999
MAX_SAMPLED_ROWS = 4000

#: Outliers are at most this fraction of the rows, and are OUTLIER_DISTANCE_RATIO times farther from
#: the median location than all other rows.
MAX_OUTLIER_FRACTION = 0.02
OUTLIER_DISTANCE_RATIO = 10
#: A hull whose area over its squared perimeter is below this is treated as a line, and is sampled
#: at about LINE_POINT_COUNT points.
MIN_HULL_COMPACTNESS = 1e-4
LINE_POINT_COUNT = 2000


def recommend(
    data: object,
    *,
    goal: str,
    domain: object = None,
    y: object = None,
    focus: object = None,
    groups: object = None,
    coords: Sequence[Hashable] | None = None,
    crs: object = None,
) -> KNNDM | Spatial | Grouped:
    """Return a spatial cross-validation splitter that suits `goal` and has been tested on `data`.

    Args:
        data: A GeoDataFrame, a GeoSeries, or an (n, 2) array with x first.
        goal: "map" to predict within the sampled area, or "transfer" to predict in a new one.
        domain: Where predictions will be made, as for `KNNDM`. For "map", the default is the convex
            hull of the samples.
        y: The target, as a column name or an array. For "transfer", its autocorrelation range
            limits the buffer, if that range is reliable.
        focus: The class of `y` whose distances matter, such as the presences. The splitter then
            needs `y`.
        groups: Rows to keep in one subset: a column name or an array. The splitter stores them.
            For a table from `extract(per_cell=True)`, the default is its polygons.
        coords: The x and y columns, for data that is not a GeoDataFrame.
        crs: The CRS of `coords` or of an array.

    Returns:
        A `KNNDM` or a `Spatial`, inside a `Grouped` if there are groups. Its splits pass `audit`.
        Its `.reason` explains the choice, and its `.domain` is the given or assumed domain, to be
        passed to `evaluate`.

    See also:
        `audit`, `compare`, `autocorrelation_range`.

    Examples:
        >>> import splitgeo as sg
        >>> plots = sg.datasets.make_forest(300)
        >>> recommend(plots, goal="transfer", y="biomass").blocks
        Clusters(n_clusters=10)
    """
    check_choice("goal", goal, ("map", "transfer"))
    locations = read_locations(data, coords, crs)
    table = replace(Table.from_data(data, y, groups), locations=locations)
    if groups is None and POLYGON_MARKER in table.data:
        groups = get_polygon_ids(table.data)
        table = replace(table, groups=groups)
    focus_rows = find_focus_rows(table.y, focus)
    max_fold_count = min(DEFAULT_FOLD_COUNT, _count_units(table, focus, focus_rows))
    problem = _Problem(
        table=table,
        domain=None if domain is None else normalize_domain(domain),
        focus=focus,
        focus_rows=focus_rows,
        max_fold_count=max_fold_count,
        location_options={"coords": coords, "crs": crs},
        is_outlier=_find_outliers(locations),
    )
    recommend_scheme = _recommend_for_map if goal == "map" else _recommend_for_transfer
    scheme, reasons = recommend_scheme(problem)

    if problem.is_outlier.any():
        message = _describe_outliers(data, locations, problem.is_outlier)
        warn(message)
        reasons.insert(0, message)
    if focus is not None:
        y_option = Option("y", python="y")
        reasons.append(Message(t"It uses the class {focus!r}, so pass {y_option} when splitting."))
    if coords is None and table.data.get_shapes() is None:
        reasons.append("Pass the coordinates as geometry= when splitting.")
    if groups is not None:
        reasons.append("Each group stays in one subset.")
    splitter = scheme if groups is None else _attach_groups(scheme, table, groups)
    splitter.reason = join_messages(reasons)
    return splitter


@dataclass(frozen=True, eq=False)
class _Problem:
    """The validated arguments of `recommend`.

    Attributes:
        focus_rows: The rows of the `focus` class, or None if there is no focus.
        location_options: The `coords` and `crs` to pass to a splitter.
    """

    table: Table
    domain: object
    focus: object
    focus_rows: Ints | None
    max_fold_count: int
    location_options: dict[str, Any]
    is_outlier: Bools

    @property
    def locations(self) -> Locations:
        return self.table.required_locations

    def try_plan(self, scheme: Splitter) -> Plan | None:
        """Return the plan of `scheme`, or None if it raises, warns or buffers too many rows."""
        with warnings.catch_warnings(action="error", category=SplitWarning):
            try:
                plan = plan_dependent_rows(scheme, self.table)
            except InputError, SplitWarning:
                return None
        buffered_fractions = [
            len(partition.buffered) / (partition.size - len(partition.test)) for partition in plan
        ]
        return plan if np.mean(buffered_fractions) <= MAX_BUFFERED_FRACTION else None

    def build_blocked_folds(self, fold_count: int, blocks: Blocks) -> Spatial:
        """Return folds of `blocks`, stratified by class if there is a focus."""
        method = KFold(fold_count, stratify=False if self.focus_rows is None else "classes")
        return Spatial(method, blocks=blocks, **self.location_options)

    def compute_median_distance(self, domain: object) -> float:
        """Return the median distance from `domain` to the nearest sample of the focus, or any."""
        distances = compute_prediction_distances(domain, self.locations, self.focus_rows)
        return float(np.median(distances))


def _count_units(table: Table, focus: object, focus_rows: Ints | None) -> int:
    """Return the smaller of the location and group counts. Raise InputError if it is below 2."""
    locations = table.required_locations
    if focus_rows is not None:
        locations = locations[focus_rows]
        table = table.take(focus_rows)
    location_count = group_by_location(locations).count
    if location_count < 2:
        subject = "the data" if focus_rows is None else f"the class {focus!r}"
        raise InputError(
            f"Folds need at least 2 locations, but {subject} has only one.",
            "Pass rows from more locations.",
        )
    units = Units.from_table(table)
    units.require(2, "Folds need")
    return min(location_count, units.count)


def _attach_groups(scheme: KNNDM | Spatial, table: Table, groups: object) -> Grouped:
    """Wrap `scheme` in `Grouped`, by column name if possible, so that it suits any row subset."""
    name = getattr(table.groups, "name", None)
    is_column = name in table.data and table.data.column(name, "groups").equals(table.groups)
    grouped = Grouped(scheme, by=name if is_column else groups)
    grouped.domain = scheme.domain
    return grouped


def _find_outliers(locations: Locations) -> Bools:
    """Return a mask of the few rows that lie far from the rest, such as one at (0, 0)."""
    if len(locations) <= DEFAULT_FOLD_COUNT:
        return np.zeros(len(locations), dtype=bool)
    points = locations.coordinates
    radii = np.linalg.norm(points - np.median(points, axis=1, keepdims=True), axis=0)
    max_outlier_count = int(MAX_OUTLIER_FRACTION * len(radii)) + 1
    largest_radii = np.sort(radii)[-max_outlier_count - 1 :]
    inner = largest_radii[:-1]
    outer = largest_radii[1:]
    is_jump = (outer > OUTLIER_DISTANCE_RATIO * inner) & (inner > 0)
    return radii >= outer[is_jump].min(initial=np.inf)


def _describe_outliers(data: object, locations: Locations, is_outlier: Bools) -> str:
    x, y = locations.xy[np.argmax(is_outlier)]
    return (
        f"Far from all other rows, for example at ({x:.10g}, {y:.10g}), the data has "
        f"{describe_rows(data, is_outlier)}. Such outliers are excluded from the default domain "
        "and get no fold of their own, but they distort distances: correct or drop them if they "
        "are errors."
    )


def _recommend_for_map(problem: _Problem) -> tuple[KNNDM | Spatial, list[str]]:
    """Return kNNDM folds, or else folds of hexagons, with the sentences of the reason."""
    locations = problem.locations
    domain = problem.domain
    reasons: list[str] = []
    if domain is None:
        inliers = np.flatnonzero(~problem.is_outlier)
        domain = _build_hull(locations[inliers] if problem.is_outlier.any() else locations)
        reasons.append(
            Message(
                t"No domain was given, so the map is assumed to cover the convex hull of the "
                t"samples; if it extends beyond that, pass {Option('domain')}."
            )
        )
    resolved_domain = resolve_domain(domain, locations)
    domain_distance = problem.compute_median_distance(resolved_domain)
    samples = locations if problem.focus_rows is None else locations[problem.focus_rows]
    spacing = compute_median_spacing(samples)
    reasons.append(
        f"The median distance to the nearest sample is {locations.format(domain_distance)} from a "
        f"location on the map, and {locations.format(spacing)} from another sample."
    )
    evaluate_hint = "Pass the domain to evaluate too, which corrects for any remaining mismatch."

    mismatch_message = resolved_domain.describe_mismatch()
    if mismatch_message is None:
        fold_counts = {problem.max_fold_count, min(problem.max_fold_count, FALLBACK_FOLD_COUNT)}
        for fold_count in sorted(fold_counts, reverse=True):
            knndm = KNNDM(domain, fold_count, focus=problem.focus, **problem.location_options)
            plan = problem.try_plan(knndm)
            if plan is not None:
                reasons.append("kNNDM seeks folds whose test distances match the map's.")
                return knndm, [*reasons, *plan.notes, evaluate_hint]
        cause = "are too unevenly distributed"
        if locations.shapes is not None:
            cause = f"overlap too much, or {cause},"
        reasons.append(f"The rows {cause} for kNNDM to give folds of useful sizes.")
    else:
        warn(mismatch_message)
        reasons.append(mismatch_message)

    scheme, plan = _find_hexagon_folds(problem, max(HEXAGON_SIZE_RATIO * domain_distance, spacing))
    scheme.domain = domain
    assert plan.layout is not None
    reasons.append(f"The folds are made of {plan.layout.blocking} instead.")
    return scheme, [*reasons, *plan.notes, evaluate_hint]


def _find_hexagon_folds(problem: _Problem, size: float) -> tuple[Spatial, Plan]:
    """Return folds of hexagons of `size`, or larger ones if groups or overlaps require them."""
    for factor in HEXAGON_GROWTH_FACTORS:
        hexagons, blocking = fit_hex_grid(problem.locations, size * factor, problem.max_fold_count)
        fold_count = max(2, min(problem.max_fold_count, len(blocking.names)))
        scheme = problem.build_blocked_folds(fold_count, hexagons)
        plan = problem.try_plan(scheme)
        if plan is not None:
            return scheme, plan
    return _find_cluster_folds(problem)


def _build_hull(locations: Locations) -> object:
    """Return the convex hull of `locations`, or points on its boundary if it is nearly a line."""
    import geopandas

    plane = get_plane(locations)
    hull = shapely.convex_hull(shapely.linestrings(plane.xy))
    if hull.area > MIN_HULL_COMPACTNESS * hull.length**2:
        return geopandas.GeoSeries([hull], crs=plane.crs)
    points = shapely.get_coordinates(shapely.segmentize(hull, hull.length / LINE_POINT_COUNT))
    return geopandas.GeoSeries.from_xy(*points.T, crs=plane.crs)


def _recommend_for_transfer(problem: _Problem) -> tuple[KNNDM | Spatial, list[str]]:
    """Return buffered folds of compact clusters, with the sentences of the reason."""
    locations = problem.locations
    scheme, plan = _find_cluster_folds(problem)
    reasons = [f"A new area has no samples nearby, so {len(plan)} folds hold out whole regions."]

    buffer = _compute_max_buffer(locations, plan)
    buffer_reason = (
        f"the widest that removes only {BUFFER_BUDGET:.0%} of the rows from an average fold: a "
        "wider one would overstate the error by shrinking the training set"
    )
    target_range, range_reason = _estimate_target_range(problem)
    reasons.append(range_reason)
    if target_range <= buffer:
        buffer = target_range
        buffer_reason = "that range"
    if problem.domain is not None:
        domain_distance = problem.compute_median_distance(problem.domain)
        reasons.append(
            "The median distance from the domain to the nearest sample is "
            f"{locations.format(domain_distance)}."
        )
        if domain_distance < buffer:
            buffer = domain_distance
            buffer_reason = Message(
                t"that distance. For a domain so near, consider {Option('goal', 'map')}"
            )

    buffer_text = locations.format(round_down(buffer))
    length = round_down(buffer) if locations.crs is None else buffer_text
    if buffer > 0 and problem.try_plan(replace(scheme, buffer=length)) is not None:
        scheme = replace(scheme, buffer=length)
        reasons.append(Message(t"The buffer of {buffer_text} is {buffer_reason}."))
    else:
        reasons.append("No buffer is used, as any would remove too many rows or none is needed.")
        reasons += plan.notes
    scheme.domain = problem.domain
    return scheme, [*reasons, "No folds can test conditions that the samples lack."]


def _find_cluster_folds(problem: _Problem) -> tuple[Spatial, Plan]:
    """Return the largest number of folds of compact clusters that gives a valid plan."""
    clusters_per_fold = 1 if problem.focus_rows is None else FOCUS_CLUSTERS_PER_FOLD
    # An outlier forms a cluster by itself, so extra clusters let it join another's fold.
    outliers = np.flatnonzero(problem.is_outlier)
    extra_count = group_by_location(problem.locations[outliers]).count if len(outliers) else 0
    for cluster_count in range(problem.max_fold_count, 2, -1):
        fold_count = max(2, cluster_count // clusters_per_fold)
        scheme = problem.build_blocked_folds(fold_count, Clusters(cluster_count + extra_count))
        plan = problem.try_plan(scheme)
        if plan is None:
            continue
        if not any(problem.is_outlier[partition.test].all() for partition in plan):
            return scheme, plan
    scheme = problem.build_blocked_folds(2, Clusters(2 + extra_count))
    return scheme, plan_dependent_rows(scheme, problem.table)


def _estimate_target_range(problem: _Problem) -> tuple[float, str]:
    """Return the target's autocorrelation range, or infinity if unreliable, and a sentence."""
    table = problem.table
    locations = problem.locations
    if table.y is None:
        return np.inf, "No target was given, so its autocorrelation range is unknown."
    y = table.y
    if problem.focus_rows is not None:
        y = np.bincount(problem.focus_rows, minlength=table.n_rows)
    try:
        variables = resolve_variables(table.data, y, "y")
        variogram = compute_variogram(locations, group_by_location(locations), variables)
    except InputError as error:
        return np.inf, f"The target was not used: {error.args[0]}"
    if not variogram.reliable:
        return np.inf, f"The target's range is unreliable and was not used: {variogram.doubt}."
    return variogram.range, f"The target's range is {locations.format(variogram.range)}."


def _compute_max_buffer(locations: Locations, plan: Plan) -> float:
    """Return the widest buffer within BUFFER_BUDGET, and MAX_BUFFERED_FRACTION in every fold."""
    folds = np.empty(len(locations), dtype=np.intp)
    for fold, partition in enumerate(plan):
        folds[partition.test] = fold
    rows = np.random.default_rng(0).permutation(len(folds))[:MAX_SAMPLED_ROWS]
    search = NeighborSearch(locations, get_set_mask(folds))
    fold_distances = [
        np.sort(search.compute_distances(rows[folds[rows] != fold], fold))
        for fold in range(len(plan))
    ]
    pooled_distances = np.sort(np.concatenate(fold_distances))
    budget_limit = pooled_distances[int(BUFFER_BUDGET * len(plan) * len(rows))]
    fold_limits = [
        distances[int(MAX_BUFFERED_FRACTION * len(distances))]
        for distances in fold_distances
        if len(distances)
    ]
    return BUFFER_MARGIN * float(min(budget_limit, *fold_limits))
