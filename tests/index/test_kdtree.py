import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from splitgeo.index.kdtree import build_tree
from splitgeo.index.radius_search import KEPT, UNDECIDED, compute_greedy_cover, query_radius
from splitgeo.index.search import PointSets, get_set_mask

point_clouds = st.builds(
    lambda seed, dimensions, n, digits, exponent: (
        np.random.default_rng(seed).normal(size=(dimensions, n)) ** exponent
    ).round(digits),
    st.integers(0, 999),
    st.integers(1, 6),
    st.integers(1, 1500),
    st.sampled_from([-1, 0, 9]),
    st.sampled_from([1, 15]),
)


@given(point_clouds, st.integers(1, 40))
def test_nodes_have_tight_bounding_boxes(cloud, leaf_size):
    tree = build_tree(cloud, leaf_size)
    assert sorted(tree.order) == list(range(cloud.shape[1]))
    assert (tree.points == cloud[:, tree.order]).all()
    for node, child in enumerate(tree.left):
        node_points = tree.points[:, tree.start[node] : tree.stop[node]]
        assert (node_points.min(axis=1) == tree.low[node]).all()
        assert (node_points.max(axis=1) == tree.high[node]).all()
        assert (child == 0) == (node_points.shape[1] <= leaf_size)


@given(point_clouds)
def test_nearest_and_next_nearest_equal_brute_force(cloud):
    queries = cloud[:, :20] + 0.25
    sq_distances = cdist(queries.T, cloud.T, "sqeuclidean")
    sets = PointSets(build_tree(cloud, 8))
    rows, sq_nearest = sets.find_nearest(queries)
    np.testing.assert_allclose(sq_nearest, sq_distances.min(axis=1))
    np.testing.assert_allclose(sq_nearest, sq_distances[np.arange(len(rows)), rows])
    sq_floors = sq_nearest * (1 + 1e-9)
    expected = np.where(sq_distances > sq_floors[:, None], sq_distances, np.inf).min(axis=1)
    np.testing.assert_allclose(sets.find_nearest(queries, min_sq_distance=sq_floors)[1], expected)


@given(point_clouds, st.sampled_from([0.0, 1.0, 2.0, 1e9]))
def test_radius_searches_equal_brute_force(cloud, sq_radius):
    tree = build_tree(cloud, 8)
    centers = cloud[:, :20].round()
    sq_distances = cdist(centers.T, cloud.T, "sqeuclidean")
    indices, offsets, actual = query_radius(tree, centers, sq_radius)
    for row, start, stop in zip(sq_distances, offsets, offsets[1:], strict=False):
        assert sorted(indices[start:stop]) == np.flatnonzero(row <= sq_radius).tolist()
        np.testing.assert_allclose(actual[start:stop], row[indices[start:stop]])
    masks = get_set_mask(np.arange(cloud.shape[1]) % 3)
    is_queried = masks[:20, None] & masks != 0
    expected = np.flatnonzero((is_queried & (sq_distances <= sq_radius)).any(axis=0))
    assert (
        PointSets(tree, masks).find_within(centers, masks[:20], sq_radius).tolist()
        == expected.tolist()
    )


@given(point_clouds, st.sampled_from([0.0, 1.0, 3.0]))
def test_greedy_cover_is_separated_and_maximal(cloud, inner):
    states = compute_greedy_cover(build_tree(cloud, 8), inner, inner + 1)
    distances = cdist(cloud.T, cloud.T[states == KEPT])
    assert ((distances[states == KEPT] <= inner + 1).sum(axis=1) == 1).all()
    assert (distances.min(axis=1) <= inner + 1).all()
    assert ((distances.min(axis=1) > inner) == (states == UNDECIDED)).all()
