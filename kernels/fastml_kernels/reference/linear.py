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


def quadratic_program(
    squares: np.ndarray, prices: np.ndarray, A: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """Minimise ½·Σ squares·x² + prices·x such that A·x ≥ least, by an interior-point method."""
    x, slack, duals = np.zeros(len(prices)), np.ones(len(A)), np.ones(len(A))
    for _ in range(200):
        gap, missing = slack @ duals, A @ x - least - slack
        if gap < 1e-9 and np.abs(missing).max() < 1e-9:
            break
        pull = (0.1 * gap / len(A) - duals * missing) / slack
        system = np.diag(squares + 1e-12) + A.T * (duals / slack) @ A
        step = np.linalg.solve(system, pull @ A - squares * x - prices)
        slack_step, dual_step = A @ step + missing, pull - duals - duals / slack * (A @ step)
        length = 1 / max(1, -1.01 * min((slack_step / slack).min(), (dual_step / duals).min()))
        x, slack, duals = x + length * step, slack + length * slack_step, duals + length * dual_step
    return x


def svc(X: np.ndarray, y: np.ndarray, C: np.ndarray, is_squared: bool, is_l1: bool) -> np.ndarray:
    """Return the point of least `svc_objective`, with slacks ξ ≥ 1 − y·f and ξ ≥ 0 (Li, 7.2.1).

    Under the L1 penalty the point is u − v, where neither is negative.
    """
    A = y[:, None] * (np.hstack([X, -X]) if is_l1 else X)
    n_rows, ones = len(y), np.ones(A.shape[1])
    positive = np.eye(len(ones) + n_rows)[0 if is_l1 else len(ones) :]
    x = quadratic_program(
        np.r_[ones * (not is_l1), 2 * C * is_squared],
        np.r_[ones * is_l1, C * (not is_squared)],
        np.vstack([np.hstack([A, np.eye(n_rows)]), positive]),
        np.r_[np.ones(n_rows), np.zeros(len(positive))],
    )
    return np.subtract(*x[: len(ones)].reshape(2, -1)) if is_l1 else x[: len(ones)]


def crammer_singer_objective(
    X: np.ndarray, labels: np.ndarray, C: np.ndarray, W: np.ndarray
) -> float:
    """Return ½·|W|² plus Σ C·(how far the worst rival is from trailing the row's class by 1)."""
    outputs, is_own = X @ W.T, labels[:, None] == np.arange(len(W))
    return (W**2).sum() / 2 + C @ ((outputs + ~is_own).max(axis=1) - outputs[is_own])


def crammer_singer(X: np.ndarray, labels: np.ndarray, C: np.ndarray) -> np.ndarray:
    """Return the W of least objective, with slacks ξ ≥ 1 − (own output − rival's) and ξ ≥ 0."""
    classes, n_rows = np.eye(labels.max() + 1), len(X)
    size = len(classes) * X.shape[1]
    rows, rivals = np.divmod(np.arange(n_rows * len(classes)), len(classes))
    leads = (classes[labels[rows]] - classes[rivals])[:, :, None] * X[rows, None]
    x = quadratic_program(
        np.r_[np.ones(size), np.zeros(n_rows)],
        np.r_[np.zeros(size), C],
        np.hstack([leads.reshape(-1, size), np.eye(n_rows)[rows]]),
        1.0 * (labels[rows] != rivals),
    )
    return x[:size].reshape(len(classes), -1)
