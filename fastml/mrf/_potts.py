"""Image segmentation with a hidden Potts model."""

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
from fastml._warnings import warn
from fastml.mrf._emissions import GaussianPixelModel, initial_emissions
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.distance.metrics import Euclidean, check_magnitude
from fastml_kernels.graphical.potts import PottsPrior
from fastml_kernels.graphical.segmentation import SweepOptions, segment
from fastml_kernels.mixture import covariances
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.streams import stream


def _check_image(X: Any) -> Floats:
    """Return an image of finite numbers, as (height, width, n_channels)."""
    image = np.ma.filled(X.astype(float), np.nan) if np.ma.is_masked(X) else np.asarray(X)
    if image.dtype.kind not in "biuf":
        raise ValueError(f"An image holds real numbers, not {image.dtype}.")
    if image.ndim not in (2, 3) or not image.size:
        raise ValueError(
            f"An image is (rows, columns) or (rows, columns, channels), not {image.shape}."
        )
    image = np.atleast_3d(image)
    largest = max_abs(image)
    if not np.isfinite(largest):
        row, column, _ = np.argwhere(~(abs(image) <= np.finfo(float).max))[0]
        raise ValueError(
            f"The image contains NaN or infinity, first in row {row}, column {column}."
        )
    check_products(largest, "the image")
    return image


class PottsSegmenter(Estimator):
    """Segments a grey or colour image with a Potts prior, under which neighbours tend to agree.

    The pixels of each class are Gaussian. Each sweep over the labels lowers the energy
    −Σ ln p(pixel | class) + β·(neighbouring pairs whose labels differ), and then the Gaussians are
    re-estimated. They start from k-means.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of labels.
    beta : float, default=1.0
        The energy of a pair of neighbours whose labels differ. 0 labels each pixel independently.
    connectivity : {4, 8}, default=4
        A pixel's neighbours: at its sides, or at its corners too.
    method : {"icm", "gibbs"}, default="icm"
        Iterated conditional modes (ICM) gives each pixel its best label. Gibbs sampling with
        simulated annealing draws the label, which takes longer and finds lower energies.
    temperature : float, default=1.0
        The temperature of the first Gibbs sweep. Once it is below 0.1, the sweeps are ICM.
    cooling : float, default=0.93
        The factor that multiplies the temperature after each sweep.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A covariance matrix for each class, one matrix for all of them, a diagonal matrix for each,
        or a single variance for each.
    reg_covar : float or "auto", default="auto"
        The regularisation that is added to every variance. "auto" is 10⁻⁶, or 10⁻⁵ of a channel's
        variance if that is less.
    max_iter : int, default=100
        The maximum number of sweeps.
    tol : float, default=1e-4
        Fitting stops after a sweep of ICM that changes at most this fraction of the labels.
    random_state : int or RandomState, default=None
        The seed of k-means and of Gibbs sampling.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    labels_ : ndarray of shape (rows, columns)
        Each pixel's class. Classes are numbered from dark to bright.
    means_ : ndarray of shape (n_clusters, n_channels)
        The classes' means.
    covariances_ : ndarray
        The classes' covariances. With k classes and d channels, the shape is (k, d, d) for "full",
        (d, d) for "tied", (k, d) for "diag" and (k,) for "spherical".
    energies_ : list of float
        The energy after each sweep.
    n_iter_ : int
        The number of sweeps.
    n_features_in_ : int
        The number of the image's channels.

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
        "_covariance_type": Value(str),  # as it was when fitted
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
    _covariance_type: str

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

    def _sweep_options(self) -> SweepOptions:
        return SweepOptions(
            prior=PottsPrior(float(self.beta), int(self.connectivity)),
            temperature=self.temperature if self.method == "gibbs" else 0.0,
            cooling=self.cooling,
            max_iter=self.max_iter,
            tol=self.tol,
            seed=params.draw_seed(self.random_state),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def _warn_not_converged(self) -> None:
        message = f"PottsSegmenter's labels did not converge in max_iter={self.max_iter} sweeps."
        warn(message, ConvergenceWarning)

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Segment an image, and estimate the Gaussian of each class.

        Parameters
        ----------
        X : array-like of shape (rows, columns) or (rows, columns, channels)
            A grey or colour image of finite numbers.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        image = _check_image(X)
        height, width, n_channels = image.shape
        n_clusters = int(self.n_clusters)
        if height * width < n_clusters:
            raise ValueError(
                f"The image has {height * width} pixels, fewer than n_clusters={n_clusters}."
            )
        check_magnitude(Euclidean(), max_abs(image))
        covariances.require_covariance_memory(self.covariance_type, n_clusters, n_channels)
        self._adopt(Schema(n_channels, None, {}))
        options = self._sweep_options()
        rng = stream(options.seed, 0)
        with single_threaded_blas:
            emissions = initial_emissions(
                image, n_clusters, self.covariance_type, self.reg_covar, rng, self.n_jobs
            )
            labels, result = segment(image, emissions, options, fit_emissions=True)
        if not result.converged:
            self._warn_not_converged()
        gaussians = emissions.gaussians
        dark_to_bright = gaussians.means.sum(axis=1).argsort(kind="stable")
        self._covariance_type = self.covariance_type
        self.energies_ = result.history
        self.labels_ = dark_to_bright.argsort()[labels]
        self.means_ = gaussians.means[dark_to_bright]
        self.covariances_ = covariances.compact(
            gaussians.covariances[dark_to_bright], self._covariance_type
        )
        return self

    def fit_predict(self, X: ArrayLike, y: None = None) -> Ints:
        """Segment an image, and return each pixel's class.

        Parameters
        ----------
        X : array-like of shape (rows, columns) or (rows, columns, channels)
            A grey or colour image of finite numbers.
        y : None, default=None
            Ignored.

        Returns
        -------
        ndarray of shape (rows, columns)
            The classes, numbered from dark to bright.
        """
        return self.fit(X).labels_

    def predict(self, X: ArrayLike) -> Ints:
        """Segment an image of any size, with the fitted Gaussians."""
        self._require_fitted()
        params.check_params(type(self).__name__, self._rules, vars(self))
        image = _check_image(X)
        n_clusters = len(self.means_)
        n_channels = self.n_features_in_
        if image.shape[2] != n_channels:
            raise ValueError(
                f"The image has {image.shape[2]} channels, but the model has {n_channels}."
            )
        self._require(self._covariance_type in covariances.TYPES, "covariance_type")
        with single_threaded_blas:
            class_covariances = check_definite(
                self.covariances_, self._covariance_type, n_clusters, n_channels, "covariances_"
            )[0]
            means = check_shaped(self.means_, (n_clusters, n_channels), "means_")
            emissions = GaussianPixelModel(
                Gaussians(means, class_covariances), self._covariance_type
            )
            labels, result = segment(image, emissions, self._sweep_options(), fit_emissions=False)
        if not result.converged:
            self._warn_not_converged()
        return labels.astype(int)
