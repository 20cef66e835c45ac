"""Cascade correlation (Fahlman and Lebiere, 1990): a unit reads the inputs and earlier units.

A table holds the inputs and then the units' outputs. A unit's weights end with its intercept.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastml_kernels.neural.activations import TANH
from fastml_kernels.neural.batches import Backpropagation, layer_outputs
from fastml_kernels.neural.losses import LINEAR
from fastml_kernels.neural.network import DENSE, Layer, samples_of, wire
from fastml_kernels.runtime.arrays import Floats, Ints

# Rprop: a weight's step grows while its slope keeps its sign, and shrinks when that turns.
FIRST_STEP, LONGEST_STEP, KEPT, TURNED = 0.05, 2.0, 1.2, 0.5
# The candidates stop when the best has gained less than this share, for so many steps.
LEAST_GAIN, PATIENCE = 0.005, 12


def best_candidate(
    table: Floats,
    errors: Floats,
    n_candidates: int,
    max_iter: int,
    random: np.random.Generator,
    n_jobs: int | None,
) -> Floats:
    """Return the unit V of a pool that reaches the greatest S = Σₒ |cov(V, errorₒ)|.

    The pool is a hidden layer. Under the loss −error·output, the gradient of the layer above is the
    covariances. With their signs as that layer's weights, the pool's gradient is that of S.
    """
    (n, d), centred = table.shape, errors - errors.mean(axis=0)
    net = wire((1, 1, d), (Layer(DENSE, n_candidates, TANH), Layer(DENSE, errors.shape[1])), LINEAR)
    data = samples_of(table, float, np.column_stack([centred, np.ones(n)]))
    learner, w = Backpropagation(net, data, np.arange(n), n, n_jobs), net.new_weights(float)
    (pool, signs), (intercepts, _) = net.parts(w)
    pool[...] = random.normal(0, d**-0.5, pool.shape)
    intercepts[...] = random.normal(size=n_candidates)
    steps, last, record, mark, n_idle = np.full(len(w), FIRST_STEP), 0 * w, -1.0, 0.0, 0
    for _ in range(max_iter):
        gradient = learner.evaluate(w, 0)[1]
        covariances = -net.parts(gradient)[0][1]
        if (scores := abs(covariances).sum(axis=1)).max() > record:
            record, best = scores.max(), np.vstack([pool, intercepts])[:, scores.argmax()]
        mark, n_idle = (record, 0) if record > mark * (1 + LEAST_GAIN) else (mark, n_idle + 1)
        if n_idle > PATIENCE:
            break
        agreement = (slopes := np.sign(gradient)) * last
        factors = np.choose(agreement.astype(int) + 1, [TURNED, 1, KEPT])
        steps = np.minimum(LONGEST_STEP, steps * factors)
        last = np.where(agreement < 0, 0, slopes)
        w -= steps * last
        signs[...] = np.sign(covariances)
    return best


def with_unit(table: Floats, coefs: Floats, intercept: float, n_jobs: int | None) -> Floats:
    """Return the table with one more unit's outputs."""
    outputs = layer_outputs(table, coefs[:, None], np.array([intercept]), TANH, float, n_jobs)
    return np.hstack([table, outputs])


def growth(
    table: Floats,
    labels: Ints,
    fit_outputs: Callable[[Floats], tuple[Any, Floats]],
    pool: tuple[int, int],
    random: np.random.Generator,
    n_jobs: int | None,
) -> Iterator[tuple[list[Floats], Any]]:
    """Yield the units and their output layer, with one more unit each time, until no row is wrong.

    `fit_outputs` gives a table's layer and its probabilities. `pool` is the candidates and steps.
    """
    units: list[Floats] = []
    while True:
        layer, errors = fit_outputs(table)
        yield units, layer
        if (errors.argmax(axis=1) == labels).all():
            return
        errors[np.arange(len(labels)), labels] -= 1
        errors = errors[:, 1:] if errors.shape[1] == 2 else errors  # two classes have one output
        units = [*units, unit := best_candidate(table, errors, *pool, random, n_jobs)]
        table = with_unit(table, unit[:-1], unit[-1], n_jobs)
