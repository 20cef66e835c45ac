"""Nearest neighbours."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.neighbors import *  # noqa: F403

    from fastml.neighbors._classifier import KNeighborsClassifier
    from fastml.neighbors._graphs import kneighbors_graph, radius_neighbors_graph
    from fastml.neighbors._lof import LocalOutlierFactor
    from fastml.neighbors._nca import NeighborhoodComponentsAnalysis
    from fastml.neighbors._regressor import KNeighborsRegressor
    from fastml.neighbors._transformer import KNeighborsTransformer
    from fastml.neighbors._unsupervised import NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
__getattr__, __dir__ = _lazy.exports(__name__)
