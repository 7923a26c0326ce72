"""Cell areas for each block of a large grid, with the geodetic computations done once."""

import numpy as np

from splitgeo.base.arrays import Floats
from splitgeo.rasters.cell_areas import (
    INTERPOLATION_METERS,
    compute_cell_areas,
    compute_cell_size,
    has_row_areas,
    integrate_areas,
)
from splitgeo.rasters.grid import RasterGrid, RasterWindow

#: The side of a block, in cells. Blocks start at the grid's origin, whatever the file's tiling.
BLOCK_SIZE = 256
#: A finer lattice would hold more than a thousandth of the cells, so it is not stored.
MIN_STRIDE = 32


class BlockAreas:
    """The values of `compute_cell_areas` for one block at a time, to about 1e-6."""

    def __init__(self, grid: RasterGrid) -> None:
        self.grid = grid
        self.row_areas: Floats | None = None
        self.node_areas: Floats | None = None
        if has_row_areas(grid):
            self.row_areas = compute_cell_areas(grid, (slice(None), slice(1)))
            return
        # Linear interpolation's error is an eighth of the squared spacing, which allows twice it.
        max_stride = min(2 * INTERPOLATION_METERS / compute_cell_size(grid).max(), BLOCK_SIZE)
        if max_stride < MIN_STRIDE:
            return
        self.stride = 2 ** int(np.log2(max_stride))
        nodes = [np.arange(0, size + BLOCK_SIZE, self.stride) for size in grid.shape]
        rows, columns = np.meshgrid(*nodes, indexing="ij")
        self.node_areas = integrate_areas(grid, rows.ravel(), columns.ravel()).reshape(rows.shape)
        offsets = np.arange(BLOCK_SIZE)[:, None] - np.arange(0, BLOCK_SIZE + 1, self.stride)
        self.weights = np.maximum(1 - np.abs(offsets) / self.stride, 0)

    def compute_areas(self, block: RasterWindow) -> Floats:
        """Return the (rows, columns) areas of the cells in `block`, in square meters."""
        rows, columns = block
        height = rows.stop - rows.start
        width = columns.stop - columns.start
        if self.row_areas is not None:
            return np.repeat(self.row_areas[rows], width, axis=1)
        if self.node_areas is not None:
            top = rows.start // self.stride
            left = columns.start // self.stride
            node_count = self.weights.shape[1]
            nodes = self.node_areas[top : top + node_count, left : left + node_count]
            if not np.isnan(nodes).any():
                return self.weights[:height] @ nodes @ self.weights[:width].T
        return np.ascontiguousarray(compute_cell_areas(self.grid, block))
