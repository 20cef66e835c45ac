"""A mixture's passes over its rows. Responsibilities live only for a piece that fits in cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.rows import Block, RowSource, row_range
from fastml_kernels.mixture.gaussians import STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, Scratch, frozen, round_up
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    exp2_nonpositive,
    load,
    log,
    maximum,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# Values in a piece's table, or in its rows. Fewer stay in cache; more spend less time in Python.
PIECE_VALUES = 2**17


class Mixture(NamedTuple):
    """The components are `Gaussians`, `Coins`, or the classes of a Bayes classifier."""

    weights: Floats
    components: Any


@kernel
def share_out(table: Floats, log_weights: Floats, is_hard: bool, likelihoods: Floats) -> None:
    """Turn log-densities into responsibilities, and write each row's ln Σₖ weightₖ·densityₖ.

    If hard, the first of the best components takes all, and counts alone. A row that no component
    can give is shared by the weights.
    """
    width = strip_lanes(table)
    for i in range(0, table.shape[1], width):
        peak = highest = zeros(table, width) - np.inf
        for k in range(len(table)):
            if log_weights[k] > -np.inf:
                highest = maximum(load(table, (k, i), width), highest)
        for k in range(len(table)):  # shifted first, so that a far row does not absorb the weights
            relative = where(highest > -np.inf, load(table, (k, i), width) - highest, 0)
            store(table, (k, i), relative + log_weights[k])
            peak = maximum(relative + log_weights[k], peak)
        total = zeros(table, width)
        for k in range(len(table)):
            below = load(table, (k, i), width) - peak
            share = where(below == 0, 1 - total, 0) if is_hard else exp2_nonpositive(below * LOG2_E)
            store(table, (k, i), share)
            total += share
        inverse = 1 / total
        for k in range(len(table)):
            store(table, (k, i), load(table, (k, i), width) * inverse)
        store(likelihoods, i, highest + peak + log(total))


def _pieces(block: Block, components: Any) -> list[slice]:
    widest = max(components.n_components, block.X.size / block.X.shape[0])
    n_rows = min(PIECE_VALUES / widest, WORK_PER_CALL / components.row_cost)
    return spans(block.X.shape[0], round_up(int(n_rows) + 1, STRIP))


def responsibilities(
    mixture: Mixture, X: Matrix, scratch: Scratch, is_hard: bool = False
) -> tuple[Floats, Floats]:
    """Return a few rows' shares, as (components, rows padded), and their log-likelihoods."""
    table = mixture.components.weigh(X, scratch)
    likelihoods = scratch("likelihoods", table.shape[1])
    with np.errstate(divide="ignore"):
        share_out(table, frozen(np.log(mixture.weights)), is_hard, likelihoods)
    return table, likelihoods[: X.shape[0]]


def one_hot(labels: Ints, n_components: int) -> Floats:
    """Return the shares of rows that each belong to one component."""
    return (labels == np.arange(n_components)[:, None]).astype(float)


def tally(
    source: RowSource,
    components: Any,
    share: Callable[[int, Matrix], tuple[Floats, float]],
    scratch: Scratch,
) -> tuple[float, Any]:
    """Return a total and the components' sums. `share(first row, X)` gives shares and a term."""

    def of_block(block: Block) -> tuple[float, Any]:
        total, sums = 0.0, components.new_sums()
        for cut in _pieces(block, components):
            check_interrupt()
            X = row_range(block.X, cut).astype(float, copy=False)
            shares, term = share(block.start + cut.start, X)
            components.absorb(X, shares, sums, scratch)
            total += term
        return total, sums

    return source.total(of_block, source.shape[0] * components.row_cost)


def expect(
    source: RowSource, mixture: Mixture, scratch: Scratch, is_hard: bool = False
) -> tuple[float, Any]:
    """The E-step: return the log-likelihood, and the sufficient statistics."""

    def share(_: int, X: Matrix) -> tuple[Floats, float]:
        shares, likelihoods = responsibilities(mixture, X, scratch, is_hard)
        return shares, float(likelihoods.sum())

    return tally(source, mixture.components, share, scratch)


def _logs(mixture: Mixture, X: Matrix, scratch: Scratch, are_shares: bool) -> Floats:
    table = mixture.components.weigh(X, scratch)[:, : X.shape[0]]
    with np.errstate(divide="ignore", invalid="ignore", under="ignore"):
        log_weights = np.log(mixture.weights)[:, None]
        if not are_shares:
            return table + log_weights
        highest = table.max(axis=0, where=log_weights > -np.inf, initial=-np.inf)
        logs = np.where(highest > -np.inf, table - highest, 0) + log_weights
        logs -= logs.max(axis=0)
        return logs - np.log(np.exp(logs).sum(axis=0))


def describe(source: RowSource, mixture: Mixture, wanted: str) -> Any:
    """Return each row's "label", "shares" or "log shares", or its "likelihood" as a logarithm.

    Its "joint" is ln (weight·density) for each component.
    """
    scratch, (n_rows, k) = Scratch(), (source.shape[0], len(mixture.weights))
    is_single = wanted in ("label", "likelihood")
    out = np.empty(n_rows if is_single else (n_rows, k), int if wanted == "label" else float)

    def of_piece(X: Matrix) -> Floats:
        if wanted in ("joint", "log shares"):
            return _logs(mixture, X, scratch, wanted != "joint").T
        shares, likelihoods = responsibilities(mixture, X, scratch, wanted == "label")
        if wanted == "likelihood":
            return likelihoods
        return shares.T if wanted == "shares" else np.arange(1.0 * k) @ shares

    def of_block(block: Block) -> None:
        for cut in _pieces(block, mixture.components):
            check_interrupt()
            out[block.cut][cut] = of_piece(row_range(block.X, cut))[: cut.stop - cut.start]

    source.map(of_block, n_rows * mixture.components.row_cost)
    return out
