import numpy as np
import pandas as pd
import pytest
import twinning
from hypothesis import given
from hypothesis import strategies as st

import splitgeo as sg
from splitgeo.methods.metrics import build_numeric_points
from splitgeo.methods.twinning import select_twin

seeds = st.integers(0, 2**16)


def select_by_brute_force(X, r, current):
    def sort_by_distance(row, remaining):
        return remaining[np.argsort(((X[remaining] - X[row]) ** 2).sum(axis=1), kind="stable")]

    remaining = np.arange(len(X))
    small = [current]
    while len(remaining) > r:
        neighbors = sort_by_distance(current, remaining[remaining != current])
        remaining = np.sort(neighbors[r - 1 :])
        current = sort_by_distance(neighbors[r - 2], remaining)[0]
        small.append(current)
    return sorted(small)


@pytest.mark.parametrize(
    ("n", "width", "r"), [(10, 1, 2), (1003, 3, 5), (9000, 2, 3), (6000, 8, 4), (5000, 4, 100)]
)
def test_selection_equals_twinning_package(n, width, r):
    X = np.random.default_rng(n).normal(size=(n, width)) * np.arange(1, width + 1)
    _, test = next(sg.Twinning(1 / r, start=7).split(X))
    assert test.tolist() == sorted(twinning.twin(X, r, u1=7))


@given(seeds, st.sampled_from([5, 70, 600, 4200]), st.integers(2, 50), st.sampled_from([1, 3, 40]))
def test_ties_and_duplicates_equal_brute_force(seed, n, r, levels):
    X = np.random.default_rng(seed).integers(levels, size=(n, 2)).astype(float)
    is_small = select_twin(
        build_numeric_points(X, scale=False), np.ones(n, int), -(-n // r), float(r), seed % n
    )
    assert np.flatnonzero(is_small).tolist() == select_by_brute_force(X, r, seed % n)


@given(seeds, st.integers(20, 400), st.floats(0.01, 0.94))
def test_test_size_is_exact(seed, n, fraction):
    X = np.random.default_rng(seed).random((n, 2))
    count = int(np.ceil(fraction * n - 1e-9))
    for size in (fraction, count):
        assert len(next(sg.Twinning(size).split(X))[1]) == count


@pytest.mark.parametrize("method", [sg.Twinning(0.37), sg.Twinning(0.7), sg.TwinningKFold(5)])
def test_twins_have_lower_energy_distance_than_random_subsets(method):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 2))).assign(soil=rng.choice(list("abc"), 900))
    for _, test in method.split(X):
        random_distances = [
            sg.energy_distance(X, rng.permutation(900)[: len(test)]) for _ in range(5)
        ]
        assert sg.energy_distance(X, test) < np.mean(random_distances) / 2


@given(seeds, st.integers(2, 12), st.integers(0, 100))
def test_folds_of_rows_are_even(seed, k, extra):
    X = np.random.default_rng(seed).random((k + extra, 2))
    tests = [test for _, test in sg.TwinningKFold(k).split(X)]
    assert sorted(np.concatenate(tests)) == list(range(len(X)))
    assert len(tests) == k and np.ptp([len(test) for test in tests]) <= 1


@given(seeds, st.integers(2, 40), st.floats(0.05, 0.9))
def test_unequal_groups_are_not_split_and_no_subset_is_empty(seed, n_groups, fraction):
    rng = np.random.default_rng(seed)
    sizes = 5 + (rng.pareto(1, n_groups) * 5).astype(int).clip(max=500)
    groups = rng.permutation(np.repeat(np.arange(n_groups), sizes))
    X = rng.normal(size=(len(groups), 2))
    holdout = next(sg.Twinning(fraction).split(X, groups=groups))
    assert abs(len(holdout[1]) - fraction * len(X)) <= sizes.max() + 1
    for train, test in [holdout, *sg.TwinningKFold(min(7, n_groups)).split(X, groups=groups)]:
        assert len(train) and len(test) and not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize(
    ("method", "X", "message"),
    [
        (sg.Twinning(start=4), np.eye(4), "start=4"),
        (sg.Twinning(), pd.DataFrame({"ph": [1, 2, None]}), "'ph' is missing"),
        (sg.Twinning(), pd.DataFrame({"soil": ["a", "b", None]}), "'soil' is missing"),
        (sg.Twinning(), pd.DataFrame({"id": map(str, range(1001))}), "categories of 'id'"),
        (sg.TwinningKFold(5), np.eye(4), "n_splits=4"),
    ],
)
def test_invalid_input_raises(method, X, message):
    with pytest.raises(sg.InputError, match=message):
        method.split(X)
