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
    shrinking : bool, default=True
        Whether to set aside, until the final check, the variables that seem to stay at a bound.
    probability : bool, default="deprecated"
        Whether to enable `predict_proba`, by Platt scaling with five-fold cross-validation. The
        default, which is scikit-learn's, means False.
    tol : float, default=1e-3
        The solver stops when the violation of the KKT conditions is at most this, both before and
        after the division by rho.
    cache_size : float, default=200
        The size, in MiB, of the cache of kernel rows.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the penalty of each class's margin violations, relative to the lightest class's.
        "balanced" is inversely proportional to the class's size, which lifts the limit on nu.
    verbose : int, default=False
        1 shows a progress bar.
    max_iter : int, default=-1
        The maximum number of SMO steps for one pair of classes. -1 means a million, plus 500 for
        each sample.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class, or for each pair.
    break_ties : bool, default=False
        Whether tied votes go to the class with the larger decision values, not to the first.
    random_state : int, RandomState or None, default=None
        Seeds the folds of `probability`.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_weight_ : ndarray of shape (n_classes,)
        Each class's weight, from `class_weight`.
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors in the training data, class by class.
    support_vectors_ : ndarray of shape (n_SV, n_features)
        The support vectors: sparse if X was, and empty for a precomputed or callable kernel.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    dual_coef_ : ndarray of shape (n_classes - 1, n_SV)
        Each support vector's ``y * alpha`` against each other class. With two classes the second is
        positive, and with more, the first of each pair.
    intercept_ : ndarray of shape (n_pairs,)
        The constant in each pair's decision function.
    coef_ : ndarray of shape (n_pairs, n_features)
        Each pair's w, if the kernel is linear.
    margin_ : ndarray of shape (n_pairs,)
        The width of each margin, ``2 / |w|``.
    dual_objective_ : ndarray of shape (n_pairs,)
        ``sum(alpha) - |w|**2 / 2``. Like the other attributes, it is taken after the division by
        rho.
    kkt_violation_ : ndarray of shape (n_pairs,)
        How far each solution is from the KKT conditions.
    n_iter_ : ndarray of shape (n_pairs,)
        The number of SMO steps for each pair.
    probA_ : ndarray of shape (n_pairs,)
        A in each pair's Platt sigmoid, ``1 / (1 + exp(A * f + B))``. Empty without `probability`.
    probB_ : ndarray of shape (n_pairs,)
        B in those sigmoids.
    fit_status_ : int
        0 if every pair was solved, else 1.
    shape_fit_ : tuple
        The shape of the training data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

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
    shrinking : bool, default=True
        Whether to set aside, until the final check, the variables that seem to stay at a bound.
    tol : float, default=1e-3
        The solver stops when the violation of the KKT conditions is at most this.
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
    epsilon_ : float
        The tube's radius. `SVR` with this `epsilon` and the same C has the same solution.
    dual_objective_ : float
        ``dual_coef_ @ y[support_] - |w|**2 / 2``, which at the optimum equals the primal objective.
    dual_coef_ : ndarray of shape (1, n_SV)
        Each support vector's coefficient in f. It is sparse if X was.
    intercept_ : ndarray of shape (1,)
        The constant in f.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    margin_ : float
        ``2 / |w|``, which is larger for a flatter f.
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
