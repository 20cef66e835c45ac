"""Guesses at the inverse of the softmax loss's Hessian, Σ weight·(diag p − p·pᵀ) ⊗ x·xᵀ.

The diagonal is exact. The rest is summed over rows that are drawn in proportion to their curvature:
all of it for few unknowns, else each class's own block from its own rows, else none.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import ArrayRows, Block, ordered_total
from fastml_kernels.linear.quadratic import MOST_COLUMNS, inverse_of
from fastml_kernels.linear.softmax import Softmax, curvature_at
from fastml_kernels.optimize.directions import Operator
from fastml_kernels.runtime.arrays import Floats, Ints, dense
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

MOST_COUPLED, MOST_BLOCK_VALUES = 1200, 2**25
# The whole Hessian takes so many rows for each unknown, but a sixth of the values, within bounds.
ROWS_PER_UNKNOWN, SAMPLED_VALUES = 8, (2**18, 2**23)
# The classes' blocks take the rows that cost so many gradients, within bounds for each column.
BLOCKS_COST, ROWS_PER_COLUMN = 10, (3, 16)
# A piece of the rows offers so many times its share of a sample: sorted rows are not alike.
OVERSAMPLING = 8
# Sampled rows and values in a product, unless its result is larger, and the sums for threads.
ROWS_AT_ONCE, VALUES_AT_ONCE, N_SHARES = 1024, 2**17, 4
# Multiply-adds that take as long as the Python around one gradient.
OVERHEAD = 4e6
# A Hessian that costs more gradients than this waits until a round without it has failed.
DEAR = 20


class _Sample(NamedTuple):
    """Rows, the weights that they stand for, and their p − [is the label] for one class or all."""

    rows: Ints
    weights: Floats
    slopes: Floats  # (classes, rows)

    def thinned(self, count: float) -> "_Sample":
        """Return at most about so many, drawn at even steps of their curvature."""
        odds = self.weights * curvature_at(self.slopes).sum(axis=0)
        odds = np.minimum(odds / (odds.sum() or 1) * count, 1) if count < len(odds) else odds > 0
        picks = np.flatnonzero(np.diff(np.floor(odds.cumsum() + 0.5), prepend=0))
        return _Sample(self.rows[picks], self.weights[picks] / odds[picks], self.slopes[:, picks])


class Preconditioner:
    """`cost` is that of `inverse`, in gradients. If it `can_wait`, the diagonal goes first.

    It `is_diagonal` if nothing better is affordable.
    """

    def __init__(self, loss: Softmax, n_jobs: int | None) -> None:
        self._loss, (k, width), source = loss, loss.shape, loss.rows.source
        self._is_coupled = k * width <= MOST_COUPLED
        side = k * width if self._is_coupled else width
        per_row = side * k * width / 2
        if self._is_coupled:
            affordable = np.clip(source.size / 6, *SAMPLED_VALUES) / width
            wanted = max(min(ROWS_PER_UNKNOWN * side, affordable), 3 * width)
        else:
            wanted = width * np.clip(BLOCKS_COST * loss.work / per_row / width, *ROWS_PER_COLUMN)
        is_small = width <= MOST_COLUMNS + 1 and k * width**2 <= MOST_BLOCK_VALUES
        self._n_sampled = min(source.shape[0], float(wanted)) * is_small
        work = (self._n_sampled + side * is_small) * per_row
        self.cost, self._n_threads = 3 + work / (loss.work + OVERHEAD), thread_count(n_jobs, work)
        self.is_diagonal = not is_small
        self.can_wait = self.cost > DEAR or not self._is_coupled

    def _measure(self, x: Floats, is_sampled: bool) -> tuple[Floats, list[_Sample]]:
        """Return the Hessian's diagonal, which is never zero, and one sample or each class's."""
        loss, offset, n_sampled = self._loss, np.append(self._loss.rows.offset, 0), self._n_sampled
        n_samples = is_sampled * (1 if self._is_coupled else loss.shape[0])
        share = OVERSAMPLING * n_sampled / loss.rows.source.shape[0]

        def of_block(block: Block) -> tuple[Floats, list[list[_Sample]]]:
            diagonal, drawn, start = np.zeros(loss.shape), [], 0
            for _, firsts, seconds, slopes in loss.sums(block, x, is_curved=True):
                diagonal += seconds - offset * (2 * firsts - offset * firsts[:, -1:])
                places = np.arange(start, start := start + slopes.shape[1])
                own = block.start + places, block.weights[places]
                groups = np.split(slopes, n_samples) if n_samples else []
                drawn.append([_Sample(*own, g).thinned(share * len(places)) for g in groups])
            return diagonal, drawn

        diagonal, drawn = loss.rows.source.total(of_block, 3 * loss.work)
        diagonal = np.maximum(diagonal, 1e-12 * diagonal.max(axis=0)) + loss.ridges
        joined = (map(np.hstack, zip(*parts, strict=True)) for parts in zip(*drawn, strict=True))
        samples = [_Sample(*fields).thinned(n_sampled) for fields in joined]
        return np.where(diagonal > 1e-300, diagonal, 1), samples

    def _lines(self, rows: Ints, weights: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield these centred rows times the roots of their weights, a few at a time."""
        centred, source, width = self._loss.rows, self._loss.rows.source, self._loss.shape[1]
        if len(rows) and not isinstance(source, ArrayRows):  # they travel in one request
            source, rows = source.part(rows, weights), np.arange(len(rows))
        for cut in spans(len(rows), max(width, min(ROWS_AT_ONCE, VALUES_AT_ONCE / width))):
            check_interrupt()
            lines = np.full((cut.stop - cut.start, width), float(centred.has_mean))
            np.subtract(dense(source.take(rows[cut])), centred.origin, lines[:, :-1])
            lines[:, :-1] -= centred.offset
            lines *= np.sqrt(weights[cut, None])
            yield cut, lines

    def _block(self, pieces: Iterable[Floats], diagonal: Floats) -> Floats:
        """Return the products of one class's lines. What they missed goes on the diagonal."""
        matrix = np.zeros((len(diagonal), len(diagonal)))
        for lines in pieces:
            matrix += lines.T @ lines
        is_missed = matrix.diagonal() < diagonal / 4
        own = np.where(is_missed, diagonal, matrix.diagonal() + self._loss.ridges)
        np.fill_diagonal(matrix, own * (1 + 1e-10))
        return matrix

    def _of_all(self, diagonal: Floats, sample: _Sample) -> Operator:
        (k, width), taken = diagonal.shape, list(self._lines(*sample[:2]))
        chances, roots = sample.slopes + (sample.slopes < 0), np.sqrt(curvature_at(sample.slopes))

        def coupling(some: list[tuple[slice, Floats]]) -> Floats:
            matrix = np.zeros((k * width, k * width))
            for cut, lines in some:
                spread = np.multiply(chances.T[cut, :, None], lines[:, None], order="C")
                matrix -= (spread := spread.reshape(-1, k * width)).T @ spread
            return matrix

        def block(c: int) -> Floats:
            return self._block((lines * roots[c, cut, None] for cut, lines in taken), diagonal[c])

        shares = [taken[i::N_SHARES] for i in range(min(N_SHARES, 1 + len(taken)))]
        whole = ordered_total(coupling, shares, self._n_threads).reshape(k, width, k, width)
        whole[range(k), :, range(k)] = parallel_map(block, range(k), self._n_threads)
        whole[:, range(width), :, range(width)] += diagonal.mean(axis=0)[:, None, None] / k
        return inverse_of(whole.reshape(k * width, -1), 0)

    def _of_each(self, diagonal: Floats, samples: list[_Sample]) -> list[Operator]:
        def solver(c: int) -> Operator:
            rows, weights, slopes = samples[c]
            pieces = self._lines(rows, weights * curvature_at(slopes[0]))
            return inverse_of(self._block((lines for _, lines in pieces), diagonal[c]), 0)

        is_local = isinstance(self._loss.rows.source, ArrayRows)
        return parallel_map(solver, range(len(samples)), self._n_threads if is_local else 1)

    def diagonal(self, x: Floats) -> Floats:
        """Return the inverse of the Hessian's diagonal."""
        return 1 / self._measure(x, False)[0].reshape(-1)

    def inverse(self, x: Floats, is_rough: bool = False) -> Operator:
        """Return the best guess that is affordable or, if `is_rough`, that from the diagonal.

        Adding one line to every class's changes no probability, so its steps never do.
        """
        diagonal, samples = self._measure(x, bool(self._n_sampled) and not is_rough)
        if self._is_coupled:
            parts = [self._of_all(diagonal, sample) for sample in samples]
        else:
            parts = self._of_each(diagonal, samples)

        def solve(vector: Floats) -> Floats:
            lines = vector.reshape(diagonal.shape)
            lines = lines - lines.mean(axis=0)
            if parts:
                pairs = zip(parts, lines.reshape(len(parts), -1), strict=True)
                lines = np.reshape([part(line) for part, line in pairs], diagonal.shape)
            else:
                lines /= diagonal
            return (lines - lines.mean(axis=0)).reshape(-1)

        return solve
