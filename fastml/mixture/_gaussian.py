"""Mixtures of Gaussians."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastml._base import params
from fastml._base.checks import check_dense, check_products
from fastml._base.estimator import keep_params
from fastml._base.state import Array, Value
from fastml._shared.distributions import REG_COVAR, check_definite, check_shaped
from fastml.mixture._base import EMParts, MixtureModel
from fastml_kernels.data.rows import RowSource
from fastml_kernels.mixture import covariances
from fastml_kernels.mixture.em_steps import gaussian_em_step
from fastml_kernels.mixture.gaussian_passes import gaussian_em_burst
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.initialisation import (
    INIT_METHODS,
    GivenParameters,
    initial_gaussian_mixture,
)
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas


class _Factorisation(NamedTuple):
    """The checked and factorised covariances, with the values that they were computed from."""

    covariance_type: str
    n_components: int
    compact: Floats  # a copy of `covariances_`
    expanded: Floats
    precision_cholesky: Floats


def _from_cholesky(factors: Floats) -> Floats:
    """Return Wᵀ·W for each factor W, which is a matrix or a diagonal."""
    return factors.mT @ factors if factors.ndim == 3 else factors**2


class GaussianMixture(MixtureModel):
    """A mixture of Gaussians, fitted by expectation-maximisation (EM).

    Each iteration is one pass over X, and the matrix of responsibilities is never stored.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A covariance matrix for each component, one matrix for all of them, a diagonal matrix for
        each, or a single variance for each.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less than this.
    reg_covar : float or "auto", default="auto"
        The regularisation that is added to every variance. "auto" is 10⁻⁶, or 10⁻⁵ of a feature's
        variance if that is less. Outliers and the distances between clusters do not count in that
        variance.
    max_iter : int, default=100
        The maximum number of iterations in a run of EM.
    n_init : int, default=1
        The number of runs of EM. The run with the highest likelihood is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        The initialisation: k-means clusters, k-means++ seeds, random responsibilities, or random
        samples as the means.
    weights_init : array-like of shape (n_components,), default=None
        The initial mixing weights. None takes them from `init_params`.
    means_init : array-like of shape (n_components, n_features), default=None
        The initial means. None takes them from `init_params`.
    precisions_init : array-like, default=None
        The initial inverse covariances, in the shape of `covariances_`. None takes them from
        `init_params`.
    random_state : int or RandomState, default=None
        The seed of the initialisation and of `sample`.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted model, in a single run.
    verbose : int, default=0
        1 shows a progress bar.
    verbose_interval : int, default=10
        scikit-learn's interval between log lines. It has no effect on the bar.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The mixing weights.
    means_ : ndarray of shape (n_components, n_features)
        The components' means.
    covariances_ : ndarray
        The covariances. With k components and d features, the shape is (k, d, d) for "full", (d, d)
        for "tied", (k, d) for "diag" and (k,) for "spherical".
    precisions_ : ndarray
        The inverses of the covariances, in the same shape.
    precisions_cholesky_ : ndarray
        The upper triangular U for which U·Uᵀ is the precision, in the same shape.
    lower_bounds_ : list of float
        The mean log-likelihood at the start of each iteration of the best run.
    lower_bound_ : float
        The last of `lower_bounds_`.
    n_iter_ : int
        The number of iterations of the best run.
    converged_ : bool
        Whether the best run converged within `tol`.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.mixture import GaussianMixture
    >>> X = [[0.9], [1.0], [1.1], [9.0], [10.0], [11.0]]
    >>> model = GaussianMixture(2, means_init=[[0], [8]], random_state=0).fit(X)
    >>> model.means_.round(2).tolist(), model.predict([[1.2], [3.0]]).tolist()
    ([[1.0], [10.0]], [0, 1])
    """

    _rules: ClassVar = {
        **MixtureModel._rules,
        "covariance_type": params.one_of(*covariances.TYPES),
        "reg_covar": REG_COVAR,
        "init_params": params.one_of(*INIT_METHODS),
        "means_init": params.ARRAY | params.NONE,
        "precisions_init": params.ARRAY | params.NONE,
        "verbose_interval": params.integer(1),
    }
    _fits_on_dask = True
    _state: ClassVar = {
        **MixtureModel._state,
        "means_": Array("f", ("components", "columns")),
        "covariances_": Array("f", None),
        "_covariance_type": Value(str),
    }
    _derived: ClassVar = (
        *MixtureModel._derived,
        "precisions_",
        "precisions_cholesky_",
        "_factorisation",
        "_gaussians",
    )

    covariance_type: str
    reg_covar: Any
    init_params: str
    means_init: Any
    precisions_init: Any
    means_: Floats
    covariances_: Floats
    _covariance_type: str  # the covariance type of the fit
    _factorisation: _Factorisation

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _check_samples(self, X: Matrix) -> None:
        check_dense(X, type(self).__name__)
        self._checked(X)

    def _factorise(self) -> _Factorisation:
        """Return the factorisation of `covariances_`. It is cached until a user changes them."""
        self._require(self._covariance_type in covariances.TYPES, "covariance_type")
        n_components = len(self.weights_)
        cached = getattr(self, "_factorisation", None)
        if (
            cached is not None
            and cached.covariance_type == self._covariance_type
            and cached.n_components == n_components
            and np.array_equal(cached.compact, self.covariances_)
        ):
            return cached
        compact = np.array(self.covariances_)
        expanded, precision_cholesky = check_definite(
            compact, self._covariance_type, n_components, self.n_features_in_, "covariances_"
        )
        return _Factorisation(
            covariance_type=self._covariance_type,
            n_components=n_components,
            compact=compact,
            expanded=expanded,
            precision_cholesky=precision_cholesky,
        )

    def _components(self) -> Gaussians:
        factorisation = self._factorise()
        means = check_shaped(self.means_, (len(self.weights_), self.n_features_in_), "means_")
        cached = getattr(self, "_gaussians", None)
        factors = factorisation.precision_cholesky
        if cached and cached.precision_cholesky is factors and np.array_equal(cached.means, means):
            return cached
        return Gaussians(means.copy(), factorisation.expanded, precision_cholesky=factors)

    def _store_components(self, components: Gaussians) -> None:
        self._covariance_type = self.covariance_type
        self.means_ = components.means.copy()
        self.covariances_ = covariances.compact(components.covariances, self._covariance_type)

    def _derive(self) -> None:
        super()._derive()
        with single_threaded_blas:
            self._factorisation = self._factorise()
            self._gaussians = self._components()
            factors = self._gaussians.precision_cholesky
            precisions = _from_cholesky(factors)
        upper_factors = factors.mT if factors.ndim == 3 else factors
        self.precisions_ = covariances.compact(precisions, self._covariance_type)
        self.precisions_cholesky_ = covariances.compact(upper_factors, self._covariance_type)

    def _n_parameters(self) -> int:
        n_components, n_features = self.means_.shape
        n_covariance = covariances.n_covariance_parameters(
            self._covariance_type, n_components, n_features
        )
        return n_covariance + n_components * n_features + n_components - 1

    def _given_parameters(self, n_components: int, n_features: int) -> GivenParameters:
        """Check and return `weights_init`, `means_init` and the inverse of `precisions_init`."""
        means = None
        if self.means_init is not None:
            means = check_shaped(self.means_init, (n_components, n_features), "means")
            check_products(abs(means).max(), "means_init")
        inverse_precisions = None
        if self.precisions_init is not None:
            _, factors = check_definite(
                self.precisions_init, self.covariance_type, n_components, n_features, "precision"
            )
            inverse_precisions = _from_cholesky(factors)
        return GivenParameters(self._given_weights(), means, inverse_precisions)

    def _prepare_em(self, source: RowSource) -> EMParts:
        n_samples, n_features = source.shape
        n_components = int(self.n_components)
        if n_samples < max(2, n_components):
            raise ValueError(
                "Expected n_samples >= n_components, and at least 2, but got "
                f"n_components = {n_components}, n_samples = {n_samples}"
            )
        if hasattr(self, "_covariance_type") and self._covariance_type != self.covariance_type:
            raise ValueError(
                f"A warm start needs covariance_type={self._covariance_type!r}, as before."
            )
        covariances.require_covariance_memory(self.covariance_type, n_components, n_features)
        given = self._given_parameters(n_components, n_features)
        reg_covar = covariances.regulariser(self.reg_covar, source)

        def initialise(rng: np.random.Generator) -> Mixture:
            return initial_gaussian_mixture(
                source, given, n_components, self.covariance_type, reg_covar, self.init_params, rng
            )

        return EMParts(
            initialise,
            step=gaussian_em_step(source, self.covariance_type, reg_covar),
            burst=partial(gaussian_em_burst, source, self.covariance_type, reg_covar, self.tol),
        )
