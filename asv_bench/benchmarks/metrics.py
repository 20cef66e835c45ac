"""Distances, kernel functions and validity indices."""

import numpy as np

from fastml import metrics
from fastml.neighbors import KNeighborsClassifier

from ._data import blobs, predictions, table
from ._suite import Held, Suite


class PairwiseDistances(Suite):
    """Distances to 2,000 rows. The score is their mean."""

    params = ([2000, 20_000], ["euclidean", "manhattan", "cosine"])
    param_names = ("rows", "metric")

    def prepare(self, n_rows, metric):
        self.X, self.metric = blobs(n_rows, 64)[0], metric

    def run(self):
        return metrics.pairwise_distances(self.X, self.X[:2000], self.metric)

    def score(self, distances):
        return distances.mean()


class PairwiseKernels(PairwiseDistances):
    params = ([2000, 20_000], ["linear", "rbf", "laplacian"])

    def run(self):
        return metrics.pairwise_kernels(self.X, self.X[:2000], self.metric)


class InternalIndices(Suite):
    params = ([5000, 50_000], ["silhouette", "dunn", "davies_bouldin"])
    param_names = ("rows", "index")

    def prepare(self, n_rows, index):
        self.data, self.index = blobs(n_rows, 32), getattr(metrics, f"{index}_score")

    def run(self):
        return self.index(*self.data)

    def score(self, value):
        return value


class ExternalIndices(InternalIndices):
    params = ([1_000_000, 10_000_000], ["adjusted_rand"])

    def prepare(self, n_rows, index):
        X, labels = blobs(n_rows, 1)
        self.data, self.index = (labels, X[:, 0].round()), getattr(metrics, f"{index}_score")


class ValueDifference(Held):
    """kNN on a table whose first half is categories. The score is the accuracy."""

    params = ([10_000, 100_000],)

    def prepare(self, n_rows):
        X, y = table(n_rows, 12)
        X[:, :6] = X[:, :6].round() * 5 % 11
        metric = metrics.ValueDifferenceMetric(categorical_features=range(6))
        self.split(KNeighborsClassifier(15, metric=metric), X, y)


class NDCG(Suite):
    params, param_names = ([500_000, 5_000_000], [10, 1000]), ("rows", "rows of a query")

    def prepare(self, n_rows, length):
        self.given = [values.reshape(-1, length) for values in predictions(n_rows, 0)]

    def run(self):
        return metrics.ndcg_score(*self.given, k=10)

    def score(self, result):
        return result


class Scores(Suite):
    params = (
        [500_000, 5_000_000],
        ["roc_auc_score", "cost_curve", "r2_score", "f1_score", "confusion_matrix"],
    )
    param_names = ("rows", "score")

    def prepare(self, n_rows, name):
        self.function = getattr(metrics, name)
        self.given = predictions(n_rows, 2 if name in ("f1_score", "confusion_matrix") else 0)

    def run(self):
        return self.function(*self.given)

    def score(self, result):
        return np.max(getattr(result, "expected_cost", result))
