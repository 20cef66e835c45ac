"""Validating the cost matrix of cost-sensitive classification."""

from typing import Any

import numpy as np

from fastml._base.checks import finite_matrix
from fastml_kernels.runtime.arrays import Floats, dense
from fastml_kernels.runtime.capacity import require_memory


def check_costs(cost_matrix: Any, n_classes: int) -> Floats:
    """Return the matrix whose entry (i, j) is the cost of predicting class j for true class i.

    None gives the 0-1 loss.
    """
    if cost_matrix is None:
        purpose = f"The cost matrix of {n_classes:,} classes"
        require_memory(8 * n_classes**2, purpose, "The labels may be ids.")
        costs = np.ones((n_classes, n_classes))
        np.fill_diagonal(costs, 0)
        return costs
    costs = np.array(dense(finite_matrix(cost_matrix, "cost_matrix")), float)
    if costs.shape != (n_classes, n_classes):
        raise ValueError(
            f"cost_matrix has the shape {costs.shape}, but there are {n_classes} classes."
        )
    return costs
