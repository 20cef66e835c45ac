"""The support vector machines in which a fraction ν of the samples takes the place of C or ε."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_products
from fastml._base.estimator import keep_params
from fastml._base.state import Value
from fastml.svm._classifier import PairwiseClassifier
from fastml.svm._dual import NU_RULE
from fastml.svm._svr import TubeRegressor
from fastml_kernels.data.labels import Labels
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.machines import FittedMachine
from fastml_kernels.svm.nu import fit_nu_svr
from fastml_kernels.svm.one_vs_one import OneVsOne, max_feasible_nu

# A ν may exceed its limit by this fraction, which is rounding error in the sums of the weights.
FEASIBILITY_SLACK = 1e-12


class NuSVC(PairwiseClassifier):
    """Support vector classification, in which `nu` sets the fraction of support vectors.

    It minimises ``|w|**2 / 2 - nu * n * rho + sum(max(0, rho - y * f(x)))`` for each pair of
    classes, over f and the margin rho. Dividing f by rho then gives the `SVC` of ``C = 1 / rho``.

    Parameters
    ----------
    nu : float, default=0.5
        In each pair of classes, at most this fraction of the samples violate the margin, and at
        least this fraction are support vectors. It is in (0, 1], and at most twice the smaller
        class's fraction of any pair. A smaller nu regularises less. A pair that overlaps so much
        that this nu leaves it no margin is fitted with a larger one, with a warning.
    kernel, degree, gamma, coef0, shrinking, probability
        As in `SVC`.
    tol : float, default=1e-3
        The solver stops when the violation of the KKT conditions is at most this, both before and
        after the division by rho.
    cache_size
        As in `SVC`.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the penalty of each class's margin violations, relative to the lightest class's.
        "balanced" is inversely proportional to the class's size, which lifts the limit on nu.
    verbose, max_iter, decision_function_shape, break_ties, random_state, n_jobs
        As in `SVC`.

    Attributes
    ----------
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in `SVC`.
    margin_, dual_objective_, kkt_violation_ : ndarray of shape (n_pairs,)
        Those of the `SVC` that has the same solution.
    n_iter_, probA_, probB_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in `SVC`.

    Examples
    --------
    >>> from fastml.svm import NuSVC
    >>> model = NuSVC(nu=0.5, kernel="linear").fit([[0], [1], [3], [4]], list("aabb"))
    >>> model.support_, model.coef_, model.intercept_
    (array([1, 2], dtype=int32), array([[0.66666667]]), array([-1.33333333]))
    >>> model.predict([[2.5]]).tolist()
    ['b']
    """

    _rules: ClassVar = {**PairwiseClassifier._rules, "nu": NU_RULE}
    _path_param: ClassVar = "nu"
    _easier: ClassVar = "raise nu"

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = "deprecated",
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _pairs(self, gram: Gram, labels: Labels, path: Sequence[float]) -> OneVsOne:
        limit, first, second = max_feasible_nu(labels)
        if max(path) > limit * (1 + FEASIBILITY_SLACK):
            names = self.classes_[[first, second]].tolist()
            raise ValueError(
                f"The specified nu is infeasible: it is {max(path)}, but the classes {names[0]!r} "
                f"and {names[1]!r} are so unequal that it can be at most {limit:.6g}. "
                "Lower nu, or set class_weight='balanced'."
            )
        return OneVsOne(gram, labels, self._solver_settings(), is_nu=True)

    def _describe_cap(self) -> str:
        return (
            f"Some classes overlap so much that nu={self.nu} leaves them no margin, "
            "so they were fitted with a larger one. Raise nu."
        )


class NuSVR(TubeRegressor):
    """Support vector regression, in which `nu` sets the fraction of support vectors.

    It minimises ``|w|**2 / 2 + C * (nu * n * eps + sum(max(0, abs(f(x) - y) - eps)))`` over f and
    the tube's radius eps, which `SVR` takes as given.

    Parameters
    ----------
    nu : float, default=0.5
        At most this fraction of the samples lie outside the tube. Unless the tube's radius is zero,
        at least this fraction are support vectors. It is in (0, 1].
    C : float, default=1.0
        The penalty on errors beyond the tube, which must be finite. A smaller C regularises more.
    kernel, degree, gamma, coef0, shrinking, tol, cache_size, verbose, max_iter, n_jobs
        As in `SVC`.

    Attributes
    ----------
    epsilon_ : float
        The tube's radius. `SVR` with this `epsilon` and the same C has the same solution.
    dual_objective_ : float
        ``dual_coef_ @ y[support_] - |w|**2 / 2``, which at the optimum equals the primal objective.
    dual_coef_, intercept_, n_support_, margin_, kkt_violation_, n_iter_
        As in `SVR`.
    support_, support_vectors_, coef_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in `SVC`.

    Examples
    --------
    >>> from fastml.svm import NuSVR
    >>> X, y = [[0], [0], [1], [1], [2], [2]], [0, 1, 2, 3, 4, 5]
    >>> model = NuSVR(kernel="linear", C=100, tol=1e-9).fit(X, y)
    >>> model.coef_.round(3), model.intercept_.round(3), round(model.epsilon_, 3)
    (array([[2.]]), array([0.5]), 0.5)
    """

    _rules: ClassVar = {**TubeRegressor._rules, "nu": NU_RULE, "C": params.real(0, ends="()")}
    _state: ClassVar = {**TubeRegressor._state, "epsilon_": Value(float)}

    nu: float
    C: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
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
        check_products(max(path) * float(weights.sum()), "C times the sum of the weights")
        settings = self._solver_settings()
        return fit_nu_svr(gram, targets, path, weights, self.nu, settings, self.verbose)

    def _publish(self, gram: Gram, fitted: FittedMachine) -> None:
        self.epsilon_ = max(0.0, fitted.solution.epsilon)
        super()._publish(gram, fitted)
