"""Spectral embedding and clustering, where the spectral gaps are wide and where they are tiny."""

from scipy.sparse.csgraph import laplacian
from sklearn.metrics import adjusted_mutual_info_score

from fastml import cluster, manifold

from ._real_data import real_points, real_table
from ._suite import Suite


class SpectralEmbedding(Suite):
    params = (["letter", "chameleon_t7_10k"], [15, None])
    param_names = ("table", "n_neighbors")

    def prepare(self, table, n_neighbors):
        X = real_table(table)[0] if table == "letter" else real_points(table)
        self.X, self.n_neighbors = X[:10_000], n_neighbors

    def run(self):
        return manifold.SpectralEmbedding(n_neighbors=self.n_neighbors, random_state=0).fit(self.X)

    def score(self, model):
        """The sum of the eigenvalues: lower is better."""
        W, points = model.affinity_matrix_, model.embedding_
        return float((points * (laplacian(W) @ points)).sum())


class SpectralClustering(Suite):
    params = (["nearest_neighbors", "rbf"], ["kmeans", "discretize", "cluster_qr"])
    param_names = ("affinity", "assign_labels")

    def prepare(self, affinity, assign_labels):
        X, y, *_ = real_table("letter")
        self.X, self.y = X[:5000], y[:5000]
        self.settings = {"affinity": affinity, "assign_labels": assign_labels, "gamma": 0.25}

    def run(self):
        return cluster.SpectralClustering(26, random_state=0, **self.settings).fit_predict(self.X)

    def score(self, labels):
        return adjusted_mutual_info_score(self.y, labels)
