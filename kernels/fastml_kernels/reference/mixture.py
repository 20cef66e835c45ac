"""Mixtures from the textbook's formulas, with every responsibility in one table."""

from typing import Any

import numpy as np


def gaussian_logs(X: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return (rows, components) log-densities of the values that are not NaN."""
    logs = np.zeros((len(X), len(means)))
    for seen in np.unique(X == X, axis=0):
        rows = ((X == X) == seen).all(axis=1)
        for k, (mean, whole) in enumerate(zip(means, covariances, strict=True)):
            matrix = (whole if whole.ndim == 2 else np.diag(whole))[np.ix_(seen, seen)]
            away = (X[rows] - mean)[:, seen]
            squares = (away @ np.linalg.inv(matrix) * away).sum(axis=1)
            logs[rows, k] = -(squares + np.linalg.slogdet(2 * np.pi * matrix)[1]) / 2
    return logs


def shares(logs: np.ndarray, weights: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the log-likelihood, and the responsibilities by Bayes's rule."""
    joint = logs + np.log(weights)
    totals = np.logaddexp.reduce(joint, axis=1)
    return totals.sum(), np.exp(joint - totals[:, None])


def gaussian_step(
    X: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[Any, ...]:
    """Return the log-likelihood, and each component's count, mean and sum of squares."""
    total, table = shares(gaussian_logs(X, means, covariances), weights)
    counts = table.sum(axis=0)
    centres = table.T @ X / counts[:, None]
    squares = np.array([(X - c).T * r @ (X - c) for c, r in zip(centres, table.T, strict=True)])
    return (
        total,
        counts,
        centres,
        squares if covariances.ndim == 3 else np.einsum("kjj->kj", squares),
    )


def coin_step(X: np.ndarray, weights: np.ndarray, chances: np.ndarray, n: int) -> tuple[Any, ...]:
    """Return the log-likelihood of the tosses in order, and the expected rows and heads."""
    heads = X[:, None].astype(float)
    table = (chances**heads * (1 - chances) ** (n - heads)).prod(axis=2)
    total, table = shares(np.log(table), weights)
    return total, table.sum(axis=0), table.T @ X
