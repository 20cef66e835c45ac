"""Neural networks, as the textbooks give them, with a row for each sample."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Array = np.ndarray


def _softmax(z: Array) -> Array:
    odds = np.exp(z - z.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def forward_pass(X: Array, coefs: Sequence[Array], intercepts: Sequence[Array]) -> list[Array]:
    """Return each layer's activations, from X on: tanh hidden layers, and then a softmax."""
    activations = [X]
    for W, b in zip(coefs[:-1], intercepts[:-1], strict=True):
        activations.append(np.tanh(activations[-1] @ W + b))
    return [*activations, _softmax(activations[-1] @ coefs[-1] + intercepts[-1])]


def backpropagate(
    X: Array, labels: Array, coefs: Sequence[Array], intercepts: Sequence[Array]
) -> list[Array]:
    """Return the mean cross-entropy's gradients by the coefs, and then by the intercepts.

    This is the recursion of Zhou, 5.3, which has logistic units and squared error in their place.
    """
    *inputs, probabilities = forward_pass(X, coefs, intercepts)
    delta = (probabilities - np.eye(probabilities.shape[1])[labels]) / len(X)
    coef_gradients: list[Array] = []
    intercept_gradients: list[Array] = []
    for x, W in zip(inputs[::-1], coefs[::-1], strict=True):
        coef_gradients.insert(0, x.T @ delta)
        intercept_gradients.insert(0, delta.sum(axis=0))
        delta = delta @ W.T * (1 - x**2)
    return coef_gradients + intercept_gradients


def adam_epoch(
    X: Array, labels: Array, weights: Sequence[Array], batch_size: int, learning_rate: float
) -> Array:
    """Train by Adam, on mini-batches in order. `weights` is the coefs, and then the intercepts."""
    weights, n_layers = [w.astype(float) for w in weights], len(weights) // 2
    m, v = [0 * w for w in weights], [0 * w for w in weights]
    for t, start in enumerate(range(0, len(X), batch_size), 1):
        batch = slice(start, start + batch_size)
        gradients = backpropagate(X[batch], labels[batch], weights[:n_layers], weights[n_layers:])
        step_size = learning_rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        for i, gradient in enumerate(gradients):
            m[i] = 0.9 * m[i] + 0.1 * gradient
            v[i] = 0.999 * v[i] + 0.001 * gradient**2
            weights[i] = weights[i] - step_size * m[i] / (np.sqrt(v[i]) + 1e-8)
    return np.concatenate([w.ravel() for w in weights])


def convolved(images: Array, filters: Array, intercepts: Array, padding: int) -> Array:
    """Slide (side, side, channels, filters) over (n, height, width, channels) with zero padding."""
    padded = np.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = sliding_window_view(padded, filters.shape[:2], (1, 2))
    return np.einsum("nyxcij,ijcf->nyxf", windows, filters.astype(float)) + intercepts


def pooled(images: Array, side: int, is_max: bool) -> Array:
    """Return the maximum or the mean of each whole window."""
    windows = sliding_window_view(images, (side, side), (1, 2))[:, ::side, ::side]
    return windows.max(axis=(4, 5)) if is_max else windows.mean(axis=(4, 5))


def elman_outputs(X: Array, lengths: Array, weights: Sequence[Array]) -> Array:
    """Run each sequence forward, from a hidden state of zeros."""
    (V, W, a, b), outputs = weights, []
    for sequence in np.split(X, np.cumsum(lengths)[:-1]):
        hidden = np.zeros(len(a))
        for x in sequence:
            hidden = np.tanh(np.append(x, hidden) @ V + a)
            outputs.append(hidden @ W + b)
    return np.array(outputs)


def contrastive_divergence(X: Array, W: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return the summed CD-1 gradients of W, a and b, if every probability is 0 or 1."""
    hidden = 1.0 * (X @ W + b > 0)
    reconstruction = 1.0 * (hidden @ W.T + a > 0)
    next_hidden = 1.0 * (reconstruction @ W + b > 0)
    return (
        X.T @ hidden - reconstruction.T @ next_hidden,
        (X - reconstruction).sum(axis=0),
        (hidden - next_hidden).sum(axis=0),
    )


def boltzmann_table(W: Array, b: Array) -> Array:
    """Return the probability of every state, with an axis for each unit."""
    states = map(np.array, itertools.product([0, 1], repeat=len(b)))
    weights = np.exp([s @ np.triu(W, 1) @ s + b @ s for s in states])
    return (weights / weights.sum()).reshape([2] * len(b))


def fuzzy_art(X: Array, vigilance: float, choice: float, learning_rate: float) -> Array:
    """Try the categories from the best choice down, and reset each that does not resonate."""
    templates: list[Array] = []
    for code in np.hstack([X, 1 - X.astype(float)]):
        intersections = [np.minimum(code, w) for w in templates]
        choices = [
            m.sum() / (choice + w.sum()) for m, w in zip(intersections, templates, strict=True)
        ]
        for j in np.argsort(np.negative(choices), kind="stable"):
            if intersections[j].sum() >= vigilance * code.sum():
                templates[j] = learning_rate * intersections[j] + (1 - learning_rate) * templates[j]
                break
        else:
            templates.append(code)
    return np.array(templates)


def _neighbourhood(positions: Array, sigma: float) -> Array:
    distances = np.linalg.norm(positions[:, None] - positions, axis=2) / sigma
    return np.exp(-(distances**2) / 2) * (distances <= 4)


def online_som(
    X: Array, codebook: Array, positions: Array, learning_rate: float, sigma: float
) -> Array:
    """Apply Kohonen's rule to each sample in turn."""
    neighbourhood = _neighbourhood(positions, sigma)
    for x in X:
        best_matching_unit = np.linalg.norm(codebook - x, axis=1).argmin()
        h = neighbourhood[best_matching_unit, :, None]
        codebook = codebook + learning_rate * h * (x - codebook)
    return codebook


def batch_som(X: Array, codebook: Array, positions: Array, sigma: float) -> Array:
    """Return each unit's mean of the samples, weighted by the neighbourhood function."""
    best_matching_units = np.linalg.norm(X[:, None] - codebook, axis=2).argmin(axis=1)
    h = _neighbourhood(positions, sigma)[best_matching_units]
    return h.T @ X / h.sum(axis=0)[:, None]
