"""Graphs with known difficulties."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


def path(n_nodes):
    return sparse.diags_array([np.ones(n_nodes - 1)] * 2, offsets=[-1, 1], format="csr")


def ring(n_nodes):
    """Every eigenvalue but the first comes twice."""
    offsets = [1 - n_nodes, -1, 1, n_nodes - 1]
    return sparse.diags_array([1.0] * 4, offsets=offsets, shape=(n_nodes, n_nodes), format="csr")


def grid(side):
    return sparse.kronsum(path(side), path(side), format="csr")


def rough_grid(side):
    """The weights range over six orders of magnitude, as an image's do."""
    upper = sparse.triu(grid(side), format="csr")
    upper.data = 10 ** np.random.default_rng(0).uniform(-6, 0, upper.nnz)
    return upper + upper.T


def star(n_nodes):
    """All the eigenvalues but two are 1."""
    spokes = sparse.csr_array(np.outer(np.arange(n_nodes) == 0, np.arange(n_nodes) > 0) * 1.0)
    return spokes + spokes.T


def expander(n_nodes):
    edges = sparse.random_array((n_nodes, n_nodes), density=8 / n_nodes, format="csr", rng=0)
    return edges + edges.T + ring(n_nodes)


def points(n_rows, n_columns=2):
    return np.random.default_rng(0).random((n_rows, n_columns)) * (1 + np.arange(n_columns))


def rbf(X, gamma):
    return np.exp(-gamma * cdist(X, X, "sqeuclidean"))


def side_by_side(*graphs):
    return sparse.csr_array(sparse.block_diag(graphs))
