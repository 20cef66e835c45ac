"""The neighbour graph that embeddings, spectral methods and outlier factors stand on."""

from typing import Any

from fastml._shared.metric_names import effective_metric, strategy_for
from fastml_kernels.distance.cell_index import suits_cells
from fastml_kernels.runtime.arrays import Matrix

# With fewer rows than this for each neighbour, the cells that a row probes hold most of the rows.
MIN_ROWS_PER_NEIGHBOUR = 20


def cheapest_algorithm(X: Matrix, n_neighbors: int, metric: Any) -> str:
    """Return the `algorithm` of `NearestNeighbors` that finds the graph of X soonest.

    It is "approximate", whose recall is at least 0.95, or else "auto", which is exact. The metric
    must have no parameters: "minkowski" stands for the Euclidean one.
    """
    strategy = strategy_for(*effective_metric(metric, 2, None), X.shape[1])
    has_enough_rows = X.shape[0] >= MIN_ROWS_PER_NEIGHBOUR * n_neighbors
    return "approximate" if has_enough_rows and suits_cells(strategy, X) else "auto"
