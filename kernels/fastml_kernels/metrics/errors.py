"""Weighted sums of residuals and of the log loss, in float64."""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import fma, lane_sum, lanes, load_masked, zeros
from fastml_kernels.runtime.threads import spans, thread_count

# The values of a block, which stays in cache if it must be converted or transposed.
BLOCK_VALUES = CACHED_VALUES // 4
_ONES = frozen(np.ones(BLOCK_VALUES))


class ResidualMoments(NamedTuple):
    """The weighted sums, or means, of e, |e| and e² for each output, with e = y_true − y_pred."""

    signed: Floats
    absolute: Floats
    squared: Floats


class LogLossSum(NamedTuple):
    """The summed log loss, and what is wrong with the probabilities."""

    loss: float
    n_invalid: int  # values that are NaN or outside [0, 1]
    n_unnormalised: int  # samples whose probabilities do not sum to 1


@kernel
def _sum_residuals(
    y_true: Floats, y_pred: Floats, sample_weight: Floats, out: ResidualMoments
) -> None:
    """Write Σ w·e, Σ w·|e| and Σ w·e², where e = y_true − y_pred is (n_outputs, n_samples)."""
    n_lanes, n_samples = lanes(y_true), len(sample_weight)
    for k in range(len(y_true)):
        signed = absolute = squared = zeros(y_true, n_lanes)
        for i in range(0, n_samples, n_lanes):
            true = load_masked(y_true, (k, i), n_lanes, n_samples - i)
            residual = true - load_masked(y_pred, (k, i), n_lanes, n_samples - i)
            weighted = residual * load_masked(sample_weight, i, n_lanes, n_samples - i)
            signed = signed + weighted
            absolute = absolute + abs(weighted)
            squared = fma(weighted, residual, squared)
        out.signed[k] = lane_sum(signed)
        out.absolute[k] = lane_sum(absolute)
        out.squared[k] = lane_sum(squared)


def _block_weights(sample_weight: Floats | None, rows: slice) -> Floats:
    if sample_weight is None:
        return _ONES[: rows.stop - rows.start]
    return frozen(sample_weight[rows], float)


def mean_residuals(y_true: Floats, y_pred: Floats, sample_weight: Floats | None) -> ResidualMoments:
    """Return the mean residuals of (n_samples, n_outputs) targets. `y_pred` is broadcast."""
    n_samples, n_outputs = y_true.shape
    y_pred = np.broadcast_to(y_pred, y_true.shape)

    def sum_block(rows: slice) -> Floats:
        sums = np.empty((3, n_outputs))
        true, predicted = frozen(y_true[rows].T, float), frozen(y_pred[rows].T, float)
        _sum_residuals(true, predicted, _block_weights(sample_weight, rows), ResidualMoments(*sums))
        return sums

    blocks = spans(n_samples, BLOCK_VALUES / n_outputs)
    sums = ordered_total(sum_block, blocks, thread_count(None, 8 * y_true.size))
    total_weight = n_samples if sample_weight is None else sample_weight.sum()
    return ResidualMoments(*sums / total_weight)


@kernel
def _sum_log_loss(
    probabilities: Floats, labels: Ints, sample_weight: Floats, eps: float
) -> tuple[float, int, int]:
    """Return the fields of `LogLossSum`, with loss = −Σᵢ wᵢ·ln probabilities[i, labels[i]].

    `probabilities` is (n_samples, n_classes), or has one column for the second of two classes.
    """
    loss, n_invalid, n_unnormalised = 0.0, 0, 0
    for i in range(len(labels)):
        row_sum = 0.0
        for probability in probabilities[i]:
            row_sum += probability
            if not 0 <= probability <= 1:
                n_invalid += 1
        if probabilities.shape[1] == 1:
            p_true = row_sum if labels[i] else 1 - row_sum
        else:
            p_true = probabilities[i, labels[i]]
            if abs(row_sum - 1) > math.sqrt(eps):
                n_unnormalised += 1
        loss -= sample_weight[i] * math.log(min(max(p_true, eps), 1 - eps))
    return loss, n_invalid, n_unnormalised


def log_loss_sum(
    probabilities: Floats, labels: Ints, sample_weight: Floats | None, eps: float
) -> LogLossSum:
    """Return −Σ w·ln P(label), with the probabilities clipped to [eps, 1 − eps]."""
    if not len(labels):
        return LogLossSum(loss=0.0, n_invalid=0, n_unnormalised=0)

    def sum_block(rows: slice) -> tuple[float, int, int]:
        weights = _block_weights(sample_weight, rows)
        return _sum_log_loss(
            frozen(probabilities[rows], float), frozen(labels[rows], int), weights, eps
        )

    blocks = spans(len(labels), BLOCK_VALUES / probabilities.shape[1])
    n_threads = thread_count(None, 32 * probabilities.size)
    return LogLossSum(*ordered_total(sum_block, blocks, n_threads))
