"""Activation functions a = f(z), their derivatives, and stochastic binary units."""

from fastml_kernels.losses.pointwise import sigmoid
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import full_like, lanes, load, maximum, store, where
from fastml_kernels.runtime.streams import uniform

# They are numbers, not strategies, so that one compiled network serves any mix of them.
ACTIVATIONS = ("identity", "relu", "logistic", "tanh", "threshold")
IDENTITY, RELU, LOGISTIC, TANH, THRESHOLD = range(5)


@subroutine
def activate(activation: int, values: Floats, n_rows: int) -> None:
    """Replace z by f(z) in `values[:, :n_rows]`, padded to whole vectors."""
    if activation == IDENTITY:
        return
    width = lanes(values)
    gain = 2.0 if activation == TANH else 1.0  # tanh z = 2·sigmoid(2z) − 1
    for unit in range(len(values)):
        for j in range(0, n_rows, width):
            z = load(values, (unit, j), width)
            if activation == RELU:
                a = maximum(0, z)
            elif activation == THRESHOLD:
                a = where(z >= 0, full_like(z, 1), 0)
            else:
                a = sigmoid(z * gain) * gain - (gain - 1)
            store(values, (unit, j), a)


@inline
def multiply_by_derivative(
    activation: int, activations: Floats, deltas: Floats, n_rows: int
) -> None:
    """Turn ∂L/∂a into ∂L/∂z in `deltas`, by the chain rule.

    f′(z) is [a > 0] for ReLU, a·(1 − a) for the logistic function and 1 − a² for tanh.
    """
    if activation == IDENTITY:
        return
    width = lanes(activations)
    for unit in range(len(activations)):
        for j in range(0, n_rows, width):
            a = load(activations, (unit, j), width)
            delta = load(deltas, (unit, j), width)
            if activation == RELU:
                delta = where(a > 0, delta, 0)
            else:
                delta = delta * (1 - a) * (a + 1 if activation == TANH else a)
            store(deltas, (unit, j), delta)


@inline
def sample_bernoulli(
    probabilities: Floats, source: int, states: Floats, target: int, n_chains: int, seed: int
) -> None:
    """Set `states[u, target + j]` to 1 with `probabilities[u, source + j]`, and otherwise to 0."""
    for unit in range(len(probabilities)):
        unit_probabilities, unit_states = probabilities[unit, source:], states[unit, target:]
        for j in range(n_chains):
            unit_states[j] = uniform(seed, unit * n_chains + j) < unit_probabilities[j]
