"""Computing output layers from the bands of each valid cell: in memory, to a file, or on Dask."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from splitgeo.base.arrays import Bools, Floats
from splitgeo.base.errors import check_limit
from splitgeo.base.progress import track_progress
from splitgeo.base.threads import create_thread_pool
from splitgeo.rasters.grid import RasterGrid, RasterShape, RasterWindow
from splitgeo.rasters.layers import (
    TILE_SIZE,
    OutputLayer,
    build_dataset,
    open_geotiff,
    write_geotiff,
)
from splitgeo.rasters.stack import BandArrays, RasterStack, compute_valid_mask

if TYPE_CHECKING:
    import dask.array as da
    import xarray as xr

#: Input and output values in a window. A few windows are in memory at a time.
VALUES_PER_WINDOW = 8_000_000
VALUES_PER_BATCH = 1_000_000
#: Cells are batched in vertical strips. Nearby cells are similar, which speeds up tree searches.
STRIP_WIDTH = 128
MAX_VALUES_IN_MEMORY = 2_000_000_000


@dataclass(frozen=True, eq=False)
class CellwiseMapper:
    """Applies a function to raster cells. A cell that lacks any band is nodata in every layer.

    Attributes:
        function: Takes the band values and center coordinates of valid cells, and returns values
            by layer name. It must be thread-safe, and picklable to run on a cluster.
        batch_size: The maximum number of cells in one call of `function`.
        counters: Additional boolean outputs of `function`, which are summed instead of stored.
        report_counts: Called with those sums after the last window, unless the result is lazy.
        compute_mask: Returns which cells of a window to compute. The others are nodata.
    """

    grid: RasterGrid
    layers: list[OutputLayer]
    function: Callable[[BandArrays, Floats], BandArrays]
    batch_size: int = 65_536
    counters: tuple[str, ...] = ()
    report_counts: Callable[..., None] | None = None
    compute_mask: Callable[[RasterWindow], Bools] | None = None

    def compute_dataset(self, stack: RasterStack) -> xr.Dataset:
        """Return the layers as a Dataset, which is lazy if `stack` is."""
        if stack.is_lazy:
            values = self._build_dask_array(stack, chunk_multiple=1)[: len(self.layers)]
        else:
            values = self._compute_in_memory(stack)
        return build_dataset(self.grid, dict(zip(self.layers, values, strict=True)))

    def write(self, stack: RasterStack, path: Path, overwrite: bool) -> xr.Dataset:
        """Write the layers to `path` window by window, and return the file as a lazy Dataset."""
        if stack.is_lazy:
            from splitgeo.rasters.lazy import compute_chunks

            values = self._build_dask_array(stack, chunk_multiple=TILE_SIZE)
            chunk_shape = int(values.chunksize[1]), int(values.chunksize[2])
            results = compute_chunks(values, self.grid.list_windows(chunk_shape))
        else:
            chunk_shape = None
            results = self._compute_windows(stack)
        write_geotiff(path, self.grid, self.layers, self._sum_counters(results), overwrite)
        return open_geotiff(path, self.grid, self.layers, chunk_shape)

    def compute_window(
        self,
        bands: BandArrays,
        window: RasterWindow,
        map_function: Callable[..., Iterator[None]] = map,
    ) -> np.ndarray:
        """Return the (layers and counters, rows, columns) outputs for one window's `bands`."""
        is_valid = compute_valid_mask(bands)
        if self.compute_mask is not None:
            is_valid &= self.compute_mask(window)
        valid_cells = np.flatnonzero(is_valid)
        strips = valid_cells % is_valid.shape[1] // STRIP_WIDTH
        valid_cells = valid_cells[np.argsort(strips, kind="stable")]
        outputs = np.full((len(self._output_names), is_valid.size), np.nan, "f4")
        flat_bands = {name: band.ravel() for name, band in bands.items()}
        batch_size = min(self.batch_size, VALUES_PER_BATCH // len(bands) + 1)

        def compute_batch(start: int) -> None:
            cells = valid_cells[start : start + batch_size]
            rows, columns = np.divmod(cells, is_valid.shape[1])
            xy = self.grid.compute_centers(rows + window[0].start, columns + window[1].start)
            values = self.function({name: band[cells] for name, band in flat_bands.items()}, xy)
            for name, output in zip(self._output_names, outputs, strict=True):
                output[cells] = values[name]

        list(map_function(compute_batch, range(0, len(valid_cells), batch_size)))
        return outputs.reshape(-1, *is_valid.shape)

    @property
    def _output_names(self) -> list[str]:
        return [*(layer.name for layer in self.layers), *self.counters]

    def _sum_counters(
        self, results: Iterable[tuple[RasterWindow, np.ndarray]]
    ) -> Iterator[tuple[RasterWindow, np.ndarray]]:
        """Yield each window's outputs without the counters, then report the counters' sums."""
        counts = np.zeros(len(self.counters), dtype=np.int64)
        for window, outputs in results:
            counts += np.count_nonzero(outputs[len(self.layers) :] == 1, axis=(1, 2))
            yield window, outputs[: len(self.layers)]
        if self.report_counts is not None:
            self.report_counts(*counts.tolist())

    def _compute_in_memory(self, stack: RasterStack) -> np.ndarray:
        shape = (len(self.layers), *self.grid.shape)
        hint = "Write the map to a file, which is done a window at a time."
        check_limit(math.prod(shape), MAX_VALUES_IN_MEMORY, "values", hint)
        values = np.empty(shape, dtype=np.float32)
        for window, outputs in self._sum_counters(self._compute_windows(stack)):
            values[:, *window] = outputs
        return values

    def _compute_windows(self, stack: RasterStack) -> Iterator[tuple[RasterWindow, np.ndarray]]:
        """Yield each window with its outputs, prefetching the next window's bands."""
        windows = self.grid.list_windows(self._choose_window_shape(stack))
        pool = create_thread_pool()
        try:
            pending_read = pool.submit(stack.read, windows[0])
            for next_index, window in enumerate(track_progress(windows, "Mapping"), start=1):
                bands = pending_read.result()
                if next_index < len(windows):
                    pending_read = pool.submit(stack.read, windows[next_index])
                # Libraries that change the warning filters from several threads may not restore
                # them.
                with warnings.catch_warnings():
                    outputs = self.compute_window(bands, window, pool.map)
                yield window, outputs
        finally:
            pool.shutdown(cancel_futures=True)

    def _choose_window_shape(self, stack: RasterStack) -> RasterShape:
        """Return whole output tiles, as wide as fits, since a striped file is read by full rows."""
        values_per_tile = TILE_SIZE**2 * (len(stack.bands) + len(self.layers))
        block_count = max(VALUES_PER_WINDOW // values_per_tile, 1)
        block_size = TILE_SIZE
        if stack.tile_shape[0] > TILE_SIZE and block_count >= 4:
            # Use 2 by 2 tiles, so that no input block is read twice.
            block_size *= 2
            block_count //= 4
        column_count = min(block_count, math.ceil(self.grid.shape[1] / block_size))
        return block_size * (block_count // column_count), block_size * column_count

    def _build_dask_array(self, stack: RasterStack, chunk_multiple: int) -> da.Array:
        """Return lazy outputs in the input's chunks, capped and rounded up to `chunk_multiple`."""
        from splitgeo.rasters.lazy import map_windows

        max_tiles = max(int((VALUES_PER_WINDOW / len(self.layers)) ** 0.5) // TILE_SIZE, 1)
        block_shape = next(source.block_shape for source in stack.sources if source.is_lazy)
        height, width = (
            math.ceil(min(size, max_tiles * TILE_SIZE) / chunk_multiple) * chunk_multiple
            for size in block_shape
        )
        return map_windows(stack, self.compute_window, len(self._output_names), (height, width))
