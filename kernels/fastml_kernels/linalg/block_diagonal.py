"""Solves with a block-diagonal matrix, for preconditioners: threads share the blocks.

Reading the Cholesky factors takes most of a solve, so they are packed and rounded to float32. Each
block is first scaled to a unit diagonal, so no entry is out of range. Sums are float64, and the
operator is exactly that of the rounded factors: symmetric and positive definite.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.cholesky import jittered_cholesky
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    convert,
    fma,
    lane_sum,
    load,
    store,
    strip_lanes,
    zeros,
)
from fastml_kernels.runtime.threads import parallel_map

STRIP = STRIP_BYTES // 8


class _Factors(NamedTuple):
    """Each block as S·L·Lᵀ·S, with a diagonal S and a lower triangular L."""

    inverse_scales: Floats  # of S's diagonal, (n_blocks, side)
    inverse_pivots: Floats  # of L's diagonal, likewise
    packed: Floats  # (n_blocks, n_entries): L's rows left of the diagonal, padded to whole strips
    starts: Ints  # (side + 1,): where each row begins in `packed`


@kernel
def _pack_rows(lower: Floats, starts: Ints, packed: Floats) -> None:
    """Write the entries of a square matrix that are left of its diagonal to a block of `packed`."""
    for i in range(len(lower)):
        for j in range(i):
            packed[starts[i] + j] = lower[i, j]


@inline
def _solve_block(block: int, thread: int, factors: _Factors, b: Floats, solutions: Floats) -> None:
    packed, starts, x = factors.packed[block], factors.starts, solutions[block]
    inverse_scales, inverse_pivots = factors.inverse_scales[block], factors.inverse_pivots[block]
    width, side = strip_lanes(x), len(inverse_scales)
    for i in range(side):
        total = zeros(x, width)
        for j in range(0, i, width):
            total = fma(convert(load(packed, starts[i] + j, width), x), load(x, j, width), total)
        x[i] = (b[block, i] * inverse_scales[i] - lane_sum(total)) * inverse_pivots[i]
    for i in range(side - 1, -1, -1):
        solved = x[i] * inverse_pivots[i]
        for j in range(0, i, width):
            row = convert(load(packed, starts[i] + j, width), x)
            store(x, j, fma(row, -solved, load(x, j, width)))
        x[i] = solved * inverse_scales[i]


@kernel
def solve_blocks(team: Team, factors: _Factors, b: Floats, solutions: Floats) -> None:
    """Write each block's x = S⁻¹·L⁻ᵀ·L⁻¹·S⁻¹·b, by forward and back substitution.

    `b` is (n_blocks, side). `solutions` starts as zeros, and its rows are padded to whole strips.
    """
    parallel_for(team, len(b), _solve_block, (factors, b, solutions))


def block_diagonal_inverse(
    block_of: Callable[[int], Floats], n_blocks: int, side: int, n_threads: int
) -> Callable[[Floats], Floats]:
    """Return the map from b, (n_blocks, side), to about the x with block_of(k)·x[k] = b[k].

    Threads call `block_of`, whose matrices are positive definite but for rounding, and are
    overwritten. Call it inside `single_threaded_blas`.
    """
    starts = np.append(0, np.cumsum(-(-np.arange(side) // STRIP) * STRIP))
    factors = _Factors(
        inverse_scales=np.empty((n_blocks, side)),
        inverse_pivots=np.empty((n_blocks, side)),
        packed=np.zeros((n_blocks, starts[-1]), np.float32),
        starts=starts,
    )

    def factorise(k: int) -> None:
        matrix = block_of(k)
        factors.inverse_scales[k] = matrix.diagonal() ** -0.5
        matrix *= factors.inverse_scales[k]
        matrix *= factors.inverse_scales[k, :, None]
        lower = jittered_cholesky(matrix)
        factors.inverse_pivots[k] = 1 / lower.diagonal()
        _pack_rows(lower, starts, factors.packed[k])

    parallel_map(factorise, range(n_blocks), n_threads)

    def solve(b: Floats) -> Floats:
        solutions = aligned_empty((n_blocks, round_up(side, STRIP)), np.float64)
        solutions[:] = 0
        solve_blocks(team_of(min(n_threads, n_blocks)), factors, frozen(b), solutions)
        return solutions[:, :side]

    return solve
