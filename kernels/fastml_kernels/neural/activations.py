"""What a unit makes of its weighted sum, and the slope of that."""

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    LOG2_E,
    Vector,
    exp2_nonpositive,
    full_like,
    lanes,
    load,
    maximum,
    store,
    where,
)
from fastml_kernels.runtime.streams import uniform

# They are numbers, not strategies, so that one compiled network serves any mix of them.
ACTIVATIONS = ("identity", "relu", "logistic", "tanh", "threshold")
IDENTITY, RELU, LOGISTIC, TANH, THRESHOLD = range(5)


@inline
def logistic(z: Vector) -> Vector:
    """Return 1 / (1 + e⁻ᶻ)."""
    small = exp2_nonpositive(abs(z) * -LOG2_E)
    return where(z > 0, 1, small) / (small + 1)


@subroutine
def activate(activation: int, values: Floats, n: int) -> None:
    """Replace the sums in the first n columns by the units' outputs."""
    width, steep = lanes(values), 2.0 if activation == TANH else 1.0
    for u in range(len(values) if activation != IDENTITY else 0):
        for j in range(0, n, width):
            z = load(values, (u, j), width)
            if activation == RELU:
                z = maximum(0, z)
            elif activation == THRESHOLD:
                z = where(z >= 0, full_like(z, 1), 0)
            else:  # tanh z = 2·logistic(2z) − 1
                z = logistic(z * steep) * steep - (steep - 1)
            store(values, (u, j), z)


@inline
def scale_by_slopes(activation: int, values: Floats, deltas: Floats, n: int) -> None:
    """Turn derivatives by the units' outputs into derivatives by their sums."""
    width = lanes(values)
    for u in range(len(values) if activation != IDENTITY else 0):
        for j in range(0, n, width):
            y, delta = load(values, (u, j), width), load(deltas, (u, j), width)
            if activation == RELU:
                delta = where(y > 0, delta, 0)
            else:
                delta = delta * (1 - y) * (y + 1 if activation == TANH else y)
            store(deltas, (u, j), delta)


@inline
def fire(chances: Floats, source: int, states: Floats, target: int, n: int, seed: int) -> None:
    """Set n columns of the states to 1 by chance, else to 0. Each table has its first column."""
    for u in range(len(chances)):
        given, drawn = chances[u, source:], states[u, target:]
        for j in range(n):
            drawn[j] = uniform(seed, u * n + j) < given[j]
