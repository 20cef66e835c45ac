"""Dense linear algebra by its definitions, with every row in one matrix."""

import numpy as np


def centred(X: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    """Return Z = √sample_weight·(X − the weighted mean)."""
    mean = sample_weight @ X / sample_weight.sum()
    return (X - mean) * np.sqrt(sample_weight)[:, None]


def gram(X: np.ndarray, T: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return Σ w·x·xᵀ, Σ w·t·xᵀ, Σ w·x, Σ w, and the number of rows whose w is not zero."""
    weighted = weights[:, None] * X
    return X.T @ weighted, T.T @ weighted, weights @ X, weights.sum(), (weights != 0).sum()


def conjugate_gradients(A: np.ndarray, b: np.ndarray, n_iter: int) -> np.ndarray:
    """Return the iterate after `n_iter` steps of the textbook's recursion, from x = 0."""
    x, residual, direction = np.zeros(len(b)), b, b
    for _ in range(n_iter):
        alpha = (residual @ residual) / (direction @ A @ direction)
        x = x + alpha * direction
        next_residual = residual - alpha * A @ direction
        beta = (next_residual @ next_residual) / (residual @ residual)
        residual, direction = next_residual, next_residual + beta * direction
    return x


def factor_without(H: np.ndarray, removed: list[int]) -> np.ndarray:
    """Return the upper Cholesky factor of H with these rows and columns set to the identity's."""
    is_kept = ~np.isin(np.arange(len(H)), removed)
    return np.linalg.cholesky(np.where(np.outer(is_kept, is_kept), H, np.eye(len(H)))).T


def solve_blocks(blocks: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the x with blocks[k]·x[k] = b[k] for each k."""
    return np.array([np.linalg.solve(block, part) for block, part in zip(blocks, b, strict=True)])


def linear_outputs(X: np.ndarray, coef: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return coef·(x − origin) for each row x."""
    return (X.astype(float) - origin) @ coef.T
