"""Rosenblatt's perceptron: for each row with y·(w·x + b) ≤ 0, add η·y·x to w and η·y to b.

A penalty acts after every row. To keep that from costing a whole w each time, w is `scale`·v: the
L2 part shrinks the scale, and the L1 part adds to a debt that each weight pays when it is next
used, as far as its size allows (Tsuruoka, Tsujii and Ananiadou, 2009).
"""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.access import Access, DenseAccess, access, row_size
from fastml_kernels.data.labels import Labels
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.simd import load_some, prefetch, store_some, strip_lanes
from fastml_kernels.runtime.streams import shuffle, stream
from fastml_kernels.runtime.threads import (
    parallel_map,
    spans,
    thread_count,
)

# Rows are fetched this far ahead: enough to hide the wait for memory.
ROWS_AHEAD = 12
# Values in one call of a kernel. Two such pieces should stay in cache; larger ones save hand-offs.
VALUES_PER_CALL = 2**20
# Rows of up to this many pieces are in cache anyway. Beyond, each piece is copied in parts.
CACHED_PIECES, COPIES_PER_PIECE = 4, 4
# Multiply-adds of the tiles that take as long as one here.
SLOWNESS = 16
SMALLEST_SCALE = 1e-9


class Rule(NamedTuple):
    """The learning rates of w and of b, and the penalty ½·l2·|w|² + l1·|w|₁."""

    rate: float = 1.0
    intercept_rate: float = 1.0
    l2: float = 0.0
    l1: float = 0.0


class Schedule(NamedTuple):
    """Stop after `patience` passes in a row that fail to gain `tol`. A seed shuffles each pass.

    The dual form counts each row's updates, and stops after a pass with none.
    """

    max_iter: int
    tol: float | None = None
    patience: int = 5
    seed: int | None = None
    is_dual: bool = False


class Learned(NamedTuple):
    """Each problem's (w, b), the most passes that any took, and the updates of all."""

    points: Floats
    n_passes: int
    n_updates: int
    converged: bool  # no training row is wrong or, with validation rows, their score has settled
    counts: Ints  # each problem's updates of each row, in the dual form


class _State(NamedTuple):
    point: Floats
    account: Floats  # what each weight has paid, and then the debt
    counts: Ints  # each row's updates, or empty


@inline
def _pay(v: Floats, paid: Floats, j: int, debt: float) -> None:
    before = v[j]
    if before > 0:
        v[j] = max(0, before - (debt + paid[j]))
    elif before < 0:
        v[j] = min(0, before + (debt - paid[j]))
    paid[j] += v[j] - before


@inline
def _rescale(v: Floats, paid: Floats, scale: float, debt: float) -> None:
    for j in range(len(v)):
        if debt:
            _pay(v, paid, j, debt)
            paid[j] *= scale
        v[j] *= scale


@kernel
def _learn(
    rows: Access, order: Ints, signed: Floats, rule: Rule, state: _State
) -> tuple[float, int]:
    """Visit the rows, whose weights are signed by class. Return the loss and the updates."""
    point, account, counts = state
    v, b, paid, debt, scale = point[:-1], point[-1], account[:-1], account[-1], 1.0
    loss, n_updates, shrinkage = 0.0, 0, max(0, 1 - rule.rate * rule.l2)
    for place in range(len(order)):
        ahead, i = order[min(place + ROWS_AHEAD, len(order) - 1)], order[place]
        rows.expect(ahead)
        prefetch(signed, ahead)
        if rule.l1:
            start, end = rows.places(i)
            for entry in range(start, end):
                _pay(v, paid, rows.entry(i, entry)[0], debt)
        margin = math.copysign(1, signed[i]) * (scale * rows.dot(i, v) + b)
        scale *= shrinkage
        if scale < SMALLEST_SCALE:
            _rescale(v, paid, scale, debt)
            scale, debt = 1.0, debt * scale
        if not margin > 0:
            rows.add(i, rule.rate * signed[i] / scale, v)
            b, loss, n_updates = b + rule.intercept_rate * signed[i], loss - margin, n_updates + 1
            if len(counts):
                counts[i] += 1
        if rule.l1:
            debt += rule.rate * rule.l1 / scale
    if rule.l1 or rule.l2:
        _rescale(v, paid, scale, debt)
    point[-1], account[-1] = b, debt * scale
    return loss, n_updates


@kernel
def _wrong_weight(rows: Access, chosen: Ints, signed: Floats, point: Floats) -> float:
    total = 0.0
    for i in chosen:
        if (rows.dot(i, point[:-1]) + point[-1] > 0) != (signed[i] > 0):
            total += abs(signed[i])
    return total


@kernel
def _copy_rows(rows: DenseAccess, signed: Floats, order: Ints, X: Floats, weights: Floats) -> None:
    width, n_columns = strip_lanes(X), X.shape[1]
    for place, i in enumerate(order):
        ahead = order[min(place + ROWS_AHEAD, len(order) - 1)]
        rows.expect(ahead)
        prefetch(signed, ahead)
        weights[place] = signed[i]
        for j in range(0, n_columns, width):
            store_some(
                X, (place, j), load_some(rows.X, (i, j), width, n_columns - j), n_columns - j
            )


class _Trainer:
    """What the problems of one fit share. Each runs on `n_threads`."""

    def __init__(
        self, X: Matrix, rule: Rule, schedule: Schedule, held_out: Ints | None, n_threads: int
    ) -> None:
        self.rows, self.rule, self.schedule, self.held_out = access(X), rule, schedule, held_out
        self.rows_per_call, self.n_threads = max(1, int(VALUES_PER_CALL / row_size(X))), n_threads

    def _visit(self, order: Ints, signed: Floats, state: _State) -> list[tuple[float, int]]:
        """Return `_learn`'s result for each piece of the order.

        Updates are serial, but most of a shuffled pass is the wait for memory. So other threads
        copy the next piece's rows together meanwhile.
        """
        pieces, rows = [order[cut] for cut in spans(len(order), self.rows_per_call)], self.rows
        is_scattered = self.schedule.seed is not None and len(pieces) > CACHED_PIECES
        if not (isinstance(rows, DenseAccess) and is_scattered and self.n_threads > 1) or len(
            state.counts
        ):
            return parallel_map(
                lambda piece: _learn(rows, piece, signed, self.rule, state), pieces, 1
            )
        X = aligned_empty((2, self.rows_per_call, rows.X.shape[1]), rows.X.dtype)
        weights, places = np.empty(X.shape[:2]), np.arange(self.rows_per_call)
        results: list[Any] = []
        tasks: list[Any] = []
        for turn, piece in enumerate([*pieces, order[:0]]):
            room, room_weights = X[turn % 2], weights[turn % 2]
            for cut in spans(len(piece), -(-self.rows_per_call // COPIES_PER_PIECE)):
                tasks.append(
                    partial(_copy_rows, rows, signed, piece[cut], room[cut], room_weights[cut])
                )
            results += parallel_map(operator.call, tasks, self.n_threads)[: min(turn, 1)]
            copied = DenseAccess(frozen(room), rows.origin)
            tasks = [partial(_learn, copied, places[: len(piece)], room_weights, self.rule, state)]
        return results

    def _pass(self, order: Ints, signed: Floats, state: _State) -> tuple[float, int]:
        """Return the mean loss with the penalty, and the number of updates."""
        results, rule, point = self._visit(order, signed, state), self.rule, state.point
        loss, n_updates = sum(loss for loss, _ in results), sum(count for _, count in results)
        if not (np.isfinite(loss) and np.isfinite(point).all()):
            raise ValueError("The weights overflow float64. Scale the columns, or lower eta0.")
        w = point[:-1]
        penalty = (
            rule.l2 * np.square(w).sum() / 2 + rule.l1 * np.abs(w).sum() if rule.l1 + rule.l2 else 0
        )
        return loss / max(1, len(order)) + penalty, n_updates

    def train(self, signs: Floats, weights: Floats, start: Floats, advance: Advance) -> Learned:
        """Learn one problem."""
        (max_iter, tol, patience, seed, is_dual), held_out = self.schedule, self.held_out
        signed, point, is_used = signs * weights, start.copy(), weights > 0
        state = _State(point, np.zeros(len(start)), np.zeros(len(signs) * is_dual, np.int64))
        if held_out is not None:
            is_used[held_out] = False
        order, random = np.flatnonzero(is_used), None if seed is None else stream(seed)
        n_passes = n_updates = n_idle = 0
        best, count = np.inf, 1
        while n_passes < max_iter and (tol is None or n_idle < patience) and (count or not is_dual):
            # After a pass with no mistake and no penalty, every later one is the same.
            if count or self.rule.l1 or self.rule.l2:
                if random is not None:
                    shuffle(order, random.integers(2**63))
                score, count = self._pass(order, signed, state)
                if held_out is not None:
                    score = _wrong_weight(self.rows, held_out, signed, point) / (
                        weights[held_out].sum() or 1
                    )
            n_idle = n_idle + 1 if score > best - (tol or 0) else 0
            best, n_passes, n_updates = min(best, score), n_passes + 1, n_updates + count
            advance(1)
        if held_out is not None:
            return Learned(
                point, n_passes, n_updates, tol is None or n_idle >= patience, state.counts
            )
        cuts = spans(len(order), self.rows_per_call) if count else []
        is_wrong = any(_wrong_weight(self.rows, order[cut], signed, point) for cut in cuts)
        return Learned(point, n_passes, n_updates, not is_wrong, state.counts)


def learn(
    X: Matrix,
    labels: Labels,
    starts: Floats,
    rule: Rule,
    schedule: Schedule,
    held_out: Ints | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Learned:
    """Learn each class against the rest. With rows held out, their accuracy says when to stop."""
    n_threads, positives = thread_count(n_jobs, SLOWNESS * X.size), labels.positives
    trainer = _Trainer(X, rule, schedule, held_out, n_threads if len(positives) == 1 else 1)
    with progress("Perceptron", schedule.max_iter * len(positives), verbose) as advance:
        results = parallel_map(
            lambda k: trainer.train(*labels.against_rest(positives[k]), starts[k], advance),
            range(len(positives)),
            n_threads,
        )
    return joined(results)


def joined(results: list[Learned]) -> Learned:
    """Return the results of several problems as one."""
    points, n_passes, n_updates, converged, counts = zip(*results, strict=True)
    return Learned(
        np.array(points), max(n_passes), sum(n_updates), all(converged), np.array(counts)
    )
