"""Statistics of columns and their rescaling, written directly. NaN is a missing value."""

from typing import Any

import numpy as np


def summarise_columns(X: np.ndarray, sample_weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each column's weight, mean, variance, least value and greatest value."""
    found = []
    for column in X.T.astype(np.float64):
        is_present = ~np.isnan(column)
        x, w = column[is_present], sample_weight[is_present]
        mean = np.average(x, weights=w)
        found.append((w.sum(), mean, np.average((x - mean) ** 2, weights=w), x.min(), x.max()))
    return tuple(np.transpose(found))


def rescale(X: np.ndarray, rescaling: Any) -> np.ndarray:
    """Return clip((X − origin) / divisor · factor + offset, low, high)."""
    origin, divisor, factor, offset, low, high = rescaling
    return np.clip((X.astype(np.float64) - origin) / divisor * factor + offset, low, high)


def impute_medians(X: np.ndarray) -> np.ndarray:
    """Return the rows with each column's median in place of its missing values."""
    return np.where(np.isnan(X), np.nanmedian(X.astype(np.float64), axis=0), X)
