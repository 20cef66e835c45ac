"""Entries for PCA by each of its solvers, kernel PCA, LDA, NCA and SMACOF."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.projection.eigen import MIN_LANCZOS_ORDER
from fastml_kernels.projection.kernel_pca import MIN_KRYLOV_ROWS, KrylovSettings, kernel_pca
from fastml_kernels.projection.kernel_rows import kernel_rows
from fastml_kernels.projection.lda import (
    ClassStatistics,
    WithinCovariance,
    discriminants,
    spectrum_of,
)
from fastml_kernels.projection.mds import guttman_transform
from fastml_kernels.projection.nca import NCALoss
from fastml_kernels.projection.pca import Truncation, principal_components
from fastml_kernels.projection.tridiagonal import trailing_product
from fastml_kernels.reference import projection as reference
from fastml_kernels.registry.entry import Entry, blobs, labels_of
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.streams import stream
from fastml_kernels.svm.functions import KernelFunction

N_FEATURES, N_COMPONENTS, MAX_POINTS = 19, 3, 601
GAMMA = 0.01


def _pca_entry(name: str, shape_of: Callable[[int], tuple[int, int]]) -> Entry:
    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
        return (blobs(rng, *shape_of(size), dtype),)

    def driver(X: Floats) -> tuple[Floats, Floats]:
        rows = CentredRows(ArrayRows(X))
        with single_threaded_blas:
            found = principal_components(rows, N_COMPONENTS, Truncation(stream(0)))
        return found.singular_values, found.components.T @ found.components

    def expected(X: Floats) -> tuple[Floats, Floats]:
        return reference.principal_components(X.astype(float), N_COMPONENTS)

    return Entry(f"pca.{name}", sample, driver, expected, is_variant=name != "scatter")


def _labelled_rows(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
    X = blobs(rng, max(size, 30), N_FEATURES, dtype)
    return X, labels_of(rng, X, 4)


def _fisher_ratios(X: Floats, labels: Ints) -> Floats:
    with single_threaded_blas:
        classes = ClassStatistics(CentredRows(ArrayRows(X)), labels)
        priors = classes.counts / len(X)
        centred_means = classes.means - priors @ classes.means
        spectrum = spectrum_of(WithinCovariance(classes.pooled_covariance(priors)), centred_means)
        _, ratios = discriminants(spectrum.whitening(0), centred_means, priors)
    return ratios


def _dissimilarities_and_points(
    rng: np.random.Generator, size: int, dtype: Any
) -> tuple[Floats, Floats]:
    """The points are rounded, so that some coincide."""
    n_samples = min(size, MAX_POINTS)
    positions = rng.random(n_samples)
    points = blobs(rng, n_samples, N_COMPONENTS, dtype).round().astype(float)
    return abs(positions[:, None] - positions), points


def _kernel_components(X: Floats) -> tuple[Floats, Floats]:
    kernel = kernel_rows(KernelFunction("rbf", GAMMA), X)
    with single_threaded_blas:
        found = kernel_pca(kernel, N_COMPONENTS, KrylovSettings())
    return found.values, found.vectors @ found.vectors.T


def _rows_and_transformation(
    rng: np.random.Generator, size: int, dtype: Any
) -> tuple[Floats, Ints, Floats]:
    """Some pairs are near enough to count, and some are not."""
    X, labels = _labelled_rows(rng, min(size, MAX_POINTS), dtype)
    return X, labels, rng.normal(0, 0.4, (N_FEATURES - 1, N_FEATURES))


def _nca_loss(X: Floats, labels: Ints, A: Floats) -> tuple[float, Floats]:
    with single_threaded_blas:
        loss, gradient = NCALoss(X, labels, len(A), n_jobs=None)(A.ravel())
    return loss, gradient.reshape(A.shape)


def _matrix_and_vector(rng: np.random.Generator, size: int, _: Any) -> tuple[Floats, Floats, int]:
    n = min(size, MAX_POINTS)
    return rng.normal(size=(n, n)), rng.normal(size=n), n // 5


ENTRIES = [
    _pca_entry("scatter", lambda size: (max(size, 30), N_FEATURES)),
    _pca_entry("gram", lambda size: (N_FEATURES, 30 + min(size, MAX_POINTS))),
    _pca_entry("lanczos", lambda size: (MIN_LANCZOS_ORDER + 2 + size // 8, MIN_LANCZOS_ORDER + 1)),
    Entry(
        "lda",
        _labelled_rows,
        _fisher_ratios,
        lambda X, labels: reference.fisher_ratios(X.astype(float), labels),
    ),
    Entry(
        "kernel_pca",
        lambda rng, size, dtype: (blobs(rng, min(size, MIN_KRYLOV_ROWS + 1), N_FEATURES, dtype),),
        _kernel_components,
        lambda X: reference.kernel_components(X.astype(float), GAMMA, N_COMPONENTS),
        is_variant=True,
    ),
    Entry(
        "nca",
        _rows_and_transformation,
        _nca_loss,
        lambda X, labels, A: reference.nca_loss(X.astype(float), labels, A),
    ),
    Entry(
        "trailing_product",
        _matrix_and_vector,
        functools.partial(trailing_product, n_jobs=None),
        reference.trailing_product,
    ),
    Entry("smacof", _dissimilarities_and_points, guttman_transform, reference.guttman_transform),
]
