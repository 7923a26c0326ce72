"""`Spatial`, which adds blocks and a buffer to any method."""

from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from splitgeo.base.errors import InputError, InputTypeError, TooFewUnitsError
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice
from splitgeo.base.tags import Facts
from splitgeo.base.values import Values
from splitgeo.blocks.grids import Checkerboard, HexGrid, SquareGrid
from splitgeo.blocks.h3grid import H3Grid
from splitgeo.blocks.regions import Regions
from splitgeo.blocks.spanning import validate_group_extents
from splitgeo.core.blocking import Blocking, Blocks, build_column_blocking
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Method, Splitter, SplitterLike
from splitgeo.core.units import Units
from splitgeo.data.containers import Container
from splitgeo.data.locate import (
    CoordinateColumns,
    check_location_options,
    find_locations,
    require_locations,
)
from splitgeo.data.table import Table
from splitgeo.geo.lengths import Length, make_length_option, parse_length
from splitgeo.geo.locations import Locations
from splitgeo.methods.grouped import attach_groups, unwrap_grouped
from splitgeo.methods.sklearn_adapter import as_splitter
from splitgeo.spatial.feasibility import (
    OVERLAP,
    apply_checked_buffer,
    apply_checked_test_radius,
    can_units_overlap,
    make_hex_grid_option,
    make_too_few_blocks_error,
)

#: Blocks that depend only on the coordinates, and so never separate rows at one location.
GEOMETRIC_BLOCKS = (HexGrid, SquareGrid, Checkerboard, H3Grid, Regions)


@dataclass(repr=False, eq=False)
class Spatial(Splitter):
    """Spatial cross-validation: assign entire blocks, and keep training rows away from test rows.

    Unless `method` orders rows by time, no training row shares a location with a held-out row or
    overlaps one. Without blocks or groups, the rows at one location are assigned together.

    Args:
        method: A splitgeo method, or any scikit-learn splitter, which then receives one row per
            block.
        blocks: The rows that are assigned together: a `HexGrid`, `SquareGrid`, `Checkerboard`,
            `H3Grid`, `Clusters` or `Regions`, or a column name.
        buffer: A length such as "6.4 km". Every training row is farther than this from every test
            and validation row, and every validation row from every test row. "overlap" drops only
            rows that overlap another subset, so image chips that only touch are kept.
        test_radius: Before buffering, add to each test set the rows within this length, with their
            groups. Only for `KFold` and `LeaveOneOut`.
        trim: The subset from which the buffer drops rows: "train" or "test".
        coords: The x and y columns, for data that is not a GeoDataFrame.
        crs: The CRS of `coords`, or of an array passed as `geometry`.
        distance: With "auto", rows are within a length if their geodesic distance is or, where the
            CRS is true to scale within 2%, their planar distance is. "planar" or "geodesic" uses
            only that distance.

    See also:
        `KNNDM` and `NNDM` derive the separation from the prediction domain, `recommend` chooses
        blocks and a buffer, and `audit` checks the result. Roberts et al. (2017) review blocking,
        and Le Rest et al. (2014) buffered leave-one-out.

    Examples:
        >>> import splitgeo as sg
        >>> line = [(0, 0), (1, 0), (2, 0), (3, 0), (4, 0)]
        >>> scheme = Spatial(sg.LeaveOneOut(), buffer=1, coords=(0, 1))
        >>> list(scheme.split(line))[1]
        (array([3, 4]), array([1]))
    """

    method: SplitterLike
    _: KW_ONLY
    blocks: Blocks | str | ArrayLike | None = None
    buffer: Length | None = None
    test_radius: Length | None = None
    trim: str = "train"
    coords: CoordinateColumns = None
    crs: object = None
    distance: str = "auto"

    #: The domain, if any, for which `recommend` chose this scheme. `evaluate` reads it.
    domain: object = field(default=None, init=False, repr=False)

    def check_options(self) -> None:
        method = self._get_method()
        if self.blocks is None and self.buffer is None and self.test_radius is None:
            raise InputError(
                "Spatial was given no blocks, buffer or test_radius, so it would have no effect.",
                Message(
                    t"Pass at least one, as in {make_hex_grid_option('25 km')}, "
                    t"{make_length_option('buffer', '5 km')}, or use the method alone."
                ),
            )
        self._check_blocks(method)
        self._check_lengths(method)
        check_location_options(self.coords, self.crs, self.distance)

    def facts(self) -> Facts:
        facts = as_splitter(self.method).facts().reading("coords", self.coords)
        facts = replace(facts, domain=self.domain)
        if isinstance(self.blocks, Blocks):
            return facts.merge_columns(self.blocks.facts())
        return facts.reading("blocks", self.blocks)

    def known_n_splits(self) -> int | None:
        return unwrap_grouped(self.method).known_n_splits()

    def plan(self, table: Table) -> Plan:
        method = self._get_method()
        table = self._attach_locations(attach_groups(self.method, table))
        buffer, test_radius = (
            None if length is None else table.required_locations.length(name, length)
            for name, length in self._get_lengths().items()
        )
        groups = Units.from_table(table)
        if self.blocks is None and method.facts().accepts_units:
            groups = Units.from_groups_or_locations(table)
        units = groups
        blocking = None
        if self.blocks is not None:
            blocking = self._assign_blocks(table)
            validate_group_extents(blocking, groups)
            blocking = blocking.merge_groups(groups)
            units = Units(table, len(blocking.names), blocking.codes, "block")
        try:
            plan = method.plan_units(units)
        except TooFewUnitsError as error:
            if blocking is None:
                raise
            raise make_too_few_blocks_error(error, self.blocks, blocking, groups) from None
        drops_overlap = self._drops_overlap
        if self.buffer is None and not plan.is_temporal:
            drops_overlap = self._can_subsets_overlap(units, groups)
        layout = SpatialLayout(
            table.locations, blocking, buffer, test_radius, self.trim, drops_overlap
        )
        if test_radius is not None:
            plan = apply_checked_test_radius(plan, layout, groups)
        if self.buffer is not None or drops_overlap:
            plan = apply_checked_buffer(plan, layout)
        plan.layout = layout
        return plan

    def _get_method(self) -> Method:
        if isinstance(self.method, Blocks):
            raise InputTypeError(
                f"The first argument of Spatial is the method, but got the blocks {self.method!r}.",
                f"Use Spatial(KFold(5), blocks={self.method!r}).",
            )
        method = unwrap_grouped(self.method)
        if not isinstance(method, Method):
            raise InputError(
                f"Spatial cannot wrap {type(method).__name__}, which assigns rows by itself.",
                Message(
                    t"Use it alone, with no blocks or buffer."
                    t"{Option('', python=' In SpaceTime, pass Spatial as the space argument.')}"
                ),
            )
        return method

    def _check_blocks(self, method: Method) -> None:
        if self.blocks is None:
            return
        if not isinstance(self.blocks, Blocks | str) and np.ndim(self.blocks) != 1:
            value = repr(self.blocks) if np.isscalar(self.blocks) else type(self.blocks).__name__
            raise InputTypeError(
                f"blocks={value} is not a Blocks object or a column name.",
                'Use, for example, HexGrid("25 km"), Clusters(20) or Regions(polygons).',
            )
        if not method.facts().keeps_groups:
            example = Option("time", python="SpaceTime(Spatial(KFold(5), blocks=...), time)")
            raise InputError(
                f"{method!r} orders rows by time, so it cannot assign entire blocks.",
                Message(t"Use {example}."),
            )

    def _check_lengths(self, method: Method) -> None:
        for name, length in self._get_lengths().items():
            if length is not None:
                parse_length(name, length)
        check_choice("trim", self.trim, ("train", "test"))
        test_radius = Option("test_radius", python="test_radius")
        trim = make_length_option("trim", "test")
        if self.test_radius is not None and self.trim == "test":
            raise InputError(
                Message(t"{test_radius} expands the test set, and {trim} would shrink it."),
                "Use one or the other.",
            )
        if self.test_radius is not None and not method.facts().takes_test_radius:
            raise InputError(
                Message(t"{test_radius} supports only LeaveOneOut and KFold, not {method!r}."),
                "Use blocks to make its test sets compact.",
            )
        if self.trim == "test" and self.buffer is None:
            raise InputError(
                Message(
                    t"{trim} selects the subset that the buffer trims, but there is no buffer."
                ),
                Message(t"Pass a buffer, or omit {Option('trim', python='trim')}."),
            )

    @property
    def _drops_overlap(self) -> bool:
        return isinstance(self.buffer, str) and self.buffer == OVERLAP

    def _get_lengths(self) -> dict[str, Length | None]:
        return {
            "buffer": None if self._drops_overlap else self.buffer,
            "test_radius": self.test_radius,
        }

    def _attach_locations(self, table: Table) -> Table:
        needs_distances = self.buffer is not None or self.test_radius is not None
        blocks_need_locations = isinstance(self.blocks, Blocks) and self.blocks.needs_locations
        read = require_locations if needs_distances or blocks_need_locations else find_locations
        locations = read(
            table.data, table.locations, coords=self.coords, crs=self.crs, distance=self.distance
        )
        return replace(table, locations=locations)

    def _can_subsets_overlap(self, units: Units, groups: Units) -> bool:
        if groups.are_rows and isinstance(self.blocks, GEOMETRIC_BLOCKS):
            # Coincident points always share a block, so only other geometries can overlap.
            return units.table.required_locations.shapes is not None
        expands_by_group = self.test_radius is not None and not groups.are_rows
        return can_units_overlap(groups if expands_by_group else units)

    def _assign_blocks(self, table: Table) -> Blocking:
        if isinstance(self.blocks, Blocks):
            locations = table.locations or Locations.make_missing(table.n_rows)
            return self.blocks.assign(table, locations)
        return build_column_blocking(read_block_values(table.data, self.blocks))


def read_block_values(data: Container, blocks: object) -> Values:
    """Read `blocks` as a column name or as values. A length that names no column gets a hint."""
    try:
        return data.resolve_values(blocks, "blocks")
    except InputError:
        if not isinstance(blocks, str) or blocks in data or not _is_length(blocks):
            raise
        option = make_length_option("blocks", blocks)
        raise InputError(
            Message(t"{option} is a length, not a column of the data."),
            Message(t"Pass a grid of that size: {make_hex_grid_option(blocks)}."),
        ) from None


def _is_length(text: str) -> bool:
    try:
        parse_length("blocks", text, positive=True)
    except InputError:
        return False
    return True
