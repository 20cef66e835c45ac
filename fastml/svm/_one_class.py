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
    kernel, degree, gamma, coef0, tol
        As in `SVC`.
    nu : float, default=0.5
        At most this fraction of the training samples lie beyond the boundary, and at least this
        fraction are support vectors. It is in (0, 1].
    shrinking, cache_size, verbose, max_iter, n_jobs
        As in `SVC`.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (1, n_SV)
        Each support vector's alpha, which is at most its sample weight. It is sparse if X was.
    offset_, intercept_ : ndarray of shape (1,)
        rho and -rho. `decision_function` is ``score_samples(X) - offset_``.
    dual_objective_ : float
        ``-|w|**2 / 2``, which at the optimum equals the primal objective.
    n_support_, kkt_violation_, n_iter_
        As in `SVR`.
    support_, support_vectors_, coef_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in `SVC`.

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
        """Fit dense or sparse data, or a precomputed kernel. y is ignored.

        A sample's weight is the upper bound of its alpha.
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
