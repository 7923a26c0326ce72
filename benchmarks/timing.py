"""Timing our call and a peer's in the same run, and printing them as a Markdown table."""

import contextlib
import ctypes
import gc
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

SECONDS_FOR_REPEATS = 1.5
MAX_RUNS = 50

Job = Callable[[], Any]


def measure_job(job: Job) -> tuple[float, float]:
    """The best time of a few runs, in seconds, and the most memory that the first added, in MiB."""
    gc.collect()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Or memory freed earlier would be used unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Resets Linux's high-water mark.
    before, times, added = read_memory_mib("VmRSS"), [], 0.0
    while not times or (len(times) < MAX_RUNS and sum(times) + min(times) < SECONDS_FOR_REPEATS):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
        added = added if times[1:] else read_memory_mib("VmHWM") - before
    return min(times), added


def read_memory_mib(field: str) -> float:
    """A figure from this process's status on Linux, and NaN elsewhere."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    return int(status.read_text().split(f"{field}:")[1].split()[0]) / 1024


def consume_splits(pairs: Iterable[Any]) -> None:
    """Produce every index array, holding one split at a time as scikit-learn does."""
    for train, test in pairs:
        assert len(train)
        assert len(test)


def print_heading(title: str) -> None:
    print(f"\n### {title}\n")
    print("| Job | Ours | Peak MiB | Peer | Its time | Its MiB | Ratio |")
    print("| --- | --: | --: | --- | --: | --: | --: |", flush=True)


def compare_timings(
    name: str, ours: Job, peer_name: str = "", peer: Job | None = None, goal: float | None = None
) -> float:
    """Print one row, and return our time. A ratio above 1 means that we are faster.

    A ratio under `goal` is reported on standard error, and so stays out of the table.
    """
    ours()  # Compiled code loads on the first call.
    seconds, memory = measure_job(ours)
    cells = [name, format_duration(seconds), f"{memory:,.0f}", peer_name, "", "", ""]
    if peer is not None:
        peer_seconds, peer_memory = measure_job(peer)
        ratio = peer_seconds / seconds
        cells[4:7] = (
            format_duration(peer_seconds),
            f"{peer_memory:,.0f}",
            f"{ratio:,.{2 if ratio < 10 else 0}f}×",
        )
        if goal is not None and ratio < goal:
            print(f"{name}: short of {goal:g}×", file=sys.stderr)
    print(f"| {' | '.join(cells)} |", flush=True)
    return seconds


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
