"""Kernel PCA and NCA, whose time is quadratic: the sizes are ten times apart in pairs of rows."""

from fastml import decomposition, neighbors

from ._data import table
from ._suite import Suite


class KernelPCA(Suite):
    """Five components. The score is their variance."""

    params = ([4000, 12_650], ["rbf", "poly", "linear"])
    param_names = ("rows", "kernel")

    def prepare(self, n_rows, kernel):
        self.X, self.kernel = table(n_rows, 16)[0], kernel

    def run(self):
        return decomposition.KernelPCA(5, kernel=self.kernel).fit(self.X)

    def score(self, model):
        return model.eigenvalues_.sum() / len(self.X)


class NeighborhoodComponentsAnalysis(Suite):
    """Twenty iterations. The score is the accuracy of the nearest neighbours on other rows."""

    params = ([2000, 6325], [2, 16])
    param_names = ("rows", "components")

    def prepare(self, n_rows, n_components):
        X, y = table(n_rows + 1000, 16)
        self.X, self.y, self.X_held, self.y_held = X[1000:], y[1000:], X[:1000], y[:1000]
        self.model = neighbors.NeighborhoodComponentsAnalysis(n_components, max_iter=20)

    def run(self):
        return self.model.fit(self.X, self.y)

    def score(self, model):
        judge = neighbors.KNeighborsClassifier().fit(model.transform(self.X), self.y)
        return judge.score(model.transform(self.X_held), self.y_held)
