"""Decompositions of a matrix."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.decomposition import *  # noqa: F403

    from fastml.decomposition._kernel_pca import KernelPCA
    from fastml.decomposition._nmf import NMF
    from fastml.decomposition._nmf_function import non_negative_factorization
    from fastml.decomposition._pca import PCA
    from fastml.decomposition._truncated_svd import TruncatedSVD

__all__ = ["NMF", "PCA", "KernelPCA", "TruncatedSVD", "non_negative_factorization"]
__getattr__, __dir__ = _lazy.exports(__name__)
