import itertools

import numpy as np
import pytest
from scipy import sparse

from fastml_kernels.runtime.streams import stream
from fastml_kernels.spectral.layout import spectral_layout
from tests.spectral import graphs


def correlation(a, b):
    return abs(np.corrcoef(a, b)[0, 1])


@pytest.mark.parametrize("n_nodes", [2000, 20_000])
def test_a_path_is_unrolled(n_nodes):
    order = np.random.default_rng(0).permutation(n_nodes)
    points = spectral_layout(graphs.path(n_nodes)[order][:, order], 2, stream(0), 1)
    assert correlation(points[:, 0], np.cos(np.pi * order / n_nodes)) > 0.999
    np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], [[-1, -1], [1, 1]])


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, lambda X: X + 1.7e9])
def test_components_lie_apart_in_the_order_of_their_centroids(container):
    sizes, places = [400, 50, 50, 1, 1], [0, 30, 10, 60, 80]
    W = graphs.side_by_side(*map(graphs.path, sizes[:3]), np.zeros((2, 2)))
    X = np.outer(np.repeat(places, sizes), [1.0, 2.0])
    points = spectral_layout(W, 2, stream(0), 1, X=container(X))
    pieces = np.split(points, np.cumsum(sizes)[:-1])
    assert correlation(pieces[0][:, 0], np.arange(400)) > 0.95
    order = np.argsort([piece[:, 0].mean() for piece in pieces]).tolist()
    assert order in ([0, 2, 1, 3, 4], [4, 3, 1, 2, 0])
    for a, b in itertools.combinations(pieces, 2):
        assert (a.min(axis=0) > b.max(axis=0)).any() or (b.min(axis=0) > a.max(axis=0)).any()


@pytest.mark.parametrize("n_nodes", [1, 2, 3, 300])
@pytest.mark.parametrize("has_edges", [False, True])
def test_degenerate_graphs(n_nodes, has_edges):
    W = sparse.csr_array(np.full((n_nodes, n_nodes), float(has_edges)))
    points = spectral_layout(W, 3, stream(0), 1, X=np.ones((n_nodes, 2)))
    assert points.shape == (n_nodes, 3)
    assert abs(points).max() <= 1 + 1e-12
