"""Classifying by error-correcting output codes."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Child, Each
from fastml._shared.meta_estimators import Wrapper
from fastml.linear_model import LogisticRegression
from fastml.multiclass._codes import DECODING, check_code, code_distances, is_dichotomy, random_code
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream


class ECOCClassifier(Wrapper):
    """Error-correcting output codes: a binary classifier for each column, or task, of a code.

    The prediction is the class whose row, or codeword, is nearest to the classifiers' outputs.

    Parameters
    ----------
    estimator : classifier, default=None
        The model that is copied for each task. None is `LogisticRegression`.
    code : {"binary", "ternary"} or array-like of shape (n_classes, n_tasks), default="binary"
        +1, −1, and in a ternary code 0 where a class takes no part. The rows are the sorted
        classes. In a code of only 0 and 1, 0 stands for −1.
    code_length : int, default=None
        The maximum length of a random code. None is 10·log₂ n_classes, or 15·log₂ if it is ternary.
    decoding : {"hamming", "euclidean"}, default="hamming"
        The distance between outputs and a codeword. "hamming" counts the signs that differ, and
        adds 0.5 for a zero.
    soft : bool, default=False
        Whether a task gives 2·P − 1 rather than ±1. Euclidean decoding then hardly ever ties.
    random_state : int or RandomState, default=None
        The seed of a random code.
    n_jobs : int, default=None
        The number of threads. None is all for fastml's estimators, and one for others.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    code_ : ndarray of shape (n_classes, n_tasks)
        The code, of +1, −1 and 0.
    estimators_ : list of classifiers
        The fitted classifier of each task. Its labels are 1 for +1, and 0 for −1.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.multiclass import ECOCClassifier
    >>> X, y = [[0, 0], [9, 0], [0, 9]], ["a", "b", "c"]
    >>> model = ECOCClassifier().fit(X, y)
    >>> model.code_.tolist(), model.predict([[8, 1]]).tolist()
    ([[1, 1, 1], [1, -1, -1], [-1, 1, -1]], ['b'])
    """

    _rules: ClassVar = {
        **Wrapper._rules,
        "code": params.one_of("binary", "ternary") | params.ARRAY,
        "code_length": params.integer(1) | params.NONE,
        "decoding": DECODING,
        "soft": params.BOOLEAN,
        "random_state": params.RANDOM_STATE,
    }
    _state: ClassVar = {
        **Wrapper._state,
        "code_": Array("i", ("classes", "tasks")),
        "estimators_": Each("tasks", Child()),
    }
    _default = LogisticRegression
    code: Any
    code_length: int | None
    decoding: str
    soft: bool
    random_state: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        code: Any = "binary",
        code_length: int | None = None,
        decoding: str = "hamming",
        soft: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _verify(self) -> None:
        self._require(self.code_.size and abs(self.code_).max() == 1, "code_")

    def _make_code(self, n_classes: int) -> Ints:
        if isinstance(self.code, str):
            rng = stream(params.draw_seed(self.random_state))
            code = random_code(n_classes, self.code == "ternary", self.code_length, rng)
        else:
            code = check_code(self.code)
            if len(code) != n_classes:
                raise ValueError(f"The code has {len(code)} rows, but y has {n_classes} classes.")
            if code.min() == 0:
                code = 2 * code - 1
        if not is_dichotomy(code).all():
            raise ValueError(
                f"Column {is_dichotomy(code).argmin()} of the code needs both a +1 and a -1."
            )
        if len(np.unique(code, axis=0)) < n_classes:
            raise ValueError("Two classes have the same row of the code. Use a longer code.")
        return code

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit each task to the rows of the classes that take part in it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples, in any form that `estimator` takes.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        rows, labels = self._begin(X, y)
        if self.soft and not hasattr(self._template(), "predict_proba"):
            raise ValueError("soft=True needs an estimator with predict_proba.")

        def fit_task(column: Ints) -> Any:
            signs = column[labels]
            used = np.flatnonzero(signs)
            task_rows = rows if len(used) == len(labels) else _safe_indexing(rows, used)
            return clone(self._template()).fit(task_rows, (signs[used] > 0).astype(int))

        self.code_ = self._make_code(len(self.classes_)).astype(int)
        self.estimators_ = self._fit_each(fit_task, list(self.code_.T))
        return self

    def distances(self, X: ArrayLike) -> Floats:
        """Return the distance from each sample's outputs to each class's codeword."""
        rows = self._rows(X)
        if self.soft:
            positive = [estimator.predict_proba(rows)[:, 1] for estimator in self.estimators_]
        else:
            positive = [estimator.predict(rows) for estimator in self.estimators_]
        outputs = 2.0 * np.column_stack(positive) - 1
        return code_distances(outputs, self.code_, decoding=self.decoding)

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the negated `distances`. With two classes, the second's less the first's."""
        scores = -self.distances(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of the nearest codeword. Ties go to the first."""
        nearest = self.distances(X).argmin(axis=1)
        return self.classes_[nearest]
