"""Kernel machines as the textbooks give them, on the whole Gram matrix."""

import numpy as np


def kernel_matrix(
    X: np.ndarray, Y: np.ndarray, name: str, gamma: float = 1, coef0: float = 0, degree: int = 1
) -> np.ndarray:
    """Return K(x, y) for each row x of X and y of Y."""
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    formula = {
        "linear": lambda x: Y @ x,
        "poly": lambda x: (gamma * (Y @ x) + coef0) ** degree,
        "sigmoid": lambda x: np.tanh(gamma * (Y @ x) + coef0),
        "rbf": lambda x: np.exp(-gamma * ((x - Y) ** 2).sum(axis=1)),
        "laplacian": lambda x: np.exp(-gamma * np.abs(x - Y).sum(axis=1)),
        "chi2": lambda x: np.exp(-gamma * ((x - Y) ** 2 / np.where(x + Y, x + Y, 1)).sum(axis=1)),
    }[name]
    return np.array([formula(x) for x in X])


def smo(
    K: np.ndarray, y: np.ndarray, C: np.ndarray, gains: np.ndarray | float = 1.0, tol: float = 1e-9
) -> np.ndarray:
    """Return the α that minimises ½·ΣΣ αᵢαⱼyᵢyⱼKᵢⱼ − Σ gainsᵢ·αᵢ, with Σ yα = 0 and 0 ≤ α ≤ C.

    This is the two-variable algorithm (Li, section 7.4), on the pair that violates KKT most.
    """
    alpha, errors = np.zeros(len(y)), -y * gains  # E = Σ α·y·K − y, but for b, which cancels
    for _ in range(10_000 * len(y)):
        can_rise = np.where(y > 0, alpha < C, alpha > 0)
        can_fall = np.where(y > 0, alpha > 0, alpha < C)
        i = np.where(can_rise, errors, np.inf).argmin()
        j = np.where(can_fall, errors, -np.inf).argmax()
        if errors[j] - errors[i] <= tol:
            return alpha
        if y[i] == y[j]:
            low, high = max(0, alpha[i] + alpha[j] - C[i]), min(C[j], alpha[i] + alpha[j])
        else:
            low, high = max(0, alpha[j] - alpha[i]), min(C[j], C[i] + alpha[j] - alpha[i])
        eta = max(K[i, i] + K[j, j] - 2 * K[i, j], 1e-300)
        change = min(max(alpha[j] + y[j] * (errors[i] - errors[j]) / eta, low), high) - alpha[j]
        alpha[i], alpha[j] = alpha[i] - y[i] * y[j] * change, alpha[j] + change
        errors += y[j] * change * (K[j] - K[i])
        rounding = 1e-14 * (alpha[i] + alpha[j] + abs(change))
        for k in (i, j):  # rounding must not leave a variable just inside its bound
            alpha[k] = (
                0 if alpha[k] < rounding else C[k] if alpha[k] > C[k] - rounding else alpha[k]
            )
    raise RuntimeError("SMO did not converge.")


def regression(K: np.ndarray, y: np.ndarray, C: np.ndarray, epsilon: float) -> np.ndarray:
    """Return α − α* of support vector regression: SMO on two copies of each row (Zhou, 6.5)."""
    signs = np.repeat([1.0, -1.0], len(y))
    alpha = smo(np.tile(K, (2, 2)), signs, np.tile(C, 2), signs * np.tile(y, 2) - epsilon)
    return alpha[: len(y)] - alpha[len(y) :]


def dual_perceptron(K: np.ndarray, y: np.ndarray, n_passes: int) -> tuple[np.ndarray, float]:
    """Return α and b, after taking the rows in order with a learning rate of 1 (Li, 2.3.3)."""
    alpha, b = np.zeros(len(y)), 0.0
    for i in np.tile(np.arange(len(y)), n_passes):
        if y[i] * ((alpha * y) @ K[i] + b) <= 0:
            alpha[i], b = alpha[i] + 1, b + y[i]
    return alpha, b


def discriminant(K: np.ndarray, labels: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Return Fisher's ratios and the rows' coordinates, from scatter matrices in feature space."""
    centring = np.eye(len(K)) - 1 / len(K)
    values, vectors = np.linalg.eigh(centring @ K @ centring)
    features = vectors * np.sqrt(values.clip(0))
    means = np.array([features[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
    between, spread = means[labels].T @ means[labels], features - means[labels]
    within = spread.T @ spread + alpha * values.sum() * np.eye(len(K))
    whitening = np.linalg.inv(np.linalg.cholesky(within))
    ratios, directions = np.linalg.eigh(whitening @ between @ whitening.T)
    top = slice(-1, -len(means), -1)
    return ratios[top], features @ whitening.T @ directions[:, top] * np.sqrt(len(K))
