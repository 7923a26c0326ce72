"""A progress bar for iterations that last longer than `DELAY_SECONDS`."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any

DELAY_SECONDS = 2.0


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """Yield `items`, with a bar on an interactive stderr after `DELAY_SECONDS`.

    TQDM_DISABLE=1 disables the bar. tqdm's `delay=` is no substitute. Constructing a bar, even one
    that is never shown, fixes multiprocessing's start method and starts a monitor thread and a
    resource tracker process.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    iterator = iter(items)
    start_time = time.monotonic()
    for completed_count, item in enumerate(iterator, start=1):
        yield item
        if time.monotonic() - start_time > DELAY_SECONDS and completed_count != total:
            if is_stderr_interactive():
                yield from _create_bar(iterator, description, total, completed_count, start_time)
            else:
                yield from iterator


def is_stderr_interactive() -> bool:
    """Return whether stderr is a terminal or a Jupyter cell's output, which is not a TTY."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    # sys.stderr is None under pythonw, and a logging adapter may only define `write`.
    return is_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


def _create_bar[Item](
    items: Iterator[Item],
    description: str,
    total: int | None,
    completed_count: int,
    start_time: float,
) -> Iterable[Item]:
    """Create a bar whose elapsed time and rate include the items completed since `start_time`."""
    from tqdm import tqdm

    class BackdatedBar(tqdm):
        @property
        def format_dict(self) -> Any:
            return super().format_dict | {"elapsed": time.monotonic() - start_time, "initial": 0}

    # With smoothing=0, the rate is (n - initial) / elapsed.
    return BackdatedBar(
        items, description, total, leave=False, initial=completed_count, smoothing=0
    )
