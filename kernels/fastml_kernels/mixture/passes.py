"""The E-step of any mixture model, as one pass over the samples.

The responsibilities are computed for a piece of X that fits in cache, added at once to the
components' sufficient statistics, and discarded. No (n_samples, n_components) matrix is kept.
Python runs once for each piece, so the components may use BLAS and sparse matrices. Gaussians have
a compiled pass, in `gaussian_passes.py`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.data.rows import Block, RowSource, row_range
from fastml_kernels.mixture.batches import STRIP
from fastml_kernels.mixture.responsibilities import responsibilities
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, Scratch, frozen, round_up
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# The maximum number of values in a piece of X, or in its responsibilities. Smaller pieces stay in
# cache, and larger ones spend less time in Python.
PIECE_VALUES = 2**17

# It takes the index of a piece's first sample and the piece, and returns the responsibilities,
# (n_components, n_samples), and the piece's log-likelihood.
Assignment: TypeAlias = Callable[[int, Matrix], tuple[Floats, float]]


class Mixture(NamedTuple):
    """The mixing weights and the components of p(x) = Σₖ weights[k]·pₖ(x).

    The components are `Gaussians` or `Binomials`. They have `n_components`, `row_cost` (the
    multiply-adds for each sample), `log_densities`, `new_statistics` and `accumulate`.
    """

    weights: Floats
    components: Any


def split_into_pieces(block: Block, components: Any) -> list[slice]:
    """Return slices of the block's rows that fit in cache and are quick enough for one call."""
    values_per_row = max(components.n_components, block.X.size / block.X.shape[0])
    n_rows = min(PIECE_VALUES / values_per_row, WORK_PER_CALL / components.row_cost)
    return spans(block.X.shape[0], round_up(int(n_rows) + 1, STRIP))


def piece_responsibilities(
    mixture: Mixture, X: Matrix, scratch: Scratch, is_hard: bool = False
) -> tuple[Floats, Floats]:
    """Return the responsibilities, (n_components, padded n_samples), and the log-likelihoods.

    Both live in the scratch space, so the next call overwrites them.
    """
    table = mixture.components.log_densities(X, scratch)
    log_likelihoods = scratch("mixture_log_likelihoods", table.shape[1])
    responsibilities(table, frozen(safe_log(mixture.weights)), is_hard, log_likelihoods)
    return table, log_likelihoods[: X.shape[0]]


def one_hot(labels: Ints, n_components: int) -> Floats:
    """Return the (n_components, n_samples) responsibilities of hard assignments."""
    return (labels == np.arange(n_components)[:, None]).astype(float)


def accumulate_statistics(
    source: RowSource, components: Any, assign: Assignment, scratch: Scratch
) -> tuple[float, Any]:
    """Return the log-likelihood and the sufficient statistics, under the given assignment."""

    def accumulate_block(block: Block) -> tuple[float, Any]:
        log_likelihood = 0.0
        statistics = components.new_statistics()
        for piece in split_into_pieces(block, components):
            check_interrupt()
            X = row_range(block.X, piece).astype(float, copy=False)
            resp, piece_log_likelihood = assign(block.start + piece.start, X)
            components.accumulate(X, resp, statistics, scratch)
            log_likelihood += piece_log_likelihood
        return log_likelihood, statistics

    return source.total(accumulate_block, source.shape[0] * components.row_cost)


def e_step(
    source: RowSource, mixture: Mixture, scratch: Scratch, is_hard: bool = False
) -> tuple[float, Any]:
    """Return the log-likelihood and the components' expected sufficient statistics."""

    def assign(first_row: int, X: Matrix) -> tuple[Floats, float]:
        resp, log_likelihoods = piece_responsibilities(mixture, X, scratch, is_hard)
        return resp, float(log_likelihoods.sum())

    return accumulate_statistics(source, mixture.components, assign, scratch)
