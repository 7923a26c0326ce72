"""The distinct locations of a table, and their spacing."""

import numpy as np

from splitgeo.blocks.grids import HexGrid
from splitgeo.core.blocking import Blocking
from splitgeo.core.units import RowUnits, Units
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations, encode_locations, get_plane
from splitgeo.index.search import PointSets

SPACING_SAMPLE_SIZE = 2000


def group_by_location(locations: Locations, grain: float = 0.0) -> Units:
    """Group rows by distinct location or, if `grain` is set, by grid cells of that width."""
    if grain:
        plane = get_plane(locations)
        locations = Locations(np.round(plane.xy * (plane.meters_per_unit / grain)))
    codes = encode_locations(locations)
    n_locations = int(codes.max()) + 1
    table = Table.from_row_count(len(codes))
    if n_locations == len(codes):
        return RowUnits(table, "place")
    return Units(table, n_locations, codes, "place")


def compute_median_spacing(locations: Locations) -> float:
    """Estimate the median chord from a row to the nearest other location, or 0 if there is none."""
    sample = locations.tree.points[:, :: len(locations) // SPACING_SAMPLE_SIZE + 1]
    rows, sq_distances = PointSets(locations.tree).find_nearest(sample, min_sq_distance=0.0)
    return float(np.sqrt(np.median(sq_distances))) if rows[0] >= 0 else 0.0


def fit_hex_grid(locations: Locations, size: float, count: int) -> tuple[HexGrid, Blocking]:
    """Shrink hexagons from `size` until the rows occupy `count` of them, or to a minimum size."""
    extent = float(np.ptp(locations.coordinates, axis=1).max()) or 1.0
    min_size = 1e-6 * extent
    size = float(np.clip(size, min_size, extent))
    while True:
        text = locations.format(size)
        grid = HexGrid(float(text) if locations.crs is None else text)
        blocking = grid.assign(Table.from_row_count(len(locations)), locations)
        if len(blocking.names) >= count or size <= min_size:
            return grid, blocking
        size *= 0.85
