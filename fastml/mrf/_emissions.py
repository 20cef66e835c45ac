"""The emission model of `PottsSegmenter`: the pixels of each label are Gaussian.

Use it inside `single_threaded_blas`.
"""

from typing import Any

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.graphical.potts import LabelField
from fastml_kernels.mixture import covariances
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.initialisation import sample_centres
from fastml_kernels.mixture.passes import one_hot
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch


class GaussianPixelModel:
    """A Gaussian for each label. `reg_covar` is added to the variances when they are refitted."""

    def __init__(self, gaussians: Gaussians, covariance_type: str, reg_covar: Any = 0.0) -> None:
        self.gaussians = gaussians
        self.n_labels = gaussians.n_components
        self._covariance_type = covariance_type
        self._reg_covar = reg_covar
        self._scratch = Scratch()

    def log_likelihood(self, pixels: Floats) -> Floats:
        """Return ln p(pixel | label), as (n_labels, n_pixels and some padding)."""
        return self.gaussians.log_densities(pixels, self._scratch)

    def refit(self, field: LabelField) -> None:
        """Take the maximum-likelihood Gaussian of each label's pixels."""

        def sufficient_statistics(gaussians: Gaussians) -> tuple[None, Any]:
            def band_sums(pixels: Floats, labels: Ints) -> Any:
                sums = gaussians.new_statistics()
                gaussians.accumulate(pixels, one_hot(labels, self.n_labels), sums, self._scratch)
                return sums

            return None, field.sum_over_bands(band_sums)

        _, scatter = self.gaussians.stable_scatter(sufficient_statistics, self._reg_covar)
        self.gaussians = covariances.maximum_likelihood_gaussians(
            scatter, self._covariance_type, self._reg_covar, self.gaussians.covariances
        )


def initial_emissions(
    image: Floats,
    n_labels: int,
    covariance_type: str,
    reg_covar: Any,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> GaussianPixelModel:
    """Return equal spherical Gaussians at k-means centres, so that the nearest is the likeliest."""
    pixels = image.reshape(-1, image.shape[2])
    source = ArrayRows(pixels, None, n_jobs)
    mean, variances = covariances.column_moments(source)
    centres = sample_centres(pixels, mean, n_labels, rng, n_jobs)
    covariance = np.full(len(mean), variances.mean() or 1.0)
    if covariance_type in ("full", "tied"):
        covariance = np.diag(covariance)
    spherical = Gaussians(centres, np.array([covariance] * n_labels))
    return GaussianPixelModel(
        spherical, covariance_type, covariances.regulariser(reg_covar, source)
    )
