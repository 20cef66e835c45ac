"""Small supervised problems."""

import numpy as np


def noisy(n_rows, n_columns=4, n_classes=2, seed=0):
    """Return rows, classes of equal size that overlap, and the curved score behind them."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns))
    scores = X.sum(axis=1) / n_columns**0.5 + np.sin(2 * X[:, 0]) + 0.5 * random.normal(size=n_rows)
    return X, scores.argsort().argsort() * n_classes // n_rows, scores


def separable(n_rows, n_columns, margin, seed=0):
    """Return rows and signs that the unit vector along (w, b) separates by at least `margin`."""
    random = np.random.default_rng(seed)
    X, plane = random.normal(size=(n_rows, n_columns)), random.normal(size=n_columns + 1)
    plane[-1] /= 10
    distances = (X @ plane[:-1] + plane[-1]) / np.linalg.norm(plane)
    return X[abs(distances) >= margin], np.sign(distances[abs(distances) >= margin])
