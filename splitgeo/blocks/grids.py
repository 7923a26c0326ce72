"""Regular grids of hexagons and squares."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.base.jit import kernel
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice, check_count
from splitgeo.base.threads import map_chunks
from splitgeo.base.values import encode_values
from splitgeo.core.blocking import Blocking, Blocks, Outlines
from splitgeo.data.table import Table
from splitgeo.geo.crs import transform
from splitgeo.geo.lengths import Length, parse_length, round_down
from splitgeo.geo.locations import Locations, get_plane
from splitgeo.geo.plane import Plane

MAX_CELLS_ACROSS = 2**31
#: An offset in cells, so that pixel centers on an edge fall in the same cell despite rounding.
EDGE_EPSILON = 1e-7
HEX_ROW_HEIGHT = np.sqrt(3) / 2
POINTS_PER_CHUNK = 1 << 19


@dataclass(frozen=True)
class GridCells:
    """Each point's cell code, and each occupied cell's column and row, from the southwest."""

    codes: Ints
    columns: Ints
    rows: Ints
    plane: Plane
    origin: Floats
    size: float

    def build_polygons(
        self, vertices: Floats, x_offsets: Floats | float, row_height: float
    ) -> np.ndarray:
        """Return a polygon of `vertices` at each cell's anchor. All arguments are in cells."""
        anchors = np.column_stack([self.columns + x_offsets, self.rows * row_height])
        rings = self.origin + self.size * (anchors[:, None] + vertices)
        return self.plane.clip(shapely.polygons(rings))


@dataclass(repr=False, eq=False)
class _RegularGrid(Blocks):
    size: Length | None = None
    _: KW_ONLY
    n_across: int | None = None
    order: str = "rows"
    origin: tuple[float, float] | None = None

    is_hexagonal: ClassVar[bool]

    @staticmethod
    @abstractmethod
    def build_outlines(cells: GridCells) -> Outlines:
        """Return the outline of each occupied cell."""

    def check_options(self) -> None:
        if (self.size is None) == (self.n_across is None):
            raise InputError(
                f"{type(self).__name__} takes either size or n_across, "
                f"but got size={self.size!r} and n_across={self.n_across!r}.",
                f'Pass one, as in {type(self).__name__}("25 km").',
            )
        if self.size is None:
            check_count("n_across", self.n_across)
        else:
            parse_length("size", self.size, positive=True)
        check_choice("order", self.order, ("rows", "snake"))
        origin = np.asarray((0, 0) if self.origin is None else self.origin)
        if origin.shape != (2,) or origin.dtype.kind not in "iuf" or not np.isfinite(origin).all():
            raise InputError(
                Message(t"{Option('origin', self.origin)} is not a point."),
                "Pass (x, y) in the data's CRS.",
            )

    def assign(self, table: Table, locations: Locations) -> Blocking:
        cells = self.assign_cells(locations)
        shape_name = "hexagon" if self.is_hexagonal else "square"
        size = locations.format(cells.size * cells.plane.meters_per_unit)
        draw = partial(self.build_outlines, replace(cells, codes=cells.codes[:0]))
        return Blocking(
            cells.codes, np.arange(len(cells.rows)), f"{shape_name}{{}} of {size}", draw
        )

    def refine(self, locations: Locations, min_count: int) -> _RegularGrid:
        if self.n_across is not None:
            return replace(self, n_across=max(self.n_across + 1, int(self.n_across * 1.2)))
        return replace(self, size=_reduce_size(self.size, locations))

    def assign_cells(self, locations: Locations) -> GridCells:
        """Assign each point to its cell. The cost is independent of the number of empty cells."""
        plane = get_plane(locations)
        low = plane.bounds[:2]
        high = plane.bounds[2:]
        size = self._resolve_size(locations, plane)
        origin = self._resolve_origin(locations, plane, size)
        row_height = size * HEX_ROW_HEIGHT if self.is_hexagonal else size
        if np.abs([low - origin, high - origin]).max() > row_height * (MAX_CELLS_ACROSS / 2 - 4):
            raise InputError(
                f"{self!r} has over {MAX_CELLS_ACROSS:,} cells across the data, the limit.",
                "Use a larger size, or check for outlying coordinates.",
            )
        first_column, first_row = np.floor((low - origin) / (size, row_height)).astype(np.int64) - 1
        column_count = int((high[0] - low[0]) / size) + 5
        keys = np.empty(len(plane.xy), dtype=np.int64)

        def fill_keys(start: int, stop: int) -> None:
            _compute_cell_keys(
                plane.xy[start:stop],
                self.is_hexagonal,
                origin[0],
                origin[1],
                size,
                first_column,
                first_row,
                column_count,
                keys[start:stop],
            )

        map_chunks(fill_keys, len(keys), POINTS_PER_CHUNK)
        codes, occupied = encode_values(keys, "blocks")
        rows, columns = np.divmod(occupied, column_count)
        if self.order == "snake":
            is_reversed_row = encode_values(rows, "rows")[0] % 2 == 1
            order = np.lexsort((np.where(is_reversed_row, -columns, columns), rows))
            codes = np.argsort(order)[codes]
            rows = rows[order]
            columns = columns[order]
        return GridCells(codes, columns + first_column, rows + first_row, plane, origin, size)

    def _resolve_size(self, locations: Locations, plane: Plane) -> float:
        """Return the cell size in the units of `plane`."""
        if self.n_across is None:
            return locations.length("size", self.size) / plane.meters_per_unit
        width, height = plane.bounds[2:] - plane.bounds[:2]
        # The width of a north-south line is only rounding error.
        span = width if width > 1e-9 * height else height
        return float(span or 1) / self.n_across * (1 + 4 * EDGE_EPSILON)

    def _resolve_origin(self, locations: Locations, plane: Plane, size: float) -> Floats:
        """Return a square's corner or a hexagon's center, in the coordinates of `plane`."""
        if self.origin is not None:
            origin = np.array([self.origin], dtype=float)
            if plane.crs is not None and locations.crs is not None:
                origin = transform(locations.replace_source(origin).xy, locations.crs, plane.crs)
            return origin[0]
        # Centered on the data, so that the edge cells are at least half covered.
        low = plane.bounds[:2]
        high = plane.bounds[2:]
        center = (low + high) / 2
        cell_counts = np.floor((high - low) / size + EDGE_EPSILON) + 1
        corner = center - size * cell_counts / 2
        return np.array([corner[0] + size / 2, center[1]]) if self.is_hexagonal else corner


@dataclass(repr=False, eq=False)
class HexGrid(_RegularGrid):
    """Blocks that are hexagons of equal area.

    Args:
        size: The distance between opposite sides, such as "25 km".
        n_across: Instead of `size`, the number of cells that span the data from west to east.
        order: "rows" numbers the cells from the southwest, row by row. "snake" reverses every
            second row. It affects `assign="systematic"`.
        origin: The center of one cell, in the data's CRS. By default, the grid is centered.

    See also:
        `H3Grid` for global data, `SquareGrid`, and `autocorrelation_range` to choose a size.

    Examples:
        >>> HexGrid(2, origin=(0, 0)).label([(0, 0), (0.9, 0), (1.1, 0), (1, 1.7)])
        array([0, 0, 1, 2])
    """

    is_hexagonal = True

    @staticmethod
    def build_outlines(cells: GridCells) -> Outlines:
        vertices = np.array([(1, 1), (0, 2), (-1, 1), (-1, -1), (0, -2), (1, -1)])
        vertices = vertices * (1 / 2, HEX_ROW_HEIGHT / 3)
        return cells.build_polygons(vertices, cells.rows % 2 / 2, HEX_ROW_HEIGHT), cells.plane.crs


@dataclass(repr=False, eq=False)
class SquareGrid(_RegularGrid):
    """Blocks that are squares of equal area. A point on an edge joins the cell north or east of it.

    Args:
        size: The length of a side, such as "25 km".
        n_across: Instead of `size`, the number of cells that span the data from west to east.
        order: "rows" or "snake", as for `HexGrid`.
        origin: The corner of one cell, in the data's CRS. By default, the grid is centered.

    See also:
        `HexGrid`, whose shorter perimeter loses fewer rows to a buffer, and `Checkerboard`.

    Examples:
        >>> SquareGrid(2, origin=(0, 0)).label([(0, 0), (1, 1), (2, 0), (0, 2)])
        array([0, 0, 1, 2])
    """

    is_hexagonal = False

    @staticmethod
    def build_outlines(cells: GridCells) -> Outlines:
        vertices = np.array([(0.0, 0), (1, 0), (1, 1), (0, 1)])
        return cells.build_polygons(vertices, 0, 1), cells.plane.crs


@dataclass(repr=False, eq=False)
class Checkerboard(Blocks):
    """Two blocks: the black and the white squares of a checkerboard. Use it with `KFold(2)`.

    Args:
        size: The length of a square's side, such as "25 km".
        origin: The corner of one square, as for `SquareGrid`.

    See also:
        `SquareGrid`, for any number of folds.

    Examples:
        >>> Checkerboard(1).label([(0, 0), (1, 0), (0, 1), (1, 1)])
        array([0, 1, 1, 0])
    """

    size: Length
    _: KW_ONLY
    origin: tuple[float, float] | None = None

    def check_options(self) -> None:
        parse_length("size", self.size, positive=True)
        SquareGrid(self.size, origin=self.origin)  # Validates `origin`.

    def assign(self, table: Table, locations: Locations) -> Blocking:
        cells = SquareGrid(self.size, origin=self.origin).assign_cells(locations)
        colors, names = encode_values((cells.columns + cells.rows) % 2, "blocks")
        size = locations.format(locations.length("size", self.size))
        draw = partial(_build_color_outlines, replace(cells, codes=cells.codes[:0]), colors)
        return Blocking(colors[cells.codes], names, f"colour{{}} of a {size} checkerboard", draw)

    def refine(self, locations: Locations, min_count: int) -> Checkerboard | None:
        return replace(self, size=_reduce_size(self.size, locations)) if min_count <= 2 else None


def _build_color_outlines(cells: GridCells, colors: Ints) -> Outlines:
    squares, crs = SquareGrid.build_outlines(cells)
    order = np.argsort(colors, kind="stable")
    return shapely.multipolygons(squares[order], indices=colors[order]), crs


def _reduce_size(size: Length | None, locations: Locations) -> Length:
    """Return a round length of at most 90% of `size`, and at most the extent of the data."""
    plane = get_plane(locations)
    extent = (plane.bounds[2:] - plane.bounds[:2]).max() * plane.meters_per_unit
    length = round_down(min(0.9 * locations.length("size", size), extent or np.inf))
    return length if locations.crs is None else locations.format(length)


@kernel(max_interpreted_size=15_000)
def _compute_cell_keys(
    xy: Floats,
    is_hexagonal: bool,
    origin_x: float,
    origin_y: float,
    size: float,
    first_column: int,
    first_row: int,
    column_count: int,
    keys: Ints,
) -> None:
    """Fill `keys` with the row-major index of each point's cell.

    A hexagon is the Voronoi cell of its center. The nearest center is in the adjacent even row
    or in the adjacent odd row, which is offset by half a cell.
    """
    scale = 1 / size
    for index in range(len(keys)):
        x = (xy[index, 0] - origin_x) * scale + EDGE_EPSILON
        y = (xy[index, 1] - origin_y) * scale + EDGE_EPSILON
        if is_hexagonal:
            y *= 1 / HEX_ROW_HEIGHT
            even_row = 2 * np.floor(y / 2 + 0.5)
            even_column = np.floor(x + 0.5)
            dx = x - even_column
            dy = y - even_row
            even_sq_distance = dx * dx + 0.75 * dy * dy
            odd_row = 2 * np.floor(y / 2) + 1
            odd_column = np.floor(x)
            dx = x - odd_column - 0.5
            dy = y - odd_row
            odd_sq_distance = dx * dx + 0.75 * dy * dy
            is_even = even_sq_distance <= odd_sq_distance
            column = even_column if is_even else odd_column
            row = even_row if is_even else odd_row
        else:
            column = np.floor(x)
            row = np.floor(y)
        keys[index] = (np.int64(row) - first_row) * column_count + np.int64(column) - first_column
