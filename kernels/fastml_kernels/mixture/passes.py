"""A mixture's passes over its rows. Responsibilities live only for a piece that fits in cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.mixture.gaussians import STRIP
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, Scratch, frozen, padded
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.rows import Block, RowSource, row_range
from fastml_kernels.runtime.simd import (
    LOG2_E,
    decay,
    load,
    log,
    maximum,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, checkpoint, spans

# Values in a piece's table, or in its rows. Fewer stay in cache; more spend less time in Python.
PIECE_VALUES = 2**17


class Mixture(NamedTuple):
    """The components are `Gaussians` or `Coins`."""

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
            share = where(below == 0, 1 - total, 0) if is_hard else decay(below * LOG2_E)
            store(table, (k, i), share)
            total += share
        inverse = 1 / total
        for k in range(len(table)):
            store(table, (k, i), load(table, (k, i), width) * inverse)
        store(likelihoods, i, highest + peak + log(total))


def _pieces(block: Block, components: Any) -> list[slice]:
    widest = max(components.n_components, block.X.size / block.X.shape[0])
    n_rows = min(PIECE_VALUES / widest, WORK_PER_CALL / components.row_cost)
    return spans(block.X.shape[0], padded(int(n_rows) + 1, STRIP))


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
            checkpoint()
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


def describe(source: RowSource, mixture: Mixture, wanted: str) -> Any:
    """Return each row's "likelihood" as a logarithm, its "shares" or its "label"."""
    scratch, (n_rows, k) = Scratch(), (source.shape[0], len(mixture.weights))
    out = np.empty(
        (n_rows, k) if wanted == "shares" else n_rows, int if wanted == "label" else float
    )

    def of_block(block: Block) -> None:
        for cut in _pieces(block, mixture.components):
            checkpoint()
            X = row_range(block.X, cut)
            shares, found = responsibilities(mixture, X, scratch, wanted == "label")
            if wanted != "likelihood":
                found = shares.T if wanted == "shares" else np.arange(1.0 * k) @ shares
            out[block.cut][cut] = found[: X.shape[0]]

    source.map(of_block, n_rows * mixture.components.row_cost)
    return out
