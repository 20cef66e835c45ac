"""The truncated SVD, and NMF's two solvers."""

import numpy as np


def randomised_svd(
    X: np.ndarray, start: np.ndarray, k: int, n_iter: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return k singular values of a tall X, and its approximation, by subspace iteration."""
    Q = np.linalg.qr(X @ start).Q
    for _ in range(n_iter):
        Q = np.linalg.qr(X @ np.linalg.qr(X.T @ Q).Q).Q
    U, values, Vt = np.linalg.svd(Q.T @ X, full_matrices=False)
    return values[:k], Q @ U[:, :k] * values[:k] @ Vt[:k]


def coordinate_sweep(
    X: np.ndarray, W: np.ndarray, H: np.ndarray, l1: float = 0, l2: float = 0
) -> np.ndarray:
    """Return W after each of its columns in turn has minimised the penalised squared error."""
    W = W.copy()
    for t, part in enumerate(H):
        left_for_it = X - W @ H + np.outer(W[:, t], part)
        if curvature := part @ part + l2:
            W[:, t] = np.maximum((left_for_it @ part - l1) / curvature, 0)
    return W


def multiplicative_step(
    X: np.ndarray, W: np.ndarray, H: np.ndarray, beta: float, l1: float = 0, l2: float = 0
) -> np.ndarray:
    """Return W times the ratio of the gradient's negative part to its positive one, to a power."""
    Y = np.maximum(W @ H, 1e-30)
    exponent = 1 / (2 - beta) if beta < 1 else 1 / max(1, beta - 1)
    negative, positive = (X * Y ** (beta - 2)) @ H.T, Y ** (beta - 1) @ H.T + l1 + l2 * W
    return W * (negative / positive) ** exponent


def beta_divergence(X: np.ndarray, Y: np.ndarray, beta: float) -> float:
    """Return the sum of the divergences of Y's entries from X's."""
    if beta == 2:
        return float(((X - Y) ** 2).sum() / 2)
    x, y = X[X > 0], Y[X > 0]
    if beta == 1:
        return float((x * np.log(x / y)).sum() - X.sum() + Y.sum())
    if beta == 0:
        return float((x / y - np.log(x / y) - 1).sum())
    total = (x**beta).sum() + (beta - 1) * (Y**beta).sum() - beta * (x * y ** (beta - 1)).sum()
    return float(total / (beta * (beta - 1)))
