"""Bayes classifiers and networks, one class and one column at a time. A code of −1 is a gap."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np


def normals(X: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """Return the weight, the mean and the squares about it, as (3, classes, columns)."""
    found = np.zeros((3, k, X.shape[1]))
    for c, j in np.ndindex(k, X.shape[1]):
        rows = (labels == c) & ~np.isnan(X[:, j])
        x, w = X[rows, j].astype(float), weights[rows]
        if w.any():
            mean = np.average(x, weights=w)
            found[:, c, j] = w.sum(), mean, (w * (x - mean) ** 2).sum()
    return found


def table(codes: np.ndarray, sizes: Any, weights: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """Return the weight of each combination of these columns' codes."""
    found, own = np.zeros([sizes[j] for j in columns]), codes[:, columns]
    is_known = (own >= 0).all(axis=1)
    np.add.at(found, tuple(own[is_known].T), weights[is_known])
    return found


def aode(codes: np.ndarray, sizes: Any, weights: np.ndarray, alpha: float) -> np.ndarray:
    """Return each row's mean of P(c, xᵢ)·Π P(xⱼ | c, xᵢ) over its known xᵢ. The class is last."""
    label, total = len(sizes) - 1, np.zeros((sizes[-1], len(codes)))
    for i in range(label):
        counts = table(codes, sizes, weights, [label, i]) + alpha
        product = (counts / counts.sum())[:, codes[:, i]]
        for j in set(range(label)) - {i}:
            counts = table(codes, sizes, weights, [label, i, j]) + alpha
            chances = (counts / counts.sum(axis=2, keepdims=True))[:, codes[:, i], codes[:, j]]
            product = product * np.where(codes[:, j] >= 0, chances, 1)
        total += product * (codes[:, i] >= 0)
    return (total / (codes[:, :label] >= 0).sum(axis=1)).T


def family_score(
    codes: np.ndarray,
    sizes: Any,
    weights: np.ndarray,
    child: int,
    parents: Sequence[int],
    cost: float,
) -> float:
    """Return the sum of each row's ln P(child | parents), less the cost of the free parameters."""
    counts = table(codes, sizes, weights, [*parents, child])
    own, given = counts[tuple(codes[:, [*parents, child]].T)], tuple(codes[:, list(parents)].T)
    likelihood = (weights * np.log(own / counts.sum(axis=-1)[given])).sum()
    return likelihood - cost * (counts.size - counts.size // sizes[child])


def best_branching(gains: np.ndarray, alone: np.ndarray) -> float:
    """Return the greatest total among all choices of parents that have no cycle."""
    n, best = len(alone), -np.inf
    for parents in itertools.product(range(-1, n), repeat=n):
        above = steps = np.array([*parents, -1])
        for _ in range(n):
            above = steps[above]
        if (above < 0).all():
            best = max(
                best, sum(gains[v, u] if u >= 0 else alone[v] for v, u in enumerate(parents))
            )
    return best


def forward_sample(parents: Any, tables: Any, draws: np.ndarray) -> np.ndarray:
    """Return a row for each line of uniform numbers. Parents come before their children."""
    codes = np.zeros(draws.shape, int)
    for v, own in enumerate(parents):
        bounds = tables[v].cumsum(axis=-1)[tuple(codes[:, own].T)]
        codes[:, v] = (bounds <= draws[:, [v]]).sum(axis=-1)
    return codes


def far_ancestors(graph: np.ndarray) -> np.ndarray:
    """Add up the graph's powers from the second on."""
    return sum(np.linalg.matrix_power(graph, n) for n in range(2, len(graph) + 3)) > np.zeros(1)
