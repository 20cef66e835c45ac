"""The base of the sparse, precomputed and callable Gram matrices, which yield blocks of rows."""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import convert, fma, load, load_masked, store_masked, strip_lanes
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.svm.functions import KernelTransform
from fastml_kernels.svm.gram import NO_SLOT, GramColumns, RowCosts, RowOutput, output_for_rows

# The size of a block. Smaller blocks stay in cache; larger ones spend less time in Python.
BLOCK_VALUES = 2**17
MIN_BLOCK_ROWS = 16
# Blocks that each thread computes before their sums are added up. More take more memory.
BLOCKS_PER_THREAD = 16
# The cost of one kernel value, in multiply-adds of the distance tiles.
VALUE_COST = 60.0
# The rounding error, as a fraction of the largest value. A sparse sum may have cancelled digits.
RELATIVE_ERROR = 2.0**-49


class BlockwiseGram:
    """The defaults of a `Gram` whose columns are `BlockwiseColumns`."""

    dtype: Any = np.float64
    costs = RowCosts(0.0, VALUE_COST)
    is_thread_safe = True
    is_worth_caching = True
    max_value = 0.0

    @property
    def rounding_error(self) -> float:
        return RELATIVE_ERROR * self.max_value

    def in_float32(self) -> None:
        return None


class BlockwiseColumns(GramColumns):
    """Columns whose rows are computed in blocks. Threads take different blocks."""

    block_values = BLOCK_VALUES

    def compute_block(self, rows: Ints, output: RowOutput) -> None:
        """Do the work of `compute_rows` for one block of rows, on this thread."""
        raise NotImplementedError

    def compute_rows(self, rows: Ints, output: RowOutput, n_threads: int) -> None:
        def sum_block(block: slice) -> Floats:
            # Each block has its own sums, so the order of addition doesn't depend on the threads.
            block_output = output_for_rows(output, block)._replace(sums=np.zeros(self.n_columns))
            self.compute_block(rows[block], block_output)
            return block_output.sums

        blocks = spans(len(rows), max(MIN_BLOCK_ROWS, self.block_values / self.n_columns))
        n_threads = thread_count(n_threads, VALUE_COST * len(rows) * self.n_columns)
        for group in spans(len(blocks), BLOCKS_PER_THREAD * n_threads):
            for sums in parallel_map(sum_block, blocks[group], n_threads):
                np.add(output.sums, sums, out=output.sums)


@kernel
def _transform_and_output(transform: KernelTransform, totals: Floats, output: RowOutput) -> None:
    """Turn `totals`, of shape (n_rows, n_columns), into kernel rows, and pass them to `output`."""
    n_columns = len(output.sums)
    width = strip_lanes(totals)
    for r in range(len(totals)):
        for j in range(0, n_columns, width):
            n_left = n_columns - j
            values = transform.kernel_values(load_masked(totals, (r, j), width, n_left))
            if output.slots[r] != NO_SLOT:
                index = (output.slots[r], j)
                store_masked(output.stored, index, convert(values, output.stored), n_left)
            sums = load_masked(output.sums, j, width, n_left)
            store_masked(output.sums, j, fma(values, load(output.weights, r, 1), sums), n_left)


def output_block(transform: KernelTransform, totals: Floats, output: RowOutput) -> None:
    """Transform a block of sums over the features into kernel rows, and pass them to `output`."""
    _transform_and_output(transform, frozen(totals, np.float64), output)
