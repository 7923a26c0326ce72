"""Summaries, maps, files and whole processes.

`python -m benchmarks.interfaces` times only a map of 1,000 rows and CSV files of a million.
"""

import io
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import geopandas as gpd
import matplotlib.pyplot as plt
import pandas as pd

import splitgeo as sg
from benchmarks import samples
from benchmarks.timing import compare_timings, print_heading

SCHEME = sg.Spatial(sg.KFold(10, stratify=True), blocks=sg.HexGrid("20 km"), buffer="3 km")


def make_render_job(draw):
    def job():
        draw()
        plt.savefig(io.BytesIO(), format="png")
        plt.close("all")

    return job


def benchmark_results():
    plt.switch_backend("Agg")
    print_heading("Summaries, maps and files of 10 buffered folds")
    for n in (1000, 1_000_000):
        data = samples.make_frame("clustered", n)
        folds = sg.make_splits(data, SCHEME, y="forested")
        compare_timings(f"`summary`, {n:,} rows", folds.summary)
        compare_split_map(data, folds)
        compare_timings("Map of all folds", make_render_job(folds.plot))
        compare_timings("A panel for each fold", make_render_job(partial(folds.plot, "panels")))
        with tempfile.TemporaryDirectory() as directory:
            compare_file_formats(data, folds, Path(directory))
    data = samples.make_frame("clustered", 100_000)
    folds = sg.make_splits(data, SCHEME, y="forested")
    compare_timings("`explore`, 100,000 rows", lambda: folds.explore().get_root().render())


def compare_split_map(data, folds):
    ours = make_render_job(folds[0].plot)
    peer = make_render_job(partial(data.plot, "forested", markersize=1))
    compare_timings("Map of one split", ours, "geopandas, points only", peer, 1)


def compare_file_formats(data, folds, directory, suffixes=("parquet", "gpkg", "csv")):
    """The peer writes the same rows with the same columns of roles, but no record of the scheme."""
    table = data.assign(**{f"split_{i}": split.roles for i, split in enumerate(folds)})

    def write_csv(path):
        table.drop(columns="geometry").join(table.get_coordinates()).to_csv(path, index=False)

    def read_csv(path):
        rows = pd.read_csv(path)
        gpd.GeoDataFrame(rows, geometry=gpd.points_from_xy(rows["x"], rows["y"]))

    for suffix, write, read in [
        ("parquet", table.to_parquet, gpd.read_parquet),
        ("gpkg", partial(table.to_file, use_arrow=True), partial(gpd.read_file, use_arrow=True)),
        ("csv", write_csv, read_csv),
    ]:
        if suffix not in suffixes:
            continue
        ours, peer_path = directory / f"ours.{suffix}", directory / f"theirs.{suffix}"
        compare_timings(
            f"`to_file`, {suffix}",
            partial(folds.to_file, ours, overwrite=True),
            "geopandas",
            partial(write, peer_path),
        )
        compare_timings(
            f"`read_splits`, {suffix}",
            partial(sg.read_splits, ours, data),
            "geopandas",
            partial(read, peer_path),
            1,
        )
    ours = partial(sg.read_points, peer_path, crs=samples.CRS)
    compare_timings(
        "`read_points`, csv",
        ours,
        "pandas, with geopandas' points",
        partial(read_csv, peer_path),
        1,
    )
    if len(data) <= 1000:
        compare_timings("The same", ours, "pandas alone", partial(pd.read_csv, peer_path), 0.5)


def benchmark_processes():
    print_heading("Whole processes (their memory is not measured)")

    def make_process_job(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        return partial(
            subprocess.run, command, env=os.environ | environment, check=True, capture_output=True
        )

    geopandas = make_process_job("-c", "import geopandas")
    compare_timings(
        "Import geopandas, then splitgeo",
        make_process_job("-c", "import geopandas, splitgeo"),
        "geopandas",
        geopandas,
    )
    compare_timings("`splitgeo --help`", make_process_job("-m", "splitgeo", "--help"))
    example = (
        "import splitgeo as sg; sg.make_splits(sg.datasets.load_ames(), "
        "sg.Spatial(sg.KFold(5), blocks=sg.HexGrid('1 km'), buffer='100 m'))"
    )
    compare_timings("Start Python and split Ames", make_process_job("-c", example))
    with tempfile.TemporaryDirectory() as directory:
        cold = partial(tempfile.mkdtemp, dir=directory)
        compare_timings(
            "The same, first after installing",
            lambda: make_process_job("-c", example, NUMBA_CACHE_DIR=cold())(),
        )
        source, target = Path(directory, "plots.parquet"), Path(directory, "folds.parquet")
        for n in (1000, 1_000_000):
            samples.make_frame("clustered", n).to_parquet(source)
            options = ["--hex", "20km", "--buffer", "3km", "--folds", "10", "--overwrite"]
            ours = make_process_job("-m", "splitgeo", "folds", source, *options, "-o", target)
            copy = f"import geopandas as g; g.read_parquet({str(source)!r})"
            copy += f".to_parquet({str(target)!r})"
            goal = 1 / 1.5 if n > 1000 else None
            compare_timings(
                f"`splitgeo folds`, {n:,} rows",
                ours,
                "geopandas, read and write",
                make_process_job("-c", copy),
                goal,
            )


def benchmark_map_and_csv():
    plt.switch_backend("Agg")
    print_heading("A map of 1,000 rows, and CSV files of a million")
    data = samples.make_frame("clustered", 1000)
    compare_split_map(data, sg.make_splits(data, SCHEME, y="forested"))
    data = samples.make_frame("clustered", 1_000_000)
    folds = sg.make_splits(data, SCHEME, y="forested")
    with tempfile.TemporaryDirectory() as directory:
        compare_file_formats(data, folds, Path(directory), ["csv"])


if __name__ == "__main__":
    benchmark_map_and_csv()
