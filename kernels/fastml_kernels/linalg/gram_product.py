"""The product of a weighted Gram matrix with a vector, in one pass that never forms the matrix.

Conjugate gradients take it as a linear model's Hessian, and the Lanczos method as a scatter matrix.
"""

from fastml_kernels.data.access import Access
from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel

# Rows are fetched this far ahead, which hides the wait for memory.
PREFETCH_DISTANCE = 8


@inline
def _add_rows(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    rows: Access,
    weights: Floats,
    v: Floats,
    constant: float,
) -> None:
    for i in range(start, stop):
        rows.expect(min(i + PREFETCH_DISTANCE, stop - 1))
        if weights[i]:
            rows.add(i, weights[i] * (rows.dot(i, v) + constant), sums)


@kernel
def gram_product(chunks: Chunks, rows: Access, weights: Floats, v: Floats, constant: float) -> None:
    """Add up Σ weightᵢ·xᵢ·(xᵢ·v + constant), which is (n_features,)."""
    sum_over_chunks(chunks, _add_rows, (rows, weights, v, constant))
