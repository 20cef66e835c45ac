"""The compiled passes of `data_term.py`: the loss with its gradient, a line search, and moments."""

from typing import Any, NamedTuple

from fastml_kernels.data.access import Access
from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    fma,
    lane_sum,
    lanes,
    load_masked,
    store,
    store_masked,
    zeros,
)

# Rows are fetched this far ahead, which hides the wait for memory.
PREFETCH_DISTANCE = 8
# Rows whose losses are found together. More hide the loss's latency; fewer stay in the L1 cache.
BATCH_ROWS = 32
# A thread's workspace for a batch's gradients. The rest keeps threads off each other's cache lines.
WORKSPACE_WIDTH = 2 * BATCH_ROWS


class PerRowTerms(NamedTuple):
    """What a data term keeps of each row."""

    targets: Floats
    sample_weight: Floats
    outputs: Floats  # w·x + b at the last params that were evaluated
    step_start_outputs: Floats  # the same, at the params that the last step began from
    hessians: Floats  # h at the outputs


@inline
def add_loss_and_gradient(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    loss: Any,
    rows: Access,
    terms: PerRowTerms,
    coef: Floats,
    output_at_origin: float,
    starts_step: bool,
    workspace: Floats,
) -> None:
    """Do the work of `loss_and_gradient` on the rows from `start` to `stop`."""
    width, n_features = lanes(coef), len(coef)
    coef_gradient, gradients = sums[:n_features], workspace[thread]
    total_loss = intercept_gradient = zeros(coef, width)
    if starts_step:
        for i in range(start, stop):
            terms.step_start_outputs[i] = terms.outputs[i]
    # Each batch is added to the gradient, from the cache, while the next one comes from memory.
    for first in range(start, stop + BATCH_ROWS, BATCH_ROWS):
        end = min(first + BATCH_ROWS, stop)
        for k in range(BATCH_ROWS):
            row = first + k
            if row < end:
                rows.expect(min(row + PREFETCH_DISTANCE, stop - 1))
                terms.outputs[row] = rows.dot(row, coef) + output_at_origin
            if start <= row - BATCH_ROWS < stop and gradients[k]:
                rows.add(row - BATCH_ROWS, gradients[k], coef_gradient)
        for i in range(first, end, width):
            target = load_masked(terms.targets, i, width, end - i)
            weight = load_masked(terms.sample_weight, i, width, end - i)
            output = load_masked(terms.outputs, i, width, end - i)
            value, gradient, hessian = loss.terms(target, output)
            total_loss = fma(weight, value, total_loss)
            intercept_gradient = fma(weight, gradient, intercept_gradient)
            store_masked(terms.hessians, i, weight * hessian, end - i)
            store(gradients, i - first, weight * gradient)
    sums[n_features] = lane_sum(intercept_gradient)
    sums[n_features + 1] = lane_sum(total_loss)


@kernel
def loss_and_gradient(
    chunks: Chunks,
    loss: Any,
    rows: Access,
    terms: PerRowTerms,
    coef: Floats,
    output_at_origin: float,
    starts_step: bool,
    workspace: Floats,
) -> None:
    """Add up the data term of a linear model and its gradient, in one pass.

    fᵢ = coef·xᵢ + output_at_origin,      gᵢ = sample_weightᵢ·∂loss(yᵢ, fᵢ)/∂f

    The sums are Σ gᵢ·xᵢ, (n_features,), then Σ gᵢ, and then Σ sample_weightᵢ·loss. It writes each
    row's f and h to `terms`. With `starts_step`, it first keeps the outputs that were there.
    `workspace` is (n_threads, WORKSPACE_WIDTH).
    """
    arguments = (loss, rows, terms, coef, output_at_origin, starts_step, workspace)
    sum_over_chunks(chunks, add_loss_and_gradient, arguments)


@inline
def slope_and_curvature(loss: Any, terms: PerRowTerms, length: float) -> tuple[float, float]:
    """Return the data term's first two derivatives in the step length t, without reading X.

    With Δ = outputs − step_start_outputs, they are Σ sample_weight·Δ·loss′ and
    Σ sample_weight·Δ²·loss″, at the outputs step_start_outputs + t·Δ.
    """
    width, n_samples = lanes(terms.outputs), len(terms.targets)
    slope = curvature = zeros(terms.outputs, width)
    for i in range(0, n_samples, width):
        before = load_masked(terms.step_start_outputs, i, width, n_samples - i)
        change = load_masked(terms.outputs, i, width, n_samples - i) - before
        target = load_masked(terms.targets, i, width, n_samples - i)
        _, gradient, hessian = loss.terms(target, fma(change, length, before))
        weighted = load_masked(terms.sample_weight, i, width, n_samples - i) * change
        slope = fma(weighted, gradient, slope)
        curvature = fma(weighted * change, hessian, curvature)
    return lane_sum(slope), lane_sum(curvature)


@kernel
def derivatives_along_step(loss: Any, terms: PerRowTerms, length: float) -> tuple[float, float]:
    """Return `slope_and_curvature`, the line search's derivatives, to a driver."""
    return slope_and_curvature(loss, terms, length)


@inline
def _add_diagonal_moments(
    start: int, stop: int, thread: int, sums: Floats, rows: Access, weights: Floats
) -> None:
    n_features = len(sums) // 2
    second, first = sums[:n_features], sums[n_features : 2 * n_features]
    total = 0.0
    for i in range(start, stop):
        if weights[i]:
            rows.add_squares(i, weights[i], second)
            rows.add(i, weights[i], first)
            total += weights[i]
    sums[2 * n_features] = total


@kernel
def diagonal_moments(chunks: Chunks, rows: Access, weights: Floats) -> None:
    """Add up Σ h·x² and Σ h·x, each (n_features,), and then Σ h, for the rows' `weights` h."""
    sum_over_chunks(chunks, _add_diagonal_moments, (rows, weights))


@kernel
def write_large_changes(new: Floats, old: Floats, slack: float, changes: Floats) -> None:
    """Write new − old to `changes` where its size is above slack·new, and zero elsewhere."""
    for i in range(len(new)):
        change = new[i] - old[i]
        changes[i] = 0.0 if abs(change) <= slack * new[i] else change
