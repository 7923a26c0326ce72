"""The input of a splitter: the data with its target, groups and locations."""

from dataclasses import dataclass

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import MAX_ROWS, InputError, check_limit
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import Values
from splitgeo.data.containers import Container, take_rows, to_container
from splitgeo.data.locate import (
    CoordinateColumns,
    check_location_options,
    find_locations,
    locate_points,
    require_locations,
)
from splitgeo.geo.locations import Locations

LOCATIONS_HINT = Message(
    t"Specify the locations with {Option('coords', python='a GeoDataFrame or geometry=')}."
)


@dataclass(frozen=True, eq=False)
class Table:
    """The user's data with its target, groups and locations, all aligned by position.

    Attributes:
        data: The rows. `data.column(name, argument)` returns a column as a Series.
        y: The target, if one was passed.
        groups: The groups, if any were passed.
        locations: The rows' locations, if they have any.
        only_features: Whether the data is scikit-learn's X, which has no ids or targets.

    See also:
        `Splitter.plan` and `Blocks.assign`, which take one.
    """

    data: Container
    y: Values | None = None
    groups: Values | None = None
    locations: Locations | None = None
    only_features: bool = False

    @classmethod
    def from_data(
        cls,
        data: object,
        y: object = None,
        groups: object = None,
        geometry: object = None,
        *,
        only_features: bool = False,
    ) -> Table:
        """Resolve column names, and validate that all arguments have the same rows."""
        container = to_container(data)
        if len(container) == 0:
            raise build_empty_data_error()
        check_limit(len(container), MAX_ROWS, "rows", "Split it on Dask, or split a sample.")

        def resolve_argument(source: object, argument: str) -> Values | None:
            if source is None:
                return None
            # scikit-learn aligns by position whatever the index, and uses the splits immediately.
            values = container.resolve_values(source, argument, by_position=only_features)
            # Copy, so that later in-place changes to the user's objects cannot reorder the rows.
            return values.copy() if values.ndim == 1 and not only_features else values

        if not isinstance(geometry, Locations):
            geometry = find_locations(container, resolve_argument(geometry, "geometry"))
        return cls(
            data=container if only_features else container.take_snapshot(),
            y=resolve_argument(y, "y"),
            groups=resolve_argument(groups, "groups"),
            locations=geometry,
            only_features=only_features,
        )

    @classmethod
    def from_row_count(
        cls, n_rows: int, *, groups: Values | None = None, locations: Locations | None = None
    ) -> Table:
        """Create a table with no columns."""
        return cls(to_container(range(n_rows)), groups=groups, locations=locations)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.data)

    @property
    def required_locations(self) -> Locations:
        """`locations`, for callers that have already checked that it is not None."""
        assert self.locations is not None
        return self.locations

    def take(self, rows: Ints) -> Table:
        """Return the table of the rows at the positions `rows`."""
        y = take_rows(self.y, rows)
        groups = take_rows(self.groups, rows)
        locations = None if self.locations is None else self.locations[rows]
        return Table(self.data.take(rows), y, groups, locations, self.only_features)


def build_empty_data_error() -> InputError:
    """Build the error for data with no rows."""
    return InputError("The data has no rows.", "Check the filter or file that produced it.")


def read_locations(data: object, coords: CoordinateColumns, crs: object) -> Locations:
    """Return the locations in the `coords` columns, in the geometry, or in a coordinate array."""
    check_location_options(coords, crs)
    Table.from_data(data)  # Validates the row count.
    if coords is None:
        return locate_points(data, crs)
    return require_locations(data, coords=coords, crs=crs)
