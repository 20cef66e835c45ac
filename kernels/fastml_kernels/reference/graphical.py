"""Graphical models by brute force, with the textbook's plain algorithms beside that.

A factor is a pair: its scope, and its table of log-values with an axis for each of those variables.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def log_joint(factors: Sequence[Any], cardinalities: Sequence[int]) -> np.ndarray:
    """Return the unnormalised log-probability of every assignment, with an axis per variable."""
    states = np.indices(cardinalities, sparse=True)
    total = np.zeros(cardinalities)
    for scope, log_values in factors:
        total += log_values[tuple(states[v] for v in scope)]
    return total


def marginals(log_table: np.ndarray) -> tuple[Any, list[np.ndarray]]:
    """Return ln Z of a table from `log_joint`, and each variable's marginal distribution."""
    log_partition = np.logaddexp.reduce(log_table.ravel())
    probabilities = np.exp(log_table - log_partition)
    return log_partition, [
        np.moveaxis(probabilities, v, 0).reshape(cardinality, -1).sum(axis=1)
        for v, cardinality in enumerate(log_table.shape)
    ]


def variable_elimination(
    factors: Sequence[Any], cardinalities: Sequence[int], order: Iterable[int]
) -> float:
    """Return ln Z: for each variable in turn, multiply the factors that have it, and sum it out."""
    remaining = [(list(scope), np.exp(log_values)) for scope, log_values in factors]
    for v in order:
        bucket = [factor for factor in remaining if v in factor[0]]
        remaining = [factor for factor in remaining if v not in factor[0]]
        operands: list[Any] = [np.ones(cardinalities[v]), [v]]
        for scope, values in bucket:
            operands += [values, scope]
        message_scope = sorted({u for scope, _ in bucket for u in scope} - {v})
        remaining.append((message_scope, np.einsum(*operands, message_scope)))
    return sum(np.log(constant) for _, constant in remaining)


def gibbs(log_table: np.ndarray, initial_states: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Return the states after each Gibbs sweep. `uniforms` is (n_sweeps, n_variables)."""
    states: list[Any] = initial_states.tolist()
    samples = []
    for sweep_uniforms in uniforms:
        for v, u in enumerate(sweep_uniforms):
            logits = log_table[(*states[:v], slice(None), *states[v + 1 :])]
            cumulative = np.exp(logits - logits.max()).cumsum()
            states[v] = int(cumulative.searchsorted(u * cumulative[-1], "right"))
        samples.append(list(states))
    return np.array(samples)


def ancestral_sample(parents: Any, tables: Any, uniforms: np.ndarray) -> np.ndarray:
    """Return a sample for each row of `uniforms`. Parents must come before their children."""
    states = np.zeros(uniforms.shape, int)
    for v, table in enumerate(tables):
        cumulative = table.cumsum(axis=-1)[tuple(states[:, parents[v]].T)]
        states[:, v] = (cumulative <= uniforms[:, [v]]).sum(axis=-1)
    return states


def family_score(
    codes: np.ndarray,
    cardinalities: Any,
    sample_weight: np.ndarray,
    child: int,
    parents: Sequence[int],
    penalty: float,
) -> float:
    """Return Σ w · ln P(child | parents) over complete rows, less a penalty per free parameter."""
    counts = np.zeros([cardinalities[v] for v in (*parents, child)])
    configurations = tuple(codes[:, list(parents)].T)
    entries = (*configurations, codes[:, child])
    np.add.at(counts, entries, sample_weight)
    probabilities = counts[entries] / counts.sum(axis=-1)[configurations]
    n_parameters = counts.size - counts.size // cardinalities[child]
    return (sample_weight * np.log(probabilities)).sum() - penalty * n_parameters


def indirect_ancestors(graph: np.ndarray) -> np.ndarray:
    """Return where a path of two or more edges exists, from the powers of the adjacency matrix."""
    powers = [np.linalg.matrix_power(graph, n) for n in range(2, len(graph) + 3)]
    return np.logical_or.reduce(powers)


def max_arborescence_weight(weights: np.ndarray, root_weights: np.ndarray) -> float:
    """Return the greatest total weight among all the choices of parents that form no cycle.

    A child adds `weights[child, parent]`, or `root_weights[child]` if it has no parent.
    """
    n = len(root_weights)
    best = -np.inf
    for parents in itertools.product(range(-1, n), repeat=n):
        ancestors = parent_of = np.array([*parents, -1])
        for _ in range(n):
            ancestors = parent_of[ancestors]
        if (ancestors < 0).all():
            edges = [weights[v, u] if u >= 0 else root_weights[v] for v, u in enumerate(parents)]
            best = max(best, sum(edges))
    return best


def chu_liu_edmonds(weights: np.ndarray, root_weights: np.ndarray) -> float:
    """Return the same weight by recursion: take the best incoming edges, and contract a cycle."""
    n = len(root_weights)
    weights = np.where(np.eye(n, dtype=bool), -np.inf, weights)
    best_weights = np.maximum(root_weights, weights.max(axis=1))
    parents = np.where(root_weights == best_weights, -1, weights.argmax(axis=1))
    for start in range(n):
        cycle = [start]
        while parents[cycle[-1]] not in (-1, *cycle):
            cycle.append(parents[cycle[-1]])
        if parents[cycle[-1]] != start:
            continue
        # The cycle becomes the last node. An edge into it replaces one of the cycle's own.
        others = [v for v in range(n) if v not in cycle]
        contracted = np.full((len(others) + 1, len(others) + 1), -np.inf)
        contracted[:-1, :-1] = weights[others][:, others]
        contracted[:-1, -1] = weights[others][:, cycle].max(axis=1)
        contracted[-1, :-1] = (weights[cycle][:, others] - best_weights[cycle, None]).max(axis=0)
        from_root = np.append(root_weights[others], (root_weights - best_weights)[cycle].max())
        return best_weights[cycle].sum() + chu_liu_edmonds(contracted, from_root)
    return best_weights.sum()


def potts_energy(
    log_likelihood: np.ndarray, labels: np.ndarray, beta: float, connectivity: int
) -> float:
    """Return the Potts energy, where `log_likelihood` is (height, width, n_labels)."""
    padded = np.pad(labels, 1, constant_values=-1)
    n_disagreeing = 0
    for offset in [(0, 1), (1, 0), (1, 1), (1, -1)][: connectivity // 2]:
        neighbours = np.roll(padded, offset, (0, 1))[1:-1, 1:-1]
        n_disagreeing += ((neighbours != labels) & (neighbours >= 0)).sum()
    return beta * n_disagreeing - np.take_along_axis(log_likelihood, labels[..., None], 2).sum()


def icm(
    log_likelihood: np.ndarray,
    labels: np.ndarray,
    beta: float,
    connectivity: int,
    row_order: Iterable[int] | None = None,
) -> np.ndarray:
    """Return the labels after a sweep of ICM: each pixel takes the label of the lowest energy."""
    labels = labels.copy()
    height, width, n_labels = log_likelihood.shape
    for i, j in itertools.product(row_order or range(height), range(width)):
        patch = np.s_[max(0, i - 1) : i + 2, max(0, j - 1) : j + 2]
        energies = []
        for label in range(n_labels):
            labels[i, j] = label
            energies.append(potts_energy(log_likelihood[patch], labels[patch], beta, connectivity))
        labels[i, j] = np.argmin(energies)
    return labels
