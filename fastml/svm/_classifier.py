"""The base of `SVC` and `NuSVC`: a machine for each pair of classes, and their votes."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.classes import CLASS_WEIGHT, CLASSES, weighted_labels
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Array, Maybe
from fastml._shared.linear import require_memory_for_classes
from fastml.svm._dual import SupervisedMachine, SupportVectorMachine, margin
from fastml_kernels.data.labels import Labels
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.one_vs_one import FittedPairs, OneVsOne
from fastml_kernels.svm.platt import probabilities
from fastml_kernels.svm.votes import count_votes, sum_confidences

# The memory that one pair of classes' solution takes, however few its samples.
BYTES_PER_PAIR = 800
_PER_PAIR = Array("f", ("outputs",))


def wants_probabilities(model: Any) -> bool:
    """Return whether a classifier of either library is set to fit Platt's sigmoids."""
    return bool(model.probability) and model.probability != "deprecated"


class PairwiseClassifier(ScoredByAccuracy, SupervisedMachine):
    """A one-vs-one classifier of support vector machines."""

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

    probability: bool | str
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    classes_: np.ndarray
    probA_: Floats
    probB_: Floats

    def _pairs(self, gram: Gram, labels: Labels, path: Sequence[float]) -> OneVsOne:
        """Return the problems of all pairs, which must have a solution for each value of `path`."""
        raise NotImplementedError

    def _path_params(self) -> tuple[str, ...]:
        # The sigmoids' folds are most of the work, and share none of it.
        return () if wants_probabilities(self) else super()._path_params()

    def _solve_path(
        self, gram: Gram, y: ArrayLike, sample_weight: ArrayLike | None, path: Sequence[float]
    ) -> Iterator[FittedPairs]:
        self.classes_, labels = weighted_labels(self, y, self._n_rows, sample_weight)
        # A sample is in n_classes − 1 pairs, each of which may keep a coefficient for it.
        n_classes = len(self.classes_)
        require_memory_for_classes(n_classes, self._n_rows, 8 * self._n_rows, BYTES_PER_PAIR)
        self.class_weight_ = labels.class_weights
        seed = params.draw_seed(self.random_state) if wants_probabilities(self) else None
        return self._pairs(gram, labels, path).fit(path, seed, self.verbose)

    def _publish(self, gram: Gram, fitted: FittedPairs) -> None:
        solutions = fitted.solutions
        self.n_support_ = fitted.n_support.astype(np.int32)
        self.intercept_ = self._sign * solutions.intercept + 0.0  # adding zero turns −0.0 into 0.0
        self.n_iter_ = np.minimum(solutions.n_steps, 2**31 - 1).astype(np.int32)
        self.margin_ = margin(solutions.squared_norm)
        self.dual_objective_ = -solutions.objective
        self.kkt_violation_ = solutions.kkt_violation
        if fitted.sigmoids is not None:
            self._sigmoids = fitted.sigmoids
        dual_coef = solutions.dual_coef.take(fitted.support, axis=1)
        dual_coef *= self._sign
        self._finish_fit(gram, fitted.support, dual_coef, solutions)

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
        return sparse.csc_array(entries, (len(self.support_), n_pairs))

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
        """Return f(x), which is positive for the second of two classes.

        With more classes, "ovo" gives a column of f(x) for each pair. "ovr" gives a column for each
        class: its votes, plus less than a third of a vote from its decision values.
        """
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

    @available_if(wants_probabilities)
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

    @available_if(wants_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))
