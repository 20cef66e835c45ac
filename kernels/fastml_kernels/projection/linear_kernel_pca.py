"""Kernel PCA with the linear or cosine kernel, which is PCA of the rows themselves.

The kernel matrix would square the ratios of the columns' units. Without it, the components of small
columns survive beside time stamps. Call it inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.projection.eigen import flip_signs
from fastml_kernels.projection.kernel_rows import ProductRows
from fastml_kernels.projection.pca import Truncation, principal_components
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import stream

# A component is zero if the columns that make it up cancel to this fraction of their size. Its
# square is the fraction of the largest eigenvalue that counts as zero under other kernels.
MIN_UNCANCELLED = 1e-6


class KernelComponents(NamedTuple):
    """The leading eigenpairs of the centred kernel matrix."""

    values: Floats  # (n_components,), descending
    vectors: Floats  # (n_samples, n_components)
    kernel_means: Floats  # of the uncentred matrix's columns
    axes: Floats | None = None  # (n_components, n_features), if the rows' own PCA found them
    converged: bool = True


def linear_kernel_pca(kernel: ProductRows, k: int, n_jobs: int | None) -> KernelComponents:
    """Take the eigenvectors from the rows' projections on their principal axes."""
    X = kernel.X
    rows = CentredRows(ArrayRows(X, n_jobs=n_jobs), n_jobs=n_jobs)
    found = principal_components(rows, min(k, X.shape[1]), Truncation(stream(0)))
    n_null = k - len(found.components)
    axes = np.pad(found.components, ((0, n_null), (0, 0)))
    values = np.pad(found.singular_values**2, (0, n_null))

    mean = kernel.mean_deviation()
    outputs = linear_outputs(X, np.vstack([mean, axes]), np.transpose, n_jobs, kernel.origin)
    projections = outputs[:, 1:] - axes @ mean
    # QR scales the columns, and finds null vectors for those that are zero.
    vectors, R = np.linalg.qr(projections)
    sizes = np.sqrt(np.square(axes) @ kernel.squared_deviations())
    values[abs(R.diagonal()) <= MIN_UNCANCELLED * sizes] = 0

    vectors = flip_signs(vectors.T).T
    signs = np.sign(np.einsum("ij,ij->j", vectors, projections))
    axes *= np.where(values > 0, signs, 0)[:, None]
    order = np.argsort(-values, kind="stable")
    return KernelComponents(values[order], vectors[:, order], outputs[:, 0].copy(), axes[order])
