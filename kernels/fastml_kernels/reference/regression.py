"""Least squares and logistic regression by their definitions, with every row in one matrix."""

import numpy as np


def least_squares(X: np.ndarray, Y: np.ndarray, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Return the coefficients of minimum norm, with a free intercept, by the pseudo-inverse."""
    Z, T = ((A - weights @ A / weights.sum()) * np.sqrt(weights)[:, None] for A in (X, Y))
    inverse = np.linalg.pinv(np.vstack([Z, ridge**0.5 * np.eye(X.shape[1])]), 1e-11)
    return inverse[:, : len(X)] @ T


def elastic_net(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, l1: float, l2: float
) -> np.ndarray:
    """Return the coefficients, with a free intercept, by gradient steps and soft thresholds."""
    Z, t = (((A - weights @ A / weights.sum()).T * np.sqrt(weights)).T for A in (X, y))
    w, steepest = np.zeros(X.shape[1]), np.linalg.norm(Z, 2) ** 2 + l2
    for _ in range(int(30 * steepest / l2)):
        pulls = steepest * w - (Z @ w - t) @ Z - l2 * w
        w = (pulls - pulls.clip(-l1, l1)) / steepest
    return w


def terms(name: str, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a loss of outputs f and targets ±1, and its first two derivatives."""
    if name == "squared":
        return (f - y) ** 2 / 2, f - y, np.ones(len(f))
    odds = np.exp(-y * f)
    if name == "exponential":
        return odds, -y * odds, odds
    return np.log1p(odds), -y * odds / (1 + odds), odds / (1 + odds) ** 2


def logistic(X: np.ndarray, labels: np.ndarray, weights: np.ndarray, l2: float) -> np.ndarray:
    """Return the probabilities at the optimum of a line for each class, by damped Newton steps."""
    A, true = np.column_stack([X, np.ones(len(X))]), np.eye(labels.max() + 1)[labels]
    W, ridges = np.zeros((true.shape[1], A.shape[1])), np.append(np.full(X.shape[1], l2), 0)
    for damping in np.minimum(1, np.arange(1, 25) / 10):
        P = np.exp(A @ W.T)
        P /= P.sum(axis=1, keepdims=True)
        mixed = weights[:, None, None] * P[:, None] * (np.eye(len(W)) - P[:, :, None])
        hessian = np.block([[A.T * h @ A for h in line] for line in mixed.T])
        hessian += np.diag(np.tile(ridges, len(W)))
        gradient = (P - true).T * weights @ A + ridges * W
        W -= damping * np.linalg.lstsq(hessian, gradient.ravel(), 1e-12)[0].reshape(W.shape)
    return P
