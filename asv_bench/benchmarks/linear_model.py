"""Linear models. The perceptrons take five passes."""

from fastml import linear_model

from ._data import table
from ._suite import Held


class Perceptron(Held):
    params = ([100_000, 1_000_000],)

    def prepare(self, n_rows):
        self.split(linear_model.Perceptron(max_iter=5, tol=None), *table(n_rows + self.n_held, 32))


class KernelPerceptron(Held):
    params = ([3_000, 30_000],)

    def prepare(self, n_rows):
        model = linear_model.KernelPerceptron(kernel="rbf", max_iter=5)
        self.split(model, *table(n_rows + self.n_held, 32))


class Regression(Held):
    params = (
        [100_000, 1_000_000],
        ["least squares", "collinear", "log-linear", "ridge", "lasso", "elastic net", "gamma"],
    )
    param_names = ("rows", "model")

    def prepare(self, n_rows, name):
        X, y = table(n_rows + self.n_held, 64, classes=False)
        if name == "collinear":  # too nearly so for the Gram matrix
            X[:, -1] = X[:, 0] + 1e-6 * X[:, -1]
        models = {
            "log-linear": linear_model.LogLinearRegression(),
            "ridge": linear_model.Ridge(),
            "lasso": linear_model.Lasso(0.01),
            "elastic net": linear_model.ElasticNet(0.01),
            "gamma": linear_model.GeneralizedLinearModel("gamma"),
        }
        targets = 1.2**y if name in ("log-linear", "gamma") else y
        self.split(models.get(name, linear_model.LinearRegression()), X, targets)


class Paths(Held):
    params = (
        [(20_000, 64), (200_000, 64), (1_000, 4_000)],
        ["ridge", "lasso", "elastic net", "logistic", "ridge classifier"],
    )
    param_names = ("shape", "model")

    def prepare(self, shape, name):
        X, y = table(shape[0] + self.n_held, shape[1], classes=False)
        models = {
            "ridge": linear_model.RidgeCV(),
            "lasso": linear_model.LassoCV(eps=0.01),
            "elastic net": linear_model.ElasticNetCV(eps=0.01),
            "logistic": linear_model.LogisticRegressionCV(),
            "ridge classifier": linear_model.RidgeClassifier(),
        }
        self.split(models[name], X, y > 0 if name in ("logistic", "ridge classifier") else y)


class Classification(Held):
    params = ([50_000, 500_000], ["binary", "binary L1", "multinomial", "maximum entropy"])
    param_names = ("rows", "model")

    def prepare(self, n_rows, name):
        X, y = table(n_rows + self.n_held, 64, classes=False)
        model = linear_model.LogisticRegression(l1_ratio=float("L1" in name))
        model = linear_model.MaxEntClassifier() if "entropy" in name else model
        self.split(model, X, y > 0 if "binary" in name else y.round().clip(-2, 2))


class SGDClassifier(Held):
    params = ([100_000, 1_000_000], ["hinge", "log_loss"])
    param_names = ("rows", "loss")

    def prepare(self, n_rows, loss):
        model = linear_model.SGDClassifier(loss, max_iter=5, tol=None, random_state=0)
        self.split(model, *table(n_rows + self.n_held, 32))


class SGDRegressor(Held):
    params = ([100_000, 1_000_000],)

    def prepare(self, n_rows):
        model = linear_model.SGDRegressor(max_iter=5, tol=None, random_state=0)
        self.split(model, *table(n_rows + self.n_held, 32, classes=False))
