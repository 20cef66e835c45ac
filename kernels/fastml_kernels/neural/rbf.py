"""Radial basis functions, exp(−β·|x − c|²): their centres, initial widths and outputs."""

import numpy as np

from fastml_kernels.cluster.kmeans.centres import labels_and_inertia
from fastml_kernels.cluster.kmeans.lloyd import lloyd
from fastml_kernels.cluster.kmeans.seeding import kmeans_plusplus, random_rows
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.distance.choice import index_for
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.pairwise import pairwise
from fastml_kernels.distance.search import nearest
from fastml_kernels.neural.inference import network_outputs
from fastml_kernels.neural.network import DENSE, RADIAL, Layer, Network, build_network
from fastml_kernels.neural.output_loss import SQUARED_LOSS
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.streams import stream

# The centres need only cover the data, so k-means need not converge.
KMEANS_MAX_ITER, KMEANS_TOL = 30, 1e-4
# A unit's width depends on the distances to so many other centres.
N_NEIGHBOURS = 2
# A larger exponent gives zero all the same, and this one stays finite when it is multiplied.
MAX_RBF_EXPONENT = 1e100


def choose_centres(
    X: Floats,
    sample_weight: Floats | None,
    n_centres: int,
    use_kmeans: bool,
    seed: int,
    n_jobs: int | None,
    advance: Advance,
) -> tuple[Floats, Floats]:
    """Return at most `n_centres` distinct centres, by k-means or at random, and each one's σ².

    σ² is the mean squared distance to the nearest other centres, plus the samples' mean squared
    distance to their own centres.
    """
    source, random = ArrayRows(X, sample_weight, n_jobs, float), stream(seed)
    if sample_weight is None:
        n_centres, total_weight = min(n_centres, len(X)), len(X)
    else:
        n_centres = min(n_centres, int(np.count_nonzero(sample_weight)))
        total_weight = sample_weight.sum()
    if use_kmeans:
        seeds = kmeans_plusplus(source, n_centres, random).centres
        centres = lloyd(source, seeds, KMEANS_MAX_ITER, KMEANS_TOL, advance).centres
    else:
        centres = random_rows(source, n_centres, random)
    centres = centres[np.sort(np.unique(centres, return_index=True, axis=0)[1])]

    n_others = min(N_NEIGHBOURS, len(centres) - 1)  # each centre also finds itself
    distances = nearest(index_for(Euclidean(), centres), centres, n_others + 1, n_jobs).distances
    _labels, inertia = labels_and_inertia(source, centres)
    variances = (distances**2).sum(axis=1) / max(1, n_others) + inertia / total_weight
    return centres, np.where(variances > 1e-300, variances, 1)


def rbf_exponents(X: Floats, centres: Floats, betas: Floats, n_jobs: int | None) -> Floats:
    """Return β·|x − c|², as (n_samples, n_centres)."""
    exponents = pairwise(Euclidean(1.0), X, centres, n_jobs=n_jobs)
    with np.errstate(over="ignore"):
        exponents *= betas
    return np.minimum(exponents, MAX_RBF_EXPONENT, out=exponents)


def rbf_network(n_centres: int, n_outputs: int, loss: int) -> Network:
    """Return the layers that read `rbf_exponents`. A radial weight is the log of a factor on β."""
    return build_network((1, 1, n_centres), (Layer(RADIAL), Layer(DENSE, n_outputs)), loss)


def rbf_outputs(
    X: Floats, centres: Floats, betas: Floats, W: Floats, b: Floats, n_jobs: int | None
) -> Floats:
    """Return Σ w·exp(−β·|x − c|²) + b, as (n_samples, n_outputs)."""
    net = rbf_network(len(centres), len(b), SQUARED_LOSS)
    weights = net.pack([W], [np.zeros_like(betas), b], float)
    net = net._replace(work_per_row=net.work_per_row + centres.size)
    return network_outputs(
        net, weights, X, n_jobs, lambda block: rbf_exponents(block, centres, betas, n_jobs=1)
    )
