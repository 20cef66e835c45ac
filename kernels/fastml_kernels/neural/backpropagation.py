"""Training a feed-forward network by backpropagation, on mini-batches.

The chain rule itself is `backward_pass`, in `layers.py`, and the update is in `optimizers.py`.

A mini-batch is cut into *shards* of rows, each with its own gradient. The threads backpropagate the
shards, and then update *slices* of the weights. Both are fixed by the shapes, so the result does
not depend on the number of threads. Many updates run in one call.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.matmul import PADDING, gather
from fastml_kernels.neural.layers import backward_pass, forward_pass, set_to_zero
from fastml_kernels.neural.network import MAX_CALL_WORK, Dataset, Network, Workspace, workspace_at
from fastml_kernels.neural.optimizers import NO_UPDATE, Optimizer, WeightRange, update_weights
from fastml_kernels.neural.output_loss import output_loss
from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.simd import prefetch
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

# The limit on the shards of a mini-batch, and on the slices of the weights.
MAX_TASKS = 8
# A shard has at least so many rows and multiply-adds, to repay adding its gradient to the others.
MIN_SHARD_ROWS, MIN_SHARD_WORK = 32, 100_000
# A slice has at least so many weights, to repay handing it to another thread.
MIN_SLICE_WEIGHTS = 4096
# Updating a weight takes about as long as this many multiply-adds.
UPDATE_WORK = 32
# The features of a row that are prefetched. The hardware follows on from there.
PREFETCHED_FEATURES = 64


class MiniBatches(NamedTuple):
    """The mini-batches of one call, or a part of one that is too large for a call."""

    order: Ints  # mini-batch t is the rows order[t·batch_size : (t + 1)·batch_size]
    batch_size: int
    scales: Floats  # 1 / Σ sample_weight of each
    n_earlier_updates: int
    resets_gradient: bool = True  # False if the mini-batch goes on from the last call
    updates_weights: bool = True  # False if it goes on in the next, or is only evaluated


class PartialSums(NamedTuple):
    """What the tasks write."""

    gradients: Floats  # (n_shards, n_weights)
    losses: Floats  # task i adds to losses[i, 0], which has a cache line to itself


@inline
def _task_range(length: int, task: int, n_tasks: int) -> tuple[int, int]:
    """Return one of `n_tasks` even parts of `range(length)`, cut at whole vectors."""
    n_blocks = (length + PADDING - 1) // PADDING
    start = task * n_blocks // n_tasks * PADDING
    stop = (task + 1) * n_blocks // n_tasks * PADDING
    return start, min(length, stop)


@inline
def _prefetch_rows(data: Dataset, rows: Ints) -> None:
    for row in rows:
        prefetch(data.targets, (row, 0))
        for j in range(0, min(data.X.shape[1], PREFETCHED_FEATURES), CACHE_LINE // data.X.itemsize):
            prefetch(data.X, (row, j))


@inline
def _backpropagate_shard(
    shard: int,
    thread: int,
    net: Network,
    weights: Floats,
    data: Dataset,
    batches: MiniBatches,
    t: int,
    workspaces: Workspace,
    sums: PartialSums,
) -> None:
    """Add the gradient and the loss of one shard of mini-batch t to the sums."""
    workspace, gradient = workspace_at(workspaces, thread), sums.gradients[shard]
    if batches.resets_gradient:
        set_to_zero(sums.gradients[shard : shard + 1], len(weights))
    order = batches.order[t * batches.batch_size :]
    start, stop = _task_range(min(batches.batch_size, len(order)), shard, len(sums.gradients))
    first_hidden, rows_per_pass = net.layers[0].output_start, workspace.activations.shape[1]
    loss = 0.0
    for first in range(start, stop, rows_per_pass):
        rows = order[first : min(stop, first + rows_per_pass)]
        gather(data.X, rows, workspace.activations)
        _prefetch_rows(data, order[first + len(rows) :][:rows_per_pass])
        forward_pass(net, weights, data.sparse, rows, workspace)
        set_to_zero(workspace.deltas[first_hidden:], len(rows))
        loss += output_loss(net, data.targets, rows, workspace)
        backward_pass(net, weights, gradient, data.sparse, rows, workspace, first_hidden)
    sums.losses[shard, 0] += loss * batches.scales[t]


@inline
def _n_slices(n_weights: int) -> int:
    return max(1, min(MAX_TASKS, n_weights // MIN_SLICE_WEIGHTS))


@inline
def _update_slice(
    index: int,
    thread: int,
    optimizer: Optimizer,
    n_coefs: int,
    weights: Floats,
    moments: Floats,
    n_updates: int,
    scale: float,
    sums: PartialSums,
) -> None:
    """Update one slice of the weights, and add its penalty to the losses."""
    start, stop = _task_range(len(weights), index, _n_slices(len(weights)))
    span = WeightRange(start, stop, n_coefs)
    penalty = update_weights(optimizer, n_updates, weights, moments, sums.gradients, span, scale)
    sums.losses[index, 0] += penalty * scale


@kernel
def train_mini_batches(
    team: Team,
    net: Network,
    weights: Floats,
    moments: Floats,
    data: Dataset,
    batches: MiniBatches,
    optimizer: Optimizer,
    workspaces: Workspace,
    sums: PartialSums,
) -> None:
    """Run mini-batch gradient descent: backpropagate each mini-batch, and update the weights.

    A mini-batch's objective is (Σ sample_weight·loss + ½·α·|coefs|²) / Σ sample_weight, and is
    added to `sums.losses`. `weights` is (n_weights,), `moments` is (2, n_weights), and there is a
    workspace for each thread.
    """
    for t in range(len(batches.scales)):
        shard_arguments = net, weights, data, batches, t, workspaces, sums
        parallel_for(team, len(sums.gradients), _backpropagate_shard, shard_arguments)
        if batches.updates_weights:
            n_updates, scale = batches.n_earlier_updates + t + 1, batches.scales[t]
            slice_arguments = optimizer, net.n_coefs, weights, moments, n_updates, scale, sums
            parallel_for(team, _n_slices(len(weights)), _update_slice, slice_arguments)


def _forward_work(net: Network, data: Dataset) -> int:
    """Return the cost of a row's forward pass, in multiply-adds. A sparse value counts as four."""
    if not net.is_sparse:
        return net.work_per_row
    first, values_per_row = net.layers[0], len(data.sparse.values) / len(data.targets)
    return net.work_per_row - int(first["out_channels"] * (first["fan_in"] - 4 * values_per_row))


def _n_shards(net: Network, batch_size: int, forward_work: int) -> int:
    """Return a power of two, so that the usual numbers of threads share the shards evenly."""
    min_rows = max(
        MIN_SHARD_ROWS, MIN_SHARD_WORK / forward_work, MIN_SHARD_ROWS * net.n_weights / forward_work
    )
    n_shards = 1
    while n_shards < MAX_TASKS and 2 * n_shards <= batch_size / min_rows:
        n_shards *= 2
    return n_shards


class Backpropagation:
    """A network with its training set. `rows` lists the samples to train on."""

    def __init__(
        self, net: Network, data: Dataset, rows: Ints, batch_size: int, n_jobs: int | None
    ) -> None:
        self.net, self.data, self.rows, self.dtype = net, data, rows, data.X.dtype
        self._batch_size = batch_size = min(batch_size, len(rows))
        forward_work = _forward_work(net, data)
        self._work_per_row = 3 * forward_work * round_up(batch_size, PADDING) / batch_size
        self._work_per_row += UPDATE_WORK * net.n_weights / batch_size

        n_shards = _n_shards(net, batch_size, forward_work)
        n_threads = thread_count(n_jobs, self._work_per_row * len(rows))
        self._n_threads = min(n_threads, max(n_shards, _n_slices(net.n_weights)))
        shard_rows = batch_size if n_shards == 1 else -(-batch_size // n_shards) + PADDING
        rows_per_pass = net.rows_per_pass(shard_rows, self.dtype)
        self._workspaces = net.new_workspaces(self._n_threads, rows_per_pass, self.dtype)
        self._sums = PartialSums(
            gradients=aligned_empty((n_shards, net.n_weights), self.dtype),
            losses=np.zeros((MAX_TASKS, 2 * CACHE_LINE // 8)),
        )

    def _train(
        self, weights: Floats, moments: Floats, batches: MiniBatches, optimizer: Optimizer
    ) -> float:
        """Make one call of the kernel, and return the sum of the mini-batches' objectives."""
        check_interrupt()
        team, sums = team_of(self._n_threads), self._sums
        sums.losses.fill(0)
        train_mini_batches(
            team, self.net, weights, moments, self.data, batches, optimizer, self._workspaces, sums
        )
        return float(sums.losses.sum())

    def _train_in_parts(
        self, weights: Floats, moments: Floats, batch: MiniBatches, optimizer: Optimizer
    ) -> float:
        """Like `_train`, for one mini-batch that may need several calls."""
        loss, n_rows = 0.0, len(batch.order)
        for span in spans(n_rows, round_up(1 + int(MAX_CALL_WORK / self._work_per_row), 256)):
            part = batch._replace(
                order=batch.order[span],
                resets_gradient=span.start == 0,
                updates_weights=batch.updates_weights and span.stop == n_rows,
            )
            loss += self._train(weights, moments, part, optimizer)
        return loss

    def loss_and_gradient(
        self, weights: Floats, alpha: float, rows: Ints | None = None
    ) -> tuple[float, Floats]:
        """Return the objective of all the rows, or of these, and its gradient."""
        rows = self.rows if rows is None else rows
        weights = np.array(weights, self.dtype)
        scale = 1 / self.data.targets[rows, -1].sum(dtype=float)
        batch = MiniBatches(
            frozen(rows), len(rows), frozen([scale]), n_earlier_updates=0, updates_weights=False
        )
        loss = self._train_in_parts(weights, weights[None], batch, NO_UPDATE)
        gradient = self._sums.gradients.sum(axis=0, dtype=float)
        coefs = weights[: self.net.n_coefs]
        gradient[: len(coefs)] += np.multiply(coefs, alpha, dtype=float)
        with np.errstate(over="ignore"):  # the caller reports an infinite loss
            squared_norm = np.square(coefs, dtype=float).sum()
        return loss + alpha / 2 * scale * squared_norm, gradient * scale

    def train_epoch(
        self,
        weights: Floats,
        moments: Floats,
        optimizer: Optimizer,
        n_earlier_updates: int,
        seed: int | None,
    ) -> tuple[float, int]:
        """Pass over the rows, shuffled if there is a seed. Return the mean loss and the updates."""
        order, batch_size = self.rows.copy(), self._batch_size
        if seed is not None and batch_size < len(order):
            shuffle(order, seed)
        starts = np.arange(0, len(order), batch_size)
        scales = frozen(1 / np.add.reduceat(self.data.targets[order, -1], starts, dtype=float))

        batches_per_call = MAX_CALL_WORK / (self._work_per_row * batch_size)
        train = self._train if batches_per_call >= 1 else self._train_in_parts
        n_full_batches = len(order) // batch_size
        calls = spans(n_full_batches, batches_per_call)
        if len(starts) > n_full_batches:  # the short last one counts for less in the mean
            calls.append(slice(n_full_batches, len(starts)))
        total_loss = 0.0
        for call in calls:
            rows = frozen(order[call.start * batch_size : call.stop * batch_size])
            batches = MiniBatches(rows, batch_size, scales[call], n_earlier_updates + call.start)
            total_loss += train(weights, moments, batches, optimizer) * min(batch_size, len(rows))
        return total_loss / len(order), len(starts)
