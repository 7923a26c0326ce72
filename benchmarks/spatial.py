"""Blocks and buffers."""

import subprocess
import sys
import time
from functools import partial

import geopandas as gpd
import numpy as np
import shapely
import verde
from h3ronpy.vector import coordinates_to_cells
from scipy.spatial import cKDTree
from sklearn.cluster import KMeans

import splitgeo as sg
from benchmarks import samples
from benchmarks.timing import (
    compare_timings,
    consume_splits,
    format_duration,
    print_heading,
    read_memory_mib,
)

MILLION = 1_000_000
VERDE_WITH_KDTREE = "Verde + cKDTree"


def make_split_job(data, buffer=None, n_splits=10, blocks=None):
    scheme = sg.Spatial(sg.KFold(n_splits), blocks=blocks or sg.SquareGrid("20 km"), buffer=buffer)
    return lambda: consume_splits(sg.make_splits(data, scheme))


def make_verde_job(data, buffer=None, n_splits=10, spacing=20_000):
    """Verde's blocks, then a k-d tree query on both cores for each fold."""

    def job():
        xy = shapely.get_coordinates(data.geometry.array)
        points = xy
        if data.crs.is_geographic:  # Chords on a sphere: quicker than our geodesics, and inexact.
            lon, lat = np.radians(xy).T
            points = 6_371_000 * np.column_stack(
                [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
            )
        folds = verde.BlockKFold(spacing=spacing, n_splits=n_splits, shuffle=True, random_state=0)
        for train, test in folds.split(xy):
            if buffer is not None:
                tree = cKDTree(points[test])
                train = train[
                    np.isinf(tree.query(points[train], distance_upper_bound=buffer, workers=2)[0])
                ]

    return job


def compare_million_rows():
    data = samples.make_frame("clustered", MILLION)
    compare_timings(
        "Blocks, 1,000,000 rows", make_split_job(data), "Verde", make_verde_job(data), 20
    )
    compare_timings(
        "Blocks and a 3 km buffer",
        make_split_job(data, "3 km"),
        VERDE_WITH_KDTREE,
        make_verde_job(data, 3000),
        30,
    )


def benchmark_headline():
    print_heading("Blocks and buffers: 20 km squares, 10 folds, clustered points")
    compare_million_rows()
    data = samples.make_frame("clustered", MILLION)
    degrees = make_split_job(data.to_crs(4326), "3 km")
    compare_timings(
        "The same in longitude and latitude",
        degrees,
        "ours, projected",
        make_split_job(data, "3 km"),
        0.5,
    )
    albers = make_split_job(data.to_crs(5070), "3 km")
    compare_timings(
        "The same in Albers, 1% off true", albers, "ours, in UTM", make_split_job(data, "3 km")
    )
    scheme = sg.Spatial(sg.KFold(10), blocks=sg.SquareGrid("20 km"), buffer="3 km")
    compare_timings(
        "The same through `split`",
        lambda: consume_splits(scheme.split(data)),
        VERDE_WITH_KDTREE,
        make_verde_job(data, 3000),
        22,
    )
    for n in (1000, 10_000, 100_000):
        small = samples.make_frame("clustered", n)
        compare_timings(
            f"Blocks, {n:,} rows", make_split_job(small), "Verde", make_verde_job(small), 2
        )
        compare_timings(
            f"Blocks and buffer, {n:,} rows",
            make_split_job(small, "3 km"),
            VERDE_WITH_KDTREE,
            make_verde_job(small, 3000),
            2,
        )
    try:
        plots = sg.datasets.fetch_forested()
    except OSError:
        print("| Washington was skipped: it could not be downloaded | | | | | | |")
    else:
        compare_timings(
            "Washington, hexagons, 5 folds, 6.4 km",
            make_split_job(plots, "6.4 km", 5, sg.HexGrid("25 km")),
        )


def benchmark_shapes():
    print_heading("Other shapes: 1,000,000 rows")
    for shape in samples.SHAPES:
        data = samples.make_frame(shape, MILLION)
        compare_timings(f"{shape}: blocks", make_split_job(data), "Verde", make_verde_job(data), 2)
        compare_timings(
            f"{shape}: and a 3 km buffer",
            make_split_job(data, "3 km"),
            VERDE_WITH_KDTREE,
            make_verde_job(data, 3000),
            2,
        )
    data, blocks = samples.make_global_points(MILLION), sg.SquareGrid("1000 km")
    compare_timings(
        "the globe: 1,000 km blocks",
        make_split_job(data, blocks=blocks),
        "Verde",
        make_verde_job(data, spacing=10),
        2,
    )
    peer = make_verde_job(data, 100_000, spacing=10)
    compare_timings(
        "the globe: and a 100 km buffer",
        make_split_job(data, "100 km", blocks=blocks),
        VERDE_WITH_KDTREE,
        peer,
        2,
    )


def compare_leave_one_out():
    def make_leave_one_out_job(data, count):
        scheme = sg.Spatial(sg.LeaveOneOut(), buffer="3 km")
        return lambda: consume_splits(sg.make_splits(data, scheme)[:count])

    def run_kdtree_leave_one_out(data, count):
        xy = shapely.get_coordinates(data.geometry.array)
        tree = cKDTree(xy)
        for point in xy[:count]:
            training = np.ones(len(xy), dtype=bool)
            training[tree.query_ball_point(point, 3000)] = False
            np.flatnonzero(training)

    data = samples.make_frame("uniform", MILLION)
    compare_timings(
        "Leave-one-out of 1,000,000: first split",
        make_leave_one_out_job(data, 1),
        "cKDTree",
        partial(run_kdtree_leave_one_out, data, 1),
        2,
    )
    small = samples.make_frame("uniform", 10_000)
    compare_timings(
        "Leave-one-out of 10,000: all",
        make_leave_one_out_job(small, None),
        "cKDTree",
        partial(run_kdtree_leave_one_out, small, None),
        2,
    )


def benchmark_buffers():
    print_heading("Other buffers and folds")
    data = samples.make_frame("uniform", MILLION)
    compare_timings(
        "1 m buffer, 1,000,000 rows 500 m apart",
        make_split_job(data, "1 m"),
        VERDE_WITH_KDTREE,
        make_verde_job(data, 1),
        2,
    )
    wide = make_split_job(data, "167 km", 9, sg.SquareGrid("167 km"))
    compare_timings(
        "A third of the extent, 9 folds",
        wide,
        VERDE_WITH_KDTREE,
        make_verde_job(data, 167_000, 9, 167_000),
        2,
    )
    for n_splits in (2, 100):
        peer = make_verde_job(data, 3000, n_splits)
        compare_timings(
            f"{n_splits} folds, 3 km",
            make_split_job(data, "3 km", n_splits),
            VERDE_WITH_KDTREE,
            peer,
            2,
        )
    compare_leave_one_out()

    polygons = samples.make_polygons(100_000)
    folds = list(sg.Spatial(sg.KFold(10), blocks=sg.SquareGrid("20 km")).split(polygons))

    def run_strtree_buffer():
        shapes = polygons.geometry.to_numpy()
        for train, test in folds:
            near = shapely.STRtree(shapes[train]).query(shapes[test], "dwithin", 3000)[1]
            np.delete(train, near)

    compare_timings(
        "100,000 polygons, 3 km",
        make_split_job(polygons, "3 km"),
        "STRtree, folds given",
        run_strtree_buffer,
        2,
    )
    compare_timings(
        "The same in longitude and latitude", make_split_job(polygons.to_crs(4326), "3 km")
    )


def benchmark_outlines():
    print_heading("Long, overlapping and repeated outlines")
    random, world = np.random.default_rng(0), sg.SquareGrid("2000 km")
    starts = random.uniform((-160, -60), (160, 60), (100_000, 2))
    boxes = gpd.GeoSeries(shapely.box(*starts.T, *(starts + 1).T), crs=4326)
    compare_timings("100,000 one-degree boxes, 10 km", make_split_job(boxes, "10 km", blocks=world))
    ends = starts + random.uniform(-10, 10, starts.shape)
    lines = gpd.GeoSeries(shapely.linestrings(np.stack([starts, ends], axis=1)[:40_000]), crs=4326)
    compare_timings(
        "40,000 flight lines of about 800 km, 10 km", make_split_job(lines, "10 km", blocks=world)
    )

    def make_chip_job(n):
        corners = samples.CORNER + random.uniform(0, 100_000, (n, 2))
        data = gpd.GeoSeries(shapely.box(*corners.T, *(corners + 2560).T), crs=samples.CRS)
        return make_split_job(data, 0)

    def make_parcel_job(n):
        width = int(np.sqrt(n))
        corners = samples.CORNER + 100 * np.mgrid[:width, :width].reshape(2, -1).T
        along = np.linspace(0, 100 * width, n // 5)
        course = samples.CORNER + np.column_stack([along, along + 300 * np.sin(along / 100)])
        shapes = [*shapely.box(*corners.T, *(corners + 90).T), shapely.LineString(course)]
        blocks = sg.SquareGrid(n_across=10)
        return make_split_job(gpd.GeoSeries(shapes, crs=samples.CRS), "50 m", blocks=blocks)

    def make_revisit_job(n):
        stands = samples.make_polygons(n // 5).iloc[np.arange(n) // 5]
        return lambda: sg.audit(sg.make_splits(stands, sg.KFold(5)))

    for name, job in [
        ("overlapping chips, buffer=0", make_chip_job),
        ("parcels and a river, 50 m", make_parcel_job),
        ("visits to stands, audited", make_revisit_job),
    ]:
        compare_timings(
            f"100,000 {name}", job(100_000), "ours, a tenth as many", job(10_000), 1 / 15
        )


def benchmark_blocks():
    print_heading("Kinds of block: labelling 1,000,000 clustered rows")
    data = samples.make_frame("clustered", MILLION)
    degrees, xy = data.to_crs(4326), samples.make_coordinates("clustered", MILLION)

    def make_label_job(blocks, rows=data):
        return partial(blocks.label, rows)

    for grid in (sg.HexGrid("20 km"), sg.SquareGrid("20 km"), sg.Checkerboard("20 km")):
        peer = partial(verde.block_split, tuple(xy.T), spacing=20_000)
        compare_timings(type(grid).__name__, make_label_job(grid), "Verde", peer, 2)
    lon, lat = shapely.get_coordinates(degrees.geometry.array).T.copy()
    peer = partial(coordinates_to_cells, lat, lon, 5)
    compare_timings("H3Grid", make_label_job(sg.H3Grid(resolution=5), degrees), "h3ronpy", peer, 1)
    for count in (10, 100):
        labels, kmeans = sg.Clusters(count).label(data), KMeans(count, random_state=0)
        centres = (
            np.column_stack([np.bincount(labels, axis) for axis in xy.T])
            / np.bincount(labels)[:, None]
        )
        excess = np.square(xy - centres[labels]).sum() / kmeans.fit(xy).inertia_ - 1
        name = f"{count} k-means clusters (inertia {excess:+.1%})"
        compare_timings(
            name, make_label_job(sg.Clusters(count)), "KMeans", partial(kmeans.fit, xy), 2
        )
    compare_timings("100 Ward clusters", make_label_job(sg.Clusters(100, algorithm="ward")))
    regions = sg.HexGrid("20 km").polygons(data)[["geometry"]]
    compare_timings(
        f"{len(regions)} Regions",
        make_label_job(sg.Regions(regions)),
        "sjoin",
        partial(data.sjoin, regions),
        2,
    )


def benchmark_scale():
    print("\n### Ten million rows: hexagons, 10 buffered folds, coordinates in an array\n")
    print(
        "| Rows | CRS | Time | Peak MiB of the whole process |\n| --: | --- | --: | --: |",
        flush=True,
    )
    for crs in (samples.CRS, 4326):
        for n in (MILLION, 10 * MILLION):
            subprocess.run(
                [sys.executable, "-m", "benchmarks.spatial", str(n), str(crs)], check=True
            )


def measure_scale(n, crs):
    xy = samples.make_coordinates("clustered", n)
    if crs == 4326:
        xy /= 111_000
    scheme, times = sg.Spatial(sg.KFold(10), blocks=sg.HexGrid("20 km"), buffer="3 km", crs=crs), []
    for _ in range(3):
        start = time.perf_counter()
        consume_splits(sg.make_splits(xy, scheme, geometry=xy))
        times.append(time.perf_counter() - start)
    print(
        f"| {n:,} | EPSG:{crs} | {format_duration(min(times))} | {read_memory_mib('VmHWM'):,.0f} |"
    )


if __name__ == "__main__":
    measure_scale(*map(int, sys.argv[1:]))
