"""EM for mixtures from the textbook's formulas, with all the responsibilities in one matrix."""

from typing import Any

import numpy as np


def gaussian_log_densities(X: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the (n_samples, n_components) log-densities, with each NaN marginalised out."""
    log_densities = np.zeros((len(X), len(means)))
    is_observed = ~np.isnan(X)
    for pattern in np.unique(is_observed, axis=0):
        rows = (is_observed == pattern).all(axis=1)
        for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            matrix = covariance if covariance.ndim == 2 else np.diag(covariance)
            marginal = matrix[np.ix_(pattern, pattern)]
            centred = (X[rows] - mean)[:, pattern]
            squared_distances = (centred @ np.linalg.inv(marginal) * centred).sum(axis=1)
            _, log_determinant = np.linalg.slogdet(2 * np.pi * marginal)
            log_densities[rows, k] = -(squared_distances + log_determinant) / 2
    return log_densities


def responsibilities(log_densities: np.ndarray, weights: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the log-likelihood, and r[i, k] = πₖ·pₖ(xᵢ) / Σₗ πₗ·pₗ(xᵢ) by Bayes's rule."""
    log_joint = log_densities + np.log(weights)
    log_likelihoods = np.logaddexp.reduce(log_joint, axis=1)
    return log_likelihoods.sum(), np.exp(log_joint - log_likelihoods[:, None])


def hard_responsibilities(log_densities: np.ndarray, weights: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the joint log-likelihood of the most probable components, and their indicators."""
    log_joint = log_densities + np.log(weights)
    return log_joint.max(axis=1).sum(), np.eye(len(weights))[log_joint.argmax(axis=1)]


def gaussian_e_step(
    X: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[Any, ...]:
    """Return the log-likelihood, and each component's count, mean and scatter matrix."""
    log_likelihood, resp = responsibilities(gaussian_log_densities(X, means, covariances), weights)
    counts = resp.sum(axis=0)
    new_means = resp.T @ X / counts[:, None]
    sum_squares = np.array(
        [(X - mean).T * r @ (X - mean) for mean, r in zip(new_means, resp.T, strict=True)]
    )
    if covariances.ndim == 2:
        sum_squares = np.einsum("kjj->kj", sum_squares)
    return log_likelihood, counts, new_means, sum_squares


def gaussian_em(
    X: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    reg_covar: float,
    n_iter: int,
) -> tuple[Any, ...]:
    """Return each iteration's mean log-likelihood, and the last weights, means and covariances."""
    ridge = reg_covar * (np.eye(X.shape[1]) if covariances.ndim == 3 else 1)
    objectives = []
    for _ in range(n_iter):
        log_likelihood, counts, means, sum_squares = gaussian_e_step(X, weights, means, covariances)
        weights, covariances = counts / len(X), (sum_squares.T / counts).T + ridge
        objectives.append(log_likelihood / len(X))
    return np.array(objectives), weights, means, covariances


def labelled_scatter(
    X: np.ndarray, labels: np.ndarray, origins: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return each label's count, Σ (x − origin), and scatter matrix or its diagonal."""
    groups = [X[labels == k] - origin for k, origin in enumerate(origins)]
    centred = [group - group.sum(axis=0) / max(1, len(group)) for group in groups]
    scatter = np.array([group.T @ group for group in centred])
    return (
        np.array([len(group) for group in groups]),
        np.array([group.sum(axis=0) for group in groups]),
        scatter if covariances.ndim == 3 else np.einsum("kjj->kj", scatter),
    )


def binomial_e_step(
    X: np.ndarray, weights: np.ndarray, probabilities: np.ndarray, n_trials: int, is_hard: bool
) -> tuple[Any, ...]:
    """Return the log-likelihood without binomial coefficients, and the counts and successes."""
    successes = X[:, None].astype(float)
    densities = probabilities**successes * (1 - probabilities) ** (n_trials - successes)
    assign = hard_responsibilities if is_hard else responsibilities
    log_likelihood, resp = assign(np.log(densities.prod(axis=2)), weights)
    return log_likelihood, resp.sum(axis=0), resp.T @ X
