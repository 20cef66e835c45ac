"""The list of sequence, graph, image and ranking models, for `contract/test_structured.py`."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from fastml import bayesnet, crf, ensemble, hmm, mrf, neural_network

LENGTH = 20


def lengths(X):
    return {"lengths": np.diff([*range(0, np.shape(X)[0], LENGTH), np.shape(X)[0]])}


def image(X):
    n_pixels, n_channels = np.shape(X)
    return np.reshape(X, (-1, math.gcd(n_pixels, LENGTH), n_channels))


def labels(X):
    return np.arange(np.shape(X)[0])


class Structured(NamedTuple):
    estimator: object  # with tiny settings
    slow_settings: dict  # under which 400,000 steps or pixels of noise take minutes
    n_columns: int
    fit: object = lambda model, X: model.fit(X, **lengths(X))
    ask: object = lambda model, X: model.predict_proba(X, **lengths(X))
    refused: tuple = (np.inf, "inf")  # a value that X may not hold, and a word of its error

    @property
    def name(self):
        return type(self.estimator).__name__

    def sample(self, n_rows=200):
        return np.random.default_rng(0).integers(9, size=(n_rows, self.n_columns)).astype(float)

    def fitted(self, **settings):
        return self.fit(clone(self.estimator).set_params(**settings), self.sample())

    def answers(self, model, X=None):
        return {"answer": self.ask(model, self.sample() if X is None else X)}


ENDLESS = {"n_iter": 10**6, "tol": -np.inf}
ENDLESS_EPOCHS = {"max_iter": 10**6, "n_iter_no_change": np.inf}
STRUCTURED = [
    Structured(hmm.CategoricalHMM(3, random_state=0), ENDLESS, 1),
    Structured(hmm.GaussianHMM(3, "full", random_state=0), ENDLESS, 3),
    Structured(
        crf.CRF(max_iterations=5, edge_attributes=[0]),
        {"max_iterations": 10**6, "epsilon": 0, "delta": 0, "edge_attributes": "all"},
        4,
        lambda model, X: model.fit(X, labels(X) ** 2 % 23, **lengths(X)),
        lambda model, X: model.predict_marginals(X, **lengths(X)),
    ),
    Structured(
        mrf.PottsSegmenter(3, method="gibbs", cooling=0.5, max_iter=8, random_state=0),
        {"cooling": 1, "max_iter": 10**6},
        3,
        lambda model, X: model.fit(image(X)),
        lambda model, X: model.predict(image(X)),
    ),
    Structured(
        bayesnet.BayesianNetwork(
            required_edges=[("h", 0), ("h", 1)], states={"h": 2}, tol=0.01, random_state=0
        ),
        {"max_iter": 10**6, "tol": 0},
        3,
        lambda model, X: model.fit(X),
        lambda model, X: model.predict_proba(X, "h"),
    ),
    Structured(
        neural_network.ElmanNetwork(5, max_iter=2, random_state=0),
        ENDLESS_EPOCHS,
        3,
        lambda model, X: model.fit(X, labels(X) % 3, **lengths(X)),
    ),
    Structured(
        neural_network.ConvNetClassifier(9, kernel_size=3, max_iter=1, random_state=0),
        ENDLESS_EPOCHS,
        20,
        lambda model, X: model.fit(np.reshape(X, (-1, 4, 5)), labels(X) % 3),
        lambda model, X: model.predict_proba(X),
    ),
    Structured(
        neural_network.BoltzmannMachine(2, n_epochs=2, random_state=0),
        {"n_epochs": 10**6},
        3,
        lambda model, X: model.fit(X / 8),
        lambda model, X: model.score_samples(X > 4),
    ),
    Structured(
        ensemble.HistGradientBoostingRanker(max_iter=4, subsample=0.8, random_state=0),
        {"max_iter": 10**6},
        3,
        lambda model, X: model.fit(X, labels(X) ** 2 % 5, qid=labels(X) // LENGTH),
        lambda model, X: model.predict(X),
        refused=(1j, "Complex"),
    ),
    Structured(
        mrf.MarkovRandomField({("a", "b"): [[1, 2], [3, 4]]}, states={"b": ["no", "yes"]}),
        {},
        1,
        lambda model, _: model,
        lambda model, _: model.query("a", {"b": "yes"}),
    ),
]
