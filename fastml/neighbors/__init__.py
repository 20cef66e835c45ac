"""Exact nearest neighbours."""

import functools

from fastml import _missing
from fastml.neighbors._classifier import KNeighborsClassifier
from fastml.neighbors._graphs import kneighbors_graph, radius_neighbors_graph
from fastml.neighbors._regressor import KNeighborsRegressor
from fastml.neighbors._unsupervised import NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "NearestNeighbors",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
__getattr__ = functools.partial(_missing.refuse, __name__)
