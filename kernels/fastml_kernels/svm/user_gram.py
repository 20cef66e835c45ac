"""Gram matrices whose values the user supplies: a precomputed matrix, or a callable kernel."""

from collections.abc import Callable

import numpy as np

from fastml_kernels.data.extremes import max_abs
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen, working
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import prefetch
from fastml_kernels.svm.blockwise_gram import (
    BLOCK_VALUES,
    VALUE_COST,
    BlockwiseColumns,
    BlockwiseGram,
    output_block,
)
from fastml_kernels.svm.functions import IDENTITY_TRANSFORM
from fastml_kernels.svm.gram import (
    NO_SLOT,
    GramColumns,
    RowCosts,
    RowOutput,
    check_kernel_magnitude,
)


@kernel
def _output_precomputed_rows(K: Floats, rows: Ints, columns: Ints, output: RowOutput) -> None:
    """Pass the rows of K[rows, columns] to `output`. K has shape (n_samples, n_samples)."""
    for r in range(len(rows)):
        row = K[rows[r]]
        next_row = K[rows[min(r + 1, len(rows) - 1)]]
        weight = output.weights[r]
        for j in range(len(columns)):
            prefetch(next_row, columns[j])  # each value may be in a cache line of its own
            value = row[np.uint64(columns[j])]  # an unsigned index needs no test for wrap-around
            output.sums[j] += weight * value
            if output.slots[r] != NO_SLOT:
                output.stored[output.slots[r], j] = value


class PrecomputedGram(BlockwiseGram):
    """The `Gram` of a given matrix K, whose absolute values are at most `max_value`."""

    is_worth_caching = False

    def __init__(self, K: Floats, max_value: float) -> None:
        self._K = working(K)
        self.max_value = check_kernel_magnitude(max_value)

    def select_columns(self, columns: Ints, Y: Matrix | None = None) -> GramColumns:
        return _PrecomputedColumns(self._K, columns)


class _PrecomputedColumns(BlockwiseColumns):
    def __init__(self, K: Floats, columns: Ints) -> None:
        self.n_columns = len(columns)
        self._K = K
        self._columns = frozen(columns)

    def compute_block(self, rows: Ints, output: RowOutput) -> None:
        _output_precomputed_rows(self._K, frozen(rows), self._columns, output)


class CallableGram(BlockwiseGram):
    """The `Gram` whose block K[rows, columns] is `function(rows, columns)`."""

    costs = RowCosts(0.0, 10 * VALUE_COST)
    is_thread_safe = False

    def __init__(self, function: Callable[[Ints, Ints], Floats]) -> None:
        self._function = function
        self.evaluate(np.arange(1), np.arange(1))  # gives `max_value` a first estimate

    def evaluate(self, rows: Ints, columns: Ints) -> Floats:
        """Return K[rows, columns], and keep track of the largest value seen."""
        values = self._function(rows, columns)
        self.max_value = max(self.max_value, check_kernel_magnitude(max_abs(values, 1)))
        return values

    def select_columns(self, columns: Ints, Y: Matrix | None = None) -> GramColumns:
        return _CallableColumns(self, columns)


class _CallableColumns(BlockwiseColumns):
    block_values = 8 * BLOCK_VALUES  # each call of the user's function has a large fixed cost

    def __init__(self, gram: CallableGram, columns: Ints) -> None:
        self.n_columns = len(columns)
        self._gram = gram
        self._columns = columns

    def compute_rows(self, rows: Ints, output: RowOutput, n_threads: int) -> None:
        super().compute_rows(rows, output, n_threads=1)

    def compute_block(self, rows: Ints, output: RowOutput) -> None:
        output_block(IDENTITY_TRANSFORM, self._gram.evaluate(rows, self._columns), output)
