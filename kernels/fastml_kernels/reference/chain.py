"""Inference on chains in two plain ways: by the textbook's recursions, and by listing every path.

All weights are logarithms. `log_start` is (n_states,) and `log_emission` is (n_steps, n_states).
`log_transition` is one matrix, or one for the transitions into each step.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

logsumexp = np.logaddexp.reduce


class Posteriors(NamedTuple):
    """The log-likelihood, γ[t, j], and ξ[t, i, j] of the transitions into step t. ξ[0] is zero."""

    log_likelihood: Any
    gamma: np.ndarray
    xi: np.ndarray


def _for_each_step(log_transition: np.ndarray, log_emission: np.ndarray) -> np.ndarray:
    n_steps, n_states = log_emission.shape
    return np.broadcast_to(log_transition, (n_steps, n_states, n_states))


def viterbi(
    log_start: np.ndarray, log_transition: np.ndarray, log_emission: np.ndarray
) -> tuple[Any, np.ndarray]:
    """Return the log-probability of the best path, and the path, by δ and the back-pointers ψ."""
    log_transition = _for_each_step(log_transition, log_emission)
    n_steps, n_states = log_emission.shape
    psi = np.zeros((n_steps, n_states), int)
    delta = log_start + log_emission[0]
    for t in range(1, n_steps):
        candidates = delta[:, None] + log_transition[t]
        psi[t] = candidates.argmax(axis=0)
        delta = candidates.max(axis=0) + log_emission[t]
    path = np.empty(n_steps, int)
    path[-1] = delta.argmax()
    for t in range(n_steps - 1, 0, -1):
        path[t - 1] = psi[t, path[t]]
    return delta.max(), path


def forward_backward(
    log_start: np.ndarray, log_transition: np.ndarray, log_emission: np.ndarray
) -> Posteriors:
    """Return the posteriors by the recursions for α and β, with Rabiner's scaling factors c.

    The unscaled tables of Li's book are ln αₜ = log_alpha[t] + Σ log_c[: t + 1] and
    ln βₜ = log_beta[t] + Σ log_c[t + 1 :].
    """
    log_transition = _for_each_step(log_transition, log_emission)
    n_steps, n_states = log_emission.shape

    log_alpha = np.empty((n_steps, n_states))
    log_c = np.empty(n_steps)
    for t in range(n_steps):
        if t == 0:
            log_predicted = log_start
        else:
            log_predicted = logsumexp(log_alpha[t - 1, :, None] + log_transition[t], axis=0)
        log_c[t] = logsumexp(log_predicted + log_emission[t])
        log_alpha[t] = log_predicted + log_emission[t] - log_c[t]

    log_beta = np.zeros((n_steps, n_states))
    xi = np.zeros((n_steps, n_states, n_states))
    for t in range(n_steps - 1, 0, -1):
        log_terms = log_transition[t] + (log_emission[t] - log_c[t] + log_beta[t])
        log_beta[t - 1] = logsumexp(log_terms, axis=1)
        xi[t] = np.exp(log_alpha[t - 1, :, None] + log_terms)
    return Posteriors(log_c.sum(), np.exp(log_alpha + log_beta), xi)


def all_paths(
    log_start: np.ndarray, log_transition: np.ndarray, log_emission: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return every path, and the log-weight of each."""
    log_transition = _for_each_step(log_transition, log_emission)
    n_steps, n_states = log_emission.shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n_steps)))
    steps = np.arange(n_steps)
    scores = log_start[paths[:, 0]] + log_emission[steps, paths].sum(axis=1)
    return paths, scores + log_transition[steps[1:], paths[:, :-1], paths[:, 1:]].sum(axis=1)


def best_path_by_enumeration(
    log_start: np.ndarray, log_transition: np.ndarray, log_emission: np.ndarray
) -> tuple[Any, np.ndarray]:
    """Return what `viterbi` does, by scoring every path."""
    paths, scores = all_paths(log_start, log_transition, log_emission)
    return scores.max(), paths[scores.argmax()]


def posteriors_by_enumeration(
    log_start: np.ndarray, log_transition: np.ndarray, log_emission: np.ndarray
) -> Posteriors:
    """Return what `forward_backward` does, by summing the probability of every path."""
    n_steps, n_states = log_emission.shape
    paths, scores = all_paths(log_start, log_transition, log_emission)
    log_likelihood = logsumexp(scores)
    probabilities = np.exp(scores - log_likelihood)[:, None]
    steps = np.arange(n_steps)
    gamma = np.zeros((n_steps, n_states))
    np.add.at(gamma, (steps, paths), probabilities)
    xi = np.zeros((n_steps, n_states, n_states))
    np.add.at(xi, (steps[1:], paths[:, :-1], paths[:, 1:]), probabilities)
    return Posteriors(log_likelihood, gamma, xi)


def for_each_sequence(
    function: Callable[..., Any],
    lengths: np.ndarray,
    log_start: np.ndarray,
    log_transition: np.ndarray,
    log_emission: np.ndarray,
) -> tuple[Any, ...]:
    """Apply a function to each sequence. Sum its first results, and concatenate the others."""
    ends = lengths.cumsum()[:-1]
    transitions = np.split(_for_each_step(log_transition, log_emission), ends)
    results = [
        function(log_start, transition, emission)
        for transition, emission in zip(transitions, np.split(log_emission, ends), strict=True)
    ]
    totals, *others = zip(*results, strict=True)
    return sum(totals), *map(np.concatenate, others)


def crf_loss(
    X: np.ndarray,
    labels: np.ndarray,
    lengths: np.ndarray,
    state_weights: np.ndarray,
    edge_weights: np.ndarray,
    transition_weights: np.ndarray,
) -> tuple[Any, ...]:
    """Return −ln P(labels | X), and its gradient with respect to the three tables of weights."""
    n_labels = len(transition_weights)
    log_emission = X @ state_weights
    log_transition = transition_weights + np.tensordot(X, edge_weights, 1)
    log_partition, gamma, xi = for_each_sequence(
        posteriors_by_enumeration, lengths, np.zeros(n_labels), log_transition, log_emission
    )
    true_labels = np.eye(n_labels)[labels]
    true_pairs = np.roll(true_labels, 1, axis=0)[:, :, None] * true_labels[:, None]
    true_pairs[lengths.cumsum() - lengths] = 0
    true_score = (true_labels * log_emission).sum() + (true_pairs * log_transition).sum()
    return (
        log_partition - true_score,
        X.T @ (gamma - true_labels),
        np.tensordot(X.T, xi - true_pairs, 1),
        (xi - true_pairs).sum(axis=0),
    )


def sample_states(start: np.ndarray, transition: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Return the path of a Markov chain that these uniform random numbers select."""
    path = []
    probabilities = start
    for uniform in uniforms:
        state = (probabilities.cumsum() <= uniform).sum()
        path.append(state)
        probabilities = transition[state]
    return np.array(path)
