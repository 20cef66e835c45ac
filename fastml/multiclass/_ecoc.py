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
from fastml.multiclass._codes import DECODING, as_code, code_distances, is_task, random_code
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream


class ECOCClassifier(Wrapper):
    """A classifier of two classes for each column of a code. The class of the nearest row wins.

    Parameters
    ----------
    estimator : classifier, default=None
        None is `LogisticRegression`.
    code : {"binary", "ternary"} or array-like of shape (n_classes, n_tasks), default="binary"
        +1, −1, and in a ternary code 0 where a class takes no part. The rows are the sorted
        classes. In a code of only 0 and 1, 0 stands for −1.
    code_length : int, default=None
        The most tasks of a random code. None is 10·log₂ n_classes, or 15·log₂ for a ternary one.
    decoding : {"hamming", "euclidean"}, default="hamming"
        As in `code_distances`.
    soft : bool, default=False
        Whether a task gives 2·P − 1 rather than ±1. Euclidean decoding then hardly ever ties.
    random_state : int or RandomState, default=None
        Draws the code.
    n_jobs : int, default=None
        Threads. None is all for fastml's estimators, and one for others.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    code_ : ndarray of shape (n_classes, n_tasks)
    estimators_ : list of classifiers
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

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

    def _code(self, k: int) -> Ints:
        if isinstance(self.code, str):
            random = stream(params.draw_seed(self.random_state))
            code = random_code(k, self.code == "ternary", self.code_length, random)
        elif len(code := as_code(self.code)) != k:
            raise ValueError(f"The code has {len(code)} rows, but y has {k} classes.")
        elif code.min() == 0:
            code = 2 * code - 1
        if not is_task(code).all():
            raise ValueError(
                f"Column {is_task(code).argmin()} of the code needs both a +1 and a -1."
            )
        if len(np.unique(code, axis=0)) < k:
            raise ValueError("Two classes have the same row of the code. Use a longer code.")
        return code

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit each task to the rows of the classes that take part in it."""
        rows, codes = self._begin(X, y)
        if self.soft and not hasattr(self._template(), "predict_proba"):
            raise ValueError("soft=True needs an estimator with predict_proba.")

        def fit(column: Ints) -> Any:
            chosen = np.flatnonzero(signs := column[codes])
            part = rows if len(chosen) == len(codes) else _safe_indexing(rows, chosen)
            return clone(self._template()).fit(part, (signs[chosen] > 0).astype(int))

        self.code_ = self._code(len(self.classes_)).astype(int)
        self.estimators_ = self._fit_each(fit, list(self.code_.T))
        return self

    def distances(self, X: ArrayLike) -> Floats:
        """Return each row's distance to each class's row of the code."""
        rows = self._rows(X)
        found = [
            m.predict_proba(rows)[:, 1] if self.soft else m.predict(rows) for m in self.estimators_
        ]
        return code_distances(2.0 * np.column_stack(found) - 1, self.code_, decoding=self.decoding)

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the opposite of `distances`. With two classes, the second's lead."""
        nearness = -self.distances(X)
        return nearness[:, 1] - nearness[:, 0] if nearness.shape[1] == 2 else nearness

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the nearest class, the first of equals."""
        nearest = self.distances(X).argmin(axis=1)
        return self.classes_[nearest]
