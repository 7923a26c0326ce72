"""Methods that need no geometry, against scikit-learn's."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn import model_selection

import splitgeo as sg
from benchmarks.timing import compare_timings, consume_splits, print_heading


def make_split_job(splitter, *arguments):
    return lambda: consume_splits(splitter.split(*arguments))


def compare_splitters(name, ours, peer, *arguments, goal=1):
    compare_timings(
        name,
        make_split_job(ours, *arguments),
        type(peer).__name__,
        make_split_job(peer, *arguments),
        goal,
    )


def benchmark_folds():
    print_heading("Plain, stratified and grouped splits, through `split`")
    shuffled = {"shuffle": True, "random_state": 0}
    for n in (1000, 10_000, 1_000_000):
        random = np.random.default_rng(0)
        X, goal = np.zeros((n, 1)), 1 if n > 1000 else None
        groups = (n // 50 * random.random(n) ** 2).astype(int)
        y = (random.random(n) < random.random(n // 50)[groups]).astype(int)
        compare_splitters(
            f"10 folds, {n:,} rows",
            sg.KFold(10),
            model_selection.KFold(10, **shuffled),
            X,
            goal=goal,
        )
        stratified = sg.KFold(10, stratify=True)
        compare_splitters(
            "stratified",
            stratified,
            model_selection.StratifiedKFold(10, **shuffled),
            X,
            y,
            goal=goal,
        )
        compare_splitters(
            "grouped", sg.KFold(10), model_selection.GroupKFold(10), X, None, groups, goal=goal
        )
        peer, name = model_selection.StratifiedGroupKFold(10), "stratified and grouped"
        if n == 1_000_000:
            spreads = [
                compute_class_imbalance(splitter, y, groups) for splitter in (stratified, peer)
            ]
            name, goal = f"{name} (class counts differ by {spreads[0]} against {spreads[1]})", 10
        compare_splitters(name, stratified, peer, X, y, groups, goal=goal)
    peer = model_selection.StratifiedShuffleSplit(1, test_size=0.25, random_state=0)
    compare_splitters("Stratified holdout", sg.Holdout(stratify=True), peer, X, y)
    compare_splitters(
        "Time slices",
        sg.TimeSlices(100_000, 100_000, step=100_000),
        model_selection.TimeSeriesSplit(9),
        X,
        goal=None,
    )
    compare_timings(
        "Time holdout", make_split_job(sg.TimeHoldout(time="t"), pd.DataFrame({"t": groups}))
    )

    def draw_sorted():
        for _ in range(10):
            counts = np.bincount(random.integers(n, size=n), minlength=n)
            yield np.repeat(np.arange(n), counts), np.flatnonzero(counts == 0)

    def draw_unsorted():
        for _ in range(10):
            train = random.integers(n, size=n)
            yield train, np.flatnonzero(np.bincount(train, minlength=n) == 0)

    resamples = make_split_job(sg.Bootstrap(10), X)
    compare_timings(
        "10 bootstrap resamples", resamples, "numpy", lambda: consume_splits(draw_sorted()), 1
    )
    compare_timings(
        "the same", resamples, "numpy, unsorted", lambda: consume_splits(draw_unsorted())
    )
    few = groups[:10_000] % 12
    compare_splitters(
        "12 groups, 10,000 rows",
        sg.KFold(10),
        model_selection.GroupKFold(10),
        X[:10_000],
        None,
        few,
    )
    compare_splitters(
        "Leave-one-out, 10,000 rows", sg.LeaveOneOut(), model_selection.LeaveOneOut(), X[:10_000]
    )


def compute_class_imbalance(splitter, y, groups):
    counts = [np.bincount(y[test]) for _, test in splitter.split(y, y, groups)]
    return np.ptp(counts, axis=0).max()


def benchmark_thinning():
    print_heading("Thinning a million clustered records")
    random = np.random.default_rng(0)
    lonlat = random.uniform(0, 20, (500, 2))[random.integers(500, size=1_000_000)]
    lonlat += random.normal(0, 0.1, lonlat.shape)
    species = random.integers(1000, size=len(lonlat))
    for distance in ("10 m", "1 km", "50 km"):
        compare_timings(f"To {distance}, in degrees", partial(sg.thin, lonlat, distance, crs=4326))
    compare_timings(
        "To 1 km, by 1,000 species", partial(sg.thin, lonlat, "1 km", groups=species, crs=4326)
    )
    metres = 2e4 * lonlat + (3e5, 5e6)
    compare_timings("To 200 m, in UTM", partial(sg.thin, metres, "200 m", crs=32610))
