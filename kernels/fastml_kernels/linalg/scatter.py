"""The scatter matrix Zᵀ·Z of centred rows, and Zᵀ·T: the normal equations, in one pass."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.access import access
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import PENDING_PER_THREAD, Block
from fastml_kernels.linalg.gram import mirrored, upper_products
from fastml_kernels.runtime.arrays import MAX_DECIMAL_EXPONENT, Floats
from fastml_kernels.runtime.capacity import require_memory


class Scatter(NamedTuple):
    """Sums of products of the centred columns and targets."""

    gram: Floats  # Zᵀ·Z, (n_features, n_features)
    cross: Floats  # Zᵀ·T, (n_features, n_targets)
    second_moments: Floats  # the diagonal about the origin, to which rounding errors are relative


def scatter_of(rows: CentredRows) -> Scatter:
    """Return the products. The same pass finds the rows' mean, and checks that they are finite."""
    source = rows.source
    n_samples, n_features = source.shape
    n_partial_sums = min(2 * PENDING_PER_THREAD, 8 + source.size // 2**22)
    require_memory(8 * n_partial_sums * n_features**2, f"The products of {n_features:,} columns")

    def of_block(block: Block) -> tuple[Floats, Floats]:
        n_rows = len(block.weights)
        # The first row is √weight, which gives the column sums. The others are Tᵀ.
        right_sides = np.empty((1 + rows.Y.shape[1], n_rows))
        np.sqrt(block.weights, out=right_sides[0])
        np.multiply(rows.targets(block).T, right_sides[0], out=right_sides[1:])
        products = upper_products(
            access(block.X, rows.origin), n_features, np.arange(n_rows), right_sides
        )
        rows.advance(n_rows)
        return products

    with np.errstate(all="ignore"):
        upper, cross = source.total(of_block, source.size * (8 + source.size / n_samples))
    second_moments = upper.diagonal().copy()
    if not (second_moments <= 10.0**MAX_DECIMAL_EXPONENT).all():
        rows.check_finite()
        if not np.isfinite(second_moments).all():
            raise ValueError("Weighted squares of X overflow float64. Rescale X or the weights.")
    column_sums = cross[0]
    rows.set_offset(column_sums)
    gram = mirrored(upper - np.outer(rows.offset, column_sums))
    return Scatter(gram, cross[1:].T, second_moments)
