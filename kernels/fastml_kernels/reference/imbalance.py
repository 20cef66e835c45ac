"""SMOTE's synthetic samples, as convex combinations."""

import numpy as np


def interpolate(
    X: np.ndarray, starts: np.ndarray, ends: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Return (1 − fraction) · X[start] + fraction · X[end] for each pair of rows."""
    return (1 - fractions[:, None]) * X[starts] + fractions[:, None] * X[ends]
