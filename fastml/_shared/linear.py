"""What classifiers with one output for each class share, and the linear ones among them."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastml._base.classes import CLASSES
from fastml._base.estimator import Estimator
from fastml._base.schema import for_users
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Array, Rows, Value
from fastml._warnings import warn
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.capacity import require_memory

SCALING_ADVICE = "Consider pre-processing your data with StandardScaler or MinMaxScaler."


def warn_unconverged(problem: str, more: str = "") -> None:
    """Warn the caller of `fit` that it stopped early, and advise scaling the columns."""
    warn(f"{problem} {SCALING_ADVICE}{more}", ConvergenceWarning)


def require_memory_for_classes(
    n_classes: int, n_rows: int, per_class: float = 0, per_pair: float = 0
) -> None:
    """Refuse a fit that takes too many bytes for each class, or for each pair of classes.

    If most rows have a class of their own, the outputs of the training rows must fit too. Even a
    fit that never holds them all computes them in every pass, and would take hours.
    """
    n_bytes = n_classes * (per_class + per_pair * (n_classes - 1) / 2)
    if 2 * n_classes > n_rows:
        n_bytes += 8.0 * n_classes * n_rows
    require_memory(
        n_bytes,
        f"Fitting {n_classes:,} classes to {n_rows:,} rows",
        "The labels may be ids, or numbers that call for a regressor.",
    )


def checked_outputs(
    owner: Any, X: Matrix, weights: Matrix, read: Any = np.transpose, origin: Floats | None = None
) -> np.ndarray:
    """Return `linear_outputs` of an estimator's new rows, whose values the same pass checks."""
    return linear_outputs(X, weights, read, owner.n_jobs, origin, lambda: owner._checked(X))


def predicted_codes(outputs: Floats) -> Ints:
    """Return each row's class, from (outputs, rows). A lone output is the second class's."""
    return (outputs[0] > 0).view(np.uint8) if len(outputs) == 1 else outputs.argmax(axis=0)


class OneVsRestMixin(ScoredByAccuracy):
    """A classifier with an output for each class against the rest, or one for two classes."""

    classes_: np.ndarray
    _read: Callable[..., np.ndarray]  # (X, a function of each block's (n_outputs, n_rows) outputs)

    @property
    def _n_outputs(self) -> int:
        n_classes = len(self.classes_)
        return n_classes if n_classes > 2 else n_classes - 1

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each sample's score for each class, as (n_samples, n_classes).

        With two classes the shape is (n_samples,), and a positive score means ``classes_[1]``.
        """
        outputs = self._read(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each sample's class of the highest score. Ties go to the first class."""
        codes = self._read(X, predicted_codes)
        return self.classes_[codes]


class LogitsMixin:
    """A classifier whose outputs are logits: log-probabilities, up to a constant for each row."""

    decision_function: Callable[..., Floats]

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, as (n_samples, n_classes)."""
        outputs = self.decision_function(X)
        if outputs.ndim == 1:
            return special.expit(np.column_stack([-outputs, outputs]))
        return special.softmax(outputs, axis=1)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return each class's log-probability, as (n_samples, n_classes).

        It stays finite where the probability itself underflows to zero.
        """
        outputs = self.decision_function(X)
        if outputs.ndim == 1:
            return special.log_expit(np.column_stack([-outputs, outputs]))
        return special.log_softmax(outputs, axis=1)


class LinearClassifier(OneVsRestMixin, Estimator):
    """A classifier whose outputs are X @ coef_.T + intercept_."""

    _state: ClassVar = {
        "classes_": CLASSES,
        "coef_": Rows(("outputs", "columns")),
        "intercept_": Array("f", ("outputs",)),
        "n_iter_": Value(int),
    }

    n_jobs: int | None
    coef_: Matrix
    intercept_: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _set_coefficients(self, params: Floats, dtype: Any = np.float64) -> None:
        """Set `coef_` and `intercept_` from the (n_outputs, n_features + 1) params."""
        self.coef_, self.intercept_ = params[:, :-1].astype(dtype), params[:, -1].astype(dtype)

    def _derive(self) -> None:
        self._require(len(self.intercept_) == self._n_outputs > 0, "classes_")

    def _read(self, X: ArrayLike, reading: Any = np.transpose) -> np.ndarray:
        X, intercepts = self._conform(X), np.reshape(self.intercept_, (-1, 1))
        return checked_outputs(self, X, self.coef_, lambda out: reading(out + intercepts))


class Sparsifiable:
    """A linear model whose coefficients may be stored in either form."""

    coef_: Matrix

    def sparsify(self) -> Self:
        """Store ``coef_`` as a sparse matrix, which saves memory if it is mostly zeros."""
        check_is_fitted(self)
        self.coef_ = for_users(sparse.csr_array(self.coef_))
        return self

    def densify(self) -> Self:
        """Store ``coef_`` as a dense array."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self
