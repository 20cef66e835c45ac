"""Cascade correlation (Fahlman and Lebiere, 1990): a unit reads the inputs and all earlier units.

Throughout, `features` has a column for each input, and then one for each hidden unit so far. A
unit's weights are its coefficients on those, followed by its intercept.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from fastml_kernels.neural.activations import TANH
from fastml_kernels.neural.backpropagation import Backpropagation
from fastml_kernels.neural.inference import layer_outputs
from fastml_kernels.neural.network import DENSE, Layer, build_network, dataset_of
from fastml_kernels.neural.output_loss import LINEAR_LOSS
from fastml_kernels.runtime.arrays import Floats, Ints

OutputLayer = TypeVar("OutputLayer")

INITIAL_STEP, MAX_STEP, STEP_INCREASE, STEP_DECREASE = 0.05, 2.0, 1.2, 0.5
# The candidates stop when the best has improved by less than this fraction, for so many iterations.
MIN_IMPROVEMENT, PATIENCE = 0.005, 12


class _Rprop:
    """Resilient backpropagation, which uses only the gradient's signs.

    A weight's step grows while its gradient keeps its sign. When that flips, the step shrinks and
    the weight rests for one iteration.
    """

    def __init__(self, n_weights: int) -> None:
        self._step_sizes = np.full(n_weights, INITIAL_STEP)
        self._last_signs = np.zeros(n_weights)

    def step(self, gradient: Floats) -> Floats:
        signs = np.sign(gradient)
        agreement = signs * self._last_signs
        factors = np.where(agreement > 0, STEP_INCREASE, np.where(agreement < 0, STEP_DECREASE, 1))
        self._step_sizes = np.minimum(MAX_STEP, self._step_sizes * factors)
        self._last_signs = np.where(agreement < 0, 0, signs)
        return -self._step_sizes * self._last_signs


def train_candidates(
    features: Floats,
    residuals: Floats,
    n_candidates: int,
    max_iter: int,
    random: np.random.Generator,
    n_jobs: int | None,
) -> Floats:
    """Return the weights of the candidate V that reaches the greatest S = Σₒ |cov(V, residualₒ)|.

    The candidates are a hidden layer. Under the loss −residual·output, the gradient of the layer
    above is minus the covariances. With their signs as that layer's coefficients, the candidates'
    gradient is that of −S.
    """
    n_samples, n_features = features.shape
    layers = Layer(DENSE, n_candidates, TANH), Layer(DENSE, residuals.shape[1])
    net = build_network((1, 1, n_features), layers, LINEAR_LOSS)
    targets = np.column_stack([residuals - residuals.mean(axis=0), np.ones(n_samples)])
    data = dataset_of(features, float, targets)
    model = Backpropagation(net, data, np.arange(n_samples), n_samples, n_jobs)

    weights = net.zero_weights(float)
    (coefs, covariance_signs), (intercepts, _) = net.unpack(weights)
    coefs[...] = random.normal(0, n_features**-0.5, coefs.shape)
    intercepts[...] = random.normal(size=n_candidates)
    rprop = _Rprop(len(weights))
    best_score, score_to_beat, n_iter_no_change = -1.0, 0.0, 0
    for _ in range(max_iter):
        _loss, gradient = model.loss_and_gradient(weights, alpha=0)
        coef_gradients, _intercept_gradients = net.unpack(gradient)
        covariances = -coef_gradients[-1]
        scores = abs(covariances).sum(axis=1)
        if scores.max() > best_score:
            best_score = scores.max()
            best_unit = np.vstack([coefs, intercepts])[:, scores.argmax()]
        if best_score > score_to_beat:
            score_to_beat, n_iter_no_change = best_score * (1 + MIN_IMPROVEMENT), 0
        else:
            n_iter_no_change += 1
        if n_iter_no_change > PATIENCE:
            break
        weights += rprop.step(gradient)
        covariance_signs[...] = np.sign(covariances)
    return best_unit


def append_unit(features: Floats, coefs: Floats, intercept: float, n_jobs: int | None) -> Floats:
    """Return the features with one more column: a new hidden unit's activations."""
    column = layer_outputs(features, coefs[:, None], np.array([intercept]), TANH, float, n_jobs)
    return np.hstack([features, column])


def grow_cascade(
    features: Floats,
    labels: Ints,
    fit_output_layer: Callable[[Floats], tuple[OutputLayer, Floats]],
    n_candidates: int,
    candidate_max_iter: int,
    random: np.random.Generator,
    n_jobs: int | None,
) -> Iterator[tuple[list[Floats], OutputLayer]]:
    """Yield the hidden units and their output layer, adding units until no sample is misclassified.

    `fit_output_layer` returns the layer for some features, and its class probabilities.
    """
    units: list[Floats] = []
    while True:
        output_layer, probabilities = fit_output_layer(features)
        yield units, output_layer
        if (probabilities.argmax(axis=1) == labels).all():
            return
        residuals = probabilities
        residuals[np.arange(len(labels)), labels] -= 1
        if residuals.shape[1] == 2:  # two classes have one output
            residuals = residuals[:, 1:]
        unit = train_candidates(
            features, residuals, n_candidates, candidate_max_iter, random, n_jobs
        )
        units = [*units, unit]
        features = append_unit(features, unit[:-1], unit[-1], n_jobs)
