"""Support vector regression."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_one_value, check_products
from fastml._base.estimator import keep_params
from fastml._base.scoring import ScoredByR2
from fastml._base.state import Value
from fastml.svm._dual import C_RULE, SingleOutputMachine, SupervisedMachine, margin
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.machines import FittedMachine, fit_svr


class TubeRegressor(ScoredByR2, SingleOutputMachine, SupervisedMachine):
    """The base of `SVR` and `NuSVR`, which pay only for errors beyond a tube around f."""

    _state: ClassVar = {**SingleOutputMachine._state, "margin_": Value(float)}

    def _targets(self, y: ArrayLike) -> Floats:
        targets = check_one_value(y, self._n_rows, type(self).__name__)
        check_products(np.abs(targets).max(), "y")
        return targets

    def _publish(self, gram: Gram, fitted: FittedMachine) -> None:
        self.margin_ = float(margin(fitted.solution.squared_norm))
        super()._publish(gram, fitted)

    def predict(self, X: ArrayLike) -> Floats:
        """Return f(x) for each sample."""
        return self._read(X)[:, 0]


class SVR(TubeRegressor):
    """Support vector regression: the flattest function that is within ε of most targets.

    It minimises ``|w|**2 / 2 + C * sum(max(0, abs(f(x) - y) - epsilon))``, by SMO on the dual.

    Parameters
    ----------
    kernel : str or callable, default="rbf"
        "linear" is ``x @ y``, "poly" is ``(gamma * x @ y + coef0) ** degree``, "rbf" is
        ``exp(-gamma * sum((x - y) ** 2))``, "laplacian" is ``exp(-gamma * sum(abs(x - y)))``, and
        "sigmoid" is ``tanh(gamma * x @ y + coef0)``. With "precomputed", X holds the kernel's
        values against the training samples. A callable takes two sets of samples and returns their
        kernel matrix.
    degree : int, default=3
        The degree of the "poly" kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        The kernel's coefficient. "scale" is ``1 / (n_features * X.var())``, and "auto" is
        ``1 / n_features``.
    coef0 : float, default=0.0
        The constant in the "poly" and "sigmoid" kernels.
    tol : float, default=1e-3
        The solver stops when the violation of the KKT conditions is at most this.
    C : float, default=1.0
        The penalty on errors beyond `epsilon`. A smaller C regularises more, and infinity allows
        no such error.
    epsilon : float, default=0.1
        The radius of the tube within which errors are not penalised, in the units of y.
    shrinking : bool, default=True
        Whether to set aside, until the final check, the variables that seem to stay at a bound.
    cache_size : float, default=200
        The size, in MiB, of the cache of kernel rows.
    verbose : int, default=False
        1 shows a progress bar.
    max_iter : int, default=-1
        The maximum number of SMO steps. -1 means a million, plus 500 for each sample.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (1, n_SV)
        Each support vector's coefficient in f. It is sparse if X was.
    intercept_ : ndarray of shape (1,)
        The constant in f.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    margin_ : float
        ``2 / |w|``, which is larger for a flatter f.
    dual_objective_ : float
        ``dual_coef_ @ y[support_] - epsilon * sum(abs(dual_coef_)) - |w|**2 / 2``, which at the
        optimum equals the primal objective.
    kkt_violation_ : float
        How far the solution is from the KKT conditions.
    n_iter_ : int
        The number of SMO steps.
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors in the training data.
    support_vectors_ : ndarray of shape (n_SV, n_features)
        The support vectors: sparse if X was, and empty for a precomputed or callable kernel.
    coef_ : ndarray of shape (1, n_features)
        w, if the kernel is linear.
    fit_status_ : int
        0 if the problem was solved, else 1.
    shape_fit_ : tuple
        The shape of the training data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.svm import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.coef_, model.predict([[3]]), model.support_
    (array([[1.5]]), array([5.]), array([0, 2], dtype=int32))
    """

    _rules: ClassVar = {**TubeRegressor._rules, "C": C_RULE, "epsilon": params.real(0)}

    epsilon: float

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
        keep_params(locals())

    def _solve_path(
        self, gram: Gram, y: ArrayLike, sample_weight: ArrayLike | None, path: Sequence[float]
    ) -> Iterator[FittedMachine]:
        targets, weights = self._targets(y), self._weights(sample_weight)
        settings = self._solver_settings()
        return fit_svr(gram, targets, path, weights, self.epsilon, settings, self.verbose)
