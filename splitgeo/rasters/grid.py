"""The georeferencing of a raster's cells, and the windows in which they are read."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyproj
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.geo.crs import transform

if TYPE_CHECKING:
    from affine import Affine

#: (rows, columns).
type RasterWindow = tuple[slice, slice]
type RasterShape = tuple[int, int]
type GridAxes = Mapping[Hashable, np.ndarray | None]

#: Grids match if their corners agree to this fraction of a cell. Coordinates are often float32.
CELL_TOLERANCE = 0.01
EARTH_RADIUS_METERS = 6.371e6


@dataclass(frozen=True, eq=False)
class RasterGrid:
    """A regular grid of cells, which may be flipped or rotated.

    A *position* is a (column, row) pair in cell units from the grid's origin, so the center of the
    first cell is at (0.5, 0.5).

    Attributes:
        labels: The names and coordinates of the y and x dimensions, if the input array had them.
    """

    transform: Affine
    shape: RasterShape
    crs: pyproj.CRS | None
    labels: GridAxes | None = None

    def to_xy(self, positions: Floats) -> Floats:
        """Convert (n, 2) positions to coordinates in the grid's CRS."""
        return _apply_affine(self.transform, positions)

    def to_positions(self, xy: Floats) -> Floats:
        """Convert (n, 2) coordinates in the grid's CRS to positions."""
        return _apply_affine(~self.transform, xy)

    def compute_centers(self, rows: Ints, columns: Ints) -> Floats:
        return self.to_xy(np.column_stack([columns + 0.5, rows + 0.5]))

    def compute_all_centers(self) -> Floats:
        """Return the coordinates of every cell's center, in row-major order."""
        return self.compute_centers(*np.indices(self.shape).reshape(2, -1))

    def find_cells(self, xy: Floats, crs: pyproj.CRS | None) -> tuple[Ints, Ints, Ints]:
        """Return the indices of the points inside the grid, and their cells' rows and columns."""
        if crs is not None and self.crs is not None:
            xy = transform(xy, crs, self.crs)
        with np.errstate(invalid="ignore"):
            if period := self.longitude_period:
                wrap_counts = np.floor((xy[:, :1] - self.corners[:, 0].min()) / period)
                xy = xy - wrap_counts * (period, 0)
            x, y = self.to_positions(xy).T
        height, width = self.shape
        inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
        return inside, y[inside].astype(np.intp), x[inside].astype(np.intp)

    def list_windows(self, shape: RasterShape) -> list[RasterWindow]:
        """Return windows of at most `shape` that tile the grid, in row-major order."""
        row_slices, column_slices = (
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(self.shape, shape, strict=True)
        )
        return [(rows, columns) for rows in row_slices for columns in column_slices]

    def coarsen(self, max_size: int) -> RasterGrid:
        """Return a grid of the same extent with at most `max_size` rows and columns."""
        shape = min(self.shape[0], max_size), min(self.shape[1], max_size)
        y_scale, x_scale = np.divide(self.shape, shape).tolist()
        a, b, c, d, e, f = self.transform[:6]
        scaled = type(self.transform)(a * x_scale, b * y_scale, c, d * x_scale, e * y_scale, f)
        return RasterGrid(scaled, shape, self.crs)

    def crop(self, window: RasterWindow) -> RasterGrid:
        """Return the grid of the cells in `window`. Their coordinate labels are unchanged."""
        rows, columns = window
        [(x, y)] = self.to_xy(np.array([(columns.start, rows.start)], dtype=float)).tolist()
        a, b, _, d, e, _ = self.transform[:6]
        shifted = type(self.transform)(a, b, x, d, e, y)
        shape = rows.stop - rows.start, columns.stop - columns.start
        labels = {
            dim: None if centers is None else centers[indices]
            for (dim, centers), indices in zip(self.axes.items(), window, strict=True)
        }
        return RasterGrid(shifted, shape, self.crs, labels)

    def matches(self, other: RasterGrid) -> bool:
        """Return whether `other` has the same CRS, shape and extent, within CELL_TOLERANCE."""
        if self.crs is None or other.crs is None:
            has_same_crs = self.crs is other.crs
        else:
            has_same_crs = self.crs.equals(other.crs, ignore_axis_order=True)
        shift = np.abs(self.to_positions(other.corners) - self.to_positions(self.corners)).max()
        return has_same_crs and self.shape == other.shape and bool(shift <= CELL_TOLERANCE)

    @property
    def is_rotated(self) -> bool:
        return self.transform.b != 0 or self.transform.d != 0

    @property
    def axes(self) -> GridAxes:
        """The cell centers along the y and x dimensions. They are None for a rotated grid."""
        if self.labels is not None or self.is_rotated:
            return self.labels or {"y": None, "x": None}
        a, _, c, _, e, f = self.transform[:6]
        rows, columns = map(np.arange, self.shape)
        return {"y": rows * e + (f + e / 2), "x": columns * a + (c + a / 2)}

    @property
    def corners(self) -> Floats:
        height, width = self.shape
        positions = np.array([(0, 0), (width, 0), (width, height), (0, height)], dtype=float)
        return self.to_xy(positions)

    @property
    def footprint(self) -> shapely.Polygon:
        return shapely.Polygon(self.corners)

    @property
    def longitude_period(self) -> float:
        """360 degrees in the units of a geographic CRS, or 0 for any other CRS."""
        if self.crs is None or not self.crs.is_geographic:
            return 0.0
        return round(2 * np.pi / self.crs.axis_info[0].unit_conversion_factor, 9)

    @property
    def cell_area(self) -> float:
        """The nominal area of a cell in square meters, for comparing resolutions."""
        meters_per_unit = 1.0 if self.crs is None else self.crs.axis_info[0].unit_conversion_factor
        if self.longitude_period:
            meters_per_unit *= EARTH_RADIUS_METERS
        return abs(self.transform.determinant) * meters_per_unit**2

    def __str__(self) -> str:
        a, b, west, d, e, north = self.transform[:6]
        orientation = ""
        if self.is_rotated:
            orientation = " (rotated)"
        elif e > 0:
            orientation = " (south-up)"
        return (
            f"{self.shape[0]:,} rows and {self.shape[1]:,} columns of {np.hypot(a, d):.8g} by "
            f"{np.hypot(b, e):.8g}{orientation}, from ({west:.10g}, {north:.10g}) in "
            f"{'no CRS' if self.crs is None else self.crs.name}"
        )


def _apply_affine(affine: Affine, pairs: Floats) -> Floats:
    a, b, c, d, e, f = affine[:6]
    x, y = pairs.T
    return np.column_stack([x * a + y * b + c, x * d + y * e + f])
