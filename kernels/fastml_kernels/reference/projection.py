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


def kernel_components(X: np.ndarray, gamma: float, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the centred RBF kernel matrix's top k eigenvalues and projector (Zhou, 10.4)."""
    K = np.exp(-gamma * np.square(X[:, None] - X).sum(axis=2))
    H = np.eye(len(X)) - 1 / len(X)
    values, vectors = np.linalg.eigh(H @ K @ H)
    return values[::-1][:k], vectors[:, -k:] @ vectors[:, -k:].T


def trailing_product(A: np.ndarray, v: np.ndarray, first: int) -> np.ndarray:
    """Return S[first:, first:] @ v[first:], for the symmetric S that has A's upper triangle."""
    symmetric = np.triu(A) + np.triu(A, 1).T
    return symmetric[first:, first:] @ v[first:]


def nca_loss(X: np.ndarray, labels: np.ndarray, A: np.ndarray) -> tuple[float, np.ndarray]:
    """Return −Σᵢ pᵢ, and its gradient 2·A·Σᵢⱼ pᵢⱼ·([yⱼ = yᵢ] − pᵢ)·xᵢⱼ·xᵢⱼᵀ (Zhou, 10.6)."""
    loss = 0.0
    gradient = np.zeros_like(A)
    for i in range(len(X)):
        differences = np.delete(X[i] - X, i, axis=0)
        is_same = np.delete(labels == labels[i], i)
        projected = differences @ A.T
        distances = np.square(projected).sum(axis=1)
        p = np.exp(distances.min() - distances)
        p /= p.sum()
        loss -= p[is_same].sum()
        gradient += 2 * projected.T * (p * (is_same - p[is_same].sum())) @ differences
    return loss, gradient
