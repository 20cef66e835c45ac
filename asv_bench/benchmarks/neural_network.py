"""Neural networks. Scores are held-out accuracy, unless a class says otherwise."""

import numpy as np

from fastml import neural_network

from ._data import blobs, delayed_recall, noisy_patterns, spirals, table
from ._real_data import fashion_mnist
from ._suite import Held, Suite


class Tables(Held):
    params = ([20_000, 200_000], ["mlp", "mlp values", "rbf", "rbf values", "cascade"])
    param_names = ("rows", "model")

    def prepare(self, n_rows, name):
        model = {
            "mlp": neural_network.MLPClassifier(max_iter=10),
            "mlp values": neural_network.MLPRegressor(max_iter=10),
            "rbf": neural_network.RBFNetworkClassifier(),
            "rbf values": neural_network.RBFNetworkRegressor(),
            "cascade": neural_network.CascadeCorrelationClassifier(5),
        }[name]
        self.split(
            model.set_params(random_state=0), *table(n_rows, 32, "values" not in name, np.float32)
        )


class Fashion(Held):
    """Fashion-MNIST, scored on its test images."""

    params, param_names, repeat, timeout = (["mlp", "belief", "convolutional"],), ("model",), 1, 900

    def prepare(self, name):
        model = {
            "mlp": neural_network.MLPClassifier((256, 128)),
            "belief": neural_network.DeepBeliefClassifier(),
            "convolutional": neural_network.ConvNetClassifier(image_shape=(28, 28)),
        }[name]
        X, y, X_test, y_test = fashion_mnist()
        self.model = model.set_params(early_stopping=True, random_state=0)
        self.training, self.held = (X / 255, y), (X_test / 255, y_test)

    def setup(self, name):
        self.prepare(name)


class Spirals(Held):
    """The score is on the training points."""

    params = ([97],)

    def prepare(self, n_points):
        self.model = neural_network.CascadeCorrelationClassifier(random_state=0)
        self.training = self.held = spirals(n_points)


class Recall(Held):
    params = ([500, 5000], ["elman", "mlp"])
    param_names = ("sequences", "model")

    def prepare(self, n_sequences, name):
        kind = neural_network.ElmanNetwork if name == "elman" else neural_network.MLPClassifier
        self.model, given = kind(max_iter=40, random_state=0), 2 + (name == "elman")
        self.training, self.held = (delayed_recall(n_sequences, seed)[:given] for seed in (0, 1))


class Unsupervised(Suite):
    """Scores are the quantisation error, the classes, and the pseudo- or true log-likelihood."""

    params = ([5000, 50_000], ["online map", "batch map", "art", "rbm", "boltzmann"])
    param_names = ("rows", "model")

    def prepare(self, n_rows, name):
        if "map" in name:
            self.model = neural_network.SelfOrganizingMap(method=name.split()[0], random_state=0)
            self.X, self.judge = blobs(n_rows, 32)[0], self.model.quantization_error
            return
        self.X = noisy_patterns(n_rows, 12 if name == "boltzmann" else 256)
        self.model = {
            "art": neural_network.ART(0.5),
            "rbm": neural_network.BernoulliRBM(64, random_state=0),
            "boltzmann": neural_network.BoltzmannMachine(n_epochs=20, random_state=0),
        }[name]
        self.judge = lambda X: (
            self.model.n_clusters_ if name == "art" else self.model.score_samples(X).mean()
        )

    def run(self):
        return self.model.fit(self.X)

    def score(self, result):
        return self.judge(self.X)
