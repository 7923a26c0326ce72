"""Thread pools and chunked parallel maps."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

from splitgeo.base.progress import track_progress

THREAD_NAME_PREFIX = "splitgeo"


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS, which joblib's workers lower, or else the usable CPU count."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or os.process_cpu_count() or 1)


def create_thread_pool() -> ThreadPoolExecutor:
    """Create a pool with a thread for each CPU. Inside it, `map_chunks` runs serially."""
    return ThreadPoolExecutor(get_thread_count(), THREAD_NAME_PREFIX)


def is_in_pool() -> bool:
    """Whether the current thread belongs to a pool from `create_thread_pool`."""
    return threading.current_thread().name.startswith(THREAD_NAME_PREFIX)


def map_chunks[Result](
    function: Callable[[int, int], Result],
    total: int,
    chunk_size: int,
    description: str = "Working",
) -> list[Result]:
    """Return `function(start, stop)` for each chunk of `range(total)`, computed on threads.

    Chunks do not depend on the thread count, so results do not either. Python threads, unlike
    numba's parallel loops, are safe in forked workers and in multithreaded callers.
    """

    def process_chunk(start: int) -> Result:
        return function(start, min(start + chunk_size, total))

    starts = range(0, total, chunk_size)
    if len(starts) <= 1:
        return [function(0, total)]
    if is_in_pool():
        return [process_chunk(start) for start in starts]
    pool = create_thread_pool()
    try:
        return list(track_progress(pool.map(process_chunk, starts), description, len(starts)))
    finally:
        pool.shutdown(cancel_futures=True)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context in which BLAS uses one thread, since more only slow small matrices."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache  # Scanning the loaded libraries takes milliseconds.
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
