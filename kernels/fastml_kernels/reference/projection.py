"""Projections from the textbook's matrices."""

import numpy as np


def principal_axes(X: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first k singular values of the centred rows, and the projector on their axes."""
    _, singular, lines = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    return singular[:k], lines[:k].T @ lines[:k]


def scatter_ratios(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the eigenvalues of Sw⁻¹·Sb that may be above zero, from the largest (Zhou, 3.4)."""
    means = np.array([X[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
    within, between = X - means[labels], means[labels] - X.mean(axis=0)
    values = np.linalg.eigvals(np.linalg.solve(within.T @ within, between.T @ between))
    return np.sort(values.real)[::-1][: len(means) - 1]


def guttman(wanted: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Return B·points / n, the points' stress, and their pairs' squared distances in all."""
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    ratios = wanted / np.where(distances > 0, distances, np.inf)
    B = np.diag(ratios.sum(axis=1)) - ratios
    return B @ points / len(B), ((distances - wanted) ** 2).sum() / 2, (distances**2).sum() / 2
