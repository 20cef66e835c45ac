"""The scatter matrix Zᵀ·Z of centred rows, and Zᵀ·T: the normal equations, in one pass."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.ordered_sums import PENDING_PER_THREAD
from fastml_kernels.data.rows import Block
from fastml_kernels.linalg.gram import Gram, GramTerms, gram_of
from fastml_kernels.runtime.arrays import MAX_DECIMAL_EXPONENT, Floats
from fastml_kernels.runtime.capacity import require_memory


class Scatter(NamedTuple):
    """Sums of products of the centred columns and targets."""

    gram: Floats  # Zᵀ·Z, (n_features, n_features)
    cross: Floats  # Zᵀ·T, (n_features, n_targets)
    second_moments: Floats  # the diagonal about the origin, to which rounding errors are relative


def check_gram(rows: CentredRows, gram: Gram) -> None:
    """Raise ValueError unless the rows, and these sums of their squares, are finite."""
    squares = gram.lower.diagonal()
    has_read_all = gram.n_rows == rows.source.shape[0]
    if not (has_read_all and (squares <= 10.0**MAX_DECIMAL_EXPONENT).all()):
        rows.check_finite()
        if not np.isfinite(squares).all():
            raise ValueError("Weighted squares of X overflow float64. Rescale X or the weights.")


def scatter_of(rows: CentredRows) -> Scatter:
    """Return the products. The same pass finds the rows' mean, and checks that they are finite."""
    source = rows.source
    n_features = source.shape[1]
    n_partial_sums = min(2 * PENDING_PER_THREAD, 8 + source.size // 2**22)
    require_memory(8 * n_partial_sums * n_features**2, f"The products of {n_features:,} columns")

    def terms_of(block: Block) -> GramTerms:
        return GramTerms(block.sample_weight, targets=rows.Y[block.span])

    with np.errstate(all="ignore"):
        gram = gram_of(source, np.append(rows.origin, rows.y_mean), terms_of, rows.advance)
    check_gram(rows, gram)
    rows.set_offset(gram.sums)
    return Scatter(
        gram=gram.symmetric(rows.offset),
        cross=gram.cross.T.copy(),
        second_moments=gram.lower.diagonal().copy(),
    )
