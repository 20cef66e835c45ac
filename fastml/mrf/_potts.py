"""Image segmentation by a hidden Potts field."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.checks import check_products
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import Schema
from fastml._base.state import Array, Value
from fastml._shared.distributions import REG_COVAR, check_definite, check_shaped
from fastml_kernels.data.rows import max_abs
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.graphical.potts import Prior
from fastml_kernels.graphical.segmentation import Sweeping, label_image, segment
from fastml_kernels.mixture import covariances
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas


def _checked_image(given: Any) -> Floats:
    image = (
        np.ma.filled(given.astype(float), np.nan) if np.ma.is_masked(given) else np.asarray(given)
    )
    if image.dtype.kind not in "biuf":
        raise ValueError(f"An image holds real numbers, not {image.dtype}.")
    if image.ndim not in (2, 3) or not image.size:
        raise ValueError(
            f"An image is (rows, columns) or (rows, columns, channels), not {image.shape}."
        )
    image = np.atleast_3d(image)
    if not np.isfinite(largest := max_abs(image)):
        row, column, _ = np.argwhere(~(abs(image) <= np.finfo(float).max))[0]
        raise ValueError(
            f"The image contains NaN or infinity, first in row {row}, column {column}."
        )
    check_products(largest, "the image")
    return image


class PottsSegmenter(Estimator):
    """Labels each pixel of a grey or colour image, so that neighbours tend to agree.

    Each class of pixels is a Gaussian. Sweeps lower the energy −Σ ln p(pixel | class) + β·(pairs of
    unlike neighbours), and after each the Gaussians are estimated anew. They start from k-means.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of labels.
    beta : float, default=1.0
        What a pair of unlike neighbours costs. 0 labels each pixel alone.
    connectivity : {4, 8}, default=4
        A pixel's neighbours: at its sides, or at its corners too.
    method : {"icm", "gibbs"}, default="icm"
        Iterated conditional modes gives each pixel its best label. Annealed Gibbs sweeps draw it,
        which takes longer and finds lower energies.
    temperature, cooling : float, default=1.0 and 0.93
        The first Gibbs sweep's temperature, and each next one's share of it. Below 0.1, ICM ends.
    covariance_type, reg_covar
        As in `GaussianMixture`.
    max_iter, tol : int and float, default=100 and 1e-4
        The most sweeps. Stop after one of ICM that changes no more than this share of the labels.
    random_state, n_jobs, verbose
        As in `GaussianMixture`.

    Attributes
    ----------
    labels_ : ndarray of shape (rows, columns)
        Each pixel's class. Classes are numbered from dark to bright.
    means_, covariances_ : ndarray
        The classes' Gaussians, as in `GaussianMixture`.
    energies_ : list of float
        The energy after each sweep.
    n_iter_, n_features_in_ : int
        The sweeps, and the image's channels.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.mrf import PottsSegmenter
    >>> truth = np.repeat([[0] * 20 + [1] * 20], 40, axis=0)
    >>> image = truth + np.random.default_rng(0).normal(0, 0.4, truth.shape)
    >>> labels = PottsSegmenter(beta=1.5, connectivity=8, random_state=0).fit_predict(image)
    >>> bool(np.mean(labels == truth) > 0.99 > 0.9 > np.mean((image > 0.5) == truth))
    True
    """

    _is_row_wise = False
    _rules: ClassVar = {
        "n_clusters": params.integer(1),
        "beta": params.real(0, 1e100),
        "connectivity": params.Rule("4 or 8", lambda value: np.isscalar(value) and value in (4, 8)),
        "method": params.one_of("icm", "gibbs"),
        "temperature": params.real(0),
        "cooling": params.real(0, 1, "(]"),
        "covariance_type": params.one_of(*covariances.TYPES),
        "reg_covar": REG_COVAR,
        "max_iter": params.integer(1),
        "tol": params.real(0),
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "means_": Array("f", ("classes", "columns")),
        "covariances_": Array("f", None),
        "labels_": Array("i", ("height", "width"), into="classes"),
        "energies_": Value(list),
        "_kind": Value(str),
    }
    _derived: ClassVar = ("n_iter_",)

    n_clusters: int
    beta: float
    connectivity: int
    method: str
    temperature: float
    cooling: float
    covariance_type: str
    reg_covar: Any
    max_iter: int
    tol: float
    random_state: Any
    n_jobs: int | None
    verbose: int
    means_: Floats
    covariances_: Floats
    energies_: list[float]
    _kind: str

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        beta: float = 1.0,
        connectivity: int = 4,
        method: str = "icm",
        temperature: float = 1.0,
        cooling: float = 0.93,
        covariance_type: str = "full",
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _derive(self) -> None:
        self.n_iter_ = len(self.energies_)

    def _sweeping(self) -> Sweeping:
        prior = Prior(float(self.beta), int(self.connectivity))
        cooling = self.temperature * (self.method == "gibbs"), self.cooling
        seed = params.draw_seed(self.random_state)
        return Sweeping(prior, *cooling, self.max_iter, self.tol, seed, self.n_jobs, self.verbose)

    def _warn_unless(self, is_settled: bool, stacklevel: int) -> None:
        if not is_settled:
            message = f"PottsSegmenter's labels had not settled after max_iter={self.max_iter}."
            warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Segment an image of (rows, columns) or (rows, columns, channels)."""
        image, k, kind = _checked_image(X), int(self.n_clusters), self.covariance_type
        if (n_pixels := image.shape[0] * image.shape[1]) < k:
            raise ValueError(f"The image has {n_pixels} pixels, fewer than n_clusters={k}.")
        check_magnitude(Euclidean(), max_abs(image))
        covariances.require_room(kind, k, image.shape[2])
        self._adopt(Schema(image.shape[2], None, {}))
        with single_threaded_blas:
            labels, found = segment(image, k, kind, self.reg_covar, self._sweeping())
        self._warn_unless(found.converged, 4)
        gaussians, self.energies_, self._kind = found.model, found.history, kind
        order = gaussians.means.sum(axis=1).argsort(kind="stable")
        self.labels_, self.means_ = order.argsort()[labels], gaussians.means[order]
        self.covariances_ = covariances.compact(gaussians.covariances[order], kind)
        return self

    def fit_predict(self, X: ArrayLike, y: None = None) -> Ints:
        """Fit, and return `labels_`."""
        return self.fit(X).labels_

    def predict(self, X: ArrayLike) -> Ints:
        """Segment an image of any size, with the fitted Gaussians."""
        self._require_fitted()
        params.check_params(type(self).__name__, self._rules, vars(self))
        image, k, d = _checked_image(X), len(self.means_), self.n_features_in_
        if image.shape[2] != d:
            raise ValueError(f"The image has {image.shape[2]} channels, but the model has {d}.")
        self._require(self._kind in covariances.TYPES, "covariance_type")
        with single_threaded_blas:
            squares = check_definite(self.covariances_, self._kind, k, d, "covariances_")[0]
            gaussians = Gaussians(check_shaped(self.means_, (k, d), "means_"), squares)
            labels, found = label_image(image, gaussians, self._sweeping())
        self._warn_unless(found.converged, 3)
        return labels.astype(int)
