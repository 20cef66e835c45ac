"""Gaussian components as kernels take them, for passes that work one batch of samples at a time.

`DiagonalGaussians` and `FullGaussians` have the same methods, so one pass serves both. They also
serve Python, for any number of samples. `thread` chooses a part of the workspace.
"""

from typing import NamedTuple

from fastml_kernels.mixture.densities import diagonal_log_densities, full_log_densities
from fastml_kernels.mixture.moments import (
    BATCH_ROWS,
    GROUP_SIZE,
    GaussianMoments,
    add_diagonal_moments,
    add_full_moments,
)
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, round_up
from fastml_kernels.runtime.compilation import inline, strategy
from fastml_kernels.runtime.simd import STRIP_BYTES

# The float64 lanes of a strip, which is the unit that the kernels' arrays are padded to.
STRIP = STRIP_BYTES // 8


class GaussianWorkspace(NamedTuple):
    """The buffers of the kernels in `densities.py` and `moments.py`. Each thread has a row."""

    tables: Floats  # flat: a batch's log-densities or responsibilities, a row for each component
    strips: Floats  # (n_threads, 2, padded n_features, STRIP)
    deviations: Floats  # (n_threads, 2, strips of features, BATCH_ROWS, STRIP)
    resp: Floats  # (n_threads, GROUP_SIZE, BATCH_ROWS)
    rows: Ints  # (n_threads, BATCH_ROWS)


def gaussian_workspace(
    scratch: Scratch, n_threads: int, n_table_rows: int, n_features: int
) -> GaussianWorkspace:
    """Return the workspace of so many threads, in the scratch space."""
    n_padded = round_up(n_features, STRIP)
    return GaussianWorkspace(
        tables=scratch("batch_tables", n_threads, n_table_rows * BATCH_ROWS),
        strips=scratch("batch_strips", n_threads, 2, n_padded, STRIP),
        deviations=scratch("batch_deviations", n_threads, 2, n_padded // STRIP, BATCH_ROWS, STRIP),
        resp=scratch("batch_resp", n_threads, GROUP_SIZE, BATCH_ROWS),
        rows=scratch("batch_rows", n_threads, BATCH_ROWS).view(int),
    )


@inline
def whole_strips(n_samples: int) -> int:
    """Return the number of samples with their padding."""
    return (n_samples + STRIP - 1) // STRIP * STRIP


@inline
def batch_size(n_samples: int) -> int:
    """Return the size of the fewest batches of whole strips that share the samples evenly."""
    n_batches = (n_samples + BATCH_ROWS - 1) // BATCH_ROWS
    return whole_strips((n_samples + n_batches - 1) // n_batches)


@strategy
class DiagonalGaussians(NamedTuple):
    """The arguments of `diagonal_log_densities` and `add_diagonal_moments`."""

    means: Floats
    inverse_stds: Floats
    feature_log_normalisers: Floats
    log_normalisers: Floats
    origins: Floats
    imputed: Floats

    def write_log_densities(
        self, X: Floats, out: Floats, workspace: GaussianWorkspace, thread: int
    ) -> None:
        """Write ln pₖ(xᵢ) to out[k, i]."""
        diagonal_log_densities(
            X,
            self.means,
            self.inverse_stds,
            self.feature_log_normalisers,
            self.log_normalisers,
            len(self.imputed) > 0,
            out,
            workspace.strips[thread, 0],
        )

    def moments_in(self, sums: Floats) -> GaussianMoments:
        """Return the moments that a flat vector begins with, as views."""
        shape, size = self.origins.shape, self.origins.size
        return GaussianMoments(
            counts=sums[2 * size : 2 * size + shape[0]],
            first=sums[:size].reshape(shape),
            second=sums[size : 2 * size].reshape(shape),
        )

    def add_moments(
        self,
        X: Floats,
        resp: Floats,
        moments: GaussianMoments,
        workspace: GaussianWorkspace,
        thread: int,
    ) -> None:
        """Add the samples to `moments`, weighted by resp[k, i]."""
        add_diagonal_moments(X, resp, self.origins, self.imputed, moments, workspace.resp[thread])


@strategy
class FullGaussians(NamedTuple):
    """The arguments of `full_log_densities` and `add_full_moments`."""

    means: Floats
    precision_cholesky: Floats
    log_normalisers: Floats
    origins: Floats

    def write_log_densities(
        self, X: Floats, out: Floats, workspace: GaussianWorkspace, thread: int
    ) -> None:
        """Write ln pₖ(xᵢ) to out[k, i]."""
        strips = workspace.strips[thread]
        full_log_densities(
            X, self.means, self.precision_cholesky, self.log_normalisers, out, strips[0], strips[1]
        )

    def moments_in(self, sums: Floats) -> GaussianMoments:
        """Return the moments that a flat vector begins with, as views."""
        n_components, n_padded = self.origins.shape
        size = self.origins.size
        end = size * (1 + n_padded)
        return GaussianMoments(
            counts=sums[end : end + n_components],
            first=sums[:size].reshape(n_components, n_padded),
            second=sums[size:end].reshape(n_components, n_padded, n_padded),
        )

    def add_moments(
        self,
        X: Floats,
        resp: Floats,
        moments: GaussianMoments,
        workspace: GaussianWorkspace,
        thread: int,
    ) -> None:
        """Add the samples to `moments`, weighted by resp[k, i]."""
        rows, selected_resp = workspace.rows[thread], workspace.resp[thread, 0]
        deviations, weighted = workspace.deviations[thread, 0], workspace.deviations[thread, 1]
        add_full_moments(X, resp, self.origins, moments, rows, selected_resp, deviations, weighted)
