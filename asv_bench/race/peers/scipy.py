"""SciPy, behind as much of scikit-learn's API as the jobs use."""

from scipy.spatial.distance import cdist


def pairwise_distances(X, Y, metric):
    return cdist(X, Y, {"manhattan": "cityblock"}.get(metric, metric))
