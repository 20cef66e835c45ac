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


def select_pair(
    K: np.ndarray, y: np.ndarray, C: np.ndarray, alpha: np.ndarray, errors: np.ndarray, tol: float
) -> tuple[int, int] | None:
    """Return SMO's working pair, or None if the KKT conditions hold to within `tol`.

    Of the variables whose y·α can increase, i has the smallest error E. Of those whose y·α can
    decrease, j gains most when paired with i (Fan, Chen and Lin, 2005).
    """
    can_increase = np.where(y > 0, alpha < C, alpha > 0)
    can_decrease = np.where(y > 0, alpha > 0, alpha < C)
    i = int(np.where(can_increase, errors, np.inf).argmin())
    violations = np.where(can_decrease, errors - errors[i], 0).clip(0)
    if violations.max() <= tol:
        return None
    eta = np.maximum(K[i, i] + K.diagonal() - 2 * K[i], 1e-15)
    return i, int((violations**2 / eta).argmax())


def update_pair(
    K: np.ndarray,
    y: np.ndarray,
    C: np.ndarray,
    alpha: np.ndarray,
    errors: np.ndarray,
    i: int,
    j: int,
) -> None:
    """Optimise αᵢ and αⱼ with the rest fixed, and update the errors, in place (Li, 7.4.1).

    αⱼ ← clip(αⱼ + yⱼ·(Eᵢ − Eⱼ) / η, L, H), with η = Kᵢᵢ + Kⱼⱼ − 2·Kᵢⱼ. Then αᵢ restores Σ yα = 0.
    """
    if y[i] == y[j]:
        low, high = max(0, alpha[i] + alpha[j] - C[i]), min(C[j], alpha[i] + alpha[j])
    else:
        low, high = max(0, alpha[j] - alpha[i]), min(C[j], C[i] + alpha[j] - alpha[i])
    eta = max(K[i, i] + K[j, j] - 2 * K[i, j], 1e-300)
    unclipped = alpha[j] + y[j] * (errors[i] - errors[j]) / eta
    change = min(max(unclipped, low), high) - alpha[j]
    alpha[j] += change
    alpha[i] -= y[i] * y[j] * change
    errors += y[j] * change * (K[j] - K[i])
    rounding = 1e-14 * (alpha[i] + alpha[j] + abs(change))
    for k in (i, j):  # rounding error must not leave a variable just inside its bound
        if alpha[k] < rounding:
            alpha[k] = 0
        elif alpha[k] > C[k] - rounding:
            alpha[k] = C[k]


def smo(
    K: np.ndarray, y: np.ndarray, C: np.ndarray, p: np.ndarray | float = 1.0, tol: float = 1e-9
) -> np.ndarray:
    """Return the α that minimises ½·ΣΣ αᵢαⱼyᵢyⱼKᵢⱼ − Σ pᵢ·αᵢ, with Σ yα = 0 and 0 ≤ α ≤ C.

    This is sequential minimal optimisation (Li, 7.4), with LIBSVM's choice of pairs in place of
    that of 7.4.2. A classifier has p = 1.
    """
    alpha = np.zeros(len(y))
    errors = -y * p  # E = Σ α·y·K − y·p, without the intercept, which cancels in Eᵢ − Eⱼ
    for _ in range(10_000 * len(y)):
        pair = select_pair(K, y, C, alpha, errors, tol)
        if pair is None:
            return alpha
        update_pair(K, y, C, alpha, errors, *pair)
    raise RuntimeError("SMO did not converge.")


def regression(K: np.ndarray, y: np.ndarray, C: np.ndarray, epsilon: float) -> np.ndarray:
    """Return α − α* of support vector regression: SMO on two copies of each sample (Zhou, 6.5)."""
    signs = np.repeat([1.0, -1.0], len(y))
    alpha = smo(np.tile(K, (2, 2)), signs, np.tile(C, 2), signs * np.tile(y, 2) - epsilon)
    return alpha[: len(y)] - alpha[len(y) :]


def smo_in_groups(
    K: np.ndarray, y: np.ndarray, C: np.ndarray, p: np.ndarray, total: float, tol: float = 1e-9
) -> np.ndarray:
    """Minimise what `smo` does, but with Σα = `total` within each label (Chang and Lin, 2001).

    A step keeps those sums if its two variables have the same label.
    """
    groups = [np.flatnonzero(y == label) for label in np.unique(y)]
    alpha = np.zeros(len(y))
    for group in groups:
        alpha[group] = C[group] * min(1, total / C[group].sum())
    errors = K @ (y * alpha) - y * p
    blocks = [K[np.ix_(group, group)] for group in groups]
    for _ in range(10_000 * len(y)):
        is_optimal = True
        for group, block in zip(groups, blocks, strict=True):
            pair = select_pair(block, y[group], C[group], alpha[group], errors[group], tol)
            if pair is not None:
                update_pair(K, y, C, alpha, errors, *group[list(pair)])
                is_optimal = False
        if is_optimal:
            return alpha
    raise RuntimeError("SMO did not converge.")


def nu_classification(K: np.ndarray, y: np.ndarray, weights: np.ndarray, nu: float) -> np.ndarray:
    """Return y·α of ν-SVC, before it is divided by the margin ρ."""
    return y * smo_in_groups(K, y, weights, np.zeros(len(y)), nu * weights.sum() / 2)


def nu_regression(K: np.ndarray, y: np.ndarray, C: np.ndarray, nu: float) -> np.ndarray:
    """Return α − α* of ν-SVR, in which Σα = Σα* = ν·ΣC / 2."""
    signs = np.repeat([1.0, -1.0], len(y))
    p, total = signs * np.tile(y, 2), nu * C.sum() / 2
    alpha = smo_in_groups(np.tile(K, (2, 2)), signs, np.tile(C, 2), p, total)
    return alpha[: len(y)] - alpha[len(y) :]


def one_class(K: np.ndarray, weights: np.ndarray, nu: float) -> np.ndarray:
    """Return the α that minimises ½·αᵀKα, with 0 ≤ α ≤ weights and Σα = ν·Σ weights."""
    return smo_in_groups(K, np.ones(len(K)), weights, np.zeros(len(K)), nu * weights.sum())


def dual_perceptron(K: np.ndarray, y: np.ndarray, n_epochs: int) -> tuple[np.ndarray, float]:
    """Return α and b, after visiting the samples in order with a learning rate of 1 (Li, 2.3.3)."""
    alpha, b = np.zeros(len(y)), 0.0
    for i in np.tile(np.arange(len(y)), n_epochs):
        if y[i] * ((alpha * y) @ K[i] + b) <= 0:
            alpha[i] += 1
            b += y[i]
    return alpha, b


def discriminant(K: np.ndarray, labels: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and the projections, from the scatter matrices in feature space."""
    centring = np.eye(len(K)) - 1 / len(K)
    values, vectors = np.linalg.eigh(centring @ K @ centring)
    features = vectors * np.sqrt(values.clip(0))
    means = np.array([features[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
    between = means[labels].T @ means[labels]
    deviations = features - means[labels]
    within = deviations.T @ deviations + alpha * values.sum() * np.eye(len(K))
    whitening = np.linalg.inv(np.linalg.cholesky(within))
    ratios, directions = np.linalg.eigh(whitening @ between @ whitening.T)
    top = slice(-1, -len(means), -1)
    return ratios[top], features @ whitening.T @ directions[:, top] * np.sqrt(len(K))


def minimum_on_face(K: np.ndarray, beta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return β + d for the d of least ½·dᵀKd + gradient·d with Σ d = 0, by Lagrange's equations."""
    ones = np.ones((len(K), 1))
    system = np.block([[K, ones], [ones.T, 0]])
    return beta + np.linalg.solve(system, np.append(-gradient, 0))[:-1]
