"""Graphical models by listing every assignment. A factor is (scope, table of logarithms)."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def joint(factors: Sequence[Any], sizes: Sequence[int]) -> np.ndarray:
    """Return the log-weight of every assignment, with an axis for each variable."""
    states = np.indices(sizes)
    return sum((logs[tuple(states[list(scope)])] for scope, logs in factors), np.zeros(sizes))


def marginals(logs: np.ndarray) -> tuple[Any, list[np.ndarray]]:
    """Return ln Z of a joint table, and each variable's distribution."""
    total = np.logaddexp.reduce(logs.ravel())
    chances = np.exp(logs - total)
    return total, [
        np.moveaxis(chances, v, 0).reshape(n, -1).sum(axis=1) for v, n in enumerate(logs.shape)
    ]


def _draw(logs: np.ndarray, chance: float) -> int:
    bounds = np.exp(logs - logs.max()).cumsum()
    return int((bounds <= chance * bounds[-1]).sum())


def gibbs(logs: np.ndarray, start: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the states after each sweep, where `draws` is (sweeps, variables) uniform numbers."""
    states: list[Any] = start.tolist()
    found = []
    for line in draws:
        for v, chance in enumerate(line):
            states[v] = _draw(logs[(*states[:v], slice(None), *states[v + 1 :])], chance)
        found.append(list(states))
    return np.array(found)


def potts_energy(logs: np.ndarray, labels: np.ndarray, beta: float, connectivity: int) -> float:
    """`logs` is (rows, columns, labels) log-likelihoods."""
    framed, n_unlike = np.pad(labels, 1, constant_values=-1), 0
    for down, right in [(0, 1), (1, 0), (1, 1), (1, -1)][: connectivity // 2]:
        other = np.roll(framed, (down, right), (0, 1))[1:-1, 1:-1]
        n_unlike += ((other != labels) & (other >= 0)).sum()
    return beta * n_unlike - np.take_along_axis(logs, labels[..., None], 2).sum()


def icm(logs: np.ndarray, labels: np.ndarray, beta: float, connectivity: int) -> np.ndarray:
    """Give each pixel in turn the label that leaves its neighbourhood the least energy."""
    labels = labels.copy()
    for i, j in np.ndindex(labels.shape):
        near, energies = np.s_[max(0, i - 1) : i + 2, max(0, j - 1) : j + 2], []
        for label in range(logs.shape[2]):
            labels[i, j] = label
            energies.append(potts_energy(logs[near], labels[near], beta, connectivity))
        labels[i, j] = np.argmin(energies)
    return labels
