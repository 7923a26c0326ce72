"""Sampling points uniformly by ground area from bounds, polygons or a raster's valid cells.

The points are low-discrepancy sequences: additive recurrences with irrational steps. They cover
an area about as evenly as a grid, but cannot alias with a regular sample, as a grid would.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import pyproj
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, format_values
from splitgeo.base.progress import track_progress
from splitgeo.base.threads import map_chunks
from splitgeo.geo.crs import SCALE_TOLERANCE, get_ellipsoid, to_lonlat
from splitgeo.geo.distance import Geodesic
from splitgeo.geo.shapes import explode_parts
from splitgeo.rasters.grid import RasterGrid, RasterWindow
from splitgeo.rasters.stack import RasterStack, compute_valid_mask

POINT_COUNT = 10_000
MAX_OVERSAMPLING = 20
#: Reading a raster stops after this many values and this many windows with valid cells.
MIN_VALUES_READ = 100_000_000
MIN_VALID_WINDOWS = 1000
READERS_PER_BATCH = 4

#: The inverse powers of the plastic number: the steps of the R2 low-discrepancy sequence.
R2_STEPS = np.array([0.7548776662466927, 0.5698402909980532])
INVERSE_GOLDEN_RATIO = 0.6180339887498949


def sample_bounds(bounds: Floats, crs: pyproj.CRS | None) -> Floats:
    """Sample points from the box (west, south, east, north)."""
    return _sample_by_ground_area(partial(_sample_box, bounds), crs)


def sample_polygons(polygons: np.ndarray, crs: pyproj.CRS | None) -> Floats:
    """Sample points from the union of `polygons`."""
    valid_polygons = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    parts, _ = explode_parts(valid_polygons)
    parts = parts[shapely.area(parts) > 0]
    if len(parts) == 0:
        raise InputError("The domain's polygons have no area.", "Pass their points instead.")
    bounds = shapely.total_bounds(parts)
    if shapely.area(parts).sum() * MAX_OVERSAMPLING > np.prod(bounds[2:] - bounds[:2]):
        xy = _sample_by_ground_area(partial(_sample_by_rejection, parts, bounds), crs)
        if len(xy) > POINT_COUNT // 2:
            return xy
    # Rejection sampling would discard nearly all points for thin or scattered polygons.
    union = shapely.disjoint_subset_union_all(parts) if len(parts) > 1 else parts[0]
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(union))
    return _sample_by_ground_area(partial(_sample_triangles, triangles), crs)


def sample_valid_cells(stack: RasterStack) -> tuple[Floats, RasterGrid]:
    """Sample centers of cells that are valid in every band, from the grid of smallest extent."""
    smallest, *others = sorted(
        stack.grid_groups, key=lambda group: group.grid.cell_area * np.prod(group.grid.shape)
    )
    grid = smallest.grid
    xy = grid.compute_centers(*_find_valid_cells(smallest, POINT_COUNT * MAX_OVERSAMPLING))
    for other in others:
        xy = xy[compute_valid_mask(other.sample(xy, grid.crs))]
    if len(xy) == 0:
        raise InputError(
            "The domain has no cell that is valid in all of its bands, "
            f"{format_values(stack.bands)}.",
            "Check their nodata values, and that their extents overlap.",
        )
    return _sample_by_ground_area(lambda count: xy[:count], grid.crs), grid


def _sample_by_ground_area(sample: Callable[[int], Floats], crs: pyproj.CRS | None) -> Floats:
    """Return about POINT_COUNT points from `sample`, which is uniform in the plane of `crs`."""
    xy = _thin_by_ground_area(sample(POINT_COUNT), crs)
    if len(xy) < 0.9 * POINT_COUNT:
        oversampling = min(POINT_COUNT / max(len(xy), 1), MAX_OVERSAMPLING)
        xy = _thin_by_ground_area(sample(round(POINT_COUNT * oversampling)), crs)
    return xy


def _thin_by_ground_area(xy: Floats, crs: pyproj.CRS | None) -> Floats:
    """Keep points in proportion to their ground area, if `crs` distorts areas."""
    if crs is None or crs.geodetic_crs is None or len(xy) == 0:
        return xy
    sample_areas = compute_area_scales(xy[:: len(xy) // 200 + 1], crs)
    if sample_areas.min() > sample_areas.max() * (1 - SCALE_TOLERANCE):
        return xy
    areas = compute_area_scales(xy, crs)
    if not areas.any():
        raise InputError(
            f"The domain lies outside the valid range of the CRS {crs.name!r}.",
            "Check the domain's CRS. Bounds are read in the data's CRS.",
        )
    thresholds = np.arange(len(xy)) * np.sqrt(2) % 1 * areas.max()
    return xy[thresholds < areas]


def compute_area_scales(xy: Floats, crs: pyproj.CRS) -> Floats:
    """Return the square meters per square unit of `crs` at each point, or 0 outside its range."""
    step = (1e-6 if crs.is_geographic else 10) / crs.axis_info[0].unit_conversion_factor
    geodesic = Geodesic(get_ellipsoid(crs))
    corner = geodesic.embed(to_lonlat(xy, crs))
    east = geodesic.embed(to_lonlat(np.add(xy, (step, 0)), crs))
    north = geodesic.embed(to_lonlat(np.add(xy, (0, step)), crs))
    normals = np.cross(east - corner, north - corner, axis=0)
    return np.nan_to_num(np.linalg.norm(normals, axis=0)) / step**2


def _sample_unit_square(count: int) -> Floats:
    sequence = 0.5 + np.arange(count)[:, None] * R2_STEPS
    return sequence - np.floor(sequence)


def _sample_box(bounds: Floats, count: int) -> Floats:
    return bounds[:2] + _sample_unit_square(count) * (bounds[2:] - bounds[:2])


def _sample_by_rejection(parts: np.ndarray, bounds: Floats, count: int) -> Floats:
    xy = _sample_box(bounds, count)
    if len(parts) == 1:
        return xy[shapely.intersects_xy(parts[0], xy)]
    _, point_indices = shapely.STRtree(shapely.points(xy)).query(parts, "intersects")
    return xy[np.unique(point_indices)]


def _sample_triangles(triangles: np.ndarray, count: int) -> Floats:
    cumulative_areas = np.cumsum(shapely.area(triangles))
    quantiles = (np.arange(count) + 0.5) / count
    indices = np.searchsorted(cumulative_areas, quantiles * cumulative_areas[-1])
    vertices = shapely.get_coordinates(triangles[indices]).reshape(count, 4, 2)
    weights = _sample_unit_square(count)
    weights = np.where(weights.sum(axis=1, keepdims=True) > 1, 1 - weights, weights)
    edges = vertices[:, 1:3] - vertices[:, :1]
    return vertices[:, 0] + np.einsum("ij,ijk->ik", weights, edges)


def _find_valid_cells(stack: RasterStack, count: int) -> Ints:
    """Return the rows and columns of up to `count` valid cells. Any prefix is evenly spread.

    Each cell has a key from the recurrence, and the lowest keys are kept. Windows are also read
    in a low-discrepancy order, so that reading a large raster can stop early.
    """
    tile_height, tile_width = stack.tile_shape

    def compute_window_key(window: RasterWindow) -> float:
        rows, columns = window
        row_term = rows.start / tile_height * INVERSE_GOLDEN_RATIO
        return (row_term + columns.start / tile_width * R2_STEPS[0]) % 1

    windows = sorted(stack.grid.list_windows(stack.tile_shape), key=compute_window_key)
    row_keys, column_keys = (
        (np.arange(length) * step % 1 * 2**32).astype(np.uint32)
        for length, step in zip(stack.grid.shape, R2_STEPS, strict=True)
    )

    def scan_windows(batch: list[RasterWindow], max_key: int, start: int, stop: int) -> list[Ints]:
        """For each window with valid cells, return (keys, rows, columns) up to `max_key`."""
        results = []
        with stack.open_reader() as read_window:
            for rows, columns in batch[start:stop]:
                is_valid = compute_valid_mask(read_window((rows, columns)))
                if is_valid.any():
                    keys = np.add.outer(row_keys[rows], column_keys[columns])
                    i, j = np.divmod(np.flatnonzero(is_valid & (keys <= max_key)), keys.shape[1])
                    results.append(np.array([keys[i, j], i + rows.start, j + columns.start]))
        return results

    # The first batches are small, since every valid cell is kept until there are `count`.
    batch_size = stack.tiles_per_reader * READERS_PER_BATCH
    starts = set(range(0, len(windows), batch_size))
    starts.update(start for start in (4, 16, 64) if start < min(batch_size, len(windows)))
    batch_ranges = list(pairwise([*sorted(starts), None]))

    selected: Ints = np.empty((3, 0), dtype=np.intp)
    value_count = 0
    valid_window_count = 0
    for start, stop in track_progress(batch_ranges, "Reading the domain"):
        batch = windows[start:stop]
        max_key = int(selected[0, -1]) if selected.shape[1] == count else 2**32 - 1
        scan = partial(scan_windows, batch, max_key)
        chunks = map_chunks(scan, len(batch), stack.tiles_per_reader)
        window_cells = [cells for chunk in chunks for cells in chunk]
        cells = np.concatenate([selected, *window_cells], axis=1)
        if cells.shape[1] > count:
            cells = cells[:, cells[0] <= np.partition(cells[0], count)[count]]
        selected = cells[:, np.argsort(cells[0], kind="stable")[:count]]
        value_count += len(batch) * tile_height * tile_width * len(stack.bands)
        valid_window_count += len(window_cells)
        if valid_window_count >= MIN_VALID_WINDOWS and value_count >= MIN_VALUES_READ:
            break
    return selected[1:]
