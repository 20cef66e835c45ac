"""Rosenblatt's perceptron: for each row with y·(w·x + b) ≤ 0, add η·y·x to w and η·y to b.

A penalty acts after every row. So that this does not cost O(n_features) each time, it is applied
lazily. The coefficients are held as w = scale·v, and the L2 penalty only shrinks `scale`. The L1
penalty accumulates, and each coefficient takes what it is due when it is next used, but never
crosses zero: the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009).
"""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access, DenseAccess, access, row_size
from fastml_kernels.data.labels import Labels
from fastml_kernels.optimize.epochs import EpochSchedule, OnlineResult, stack_results
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.simd import load_masked, prefetch, store_masked, strip_lanes
from fastml_kernels.runtime.streams import shuffle, stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Rows are fetched this far ahead, which hides the wait for memory.
PREFETCH_DISTANCE = 12
# Values in one call of a kernel. Larger chunks save hand-offs, but two should stay in cache.
CHUNK_VALUES = 2**20
# Data of up to this many chunks is in cache anyway, so gathering its rows ahead gains nothing.
MAX_CACHED_CHUNKS = 4
# Tasks that gather one chunk. More keep more threads busy, and cost more hand-offs.
GATHERS_PER_CHUNK = 4
# The time of one multiply-add here, in those of a matrix product.
COST_PER_VALUE = 16
# Below this, `scale` is multiplied into the coefficients, long before it could underflow.
MIN_SCALE = 1e-9


class PerceptronRule(NamedTuple):
    """The learning rates of w and of b, and the penalty ½·l2·|w|² + l1·|w|₁."""

    learning_rate: float = 1.0
    intercept_rate: float = 1.0
    l2: float = 0.0
    l1: float = 0.0


class _State(NamedTuple):
    """What the updates of one binary problem change."""

    params: Floats  # the coefficients, followed by the intercept
    applied_l1: Floats  # the signed change that the L1 penalty has made to each coefficient
    cumulative_l1: Floats  # (1,): the L1 shrinkage that each coefficient has been due in all
    update_counts: Ints  # of each row, or empty


@inline
def _apply_l1(coef: Floats, applied_l1: Floats, j: int, cumulative_l1: float) -> None:
    """Shrink coefficient j towards zero by the part of the cumulative penalty still due."""
    before = coef[j]
    if before > 0:
        coef[j] = max(0, before - (cumulative_l1 + applied_l1[j]))
    elif before < 0:
        coef[j] = min(0, before + (cumulative_l1 - applied_l1[j]))
    applied_l1[j] += coef[j] - before


@inline
def _flush_penalties(coef: Floats, applied_l1: Floats, scale: float, cumulative_l1: float) -> None:
    """Apply the pending L1 penalty to every coefficient, and multiply `scale` into them."""
    for j in range(len(coef)):
        if cumulative_l1:
            _apply_l1(coef, applied_l1, j, cumulative_l1)
            applied_l1[j] *= scale
        coef[j] *= scale


@kernel
def perceptron_updates(
    rows: Access, order: Ints, signed_weights: Floats, rule: PerceptronRule, state: _State
) -> tuple[float, int]:
    """Apply the perceptron's rule to the rows in `order`, and update `state`.

    If y·(w·x + b) ≤ 0:     w += η·sample_weight·y·x,      b += η_b·sample_weight·y

    `signed_weights` is y·sample_weight, (n_samples,). Return the sum of the perceptron loss
    max(0, −y·(w·x + b)), and the number of updates.
    """
    coef = state.params[:-1]  # in units of `scale`, as both L1 sums are
    intercept = state.params[-1]
    applied_l1 = state.applied_l1
    cumulative_l1 = state.cumulative_l1[0]
    scale = 1.0
    l2_shrinkage = max(0, 1 - rule.learning_rate * rule.l2)
    loss = 0.0
    n_updates = 0
    for position in range(len(order)):
        i = order[position]
        ahead = order[min(position + PREFETCH_DISTANCE, len(order) - 1)]
        rows.expect(ahead)
        prefetch(signed_weights, ahead)
        if rule.l1:
            start, end = rows.places(i)
            for entry in range(start, end):
                j, _ = rows.entry(i, entry)
                _apply_l1(coef, applied_l1, j, cumulative_l1)
        margin = math.copysign(1, signed_weights[i]) * (scale * rows.dot(i, coef) + intercept)
        scale *= l2_shrinkage
        if scale < MIN_SCALE:
            _flush_penalties(coef, applied_l1, scale, cumulative_l1)
            cumulative_l1 *= scale
            scale = 1.0
        if not margin > 0:
            rows.add(i, rule.learning_rate * signed_weights[i] / scale, coef)
            intercept += rule.intercept_rate * signed_weights[i]
            loss -= margin
            n_updates += 1
            if len(state.update_counts):
                state.update_counts[i] += 1
        if rule.l1:
            cumulative_l1 += rule.learning_rate * rule.l1 / scale
    if rule.l1 or rule.l2:
        _flush_penalties(coef, applied_l1, scale, cumulative_l1)
    state.params[-1] = intercept
    state.cumulative_l1[0] = cumulative_l1 * scale
    return loss, n_updates


@kernel
def _misclassified_weight(
    rows: Access, indices: Ints, signed_weights: Floats, params: Floats
) -> float:
    """Return Σ sample_weight over those of these rows for which sign(w·x + b) is not y."""
    total = 0.0
    for i in indices:
        is_positive = rows.dot(i, params[:-1]) + params[-1] > 0
        if is_positive != (signed_weights[i] > 0):
            total += abs(signed_weights[i])
    return total


@kernel
def _gather_rows(
    rows: DenseAccess, signed_weights: Floats, order: Ints, out: Floats, out_weights: Floats
) -> None:
    """Write X[order] to `out`, (len(order), n_features), and their weights to `out_weights`."""
    width = strip_lanes(out)
    n_features = out.shape[1]
    for position, i in enumerate(order):
        ahead = order[min(position + PREFETCH_DISTANCE, len(order) - 1)]
        rows.expect(ahead)
        prefetch(signed_weights, ahead)
        out_weights[position] = signed_weights[i]
        for j in range(0, n_features, width):
            values = load_masked(rows.X, (i, j), width, n_features - j)
            store_masked(out, (position, j), values, n_features - j)


class _Trainer:
    """What the binary problems of one fit share. Each of them runs on `n_threads`."""

    def __init__(
        self,
        X: Matrix,
        rule: PerceptronRule,
        schedule: EpochSchedule,
        validation_rows: Ints | None,
        n_threads: int,
    ) -> None:
        self.rows = access(X)
        self.rule = rule
        self.schedule = schedule
        self.validation_rows = validation_rows
        self.n_threads = n_threads
        self.chunk_rows = max(1, int(CHUNK_VALUES / row_size(X)))
        self.is_penalised = bool(rule.l1 or rule.l2)

    def _pipelined_updates(
        self, rows: DenseAccess, chunks: list[Ints], signed_weights: Floats, state: _State
    ) -> list[tuple[float, int]]:
        """Learn each chunk from a buffer, while other threads gather the next into a second one.

        The updates are serial, but most of a shuffled epoch is the wait for memory.
        """
        buffers = aligned_empty((2, self.chunk_rows, rows.X.shape[1]), rows.X.dtype)
        weight_buffers = np.empty((2, self.chunk_rows))
        positions = np.arange(self.chunk_rows)
        gather_size = -(-self.chunk_rows // GATHERS_PER_CHUNK)
        results: list[Any] = []
        learn_previous: list[Any] = []
        for index, chunk in enumerate(chunks):
            buffer, weights = buffers[index % 2], weight_buffers[index % 2]
            gathers = [
                partial(_gather_rows, rows, signed_weights, chunk[s], buffer[s], weights[s])
                for s in spans(len(chunk), gather_size)
            ]
            outcomes = parallel_map(operator.call, learn_previous + gathers, self.n_threads)
            results += outcomes[: len(learn_previous)]
            gathered = DenseAccess(frozen(buffer), rows.origin)
            order = positions[: len(chunk)]
            learn_previous = [
                partial(perceptron_updates, gathered, order, weights, self.rule, state)
            ]
        return results + parallel_map(operator.call, learn_previous, 1)

    def _epoch(self, order: Ints, signed_weights: Floats, state: _State) -> tuple[float, int]:
        """Visit the rows once. Return the mean loss plus the penalty, and the number of updates."""
        rows, rule = self.rows, self.rule
        chunks = [order[span] for span in spans(len(order), self.chunk_rows)]
        waits_for_memory = self.schedule.seed is not None and len(chunks) > MAX_CACHED_CHUNKS
        # The dual form counts updates by row number, which gathered rows do not keep.
        can_gather = self.n_threads > 1 and not self.schedule.is_dual
        if isinstance(rows, DenseAccess) and waits_for_memory and can_gather:
            results = self._pipelined_updates(rows, chunks, signed_weights, state)
        else:
            results = parallel_map(
                lambda chunk: perceptron_updates(rows, chunk, signed_weights, rule, state),
                chunks,
                n_threads=1,
            )
        loss = sum(chunk_loss for chunk_loss, _ in results)
        n_updates = sum(chunk_updates for _, chunk_updates in results)
        if not (np.isfinite(loss) and np.isfinite(state.params).all()):
            raise ValueError("The coefficients overflow float64. Scale the columns, or lower eta0.")
        objective = loss / max(1, len(order))
        if self.is_penalised:
            coef = state.params[:-1]
            objective += rule.l2 * np.square(coef).sum() / 2 + rule.l1 * np.abs(coef).sum()
        return objective, n_updates

    def _separates(self, order: Ints, signed_weights: Floats, params: Floats) -> bool:
        """Return whether every one of these rows is classified correctly."""
        return not any(
            _misclassified_weight(self.rows, order[span], signed_weights, params)
            for span in spans(len(order), self.chunk_rows)
        )

    def train(
        self, y: Floats, sample_weight: Floats, initial_params: Floats, advance: Advance
    ) -> OnlineResult:
        """Learn one binary problem, whose labels y are ±1."""
        schedule, validation_rows = self.schedule, self.validation_rows
        signed_weights = y * sample_weight
        state = _State(
            params=initial_params.copy(),
            applied_l1=np.zeros(len(initial_params) - 1),
            cumulative_l1=np.zeros(1),
            update_counts=np.zeros(len(y) if schedule.is_dual else 0, np.int64),
        )
        is_training = sample_weight > 0
        if validation_rows is not None:
            is_training[validation_rows] = False
        order = np.flatnonzero(is_training)
        rng = None if schedule.seed is None else stream(schedule.seed)

        n_iter = n_updates = n_without_improvement = 0
        best_loss = np.inf
        epoch_updates = 1
        has_stalled = False
        while n_iter < schedule.max_iter and not has_stalled:
            # After an epoch with no mistake and no penalty, every later one is the same.
            if epoch_updates or self.is_penalised:
                if rng is not None:
                    shuffle(order, rng.integers(2**63))
                loss, epoch_updates = self._epoch(order, signed_weights, state)
                if validation_rows is not None:
                    loss = _misclassified_weight(
                        self.rows, validation_rows, signed_weights, state.params
                    ) / (sample_weight[validation_rows].sum() or 1)
            n_iter += 1
            n_updates += epoch_updates
            advance(1)
            if schedule.tol is not None:
                has_improved = not loss > best_loss - schedule.tol
                n_without_improvement = 0 if has_improved else n_without_improvement + 1
                best_loss = min(best_loss, loss)
                has_stalled = n_without_improvement >= schedule.patience
            if schedule.is_dual and not epoch_updates:
                break

        if validation_rows is not None:
            converged = schedule.tol is None or has_stalled
        else:
            converged = not epoch_updates or self._separates(order, signed_weights, state.params)
        return OnlineResult(
            params=state.params,
            n_iter=n_iter,
            n_updates=n_updates,
            converged=converged,
            update_counts=state.update_counts,
        )


def fit_perceptron(
    X: Matrix,
    labels: Labels,
    initial_params: Floats,
    rule: PerceptronRule,
    schedule: EpochSchedule,
    validation_rows: Ints | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> OnlineResult:
    """Learn each class against the rest, from `initial_params`, (n_problems, n_features + 1).

    Validation rows are not learned, and their error rate takes the training loss's place in the
    stopping rule.
    """
    classes = labels.positives
    n_threads = thread_count(n_jobs, COST_PER_VALUE * X.size)
    threads_per_problem = n_threads if len(classes) == 1 else 1
    trainer = _Trainer(X, rule, schedule, validation_rows, threads_per_problem)
    with progress("Perceptron", schedule.max_iter * len(classes), verbose) as advance:
        results = parallel_map(
            lambda k: trainer.train(*labels.against_rest(classes[k]), initial_params[k], advance),
            range(len(classes)),
            n_threads,
        )
    return stack_results(results)
