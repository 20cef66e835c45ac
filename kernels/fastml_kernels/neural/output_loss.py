"""The loss of a network's outputs z against targets y, and its derivative by z."""

import numpy as np

from fastml_kernels.linalg.matmul import gather
from fastml_kernels.losses.pointwise import sigmoid
from fastml_kernels.neural.network import Network, Workspace
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import subroutine
from fastml_kernels.runtime.simd import (
    LOG2_E,
    exp,
    exp2_nonpositive,
    full_like,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    log,
    maximum,
    store,
    where,
    zeros,
)

# ½(z − y)²; the log loss of logistic(z), and of softmax(z);
# Poisson's deviance, eᶻ − y·z + y·ln y − y; and −y·z.
SQUARED_LOSS, LOGISTIC_LOSS, SOFTMAX_LOSS, POISSON_LOSS, LINEAR_LOSS = range(5)


@subroutine
def output_loss(net: Network, targets: Floats, rows: Ints, workspace: Workspace) -> float:
    """Write the outputs' deltas, and return the weighted sum of the rows' losses.

    One target for several outputs is a class, whose output should be 1 and the others 0.
    """
    first, k, n_targets = (
        net.layers[-1].output_start,
        net.layers[-1].n_outputs,
        targets.shape[1] - 1,
    )
    values, width, found = workspace.activations, lanes(targets), 0.0
    gather(targets, rows, workspace.targets)
    for j in range(0, len(rows), width):
        weight = load(workspace.targets, (n_targets, j), width)
        weight = where(lane_numbers(weight) < len(rows) - j, weight, 0)
        top, cost = full_like(weight, -np.inf), zeros(values, width)
        total = cost
        if net.loss == SOFTMAX_LOSS:
            for u in range(k):
                top = maximum(top, load(values, (first + u, j), width))
            for u in range(k):
                part = exp2_nonpositive((load(values, (first + u, j), width) - top) * LOG2_E)
                store(workspace.deltas, (first + u, j), part)
                total += part
            cost = log(total)
        for u in range(k):
            z = load(values, (first + u, j), width)
            y = load(workspace.targets, (u if n_targets == k else 0, j), width)
            if n_targets != k:
                y = where(y == u, full_like(y, 1), 0)
            if net.loss == SQUARED_LOSS:
                guess, own = z, (z - y) * (z - y) * 0.5
            elif net.loss == SOFTMAX_LOSS:
                guess, own = load(workspace.deltas, (first + u, j), width) / total, y * (top - z)
            elif net.loss == LOGISTIC_LOSS:
                guess = sigmoid(z)
                own = maximum(0, z) - y * z - log(maximum(guess, 1 - guess))
            else:
                guess, own = zeros(values, width), -y * z
                if net.loss == POISSON_LOSS:
                    guess = exp(z)
                    own += guess + where(y > 0, y * (log(y) - 1), 0)
            cost += own
            store(workspace.deltas, (first + u, j), where(weight > 0, (guess - y) * weight, 0))
        found += lane_sum(where(weight > 0, cost * weight, 0))
    return found
