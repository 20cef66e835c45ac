"""Neural networks, a row or a whole batch at a time, with rows as rows."""

import itertools
from collections.abc import Sequence

import numpy as np

Array = np.ndarray


def _softmax(sums: Array) -> Array:
    powers = np.exp(sums - sums.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def adam_epoch(X: Array, labels: Array, parts: Sequence[Array], size: int, rate: float) -> Array:
    """Train one tanh layer under a softmax, on batches in order. Return all the weights."""
    parts = [part.astype(float) for part in parts]
    means, squares = [0 * part for part in parts], [0 * part for part in parts]
    for t, start in enumerate(range(0, len(X), size), 1):
        (V, W, a, b), x = parts, X[start : start + size]
        hidden = np.tanh(x @ V + a)
        errors = (_softmax(hidden @ W + b) - np.eye(len(b))[labels[start : start + size]]) / len(x)
        inner = errors @ W.T * (1 - hidden**2)
        for i, slope in enumerate([x.T @ inner, hidden.T @ errors, inner.sum(0), errors.sum(0)]):
            means[i] = 0.9 * means[i] + 0.1 * slope
            squares[i] = 0.999 * squares[i] + 0.001 * slope**2
            step = rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            parts[i] = parts[i] - step * means[i] / (np.sqrt(squares[i]) + 1e-8)
    return np.concatenate([part.ravel() for part in parts])


def convolved(images: Array, filters: Array, intercepts: Array, margin: int) -> Array:
    """Slide (side, side, channels, filters) over (n, height, width, channels) and a margin."""
    framed = np.pad(images, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(framed, filters.shape[:2], (1, 2))
    return np.einsum("nyxcij,ijcf->nyxf", windows, filters.astype(float)) + intercepts


def pooled(images: Array, side: int, is_max: bool) -> Array:
    """Return the greatest or the mean of each whole square."""
    windows = np.lib.stride_tricks.sliding_window_view(images, (side, side), (1, 2))[
        :, ::side, ::side
    ]
    return windows.max(axis=(4, 5)) if is_max else windows.mean(axis=(4, 5))


def elman_outputs(X: Array, lengths: Array, parts: Sequence[Array]) -> Array:
    """Walk each sequence from a hidden layer of zeros."""
    (V, W, a, b), found = parts, []
    for sequence in np.split(X, np.cumsum(lengths)[:-1]):
        hidden = np.zeros(len(a))
        for x in sequence:
            hidden = np.tanh(np.append(x, hidden) @ V + a)
            found.append(hidden @ W + b)
    return np.array(found)


def sure_divergence(X: Array, W: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return the summed CD-1 steps of W, a and b, where the weights leave nothing to chance."""
    hidden = 1.0 * (X @ W + b > 0)
    again = 1.0 * (hidden @ W.T + a > 0)
    later = 1.0 * (again @ W + b > 0)
    return X.T @ hidden - again.T @ later, (X - again).sum(axis=0), (hidden - later).sum(axis=0)


def boltzmann_table(W: Array, b: Array) -> Array:
    """Return the probability of every state, with an axis for each unit."""
    states = map(np.array, itertools.product([0, 1], repeat=len(b)))
    weights = np.exp([s @ np.triu(W, 1) @ s + b @ s for s in states])
    return (weights / weights.sum()).reshape([2] * len(b))


def art_pass(X: Array, vigilance: float, choice: float, rate: float) -> Array:
    """Try the classes from the best choice down, and reset each that does not resonate."""
    templates: list[Array] = []
    for code in np.hstack([X, 1 - X.astype(float)]):
        meets = [np.minimum(code, w) for w in templates]
        choices = [m.sum() / (choice + w.sum()) for m, w in zip(meets, templates, strict=True)]
        for j in np.argsort(np.negative(choices), kind="stable"):
            if meets[j].sum() >= vigilance * code.sum():
                templates[j] = rate * meets[j] + (1 - rate) * templates[j]
                break
        else:
            templates.append(code)
    return np.array(templates)


def _nearness(places: Array, sigma: float) -> Array:
    gaps = np.linalg.norm(places[:, None] - places, axis=2) / sigma
    return np.exp(-(gaps**2) / 2) * (gaps <= 4)


def online_map(X: Array, units: Array, places: Array, rate: float, sigma: float) -> Array:
    """Pull the units towards each row in turn."""
    nearness = _nearness(places, sigma)
    for x in X:
        winner = np.linalg.norm(units - x, axis=1).argmin()
        units = units + rate * nearness[winner, :, None] * (x - units)
    return units


def batch_map(X: Array, units: Array, places: Array, sigma: float) -> Array:
    """Return each unit's weighted mean of all the rows."""
    shares = _nearness(places, sigma)[np.linalg.norm(X[:, None] - units, axis=2).argmin(axis=1)]
    return shares.T @ X / shares.sum(axis=0)[:, None]
