"""The pruned search for the distances of lattice nodes, against the full distance matrix."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from splitgeo.plotting.buffer_zone import NodeGroups


@pytest.mark.parametrize("dimension_count", [2, 3])
@pytest.mark.parametrize("node_count", [1, 8, 2003])
def test_node_distances_match_brute_force(dimension_count, node_count):
    rng = np.random.default_rng(0)
    nodes = rng.normal(size=(dimension_count, node_count)).cumsum(axis=1)
    sources = nodes[:, ::150] + rng.normal(size=(dimension_count, 1))
    nodes[0, rng.random(node_count) < 0.1] = np.nan
    expected = np.fmin(cdist(nodes.T, sources.T).min(axis=1), 3.0)
    actual = NodeGroups.from_nodes(nodes).compute_distances(sources, 3.0)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
