"""The `dbscan` package, behind as much of scikit-learn's API as the jobs use."""

import dbscan


class DBSCAN:
    def __init__(self, eps, min_samples):
        self.eps, self.min_samples = eps, min_samples

    def fit_predict(self, X):
        return dbscan.DBSCAN(X, eps=self.eps, min_samples=self.min_samples)[0]
