"""A graph's Laplacian, its aggregates and its lowest eigenpairs, from dense matrices."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def laplacian(W: Floats) -> Floats:
    """Return L = D − W, without the edges from a node to itself."""
    W = W.astype(np.float64) - np.diag(np.diag(W))
    return np.diag(W.sum(axis=1)) - W


def contract(W: Floats, labels: NDArray[np.int64]) -> Floats:
    """Return the total weight between each two groups of nodes."""
    membership = np.eye(labels.max() + 1)[labels]
    totals = membership.T @ W @ membership
    return totals - np.diag(np.diag(totals))


def subgraph(W: Floats, nodes: NDArray[np.int32]) -> Floats:
    """Return the weights among some nodes, in their order."""
    return W[np.ix_(nodes, nodes)]


def lowest_eigenpairs(W: Floats, n_vectors: int, normalised: bool = True) -> tuple[Floats, Floats]:
    """Return the lowest solutions of L·u = λ·M·u, with uᵀ·M·u = 1. M is D or the identity."""
    L = laplacian(W)
    roots = np.sqrt(np.diag(L) if normalised else np.ones(len(L)))
    values, vectors = np.linalg.eigh(L / np.outer(roots, roots))
    return values[:n_vectors], vectors[:, :n_vectors] / roots[:, None]
