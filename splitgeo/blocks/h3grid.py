"""Blocks that are cells of H3, the global grid of hexagons."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import repeat

import numpy as np
import pyproj
import shapely

from splitgeo.base.arrays import Floats, Masks
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message
from splitgeo.base.options import check_count
from splitgeo.base.threads import map_chunks
from splitgeo.base.values import encode_values
from splitgeo.core.blocking import Blocking, Blocks, Outlines
from splitgeo.data.table import Table
from splitgeo.geo.antimeridian import wrap_longitudes
from splitgeo.geo.crs import transform
from splitgeo.geo.lengths import SET_CRS_HINT, Length, parse_length
from splitgeo.geo.locations import Locations

MAX_RESOLUTION = 15
EARTH_AREA = 5.100656e14
CELL_COUNTS = 2 + 120 * 7.0 ** np.arange(MAX_RESOLUTION + 1)
#: The distance between opposite sides of a hexagon with each resolution's mean area.
CELL_WIDTHS = np.sqrt(2 / np.sqrt(3) * EARTH_AREA / CELL_COUNTS)
POINTS_PER_CHUNK = 50_000


@dataclass(repr=False, eq=False)
class H3Grid(Blocks):
    """Blocks that are H3 cells, which keep their shape across continents and match between studies.

    Blocks are labeled by their H3 index.

    Args:
        size: The distance between opposite sides. The resolution nearest to it in ratio is used.
        resolution: Instead of `size`, H3's resolution, from 0 (2,200 km) to 15 (1 m).

    See also:
        `HexGrid`, whose cells have exactly the requested size.

    Examples:
        >>> H3Grid(resolution=5).label([(-122.33, 47.61)], crs=4326)
        array(['8528d543fffffff'], dtype=object)
    """

    size: Length | None = None
    _: KW_ONLY
    resolution: int | None = None

    def check_options(self) -> None:
        if (self.size is None) == (self.resolution is None):
            raise InputError(
                "H3Grid takes either size or resolution, "
                f"but got size={self.size!r} and resolution={self.resolution!r}.",
                'Pass one, as in H3Grid("25 km") or H3Grid(resolution=5).',
            )
        if self.size is None:
            check_count("resolution", self.resolution, minimum=0, maximum=MAX_RESOLUTION)
        else:
            parse_length("size", self.size, positive=True)

    def assign(self, table: Table, locations: Locations) -> Blocking:
        if locations.crs is None or not locations.is_georeferenced:
            raise InputError(
                "H3Grid needs longitudes and latitudes, and the data has no CRS that gives them.",
                Message(t"{SET_CRS_HINT}, or use planar hexagons (HexGrid)."),
            )
        resolution = self._resolve_resolution(locations)
        wgs84 = pyproj.CRS.from_epsg(4326)
        lonlat = Locations(transform(locations.xy, locations.crs, wgs84), wgs84).lonlat

        def index_chunk(start: int, stop: int) -> Masks:
            lon, lat = lonlat[start:stop].T.copy()
            return _compute_cell_ids(lon, lat, resolution)

        chunks = map_chunks(index_chunk, len(lonlat), POINTS_PER_CHUNK, "Finding H3 cells")
        codes, occupied = encode_values(np.concatenate(chunks), "blocks")
        names = np.array([f"{cell:x}" for cell in occupied.tolist()], dtype=object)
        width = locations.format(CELL_WIDTHS[resolution])
        noun = f"H3 cell{{}} of resolution {resolution} (about {width})"
        return Blocking(codes, names, noun, partial(_build_outlines, names))

    def refine(self, locations: Locations, min_count: int) -> H3Grid | None:
        resolution = self._resolve_resolution(locations)
        return H3Grid(resolution=resolution + 1) if resolution < MAX_RESOLUTION else None

    def _resolve_resolution(self, locations: Locations) -> int:
        if self.resolution is not None:
            return int(self.resolution)
        log_ratios = np.log(CELL_WIDTHS / locations.length("size", self.size))
        return int(np.argmin(np.abs(log_ratios)))


def _compute_cell_ids(lon: Floats, lat: Floats, resolution: int) -> Masks:
    """Return each point's H3 index. h3ronpy is faster than h3, but has wheels for fewer systems."""
    try:
        from h3ronpy.vector import coordinates_to_cells
    except ImportError:
        from h3.api.basic_int import latlng_to_cell

        return np.fromiter(map(latlng_to_cell, lat, lon, repeat(resolution)), np.uint64, len(lon))
    return np.asarray(coordinates_to_cells(lat, lon, resolution).to_numpy())


def _build_outlines(cells: np.ndarray) -> Outlines:
    """Return the cells' polygons. Edges are great circles, so are interpolated along 3-D chords."""
    import h3

    rings = [h3.cell_to_boundary(cell) for cell in cells]
    lat, lon = np.radians(np.concatenate(rings)).T
    vertices = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    ring_sizes = np.array([len(ring) for ring in rings])
    ring_ends = np.cumsum(ring_sizes)
    next_indices = np.arange(1, len(vertices) + 1)
    next_indices[ring_ends - 1] = ring_ends - ring_sizes
    points_per_edge = 16 if h3.get_resolution(cells[0]) < 6 else 2
    fractions = np.linspace(0, 1, points_per_edge, endpoint=False)
    edges = vertices[next_indices] - vertices
    points = vertices[:, None] + fractions[:, None] * edges[:, None]
    # Contiguous, as numpy 2.0 rounds strided angles differently from one call to the next.
    x, y, z = points.reshape(-1, 3).T.copy()
    lonlat = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T
    cell_indices = np.repeat(np.arange(len(cells)), ring_sizes * points_per_edge)
    polygons = shapely.polygons(shapely.linearrings(lonlat, indices=cell_indices))
    return wrap_longitudes(polygons, dense=True), pyproj.CRS.from_epsg(4326)
