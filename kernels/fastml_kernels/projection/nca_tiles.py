"""NCA's loss and gradient by matrix products, for points of many dimensions that lie close.

Nearly every pair of such points has a weight, so skipping the far ones saves nothing. The softmax's
terms exp(−|zᵢ − zⱼ|²) are an RBF kernel matrix E. One pass over its tiles finds each row's sums.
A second multiplies by the symmetric weights sᵢⱼ = 2·(wᵢⱼ + wⱼᵢ), in the notation of `nca.py`, for
the gradient Σⱼ sᵢⱼ·(zᵢ − zⱼ). Call it inside `single_threaded_blas`.
"""

import numpy as np

from fastml_kernels.projection.kernel_rows import GramRows
from fastml_kernels.projection.kernel_tiles import SymmetricTiles
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import silent
from fastml_kernels.svm.dense_gram import MAX_RBF_SPREAD
from fastml_kernels.svm.functions import KernelFunction

# With fewer dimensions, the differences of all pairs are about as quick.
MIN_DIMENSIONS = 64
# Beyond this median of |z|², few pairs have a weight.
MAX_TYPICAL_SQUARE = 100.0
# A row's terms are not scaled by their largest, so a sum below this may have underflowed.
MIN_TOTAL = 1e-200


def suits_tiles(Z: Floats, n_classes: int) -> bool:
    """Return whether tiles are quicker for these centred points, and keep their digits."""
    if Z.shape[1] < max(MIN_DIMENSIONS, n_classes):
        return False
    squares = np.einsum("ij,ij->i", Z, Z)
    return bool(np.median(squares) <= MAX_TYPICAL_SQUARE and squares.max() <= MAX_RBF_SPREAD)


def loss_by_tiles(Z: Floats, labels: Ints, n_jobs: int | None) -> tuple[float, Floats] | None:
    """Return the loss and its gradient at each point, or None if one is too far from the others."""
    n_samples = len(Z)
    rbf = GramRows(KernelFunction("rbf", gamma=1.0), Z).tiles()

    def terms(rows: slice, columns: slice, out: Floats) -> Floats:
        tile = rbf(rows, columns, out)
        if rows == columns:
            np.fill_diagonal(tile, 0)  # no point picks itself
        return tile

    is_member = labels[:, None] == np.arange(labels.max() + 1)
    by_class = SymmetricTiles(terms, n_samples, 0, n_jobs).multiply(is_member * 1.0, silent)
    same, other = by_class[is_member], by_class.sum(axis=1, where=~is_member)
    total = same + other
    if total.min() < MIN_TOTAL:
        return None
    same_factor = 2 * (other / total) / total
    other_factor = -2 * (same / total) / total

    def weights(rows: slice, columns: slice, out: Floats) -> Floats:
        factors = other_factor[rows, None] + other_factor[columns]
        is_same = labels[rows, None] == labels[columns]
        np.add(same_factor[rows, None], same_factor[columns], out=factors, where=is_same)
        return np.multiply(terms(rows, columns, out), factors, out=out)

    with_ones = np.column_stack([Z, np.ones(n_samples)])
    sums = SymmetricTiles(weights, n_samples, 0, n_jobs).multiply(with_ones, silent)
    return -float((same / total).sum()), sums[:, -1:] * Z - sums[:, :-1]
