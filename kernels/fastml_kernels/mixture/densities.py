"""Gaussian log-densities, ln N(x | μ, Σ) = ln |W| − (d/2)·ln 2π − ½·|W·(x − μ)|².

W is the precision Cholesky factor, with Wᵀ·W = Σ⁻¹. The first two terms are the log-normaliser.

Each SIMD lane is one sample, so the vectors are full for any number of components. The mean is
subtracted before anything is squared, so no digits are lost far from the origin or in a tight
cluster.
"""

import numpy as np

from fastml_kernels.linalg.transpose import transpose_rows
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    TILE_ROWS,
    Vector,
    fma,
    fold_rows,
    load,
    load_column,
    store,
    strip_lanes,
    where,
    zero_tile,
    zeros,
)


@inline
def _z_scores(x: Vector, means: Floats, inverse_stds: Floats, k: int, j: int) -> Vector:
    return (x - load(means, (k, j), 1)) * load(inverse_stds, (k, j), 1)


@kernel
def diagonal_log_densities(
    X: Floats,
    means: Floats,
    inverse_stds: Floats,
    feature_log_normalisers: Floats,
    log_normalisers: Floats,
    has_missing: bool,
    out: Floats,
    transposed: Floats,
) -> None:
    """Write the log-densities of Gaussians with diagonal covariances.

        out[k, i] = log_normalisers[k] − ½·Σⱼ ((X[i, j] − means[k, j])·inverse_stds[k, j])²

    `means`, `inverse_stds` and `feature_log_normalisers` are (n_components, n_features), and
    `log_normalisers` has the row sums of the last. With `has_missing`, a NaN is marginalised out.
    `out` is (n_components, padded n_samples). The workspace `transposed` holds one strip of
    samples, with a row for each feature.
    """
    n_lanes = strip_lanes(X)
    n_in_pairs = 0 if has_missing else len(means) // 2 * 2
    for first in range(0, len(X), n_lanes):
        transpose_rows(X, first, n_lanes, transposed)
        for k in range(0, n_in_pairs, 2):  # two sums that do not wait for each other
            sum_a = sum_b = zeros(X, n_lanes)
            for j in range(X.shape[1]):
                x = load(transposed, (j, 0), n_lanes)
                z_a = _z_scores(x, means, inverse_stds, k, j)
                z_b = _z_scores(x, means, inverse_stds, k + 1, j)
                sum_a, sum_b = fma(z_a, z_a, sum_a), fma(z_b, z_b, sum_b)
            store(out, (k, first), fma(sum_a, -0.5, load(log_normalisers, k, 1)))
            store(out, (k + 1, first), fma(sum_b, -0.5, load(log_normalisers, k + 1, 1)))
        for k in range(n_in_pairs, len(means)):
            squared_distance = zeros(X, n_lanes)
            for j in range(X.shape[1]):
                z = _z_scores(load(transposed, (j, 0), n_lanes), means, inverse_stds, k, j)
                if has_missing:
                    # Where z is NaN, this term cancels the feature's part of the log-normaliser.
                    if_missing = 2 * feature_log_normalisers[k, np.uint64(j)]
                    squared_distance += where(z == z, z * z, if_missing)
                else:
                    squared_distance = fma(z, z, squared_distance)
            store(out, (k, first), fma(squared_distance, -0.5, log_normalisers[k]))


@inline
def _add_square(total: Vector, z: Vector, _: int, __: int) -> Vector:
    return fma(z, z, total)


@kernel
def full_log_densities(
    X: Floats,
    means: Floats,
    precision_cholesky: Floats,
    log_normalisers: Floats,
    out: Floats,
    transposed: Floats,
    centred: Floats,
) -> None:
    """Write the log-densities of Gaussians with full covariances.

        out[k, i] = log_normalisers[k] − ½·|precision_cholesky[k] @ (X[i] − means[k])|²

    Each Cholesky factor is lower triangular, and its rows are padded with zeros to whole tiles.
    `out` is (n_components, padded n_samples). The workspaces `transposed` and `centred` hold one
    strip of samples, with a row for each feature.
    """
    n_lanes = strip_lanes(X)
    n_features = X.shape[1]
    for first in range(0, len(X), n_lanes):
        transpose_rows(X, first, n_lanes, transposed)
        for k in range(len(means)):
            mean = means[k]
            factor = precision_cholesky[k]
            squared_distance = zeros(X, n_lanes)
            for i in range(0, n_features, TILE_ROWS):
                z = zero_tile(X)
                for j in range(i):
                    z = fma(load_column(factor, i, j), load(centred, (j, 0), n_lanes), z)
                for j in range(i, min(n_features, i + TILE_ROWS)):  # first met on the diagonal
                    deviation = load(transposed, (j, 0), n_lanes) - load(mean, j, 1)
                    store(centred, (j, 0), deviation)
                    z = fma(load_column(factor, i, j), deviation, z)
                squared_distance = fold_rows(_add_square, squared_distance, z, 0)
            log_density = fma(squared_distance, -0.5, log_normalisers[k])
            # Terms that overflow with opposite signs give NaN, for a density that rounds to zero.
            is_number = squared_distance == squared_distance
            store(out, (k, first), where(is_number, log_density, -np.inf))
