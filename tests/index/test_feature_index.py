import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from splitgeo.index.feature_index import FeatureIndex


@given(
    st.integers(0, 999),
    st.sampled_from([1, 2, 70, 900]),
    st.sampled_from([1, 3, 8, 20, 43]),
    st.sampled_from([0, 1, 4]),
    st.sampled_from([1, 3]),
    st.sampled_from([0.0, 1e7, 1e39]),
)
def test_equals_brute_force_with_ties_and_outliers(seed, n_points, n_features, digits, k, outlier):
    rng = np.random.default_rng(seed)
    points, queries = (
        (rng.normal(size=(count, n_features)) * 4**digits).round() for count in (n_points, 150)
    )
    queries[:5] = points[0]
    queries[7, 0] = outlier
    points[-1, 0] += 1e6 * (seed % 3 == 0)
    points, queries = (array + 2**25 * (seed % 2) for array in (points, queries))
    distances = cdist(queries, points)
    radius = float(np.quantile(distances, seed % 5 / 5, method="lower"))
    index = pickle.loads(pickle.dumps(FeatureIndex(points)))
    result = index.query(queries, k)
    padded = np.pad(distances, [(0, 0), (0, k)], constant_values=np.inf)
    for actual in (result.distances, np.take_along_axis(padded, result.rows, 1)):
        np.testing.assert_allclose(actual, np.sort(padded)[:, :k], rtol=1e-15)
    assert all(len(set(rows[:n_points])) == min(k, n_points) for rows in result.rows)
    assert (index.query(queries, k, radius).n_within == (distances <= radius).sum(axis=1)).all()


def test_empty_queries_and_default_radius():
    index = FeatureIndex(np.eye(3))
    assert index.query(np.empty((0, 3)), k=2).distances.shape == (0, 2)
    assert index.query(np.eye(3)).n_within.tolist() == [0, 0, 0]
    assert index.query(np.eye(3), radius=np.inf).n_within.tolist() == [3, 3, 3]
