"""Rosenblatt's perceptron: for each row with y·(w·x + b) ≤ 0, add η·y·x to w and η·y to b.

A penalty acts after every row. So that this does not cost O(n_features) each time, it is applied
lazily. The coefficients are held as w = scale·v, and the L2 penalty only shrinks `scale`. The L1
penalty accumulates, and each coefficient takes what it is due when it is next used, but never
crosses zero: the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009).
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.access import Access, DenseAccess, access, row_size
from fastml_kernels.data.labels import Labels
from fastml_kernels.optimize.epochs import EpochSchedule, OnlineResult, stack_results
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.simd import load_masked, prefetch, store_masked, strip_lanes
from fastml_kernels.runtime.streams import shuffle, stream
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Rows are fetched this far ahead, which hides the wait for memory.
PREFETCH_DISTANCE = 12
# Values in one call of a kernel. Each call ends by applying the pending penalties.
CHUNK_VALUES = 2**20
# Data of up to this many chunks is in cache anyway, so gathering its rows ahead gains nothing.
MAX_CACHED_CHUNKS = 4
# Values that are gathered at a time, and the tasks that do so. Larger batches and fewer tasks save
# hand-offs; smaller ones stay in cache, and divide better among threads.
BATCH_VALUES, GATHERS_PER_BATCH = 2**16, 8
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
    scale: Floats  # (1,): the factor on the coefficients and on both L1 sums, 1 between calls
    loss: Floats  # (1,): the sum of the perceptron loss in the present call
    n_updates: Ints  # (1,): in the present call


class _Buffers(NamedTuple):
    """Two batches of gathered rows, of which one is learned while the other is filled."""

    X: Floats  # (2, batch_rows, n_features)
    read_only_X: Floats  # the same memory, in the type that the rule is compiled for
    signed_weights: Floats  # (2, batch_rows)
    positions: Ints  # range(batch_rows)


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


@subroutine
def apply_perceptron_rule(
    rows: Access, order: Ints, signed_weights: Floats, rule: PerceptronRule, state: _State
) -> None:
    """Apply the perceptron's rule to the rows in `order`, and update `state`.

    If y·(w·x + b) ≤ 0:     w += η·sample_weight·y·x,      b += η_b·sample_weight·y

    `signed_weights` is y·sample_weight, (n_samples,). The perceptron loss is max(0, −y·(w·x + b)).
    """
    coef = state.params[:-1]  # in units of `scale`, as both L1 sums are
    intercept = state.params[-1]
    applied_l1 = state.applied_l1
    cumulative_l1 = state.cumulative_l1[0]
    scale = state.scale[0]
    l2_shrinkage = max(0, 1 - rule.learning_rate * rule.l2)
    loss = state.loss[0]
    n_updates = state.n_updates[0]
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
    state.params[-1] = intercept
    state.cumulative_l1[0], state.scale[0] = cumulative_l1, scale
    state.loss[0], state.n_updates[0] = loss, n_updates


@inline
def _end_call(rule: PerceptronRule, state: _State) -> tuple[float, int]:
    """Apply the pending penalties. Return the call's loss and number of updates, and reset them."""
    if rule.l1 or rule.l2:
        _flush_penalties(
            state.params[:-1], state.applied_l1, state.scale[0], state.cumulative_l1[0]
        )
    state.cumulative_l1[0] *= state.scale[0]
    outcome = state.loss[0], state.n_updates[0]
    state.scale[0], state.loss[0], state.n_updates[0] = 1.0, 0.0, 0
    return outcome


@kernel
def perceptron_updates(
    rows: Access, order: Ints, signed_weights: Floats, rule: PerceptronRule, state: _State
) -> tuple[float, int]:
    """Run `apply_perceptron_rule`, and return the sum of the loss and the number of updates."""
    apply_perceptron_rule(rows, order, signed_weights, rule, state)
    return _end_call(rule, state)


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


@inline
def _gather_rows(
    rows: DenseAccess, signed_weights: Floats, order: Ints, out: Floats, out_weights: Floats
) -> None:
    """Write X[order] to `out`, (len(order), n_features), and their weights to `out_weights`."""
    width = strip_lanes(out)
    n_features = out.shape[1]
    for i in order[:PREFETCH_DISTANCE]:
        rows.expect(i)
        prefetch(signed_weights, i)
    for position, i in enumerate(order):
        ahead = order[min(position + PREFETCH_DISTANCE, len(order) - 1)]
        rows.expect(ahead)
        prefetch(signed_weights, ahead)
        out_weights[position] = signed_weights[i]
        for j in range(0, n_features, width):
            values = load_masked(rows.X, (i, j), width, n_features - j)
            store_masked(out, (position, j), values, n_features - j)


@inline
def _learn_or_gather(
    task: int,
    thread: int,
    batch: int,
    rows: DenseAccess,
    order: Ints,
    signed_weights: Floats,
    rule: PerceptronRule,
    state: _State,
    buffers: _Buffers,
) -> None:
    """Task 0 learns the batch before this one. Each other task gathers a part of this one."""
    batch_rows = len(buffers.positions)
    if task > 0:
        part_rows = -(-batch_rows // GATHERS_PER_BATCH)
        first = (task - 1) * part_rows
        part = order[batch * batch_rows : (batch + 1) * batch_rows][first : first + part_rows]
        out, out_weights = buffers.X[batch % 2], buffers.signed_weights[batch % 2]
        _gather_rows(rows, signed_weights, part, out[first:], out_weights[first:])
    elif batch > 0:
        previous = batch - 1
        gathered = DenseAccess(buffers.read_only_X[previous % 2], rows.origin)
        positions = buffers.positions[: len(order) - previous * batch_rows]
        apply_perceptron_rule(
            gathered, positions, buffers.signed_weights[previous % 2], rule, state
        )


@kernel
def pipelined_perceptron_updates(
    team: Team,
    rows: DenseAccess,
    order: Ints,
    signed_weights: Floats,
    rule: PerceptronRule,
    state: _State,
    buffers: _Buffers,
) -> tuple[float, int]:
    """Do what `perceptron_updates` does, bit for bit, while other threads gather the rows ahead.

    The updates are serial, but most of a shuffled epoch is the wait for memory.
    """
    n_batches = -(-len(order) // len(buffers.positions))
    for batch in range(n_batches + 1):
        arguments = (batch, rows, order, signed_weights, rule, state, buffers)
        parallel_for(team, 1 + GATHERS_PER_BATCH, _learn_or_gather, arguments)
    return _end_call(rule, state)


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
        """Return the loss and the number of updates of each chunk."""
        n_features = rows.X.shape[1]
        batch_rows = max(GATHERS_PER_BATCH, BATCH_VALUES // n_features)
        X = aligned_empty((2, batch_rows, n_features), rows.X.dtype)
        buffers = _Buffers(
            X=X,
            read_only_X=frozen(X),
            signed_weights=np.empty((2, batch_rows)),
            positions=np.arange(batch_rows),
        )
        team = team_of(min(self.n_threads, 1 + GATHERS_PER_BATCH))
        return parallel_map(
            lambda chunk: pipelined_perceptron_updates(
                team, rows, chunk, signed_weights, self.rule, state, buffers
            ),
            chunks,
            n_threads=1,
        )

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
            scale=np.ones(1),
            loss=np.zeros(1),
            n_updates=np.zeros(1, np.int64),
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
