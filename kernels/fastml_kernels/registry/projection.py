"""Entries for principal axes, discriminants and scaling."""

from typing import Any

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linear.centred import Centred
from fastml_kernels.projection.discriminant import Classes, discriminants, spectrum
from fastml_kernels.projection.principal import principal_axes
from fastml_kernels.projection.scaling import guttman
from fastml_kernels.reference import projection as reference
from fastml_kernels.registry.entry import Entry, blobs, labels_of
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas

N_AXES, MOST_POINTS = 3, 601


def _labelled(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
    X = blobs(random, max(size, 30), 19, dtype)
    return X, labels_of(random, X, 4)


def _axes(X: Floats, _: Ints) -> tuple[Floats, Floats]:
    with single_threaded_blas:
        singular, lines, _total = principal_axes(Centred(ArrayRows(X)), N_AXES, None)
    return singular, lines.T @ lines


def _ratios(X: Floats, labels: Ints) -> Floats:
    with single_threaded_blas:
        classes = Classes(Centred(ArrayRows(X)), labels)
        priors = classes.counts / len(X)
        between = classes.means - priors @ classes.means
        return discriminants(
            spectrum(classes.covariance(priors), between, False).whitening(0), between, priors
        )[1]


def _layout(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
    line = random.random(n := min(size, MOST_POINTS))
    return abs(line[:, None] - line), blobs(random, n, N_AXES, dtype).round().astype(float)


ENTRIES = [
    Entry("pca", _labelled, _axes, lambda X, _: reference.principal_axes(X.astype(float), N_AXES)),
    Entry("lda", _labelled, _ratios, lambda X, y: reference.scatter_ratios(X.astype(float), y)),
    Entry("smacof", _layout, guttman, reference.guttman),
]
