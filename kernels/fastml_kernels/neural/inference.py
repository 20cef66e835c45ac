"""The outputs of a trained feed-forward network: the forward pass alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.data.rows import row_range
from fastml_kernels.linalg.matmul import gather
from fastml_kernels.neural.layers import forward_pass
from fastml_kernels.neural.network import (
    DENSE,
    MAX_CALL_WORK,
    Dataset,
    Layer,
    Network,
    Workspace,
    build_network,
    dataset_of,
    workspace_at,
)
from fastml_kernels.neural.output_loss import LINEAR_LOSS
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen, round_up
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count

# A block of rows may be copied or converted. Each thread's part has about this many activations,
MAX_BLOCK_VALUES = 2**20
# unless it would then have fewer rows than this.
MIN_BLOCK_ROWS = 256
# The multiply-adds that outweigh claiming a task.
MIN_TASK_WORK = 2**18


@inline
def _write_task_outputs(
    task: int,
    thread: int,
    net: Network,
    weights: Floats,
    data: Dataset,
    order: Ints,
    task_rows: int,
    workspaces: Workspace,
    out: Floats,
) -> None:
    workspace = workspace_at(workspaces, thread)
    rows_per_pass = workspace.activations.shape[1]
    outputs = workspace.activations[net.layers[-1].output_start :]
    for first in range(task * task_rows, min((task + 1) * task_rows, len(order)), rows_per_pass):
        rows = order[first : first + rows_per_pass]
        gather(data.X, rows, workspace.activations)
        forward_pass(net, weights, data.sparse, rows, workspace)
        for i in range(len(rows)):
            for unit in range(out.shape[1]):
                out[first + i, unit] = outputs[unit, i]


@kernel
def _write_outputs(
    team: Team,
    net: Network,
    weights: Floats,
    data: Dataset,
    order: Ints,
    task_rows: int,
    workspaces: Workspace,
    out: Floats,
) -> None:
    """Run the forward pass, and write the last layer's activations for `order[i]` to `out[i]`.

    A thread claims `task_rows` rows at a time, which are a whole number of passes.
    """
    arguments = net, weights, data, order, task_rows, workspaces, out
    parallel_for(team, -(-len(order) // task_rows), _write_task_outputs, arguments)


def network_outputs(
    net: Network,
    weights: Floats,
    X: Matrix,
    n_jobs: int | None,
    preprocess: Callable[[Matrix], Matrix] = lambda X: X,
) -> Floats:
    """Return the outputs, as (n_samples, n_outputs). `preprocess` turns rows of X into inputs."""
    n_samples, n_outputs, dtype = X.shape[0], int(net.layers[-1]["n_outputs"]), weights.dtype
    require_memory(n_samples * n_outputs * dtype.itemsize, f"The outputs for {n_samples:,} rows")
    out = np.empty((n_samples, n_outputs), dtype)
    rows_per_pass = net.rows_per_pass(n_samples, dtype)
    task_rows = rows_per_pass * max(1, MIN_TASK_WORK // (rows_per_pass * net.work_per_row))
    n_threads = thread_count(n_jobs, n_samples * net.work_per_row)
    team = team_of(min(n_threads, -(-n_samples // task_rows)))
    workspaces = net.new_workspaces(team.n_threads, rows_per_pass, dtype, has_deltas=False)
    max_rows = min(MAX_CALL_WORK / net.work_per_row, MAX_BLOCK_VALUES / net.n_units)
    block_rows = team.n_threads * round_up(max(MIN_BLOCK_ROWS, int(max_rows)), task_rows)
    for block in spans(n_samples, block_rows):
        check_interrupt()
        data = dataset_of(preprocess(row_range(X, block)), dtype)
        order = frozen(np.arange(block.stop - block.start))
        _write_outputs(team, net, weights, data, order, task_rows, workspaces, out[block])
        del data  # so that only one converted block is ever in memory
    return out


def layer_outputs(
    X: Matrix, W: Floats, b: Floats, activation: int, dtype: Any, n_jobs: int | None
) -> Floats:
    """Return activation(X·W + b)."""
    layers, is_sparse = (Layer(DENSE, len(b), activation),), not isinstance(X, np.ndarray)
    net = build_network((1, 1, X.shape[1]), layers, LINEAR_LOSS, is_sparse)
    return network_outputs(net, net.pack([W], [b], dtype), X, n_jobs)
