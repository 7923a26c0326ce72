import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

import splitgeo as sg
from splitgeo.data.strata import find_focus_rows
from tests.brute_force import make_plots, to_lists


def get_row_folds(pairs, n):
    folds = np.empty(n, dtype=int)
    for fold, (_, test) in enumerate(pairs):
        folds[test] = fold
    return folds


def test_customers_are_stratified_by_segment(shared):
    customers = pd.read_csv(shared / "data" / "customers.csv")
    split = sg.initial_split(customers, sg.Holdout(0.2, stratify=True), y="segment")
    assert split.test_data.groupby("segment").size().tolist() == [40, 50, 40, 70]
    assert split.train_data.groupby("segment").size().tolist() == [160, 200, 160, 280]
    folds = sg.make_splits(customers, sg.KFold(10, stratify=True), y="segment")
    assert set(folds.summary()["train"]) == {900}


def test_ames_quintiles(ames):
    split = sg.initial_split(ames, sg.Holdout(0.25, stratify=True), y="Sale_Price")
    tested = (split.roles == "test").groupby(pd.qcut(ames["Sale_Price"], 5), observed=True)
    assert (abs(tested.sum() - tested.size() / 4) <= 1).all()
    assert split.summary()["strata"].item().startswith("5 quantile bins")


@given(st.lists(st.integers(1, 60), min_size=2, max_size=8), st.integers(2, 7), st.integers(0, 99))
def test_rows_are_stratified_to_within_one(sizes, n_splits, seed):
    y = np.repeat(np.arange(len(sizes)), sizes).astype(str)
    if len(y) <= n_splits:
        return
    folds = get_row_folds(sg.KFold(n_splits, stratify=True, random_state=seed).split(y, y), len(y))
    table = pd.crosstab(folds, y)
    assert np.ptp(table.to_numpy(), axis=0).max() <= 1
    assert np.ptp(table.sum(axis=1)) <= 1
    _, test = next(sg.Holdout(n_splits, stratify=True, random_state=seed).split(y, y))
    assert len(test) == n_splits
    counts = np.bincount(y[test].astype(int), minlength=len(sizes))
    assert (abs(counts - np.array(sizes) * n_splits / len(y)) <= 1).all()


@given(
    st.lists(st.sampled_from([1, 2, 3, 50, 2000]), min_size=4, max_size=30),
    st.sampled_from(["balanced", "random", "systematic"]),
)
def test_unequal_groups_never_leave_a_subset_empty(sizes, assign):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    for method in (sg.KFold(4, assign=assign), sg.Holdout(0.2, validation_size=0.2, assign=assign)):
        summary = sg.make_splits(groups, method, groups=groups).summary()
        assert (summary[["train", "test"]] > 0).all(axis=None)
        assert (summary["test_share"] == summary["test"] / len(groups)).all()
    assert summary["validation"].item() > 0


def test_test_size_counts_rows_not_groups():
    groups = np.repeat(np.arange(44), [500] * 4 + [10] * 40)
    assert len(sg.initial_split(groups, sg.Holdout(0.25), groups=groups).test) == 600


def test_folds_are_at_least_as_balanced_as_scikit_learn():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(300), random.geometric(0.03, 300))
    y = (random.random(len(groups)) < random.beta(0.5, 1, 300)[groups]).astype(int)

    def compute_imbalance(splitter):
        table = pd.crosstab(get_row_folds(splitter.split(y, y, groups), len(y)), y)
        return np.ptp(table.to_numpy(), axis=0).max(), np.ptp(table.sum(axis=1))

    assert np.less_equal(
        compute_imbalance(sg.KFold(10, stratify=True)), compute_imbalance(StratifiedGroupKFold(10))
    ).all()
    assert compute_imbalance(sg.KFold(10))[1] <= max(compute_imbalance(GroupKFold(10))[1], 1)


@pytest.mark.parametrize("assign", ["balanced", "random"])
@pytest.mark.parametrize("n_groups", [None, 40, 3000])
def test_rare_class_is_distributed_across_folds(n_groups, assign):
    y = np.zeros(10_000, dtype=int)
    y[::1429] = 1
    groups = n_groups and np.arange(10_000) * n_groups // 10_000
    summary = sg.make_splits(
        y, sg.KFold(10, stratify=True, assign=assign), y=y, groups=groups
    ).summary()
    assert summary["absent_from_test"].value_counts().to_dict() == {"": 7, "1": 3}


@pytest.mark.parametrize(
    ("y", "stratify", "description"),
    [
        (np.arange(1000) % 100 < 3, True, "2 classes"),
        ((np.arange(1000) % 100 < 3).astype(float), True, "2 classes"),
        (np.arange(1000) % 15 * 10, True, "15 classes"),
        (np.arange(1000) % 15, 3, "3 quantile bins"),
        (np.arange(1000) % 50, "classes", "50 classes"),
        (np.arange(1000) % 50, True, "5 quantile bins"),
        (np.maximum(np.arange(1000) - 600.5, 0), True, "3 quantile bins (= 0;"),
    ],
)
def test_target_is_stratified_as_classes_or_bins(y, stratify, description):
    assert description in repr(sg.make_splits(y, sg.KFold(2, stratify=stratify), y=y))


@pytest.mark.parametrize("stratify", [False, True])
def test_repeats_of_a_balanced_scheme_differ(stratify):
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), random.geometric(0.05, 100))
    y = random.integers(2, size=len(groups))
    pairs = list(sg.KFold(5, n_repeats=4, stratify=stratify).split(y, y, groups))
    assignments = [get_row_folds(pairs[first : first + 5], len(y)) for first in range(0, 20, 5)]
    assert max(adjusted_rand_score(a, b) for a, b in itertools.combinations(assignments, 2)) < 0.2
    few = np.repeat(np.arange(6), [1, 2, 3, 4, 5, 6])
    tests = [tuple(test) for _, test in sg.Holdout(n_repeats=5).split(few, groups=few)]
    assert len(set(tests)) == 5


def test_many_repeats_of_few_groups_do_not_converge_to_one_split():
    groups = np.repeat(np.arange(10), [70, 61, 83, 90, 55, 76, 68, 99, 47, 64])
    tests = [tuple(test) for _, test in sg.Holdout(0.2, n_repeats=100).split(groups, groups=groups)]
    assert max(map(tests.count, tests)) <= 6


@given(st.lists(st.integers(1, 200), min_size=7, max_size=7))
def test_balance_of_few_groups_equals_brute_force(sizes):
    groups = np.repeat(np.arange(7), sizes)
    assignments = np.array(list(itertools.product(range(3), repeat=7)))
    totals = np.stack([(assignments == fold) @ sizes for fold in range(3)], axis=1)
    test_sizes = [len(test) for _, test in sg.KFold(3).split(groups, groups=groups)]
    assert np.var(test_sizes) == pytest.approx(totals[totals.all(axis=1)].var(axis=1).min())


def test_holdout_tests_any_class_and_trains_on_all():
    y = np.append(np.repeat(np.arange(20), 3), 20)
    pairs = list(sg.Holdout(0.2, stratify=True, n_repeats=40).split(y, y))
    assert {label for _, test in pairs for label in y[test]} == set(range(20))
    assert all(len(set(y[train])) == 21 for train, _ in pairs)


def test_systematic_follows_sorted_values():
    groups = ["d", "a", "c", "b"]
    assert to_lists(sg.KFold(2, assign="systematic").split(groups, groups=groups))[0][1] == [1, 2]


def test_three_way_split_hides_its_test_rows_from_scikit_learn():
    method = sg.Holdout(0.2, validation_size=30)
    split = sg.initial_split(range(100), method)
    assert [len(split.train), len(split.validation), len(split.test)] == [50, 30, 20]
    assert (
        to_lists(split.split()) == to_lists([split]) == to_lists([(split.train, split.validation)])
    )


def test_random_state_none_draws_one_seed():
    method = sg.KFold(3, random_state=None)
    assert to_lists(method.split(range(30))) == to_lists(method.split(range(30)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.KFold(1), "n_splits=1"),
        (lambda: sg.KFold(2.5), "integer of at least 2"),
        (lambda: sg.Holdout(1.0), "test_size=1.0"),
        (lambda: sg.Holdout(stratify="forested"), r"use stratify=\['forested'\]"),
        (lambda: sg.KFold(2, assign="even"), "balanced"),
        (lambda: sg.KFold(2, n_repeats=2, assign="systematic"), "assignment is deterministic"),
        (lambda: sg.KFold(3, n_repeats=2).split(range(3)), "all be the same"),
        (lambda: sg.KFold(5).split(range(4), groups=list("aabb")), "5 groups, but the data has 2"),
        (lambda: sg.Holdout(0.6, validation_size=0.4).split(range(10)), "none to train on"),
        (lambda: sg.Holdout().split([1]), "none to train on"),
        (lambda: sg.LeaveOneOut().split([]), "no rows"),
        (lambda: sg.KFold(2, stratify=True).split(range(4)), "y was not given"),
        (lambda: sg.KFold(2, stratify=True).split(range(4), [1] * 4), "single stratum"),
        (
            lambda: sg.KFold(2, stratify=True).split(range(4), [0, 1, None, None]),
            "missing in 2 rows",
        ),
        (lambda: sg.KFold(2, stratify=True).split(range(3), [0.5, 1, np.nan]), "missing in 1 row"),
        (lambda: sg.KFold(2).split(range(3), groups=["a", "b", None]), "missing in 1 row"),
        (lambda: sg.Twinning(features=["a", "geometry"]).split(make_plots()), "geometry column"),
        (lambda: sg.make_splits(range(9), StratifiedGroupKFold(2)), "y was not given"),
        (lambda: sg.Grouped(sg.KFold(2)).split(range(4)), "given no groups"),
        (lambda: sg.KFold(2).split(range(200_000_000)), "limit"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("n_groups", [None, 300])
def test_several_columns_are_each_balanced(n_groups):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "species": rng.choice(list("abcdef"), 2000, p=[0.5, 0.2, 0.15, 0.1, 0.04, 0.01]),
            "region": rng.integers(12, size=2000),
            "wet": rng.random(2000) < 0.1,
        }
    )
    groups = None if n_groups is None else rng.integers(n_groups, size=2000)
    for method in sg.KFold(5, stratify=list(data)), sg.Holdout(0.2, stratify=list(data)):
        for split in sg.make_splits(data, method, groups=groups):
            for name, values in data.items():
                deviation = (
                    split.test_data[name]
                    .value_counts()
                    .sub(values.value_counts() / 5, fill_value=0)
                )
                assert deviation.abs().max() <= (1 if groups is None else 4)


def test_leave_one_out_can_test_presences_alone():
    xy = np.random.default_rng(0).uniform(0, 100, (120, 2))
    present = np.arange(120) % 7 == 0
    scheme = sg.Spatial(sg.LeaveOneOut(focus=1), buffer=15)
    splits = sg.make_splits(xy, scheme, y=present.astype(int), geometry=xy)
    assert [split.test.tolist() for split in splits] == [[row] for row in np.flatnonzero(present)]
    for split in splits:
        far = np.linalg.norm(xy - xy[split.test], axis=1) > 15
        np.testing.assert_array_equal(split.train, np.flatnonzero(far))


@pytest.mark.parametrize("blocks", [sg.HexGrid("25 km"), sg.SquareGrid("1 km"), sg.Clusters(5)])
@pytest.mark.parametrize(
    ("function", "method"), [(sg.make_splits, "KFold(10)"), (sg.initial_split, "Holdout()")]
)
def test_blocks_passed_as_a_splitter_show_the_correct_call(function, method, blocks):
    with pytest.raises(TypeError, match="is not a splitter") as error:
        function(sg.datasets.make_forest(20), blocks)
    assert f"Spatial({method}, blocks={blocks!r})" in str(error.value)


def test_focus_selects_one_class():
    for y in (pd.Series(["b", "a", "b"], dtype="category"), np.array(["b", "a", "b"])):
        assert find_focus_rows(y, "b").tolist() == [0, 2]
    assert find_focus_rows(np.array([True, False]), 0).tolist() == [1]
    assert find_focus_rows(None, None) is None
    invalid_cases = [
        (None, 1, "not given"),
        (np.ones(2), "1", "from 1.0"),
        (np.ones(2), [1], "one class"),
    ]
    for y, focus, message in [*invalid_cases, (np.array([1, np.nan]), 1, "missing")]:
        with pytest.raises(sg.InputError, match=message):
            find_focus_rows(y, focus)
