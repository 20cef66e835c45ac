"""A set of Gaussian components: their log-densities, sufficient statistics and samples.

Covariances here are either diagonal, (n_components, n_features), or full, (n_components,
n_features, n_features). `covariances.py` maps scikit-learn's four covariance types to these two.
Call everything in this module inside `single_threaded_blas`.
"""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.linalg.cholesky import upper_cholesky
from fastml_kernels.mixture.batches import (
    STRIP,
    DiagonalGaussians,
    FullGaussians,
    gaussian_workspace,
)
from fastml_kernels.mixture.moments import GaussianMoments
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen, round_up
from fastml_kernels.runtime.simd import TILE_ROWS

# The name of the log-densities in the scratch space.
LOG_DENSITY_BUFFER = "gaussian_log_densities"
HALF_LOG_2_PI = math.log(2 * math.pi) / 2
# If (mean − origin)² exceeds this many variances, moments about the origin have lost too many
# digits, and are computed again. A lower limit keeps more digits and repeats more passes.
MAX_CANCELLATION = 2.0**16
# A compiled pass adds up the moments once for each chunk of samples. Beyond this many moments, a
# chunk that is long enough to pay for that would keep Ctrl-C waiting.
MAX_COMPILED_SUMS = 2**21


class Scatter(NamedTuple):
    """Each component's count, mean and scatter matrix, weighted by the responsibilities r."""

    counts: Floats  # Σ r
    means: Floats  # Σ r·x / Σ r
    sum_squares: Floats  # Σ r·(x − mean)·(x − mean)ᵀ, or its diagonal


def diagonals(matrices: Floats) -> Floats:
    """Return a writable (n_components, n_features) view of the diagonals, in either layout."""
    return matrices if matrices.ndim == 2 else np.einsum("kjj->kj", matrices)


def along_components(values: Floats, matrices: Floats) -> Floats:
    """Return a view of one value for each component that broadcasts against the matrices."""
    return values.reshape(-1, *[1] * (matrices.ndim - 1))


def outer_products(vectors: Floats, is_full: bool) -> Floats:
    """Return v·vᵀ for each vector, or only its diagonal."""
    return vectors[:, :, None] * vectors[:, None] if is_full else vectors**2


def compute_precision_cholesky(covariances: Floats) -> Floats:
    """Return the lower triangular W with Wᵀ·W = Σ⁻¹ for each covariance, or 1/σ if diagonal.

    Raises LinAlgError if a covariance is not positive definite.
    """
    if not (diagonals(covariances) > 0).all():
        raise np.linalg.LinAlgError("A variance is not positive.")
    if covariances.ndim == 2:
        return 1 / np.sqrt(covariances)
    factors = np.empty(covariances.shape)
    for covariance, factor in zip(covariances, factors, strict=True):
        factor.T[:] = linalg.lapack.dtrtri(upper_cholesky(covariance), overwrite_c=True)[0]
    return factors


def _pad_to_strips(values: Floats) -> Floats:
    n_components, n_features = values.shape
    padded = np.zeros((n_components, round_up(n_features, STRIP)))
    padded[:, :n_features] = values
    return frozen(padded)


class Gaussians:
    """The components N(means[k], covariances[k]).

    With `has_missing`, a NaN in X is a missing value. It is marginalised out of the densities, and
    enters the sufficient statistics by its conditional expectation. The `precision_cholesky` is
    computed unless it is given.
    """

    def __init__(
        self,
        means: Floats,
        covariances: Floats,
        has_missing: bool = False,
        precision_cholesky: Floats | None = None,
    ) -> None:
        if precision_cholesky is None:
            precision_cholesky = compute_precision_cholesky(covariances)
        self.means = frozen(means, float)
        self.covariances = covariances
        self.has_missing = has_missing
        self.precision_cholesky = precision_cholesky
        self.n_components, n_features = means.shape
        self.is_full = covariances.ndim == 3
        # In multiply-adds: a diagonal feature takes 2 for its density and 2 for its moments, and a
        # component's exponential and normalisation take about 32.
        cost_per_feature = n_features if self.is_full else 4
        self.row_cost = self.n_components * (32 + n_features * cost_per_feature)

        self.packed = self._pack()
        origins = self.packed.origins
        second_per_first = origins.shape[1] if self.is_full else 1
        self.n_sums = origins.size * (1 + second_per_first) + round_up(self.n_components, STRIP)

    def _pack(self) -> DiagonalGaussians | FullGaussians:
        """Return the components as the kernels take them, with their means as the origins."""
        n_components, n_features = self.means.shape
        feature_log_normalisers = np.log(diagonals(self.precision_cholesky)) - HALF_LOG_2_PI
        log_normalisers = frozen(feature_log_normalisers.sum(axis=1))
        if self.is_full:
            factors = np.zeros((n_components, round_up(n_features, TILE_ROWS), n_features))
            factors[:, :n_features] = self.precision_cholesky
            return FullGaussians(
                means=self.means,
                precision_cholesky=frozen(factors),
                log_normalisers=log_normalisers,
                origins=_pad_to_strips(self.means),
            )
        imputed = np.empty((0, 0, 0))
        if self.has_missing:
            imputed = np.stack([_pad_to_strips(self.means), _pad_to_strips(self.covariances)])
        return DiagonalGaussians(
            means=self.means,
            inverse_stds=frozen(self.precision_cholesky),
            feature_log_normalisers=frozen(feature_log_normalisers),
            log_normalisers=log_normalisers,
            origins=_pad_to_strips(self.means),
            imputed=frozen(imputed, float),
        )

    @property
    def fits_compiled_pass(self) -> bool:
        """Whether a pass can run without Python between its batches."""
        return not self.has_missing and self.n_sums <= MAX_COMPILED_SUMS

    def _missing_patterns(self, X: Floats) -> Iterator[tuple[Ints, Ints, "Gaussians"]]:
        """Yield the rows, observed features and marginal Gaussians of each missing-value pattern.

        Rows with no observed feature are left out.
        """
        is_observed = np.packbits(~np.isnan(X), axis=1)
        patterns, pattern_of_row = np.unique(is_observed, axis=0, return_inverse=True)
        group_ends = np.bincount(pattern_of_row).cumsum()
        groups = np.split(pattern_of_row.argsort(kind="stable"), group_ends[:-1])
        for pattern, rows in zip(patterns, groups, strict=True):
            observed = np.flatnonzero(np.unpackbits(pattern))
            if len(observed):
                covariances = self.covariances[:, observed][:, :, observed]
                yield rows, observed, Gaussians(self.means[:, observed], covariances)

    def log_densities(self, X: Floats, scratch: Scratch) -> Floats:
        """Return the log-densities, (n_components, padded n_samples), in the scratch space."""
        X = frozen(X, float)
        out = scratch(LOG_DENSITY_BUFFER, self.n_components, round_up(len(X), STRIP))
        if self.is_full and self.has_missing:
            out[:] = 0
            for rows, observed, marginal in self._missing_patterns(X):
                out[:, rows] = marginal.log_densities(X[rows][:, observed], Scratch())[
                    :, : len(rows)
                ]
            return out
        workspace = gaussian_workspace(scratch, 1, 0, X.shape[1])
        self.packed.write_log_densities(X, out, workspace, 0)
        return out

    def new_statistics(self) -> GaussianMoments:
        """Return zeroed sufficient statistics."""
        return self.packed.moments_in(np.zeros(self.n_sums))

    def accumulate(
        self, X: Floats, resp: Floats, moments: GaussianMoments, scratch: Scratch
    ) -> None:
        """Add samples to `moments`, weighted by the (n_components, n_samples) responsibilities."""
        if self.is_full and self.has_missing:
            self._accumulate_incomplete(X, resp, moments, scratch)
            return
        workspace = gaussian_workspace(scratch, 1, 0, X.shape[1])
        self.packed.add_moments(frozen(X, float), np.ascontiguousarray(resp), moments, workspace, 0)

    def _accumulate_incomplete(
        self, X: Floats, resp: Floats, moments: GaussianMoments, scratch: Scratch
    ) -> None:
        """Add the expected moments of samples with missing values, for full covariances.

        Given its observed features o, a sample is Gaussian with the mean μ + B·(xₒ − μₒ) and the
        covariance Σ − B·Σₒ., where B = Σ.ₒ·Σₒₒ⁻¹ regresses all the features on the observed ones.
        """
        n_features = X.shape[1]
        first = moments.first[:, :n_features]
        second = moments.second[:, :n_features, :n_features]
        for rows, observed, marginal in self._missing_patterns(X):
            observed_moments = marginal.new_statistics()
            marginal.accumulate(X[rows][:, observed], resp.take(rows, 1), observed_moments, scratch)
            counts, observed_means, observed_squares = marginal.scatter(observed_moments)

            cross_covariance = self.covariances[:, :, observed]
            factors = marginal.precision_cholesky
            coef = cross_covariance @ factors.mT @ factors
            conditional_covariance = self.covariances - coef @ cross_covariance.mT
            # For the observed features these hold only up to rounding, so they are set exactly.
            coef[:, observed] = np.eye(len(observed))
            conditional_covariance[:, observed] = 0
            conditional_covariance[:, :, observed] = 0

            deviations = (coef @ (observed_means - marginal.means)[..., None])[..., 0]
            deviations += self.means - self.packed.origins[:, :n_features]
            per_sample = conditional_covariance + outer_products(deviations, is_full=True)
            moments.counts[:] += counts
            first += counts[:, None] * deviations
            second += coef @ observed_squares @ coef.mT
            second += counts[:, None, None] * per_sample

    def scatter(self, moments: GaussianMoments) -> Scatter:
        """Convert moments about the origins to means and scatter matrices.

        A component with a count of zero keeps its mean.
        """
        n_features = self.means.shape[1]
        counts = moments.counts
        deviations = moments.first[:, :n_features] / np.where(counts > 0, counts, 1)[:, None]
        second = moments.second[:, :n_features]
        if self.is_full:
            second = second[:, :, :n_features]
            second = np.where(np.tri(n_features, dtype=bool), second.mT, second)
        sum_squares = outer_products(deviations, self.is_full)
        sum_squares *= along_components(counts, sum_squares)
        np.subtract(second, sum_squares, out=sum_squares)
        diagonals(sum_squares)[:] = np.maximum(0, diagonals(sum_squares))
        return Scatter(counts, self.packed.origins[:, :n_features] + deviations, sum_squares)

    def stable_scatter(
        self, run_pass: Callable[["Gaussians"], tuple[Any, GaussianMoments]], min_variance: Any
    ) -> tuple[Any, Scatter]:
        """Run a pass over the data, and return its result and the scatter of its moments.

        `run_pass(gaussians)` returns any result and the moments that it accumulated. If a mean has
        moved so far that cancellation spoils the variance (to which `min_variance` is added for
        this test), the pass is repeated with the new means as the origins.
        """
        result, moments = run_pass(self)
        scatter = self.scatter(moments)
        counts = np.maximum(scatter.counts, 1e-300)[:, None]
        variances = diagonals(scatter.sum_squares) / counts + min_variance
        if not ((scatter.means - self.means) ** 2 / MAX_CANCELLATION > variances).any():
            return result, scatter
        recentred = copy.copy(self)
        recentred.packed = self.packed._replace(origins=_pad_to_strips(scatter.means))
        _, moments = run_pass(recentred)
        return result, recentred.scatter(moments)

    def sample(self, labels: Ints, rng: Any) -> Floats:
        """Return one random sample from each of the components that `labels` lists."""
        noise = rng.standard_normal((len(labels), self.means.shape[1]))
        if not self.is_full:
            return self.means[labels] + noise / self.precision_cholesky[labels]
        for k, factor in enumerate(self.precision_cholesky):
            is_member = labels == k
            noise[is_member] = linalg.solve_triangular(factor, noise[is_member].T, lower=True).T
        return self.means[labels] + noise
