"""The neighbour graph that embeddings, spectral methods and outlier factors stand on."""

from typing import Any

from fastml_kernels.runtime.arrays import Matrix


def cheapest_algorithm(X: Matrix, n_neighbors: int, metric: Any) -> str:
    """Return the `algorithm` of `NearestNeighbors` that finds the graph of X soonest."""
    return "auto"
