"""New rows between old ones."""

import numpy as np


def between(X: np.ndarray, starts: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each pair of rows."""
    return (1 - shares[:, None]) * X[starts] + shares[:, None] * X[ends]
