"""Radial basis functions, exp(−β·|x − c|²): their centres, first widths and outputs."""

import numpy as np

from fastml_kernels.cluster.kmeans.centres import labels_and_inertia
from fastml_kernels.cluster.kmeans.lloyd import lloyd
from fastml_kernels.cluster.kmeans.seeding import plus_plus, random_rows
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.distance.choice import index_for
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.pairwise import pairwise
from fastml_kernels.distance.search import nearest
from fastml_kernels.neural.batches import outputs
from fastml_kernels.neural.losses import SQUARED
from fastml_kernels.neural.network import DENSE, RADIAL, Layer, Network, wire
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.streams import stream

# Centres need only cover the rows, so k-means need not settle.
MOST_ROUNDS = 30
# A larger exponent gives zero all the same, and this one stays finite when it is multiplied.
FAR = 1e100


def place_centres(
    X: Floats,
    weights: Floats | None,
    k: int,
    is_clustered: bool,
    seed: int,
    n_jobs: int | None,
    advance: Advance,
) -> tuple[Floats, Floats]:
    """Return at most k centres, and each one's σ²."""
    source, random = ArrayRows(X, weights, n_jobs, float), stream(seed)
    k = min(k, len(X) if weights is None else int(np.count_nonzero(weights)))
    if is_clustered:
        seeds = plus_plus(source, k, random).centres
        centres = lloyd(source, seeds, MOST_ROUNDS, 1e-4, advance).centres
    else:
        centres = random_rows(source, k, random)
    centres = centres[np.sort(np.unique(centres, return_index=True, axis=0)[1])]
    gaps = nearest(index_for(Euclidean(), centres), centres, min(3, len(centres)), n_jobs).distances
    within = labels_and_inertia(source, centres)[1] / (len(X) if weights is None else weights.sum())
    variances = (gaps**2).sum(axis=1) / max(1, gaps.shape[1] - 1) + within
    return centres, np.where(variances > 1e-300, variances, 1)


def exponents(X: Floats, centres: Floats, betas: Floats, n_jobs: int | None) -> Floats:
    """Return β·|x − c|² for each row and centre."""
    table = pairwise(Euclidean(1.0), X, centres, n_jobs=n_jobs)
    with np.errstate(over="ignore"):
        return np.minimum(np.multiply(table, betas, table), FAR, out=table)


def network(n_centres: int, n_outputs: int, loss: int) -> Network:
    """Return the layers that read `exponents`. A radial weight is the log of a factor on β."""
    return wire((1, 1, n_centres), (Layer(RADIAL), Layer(DENSE, n_outputs)), loss)


def respond(
    X: Floats, centres: Floats, betas: Floats, W: Floats, b: Floats, n_jobs: int | None
) -> Floats:
    """Return Σ w·exp(−β·|x − c|²) + b."""
    net = network(len(centres), len(b), SQUARED)
    weights = net.packed([W], [0 * betas, b], float)
    net = net._replace(row_work=net.row_work + centres.size)
    return outputs(net, weights, X, n_jobs, lambda block: exponents(block, centres, betas, 1))
