"""A linear model's outputs for new rows."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.rows import ArrayRows, Block, row_range
from fastml_kernels.runtime.threads import spans

# Values of X and of the outputs in one product, which keeps them in cache.
VALUES_AT_ONCE = 2**18


def linear_outputs(
    X: Matrix,
    weights: Matrix,
    read: Callable[[Floats], np.ndarray],
    n_jobs: int | None = None,
    origin: Floats | None = None,
) -> np.ndarray:
    """Return, joined, what `read` makes of `weights @ rows.T` for each few rows of X.

    Given an origin, the rows are taken about it, which keeps the digits of those far from zero.
    """
    n_outputs, row_size = weights.shape[0], X.size / X.shape[0]
    is_sparse = sparse.issparse(weights)
    columns = weights.T.tocsr().astype(float) if is_sparse else np.asarray(weights.T, float, "C")

    def outputs(rows: Matrix) -> Floats:
        if origin is None:
            return dense(rows @ columns).T
        return (
            rows @ columns - origin @ columns
            if sparse.issparse(rows)
            else (rows - origin) @ columns
        ).T

    def run(block: Block) -> np.ndarray:
        cuts = spans(block.X.shape[0], VALUES_AT_ONCE / (row_size + n_outputs))
        with np.errstate(over="ignore", invalid="ignore"):
            return np.concatenate([read(outputs(row_range(block.X, cut))) for cut in cuts])

    with single_threaded_blas:
        return np.concatenate(ArrayRows(X, n_jobs=n_jobs).map(run, X.size * (4 + n_outputs)))
