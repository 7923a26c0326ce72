"""Applying a function to fixed blocks of a raster, so that results do not depend on its tiling."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from splitgeo.base.progress import track_progress
from splitgeo.base.threads import create_thread_pool, get_thread_count, map_chunks
from splitgeo.rasters.block_areas import BLOCK_SIZE
from splitgeo.rasters.grid import RasterShape, RasterWindow
from splitgeo.rasters.source import VALUES_PER_READER
from splitgeo.rasters.stack import BandArrays, RasterStack

#: The top row and left column of a block.
type BlockOrigin = tuple[int, int]
type BlockFunction[Result] = Callable[[BandArrays, RasterWindow], Result]

#: A read is narrowed to this many values, although a striped file is then decoded repeatedly.
MAX_VALUES_PER_READ = 4 * VALUES_PER_READER
#: When most blocks are needed, reading several at once saves the overhead of calls.
MIN_BLOCKS_PER_FULL_READ = 8


def map_blocks[Result](
    stack: RasterStack,
    function: BlockFunction[Result],
    blocks: list[RasterWindow],
    description: str,
) -> list[Result]:
    """Return `function(layers, block)` for each block, on threads or on Dask's scheduler.

    `blocks` are some of `stack.grid.list_windows((BLOCK_SIZE, BLOCK_SIZE))`.
    """
    if stack.is_lazy:
        results = dict(iterate_blocks(stack, function, blocks, description))
        return [results[get_origin(block)] for block in blocks]
    shape, windows, blocks_by_origin = _plan_reads(stack, blocks)
    apply_function = partial(_apply_to_blocks, function, blocks_by_origin)

    def read_batch(start: int, stop: int) -> list[dict[BlockOrigin, Result]]:
        with stack.open_reader() as read:
            return [apply_function(read(window), window) for window in windows[start:stop]]

    batch_size = VALUES_PER_READER // (math.prod(shape) * len(stack.bands)) + 1
    batches = map_chunks(read_batch, len(windows), batch_size, description)
    results = dict(item for batch in batches for group in batch for item in group.items())
    return [results[get_origin(block)] for block in blocks]


def iterate_blocks[Result](
    stack: RasterStack,
    function: BlockFunction[Result],
    blocks: list[RasterWindow],
    description: str,
) -> Iterator[tuple[BlockOrigin, Result]]:
    """Yield the results of `map_blocks` in the order of reading, holding only a few at a time.

    One thread reads and each block is a task, which suits a `function` that is slower than reading.
    """
    shape, windows, blocks_by_origin = _plan_reads(stack, blocks)
    if stack.is_lazy:
        from splitgeo.rasters.lazy import reduce_windows

        apply_function = partial(_apply_to_blocks, function, blocks_by_origin)
        for group in reduce_windows(stack, apply_function, shape, windows, description):
            yield from group.items()
        return

    def read_blocks() -> Iterator[tuple[BandArrays, RasterWindow]]:
        for window in windows:
            layers = stack.read(window)
            for block in blocks_by_origin[get_origin(window)]:
                yield _crop_layers(layers, window, block), block

    def process_block(task: tuple[BandArrays, RasterWindow]) -> tuple[BlockOrigin, Result]:
        return get_origin(task[1]), function(*task)

    # Libraries that change the warning filters from several threads may not restore them.
    with warnings.catch_warnings(), create_thread_pool() as pool:
        results = pool.map(process_block, read_blocks(), buffersize=2 * get_thread_count())
        yield from track_progress(results, description, len(blocks))


def get_origin(window: RasterWindow) -> BlockOrigin:
    return window[0].start, window[1].start


def _plan_reads(
    stack: RasterStack, blocks: list[RasterWindow]
) -> tuple[RasterShape, list[RasterWindow], dict[BlockOrigin, list[RasterWindow]]]:
    """Return the maximum shape of a read, the windows to read, and their blocks by origin."""
    height, width = _choose_read_shape(stack, len(blocks))
    blocks_by_read = defaultdict(list)
    for rows, columns in blocks:
        blocks_by_read[rows.start // height, columns.start // width].append((rows, columns))
    blocks_by_origin = {}
    windows = []
    for members in blocks_by_read.values():
        windows.append(_compute_bounding_window(members))
        blocks_by_origin[get_origin(windows[-1])] = members
    return (height, width), windows, blocks_by_origin


def _choose_read_shape(stack: RasterStack, block_count: int) -> RasterShape:
    """Return the shape of the storage tiles or Dask chunks, rounded up to whole blocks."""
    source = next((source for source in stack.sources if source.is_lazy), stack.sources[0])
    row_count, column_count = (math.ceil(size / BLOCK_SIZE) for size in source.tile_shape)
    if not stack.is_lazy and 2 * block_count * BLOCK_SIZE**2 > math.prod(stack.grid.shape):
        column_count *= math.ceil(MIN_BLOCKS_PER_FULL_READ / (row_count * column_count))
    max_block_count = max(MAX_VALUES_PER_READ // (BLOCK_SIZE**2 * len(stack.bands)), 1)
    row_count = min(row_count, max_block_count)
    column_count = min(column_count, max_block_count // row_count)
    return row_count * BLOCK_SIZE, column_count * BLOCK_SIZE


def _compute_bounding_window(blocks: list[RasterWindow]) -> RasterWindow:
    rows, columns = (
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*blocks, strict=True)
    )
    return rows, columns


def _apply_to_blocks[Result](
    function: BlockFunction[Result],
    blocks_by_origin: dict[BlockOrigin, list[RasterWindow]],
    layers: BandArrays,
    window: RasterWindow,
) -> dict[BlockOrigin, Result]:
    return {
        get_origin(block): function(_crop_layers(layers, window, block), block)
        for block in blocks_by_origin[get_origin(window)]
    }


def _crop_layers(layers: BandArrays, window: RasterWindow, block: RasterWindow) -> BandArrays:
    top, left = get_origin(window)
    rows = slice(block[0].start - top, block[0].stop - top)
    columns = slice(block[1].start - left, block[1].stop - left)
    return {name: layer[rows, columns] for name, layer in layers.items()}
