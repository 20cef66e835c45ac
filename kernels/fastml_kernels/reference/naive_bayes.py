"""Naive and semi-naive Bayes from the textbook's formulas, one class and one feature at a time.

`codes` has a column for each feature and then one for the class. A code of −1 is a missing value.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np


def class_moments(
    X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return the weights, the means and the squared deviations, as (3, n_classes, n_features)."""
    moments = np.zeros((3, n_classes, X.shape[1]))
    for c, j in np.ndindex(n_classes, X.shape[1]):
        rows = (y == c) & ~np.isnan(X[:, j])
        x = X[rows, j].astype(float)
        w = sample_weight[rows]
        if w.any():
            mean = np.average(x, weights=w)
            moments[:, c, j] = w.sum(), mean, (w * (x - mean) ** 2).sum()
    return moments


def feature_count(
    X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return the weighted sum of each class's rows, as (n_classes, n_features)."""
    return np.array([sample_weight[y == c] @ X[y == c] for c in range(n_classes)])


def gaussian_log_likelihood(X: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return Σ ln N(xⱼ; mean, variance) over the observed xⱼ, as (n_samples, n_classes)."""
    terms = (X[:, None] - means) ** 2 / variances + np.log(2 * np.pi * variances)
    return -0.5 * np.nansum(terms, axis=2)


def bernoulli_log_likelihood(X: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return ln Π (p if xⱼ else 1 − p) for a boolean X, as (n_samples, n_classes)."""
    with np.errstate(divide="ignore"):
        return np.log(np.where(X[:, None], probabilities, 1 - probabilities).prod(axis=2))


def bayes_rule(log_likelihood: np.ndarray, class_prior: np.ndarray) -> np.ndarray:
    """Return P(c | x) = P(c) · P(x | c) / Σₖ P(k) · P(x | k), as (n_samples, n_classes)."""
    joint = class_prior * np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    return joint / joint.sum(axis=1, keepdims=True)


def _counts(
    codes: np.ndarray, cardinalities: Any, sample_weight: np.ndarray, features: Sequence[int]
) -> np.ndarray:
    """Return the contingency table of the class and some features."""
    columns = [-1, *features]
    counts = np.zeros([cardinalities[j] for j in columns])
    is_complete = (codes[:, columns] >= 0).all(axis=1)
    np.add.at(counts, tuple(codes[is_complete][:, columns].T), sample_weight[is_complete])
    return counts


def categorical_likelihood(
    codes: np.ndarray, cardinalities: Any, sample_weight: np.ndarray, alpha: float
) -> np.ndarray:
    """Return naive Bayes's Π P(xⱼ | c) over the observed xⱼ, as (n_samples, n_classes)."""
    likelihood = np.ones((cardinalities[-1], len(codes)))
    for j in range(len(cardinalities) - 1):
        counts = _counts(codes, cardinalities, sample_weight, [j]) + alpha
        table = counts / counts.sum(axis=1, keepdims=True)
        likelihood *= np.where(codes[:, j] >= 0, table[:, codes[:, j]], 1)
    return likelihood.T


def spode(
    codes: np.ndarray, cardinalities: Any, sample_weight: np.ndarray, alpha: float, i: int
) -> np.ndarray:
    """Return P(c, xᵢ) · Π P(xⱼ | c, xᵢ) as (n_samples, n_classes), or 0 where xᵢ is missing."""
    counts = _counts(codes, cardinalities, sample_weight, [i]) + alpha
    joint = (counts / counts.sum())[:, codes[:, i]]
    for j in set(range(len(cardinalities) - 1)) - {i}:
        counts = _counts(codes, cardinalities, sample_weight, [i, j]) + alpha
        table = counts / counts.sum(axis=2, keepdims=True)
        joint *= np.where(codes[:, j] >= 0, table[:, codes[:, i], codes[:, j]], 1)
    return np.where(codes[:, i] >= 0, joint, 0).T


def aode(
    codes: np.ndarray, cardinalities: Any, sample_weight: np.ndarray, alpha: float
) -> np.ndarray:
    """Return the mean of the SPODEs whose super-parent is observed, as (n_samples, n_classes)."""
    features = range(len(cardinalities) - 1)
    total = sum(spode(codes, cardinalities, sample_weight, alpha, i) for i in features)
    return total / (codes[:, :-1] >= 0).sum(axis=1, keepdims=True)


def conditional_mutual_information(
    codes: np.ndarray, cardinalities: Any, sample_weight: np.ndarray, i: int, j: int
) -> float:
    """Return I(xᵢ; xⱼ | c) = Σ P(c, xᵢ, xⱼ) · ln [P(xᵢ, xⱼ | c) / (P(xᵢ | c) · P(xⱼ | c))]."""
    n_cij = _counts(codes, cardinalities, sample_weight, [i, j])
    if not n_cij.any():
        return 0.0
    c, a, b = n_cij.nonzero()
    n_ci = n_cij.sum(axis=2)
    n_cj = n_cij.sum(axis=1)
    n_c = n_cij.sum(axis=(1, 2))
    ratios = n_cij[c, a, b] * n_c[c] / (n_ci[c, a] * n_cj[c, b])
    return (n_cij[c, a, b] * np.log(ratios)).sum() / n_cij.sum()
