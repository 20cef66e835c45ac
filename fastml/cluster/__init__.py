"""Clustering."""

import functools

from fastml import _missing
from fastml.cluster._kmeans import KMeans, k_means
from fastml.cluster._minibatch import MiniBatchKMeans
from fastml.cluster._seeding import kmeans_plusplus

__all__ = ["KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus"]
__getattr__ = functools.partial(_missing.refuse, __name__)
