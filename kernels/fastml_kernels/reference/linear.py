"""Linear classifiers by their definitions. The last column of X is the intercept's."""

import numpy as np


def perceptron(
    X: np.ndarray, y: np.ndarray, n_passes: int, l2: float = 0, l1: float = 0
) -> np.ndarray:
    """Return (w, b) after taking the rows in order, with a learning rate of 1 (Li, 2.3.1).

    After each row, w shrinks by the share `l2`, and each weight pays what it can of its L1 debt.
    """
    point, debt, paid = np.zeros(X.shape[1]), 0.0, np.zeros(X.shape[1] - 1)
    for i in np.tile(np.arange(len(y)), n_passes):
        is_wrong = y[i] * (X[i] @ point) <= 0
        point[:-1], debt, paid = point[:-1] * (1 - l2), debt * (1 - l2) + l1, paid * (1 - l2)
        point += is_wrong * y[i] * X[i]
        signs = np.sign(point[:-1])
        change = signs * np.maximum(0, np.abs(point[:-1]) - (debt + signs * paid)) - point[:-1]
        point[:-1], paid = point[:-1] + change, paid + change
    return point


def svc_objective(
    X: np.ndarray, y: np.ndarray, C: np.ndarray, point: np.ndarray, is_squared: bool, is_l1: bool
) -> float:
    """Return the penalty plus Σ C·loss."""
    shortfalls = np.maximum(0, 1 - y * (X @ point))
    penalty = np.abs(point).sum() if is_l1 else point @ point / 2
    return penalty + C @ shortfalls ** (1 + is_squared)


def svc(X: np.ndarray, y: np.ndarray, C: np.ndarray, is_squared: bool, is_l1: bool) -> np.ndarray:
    """Return the point of least `svc_objective`, by Chambolle and Pock's primal-dual steps."""
    A = y[:, None] * X
    rate = 1 / np.linalg.norm(A, 2)
    point, alpha = np.zeros(X.shape[1]), np.zeros(len(y))
    for _ in range(1_000_000):
        moved = point + rate * (alpha @ A)
        new = np.sign(moved) * np.maximum(0, np.abs(moved) - rate) if is_l1 else moved / (1 + rate)
        raised = np.maximum(0, alpha + rate * (1 - A @ (2 * new - point)))
        raised = raised / (1 + rate / (2 * C)) if is_squared else np.minimum(raised, C)
        if max(np.abs(new - point).max(), np.abs(raised - alpha).max()) < 1e-8 * rate:
            break
        point, alpha = new, raised
    return point


def crammer_singer_objective(
    X: np.ndarray, labels: np.ndarray, C: np.ndarray, W: np.ndarray
) -> float:
    """Return ½·|W|² plus Σ C·(how far the worst rival is from trailing the row's class by 1)."""
    outputs, is_own = X @ W.T, labels[:, None] == np.arange(len(W))
    return (W**2).sum() / 2 + C @ ((outputs + ~is_own).max(axis=1) - outputs[is_own])


def crammer_singer(X: np.ndarray, labels: np.ndarray, C: np.ndarray) -> np.ndarray:
    """Return the W of least objective, likewise. A row's α shares its C among the classes."""
    is_own = labels[:, None] == np.arange(labels.max() + 1)
    rate, own = 1 / np.linalg.norm(X, 2), C[:, None] * is_own
    W, alpha = np.zeros((is_own.shape[1], X.shape[1])), own
    for _ in range(1_000_000):
        new = (W + rate * (own - alpha).T @ X) / (1 + rate)
        raised = alpha + rate * (X @ (2 * new - W).T + ~is_own)
        sums = -np.sort(-raised, axis=1).cumsum(axis=1) - C[:, None]
        levels = (sums / np.arange(1, len(W) + 1)).max(axis=1, keepdims=True)
        raised = np.maximum(0, raised - levels)
        if max(np.abs(new - W).max(), np.abs(raised - alpha).max()) < 1e-8 * rate:
            break
        W, alpha = new, raised
    return W
