"""Half an iteration of NMF under the Frobenius norm: update one factor F, given the other.

With B the other factor, row f of F minimises ½·f·G·f − f·p + l1·Σf + ½·l2·|f|² over f ≥ 0, where
G = Bᵀ·B and p is that row of X·B. Rows do not depend on each other, so a few at a time are
transposed, and each SIMD lane takes one row. Factors are `padded`, with a row for each sample or
feature.
"""

from typing import NamedTuple

from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.factorization.panel_product import (
    TILE_HEIGHT,
    StridedMatrix,
    add_lower_gram,
    add_panel_product,
)
from fastml_kernels.factorization.sparse_product import PADDING
from fastml_kernels.linalg.transpose import transpose_rows
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    fma,
    lane_sum,
    load,
    maximum,
    minimum,
    store,
    where,
    zeros,
)

# Rows in a panel of X. More spend less on adding tiles to the sums; fewer stay in cache.
PANEL_ROWS = 64
PANEL_HEIGHT = PANEL_ROWS + TILE_HEIGHT  # with the spare rows that a product writes
# Rows that are swept together: eight registers of sums, which keep the multipliers busy.
SWEPT_ROWS = 4 * STRIP_BYTES // 8
# A thread's workspace, in buffers of that many rows: three for a sweep, and a panel of X·B.
N_BUFFERS = 3 + PANEL_ROWS // SWEPT_ROWS
# A pass's sums are these two numbers, padded to `N_SCALARS`, then Fᵀ·F, and then perhaps Xᵀ·F.
VIOLATION, CROSS_TERM, N_SCALARS = 0, 1, 8
# A component of less curvature has vanished from B, and is left as it is.
MIN_CURVATURE = 1e-300


class HalfStep(NamedTuple):
    """The problem that the rows share, and how to improve them."""

    gram: Floats  # G, padded
    order: Ints  # the components, in the order of a sweep
    l1: float
    l2: float
    is_multiplicative: bool
    n_sweeps: int


@inline
def end_of_gram(width: int) -> int:
    """Return where the lower triangle of Fᵀ·F, with its spare rows, ends in a pass's sums."""
    return N_SCALARS + (width + TILE_HEIGHT) * width


@subroutine
def _sweep(step: HalfStep, F: Floats, P: Floats, spare: Floats) -> None:
    """Update `SWEPT_ROWS` transposed rows once, and write their violations.

    With g = (G·f)ₜ + l2·fₜ + l1 − pₜ, the gradient of component t:

        coordinate descent       fₜ ← max(0, fₜ − g / (Gₜₜ + l2)), for one t after another
        multiplicative update    fₜ ← fₜ·pₜ / (g + pₜ), for all t at once

    The violation is Σₜ |projected gradient|. It goes to `spare[0]`.
    """
    violation = zeros(F, SWEPT_ROWS)
    for t in step.order:
        gram_row = step.gram[t]
        fitted = zeros(F, SWEPT_ROWS) + step.l1
        for r in range(len(step.order)):
            fitted = fma(load(F, (r, 0), SWEPT_ROWS), gram_row[r], fitted)
        f, p = load(F, (t, 0), SWEPT_ROWS), load(P, (t, 0), SWEPT_ROWS)
        fitted = fma(f, step.l2, fitted)
        if step.is_multiplicative:
            store(spare, (t, 0), where(fitted > 0, f * (p / fitted), 0))
            continue
        gradient = fitted - p
        violation += abs(where(f > 0, gradient, minimum(gradient, 0)))
        curvature = gram_row[t] + step.l2
        if curvature > MIN_CURVATURE:
            store(F, (t, 0), maximum(f - gradient * (1 / curvature), 0))
    if step.is_multiplicative:
        for t in step.order:
            store(F, (t, 0), load(spare, (t, 0), SWEPT_ROWS))
    store(spare, (0, 0), violation)


@subroutine
def _transpose(matrix: Floats, out: Floats) -> None:
    transpose_rows(matrix, 0, len(matrix), out)


@subroutine
def _update_lanes(
    step: HalfStep, F: Floats, P: Floats, violations: Floats, workspace: Floats, sums: Floats
) -> None:
    """Update up to `SWEPT_ROWS` rows, and add their violations, Σ F∘P and Fᵀ·F to the sums."""
    n_rows, width = F.shape
    F_lanes, P_lanes, spare = workspace[0], workspace[1], workspace[2]
    _transpose(F, F_lanes)
    _transpose(P, P_lanes)
    for _ in range(step.n_sweeps):
        _sweep(step, F_lanes, P_lanes, spare)
    violation = 0.0
    for i in range(n_rows):
        violations[i] = spare[0, i]
        violation += spare[0, i]
    updated = spare.reshape(SWEPT_ROWS, width)
    _transpose(F_lanes, updated)
    cross_term = zeros(F, PADDING)
    for i in range(n_rows):
        of_row = zeros(F, PADDING)
        for t in range(0, width, PADDING):
            f = load(updated, (i, t), PADDING)
            store(F, (i, t), f)
            of_row = fma(f, load(P, (i, t), PADDING), of_row)
        cross_term += of_row
    sums[VIOLATION] += violation
    sums[CROSS_TERM] += lane_sum(cross_term)
    add_lower_gram(F, sums[N_SCALARS : end_of_gram(width)].reshape(width + TILE_HEIGHT, width))


@inline
def _update_rows(
    step: HalfStep, F: Floats, P: Floats, violations: Floats, workspace: Floats, sums: Floats
) -> None:
    for first in range(0, len(F), SWEPT_ROWS):
        end = first + SWEPT_ROWS
        _update_lanes(step, F[first:end], P[first:end], violations[first:], workspace, sums)


@inline
def _update_chunk(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    step: HalfStep,
    F: Floats,
    P: Floats,
    violations: Floats,
    workspace: Floats,
) -> None:
    _update_rows(step, F[start:stop], P[start:stop], violations[start:], workspace[thread], sums)


@kernel
def update_factor(
    chunks: Chunks, step: HalfStep, F: Floats, P: Floats, violations: Floats, workspace: Floats
) -> None:
    """Update F given P = X·B, and write each row's violation in its last sweep.

    `workspace` is (n_threads, N_BUFFERS, width, SWEPT_ROWS).
    """
    sum_over_chunks(chunks, _update_chunk, (step, F, P, violations, workspace))


@subroutine
def _assign(source: Floats, out: Floats) -> None:
    """Copy a matrix to one of the same shape, in any dtype."""
    values, places = source.reshape(source.size), out.reshape(out.size)
    for j in range(len(values)):
        places[j] = values[j]


@subroutine
def _clear(matrix: Floats) -> None:
    values = matrix.reshape(matrix.size)
    for j in range(len(values)):
        values[j] = 0


@inline
def _update_dense_chunk(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    X: Floats,
    B: Floats,
    step: HalfStep,
    F: Floats,
    violations: Floats,
    workspace: Floats,
    narrow_workspace: Floats,
) -> None:
    n_features, width = B.shape
    own, narrow = workspace[thread], narrow_workspace[thread]
    panel, next_products = narrow[:PANEL_HEIGHT], narrow[PANEL_HEIGHT:]
    values = X.reshape(X.size)[: stop * n_features]
    _clear(next_products)
    for first in range(start, stop, PANEL_ROWS):
        end = min(first + PANEL_ROWS, stop)
        n_rows, rows = end - first, values[first * n_features :]
        P = own[3:].reshape(PANEL_ROWS, width)[:n_rows]
        _clear(panel)
        add_panel_product(StridedMatrix(rows, n_rows, n_features, 1), B, panel, rows[:0])
        _assign(panel[:n_rows], P)
        _update_rows(step, F[first:end], P, violations[first:], own, sums)
        _assign(F[first:end], panel[:n_rows])
        columns = StridedMatrix(rows, n_features, 1, n_features)
        upcoming = values[end * n_features : (end + PANEL_ROWS) * n_features]
        add_panel_product(columns, panel[:n_rows], next_products, upcoming)
    _assign(next_products[:n_features], sums[end_of_gram(width) :].reshape(B.shape))


@kernel
def update_dense_factor(
    chunks: Chunks,
    X: Floats,
    B: Floats,
    step: HalfStep,
    F: Floats,
    violations: Floats,
    workspace: Floats,
    narrow_workspace: Floats,
) -> None:
    """Do as `update_factor` does from X itself, and add up Xᵀ·F while each panel is in cache.

    So an iteration reads X once. B has X's dtype, and so has `narrow_workspace`, which is
    (n_threads, PANEL_HEIGHT + n_features + TILE_HEIGHT, width).
    """
    arguments = X, B, step, F, violations, workspace, narrow_workspace
    sum_over_chunks(chunks, _update_dense_chunk, arguments)
