"""The area of a grid's cells on the ellipsoid, in any CRS."""

import numpy as np
import pyproj

from splitgeo.base.arrays import Floats, Ints
from splitgeo.geo.crs import get_ellipsoid, to_lonlat
from splitgeo.rasters.grid import RasterGrid, RasterWindow

#: A projection's scale varies over thousands of kilometers, so interpolating it linearly over this
#: distance has a relative error near (5 km / Earth's radius)² = 6e-7.
INTERPOLATION_METERS = 5_000
#: Half the span of a central difference: far above the rounding error of PROJ's inverses.
DIFFERENCE_METERS = 200


def compute_cell_areas(grid: RasterGrid, window: RasterWindow | None = None) -> Floats:
    """Return the (rows, columns) cell areas in `window` or the whole grid, in square meters.

    A cell outside the projection's domain has area 0. With no CRS, or one with no ellipsoid, the
    areas are planar. The result may be a read-only view.
    """
    row_slice, column_slice = window or (slice(None), slice(None))
    rows = np.arange(*row_slice.indices(grid.shape[0]))
    columns = np.arange(*column_slice.indices(grid.shape[1]))
    shape = len(rows), len(columns)
    crs = grid.crs
    if crs is None or crs.get_geod() is None or 0 in shape:
        return np.broadcast_to(grid.cell_area, shape)
    if has_row_areas(grid):
        return np.broadcast_to(_compute_row_areas(grid, crs, rows)[:, None], shape)
    stride = int(INTERPOLATION_METERS / compute_cell_size(grid).max())
    areas = _interpolate_areas(grid, rows, columns, max(stride, 1))
    # Next to the edge of the projection's domain there is no node to interpolate from.
    row_indices, column_indices = np.isnan(areas).nonzero()
    edge_areas = integrate_areas(grid, rows[row_indices], columns[column_indices])
    areas[row_indices, column_indices] = np.nan_to_num(edge_areas)
    return areas


def has_row_areas(grid: RasterGrid) -> bool:
    """Return whether the cells of each row have one area: planar, or between two parallels."""
    crs = grid.crs
    if crs is None or crs.get_geod() is None:
        return True
    return crs.is_geographic and not crs.is_derived and not grid.is_rotated


def compute_cell_size(grid: RasterGrid) -> Floats:
    """Return a cell's nominal width and height in meters."""
    a, b, _, d, e, _ = grid.transform[:6]
    meters_per_unit = np.sqrt(grid.cell_area / abs(grid.transform.determinant))
    return np.hypot([a, b], [d, e]) * meters_per_unit


def _compute_row_areas(grid: RasterGrid, crs: pyproj.CRS, rows: Ints) -> Floats:
    """Return the exact area of one cell in each row of a grid of meridians and parallels."""
    ellipsoid = get_ellipsoid(crs)
    radians_per_unit = crs.axis_info[0].unit_conversion_factor
    edges = grid.transform.f + grid.transform.e * np.append(rows, rows[-1] + 1)
    sines = np.sin(np.clip(edges * radians_per_unit, -np.pi / 2, np.pi / 2))
    eccentricity = np.sqrt(ellipsoid.es)
    hyperbolic_term = np.arctanh(eccentricity * sines) / eccentricity if eccentricity else sines
    zone_areas = ellipsoid.b**2 / 2 * (sines / (1 - ellipsoid.es * sines**2) + hyperbolic_term)
    return np.abs(np.diff(zone_areas) * grid.transform.a * radians_per_unit)


def _interpolate_areas(grid: RasterGrid, rows: Ints, columns: Ints, stride: int) -> Floats:
    """Interpolate areas bilinearly between those of every `stride`-th row and column."""
    row_nodes = np.union1d(rows[::stride], rows[-1:])
    column_nodes = np.union1d(columns[::stride], columns[-1:])
    node_rows, node_columns = np.meshgrid(row_nodes, column_nodes, indexing="ij")
    areas = integrate_areas(grid, node_rows.ravel(), node_columns.ravel())
    areas = areas.reshape(node_rows.shape)
    areas = _interpolate_rows(areas.T, column_nodes, columns).T
    return _interpolate_rows(areas, row_nodes, rows)


def _interpolate_rows(values: Floats, nodes: Ints, targets: Ints) -> Floats:
    positions = np.interp(targets, nodes, np.arange(len(nodes)))
    lower = values[np.floor(positions).astype(int)]
    upper = values[np.ceil(positions).astype(int)]
    return lower + (upper - lower) * (positions % 1)[:, None]


def integrate_areas(grid: RasterGrid, rows: Ints, columns: Ints) -> Floats:
    """Integrate the area element by Gauss-Legendre quadrature. It is NaN outside the CRS's domain.

    A cell is outside only if all of its quadrature nodes are.
    """
    crs = grid.crs
    assert crs is not None
    cell_size = compute_cell_size(grid)
    order = 1 if cell_size.max() <= INTERPOLATION_METERS else 2
    nodes, weights = np.polynomial.legendre.leggauss(order)
    centers = np.column_stack([columns, rows]) + 0.5
    areas = np.zeros(len(centers))
    for node_indices in np.ndindex(order, order):
        positions = centers + nodes[list(node_indices)] / 2
        tangents = []
        for step in np.diag(DIFFERENCE_METERS / cell_size):
            forward = _compute_geocentric(grid.to_xy(positions + step), crs)
            backward = _compute_geocentric(grid.to_xy(positions - step), crs)
            tangents.append((forward - backward) / (2 * step.max()))
        area_elements = np.linalg.norm(np.cross(tangents[0], tangents[1]), axis=1)
        areas += np.nan_to_num(area_elements) * weights[list(node_indices)].prod() / 4
    return np.where(areas > 0, areas, np.nan)


def _compute_geocentric(xy: Floats, crs: pyproj.CRS) -> Floats:
    """Return Cartesian coordinates, which are smooth at the poles and across the antimeridian."""
    ellipsoid = get_ellipsoid(crs)
    lonlat = to_lonlat(xy, crs)
    longitude, latitude = np.radians(np.where(np.isfinite(lonlat), lonlat, np.nan)).T
    normal_radius = ellipsoid.a / np.sqrt(1 - ellipsoid.es * np.sin(latitude) ** 2)
    axis_distance = normal_radius * np.cos(latitude)
    z = normal_radius * (1 - ellipsoid.es) * np.sin(latitude)
    return np.column_stack(
        [axis_distance * np.cos(longitude), axis_distance * np.sin(longitude), z]
    )
