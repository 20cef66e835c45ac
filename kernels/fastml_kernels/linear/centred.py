"""Rows and their targets, weighted and about their means, without a copy of the whole."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import access
from fastml_kernels.data.rows import WAVE, Block, RowSource, row_range
from fastml_kernels.linalg.gram import mirrored, upper_products
from fastml_kernels.linear.data_term import DataTerm, origin_of
from fastml_kernels.runtime.arrays import DECADES, Floats, Matrix, dense, shifted
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import checkpoint, spans

# Values that are shifted at a time, and stay in cache for the products that follow.
PIECE_VALUES = 2**16


def pieces(block: Block, origin: Floats, n_rows: float = 0) -> Iterator[tuple[slice, Matrix]]:
    """Yield a few rows at a time, less the origin, with their places in the block."""
    is_dense, n = isinstance(block.X, np.ndarray), block.X.shape[0]
    for cut in spans(n, n_rows or (max(64, PIECE_VALUES / len(origin)) if is_dense else n)):
        checkpoint()
        rows = row_range(block.X, cut)
        yield cut, rows if rows.dtype == float and not origin.any() else shifted(rows, origin)


class Products(NamedTuple):
    """Zᵀ·Z and Zᵀ·T. `seconds` is the diagonal before centring, which its rounding follows."""

    xx: Floats
    xy: Floats
    seconds: Floats


class Centred:
    """Z = √weight·(X − mean) and T likewise of Y, or about zero if `has_mean` is false.

    X need not be known to be finite: `check` raises the error if it is not, and is called unless a
    pass has shown that it is. Use this inside `single_threaded_blas`.
    """

    def __init__(
        self,
        source: RowSource,
        Y: Floats | None = None,
        has_mean: bool = True,
        check: Callable[[], object] = lambda: None,
        advance: Advance = silent,
        n_jobs: int | None = 1,
    ) -> None:
        self.source, self.has_mean, self.advance = source, has_mean, advance
        self.n_jobs = n_jobs  # for work on a copy of the rows
        self.check, (n_rows, n_columns) = functools.cache(check), source.shape
        if source.is_sparse:
            self.check()
        self.Y = np.empty((n_rows, 0)) if Y is None else Y
        self.origin = origin_of(source) if has_mean else np.zeros(n_columns)
        self.weight = float(source.total(lambda block: block.weights.sum(), 0))
        self.y_mean = np.zeros(self.Y.shape[1])
        for _ in range(2 * has_mean * bool(self.Y.size)):  # the second round mends the rounding
            away = source.total(lambda block: block.weights @ self._targets(block), self.Y.size)
            self.y_mean = self.y_mean + away / self.weight

    def __getstate__(self) -> dict[str, Any]:
        """Another process needs only what its blocks do."""
        own = {
            name: value for name, value in vars(self).items() if name not in ("check", "products")
        }
        return {**own, "advance": silent}

    def _targets(self, block: Block) -> Floats:
        return self.Y[block.cut] - self.y_mean

    def data_term(self, t: int) -> DataTerm:
        """Return the problem of target t, about its mean."""
        targets = self.Y[:, t] - self.y_mean[t]
        return DataTerm(self.source, self.origin, lambda block: (targets[block.cut], block.weights))

    @lazy
    def offset(self) -> Floats:
        """The mean less the origin. Kept apart, the two have more digits than their sum."""

        def of_block(block: Block) -> Any:
            return sum(block.weights[cut] @ rows for cut, rows in pieces(block, self.origin))

        self.check()
        if not self.has_mean:
            return self.origin
        return self.source.total(of_block, 8 * self.source.size) / self.weight

    @property
    def mean(self) -> Floats:
        """The point that the rows are taken about."""
        return self.origin + self.offset

    @lazy
    def products(self) -> Products:
        """The sums of one pass."""
        source, d = self.source, len(self.origin)
        n_held = min(2 * WAVE, 8 + source.size // 2**22)
        require_memory(8 * n_held * d * d, f"The products of {d:,} columns")

        def of_block(block: Block) -> tuple[Floats, Floats]:
            sides = np.empty((1 + self.Y.shape[1], len(block.weights)))
            np.multiply(self._targets(block).T, np.sqrt(block.weights, sides[0]), sides[1:])
            found = upper_products(access(block.X, self.origin), d, np.arange(len(sides[0])), sides)
            self.advance(len(block.weights))
            return found

        with np.errstate(all="ignore"):
            upper, cross = source.total(of_block, source.size * (8 + source.size / source.shape[0]))
        if not (upper.diagonal() <= 10.0**DECADES).all():
            self.check()
            if not np.isfinite(upper.diagonal()).all():
                raise ValueError(
                    "Weighted squares of X overflow float64. Rescale X or the weights."
                )
        self.offset = cross[0] / self.weight * self.has_mean
        xx = mirrored(upper - np.outer(self.offset, cross[0]))
        return Products(xx, cross[1:].T, upper.diagonal().copy())

    def lines(self, block: Block, n_rows: float) -> Iterator[Floats]:
        """Yield a block's dense rows of [Z, T], so many at a time."""
        targets, roots = self._targets(block), np.sqrt(block.weights)[:, None]
        for cut, rows in pieces(block, self.origin, n_rows):
            yield np.hstack([dense(rows) - self.offset, targets[cut]]) * roots[cut]

    def whole(self) -> Floats:
        """Return a copy of [Z, T]."""
        (n_rows, d), _ = self.source.shape, self.offset
        require_memory(32 * n_rows * d, f"Factorising {n_rows:,} rows of {d:,} columns")

        def of_block(block: Block) -> list[Floats]:
            self.advance(len(block.weights))
            return list(self.lines(block, max(1, PIECE_VALUES // d)))

        return np.vstack(self.source.total(of_block, 8 * self.source.size))

    def residuals(self, W: Floats, has_targets: bool = True) -> tuple[Floats, Floats]:
        """Return Zᵀ·E and the squared length of each column of E, which is T − Z·W or only Z·W."""
        levels = self.offset @ W

        def of_block(block: Block) -> Any:
            targets, pulls, squares = self._targets(block), np.zeros(W.shape), np.zeros(W.shape[1])
            for cut, rows in pieces(block, self.origin):
                errors = rows @ W - levels
                errors = targets[cut] - errors if has_targets else errors
                weighted = errors * block.weights[cut, None]
                pulls += rows.T @ weighted - np.outer(self.offset, weighted.sum(axis=0))
                squares += (errors * weighted).sum(axis=0)
            return pulls, squares

        return self.source.total(of_block, self.source.size * (16 + 2 * W.shape[1]))
