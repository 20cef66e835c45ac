"""The outputs of a trained feed-forward network: the forward pass alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.data.rows import row_range
from fastml_kernels.linalg.matmul import PADDING, gather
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
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count

# A block of rows may be copied or converted. Its activations number at most about this many,
MAX_BLOCK_VALUES = 2**20
# unless it would then have fewer rows than this.
MIN_BLOCK_ROWS = 256


@kernel
def _write_outputs(
    net: Network, weights: Floats, data: Dataset, order: Ints, workspaces: Workspace, out: Floats
) -> None:
    """Run the forward pass, and write the last layer's activations for `order[i]` to `out[i]`."""
    workspace = workspace_at(workspaces, 0)
    rows_per_pass = workspace.activations.shape[1]
    outputs = workspace.activations[net.layers[-1].output_start :]
    for first in range(0, len(order), rows_per_pass):
        rows = order[first : first + rows_per_pass]
        gather(data.X, rows, workspace.activations)
        forward_pass(net, weights, data.sparse, rows, workspace)
        for i in range(len(rows)):
            for unit in range(out.shape[1]):
                out[first + i, unit] = outputs[unit, i]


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

    def predict_block(block: slice) -> None:
        data, n_rows = dataset_of(preprocess(row_range(X, block)), dtype), block.stop - block.start
        workspaces = net.new_workspaces(
            1, net.rows_per_pass(n_rows, dtype), dtype, has_deltas=False
        )
        _write_outputs(net, weights, data, frozen(np.arange(n_rows)), workspaces, out[block])

    n_threads = thread_count(n_jobs, n_samples * net.work_per_row / 4)
    max_rows = min(MAX_CALL_WORK / net.work_per_row, MAX_BLOCK_VALUES / net.n_units)
    blocks = even_spans(n_samples, max(MIN_BLOCK_ROWS, max_rows), n_threads, PADDING)
    parallel_map(predict_block, blocks, n_threads)
    return out


def layer_outputs(
    X: Matrix, W: Floats, b: Floats, activation: int, dtype: Any, n_jobs: int | None
) -> Floats:
    """Return activation(X·W + b)."""
    layers, is_sparse = (Layer(DENSE, len(b), activation),), not isinstance(X, np.ndarray)
    net = build_network((1, 1, X.shape[1]), layers, LINEAR_LOSS, is_sparse)
    return network_outputs(net, net.pack([W], [b], dtype), X, n_jobs)
