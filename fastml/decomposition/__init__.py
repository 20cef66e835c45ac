"""Decompositions of a matrix."""

import functools

from fastml import _missing
from fastml.decomposition._pca import PCA

__all__ = ["PCA"]
__getattr__ = functools.partial(_missing.refuse, __name__)
