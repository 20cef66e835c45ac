"""The one-class support vector machine."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from fastml._base.estimator import fits, keep_params
from fastml.svm._dual import NU_RULE, SingleOutputMachine
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.svm.nu import fit_one_class


class OneClassSVM(OutlierMixin, SingleOutputMachine):
    """Outlier and novelty detection: the maximum margin between the samples and the origin.

    It minimises ``|w|**2 / 2 - nu * n * rho + sum(max(0, rho - w @ x))`` over w and the offset rho,
    in the kernel's feature space. The inliers are where ``w @ x > rho``.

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
    nu : float, default=0.5
        At most this fraction of the training samples lie beyond the boundary, and at least this
        fraction are support vectors. It is in (0, 1].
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
        Each support vector's alpha, which is at most its sample weight. It is sparse if X was.
    offset_ : ndarray of shape (1,)
        rho. `decision_function` is ``score_samples(X) - offset_``.
    intercept_ : ndarray of shape (1,)
        -rho.
    dual_objective_ : float
        ``-|w|**2 / 2``, which at the optimum equals the primal objective.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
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
    >>> from fastml.svm import OneClassSVM
    >>> model = OneClassSVM(gamma=0.1).fit([[0], [1], [2], [3], [4]])
    >>> model.predict([[2], [9]])
    array([ 1, -1])
    """

    _rules: ClassVar = {**SingleOutputMachine._rules, "nu": NU_RULE}
    _derived: ClassVar = (*SingleOutputMachine._derived, "offset_")
    _coef_sums_to_zero: ClassVar = False
    _easier: ClassVar = "raise nu"

    nu: float

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit dense or sparse data, or a precomputed kernel.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples. For "precomputed", their dense (n_samples, n_samples) kernel
            matrix. For a callable kernel, any sequence of samples that it takes.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The upper bound of each sample's alpha. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        gram = self._training_gram(X)
        weights, settings = self._weights(sample_weight), self._solver_settings()
        self._publish(gram, fit_one_class(gram, self.nu, weights, settings, self.verbose))
        return self

    def _derive(self) -> None:
        self.offset_ = -self.intercept_
        super()._derive()

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each sample's ``w @ x - rho``, which is positive for an inlier."""
        return self._read(X)[:, 0]

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each sample's ``w @ x``. The lower it is, the more abnormal the sample."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: ArrayLike) -> Ints:
        """Return 1 for an inlier and -1 for an outlier."""
        return np.where(self._read(X, signs_only=True)[:, 0] > 0, 1, -1)
