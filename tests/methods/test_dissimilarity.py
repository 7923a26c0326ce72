import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, cityblock, cosine, pdist, squareform
from scipy.stats import zscore
from sklearn.base import clone

import splitgeo as sg
from splitgeo.data.table import Table
from splitgeo.methods.metrics import BOOLEAN_METRICS, SCALABLE_METRICS, UNSCALED_METRICS

seeds = st.integers(0, 2**16)
OBJECTIVES = {"min": np.minimum, "sum": np.add, "mean": np.add, "max": np.maximum}


def select_by_brute_force(distances, n, starts, objective="min"):
    picks = list(starts)
    combine = OBJECTIVES[objective]
    scores = combine.reduce(distances[picks])
    while len(picks) < n:
        scores[picks] = -np.inf
        picks.append(int(scores.argmax()))
        scores = combine(scores, distances[picks[-1]])
    return picks


def find_farthest_pair(distances):
    upper = np.where(np.triu(np.ones_like(distances), 1), distances, -1)
    return list(divmod(int(upper.argmax()), len(distances)))


def compute_gower_distances(frame):
    total = present = 0
    for _, values in frame.loc[:, frame.nunique() > 1].items():
        is_present = np.outer(values.notna(), values.notna())
        if values.dtype.kind == "f":
            differences = np.abs(np.subtract.outer(*[values.to_numpy()] * 2)) / np.ptp(
                values.dropna()
            )
        else:
            differences = np.not_equal.outer(*[pd.factorize(values)[0]] * 2)
        total = total + np.where(is_present, differences, 0)
        present = present + is_present
    return np.where(present, total / np.maximum(present, 1), 1)


def build_plan(method, X, y=None, groups=None):
    return method.plan(Table.from_data(X, y, groups, only_features=True))


def test_ames_selection_equals_caret(shared, ames):
    reference = json.loads((shared / "reference/ames_picks.json").read_text())
    table = pd.read_csv(shared / "data/ames.csv")
    for objective in ("min", "sum"):
        locations = table[["Longitude", "Latitude"]]
        picks = sg.max_dissimilarity(locations, 25, start=reference["start"], objective=objective)
        assert picks.tolist() == reference[objective]
    mixed = ames[reference["gower_columns"]]
    assert sg.max_dissimilarity(mixed, 25, start=0, metric="gower").tolist() == reference["gower"]


@given(
    seeds,
    st.sampled_from([2, 7, 65, 400]),
    st.sampled_from([1, 2, 5, 60]),
    st.sampled_from([1, 2, 5, 1000]),
    st.sampled_from(["euclidean", "manhattan"]),
)
def test_ties_and_duplicates_equal_brute_force(seed, n, width, levels, metric):
    rng = np.random.default_rng(seed)
    X = rng.integers(levels, size=(n, width))[rng.integers(n, size=n)] + 1e6
    distances = cdist(X, X, metric.replace("manhattan", "cityblock"))
    starts = rng.permutation(n)[: 1 + seed % 2]
    options = {"metric": metric, "scale": False}
    for objective in OBJECTIVES:
        picks = sg.max_dissimilarity(X, n, start=starts, objective=objective, **options)
        assert picks.tolist() == select_by_brute_force(distances, n, starts, objective)
    expected = select_by_brute_force(distances, n, find_farthest_pair(distances))[: n - 1]
    assert build_plan(sg.KennardStone(1, **options), X).picks.tolist() == expected


@given(seeds, st.sampled_from([30, 500]), st.sampled_from([0, 0.02, 0.5]), st.sampled_from([2, 30]))
def test_gower_with_missing_values_equals_brute_force(seed, n, missing, width):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(9, size=(n, width)).astype(float)
    numbers[:2] = [[0], [8]]  # A range of 8 keeps the ties exact.
    frame = pd.DataFrame(np.hstack([numbers, rng.choice(list("abc"), (n, width))]))
    frame[list(range(width))] = numbers
    is_missing = rng.random(frame.shape) < missing
    is_missing[:2] = is_missing[np.arange(n), rng.integers(2 * width, size=n)] = False
    frame = frame.mask(is_missing)
    distances = compute_gower_distances(frame)
    for objective in ("min", "sum"):
        picks = sg.max_dissimilarity(frame, n, start=3, metric="gower", objective=objective)
        assert picks.tolist() == select_by_brute_force(distances, n, [3], objective)
    expected = select_by_brute_force(distances, n - 1, find_farthest_pair(distances))
    assert build_plan(sg.KennardStone(1, metric="gower"), frame).picks.tolist() == expected


@pytest.mark.parametrize("width", [2, 3, 8])
def test_deep_tree_on_a_sphere_equals_brute_force(width):
    X = np.random.default_rng(0).normal(size=(3500, width))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    distances = cdist(X, X)
    picks = build_plan(sg.KennardStone(0.5, scale=False), X).picks
    assert picks.tolist() == select_by_brute_force(distances, 1750, find_farthest_pair(distances))


@pytest.mark.parametrize(
    ("metric", "name"), [("euclidean", "seuclidean"), ("mahalanobis", "mahalanobis")]
)
def test_scaling_ignores_units_and_degenerate_columns(metric, name):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3))
    center = cdist(X, [X.mean(axis=0)], name).argmin()
    extra = X[:, :1] + X[:, 1:2] if metric == "mahalanobis" else np.zeros((300, 1))
    rescaled = np.hstack([X * [1e-9, 1, 1e12], np.full((300, 1), 0.1), extra])
    picks = sg.max_dissimilarity(rescaled, 100, metric=metric)
    assert picks.tolist() == select_by_brute_force(cdist(X, X, name), 100, [center])


def sum_root_differences(u, v):
    return np.sqrt(np.abs(u - v)).sum()


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(
    "metric",
    [
        *SCALABLE_METRICS,
        *UNSCALED_METRICS,
        *BOOLEAN_METRICS,
        "cityblock",
        "seuclidean",
        sum_root_differences,
    ],
)
def test_any_metric_equals_brute_force(metric, scale):
    rng = np.random.default_rng(5)
    X = rng.gamma(2, size=(50, 40)) * (rng.random((50, 40)) < 0.6) * np.arange(1, 41)
    transformed = zscore(X) if scale and metric not in UNSCALED_METRICS else X
    transformed = X != 0 if metric in BOOLEAN_METRICS else transformed
    distances = squareform(pdist(transformed, metric))
    options = {"metric": metric, "scale": scale}
    for objective in ("min", "sum", "max"):
        picks = sg.max_dissimilarity(X, 20, start=3, objective=objective, **options)
        assert picks.tolist() == select_by_brute_force(distances, 20, [3], objective)
    expected = select_by_brute_force(distances, 25, find_farthest_pair(distances))
    assert build_plan(sg.KennardStone(0.5, **options), X).picks.tolist() == expected
    all_drawn = build_plan(sg.OptiSim(0.5, subsample=50, **options), X).picks.tolist()
    assert all_drawn == select_by_brute_force(distances, 25, all_drawn[:1])


def test_callable_metric_equals_named_metric():
    X = np.random.default_rng(6).normal(size=(40, 3))
    for name, function in [("manhattan", cityblock), ("cosine", cosine)]:
        by_name = sg.max_dissimilarity(X, 9, metric=name)
        assert sg.max_dissimilarity(X, 9, metric=function).tolist() == by_name.tolist()
    assert by_name[0] == np.linalg.norm(zscore(X), axis=1).argmin()


def test_zero_rows_and_proportional_rows_have_distance_zero():
    counts = np.array([[0, 0], [0, 0], [3, 1], [1, 9]])
    assert sg.max_dissimilarity(counts, 4, start=0, metric="braycurtis").tolist() == [0, 2, 3, 1]
    proportions = np.vstack([np.outer(np.arange(1, 30) / 7, [0.1, 0.7, 0.3]), [9, 1, 1]])
    assert sg.max_dissimilarity(proportions, 30, start=0, metric="jensenshannon")[1] == 29


def test_splits_with_a_callable_metric_can_be_saved(ames, tmp_path):
    method = sg.KennardStone(
        features=["Lot_Area", "Year_Built"], metric=lambda u, v: max(abs(u - v))
    )
    split = sg.initial_split(ames[:40], method)
    split.to_file(tmp_path / "split.parquet")
    assert sg.read_splits(tmp_path / "split.parquet")[0].test.tolist() == split.test.tolist()
    split = sg.initial_split(ames[:40], clone(replace(method, metric=sum_root_differences)))
    assert pickle.loads(pickle.dumps(split)).test.tolist() == split.test.tolist()
    assert "metric=sum_root_differences" in repr(split)


def test_selection_equals_kennard_stone_package_with_the_same_start():
    from kennard_stone import train_test_split

    X = np.random.default_rng(2).normal(size=(400, 5))
    train = train_test_split(X, np.arange(400), test_size=0.25)[2]
    start = cdist(X, [X.mean(axis=0)], "seuclidean").argmax()
    assert set(next(sg.MaxDissimilarity(start=start).split(X))[0]) == set(train)


def test_optisim_ranges_from_random_to_max_dissimilarity():
    X = np.random.default_rng(3).random((300, 2))
    assert np.array_equal(
        build_plan(sg.OptiSim(subsample=300), X).picks, build_plan(sg.MaxDissimilarity(), X).picks
    )
    picks = [build_plan(sg.OptiSim(0.8, subsample=k), X).picks for k in (1, 5, 300)]
    spacing = [pdist(X[selection]).min() for selection in picks]
    assert spacing == sorted(spacing)
    draws = [
        build_plan(sg.OptiSim(0.5, subsample=1, random_state=s), X[:10]).picks for s in range(400)
    ]
    assert np.abs(np.bincount(np.concatenate(draws)) - 200).max() < 40


def test_optisim_enforces_min_distance_or_suggests_a_test_size():
    X = np.random.default_rng(4).random((500, 2)) * 100
    train, _ = next(sg.OptiSim(450, scale=False, min_distance=8).split(X))
    assert len(train) == 50 and pdist(X[train]).min() >= 8
    with pytest.raises(sg.InputError, match="Lower min_distance") as error:
        sg.OptiSim(scale=False, min_distance=8).split(X)
    size = int(str(error.value).rsplit("=", 1)[1].rstrip("."))
    assert len(next(sg.OptiSim(size, scale=False, min_distance=8).split(X))[1]) == size


def test_geometry_features_are_unscaled_and_accept_lengths(ames):
    plots = ames.to_crs(32615)
    xy = plots.get_coordinates().to_numpy()
    split = sg.initial_split(plots, sg.MaxDissimilarity(30, features="geometry", select="test"))
    assert set(split.test) == set(sg.max_dissimilarity(xy, 30, scale=False))
    split = sg.initial_split(ames, sg.OptiSim(2900, features="geometry", min_distance="0.5 km"))
    assert pdist(xy[split.train]).min() > 499


@given(seeds, st.floats(0.05, 0.9), st.sampled_from(["train", "test"]))
def test_each_stratum_is_split_proportionally(seed, fraction, select):
    rng = np.random.default_rng(seed)
    X = rng.random((203, 2))
    y = rng.choice(list("abcde"), 203, p=[0.5, 0.3, 0.15, 0.04, 0.01])
    plan = build_plan(sg.MaxDissimilarity(fraction, stratify=True, select=select), X, y)
    test = plan[0].test
    assert len(test) == np.ceil(fraction * 203 - 1e-9)
    for name in set(y):
        assert abs((y[test] == name).sum() - (y == name).sum() * len(test) / 203) < 1
    started = build_plan(
        sg.MaxDissimilarity(fraction, stratify=True, select=select, start=[9, 2]), X, y
    )
    assert started.picks[:2].tolist() == [9, 2]


@given(seeds, st.integers(2, 30), st.floats(0.05, 0.9))
def test_unequal_groups_are_not_split_and_test_size_counts_rows(seed, n_groups, fraction):
    rng = np.random.default_rng(seed)
    sizes = 5 + (rng.pareto(1, n_groups) * 5).astype(int).clip(max=500)
    groups = rng.permutation(np.repeat(np.arange(n_groups), sizes))
    X = rng.normal(size=(len(groups), 2))
    stratified = sg.MaxDissimilarity(fraction, stratify=2)
    for method in (sg.KennardStone(fraction), sg.OptiSim(fraction), stratified):
        train, test = next(method.split(X, X[:, 0], groups))
        assert len(train) and len(test) and not set(groups[train]) & set(groups[test])
        assert abs(len(test) - fraction * len(X)) <= sizes.max() + 1
    assert (
        build_plan(sg.MaxDissimilarity(fraction, start=7), X, groups=groups).picks[0] == groups[7]
    )


def test_tied_groups_are_ordered_by_first_row():
    plan = build_plan(sg.MaxDissimilarity(), np.zeros((4, 1)), groups=list("dcba"))
    assert plan.picks.tolist() == [3, 2, 1]


def test_splitters_clone_and_pickle():
    method = sg.OptiSim(0.2, subsample=3)
    assert repr(pickle.loads(pickle.dumps(clone(method)))) == "OptiSim(test_size=0.2, subsample=3)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 4}, "n=4 is greater than"),
        ({"n": 0}, "n=0"),
        ({"start": 3}, "start=3"),
        ({"start": [1, 1]}, "each once"),
        ({"start": [0, 1, 2]}, "at most 2 can be selected"),
        ({"metric": "cosin"}, "(?s)'cosin'.*'cosine'"),
        ({"metric": lambda u, v: u[0] - v[0] - 9, "start": 0}, "not a non-negative distance"),
        ({"X": [[1, 2], [0, 0], [3, 1]], "metric": "cosine", "scale": False}, r"nan .*\[0.0, 0.0"),
        ({"X": np.arange(1e5), "n": 50_000, "metric": np.dot}, "calls of the metric"),
        ({"metric": np.subtract}, "not a number"),
        ({"objective": "median"}, "median"),
        ({"metric": "gower", "scale": False}, "cannot take effect"),
        ({"X": pd.DataFrame({"soil": list("abc")})}, "(?s)'soil'.*gower"),
        ({"X": pd.DataFrame({"ph": [1, None, 2]})}, "(?s)'ph'.*gower"),
        ({"X": pd.DataFrame({"ph": [1, None, 2]}), "metric": "gower"}, "Every feature"),
        ({"X": pd.DataFrame({"ph": [1, np.inf, 2]}), "metric": "gower"}, "infinite"),
    ],
)
def test_invalid_input_raises(options, message):
    with pytest.raises(sg.InputError, match=message):
        sg.max_dissimilarity(**{"X": np.eye(3), "n": 2} | options)


def test_incompatible_options_raise():
    with pytest.raises(sg.InputError, match="distort"):
        sg.KennardStone(features="geometry", metric="mahalanobis")
    with pytest.raises(sg.InputError, match="min_distance"):
        sg.OptiSim(min_distance="2 km")
    with pytest.raises(sg.InputError, match="at least 2 groups"):
        sg.KennardStone().split(np.eye(4), groups=[1] * 4)
