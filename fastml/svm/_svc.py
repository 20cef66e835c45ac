"""Support vector classification."""

from collections.abc import Sequence
from typing import Any, ClassVar

from fastml._base.estimator import keep_params
from fastml.svm._classifier import PairwiseClassifier
from fastml.svm._dual import C_RULE
from fastml_kernels.data.labels import Labels
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.one_vs_one import OneVsOne


class SVC(PairwiseClassifier):
    """Support vector classification: the maximum margin between each pair of classes.

    It minimises ``|w|**2 / 2 + C * sum(max(0, 1 - y * f(x)))``, by sequential minimal
    optimisation (SMO) of the dual problem. With more than two classes, a classifier is fitted to
    each pair of classes and they vote (one-vs-one). A class with zero weight is left out.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on margin violations, and so the upper bound of each alpha. A smaller C
        regularises more. Infinity gives the hard margin.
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
        The solver stops when the violation of the KKT conditions is at most this.
    cache_size : float, default=200
        The size, in MiB, of the cache of kernel rows.
    class_weight : dict, "balanced" or None, default=None
        Multiplies C for each class. "balanced" is inversely proportional to the class's size.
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
        ``sum(alpha) - |w|**2 / 2``, which at the optimum equals the primal objective.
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
    >>> from fastml.svm import SVC
    >>> model = SVC(kernel="linear", C=float("inf")).fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> model.coef_, model.intercept_, model.margin_.round(3)
    (array([[0.5, 0.5]]), array([-2.]), array([2.828]))
    >>> model.predict([[0, 3]])
    array([-1])
    """

    _rules: ClassVar = {**PairwiseClassifier._rules, "C": C_RULE}

    def __init__(
        self,
        *,
        C: float = 1.0,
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
        return OneVsOne(gram, labels, self._solver_settings())
