"""Ridge regression on labels."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base.checks import check_labels, check_sample_weight
from fastml._base.classes import CLASS_WEIGHT, CLASSES, encode_labels, weights_of_classes
from fastml._base.estimator import keep_params
from fastml._base.state import Array, Value
from fastml._shared.linear import LinearClassifier, checked_outputs, require_memory_for_classes
from fastml._vectors import as_array
from fastml.linear_model._regressor import intercepts_of
from fastml.linear_model._ridge_solver import RidgeProblem, RidgeSolver
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.runtime.arrays import Floats, Ints


class RidgeClassifier(RidgeSolver, LinearClassifier):
    """Ridge regression on a target for each class, which is 1 for its rows and −1 for the others.

    Two classes need only the second's target. If y is a matrix of zeros and ones, dense or sparse,
    each column is a label that a row may have beside the others.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The strength of the penalty ``alpha * sum(coef_**2)``.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    max_iter : int or None, default=None
        The maximum number of Newton-CG iterations. None is 100. They solve sparse rows of more than
        1,024 columns, and more columns than rows with `positive`. Other data is solved exactly.
    tol : float, default=1e-4
        The fraction of the first gradient that those iterations may leave.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows.
    solver : {"auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"}, \
default="auto"
        Accepted for scikit-learn's sake. The shape of X chooses the method.
    positive : bool, default=False
        Keep every coefficient at zero or above.
    random_state : int, RandomState or None, default=None
        Accepted for scikit-learn's solvers. It has no effect: nothing depends on a seed.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or the numbers of y's columns.
    coef_ : ndarray of shape (n_features,) for two classes, else (n_classes, n_features)
        The coefficients.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    n_iter_ : ndarray of shape (n_targets,) or None
        The number of Newton-CG iterations, if there were any.
    solver_ : str
        `solver` or, for "auto", scikit-learn's nearest name for what ran.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import RidgeClassifier
    >>> model = RidgeClassifier().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> model.predict([[2], [3]]).tolist()
    ['low', 'high']
    """

    _rules: ClassVar = {**RidgeSolver._rules, "class_weight": CLASS_WEIGHT}
    _state: ClassVar = {
        "classes_": CLASSES,
        "coef_": Array("f", None),
        "intercept_": Array("f", ("outputs",)),
        "_is_multilabel": Value(bool),
        "_steps": Value(list),
    }
    class_weight: Any

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _n_outputs(self) -> int:
        n_classes = len(self.classes_)
        return n_classes if self._is_multilabel or n_classes > 2 else 1

    def _verify(self) -> None:
        shape = self._n_outputs, self.n_features_in_
        self._require(self.coef_.ndim > 0 and np.atleast_2d(self.coef_).shape == shape, "coef_")
        self._require(len(self.intercept_) == self._n_outputs, "intercept_")

    def _row_factors(self, classes: np.ndarray, codes: Ints) -> Floats:
        """Return the weight of each row's class."""
        counts = np.bincount(codes, minlength=len(classes))
        return weights_of_classes(self.class_weight, classes, counts)[codes]

    def _indicators(self, y: Any, n_samples: int) -> Ints:
        """Return whether each row has each of several labels."""
        values, codes = check_labels(y, n_samples, type(self).__name__)
        if not all(set(column.tolist()) <= {0, 1} for column in values):
            raise ValueError(
                "Multioutput target data is not supported: y must be one column of labels, or "
                "columns of zeros and ones. For others, use MultiOutputClassifier."
            )
        if isinstance(self.class_weight, dict):
            raise ValueError("With several labels for each row, pass sample_weight, not a dict.")
        return np.column_stack([own[codes[:, j]] == 1 for j, own in enumerate(values)])

    def _problem(self, X: Any, y: Any, sample_weight: Any = None) -> RidgeProblem:
        matrix = self._learn_columns(X)
        n_samples, n_features = matrix.shape
        if y is not None:
            y = y.toarray() if sparse.issparse(y) else as_array(y, "y")
        self._is_multilabel = np.ndim(y) == 2 and y.shape[1] > 1
        if self._is_multilabel:
            is_positive = self._indicators(y, n_samples)
            self.classes_ = np.arange(y.shape[1])
            labellings = [(np.arange(2), column.view(np.uint8)) for column in is_positive.T.copy()]
        else:
            self.classes_, codes = encode_labels(y, n_samples, type(self).__name__)
            n_classes = len(self.classes_)
            require_memory_for_classes(n_classes, n_samples, 24 * (n_samples + n_features))
            is_positive = codes[:, None] == (np.arange(n_classes) if n_classes > 2 else 1)
            labellings = [(self.classes_, codes)]
        weights = check_sample_weight(sample_weight, n_samples)
        if self.class_weight:
            for classes, codes in labellings:
                weights = self._row_factors(classes, codes) * (1 if weights is None else weights)
            weights = check_sample_weight(weights, n_samples)
        return RidgeProblem(matrix, np.where(is_positive, 1.0, -1.0), weights)

    def _take_coefficients(self, rows: CentredRows, coef: Floats, targets: Floats) -> None:
        self.intercept_ = intercepts_of(rows, coef)
        self.coef_ = coef[:, 0].copy() if self._n_outputs == 1 else coef.T.copy()

    def _read(self, X: ArrayLike, reading: Any = np.transpose) -> np.ndarray:
        X, intercepts = self._conform(X), np.reshape(self.intercept_, (-1, 1))
        coef = np.atleast_2d(self.coef_)
        return checked_outputs(self, X, coef, lambda out: reading(out + intercepts))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of greatest output or, for several labels, whether each is positive."""
        self._require_fitted()
        if self._is_multilabel:
            return (self.decision_function(X) > 0).astype(np.int64)
        return super().predict(X)
