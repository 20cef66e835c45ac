"""Mixtures of Gaussians."""

import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastml._base import params
from fastml._base.checks import check_dense, check_products
from fastml._base.estimator import keep_params
from fastml._base.state import Array, Value
from fastml._shared.distributions import REG_COVAR, check_definite, check_shaped
from fastml.mixture._mixture import MixtureModel, Start
from fastml_kernels.data.rows import RowSource
from fastml_kernels.mixture import covariances, starts
from fastml_kernels.mixture.em import Step
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.steps import gaussian_step
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas


class _Factors(NamedTuple):
    form: tuple[str, int]  # the covariance type, and the number of components
    given: Floats  # a copy of `covariances_`
    squares: Floats
    roots: Floats


class GaussianMixture(MixtureModel):
    """A mixture of Gaussians, fitted by EM.

    Each iteration is one pass over X, which keeps no responsibilities.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one for all, a variance for each column of each component, or
        one variance for each component.
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less.
    reg_covar : float or "auto", default="auto"
        Is added to every variance. "auto" is 10⁻⁶, or 10⁻⁵ of a column's variance if that is less.
        Outliers and the empty space between groups do not count in that variance.
    max_iter, n_init : int, default=100 and 1
        The most iterations of a run, and the runs. The one of the highest likelihood is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        The start: k-means's clusters, its seeds, random responsibilities, or random rows.
    weights_init, means_init, precisions_init : array-like, default=None
        Replace parts of the start. Precisions are inverse covariances, in the type's shape.
    random_state : int or RandomState, default=None
        Seeds the starts and `sample`.
    warm_start : bool, default=False
        Go on from the fitted model, in one run.
    verbose, verbose_interval : int, default=0 and 10
        1 shows a progress bar. The interval is checked, but the bar keeps its own pace.
    n_jobs : int, default=None
        The threads. None is all that the process may use.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The mixing weights.
    means_ : ndarray of shape (n_components, n_features)
        The components' means.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        The covariances, their inverses, and upper triangular U with U·Uᵀ the inverse. By type, the
        shape is (k, d, d), (d, d), (k, d) or (k,).
    lower_bounds_ : list of float
        The mean log-likelihood at the start of each iteration of the best run.
    lower_bound_, n_iter_, converged_ : float, int and bool
        The last of those, their number, and whether they settled within `tol`.
    n_features_in_, feature_names_in_
        The columns' number, and their names if X had any.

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
        "init_params": params.one_of(*starts.METHODS),
        "means_init": params.ARRAY | params.NONE,
        "precisions_init": params.ARRAY | params.NONE,
        "verbose_interval": params.integer(1),
    }
    _fits_on_dask = True
    _state: ClassVar = {
        **MixtureModel._state,
        "means_": Array("f", ("components", "columns")),
        "covariances_": Array("f", None),
        "_kind": Value(str),
    }
    _derived: ClassVar = (
        *MixtureModel._derived,
        "precisions_",
        "precisions_cholesky_",
        "_factorised",
    )

    covariance_type: str
    reg_covar: Any
    init_params: str
    means_init: Any
    precisions_init: Any
    means_: Floats
    covariances_: Floats
    _kind: str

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

    def _check_rows(self, X: Matrix) -> None:
        check_dense(X, type(self).__name__)
        self._checked(X)

    def _factors(self) -> _Factors:
        """Those that `_derive` kept serve until a user changes the covariances."""
        self._require(self._kind in covariances.TYPES, "covariance_type")
        form, kept = (self._kind, len(self.weights_)), vars(self).get("_factorised")
        if kept and kept.form == form and np.array_equal(kept.given, self.covariances_):
            return kept
        own = np.array(self.covariances_)
        return _Factors(form, own, *check_definite(own, *form, self.n_features_in_, "covariances_"))

    def _components(self) -> Gaussians:
        found, shape = self._factors(), (len(self.weights_), self.n_features_in_)
        means = check_shaped(self.means_, shape, "means_")
        return Gaussians(means, found.squares, factors=found.roots)

    def _publish(self, components: Gaussians) -> None:
        self.means_, self._kind = components.means.copy(), self.covariance_type
        self.covariances_ = covariances.compact(components.covariances, self._kind)

    def _derive(self) -> None:
        super()._derive()
        with single_threaded_blas:
            self._factorised = self._factors()
            roots = self._components().factors
            precisions, roots = (
                (roots.mT @ roots, roots.mT) if roots.ndim == 3 else (roots**2, roots)
            )
        self.precisions_ = covariances.compact(precisions, self._kind)
        self.precisions_cholesky_ = covariances.compact(roots, self._kind)

    def _n_parameters(self) -> int:
        k, d = self.means_.shape
        return covariances.n_free(self._kind, k, d) + k * d + k - 1

    def _given(self, k: int, d: int) -> tuple[Any, Any, Any]:
        """Return the given weights, means and covariances. Any may be None."""
        means = squares = None
        if self.means_init is not None:
            means = check_shaped(self.means_init, (k, d), "means")
            check_products(abs(means).max(), "means_init")
        if self.precisions_init is not None:
            roots = check_definite(self.precisions_init, self.covariance_type, k, d, "precision")[1]
            squares = roots.mT @ roots if roots.ndim == 3 else roots**2
        return self._given_weights(), means, squares

    def _plan(self, source: RowSource) -> tuple[Start, Step]:
        (n_rows, d), k, kind = source.shape, int(self.n_components), self.covariance_type
        if n_rows < max(2, k):
            raise ValueError(
                f"Expected n_samples >= n_components, and at least 2, but got n_components = {k}, "
                f"n_samples = {n_rows}"
            )
        if vars(self).get("_kind", kind) != kind:
            raise ValueError(f"A warm start needs covariance_type={self._kind!r}, as before.")
        covariances.require_room(kind, k, d)
        given, extra = self._given(k, d), covariances.regulariser(self.reg_covar, source)
        start = functools.partial(starts.completed, given, source, k, kind, extra, self.init_params)
        return start, gaussian_step(source, kind, extra)
