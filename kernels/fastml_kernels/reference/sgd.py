"""Stochastic gradient descent with nothing lazy, its losses, and linear support vector regression.

The last column of X is the intercept's, and a classifier's y is ±1.
"""

from collections.abc import Callable

import numpy as np


def loss_gradient(name: str, y: float, f: float, epsilon: float) -> float:
    """Return ∂loss(y, f)/∂f."""
    excess = np.sign(f - y) * max(0, abs(f - y) - epsilon)
    return {
        "hinge": -y * (y * f <= 1),
        "perceptron": -y * (y * f <= 0),
        "squared_hinge": -2 * y * max(0, 1 - y * f),
        "modified_huber": -2 * y * np.clip(1 - y * f, 0, 2),
        "log_loss": -y * (1 - np.tanh(y * f / 2)) / 2,
        "squared_error": f - y,
        "huber": np.clip(f - y, -epsilon, epsilon),
        "epsilon_insensitive": np.sign(excess),
        "squared_epsilon_insensitive": 2 * excess,
    }[name]


def sgd(
    X: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray,
    gradient: Callable[[float, float], float],
    rates: np.ndarray,
    l2: float,
    l1: float,
) -> np.ndarray:
    """Return (w, b) after each step, taking the rows in order.

    After a step, w takes what it can of the cumulative L1 penalty that is still due.
    """
    params, path = np.zeros(X.shape[1]), np.empty(X.shape)
    coef = params[:-1]
    cumulative_l1, applied_l1 = 0.0, np.zeros(len(coef))
    for i, eta in enumerate(rates):
        step = -eta * sample_weight[i] * gradient(y[i], X[i] @ params)
        coef *= 1 - eta * l2
        params += step * X[i]
        applied_l1 *= 1 - eta * l2
        cumulative_l1 = cumulative_l1 * (1 - eta * l2) + eta * l1
        signs = np.sign(coef)
        change = signs * np.maximum(0, abs(coef) - (cumulative_l1 + signs * applied_l1)) - coef
        coef += change
        applied_l1 += change
        path[i] = params
    return path


def svr_objective(
    X: np.ndarray, y: np.ndarray, C: np.ndarray, epsilon: float, power: int, params: np.ndarray
) -> float:
    """Return ½·‖params‖² + Σ C·max(0, |f − y| − ε)^power."""
    return params @ params / 2 + C @ np.maximum(0, abs(X @ params - y) - epsilon) ** power


def svr_program(
    X: np.ndarray, y: np.ndarray, C: np.ndarray, epsilon: float, power: int
) -> tuple[np.ndarray, ...]:
    """Return the `quadratic_program` in (params, ξ), with ξ ≥ ±(f − y) − ε and ξ ≥ 0."""
    (n_samples, n_unknowns), slacks = X.shape, np.eye(len(X))
    return (
        np.r_[np.ones(n_unknowns), 2 * C if power == 2 else np.zeros(n_samples)],
        np.r_[np.zeros(n_unknowns), C if power == 1 else np.zeros(n_samples)],
        np.block([[X, slacks], [-X, slacks], [np.zeros(X.shape), slacks]]),
        np.r_[y - epsilon, -y - epsilon, np.zeros(n_samples)],
    )
