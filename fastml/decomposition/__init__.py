"""Decompositions of a matrix."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.decomposition import *  # noqa: F403

    from fastml.decomposition._pca import PCA

__all__ = ["PCA"]
__getattr__, __dir__ = _lazy.exports(__name__)
