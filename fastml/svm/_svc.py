"""Support vector classification."""

import itertools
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
from fastml_kernels.svm.machines import classify, confidences, votes
from fastml_kernels.svm.platt import probabilities

# What the solution of one pair of classes takes, however few its rows.
PAIR_BYTES = 800
_EACH_PAIR = Array("f", ("outputs",))


def _wants_probabilities(model: "SVC") -> bool:
    return bool(model.probability) and model.probability != "deprecated"


class SVC(ScoredByAccuracy, SupportVectorMachine):
    """Support vector classification: the widest margin between each pair of classes.

    It minimises ``|w|**2 / 2 + C * sum(max(0, 1 - y * f(x)))``, by SMO on the dual. With more than
    two classes, every pair gets a machine and a vote. A class with no weight is left out.

    Parameters
    ----------
    C : float, default=1.0
        The price of a row inside the margin. Infinity is the hard margin.
    kernel : {"linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed"} or callable, \
default="rbf"
        As in `fastml.metrics.pairwise_kernels`. With "precomputed", X holds the kernel's values
        against the training rows. A callable takes two sets of rows and returns their matrix.
    degree : int, default=3
        The power of the "poly" kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        The kernel's coefficient. "scale" is ``1 / (n_features * X.var())``, and "auto" is
        ``1 / n_features``.
    coef0 : float, default=0.0
        The constant in the "poly" and "sigmoid" kernels.
    shrinking : bool, default=True
        Whether to set aside, until the end, the rows that seem settled.
    probability : bool, default="deprecated"
        Whether to fit `predict_proba` too, by five-fold cross-validation. The default, which is
        scikit-learn's, means False.
    tol : float, default=1e-3
        The largest violation of the KKT conditions that is left.
    cache_size : float, default=200
        The most memory, in MiB, for rows of the kernel matrix.
    class_weight : dict, "balanced" or None, default=None
        Multiplies C for each class. "balanced" is inversely proportional to the class's rows.
    verbose : int, default=False
        1 shows a progress bar.
    max_iter : int, default=-1
        The most steps for one pair of classes. -1 is a million, and 500 more for each row.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column for each class, or for each pair.
    break_ties : bool, default=False
        Whether equal votes go to the class with the greater outputs, rather than to the first.
    random_state : int, RandomState or None, default=None
        Seeds the folds of `probability`.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
        The sorted labels, and what multiplies C for each.
    support_ : ndarray of shape (n_SV,)
        The training rows that are support vectors, class by class.
    support_vectors_ : ndarray of shape (n_SV, n_features)
        Those rows: sparse if X was, and empty for a precomputed or callable kernel.
    n_support_ : ndarray of shape (n_classes,)
        How many there are of each class.
    dual_coef_ : ndarray of shape (n_classes - 1, n_SV)
        Each support vector's ``y * alpha`` against each other class. With two classes the second
        is positive, and with more, the first of each pair.
    intercept_ : ndarray of shape (n_pairs,)
        The constant in each f.
    coef_ : ndarray of shape (n_pairs, n_features)
        Each w, if the kernel is linear.
    margin_ : ndarray of shape (n_pairs,)
        The width of each margin, ``2 / |w|``.
    dual_objective_ : ndarray of shape (n_pairs,)
        ``sum(alpha) - |w|**2 / 2``, which at the optimum equals what is minimised.
    kkt_violation_ : ndarray of shape (n_pairs,)
        How far each solution is from the KKT conditions.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps.
    probA_, probB_ : ndarray of shape (n_pairs,)
        Platt's sigmoids. They are empty without `probability`.
    fit_status_ : int
        0 if every pair was solved, else 1.
    shape_fit_ : tuple
        The shape of the training data.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.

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
        "margin_": _EACH_PAIR,
        "dual_objective_": _EACH_PAIR,
        "kkt_violation_": _EACH_PAIR,
        "_sigmoids": Maybe(Array("f", ("outputs", "two"))),
    }
    _derived: ClassVar = (*SupportVectorMachine._derived, "probA_", "probB_")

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
        """Fit dense or sparse rows, or a precomputed kernel. A row's weight multiplies its C."""
        gram = self._learn_gram(X)
        self.classes_, labels = weighted_labels(self, y, self._n_rows, sample_weight)
        # A row is in k − 1 pairs, each of which may keep its coefficient.
        require_memory_for_classes(len(self.classes_), self._n_rows, 8 * self._n_rows, PAIR_BYTES)
        codes = labels.codes
        weights = labels.row_weights()
        self.class_weight_ = labels.class_weights
        seed = params.draw_seed(self.random_state) if _wants_probabilities(self) else None
        machines = classify(gram, codes, (self.C, weights), self._settings(), seed, self.verbose)
        solutions, n_classes = [machine.solution for machine in machines], len(self.classes_)

        support = np.unique(np.concatenate([machine.support for machine in machines]))
        support, places = support[np.argsort(codes[support], kind="stable")], np.empty_like(codes)
        places[support] = np.arange(len(support))
        coefficients, sign = np.zeros((n_classes - 1, len(support))), self._sign
        pairs = itertools.combinations(range(n_classes), 2)
        for (first, second), (rows, solution, _) in zip(pairs, machines, strict=True):
            opponents = np.where(solution.beta > 0, second - 1, first)
            coefficients[opponents, places[rows]] = sign * solution.beta
        self.n_support_ = np.bincount(codes[support], minlength=n_classes).astype(np.int32)
        self.intercept_ = np.array([sign * solution.intercept + 0.0 for solution in solutions])
        self.n_iter_ = np.array([min(s.n_steps, 2**31 - 1) for s in solutions], np.int32)
        self.margin_ = np.array([margin(solution) for solution in solutions])
        self.dual_objective_ = np.array([-solution.objective for solution in solutions])
        self.kkt_violation_ = np.array([solution.violation for solution in solutions])
        if seed is not None:
            self._sigmoids = np.array([machine.sigmoid for machine in machines])
        self._publish(gram, support, coefficients, solutions)
        return self

    @property
    def _sign(self) -> int:
        """A pair's first class is its positive one, but scikit-learn turns a lone pair round."""
        return -1 if len(self.classes_) == 2 else 1

    def _coefficients(self) -> Matrix:
        n_classes, coefficients = len(self.classes_), dense(self.dual_coef_)
        first, second = np.triu_indices(n_classes, 1)
        self._require(len(coefficients) + 1 == n_classes > 1, "dual_coef_")
        self._require(self.n_support_.sum() == len(self.support_), "n_support_")
        pair = np.empty((n_classes, n_classes - 1), np.int64)  # of a class and an opponent
        pair[first, second - 1] = pair[second, first] = np.arange(len(first))
        opponents, vectors = coefficients.nonzero()
        outputs = pair[np.repeat(np.arange(n_classes), self.n_support_)[vectors], opponents]
        entries = coefficients[opponents, vectors], (vectors, outputs)
        return sparse.csr_array(entries, (len(self.support_), len(first)))

    def _derive(self) -> None:
        sigmoids = vars(self).get("_sigmoids", np.empty((0, 2)))
        self._require(sigmoids.shape[1] == 2, "sigmoid")
        self.probA_, self.probB_ = sigmoids.T
        super()._derive()

    def _class_scores(self, outputs: Floats) -> Floats:
        """Return the votes, plus less than a third of one that grows with the summed outputs."""
        sums = confidences(outputs, len(self.classes_))
        return (votes(outputs, len(self.classes_)) + sums / (3 * (np.abs(sums) + 1))).T

    def _choose(self, outputs: Floats) -> Ints:
        if self.break_ties and len(self.classes_) > 2:
            return self._class_scores(outputs).argmax(axis=1)
        return votes(self._sign * outputs, len(self.classes_)).argmax(axis=0)

    def _check_ties(self) -> None:
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return f(x) if there are two classes, and otherwise as `decision_function_shape` says."""
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return self._read(X)[:, 0]
        by_class = self.decision_function_shape == "ovr"
        return self._read(X, self._class_scores if by_class else np.transpose)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class with the most votes."""
        self._check_ties()
        return self.classes_[self._read(X, self._choose)]

    @available_if(_wants_probabilities)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability. The greatest is of the class that `predict` gives."""
        self._check_ties()
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )

        def read(outputs: Floats) -> Floats:
            chosen = self._choose(outputs)
            return probabilities(self._sign * outputs, self._sigmoids, chosen, len(self.classes_))

        return self._read(X, read)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))
