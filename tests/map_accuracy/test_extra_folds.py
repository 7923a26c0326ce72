import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.stats import wasserstein_distance
from sklearn.dummy import DummyRegressor

import splitgeo as sg
from splitgeo.geo.locations import Locations
from splitgeo.map_accuracy.extra_folds import MIN_MISMATCH_REDUCTION, build_extra_run
from splitgeo.map_accuracy.validation_runs import ValidationRun

CELLS = np.random.default_rng(99).uniform(0, 100, (2000, 2))


def simulate_clusters(row_count, cluster_count, spread):
    rng = np.random.default_rng(row_count + cluster_count)
    centers = rng.uniform(0, 100, (cluster_count, 2))
    offsets = rng.normal(0, spread, (row_count, 2))
    return centers[rng.integers(cluster_count, size=row_count)] + offsets


def build_extra_pairs(xy, groups=None):
    cv = sg.make_splits(xy, sg.KFold(5), geometry=xy, groups=groups)
    result = sg.evaluate(DummyRegressor(), xy, xy.sum(axis=1), cv=cv)
    user_run = ValidationRun.from_out_of_fold(result._out_of_fold)
    run = build_extra_run(user_run, np.arange(len(xy)), Locations(CELLS))
    return [run.state.get_source_partition(index).to_pair() for index in run.split_indices]


@pytest.mark.parametrize(
    ("row_count", "cluster_count", "spread"), [(300, 30, 2), (3000, 14, 2), (15_000, 300, 0.7)]
)
def test_extra_folds_match_the_domain_distances(row_count, cluster_count, spread):
    xy = simulate_clusters(row_count, cluster_count, spread)
    pairs = build_extra_pairs(xy)
    test_distances = [KDTree(xy[train]).query(xy[test])[0] for train, test in pairs]
    domain_roots = np.sqrt(KDTree(xy).query(CELLS)[0])
    mismatch = wasserstein_distance(np.sqrt(np.concatenate(test_distances)), domain_roots)
    assert mismatch / domain_roots.mean() < MIN_MISMATCH_REDUCTION


@pytest.mark.parametrize("group_count", [None, 7])
def test_extra_folds_do_not_depend_on_the_row_order(group_count):
    xy = simulate_clusters(1500, 30, 2)
    rng = np.random.default_rng(0)
    groups = None if group_count is None else rng.integers(group_count, size=len(xy))
    order = rng.permutation(len(xy))
    expected = [[set(rows) for rows in pair] for pair in build_extra_pairs(xy, groups)]
    shuffled_pairs = build_extra_pairs(xy[order], None if groups is None else groups[order])
    assert [[set(order[rows]) for rows in pair] for pair in shuffled_pairs] == expected
