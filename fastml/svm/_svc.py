"""Support vector classification."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.classes import CLASS_WEIGHT, CLASSES, weighted_labels
from fastml._base.estimator import fits
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Array, Maybe
from fastml._shared.linear import require_memory_for_classes
from fastml.svm._dual import SupportVectorMachine, margin
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.svm.machines import count_votes, fit_one_vs_one, sum_confidences
from fastml_kernels.svm.platt import probabilities

# The memory that one pair of classes' solution takes, however few its samples.
BYTES_PER_PAIR = 800
_PER_PAIR = Array("f", ("outputs",))


def _wants_probabilities(model: "SVC") -> bool:
    return bool(model.probability) and model.probability != "deprecated"


class SVC(ScoredByAccuracy, SupportVectorMachine):
    """Support vector classification: the maximum margin between each pair of classes.

    It minimises ``|w|**2 / 2 + C * sum(max(0, 1 - y * f(x)))``, by sequential minimal
    optimisation (SMO) of the dual problem. With more than two classes, a classifier is fitted to
    each pair of classes and they vote (one-vs-one). A class with zero weight is left out.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on margin violations, and so the upper bound of each alpha. A smaller C
        regularises more. Infinity gives the hard margin.
    kernel : {"linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed"} or callable, \
default="rbf"
        As in `fastml.metrics.pairwise_kernels`. With "precomputed", X holds the kernel's values
        against the training samples. A callable takes two sets of samples and returns their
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
        The number of threads. None means all the cores that the process may use.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
        The sorted labels, and each class's multiplier of C.
    support_ : ndarray of shape (n_SV,)
        The indices of the support vectors in the training data, class by class.
    support_vectors_ : ndarray of shape (n_SV, n_features)
        The support vectors: sparse if X was, and empty for a precomputed or callable kernel.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    dual_coef_ : ndarray of shape (n_classes - 1, n_SV)
        Each support vector's ``y * alpha`` against each other class. With two classes the second
        is positive, and with more, the first of each pair.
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
    probA_, probB_ : ndarray of shape (n_pairs,)
        The parameters of Platt's sigmoids. They are empty without `probability`.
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

    _rules: ClassVar = {
        **SupportVectorMachine._rules,
        "probability": params.BOOLEAN | params.one_of("deprecated"),
        "class_weight": CLASS_WEIGHT,
        "decision_function_shape": params.one_of("ovr", "ovo"),
        "break_ties": params.BOOLEAN,
        "random_state": params.RANDOM_STATE,
    }
    _state: ClassVar = {
        **SupportVectorMachine._state,
        "classes_": CLASSES,
        "class_weight_": Array("f", ("classes",)),
        "n_support_": Array("i", ("classes",), into="rows"),
        "n_iter_": Array("i", ("outputs",)),
        "margin_": _PER_PAIR,
        "dual_objective_": _PER_PAIR,
        "kkt_violation_": _PER_PAIR,
        "_sigmoids": Maybe(Array("f", ("outputs", "two"))),
    }
    _derived: ClassVar = (*SupportVectorMachine._derived, "probA_", "probB_")

    classes_: np.ndarray
    probA_: Floats
    probB_: Floats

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
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse data, or a precomputed kernel. A sample's weight multiplies its C."""
        gram = self._training_gram(X)
        self.classes_, labels = weighted_labels(self, y, self._n_rows, sample_weight)
        # A sample is in n_classes − 1 pairs, each of which may keep a coefficient for it.
        n_classes = len(self.classes_)
        require_memory_for_classes(n_classes, self._n_rows, 8 * self._n_rows, BYTES_PER_PAIR)
        self.class_weight_ = labels.class_weights
        seed = params.draw_seed(self.random_state) if _wants_probabilities(self) else None
        settings = self._solver_settings()
        solutions, sigmoids = fit_one_vs_one(
            gram, labels.codes, self.C, labels.row_weights(), settings, seed, self.verbose
        )

        support = np.flatnonzero(solutions.dual_coef.any(axis=0))
        support = support[np.argsort(labels.codes[support], kind="stable")]
        self.n_support_ = np.bincount(labels.codes[support], minlength=n_classes).astype(np.int32)
        self.intercept_ = self._sign * solutions.intercept + 0.0  # adding zero turns −0.0 into 0.0
        self.n_iter_ = np.minimum(solutions.n_steps, 2**31 - 1).astype(np.int32)
        self.margin_ = margin(solutions.squared_norm)
        self.dual_objective_ = -solutions.objective
        self.kkt_violation_ = solutions.kkt_violation
        if sigmoids is not None:
            self._sigmoids = sigmoids
        dual_coef = solutions.dual_coef.take(support, axis=1)
        dual_coef *= self._sign
        self._finish_fit(gram, support, dual_coef, solutions)
        return self

    @property
    def _sign(self) -> int:
        """A pair's first class is its positive one, but scikit-learn reverses a binary problem."""
        return -1 if len(self.classes_) == 2 else 1

    def _dual_coef_by_output(self) -> Matrix:
        n_classes = len(self.classes_)
        dual_coef = dense(self.dual_coef_)
        self._require(len(dual_coef) + 1 == n_classes > 1, "dual_coef_")
        self._require(self.n_support_.sum() == len(self.support_), "n_support_")
        first, second = np.triu_indices(n_classes, 1)
        n_pairs = len(first)
        pair_of = np.empty((n_classes, n_classes - 1), np.int64)  # by class and opponent
        pair_of[first, second - 1] = np.arange(n_pairs)
        pair_of[second, first] = np.arange(n_pairs)
        opponents, vectors = dual_coef.nonzero()
        class_of_vector = np.repeat(np.arange(n_classes), self.n_support_)
        pairs = pair_of[class_of_vector[vectors], opponents]
        entries = (dual_coef[opponents, vectors], (vectors, pairs))
        return sparse.csr_array(entries, (len(self.support_), n_pairs))

    def _derive(self) -> None:
        sigmoids = getattr(self, "_sigmoids", np.empty((0, 2)))
        self._require(sigmoids.shape[1] == 2, "sigmoid")
        self.probA_, self.probB_ = sigmoids.T
        super()._derive()

    def _ovr_scores(self, decisions: Floats) -> Floats:
        """Return each class's votes, plus a tie-breaker in (−⅓, ⅓) from its decision values."""
        n_classes = len(self.classes_)
        confidences = sum_confidences(decisions, n_classes)
        tie_breakers = confidences / (3 * (np.abs(confidences) + 1))
        return (count_votes(decisions, n_classes) + tie_breakers).T

    def _vote(self, decisions: Floats) -> Ints:
        """Return each sample's class, from decision values of shape (n_pairs, n_samples)."""
        if self.break_ties and len(self.classes_) > 2:
            return self._ovr_scores(decisions).argmax(axis=1)
        return count_votes(self._sign * decisions, len(self.classes_)).argmax(axis=0)

    def _check_can_predict(self) -> None:
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return f(x) if there are two classes, and otherwise as `decision_function_shape` says."""
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return self._read(X)[:, 0]
        if self.decision_function_shape == "ovr":
            return self._read(X, self._ovr_scores)
        return self._read(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class with the most votes."""
        self._check_can_predict()
        return self.classes_[self._read(X, self._vote, signs_only=True)]

    @available_if(_wants_probabilities)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability. The class that `predict` gives has the highest."""
        self._check_can_predict()
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )

        def couple_pairs(decisions: Floats) -> Floats:
            predicted = self._vote(decisions)
            n_classes = len(self.classes_)
            return probabilities(self._sign * decisions, self._sigmoids, predicted, n_classes)

        return self._read(X, couple_pairs)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))
