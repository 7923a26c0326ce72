import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score

import splitgeo as sg
from splitgeo.data.table import Table
from splitgeo.matching.annealing import compute_cluster_sq_distances
from splitgeo.matching.brute_force import compute_cross_label_sq_distances
from splitgeo.matching.knndm_search import FoldSizeConstraints, KNNDMSearch
from splitgeo.matching.mismatch import TargetDistribution
from splitgeo.matching.prediction_task import PredictionTask

BOUNDS = (0, 0, 100, 100)
DOMAIN_POINTS = np.random.default_rng(9).uniform(0, 100, (2000, 2))


def make_clustered_points(n_rows, seed=0, n_clusters=20):
    rng = np.random.default_rng(seed)
    centers = rng.uniform(0, 100, (n_clusters, 2))
    return centers[rng.integers(n_clusters, size=n_rows)] + rng.normal(0, 2, (n_rows, 2))


def compute_mismatch(xy, pairs, domain_points=DOMAIN_POINTS):
    tested = np.concatenate([KDTree(xy[train]).query(xy[test])[0] for train, test in pairs])
    return wasserstein_distance(tested, KDTree(xy).query(domain_points)[0])


def run_published_search(scheme, xy):
    """Return the folds of the published search, with no local search or minimum fold size."""
    task = PredictionTask.from_table(Table.from_data(xy, geometry=xy), scheme.domain)
    search = KNNDMSearch(
        task, FoldSizeConstraints(scheme.n_splits, scheme.max_fold_share), None, scheme.random_state
    )
    candidates = [folds for _, folds in search.generate_candidates()] if search.is_clustered else []
    feasible = [
        folds
        for folds in candidates
        if (search.compute_fold_sizes(folds) <= search.limits[1]).all()
    ]
    best = min(feasible, key=search.compute_mismatch, default=search.random_folds)
    return [partition.to_pair() for partition in search.build_partitions(best)]


def get_row_folds(pairs):
    tests = [test for _, test in pairs]
    rows = np.concatenate(tests)
    assert sorted(rows) == list(range(len(rows)))
    return np.repeat(np.arange(len(tests)), list(map(len, tests)))[np.argsort(rows)]


@pytest.mark.parametrize(
    ("name", "block_cv"), [("nndm_300", 5817), ("clustered_1000", 4831), ("clustered_5000", 4884)]
)
def test_published_search_equals_block_cv_and_local_search_halves_it(shared, name, block_cv):
    xy = pd.read_csv(shared / f"reference/{name}.csv")[["x", "y"]].to_numpy()
    domain_points = pd.read_csv(shared / "reference/domain_points.csv").to_numpy()
    assert (
        round(
            compute_mismatch(
                xy, run_published_search(sg.KNNDM(domain_points, 5), xy), domain_points
            )
        )
        == block_cv
    )
    for seed in range(3):
        pairs = list(sg.KNNDM(domain_points, 5, random_state=seed).split(xy, geometry=xy))
        assert compute_mismatch(xy, pairs, domain_points) <= block_cv / 2
        assert all(0.1 <= len(test) / len(xy) <= 0.5 for _, test in pairs)


@given(*[st.lists(st.integers(0, 30), min_size=1, max_size=40)] * 2)
def test_mismatch_equals_scipy_wasserstein_distance(a, b):
    actual = TargetDistribution(np.array(a, float)).compute_mismatch(np.array(b, float))
    assert actual == pytest.approx(wasserstein_distance(a, b), abs=1e-9)


def test_cluster_distances_equal_brute_force():
    xy = make_clustered_points(200)
    clusters = np.arange(200) % 7
    probes = np.arange(0, 200, 9)
    expected = [cdist(xy[probes], xy[clusters == p], "sqeuclidean").min(axis=1) for p in range(7)]
    np.testing.assert_allclose(compute_cluster_sq_distances(xy.T, clusters, 7, probes).T, expected)


@given(st.integers(0, 999), st.integers(2, 12), st.integers(24, 300), st.integers(2, 30))
def test_folds_meet_size_limits_and_match_at_least_as_well_as_published(
    seed, k, n_rows, n_clusters
):
    xy = make_clustered_points(n_rows, seed, n_clusters)
    scheme = sg.KNNDM(DOMAIN_POINTS, k)
    actual_pairs = list(scheme.split(xy, geometry=xy))
    published_pairs = run_published_search(scheme, xy)
    sizes = np.bincount(get_row_folds(actual_pairs), minlength=k)
    assert n_rows // (2 * k) <= sizes.min() <= sizes.max() <= (n_rows + 1) // 2
    if min(len(test) for _, test in published_pairs) >= n_rows // (2 * k):
        assert compute_mismatch(xy, actual_pairs) <= compute_mismatch(xy, published_pairs) + 1e-9


def test_max_fold_share_is_respected_and_folds_are_seeded():
    xy = make_clustered_points(400)
    first, repeated, other = (
        get_row_folds(
            sg.KNNDM(BOUNDS, 5, max_fold_share=0.22, random_state=seed).split(xy, geometry=xy)
        )
        for seed in (0, 0, 1)
    )
    assert np.bincount(first).max() <= 88
    assert (first == repeated).all()
    assert (first != other).any()


def test_unclustered_samples_get_random_folds_and_a_note():
    plots = sg.datasets.make_forest(400, sampling="regular")
    folds = sg.make_splits(plots, sg.KNNDM(plots.total_bounds))
    assert "folds are random" in repr(folds)
    assert folds.summary()["test"].tolist() == [40] * 10


def test_note_reports_mismatch_and_degrees_use_geodesics():
    xy = make_clustered_points(300) * 1000 + (450_000, 5_000_000)
    domain_points = DOMAIN_POINTS * 1000 + (450_000, 5_000_000)
    plots, domain = (gpd.GeoSeries.from_xy(*array.T, crs=32660) for array in (xy, domain_points))
    folds = sg.make_splits(plots, sg.KNNDM(domain, 5))
    assert f"by {float(f'{compute_mismatch(xy, folds, domain_points):.3g}'):g} m" in repr(folds)
    in_degrees = sg.make_splits(plots.to_crs(4326), sg.KNNDM(domain, 5))
    assert compute_mismatch(xy, in_degrees, domain_points) < 0.1 * compute_mismatch(
        xy, sg.KFold(5).split(xy), domain_points
    )


@pytest.mark.parametrize(
    "sites", [make_clustered_points(150), DOMAIN_POINTS[:150] + 0.1], ids=["clustered", "even"]
)
def test_groups_and_locations_are_not_split(sites):
    site = np.random.default_rng(0).integers(150, size=900)
    for groups in (None, site // 2):
        folds = get_row_folds(sg.KNNDM(BOUNDS, 5).split(site, groups=groups, geometry=sites[site]))
        assert (pd.Series(folds).groupby(site if groups is None else groups).nunique() == 1).all()


def test_location_larger_than_a_fold_warns():
    xy = np.vstack([make_clustered_points(100), np.full((3000, 2), 50)])
    with pytest.warns(sg.SplitWarning, match="too uneven"):
        folds = get_row_folds(sg.KNNDM(BOUNDS, 4).split(xy, geometry=xy))
    assert len(set(folds[100:])) == 1
    assert len(set(folds)) == 4


def test_focus_matches_the_presences_and_distributes_both_classes():
    presences = make_clustered_points(200)
    xy = np.vstack([presences, DOMAIN_POINTS + 0.3])
    y = np.repeat(["seen", "background"], [200, 2000])
    focused, plain = (
        get_row_folds(sg.KNNDM(DOMAIN_POINTS, 5, focus=focus).split(xy, y, geometry=xy))
        for focus in ("seen", None)
    )
    actual = [
        compute_mismatch(presences, [(f[:200] != k, f[:200] == k) for k in range(5)])
        for f in (focused, plain)
    ]
    assert actual[0] < 0.25 * actual[1]
    assert np.bincount(focused[:200]).min() >= 20
    assert np.bincount(focused).min() >= 220


def test_line_samples_and_a_disjoint_domain_are_noted():
    xy = make_clustered_points(60)
    lines = gpd.GeoSeries(shapely.linestrings(np.stack([xy, xy + 0.1], axis=1)))
    with pytest.warns(sg.SplitWarning, match="holds none"):
        text = repr(sg.make_splits(lines, sg.KNNDM((200, 0, 300, 100), 3)))
    assert "holds none" in text
    assert "interior point" in text


def test_nested_cross_validation():
    table = pd.DataFrame(make_clustered_points(150), columns=["x", "y"])
    scheme = sg.KNNDM(shapely.box(*BOUNDS), 3, coords=("x", "y"))
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 1e9]}, cv=scheme)
    assert cross_val_score(search, table, table.sum(axis=1), cv=scheme).min() > 0.99


def test_invalid_input_raises():
    for call, message in [
        (lambda: sg.KNNDM(BOUNDS, 1), "n_splits=1"),
        (lambda: sg.KNNDM(BOUNDS, 3, max_fold_share=0.3), "at least 1/3"),
        (lambda: sg.KNNDM(BOUNDS).split(range(20), geometry=np.full((20, 2), 5)), "has 1 place"),
        (
            lambda: sg.KNNDM(BOUNDS, focus=1).split(DOMAIN_POINTS, geometry=DOMAIN_POINTS),
            "y was not given",
        ),
    ]:
        with pytest.raises(sg.InputError, match=message):
            call()


@given(st.integers(0, 999), st.integers(2, 8), st.integers(1, 12))
@settings(max_examples=15)
def test_stratify_puts_each_class_in_as_many_folds_as_possible(seed, k, n_rare):
    xy = make_clustered_points(200, seed)
    y = np.where(xy[:, 0] < 30, "west", "east")
    y[np.argsort(cdist(xy[:1], xy)[0])[:n_rare]] = "rare"
    pairs = list(sg.KNNDM(DOMAIN_POINTS, k, stratify=True).split(xy, y, geometry=xy))
    fold = get_row_folds(pairs)
    for name, count in zip(*np.unique(y, return_counts=True), strict=True):
        assert len(set(fold[y == name])) == min(k, count)
    random_pairs = list(sg.KFold(k).split(xy))
    assert compute_mismatch(xy, pairs) < compute_mismatch(xy, random_pairs) / 2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [0.1, 0.3, 120])
def test_a_holdout_has_its_size_and_matches_the_domain(seed, size):
    xy = make_clustered_points(600, seed, 40)
    split = sg.initial_split(xy, sg.KNNDM(DOMAIN_POINTS, test_size=size), geometry=xy)
    assert len(split.test) == pytest.approx(size if size > 1 else size * 600, rel=0.1)
    assert len(split.train) + len(split.test) == 600
    assert compute_mismatch(xy, [split]) < compute_mismatch(xy, sg.Holdout(size).split(xy)) / 3


def test_test_size_with_n_splits_raises():
    with pytest.raises(sg.InputError, match="one or the other"):
        sg.KNNDM(DOMAIN_POINTS, 5, test_size=0.2)


def test_cross_label_distances_equal_the_distance_matrix():
    rng = np.random.default_rng(0)
    points = rng.integers(3, size=(300, 20)).astype(float)
    labelings = rng.integers([[1], [2], [50]], size=(3, 300)).astype(np.int32)
    queries = rng.permutation(300)[:200]
    is_other = labelings[:, queries, None] != labelings[:, None, :]
    expected = np.where(is_other, cdist(points[queries], points, "sqeuclidean"), np.inf).min(axis=2)
    actual = compute_cross_label_sq_distances(points.T.copy(), labelings, queries)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("n_test", [None, 30])
def test_brute_force_and_the_tree_give_the_same_folds(n_test):
    rng = np.random.default_rng(0)
    names = list("abcdefghijkl")
    X = rng.normal(size=(15, 12))[rng.integers(15, size=120)] + rng.normal(0, 0.3, (120, 12))
    table = Table.from_data(pd.DataFrame(X, columns=names), None, np.arange(120) // 2, None)
    domain = pd.DataFrame(rng.normal(size=(100, 12)), columns=names)
    task = PredictionTask.from_table(table, domain, features=names)
    constraints = FoldSizeConstraints(2, 1, n_test) if n_test else FoldSizeConstraints(4, 0.5)
    search = KNNDMSearch(task, constraints, None, 0)
    assert search.is_high_dimensional
    assert search.is_clustered
    folds = search.find_best_folds()
    distances = np.sort(search.compute_test_distances(folds))
    search.is_high_dimensional = False
    np.testing.assert_array_equal(folds, search.find_best_folds())
    np.testing.assert_allclose(distances, np.sort(search.compute_test_distances(folds)))
