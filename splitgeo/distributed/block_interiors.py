"""Find the rows that are too deep inside their block to need the buffer's distance join."""

from typing import NamedTuple

import numpy as np
import shapely

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.base.jit import kernel
from splitgeo.core.blocking import Outlines
from splitgeo.distributed.tiles import TiledSearch
from splitgeo.geo.crs import transform

OUTLINE_SEGMENT_COUNT = 48
#: With more blocks, computing their interiors takes longer than it saves.
MAX_BLOCKS = 50_000


class BlockInteriors(NamedTuple):
    """For each block, a ball in tile space that is beyond the search radius of all other blocks."""

    centers: Floats
    radii: Floats

    @classmethod
    def from_outlines(cls, outlines: Outlines, search: TiledSearch) -> BlockInteriors | None:
        """Inscribe a ball in each grid cell. Return None if the outlines are not reliable."""
        cells, crs = outlines
        if len(cells) > MAX_BLOCKS or (shapely.get_num_geometries(cells) != 1).any():
            return None
        if search.template.has_true_plane and len(search.to_tile_space(search.template)) == 3:
            return None  # The data's plane may have a discontinuity at which cells are not cut.
        fractions = np.linspace(0, 1, OUTLINE_SEGMENT_COUNT + 1)
        boundaries = shapely.boundary(cells)[:, None]
        boundary_points = shapely.line_interpolate_point(boundaries, fractions, normalized=True)
        xy = shapely.get_coordinates(np.column_stack([shapely.centroid(cells), boundary_points]))
        if crs is not None:
            xy = transform(xy, crs, search.template.crs)  # type: ignore[arg-type]
        try:
            points = search.to_tile_space(xy).reshape(-1, len(cells), len(fractions) + 1)
        except InputError:
            return None
        centers = points[:, :, 0]
        rings = points[:, :, 1:]
        min_squared_distance = np.square(rings - centers[:, :, None]).sum(axis=0).min(axis=1)
        # Between two sampled points, an outline may be slightly nearer to the center.
        max_squared_segment = np.square(np.diff(rings)).sum(axis=0).max(axis=1)
        inscribed_radii = np.sqrt((min_squared_distance - max_squared_segment).clip(0))
        return cls(centers, inscribed_radii - search.halo_width)

    def contains(self, coordinates: Floats, block_codes: Ints) -> Bools:
        """Flag the points, in tile space, that lie in the interior of their block."""
        is_inside = np.empty(len(block_codes), dtype=bool)
        _flag_interior_points(coordinates, block_codes, self.centers, self.radii, is_inside)
        return is_inside


@kernel
def _flag_interior_points(
    coordinates: Floats, block_codes: Ints, centers: Floats, radii: Floats, is_inside: Bools
) -> None:
    for point in range(len(is_inside)):
        block = block_codes[point]
        squared_distance = 0.0
        for axis in range(len(coordinates)):
            squared_distance += (coordinates[axis, point] - centers[axis, block]) ** 2
        is_inside[point] = np.sqrt(squared_distance) < radii[block]
