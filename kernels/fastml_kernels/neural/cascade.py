"""Cascade correlation (Fahlman and Lebiere, 1990): a unit reads the inputs and earlier units.

A table holds the inputs and then the units' outputs. A unit's weights end with its intercept.
"""

import numpy as np

from fastml_kernels.neural.activations import TANH
from fastml_kernels.neural.batches import Backpropagation, layer_outputs
from fastml_kernels.neural.losses import LINEAR
from fastml_kernels.neural.network import DENSE, Layer, samples_of, wire
from fastml_kernels.runtime.arrays import Floats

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
    pool[...], intercepts[...] = (
        random.normal(0, d**-0.5, pool.shape),
        random.normal(size=n_candidates),
    )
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
        steps = np.minimum(
            LONGEST_STEP, steps * np.choose(agreement.astype(int) + 1, [TURNED, 1, KEPT])
        )
        last = np.where(agreement < 0, 0, slopes)
        w -= steps * last
        signs[...] = np.sign(covariances)
    return best


def with_unit(table: Floats, unit: Floats, n_jobs: int | None) -> Floats:
    """Return the table with one more unit's outputs."""
    return np.hstack([table, layer_outputs(table, unit[:-1, None], unit[-1:], TANH, float, n_jobs)])
