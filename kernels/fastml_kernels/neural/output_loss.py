"""The loss of a network's outputs z against targets y, and the output layer's deltas ∂L/∂z."""

from fastml_kernels.linalg.matmul import gather
from fastml_kernels.losses.pointwise import LogisticLoss, PoissonLoss, SquaredLoss
from fastml_kernels.losses.softmax import softmax_terms
from fastml_kernels.neural.network import Network, Workspace
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    Vector,
    full_like,
    lane_sum,
    lanes,
    load,
    load_masked,
    log,
    store,
    where,
    zeros,
)

# They are numbers, so that one compiled network serves all. The linear loss is −y·z, and the others
# are those of `losses/`.
SQUARED_LOSS, LOGISTIC_LOSS, SOFTMAX_LOSS, POISSON_LOSS, LINEAR_LOSS = range(5)
_SQUARED, _LOGISTIC, _POISSON = SquaredLoss(), LogisticLoss(), PoissonLoss()


@inline
def _pointwise_loss(loss: int, y: Vector, z: Vector) -> tuple[Vector, Vector]:
    """Return L(y, z) and ∂L/∂z."""
    if loss == SQUARED_LOSS:
        value, gradient, _ = _SQUARED.terms(y, z)
    elif loss == LOGISTIC_LOSS:
        value, gradient, _ = _LOGISTIC.terms(y, z)
    elif loss == POISSON_LOSS:
        value, gradient, _ = _POISSON.terms(y, z)
        value += where(y > 0, y * (log(y) - 1), 0)  # half the deviance, as scikit-learn reports
    else:
        value, gradient = -y * z, -y
    return value, gradient


@subroutine
def output_loss(net: Network, targets: Floats, rows: Ints, workspace: Workspace) -> float:
    """Write the output layer's weighted deltas, and return Σ sample_weight·loss over these rows.

    One target for several outputs is a class, which stands for its one-hot encoding. The deltas
    must be zero beforehand, so that they are zero in the lanes beyond the rows.
    """
    start, n_outputs = net.layers[-1].output_start, net.layers[-1].n_outputs
    outputs = workspace.activations[start : start + n_outputs]
    deltas = workspace.deltas[start : start + n_outputs]
    n_rows, n_targets, width = len(rows), targets.shape[1] - 1, lanes(targets)
    gather(targets, rows, workspace.targets)
    sample_weight = workspace.targets[n_targets]
    if net.loss == SOFTMAX_LOSS:
        labels, no_hessians = workspace.targets[0, :n_rows], deltas[:0]
        return softmax_terms(outputs, labels, sample_weight, deltas, no_hessians)

    total = 0.0
    for j in range(0, n_rows, width):
        weight, row_losses = load_masked(sample_weight, j, width, n_rows - j), zeros(outputs, width)
        for unit in range(n_outputs):
            if n_targets == n_outputs:
                y = load(workspace.targets, (unit, j), width)
            else:
                y = where(load(workspace.targets, (0, j), width) == unit, full_like(weight, 1), 0)
            value, gradient = _pointwise_loss(net.loss, y, load(outputs, (unit, j), width))
            row_losses += value
            store(deltas, (unit, j), where(weight > 0, gradient * weight, 0))
        total += lane_sum(where(weight > 0, row_losses * weight, 0))
    return total
