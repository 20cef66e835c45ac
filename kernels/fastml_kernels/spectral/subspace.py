"""LOBPCG's passes over its search space, which three blocks of vectors span."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.chunks import Chunks, chunks_of, sum_over_chunks
from fastml_kernels.runtime.arrays import Floats, aligned_empty, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    Vector,
    fma,
    full_like,
    load,
    load_column,
    store,
    store_rows,
    zeros,
)
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count
from fastml_kernels.spectral.products import GROUP

# The blocks: the current eigenvectors, their preconditioned residuals, and their last steps.
CURRENT, SEARCH, STEP = range(3)
# The rows that stay in the first-level cache while all their tiles of the Gram matrices are summed.
ROWS_PER_PANEL = 32
# The rows of one task of `take_ritz_vectors`: whole tiles on every target.
ROWS_PER_TASK = 256
# Multiply-adds in one call. Fewer answer Ctrl-C sooner.
WORK_PER_CALL = 2**31


class Subspace(NamedTuple):
    """The blocks S and their images L·S. Rows of zeros pad the nodes to whole tiles."""

    vectors: Floats  # (3, n_rows, width)
    images: Floats  # (3, n_rows, width)
    masses: Floats  # (n_rows,)


def new_subspace(masses: Floats, width: int, n_threads: int) -> Subspace:
    """Return blocks of zeros."""
    n_rows = round_up(len(masses), TILE_ROWS)
    vectors, images = (aligned_empty((3, n_rows, width), np.float64) for _ in range(2))
    parallel_map(
        lambda block: block.fill(0), [*vectors, *images], thread_count(n_threads, 20 * vectors.size)
    )
    return Subspace(vectors, images, np.pad(masses, (0, n_rows - len(masses))))


@inline
def _add_to(sums: Floats, at: int, stride: int, rows: tuple[Vector, ...]) -> None:
    for r in range(GROUP):
        store(sums, at + r * stride, load(sums, at + r * stride, GROUP) + rows[r])


@inline
def _add_gram_tiles(space: Subspace, rows: range, row: int, column: int, sums: Floats) -> None:
    """Add some nodes' terms to the 4 × 4 tiles at (row, column) of both Gram matrices."""
    width = space.vectors.shape[2]
    left, i = space.vectors[row // width], row % width
    right, images, j = space.vectors[column // width], space.images[column // width], column % width
    m0 = m1 = m2 = m3 = l0 = l1 = l2 = l3 = zeros(sums, GROUP)
    for r in rows:
        weighted = load(right, (r, j), GROUP) * load(space.masses, r, 1)
        image = load(images, (r, j), GROUP)
        s0, s1 = load(left, (r, i), 1), load(left, (r, i + 1), 1)
        s2, s3 = load(left, (r, i + 2), 1), load(left, (r, i + 3), 1)
        m0, l0 = fma(s0, weighted, m0), fma(s0, image, l0)
        m1, l1 = fma(s1, weighted, m1), fma(s1, image, l1)
        m2, l2 = fma(s2, weighted, m2), fma(s2, image, l2)
        m3, l3 = fma(s3, weighted, m3), fma(s3, image, l3)
    order = 3 * width
    _add_to(sums, row * order + column, order, (m0, m1, m2, m3))
    _add_to(sums, (order + row) * order + column, order, (l0, l1, l2, l3))


@inline
def _gram_chunk(
    start: int, stop: int, thread: int, sums: Floats, space: Subspace, offset: int
) -> None:
    for first in range(offset + start, offset + stop, ROWS_PER_PANEL):
        rows = range(first, min(first + ROWS_PER_PANEL, offset + stop))
        for row in range(0, 3 * space.vectors.shape[2], GROUP):
            for column in range(0, row + 1, GROUP):
                _add_gram_tiles(space, rows, row, column, sums)


@kernel
def _add_grams(chunks: Chunks, space: Subspace, offset: int) -> None:
    """Add the lower triangles of Sᵀ·M·S and Sᵀ·L·S to the total, over the rows from `offset` on."""
    sum_over_chunks(chunks, _gram_chunk, (space, offset))


def _calls(space: Subspace) -> list[slice]:
    _, n_rows, width = space.vectors.shape
    return spans(n_rows, round_up(WORK_PER_CALL // (3 * width) ** 2 + 1, ROWS_PER_TASK))


def gram_matrices(space: Subspace, n_threads: int) -> tuple[Floats, Floats]:
    """Return Sᵀ·M·S and Sᵀ·L·S, where S has the three blocks side by side."""
    order = 3 * space.vectors.shape[2]
    total = np.zeros((2, order, order))
    for span in _calls(space):
        check_interrupt()
        n_rows = span.stop - span.start
        chunks = chunks_of(n_rows, total.size, n_rows * order**2, n_threads)
        _add_grams(chunks, space, span.start)
        total += chunks.total.reshape(total.shape)
    mass_gram, laplacian_gram = np.where(np.tri(order, dtype=bool), total, total.swapaxes(1, 2))
    return mass_gram, laplacian_gram


@inline
def _combine_tile(space: Subspace, coefficients: Floats, r: int, j: int, out: Floats) -> None:
    """Write to `out[b]` a tile of the sum over the blocks from b on, its image to `out[3 + b]`."""
    vector = image = full_like(load_column(out[0], 0, 0) * zeros(out, GROUP), 0)
    for block in range(STEP, CURRENT - 1, -1):
        vectors, images = space.vectors[block], space.images[block]
        for i in range(vectors.shape[1]):
            row = load(coefficients, (block, i, j), GROUP)
            vector = fma(load_column(vectors, r, i), row, vector)
            image = fma(load_column(images, r, i), row, image)
        store_rows(out[block], 0, j, vector)
        store_rows(out[3 + block], 0, j, image)


@inline
def _ritz_task(
    task: int,
    thread: int,
    space: Subspace,
    rows: tuple[int, int],
    ritz: tuple[Floats, Floats],
    workspace: Floats,
) -> None:
    values, coefficients = ritz
    sums, first = workspace[thread], rows[0] + task * ROWS_PER_TASK
    for r in range(first, min(first + ROWS_PER_TASK, rows[1]), TILE_ROWS):
        for j in range(0, len(values), GROUP):
            _combine_tile(space, coefficients, r, j, sums)
        for t in range(TILE_ROWS):
            for j in range(0, len(values), GROUP):
                vector = load(sums, (CURRENT, t, j), GROUP)
                image = load(sums, (3 + CURRENT, t, j), GROUP)
                residual = image - load(values, j, GROUP) * space.masses[r + t] * vector
                store(space.vectors, (CURRENT, r + t, j), vector)
                store(space.images, (CURRENT, r + t, j), image)
                store(space.images, (SEARCH, r + t, j), residual)
                store(space.vectors, (STEP, r + t, j), load(sums, (SEARCH, t, j), GROUP))
                store(space.images, (STEP, r + t, j), load(sums, (3 + SEARCH, t, j), GROUP))


@kernel
def _take_ritz_vectors(
    team: Team,
    space: Subspace,
    rows: tuple[int, int],
    ritz: tuple[Floats, Floats],
    workspace: Floats,
) -> None:
    """Take the Ritz vectors in a range of rows. `workspace` is (n_threads, 6, TILE_ROWS, width)."""
    n_tasks = -(-(rows[1] - rows[0]) // ROWS_PER_TASK)
    parallel_for(team, n_tasks, _ritz_task, (space, rows, ritz, workspace))


def take_ritz_vectors(
    space: Subspace, values: Floats, coefficients: Floats, n_threads: int
) -> None:
    """Make the Ritz vectors X = S·coefficients current, and their part outside the old X the step.

    The residuals L·X − M·X·diag(values) take the place of the search block's image.
    """
    width = len(values)
    team = team_of(n_threads)
    workspace = aligned_empty((team.n_threads, 6, TILE_ROWS, width), np.float64)
    ritz = np.array(values), np.array(coefficients, order="C").reshape(3, width, width)
    for span in _calls(space):
        check_interrupt()
        _take_ritz_vectors(team, space, (span.start, span.stop), ritz, workspace)
