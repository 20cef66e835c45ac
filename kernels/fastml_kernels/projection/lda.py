"""Linear discriminant analysis: the directions w that maximise Fisher's ratio wᵀ·Sb·w / wᵀ·Sw·w.

Sw is the covariance within classes, and Sb that of the class means (Zhou, 3.4). The rows are
whitened by Sw's eigenvectors, and the discriminants are then the principal components of the class
means. Call these functions inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import CentredRows, shifted_chunks
from fastml_kernels.data.chunks import Chunks, sum_over_chunks
from fastml_kernels.data.rows import Block
from fastml_kernels.linalg.gram import GramTerms, gram_of
from fastml_kernels.linalg.scatter import check_gram
from fastml_kernels.projection.eigen import flip_signs
from fastml_kernels.runtime.arrays import MAX_DECIMAL_EXPONENT, Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel

# The least standard deviation that a covariance can tell from none, in standardised features.
MIN_STD = 1e-7
# A feature that is constant within each class is standardised by this fraction of the range of its
# class means. That puts it ahead of combinations of features that are constant too.
CONSTANT_FEATURE_SCALE = 0.01


@inline
def _add_to_classes(
    start: int, stop: int, thread: int, vector: Floats, X: Floats, labels: Ints, origins: Floats
) -> None:
    sums = vector.reshape(origins.shape)
    for i in range(start, stop):
        x, origin, total = X[i], origins[labels[i]], sums[labels[i]]
        for j in range(len(x)):
            total[j] += x[j] - origin[j]


@kernel
def _class_sums(chunks: Chunks, X: Floats, labels: Ints, origins: Floats) -> None:
    """Add up Σ (x − origins[c]) over the rows of each class c, as (n_classes, n_features)."""
    sum_over_chunks(chunks, _add_to_classes, (X, labels, origins))


class ClassStatistics:
    """The counts, means and covariance of labelled dense rows. `means` are about their origin."""

    def __init__(self, rows: CentredRows, labels: Ints) -> None:
        source = rows.source
        self.rows = rows
        self.labels = frozen(labels, np.int64)
        self.counts = np.bincount(self.labels)
        # Each class is summed about one of its rows, so a constant feature's mean is exact.
        representatives = np.empty(len(self.counts), int)
        representatives[self.labels] = np.arange(len(labels))
        origins = frozen(source.take(representatives), float)

        def add_block(block: Block, chunks: Chunks) -> None:
            _class_sums(chunks, block.X, self.labels[block.span], origins)

        sums = source.sum_chunks(add_block, origins.size, 16 * source.size)
        with np.errstate(all="ignore"):
            offsets = sums.reshape(origins.shape) / self.counts[:, None]
            self._rounded_means = origins + offsets
            if not np.square(self._rounded_means).max() <= 10.0**MAX_DECIMAL_EXPONENT:
                rows.check_finite()
        self._rounding_errors = (self._rounded_means - origins) - offsets
        self.means = (origins - rows.origin) + offsets

    def pooled_covariance(self, class_weights: Floats) -> Floats:
        """Return the weighted sum of the classes' covariance matrices."""
        source = self.rows.source
        n_features = source.shape[1]
        require_memory(80 * n_features**2, f"A covariance of {n_features:,} columns")
        row_weights = class_weights / self.counts

        def terms_of(block: Block) -> GramTerms:
            labels = self.labels[block.span]
            return GramTerms(row_weights.take(labels), groups=labels)

        gram = gram_of(source, self._rounded_means, terms_of, self.rows.advance)
        check_gram(self.rows, gram)
        errors = self._rounding_errors * np.sqrt(class_weights)[:, None]
        return gram.symmetric() - errors.T @ errors

    def projected_deviations(self, direction: Floats) -> Floats:
        """Return direction·(x − its class mean) for each row. Equal rows give equal bits."""

        def of_block(block: Block) -> list[Floats]:
            labels = self.labels[block.span]
            return [
                ((rows - self.means[labels[span]]) * direction).sum(axis=1)
                for span, rows in shifted_chunks(block, self.rows.origin)
            ]

        return np.concatenate(self.rows.source.total(of_block, 16 * self.rows.source.size))

    def deviations(self, label: int | None = None) -> Floats:
        """Return a copy of the rows of one class, or of all, less their class means."""
        self.rows.check_finite()
        if label is None:
            indices = np.arange(len(self.labels))
        else:
            indices = np.flatnonzero(self.labels == label)
        return self.rows.source.take(indices) - self.rows.origin - self.means[self.labels[indices]]


def shrunk_covariance(covariance: Floats, shrinkage: float) -> Floats:
    """Return (1 − shrinkage)·covariance + shrinkage·(the multiple of I that has the same trace)."""
    identity = np.eye(len(covariance))
    return (1 - shrinkage) * covariance + shrinkage * covariance.diagonal().mean() * identity


def ledoit_wolf(deviations: Floats) -> Floats:
    """Return the covariance of centred rows, with Ledoit and Wolf's (2004) shrinkage.

    The features are standardised for it.
    """
    n_samples = len(deviations)
    scales = deviations.std(axis=0)
    Z = deviations / np.where(scales > 0, scales, 1)
    S = Z.T @ Z / n_samples
    distance = np.square(S - shrunk_covariance(S, 1)).sum()
    error = (np.square(np.square(Z).sum(axis=1)).mean() - np.square(S).sum()) / n_samples
    shrinkage = np.clip(error / distance, 0, 1) if distance else 0
    return shrunk_covariance(S, shrinkage) * np.outer(scales, scales)


class WithinCovariance(NamedTuple):
    """Sw itself or, if `is_factor`, the rows A with Sw = Aᵀ·A, which may be the smaller."""

    matrix: Floats
    is_factor: bool = False

    def feature_stds(self) -> Floats:
        """Return each feature's standard deviation within classes."""
        if self.is_factor:
            return np.linalg.norm(self.matrix, axis=0)
        return np.sqrt(self.matrix.diagonal())


class Spectrum(NamedTuple):
    """Sw's eigenvectors in standardised features, which span the rows and the class means."""

    directions: Floats  # (n_features, n_directions), in the features' own units
    stds: Floats  # the standard deviation within classes along each

    def whitening(self, min_std: float) -> Floats:
        """Return the directions, scaled to a standard deviation of 1, which is at least `min_std`.

        A direction that has no variance, yet separates the means, is then the best of all.
        """
        return self.directions / np.maximum(self.stds, max(min_std, MIN_STD))


def is_constant_within(feature_stds: Floats, centred_means: Floats) -> Floats:
    """Return the mask of the features that vary within no class."""
    return feature_stds <= MIN_STD**2 * abs(centred_means).max(axis=0)


def spectrum_of(
    within: WithinCovariance, centred_means: Floats, constant_scale: float = CONSTANT_FEATURE_SCALE
) -> Spectrum:
    """Return Sw's spectrum. `centred_means` is the class means less their own mean."""
    stds, ranges = within.feature_stds(), abs(centred_means).max(axis=0)
    constant_scales = np.where(ranges > 0, ranges * constant_scale, 1)
    scales = np.where(is_constant_within(stds, centred_means), constant_scales, stds)
    if within.is_factor:
        _, singular_values, row_space = np.linalg.svd(within.matrix / scales, full_matrices=False)
        means = centred_means / scales
        # The means may also differ in directions that are orthogonal to every row.
        _, norms, others = np.linalg.svd(means - means @ row_space.T @ row_space, False)
        vectors = np.vstack([row_space, others[norms > MIN_STD]]).T
        direction_stds = np.pad(singular_values, (0, vectors.shape[1] - len(singular_values)))
    else:
        eigenvalues, vectors = np.linalg.eigh(within.matrix / scales / scales[:, None])
        direction_stds = np.sqrt(eigenvalues.clip(0))
    return Spectrum(directions=vectors / scales[:, None], stds=direction_stds)


def discriminants(
    whitening: Floats, centred_means: Floats, priors: Floats
) -> tuple[Floats, Floats]:
    """Return the discriminant directions as columns, best first, and their Fisher ratios."""
    whitened_means = np.sqrt(priors)[:, None] * centred_means @ whitening
    _, singular_values, vectors = np.linalg.svd(whitened_means, full_matrices=False)
    n_directions = min(len(priors) - 1, len(whitening))
    return flip_signs(vectors[:n_directions] @ whitening.T).T, singular_values[:n_directions] ** 2
