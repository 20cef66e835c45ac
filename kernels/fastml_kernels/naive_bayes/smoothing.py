"""Smoothed conditional probability tables for the one-dependence classifiers.

A feature's *pair counts* are (n_classes, its parent's cardinality, its cardinality). Its *marginal
counts* are (n_classes, its cardinality), and include the rows in which the parent is missing.

Laplace smoothing shrinks each distribution of a table towards the uniform one. In a sparse table,
as under a parent that is an identifier or is mostly missing, that would erase what the feature says
about the class. A sparse table is shrunk towards P(x | class) instead. This is the m-estimate, or a
hierarchical Dirichlet prior, and its strength m maximises the leave-one-out likelihood.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.probabilities import normalise_counts
from fastml_kernels.runtime.arrays import Floats

# A table is sparse if it has a feature of more than the first of these values, and fewer than the
# second of samples for each entry. All other tables keep the textbook's Laplace smoothing.
HIGH_CARDINALITY = 20
MIN_SAMPLES_PER_ENTRY = 10
# The cardinality of an ordinary feature, such as one with the default number of bins.
TYPICAL_CARDINALITY = 10
# The values of m that are tried, in units of alpha. A finer grid would cost more passes.
PRIOR_STRENGTHS = 4.0 ** np.arange(13)
# Weighted sums that differ by a smaller fraction than this are equal but for rounding.
WEIGHT_RTOL = 1e-9


class _SmoothedTable(NamedTuple):
    """Probabilities, and what each entry would be if one of its own samples were left out."""

    probabilities: Floats
    leave_one_out: Floats


def is_sparse_table(
    n_samples: Any, n_classes: int, parent_cardinality: Any, cardinality: Any
) -> Any:
    """Return whether a table has a high-cardinality feature and few samples for each entry.

    The arguments may be arrays, to test several tables at once.
    """
    is_high = np.maximum(parent_cardinality, cardinality) > HIGH_CARDINALITY
    min_samples = MIN_SAMPLES_PER_ENTRY * n_classes * parent_cardinality * cardinality
    return is_high & (n_samples < min_samples)


def _without_one_sample(counts: Floats) -> Floats:
    return np.maximum(counts - 1, 0)


def _laplace_estimate(counts: Floats, alpha: float) -> _SmoothedTable:
    """Return (n + α) / Σ(n + α) along the last axis."""
    totals = _without_one_sample(counts.sum(axis=-1, keepdims=True)) + alpha * counts.shape[-1]
    leave_one_out = (_without_one_sample(counts) + alpha) / totals
    return _SmoothedTable(normalise_counts(counts, alpha), leave_one_out)


def _m_estimate(counts: Floats, prior: _SmoothedTable, alpha: float) -> _SmoothedTable:
    """Return (n + m · prior) / (Σn + m), for the m with the highest leave-one-out likelihood."""
    totals = counts.sum(axis=-1, keepdims=True)
    is_seen = counts > 0
    seen_counts = counts[is_seen]
    other_counts = _without_one_sample(seen_counts)
    seen_prior = np.broadcast_to(prior.leave_one_out, counts.shape)[is_seen]

    def leave_one_out_log_likelihood(m: float) -> float:
        log_numerators = np.log(other_counts + m * seen_prior)
        log_denominators = np.log(_without_one_sample(totals) + m)
        return float((seen_counts * log_numerators).sum() - (totals * log_denominators).sum())

    strengths = alpha * PRIOR_STRENGTHS
    scores = np.array([leave_one_out_log_likelihood(m) for m in strengths])
    is_best = scores >= scores.max() - WEIGHT_RTOL * seen_counts.sum()
    m = strengths[is_best][-1]  # a tie goes to the strongest prior
    return _SmoothedTable(
        (counts + m * prior.probabilities) / (totals + m),
        (_without_one_sample(counts) + m * prior.leave_one_out) / (_without_one_sample(totals) + m),
    )


def _estimate_given_class(counts: Floats, alpha: float) -> _SmoothedTable:
    """Return P(x | class), from counts of shape (n_classes, 1, cardinality).

    It is shrunk towards P(x) if the feature's table would be sparse under a typical parent.
    """
    n_classes, _, cardinality = counts.shape
    if is_sparse_table(counts.sum(), n_classes, TYPICAL_CARDINALITY, cardinality):
        marginal = _laplace_estimate(counts.sum(axis=0, keepdims=True), alpha)
        return _m_estimate(counts, marginal, alpha)
    return _laplace_estimate(counts, alpha)


def table_given_class(marginal_counts: Floats, alpha: float) -> Floats:
    """Return P(x | class), as (n_classes, 1, cardinality)."""
    if alpha == 0:
        return normalise_counts(marginal_counts[:, None], 0)
    return _estimate_given_class(marginal_counts[:, None], alpha).probabilities


def _expected_pair_counts(pair_counts: Floats, unpaired_counts: Floats, alpha: float) -> Floats:
    """Divide the rows whose parent is missing among its values, by P(parent | class, x).

    Summing the parent out then gives the P(x | class) of all the rows, not of the few that have it.
    """
    by_child = pair_counts.transpose(0, 2, 1)
    parent_counts = pair_counts.sum(axis=2)[:, None]
    if alpha == 0:
        is_child_seen = by_child.any(axis=2, keepdims=True)
        posterior = normalise_counts(np.where(is_child_seen, by_child, parent_counts), 0)
    else:
        prior = _estimate_given_class(parent_counts, alpha)
        posterior = _m_estimate(by_child, prior, alpha).probabilities
    return pair_counts + posterior.transpose(0, 2, 1) * unpaired_counts[:, None]


def table_given_parent(pair_counts: Floats, marginal_counts: Floats, alpha: float) -> Floats:
    """Return P(x | class, parent), in the shape of `pair_counts`."""
    if alpha > 0 and is_sparse_table(pair_counts.sum(), *pair_counts.shape):
        prior = _estimate_given_class(marginal_counts[:, None], alpha)
        return _m_estimate(pair_counts, prior, alpha).probabilities
    unpaired_counts = marginal_counts - pair_counts.sum(axis=1)
    if (unpaired_counts > WEIGHT_RTOL * marginal_counts).any():
        pair_counts = _expected_pair_counts(pair_counts, np.maximum(unpaired_counts, 0), alpha)
    return normalise_counts(pair_counts, alpha)


def class_prior(class_count: Floats, root_counts: Floats, alpha: float) -> Floats:
    """Return the class prior that Laplace smoothing of P(class, root feature) implies.

    That adds α to a class for each of the root's values. If the root's table is sparse, so many
    pseudo-counts would outweigh the data, and α is added once.
    """
    n_classes, cardinality = root_counts.shape
    if is_sparse_table(root_counts.sum(), n_classes, 1, cardinality):
        return normalise_counts(class_count, alpha)
    return normalise_counts(class_count, alpha * cardinality)
