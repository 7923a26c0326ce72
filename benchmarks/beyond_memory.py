"""Buffered folds of simulated lidar shots, from Parquet to Parquet, on two local workers.

python -m benchmarks.beyond_memory --rows 20e6 --cases even lidar town wide
"""

import argparse
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import dask
import dask.dataframe as dd
import dask_geopandas
import geopandas
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import splitgeo as sg
from benchmarks import beyond_memory_peers as peers
from benchmarks.timing import read_memory_mib

ROWS_PER_FILE = 1_000_000
WORKER_LIMIT = "1.5 GiB"
TOWN = (-110, 40)
#: The further columns of the lidar case, which are heights at deciles of the returned energy.
METRICS = [f"rh{fraction}" for fraction in range(10, 100, 10)]
#: The south-west corner and the size of the area, in degrees and in metres of UTM zone 12.
AREAS = {4326: ((-120, 33), (20, 15)), 32612: ((200_000, 4_000_000), (600_000, 1_500_000))}

#: The CRS, the hexagons' size and the buffer of each case.
CASES = {
    "even": (4326, "50 km", "3 km"),
    "planar": (32612, "50 km", "3 km"),
    "lidar": (4326, "50 km", "3 km"),
    "geoparquet": (4326, "50 km", "3 km"),
    "town": (4326, "50 km", "3 km"),
    "wide": (4326, "600 km", "350 km"),
}


def write_shots(directory: Path, case: str, n_rows: int, number: int) -> None:
    """One file of shots in no spatial order.

    In the town case a tenth of them lie within a few kilometres, where blocks meet, every tenth
    file is empty, and one shot lies at (0, 0).
    """
    random, (corner, size) = np.random.default_rng(number), AREAS[CASES[case][0]]
    xy = corner + random.random((n_rows, 2)) * size
    if case == "town":
        in_town = random.random(n_rows) < 0.1
        xy[in_town] = random.normal(TOWN, 0.02, (in_town.sum(), 2))
        xy[: number == 0] = 0
    ids = number * ROWS_PER_FILE + np.arange(n_rows)
    height = random.gamma(2, 8, n_rows).astype(np.float32)
    shots = pd.DataFrame({"id": ids, "x": xy[:, 0], "y": xy[:, 1], "height": height})
    if case == "lidar":
        shots[METRICS] = random.random((n_rows, len(METRICS)), np.float32) * height[:, None]
    if case == "geoparquet":
        points = geopandas.points_from_xy(*xy.T, crs=4326)
        shots = geopandas.GeoDataFrame(shots.drop(columns=["x", "y"]), geometry=points)
    shots.to_parquet(directory / f"{number:05}.parquet")
    if case == "town" and number % 10 == 0:
        shots[:0].to_parquet(directory / f"{number:05}-empty.parquet")


def make_scheme(case: str) -> sg.Spatial:
    crs, size, buffer = CASES[case]
    # A square's corner in the town puts four blocks, and so several folds, in it.
    blocks = sg.SquareGrid(size, origin=TOWN) if case == "town" else sg.HexGrid(size)
    coords = None if case == "geoparquet" else ("x", "y")
    return sg.Spatial(sg.KFold(10), blocks=blocks, buffer=buffer, coords=coords, crs=crs)


def time_job(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def measure_directory_gib(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.iterdir()) / 2**30


def run_case(
    client: Client, root: Path, case: str, n_rows: int, options: argparse.Namespace
) -> None:
    shots, out = root / "shots", root / "folds.parquet"
    shots.mkdir()
    sizes = np.diff([*range(0, n_rows, ROWS_PER_FILE), n_rows])
    dask.compute(*(dask.delayed(write_shots)(shots, case, n, i) for i, n in enumerate(sizes)))
    # Libraries and compiled code load on each worker's first call.
    (few := root / "few").mkdir()
    for number in range(4):
        write_shots(few, case, 50_000, number)
    sg.make_splits(dd.read_parquet(few), make_scheme(case)).to_file(out)
    workers = client.run(os.getpid)

    def rewrite() -> None:
        # Plain Dask cannot write WKB back.
        read = dask_geopandas.read_parquet if case == "geoparquet" else dd.read_parquet
        read(shots).to_parquet(root / "copy", write_index=False)

    copying = np.inf
    for _ in range(options.repeats):
        copying = min(copying, time_job(rewrite))
        shutil.rmtree(root / "copy")
    splitting = saving = np.inf
    for _ in range(options.repeats):
        shutil.rmtree(out)
        start = time.perf_counter()
        folds = sg.make_splits(dd.read_parquet(shots), make_scheme(case))
        splitting = min(splitting, time.perf_counter() - start)
        saving = min(saving, time_job(lambda folds=folds: folds.to_file(out)))
    total, peak = splitting + saving, max(client.run(read_memory_mib, "VmHWM").values())
    assert client.run(os.getpid) == workers, "A worker was restarted."
    print(
        f"| {case} | {n_rows:,} | {copying:.1f} s | {splitting:.1f} s | {saving:.1f} s "
        f"| {total / copying:.1f}× | {peak:,.0f} | {read_memory_mib('VmHWM'):,.0f} "
        f"| {measure_directory_gib(shots):.2f}, {measure_directory_gib(out):.2f} |",
        flush=True,
    )
    if options.figures:
        jobs = {"repr": folds.__repr__, "summary": folds.summary, "blocks": lambda: folds.blocks}
        jobs |= {"plot": folds.plot, "audit": lambda: print(sg.audit(folds))}
        for name, job in jobs.items():
            print(f"{name}: {time_job(job):.1f} s", flush=True)
        print(f"Peak MiB of a worker: {max(client.run(read_memory_mib, 'VmHWM').values()):,.0f}")
    if options.peers and case == "planar":
        peers.compare_peers(out, root, copying, total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=20e6)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["even"])
    parser.add_argument("--repeats", type=int, default=1, help="The best of this many is taken.")
    parser.add_argument("--figures", action="store_true", help="Time summary, audit and so on.")
    parser.add_argument("--peers", action="store_true", help="Time the peers on the planar case.")
    options = parser.parse_args()
    print(
        "| Case | Rows | Rewrite | Split | Save | Ratio | Worker MiB | Client MiB | GiB in, out |"
    )
    print("| --- | --: | --: | --: | --: | --: | --: | --: | --: |")
    for case in options.cases:
        with (
            tempfile.TemporaryDirectory() as root,
            LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                memory_limit=WORKER_LIMIT,
                host="127.0.0.1",
                dashboard_address=None,
                silence_logs=logging.ERROR,
            ) as cluster,
            Client(cluster) as client,
        ):
            run_case(client, Path(root), case, int(options.rows), options)


if __name__ == "__main__":
    main()
