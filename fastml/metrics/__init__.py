"""Distances, kernel functions and validity indices."""

import functools

from fastml import _missing
from fastml.metrics._kernels import pairwise_kernels
from fastml.metrics._pairwise import pairwise_distances
from fastml.metrics._value_difference import ValueDifferenceMetric
from fastml.metrics.cluster import (
    adjusted_rand_score,
    davies_bouldin_score,
    dunn_score,
    fowlkes_mallows_score,
    pair_jaccard_score,
    rand_score,
    silhouette_samples,
    silhouette_score,
)

__all__ = [
    "ValueDifferenceMetric",
    "adjusted_rand_score",
    "davies_bouldin_score",
    "dunn_score",
    "fowlkes_mallows_score",
    "pair_jaccard_score",
    "pairwise_distances",
    "pairwise_kernels",
    "rand_score",
    "silhouette_samples",
    "silhouette_score",
]
__getattr__ = functools.partial(_missing.refuse, __name__)
