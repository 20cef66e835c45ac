"""t-SNE on dense matrices of all the pairs."""

import numpy as np


def conditional_probabilities(distances: np.ndarray, perplexity: float) -> np.ndarray:
    """Return each row's Gaussian of this perplexity, by bisection. Infinite distances get zero."""
    squares = distances**2 - (distances**2).min(axis=1, keepdims=True)
    low, high = np.full((2, len(squares), 1), [[[-200.0]], [[200.0]]])
    for _ in range(60):
        log_beta = (low + high) / 2
        p = np.exp(-np.exp(log_beta) * squares)
        p /= p.sum(axis=1, keepdims=True)
        entropy = -(p * np.log(np.where(p > 0, p, 1))).sum(axis=1, keepdims=True)
        is_too_wide = entropy > np.log(perplexity)
        low, high = np.where(is_too_wide, log_beta, low), np.where(is_too_wide, high, log_beta)
    return p


def joint_probabilities(distances: np.ndarray, perplexity: float, n_neighbors: int) -> np.ndarray:
    """Return P, where each row's Gaussian covers only its nearest other rows."""
    n_samples = len(distances)
    others = np.where(np.eye(n_samples, dtype=bool), np.inf, distances)
    nearest = others.argsort(axis=1, kind="stable")[:, :n_neighbors]
    P = np.zeros((n_samples, n_samples))
    values = conditional_probabilities(np.take_along_axis(others, nearest, axis=1), perplexity)
    np.put_along_axis(P, nearest, values, axis=1)
    return (P + P.T) / (2 * n_samples)


def gradient_and_divergence(
    P: np.ndarray, points: np.ndarray, exaggeration: float = 1.0
) -> tuple[np.ndarray, float]:
    """Return the gradient for an exaggerated P, and KL(P ‖ Q)."""
    points = points.astype(float)
    dof = max(points.shape[1] - 1, 1)
    differences = [axis[:, None] - axis for axis in points.T]
    a = 1 + sum(difference**2 for difference in differences) / dof
    w = a ** (-(dof + 1) / 2) * (1 - np.eye(len(points)))
    Q = w / w.sum()
    strengths = (2 * dof + 2) / dof * (exaggeration * P - Q) / a
    gradient = np.transpose([(strengths * difference).sum(axis=1) for difference in differences])
    return gradient, float(P[P > 0] @ np.log(P[P > 0] / Q[P > 0]))


def descend(
    P: np.ndarray,
    points: np.ndarray,
    n_iter: int,
    exaggeration: float,
    learning_rate: float,
    momentum: float,
) -> np.ndarray:
    """Return the points after some steps with momentum and gains, none longer than 5."""
    velocity, gains = np.zeros(points.shape), np.ones(points.shape)
    for _ in range(n_iter):
        gradient, _ = gradient_and_divergence(P, points, exaggeration)
        gains = np.where(velocity * gradient < 0, gains + 0.2, gains * 0.8).clip(0.01)
        velocity = (momentum * velocity - learning_rate * gains * gradient).clip(-5, 5)
        points = points + velocity
    return points
