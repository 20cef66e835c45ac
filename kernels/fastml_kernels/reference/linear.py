"""Linear models by their definitions, with every row in one matrix.

For the perceptron and the SVMs, the last column of X is the intercept's, and y is ±1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np


def _centred(A: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    """Return √sample_weight·(A − its weighted mean)."""
    return ((A - sample_weight @ A / sample_weight.sum()).T * np.sqrt(sample_weight)).T


def least_squares(
    X: np.ndarray, Y: np.ndarray, sample_weight: np.ndarray, ridge: float
) -> np.ndarray:
    """Return the coefficients of minimum norm, with a free intercept, by the pseudo-inverse."""
    Z, T = _centred(X, sample_weight), _centred(Y, sample_weight)
    inverse = np.linalg.pinv(np.vstack([Z, ridge**0.5 * np.eye(X.shape[1])]), 1e-11)
    return inverse[:, : len(X)] @ T


def leave_one_out(
    X: np.ndarray, Y: np.ndarray, sample_weight: np.ndarray, ridge: float
) -> np.ndarray:
    """Return each row's residuals under the ridge regression of all the other rows."""
    residuals = np.empty(Y.shape)
    for i in range(len(X)):
        weights = np.where(np.arange(len(X)) == i, 0, sample_weight)
        errors = Y - X @ least_squares(X, Y, weights, ridge)
        residuals[i] = errors[i] - weights @ errors / weights.sum()  # the mean is the intercept
    return residuals


def soft_threshold(x: float, threshold: float) -> float:
    """Return x moved towards zero by the threshold, but not past it."""
    return np.sign(x) * max(abs(x) - threshold, 0)


def elastic_net(
    X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray, l1: float, l2: float
) -> np.ndarray:
    """Return the coefficients, with a free intercept, by cyclic coordinate descent.

    wⱼ ← soft_threshold(zⱼ·(the residual without feature j), l1) / (‖zⱼ‖² + l2)
    """
    Z, residual = _centred(X, sample_weight), _centred(y, sample_weight)
    w = np.zeros(X.shape[1])
    for _ in range(10_000):
        before = w.copy()
        for j, z in enumerate(Z.T):
            residual += w[j] * z
            shrunk = soft_threshold(z @ residual, l1)
            w[j] = shrunk / (z @ z + l2) if shrunk else 0
            residual -= w[j] * z
        if abs(w - before).max() <= 1e-13 * abs(w).max():
            break
    return w


def terms(name: str, y: np.ndarray, f: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a loss of outputs f and targets ±1, and its first two derivatives."""
    if name == "squared":
        return (f - y) ** 2 / 2, f - y, np.ones(len(f))
    odds = np.exp(-y * f)
    if name == "exponential":
        return odds, -y * odds, odds
    return np.log1p(odds), -y * odds / (1 + odds), odds / (1 + odds) ** 2


def logistic(X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, l2: float) -> np.ndarray:
    """Return the probabilities at the softmax model's optimum, by damped Newton steps."""
    A, one_hot = np.column_stack([X, np.ones(len(X))]), np.eye(labels.max() + 1)[labels]
    W = np.zeros((one_hot.shape[1], A.shape[1]))
    ridges = np.append(np.full(X.shape[1], l2), 0)
    for step_length in np.minimum(1, np.arange(1, 25) / 10):
        P = np.exp(A @ W.T)
        P /= P.sum(axis=1, keepdims=True)
        covariances = sample_weight[:, None, None] * P[:, None] * (np.eye(len(W)) - P[:, :, None])
        hessian = np.block([[A.T * h @ A for h in of_class] for of_class in covariances.T])
        hessian += np.diag(np.tile(ridges, len(W)))
        gradient = (P - one_hot).T * sample_weight @ A + ridges * W
        W -= step_length * np.linalg.lstsq(hessian, gradient.ravel(), 1e-12)[0].reshape(W.shape)
    return P


def perceptron(
    X: np.ndarray, y: np.ndarray, n_epochs: int, l2: float = 0, l1: float = 0
) -> np.ndarray:
    """Return (w, b) after taking the rows in order, with a learning rate of 1 (Li, 2.3.1).

    After each row, w shrinks by the fraction `l2`, and takes what it can of the cumulative L1
    penalty that is still due.
    """
    params = np.zeros(X.shape[1])
    coef = params[:-1]
    cumulative_l1, applied_l1 = 0.0, np.zeros(len(coef))
    for i in np.tile(np.arange(len(y)), n_epochs):
        is_mistake = y[i] * (X[i] @ params) <= 0
        coef *= 1 - l2
        applied_l1 *= 1 - l2
        cumulative_l1 = cumulative_l1 * (1 - l2) + l1
        if is_mistake:
            params += y[i] * X[i]
        signs = np.sign(coef)
        change = signs * np.maximum(0, abs(coef) - (cumulative_l1 + signs * applied_l1)) - coef
        coef += change
        applied_l1 += change
    return params


def svc_objective(
    X: np.ndarray, y: np.ndarray, C: np.ndarray, params: np.ndarray, is_squared: bool, is_l1: bool
) -> float:
    """Return the penalty plus Σ C·loss."""
    hinges = np.maximum(0, 1 - y * (X @ params))
    penalty = np.abs(params).sum() if is_l1 else params @ params / 2
    return penalty + C @ (hinges**2 if is_squared else hinges)


def quadratic_program(
    quadratic: np.ndarray, linear: np.ndarray, A: np.ndarray, lower_bounds: np.ndarray
) -> np.ndarray:
    """Minimise ½·Σ quadratic·x² + linear·x with A·x ≥ lower_bounds, by an interior-point method."""
    x, slack, duals = np.zeros(len(linear)), np.ones(len(A)), np.ones(len(A))
    for _ in range(200):
        duality_gap, residual = slack @ duals, A @ x - lower_bounds - slack
        if duality_gap < 1e-9 and np.abs(residual).max() < 1e-9:
            break
        centring = (0.1 * duality_gap / len(A) - duals * residual) / slack
        system = np.diag(quadratic + 1e-12) + A.T * (duals / slack) @ A
        step = np.linalg.solve(system, centring @ A - quadratic * x - linear)
        slack_step = A @ step + residual
        dual_step = centring - duals - duals / slack * (A @ step)
        length = 1 / max(1, -1.01 * min((slack_step / slack).min(), (dual_step / duals).min()))
        x, slack, duals = x + length * step, slack + length * slack_step, duals + length * dual_step
    return x


def svc(X: np.ndarray, y: np.ndarray, C: np.ndarray, is_squared: bool, is_l1: bool) -> np.ndarray:
    """Return the params of least `svc_objective`, with slacks ξ ≥ 1 − y·f and ξ ≥ 0 (Li, 7.2.1).

    Under the L1 penalty the params are u − v, where neither is negative.
    """
    A = y[:, None] * (np.hstack([X, -X]) if is_l1 else X)
    n_samples, n_unknowns = A.shape
    ones, zeros = np.ones(n_unknowns), np.zeros(n_unknowns)
    non_negative = np.eye(n_unknowns + n_samples)[0 if is_l1 else n_unknowns :]
    x = quadratic_program(
        quadratic=np.r_[zeros if is_l1 else ones, 2 * C if is_squared else np.zeros(n_samples)],
        linear=np.r_[ones if is_l1 else zeros, np.zeros(n_samples) if is_squared else C],
        A=np.vstack([np.hstack([A, np.eye(n_samples)]), non_negative]),
        lower_bounds=np.r_[np.ones(n_samples), np.zeros(len(non_negative))],
    )
    return np.subtract(*x[:n_unknowns].reshape(2, -1)) if is_l1 else x[:n_unknowns]


def crammer_singer_objective(
    X: np.ndarray, labels: np.ndarray, C: np.ndarray, W: np.ndarray
) -> float:
    """Return ½·‖W‖² + Σ C·max(0, 1 + the highest other class's output − the row's own)."""
    outputs, is_own = X @ W.T, labels[:, None] == np.arange(len(W))
    return (W**2).sum() / 2 + C @ ((outputs + ~is_own).max(axis=1) - outputs[is_own])


def crammer_singer(X: np.ndarray, labels: np.ndarray, C: np.ndarray) -> np.ndarray:
    """Return the W of least objective, with slacks ξ ≥ 1 − (own output − another's) and ξ ≥ 0."""
    one_hot, n_samples = np.eye(labels.max() + 1), len(X)
    n_unknowns = len(one_hot) * X.shape[1]
    rows, others = np.divmod(np.arange(n_samples * len(one_hot)), len(one_hot))
    margins = (one_hot[labels[rows]] - one_hot[others])[:, :, None] * X[rows, None]
    x = quadratic_program(
        quadratic=np.r_[np.ones(n_unknowns), np.zeros(n_samples)],
        linear=np.r_[np.zeros(n_unknowns), C],
        A=np.hstack([margins.reshape(-1, n_unknowns), np.eye(n_samples)[rows]]),
        lower_bounds=np.where(labels[rows] == others, 0.0, 1.0),
    )
    return x[:n_unknowns].reshape(len(one_hot), -1)


def newton_passes(
    X: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray,
    formula: Callable[..., Any],
    coef: np.ndarray,
    length: float,
    slack: float,
) -> tuple[Any, ...]:
    """Return what Newton's method asks about a step from zero to `coef`, under a pointwise loss.

    That is the loss and gradient at its end; the Hessian's change, in the rows where that is above
    the fraction `slack`; and the loss's two derivatives in the step length, at `length`.
    """
    step = X @ coef
    _, _, first_hessians = formula(y, 0 * step)
    values, gradients, hessians = formula(y, step)
    changes = hessians - first_hessians
    changes[abs(changes) <= slack * hessians] = 0
    _, slopes, curvatures = formula(y, length * step)
    return (
        sample_weight @ values,
        (sample_weight * gradients) @ X,
        X.T * (sample_weight * changes) @ X,
        np.array([sample_weight @ (slopes * step), sample_weight @ (curvatures * step**2)]),
    )
