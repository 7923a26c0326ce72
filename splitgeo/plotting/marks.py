"""Drawing primitives whose run time and file size are bounded by the figure's resolution."""

from collections.abc import Callable

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.path import Path

from splitgeo.base.arrays import Floats, Ints
from splitgeo.plotting.style import ArtistOptions, get_axes_size

#: Above this count, points are drawn as the pixels of an image.
MAX_DOTS = 30_000
#: Above these counts, a collection is rasterized in PDF and SVG output.
MAX_VECTOR_DOTS = 12_000
MAX_VECTOR_VERTICES = 100_000
CHUNK_SIZE = 1 << 20
#: The number of points in each neighborhood that is tested for a regular grid.
GRID_SAMPLE_SIZE = 1000

#: Maps row indices to RGBA colors.
type ColorLookup = Callable[[Ints], Floats]


def get_units_per_point(ax: Axes, bounds: Floats) -> float:
    """Return the length of one typographic point in map units."""
    return float(np.max((bounds[2:] - bounds[:2]) / get_axes_size(ax)))


def rasterize_points(xy: Floats, bounds: Floats, pixel_size: float | Floats) -> Ints:
    """Return an image, south row first, with the index of one point per pixel, or -1.

    Each pixel takes the point whose index has the highest hash, so the pixels of a class are
    proportional to its points in any row order.
    """
    width, height = ((bounds[2:] - bounds[:2]) / pixel_size).astype(int) + 1
    keys = np.full(width * height, -1)
    for start in range(0, len(xy), CHUNK_SIZE):
        columns, rows = (
            ((xy[start : start + CHUNK_SIZE] - bounds[:2]) / pixel_size).astype(np.intp).T
        )
        indices = np.arange(start, start + len(rows))
        hashes = (indices * 0x9E3779B1) & 0x7FFFFFFF
        hashes = ((hashes ^ (hashes >> 15)) * 0x85EBCA6B) & 0x7FFFFFFF
        pixels = rows.clip(0, height - 1) * width + columns.clip(0, width - 1)
        np.maximum.at(keys, pixels, hashes << 32 | indices)
    return np.where(keys < 0, -1, keys & 0xFFFFFFFF).reshape(height, width)


def estimate_spacing(xy: Floats, bounds: Floats) -> float:
    """Estimate the typical distance between points from the area that they occupy."""
    cell_size = (bounds[2:] - bounds[:2]).max() / np.clip(np.sqrt(len(xy)) / 2, 4, 100)
    sample = xy[:: len(xy) // 200_000 + 1]
    occupied_count = np.count_nonzero(rasterize_points(sample, bounds, cell_size) >= 0)
    return cell_size * np.sqrt(occupied_count / max(len(xy), 1))


def estimate_cell_radius(xy: Floats) -> float | None:
    """Return half the cell diagonal if the points lie on a regular grid, else None.

    On a grid, even a rotated or stretched one, a point's neighbors come in opposite pairs.
    Several neighborhoods are tested, because cell size varies across a geographic grid.
    """
    from scipy.spatial import KDTree

    radii = []
    for center in xy[np.linspace(0, len(xy) - 1, 5).astype(int)]:
        distances = np.maximum(np.abs(xy[:, 0] - center[0]), np.abs(xy[:, 1] - center[1]))
        order = np.argpartition(distances, min(GRID_SAMPLE_SIZE, len(xy) - 1))
        sample = np.unique(xy[order[:GRID_SAMPLE_SIZE]], axis=0)
        if len(sample) < 50:
            return None
        tree = KDTree(sample)
        lengths, neighbors = tree.query(sample, range(2, 14))
        offsets = sample[neighbors] - sample[:, None]
        has_opposite = tree.query(sample - offsets[:, 0])[0] < 0.05 * lengths[:, 0]
        if np.mean(has_opposite) < 0.6:
            return None
        dot_products = np.einsum("nkd,nd->nk", offsets, offsets[:, 0])
        is_transverse = np.abs(dot_products) < 0.7 * lengths * lengths[:, :1]
        transverse_lengths = lengths[np.arange(len(sample)), is_transverse.argmax(axis=1)]
        radii.append(np.median(np.hypot(lengths[:, 0], transverse_lengths)) / 2)
    return max(radii)


def dilate_index_image(index_image: Ints, radius: float) -> Ints:
    """Fill each empty pixel of `index_image` from the nearest point within `radius` pixels."""
    from scipy.ndimage import distance_transform_edt

    distances, nearest = distance_transform_edt(index_image < 0, return_indices=True)
    return np.where(distances <= radius, index_image[tuple(nearest)], -1)


def draw_dots(
    ax: Axes, xy: Floats, colors: Floats | str, diameter: float, **overrides: object
) -> None:
    """Draw dots of `diameter` points, the last on top."""
    options: ArtistOptions = {
        "linewidths": 0,
        "zorder": 3,
        "rasterized": len(xy) > MAX_VECTOR_DOTS,
        "marker": "o",
        **overrides,
    }
    ax.scatter(xy[:, 0], xy[:, 1], s=diameter**2, c=colors, **options)


def draw_sector_dots(
    ax: Axes, xy: Floats, location_codes: Ints, codes: Ints, palette: Floats, diameter: float
) -> None:
    """Draw one dot per location, with an equal sector for each class in `codes` present there."""
    _, rows = np.unique(location_codes * len(palette) + codes, return_index=True)
    _, starts, counts = np.unique(location_codes[rows], return_index=True, return_counts=True)
    for sector_count in np.unique(counts):
        angles = 90 + np.linspace(0, 360, sector_count + 1)
        for index in range(sector_count):
            sector_rows = rows[starts[counts == sector_count] + index]
            sector = Path.wedge(angles[index], angles[index + 1])
            # matplotlib divides a marker's vertices by their largest absolute coordinate.
            size = diameter * np.abs(sector.vertices).max()
            colors = palette[codes[sector_rows]]
            options: ArtistOptions = {"marker": sector, "gid": "mixed", "zorder": 3.5}
            options["rasterized"] = len(rows) > MAX_VECTOR_DOTS
            draw_dots(ax, xy[sector_rows], colors, size, **options)


def draw_index_image(
    ax: Axes, index_image: Ints, get_colors: ColorLookup, bounds: Floats, pixel_size: float
) -> None:
    """Draw the result of `rasterize_points` in the colors of its points."""
    is_filled = index_image >= 0
    image = np.zeros((*index_image.shape, 4), dtype=np.uint8)
    image[is_filled] = np.round(255 * get_colors(index_image[is_filled]))
    east, north = bounds[:2] + pixel_size * np.array(index_image.shape[::-1])
    extent = bounds[0], east, bounds[1], north
    aspect = ax.get_aspect()
    ax.imshow(image, origin="lower", extent=extent, interpolation="none", zorder=3, aspect=aspect)


def draw_polygons(ax: Axes, polygons: np.ndarray, **options: object) -> None:
    """Draw single-part polygons with their holes. `options` are passed to PathCollection."""
    rings, polygon_indices = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    _draw_paths(ax, rings, polygon_indices, Path.CLOSEPOLY, options)


def draw_lines(ax: Axes, lines: np.ndarray, **options: object) -> None:
    """Draw single-part lines. `options` are passed to PathCollection."""
    _draw_paths(ax, lines, np.arange(len(lines)), Path.LINETO, options | {"facecolors": "none"})


def _draw_paths(
    ax: Axes, lines: np.ndarray, path_indices: Ints, end_code: np.uint8, options: ArtistOptions
) -> None:
    if len(lines) == 0:
        return
    vertices = shapely.get_coordinates(lines)
    counts = shapely.get_num_coordinates(lines)
    starts = np.cumsum(counts) - counts
    codes = np.full(len(vertices), Path.LINETO)
    codes[starts] = Path.MOVETO
    codes[starts + counts - 1] = end_code
    offsets = starts[1:][np.diff(path_indices) > 0]
    paths = list(map(Path, np.split(vertices, offsets), np.split(codes, offsets), strict=False))
    rasterized = len(vertices) > MAX_VECTOR_VERTICES
    ax.add_collection(PathCollection(paths, rasterized=rasterized, **options), autolim=False)
