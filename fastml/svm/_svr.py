"""Support vector regression."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_one_value, check_products, check_sample_weight
from fastml._base.estimator import fits
from fastml._base.scoring import ScoredByR2
from fastml._base.state import Value
from fastml.svm._dual import SupportVectorMachine, margin
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.svm.machines import fit_svr


class SVR(ScoredByR2, SupportVectorMachine):
    """Support vector regression: the flattest function that is within ε of most targets.

    It minimises ``|w|**2 / 2 + C * sum(max(0, abs(f(x) - y) - epsilon))``, by SMO on the dual.

    Parameters
    ----------
    kernel, degree, gamma, coef0, tol
        As in `SVC`.
    C : float, default=1.0
        The penalty on errors beyond `epsilon`. A smaller C regularises more, and infinity allows
        no such error.
    epsilon : float, default=0.1
        The radius of the tube within which errors are not penalised, in the units of y.
    shrinking, cache_size, verbose, max_iter, n_jobs
        As in `SVC`.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (1, n_SV)
        Each support vector's coefficient in f. It is sparse if X was.
    intercept_ : ndarray of shape (1,)
        The constant in f.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    margin_, dual_objective_, kkt_violation_ : float
        As in `SVC`.
    n_iter_ : int
        The number of SMO steps.
    support_, support_vectors_, coef_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in `SVC`.

    Examples
    --------
    >>> from fastml.svm import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.coef_, model.predict([[3]]), model.support_
    (array([[1.5]]), array([5.]), array([0, 2], dtype=int32))
    """

    _rules: ClassVar = {**SupportVectorMachine._rules, "epsilon": params.real(0)}
    _state: ClassVar = {
        **SupportVectorMachine._state,
        "n_iter_": Value(int),
        "margin_": Value(float),
        "dual_objective_": Value(float),
        "kkt_violation_": Value(float),
    }
    _derived: ClassVar = (*SupportVectorMachine._derived, "n_support_")

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse data, or a precomputed kernel. A sample's weight multiplies its C."""
        gram = self._training_gram(X)
        targets = check_one_value(y, self._n_rows, type(self).__name__)
        check_products(np.abs(targets).max(), "y")
        weights = check_sample_weight(sample_weight, self._n_rows)
        if weights is None:
            weights = np.ones(self._n_rows)
        settings = self._solver_settings()
        svm = fit_svr(gram, targets, self.C, weights, self.epsilon, settings, self.verbose)
        solution = svm.solution
        self.intercept_ = np.array([solution.intercept])
        self.n_iter_ = solution.n_steps
        self.margin_ = float(margin(solution.squared_norm))
        self.kkt_violation_ = solution.kkt_violation
        self.dual_objective_ = -solution.objective
        self._finish_fit(gram, svm.support, solution.beta[None], solution)
        return self

    def _dual_coef_by_output(self) -> Matrix:
        return self.dual_coef_.T

    def _derive(self) -> None:
        self._require(len(self.intercept_) == 1, "intercept_")
        self.n_support_ = np.array([len(self.support_)], np.int32)
        super()._derive()

    def predict(self, X: ArrayLike) -> Floats:
        """Return f(x) for each sample."""
        return self._read(X)[:, 0]
