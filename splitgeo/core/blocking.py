"""The base class of block types, and the block assignment that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyproj
import shapely
from numpy.typing import ArrayLike

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import format_count
from splitgeo.base.options import Configured
from splitgeo.base.values import Values, encode_values
from splitgeo.core.units import Units, argsort_codes
from splitgeo.data.locate import locate_points
from splitgeo.data.table import Table
from splitgeo.geo.antimeridian import get_longitude_origin, wrap_longitudes
from splitgeo.geo.locations import Locations, get_plane
from splitgeo.geo.reproject import reproject

if TYPE_CHECKING:
    import geopandas

#: An array of shapely geometries, and their CRS.
type Outlines = tuple[np.ndarray, pyproj.CRS | None]


@dataclass(frozen=True, eq=False)
class Blocking:
    """The assignment of one table's rows to blocks.

    Attributes:
        codes: Each row's block index, from 0 in the order of `names`. No block is empty.
        names: The label of each block.
        noun: A description of one block, with {} at the plural suffix: "hexagon{} of 25 km".
        draw: A picklable function that returns the blocks' outlines and their CRS, which may be
            any CRS. By default, an outline is the convex hull of the block's rows.
        n_strays: The number of rows that moved with their group to a block they do not lie in.
        made_from: The columns whose values determine the blocks, or None if they are unknown.

    See also:
        `Blocks.assign`, which returns one.
    """

    codes: Ints
    names: np.ndarray
    noun: str
    draw: Callable[[], Outlines] | None = None
    n_strays: int = 0
    made_from: tuple[str, ...] | None = ()

    @classmethod
    def from_labels(
        cls, labels: ArrayLike, noun: str = "block{}", *, made_from: tuple[str, ...] = ()
    ) -> Blocking:
        """Create one block for each unique label, in sorted order.

        Args:
            labels: A number or a string for each row, with no missing values.
            noun: A description of one block, with {} at the plural suffix.
            made_from: The data columns that determine the labels, so that a file which omits
                one of them does not disclose it through the blocks.

        Examples:
            >>> blocking = Blocking.from_labels([30, 10, 30], "band{}")
            >>> print(blocking, blocking.codes, blocking.names)
            2 bands [1 0 1] [10 30]
        """
        values = labels if isinstance(labels, pd.Series | pd.DataFrame) else np.asarray(labels)
        codes, names = encode_values(values, "blocks")
        return cls(codes, names, noun, made_from=made_from)

    def __str__(self) -> str:
        head, _, tail = self.noun.partition("{}")
        return format_count(len(self.names), head) + tail

    def merge_groups(self, groups: Units) -> Blocking:
        """Move each group to the block that contains most of its rows, and drop empty blocks."""
        if groups.are_rows:
            return self
        majority_blocks = groups.mode(self.codes)[groups.of_row]
        codes, occupied = encode_values(majority_blocks, "blocks")
        draw = None if self.draw is None else partial(select_outlines, self.draw, occupied)
        n_strays = int(np.count_nonzero(majority_blocks != self.codes))
        return replace(self, codes=codes, names=self.names[occupied], draw=draw, n_strays=n_strays)

    def build_outlines(self, locations: Locations) -> Outlines:
        """Return each block's outline, and the CRS of the outlines."""
        if self.draw is not None:
            return self.draw()
        plane = get_plane(locations)
        # One linestring a block avoids a shapely object for each row. It needs two vertices.
        order = np.repeat(argsort_codes(self.codes), 2)
        lines = shapely.linestrings(plane.xy[order], indices=self.codes[order])
        return shapely.convex_hull(lines), plane.crs

    def to_frame(self, locations: Locations | None) -> geopandas.GeoDataFrame:
        """Return each block's name, row count and outline, in the CRS of `locations`."""
        import geopandas

        outlines = np.full(len(self.names), None)
        crs = None
        if locations is not None:
            crs = locations.crs
            outlines, source_crs = self.build_outlines(locations)
            if crs is not None and source_crs is not None:
                west = get_longitude_origin(*locations.bounds[::2])
                outlines = reproject(outlines, source_crs, crs, west)
                if crs.is_geographic and source_crs == crs and west == 0:
                    outlines = wrap_longitudes(outlines, west)
        columns = {"block": self.names, "rows": np.bincount(self.codes)}
        return geopandas.GeoDataFrame(columns, geometry=outlines, crs=crs).set_axis(self.names)


def get_stored_outlines(outlines: np.ndarray, crs: pyproj.CRS | None) -> Outlines:
    """Return the arguments. With `partial`, this is a picklable `draw` for existing outlines."""
    return outlines, crs


def select_outlines(draw: Callable[[], Outlines], block_indices: Ints) -> Outlines:
    """Return the outlines of `draw()` at `block_indices`."""
    outlines, crs = draw()
    return outlines[block_indices], crs


class Blocks(Configured, ABC):
    """The base class of block types. A subclass is a dataclass with an `assign` method.

    See also:
        `Blocking.from_labels` converts a label for each row into the result of `assign`.
    """

    @abstractmethod
    def assign(self, table: Table, locations: Locations) -> Blocking:
        """Assign each row to a block.

        Args:
            table: The rows. `table.data.column(name, argument)` returns one of their columns.
            locations: The rows' locations. If `needs_locations` is false the data may have none,
                and reading them then raises an error.
        """

    @property
    def needs_locations(self) -> bool:
        """Whether `assign` reads `locations`."""
        return True

    def refine(self, locations: Locations, min_count: int) -> Blocks | None:
        """Return finer blocks, one step toward `min_count`, or None. Error hints use this."""
        return None

    def label(self, data: object, *, crs: object = None) -> np.ndarray:
        """Return each row's block label.

        Args:
            data: A GeoDataFrame, a GeoSeries, or an (n, 2) array with x first.
            crs: The CRS of `data`, if it has none.
        """
        table = Table.from_data(data)
        if self.needs_locations:
            locations = locate_points(data, crs)
        else:
            locations = Locations.make_missing(table.n_rows)
        blocking = self.assign(table, locations)
        return blocking.names[blocking.codes]

    def polygons(self, data: object, *, crs: object = None) -> geopandas.GeoDataFrame:
        """Return the occupied blocks as a GeoDataFrame in the data's CRS, indexed by label.

        Args:
            data: A GeoDataFrame, a GeoSeries, or an (n, 2) array with x first.
            crs: The CRS of `data`, if it has none.
        """
        locations = locate_points(data, crs)
        return self.assign(Table.from_data(data), locations).to_frame(locations)


def build_column_blocking(values: Values) -> Blocking:
    """Create one block for each unique value of a column, in sorted order."""
    name = getattr(values, "name", None)
    if not name:
        return Blocking.from_labels(values)
    return Blocking.from_labels(values, f"block{{}} from {name!r}", made_from=(str(name),))
