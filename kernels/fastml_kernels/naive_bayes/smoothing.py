"""P(x | class, parent) from counts, which are (classes, parent's codes, codes).

Laplace's correction pulls each line of a table towards the uniform distribution. Where lines have
few rows, as under a parent that is an id or is mostly missing, that would erase what the column
says of the class. There they are pulled towards P(x | class) instead: a hierarchical Dirichlet
prior, whose strength is the one that best predicts each row from the others.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.mixture.probabilities import conditional
from fastml_kernels.runtime.arrays import Floats

# A table is sparse if a column of it has more values than this, and its entries fewer rows each.
MANY_VALUES, FEW_ROWS = 20, 10
# The values of an ordinary column, such as a binned one.
USUAL_SIZE = 10
# The strengths that are tried, in units of alpha.
STRENGTHS = 4.0 ** np.arange(13)
# Sums of weights that differ by a smaller fraction than this are equal but for rounding.
ROUNDING = 1e-9


class _Estimate(NamedTuple):
    """Probabilities, and what each entry would be without one of its rows."""

    probabilities: Floats
    left_out: Floats


def is_sparse(n_samples: Any, k: int, n_parent_values: Any, n_values: Any) -> Any:
    """Return whether a table of this shape has many values, and few rows for each entry."""
    has_many = np.maximum(n_parent_values, n_values) > MANY_VALUES
    return has_many & (n_samples < FEW_ROWS * k * n_parent_values * n_values)


def _less_one(counts: Floats) -> Floats:
    return np.maximum(counts - 1, 0)


def _laplace(counts: Floats, alpha: float) -> _Estimate:
    totals = _less_one(counts.sum(axis=-1, keepdims=True)) + alpha * counts.shape[-1]
    return _Estimate(conditional(counts, alpha), (_less_one(counts) + alpha) / totals)


def _shrunk(counts: Floats, prior: _Estimate, alpha: float) -> _Estimate:
    """Return (n + m·prior) / (Σ n + m), for the m of the best leave-one-out likelihood."""
    totals, is_seen = counts.sum(axis=-1, keepdims=True), counts > 0
    weights = counts[is_seen]
    others, expected = _less_one(weights), np.broadcast_to(prior.left_out, counts.shape)[is_seen]

    def likelihood(m: float) -> float:
        tops, bottoms = np.log(others + m * expected), np.log(_less_one(totals) + m)
        return float((weights * tops).sum() - (totals * bottoms).sum())

    strengths = alpha * STRENGTHS
    scores = np.array([likelihood(m) for m in strengths])
    m = strengths[scores >= scores.max() - ROUNDING * weights.sum()][-1]
    return _Estimate(
        (counts + m * prior.probabilities) / (totals + m),
        (_less_one(counts) + m * prior.left_out) / (_less_one(totals) + m),
    )


def _given_class(counts: Floats, alpha: float) -> _Estimate:
    """Return the estimate from (classes, 1, codes) counts.

    It is pulled towards P(x) if the column's table would be sparse under a usual parent.
    """
    k, _, n_values = counts.shape
    if is_sparse(counts.sum(), k, USUAL_SIZE, n_values):
        return _shrunk(counts, _laplace(counts.sum(axis=0, keepdims=True), alpha), alpha)
    return _laplace(counts, alpha)


def table_given_class(own: Floats, alpha: float) -> Floats:
    """Return P(x | class) as (classes, 1, codes), from a column's (classes, codes) counts."""
    if alpha == 0:
        return conditional(own[:, None], 0)
    return _given_class(own[:, None], alpha).probabilities


def _completed(counts: Floats, unpaired: Floats, alpha: float) -> Floats:
    """Share the rows whose parent is missing among its values, by P(parent | class, x).

    Summing the parent out then gives the P(x | class) of all the rows, not of the few that have it.
    """
    by_child, parents = counts.transpose(0, 2, 1), counts.sum(axis=2)[:, None]
    if alpha == 0:
        shares = conditional(np.where(by_child.any(axis=2, keepdims=True), by_child, parents), 0)
    else:
        shares = _shrunk(by_child, _given_class(parents, alpha), alpha).probabilities
    return counts + shares.transpose(0, 2, 1) * unpaired[:, None]


def table_given_parent(counts: Floats, own: Floats, alpha: float) -> Floats:
    """Return P(x | class, parent). `own` also counts the rows whose parent is missing."""
    if alpha > 0 and is_sparse(counts.sum(), *counts.shape):
        return _shrunk(counts, _given_class(own[:, None], alpha), alpha).probabilities
    unpaired = own - counts.sum(axis=1)
    if (unpaired > ROUNDING * own).any():
        counts = _completed(counts, np.maximum(unpaired, 0), alpha)
    return conditional(counts, alpha)


def class_prior(totals: Floats, root: Floats, alpha: float) -> Floats:
    """Return P(class) under Laplace's correction of P(class, root), given the root's counts.

    A sparse root's pseudo-counts would outweigh the rows, and are left out.
    """
    k, n_values = root.shape
    return conditional(totals, alpha if is_sparse(root.sum(), k, 1, n_values) else alpha * n_values)
