"""From a spectral embedding to clusters, by turning its axes to point at them."""

import numpy as np
from scipy import linalg, sparse

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.threads import check_interrupt

# Each round of `discretize` lowers its objective, and later ones move only a few rows.
MAX_ROUNDS = 21


def _nearest_rotation(matrix: Floats) -> Floats:
    """Return the orthogonal matrix that is nearest to a square one: its polar factor."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _unit_length(vectors: Floats, axis: int) -> Floats:
    lengths = np.linalg.norm(vectors, axis=axis, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def cluster_qr(embedding: Floats) -> Ints:
    """Return each row's cluster, of one for each column (Damle, Minden and Ying, 2019).

    QR with column pivoting picks a row of each cluster. The axes are turned towards those rows, and
    every row takes the axis along which it is longest.
    """
    with single_threaded_blas:
        _, pivots = linalg.qr(embedding.T, mode="r", pivoting=True, check_finite=False)
        rotation = _nearest_rotation(embedding[pivots[: embedding.shape[1]]].T)
        return abs(embedding @ rotation).argmax(axis=1)


def discretize(embedding: Floats, rng: np.random.Generator) -> Ints:
    """Return each row's cluster, of one for each column (Yu and Shi, 2003).

    The rows are put on the unit sphere. Each then takes the nearest axis, and the axes are turned
    to fit their rows, in turn. The first axes are a random row and those most orthogonal to it.
    """
    n_rows, n_clusters = embedding.shape
    directions = _unit_length(_unit_length(embedding, axis=0), axis=1)
    overlaps = np.where(directions.any(axis=1), 0, np.inf)  # a row of zeros makes no axis
    axes = np.empty((n_clusters, n_clusters))
    with single_threaded_blas:
        axes[:, 0] = directions[rng.choice(np.flatnonzero(overlaps == 0))]
        for j in range(1, n_clusters):
            overlaps += abs(directions @ axes[:, j - 1])
            axes[:, j] = directions[overlaps.argmin()]
        labels = (directions @ axes).argmax(axis=1)
        for _ in range(MAX_ROUNDS):
            check_interrupt()
            parts = np.ones(n_rows), labels, np.arange(n_rows + 1)
            sums = sparse.csc_array(parts, (n_clusters, n_rows)) @ directions
            previous, labels = labels, (directions @ _nearest_rotation(sums.T)).argmax(axis=1)
            if np.array_equal(labels, previous):
                break
    return labels
