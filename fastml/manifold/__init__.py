"""Embeddings of distances."""

import functools

from fastml import _missing
from fastml.manifold._scaling import MDS, ClassicalMDS

__all__ = ["MDS", "ClassicalMDS"]
__getattr__ = functools.partial(_missing.refuse, __name__)
