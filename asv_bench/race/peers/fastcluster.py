"""fastcluster, behind as much of scikit-learn's API as the jobs use."""

import fastcluster


class AgglomerativeClustering:
    def __init__(self, linkage, **_):
        self.linkage = linkage

    def fit(self, X):
        # Its method for vectors is the faster one, where it has one.
        has_vectors = self.linkage in ("single", "ward")
        build = fastcluster.linkage_vector if has_vectors else fastcluster.linkage
        self.distances_ = build(X, self.linkage)[:, 2]
        return self
