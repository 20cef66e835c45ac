"""Whatever takes the haversine metric warns of degrees."""

import numpy as np
import pytest

from fastml import cluster, metrics, neighbors

LABELS, RADIANS = [0, 0, 1], np.radians([[60.0, 24], [61, 25], [-89, 359]])
USES = {
    "fit": lambda X, **m: neighbors.KNeighborsClassifier(1, **m).fit(X, LABELS),
    "query": lambda X, **m: neighbors.KNeighborsRegressor(1, **m).fit(RADIANS, LABELS).predict(X),
    "radius": lambda X, **m: neighbors.NearestNeighbors(**m).fit(RADIANS).radius_neighbors(X),
    "graph": lambda X, **m: neighbors.kneighbors_graph(X, 1, **m),
    "pairwise": lambda X, **m: metrics.pairwise_distances(RADIANS, X, **m),
    "silhouette": lambda X, **m: metrics.silhouette_score(X, LABELS, **m),
    "dbscan": lambda X, **m: cluster.DBSCAN(**m).fit(X),
    "linkage": lambda X, **m: cluster.linkage(X, "average", **m),
    "divisive": lambda X, **m: cluster.DivisiveClustering(**m).fit(X),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("place", [(60.2, 24.9), (1.3, 103.8)], ids=["Helsinki", "Singapore"])
def test_degrees(use, place):
    USES[use](RADIANS, metric="haversine")
    with pytest.warns(UserWarning, match="radians"):
        USES[use](np.add(place, [[0], [0.01], [0.05]]), metric="haversine")
