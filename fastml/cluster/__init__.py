"""Clustering."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.cluster import *  # noqa: F403

    from fastml.cluster._agglomerative import AgglomerativeClustering
    from fastml.cluster._dbscan import DBSCAN, dbscan
    from fastml.cluster._divisive import DivisiveClustering
    from fastml.cluster._hdbscan import HDBSCAN
    from fastml.cluster._kmeans import KMeans, k_means
    from fastml.cluster._linkage import linkage
    from fastml.cluster._lvq import LVQ
    from fastml.cluster._minibatch import MiniBatchKMeans
    from fastml.cluster._seeding import kmeans_plusplus
    from fastml.cluster._spectral import SpectralClustering, spectral_clustering

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "LVQ",
    "AgglomerativeClustering",
    "DivisiveClustering",
    "KMeans",
    "MiniBatchKMeans",
    "SpectralClustering",
    "dbscan",
    "k_means",
    "kmeans_plusplus",
    "linkage",
    "spectral_clustering",
]
__getattr__, __dir__ = _lazy.exports(__name__)
