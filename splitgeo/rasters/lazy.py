"""Window computations on Dask-backed rasters, with one task for each chunk."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from splitgeo.base.progress import track_progress
from splitgeo.rasters.grid import RasterShape, RasterWindow
from splitgeo.rasters.source import Band, RasterSource
from splitgeo.rasters.stack import BandArrays, RasterStack
from splitgeo.rasters.xarray_source import XarraySource

type WindowFunction = Callable[[BandArrays, RasterWindow], np.ndarray]

#: The size of the output chunks that are computed and fetched together for writing.
BYTES_PER_BATCH = 128 << 20
#: The cells that are reduced between updates of the progress bar. Their results are held together.
CELLS_PER_REDUCTION = 1 << 27


@dataclass(frozen=True, eq=False)
class _ChunkContext:
    """The inputs common to all tasks. As one graph node, it sends the model once to each worker."""

    bands_by_source: list[tuple[Band, ...]]
    function: Callable[[BandArrays, RasterWindow], Any]

    def compute(self, stored: Sequence[np.ndarray], window: RasterWindow) -> Any:
        layers = {
            band.name: band.decode(layer)
            for bands, block in zip(self.bands_by_source, stored, strict=True)
            for band, layer in zip(bands, block, strict=True)
        }
        return self.function(layers, window)


def map_windows(
    stack: RasterStack, function: WindowFunction, output_count: int, chunk_shape: RasterShape
) -> da.Array:
    """Return the lazy (output_count, rows, columns) results of `function` on each chunk."""
    chunks = da.core.normalize_chunks(chunk_shape, stack.grid.shape)
    context = _ChunkContext([source.bands for source in stack.sources], function)
    return da.map_blocks(
        _compute_chunk,
        dask.delayed(context, traverse=False),
        *(_to_dask_array(source, chunks) for source in stack.sources),
        chunks=((output_count,), *chunks),
        meta=np.empty((0, 0, 0), dtype=np.float32),
    )


def compute_chunks(
    values: da.Array, windows: list[RasterWindow]
) -> Iterator[tuple[RasterWindow, np.ndarray]]:
    """Yield each window with its chunk, computing about BYTES_PER_BATCH at a time."""
    chunks = values.to_delayed().ravel()
    batch_size = BYTES_PER_BATCH // (values.itemsize * int(np.prod(values.chunksize))) + 1
    yield from zip(windows, _compute_batches(list(chunks), batch_size, "Mapping"), strict=True)


def reduce_windows[Result](
    stack: RasterStack,
    function: Callable[[BandArrays, RasterWindow], Result],
    chunk_shape: RasterShape,
    windows: list[RasterWindow],
    description: str,
) -> Iterator[Result]:
    """Yield the result of `function` on each window. A window lies within one chunk."""
    chunks = da.core.normalize_chunks(chunk_shape, stack.grid.shape)
    context = _ChunkContext([source.bands for source in stack.sources], function)
    shared_context = dask.delayed(context, traverse=False)
    arrays = [_to_dask_array(source, chunks).to_delayed()[0] for source in stack.sources]
    tasks = []
    for window in windows:
        row_index, top = divmod(window[0].start, chunk_shape[0])
        column_index, left = divmod(window[1].start, chunk_shape[1])
        stored = [array[row_index, column_index] for array in arrays]
        tasks.append(dask.delayed(_reduce_chunk)(shared_context, window, top, left, *stored))
    batch_size = CELLS_PER_REDUCTION // math.prod(chunk_shape) + 1
    return _compute_batches(tasks, batch_size, description)


def _compute_batches(tasks: list[Any], batch_size: int, description: str) -> Iterator[Any]:
    # Dask keeps a thread pool for each calling thread. In a forked child, the main thread's pool
    # has no live threads and would block forever, so a new thread makes the calls.
    executor = ThreadPoolExecutor(1)
    try:
        for start in track_progress(range(0, len(tasks), batch_size), description):
            batch = tasks[start : start + batch_size]
            yield from executor.submit(copy_context().run, dask.compute, *batch).result()
    finally:
        executor.shutdown(wait=False)


def _to_dask_array(source: RasterSource, chunks: tuple[tuple[int, ...], ...]) -> da.Array:
    """Return the source's stored values as (bands, rows, columns), with these spatial chunks."""
    chunks = ((len(source.bands),), *chunks)
    if isinstance(source, XarraySource):
        array = source.array.variable.chunk().transpose(*source.dims).data
        array = array[[band.position for band in source.bands]] if array.ndim == 3 else array[None]
        return array.rechunk(chunks)
    return da.map_blocks(_read_chunk, source=source, chunks=chunks, meta=np.empty((0, 0, 0)))


def _read_chunk(source: RasterSource, block_info: Any = None) -> np.ndarray:
    with source.open_reader() as read:
        return read(_get_window(block_info))


def _compute_chunk(
    context: _ChunkContext, *stored: np.ndarray, block_info: Any = None
) -> np.ndarray:
    return context.compute(stored, _get_window(block_info))


def _reduce_chunk(
    context: _ChunkContext, window: RasterWindow, top: int, left: int, *stored: np.ndarray
) -> Any:
    bottom = top + window[0].stop - window[0].start
    right = left + window[1].stop - window[1].start
    return context.compute([block[:, top:bottom, left:right] for block in stored], window)


def _get_window(block_info: Any) -> RasterWindow:
    _, rows, columns = block_info[None]["array-location"]
    return slice(*rows), slice(*columns)
