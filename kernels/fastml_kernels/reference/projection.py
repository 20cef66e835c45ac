"""Projections from the textbook's matrices."""

import numpy as np


def principal_components(X: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first k singular values of the centred rows, and the projector on their span."""
    _, singular_values, components = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    return singular_values[:k], components[:k].T @ components[:k]


def fisher_ratios(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the eigenvalues of Sw⁻¹·Sb that may be above zero, from the largest (Zhou, 3.4)."""
    means = np.array([X[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
    within, between = X - means[labels], means[labels] - X.mean(axis=0)
    values = np.linalg.eigvals(np.linalg.solve(within.T @ within, between.T @ between))
    return np.sort(values.real)[::-1][: len(means) - 1]


def guttman_transform(
    dissimilarities: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Return B·points / n, the points' stress, and the sum of their pairs' squared distances."""
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    ratios = dissimilarities / np.where(distances > 0, distances, np.inf)
    B = np.diag(ratios.sum(axis=1)) - ratios
    return (
        B @ points / len(B),
        ((distances - dissimilarities) ** 2).sum() / 2,
        (distances**2).sum() / 2,
    )
