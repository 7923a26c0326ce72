"""The prediction task whose distances NNDM and kNNDM match, and their common options."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, InputTypeError, format_values, warn
from splitgeo.base.messages import Message, Option
from splitgeo.base.number_format import format_number
from splitgeo.base.tags import Facts
from splitgeo.base.values import validate_no_missing
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.plan import Plan
from splitgeo.core.units import Units
from splitgeo.data.feature_space import FeatureSpace
from splitgeo.data.features import select_features
from splitgeo.data.locate import check_location_options, find_locations, require_locations
from splitgeo.data.strata import check_focus, find_focus_rows
from splitgeo.data.table import Table
from splitgeo.domains.domain import normalize_domain, read_domain_features, resolve_domain
from splitgeo.domains.kinds import Domain
from splitgeo.geo.locations import LEAF_SIZE, Locations
from splitgeo.index.kdtree import KDTree, build_tree
from splitgeo.index.search import PointSets
from splitgeo.matching.mismatch import TargetDistribution
from splitgeo.spatial.feasibility import apply_checked_buffer, can_units_overlap


@dataclass(frozen=True, eq=False)
class FeatureLocations:
    """(axes, n) standardized features, with the search interface of `Locations`."""

    coordinates: Floats

    @cached_property
    def tree(self) -> KDTree:
        return build_tree(self.coordinates, LEAF_SIZE)

    def format(self, length: float) -> str:
        return f"{format_number(length)} standard deviations"


@dataclass(frozen=True, eq=False)
class PredictionTask:
    """The samples, and the domain points that a model trained on them will predict.

    Attributes:
        table: The samples, with their locations if any.
        rows: The rows whose distances are matched: all rows, or those of the focus class.
        all_points: A point for each row of `table`, in geographic space or feature space.
        points: A point for each of `rows`.
        domain_points: (dimensions, m) coordinates of the domain, in the same space.
        notes: Remarks for the repr of the splits.
    """

    table: Table
    rows: Ints
    all_points: Locations | FeatureLocations
    points: Locations | FeatureLocations
    domain_points: Floats
    notes: tuple[str, ...]

    @classmethod
    def from_table(
        cls,
        table: Table,
        domain: object,
        focus: object = None,
        coords: Sequence[Hashable] | None = None,
        crs: object = None,
        features: Sequence[str] | None = None,
    ) -> PredictionTask:
        """Build the task in geographic space or, if `features` is given, in feature space."""
        read = require_locations if features is None else find_locations
        table = replace(table, locations=read(table.data, table.locations, coords=coords, crs=crs))
        if features is not None:
            return cls._from_features(table, _select_rows(table, focus), domain, features)
        feature_names = (table.data.names or ()) if table.only_features else ()
        resolved_domain = resolve_domain(domain, table.required_locations, feature_names)
        task = cls.from_locations(table, resolved_domain, focus)
        note = resolved_domain.describe_mismatch()
        if note is None:
            return task
        warn(note)
        return replace(task, notes=(note, *task.notes))

    @classmethod
    def from_locations(cls, table: Table, domain: Domain, focus: object) -> PredictionTask:
        """Build the task in geographic space, for a table that has locations."""
        rows = _select_rows(table, focus)
        locations = table.required_locations
        points = locations
        if len(rows) < table.n_rows or locations.shapes is not None:
            points = locations.replace_source(locations.xy[rows])
        notes: tuple[str, ...] = ()
        if locations.shapes is not None:
            notes = ("Distances were matched between one interior point of each shape.",)
        return cls(table, rows, locations, points, domain.prediction_locations.coordinates, notes)

    @classmethod
    def _from_features(
        cls, table: Table, rows: Ints, domain: object, features: Sequence[str]
    ) -> PredictionTask:
        _check_features(features)
        frame = select_features(table, features)
        for name, values in frame.items():
            validate_no_missing(values, values.isna().to_numpy(), f"The feature {name!r}")
        space = FeatureSpace.fit(frame)
        domain_frame = read_domain_features(domain, features, table.locations)
        domain_points = space.transform(domain_frame)[space.find_complete_rows(domain_frame)].T
        if domain_points.size == 0:
            raise InputError(
                f"No location in the domain has all of {format_values(features)}."
                if space.used_features
                else f"None of {format_values(features)} varies among the samples.",
                "Name features that vary, and that the domain has values for.",
            )
        all_points = FeatureLocations(np.ascontiguousarray(space.transform(frame).T))
        points = FeatureLocations(all_points.coordinates.take(rows, axis=1))
        note = "Distances were matched among the features, in standard deviations (sd)."
        return cls(table, rows, all_points, points, domain_points, (note,))

    @property
    def has_focus(self) -> bool:
        return len(self.rows) < self.table.n_rows

    @cached_property
    def target_sq_chords(self) -> Floats:
        """The sorted squared chords from each domain point to its nearest sample."""
        return np.sort(PointSets(self.points.tree).find_nearest(self.domain_points)[1])

    @cached_property
    def target(self) -> TargetDistribution:
        return TargetDistribution(self.to_distances(self.target_sq_chords))

    def to_distances(self, sq_chords: Floats) -> Floats:
        """Convert the k-d tree's squared chords to distances."""
        chords = np.sqrt(sq_chords)
        if isinstance(self.points, Locations):
            return self.points.metric.to_distance(chords)
        return chords

    def attach_layout(self, plan: Plan) -> Plan:
        """Set the plan's layout, and drop the training rows that overlap a test row."""
        units = Units.from_groups_or_locations(self.table)
        layout = SpatialLayout(self.table.locations, overlap=can_units_overlap(units))
        if layout.overlap:
            plan = apply_checked_buffer(plan, layout)
        plan.layout = None if self.table.locations is None else layout
        return plan

    def find_leaders(self, units: Units, min_count: int, subject: str) -> tuple[Ints, Ints]:
        """Number the *leaders*, the units with focus rows, and map every other unit to the nearest.

        Args:
            units: The units of `table`.
            min_count: Raise InputError if there are fewer leaders than this.
            subject: The start of that error's message, such as "5 folds need".

        Returns:
            The leader of each of `rows`, and the leader of each unit.
        """
        if not self.has_focus:
            return units.of_row, np.arange(units.count)
        leader_units, leader_of_point = np.unique(units.of_row[self.rows], return_inverse=True)
        if len(leader_units) < min_count:
            raise InputError(
                f"{subject} at least {min_count:,} {units.noun}s of the focus class, "
                f"but the data has {len(leader_units):,}.",
                "Add rows of that class, or omit focus.",
            )
        unit_points = self.all_points.coordinates[:, units.first_rows]
        nearest, _ = PointSets(self.points.tree).find_nearest(unit_points)
        leader_of_unit = leader_of_point[nearest]
        leader_of_unit[leader_units] = np.arange(len(leader_units))
        return leader_of_point, leader_of_unit


def _select_rows(table: Table, focus: object) -> Ints:
    rows = find_focus_rows(table.y, focus)
    return np.arange(table.n_rows) if rows is None else rows


class MatchingOptions(Protocol):
    """The options common to `NNDM` and `KNNDM`."""

    domain: object
    features: Sequence[str] | None
    focus: object
    coords: Sequence[Hashable] | None
    crs: object


def check_task_options(scheme: MatchingOptions) -> None:
    """Validate the common options, and convert `scheme.domain` to a picklable form."""
    check_location_options(scheme.coords, scheme.crs)
    check_focus(scheme.focus)
    if scheme.features is not None:
        _check_features(scheme.features)
    scheme.domain = normalize_domain(scheme.domain)


def _check_features(features: object) -> None:
    """Raise InputTypeError unless `features` is a non-empty, one-dimensional sequence."""
    if np.ndim(features) != 1 or np.size(features) == 0:  # type: ignore[arg-type]
        raise InputTypeError(
            Message(t"{Option('features', features)} is not a list of columns."),
            Message(t"Name columns that the domain has too, as in {Option('features', ['a'])}."),
        )


def build_task(scheme: MatchingOptions, table: Table) -> PredictionTask:
    """Build the prediction task of `scheme` for `table`."""
    return PredictionTask.from_table(
        table, scheme.domain, scheme.focus, scheme.coords, scheme.crs, scheme.features
    )


def get_task_facts(scheme: MatchingOptions) -> Facts:
    """Return the facts common to `NNDM` and `KNNDM`."""
    facts = Facts(matches_domain=True, domain=scheme.domain, focus=scheme.focus)
    return facts.reading("coords", scheme.coords).reading("features", scheme.features)
