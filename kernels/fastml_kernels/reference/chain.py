"""Chains by listing every path. All weights are logarithms.

`evidence` is (steps, states). `moves` is one matrix, or one for the moves into each step.
"""

import itertools
from typing import Any

import numpy as np


def all_paths(start: np.ndarray, moves: np.ndarray, evidence: np.ndarray) -> tuple[Any, Any]:
    """Return every path, and the log-weight of each."""
    n_steps, n_states = evidence.shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n_steps)))
    moves, steps = np.broadcast_to(moves, (n_steps, n_states, n_states)), np.arange(n_steps)
    scores = start[paths[:, 0]] + evidence[steps, paths].sum(axis=1)
    return paths, scores + moves[steps[1:], paths[:, :-1], paths[:, 1:]].sum(axis=1)


def smooth(start: np.ndarray, moves: np.ndarray, evidence: np.ndarray) -> tuple[Any, Any, Any]:
    """Return the total, the posteriors, and those of the pairs that end at each step."""
    paths, scores = all_paths(start, moves, evidence)
    total, steps = np.logaddexp.reduce(scores), np.arange(len(evidence))
    chances, states = np.exp(scores - total)[:, None], np.zeros(evidence.shape)
    pairs = np.zeros((*evidence.shape, len(start)))
    np.add.at(states, (steps, paths), chances)
    np.add.at(pairs, (steps[1:], paths[:, :-1], paths[:, 1:]), chances)
    return total, states, pairs


def viterbi(start: np.ndarray, moves: np.ndarray, evidence: np.ndarray) -> tuple[Any, Any]:
    """Return the best score and its path."""
    paths, scores = all_paths(start, moves, evidence)
    return scores.max(), paths[scores.argmax()]


def for_each(function: Any, lengths: np.ndarray, start: Any, moves: Any, evidence: Any) -> Any:
    """Return the sum of a function's first results for each sequence, and the others end to end."""
    cuts = lengths.cumsum()[:-1]
    varied = np.split(np.broadcast_to(moves, (len(evidence), len(start), len(start))), cuts)
    parts = zip(varied, np.split(evidence, cuts), strict=True)
    totals, *others = zip(*(function(start, *part) for part in parts), strict=True)
    return sum(totals), *map(np.concatenate, others)


def field_loss(
    X: np.ndarray, labels: np.ndarray, lengths: np.ndarray, states: Any, edges: Any, moves: Any
) -> tuple[Any, ...]:
    """Return −ln P(labels | X), and its gradient in the three tables of weights."""
    n, evidence, varied = len(moves), X @ states, moves + np.tensordot(X, edges, 1)
    total, posteriors, pairs = for_each(smooth, lengths, np.zeros(n), varied, evidence)
    true = np.eye(n)[labels]
    true_pairs = np.roll(true, 1, axis=0)[:, :, None] * true[:, None]
    true_pairs[lengths.cumsum() - lengths] = 0
    loss, excess = total - (true * evidence).sum() - (true_pairs * varied).sum(), pairs - true_pairs
    return loss, X.T @ (posteriors - true), np.tensordot(X.T, excess, 1), excess.sum(axis=0)


def walk(start: np.ndarray, moves: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the states on which uniform numbers fall, one after another."""
    path: list[Any] = []
    for draw in draws:
        path.append(((moves[path[-1]] if path else start).cumsum() <= draw).sum())
    return np.array(path)
