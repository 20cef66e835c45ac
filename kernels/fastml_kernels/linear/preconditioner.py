"""Guesses at the inverse of the softmax loss's Hessian, Σ weight·(diag p − p·pᵀ) ⊗ x·xᵀ.

The diagonal is exact. The rest is summed over rows that are drawn in proportion to their curvature:
all of it for few unknowns, else each class's own block, else none.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.linear.quadratic import MOST_COLUMNS, inverse_of
from fastml_kernels.linear.softmax import Softmax
from fastml_kernels.optimize.guides import Operator
from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.runtime.rows import Block, ordered_total
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

MOST_COUPLED, MOST_BLOCK_VALUES = 1200, 2**25
# A sample has so many rows for each unknown, but only a sixth of the values, within these bounds.
ROWS_PER_UNKNOWN, SAMPLED_VALUES = 8, (2**18, 2**23)
# Sampled rows in one product, and the sums that threads share out.
ROWS_AT_ONCE, N_SHARES = 1024, 4
# Multiply-adds that take as long as the Python around one gradient.
OVERHEAD = 4e6


class _Sample(NamedTuple):
    """Centred rows times the roots of their weights, and each class's p and p·(1 − p) for them."""

    lines: Floats
    chances: Floats
    curved: Floats


class Preconditioner:
    """`cost` is that of `inverse`, in gradients."""

    def __init__(self, loss: Softmax, n_jobs: int | None) -> None:
        self._loss, (k, width), source = loss, loss.shape, loss.rows.source
        self._n_coupled = k * width if k * width <= MOST_COUPLED else width
        affordable = int(np.clip(source.size / 6, *SAMPLED_VALUES)) // width
        n_sampled = min(source.shape[0], ROWS_PER_UNKNOWN * self._n_coupled, affordable)
        is_small = width <= MOST_COLUMNS + 1 and k * width**2 <= MOST_BLOCK_VALUES
        is_enough = n_sampled >= min(source.shape[0], 3 * width)
        self._share = n_sampled / source.shape[0] * (is_small and is_enough)
        work = (n_sampled + self._n_coupled) * self._n_coupled * k * width / 2 * bool(self._share)
        self.cost, self._n_threads = 3 + work / (loss.work + OVERHEAD), thread_count(n_jobs, work)

    def _draw(self, rows: Matrix, slopes: Floats, weights: Floats) -> _Sample:
        """`slopes` is p − [is the label], as (classes, rows)."""
        curved = abs(slopes) * np.maximum(1 - abs(slopes), 0)
        odds = weights * curved.sum(axis=0)
        odds = (
            np.minimum(self._share * odds / (odds.mean() or 1), 1)
            if self._share < 1
            else 1.0 * (odds > 0)
        )
        picks = np.flatnonzero(np.diff(np.floor(odds.cumsum() + 0.5), prepend=0))
        centred = self._loss.rows
        lines = np.column_stack(
            [dense(rows[picks]) - centred.offset, np.full(len(picks), centred.has_mean)]
        )
        lines *= np.sqrt(weights[picks] / odds[picks])[:, None]
        return _Sample(lines, (slopes[:, picks] + (slopes[:, picks] < 0)).T, curved[:, picks].T)

    def _measure(self, x: Floats, is_sampled: bool) -> tuple[Floats, list[_Sample]]:
        """Return the Hessian's diagonal, which is never zero, and a sample for each block."""
        loss, offset = self._loss, self._loss.rows.offset

        def of_block(block: Block) -> tuple[Floats, list[_Sample]]:
            diagonal, drawn = np.zeros(loss.shape), []
            for cut, rows, _, table in loss.tables(block, x):
                slopes = table / np.maximum(block.weights[cut], 1e-300)
                curved = abs(table) * np.maximum(1 - abs(slopes), 0)
                totals, sums = curved.sum(axis=1), curved @ rows
                diagonal[:, :-1] += curved @ (rows * rows) - offset * (
                    2 * sums - np.outer(totals, offset)
                )
                diagonal[:, -1] += totals
                if is_sampled:
                    drawn.append(self._draw(rows, slopes, block.weights[cut]))
            return diagonal, [_Sample(*map(np.vstack, zip(*drawn, strict=True)))] if drawn else []

        diagonal, samples = loss.rows.source.total(of_block, 3 * loss.work)
        diagonal = np.maximum(diagonal, 1e-12 * diagonal.max(axis=0)) + loss.ridges
        return np.where(diagonal > 1e-300, diagonal, 1), samples

    def _factorised(self, diagonal: Floats, samples: list[_Sample]) -> list[Operator]:
        """Return one solver, or one for each class. What the sample missed goes on the diagonal."""
        k, width = diagonal.shape
        cuts = [(part, cut) for part in samples for cut in spans(len(part.lines), ROWS_AT_ONCE)]

        def block(c: int) -> Floats:
            matrix = np.zeros((width, width))
            for (lines, _, curved), cut in cuts:
                matrix += (scaled := lines[cut] * np.sqrt(curved[cut, c, None])).T @ scaled
            is_missed = matrix.diagonal() < diagonal[c] / 4
            own = np.where(is_missed, diagonal[c], matrix.diagonal() + self._loss.ridges)
            np.fill_diagonal(matrix, own * (1 + 1e-10))
            return matrix

        def coupling(some: list[Any]) -> Floats:
            matrix = np.zeros((k * width, k * width))
            for (lines, chances, _), cut in some:
                spread = (chances[cut, :, None] * lines[cut, None]).reshape(-1, k * width)
                matrix -= spread.T @ spread
            return matrix

        if self._n_coupled == width:
            return parallel_map(lambda c: inverse_of(block(c), 0), range(k), self._n_threads)
        shares = [cuts[i::N_SHARES] for i in range(min(N_SHARES, 1 + len(cuts)))]
        whole = ordered_total(coupling, shares, self._n_threads).reshape(k, width, k, width)
        whole[range(k), :, range(k)] = parallel_map(block, range(k), self._n_threads)
        whole[:, range(width), :, range(width)] += diagonal.mean(axis=0)[:, None, None] / k
        return [inverse_of(whole.reshape(k * width, -1), 0)]

    def diagonal(self, x: Floats) -> Floats:
        """Return the inverse of the Hessian's diagonal."""
        return 1 / self._measure(x, False)[0].reshape(-1)

    def inverse(self, x: Floats, is_rough: bool = False) -> Operator:
        """Return the best guess that is affordable or, if `is_rough`, that from the diagonal.

        Adding one line to every class's changes no probability, so its steps never do.
        """
        diagonal, samples = self._measure(x, bool(self._share) and not is_rough)
        parts = self._factorised(diagonal, samples) if samples else []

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
