"""The passes over data, written directly. A code of −1 is a missing value."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def contingency_table(
    codes: np.ndarray, cardinalities: Any, sample_weight: np.ndarray, columns: Sequence[int]
) -> np.ndarray:
    """Return the total weight of each combination of these columns' codes."""
    counts = np.zeros([cardinalities[j] for j in columns])
    selected = codes[:, columns]
    is_complete = (selected >= 0).all(axis=1)
    np.add.at(counts, tuple(selected[is_complete].T), sample_weight[is_complete])
    return counts


def max_abs(values: np.ndarray) -> float:
    """Return the largest absolute value that is not NaN."""
    return float(np.nanmax(np.abs(values), initial=0))
