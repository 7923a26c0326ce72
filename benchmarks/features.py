"""Dissimilarity, twinning, NNDM and kNNDM."""

from functools import partial

import fpsample
import kennard_stone
import numpy as np
import pandas as pd
import twinning

import splitgeo as sg
from benchmarks import samples
from benchmarks.timing import compare_timings, consume_splits, measure_job, print_heading


def make_normal_rows(n, width):
    return np.random.default_rng(0).normal(size=(n, width))


def make_split_job(method, X):
    return lambda: consume_splits(method.split(X))


def compare_picking(name, X, goal, heights=(5, 7, 9)):
    """Against fpsample's bucket method, in single precision, at its fastest height of tree."""
    count = len(X) // 5
    peers = [
        partial(fpsample.bucket_fps_kdline_sampling, X, count, h, start_idx=0) for h in heights
    ]
    fastest = min(peers, key=lambda peer: measure_job(peer)[0]) if peers[1:] else peers[0]
    ours = partial(sg.max_dissimilarity, X, count, start=0, scale=False)
    compare_timings(name, ours, f"fpsample, h={fastest.args[2]}", fastest, goal)


def compare_twinning(name, X, goal):
    ours = make_split_job(sg.Twinning(0.2, start=0), X)
    compare_timings(name, ours, "twinning", partial(twinning.twin, X, 5, u1=0), goal)


def benchmark_dissimilarity():
    print_heading("Dissimilarity and twinning: 20% of the rows")
    compare_picking(
        "Pick from 1,000,000 uniform points",
        samples.make_coordinates("uniform", 10**6),
        3,
        (7, 8, 9),
    )
    compare_picking(
        "Pick from 100,000 normal rows in 8-D", make_normal_rows(100_000, 8), 2, (6, 7, 8, 9)
    )
    compare_twinning("Twin 100,000 normal rows in 8-D", make_normal_rows(100_000, 8), 4)
    for name, X, goal in [
        ("7,000 rows in 8-D", make_normal_rows(7000, 8), 100),
        ("5,000 spectra of 1,000 columns", make_normal_rows(5000, 1000).cumsum(axis=1), 2),
    ]:
        peer = partial(kennard_stone.train_test_split, X, test_size=0.25)
        compare_timings(
            f"Kennard–Stone, {name}",
            make_split_job(sg.KennardStone(), X),
            "kennard-stone",
            peer,
            goal,
        )
    X = make_normal_rows(100_000, 8)
    mixed = pd.DataFrame(X[:, :4]).mask(X[:, 4:] > 2)
    mixed[["a", "b"]] = X[:, 4:6].round().astype(str)
    compare_timings(
        "Gower, 100,000 mixed rows with missing values",
        partial(sg.max_dissimilarity, mixed, 20_000, metric="gower"),
    )
    compare_timings(
        "The sum objective, 100,000 rows in 8-D",
        partial(sg.max_dissimilarity, X, 20_000, objective="sum"),
    )
    compare_timings("OptiSim, the same", make_split_job(sg.OptiSim(), X))
    peer = partial(twinning.multiplet, X, 5)
    compare_timings(
        "TwinningKFold(5), the same", make_split_job(sg.TwinningKFold(5), X), "twinning", peer, 2
    )
    X = X[:20_000]
    ours, peer = (partial(energy, X, X[::5]) for energy in (sg.energy_distance, twinning.energy))
    compare_timings("Energy distance, 20,000 rows in 8-D", ours, "twinning, 2 of 3 terms", peer, 1)


def benchmark_feature_shapes():
    print_heading("Dissimilarity and twinning on other shapes: 20% of 200,000 points")
    for shape in samples.SHAPES:
        xy = samples.make_coordinates(shape, 200_000) - samples.CORNER
        compare_picking(f"{shape}: pick", xy, 2, (6, 7, 8, 9))
        compare_twinning(f"{shape}: twin", xy, 2)


def benchmark_nndm():
    print_heading("NNDM and kNNDM as the rows grow: simulated plots, to the fifth split")
    scheme = sg.NNDM(sg.datasets.make_forest(2000).total_bounds)

    def make_fifth_split_job(n):
        plots = sg.datasets.make_forest(n, sampling="clustered")
        return lambda: sg.make_splits(plots, scheme)[4].train

    compare_timings(
        "NNDM, 10,000 rows",
        make_fifth_split_job(10_000),
        "ours, 1,000 rows",
        make_fifth_split_job(1000),
        1 / 20,
    )

    def make_layout_job(make_layout, n):
        xy = make_layout(n) - samples.CORNER
        scheme = sg.NNDM((0, 0, samples.EXTENT, samples.EXTENT), coords=(0, 1))
        return lambda: sg.make_splits(xy, scheme)[4].train

    def make_shrunk_layout(shape, scale, offset, n):
        xy = samples.make_coordinates(shape, n) - samples.CORNER
        return samples.CORNER + scale * xy + offset * samples.EXTENT

    def make_revisit_layout(n):
        return samples.make_coordinates("tight clusters", n // 10).repeat(10, axis=0)

    for name, make_layout in [
        (
            "on a grid over a quarter of the domain",
            partial(make_shrunk_layout, "pixel grid", 0.5, 0.25),
        ),
        ("at locations visited 10 times", make_revisit_layout),
        ("in one corner", partial(make_shrunk_layout, "uniform", 0.3, 0)),
    ]:
        large, small = (make_layout_job(make_layout, n) for n in (10_000, 1000))
        compare_timings(f"NNDM, 10,000 rows {name}", large, "ours, 1,000 rows", small, 1 / 15)

    def make_knndm_job(n):
        random = np.random.default_rng(1)
        names = [f"feature_{index}" for index in range(200)]
        centers = random.normal(size=(30, 200))[random.integers(30, size=n)]
        X = pd.DataFrame(centers + make_normal_rows(n, 200) / 2, columns=names)
        domain = pd.DataFrame(random.normal(size=(2000, 200)), columns=names)
        return lambda: sg.make_splits(X, sg.KNNDM(domain, 5, features=names))[4].train

    large, small = make_knndm_job(5000), make_knndm_job(500)
    compare_timings("KNNDM, 5,000 rows of 200 features", large, "ours, 500 rows", small, 1 / 12)
